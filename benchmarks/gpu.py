"""Rust kernels beside the same ones in CUDA C++, and the cost of a checked launch."""

import sys
from typing import Any

import numpy as np
from pairs import compare, read, seconds

import rustkernel as rk
from rustkernel.devices import cuda


def race(title: str, ours: Any, peer: Any, out: Any, expected: Any) -> None:
    import cupy

    from rustkernel.devices.stopwatch import Stopwatch

    for launch in (ours, peer):
        out.fill(np.nan)
        launch()
        assert cupy.linalg.norm(out - expected) < 1e-5 * cupy.linalg.norm(expected)
    watch = Stopwatch()
    compare(title, lambda: watch.cold(ours), lambda: watch.cold(peer), 41, speed=True, target="at least 0.95×")


def measure(module: rk.Module) -> None:
    import cupy

    stream, rng = cupy.cuda.get_current_stream(), np.random.default_rng(0)
    (name, kernel), label = next(iter(module.kernels.items())), f"{module.compiler} and CUDA C++"
    ours, peer = kernel.on(stream=stream), cupy.RawKernel(read(f"benchmarks/peers/{name}.cu"), name)
    if name == "matmul":
        side, grid, block = np.uint64(4096), (256, 256), (16, 16)
        a, b, c = cupy.asarray(rng.standard_normal((3, side, side), np.float32))
        pair = lambda: ours[grid, block](a, b, side, side, c), lambda: peer(grid, block, (a, b, side, side, c, side))
        race(f"tiled matmul 4096³, {label}", *pair, c, a.astype(float) @ b.astype(float))
        return
    x, y, out = cupy.asarray(rng.standard_normal((3, n := 1 << 26), np.float32))
    theirs = np.float32(2), x, y, out, np.uint64(n)
    race(
        f"saxpy 2^26, {label}", lambda: ours(2.0, x, y, out), lambda: peer((n // 256,), (256,), theirs), out, 2 * x + y
    )

    if module.compiler != "rustc":
        return
    # The peer's scalars are made beforehand, which is the fastest way to call it.
    x, y, out = x[:256], y[:256], out[:256]
    theirs = np.float32(2), x, y, out, np.uint64(256)

    def launches(launch: Any) -> float:
        stream.synchronize()
        return seconds(launch, 500)

    costs = lambda: launches(lambda: ours(2.0, x, y, out)), lambda: launches(lambda: peer((1,), (256,), theirs))
    compare("a launch that does not wait, ours and cupy.RawKernel", *costs, 41, speed=False, target="at most 2×")


if __name__ == "__main__":
    modules = []
    for compiler in ("rustc", "oxide"):
        try:
            modules += [rk.compile(read(f"templates/{name}.rs"), compiler) for name in ("saxpy", "matmul")]
        except rk.ToolchainError as error:
            print(f"{compiler} is left out. {error}")
    if "--compile-only" not in sys.argv:
        print(cuda.absence() or cuda.name(0))
        for module in [] if cuda.absence() else modules:
            measure(module)
        rk.synchronize()
