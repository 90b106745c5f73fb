"""The matrix instructions against NumPy, on the simulator and on the hardware."""

import itertools
import re
import zlib
from fractions import Fraction

import numpy as np
import pytest

import matrices
import rustkernel as rk
from matrices import DTYPES, SUB_BYTE, Kernel, bits, c_element, coordinates, exact_values, to_bytes
from references import decode, encode

pytestmark = pytest.mark.usefixtures("hopper")


def seeded(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def pairs(*kinds):
    return [f"{a}.{b}" for a, b in itertools.product(kinds, repeat=2)]


MMAS = [
    *(
        f"m16n8k{k}.row.col.{kinds}"
        for k in (8, 16)
        for kinds in ("f32.f16.f16.f32", "f16.f16.f16.f16", "f32.bf16.bf16.f32")
    ),
    *(f"m16n8k{k}.row.col.f32.tf32.tf32.f32" for k in (4, 8)),
    *(f"{shape}.row.col.f64.f64.f64.f64" for shape in ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16")),
    *(
        f"m16n8k{k}.row.col.{d}.{kinds}.{d}"
        for k in (16, 32)
        for d in ("f32", "f16")
        for kinds in pairs("e4m3", "e5m2")
    ),
    *(
        f"{shape}.row.col.s32.{kinds}.s32"
        for shape in ("m8n8k16", "m16n8k16", "m16n8k32")
        for kinds in pairs("s8", "u8")
    ),
    *(
        f"{shape}.row.col.s32.{kinds}.s32"
        for shape in ("m8n8k32", "m16n8k32", "m16n8k64")
        for kinds in pairs("s4", "u4")
    ),
    *(
        f"{shape}.row.col.s32.b1.b1.s32.{op}.popc"
        for shape in ("m8n8k128", "m16n8k128", "m16n8k256")
        for op in ("and", "xor")
    ),
]


def operands(name, m, n, k, count, values=exact_values):
    rng, (d, a, b, *_) = seeded(name, n), (word for word in name.split(".") if word in DTYPES | SUB_BYTE)
    return values(rng, a, count, m, k), values(rng, b, count, k, n), values(rng, d, count, m, n)


def mma_operands(name, values=exact_values, count=4):
    return operands(name, *map(int, re.findall(r"\d+", name)[:3]), count, values)


def wgmma_operands(kinds, n, values=exact_values):
    return operands(kinds, 64, n, 256 // bits(kinds.removeprefix("satfinite.").split(".")[1]), 2, values)


def real_values(rng, kind, *shape):
    return rng.standard_normal(shape).astype(DTYPES[kind]).astype(np.float64)


@pytest.mark.parametrize("name", MMAS)
def test_mma_multiplies(name, device):
    a, b, c = mma_operands(name)
    product = (a[..., None] != b[:, None]).sum(2) if "xor" in name else a @ b
    assert np.array_equal(matrices.mma(name, a, b, c, device), product + c)


@pytest.mark.parametrize("orders", pairs("row", "col"))
@pytest.mark.parametrize(("d", "c"), [("f16", "f16"), ("f32", "f16"), ("f32", "f32")])
def test_voltas_mma_computes_four_products_in_each_warp(orders, d, c, device):
    def element(lane, row, column):
        return lane % 16 // 4, row, column

    def in_a(lane, i):
        return element(lane, *((lane % 4 + lane // 16 * 4, i) if orders[0] == "r" else (i + lane // 16 * 4, lane % 4)))

    def in_b(lane, i):
        return element(lane, *((lane % 4, i + lane // 16 * 4) if orders[4] == "r" else (i, lane % 4 + lane // 16 * 4)))

    in_c = {
        "f16": lambda lane, i: element(lane, lane % 4 + lane // 16 * 4, i),
        "f32": lambda lane, i: element(lane, (lane & 1) + (i & 2) + lane // 16 * 4, (i & 4) + (lane & 2) + (i & 1)),
    }
    (a, b, addend), kernel = operands("f16.f16.f16", 8, 8, 4, 4), Kernel()
    given = [(addend, d, in_c[d]), (a, "f16", in_a), (b, "f16", in_b), (addend, c, in_c[c])]
    fragments = [kernel.fragment(to_bytes(values[coordinates(at, values.size)], kind)) for values, kind, at in given]
    result = kernel.run(f"mma.sync.aligned.m8n8k4.{orders}.{d}.f16.f16.{c} {', '.join(fragments)};", 1, 32, device)[0]
    assert np.array_equal(matrices.from_fragments(result, d, coordinates(in_c[d], 256), addend.shape), a @ b + addend)


@pytest.mark.parametrize("modifier", ["", "satfinite."])
def test_an_integer_sum_wraps_or_saturates(modifier, device):
    def check(run, a, b, c):
        c = np.where(c > 0, 2**31 - 1 - c % 999, c % 999 - 2**31)
        total = (a @ b + c).astype(np.int64)
        assert np.array_equal(run(a, b, c), total.clip(-(2**31), 2**31 - 1) if modifier else total.astype(np.int32))

    name, kinds = f"m16n8k32.row.col.{modifier}s32.s8.s8.s32", f"{modifier}s32.s8.u8"
    check(lambda *given: matrices.mma(name, *given, device), *mma_operands(name))
    check(lambda *given: matrices.wgmma(kinds, *given, device), *wgmma_operands(kinds, 16))


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
def test_an_f64_mma_is_a_chain_of_fused_multiply_adds(mode, device):
    name = f"m16n8k8.row.col.f64.f64.f64.f64.{mode}"
    a, b, c = mma_operands(name, real_values, 2)
    expected = c.copy()
    for warp, row, column, step in np.ndindex(*c.shape, 8):
        exact = Fraction(a[warp, row, step]) * Fraction(b[warp, step, column]) + Fraction(expected[warp, row, column])
        expected[warp, row, column] = decode("f64", encode("f64", exact, mode))
    assert np.array_equal(matrices.mma(name, a, b, c, device), expected)


@pytest.mark.parametrize(
    ("name", "rounds_up"), [("m16n8k16.row.col.f32.f16.f16.f32", 0), ("m16n8k32.row.col.f32.e5m2.e5m2.f32", 1)]
)
def test_an_f32_sum_is_truncated_unless_it_is_of_fp8(name, rounds_up, device):
    a, b, c = (np.zeros_like(matrix) for matrix in mma_operands(name))
    a[:, :, 0], b[:, 0], c[:] = 0.75, 1, 2**23
    assert (matrices.mma(name, a, b, c, device) == 2**23 + rounds_up).all()


def test_tf32_drops_the_low_bits_of_its_operands(device):
    a, b, c = np.zeros((2, 16, 8)), np.zeros((2, 8, 8)), np.zeros((2, 16, 8))
    a[:, :, 0], b[:, 0] = 1 + 2**-10 + 2**-11 + 2**-12, 1
    assert (matrices.mma("m16n8k8.row.col.f32.tf32.tf32.f32", a, b, c, device) == 1 + 2**-10).all()


def test_infinities_nans_and_subnormals_pass_through(device):
    name = "m16n8k16.row.col.f32.f16.f16.f32"
    a, b, c = mma_operands(name)
    a[0, 3, 5], a[1, 2, 2], a[2], c[2] = np.inf, np.nan, a[2] * 2.0**-24, 0
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(matrices.mma(name, a, b, c, device), (a[..., None] * b[:, None]).sum(2) + c)


WGMMAS = [
    *("f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "s32.b1.b1.and.popc"),
    *(f"{d}.{kinds}" for d in ("f32", "f16") for kinds in pairs("e4m3", "e5m2")),
    *(f"s32.{kinds}" for kinds in pairs("s8", "u8")),
]


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize("kinds", WGMMAS)
def test_wgmma_multiplies_every_type(kinds, in_registers, device):
    a, b, c = wgmma_operands(kinds, 24)
    assert np.array_equal(matrices.wgmma(kinds, a, b, c, device, in_registers=in_registers), a @ b + c)


@pytest.mark.parametrize("n", [8, 40, 136, 256])
@pytest.mark.parametrize("transposes", [(0, 0), (1, 1)])
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_wgmma_reads_every_layout_of_shared_memory(swizzle, transposes, n, device):
    a, b, c = wgmma_operands("f32.f16.f16", n)
    assert np.array_equal(matrices.wgmma("f32.f16.f16", a, b, c, device, swizzle, transposes), a @ b + c)


@pytest.mark.parametrize(
    "options",
    [
        {"transposes": (1, 0)},
        {"transposes": (0, 1), "in_registers": True},
        {"signs": (-1, 1)},
        {"signs": (1, -1), "in_registers": True},
        {"signs": (-1, -1)},
        {"keeps": 0},
        # A later step along K of a swizzled tile.
        {"shift": 96},
        {"shift": 32, "swizzle": 64},
        # A swizzle whose pattern starts at another line, which the descriptor gives as its base offset.
        *({"shift": 384, "swizzle": swizzle, "transposes": (t, t)} for swizzle in (32, 64, 128) for t in (0, 1)),
    ],
    ids=str,
)
def test_wgmma_follows_its_options(options, device):
    a, b, c = wgmma_operands("f32.bf16.bf16", 64)
    expected = np.prod(options.get("signs", 1)) * a @ b + c * options.get("keeps", 1)
    assert np.array_equal(matrices.wgmma("f32.bf16.bf16", a, b, c, device, **options), expected)


# The most that the hardware may differ from the simulator, as a power of two of |A| × |B| + |C|.
ROUNDING = {
    "m16n8k16.row.col.f32.f16.f16.f32": -22,
    "m16n8k16.row.col.f32.bf16.bf16.f32": -22,
    "m16n8k8.row.col.f32.tf32.tf32.f32": -22,
    "m16n8k16.row.col.f16.f16.f16.f16": -10,
    "m16n8k32.row.col.f32.e4m3.e4m3.f32": -22,
    "f32.f16.f16": -22,
    "f32.bf16.bf16": -22,
    "f32.tf32.tf32": -22,
    "f16.f16.f16": -10,
    "f32.e4m3.e4m3": -12,
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ROUNDING)
def test_the_simulator_rounds_almost_as_the_tensor_cores_do(name):
    if name.startswith("m"):
        run, (a, b, c) = matrices.mma, mma_operands(name, real_values, 256)
    else:
        run, (a, b, c) = matrices.wgmma, wgmma_operands(name, 256, real_values)
    ours, theirs = (run(name, a, b, c, device) for device in ("sim", "gpu"))
    worst = (np.abs(ours - theirs) / (np.abs(a) @ np.abs(b) + np.abs(c))).max()
    print(f"{name}: {np.mean(ours == theirs):.2%} of {ours.size:,} are identical; the worst differs by {worst:.1e}")
    assert worst <= 2.0 ** ROUNDING[name]


@pytest.mark.parametrize(("operation", "kind", "count"), [("red", "f32", 4), ("atom", "f32", 2), ("atom", "f16x2", 2)])
def test_a_vector_atomic_adds_each_component(operation, kind, count, device):
    scalar, kernel = kind.removesuffix("x2"), Kernel()
    values = exact_values(seeded(kind), scalar, 32, count * 32 // bits(scalar))
    vector, total = kernel.fragment(to_bytes(values, scalar)), to_bytes(np.ones(2 * values.shape[1]), scalar)
    kernel.arrays.append(total)
    result, flag = f"{vector}, " * (operation == "atom"), ".noftz" * (kind != "f32")
    kernel.run(f"{operation}.global.add{flag}.v{count}.{kind} {result}[%a1+{4 * count}], {vector};", 1, 32, device)
    assert np.array_equal(total.view(DTYPES[scalar]).reshape(2, -1), 1 + np.outer([0, 1], values.sum(0)))


def scattered_rows(rng):
    """Two blocks' shared memory as rows of 8 elements, and for each of their two warps' lanes a row of its own."""
    memory = rng.integers(0, 2**16, (2, 128, 8), np.uint16)
    return memory, np.array([rng.permutation(128)[:64] for _ in memory], np.uint32)


def move_rows(op, count, trans, memory, rows, words, device):
    kernel = Kernel()
    fragment = kernel.fragment(words.view(np.uint8))
    # The addresses of the lanes that give no row are ignored, so those are far out of bounds.
    offsets = np.where(np.arange(64) % 32 < 8 * count, 16 * rows, 1 << 16).astype(np.uint32)
    offset = kernel.fragment(offsets[..., None].view(np.uint8)).strip("{}")
    kernel.shared(memory.view(np.uint8).reshape(2, -1), 64)
    pair = f"{fragment}, [{offset}]" if op == "ldmatrix" else f"[{offset}], {fragment}"
    body = f"add.u32 {offset}, {offset}, %tile; {op}.sync.aligned.m8n8.x{count}{trans}.shared.b16 {pair};"
    registers, _, shared = kernel.run(body, 2, 64, device)
    return registers.view(np.uint16).reshape(words.shape), shared.view(np.uint16).reshape(memory.shape)


def held_elements(count, trans, rows):
    """Yields the index in the lanes' registers, and the index in memory, of each element of the matrices."""
    for block, thread, matrix, half in np.ndindex(2, 64, count, 2):
        row, column = c_element(thread % 32, half)[:: -1 if trans else 1]
        yield (block, thread, 2 * matrix + half), (block, rows[block, thread // 32 * 32 + 8 * matrix + row], column)


@pytest.mark.parametrize("trans", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_and_stmatrix_move_rows(count, trans, device):
    rng = seeded(count, trans)
    (memory, rows), words = scattered_rows(rng), rng.integers(0, 2**16, (2, 64, 2 * count), np.uint16)
    loaded, stored = np.zeros_like(words), memory.copy()
    for in_registers, in_memory in held_elements(count, trans, rows):
        loaded[in_registers], stored[in_memory] = memory[in_memory], words[in_registers]
    assert np.array_equal(move_rows("ldmatrix", count, trans, memory, rows, words, device)[0], loaded)
    assert np.array_equal(move_rows("stmatrix", count, trans, memory, rows, words, device)[1], stored)


def test_movmatrix_transposes(device):
    values, kernel = seeded().integers(0, 2**16, (4, 8, 8), np.uint16), Kernel()
    register = kernel.fragment(values.reshape(-1, 2).view(np.uint8)).strip("{}")
    (result,) = kernel.run(f"movmatrix.sync.aligned.m8n8.trans.b16 {register}, {register};", 2, 64, device)
    assert np.array_equal(result.view(np.uint16).reshape(4, 8, 8), values.swapaxes(1, 2))


@pytest.mark.parametrize(
    ("instruction", "reason"),
    [
        ("mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "sparse"),
        ("mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "sparse"),
        ("wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16", "sparse"),
        ("mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32", "Blackwell"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8", "Blackwell"),
        ("tcgen05.fence::before_thread_sync", "Blackwell"),
    ],
)
def test_sparse_and_blackwell_instructions_are_refused_by_name(instruction, reason):
    with pytest.raises(rk.Unsupported, match=f"{reason}.*Run this kernel on a GPU"):
        Kernel().run(f"{instruction} {{%index}}, [%size];", 1, 128, "sim")
