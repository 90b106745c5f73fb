"""How long the debugger takes to open on the gallery's kernels at the course's sizes, and to draw a step. No GPU."""

import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pairs import read, seconds

import rustkernel as rk
from rustkernel.measure.debugging.recording import cursor_of
from rustkernel.measure.units import duration
from rustkernel.views.debugger.stepper import Stepper

_STEPS = 25
_random = np.random.default_rng(0)
Case = tuple[str, Callable[[rk.Module], rk.Kernel], tuple[Any, ...]]


def floats(*shape: int) -> Any:
    return _random.random(shape, np.float32)


def cases() -> Iterator[Case]:
    counts, (a, b, c) = _random.integers(0, 256, 5000, np.uint32), floats(3, 128, 128)
    yield "saxpy", lambda m: m.saxpy, (2.0, *floats(3, 1000))
    yield "saxpy_wide", lambda m: m.saxpy_wide, (2.0, *floats(3, 1000))
    yield "mandelbrot", lambda m: m.mandelbrot, (-0.5, 0.0, 3.0, 200, np.zeros((192, 192), np.uint32))
    yield "stencil", lambda m: m.stencil, (a, 128, c)
    yield "transpose", lambda m: m.transpose[(2, 2), (64, 8)], (a, 128, 128, c)
    yield "sum", lambda m: m.add_up[2, 512], (floats(5000), floats(1))
    yield "histogram", lambda m: m.histogram[2, 256], (counts, np.zeros(256, np.uint32))
    yield "prefix_sum", lambda m: m.prefix_sum[2, 256], (counts, np.zeros(3, np.uint64), counts.copy())
    yield "nbody", lambda m: m.nbody, (floats(512, 4), 0.1, floats(512, 3))
    yield "matmul_naive", lambda m: m.matmul_naive, (a, b, 128, c)
    yield "matmul", lambda m: m.matmul[(8, 8), (16, 16)], (a, b, 128, 128, c)
    yield "matmul_registers", lambda m: m.matmul_registers[(1, 1), 256], (a, b, 128, 128, 128, c)
    yield "tiles/rows", lambda m: m.softmax.bind(BM=4, BN=128), (c, a)
    yield "tiles/gemm", lambda m: m.gemm.bind(BM=64, BN=64, BK=32), tuple(floats(3, 256, 256))
    yield "tiles/attention", lambda m: m.attention.bind(B=64), (*floats(4, 16, 128, 64), 0.125)


def measure(template: str, choose: Callable[[rk.Module], rk.Kernel], args: tuple[Any, ...]) -> None:
    """Opening includes the build for the debugger, but not the ordinary build, which a user has made already."""
    kernel = choose(rk.compile(read(f"templates/gallery/{template}.rs"), "cutile" if "/" in template else "rustc"))
    kernel.specialize(*args)
    opened = []
    opening = seconds(lambda: opened.append(Stepper(cursor_of(kernel.debug(*args), is_live=True))))
    buttons = opened[0].buttons
    steps = [seconds(buttons[name].click) for name in ("Step", "Back", "Step") for _ in range(_STEPS)]
    jumps = [seconds(buttons[name].click) for name in ("End", "Start")]
    print(
        f"{template}: opens in {duration(opening)}; a step takes {duration(statistics.median(steps))}, and at most "
        f"{duration(max(steps))}; a jump to the end takes {duration(max(jumps))}"
    )


if __name__ == "__main__":
    print("The targets are 3 s to open, and 100 ms for a step.")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RUSTKERNEL_CACHE"] = cache
        for case in cases():
            measure(*case)
