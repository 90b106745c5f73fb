"""Draws a comparison as a table, with a bar chart for each quantity that was measured."""

from collections.abc import Callable
from typing import Any

from rustkernel.measure import units
from rustkernel.measure.comparison import Comparison, Report, report_of
from rustkernel.measure.estimation.result import rough_duration
from rustkernel.views import figures, markup

_MAX_CHARTS = 4


def html(comparison: Comparison) -> str:
    report = report_of(comparison)
    headline = f"Comparing {', '.join(row.name for row in report.rows)}"
    text = "\n".join(report.conclusions())
    if any(row.matches is False for row in report.rows):
        summary = markup.summary(headline, text, is_right=False, mark="✗")
    else:
        summary = markup.summary(headline, text)
    table = markup.table(*report.table(), left=(0, 1))
    return summary + markup.page(table, _charts(report), markup.notes(report.footnotes()))


def _charts(report: Report) -> str:
    charts: list[tuple[str, list[Any], Callable[[Any], str]]] = []
    for key, title, formatter in (
        (report.ranked_by, report.ranking_label, units.duration),
        ("estimate", "estimated time", rough_duration),
        ("peak_bytes", "peak memory", units.size),
        ("joules", "energy per call", units.energy),
        ("sectors", "sectors", units.count),
        ("abs_error", "largest error", units.error),
    ):
        values = [getattr(row, key) for row in report.rows]
        if any(values) and len(charts) < _MAX_CHARTS:
            charts.append((title, values, formatter))
    if not charts:
        return ""
    names = [f"✗ {row.name}" if row.matches is False else row.name for row in report.rows]
    figure, all_axes = figures.new(0.55 + 0.28 * len(names), 1, len(charts))
    for axes, (title, values, format_value) in zip(all_axes, charts, strict=True):
        figures.bars(axes, title, names, values, format_value, shows_names=axes is all_axes[0])
        if format_value is rough_duration:
            for bar in axes.patches:
                bar.set(hatch="///", edgecolor="white")
    return markup.image(figures.png(figure), "comparison")
