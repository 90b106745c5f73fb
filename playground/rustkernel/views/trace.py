"""Draws a trace: which thread touched which element, step by step, and what each line costs."""

import math
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

import ipywidgets
import numpy as np
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rustkernel.launch.kinds import KernelKind
from rustkernel.measure.trace import Trace, TraceDetails, details_of
from rustkernel.simulator.observers.access_log import Chunk, Line
from rustkernel.views import banks, figures, live, markup

KINDS = {"read": figures.BLUE, "write": figures.ORANGE, "atomic": figures.PURPLE}
"""The colour of each kind of access."""

_MOST_ARRAYS, _MOST_POINTS = 6, 30_000
_COLUMNS = ("line", "source", "reads", "writes", "atomics", "sectors", "bank conflicts", "FLOP", "split warps")


class _Rows(NamedTuple):
    """What the rows of a picture stand for."""

    noun: str
    block_noun: str
    most: int


_ROWS = {KernelKind.SIMT: _Rows("thread", "block", 256), KernelKind.TILE: _Rows("tile block", "tile block", 16)}


@dataclass(frozen=True, eq=False)
class _Step:
    """The accesses that one line made between two barriers."""

    line: Line
    barriers: int
    chunks: list[Chunk]


def html(trace: Trace) -> str:
    details = details_of(trace)
    facts = {"32-byte sectors": f"{trace.sectors:,}", "bank conflicts": f"{trace.bank_conflicts:,}"}
    if trace.matrix_flops:
        facts["tensor-core FLOP"] = f"{trace.matrix_flops:,}"
    is_right, mark = (False, "✗") if trace.faults else (None, "")
    summary = markup.summary(details.headline, "\n".join(details.findings()), is_right, facts, mark=mark)
    picture = _AccessPicture(details)
    accesses = markup.notes([picture.caption()]) + picture.image(None) if picture.steps else ""
    conflicts = banks.html(details.bank_patterns(), details.describe)
    # The picture that explains the verdict comes first.
    pictures = [conflicts, accesses] if trace.bank_conflicts and not trace.faults else [accesses, conflicts]
    return summary + markup.page(*pictures, _table(details), markup.notes(details.notes()))


def show_stepper(trace: Trace) -> None:
    """Shows a slider that draws one step at a time. It needs a live Jupyter kernel, so it is separate from the HTML."""
    picture = _AccessPicture(details_of(trace))
    if not picture.steps:
        return
    slider = ipywidgets.IntSlider(0, 0, len(picture.steps), **live.slider_options("step", ["step"]))
    shown = ipywidgets.HTML(picture.step_html(0))
    slider.observe(lambda change: setattr(shown, "value", picture.step_html(change.new)), "value")
    display(live.bundle(live.container(ipywidgets.VBox([slider, shown]))), raw=True)


def legend_keys(kinds: Set[str], has_race: bool) -> list[Line2D]:
    keys = [Line2D([], [], ls="", marker="s", ms=5, color=KINDS[kind], label=kind) for kind in KINDS if kind in kinds]
    if has_race:
        keys.append(Line2D([], [], marker="o", mfc="none", color=figures.RED, label="race"))
    return keys


class _AccessPicture:
    """A plot for each array, with a point wherever a thread of the first blocks touched an element."""

    def __init__(self, details: TraceDetails) -> None:
        self._details, self._races = details, details.race_marks()
        self._rows = _ROWS[KernelKind.of_artifact(details.artifact)]
        log, threads_per_block = details.log, math.prod(details.block)
        # The later blocks of a sample are scattered over the grid, so only the leading ones are drawn.
        leading_blocks = int(np.count_nonzero(log.numbers == np.arange(len(log.numbers))))
        self._block_count = min(max(self._rows.most // threads_per_block, 1), leading_blocks, log.kept_blocks)
        steps: dict[tuple[int, Line], _Step] = {}
        for chunk in filter(None, (chunk.below(self._block_count * threads_per_block) for chunk in log.chunks)):
            barriers = int(chunk.barriers[0])
            steps.setdefault((barriers, chunk.line), _Step(chunk.line, barriers, [])).chunks.append(chunk)
        self.steps = sorted(steps.values(), key=lambda step: step.barriers)
        names = [*(race.array for race in self._races), *(chunk.array for step in self.steps for chunk in step.chunks)]
        # A race may also be on the registers of a wgmma, which have no picture.
        self._names = [name for name in dict.fromkeys(names) if name in log.arrays]
        self._arrays = {name: log.arrays[name] for name in self._names[:_MOST_ARRAYS]}

    def caption(self) -> str:
        """Says how much of the launch the picture holds."""
        drawn, total, noun = self._block_count, self._details.log.blocks, self._rows.block_noun
        text = f"The elements that each {self._rows.noun} touches."
        if drawn < total:
            blocks, verb = (noun, "is") if drawn == 1 else (f"{drawn} {noun}s", "are")
            text += f" Only the first {blocks} of {total:,} {verb} drawn; the counts are for the whole grid."
        if omitted := self._names[_MOST_ARRAYS:]:
            text += f" There is no room for {', '.join(omitted)}."
        return text

    def step_html(self, number: int) -> str:
        """Returns the caption and the picture of one step. Steps count from 1, and 0 gives only a prompt."""
        if not number:
            return markup.page(markup.notes(["Move the slider to see each line's accesses in turn."]))
        step = self.steps[number - 1]
        title = f"Step {number}: {self._details.describe(step.line)}"
        if step.barriers:
            title += f", after {step.barriers} {'barrier' if step.barriers == 1 else 'barriers'}"
        source = markup.code(self._details.source(step.line))
        return markup.page(markup.fill("trace_step.html", title=markup.prose(title), source=source), self.image(step))

    def image(self, current: _Step | None) -> str:
        """Returns the picture of one step, or of all the steps at once if `current` is None."""
        columns = min(len(self._arrays), 2 if len(self._arrays) == 4 else 3)
        rows = math.ceil(len(self._arrays) / columns)
        figure, grid = figures.new(0.4 + 2.2 * rows, rows, columns)
        for position, axes in enumerate(grid):
            axes.set_visible(position < len(self._arrays))
        for position, (axes, name) in enumerate(zip(grid, self._arrays, strict=False)):
            self._draw_array(axes, name, current)
            (space, length), row_label = self._arrays[name], "" if position % columns else self._rows.noun
            figures.label(axes, f"{name}  ({length:,}, {space})", "element", row_label)
        kinds = {chunk.kind for step in self.steps for chunk in step.chunks}
        figures.legend(figure, legend_keys(kinds, bool(self._races)))
        return markup.image(figures.png(figure), "accesses")

    def _draw_array(self, axes: Axes, name: str, current: _Step | None) -> None:
        chunks = [(step, chunk) for step in self.steps for chunk in step.chunks if chunk.array == name]
        size = float(np.clip(150 / (1 + max((chunk.threads.max() for _, chunk in chunks), default=0)), 1.6, 7))
        # The other steps remain as a faint background, which also keeps the axes from moving.
        layers = [(figures.INK, 0.15, 1.0, [chunk for _, chunk in chunks])] if current else []
        for kind, colour in KINDS.items():
            chosen = [chunk for step, chunk in chunks if chunk.kind == kind and current in (None, step)]
            # A write is drawn smaller, so that a read of the same element still shows around it.
            layers.append((colour, 1.0, 1.3 if kind == "read" else 0.9, chosen))
        for colour, opacity, scale, chosen in layers:
            if chosen:
                points = np.unique(np.concatenate([chunk.threads << 40 | chunk.indices for chunk in chosen]))
                points = points[:: math.ceil(len(points) / _MOST_POINTS)]
                axes.plot(points & 2**40 - 1, points >> 40, "s", ms=size * scale, mew=0, color=colour, alpha=opacity)
        for race in self._races:
            if race.array == name:
                axes.plot(
                    [race.index] * 2, race.threads, "o-", ms=10, lw=1, mfc="none", color=figures.RED, clip_on=False
                )
        axes.invert_yaxis()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))


def _table(details: TraceDetails) -> str:
    """Returns the table of costs. It leaves out the lines and the columns that would be empty."""
    rows, root = [], details.artifact.request.cells[0]
    own_cell = None if root.is_file else root.name
    for line in details.lines:
        counts = line.reads, line.writes, line.atomics, line.sectors, line.bank_conflicts, line.matrix_flops
        splits = f"{line.divergent_branches:,} of {line.branches:,}" if line.branches else ""
        label = "?" if not line.line else str(line.line) if line.cell == own_cell else f"{line.cell}:{line.line}"
        if splits or any(counts):
            rows.append([label, markup.code(line.source), *(f"{count:,}" if count else "" for count in counts), splits])
    shown = [column for column in range(len(_COLUMNS)) if column < 2 or any(row[column] for row in rows)]
    headings = [_COLUMNS[column] for column in shown]
    return markup.table(headings, ([row[column] for column in shown] for row in rows), left=(1,))
