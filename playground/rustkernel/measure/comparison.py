"""The result of `rk.compare` as plain data, and its table and conclusions as text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rustkernel.display import Displayable
from rustkernel.measure import units
from rustkernel.measure.estimation.result import MIN_RATIO, rough_duration

REFERENCE_NAME = "the reference"

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "abs_error": ("abs. error", units.error),
    "rel_error": ("rel. error", units.error),
    "ulp_error": ("ULPs", units.error),
    "peak_bytes": ("peak memory", units.size),
    "latency": ("latency", units.duration),
    "gpu_time": ("GPU time", units.duration),
    "estimate": ("estimated time", rough_duration),
    "joules": ("energy", units.energy),
    "sectors": ("sectors", units.count),
    "bank_conflicts": ("bank conflicts", units.count),
}
"""For each field of `Row` that the table shows: the column's heading, and the function that formats a value."""


@dataclass
class Row:
    """The measurements of one callable. Times are in seconds, and whatever could not be measured is None."""

    name: str
    device: str
    """Where the callable did its work: "gpu", "remote", "cpu" or "sim"."""
    matches: bool | None = None
    abs_error: float | None = None
    rel_error: float | None = None
    ulp_error: float | None = None
    peak_bytes: int | None = None
    latency: float | None = None
    gpu_time: float | None = None
    spread: float | None = None
    joules: float | None = None
    ratio: float | None = None
    """This callable's time divided by that of the first callable that was timed."""
    within_noise: bool | None = None
    sectors: int | None = None
    bank_conflicts: int | None = None
    absent: dict[str, str] = field(default_factory=dict)
    """For each quantity that was not measured, the reason, in words that follow "since"."""
    estimate: float | None = None
    """For a callable that ran on the simulator, the sum of its launches' estimated times."""


@dataclass(frozen=True)
class Report:
    """Everything that a `Comparison` holds."""

    rows: Sequence[Row] = ()
    ranked_by: str = "latency"
    """The field of `Row` that the ratios compare: "gpu_time" or "latency"."""
    notes: Sequence[str] = ()
    baseline: str = REFERENCE_NAME
    """The name of the result that the errors are measured against."""
    caveats: Sequence[str] = ()
    """Warnings about results that match, but perhaps not through the callable's own work."""

    @property
    def ranking_label(self) -> str:
        heading, _ = _COLUMNS[self.ranked_by]
        return heading

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Returns the table's headings, and the cells of each row."""
        headings, cells = ["", "device"], [[row.name, row.device] for row in self.rows]
        for key, (heading, format_value) in _COLUMNS.items():
            values = [getattr(row, key) for row in self.rows]
            # An empty column would push the others out of a narrow window, and the footnotes explain its absence.
            if any(value is not None for value in values):
                headings.append(heading)
                for row_cells, value in zip(cells, values, strict=True):
                    row_cells.append("—" if value is None else format_value(value))
        return headings, cells

    def conclusions(self) -> list[str]:
        """Returns sentences that say which results are wrong, and how each callable's speed compares."""
        sentences = [f"{row.name} does not match {self.baseline}." for row in self.rows if row.matches is False]
        if sentences and self.baseline != REFERENCE_NAME:
            sentences.append(
                f"{self.baseline} is only assumed to be right. Pass `reference=` to give the right result."
            )
        sentences += [f"{row.name} could not be checked." for row in self.rows if row.matches is None]
        sentences += self.caveats
        timed = [row for row in self.rows if row.ratio]
        estimated = [row for row in self.rows if row.estimate]
        sentences += [self._compare_speed(timed[0], row) for row in timed[1:]]
        return sentences + [_compare_estimates(estimated[0], row) for row in estimated[1:]]

    def footnotes(self) -> list[str]:
        """Returns the notes, and then each reason for a missing figure with the callables to which it applies."""
        names_by_reason: dict[str, list[str]] = {}
        for row in self.rows:
            for reason in _explain_absences(row):
                names_by_reason.setdefault(reason, []).append(row.name)
        return [*self.notes, *(f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items())]

    def _compare_speed(self, first: Row, row: Row) -> str:
        assert row.ratio
        if row.within_noise:
            sentence = f"{row.name} and {first.name} tie: the difference is within the noise."
        else:
            faster, slower = (first, row) if row.ratio > 1 else (row, first)
            speedup = units.ratio(max(row.ratio, 1 / row.ratio))
            sentence = f"{faster.name} is {speedup} as fast as {slower.name}, by {self.ranking_label}."
        return sentence + _mismatches(first, row)


class Comparison(Displayable):
    """The error, memory, time and energy of several callables, as `rk.compare` returns them.

    A notebook shows it as a table and bar charts.
    """

    _report = Report()

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict of measurements for each callable, ready for `pandas.DataFrame`.

        Times are in seconds. Whatever could not be measured is None, and the "absent" entry says why.
        """
        return [vars(row) | {"absent": " ".join(_explain_absences(row))} for row in self._report.rows]

    def __repr__(self) -> str:
        headings, cells = self._report.table()
        widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (headings, *cells))
        return "\n".join([*lines, *self._report.conclusions(), *self._report.footnotes()])

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Released pickles hold the report's fields as attributes, and may lack the last two.
        self._report = state.get("_report") or Report(
            state["_rows"],
            state["_clock"],
            state["_notes"],
            state.get("_baseline", REFERENCE_NAME),
            state.get("_doubts", ()),
        )


def make_comparison(report: Report) -> Comparison:
    comparison = Comparison()
    comparison._report = report
    return comparison


def report_of(comparison: Comparison) -> Report:
    return comparison._report


def _compare_estimates(first: Row, row: Row) -> str:
    faster, slower = sorted((first, row), key=lambda either: either.estimate or 0)
    assert faster.estimate and slower.estimate
    if (ratio := slower.estimate / faster.estimate) <= MIN_RATIO:
        return f"{row.name} and {first.name} are estimated to be about as fast.{_mismatches(first, row)}"
    return f"{faster.name} is estimated to be {units.ratio(ratio)} as fast as {slower.name}.{_mismatches(first, row)}"


def _mismatches(first: Row, row: Row) -> str:
    names = " and ".join(either.name for either in (first, row) if either.matches is False)
    return f" But the result of {names} does not match." if names else ""


def _explain_absences(row: Row) -> list[str]:
    """Returns a sentence for each reason in `row.absent`, such as "no GPU time or energy, since …"."""
    quantities_by_reason: dict[str, list[str]] = {}
    for quantity, reason in row.absent.items():
        quantities_by_reason.setdefault(reason, []).append(quantity)
    sentences = []
    for reason, (*others, last) in quantities_by_reason.items():
        quantities = f"{', '.join(others)} or {last}" if others else last
        sentences.append(f"no {quantities}, since {reason}.")
    return sentences
