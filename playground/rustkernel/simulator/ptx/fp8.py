"""The 8-bit floats, e4m3 and e5m2. ml_dtypes has them too, but takes most of a second to import."""

import numpy as np

from rustkernel.simulator.ptx import rounding
from rustkernel.simulator.regions import Array

_NAN, _SIGN = 0x7F, 0x80
_CODES = np.arange(256, dtype=np.uint16)
# Both are an f16 with fewer bits. e4m3 has no infinity, and only one NaN of each sign.
_E4M3 = ((_CODES & _SIGN) << 8 | (_CODES & _NAN) << 7).view(np.float16) * np.float16(256)

VALUES = {"e4m3": np.where(_CODES & _NAN == _NAN, np.float16(np.nan), _E4M3), "e5m2": (_CODES << 8).view(np.float16)}
"""For each type, the value of each of its 256 codes."""


def encode(value: Array, kind: str) -> Array:
    """Rounds doubles to nearest, and returns their codes. A value out of range becomes the largest finite one."""
    finite = VALUES[kind][np.isfinite(VALUES[kind]) & (_CODES < _SIGN)]
    magnitude = rounding.narrow(np.minimum(np.abs(value), finite[-1]), kind)
    codes = np.searchsorted(finite, magnitude) | np.signbit(value) * _SIGN
    return np.where(np.isnan(value), _NAN, codes).astype(np.uint8)
