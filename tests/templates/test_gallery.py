"""The gallery's kernels, on sizes that fit their tiles and on sizes that do not."""

import functools

import numpy as np
import pytest

import rustkernel as rk
from support import ARCH, build, floats, poison, source


def ceil_div(length, step):
    return -(-length // step)


@pytest.fixture
def place(device):
    """Puts an array on the device, `shift` elements past an aligned address."""

    def place(array, shift=0):
        library = pytest.importorskip("cupy") if device == "gpu" else np
        return library.asarray(np.concatenate([np.zeros(shift, array.dtype), array]))[shift:]

    return place


SIZES = pytest.mark.parametrize(("n", "shift"), [(1, 0), (16384, 0), (40_003, 0), (9000, 1)])


@SIZES
def test_saxpy_wide(kernels, place, n, shift):
    x, y = floats(2, n)
    kernels("saxpy_wide").saxpy_wide.check(2.0, place(x, shift), y, poison(n), expect=2 * x + y)


@SIZES
def test_sum(kernels, place, n, shift):
    x = np.round(floats(n) * 10)
    kernels("sum").add_up[3, 512].check(place(x, shift), np.zeros(1, "f4"), expect=x.sum(), rtol=0)


@pytest.mark.parametrize(("n", "shift"), [(1, 0), (16384, 0), (400_003, 0), (9000, 1)])
def test_prefix_sum(kernels, place, n, shift):
    x, blocks = np.random.default_rng(n).integers(1 << 32, size=n, dtype="u4"), ceil_div(n, 8192)
    notes, expect = np.zeros(blocks + 1, "u8"), {"out": x.cumsum(dtype="u4")}
    kernels("prefix_sum").prefix_sum[blocks, 256].check(place(x, shift), notes, poison(n, dtype="u4"), expect=expect)


@SIZES
def test_histogram(kernels, place, n, shift):
    x = np.random.default_rng(n).integers(300, size=n, dtype="u4")
    expect = np.bincount(x, minlength=300)[:256]
    kernels("histogram").histogram[3, 256].check(place(x, shift), np.zeros(256, "u4"), expect=expect)


SHAPES = pytest.mark.parametrize(("rows", "cols"), [(1, 1), (128, 64), (70, 131)])


@SHAPES
def test_transpose(kernels, device, rows, cols):
    x, kernel = floats(rows, cols), kernels("transpose").transpose[(ceil_div(cols, 64), ceil_div(rows, 64)), (64, 8)]
    kernel.check(x, rows, cols, poison(cols, rows), expect=x.T, rtol=0)


@SHAPES
def test_stencil(kernels, device, rows, cols):
    p = np.pad(x := floats(rows, cols), 1, "edge")
    expect = 0.2 * (x + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])
    kernels("stencil").stencil.check(x, rows, poison(rows, cols), expect=expect)


@pytest.mark.parametrize("n", [256, 300])
def test_nbody(kernels, device, n):
    bodies = abs(floats(n, 4))
    apart = bodies[None, :, :3].astype(float) - bodies[:, None, :3]
    expect = (apart * (bodies[:, 3] / ((apart**2).sum(2) + 0.01) ** 1.5)[..., None]).sum(1)
    kernels("nbody").nbody.check(bodies, 0.01, poison(n, 3), expect=expect)


def test_mandelbrot(kernels, device):
    row, col = (np.indices((50, 70)) - 35) * (3 / 70)
    z, expect = np.zeros((50, 70), complex), np.zeros((50, 70), int)
    for _ in range(8):
        inside = abs(z) <= 2
        z, expect = np.where(inside, z * z + (col - 0.51 + 1j * (row + 0.01)), z), expect + inside
    kernels("mandelbrot").mandelbrot.check(-0.51, 0.01, 3.0, 8, poison(50, 70, dtype="u4"), expect=expect)


@functools.cache
def matmul_registers(compiler, factor):
    return rk.compile(source("matmul_registers"), compiler, ARCH, {"DOWN": factor, "ACROSS": factor}).matmul_registers


@pytest.mark.parametrize(("m", "k", "n"), [(128, 32, 128), (150, 36, 68), (67, 19, 131)])
def test_matmuls(compiler, device, m, k, n):
    a, b, c = floats(m, k), floats(k, n), poison(m, n)
    build("matmul_naive", compiler).matmul_naive.check(a, b, k, c, expect=a.astype(float) @ b)
    for factor in (1, 2):
        kernel = matmul_registers(compiler, factor)[(ceil_div(n, 64 * factor), ceil_div(m, 64 * factor)), 256]
        kernel.check(a, b, m, k, n, c, expect=a.astype(float) @ b)


@pytest.mark.parametrize(("m", "k", "n", "shift"), [(20, 33, 131, 0), (130, 264, 136, 0), (1, 8, 8, 1)])
@pytest.mark.parametrize("step", ["fragments", "tiles", "pipeline"])
def test_gemm_mma(kernels, place, step, m, k, n, shift):
    a, b = floats(m, k, dtype=np.float16), floats(k, n, dtype=np.float16)
    cols, rows, threads = (8, 16, 32) if step == "fragments" else (128, 128, 128)
    kernel = kernels("gemm_mma")[f"gemm_{step}"][(ceil_div(n, cols), ceil_div(m, rows)), threads]
    c, expect = place(poison(m * n, dtype=np.float16), shift), (a.astype(float) @ b).ravel()
    kernel.check(place(a.ravel(), shift), b, m, k, n, c, expect=expect)


def test_gemm_mma_has_no_bank_conflict_and_does_no_extra_arithmetic(kernels):
    a, b, c = floats(3, 128, 128, dtype=np.float16)
    trace = kernels("gemm_mma").gemm_pipeline[(1, 1), 128].trace(a, b, 128, 128, 128, c)
    assert (trace.bank_conflicts, trace.matrix_flops, trace.faults) == (0, 2 * 128**3, ())


@pytest.mark.parametrize("n", [1024, 1003])
def test_tile_saxpy_sum_and_swiglu(device, n):
    (x, y), memory = floats(2, n), build("tiles/memory", "cutile")
    memory.saxpy.bind(B=128).check(2.0, x, y, poison(n), expect=2 * x + y)
    memory.partial_sums(x, sums := poison(3), B=64)
    assert sums.sum() == pytest.approx(x.sum(), abs=1e-3)
    build("tiles/rows", "cutile").swiglu.bind(B=128).check(poison(n), x, y, expect=x / (1 + np.exp(-x)) * y)


@pytest.mark.parametrize("shape", [(64, 32), (70, 131)])
def test_tile_transpose(device, shape):
    x = floats(*shape)
    build("tiles/memory", "cutile").transpose.bind(B=32).check(x, poison(*shape[::-1]), expect=x.T, rtol=0)


def test_rustc_names_the_memory_of_an_atomic_and_copies_an_aligned_struct_whole(device):
    ptx = build("histogram").histogram.ptx
    assert ("atom.relaxed.cta.shared.add" in ptx, "atom.relaxed.gpu.global.add" in ptx) == (True, True)
    text = """#[derive(Clone, Copy)] #[repr(C, align(16))] pub struct Four(f32, f32, f32, f32);
    #[cuda_device::kernel] pub fn copy(x: &[Four], mut out: cuda_device::DisjointSlice<Four>) {
        if let Some((o, i)) = out.get_mut_indexed() { *o = x[i.get()]; }
    }"""
    copy, x = rk.compile(text, "rustc", ARCH).copy, floats(32, 4)
    copy.check(x, poison(32, 4), expect=x)
    assert copy.trace(x, poison(32, 4)).sectors == 32


@pytest.mark.parametrize(
    ("lengths", "short"), [((9, 9, 9), None), ((3, 9, 9), "a"), ((9, 4, 9), "b"), ((9, 9, 5), "c"), ((9, 4, 5), "b")]
)
def test_merged_bounds_checks_blame_the_first_that_fails(device, lengths, short):
    text = """#[cuda_device::kernel] pub fn k(a: &[f32], b: &[f32], c: &[f32], at: usize, out: &mut f32) {
        let a = a[at];
        let b = b[at + 1];
        let c = c[at + 2];
        *out = a + b * c;
    }"""
    kernel, (a, b, c) = (
        rk.compile(text, "rustc", ARCH).k[1, 1],
        (floats(n, seed=seed) for seed, n in enumerate(lengths)),
    )
    if short:
        with pytest.raises(rk.KernelPanic, match=f"the len is {lengths['abc'.index(short)]} ") as caught:
            kernel(a, b, c, 3, poison(1))
        assert caught.value.line == 2 + "abc".index(short)
    else:
        kernel.check(a, b, c, 3, poison(1), expect=a[3] + b[4] * c[5])
        assert sum(line.branches for line in kernel.trace(a, b, c, 3, poison(1)).lines) == 1
