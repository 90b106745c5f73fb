"""The arithmetic modules of `cuda_device`, against exact references that go only by each function's name."""

import functools
import itertools
import math
import re
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

import device_api
import rustkernel as rk
from rustkernel.toolchain import oxide
from support import ARCH, source

COUNT = 96


class Format(NamedTuple):
    exponent: int
    fraction: int
    has_infinity: bool = True

    @property
    def bits(self):
        return 1 + self.exponent + self.fraction

    @property
    def least_exponent(self):
        return 2 - 2 ** (self.exponent - 1)

    @property
    def largest(self):
        return self.decode(((2**self.exponent - 1) << self.fraction) - 1 if self.has_infinity else 0x7E)

    def decode(self, bits):
        sign = -1.0 if bits >> (self.bits - 1) & 1 else 1.0
        exponent, fraction = divmod(bits % 2 ** (self.bits - 1), 2**self.fraction)
        if exponent == 2**self.exponent - 1 and (self.has_infinity or fraction == 7):
            return math.nan if fraction else sign * math.inf
        significand = fraction + (exponent > 0) * 2**self.fraction
        return sign * math.ldexp(significand, self.least_exponent + max(exponent - 1, 0) - self.fraction)

    def round(self, exact, mode):
        if not isinstance(exact, Fraction) or not exact:
            return float(exact)
        exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
        exponent -= abs(exact) < Fraction(2) ** exponent
        step = Fraction(2) ** (max(exponent, self.least_exponent) - self.fraction)
        sign = 1 if exact > 0 else -1
        away = {"rna": lambda steps: sign * math.floor(abs(steps) + Fraction(1, 2))}
        rounded = (away | {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil})[mode](exact / step) * step
        if abs(rounded) <= self.largest:
            return float(rounded)
        return sign * (self.largest if mode in ("rz", "rm" if sign > 0 else "rp") else math.inf)


FORMATS = {"f64": Format(11, 52), "f32": Format(8, 23), "tf32": Format(8, 10), "f16": Format(5, 10)}
FORMATS |= {"bf16": Format(8, 7), "e5m2": Format(5, 2), "e4m3": Format(4, 3, has_infinity=False)}


def square_root(x):
    scale = 2**600
    root = math.isqrt(int(x * scale * scale))
    # An inexact root lies strictly between two steps, which is all that rounding needs to know.
    return Fraction(2 * root + (root * root != x * scale * scale), 2 * scale)


OPERATIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "fma": lambda a, b, c: a * b + c,
    "rcp": lambda a: 1 / a,
    "sqrt": lambda a: square_root(a) if isinstance(a, Fraction) and a >= 0 else np.sqrt(float(a)),
    "abs": abs,
    "neg": lambda a: -a,
    "cvt": lambda a: a,
}
APPROXIMATIONS = {"sin": np.sin, "cos": np.cos, "ex2": np.exp2, "lg2": np.log2, "sqrt": np.sqrt, "tanh": np.tanh}
APPROXIMATIONS |= {"rsqrt": lambda a: a**-0.5, "rcp": np.reciprocal}


def names(*patterns):
    """Expands patterns such as `add_{rn,rz}{,_ftz}_f32`, as a shell would."""
    choices = ([piece.split(",") for piece in re.split("[{}]", pattern)] for pattern in patterns)
    return ["".join(parts) for pieces in choices for parts in itertools.product(*pieces)]


ROUNDED, EXTREMES = "{rn,rz,rm,rp}", "{min,max}%s{,_nan}{,_xorsign_abs}_%s"
FLOAT_FUNCTIONS = {
    "float": names(
        "{add,fma}_" + ROUNDED + "{,_ftz}{,_sat}_f32",
        "{mul,div,rcp,sqrt}_" + ROUNDED + "{,_ftz}_f32",
        "{add,fma,mul,div,rcp,sqrt}_" + ROUNDED + "_f64",
        "{min,max}{,_ftz}{,_nan}_xorsign_abs_f32",
        "{sin,cos,ex2,lg2,sqrt,rsqrt}_approx{,_ftz}_f32",
        "{rsqrt_approx_f64,rcp_approx_ftz_f32,rcp_approx_ftz_f64,tanh_approx_f32}",
    ),
    "f16": names(EXTREMES % ("{,_ftz}", "f16")),
    "bf16": names(EXTREMES % ("", "bf16")),
    "f16x2": names(EXTREMES % ("{,_ftz}", "f16x2"), "{add,sub,mul,abs,neg}_f16x2", "fma{,_ftz}{,_sat,_relu}_f16x2"),
    "bf16x2": names(EXTREMES % ("", "bf16x2"), "{add,sub,mul,abs,neg,fma,fma_relu}_bf16x2"),
    "f32x2": names("{add,sub,mul,fma}{,_ftz}_f32x2"),
    "convert": names(
        "cvt{,_rz,_rn_relu}_{f16x2,bf16x2}_f32",
        "cvt_rn_satfinite{,_relu}_{e4m3x2,e5m2x2}_{f32,f16x2}",
        "cvt_rn{,_relu}_f16x2_{e4m3x2,e5m2x2}",
        "cvt_{rna,rna_satfinite,rn,rn_relu,rz,rz_relu}_tf32_f32",
    ),
}


class Function(NamedTuple):
    """What a name says: an operation, its modifiers, the result's type if that differs, and the inputs' type."""

    operation: str
    words: list[str]
    result: str
    input: str

    @classmethod
    def named(cls, name):
        operation, *words = name.split("_")
        return cls(operation, words, words[-2 if operation == "cvt" else -1], words[-1])

    @property
    def arity(self):
        if self.operation == "cvt":
            return 2 if self.input == "f32" and self.result.endswith("x2") else 1
        return {"fma": 3}.get(self.operation, 2 if self.operation in "add sub mul div min max" else 1)

    def expected(self, *values):
        before, after = (FORMATS[name.removesuffix("x2")] for name in (self.input, self.result))
        values = [self.flush(value, before) for value in values]
        if self.operation in ("min", "max"):
            return self.extreme(*values)
        with np.errstate(all="ignore"):
            try:
                exact = OPERATIONS[self.operation](*map(Fraction, values))
            except (ValueError, OverflowError, ZeroDivisionError):
                # A wider type keeps a finite product finite, beside an infinity.
                exact = OPERATIONS[self.operation](*map(np.longdouble, values))
        mode = next((word for word in self.words if word in ("rz", "rm", "rp", "rna")), "rn")
        result = self.flush(after.round(exact, mode), after)
        if "satfinite" in self.words:
            result = np.clip(result, -after.largest, after.largest)
        if "sat" in self.words:
            return 0 if math.isnan(result) else np.clip(result, 0, 1)
        return np.maximum(result, 0) if "relu" in self.words else result

    def flush(self, value, layout):
        is_flushed = "ftz" in self.words and abs(value) < 2.0**layout.least_exponent
        return math.copysign(0, value) if is_flushed else value

    def extreme(self, a, b):
        choose = getattr(np, f"{self.operation}imum" if "nan" in self.words else f"f{self.operation}")
        if "xorsign" in self.words:
            return choose(abs(a), abs(b)) * math.copysign(1, a) * math.copysign(1, b)
        return choose(a, b)


@functools.cache
def samples(type_name, are_moderate):
    """Returns the bits of three operands. They have every kind of value, unless they are to be positive and near 1."""
    layout, rng = FORMATS[type_name.removesuffix("x2")], np.random.default_rng(0)
    shape, one = (3, COUNT, 1 + type_name.endswith("x2")), 2 ** (layout.exponent - 1) - 1
    exponents = rng.integers(one - 2, one + 2, shape)
    fractions, signs = rng.integers(0, 2**layout.fraction, shape), np.zeros(shape, int)
    if not are_moderate:
        unusual = rng.choice([0, 0, 1, 2, 2 * one, 2 * one + 1], shape)
        exponents = np.where(rng.random(shape) < 0.35, unusual, exponents)
        # Short fractions give zeros, infinities and ties.
        fractions &= -1 << rng.choice([0, 0, layout.fraction // 2 + 1, layout.fraction], shape)
        signs = rng.integers(0, 2, shape) * ((exponents <= 2 * one) | (fractions == 0))
    fields = [field.astype("u8") for field in (signs, exponents, fractions)]
    halves = fields[0] << (layout.bits - 1) | fields[1] << layout.fraction | fields[2]
    return sum(halves[..., half] << (half * layout.bits) for half in range(shape[2]))


def values(type_name, bits):
    """Decodes a value, or both values of a pair."""
    layout = FORMATS[type_name.removesuffix("x2")]
    bits = int(bits) >> 13 * (type_name == "tf32")
    return [layout.decode(bits >> (half * layout.bits)) for half in range(1 + type_name.endswith("x2"))]


def evaluate(compiler, module, arities, operands, arch=ARCH):
    """Calls each function on its own operands, and returns the bits of the results."""
    calls = [
        f"out[{row * COUNT} + t] = {module}::{name}("
        + ", ".join(f"Bits::of(operands[{(3 * row + operand) * COUNT} + t])" for operand in range(arity))
        + ").bits();"
        for row, (name, arity) in enumerate(arities.items())
    ]
    text = source("each_function").replace("// CALLS", "\n".join([f"use cuda_device::{module};", *calls]))
    try:
        kernel = rk.compile(text, compiler, arch).each_function
    except rk.CompileError as error:
        if compiler == "oxide" and re.search("cannot find function|unresolved import", str(error)):
            pytest.skip("this cuda-oxide predates some of these functions")
        raise
    except rk.ToolchainError:
        if compiler == "oxide" and not oxide.find():
            pytest.skip("a packed cache lacks this module, since its cuda-oxide could not build it")
        raise
    out = np.zeros((len(arities), COUNT), "u8")
    kernel[1, COUNT](np.array(operands, "u8").ravel(), out.ravel())
    return dict(zip(arities, out, strict=True))


@pytest.mark.parametrize("module", FLOAT_FUNCTIONS)
def test_float_functions(device, compiler, module):
    if module == "f32x2" and device == "gpu" and int(ARCH[3:]) < 100:
        pytest.skip("f32x2 needs sm_100")
    functions = {name: Function.named(name) for name in FLOAT_FUNCTIONS[module]}
    operands = [samples(function.input, "approx" in name) for name, function in functions.items()]
    arities = {name: function.arity for name, function in functions.items()}
    results = evaluate(compiler, module, arities, operands, "sm_100" if module == "f32x2" else ARCH)
    for (name, function), bits in zip(functions.items(), operands, strict=True):
        inputs = np.array([[values(function.input, word) for word in row] for row in bits[: function.arity]])
        if function.operation == "cvt":
            inputs = inputs.transpose(1, 0, 2)[None]
        found = np.ravel([values(function.result, word) for word in results[name]])
        if "approx" in name:
            expected = APPROXIMATIONS[function.operation](inputs.ravel())
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-6, err_msg=name)
        else:
            expected = [function.expected(*row) for row in inputs.reshape(len(inputs), -1).T.tolist()]
            np.testing.assert_array_equal(found, expected, err_msg=name)


A, B, C = np.random.default_rng(1).integers(0, 2**32, (3, COUNT), dtype="u4")


def lanes(words, dtype):
    return words.view(dtype).reshape(COUNT, -1).astype("i8")


def packed(elements, dtype):
    return np.ascontiguousarray(elements.astype(dtype)).view("u4").ravel()


def picked(indices, second=B):
    return np.take_along_axis(np.hstack([lanes(A, "u1"), lanes(second, "u1")]), indices % 8, 1)


def permuted():
    nibbles = C[:, None].astype(int) >> 4 * np.arange(4)
    return np.where(nibbles & 8, (picked(nibbles) >> 7) * 255, picked(nibbles))


BYTES, MODE_B, MODE_C = np.arange(4), B[:, None].astype(int) % 4, C[:, None].astype(int) % 4
SIGNED_HALVES, UNSIGNED_HALVES = ((lanes(A, dtype), lanes(B, dtype)) for dtype in ("i2", "u2"))
INTEGER_FUNCTIONS = {
    "dotprod": {
        f"dp{count}a_{sign}32": (3, C + (lanes(A, f"{kind}{4 // count}") * lanes(B, f"{kind}1")[:, :count]).sum(1))
        for count in (2, 4)
        for sign, kind in ("si", "uu")
    },
    "prmt": {
        "prmt": (3, packed(permuted(), "u1")),
        "prmt_f4e": (3, packed(picked(MODE_C + BYTES), "u1")),
        "prmt_b4e": (3, packed(picked(MODE_C - BYTES), "u1")),
        "prmt_rc8": (2, packed(picked(MODE_B + 0 * BYTES), "u1")),
        "prmt_rc16": (2, packed(picked(MODE_B % 2 * 2 + BYTES % 2), "u1")),
        "prmt_ecl": (2, packed(picked(np.maximum(MODE_B, BYTES)), "u1")),
        "prmt_ecr": (2, packed(picked(np.minimum(MODE_B, BYTES)), "u1")),
    },
    "i16x2": {
        f"{name}_{kind}": (2, packed(getattr(np, name)(halves, 0).clip(least), "u2"))
        for name in ("min", "max")
        for kind, halves, least in [
            ("u16x2", UNSIGNED_HALVES, 0),
            ("s16x2", SIGNED_HALVES, -(2**15)),
            ("relu_s16x2", SIGNED_HALVES, 0),
        ]
    },
    "int": {
        f"{name}_relu_s32": (2, getattr(np, name)([A.view("i4"), B.view("i4")], 0).clip(0)) for name in ("min", "max")
    },
}


@pytest.mark.parametrize("module", INTEGER_FUNCTIONS)
def test_integer_functions(device, compiler, module):
    functions = INTEGER_FUNCTIONS[module]
    arities = {name: arity for name, (arity, _) in functions.items()}
    results = evaluate(compiler, module, arities, [(A, B, C)] * len(functions))
    for name, (_, expected) in functions.items():
        np.testing.assert_array_equal(results[name].astype("u4"), expected.astype("u4"), err_msg=name)


def test_packing_and_unpacking(device, compiler):
    # The low halves make ties, and the values on either side of one.
    x = A & 0xFFFF0000 | np.resize(np.array([0x8000, 0x7FFF, 0x8001, 0, 0xFFFF], "u4"), COUNT)
    x[:2] = 0x7F7FFFFF, 0x7F800001
    halves = {"f16": x.view("f2").astype("f4").reshape(-1, 2).T, "bf16": np.array([x << 16, x >> 16 << 16]).view("f4")}
    widenings = names("cvt_f32_{f16,bf16}x2_{lo,hi}")
    arities = dict.fromkeys([*widenings, "f32_to_bf16", "f32_to_bf16_rne"], 1)
    arities |= dict.fromkeys(["f32_pair_to_packed_bf16", "pack_f16_pair", "pack_bf16_pair"], 2)
    results = evaluate(compiler, "convert", arities, [(x, B, C)] * len(arities))
    for kind, (half, index) in itertools.product(halves, [("lo", 0), ("hi", 1)]):
        np.testing.assert_array_equal(results[f"cvt_f32_{kind}x2_{half}"].astype("u4").view("f4"), halves[kind][index])
    nearest = [Function.named("cvt_rn_bf16_f32").expected(*values("f32", word)) for word in x]
    np.testing.assert_array_equal([values("bf16", word)[0] for word in results["f32_to_bf16_rne"]], nearest)
    np.testing.assert_array_equal(results["f32_to_bf16"], x >> 16)
    np.testing.assert_array_equal(results["f32_pair_to_packed_bf16"], x >> 16 | B >> 16 << 16)
    for name in ("pack_f16_pair", "pack_bf16_pair"):
        np.testing.assert_array_equal(results[name], x & 0xFFFF | B << 16)


def test_these_tests_call_every_instruction_of_their_modules():
    tested = FLOAT_FUNCTIONS | INTEGER_FUNCTIONS
    items = [item for item in device_api.ours("cuda_device") if item.module in tested and "PTX" in item.attributes]
    untested = {item.name for item in items if item.name not in tested[item.module]}
    assert untested == set(names("cvt_{rn,rz}{,_relu}_satfinite_tf32_f32"))  # These need sm_100.
