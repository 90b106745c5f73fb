"""Float instructions. The `.approx` ones are computed more exactly than a GPU does, so their last bits may differ."""

import functools
from collections.abc import Callable

import numpy as np

from rustkernel.simulator.ptx import rounding
from rustkernel.simulator.ptx.forms import Form, Operation, Table, builds, dtype, on_halves, unsigned
from rustkernel.simulator.regions import Array

TABLE: Table = {}
MODES = ("rn", "rz", "rm", "rp")

Function = Callable[..., Array]

_NATIVE: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
}
_APPROXIMATE: dict[str, Function] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rsqrt": lambda a: 1 / np.sqrt(a),
}
_SOURCE_COUNTS = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3, "sqrt": 1, "rcp": 1}
_TESTS: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & (flush(a) == a),
    "subnormal": lambda a: np.isfinite(a) & (flush(a) != a),
}


@builds(TABLE, "mad", *_SOURCE_COUNTS)
def _arithmetic(form: Form) -> Operation:
    op, kind = "fma" if form.op == "mad" else form.op, scalar(form.type)
    mode = form.take(*MODES) or "rn"
    is_approximate = form.take("approx", "full")
    function: Function
    if mode == "rn" and kind in ("f32", "f64"):
        function = _NATIVE.get(op) or (rounding.fused_single if kind == "f32" else rounding.fused_double)
    elif kind == "f64":
        function = functools.partial(_directed_double, op, mode)
    else:
        function = functools.partial(_through_double, op, mode, kind)
    return _operation(form, _SOURCE_COUNTS[op], _upper_word(function) if is_approximate and kind == "f64" else function)


def _through_double(op: str, mode: str, kind: str, *values: Array) -> Array:
    """Computes an operation on a type narrower than f64 in doubles, and rounds the result once."""
    a, *rest = (rounding.widen(value, kind) for value in values)
    if op in ("add", "sub"):
        wide = rounding.odd_sum(a, rest[0] if op == "add" else -rest[0], mode)
    else:
        # A product is exact. A quotient or root is never so near a narrow number as to be mistaken for it.
        wide = rounding.odd_sum(a * rest[0], rest[1], mode) if op == "fma" else _NATIVE[op](a, *rest)
    return rounding.narrow(wide, kind, mode)


def _directed_double(op: str, mode: str, a: Array, *rest: Array) -> Array:
    """Computes an f64 operation with a rounding mode other than to nearest."""
    one = np.ones(1)
    if op in ("add", "sub"):
        return rounding.exactly("fma", mode, rest[0], one if op == "add" else -one, a)
    if op == "mul":
        return rounding.exactly("fma", mode, a, rest[0], np.array([0.0 if mode == "rm" else -0.0]))
    return rounding.exactly("div", mode, one, a) if op == "rcp" else rounding.exactly(op, mode, a, *rest)


def _upper_word(function: Function) -> Function:
    """Wraps a function for the approximate f64 instructions, which read and write only the upper 32 bits."""
    mask = np.uint64(0xFFFFFFFF << 32)
    return lambda a: (unsigned(function((unsigned(a) & mask).view(np.float64))) & mask).view(np.float64)


@builds(TABLE, *_APPROXIMATE)
def _approximate(form: Form) -> Operation:
    form.need("approx")
    kind = scalar(form.type)

    def function(a: Array) -> Array:
        return rounding.narrow(_APPROXIMATE[form.op](rounding.widen(a, kind)), kind)

    return _operation(form, 1, _upper_word(function) if kind == "f64" and "ftz" in form.rest else function)


@builds(TABLE, "neg", "abs", "copysign")
def _sign(form: Form) -> Operation:
    sign = 1 << 8 * dtype(scalar(form.type)).itemsize - 1
    functions: dict[str, Function] = {
        "neg": lambda a: a ^ sign,
        "abs": lambda a: a & sign - 1,
        "copysign": lambda a, b: a & sign | b & sign - 1,
    }
    on_bits = functions[form.op]
    return _operation(
        form, 2 if form.op == "copysign" else 1, lambda *values: on_bits(*map(unsigned, values)).view(values[0].dtype)
    )


@builds(TABLE, "min", "max")
def _extreme(form: Form) -> Operation:
    kind, keeps_nan, is_min = scalar(form.type), bool(form.take("NaN")), form.op == "min"

    def extreme(a: Array, b: Array) -> Array:
        x, y = numeric(a, kind), numeric(b, kind)
        take_a = (x < y if is_min else x > y) | np.isnan(x if keeps_nan else y)
        # Equal values can differ only in the sign of zero, and -0 is the smaller.
        tie = unsigned(a) | unsigned(b) if is_min else unsigned(a) & unsigned(b)
        return np.where(x == y, tie.view(a.dtype), np.where(take_a, a, b))

    def by_magnitude(a: Array, b: Array) -> Array:
        sign = 1 << 8 * a.itemsize - 1
        magnitude = extreme(*((unsigned(value) & sign - 1).view(value.dtype) for value in (a, b)))
        signed = (unsigned(magnitude) | (unsigned(a) ^ unsigned(b)) & sign).view(a.dtype)
        return np.where(np.isnan(numeric(magnitude, kind)), magnitude, signed)

    if form.take("xorsign") and form.need("abs"):
        return _operation(form, 2, by_magnitude)
    return _operation(form, max(form.sources, 2), lambda *values: functools.reduce(extreme, values))


@builds(TABLE, "testp")
def _test(form: Form) -> Operation:
    return Operation("pred", [form.type], _TESTS[form.need(*_TESTS)])


def scalar(kind: str) -> str:
    """Returns the type of one half of a packed pair, or the type itself if it is not a pair."""
    return kind.removesuffix("x2")


def numeric(value: Array, kind: str) -> Array:
    """Returns a value in a form that NumPy can compare. bf16 is otherwise held as its bits."""
    return rounding.widen(value, kind) if kind == "bf16" else value


def flush(value: Array) -> Array:
    """Flushes subnormals to zeros of the same sign. Unsigned 16-bit values are taken to be bf16."""
    exponent = np.array(np.inf, value.dtype) if value.dtype.kind == "f" else np.array(0x7F80, np.uint16)
    raw = unsigned(value)
    return np.where(raw & unsigned(exponent) == 0, raw & 1 << 8 * value.itemsize - 1, raw).view(value.dtype)


def clamp(value: Array, kind: str, modifier: str) -> Array:
    """Applies `sat`, which clamps to [0, 1] and turns NaN to 0, or `relu`, which turns negative numbers to 0."""
    number, zero = numeric(value, kind), value.dtype.type(0)
    if modifier == "relu":
        return np.where(number <= 0, zero, value)
    return np.where(number > 0, np.where(number > 1, rounding.narrow(np.ones(1), kind), value), zero)


def _operation(form: Form, sources: int, function: Function) -> Operation:
    """Wraps a function in the modifiers that all float instructions share, and applies it to both halves of a pair."""
    kind, flushes, limit = scalar(form.type), form.take("ftz"), form.take("sat", "relu")
    form.require(kind in ("f16", "bf16", "f32") or form.type == "f64")

    def single(*values: Array) -> Array:
        result = flush(function(*map(flush, values))) if flushes else function(*values)
        return clamp(result, kind, limit) if limit else result

    chosen = on_halves(single, kind) if kind != form.type else single if flushes or limit else function
    return Operation(form.type, [form.type] * sources, chosen)
