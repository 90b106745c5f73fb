"""Advice for an array of the wrong dtype. It never suggests a conversion that would destroy the array's values."""

import warnings
from typing import Any

import numpy as np

from rustkernel.launch import arrays


def advice(array: Any, wanted: np.dtype[Any], is_output: bool) -> str:
    """The fix for a NumPy or CuPy array that is not of the wanted dtype. `{}` stands for the parameter's name."""
    is_small_float = arrays.is_narrow(array) or array.dtype == np.float16
    if is_small_float and wanted.kind in "iu" and wanted.itemsize == array.itemsize:
        return f'If the kernel works on the bits of those numbers, pass {{}}.view("{wanted}").'
    effect = _effect(array, wanted)
    if effect is None:
        return f"Converting it to {wanted} would lose values. Change the parameter's type, or pass another array."
    reminder = ", and read the result from that new array" if is_output else ""
    return f'Pass {{}}.astype("{wanted}"){effect}{reminder}.'


def _effect(array: Any, wanted: np.dtype[Any]) -> str | None:
    """A clause on what converting does to the values: empty if they are kept, and None if it does more than round."""
    if wanted.kind == "U" or (array.dtype.kind not in "biufc" and not arrays.is_narrow(array)):
        return None
    old = arrays.numbers(array, np)
    with warnings.catch_warnings(action="ignore"):
        new = old.astype(wanted)
        if new.dtype.kind not in "biufc":
            new = new.astype(np.float32)
        # The first test sees a wrapped sign, and the second an integer that a float has rounded.
        if np.array_equal(new, old, equal_nan=True) and np.array_equal(new.astype(old.dtype), old, equal_nan=True):
            return ""
        is_rounded = old.dtype.kind + new.dtype.kind in ("ff", "fc", "cc") and np.array_equal(
            np.isinf(new), np.isinf(old)
        )
    return ", which rounds its values" if is_rounded else None
