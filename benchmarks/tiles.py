"""Tile kernels on the GPU beside a device copy and cuBLAS."""

import sys
from typing import Any

import numpy as np
from pairs import compare, read

import rustkernel as rk
from rustkernel.devices import cuda

LENGTH, SIDE = 1 << 28, 8192

add = rk.compile(read("templates/tiles/add.rs")).add.bind(B=1024)
gemm = rk.compile(read("templates/tiles/gemm.rs")).persistent_gemm.bind(BM=256, BN=256, BK=64, MAP=(8, 1))
gemm = gemm.on(hints={"num_worker_warps_per_cta": 8, "num_cta_in_cga": 2})


def compile_only() -> None:
    """Small arrays that are as divisible as the large ones get the same variants."""
    add.specialize(*np.zeros((3, 1024), np.float32))
    gemm.specialize(*np.zeros((3, 256, 256), np.float16))


def measure() -> None:
    import cupy

    from rustkernel.devices.stopwatch import Stopwatch

    def normal(shape: Any, dtype: str) -> Any:
        return cupy.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)

    stream, watch = cupy.cuda.get_current_stream(), Stopwatch()
    z, x, y = normal((3, LENGTH), "f4")
    add(z, x, y)
    assert bool((z == x + y).all())
    # The copy moves two arrays' worth of bytes, and the sum three.
    pair = (
        lambda: watch.cold(lambda: add.on(stream=stream)(z, x, y)),
        lambda: 1.5 * watch.cold(lambda: z.data.copy_from_device_async(x.data, x.nbytes)),
    )
    compare("tile add 2^28, and a device copy of as many bytes", *pair, 41, speed=True, target="at least 0.95×")

    c, a, b = normal((3, SIDE, SIDE), "f2")
    # Each tile block is a cluster of two.
    persistent = gemm[cupy.cuda.Device().attributes["MultiProcessorCount"] // 2].on(stream=stream)
    persistent(c, a, b)
    expected = (a @ b).astype("f4")
    assert cupy.linalg.norm(c - expected) < 1e-3 * cupy.linalg.norm(expected)
    pair = lambda: watch.cold(lambda: persistent(c, a, b)), lambda: watch.cold(lambda: cupy.dot(a, b, out=c))
    compare("tile GEMM 8192³ in f16, and cuBLAS", *pair, 101, speed=True, target="at least 0.98×")


if __name__ == "__main__":
    if "--compile-only" in sys.argv:
        compile_only()
    elif reason := cuda.absence():
        print(reason)
    else:
        measure()
