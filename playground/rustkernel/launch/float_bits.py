"""Decides which Rust types hold the bits of bf16, 8-bit and f16 floats. Kernels handle those as unsigned integers."""

import re
from typing import Any

import numpy as np

from rustkernel.model.signature import Layout

# For each word that names a format in the name of a Rust type, the start of the names of that format's dtypes.
_FORMATS = {
    "bf16": "bfloat16",
    "bfloat": "bfloat16",
    "f16": "float16",
    "half": "float16",
    "e4m3": "float8_e4m3",
    "e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0",
}
_FORMAT = re.compile("|".join(_FORMATS))


def is_narrow_float(dtype: np.dtype[Any]) -> bool:
    """Whether a dtype is bfloat16 or an 8-bit float. Rust has no such number types."""
    return dtype.name.startswith(("bfloat16", "float8"))


def holds(layout: Layout, word: np.dtype[Any] | None, dtype: np.dtype[Any], allows_f16: bool) -> bool:
    """Whether a Rust type that consists only of numbers of the type `word` can hold one or more floats of `dtype`."""
    is_float = is_narrow_float(dtype) or (allows_f16 and dtype == np.float16)
    if not is_float or word is None or word.kind != "u" or word.itemsize < dtype.itemsize or not layout.size:
        return False
    named = _FORMAT.search(layout.name.lower())
    return named is None or dtype.name.startswith(_FORMATS[named[0]])
