"""The launches on which estimates are compared with measurements.

A launch is held out of the model's development if the CRC-32 of its kernel's name is odd. So no launch of a held-out
kernel is seen, at any size.
"""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import untuned_cases
from pairs import read

import rustkernel as rk

M = 1 << 20
BLOCKS = (32, 64, 128, 256, 512, 1024)


class Case(NamedTuple):
    name: str
    """The kernel's name."""
    title: str
    kernel: Callable[[], rk.Kernel]
    args: tuple[Any, ...]
    sweep: str = ""
    """Names the cases that do the same work in different configurations."""

    @property
    def key(self) -> str:
        return f"{self.name}, {self.title}"


def is_held_out(kernel_name: str) -> bool:
    return zlib.crc32(kernel_name.encode()) % 2 == 1


def cases() -> Iterator[Case]:
    for group in (_tiles, _gallery, _small_kernels, _small_sweeps, _plain):
        yield from group()


@functools.cache
def _module(path: str) -> rk.Module:
    return rk.compile(read(path), "cutile" if "/tiles/" in path else "rustc", arch="sm_90")


@functools.cache
def _pool() -> Any:
    return np.random.default_rng(0).random(64 * M, np.float32)


def _floats(*shape: int, dtype: Any = np.float32) -> Any:
    return _pool()[: np.prod(shape)].astype(dtype).reshape(shape)


def _below(limit: int, count: int, dtype: Any = np.uint32) -> Any:
    return np.random.default_rng(limit).integers(limit, size=count, dtype=dtype)


def _zeros(*shape: int, dtype: Any = np.float32) -> Any:
    return np.zeros(shape, dtype)


def _simt(path: str, name: str, title: str, grid: Any, block: Any, *args: Any, sweep: str = "") -> Case:
    return Case(name, f"{title}, [{grid}, {block}]", lambda: _module(path)[name][grid, block], args, sweep)


def _plain() -> Iterator[Case]:
    swept = {"matmul", "laplace", "spmv", "column_variance", "potential", "lane_sums", "fir", "nearest", "life"}
    for scale in (4, 32):
        for name, inputs, outputs, dtype in untuned_cases.cases(scale):
            out, sweep = _zeros(outputs, dtype=dtype), "block" if name in swept and scale == 32 else ""
            for block in BLOCKS if sweep else [256]:
                shape = -(-outputs // block), block
                yield _simt("benchmarks/plain/kernels.rs", name, f"scale {scale}", *shape, *inputs, out, sweep=sweep)


def _small(name: str, title: str, threads: int, *args: Any, block: int = 256, sweep: str = "") -> Case:
    return _simt("benchmarks/estimates/kernels.rs", name, title, -(-threads // block), block, *args, sweep=sweep)


def _small_kernels() -> Iterator[Case]:
    u32, f64 = np.uint32, np.float64
    for n in (8192, 4 * M):
        x, out, words, counts = _floats(n + 8), _zeros(n), _below(100, n), _zeros(n, dtype=u32)
        for stride in (2, 16):
            yield _small("every", f"{n} by {stride}", n, _floats(n * stride), stride, out)
            yield _small("spread", f"{n} by {stride}", n, x[:n], stride, _zeros(n * stride))
        yield _small("gather", f"{n}", n, _floats(8 * n), _below(8 * n, n), out)
        yield _small("sum_by_atomics", f"{n}", n, x[:n], _zeros(1))
        yield _small("count_by_atomics", f"{n}", n, words, _zeros(1, dtype=u32))
        for bins in (16, 4096):
            yield _small("bin_sums", f"{n} in {bins}", n, _below(bins, n), x[:n], _zeros(bins))
            yield _small("tally", f"{n} in {bins}", n, _below(bins, n), _zeros(bins, dtype=u32))
        for stride in (1, 8):
            yield _small("table_sums", f"{n} by {stride}", n, x, stride, 64, out)
        yield _small("waves", f"{n}", n, x, 16, out)
        yield _small("gelu", f"{n}", n, x, out)
        yield _small("newton", f"{n}", n, _floats(n, dtype=f64), 20, _zeros(n, dtype=f64))
        yield _small("logistic", f"{n}", n, _floats(n, dtype=f64), 300, _zeros(n, dtype=f64))
        yield _small("darts", f"{n}", n, 200, counts)
        yield _small("collatz", f"{n}", n, counts)
        yield _small("gcd", f"{n}", n, _below(1 << 30, n), _below(1 << 29, n), counts)
        yield _small("grey", f"{n}", n, _below(256, 3 * n, np.uint8), _zeros(n, dtype=np.uint8))
        yield _small("median_of_nine", f"{n}", n, x, out)
    for size, threads in ((4096, 32), (16 * M, 32), (16 * M, 65536)):
        yield _small("chase", f"{size}", threads, _below(size, size), 200, _zeros(threads, dtype=u32), block=32)
    for rows, width in ((256, 4096), (65536, 256)):
        yield _small("row_sums", f"{rows} × {width}", rows, _floats(rows * width), width, _zeros(rows))


def _small_sweeps() -> Iterator[Case]:
    n, side, path = 4 * M, 4096, "benchmarks/estimates/kernels.rs"
    x, out, words = _floats(4 * n), _zeros(4 * n), _below(100, n)
    for block in BLOCKS:
        swept = functools.partial(_small, block=block, sweep="block")
        yield swept("sum_by_tree", f"{n}", n, words, _zeros(1, dtype=np.uint32))
        yield swept("block_scan", f"{n}", n, words, np.zeros_like(words))
        yield swept("block_sort", f"{M}", M, x[:M], out[:M])
        yield swept("softmax_by_warps", "8192 × 1024", 8192 * 32, x[: 8 * M], 1024, out[: 8 * M])
        yield swept("gelu", f"{4 * n}", 4 * n, x, out)
    for grid in (16, 132, 528, 2048, 8192, 65536):
        yield _small("sum_by_warps", f"{4 * n}", 256 * grid, x, _zeros(1), sweep="grid")
        yield _small("scale_strided", f"{4 * n}", 256 * grid, x, out, sweep="grid")
    for across, down in ((32, 32), (32, 8), (16, 16), (8, 32), (4, 64), (128, 2)):
        shape = (side // across, side // down), (across, down)
        yield _simt(path, "transpose_direct", f"{side}²", *shape, x, side, out, sweep="block")
    for pitch, down in ((32, 32), (33, 32), (32, 8), (33, 8), (34, 4), (40, 4)):
        shape = (side // 32, side // 32), (32, down)
        yield _simt(path, "transpose_shared", f"pitch {pitch}", *shape, x, side, pitch, out, sweep="pitch and block")


def _gallery() -> Iterator[Case]:
    def case(template: str, title: str, grid: Any, block: Any, *args: Any, name: str = "", sweep: str = "") -> Case:
        return _simt(f"templates/gallery/{template}.rs", name or template, title, grid, block, *args, sweep=sweep)

    for n in (1024, M, 32 * M):
        x, y, out = _floats(n), _floats(n), _zeros(n)
        yield case("saxpy", f"{n}", n // 256, 256, 2.0, x, y, out)
        yield case("saxpy_wide", f"{n}", n // 1024, 256, 2.0, x, y, out)
    x, words = _floats(16 * M), _below(256, 16 * M)
    for grid in (32, 132, 528, 2112, 8192):
        yield case("sum", "2^24", grid, 512, x, _zeros(1), name="add_up", sweep="grid")
        yield case("histogram", "2^24", grid, 256, words, _zeros(256, dtype=np.uint32), sweep="grid")
    yield case("prefix_sum", "2^24", 2048, 256, words, _zeros(2049, dtype=np.uint64), np.zeros_like(words))
    for side in (256, 4096):
        a, out, steps = _floats(side, side), _zeros(side, side), _zeros(side, side, dtype=np.uint32)
        yield case("transpose", f"{side}²", (side // 64, side // 64), (64, 8), a, side, side, out)
        yield case("stencil", f"{side}²", (side // 256, side // 8), (256, 1), a, side, out)
        yield case("mandelbrot", f"{side}²", (side // 16, side // 16), (16, 16), -0.6, 0.0, 3.0, 256, steps)
        yield case("nbody", f"{4 * side}", side // 64, 256, _floats(4 * side, 4), 0.01, _zeros(4 * side, 3))
    for side in (256, 1024, 2048):
        a, b, c, title, sizes = _floats(side, side), _floats(side, side), _zeros(side, side), f"{side}³", (side,) * 3
        for across, down in ((16, 16), (32, 8), (32, 32), (8, 8), (4, 32), (128, 1))[: 6 if side == 1024 else 1]:
            shape = (side // across, side // down), (across, down)
            yield case("matmul_naive", title, *shape, a, b, side, c, sweep="block" if side == 1024 else "")
        yield case("matmul", title, (side // 16, side // 16), (16, 16), a, b, side, side, c)
        yield case("matmul_registers", title, (side // 128, side // 128), 256, a, b, *sizes, c)
        a, b, c = (one.astype(np.float16) for one in (a, b, c))
        yield case("gemm_mma", title, (side // 8, side // 16), 32, a, b, *sizes, c, name="gemm_fragments")
        for name in ("gemm_tiles", "gemm_pipeline"):
            yield case("gemm_mma", title, (side // 128, side // 128), 128, a, b, *sizes, c, name=name)
    for side in (1024, 4096):
        a, b, c = (_floats(side, side, dtype=np.float16) for _ in range(3))
        maps = rk.tensor_map(a, (128, 64), 128), rk.tensor_map(b, (64, 64), 128), rk.tensor_map(c, (16, 64), 128, True)
        yield case("gemm_hopper", f"{side}³", 132, 384, *maps, side, side, side, name="gemm_f16")


def _tiles() -> Iterator[Case]:
    def case(template: str, name: str, title: str, *args: Any, sweep: str = "", grid: int = 0, **generics: Any) -> Case:
        def kernel() -> rk.Kernel:
            bound = _module(f"templates/gallery/tiles/{template}.rs")[name].bind(**generics)
            return bound[grid] if grid else bound

        settings = " ".join(f"{key}={value}" for key, value in generics.items())
        return Case(f"tile {name}", f"{title}, {settings}", kernel, args, sweep)

    x, y, out = _floats(16 * M), _floats(16 * M), _zeros(16 * M)
    square, turned = x.reshape(4096, 4096), out.reshape(4096, 4096)
    for size in (32, 128, 1024, 8192):
        yield case("memory", "saxpy", "2^24", 2.0, x, y, out, sweep="tile", B=size)
        yield case("rows", "swiglu", "2^24", out, x, y, sweep="tile", B=size)
    for size in (8, 32, 64):
        yield case("memory", "transpose", "4096²", square, turned, sweep="tile", B=size)
    for parts in (32, 256, 2048):
        yield case("memory", "partial_sums", f"2^24 in {parts}", x, _zeros(parts), sweep="grid", B=1024)
    yield case("memory", "saxpy", "2^14", 2.0, x[:16384], y[:16384], out[:16384], B=1024)
    yield case("rows", "swiglu", "2^14", out[:16384], x[:16384], y[:16384], B=1024)
    for rows in (64, 16384):
        a, b = x[: rows * 1024].reshape(rows, 1024), out[: rows * 1024].reshape(rows, 1024)
        yield case("rows", "softmax", f"{rows} × 1024", b, a, BM=1, BN=1024)
        yield case("rows", "rms_norm", f"{rows} × 1024", b, a, y[:1024], 1e-5, BN=1024)
    for side in (512, 4096):
        c, a, b = (_floats(side, side, dtype=np.float16) for _ in range(3))
        for down, across, depth in ((32, 32, 32), (64, 64, 64), (64, 128, 64), (128, 128, 64)):
            yield case("gemm", "gemm", f"{side}³", c, a, b, sweep=f"tile at {side}³", BM=down, BN=across, BK=depth)
    for side, down, across in ((512, 32, 32), (2048, 32, 64), (2048, 64, 64), (2048, 128, 128), (8192, 128, 128)):
        c, a, b = (_floats(side, side, dtype=np.float16) for _ in range(3))
        yield case("gemm", "persistent_gemm", f"{side}³", c, a, b, grid=132, BM=down, BN=across, BK=64, MAP=(8, 1))
    for heads, tokens in ((4, 512), (32, 2048)):
        o, q, k, v = (_floats(heads, tokens, 64, dtype=np.float16) for _ in range(4))
        yield case("attention", "attention", f"{heads} × {tokens} × 64", o, q, k, v, 0.125, B=64)
