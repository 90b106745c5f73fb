"""The edit loop and the simulator, each beside its peer. It needs no GPU."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
from cuda.bindings import nvrtc
from IPython.core.interactiveshell import InteractiveShell
from pairs import compare, read, seconds

import rustkernel as rk
from rustkernel.measure.units import duration

SAXPY = read("templates/gallery/saxpy.rs")
cuda: Any
edits = itertools.count(2)


def edit_rust() -> None:
    assert not rk.compile(SAXPY.replace("a * x", f"{next(edits)}.0 * a * x"), "rustc", "sm_90").cached


def edit_cuda() -> None:
    source = read("benchmarks/peers/saxpy.cu").replace("a * x", f"{next(edits)}.0f * a * x")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"saxpy.cu", 0, [], [])
    assert not nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=compute_90"])[0]
    nvrtc.nvrtcGetPTX(program, b" " * nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcDestroyProgram(program)


def cached_cell() -> None:
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "rustkernel")
    cell = f"%%rustkernel --quiet --compiler rustc\n{SAXPY}"
    times = [seconds(lambda: shell.run_cell(cell).raise_error()) for _ in range(101)]
    print(f"a cached cell, through IPython: {duration(statistics.median(times))}; target under 10 ms")


def extension() -> None:
    code = "import time, IPython; shell = IPython.InteractiveShell.instance(); start = time.perf_counter()\n"
    code += "shell.run_line_magic('load_ext', 'rustkernel'); print(time.perf_counter() - start)"
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    print(f"%load_ext rustkernel: {duration(statistics.median(times))}; target under 100 ms")


def heavy_simulations() -> None:
    matmul, mandelbrot = (
        rk.compile(read(f"templates/gallery/{name}.rs"), "rustc")[name].on("sim") for name in ("matmul", "mandelbrot")
    )
    (a, b, c), steps = (
        np.random.default_rng(0).standard_normal((3, 512, 512), np.float32),
        np.zeros((512, 512), np.uint32),
    )
    for title, work, target in (
        ("tiled matmul 512³", lambda: matmul[(32, 32), (16, 16)](a, b, 512, 512, c), 5),
        ("Mandelbrot 512², 256 steps", lambda: mandelbrot(-0.6, 0.0, 3.0, 256, steps), 1),
    ):
        median = statistics.median(seconds(work) for _ in range(3))
        print(f"{title} on the simulator: {duration(median)}; target within {target} s")


def simulator() -> None:
    # Numba reads this when it is imported, and swaps `cuda` in a kernel's globals for each thread's own.
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global cuda
    from numba import cuda

    def saxpy(a: float, x: Any, y: Any, out: Any) -> None:
        i = cuda.grid(1)
        if i < out.size:
            out[i] = a * x[i] + y[i]

    ours, theirs = rk.compile(SAXPY, "rustc").saxpy.on("sim"), cuda.jit(saxpy)

    def for_a_million(kernel: Any, n: int) -> float:
        x, y = np.random.default_rng(0).random((2, n), np.float32)
        out = np.zeros_like(x)
        taken = seconds(lambda: kernel[n // 256, 256](2.0, x, y, out))
        np.testing.assert_allclose(out, 2 * x + y, rtol=1e-6)
        return taken * (1 << 20) / n

    title = "saxpy on 2^20 threads, the simulator and Numba's (scaled from 2^12)"
    pair = lambda: for_a_million(ours, 1 << 20), lambda: for_a_million(theirs, 1 << 12)
    compare(title, *pair, 7, speed=True, target="at least 2,000×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["RUSTKERNEL_CACHE"]:
        os.environ["CUDA_CACHE_DISABLE"] = "1"
        pair = lambda: seconds(edit_rust), lambda: seconds(edit_cuda)
        compare("edit to PTX, rustc and NVRTC", *pair, 41, speed=False, target="at most 2×")
        cached_cell()
        extension()
        simulator()
        heavy_simulations()
