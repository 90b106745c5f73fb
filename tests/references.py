"""PTX instructions on Python integers and fractions, one value at a time, from the PTX ISA manual.

A case is an instruction, the types of its operands with the result first, and a function on the operands' bits.
The function gives None where the manual leaves the result open.
"""

import itertools
import math
import operator
from fractions import Fraction

# Bits of exponent and of fraction.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
FP8 = {"e4m3": (4, 3, 448), "e5m2": (5, 2, 57344)}
MODES = ("rn", "rz", "rm", "rp")
INTEGERS = [f"{sign}{bits}" for sign in "us" for bits in (16, 32, 64)]
CASES = {}


def width(kind):
    return 1 if kind == "pred" else int(kind.lstrip("bsuf").removesuffix("x2")) * (2 if "x2" in kind else 1)


def decode(kind, bits):
    """An int, or for a float a Python float, which holds any of them exactly."""
    if kind not in FLOATS:
        return bits - (bits >> width(kind) - 1 << width(kind)) if kind[0] == "s" else bits
    e, f = FLOATS[kind]
    exponent, fraction, sign = bits >> f & (1 << e) - 1, bits & (1 << f) - 1, -1.0 if bits >> e + f else 1.0
    if exponent == (1 << e) - 1:
        return math.nan if fraction else sign * math.inf
    return sign * math.ldexp(fraction + (bool(exponent) << f), max(exponent, 1) - (1 << e - 1) + 1 - f)


def encode(kind, value, mode="rn"):
    """The bits of an exact value: an int, a Fraction, or a float."""
    if kind not in FLOATS:
        return int(value) % (1 << width(kind))
    e, f = FLOATS[kind]
    infinity = (1 << e) - 1 << f
    if isinstance(value, float) and not (math.isfinite(value) and value):
        return (
            infinity + 1 if math.isnan(value) else (math.copysign(1, value) < 0) << e + f | (infinity if value else 0)
        )
    negative, size, least = value < 0, abs(Fraction(value)), 2 - (1 << e - 1)
    power = size.numerator.bit_length() - size.denominator.bit_length()
    power = max(power - (size < Fraction(2) ** power), least) if size else least
    outwards = mode == ("rm" if negative else "rp")
    units = (round if mode == "rn" else math.ceil if outwards else math.floor)(size / Fraction(2) ** (power - f))
    return negative << e + f | min(units + (power - least << f), infinity - (mode != "rn" and not outwards))


def flush(kind, value):
    return math.copysign(0.0, value) if abs(value) < 2.0 ** (2 - (1 << FLOATS[kind][0] - 1)) else value


def add(name, types, function, mode="rn"):
    """`function` takes and gives values. `.ftz` and `.sat` in the name are applied round it."""

    def on_bits(*given):
        values = [decode(kind, bits) for kind, bits in zip(types[1:], given, strict=True)]
        if ".ftz" in name:
            values = [
                flush(kind, value) if kind in FLOATS else value for kind, value in zip(types[1:], values, strict=True)
            ]
        result = function(*values)
        if result is None or types[0] not in FLOATS:
            return result if result is None else encode(types[0], result)
        rounded = decode(types[0], encode(types[0], result, mode))
        if ".ftz" in name:
            # The manual does not say whether a result is flushed before it is rounded or after.
            if flush(types[0], rounded) and math.isfinite(rounded) and not flush(types[0], result):
                return None
            rounded = flush(types[0], rounded)
        return encode(types[0], (min(rounded, 1.0) if rounded > 0 else 0.0) if ".sat" in name else rounded)

    CASES[name] = types, on_bits


def clamp(kind, value):
    low = -(1 << width(kind) - 1) if kind[0] == "s" else 0
    return min(max(value, low), low + (1 << width(kind)) - 1)


def quotient(a, b):
    return math.trunc(Fraction(a, b))


def field(kind, a, start, length):
    start, length, top = start & 255, length & 255, width(kind) - 1
    sign = a >> min(start + length - 1, top) & 1 if kind[0] == "s" and length else 0
    return sum((a >> start + i & 1 if i < length and start + i <= top else sign) << i for i in range(top + 1))


def insert(a, b, start, length):
    mask = (1 << (length & 255)) - 1 << (start & 255)
    return b & ~mask | a << (start & 255) & mask


def permute(a, b, selector):
    picks = [(selector >> 4 * i & 8, (b << 32 | a) >> 8 * (selector >> 4 * i & 7) & 255) for i in range(4)]
    return sum((255 * (byte >> 7) if signed else byte) << 8 * i for i, (signed, byte) in enumerate(picks))


def _integers(kind):
    bits, double = width(kind), f"{kind[0]}{2 * width(kind)}"
    for name, function in {
        "add": operator.add,
        "sub": operator.sub,
        "mul.lo": operator.mul,
        "mul.hi": lambda a, b: a * b >> bits,
        "min": min,
        "max": max,
        "div": lambda a, b: quotient(a, b) if b else None,
        "rem": lambda a, b: a - b * quotient(a, b) if b else None,
    }.items():
        add(f"{name}.{kind}", [kind] * 3, function)
    add(f"mad.lo.{kind}", [kind] * 4, lambda a, b, c: a * b + c)
    add(f"mad.hi.{kind}", [kind] * 4, lambda a, b, c: (a * b >> bits) + c)
    add(f"sad.{kind}", [kind] * 4, lambda a, b, c: abs(a - b) + c)
    add(f"shr.{kind}", [kind, kind, "u32"], lambda a, by: a >> min(by, bits))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        add(f"setp.{name}.{kind}", ["pred", kind, kind], getattr(operator, name))
    if bits < 64:
        add(f"mul.wide.{kind}", [double, kind, kind], operator.mul)
        add(f"mad.wide.{kind}", [double, kind, kind, double], lambda a, b, c: a * b + c)
    if bits > 16:
        add(
            f"bfe.{kind}",
            [kind, kind, "u32", "u32"],
            lambda a, at, n: field(kind, a, at, n) if max(at, n) < 256 else None,
        )
        add(f"bfind.{kind}", ["u32", kind], lambda a: max(a, ~a).bit_length() - 1)
    if kind[0] == "s":
        add(f"neg.{kind}", [kind] * 2, operator.neg)
        add(f"abs.{kind}", [kind] * 2, abs)


def _bits(kind):
    bits = width(kind)
    for name, function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
        add(f"{name}.{kind}", [kind] * 3, function)
    add(f"not.{kind}", [kind] * 2, operator.invert)
    if kind == "pred":
        return
    add(f"shl.{kind}", [kind, kind, "u32"], lambda a, by: a << min(by, bits))
    add(f"selp.{kind}", [kind, kind, kind, "pred"], lambda a, b, first: a if first else b)
    if bits > 16:
        add(f"popc.{kind}", ["u32", kind], int.bit_count)
        add(f"clz.{kind}", ["u32", kind], lambda a: bits - a.bit_length())
        add(f"brev.{kind}", [kind] * 2, lambda a: int(f"{a:0{bits}b}"[::-1], 2))
        add(
            f"bfi.{kind}",
            [kind] * 3 + ["u32"] * 2,
            lambda a, b, at, n: insert(a, b, at, n) if max(at, n) < 256 else None,
        )


def fused(a, b, c, mode):
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    signs = {math.copysign(1, a) * math.copysign(1, b), math.copysign(1, c)}
    return exact or (-0.0 if signs == {-1} or (mode == "rm" and -1 in signs) else 0.0)


def multiply(a, b):
    return Fraction(a) * Fraction(b) if a and b and math.isfinite(a) and math.isfinite(b) else a * b


def divide(a, b):
    if b == 0:
        return a * math.copysign(math.inf, b)
    return Fraction(a) / Fraction(b) if a and math.isfinite(a) and math.isfinite(b) else a / b


def root(a):
    if not 0 < a < math.inf:
        return math.nan if a < 0 else a
    scaled = int(Fraction(a) * 4**700)
    below = math.isqrt(scaled)
    # A point inside the last unit stands for the irrational root: nothing that is rounded to lies there.
    return Fraction(2 * below + (below**2 != scaled), 2**701)


def extreme(pick):
    return lambda a, b: (
        b if math.isnan(a) else a if math.isnan(b) else pick(a, b, key=lambda x: (x, math.copysign(1, x)))
    )


def _arithmetic(kind, mode, flags=""):
    operations = {
        "add": (2, lambda a, b: fused(a, 1.0, b, mode)),
        "sub": (2, lambda a, b: fused(b, -1.0, a, mode)),
        "mul": (2, multiply),
        "fma": (3, lambda a, b, c: fused(a, b, c, mode)),
    }
    if width(kind) > 16 and flags != ".sat":
        operations |= {"div": (2, divide), "rcp": (1, lambda a: divide(1.0, a)), "sqrt": (1, root)}
    for name, (count, function) in operations.items():
        add(f"{name}.{mode}{flags}.{kind}", [kind] * (count + 1), function, mode)


def _floats(kind):
    for mode in MODES if width(kind) > 16 else ["rn"]:
        _arithmetic(kind, mode)
    for name, function in {"min": extreme(min), "max": extreme(max)}.items():
        add(f"{name}.{kind}", [kind] * 3, function)
    add(f"neg.{kind}", [kind] * 2, operator.neg)
    add(f"abs.{kind}", [kind] * 2, abs)
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        test = getattr(operator, name)
        add(f"setp.{name}.{kind}", ["pred", kind, kind], lambda a, b, test=test: a == a and b == b and test(a, b))
        add(f"setp.{name}u.{kind}", ["pred", kind, kind], lambda a, b, test=test: a != a or b != b or test(a, b))
    if width(kind) == 16:
        for name in ("add.rn", "mul.rn", "fma.rn", "max", "neg"):
            _add_pair(f"{name}.{kind}")


def _on_halves(single):
    def on_pairs(*pairs):
        high, low = (single(*(pair >> shift & 0xFFFF for pair in pairs)) for shift in (16, 0))
        return None if None in (high, low) else high << 16 | low

    return on_pairs


def _conversions():
    every = [*INTEGERS, "u8", "s8"]
    for target, source in itertools.permutations(every, 2):
        add(f"cvt.{target}.{source}", [target, source], int)
        if any(clamp(target, clamp(source, end)) != clamp(source, end) for end in (-(2**64), 2**64)):
            add(f"cvt.sat.{target}.{source}", [target, source], lambda a, target=target: clamp(target, a))
    wholes = dict(zip(MODES, (round, math.trunc, math.floor, math.ceil), strict=True))
    for (mode, whole), kind in itertools.product(wholes.items(), ("f16", "f32", "f64")):
        for integer in INTEGERS:

            def to_integer(a, integer=integer, whole=whole, kind=kind):
                if math.isnan(a):
                    return 1 << width(integer) - 1 if 64 in (width(kind), width(integer)) else 0
                return clamp(integer, whole(a) if math.isfinite(a) else a)

            add(f"cvt.{mode}i.{integer}.{kind}", [integer, kind], to_integer)
            add(f"cvt.{mode}.{kind}.{integer}", [kind, integer], int, mode)
        add(
            f"cvt.{mode}i.{kind}.{kind}",
            [kind] * 2,
            lambda a, f=whole: math.copysign(f(a), a) if math.isfinite(a) else a,
        )
    for narrow, wide in [("f16", "f32"), ("f16", "f64"), ("f32", "f64"), ("bf16", "f32")]:
        add(f"cvt.{wide}.{narrow}", [wide, narrow], float)
        for mode in MODES[:2] if narrow == "bf16" else MODES:
            add(f"cvt.{mode}.{narrow}.{wide}", [narrow, wide], float, mode)
    add("cvt.sat.f32.f32", ["f32"] * 2, float)


def _others():
    for mode in MODES:
        _arithmetic("f32", mode, ".ftz")
    _arithmetic("f32", "rn", ".sat")
    for kind in ("f32", "f64"):
        add(f"copysign.{kind}", [kind] * 3, lambda a, b: None if math.isnan(a) else math.copysign(b, a))
        add(f"testp.finite.{kind}", ["pred", kind], math.isfinite)
    add("max.NaN.f32", ["f32"] * 3, lambda a, b: math.nan if a != a or b != b else extreme(max)(a, b))
    add("add.sat.s32", ["s32"] * 3, lambda a, b: clamp("s32", a + b))
    add("prmt.b32", ["b32"] * 4, permute)
    for how, limit in {"wrap": lambda by: by & 31, "clamp": lambda by: min(by, 32)}.items():
        add(f"shf.l.{how}.b32", ["b32"] * 4, lambda a, b, by, limit=limit: (b << 32 | a) << limit(by) >> 32)
        add(f"shf.r.{how}.b32", ["b32"] * 4, lambda a, b, by, limit=limit: (b << 32 | a) >> limit(by))
    for x, y in itertools.product("us", repeat=2):

        def dot(a, b, c, x=x, y=y):
            return c + sum(decode(f"{x}8", a >> at & 255) * decode(f"{y}8", b >> at & 255) for at in range(0, 32, 8))

        add(f"dp4a.{x}32.{y}32", ["b32"] * 4, dot)


def _variants():
    """The forms with modifiers that `cuda_device`'s everyday modules have."""
    for (name, pick), kind in itertools.product({"min": min, "max": max}.items(), ("f16", "bf16", "f32")):
        for ftz, nan, xorsign in itertools.product(
            ("", ".ftz")[: 1 + (kind != "bf16")], ("", ".NaN"), ("", ".xorsign.abs")
        ):

            def choose(a, b, pick=pick, nan=nan, xorsign=xorsign):
                if nan and (a != a or b != b):
                    return math.nan
                if xorsign:
                    return extreme(pick)(abs(a), abs(b)) * math.copysign(1, a) * math.copysign(1, b)
                return extreme(pick)(a, b)

            add(full := f"{name}{ftz}{nan}{xorsign}.{kind}", [kind] * 3, choose)
            if xorsign and not nan:
                CASES[full] = [kind] * 3, _with_xor_of_signs(kind, CASES[full][1])
            if kind != "f32":
                _add_pair(full)
    for name, pick in {"min": min, "max": max}.items():
        add(f"{name}.relu.s32", ["s32"] * 3, lambda a, b, pick=pick: max(pick(a, b), 0))
        CASES[f"{name}.relu.s16x2"] = (
            ["s16x2"] * 3,
            _on_halves(lambda a, b, pick=pick: max(pick(decode("s16", a), decode("s16", b)), 0)),
        )
        for kind in ("s16", "u16"):
            _add_pair(f"{name}.{kind}")
    for flags, kind in [*((flags, "f16") for flags in ("ftz", "sat", "ftz.sat", "relu", "ftz.relu")), ("relu", "bf16")]:
        limit = relu if "relu" in flags else lambda value: value
        add(f"fma.rn.{flags}.{kind}", [kind] * 4, lambda a, b, c, limit=limit: limit(fused(a, b, c, "rn")))
        _add_pair(f"fma.rn.{flags}.{kind}")
    for kind in ("f16", "bf16"):
        for result, true in ((kind, encode(kind, 1)), ("u32", 0xFFFF)):
            test = CASES[f"setp.lt.{kind}"][1]
            full = f"set.lt.{result}{'x2' * (result == kind)}.{kind}x2"
            CASES[full] = ["b32", *[f"{kind}x2"] * 2], _on_halves(lambda a, b, test=test, true=true: true * test(a, b))
        _add_pair(f"sub.rn.{kind}")
        _add_pair(f"abs.{kind}")


def relu(value):
    return 0.0 if value <= 0 else value


def _with_xor_of_signs(kind, function):
    """Takes the sign from the bits, since `decode` loses that of a NaN."""
    sign = 1 << width(kind) - 1
    return lambda a, b: function(a, b) & sign - 1 | (a ^ b) & sign


def _add_pair(name):
    types, single = CASES[name]
    CASES[f"{name}x2"] = [f"{kind}x2" for kind in types], _on_halves(single)


def fp8_values(kind):
    """The finite values that are not negative, in the order of their bits."""
    e, f, largest = FP8[kind]
    values = (
        math.ldexp(bits % 2**f + (bool(bits >> f) << f), max(bits >> f, 1) - 2 ** (e - 1) + 1 - f)
        for bits in range(128)
    )
    return [value for value in values if value <= largest]


def _fp8_conversions(kind, flag):
    values, limit = fp8_values(kind), relu if flag else float

    def narrow(source, bits):
        if math.isnan(value := limit(decode(source, bits))):
            return 0x7F
        size = min(abs(value), values[-1])
        nearest = min(range(len(values)), key=lambda code: (abs(values[code] - size), code % 2))
        return (math.copysign(1, value) < 0) << 7 | nearest

    def widen(bits):
        size = values[bits & 127] if bits & 127 < len(values) else math.inf if bits & 127 == 0x7C else math.nan
        return encode("f16", limit(-size if bits >> 7 else size))

    name = f"cvt.rn.satfinite{flag}.{kind}x2"
    CASES[f"{name}.f32"] = ["b16", "f32", "f32"], lambda a, b: narrow("f32", a) << 8 | narrow("f32", b)
    CASES[f"{name}.f16x2"] = ["b16", "f16x2"], lambda a: narrow("f16", a >> 16) << 8 | narrow("f16", a & 0xFFFF)
    CASES[f"cvt.rn{flag}.f16x2.{kind}x2"] = ["f16x2", "b16"], lambda a: widen(a >> 8) << 16 | widen(a & 255)


def _tf32_conversion(mode, flags):
    def convert(bits):
        if math.isnan(decode("f32", bits)):
            # Some NaNs have no bit of their fraction left, and the hardware does not always add one.
            return None
        if "relu" in flags and bits >> 31:
            return 0
        half = {"rz": 0, "rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1)}[mode]
        size = (bits & 0x7FFFFFFF) + half & ~0x1FFF
        return bits & 1 << 31 | (min(size, 0x7F7FE000) if "satfinite" in flags else size)

    CASES[f"cvt.{mode}{flags}.tf32.f32"] = ["f32"] * 2, convert


def _narrow_conversions():
    for kind, flag in itertools.product(FP8, ("", ".relu")):
        _fp8_conversions(kind, flag)
    for mode, flag, finite in itertools.product(("rn", "rz", "rna"), ("", ".relu"), ("", ".satfinite")):
        # Before Blackwell, only `rna` can saturate.
        if not (flag if mode == "rna" else finite):
            _tf32_conversion(mode, flag + finite)
    for kind, mode, flag in itertools.product(("f16", "bf16"), MODES[:2], ("", ".relu")):
        add(name := f"cvt.{mode}{flag}.{kind}.f32", [kind, "f32"], relu if flag else float, mode)
        single = CASES[name][1]
        CASES[f"cvt.{mode}{flag}.{kind}x2.f32"] = [f"{kind}x2", "f32", "f32"], lambda a, b, f=single: f(a) << 16 | f(b)


for _kind in INTEGERS:
    _integers(_kind)
for _kind in ("pred", "b16", "b32", "b64"):
    _bits(_kind)
for _kind in FLOATS:
    _floats(_kind)
_conversions()
_others()
_variants()
_narrow_conversions()
