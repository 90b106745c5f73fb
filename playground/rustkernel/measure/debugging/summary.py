"""Words for where a cursor is. The stepper and the plain-text form both use them."""

from typing import Any, NamedTuple

import numpy as np

from rustkernel.measure.debugging import values
from rustkernel.measure.debugging.cursor import Cursor
from rustkernel.measure.debugging.timeline import Timeline
from rustkernel.model.artifact import describe_line
from rustkernel.simulator.observers.journal import Frame

MOST_ELEMENTS = 32
"""How many elements of an array variable are shown."""


class Row(NamedTuple):
    """A variable, in the thread that a cursor follows."""

    name: str
    number: int
    type: str
    value: Any
    target: str
    """The element that a reference points at, if any."""

    @property
    def text(self) -> str:
        if isinstance(self.value, np.ndarray) and self.value.size > 8:
            numbers = self.value.astype(float) if self.value.dtype.kind == "V" else self.value
            low, high = values.short(np.fmin.reduce(numbers, None)), values.short(np.fmax.reduce(numbers, None))
            nans = " and NaN" if low != "NaN" and np.isnan(numbers).any() else ""
            return (f"all {low}" if low == high and not nans else f"{low} to {high}") + nans
        is_argument = isinstance(self.value, values.Elements) and self.value.length > MOST_ELEMENTS
        return values.text(self.value, 16 if is_argument else 64)


def headline(timeline: Timeline) -> str:
    block = f"{'tile block' if timeline.is_tile else 'block'} {timeline.block}"
    name, version = timeline.launch.signature.name, timeline.artifact.version
    return f"{name}: {block} recorded on the simulator, compiled by {version}"


def thread_name(timeline: Timeline, thread: int) -> str:
    """Gives a thread's index too, if its block has more than one axis."""
    index, (_, height, depth) = timeline.thread_index(thread), timeline.launch.block
    if index is None:
        return "The tile block"
    return f"Thread {thread}" + (f" {index[: 3 if depth > 1 else 2]}" if height * depth > 1 else "")


def location(cursor: Cursor) -> str:
    """Returns a sentence that says where the thread is, and how many others are there."""
    timeline, position = cursor.timeline, cursor.shown_position
    subject = thread_name(timeline, cursor.thread)
    if position is None:
        return f"{subject} has no recorded step."
    step, statement, cells = timeline.steps[position], timeline.statement(position), timeline.artifact.request.cells
    line = describe_line(cells, statement.cell, statement.line)
    if cursor.is_at_end:
        has_finished = statement.kind == "return" and not step.frame.caller
        return f"{subject} has finished." if has_finished else f"{subject} had reached {line} when the launch stopped."
    action = f"return at {line}" if statement.kind == "return" else f"run {line}"
    calls, frame = [], step.frame
    while frame.caller and frame.call is not None:
        call, name = timeline.table.statements[frame.call], timeline.table.functions[frame.function]
        callee = "a closure" if name == "closure" else f"`{name}`"
        calls.append(f", in {callee} called from {describe_line(cells, call.cell, call.line)}")
        frame = frame.caller
    count, total = step.threads.bit_count(), timeline.thread_count
    company = f" So are {count - 1:,} of the other {total - 1:,} threads."
    if count in (1, total):
        company = (
            "" if total == 1 else " No other thread is here." if count == 1 else f" All {total:,} threads are here."
        )
    elif count == 2:
        company = " So is one other thread."
    return f"{subject} is about to {action}{''.join(calls[:3])}.{company}"


def fault(timeline: Timeline) -> str:
    """Returns a sentence about the fault, or nothing if there was none."""
    if not (error := timeline.fault):
        return ""
    cells, place = timeline.artifact.request.cells, error.place
    where = f" on {describe_line(cells, place.cell, place.line)}" if place else ""
    return f"{type(error).__name__}{where}: {error.message.rstrip('.')}."


def rows(cursor: Cursor) -> list[Row]:
    """Reads the variables in scope. This moves the journal to the cursor."""
    timeline, position = cursor.timeline, cursor.shown_position
    timeline.journal.seek(cursor.position)
    if position is None:
        return []
    frame, scope = timeline.steps[position].frame, timeline.in_scope(timeline.scopes(position)[cursor.thread])
    # A tile kernel's tensors and partitions have no value to show.
    return [
        _row(timeline, frame, name, number, cursor.thread)
        for name, number in scope.items()
        if frame.slots.get(number) is not None
    ]


def describe(cursor: Cursor) -> str:
    """Returns the stepper as plain text."""
    timeline, position = cursor.timeline, cursor.shown_position
    lines = [headline(timeline), fault(timeline), *timeline.notes, cursor.message, location(cursor)]
    if position is not None:
        statement = timeline.statement(position)
        source = timeline.artifact.request.cells[statement.cell].text.split("\n")[statement.line - 1]
        lines.append(f"{statement.line:>4} | {source.strip()}")
    lines += [f"{row.name}: {row.type} = {row.text}{row.target and f' (at {row.target})'}" for row in rows(cursor)]
    return "\n".join(filter(None, lines))


def _row(timeline: Timeline, frame: Frame, name: str, number: int, thread: int) -> Row:
    (value,) = timeline.read(frame, number, [thread], MOST_ELEMENTS)
    target = timeline.target(frame, number, thread)
    is_named = not target or isinstance(value, values.Pointer) or (target[0].name, target[1]) == (name, 0)
    label = target[0].label(target[1]) if target and not is_named else ""
    return Row(name, number, timeline.type_name(frame, number), value, label)
