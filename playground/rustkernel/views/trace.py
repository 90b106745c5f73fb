"""A trace: which thread touched which element, step by step, and what each line costs."""

import math
from collections.abc import Set
from typing import TYPE_CHECKING, Any

import ipywidgets
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rustkernel.views import figures, live, markup

if TYPE_CHECKING:
    from rustkernel.measure.trace import Step, Trace

_MOST_ARRAYS, _MOST_POINTS = 6, 30_000
KINDS = {"read": figures.BLUE, "write": figures.ORANGE, "atomic": figures.PURPLE}
_COLUMNS = ("line", "", "reads", "writes", "atomics", "sectors", "bank conflicts", "split warps")


def bundle(trace: "Trace") -> dict[str, Any]:
    facts = {"32-byte sectors": f"{trace.sectors:,}", "bank conflicts": f"{trace.bank_conflicts:,}"}
    text, is_right = "\n".join([*trace._findings(), *trace._remarks()]), False if trace.faults else None
    summary = markup.summary(trace._headline(), text, is_right, facts, mark="✗" * bool(trace.faults))
    below = markup.page(markup.notes(trace._notes()), _table(trace))
    drawing = _Drawing(trace)
    if not drawing.steps:
        return live.bundle([summary, below], summary + below)
    shown = ipywidgets.HTML(whole := drawing.at(0))
    slider = ipywidgets.IntSlider(0, 0, len(drawing.steps), description="step", layout={"width": f"{markup.WIDTH}px"})
    slider.observe(lambda change: setattr(shown, "value", drawing.at(change.new)), "value")
    return live.bundle([summary, slider, shown, below], summary + whole + below)


def legend_keys(kinds: Set[str], has_race: bool) -> list[Line2D]:
    keys = [Line2D([], [], ls="", marker="s", ms=5, color=KINDS[kind], label=kind) for kind in KINDS if kind in kinds]
    return keys + [Line2D([], [], marker="o", mfc="none", color=figures.RED, label="race")] * has_race


class _Drawing:
    def __init__(self, trace: "Trace") -> None:
        self.steps, self._marks, self._who = trace._steps(), trace._race_marks(), trace._actor()
        names = [*(mark.array for mark in self._marks), *(part.array for step in self.steps for part in step.parts)]
        self._arrays = {name: trace._log.arrays[name] for name in list(dict.fromkeys(names))[:_MOST_ARRAYS]}

    def at(self, number: int) -> str:
        """Step 0 is the whole launch."""
        columns = min(len(self._arrays), 2 if len(self._arrays) == 4 else 3)
        rows = math.ceil(len(self._arrays) / columns)
        figure, grid = figures.new(0.4 + 2.2 * rows, rows, columns)
        for position, axes in enumerate(grid):
            axes.set_visible(position < len(self._arrays))
        for position, (axes, name) in enumerate(zip(grid, self._arrays, strict=False)):
            self._draw(axes, name, self.steps[number - 1] if number else None)
            space, length = self._arrays[name]
            figures.label(axes, f"{name}  ({length:,}, {space})", "element", self._who * (position % columns == 0))
        used = {part.kind for step in self.steps for part in step.parts}
        figures.legend(figure, legend_keys(used, bool(self._marks)))
        caption = markup.notes(["Every step at once."])
        if number:
            step = self.steps[number - 1]
            barriers = f", after {step.barriers} barrier{'s' * (step.barriers > 1)}" * bool(step.barriers)
            caption = f'<div class="rk-note">Line {step.line}{barriers}: {markup.code(step.source)}</div>'
        return markup.page(caption, markup.image(figures.png(figure), "accesses"))

    def _draw(self, axes: Axes, name: str, current: "Step | None") -> None:
        """The other steps stay as a faint ground, which also keeps the axes still."""
        parts = [(step, part) for step in self.steps for part in step.parts if part.array == name]
        size = float(np.clip(150 / (1 + max((part.threads.max() for _, part in parts), default=0)), 1.6, 7))
        layers = [(figures.INK, 0.15, 1.0, [part for _, part in parts])] if current else []
        for kind, colour in KINDS.items():
            chosen = [part for step, part in parts if part.kind == kind and current in (None, step)]
            # A write is drawn smaller, so that a read of the same element still shows round it.
            layers.append((colour, 1.0, 1.3 if kind == "read" else 0.9, chosen))
        for colour, opacity, scale, chosen in layers:
            if chosen:
                points = np.unique(np.concatenate([part.threads << 40 | part.indices for part in chosen]))
                points = points[:: math.ceil(len(points) / _MOST_POINTS)]
                axes.plot(points & 2**40 - 1, points >> 40, "s", ms=size * scale, mew=0, color=colour, alpha=opacity)
        for mark in self._marks:
            if mark.array == name:
                axes.plot(
                    [mark.index] * 2, mark.threads, "o-", ms=10, lw=1, mfc="none", color=figures.RED, clip_on=False
                )
        axes.invert_yaxis()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))


def _table(trace: "Trace") -> str:
    rows = []
    for line in trace.lines:
        counts = line.reads, line.writes, line.atomics, line.sectors, line.bank_conflicts
        split = f"{line.divergent_branches:,} of {line.branches:,}" * bool(line.branches)
        source = markup.code(line.source if len(line.source) <= 44 else line.source[:43] + "…")
        if split or any(counts):
            rows.append([str(line.line or "?"), source, *(f"{count:,}" * bool(count) for count in counts), split])
    used = [at for at in range(len(_COLUMNS)) if at < 2 or any(row[at] for row in rows)]
    return markup.table([_COLUMNS[at] for at in used], ([row[at] for at in used] for row in rows), left=(1,))
