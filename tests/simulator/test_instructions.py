"""Single instructions against exact references, and the simulator against the hardware."""

import itertools
import math
import random

import numpy as np
import pytest

from references import CASES, FLOATS, decode, encode, width
from wrapping import wrap


def edges(kind):
    bits = width(kind)
    if kind not in FLOATS:
        top = 1 << bits
        return sorted(
            {value % top for value in (0, 1, 2, 7, bits - 1, bits, 255, -1, -2, top // 2, top // 2 - 1, top // 2 + 1)}
        )
    e, f = FLOATS[kind]
    infinity, one = (1 << e) - 1 << f, encode(kind, 1)
    sizes = [0, 1, (1 << f) - 1, 1 << f, one - 1, one, one + 1, infinity - 1, infinity, infinity + (1 << f - 1)]
    sizes += [encode(kind, value) for value in (0.5, 1.5, 2.5, 2.0 ** -(f + 1), 2**15, 2**31, 2**32, 2**63, 2**64)]
    return [size | sign << e + f for size in sizes for sign in (0, 1)]


def operand(kind, rng):
    if kind.endswith("x2"):
        return operand(kind[:-2], rng) << 16 | operand(kind[:-2], rng)
    style = rng.randrange(4)
    if style == 0:
        return rng.choice(edges(kind))
    if style == 1:
        return rng.getrandbits(width(kind))
    if kind in FLOATS:
        # Numbers with few bits set give ties.
        return encode(kind, rng.gauss() * 4) & ~((1 << rng.randrange(FLOATS[kind][1])) - 1 if style == 2 else 0)
    return (
        rng.getrandbits(width(kind)) >> rng.randrange(width(kind))
        if style == 2
        else rng.randrange(70) % (1 << width(kind))
    )


def operands(name, types, count):
    """Rows of bits: every pair of edge values, and `count` seeded rows."""
    rng = random.Random(name)
    rows = [[operand(kind, rng) for kind in types] for _ in range(count)]
    if not types[0].endswith("x2"):
        rows += [
            [*pair, *(operand(kind, rng) for kind in types[2:])] for pair in itertools.product(*map(edges, types[:2]))
        ]
    return rows


def execute(instruction, types, rows, device):
    registers = ", ".join(f"%a{number}" for number in range(len(types)))
    # A narrow result fills its register.
    kernel = wrap(f"{instruction} {registers};", [kind if kind == "pred" else f"b{width(kind)}" for kind in types])
    padded = rows + rows[-1:] * (-len(rows) % 32)
    columns = [[0] * len(padded), *zip(*padded, strict=True)]
    arrays = [np.array(column, f"u{max(width(kind) // 8, 1)}") for kind, column in zip(types, columns, strict=True)]
    kernel.on(device)[len(padded) // 32, 32](*arrays)
    return arrays[0].tolist()[: len(rows)]


def canonical(kind, bits):
    """The manual does not say which NaN an instruction gives."""
    if kind.endswith("x2"):
        return canonical(kind[:-2], bits >> 16), canonical(kind[:-2], bits & 0xFFFF)
    return "NaN" if kind in FLOATS and math.isnan(decode(kind, bits)) else hex(bits)


def family(name):
    return name.split(".")[0]


@pytest.mark.parametrize("opcode", sorted(set(map(family, CASES))))
def test_an_instruction_is_exact(opcode, device):
    wrong = []
    for name, (types, reference) in CASES.items():
        if family(name) == opcode:
            rows = operands(name, types[1:], 150)
            for row, got in zip(rows, execute(name, types, rows, device), strict=True):
                expected = reference(*row)
                if expected is not None and canonical(types[0], got) != canonical(types[0], expected):
                    wrong.append(f"{name} {[hex(bits) for bits in row]} gave {got:#x}, not {expected:#x}")
                    break
    assert not wrong, "\n".join(wrong)


APPROXIMATE = {
    "ex2.approx.f32": (np.exp2, -20, 20),
    "lg2.approx.f32": (np.log2, 2, 1e6),
    "sin.approx.f32": (np.sin, 0.5, 2.5),
    "cos.approx.f32": (np.cos, -1, 1),
    "rcp.approx.ftz.f32": (np.reciprocal, 1e-6, 1e6),
    "sqrt.approx.f32": (np.sqrt, 0, 1e6),
    "rsqrt.approx.f32": (lambda x: x**-0.5, 1e-6, 1e6),
}


@pytest.mark.parametrize("name", APPROXIMATE)
def test_an_approximate_instruction_is_close(name, device):
    function, low, high = APPROXIMATE[name]
    x = np.random.default_rng(0).uniform(low, high, 512).astype(np.float32)
    got = execute(name, ["f32"] * 2, [[bits] for bits in x.view(np.uint32).tolist()], device)
    np.testing.assert_allclose(np.array(got, np.uint32).view(np.float32), function(x.astype(float)), rtol=2e-6)


def test_carries_make_wide_arithmetic(device):
    rows = operands("carries", ["u32"] * 4, 240)
    body = "add.cc.u32 %a4, %a0, %a2; addc.u32 %a5, %a1, %a3; sub.cc.u32 %a6, %a0, %a2; subc.u32 %a7, %a1, %a3;"
    arrays = np.concatenate([np.array(rows, np.uint32).T, np.zeros((4, len(rows)), np.uint32)])
    arrays = np.ascontiguousarray(arrays)
    wrap(body, ["b32"] * 8)[1, len(rows)](*arrays)
    a, b, total, difference = arrays[::2] | arrays[1::2].astype(np.uint64) << 32
    assert np.array_equal(total, a + b)
    assert np.array_equal(difference, a - b)


@pytest.mark.parametrize("name", ["add.rn", "sub.rn.ftz", "mul.rz", "fma.rn"])
def test_a_pair_of_f32s_is_computed_as_two(name):
    """Only Blackwell has these, so they are not tried on a GPU."""
    types, single = CASES[f"{name}.f32"]
    lows, highs = (operands(seed, types[1:], 64)[:64] for seed in ("low", "high"))
    rows = [[low | high << 32 for low, high in zip(*pair, strict=True)] for pair in zip(lows, highs, strict=True)]
    for got, low, high in zip(execute(f"{name}.f32x2", ["b64"] * len(types), rows, "sim"), lows, highs, strict=True):
        assert canonical("f32", got >> 32) == canonical("f32", single(*high))
        assert canonical("f32", got % 2**32) == canonical("f32", single(*low))


# Instructions whose manual entry is the only reference, beside those that have one.
UNREFERENCED = {
    **{f"prmt.b32.{mode}": ["b32"] * 4 for mode in ("f4e", "b4e", "rc8", "ecl", "ecr", "rc16")},
    **{f"mul24.{part}.{kind}": [kind] * 3 for part in ("lo", "hi") for kind in ("u32", "s32")},
    **{
        f"{op}.{how}.{kind}": ["b32"] * 3
        for op, kind in [("bmsk", "b32"), ("szext", "s32")]
        for how in ("wrap", "clamp")
    },
    **{f"dp2a.{part}.s32.u32": ["b32"] * 4 for part in ("lo", "hi")},
    **{f"testp.{test}.f32": ["pred", "f32"] for test in ("infinite", "number", "normal", "subnormal")},
    "bfind.shiftamt.s64": ["u32", "s64"],
    "set.lt.u32.f32": ["u32", "f32", "f32"],
    "slct.b32.s32": ["b32"] * 4,
}


@pytest.mark.gpu
def test_the_simulator_agrees_with_the_hardware():
    wrong = []
    for name, types in ({name: types for name, (types, _) in CASES.items()} | UNREFERENCED).items():
        rows = operands(f"again {name}", types[1:], 1000)
        results = zip(rows, execute(name, types, rows, "sim"), execute(name, types, rows, "gpu"), strict=True)
        for row, ours, theirs in results:
            differs = canonical(types[0], ours) != canonical(types[0], theirs)
            if differs and (name not in CASES or CASES[name][1](*row) is not None):
                wrong.append(f"{name} {[hex(bits) for bits in row]}: simulator {ours:#x}, GPU {theirs:#x}")
                break
    assert not wrong, "\n".join(wrong)
