"""Mistakes with the tensor cores give the right fault on the right lines, and the corrected kernels give none."""

import numpy as np
import pytest

import rustkernel as rk
from matrices import Kernel, a_element, c_element, coordinates, exact_values
from support import ARCH, line_of, poison, source

pytestmark = pytest.mark.usefixtures("hopper")

STEPS = 4
X = exact_values(np.random.default_rng(0), "f16", STEPS, 4, 16, 16).astype(np.float16)
FRAGMENTS = np.ascontiguousarray(X[coordinates(lambda lane, i: a_element("f16", 16, lane, i), 256)]).view(np.uint32)
ROW_SUMS = X.astype(float).sum(-1, keepdims=True).repeat(8, -1)[coordinates(c_element, 128)].reshape(STEPS, 128, 4)

LDMATRIX, MMA, WGMMA = "let a = ldmatrix_x4", "let d = mma", "ptx_asm!("
FILL, HALVE = "(step + 1) as f16", "d[0] * 0.5"


def run(module, name, bug, threads=None, **settings):
    if name == "by_warp":
        inputs, out = (X[0, 0],), poison(32, 2)
    else:
        inputs, out = (STEPS, FRAGMENTS.reshape(-1, 4)), poison(128, 4)
    module[name].on(**settings)[1, threads or len(out)](bug, *inputs, out)
    return out


def test_the_kernels_are_right_without_their_bugs(kernels, device):
    module = kernels("matrix_bugs")
    assert np.array_equal(run(module, "by_warp", 0).reshape(8, 8), X[0, 0, :8] @ X[0, 0, 8:].reshape(16, 8))
    weights = np.arange(1, STEPS + 1) * 0.5 ** np.arange(STEPS, 0, -1)
    assert np.array_equal(run(module, "by_warpgroup", 0), np.tensordot(weights, ROW_SUMS, 1))
    assert np.array_equal(run(module, "overlapped", 0), ROW_SUMS.sum(0))
    assert np.array_equal(run(module, "spilled", 0), 2 * ROW_SUMS.sum(0))


@pytest.mark.parametrize(
    ("name", "bug", "kind", "pattern", "lines"),
    [
        ("by_warp", 1, rk.DataRace, "`TILE.* in no fixed order", ["= x[32 * i", LDMATRIX]),
        ("by_warp", 2, rk.MemoryFault, r"misaligned read of `TILE\[4\]`.*row of 16 bytes", [LDMATRIX]),
        ("by_warp", 3, rk.MemoryFault, "it is global memory.*Keep the tile in a `SharedArray`", [LDMATRIX]),
        ("by_warp", 4, rk.MemoryFault, r"`TILE\[384\]`, which is out of bounds.*thread \(8, 0, 0\)", [LDMATRIX]),
        ("by_warp", 5, rk.BarrierDivergence, "all 32 threads of its warp, and thread 7 does not come", [MMA]),
        ("by_warp", 6, rk.UninitializedRead, r"`TILE\[128\]`, which no thread has written", [LDMATRIX]),
        ("by_warpgroup", 1, rk.MemoryFault, "descriptor of B points to .* no shared array.*bits 0 to 13", [WGMMA]),
        ("by_warpgroup", 2, rk.MemoryFault, "matrix B reaches byte .* of `TILE`, which has 256 bytes", [WGMMA]),
        ("by_warpgroup", 3, rk.MemoryFault, r"not that of the first thread.*thread \(32, 0, 0\)", [WGMMA]),
        ("by_warpgroup", 4, rk.DataRace, "fence_proxy_async", [FILL, WGMMA]),
        ("by_warpgroup", 5, rk.DataRace, "no `wgmma.fence` comes before", [WGMMA]),
        ("by_warpgroup", 6, rk.DataRace, "no `wgmma.fence` separates.*fragment of A", ["let a = x[128", WGMMA]),
        ("by_warpgroup", 7, rk.DataRace, "accumulator is read.*covers only committed", [WGMMA, HALVE]),
        ("by_warpgroup", 8, rk.DataRace, "accumulator is read.*N at most", [WGMMA, HALVE]),
        ("by_warpgroup", 9, rk.DataRace, "accumulator is read.*wgmma_wait_group", [WGMMA, HALVE]),
        ("by_warpgroup", 10, rk.DataRace, "`TILE.*wgmma_wait_group", [WGMMA, "add(t) = 0.0"]),
        ("by_warpgroup", 11, rk.UninitializedRead, "`TILE.*written", [WGMMA]),
        ("overlapped", 1, rk.DataRace, "fragment of A is overwritten.*N at most", [WGMMA, "let even"]),
    ],
)
def test_a_bug_gives_its_fault(kernels, name, bug, kind, pattern, lines):
    with pytest.raises(kind, match=f"(?s){pattern}") as caught:
        run(kernels("matrix_bugs"), name, bug, device="sim")
    shown = caught.value.lines if kind is rk.DataRace else (caught.value.line,)
    assert shown == tuple(sorted(line_of("matrix_bugs", text) for text in lines))


def test_a_block_must_hold_whole_warpgroups(kernels):
    with pytest.raises(rk.BarrierDivergence, match="all 128 threads of its warpgroup, and a block of 96 has only 96"):
        run(kernels("matrix_bugs"), "by_warpgroup", 0, 96, device="sim")


def test_a_swizzled_tile_that_is_not_aligned_gets_a_warning():
    module = rk.compile(source("matrix_bugs").replace("128, 256>", "128, 128>"), "rustc", ARCH)
    with pytest.warns(UserWarning, match="(?s)only aligned to 128.*SharedArray<T, N, 256>"):
        run(module, "overlapped", 0, device="sim")


def test_a_trace_counts_the_work_and_goes_on_past_a_hazard(kernels):
    trace = kernels("matrix_bugs").by_warpgroup[2, 128].trace(9, STEPS, FRAGMENTS.reshape(-1, 4), poison(256, 4))
    assert trace.matrix_flops == 2 * STEPS * 2 * 64 * 8 * 16
    assert "an accumulator is read" in trace._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(("pitch", "ways"), [(16, 1), (32, 2), (64, 4), (128, 8), (144, 1), (0, 1)])
@pytest.mark.parametrize("count", [1, 4])
def test_ldmatrix_has_bank_conflicts_only_within_one_matrix(count, pitch, ways):
    kernel = Kernel()
    fragment = kernel.fragment(np.zeros((32, 4 * count), np.uint8))
    kernel.shared(np.zeros((1, 5120), np.uint8), 32)
    body = (
        f"mad.lo.u32 %tile, %index, {pitch}, %tile; ldmatrix.sync.aligned.m8n8.x{count}.shared.b16 {fragment}, [%tile];"
    )
    assert kernel.build(body)[1, 32].trace(*kernel.arrays).bank_conflicts == count * (ways - 1)
