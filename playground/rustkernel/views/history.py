"""A kernel's versions: a plot of their figures, and what each edit changed."""

import collections
import difflib
import itertools
from collections.abc import Sequence
from html import escape
from typing import Any

from matplotlib.ticker import MaxNLocator

from rustkernel.measure import units
from rustkernel.measure.history import Version
from rustkernel.views import figures, markup

_CHANGES = {"+": "rk-added", "-": "rk-removed", "@": "rk-number"}


class History:
    def __init__(self, name: str, versions: Sequence[Version]) -> None:
        self._headline, self._versions = f"{name}: {len(versions)} version{'s' * (len(versions) > 1)}", list(versions)

    def __repr__(self) -> str:
        diffs = ["", *("\n".join(_diff(*pair)) for pair in itertools.pairwise(self._versions))]
        parts = (part for version, diff in zip(self._versions, diffs, strict=True) for part in (_title(version), diff))
        return "\n".join([self._headline, *filter(None, parts)])

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        edits: list[str] = []
        for old, new in reversed(list(itertools.pairwise(self._versions))):
            lines = (f'<span class="{_CHANGES.get(line[0], "")}">{escape(line)}</span>\n' for line in _diff(old, new))
            edits.append(markup.folded(_title(new), f'<pre class="rk-code">{"".join(lines)}</pre>', is_open=not edits))
        first = markup.folded(_title(self._versions[0]), markup.listing(self._versions[0].source))
        return {
            "text/plain": repr(self),
            "text/html": markup.summary(self._headline) + markup.page(self._plot(), *edits, first),
        }

    def _plot(self) -> str:
        series: dict[str, dict[int, float]] = collections.defaultdict(dict)
        for one in self._versions:
            if one.timing and one.timing.counts:
                series["sectors"][one.number] = one.timing.counts.sectors
                series["bank conflicts"][one.number] = one.timing.counts.bank_conflicts
                series["instructions"][one.number] = one.timing.counts.instructions
            elif one.timing and one.timing.device != "sim":
                series["time"][one.number] = one.timing.median
            if one.registers:
                series["registers a thread"][one.number] = one.registers
        if not (series := {title: points for title, points in series.items() if any(points.values())}):
            return markup.notes(["Nothing has been measured yet. Use --run, or call bench."])
        figure, grid = figures.new(2.0, 1, len(series))
        for axes, (title, points) in zip(grid, series.items(), strict=True):
            axes.plot(list(points), list(points.values()), marker="o", markersize=4)
            axes.set_ylim(0, 1.15 * max(points.values()) or 1)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            if title == "time":
                axes.yaxis.set_major_formatter(lambda seconds, _: units.duration(seconds) if seconds else "0")
            figures.label(axes, title, "version")
        return markup.image(figures.png(figure), "versions")


def _title(version: Version) -> str:
    timing = version.timing
    figure = timing and (timing.counts or (timing.device != "sim" and units.duration(timing.median)))
    registers = f", {version.registers} registers" if version.registers else ""
    return f"version {version.number}, by {version.compiler}: {figure or 'not measured'}{registers}"


def _diff(old: Version, new: Version) -> list[str]:
    return list(difflib.unified_diff(old.source.split("\n"), new.source.split("\n"), lineterm="", n=2))[2:]
