"""Whether a kernel's outputs are the expected ones."""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rustkernel.errors import ArgumentError
from rustkernel.launch import arrays
from rustkernel.launch.arrays import Refusal

# Relative tolerances by the bytes in a float: room for a long sum taken in another order.
_TOLERANCES = {2: 4e-3, 4: 1e-4, 8: 1e-10}
_NARROW = {"bfloat16": 3e-2, "float8_e4m3fn": 0.13, "float8_e5m2": 0.26, "float8_e8m0fnu": 0.5}


@dataclass(frozen=True)
class Verdict:
    is_right: bool
    text: str


def freeze(expect: Any) -> Any:
    """An expectation as NumPy arrays of its own, which no launch can change."""
    if isinstance(expect, Mapping):
        return {name: freeze(value) for name, value in expect.items()}
    try:
        array = np.array(arrays.to_host(expect) if arrays.is_array(expect) else expect)
    except (Refusal, ValueError):
        array = np.array(None)
    if array.dtype.kind not in "biufcV":
        raise ArgumentError(
            f"The expected result must be numbers, but it is a {type(expect).__name__}. "
            "Pass an array, or a dict of arrays by parameter name."
        )
    return array


def judge(name: str, outputs: Mapping[str, Any], expect: Any, rtol: float | None, atol: float | None) -> Verdict:
    """Compares a kernel's outputs with an expectation that `freeze` has made."""
    for label, tolerance in (("rtol", rtol), ("atol", atol)):
        if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
            raise ArgumentError(f"{name}: `{label}` must be a number from 0 up, but it got {tolerance!r}.")
    verdicts = [
        _compare(label, got, wanted, rtol, atol)
        for key, expected in _by_name(name, outputs, expect).items()
        for label, got, wanted in _fields(name, key, arrays.to_host(outputs[key]), expected)
    ]
    wrong = [verdict for verdict in verdicts if not verdict.is_right]
    return Verdict(not wrong, " ".join(verdict.text for verdict in wrong or verdicts))


def _by_name(name: str, outputs: Mapping[str, Any], expect: Any) -> Mapping[str, Any]:
    if not outputs:
        raise ArgumentError(f"{name} writes no array, so there is nothing to check. Give it a DisjointSlice.")
    if not isinstance(expect, Mapping) and len(outputs) == 1:
        return dict.fromkeys(outputs, expect)
    if not isinstance(expect, Mapping) or not expect or not expect.keys() <= outputs.keys():
        example = ", ".join(f"{key}=…" for key in outputs)
        raise ArgumentError(f"{name} writes `{'`, `'.join(outputs)}`. Say which to check by name: dict({example}).")
    return expect


def _fields(name: str, label: str, got: Any, wanted: Any) -> Iterator[tuple[str, Any, Any]]:
    """Pairs of plain arrays of one shape."""
    if got.dtype.names != wanted.dtype.names:
        raise ArgumentError(
            f"{name}: `{label}` has dtype {got.dtype}, but {wanted.dtype} is expected. Make them agree."
        )
    if wanted.ndim == 0:
        wanted = np.broadcast_to(wanted, got.shape)
    elif wanted.size == got.size and min(wanted.ndim, got.ndim) <= 1:
        wanted = wanted.reshape(got.shape)
    elif wanted.shape != got.shape:
        raise ArgumentError(
            f"{name}: `{label}` has shape {got.shape}, but {wanted.shape} is expected. Make them agree."
        )
    if got.dtype.names is None:
        yield label, np.atleast_1d(got), np.atleast_1d(wanted)
    for field in got.dtype.names or ():
        yield from _fields(name, f"{label}['{field}']", got[field], wanted[field])


def _tolerance(dtype: np.dtype[Any]) -> float:
    is_usual = dtype.kind in "fc" and dtype.name not in _NARROW
    return _TOLERANCES.get(np.finfo(dtype).bits // 8, 1e-10) if is_usual else _NARROW.get(dtype.name, 0)


def _compare(label: str, got: Any, wanted: Any, rtol: float | None, atol: float | None) -> Verdict:
    default = max(map(_tolerance, (got.dtype, wanted.dtype)))
    is_float = _tolerance(got.dtype) > 0
    got, wanted = (one.astype(np.float32) if one.dtype.name in _NARROW else one for one in (got, wanted))
    with np.errstate(all="ignore"):
        wide = wanted.astype(np.result_type(got, wanted, np.float64 if is_float else np.longdouble))
        error, size = np.abs(got - wide), np.abs(wide)
        same = got == (wanted if is_float else wide)
        if is_float:
            # Rounded to the output's type, a number too large for it is an infinity.
            same |= (np.isnan(got) & np.isnan(wide)) | (
                got == wide.astype(got.dtype if wide.dtype.kind == "f" else wide.dtype)
            )
            rtol = default if rtol is None else rtol
            if atol is None:
                # Terms of the usual size may cancel, and leave their rounding errors behind.
                usual = size[np.isfinite(size) & (size > 0)]
                atol = min(rtol, default) * float(np.median(usual)) if usual.size else 0
        close = np.isfinite(error) & (error <= (atol or 0) + (rtol or 0) * size) if rtol or atol else False
    wrong, error = ~(same | close), np.where(same, 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))
    if not wrong.any():
        how = "exactly" if same.all() else f"to within {error.max():.1e}"
        return Verdict(True, f"All {got.size:,} elements of `{label}` match {how}.")
    worst = np.unravel_index(np.argmax(np.where(wrong, error, -1)), got.shape)
    count = f"{np.count_nonzero(wrong):,} of {got.size:,} elements of `{label}` differ"
    limits = f" (rtol {rtol or 0:.2g}, atol {atol or 0:.2g})" if rtol or atol else ""
    where = f"{label}[{', '.join(map(str, worst))}]"
    return Verdict(
        False, f"{count}{limits}. The worst is {where}, which is {got[worst]!s} where {wanted[worst]!s} is expected."
    )
