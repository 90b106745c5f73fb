"""Shows a sweep as a heat map of its first two settings, and a table of every configuration."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.patches import Rectangle

from rustkernel.measure import units
from rustkernel.measure.estimation.result import rough_duration
from rustkernel.measure.tuning.sweep import Sweep, describe
from rustkernel.measure.tuning.trial import Trial
from rustkernel.views import figures, markup

_MAX_LABELS = 10
_MAX_TABLE_ROWS = 300
# The colours span at least this range of log cost, so that differences of a few percent do not look large.
_MIN_LOG_RANGE = 0.2


def html(sweep: Sweep) -> str:
    """The sweep's findings, its heat map and its table."""
    headline, findings, trials, winners = describe(sweep)
    summary = markup.summary(headline, "\n".join(findings), None if winners else False, mark="")
    if not trials:
        return summary
    return summary + markup.page(_heat_map(trials, winners) if winners else "", _table(trials))


def _table(trials: Sequence[Trial]) -> str:
    """Lists the best trials first."""
    shown = sorted(trials, key=lambda trial: trial.cost)[:_MAX_TABLE_ROWS]
    names = list(shown[0].settings)
    columns = [*names, "result", ""]
    rows = [[*map(str, trial.settings.values()), trial.figure, trial.reason] for trial in shown]
    if any(trial.worker for trial in shown):
        columns.append("worker")
        for row, trial in zip(rows, shown, strict=True):
            row.append(trial.worker or "")
    return markup.table(columns, rows, left=range(len(names), len(columns)))


def _independent_settings(trials: Sequence[Trial]) -> list[str]:
    """The settings that vary on their own. One that follows from those before it is left out."""

    def count_combinations(names: Sequence[str]) -> int:
        return len({tuple(_value(trial, name) for name in names) for trial in trials})

    independent: list[str] = []
    for name in trials[0].settings:
        if count_combinations([*independent, name]) > count_combinations(independent):
            independent.append(name)
    return independent


def _value(trial: Trial, name: str) -> str:
    """A setting's value as a label. The name of an axis that has no setting is "", and so is its one label."""
    return str(trial.settings.get(name, ""))


def _heat_map(trials: Sequence[Trial], winners: Sequence[Trial]) -> str:
    """Each cell shows the best trial over the other settings. The winners are outlined."""
    settings = _independent_settings(trials)
    x_setting, y_setting = [*settings, "", ""][:2]
    columns = list(dict.fromkeys(_value(trial, x_setting) for trial in trials))
    rows = list(dict.fromkeys(_value(trial, y_setting) for trial in trials))
    cells: dict[tuple[int, int], Trial] = {}
    for trial in sorted(trials, key=lambda trial: trial.cost):
        cells.setdefault((rows.index(_value(trial, y_setting)), columns.index(_value(trial, x_setting))), trial)

    cost_index, title = _shown_cost(trials, winners[0])
    heat = np.full((len(rows), len(columns)), np.nan)
    for cell, trial in cells.items():
        if trial.is_ok:
            heat[cell] = np.log(max(trial.cost[cost_index], 1e-12))
    heat = (heat - np.nanmin(heat)) / max(np.nanmax(heat) - np.nanmin(heat), _MIN_LOG_RANGE)

    figure, (axes,) = figures.new(min(0.85 + 0.38 * len(rows), 6))
    axes.imshow(heat, cmap="YlGnBu", vmin=-0.1, vmax=1.1, aspect="auto")
    has_room_for_text = len(columns) <= _MAX_LABELS and len(rows) <= 2 * _MAX_LABELS
    for (row, column), trial in cells.items():
        if has_room_for_text:
            text, colour = _cell_text(trial, cost_index, heat[row, column])
            axes.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)
        if any(trial is winner for winner in winners):
            corner = column - 0.5, row - 0.5
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, ec=figures.ORANGE, lw=2.5, clip_on=False, zorder=5))
    for axis, labels in ((axes.xaxis, columns), (axes.yaxis, rows)):
        step = math.ceil(len(labels) / _MAX_LABELS)
        axis.set_ticks(range(0, len(labels), step), labels[::step], parse_math=False)
    axes.yaxis.set_visible(bool(y_setting))
    if hidden_settings := settings[2:]:
        title += f", with the best {', '.join(hidden_settings)} for each cell"
    figures.label(axes, title, x_setting, y_setting)
    return markup.image(figures.png(figure), "heat map")


def _shown_cost(trials: Sequence[Trial], winner: Trial) -> tuple[int, str]:
    """The index in `Trial.cost` of the figure that decided the sweep, and that figure's name."""
    if not winner.counts:
        return 0, "time"
    costs = [trial.cost for trial in trials if trial.is_ok]
    if (
        winner.estimate
        and all(trial.estimate for trial in trials if trial.is_ok)
        and len({cost[0] for cost in costs}) > 1
    ):
        return 0, f"estimated time on an {winner.estimate.gpu}"
    return (1, "sectors and bank conflicts") if len({cost[1] for cost in costs}) > 1 else (2, "instructions")


def _cell_text(trial: Trial, cost_index: int, heat: float) -> tuple[str, str]:
    """A cell's text, and a colour that can be read on the cell."""
    if not trial.is_ok:
        return trial.status, figures.INK
    cost = trial.cost[cost_index]
    text = f"{cost:,}" if cost_index else rough_duration(cost) if trial.counts else units.duration(cost)
    return text, "white" if heat > 0.5 else "black"
