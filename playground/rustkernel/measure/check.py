"""Checks a launch: runs it on copies, judges its outputs, and records the outcome in the kernel's history."""

import dataclasses
import re
from typing import TypeVar

from rustkernel import devices
from rustkernel.errors import Interrupted, KernelFault, KernelTimeout, mismatch
from rustkernel.launch.launch import Launch
from rustkernel.measure import history, verdicts
from rustkernel.measure.expectation import Expectation
from rustkernel.runtime import coverage, default_grid
from rustkernel.runtime.execute import run_to_end
from rustkernel.runtime.run import Execution, SavedExecution
from rustkernel.runtime.verdict import ErrorMap, Verdict

Map = ErrorMap
"""Released pickles look for `Map`, and for `Verdict`, in this module."""


_AnyExecution = TypeVar("_AnyExecution", bound=Execution | SavedExecution)


def check_launch(launch: Launch, expectation: Expectation | None, is_recorded: bool = True) -> Execution:
    """Runs a launch on copies of its arrays, and raises `Mismatch` if the outputs are not the expected ones.

    With no expectation, only faults and a default grid that is too small are errors.
    `is_recorded` says whether to add the outcome to the kernel's history.
    """
    with Interrupted.during(f"checking {launch.signature.name}"):
        device, copy = devices.for_launch(launch), launch.copy(tracks_writes=True)
        try:
            with device.restoring_statics(launch):
                execution = run_to_end(copy, device, launch)
        except KernelFault as fault:
            if expectation and is_recorded:
                record_fault(launch, fault)
            raise
        if expectation:
            execution = with_verdict(execution, expectation, is_recorded)
            raise_if_wrong(execution, draws_errors=True)
        elif default_grid.needs_examining(copy):
            assert execution.outcome
            default_grid.examine(copy, launch, device, execution.outcome)
        return execution.without_copies()


def with_verdict(execution: _AnyExecution, expectation: Expectation, is_recorded: bool = True) -> _AnyExecution:
    """Judges the outputs of a finished launch, and returns a copy of the execution that holds the verdict."""
    if isinstance(execution, Execution):
        verdict = _judge_execution(execution, expectation)
        if is_recorded:
            history.record_check(execution.launch, "" if verdict.is_right else _first_sentence(verdict.text))
    else:
        verdict = verdicts.judge(execution.kernel_name, execution.arrays, expectation)
    return dataclasses.replace(execution, verdict=verdict)


def raise_if_wrong(execution: Execution | SavedExecution, draws_errors: bool) -> None:
    """Raises `Mismatch` if the execution failed its check. With `draws_errors`, a notebook shows the error maps too."""
    if (verdict := execution.verdict) and not verdict.is_right:
        advice = f"\n{verdicts.debug_line(verdict, execution.launch)}" if isinstance(execution, Execution) else ""
        raise mismatch(f"{execution.kernel_name}: {verdict.text}{advice}", verdict if draws_errors else None)


def find_coverage(execution: Execution) -> coverage.Coverage:
    """Finds the elements of its outputs that a launch never wrote."""
    written_masks = execution.outcome.written_masks if execution.outcome else None
    return coverage.find(execution.launch, execution.start, execution.device, written_masks)


def record_fault(launch: Launch, fault: KernelFault) -> None:
    """Adds a fault to the kernel's history as a failed check."""
    # A kernel that runs out of time may only be slow.
    if not isinstance(fault, KernelTimeout):
        history.record_check(launch, f"{type(fault).__name__}: {_first_sentence(fault.message)}")


def _judge_execution(execution: Execution, expectation: Expectation) -> Verdict:
    launch = execution.launch
    # An execution that has a verdict has had its coverage checked already.
    written = None if expectation.partial or execution.verdict else find_coverage(execution)
    verdict = verdicts.judge(execution.kernel_name, execution.arrays, expectation.for_launch(launch), written)
    if written and written.unwritten and not verdict.is_right and default_grid.is_a_guess(launch):
        hint = f"The default grid {launch.grid} may be too small for this kernel. {default_grid.advice(launch)}"
        return dataclasses.replace(verdict, text=f"{verdict.text} {hint}")
    return verdict


def _first_sentence(text: str) -> str:
    return re.split(r"\.(?:\s|$)|\n", text, maxsplit=1)[0] + "."
