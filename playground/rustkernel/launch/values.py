"""Converts Python values to Rust's numbers, arrays and structs. A value that would wrap or truncate is refused."""

import contextlib
import dataclasses
import functools
import math
import numbers
import operator
import reprlib
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rustkernel.launch import float_bits, layouts
from rustkernel.launch.arrays import Refusal
from rustkernel.model.signature import Layout

Converter = tuple[str, Callable[[Any], Any]]
"""A `struct` format code, and a function that checks a value and returns what that code packs."""

# Each float's format code, and the smallest magnitude that rounds to infinity.
_FLOATS = {"f16": ("e", 65520.0), "f32": ("f", 2.0**128 - 2.0**103), "f64": ("d", math.inf)}
_POSITIONAL_STRUCTS: Any = tuple | list | np.void
# Python and NumPy count these among the integers.
_NOT_NUMBERS = bool, np.timedelta64
_SIGNED_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}


@functools.cache
def converter(layout: Layout) -> Converter:
    """The converter for a Rust type. Those for numbers test for a plain Python number first, as that is quickest."""
    if layout.element or layout.fields is not None:
        return f"{layout.size}s", functools.partial(_pack_array if layout.element else _pack_struct, layout)
    if layout.name in _FLOATS:
        code, limit = _FLOATS[layout.name]
        return code, lambda value: value if type(value) is float and -limit < value < limit else _to_float(value, limit)
    if layout.name in ("bool", "char"):
        return ("?", _to_bool) if layout.name == "bool" else ("I", _to_char)
    is_signed = layout.name[0] == "i"
    bits = 8 * layout.size
    low = -(2 ** (bits - 1)) if is_signed else 0
    high = low + 2**bits - 1
    if layout.size == 16:
        return "16s", lambda value: _to_integer(value, low, high).to_bytes(16, "little", signed=is_signed)
    code = _SIGNED_CODES[layout.size] if is_signed else _SIGNED_CODES[layout.size].upper()
    return code, lambda value: value if type(value) is int and low <= value <= high else _to_integer(value, low, high)


def pack(layout: Layout, value: Any) -> bytes:
    """Checks a value, and returns its bytes as a Rust type."""
    code, convert = converter(layout)
    return struct.pack("<" + code, convert(value))


def _to_integer(value: Any, low: int, high: int) -> int:
    value = _unboxed(value)
    if _is_narrow_float(value) and high == (1 << 8 * value.itemsize) - 1:
        return int.from_bytes(np.asarray(value).tobytes(), "little")
    if not isinstance(value, numbers.Integral) or isinstance(value, _NOT_NUMBERS):
        is_real = isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64)
        if is_real and not (math.isfinite(value) and value == math.floor(value)):
            raise _refusal(value, "Pass a whole number, or make the parameter a float.")
        raise _refusal(value, "Pass int({})." if is_real else "Pass an int.")
    if not low <= operator.index(value) <= high:
        raise _refusal(value, f"Pass a number from {low} to {high}.")
    return operator.index(value)


def _to_float(value: Any, limit: float) -> float:
    value = _unboxed(value)
    value = float(value) if _is_narrow_float(value) else value
    if not isinstance(value, numbers.Real) or isinstance(value, _NOT_NUMBERS):
        raise _refusal(value, "Pass a float.")
    try:
        number = float(value)
        if abs(number) < limit or math.isnan(number) or (math.isinf(number) and number == value):
            return number
    except OverflowError:
        pass
    raise _refusal(value, "That is too large for the type: pass a smaller number, or widen the parameter.")


def _is_narrow_float(value: Any) -> bool:
    return (
        isinstance(value, np.generic) and type(value).__module__ != "numpy" and float_bits.is_narrow_float(value.dtype)
    )


def _to_bool(value: Any) -> bool:
    if not isinstance(_unboxed(value), bool | np.bool):
        raise _refusal(value, "Pass True or False.")
    return bool(value)


def _to_char(value: Any) -> int:
    if not isinstance(value, str) or len(value) != 1 or 0xD800 <= ord(value) <= 0xDFFF:
        raise _refusal(value, "Pass a str of one character.")
    return ord(value)


def _pack_array(layout: Layout, value: Any) -> bytes:
    assert layout.element
    if type(value) is np.ndarray and value.dtype.kind in "iuf":
        wanted = layouts.dtype(layout)
        if (value.dtype, value.shape) == (wanted.base, wanted.shape):
            return value.tobytes()
    is_sequence = isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim)
    if not is_sequence or len(value) != layout.count:
        raise _refusal(value, f"Pass a list, a tuple or a NumPy array of {layout.count} values.")
    return b"".join(_pack_member(layout.element, item, f"[{position}]") for position, item in enumerate(value))


def _pack_struct(layout: Layout, value: Any) -> bytes:
    """Accepts a dict, a dataclass, a tuple, a NumPy record, an array of one, a complex number or a newtype's value."""
    fields = layout.fields or ()
    members: Any = _unboxed(_as_record(layout, value))
    names = [field.name for field in fields]
    own_names = getattr(members, "_fields", None) or (members.dtype.names if isinstance(members, np.void) else None)
    if dataclasses.is_dataclass(members):
        members = {field.name: getattr(members, field.name) for field in dataclasses.fields(members)}
    elif own_names and not all(map(str.isdigit, names)):
        members = dict(zip(own_names, members, strict=True))
    elif isinstance(members, _POSITIONAL_STRUCTS) and len(members) == len(names):
        members = dict(zip(names, members, strict=True))
    elif _is_complex(layout, members):
        real_name, imaginary_name = ("re", "im") if set(names) == {"re", "im"} else names
        members = {real_name: members.real, imaginary_name: members.imag}
    elif names == ["0"] and not isinstance(members, Mapping):
        members = {"0": members}
    elif names == ["bits"] and _is_narrow_float(members):
        members = {"bits": members}
    if not isinstance(members, Mapping) or set(members) != set(names):
        raise _refusal(value, f"Pass a dict, a tuple or a NumPy record with exactly the fields {', '.join(names)}.")
    packed = bytearray(layout.size)
    for field in fields:
        end = field.offset + field.layout.size
        packed[field.offset : end] = _pack_member(field.layout, members[field.name], f".{field.name}")
    return bytes(packed)


def _is_complex(layout: Layout, value: Any) -> bool:
    """Whether a value stands for a pair of floats. A real number does only if the fields are `re` and `im`."""
    fields = layout.fields or ()
    if len(fields) != 2 or any(field.layout.name not in _FLOATS for field in fields):
        return False
    if not isinstance(value, numbers.Complex) or isinstance(value, _NOT_NUMBERS):
        return False
    return not isinstance(value, numbers.Real) or {field.name for field in fields} == {"re", "im"}


def _as_record(layout: Layout, value: Any) -> Any:
    """The record in a NumPy array that holds exactly one struct. Any other value is returned as it is."""
    if isinstance(value, np.ndarray) and value.ndim:
        if value.dtype.names and value.size == 1:
            return value.flat[0]
        with contextlib.suppress(Refusal):
            if math.prod(layouts.element_shape(layout, value, is_output=False)) == 1:
                return np.frombuffer(value.tobytes(), layouts.dtype(layout))[0]
    return value


def _pack_member(layout: Layout, value: Any, label: str) -> bytes:
    try:
        return pack(layout, value)
    except Refusal as refusal:
        reason = f"its `{label}` is {layout.name} and {refusal.reason}"
        raise Refusal(reason, refusal.fix.replace("{}", "…")) from None


def _unboxed(value: Any) -> Any:
    """The one element of a NumPy array of no dimensions. Any other value is returned as it is."""
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _refusal(value: Any, fix: str) -> Refusal:
    shape = getattr(value, "shape", None)
    if shape is not None and not isinstance(value, np.generic):
        return Refusal(f"it got an array of shape {tuple(shape)}", fix if shape else "Pass {}.item().")
    is_huge = isinstance(value, int) and value.bit_length() > 200
    return Refusal(f"it got {'a huge integer' if is_huge else reprlib.repr(value)}", fix)
