"""The decoder of the language model notebook, as its cells define it, against `transformers`."""

import types

import numpy as np
import pytest

import course
from language_models import saved, torch, transformers
from support import ROOT

LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
MODELS = {
    "qwen3": ("qwen3", {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "llama3": (
        "llama",
        {"hidden_size": 264, "tie_word_embeddings": True}
        | {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 64}},
    ),
    "mistral": ("mistral", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}}),
}


@pytest.fixture
def notebook(device):
    with course.shell() as run:
        for cell in course.cells(ROOT / "notebooks/15-language-model.ipynb"):
            if "model" in cell.tags:
                assert run(cell.source)[0] is None
        yield types.SimpleNamespace(**run.names)


@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"), [*((name, "float32", 2e-5) for name in MODELS), ("qwen3", "bfloat16", 3e-2)]
)
def test_the_logits_after_prompts_and_single_steps(notebook, tmp_path, name, dtype, tolerance):
    model, tokens = saved(tmp_path, MODELS[name][0], **MODELS[name][1]), np.random.default_rng(0).integers(0, 2051, 262)
    with torch.no_grad():
        wanted = model(torch.tensor(tokens)[None]).logits[0].numpy()
    decoder = notebook.Decoder(*notebook.load(tmp_path)[1:], np.dtype(dtype), context=262)
    # On a GPU, all single steps but the first replay a graph. After 256 tokens, a split takes a second tile of the
    # cache. The second round starts from a full cache.
    for ends in ([1, 2, 3, 254, 255, 256, 257, 258, 261, 262], [33, 34]):
        decoder.position = 0
        for end in ends:
            choice, found = decoder.feed(tokens[decoder.position : end]), np.array(decoder.logits[0].tolist())
            assert np.linalg.norm(found - wanted[end - 1]) < tolerance * np.linalg.norm(wanted[end - 1])
            assert choice == found.argmax()
    assert bool(decoder.graph) == notebook.gpu


@pytest.mark.slow
def test_real_weights_give_the_same_16_tokens(notebook):
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        folder, config, weights = notebook.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    except LocalEntryNotFoundError:
        pytest.skip(course.NO_MODEL)
    chat = [{"role": "user", "content": "Explain why the sky is blue."}]
    prompt = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(chat, add_generation_prompt=True)
    prompt = prompt["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    wanted = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=16)[0, len(prompt) :].tolist()
    assert list(notebook.Decoder(config, weights, np.float32).generate(prompt, 16)) == wanted


def test_argmax_takes_the_first_of_equals_and_never_the_padding(notebook):
    logits, token = np.full(5001, -3, "f4"), np.zeros(1, "i4")
    for best in ([5000], [2049, 4097], [2048, 2047, 7]):
        logits[:], logits[best] = -3, -1
        notebook.argmax(token, logits, B=2048)
        assert token[0] == min(best)


@pytest.mark.parametrize("device", ["sim"], indirect=True)
def test_tokens_that_do_not_fit_are_refused(notebook, tmp_path):
    saved(tmp_path, "qwen3")
    decoder = notebook.Decoder(*notebook.load(tmp_path)[1:], context=4)
    for tokens, message in (([], "one or more"), ([2051], "0 to 2050"), ([-1], "0 to 2050"), ([1] * 5, "holds 4")):
        with pytest.raises(ValueError, match=message):
            decoder.feed(tokens)
