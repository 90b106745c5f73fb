"""Compares a kernel's output arrays with the expected ones, and words the verdict."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rustkernel.errors import ArgumentError
from rustkernel.launch import arrays
from rustkernel.launch.launch import Launch
from rustkernel.measure import accuracy, error_map
from rustkernel.measure.accuracy import Accuracy
from rustkernel.measure.expectation import CHAR, Expectation
from rustkernel.model import faults
from rustkernel.runtime.coverage import Coverage
from rustkernel.runtime.verdict import Suspect, Verdict


def judge(
    kernel_name: str, outputs: Mapping[str, Any], expectation: Expectation, coverage: Coverage | None = None
) -> Verdict:
    """Judges NumPy or CuPy arrays, given by parameter name. With `coverage`, an unwritten element is a mismatch."""
    verdicts = []
    expected_by_name = _expected_by_name(kernel_name, outputs, expectation.values)
    for name, expected_output in expected_by_name.items():
        unwritten = coverage.unwritten.get(name) if coverage else None
        for label, actual, expected in _comparable_pairs(kernel_name, name, outputs[name], expected_output):
            skip = None if unwritten is None else _broadcast_mask(unwritten, actual.shape)
            measured = accuracy.measure(actual, expected, expectation.rtol, expectation.atol, skip)
            verdicts.append(_array_verdict(label, actual, expected, measured, expectation.offers_partial))
        if coverage and (doubtful := coverage.doubtful.get(name)):
            text = f"{doubtful:,} kept their old values, and a GPU does not tell whether they were written."
            verdicts.append(Verdict(True, text))
    return _combine(verdicts, unchecked=tuple(name for name in outputs if name not in expected_by_name))


def debug_line(verdict: Verdict, launch: Launch, arguments: str = "…") -> str:
    """Returns the last line of a `Mismatch`, which says how to open the debugger at the wrong element."""
    call, suspect = f"{launch.kernel_expression}.debug({arguments})", verdict.suspect
    shapes = {buffer.parameter.name: buffer.view.shape for buffer in launch.written}
    shape = shapes.get(suspect.name) if suspect else None
    # Nothing wrote an unwritten element, but the write before the first of them is usually close to the cause.
    flat_index = suspect.index * math.prod(shape) // suspect.count - suspect.is_unwritten if suspect and shape else -1
    if not suspect or not shape or flat_index < 0:
        return faults.debug_advice(call, "the first block")
    index = tuple(map(int, np.unravel_index(flat_index, shape)))
    destination = "the write just before the gap" if suspect.is_unwritten else "the write of that element"
    return faults.debug_advice(f'{call}.writer("{suspect.name}", {index if len(index) > 1 else index[0]})', destination)


def describe_unchecked(names: Sequence[str]) -> str:
    """Returns a sentence that names the outputs for which no value is expected."""
    verb, pronoun = ("were", "them") if len(names) > 1 else ("was", "it")
    return f"`{'`, `'.join(names)}` {verb} not checked, since no value is expected for {pronoun}."


def _expected_by_name(kernel_name: str, outputs: Mapping[str, Any], expected: Any) -> Mapping[str, Any]:
    if not outputs:
        raise ArgumentError(f"{kernel_name} writes no array, so there is nothing to check. Give it a DisjointSlice.")
    if not isinstance(expected, Mapping) and len(outputs) == 1:
        return dict.fromkeys(outputs, expected)
    if not isinstance(expected, Mapping) or not expected or not expected.keys() <= outputs.keys():
        example = ", ".join(f"{name}=…" for name in outputs)
        raise ArgumentError(
            f"{kernel_name} writes `{'`, `'.join(outputs)}`. Say which to check by name: dict({example})."
        )
    return expected


def _comparable_pairs(kernel_name: str, label: str, actual: Any, expected: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yields a label and two numeric arrays of the same shape: once for a plain array, or for each struct field."""
    if actual.dtype.names != expected.dtype.names or (actual.dtype == CHAR) != (expected.dtype == CHAR):
        raise ArgumentError(
            f"{kernel_name}: `{label}` has dtype {actual.dtype}, but {expected.dtype} is expected. "
            "Give the expected array the output's dtype."
        )
    if actual.dtype == CHAR:
        actual, expected = actual.view(np.uint32), expected.view(np.uint32)
    if actual.dtype.names:
        actual, expected = arrays.to_host(actual), arrays.to_host(expected)
    if expected.ndim == 0:
        expected = np.broadcast_to(arrays.to_host(expected), actual.shape)
    elif expected.size == actual.size and min(expected.ndim, actual.ndim) <= 1:
        expected = expected.reshape(actual.shape)
    elif expected.shape != actual.shape:
        raise ArgumentError(
            f"{kernel_name}: `{label}` has shape {actual.shape}, but {expected.shape} is expected. "
            "Give the expected array the output's shape."
        )
    if actual.dtype.names is None:
        yield label, actual.reshape(actual.shape or 1), expected.reshape(actual.shape or 1)
    else:
        for field in actual.dtype.names:
            yield from _comparable_pairs(kernel_name, f"{label}['{field}']", actual[field], expected[field])


def _broadcast_mask(mask: Any, shape: tuple[int, ...]) -> Any:
    """Extends a mask over trailing axes, which a struct's field has if it is an array."""
    new_axes = [np.newaxis] * (len(shape) - mask.ndim)
    return np.broadcast_to(mask[(..., *new_axes)], shape)


def _array_verdict(label: str, actual: Any, expected: Any, measured: Accuracy, offers_partial: bool) -> Verdict:
    errors = measured.absolute, measured.relative, measured.ulps
    if problems := _describe_problems(label, actual, expected, measured, offers_partial):
        index = measured.worst_index if measured.wrong else int(np.argmax(measured.states))
        suspect = Suspect(label.partition("[")[0], int(index), actual.size, is_unwritten=not measured.wrong)
        maps = {label: error_map.from_states(measured.states, actual.shape)}
        return Verdict(False, problems, errors, maps, suspect=suspect)
    return Verdict(True, _describe_match(label, actual.size, measured), errors)


def _describe_problems(label: str, actual: Any, expected: Any, measured: Accuracy, offers_partial: bool) -> str:
    """Describes the unwritten and the wrong elements. Returns an empty string if there are none."""

    def element(flat_index: int) -> tuple[str, Any, Any]:
        index = tuple(map(int, np.unravel_index(flat_index, actual.shape)))
        *row, column = index
        values = [arrays.numbers(array[tuple(row)][column : column + 1], np)[0] for array in (actual, expected)]
        return f"{label}[{', '.join(map(str, index))}]", values[0], values[1]

    sentences = []
    if unwritten := int(np.count_nonzero(measured.states == accuracy.UNWRITTEN)):
        first, _, _ = element(int(np.argmax(measured.states)))
        sentences.append(
            f"The kernel never wrote {unwritten:,} of {actual.size:,} elements of `{label}`, the first being {first}."
        )
        if offers_partial:
            sentences.append("If it is meant to leave some, pass partial=True, or --partial in a cell.")
    if measured.wrong:
        tolerances = f" (rtol {measured.rtol:.2g}, atol {measured.atol:.2g})" if measured.rtol or measured.atol else ""
        worst, actual_value, expected_value = element(measured.worst_index)
        sentences.append(
            f"{measured.wrong:,} of {actual.size:,} elements of `{label}` differ{tolerances}. "
            f"The worst is {worst}, which is {actual_value!s} where {expected_value!s} is expected."
        )
    return " ".join(sentences)


def _describe_match(label: str, size: int, measured: Accuracy) -> str:
    if size == 0:
        return f"`{label}` is empty, so no element was compared."
    closeness = f"to within {measured.absolute:.1e}" if measured.absolute else "exactly"
    if size == 1:
        match, nans = f"`{label}` matches {closeness}.", "Both are NaN."
    else:
        match = f"All {size:,} elements of `{label}` match {closeness}."
        nans = f"Both have NaN in {measured.nans:,} of them."
    return f"{match} {nans}" if measured.nans else match


def _combine(verdicts: Sequence[Verdict], unchecked: tuple[str, ...]) -> Verdict:
    """Merges the verdicts of several arrays. If any array is wrong, the text leaves out those that are right."""
    failures = [verdict for verdict in verdicts if not verdict.is_right]
    absolute, relative, ulps = zip(*(verdict.errors for verdict in verdicts), strict=True)
    errors = max(absolute), max(relative), max((value for value in ulps if value is not None), default=None)
    maps = {label: array_map for verdict in failures for label, array_map in verdict.maps.items()}
    sentences = [verdict.text for verdict in failures or verdicts]
    if unchecked:
        sentences.append(describe_unchecked(unchecked))
    return Verdict(
        not failures, " ".join(sentences), errors, maps, unchecked, failures[0].suspect if failures else None
    )
