"""Matches the memory layout of a Rust type with NumPy dtypes and array shapes."""

import functools
import math
from typing import Any

import numpy as np

from rustkernel.launch import conversions, float_bits
from rustkernel.launch.arrays import Refusal
from rustkernel.model.signature import Layout

# NumPy has no 128-bit integers, so each is its low and its high half.
_SPECIAL_DTYPES = {"bool": "?", "char": "U1", "u128": "(2,)u8", "i128": "(2,)u8"}


@functools.cache
def dtype(layout: Layout) -> np.dtype[Any]:
    """The dtype that has the same layout as a Rust type."""
    if layout.element:
        inner = dtype(layout.element)
        return np.dtype((inner.base, (layout.count, *inner.shape)))
    if layout.fields is None:
        return np.dtype(_SPECIAL_DTYPES.get(layout.name) or f"{layout.name[0]}{layout.size}")
    return np.dtype(
        {
            "names": [field.name for field in layout.fields],
            "formats": [dtype(field.layout) for field in layout.fields],
            "offsets": [field.offset for field in layout.fields],
            "itemsize": layout.size,
        }
    )


def element_shape(layout: Layout, array: Any, is_output: bool, allows_f16_bits: bool = False) -> tuple[int, ...]:
    """A NumPy or CuPy array's shape in Rust's elements. The array's last axes may lie inside each element.

    Unsigned integers may stand for the bits of bf16 or 8-bit floats, and with `allows_f16_bits` for those of f16.
    """
    wanted, actual, shape = dtype(layout), array.dtype, tuple[int, ...](array.shape)
    if _has_same_layout(wanted.base, actual):
        inner = wanted.shape
    elif (uniform := _uniform_dtype(wanted)) is not None and actual == uniform:
        count = wanted.itemsize // uniform.itemsize
        inner = (count,) if count > 1 else ()
    elif (
        actual.kind == "c"
        and actual.isnative
        and actual.itemsize == wanted.itemsize
        and np.finfo(actual).dtype == uniform
    ):
        # A complex number serves as a pair of floats.
        inner = ()
    elif float_bits.holds(layout, uniform, actual, allows_f16_bits):
        return _packed_shape(shape, layout.size // actual.itemsize, actual)
    else:
        raise _wrong_dtype(wanted.base, array, is_output)
    if inner and shape[-len(inner) :] != inner:
        sides = ", ".join(map(str, inner))
        fix = f"Pass an array whose last axes are those of one element, such as one of shape (n, {sides})."
        # Reshaping an array of more dimensions would regroup its values, when it probably needs an axis moved.
        if len(shape) == 1 and shape[0] % max(math.prod(inner), 1) == 0:
            fix = f"Pass {{}}.reshape(-1, {sides})."
        raise Refusal(f"the array's shape is {shape}, which does not end in {sides}", fix)
    return shape[: len(shape) - len(inner)]


def _packed_shape(shape: tuple[int, ...], count: int, actual: np.dtype[Any]) -> tuple[int, ...]:
    """The shape in elements that each pack `count` neighbours along the array's last axis."""
    if count == 1:
        return shape
    for axis in range(len(shape)):
        if math.prod(shape[axis:]) == count and shape[axis] > 1:
            return shape[:axis]
    if not shape or shape[-1] % count:
        raise Refusal(
            f"each element packs {count} values of {actual}, and the array's shape is {shape}",
            f"Pass an array whose last axis is a multiple of {count}.",
        )
    return *shape[:-1], shape[-1] // count


def _has_same_layout(wanted: np.dtype[Any], actual: np.dtype[Any]) -> bool:
    if wanted.fields is None or actual.fields is None:
        return wanted == actual
    if wanted.itemsize != actual.itemsize or len(wanted.fields) != len(actual.fields):
        return False
    # The fields of a tuple struct are only numbered, so any names match them.
    for (name, field), (actual_name, actual_field) in zip(wanted.fields.items(), actual.fields.items(), strict=True):
        (member, offset, *_), (actual_member, actual_offset, *_) = field, actual_field
        if name != actual_name and not name.isdigit():
            return False
        if offset != actual_offset or member.shape != actual_member.shape:
            return False
        if not _has_same_layout(member.base, actual_member.base):
            return False
    return True


def _uniform_dtype(wanted: np.dtype[Any]) -> np.dtype[Any] | None:
    """The one number type that a struct is made of, if it has only one and no padding."""
    base = wanted.base
    if base.fields is None:
        return base
    members = [member[0] for member in base.fields.values()]
    number_types = {_uniform_dtype(member) for member in members}
    return (
        number_types.pop()
        if len(number_types) == 1 and sum(member.itemsize for member in members) == base.itemsize
        else None
    )


def _wrong_dtype(wanted: np.dtype[Any], array: Any, is_output: bool) -> Refusal:
    actual = array.dtype
    if wanted.names == ("re", "im") and (part := _uniform_dtype(wanted)) in (np.float32, np.float64):
        wanted = np.result_type(part, np.complex64)
    if wanted.fields is not None:
        return Refusal(f"the array's dtype is {actual}", f"Make it with dtype=np.dtype({wanted}).")
    description = f"{actual.name} in the other byte order" if not actual.isnative else str(actual)
    return Refusal(f"the array is {description}", conversions.advice(array, wanted, is_output))
