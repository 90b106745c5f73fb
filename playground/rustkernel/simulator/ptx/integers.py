"""Integer, bit and predicate instructions."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from rustkernel.isa.ptx import bits
from rustkernel.simulator.ptx.forms import Form, Operation, Table, builds, dtype, join, on_halves, unsigned
from rustkernel.simulator.regions import Array

TABLE: Table = {}

_PLAIN: dict[str, tuple[int, Callable[..., Array]]] = {
    "add": (2, np.add),
    "sub": (2, np.subtract),
    "min": (2, np.minimum),
    "max": (2, np.maximum),
    "and": (2, np.bitwise_and),
    "or": (2, np.bitwise_or),
    "xor": (2, np.bitwise_xor),
    "not": (1, np.invert),
    "neg": (1, np.negative),
    "abs": (1, np.abs),
    "cnot": (1, lambda a: (a == 0).astype(a.dtype)),
    "sad": (3, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c),
}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


@builds(TABLE, *_PLAIN)
def _plain(form: Form) -> Operation:
    count, function = _PLAIN[form.op]
    kind, plain = form.type, function
    if form.op in ("add", "sub") and kind == "s32" and form.take("sat"):
        function = lambda a, b: plain(a.astype(np.int64), b).clip(-(2**31), 2**31 - 1).astype(np.int32)  # noqa: E731
    elif form.op in ("min", "max") and form.take("relu"):
        function = lambda a, b: np.maximum(plain(a, b), 0)  # noqa: E731
    return Operation(kind, [kind] * count, on_halves(function, kind[:-2]) if kind.endswith("x2") else function)


@builds(TABLE, "mul", "mad")
def _multiply(form: Form) -> Operation:
    kind, part = form.type, form.need("lo", "hi", "wide")
    result = f"{kind[0]}{2 * bits(kind)}" if part == "wide" else kind
    products: dict[str, Callable[..., Array]] = {"lo": np.multiply, "hi": high_product}
    product = products.get(part) or functools.partial(np.multiply, dtype=dtype(result))
    if form.op == "mul":
        return Operation(result, [kind, kind], product)
    return Operation(result, [kind, kind, result], lambda a, b, c: product(a, b) + c)


def high_product(a: Array, b: Array) -> Array:
    """Returns the high half of the double-width product."""
    if a.itemsize < 8:
        return (np.multiply(a, b, dtype=f"{a.dtype.kind}8") >> 8 * a.itemsize).astype(a.dtype)
    x, y = unsigned(a), unsigned(b)
    x_low, x_high, y_low, y_high = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    high = x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & 0xFFFFFFFF) >> 32)
    if a.dtype.kind == "i":
        high = high - np.where(a < 0, y, 0) - np.where(b < 0, x, 0)
    return high.view(a.dtype)


@builds(TABLE, "mul24", "mad24")
def _multiply_24(form: Form) -> Operation:
    dropped_bits = 16 if form.need("lo", "hi") == "hi" else 0

    def multiply(a: Array, b: Array, *addend: Array) -> Array:
        product = np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) >> dropped_bits
        return functools.reduce(np.add, addend, product.astype(a.dtype))

    return Operation(form.type, [form.type] * (2 if form.op == "mul24" else 3), multiply)


@builds(TABLE, "div", "rem")
def _divide(form: Form) -> Operation:
    def divide(a: Array, b: Array) -> Array:
        # PTX rounds towards zero, as `fmod` does and `//` does not. A zero divisor gives all ones.
        dividend = a if a.dtype.kind == "u" else a - np.fmod(a, b)
        result = np.fmod(a, b) if form.op == "rem" else dividend // b
        return result if b.all() else np.where(b == 0, ~a.dtype.type(0), result)

    return Operation(form.type, [form.type] * 2, divide)


@builds(TABLE, "shl", "shr")
def _shift(form: Form) -> Operation:
    shift, width = np.left_shift if form.op == "shl" else np.right_shift, bits(form.type)
    return Operation(
        form.type, [form.type, "u32"], lambda a, amount: shift(a, np.minimum(amount, width).astype(a.dtype))
    )


@builds(TABLE, "shf")
def _funnel(form: Form) -> Operation:
    left, clamp = form.need("l", "r") == "l", form.need("clamp", "wrap") == "clamp"

    def funnel(low: Array, high: Array, amount: Array) -> Array:
        joined, amount = join(low, high), np.minimum(amount, 32) if clamp else amount & 31
        shifted = joined << amount >> 32 if left else joined >> amount
        return shifted.astype(np.uint32)

    return Operation("b32", ["b32"] * 3, funnel)


@builds(TABLE, "popc")
def _count_ones(form: Form) -> Operation:
    return Operation("u32", [form.type], lambda a: np.bitwise_count(a).astype(np.uint32))


@builds(TABLE, "clz")
def _leading_zeros(form: Form) -> Operation:
    return Operation("u32", [form.type], lambda a: bits(form.type) - _bit_length(a))


@builds(TABLE, "bfind")
def _find_bit(form: Form) -> Operation:
    as_shift = form.take("shiftamt")

    def find(a: Array) -> Array:
        length = _bit_length(unsigned(np.where(a < 0, ~a, a)))
        return np.where(length == 0, length - 1, bits(form.type) - length) if as_shift else length - 1

    return Operation("u32", [form.type], find)


@builds(TABLE, "brev")
def _reverse(form: Form) -> Operation:
    return Operation(form.type, [form.type], lambda a: _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(a.dtype))


@builds(TABLE, "bfe")
def _extract(form: Form) -> Operation:
    width = bits(form.type)

    def extract(a: Array, start: Array, length: Array) -> Array:
        # A signed shift already repeats the top bit where the field runs past it.
        moved = a >> np.minimum(start & 0xFF, width).astype(a.dtype)
        spare = (width - np.minimum(length & 0xFF, width)).astype(a.dtype)
        return moved << spare >> spare

    return Operation(form.type, [form.type, "u32", "u32"], extract)


@builds(TABLE, "bfi")
def _insert(form: Form) -> Operation:
    def insert(a: Array, b: Array, start: Array, length: Array) -> Array:
        shift = (start & 0xFF).astype(a.dtype)
        mask = (a.dtype.type(1) << (length & 0xFF).astype(a.dtype)) - 1 << shift
        return b & ~mask | a << shift & mask

    return Operation(form.type, [form.type, form.type, "u32", "u32"], insert)


@builds(TABLE, "bmsk")
def _bit_mask(form: Form) -> Operation:
    limit = _limiter(form)
    return Operation("b32", ["u32"] * 2, lambda start, length: (np.uint32(1) << limit(length)) - 1 << limit(start))


@builds(TABLE, "szext")
def _extend(form: Form) -> Operation:
    limit = _limiter(form)

    def extend(a: Array, length: Array) -> Array:
        spare = (32 - limit(length)).astype(a.dtype)
        return a << spare >> spare

    return Operation(form.type, [form.type, "u32"], extend)


def _limiter(form: Form) -> Callable[[Array], Array]:
    """Returns the function that clamps or wraps a bit count, as the instruction's modifier says."""
    return (lambda n: np.minimum(n, 32)) if form.need("clamp", "wrap") == "clamp" else (lambda n: n & 31)


# For each mode of `prmt`, the ordinary selector that each value of its two low bits stands for.
_SELECTORS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@builds(TABLE, "prmt")
def _permute(form: Form) -> Operation:
    mode = form.take(*_SELECTORS)

    def permute(low: Array, high: Array, selector: Array) -> Array:
        selector = np.array(_SELECTORS[mode], np.uint32)[selector & 3] if mode else selector
        joined, result = join(low, high), np.zeros(1, np.uint32)
        for byte_number in range(4):
            nibble = selector >> 4 * byte_number
            byte = (joined >> (nibble & 7) * 8 & 0xFF).astype(np.uint32)
            result = result | np.where(nibble & 8, (byte >> 7) * 0xFF, byte) << 8 * byte_number
        return result

    return Operation("b32", ["b32"] * 3, permute)


@builds(TABLE, "lop3")
def _look_up(form: Form) -> Operation:
    """`lop3` applies the Boolean function whose truth table is its last operand."""

    def look_up(a: Array, b: Array, c: Array, table: Array) -> Array:
        rows = ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in range(8))
        return functools.reduce(operator.or_, (row * (table >> number & 1) for number, row in enumerate(rows)))

    return Operation("b32", ["b32"] * 4, look_up)


@builds(TABLE, "dp4a", "dp2a")
def _dot(form: Form) -> Operation:
    count = 4 if form.op == "dp4a" else 2
    skip = 2 if count == 2 and form.need("lo", "hi") == "hi" else 0
    form.require(len(form.types) == 2)

    def part(word: Array, number: int, width: int) -> Array:
        moved = word << 32 - width * (number + 1) >> 32 - width
        return moved.view(np.uint32)

    def dot(a: Array, b: Array, c: Array) -> Array:
        return functools.reduce(np.add, (part(a, n, 32 // count) * part(b, n + skip, 8) for n in range(count)), c)

    return Operation("u32", [*form.types, "u32"], dot)


def _bit_length(a: Array) -> Array:
    for step in (1, 2, 4, 8, 16, 32)[: a.itemsize.bit_length() + 2]:
        a = a | a >> step
    return np.bitwise_count(a).astype(np.uint32)
