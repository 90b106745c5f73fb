"""Formats quantities for people to read, with a suitable unit and few digits."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

ROUGHLY = "≈"
"""The sign before every estimated figure."""


def is_number(value: Any) -> bool:
    """Whether a value is a real number. A `timedelta64` is not, although NumPy registers it as an integer."""
    return isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64)


def duration(seconds: float, digits: int = 3) -> str:
    return _with_unit(seconds, [(1, "s"), (1e-3, "ms"), (1e-6, "µs")], digits)


def energy(joules: float) -> str:
    return _with_unit(joules, [(1, "J"), (1e-3, "mJ"), (1e-6, "µJ")])


def size(byte_count: float) -> str:
    return _with_unit(byte_count, [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")])


def bandwidth(per_second: float) -> str:
    return _with_unit(per_second, [(1e9, "GB/s")])


def flops(per_second: float) -> str:
    return _with_unit(per_second, [(1e12, "TFLOP/s"), (1e9, "GFLOP/s")])


def count(number: int) -> str:
    return f"{number:,}"


def ratio(factor: float) -> str:
    """Formats a factor of at least 1, such as a speed-up."""
    if factor >= 100:
        return f"{factor:,.0f}×"
    return f"{factor:.1f}×" if factor >= 1.15 else f"{factor:.2f}×"


def error(value: float) -> str:
    """Formats a numerical error, with an exponent only if it is very small or very large."""
    if math.isinf(value):
        return "∞"
    if 99.5 <= value < 1e6:
        return f"{value:,.0f}"
    return f"{value:.2g}" if value == 0 or 0.01 <= value < 100 else f"{value:.1e}"


def _with_unit(value: float, units: Sequence[tuple[float, str]], digits: int = 3) -> str:
    """Uses the first of `units` that is no larger than the value, or else the last."""
    scale, unit = next(((scale, unit) for scale, unit in units if value >= scale), units[-1])
    scaled = value / scale
    return f"{scaled:,.0f} {unit}" if scaled >= 10 ** (digits - 1) else f"{scaled:.{digits}g} {unit}"
