"""The loader that the course's decoders share. Their own tests compare what it loads with `transformers`."""

import ml_dtypes
import numpy as np
import pytest

from language_models import SIZES, saved, torch, transformers
from rustkernel.apps.weights import arrange, load, random_qwen3


def test_layers_are_stacked_in_the_type_of_the_checkpoint(tmp_path):
    reference = saved(tmp_path / "f32", "qwen3")
    assert arrange(*load(tmp_path / "f32")[1:], None, 5).qkv.dtype == np.float32
    reference.to(torch.bfloat16).save_pretrained(tmp_path / "bf16")
    model, attention = arrange(*load(tmp_path / "bf16")[1:], None, 5), reference.model.layers[1].self_attn
    assert (model.qkv.dtype, model.table.dtype, model.head_gains.dtype) == (ml_dtypes.bfloat16,) * 2 + (np.float32,)
    qkv = torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])
    assert model.qkv[1].astype("f4").tolist() == qkv.tolist()
    assert model.head_gains[1].tolist() == [attention.q_norm.weight.tolist(), attention.k_norm.weight.tolist()]


@pytest.mark.parametrize("tied", [False, True])
def test_a_random_model_has_the_weights_that_transformers_expects(tied):
    config, weights = random_qwen3(**SIZES, tie_word_embeddings=tied)
    wanted = transformers.AutoModelForCausalLM.from_config(config).named_parameters()
    assert {name: array.shape for name, array in weights.items()} == {name: one.shape for name, one in wanted}
    model = arrange(config, weights, None, 1)
    assert (model.words is model.table) == tied
    assert model.down.astype("f4").std() == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("qwen3", {"attention_bias": True}, r"No kernel uses .*k_proj\.bias"),
        ("qwen3", {"hidden_act": "gelu"}, "has 'gelu'"),
        ("qwen3", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0}}, "has 'yarn'"),
        ("mistral", {"sliding_window": 8}, "only the last 8 tokens"),
        ("qwen3", {"num_attention_heads": 7}, "7 heads cannot share its 2 key heads"),
        ("gemma", {}, "has 'gemma'"),
    ],
)
def test_a_model_that_the_kernels_would_get_wrong_is_refused(tmp_path, kind, settings, message):
    saved(tmp_path, kind, **settings)
    with pytest.raises(ValueError, match=message):
        arrange(*load(tmp_path)[1:], None, 512)


def test_mistakes_are_named(tmp_path):
    saved(tmp_path / "model", "qwen3")
    for mistake in (tmp_path, tmp_path / "model/config.json", "./mistyped", "~/mistyped"):
        with pytest.raises(FileNotFoundError, match="is not a folder with a model"):
            load(mistake)
    _, config, weights = load(tmp_path / "model")
    with pytest.raises(ValueError, match="at least one token, not 0"):
        arrange(config, weights, None, 0)
    with pytest.raises(ValueError, match=r"model.norm.weight has the shape \(3,\), .* need \(280,\)"):
        arrange(config, weights | {"model.norm.weight": np.ones(3)}, None, 1)
    del weights["lm_head.weight"]
    with pytest.raises(ValueError, match=r"lack lm_head\.weight"):
        arrange(config, weights, None, 1)
    with pytest.raises(ValueError, match=r"Choose 0\.6B or 4B"):
        random_qwen3("7B")
