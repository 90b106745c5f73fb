"""The course's two decoders beside compiled `transformers`, at Qwen3's shapes in bf16, with random weights, on a GPU.

Each decoder's logits are checked before it is timed. Compiling the peer takes a minute or more for each shape.
"""

import argparse
import json
import os
import statistics
from importlib import import_module
from typing import Any

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from pairs import read, seconds

from rustkernel.apps.weights import Config, Weights, random_qwen3
from rustkernel.devices.cuda import availability
from rustkernel.launch.kinds import KernelKind
from rustkernel.measure.units import bandwidth, duration

SHAPES, PROMPTS, CONTEXT, STEPS, ROUNDS = ("0.6B", "4B"), (128, 1920), 2048, 32, 5
# Each decoder's notebook, and its class there.
DECODERS = {
    "tiles": ("15-language-model", "Decoder"),
    "persistent": ("19-persistent-decoder", "PersistentDecoder"),
}
PEER = "transformers"
# The peer also rounds its activations to bf16, so it strays further from the float32 reference.
TOLERANCE, PEER_TOLERANCE, CHECKED_STEPS = 0.05, 0.1, 3
HEADINGS = "Shape", "Context", "Decoder", "Error of logits", "Time for a token", "Share of the limit", "Speed over peer"


def definitions(decoders: list[str]) -> dict[str, Any]:
    """Runs the cells that define these decoders, and returns their names."""
    shell = InteractiveShell.instance()
    for decoder in decoders:
        for cell in json.loads(read(f"notebooks/{DECODERS[decoder][0]}.ipynb"))["cells"]:
            if "model" in cell["metadata"].get("tags", []):
                with capture_output():
                    shell.run_cell("".join(cell["source"])).raise_error()
    return dict(shell.user_ns)


def compile_only(names: dict[str, Any], shape: str, decoders: list[str]) -> None:
    config, weights = random_qwen3(shape, num_hidden_layers=1, vocab_size=1024)
    if "tiles" in decoders:
        list(names["Decoder"](config, weights, context=CONTEXT).generate([0] * 16, 2))
    if "persistent" in decoders:
        names["build"](config)


def checked_error(name: str, decoder: Any, tokens: list[int], length: int, wanted: Any) -> float:
    """Fills the cache up to `length`, and returns the largest relative error of the logits in the steps after that."""
    decoder.feed(tokens[decoder.position : length])
    errors = []
    for token, logits in zip(tokens[length:], wanted, strict=False):
        decoder.feed([token])
        errors.append(np.linalg.norm(np.ravel(decoder.logits.tolist()) - logits) / np.linalg.norm(logits))
    decoder.position, error = length, float(np.max(errors))
    if not error < (PEER_TOLERANCE if name == PEER else TOLERANCE):
        raise SystemExit(f"After {length:,} tokens, the logits of the decoder `{name}` are off by {error:.1%}.")
    return error


def step_time(decoder: Any) -> float:
    """Every decoder hands each token to the host, as it must to show the token or to stop."""
    start, tokens = decoder.position, [decoder.feed([0])]
    taken = seconds(lambda: tokens.append(decoder.feed(tokens[-1:])), STEPS)
    decoder.position = start
    return taken


def bytes_read(config: Config, weights: Weights, length: int) -> int:
    """What an average step must read: each weight once, and the bf16 keys and values of the tokens so far."""
    cached = config.num_hidden_layers * config.num_key_value_heads * config.head_dim * (length + STEPS // 2)
    return int(sum(array.nbytes for array in weights.values()) + 2 * 2 * cached)


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def measure(shape: str, config: Config, weights: Weights, decoders: dict[str, Any], peak: float, device: str) -> None:
    tokens = np.random.default_rng(0).integers(0, config.vocab_size, max(PROMPTS) + CHECKED_STEPS).tolist()
    positions = [length + step for length in PROMPTS for step in range(CHECKED_STEPS)]
    reference = import_module("peers.language_model").reference_logits(config, weights, tokens, positions, device)
    for length, wanted in zip(PROMPTS, np.split(reference, len(PROMPTS)), strict=True):
        errors = {name: checked_error(name, decoder, tokens, length, wanted) for name, decoder in decoders.items()}
        # The decoders take turns, so that other load on the machine affects them alike.
        rounds = [{name: step_time(decoder) for name, decoder in decoders.items()} for _ in range(ROUNDS)]
        times = {name: statistics.median(one[name] for one in rounds) for name in decoders}
        size = bytes_read(config, weights, length)
        for name, taken in times.items():
            spread = (max(one[name] for one in rounds) - min(one[name] for one in rounds)) / 2 / taken
            figures = f"{errors[name]:.1%}", f"{duration(taken)} ± {spread:.1%}", f"{size / peak / taken:.0%}"
            row(shape, f"{length:,}", name, *figures, f"{times[PEER] / taken:.2f}×" if PEER in times else "")
        row(shape, f"{length:,}", f"the limit: {size / 1e6:,.0f} MB", "", duration(size / peak), "100%", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--decoders", nargs="+", choices=[*DECODERS, PEER], default=[*DECODERS, PEER])
    parser.add_argument("--compile-only", action="store_true", help="only fill the cache, which needs no GPU")
    options = parser.parse_args()
    # Left to itself, a machine with cuda-oxide would fill the cache with modules that another machine does not ask for.
    compiler = os.environ.setdefault("RUSTKERNEL_COMPILER", "rustc")
    ours = [name for name in DECODERS if name in options.decoders]
    if options.compile_only:
        names = definitions(ours)
        for shape in options.shapes:
            compile_only(names, shape, ours)
        return
    if reason := availability.why_no_gpu() or ("tiles" in ours and availability.why_unsupported(KernelKind.TILE)):
        raise SystemExit(reason)
    if "persistent" in ours and availability.capability() != 90:
        print("The persistent decoder needs an sm_90 GPU, so it is left out.")
        ours.remove("persistent")

    import cupy

    from rustkernel.devices.cuda import peaks

    names, peak = definitions(ours), peaks.bandwidth(None) or float("nan")
    print(f"{availability.name(0)}, with the SIMT compiler `{compiler}`. The weights are random.")
    print(f"The limit is set by a device copy's {bandwidth(peak)}.")
    row(*HEADINGS)
    row(*["---"] * len(HEADINGS))
    for shape in options.shapes:
        config, weights = random_qwen3(shape, cupy)
        decoders = {}
        if PEER in options.decoders:
            decoders[PEER] = import_module("peers.language_model").CompiledDecoder(config, weights, CONTEXT, "cuda")
        decoders |= {name: names[DECODERS[name][1]](config, weights, context=CONTEXT) for name in ours}
        measure(shape, config, weights, decoders, peak, "cuda")


if __name__ == "__main__":
    main()
