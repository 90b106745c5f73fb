"""A kernel's history as plain data: its versions, and the checks and measurements of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rustkernel.display import Displayable
from rustkernel.measure import source_diff, units
from rustkernel.measure.estimation import result
from rustkernel.measure.timing import Timing, is_simulated
from rustkernel.measure.workload import Workload
from rustkernel.model.artifact import Cell

_WRONG = "✗ wrong"


@dataclass(frozen=True)
class Measurement:
    """One benchmark of a version."""

    workload: Workload
    timing: Timing
    registers: int | None

    @property
    def summary(self) -> str:
        """The time on a GPU or the counts on the simulator, followed by the register count and any estimate."""
        timing = self.timing
        figure = timing.counts or ("not counted" if is_simulated(timing) else units.duration(timing.median))
        text = f"{figure}, {self.registers} registers" if self.registers else str(figure)
        return f"{text} ({result.summary(timing.estimate)})" if timing.estimate else text


@dataclass(frozen=True)
class Version:
    """One version of a kernel's source. It is immutable, so a view may read it while another thread records."""

    number: int
    cells: tuple[Cell, ...]
    compiler: str
    digest: str
    """A hash of the source and its PTX that ignores comments and whitespace."""
    measurements: tuple[Measurement, ...] = ()
    dropped_measurements: int = 0
    """How many of the earliest measurements are no longer kept."""
    checks: dict[Workload, str] = field(default_factory=dict)
    """For each workload, why its latest check failed. The text is empty if that check passed."""

    def failure(self, workload: Workload | None = None) -> str:
        """Returns why this version is known to be wrong, or an empty string.

        If another check passed on the same arguments, the launch settings were at fault and not the code. The failure
        then counts only for a `workload` that has those settings.
        """
        passed_arguments = {checked.arguments for checked, reason in self.checks.items() if not reason}
        for checked, reason in reversed(self.checks.items()):
            has_same_settings = workload is not None and workload.configuration == checked.configuration
            if reason and (checked.arguments not in passed_arguments or has_same_settings):
                return _describe_failed_check(checked, reason)
        return ""

    @property
    def title(self) -> str:
        """The version's number and compiler, and the outcome of its checks."""
        if self.failure():
            state = _WRONG
        elif any(self.checks.values()):
            state = "right with some launch settings only"
        else:
            state = "passed its checks" if self.checks else "not checked"
        return f"version {self.number}, by {self.compiler}: {state}"

    def describe_results(self) -> list[str]:
        """Returns a line for each failed check and each measurement. Every line names its workload."""
        lines = [_describe_failed_check(workload, reason) for workload, reason in self.checks.items() if reason]
        if self.dropped_measurements:
            lines.append(f"The first {self.dropped_measurements:,} measurements are no longer kept.")
        for measurement in self.measurements:
            workload = measurement.workload
            line = f"{measurement.summary}, for {workload}, on {workload.device}"
            lines.append(f"{_WRONG}: {line}" if self.failure(workload) else line)
        if not self.measurements:
            lines.append("not measured")
        return lines


@dataclass(frozen=True, eq=False)
class History(Displayable):
    """The versions of one kernel, oldest first, as `%rustkernel history` shows them."""

    kernel_name: str
    versions: Sequence[Version]

    @property
    def headline(self) -> str:
        count = len(self.versions)
        return f"{self.kernel_name}: {count} {'versions' if count > 1 else 'version'}"

    def edits(self) -> Iterator[tuple[Version | None, Version]]:
        """Yields each version's predecessor, or None for the first, together with the version."""
        return zip([None, *self.versions], self.versions, strict=False)

    def __repr__(self) -> str:
        lines = [self.headline]
        for previous, version in self.edits():
            lines += [version.title, *(f"  {result}" for result in version.describe_results())]
            if previous:
                lines += [line.sign + line.text for line in source_diff.diff(previous.cells, version.cells)]
        return "\n".join(lines)


def _describe_failed_check(workload: Workload, reason: str) -> str:
    return f"It failed a check on {workload}: {reason}"
