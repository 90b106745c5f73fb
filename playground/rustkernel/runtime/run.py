"""What a call of a kernel returns. This is only data: executing, checking and timing are functions elsewhere."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rustkernel import devices, display
from rustkernel.devices.base import Device, Outcome
from rustkernel.launch import arrays
from rustkernel.launch.launch import Launch
from rustkernel.runtime.variant import Variant, variant_of
from rustkernel.runtime.verdict import Verdict


@dataclass(frozen=True, slots=True, eq=False)
class Execution:
    """A launch, the device that ran or queued it, and its outcome."""

    launch: Launch
    device: Device
    outcome: Outcome | None = None
    """The outcome, or None for a launch that was queued on a stream."""
    start: Launch | None = None
    """The same launch on copies of the data that it started from, if those were kept."""
    verdict: Verdict | None = None
    """The result of checking the outputs, if they were checked."""

    @property
    def kernel_name(self) -> str:
        return self.launch.signature.name

    @property
    def device_name(self) -> str:
        return self.device.name

    @property
    def has_finished(self) -> bool:
        return self.outcome is not None

    @property
    def printed(self) -> str:
        return self.outcome.printed if self.outcome else ""

    @property
    def outputs(self) -> dict[str, Any]:
        """The outputs as the caller passed them."""
        return {buffer.parameter.name: buffer.source for buffer in self.launch.written}

    @property
    def arrays(self) -> dict[str, Any]:
        """The outputs as NumPy or CuPy arrays."""
        return {buffer.parameter.name: buffer.view for buffer in self.launch.written}

    @property
    def headline(self) -> str:
        verb = "ran" if self.outcome else "was queued"
        return f"{self.kernel_name} {verb} on {self.device.title(self.launch)}, compiled by {self.launch.artifact}"

    @property
    def variant(self) -> Variant:
        return variant_of(self.launch)

    def without_copies(self) -> "Execution":
        """The execution without the starting copies and written masks, which only a check needs and which are large."""
        outcome = self.outcome and dataclasses.replace(self.outcome, written_masks=None)
        return dataclasses.replace(self, outcome=outcome, start=None)


@dataclass(frozen=True, eq=False)
class SavedExecution:
    """An `Execution` as a pickle holds it, which opens with no GPU and no compiler."""

    kernel_name: str
    device_name: str
    has_finished: bool
    printed: str
    arrays: dict[str, Any]
    headline: str
    variant: Variant
    verdict: Verdict | None
    figures: dict[str, str]
    """The panel's figures, by their labels."""

    @property
    def outputs(self) -> dict[str, Any]:
        return dict(self.arrays)


class Run(display.Displayable):
    """One launch of a kernel, as a call or `Kernel.check` returns it. A notebook shows it as a panel."""

    _execution: Execution | SavedExecution

    @property
    def device(self) -> str:
        """The name of the device that ran the kernel: "gpu", "isolated", "remote" or "sim"."""
        return self._execution.device_name

    @property
    def printed(self) -> str:
        """The text that the kernel printed. A launch on a stream prints at `rk.synchronize()` instead."""
        return self._execution.printed

    @property
    def outputs(self) -> dict[str, Any]:
        """The arrays that the kernel may have written, by parameter name."""
        return self._execution.outputs

    def __repr__(self) -> str:
        return summary(self._execution)

    def __reduce__(self) -> tuple[Any, ...]:
        return make_run, (_saved(self._execution),)


class _QueuedCaller(Protocol):
    """The part of `ConfiguredKernel` that a `FastRun` needs. Importing that class would make a cycle."""

    def queued_execution(self, args: Sequence[Any]) -> Execution: ...


class FastRun(Run):
    """The run of a fast launch. Its `Execution` is worked out only if something asks for it."""

    call: tuple[_QueuedCaller, Sequence[Any]]
    """The kernel that was called, and the arguments."""

    def __getattr__(self, name: str) -> Any:
        if name != "_execution":
            raise AttributeError(name)
        kernel, args = self.call
        self._execution = kernel.queued_execution(args)
        return self._execution


def make_run(execution: Execution | SavedExecution) -> Run:
    """Wraps an execution in the public class."""
    run = Run()
    run._execution = execution
    return run


def execution_of(run: Run) -> Execution | SavedExecution:
    """The execution behind a run, for the layers above."""
    return run._execution


def summary(execution: Execution | SavedExecution, history_note: str = "") -> str:
    """A run as plain text. `history_note` says how it compares with an earlier version of the kernel."""
    scalars = (f"{name} = {value}" for name, value in small_outputs(execution, most=1).items())
    verdict = execution.verdict.text if execution.verdict else ""
    return "\n".join(filter(None, [execution.headline, verdict, history_note, *scalars]))


def small_outputs(execution: Execution | SavedExecution, most: int) -> dict[str, str]:
    """The values, as text, of each output that has at most `most` elements."""
    outputs = execution.arrays if execution.has_finished else {}
    return {name: arrays.as_text(arrays.to_host(array)) for name, array in outputs.items() if 0 < array.size <= most}


def _saved(execution: Execution | SavedExecution) -> SavedExecution:
    if isinstance(execution, SavedExecution):
        return execution
    if not execution.has_finished:
        devices.synchronize()
    return SavedExecution(
        execution.kernel_name,
        execution.device_name,
        execution.has_finished,
        execution.printed,
        {name: arrays.to_host(array) for name, array in execution.arrays.items()},
        execution.headline,
        execution.variant,
        execution.verdict,
        display.call(display.FIGURES, execution),
    )
