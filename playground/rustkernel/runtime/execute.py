"""Executes launches, and lets a caller watch the launches that some other code makes."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from rustkernel import devices, errors
from rustkernel.devices.base import Device
from rustkernel.errors import KernelFault, ToolchainError
from rustkernel.launch import arrays, pytorch
from rustkernel.launch.launch import Launch
from rustkernel.runtime import default_grid
from rustkernel.runtime.run import Execution, Run, SavedExecution, execution_of, make_run

_MAX_PRINTED_CHARACTERS = 200_000


@dataclasses.dataclass
class Watch:
    """The options for the launches inside a `watching` block, and the record of those launches."""

    keeps_start: bool
    """Each launch keeps a copy of the data that it starts from, and the simulator tracks what it writes."""
    queues: bool
    """Each launch is queued without synchronising, where the device allows it. Use it for launches known to work."""
    executions: dict[Run, Execution] = dataclasses.field(default_factory=dict)
    """With `keeps_start`, each finished launch and its copies, in order."""
    faults: list[tuple[Launch, KernelFault]] = dataclasses.field(default_factory=list)
    """Each launch that raised a fault, with that fault."""

    def execution_of(self, run: Run) -> Execution | SavedExecution:
        """A run's execution, which has its copies if the launch was made inside the block."""
        return self.executions.get(run) or execution_of(run)


_watch = ContextVar[Watch | None]("watch", default=None)


@contextlib.contextmanager
def watching(keeps_start: bool = False, queues: bool = False) -> Iterator[Watch]:
    """Applies a `Watch` to the launches that this thread makes inside the block."""
    token = _watch.set(watch := Watch(keeps_start, queues))
    try:
        yield watch
    finally:
        _watch.reset(token)


def execute(launch: Launch) -> Run:
    """Runs a launch on the device that its configuration chooses."""
    device, watch = devices.for_launch(launch), _watch.get()
    if queued_on := device.try_enqueue(launch, prefers_queueing=watch is not None and watch.queues):
        return make_run(Execution(launch, queued_on))
    is_watched, is_examined = bool(watch and watch.keeps_start), default_grid.needs_examining(launch)
    start = None
    if is_watched or is_examined:
        try:
            start = launch.copy()
            launch.tracks_writes = True
        except MemoryError:
            # A launch that is too large to copy still runs, without the check of its default grid.
            if is_watched:
                raise
    try:
        execution = run_to_end(launch, device, start)
    except KernelFault as fault:
        if watch:
            watch.faults.append((launch, fault))
        raise
    if not start:
        return make_run(execution)
    if is_examined:
        assert execution.outcome
        try:
            default_grid.examine(launch, start, device, execution.outcome)
        except ToolchainError:
            # Examining launches the kernel again. If that loses the worker, the call must leave no trace.
            pairs = zip(launch.writable, start.writable, strict=True)
            launch.copy_back({buffer: arrays.to_host(copy.array) for buffer, copy in pairs})
            raise
    run = make_run(execution.without_copies())
    if watch and is_watched:
        watch.executions[run] = execution
    return run


def run_to_end(launch: Launch, device: Device, start: Launch | None) -> Execution:
    """Waits for a launch, shows what it printed and its warnings, and raises its fault."""
    pytorch.note_written(buffer.source for buffer in launch.written)
    outcome = device.run(launch)
    if (excess := len(outcome.printed) - _MAX_PRINTED_CHARACTERS) > 0:
        printed = (
            f"{outcome.printed[:_MAX_PRINTED_CHARACTERS]}\n… and {excess:,} more characters, which are not shown.\n"
        )
        outcome = dataclasses.replace(outcome, printed=printed)
    if outcome.printed:
        sys.stdout.write(outcome.printed)
    for finding in outcome.warnings:
        errors.warn(f"{launch.signature.name}: {type(finding).__name__}: {finding}")
    if outcome.fault:
        raise outcome.fault
    return Execution(launch, device, outcome, start)
