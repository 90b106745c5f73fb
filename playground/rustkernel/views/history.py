"""Draws a kernel's history: a plot of its versions' figures on one workload, and a diff of each edit."""

import collections
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rustkernel.measure import source_diff, units
from rustkernel.measure.estimation.result import rough_duration
from rustkernel.measure.source_diff import DiffLine
from rustkernel.measure.timing import is_simulated
from rustkernel.measure.versions import History, Measurement, Version
from rustkernel.measure.workload import Workload
from rustkernel.views import figures, markup

_CLASS_BY_SIGN = {"+": "rk-added", "-": "rk-removed", "@": "rk-number", " ": ""}


def html(history: History) -> str:
    sections = []
    for previous, version in history.edits():
        lines = source_diff.diff(previous.cells, version.cells) if previous else source_diff.listing(version.cells)
        content = markup.notes(version.describe_results()) + _diff_html(lines)
        is_latest_edit = previous is not None and version is history.versions[-1]
        sections.append(markup.folded(version.title, content, is_open=is_latest_edit))
    return markup.summary(history.headline) + markup.page(_plot_with_notes(history.versions), *reversed(sections))


def _plot_with_notes(versions: Sequence[Version]) -> str:
    """Plots the workload on which the most versions were measured. In a tie, it takes the most recent workload."""
    latest_by_workload = collections.defaultdict[Workload, dict[int, Measurement]](dict)
    for version in reversed(versions):
        for measurement in reversed(version.measurements):
            latest_by_workload[measurement.workload].setdefault(version.number, measurement)
    if not latest_by_workload:
        return markup.notes(["Nothing has been measured yet. Use --run, or call bench."])
    workload, measurements = max(latest_by_workload.items(), key=lambda item: len(item[1]))

    series = collections.defaultdict[str, dict[int, float]](dict)
    for number, measurement in sorted(measurements.items()):
        for title, value in _plotted_values(measurement).items():
            series[title][number] = value
    nonzero_series = {title: points for title, points in series.items() if any(points.values())}
    wrong_numbers = {version.number for version in versions if version.failure(workload)}
    notes = [f"The plot shows only the figures for {workload}, on {workload.device}."]
    if unmeasured := [str(version.number) for version in versions if version.number not in measurements]:
        notes.append(f"Not measured on that workload: version {', '.join(unmeasured)}.")
    return _plot(nonzero_series, wrong_numbers) + markup.notes(notes)


def _plotted_values(measurement: Measurement) -> dict[str, float]:
    timing, values = measurement.timing, dict[str, float]()
    if timing.estimate:
        values[f"estimate for an {timing.estimate.gpu}"] = timing.estimate.seconds
    if counts := timing.counts:
        values["sectors"] = counts.sectors
        values["bank conflicts"] = counts.bank_conflicts
        values["instructions"] = counts.instructions
    elif not is_simulated(timing):
        values["time"] = timing.median
    if measurement.registers:
        values["registers per thread"] = measurement.registers
    return values


def _plot(series: dict[str, dict[int, float]], wrong_numbers: set[int]) -> str:
    """Plots each series against the version number. A wrong version is drawn as a cross that the line skips."""
    if not series:
        return ""
    figure, all_axes = figures.new(2.2, 1, len(series))
    cross: dict[str, Any] = {"linestyle": "", "marker": "X", "color": figures.RED}
    for axes, (title, points) in zip(all_axes, series.items(), strict=True):
        right = {number: value for number, value in points.items() if number not in wrong_numbers}
        wrong = {number: value for number, value in points.items() if number in wrong_numbers}
        is_estimate = title.startswith("estimate")
        style = "--" if is_estimate else "-"
        axes.plot(list(right), list(right.values()), linestyle=style, marker="o", markersize=4, color=figures.BLUE)
        axes.plot(list(wrong), list(wrong.values()), **cross)
        top = max(points.values())
        axes.set(xlim=(min(points) - 0.5, max(points) + 0.5), ylim=(-0.06 * top, 1.15 * top))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if title == "time":
            axes.yaxis.set_major_formatter(lambda seconds, _: units.duration(seconds) if seconds else "0")
        elif is_estimate:
            axes.yaxis.set_major_formatter(lambda seconds, _: rough_duration(seconds) if seconds > 0 else "0")
        figures.label(axes, title, "version")
    if any(wrong_numbers & points.keys() for points in series.values()):
        figures.legend(figure, [Line2D([], [], label="wrong", **cross)])
    return markup.image(figures.png(figure), "versions")


def _diff_html(lines: Iterable[DiffLine]) -> str:
    rows = (
        f'<span class="{_CLASS_BY_SIGN[line.sign]}">{line.number or "":>4} {escape(line.sign + line.text)}</span>\n'
        for line in lines
    )
    return f'<pre class="rk-code">{"".join(rows)}</pre>'
