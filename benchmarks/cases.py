"""What gallery.py measures: each kernel's data, its launch, its right answer and its peers."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np
from pairs import read

import rustkernel as rk
from rustkernel import devices

WIDE_ROWS = {"num_worker_warps_per_cta": 8, "occupancy": 6}

Peers = dict[str, tuple[Callable[[], object], float]]
"""For each peer: the function to time, and a factor on its time if it moves more or fewer bytes than the kernel."""


@dataclasses.dataclass(frozen=True)
class Case:
    """One row of the table. Its functions close over a generator's variables, so use it before making the next."""

    title: str
    template: str
    launches: Callable[[rk.Module], list[tuple[rk.Kernel, tuple[Any, ...]]]]
    out: Any
    expected: Callable[[], Any]
    peers: Callable[[], Peers]
    tolerance: float = 1e-5
    zeroed: Sequence[Any] = ()
    """The arrays that must be zeroed before each launch. Zeroing them is timed too."""
    defines: Any = ()


class Data:
    """Makes the cases' arrays: PyTorch tensors, or uninitialised NumPy arrays when the kernels are only compiled."""

    def __init__(self, is_real: bool) -> None:
        self.torch: Any = import_module("torch") if is_real else None
        self.cupy: Any = import_module("cupy") if is_real else None
        self.processors: int = self.cupy.cuda.Device().attributes["MultiProcessorCount"] if self.cupy else 2

    def random(self, count: int, *shape: int, dtype: str = "float32") -> list[Any]:
        """Random values: normally distributed floats, or integers below 256."""
        if not self.torch:
            return [np.zeros(shape, getattr(ml_dtypes, dtype, dtype)) for _ in range(count)]
        if "int" in dtype:
            wide = getattr(self.torch, dtype[1:])
            return [
                self.torch.randint(256, shape, dtype=wide, device="cuda").view(getattr(self.torch, dtype))
                for _ in range(count)
            ]
        return [self.torch.randn(shape, dtype=getattr(self.torch, dtype), device="cuda") for _ in range(count)]

    def copy(self, array: Any, passes: float) -> Peers:
        """A device copy as the peer, scaled to move as many bytes as the kernel does."""
        target = self.torch.empty_like(array)
        return {"a device copy": (lambda: target.copy_(array), passes / 2)}

    def libraries(
        self, arrays: Sequence[Any], by_torch: Callable[..., object], by_cupy: Callable[..., object]
    ) -> Peers:
        views = list(map(self.cupy.from_dlpack, arrays))
        return {"PyTorch": (lambda: by_torch(*arrays), 1), "CuPy": (lambda: by_cupy(*views), 1)}

    def cuda(self, name: str, grid: Any, block: Any, *args: Any, options: tuple[str, ...] = ()) -> Peers:
        kernel = self.cupy.RawKernel(read(f"benchmarks/peers/{name}.cu"), name, options)
        given = tuple(np.uint64(one.data_ptr()) if hasattr(one, "data_ptr") else one for one in args)
        return {"CUDA C++": (lambda: kernel(grid, block, given), 1)}

    def triton(self, name: str, programs: int, *args: Any) -> Peers:
        """A Triton kernel as the peer, with the number of warps that makes it fastest."""
        kernel, bench = (
            getattr(import_module("peers.rows"), name)[(programs,)],
            import_module("triton.testing").do_bench,
        )
        warps = min((4, 8, 16), key=lambda count: bench(lambda: kernel(*args, num_warps=count), 2, 20))
        return {"Triton": (lambda: kernel(*args, num_warps=warps), 1)}


def simt_cases(data: Data) -> Iterator[Case]:
    yield from _memory_bound(data, is_tile=False)
    yield from _counting(data)
    yield from _classics(data)
    yield from _matmuls(data)
    if devices.default_arch() == "sm_90":
        for dtype, side in itertools.product(("float16", "bfloat16"), (2048, 4096, 8192)):
            yield _hopper_gemm(data, dtype, side)
    yield from _mma_gemms(data)


def tile_cases(data: Data) -> Iterator[Case]:
    yield from _memory_bound(data, is_tile=True)
    yield from _rows(data)
    for dtype in ("float16", "bfloat16"):
        for side in (2048, 4096, 8192):
            yield _gemm(data, dtype, side)


def _memory_bound(data: Data, is_tile: bool) -> Iterator[Case]:
    torch, cupy, side = data.torch, data.cupy, 16384
    x, y, out = data.random(3, side * side)
    (parts,), (total,) = data.random(1, 2048), data.random(1, 1)

    def saxpy_peers() -> Peers:
        fused = cupy.ElementwiseKernel("T x, T y", "T out", "out = 2 * x + y")
        return data.copy(x, 3) | data.libraries((x, y, out), lambda x, y, out: torch.add(y, x, alpha=2, out=out), fused)

    yield Case(
        "saxpy 2^28",
        "tiles/memory" if is_tile else "saxpy_wide",
        lambda m: [(m.saxpy.bind(B=512) if is_tile else m.saxpy_wide, (2.0, x, y, out))],
        out,
        lambda: 2 * x + y,
        saxpy_peers,
    )
    yield Case(
        "sum 2^28",
        "tiles/memory" if is_tile else "sum",
        lambda m: (
            [
                (m.partial_sums.bind(B=4096).on(hints={"occupancy": 4}), (x, parts)),
                (m.partial_sums.bind(B=2048), (parts, total)),
            ]
            if is_tile
            else [(m.add_up[16 * data.processors, 512], (x, total))]
        ),
        total,
        lambda: x.double().sum(),
        lambda: data.copy(x, 1) | data.libraries([x], torch.sum, cupy.sum),
        tolerance=1e-3,
        zeroed=[] if is_tile else [total],
    )
    square, turned = x.reshape(side, side), out.reshape(side, side)
    yield Case(
        f"transpose {side}²",
        "tiles/memory" if is_tile else "transpose",
        lambda m: (
            [(m.transpose.bind(B=64), (square, turned))]
            if is_tile
            else [(m.transpose[(side // 64, side // 64), (64, 8)], (square, side, side, turned))]
        ),
        turned,
        lambda: square.T,
        lambda: (
            data.copy(x, 2)
            | data.libraries((square, turned), lambda a, b: b.copy_(a.T), lambda a, b: cupy.copyto(b, a.T))
        ),
    )


def _counting(data: Data) -> Iterator[Case]:
    """CuPy's own functions copy the input or wait for its maximum first, so its calls of CUB are timed alone."""
    torch, cupy, count = data.torch, data.cupy, 1 << 28
    (x, out), (notes,) = data.random(2, count, dtype="uint32"), data.random(1, count // 8192 + 1, dtype="uint64")
    (bins,) = data.random(1, 256, dtype="uint32")

    def cub(function: str, *args: Any) -> Peers:
        return {"CuPy (CUB)": (lambda: getattr(import_module("cupy.cuda.cub"), function)(*args), 1)}

    yield Case(
        "prefix sum 2^28",
        "prefix_sum",
        lambda m: [(m.prefix_sum[count // 8192, 256], (x, notes, out))],
        out,
        lambda: x.long().cumsum(0) % 2**32,
        lambda: (
            data.copy(x, 2)
            | cub("cub_scan", cupy.from_dlpack(x).copy(), import_module("cupy.cuda.cub").CUPY_CUB_CUMSUM)
        ),
        tolerance=0,
        zeroed=[notes.view(torch.int64)] if torch else [],
    )
    yield Case(
        "histogram 2^28",
        "histogram",
        lambda m: [(m.histogram[16 * data.processors, 256], (x, bins))],
        bins,
        lambda: torch.bincount(x.view(torch.int32)),
        lambda: data.copy(x, 1) | cub("cub_histogram", cupy.from_dlpack(x).view("i4"), cupy.zeros(256, "i8"), 257),
        tolerance=0,
        zeroed=[bins.view(torch.int32)] if torch else [],
    )


def _by_peer(peers: Callable[[], Peers], out: Any) -> Callable[[], Any]:
    """Takes the CUDA C++ kernel's result as the expected one. The tests check ours against NumPy."""
    return lambda: (peers()["CUDA C++"][0](), out.clone())[1]


def _classics(data: Data) -> Iterator[Case]:
    side, u32, f32 = 8192, np.uint32, np.float32
    (x, out), shape = data.random(2, side, side), ((side // 256, side // 8), (256, 1))

    def stencil() -> Peers:
        return data.cuda("stencil", *shape, x, u32(side), out, u32(side))

    yield Case(
        f"stencil {side}²",
        "stencil",
        lambda m: [(m.stencil[shape], (x, side, out))],
        out,
        _by_peer(stencil, out),
        stencil,
    )
    (bodies,), (pulls,) = data.random(1, count := 1 << 16, 4), data.random(1, count, 3)

    def nbody() -> Peers:
        return data.cuda("nbody", (count // 256,), (256,), bodies, f32(0.01), pulls, np.uint64(count))

    yield Case(
        "n-body 2^16", "nbody", lambda m: [(m.nbody, (bodies, 0.01, pulls))], pulls, _by_peer(nbody, pulls), nbody, 1e-4
    )
    (steps,), view = data.random(1, 4096, 4096, dtype="uint32"), (-0.6, 0.0, 3.0)

    def mandelbrot() -> Peers:
        return data.cuda("mandelbrot", (256, 256), (16, 16), *map(f32, view), u32(256), steps, u32(4096))

    # The edge of the set is chaotic, and two compilers fuse different multiplies and adds.
    yield Case(
        "Mandelbrot 4096²",
        "mandelbrot",
        lambda m: [(m.mandelbrot, (*view, 256, steps))],
        steps,
        _by_peer(mandelbrot, steps),
        mandelbrot,
        0.03,
    )


def _matmuls(data: Data) -> Iterator[Case]:
    side = 4096
    (a, b, c), n, wide, grid = data.random(3, side, side), np.uint32(side), np.uint64(side), (side // 16, side // 16)

    def case(
        title: str, template: str, launch: Callable[..., Any], peers: Callable[[], Peers], defines: Any = ()
    ) -> Case:
        return Case(
            f"matmul {side}³, {title}",
            template,
            lambda m: [launch(m[template])],
            c,
            lambda: a.double() @ b.double(),
            peers,
            defines=defines,
        )

    def in_registers(down: int, across: int, depth: int, blocks: int) -> Case:
        tiles, defines = (
            (side // 64 // across, side // 64 // down),
            {"DOWN": down, "ACROSS": across, "DEPTH": depth, "BLOCKS": blocks},
        )
        options = tuple(f"-D{name}={value}" for name, value in defines.items())
        cublas: Peers = {"cuBLAS, no TF32": (lambda: data.torch.mm(a, b, out=c), 1)} if down > 1 else {}
        return case(
            f"{4 * down} × {4 * across} a thread",
            "matmul_registers",
            lambda k: (k[tiles, 256], (a, b, side, side, side, c)),
            lambda: data.cuda("matmul_registers", tiles, (256,), a, b, n, n, n, c, options=options) | cublas,
            tuple(defines.items()),
        )

    yield case(
        "naive",
        "matmul_naive",
        lambda k: (k, (a, b, side, c)),
        lambda: data.cuda("matmul_naive", grid, (16, 16), a, b, n, c, n, n),
    )
    yield case(
        "tiled",
        "matmul",
        lambda k: (k[grid, (16, 16)], (a, b, side, side, c)),
        lambda: data.cuda("matmul", grid, (16, 16), a, b, wide, wide, c, wide),
    )
    yield in_registers(1, 1, 16, 2)
    yield in_registers(2, 2, 16, 2)


def _mma_gemms(data: Data) -> Iterator[Case]:
    side = 4096
    a, b, c = data.random(3, side, side, dtype="float16")
    for step, (cols, rows, threads) in {"fragments": (8, 16, 32), "tiles": (128,) * 3, "pipeline": (128,) * 3}.items():
        name, shape = f"gemm_{step}", ((side // cols, side // rows), threads)
        yield Case(
            f"float16 GEMM {side}³ with mma.sync, {step}",
            "gemm_mma",
            lambda m, name=name, shape=shape: [(m[name][shape], (a, b, side, side, side, c))],  # type: ignore[misc]
            c,
            lambda: a.float() @ b.float(),
            lambda: {"cuBLAS": (lambda: data.torch.mm(a, b, out=c), 1)},
            tolerance=1e-3,
        )


def _rows(data: Data) -> Iterator[Case]:
    torch, rows, width = data.torch, 16384, 4096
    (x, up, y), (gain,) = data.random(3, rows, width), data.random(1, width)

    def case(title: str, launch: Callable[[rk.Module], Any], by_torch: Callable[[], Any], *triton: Any) -> Case:
        peers = lambda: {"PyTorch": (by_torch, 1.0)} | data.triton(*triton)  # noqa: E731
        return Case(f"{title} {rows} × {width}", "tiles/rows", lambda m: [launch(m)], y, by_torch, peers)

    yield case(
        "softmax",
        lambda m: (m.softmax.bind(BM=1, BN=width).on(hints=WIDE_ROWS), (y, x)),
        lambda: x.softmax(1),
        "softmax",
        rows,
        y,
        x,
        width,
    )
    yield case(
        "RMS norm",
        lambda m: (m.rms_norm.bind(BN=width).on(hints=WIDE_ROWS), (y, x, gain, 1e-5)),
        lambda: torch.rms_norm(x, (width,), gain, 1e-5),
        *("rms_norm", rows, y, x, gain, 1e-5, width),
    )
    yield case(
        "SwiGLU",
        lambda m: (m.swiglu.bind(B=512), (y.reshape(-1), x.reshape(-1), up.reshape(-1))),
        lambda: torch.nn.functional.silu(x) * up,
        *("swiglu", rows * width // 1024, y, x, up, 1024),
    )


def _hopper_gemm(data: Data, dtype: str, side: int) -> Case:
    c, a, b = data.random(3, side, side, dtype=dtype)
    maps = rk.tensor_map(a, (128, 64), 128), rk.tensor_map(b, (64, 64), 128), rk.tensor_map(c, (16, 64), 128, True)
    name = "gemm_f16" if dtype == "float16" else "gemm_bf16"
    return Case(
        f"Hopper {dtype} GEMM {side}³",
        "gemm_hopper",
        lambda m: [(m[name][data.processors // 2 * 2, 384], (*maps, side, side, side))],
        c,
        lambda: a.float() @ b.float(),
        lambda: {"cuBLAS": (lambda: data.torch.mm(a, b, out=c), 1)},
        tolerance=4e-3 if dtype == "bfloat16" else 5e-4,
    )


def _gemm(data: Data, dtype: str, side: int) -> Case:
    c, a, b = data.random(3, side, side, dtype=dtype)
    # Each tile block is a cluster of two.
    hints, blocks = {"num_worker_warps_per_cta": 8, "num_cta_in_cga": 2}, min(data.processors // 2, (side // 256) ** 2)
    return Case(
        f"{dtype} GEMM {side}³",
        "tiles/gemm",
        lambda m: [(m.persistent_gemm.bind(BM=256, BN=256, BK=64, MAP=(8, 1))[blocks].on(hints=hints), (c, a, b))],
        c,
        lambda: a.float() @ b.float(),
        lambda: {"cuBLAS": (lambda: data.torch.mm(a, b, out=c), 1)},
        tolerance=4e-3,
    )
