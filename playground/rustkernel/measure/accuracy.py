"""Measures the element-wise error of an array. A large GPU array is compared on the GPU, one chunk at a time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rustkernel.launch import arrays

RIGHT, WRONG, UNWRITTEN = range(3)

# Default relative tolerances, by a float's size in bytes. They allow for a long sum that is added in another order.
_TOLERANCES = {2: 4e-3, 4: 1e-4, 8: 1e-10}
_NARROW_TOLERANCES = {
    "bfloat16": 3e-2,
    "float8_e3m4": 0.065,
    **dict.fromkeys(("float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz"), 0.13),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), 0.26),
    "float8_e8m0fnu": 0.5,
}
_HOST_CHUNK, _GPU_CHUNK = 1 << 16, 1 << 23
_MEDIAN_SAMPLE_SIZE = 1 << 16


@dataclass(frozen=True)
class Accuracy:
    """How far a result is from the expected values. An unexpected NaN or infinity has an infinite error."""

    absolute: float
    """The largest absolute error of any element."""
    relative: float
    """The largest relative error. Elements whose expected value is zero have none, and are left out."""
    ulps: float | None
    """The largest error in units in the last place of the result's dtype. It is None for integers."""
    rtol: float
    atol: float
    wrong: int
    """The number of elements that are outside the tolerance."""
    worst_index: int
    """The flat index of the wrong element that has the largest error."""
    states: Any
    """A flat array that holds RIGHT, WRONG or UNWRITTEN for each element."""
    nans: int
    """The number of the result's elements that are NaN."""


def measure(
    actual: Any, expected: Any, rtol: float | None = None, atol: float | None = None, skip: Any = None
) -> Accuracy:
    """Compares two arrays of the same size. `skip` is a mask of the elements that were never written."""
    is_float = _default_rtol(actual.dtype) > 0
    default_rtol = max(_default_rtol(actual.dtype), _default_rtol(expected.dtype)) if is_float else 0.0
    # CuPy compiles each operation on first use, which is worth the wait only for a large array.
    library = arrays.library(actual) if actual.size > _GPU_CHUNK // 8 else np
    chunk_size = _HOST_CHUNK if library is np else _GPU_CHUNK
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    if rtol is None:
        rtol = default_rtol
    if atol is None:
        atol = min(rtol, default_rtol) * _typical_magnitude(expected)

    states = library.zeros(actual.size, np.int8)
    largest_errors = np.zeros(3)
    worst_error, worst_index, nans = -1.0, 0, 0
    with np.errstate(all="ignore"), arrays.device(actual):
        for start in range(0, actual.size, chunk_size):
            chunk = slice(start, start + chunk_size)
            values = arrays.numbers(actual[chunk], library)
            if is_float:
                nans += int(np.count_nonzero(np.isnan(values)))
            error, magnitude = _errors(values, arrays.numbers(expected[chunk], library), is_float)
            if skip is not None:
                unwritten = arrays.numbers(skip.reshape(-1)[chunk], library)
                states[chunk] = unwritten * UNWRITTEN
                error[unwritten] = 0
            if not error.any():
                continue
            scales = 1, np.where(magnitude > 0, magnitude, np.inf), _ulp(magnitude, actual.dtype) if is_float else 1
            largest_errors = np.maximum(largest_errors, [float(np.fmax(error / scale, 0).max()) for scale in scales])
            # An infinite error is wrong even under an infinite tolerance.
            is_wrong = (error > atol + rtol * magnitude) | np.isinf(error)
            if is_wrong.any():
                states[chunk] |= is_wrong
                # Multiplying by the mask is quicker, but would turn an infinite error into NaN.
                masked = error * is_wrong if math.isfinite(largest_errors[0]) else np.where(is_wrong, error, -1)
                index = int(np.argmax(masked))
                if (chunk_worst := float(error[index])) > worst_error:
                    worst_error, worst_index = chunk_worst, start + index
        wrong = int(np.count_nonzero(states == WRONG)) if worst_error > 0 else 0
    absolute, relative, ulps = largest_errors.tolist()
    return Accuracy(absolute, relative, ulps if is_float else None, rtol, atol, wrong, worst_index, states, nans)


def _errors(actual: Any, expected: Any, is_float: bool) -> tuple[Any, Any]:
    """Returns each element's absolute error, and the magnitude of its expected value (0 if that is not finite)."""
    widened = expected.astype(np.result_type(actual.dtype, expected.dtype, np.float64))
    error, magnitude = np.abs(actual - widened), np.abs(widened)
    if is_float:
        # An expected value that is too large for the output's dtype rounds to an infinity.
        rounded = widened.astype(actual.dtype if widened.dtype.kind == "f" else widened.dtype)
        is_equal = (actual == rounded) & np.isinf(actual) | np.isnan(actual) & np.isnan(widened)
    elif expected.dtype.kind in "biu":
        # Doubles cannot tell large integers apart. A wrapping subtraction is exact unless the two are far apart.
        exact_error = np.abs(actual.astype(np.int64) - expected.astype(np.int64))
        return np.where(error < 2.0**62, exact_error, error), magnitude
    else:
        # A large integer may round to the expected double without being equal to it.
        is_equal = actual == expected
        if expected.dtype.kind == "f":
            is_equal &= actual == expected.astype(actual.dtype)
        error = np.where(error == 0, 1, error)
    error = np.where(is_equal, 0, np.where(np.isnan(error), np.inf, error))
    return error, np.where(np.isfinite(magnitude), magnitude, 0)


def _default_rtol(dtype: np.dtype[Any]) -> float:
    """Returns the default relative tolerance, which is 0 for any dtype that is not floating-point."""
    if dtype.name in _NARROW_TOLERANCES:
        return _NARROW_TOLERANCES[dtype.name]
    return _TOLERANCES.get(np.finfo(dtype).bits // 8, 1e-10) if dtype.kind in "fc" else 0


def _typical_magnitude(expected: Any) -> float:
    """Estimates the median magnitude of the finite, non-zero values.

    It scales the default `atol`, because terms of this size may cancel and leave only their rounding errors.
    """
    sample = expected[:: expected.size // _MEDIAN_SAMPLE_SIZE | 1]
    magnitudes = np.abs(arrays.numbers(sample, np).astype(complex))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    # Halving keeps the mean of the two middle values from overflowing.
    return 2 * float(np.median(magnitudes / 2)) if magnitudes.size else 0


def _ulp(magnitude: Any, dtype: np.dtype[Any]) -> Any:
    """Returns the distance between adjacent values of a floating-point dtype, at each magnitude."""
    if dtype.name in _NARROW_TOLERANCES:
        import ml_dtypes

        limits = ml_dtypes.finfo(dtype)
    else:
        limits = np.finfo(dtype)
    return np.exp2(np.maximum(np.floor(np.log2(magnitude)), limits.minexp) - limits.nmant)
