"""Tiny random models for the tests of the course's loader and decoders, with `transformers` as their reference."""

import pytest

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

# No size is a multiple of its tile, and the heads are not as wide as the model.
SIZES = {"vocab_size": 2051, "hidden_size": 280, "intermediate_size": 76, "num_hidden_layers": 2, "head_dim": 24}
SIZES |= {"num_attention_heads": 6, "num_key_value_heads": 2}


def saved(folder, kind, **settings):
    """A random model, in several files."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SIZES | settings))
    for name, weight in model.named_parameters():
        # As they come, the gains are all 1, and attention is nearly even.
        weight.data = torch.rand_like(weight) + 0.5 if "norm" in name else torch.randn_like(weight) * 0.1
    model.save_pretrained(folder, max_shard_size="1MB")
    return model.eval()
