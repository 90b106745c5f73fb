"""Whether a kernel's outputs are the expected ones."""

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rustkernel.errors import ArgumentError
from rustkernel.launch import arrays
from rustkernel.launch.arrays import Refusal
from rustkernel.measure import accuracy
from rustkernel.measure.accuracy import Accuracy
from rustkernel.measure.coverage import Coverage

_MAP_SIDE, _MAP_LENGTH = 256, 600


@dataclass(frozen=True)
class Expectation:
    values: Any
    """An array, or a dict of them, which no launch can change."""
    rtol: float | None = None
    atol: float | None = None
    partial: bool = False

    @classmethod
    def of(cls, expect: Any, rtol: Any = None, atol: Any = None, partial: Any = False) -> "Expectation":
        for label, tolerance in (("rtol", rtol), ("atol", atol)):
            if tolerance is not None and not (isinstance(tolerance, numbers.Real) and float(tolerance) >= 0):
                raise ArgumentError(f"`{label}` must be a number from 0 up, but it got {tolerance!r}.")
        return cls(freeze(expect), rtol, atol, bool(partial))


@dataclass(frozen=True)
class Map:
    """Where an array is wrong. Each cell has the worst state of the elements that it stands for."""

    cells: Any
    shape: tuple[int, int]


@dataclass(frozen=True)
class Verdict:
    is_right: bool
    text: str
    errors: tuple[float, float, float | None] = (0, 0, None)
    """The largest absolute and relative errors, and the largest in ULPs."""
    maps: dict[str, Map] = field(default_factory=dict)


def freeze(expect: Any) -> Any:
    """Copies as NumPy or CuPy arrays."""
    if isinstance(expect, Mapping):
        return {name: freeze(value) for name, value in expect.items()}
    try:
        array = arrays.copy(arrays.describe(expect)[0]) if arrays.is_array(expect) else np.array(expect)
    except (Refusal, ValueError, TypeError):
        array = np.array(None)
    if array.dtype.kind not in "biufcV":
        raise ArgumentError(
            f"The expected result must be numbers, but it is a {type(expect).__name__}. "
            "Pass an array, or a dict of arrays by parameter name."
        )
    return array


def judge(name: str, outputs: Mapping[str, Any], expected: Expectation, coverage: Coverage | None = None) -> Verdict:
    """`outputs` are NumPy or CuPy arrays."""
    verdicts = []
    for key, wanted in _by_name(name, outputs, expected.values).items():
        skip = coverage.unwritten.get(key) if coverage else None
        for label, got, part in _fields(name, key, outputs[key], wanted):
            mask = None if skip is None else np.broadcast_to(skip[(..., *[None] * (got.ndim - skip.ndim))], got.shape)
            verdicts.append(_verdict(label, got, part, accuracy.measure(got, part, expected.rtol, expected.atol, mask)))
        if doubtful := coverage and coverage.doubtful.get(key):
            said = f"{doubtful:,} kept their old values, and a GPU does not tell whether they were written."
            verdicts.append(Verdict(True, said))
    wrong = [verdict for verdict in verdicts if not verdict.is_right]
    absolute, relative, ulps = zip(*(verdict.errors for verdict in verdicts), strict=True)
    errors = max(absolute), max(relative), max((one for one in ulps if one is not None), default=None)
    maps = {label: one for verdict in wrong for label, one in verdict.maps.items()}
    return Verdict(not wrong, " ".join(verdict.text for verdict in wrong or verdicts), errors, maps)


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
    if got.dtype.names:
        got, wanted = arrays.to_host(got), arrays.to_host(wanted)
    if wanted.ndim == 0:
        wanted = np.broadcast_to(arrays.to_host(wanted), got.shape)
    elif wanted.size == got.size and min(wanted.ndim, got.ndim) <= 1:
        wanted = wanted.reshape(got.shape)
    elif wanted.shape != got.shape:
        raise ArgumentError(
            f"{name}: `{label}` has shape {got.shape}, but {wanted.shape} is expected. Make them agree."
        )
    if got.dtype.names is None:
        yield label, got.reshape(got.shape or 1), wanted.reshape(got.shape or 1)
    for member in got.dtype.names or ():
        yield from _fields(name, f"{label}['{member}']", got[member], wanted[member])


def _verdict(label: str, got: Any, wanted: Any, found: Accuracy) -> Verdict:
    def element(position: int) -> tuple[str, Any, Any]:
        at = tuple(map(int, np.unravel_index(position, got.shape)))
        value, right = (arrays.numbers(one[at[:-1]][at[-1] : at[-1] + 1], np)[0] for one in (got, wanted))
        return f"{label}[{', '.join(map(str, at))}]", value, right

    errors, said = (found.absolute, found.relative, found.ulps), []
    if unwritten := int(np.count_nonzero(found.states == accuracy.UNWRITTEN)):
        first = element(int(np.argmax(found.states)))[0]
        said.append(
            f"The kernel never wrote {unwritten:,} of {got.size:,} elements of `{label}`, the first being {first}. "
            "If it is meant to leave some, pass partial=True, or --partial in a cell."
        )
    if found.wrong:
        limits = f" (rtol {found.rtol:.2g}, atol {found.atol:.2g})" if found.rtol or found.atol else ""
        where, value, right = element(found.worst)
        said.append(
            f"{found.wrong:,} of {got.size:,} elements of `{label}` differ{limits}. "
            f"The worst is {where}, which is {value!s} where {right!s} is expected."
        )
    if said:
        return Verdict(False, " ".join(said), errors, {label: _map(found.states, got.shape)})
    how = f"to within {found.absolute:.1e}" if found.absolute else "exactly"
    match = f"`{label}` matches" if got.size == 1 else f"All {got.size:,} elements of `{label}` match"
    return Verdict(True, f"{match} {how}.", errors)


def _map(states: Any, shape: tuple[int, ...]) -> Map:
    rows, columns = (math.prod(shape[:-1]), shape[-1]) if shape[-1] > 4 else (1, states.size)
    steps = [-(-side // (_MAP_SIDE if rows > 1 else _MAP_LENGTH)) for side in (rows, columns)]
    with arrays.device(states):
        padded = np.pad(states.reshape(rows, columns), [(0, -rows % steps[0]), (0, -columns % steps[1])])
        cells = padded.reshape(len(padded) // steps[0], steps[0], -1, steps[1]).max(axis=(1, 3))
    return Map(arrays.to_host(cells), (rows, columns))
