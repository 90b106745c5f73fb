"""A place in a recording, and the moves that a stepper's controls make."""

import bisect
import copy
from collections.abc import Callable

import numpy as np

from rustkernel.errors import DataRace
from rustkernel.measure.debugging import values
from rustkernel.measure.debugging.runs import DebugLaunch
from rustkernel.measure.debugging.timeline import Cause, Timeline
from rustkernel.model.artifact import describe_line
from rustkernel.simulator.observers.journal import Step
from rustkernel.simulator.observers.last_writes import LastWrite


class Cursor:
    """Follows one thread. It is always at one of that thread's steps, or at the end of the recording."""

    def __init__(self, launch: DebugLaunch, timeline: Timeline) -> None:
        """Starts at the fault, or else at the first breakpoint, or else at the first step."""
        self._launch, self.timeline = launch, timeline
        self.position, self.thread = 0, 0
        self.message = ""
        """What the last move has to say, if anything."""
        self.element: tuple[str, int] | None = None
        """The array and the flat index that the user last asked about."""
        stop = next((position for position, step in enumerate(timeline.steps) if step.has_breakpoint), 0)
        if timeline.causes:
            self._go_to_cause(timeline.causes[-1])
        elif timeline.steps:
            self._go_to_any_thread(stop)

    @property
    def positions(self) -> list[int]:
        """The positions that the thread can be at."""
        return [*self.timeline.positions(self.thread), len(self.timeline.steps)]

    @property
    def is_at_end(self) -> bool:
        return self.position == len(self.timeline.steps)

    @property
    def shown_position(self) -> int | None:
        """The step whose line and variables are shown. At the end it is the thread's last, if the thread has any."""
        return next(reversed(self.timeline.positions(self.thread)), None) if self.is_at_end else self.position

    def previous(self) -> "Cursor":
        """Returns a cursor at the thread's step before this one in the same function, or in its caller."""
        earlier = copy.copy(self)
        earlier.step(-1, 0)
        return earlier

    def to_start(self) -> None:
        self.position = self.positions[0]

    def to_end(self) -> None:
        self._record_the_rest()
        self.position = len(self.timeline.steps)

    def to_step(self, number: int) -> None:
        """Moves to one of the thread's `positions`."""
        if (position := self.positions[number]) == len(self.timeline.steps):
            self.to_end()
        else:
            self.position = position

    def step(self, direction: int, depth_change: float = float("inf")) -> None:
        """Moves to the thread's next or previous step that is at most `depth_change` calls deeper than this one."""
        shown = self.shown_position
        deepest = (0 if shown is None else self.timeline.steps[shown].frame.depth) + depth_change
        if not self._search(direction, lambda step: step.frame.depth <= deepest):
            self.to_end() if direction > 0 else self.to_start()

    def to_barrier(self) -> None:
        if not self._search(1, lambda step: step.has_barrier):
            self.message = "This thread comes to no further barrier."

    def to_breakpoint(self) -> None:
        self._run_to(lambda step: step.has_breakpoint, "a breakpoint")

    def to_line(self, cell: int, line: int) -> None:
        statements = self.timeline.table.statements
        covering = {number: found.line for number, found in enumerate(statements) if found.covers(cell, line)}
        wanted = {number for number, start in covering.items() if start == max(covering.values())}
        self._run_to(lambda step: step.statement in wanted, self._describe_line(cell, line))

    def to_fault(self) -> None:
        """Moves to the fault. If the cursor is at one access of a race, it moves to the other."""
        if causes := self.timeline.causes:
            self._go_to_cause(causes[0] if (self.position, self.thread) == causes[-1][:2] else causes[-1])
        else:
            self.to_end()

    def to_thread(self, thread: int) -> None:
        """Follows another thread, from this step if it takes part in it, and otherwise from its nearest."""
        if not self.timeline.positions(thread):
            self._record_the_rest()
        self.thread, positions = thread, self.timeline.positions(thread)
        index = bisect.bisect_left(positions, self.position)
        if not self.is_at_end and positions[index : index + 1] != [self.position]:
            missed = self.timeline.statement(self.position)
            self.position = positions[min(index, len(positions) - 1)] if positions else len(self.timeline.steps)
            where = self._describe_line(missed.cell, missed.line)
            self.message = f"This thread was not among those at {where}. This is its nearest step."

    def to_writer(self, name: str, flat_index: int) -> None:
        """Moves to the write that gave an element the value that it has here, or else to the launch's last."""
        array = self.timeline.arrays[name]
        self.element = name, flat_index
        if write := self.timeline.write_before(self.position, array, flat_index):
            self.to_write(self.timeline, write)
            return
        self._record_the_rest()
        if found := self._launch.last_write(self.timeline, name, flat_index):
            self.to_write(*found)
        else:
            self.message = f"No thread wrote `{array.label(flat_index)}`."

    def to_write(self, timeline: Timeline, write: LastWrite) -> None:
        """Moves to a write of `element`."""
        assert self.element
        self.timeline, self.thread = timeline, write.thread
        array, position = timeline.arrays[self.element[0]], timeline.position_of(write)
        label = array.label(self.element[1])
        if position is None:
            self.to_start()
            where = f" on {self._describe_line(write.place.cell, write.place.line)}" if write.place else ""
            self.message = f"This thread wrote `{label}`{where}, in a step that the recording does not hold."
        else:
            timeline.journal.seek(write.step - timeline.journal.dropped_steps)
            value = values.text(array.read(np.array(array.offsets(self.element[1]))))
            self.position, self.message = position, f"This step writes `{label}`, which becomes {value}."

    def _search(self, direction: int, is_wanted: Callable[[Step], bool]) -> bool:
        """Moves to the thread's nearest wanted step in one direction, and returns whether it has one."""
        positions = self.timeline.positions(self.thread)
        if direction > 0:
            candidates = positions[bisect.bisect_right(positions, self.position) :]
        else:
            candidates = positions[: bisect.bisect_left(positions, self.position)][::-1]
        found = next((position for position in candidates if is_wanted(self.timeline.steps[position])), None)
        if found is None and direction > 0 and self.timeline.is_partial:
            self._record_the_rest()
            return self._search(direction, is_wanted)
        self.position = self.position if found is None else found
        return found is not None

    def _record_the_rest(self) -> None:
        if self.timeline.is_partial:
            self.timeline = self._launch.record(self.timeline.block_number)
            self.position = max(self.position - self.timeline.journal.dropped_steps, self.positions[0])

    def _run_to(self, is_wanted: Callable[[Step], bool], goal: str) -> None:
        """Moves to the thread's next wanted step. Failing that, it starts again, and then tries the other threads."""
        if self._search(1, is_wanted):
            return
        steps = self.timeline.steps
        if own := [position for position in self.timeline.positions(self.thread) if is_wanted(steps[position])]:
            self.position, self.message = own[0], f"This thread does not come to {goal} again. This is its first time."
        elif (other := next((position for position, step in enumerate(steps) if is_wanted(step)), None)) is not None:
            self.message = f"Thread {self.thread} never comes to {goal}, but this one does."
            self._go_to_any_thread(other)
        else:
            self.message = f"No thread of this block comes to {goal}."

    def _go_to_cause(self, cause: Cause) -> None:
        timeline, fault = self.timeline, self.timeline.fault
        self.position, self.thread, own = cause
        if not own or not isinstance(fault, DataRace):
            return
        other = fault.accesses[own is fault.accesses[0]]
        if (array := timeline.arrays.get(own.array)) and array.region.element_size:
            self.element = array.name, int(array.flat_indices(np.array(own.index * array.region.element_size)))
        actor = f"block {other.block}" if other.block != own.block else f"thread {timeline.thread_number(other.thread)}"
        where = f" on {self._describe_line(other.place.cell, other.place.line)}" if other.place else ""
        self.message = f"The element is {own.verb} here, and {other.verb} by {actor}{where}."

    def _go_to_any_thread(self, position: int) -> None:
        self.position, self.thread = position, self.timeline.threads(self.timeline.steps[position].threads)[0]

    def _describe_line(self, cell: int, line: int) -> str:
        return describe_line(self.timeline.artifact.request.cells, cell, line)
