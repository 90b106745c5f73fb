"""The steps of one block and the changes that they made, which can be undone and redone to reach any step."""

import bisect
import collections
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rustkernel.simulator.regions import Array, Region

MOST_STEPS = 100_000
MOST_BYTES = 64 << 20
# What Python itself takes for each of these, with the headers of their arrays.
_STEP_BYTES, _CHANGE_BYTES = 200, 400


@dataclass(eq=False, slots=True)
class Frame:
    """A call of one of the user's functions. Calls from the same place share one."""

    function: int
    caller: "Frame | None"
    call: int | None
    """The statement that made the call."""
    depth: int
    slots: dict[int, Any] = field(default_factory=dict)
    """By variable: the address of its stack slot in a SIMT kernel, or its current value in a tile kernel."""


@dataclass(eq=False, slots=True)
class Step:
    """Some threads are about to run a statement together."""

    statement: int
    frame: Frame
    threads: int
    """A mask, in which bit `n` stands for thread `n` of the block."""
    changes_before: int
    has_barrier: bool = False
    has_breakpoint: bool = False


@dataclass(eq=False, slots=True)
class Change:
    """A write to some cells of memory, or to a tile kernel's variable.

    It holds whichever contents are not in place: the old ones until it is undone, and then the new ones.
    """

    target: Any
    key: Any
    other: Any
    region: Region | None = None
    """The array that was written, unless the write was to a variable."""
    threads: Array = None
    """For a write to an array, the thread that wrote each cell. A thread of another block is negative."""
    place: Any = None

    def swap(self) -> None:
        current = self.target[self.key]
        # A slice is a view of the cells that are about to change.
        current = current.copy() if isinstance(self.key, slice) else current
        self.target[self.key], self.other = self.other, current

    @property
    def size(self) -> int:
        if isinstance(self.key, slice):
            return _CHANGE_BYTES + int(self.other.nbytes)
        parts = (self.key, self.threads, *(self.other if isinstance(self.other, tuple) else (self.other,)))
        return _CHANGE_BYTES + sum(part.nbytes for part in parts if isinstance(part, np.ndarray))


class Journal:
    """Keeps the latest steps that fit within `MOST_STEPS` and `MOST_BYTES`. It starts at the end of the last step."""

    def __init__(self) -> None:
        self._steps: collections.deque[Step] = collections.deque()
        self._changes: collections.deque[Change] = collections.deque()
        self._bytes = self._dropped_changes = 0
        self.dropped_steps = 0
        self.steps: list[Step] = []
        """The steps that were kept. `close` fills this in, and so it does `changes`."""
        self.changes: list[Change] = []
        self._applied = 0

    @property
    def step_count(self) -> int:
        """How many steps have begun, including those that were dropped."""
        return self.dropped_steps + len(self._steps) + len(self.steps)

    def add_step(self, statement: int, frame: Frame, threads: int) -> Step:
        self._steps.append(step := Step(statement, frame, threads, self._dropped_changes + len(self._changes)))
        self._bytes += _STEP_BYTES + threads.bit_length() // 7
        self._trim()
        return step

    def add_change(self, change: Change) -> None:
        """Adds a write that is about to be made."""
        self._changes.append(change)
        self._bytes += change.size
        self._trim()

    def close(self) -> None:
        """Ends the recording. From here on, steps and changes are counted from the first that was kept."""
        self.steps, self.changes = list(self._steps), list(self._changes)
        self._steps.clear()
        self._changes.clear()
        for step in self.steps:
            step.changes_before = max(step.changes_before - self._dropped_changes, 0)
        self._applied = len(self.changes)

    def changes_before(self, position: int) -> int:
        """The number of changes that come before a step. The position after the last step is the end."""
        return self.steps[position].changes_before if position < len(self.steps) else len(self.changes)

    def steps_before(self, change: int) -> int:
        """The number of steps that had begun when a change was made."""
        return bisect.bisect_right(self.steps, change, key=lambda step: step.changes_before)

    def seek(self, position: int) -> None:
        """Puts memory and variables as they were before a step."""
        wanted = self.changes_before(position)
        while self._applied > wanted:
            self._applied -= 1
            self.changes[self._applied].swap()
        while self._applied < wanted:
            self.changes[self._applied].swap()
            self._applied += 1

    def _trim(self) -> None:
        steps, changes = self._steps, self._changes
        while self._bytes > MOST_BYTES or len(steps) > MOST_STEPS:
            if len(steps) > 1 and steps[0].changes_before <= self._dropped_changes:
                self._bytes -= _STEP_BYTES + steps.popleft().threads.bit_length() // 7
                self.dropped_steps += 1
                first_needed = steps[0].changes_before
            elif changes:
                # One statement alone has made too many changes, so it is shown from part of the way through.
                first_needed = self._dropped_changes + 1
            else:
                return
            while self._dropped_changes < first_needed:
                self._bytes -= changes.popleft().size
                self._dropped_changes += 1
