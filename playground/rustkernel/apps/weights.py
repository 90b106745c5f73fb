"""Loads a language model's weights for the course's two decoders. It needs the `models` extra.

It is in the package, so that a notebook finds it wherever the notebook is copied. The caller passes NumPy or CuPy as
`xp`, to say where the arrays go.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from rustkernel.errors import ToolchainError

try:
    import huggingface_hub
    import safetensors.numpy
    import transformers
except ModuleNotFoundError as error:
    raise ToolchainError(
        f"{error.name} is missing. Run `pip install huggingface-hub jinja2 safetensors transformers`."
    ) from None

# A NumPy or CuPy array, and the settings of a model as `transformers` reads them.
Array: TypeAlias = Any
Config: TypeAlias = Any
Weights = dict[str, Array]

_QWEN3 = {"vocab_size": 151_936, "head_dim": 128, "num_key_value_heads": 8, "tie_word_embeddings": True}
_SHAPES = {
    "0.6B": {"num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16},
    "4B": {"num_hidden_layers": 36, "hidden_size": 2560, "intermediate_size": 9728, "num_attention_heads": 32},
}
# The parts of each layer that a field of `Model` holds, one below the other.
_MATRICES = {
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "gate": ["mlp.gate_proj"],
    "up": ["mlp.up_proj"],
    "down": ["mlp.down_proj"],
}
_GAINS = {"attention_gain": ["input_layernorm"], "mlp_gain": ["post_attention_layernorm"]}
_HEAD_GAINS = ["self_attn.q_norm", "self_attn.k_norm"]


@dataclass
class Model:
    """A model's contiguous arrays. Gains and rates are float32. A matrix has a row for each of its outputs."""

    table: Array  # (vocabulary, hidden): the embeddings
    attention_gain: Array  # (layers, hidden)
    qkv: Array  # (layers, (heads + 2 * key heads) * head size, hidden)
    head_gains: Array  # (layers, 2, head size): for queries, then keys. All ones unless `has_head_norm`.
    has_head_norm: bool
    rates: Array  # (head size / 2): RoPE's angle for each step of position
    out: Array  # (layers, hidden, heads * head size)
    mlp_gain: Array  # (layers, hidden)
    gate: Array  # (layers, intermediate, hidden)
    up: Array
    down: Array  # (layers, hidden, intermediate)
    final_gain: Array  # (hidden)
    words: Array  # (vocabulary, hidden): gives the logits. It is `table` itself if the model ties the two.


def load(name: str | os.PathLike[str]) -> tuple[Path, Config, Weights]:
    """Returns the folder, the settings and the weights of a model in a folder or on the Hugging Face hub."""
    folder = Path(name).expanduser()
    if not folder.exists() and not str(name).startswith((".", "/", "~")):
        wanted = ["*.json", "*.jinja", "model*.safetensors"]
        folder = Path(huggingface_hub.snapshot_download(str(name), allow_patterns=wanted))
    if not (files := sorted(folder.glob("model*.safetensors"))):
        raise FileNotFoundError(f"{folder} is not a folder with a model*.safetensors in it.")
    weights = {key: array for file in files for key, array in safetensors.numpy.load_file(file).items()}
    return folder, transformers.AutoConfig.from_pretrained(folder), weights


def random_qwen3(shape: str = "0.6B", xp: ModuleType = np, **settings: Any) -> tuple[Config, Weights]:
    """Returns the settings and random bf16 weights of a Qwen3. Keywords replace settings of the named shape."""
    if shape not in _SHAPES:
        raise ValueError(f"There is no shape {shape!r}. Choose {' or '.join(_SHAPES)}.")
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}
    config = transformers.Qwen3Config(**_QWEN3 | _SHAPES[shape] | rope | settings)
    on_host, on_device = np.random.default_rng(0), xp.random.default_rng(1)

    def random(size: tuple[int, ...]) -> Array:
        if len(size) == 1:
            return on_host.uniform(0.75, 1.25, size).astype(ml_dtypes.bfloat16)
        floats = on_device.random(size, dtype=np.float32) * 0.07 - 0.035
        # A bf16 is the upper half of a float32.
        return floats.view(np.uint16)[:, 1::2].copy().view(ml_dtypes.bfloat16)

    return config, {name: random(size) for name, size in _shapes(config).items()}


def arrange(config: Config, weights: Weights, dtype: DTypeLike | None, context: int, xp: ModuleType = np) -> Model:
    """Lays the weights out for the kernels. It refuses a model that they would get wrong in a context of that length.

    `dtype` is that of the matrices. None means bf16 if the weights are in bf16, and float32 otherwise.
    """
    _check_settings(config, context)
    _check_weights(config, weights)
    if dtype is None:
        is_bf16 = weights["model.embed_tokens.weight"].dtype == ml_dtypes.bfloat16
        dtype = ml_dtypes.bfloat16 if is_bf16 else np.float32
    layers, width = config.num_hidden_layers, config.head_dim

    def take(name: str, dtype: DTypeLike) -> Array:
        return xp.asarray(weights[f"{name}.weight"].astype(dtype, copy=False))

    def stack(parts: list[str], dtype: DTypeLike) -> Array:
        shapes = [weights[f"model.layers.0.{part}.weight"].shape for part in parts]
        ends = np.cumsum([shape[0] for shape in shapes]).tolist()
        stacked = xp.empty((layers, ends[-1], *shapes[0][1:]), dtype)
        for layer in range(layers):
            for part, start, end in zip(parts, [0, *ends], ends, strict=False):
                stacked[layer, start:end] = take(f"model.layers.{layer}.{part}", dtype)
        return stacked

    table, has_head_norm = take("model.embed_tokens", dtype), config.model_type == "qwen3"
    head_gains = stack(_HEAD_GAINS, np.float32) if has_head_norm else xp.asarray(np.ones((layers, 2 * width), "f4"))
    return Model(
        table=table,
        words=table if config.tie_word_embeddings else take("lm_head", dtype),
        final_gain=take("model.norm", np.float32),
        head_gains=head_gains.reshape(layers, 2, width),
        has_head_norm=has_head_norm,
        rates=xp.asarray(_rope_rates(config).astype(np.float32)),
        **{field: stack(parts, dtype) for field, parts in _MATRICES.items()},
        **{field: stack(parts, np.float32) for field, parts in _GAINS.items()},
    )


def _shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """The name and the shape of each weight that the kernels use."""
    hidden, inner, width = config.hidden_size, config.intermediate_size, config.head_dim
    queries, keys = config.num_attention_heads * width, config.num_key_value_heads * width
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    if config.model_type == "qwen3":
        layer |= dict.fromkeys(_HEAD_GAINS, (width,))
    shapes = {"model.embed_tokens": (config.vocab_size, hidden), "model.norm": (hidden,)}
    if not config.tie_word_embeddings:
        shapes["lm_head"] = (config.vocab_size, hidden)
    for number in range(config.num_hidden_layers):
        shapes |= {f"model.layers.{number}.{part}": shape for part, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _check_settings(config: Config, context: int) -> None:
    for setting, known in [
        (config.model_type, ["qwen3", "llama", "mistral"]),
        (getattr(config, "hidden_act", None), ["silu"]),
        (getattr(config, "rope_parameters", {}).get("rope_type"), ["default", "linear", "llama3"]),
    ]:
        if setting not in known:
            raise ValueError(f"This model has {setting!r}, and the kernels have only {', '.join(known)}.")
    if (heads := config.num_attention_heads) % (key_heads := config.num_key_value_heads):
        raise ValueError(f"This model's {heads} heads cannot share its {key_heads} key heads equally.")
    if context < 1:
        raise ValueError(f"The context must hold at least one token, not {context}.")
    if (window := getattr(config, "sliding_window", None) or context) < context:
        raise ValueError(f"This model sees only the last {window} tokens. Use a context no longer than that.")


def _check_weights(config: Config, weights: Weights) -> None:
    shapes = _shapes(config)
    # Some checkpoints also store RoPE's rates, or a copy of the tied embeddings.
    spare = (name for name in weights.keys() - shapes.keys() if not name.endswith(("inv_freq", "lm_head.weight")))
    if unused := sorted(spare):
        raise ValueError(f"No kernel uses {unused[0]}, so this model's answers would be wrong.")
    for name, shape in shapes.items():
        if name not in weights:
            raise ValueError(f"The weights lack {name}. Is one of the model's files missing?")
        if weights[name].shape != shape:
            raise ValueError(f"{name} has the shape {weights[name].shape}, and the model's settings need {shape}.")


def _rope_rates(config: Config) -> Array:
    rope, width = config.rope_parameters, config.head_dim
    rates = rope["rope_theta"] ** (-np.arange(0, width, 2) / width)
    if rope["rope_type"] == "llama3":
        turns = rates * rope["original_max_position_embeddings"] / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return rates * (kept + (1 - kept) / rope["factor"])
    return rates / rope["factor"] if rope["rope_type"] == "linear" else rates
