"""The persistent decoder, as its notebook's cells define it, against `transformers`."""

import types

import ml_dtypes
import numpy as np
import pytest

import course
from language_models import saved, torch, transformers
from rustkernel.devices.sim import device as simulator
from rustkernel.simulator.events import Observer
from support import ROOT

# No size is a multiple of its tile. With four heads, nine blocks split each head in two.
SMALL = {"vocab_size": 43, "hidden_size": 108, "intermediate_size": 140, "head_dim": 64, "num_attention_heads": 4}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA = {"tie_word_embeddings": True, "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 64}}
WIDE = {"hidden_size": 1100, "intermediate_size": 2100, "head_dim": 128, "num_hidden_layers": 1}
SMOL = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
VALUES = "model.layers.0.self_attn.v_proj.weight"


@pytest.fixture
def notebook(device, compiler, monkeypatch):
    monkeypatch.setenv("RUSTKERNEL_COMPILER", compiler)
    with course.shell() as run:
        for cell in course.cells(ROOT / "notebooks/19-persistent-decoder.ipynb"):
            if "model" in cell.tags:
                assert run(cell.source)[0] is None
        if device == "gpu" and not run.names["gpu"]:
            pytest.skip("it needs an sm_90 GPU")
        yield types.SimpleNamespace(**run.names)


def in_bf16(model):
    """The reference computes in float32, with the weights that the kernel has. Only the gains stay in float32."""
    for weight in model.parameters():
        if weight.ndim == 2:
            weight.data = weight.data.bfloat16().float()
    return model


def entries(cache):
    """The keys and values of `transformers`, in the decoder's layout."""
    return np.stack([np.stack([layer.keys[0], layer.values[0]], axis=2) for layer in cache.layers])


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def reference_step(model, token, past):
    """The logits and the new entries of the cache, after the given entries."""
    cache = transformers.DynamicCache()
    for number, layer in enumerate(torch.from_numpy(past)):
        cache.update(layer[None, :, :, 0], layer[None, :, :, 1], number)
    with torch.no_grad():
        logits = model(torch.tensor([[token]]), past_key_values=cache).logits
    return logits[0, 0].numpy(), entries(cache)[:, :, -1]


@pytest.mark.parametrize(
    ("kind", "settings", "blocks", "starts"),
    [
        pytest.param("qwen3", {}, 9, [134], id="qwen3"),
        pytest.param("qwen3", {}, 1, [0, 23], id="one-block", marks=pytest.mark.slow),
        pytest.param("llama", LLAMA, 3, [0, 31], id="llama3", marks=pytest.mark.slow),
        pytest.param("qwen3", WIDE, 40, [0, 300, 2100], id="wide", marks=pytest.mark.slow),
        pytest.param("llama", SMOL, 100, [700], id="groups-of-three", marks=pytest.mark.slow),
        pytest.param("mistral", {"head_dim": 256, "num_hidden_layers": 1}, 5, [40], id="256", marks=pytest.mark.slow),
    ],
)
def test_the_logits_of_two_steps(notebook, tmp_path, kind, settings, blocks, starts):
    model, context = in_bf16(saved(tmp_path, kind, **SMALL | settings)), max(starts) + 2
    tokens = np.random.default_rng(0).integers(0, 43, context)
    _, config, weights = notebook.load(tmp_path)
    # These rows give results of exactly zero, which must not look like empty mailboxes.
    weights[VALUES][:3] = model.state_dict()[VALUES][:3] = 0
    decoder = notebook.PersistentDecoder(config, weights, context, blocks)
    with torch.no_grad():
        prompt = entries(model(torch.tensor(tokens)[None], use_cache=True).past_key_values).astype(ml_dtypes.bfloat16)
    for start in starts:
        # The simulator takes seconds for each token, so the earlier ones come from the reference.
        decoder.cache[:, :, :start], decoder.position = notebook.xp.asarray(prompt[:, :, :start].view("u4")), start
        for position in (start, start + 1):
            choice, found = decoder.feed([tokens[position]]), np.array(decoder.logits[0].tolist())
            cache = np.array(decoder.cache.tolist(), "u4").view(ml_dtypes.bfloat16).astype("f4")
            logits, new_entries = reference_step(model, tokens[position], cache[:, :, :position])
            # The kernel and the reference round RoPE's angles differently, which shows at late positions.
            assert error(found, logits) < 2e-5 + 1e-7 * position
            assert error(cache[:, :, position], new_entries) < 2**-8
            assert choice == found.argmax()


@pytest.mark.slow
def test_of_equal_logits_the_first_wins_and_padding_never_does(notebook, tmp_path):
    saved(tmp_path, "qwen3", **SMALL)
    _, config, weights = notebook.load(tmp_path)
    signs = set()
    for sign in (1, -1):
        weights["lm_head.weight"] = np.tile(weights["model.embed_tokens.weight"][0] * sign, (43, 1))
        decoder = notebook.PersistentDecoder(config, weights, blocks=3)
        assert decoder.feed([5]) == 0
        (logit,) = set(decoder.logits[0].tolist())
        signs.add(np.sign(logit))
    assert signs == {1, -1}


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["rustc"], indirect=True)
def test_real_weights_give_the_same_16_tokens(notebook, monkeypatch):
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        folder, config, weights = notebook.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    except LocalEntryNotFoundError:
        pytest.skip(course.NO_MODEL)
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode("Once upon")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    wanted = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=16)[0, len(prompt) :].tolist()
    assert len(wanted) == 16
    # The tiny models are checked for races. Here the check would take more than twice as long as the kernel.
    monkeypatch.setattr(simulator, "RaceCheck", Observer)
    decoder = notebook.PersistentDecoder(config, weights, blocks=None if notebook.gpu else 132)
    assert list(decoder.generate(prompt, 16)) == wanted


@pytest.mark.parametrize(("device", "compiler"), [("sim", "rustc")], indirect=True)
def test_what_it_cannot_run_is_refused(notebook, tmp_path):
    with pytest.raises(ValueError, match="needs 64, 128 or 256"):
        notebook.build(transformers.Qwen3Config(head_dim=96))
    saved(tmp_path, "qwen3", **SMALL)
    decoder = notebook.PersistentDecoder(*notebook.load(tmp_path)[1:], context=4)
    for tokens, message in (([], "one or more"), ([43], "0 to 42"), ([-1], "0 to 42"), ([1] * 5, "holds 4")):
        with pytest.raises(ValueError, match=message):
            decoder.feed(tokens)
