"""Collects what a run's panel shows: its time or its counts, its resources, and the change since the last version."""

from dataclasses import dataclass

from rustkernel.devices.base import SIMULATOR
from rustkernel.display import Displayable
from rustkernel.measure import bench, counts, history, units
from rustkernel.measure.estimation import estimate
from rustkernel.measure.timing import Timing, TimingDetails, make_timing
from rustkernel.measure.timing import figures as timing_figures
from rustkernel.runtime.run import Execution, SavedExecution, small_outputs, summary

_MAX_LISTED_ELEMENTS = 8
"""The panel lists the values of any output that has no more elements than this."""


@dataclass(frozen=True, eq=False)
class Panel(Displayable):
    """An execution together with its measurements, as a cell with `--run` displays it."""

    execution: Execution | SavedExecution
    timing: Timing | None = None
    """A benchmark of the launch, which is steadier than the time of a single run."""
    history_note: str = ""
    """How the timing compares with an earlier version's, or why this version is known to be wrong."""

    def __repr__(self) -> str:
        return summary(self.execution, self.history_note)


def measure(execution: Execution | SavedExecution) -> Panel:
    """Benchmarks a finished launch for its panel, and adds the timing to the kernel's history.

    That needs copies of the data that the launch started from. Without them, the panel has no timing.
    """
    if not (isinstance(execution, Execution) and execution.start and execution.outcome):
        return Panel(execution)
    launch, device = execution.launch, execution.device
    timing = bench.quick_timing(execution.start, device) if device.measures_speed else _simulator_timing(execution)
    history_note = history.record_timing(launch, timing, device.registers(launch))
    if not execution.verdict and (failure := history.known_failure(launch)):
        history_note = f"✗ This code is wrong. {failure}"
    return Panel(execution.without_copies(), timing, history_note)


def figures(execution: Execution | SavedExecution, timing: Timing | None = None) -> dict[str, str]:
    """Formats the panel's figures, by their labels. With no `timing`, the figures are those of the single launch."""
    if isinstance(execution, SavedExecution):
        return execution.figures
    launch, outcome, device = execution.launch, execution.outcome, execution.device
    by_label = {f"the output {name}": text for name, text in small_outputs(execution, _MAX_LISTED_ELEMENTS).items()}
    if timing:
        by_label |= timing_figures(timing)
    elif outcome and device.measures_speed:
        by_label["time of this launch, by CUDA events"] = units.duration(outcome.seconds)
        by_label["bandwidth"] = units.bandwidth(bench.traffic(launch) / outcome.seconds if outcome.seconds else 0)
    elif outcome:
        by_label |= timing_figures(_simulator_timing(execution))
    if registers := device.registers(launch):
        by_label["registers per thread"] = str(registers)
    grid_label = "tile blocks" if launch.artifact.tile else f"blocks of {_format_shape(launch.block)} threads"
    by_label[grid_label] = _format_shape(launch.grid)
    return by_label


def _simulator_timing(execution: Execution) -> Timing:
    """Pairs the time that a simulated launch took with its counts and its estimate, which each run a sample."""
    assert execution.outcome
    seconds = execution.outcome.seconds
    start = execution.start or execution.launch
    launch_counts = counts.collect_after_run(start, seconds)
    details = TimingDetails(estimate=estimate.attempt(start, is_quick=True) if launch_counts else None)
    return make_timing((seconds,), SIMULATOR.name, None, launch_counts, details)


def _format_shape(extents: tuple[int, ...]) -> str:
    """Formats a grid or a block without its trailing axes of 1, as in "32 × 8"."""
    rank = max((axis + 1 for axis, extent in enumerate(extents) if extent != 1), default=1)
    return " × ".join(f"{extent:,}" for extent in extents[:rank])
