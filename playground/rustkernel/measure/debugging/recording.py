"""What `Kernel.debug` returns."""

import math
from typing import Any

import numpy as np

from rustkernel import errors
from rustkernel.display import Displayable
from rustkernel.errors import ArgumentError, Interrupted, KernelFault, Triple
from rustkernel.launch import geometry
from rustkernel.launch.launch import Launch
from rustkernel.measure.debugging import line_values, summary
from rustkernel.measure.debugging.cursor import Cursor
from rustkernel.measure.debugging.runs import DebugLaunch
from rustkernel.measure.debugging.timeline import Timeline
from rustkernel.simulator.observers.last_writes import LastWrite


class Recording(Displayable):
    """Every step that one block of a launch took on the simulator, which `Kernel.debug` returns.

    A notebook shows it as a stepper, which opens at the fault, or else at the first `debug::breakpoint()`. Past 100,000
    steps or 64 MB, only the steps that lead to the end are kept.
    """

    _launch: DebugLaunch
    _recorded: Timeline
    """The steps so far. A long block is recorded to its end only when that is needed."""

    @property
    def _timeline(self) -> Timeline:
        if self._recorded.is_partial:
            with Interrupted.during(f"recording {self._recorded.launch.signature.name}"):
                self._recorded = self._launch.record(self._recorded.block_number)
        return self._recorded

    @property
    def fault(self) -> KernelFault | None:
        """The fault that ended the recording, or None if the block ran to its end."""
        return self._recorded.fault

    @property
    def block(self) -> Triple:
        """The index of the recorded block."""
        return self._recorded.block

    def values(self, name: str, line: int, thread: Any = None, cell: str | None = None) -> Any:
        """Returns a list of a variable's values, after each time that a thread ran a line.

        A reference gives the value that it points to. An array or a slice gives a list, a struct a dict, an enum its
        text such as `"Some(3)"`, and a tile a NumPy array.

        Args:
            name: The variable's name in Rust. If the line declares it, that is the new variable.
            line: The line's number, as in error messages.
            thread: The thread's number in the block, or its index such as `(3, 1)`. By default, the result is a dict of
                the lists of all the threads, by number. A tile block has no threads, so it gives just the one list.
            cell: The name of the cell or file that holds the line. By default it is the first that has such a variable.
        """
        timeline, kernel = self._timeline, self._timeline.launch.signature.name
        _require_name(kernel, name)
        cells = [source.name for source in timeline.artifact.request.cells]
        if cell is not None and cell not in cells:
            raise ArgumentError(f"{kernel} has no cell or file {cell!r}. It has {', '.join(cells)}.")
        if not geometry.is_count(line):
            raise ArgumentError(f"{kernel}: `line` is a line's number, but it got {line!r}.")
        if thread is None and timeline.is_tile:
            thread = 0
        number = None if thread is None else _flat_number(kernel, "thread", thread, timeline.launch.block)
        mask = (1 << timeline.thread_count) - 1 if number is None else 1 << number
        candidates = range(len(cells)) if cell is None else [cells.index(cell)]
        by_thread = line_values.collect(timeline, name, candidates, line, mask)
        if timeline.journal.dropped_steps:
            errors.warn(f"{kernel}: the earliest values may be missing. {timeline.notes[-1]}")
        return by_thread if number is None else by_thread[number]

    def writer(self, name: str, index: Any) -> "Write | None":
        """Returns the last write to an element, by any block of the launch, or None if no thread wrote it.

        Args:
            name: The name of an array parameter, or of one of the recorded block's shared arrays.
            index: The element's flat index in the array that you passed, or a tuple with its index along each axis.
        """
        timeline, kernel = self._timeline, self._timeline.launch.signature.name
        _require_name(kernel, name)
        if not (array := timeline.arrays.get(name)):
            listing = f" It has `{'`, `'.join(timeline.arrays)}`." if timeline.arrays else ""
            raise ArgumentError(f"{kernel} has no array `{name}`.{listing}")
        flat_index = array.flat_index(index)
        found = self._launch.last_write(timeline, name, flat_index)
        return found and _make_write(self._launch, *found, (name, flat_index))

    def __repr__(self) -> str:
        return summary.describe(cursor_of(self))


class Write(Displayable):
    """One thread's write to one element, which `Recording.writer` returns. A notebook shows the stepper at it."""

    line: int | None
    """The line of the write, or None if the compiler gave it none."""
    cell: str | None
    """The name of the cell or file that holds the line."""
    block: Triple
    """The index of the block that wrote the element."""
    thread: Triple | None
    """The index of the thread in its block. None for a tile kernel."""

    _launch: DebugLaunch
    _write: LastWrite
    _element: tuple[str, int]

    def __repr__(self) -> str:
        return summary.describe(cursor_of(self))


def record(launch: Launch, block: Any) -> Recording:
    """Implements `Kernel.debug`."""
    name, recording = launch.signature.name, Recording()
    number = None if block is None or 0 in launch.grid else _flat_number(name, "block", block, launch.grid)
    with Interrupted.during(f"recording {name}"):
        recording._launch = debug_launch = DebugLaunch(launch, is_block_chosen=number is not None)
        recording._recorded = debug_launch.open(number)
    return recording


def cursor_of(shown: Recording | Write, is_live: bool = False) -> Cursor:
    """Returns a new cursor, at the step where the stepper opens. A live one need not wait for the later steps."""
    if isinstance(shown, Recording):
        return Cursor(shown._launch, shown._recorded if is_live else shown._timeline)
    cursor = Cursor(shown._launch, shown._launch.record(shown._write.block))
    cursor.element = shown._element
    cursor.to_write(cursor.timeline, shown._write)
    return cursor


def _make_write(launch: DebugLaunch, timeline: Timeline, write: LastWrite, element: tuple[str, int]) -> Write:
    result = Write()
    result._launch, result._write, result._element = launch, write, element
    # rustc gives no line to the stores that fill an array with one value.
    position = None if write.place else timeline.position_of(write)
    source = write.place or (None if position is None else timeline.statement(position))
    result.line = source.line if source else None
    result.cell = timeline.artifact.request.cells[source.cell].name if source else None
    result.block, result.thread = timeline.block, timeline.thread_index(write.thread)
    return result


def _require_name(kernel: str, name: object) -> None:
    if not isinstance(name, str):
        raise ArgumentError(f'{kernel}: `name` is a Rust name in quotes, as in "out", and not the value itself.')


def _flat_number(kernel: str, noun: str, index: Any, shape: Triple) -> int:
    """Checks the number or the index of a block or a thread."""
    if geometry.is_count(index) and index < math.prod(shape):
        return int(index)
    if isinstance(index, tuple | list) and 0 < len(index) <= 3 and all(map(geometry.is_count, index)):
        padded = (*index, 0, 0)[:3]
        if all(number < side for number, side in zip(padded, shape, strict=True)):
            return int(np.ravel_multi_index(padded, shape, order="F"))
    whole, advice = "block", ""
    if noun == "block":
        whole, advice = "grid", f" The size of a block goes in {kernel}[grid, block]."
    raise ArgumentError(
        f"{kernel}: there is no {noun} {index!r} in a {whole} of {shape}. Pass a number below {math.prod(shape):,}, "
        f"or an index such as (0, 0, 0).{advice}"
    )
