"""Correctly rounded float arithmetic in all of PTX's modes, from NumPy's round-to-nearest doubles.

A narrow result is first computed as a double *rounded to odd*, which can be rounded again without error
(Boldo and Melquiond, 2008).
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from rustkernel.simulator.regions import Array

# Bits of precision, and the exponents of the smallest normal number and of the first power of two past the largest.
_FORMATS = {"f32": (24, -126, 128), "f16": (11, -14, 16), "bf16": (8, -126, 128), "tf32": (11, -126, 128)}
_FORMATS |= {"e4m3": (4, -6, 9), "e5m2": (3, -14, 16)}
TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


def widen(value: Array, kind: str) -> Array:
    """Converts a value of a PTX float type to a double, exactly."""
    return ((value.astype(np.uint32) << 16).view(np.float32) if kind == "bf16" else value).astype(np.float64)


def largest(kind: str) -> float:
    """Returns the largest finite value of a PTX float type."""
    precision, _, top = _FORMATS[kind]
    return math.ldexp(1 - 2.0**-precision, top)


def narrow(value: Array, kind: str, mode: str = "rn") -> Array:
    """Rounds doubles to a PTX float type."""
    if kind == "f64":
        return value
    if mode != "rn" or kind not in ("f32", "f16"):
        precision, bottom, _ = _FORMATS[kind]
        scale = np.maximum(np.frexp(value)[1], bottom + 1) - precision
        rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(value, -scale)), scale)
        inwards = {"rz": np.True_, "rm": value > 0, "rp": value < 0}.get(mode, np.False_)
        limit = np.where(inwards & np.isfinite(value), largest(kind), np.inf)
        value = np.where(np.abs(rounded) > largest(kind), np.copysign(limit, value), rounded)
    if kind == "bf16":
        return (value.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return value.astype(np.float16 if kind == "f16" else np.float32)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Returns the rounded sum of doubles, and the exact rounding error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def odd_sum(a: Array, b: Array, mode: str = "rn") -> Array:
    """Returns a sum of doubles, rounded to odd. The mode decides the sign of an exact zero."""
    if mode == "rm":
        return -odd_sum(-a, -b)
    total, error = two_sum(a, b)
    move = (error != 0) & (total.view(np.uint64) & 1 == 0) & np.isfinite(total)
    return np.where(move, np.nextafter(total, np.copysign(np.inf, error)), total)


def direct(nearest: Array, error: Array, mode: str) -> Array:
    """Turns a double rounded to nearest into one rounded by `mode`, given the sign of the rounding error."""
    if mode == "rn":
        return nearest
    goal = {"rz": 0.0, "rm": -np.inf, "rp": np.inf}[mode]
    overshot = {"rz": np.sign(error) * np.sign(nearest) < 0, "rm": error < 0, "rp": error > 0}[mode]
    return np.where(overshot, np.nextafter(nearest, goal), nearest)


def fused_single(a: Array, b: Array, c: Array) -> Array:
    """Computes `fma.rn.f32`, which is most of the work in many kernels."""
    wide = np.multiply(a, b, dtype=np.float64) + c
    result = wide.astype(np.float32)
    # Rounding twice can go wrong only from halfway between two singles. Among subnormals halfway has fewer bits set.
    halfway = (wide.view(np.uint64).astype(np.uint32) << 3) == 1 << 31
    tiny = (result.view(np.uint32) << 1) - 1 < 1 << 24
    needs_exact = halfway | tiny
    if needs_exact.any():
        index = np.nonzero(needs_exact)
        x, y, z = (np.broadcast_to(value, result.shape)[index].astype(np.float64) for value in (a, b, c))
        result[index] = odd_sum(x * y, z)
    return result


def fused_double(a: Array, b: Array, c: Array) -> Array:
    """Computes `fma.rn.f64` by Dekker's exact product. Lanes near the ends of the range use fractions instead."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    error = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    high, low = two_sum(c, product)
    result = high + odd_sum(low, error)
    result = np.where(result == 0, product + c, result)
    needs_exact = ~np.isfinite(result) | ((np.abs(product) < 2.0**-900) & (a != 0) & (b != 0))
    if needs_exact.any():
        index = np.nonzero(needs_exact)
        result[index] = exactly("fma", "rn", *(np.broadcast_to(value, result.shape)[index] for value in (a, b, c)))
    return result


def _halves(value: Array) -> tuple[Array, Array]:
    """Splits doubles into high and low parts whose products are exact."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def exactly(op: str, mode: str, *values: Array) -> Array:
    """Computes `fma`, `div` or `sqrt` on doubles in any rounding mode, one lane at a time."""
    values = tuple(np.broadcast_arrays(*values))
    if op == "fma":
        a, b, c = values
        # A product that overflows only when rounded must not cancel an infinite addend.
        nearest = np.where(
            np.isinf(c) & np.isfinite(a) & np.isfinite(b), c, -(-a * b - c) if mode == "rm" else a * b + c
        )
    else:
        nearest = values[0] / values[1] if op == "div" else np.sqrt(values[0])
    error = np.zeros(nearest.shape)
    regular = np.logical_and.reduce([np.isfinite(value) for value in values])
    regular &= (
        values[-1] != 0 if op == "div" else values[0] > 0 if op == "sqrt" else values[0] * np.sign(values[1]) != 0
    )
    for index in map(tuple, np.argwhere(regular)):
        x, *rest = (Fraction(value[index]) for value in values)
        if op == "sqrt":
            gap = x - Fraction(nearest[index]) ** 2
        elif exact := x * rest[0] + rest[1] if op == "fma" else x / rest[0]:
            overflows = abs(exact) >= 2**1024 - 2**970
            nearest[index] = (math.inf if exact > 0 else -math.inf) if overflows else float(exact)
            gap = -exact if overflows else exact - Fraction(nearest[index])
        else:
            continue
        error[index] = (gap > 0) - (gap < 0)
    return direct(nearest, error, mode)
