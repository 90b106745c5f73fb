"""One recorded block: its steps, and its variables and arrays at any of them.

A *position* is the index of a step, and stands for the moment before that step's statement runs. The position after the
last step is the end of the recording.
"""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rustkernel.errors import BarrierDivergence, DataRace, KernelFault, Place, RaceAccess, Triple
from rustkernel.launch.launch import Launch
from rustkernel.measure.debugging import memory_arrays
from rustkernel.measure.debugging.memory_arrays import MemoryArray
from rustkernel.measure.debugging.values import UNREADABLE, Reader
from rustkernel.model.artifact import Artifact
from rustkernel.model.debug_table import Statement
from rustkernel.simulator.observers import journal
from rustkernel.simulator.observers.journal import Frame
from rustkernel.simulator.observers.last_writes import LastWrite, LastWrites
from rustkernel.simulator.observers.recorder import Recorder
from rustkernel.simulator.regions import Array, Region

_UNSIGNED_ANNOTATION = re.compile(r"(Tile\s*<\s*)?u\d+\b")
_RUST_NAMES = {"float": "f", "int": "i", "uint": "u", "bfloat": "bf"}


class Cause(NamedTuple):
    position: int
    thread: int
    access: RaceAccess | None


class Timeline:
    def __init__(
        self,
        launch: Launch,
        artifact: Artifact,
        block: int,
        recorder: Recorder,
        writes: LastWrites,
        fault: KernelFault | None,
        notes: Sequence[str],
    ) -> None:
        assert artifact.debug_table
        self.launch, self.artifact, self.table = launch, artifact, artifact.debug_table
        self.block_number, self.block = block, unravel(block, launch.grid)
        self.journal, self.steps, self.writes, self.fault = recorder.journal, recorder.journal.steps, writes, fault
        self.thread_count, self.is_tile = math.prod(launch.block), artifact.tile is not None
        self._memory, self._row = recorder.memory, recorder.row or 0
        self._reader = Reader(self.table.types, self._memory, self._row, self.thread_count)
        self.arrays = memory_arrays.find(
            launch, self._memory, self._row, self.table, dict(self._dynamic_shared_types())
        )
        self.is_partial = recorder.is_partial
        """Whether the timeline has only the block's first steps."""
        self.notes = list(notes)
        if self.is_partial:
            self.notes.append(f"The first {len(self.steps):,} steps are recorded. Going past them records the rest.")
        if dropped := self.journal.dropped_steps:
            self.notes.append(
                f"A recording is limited to {journal.MOST_STEPS:,} steps and {journal.MOST_BYTES >> 20} MB. The last "
                f"{len(self.steps):,} steps are kept, and the {dropped:,} earlier ones were dropped."
            )
        self.positions = functools.lru_cache(maxsize=8)(self._positions)
        """Returns the positions of one thread's steps."""
        self.written_elements = functools.cache(self._written_elements)
        """Returns the flat indices of the elements of an array that the block writes."""

    @functools.cached_property
    def has_barrier(self) -> bool:
        return self.is_partial or any(step.has_barrier for step in self.steps)

    @functools.cached_property
    def has_breakpoint(self) -> bool:
        return any(step.has_breakpoint for step in self.steps)

    def statement(self, position: int) -> Statement:
        return self.table.statements[self.steps[position].statement]

    def threads(self, mask: int) -> list[int]:
        """Lists the threads of a step's mask."""
        data = np.frombuffer(mask.to_bytes(-(-self.thread_count // 8), "little"), np.uint8)
        return list(np.flatnonzero(np.unpackbits(data, bitorder="little")).tolist())

    def thread_index(self, thread: int) -> Triple | None:
        return None if self.is_tile else unravel(thread, self.launch.block)

    def thread_number(self, index: Triple | None) -> int:
        return int(np.ravel_multi_index(index, self.launch.block, order="F")) if index else 0

    def scopes(self, position: int) -> dict[int, Statement]:
        """Returns, for each thread of a step, the statement whose variables it has there.

        At the end of a function that is the thread's last statement, since the end itself has only the parameters.
        """
        step, statement = self.steps[position], self.statement(position)
        found, pending = dict.fromkeys(self.threads(step.threads), statement), step.threads
        for earlier in range(position - 1, -1, -1) if statement.kind == "return" else ():
            if self.steps[earlier].frame is step.frame and (mask := self.steps[earlier].threads & pending):
                found |= dict.fromkeys(self.threads(mask), self.statement(earlier))
                if not (pending := pending & ~mask):
                    break
        return found

    def in_scope(self, statement: Statement) -> dict[str, int]:
        """Returns the variable that each name stands for, before a statement."""
        return {self.table.variables[number].name: number for number in statement.visible}

    def read(self, frame: Frame, number: int, threads: Sequence[int], limit: int | None = None) -> list[Any]:
        """Returns a variable's value in each of some threads, at the position that the journal is at."""
        variable, slot = self.table.variables[number], frame.slots.get(number)
        if slot is None:
            return [UNREADABLE] * len(threads)
        if not self.is_tile:
            return self._reader.variable(variable, slot, threads, limit)
        if isinstance(slot, tuple):
            return [tuple(_tile_value(part, "") for part in slot)]
        return [_tile_value(slot, variable.annotation)]

    def type_name(self, frame: Frame, number: int) -> str:
        variable = self.table.variables[number]
        if variable.type is not None:
            return self.table.types[variable.type].name
        slot = frame.slots.get(number)
        if isinstance(slot, tuple):
            return f"({', '.join(_tile_type(part, '') for part in slot)})"
        return variable.annotation if slot is None else _tile_type(slot, variable.annotation)

    def target(self, frame: Frame, number: int, thread: int) -> tuple[MemoryArray, int] | None:
        """Returns the array and the flat index that a reference or a slice points at."""
        slot = None if self.is_tile else frame.slots.get(number)
        found = None if slot is None else self._reader.target(self.table.variables[number], slot, thread)
        if not found or not (array := self.arrays.get(found[0].name)) or not 0 <= found[1] < array.region.size:
            return None
        return array, int(array.flat_indices(np.array(found[1])))

    def last_visit(self, thread: int, place: Place | None, before: int) -> int | None:
        """Returns a thread's last step before a position that is at this place, or else its last step of all."""
        earlier = [position for position in self.positions(thread) if position < before]
        covering = (step for step in reversed(earlier) if place and self._holds(self.statement(step), place))
        return next(covering, earlier[-1] if earlier else None)

    def position_of(self, write: LastWrite) -> int | None:
        """Returns the step that made a write, or None if that step was dropped."""
        return self.last_visit(write.thread, write.place, write.step - self.journal.dropped_steps)

    def write_before(self, position: int, array: MemoryArray, flat_index: int) -> LastWrite | None:
        """Returns the block's last write to an element before a position."""
        start = array.region.lead + int(array.offsets(flat_index))
        for number in reversed(range(self.journal.changes_before(position))):
            if (change := self.journal.changes[number]).region is array.region:
                size, row_bytes = change.target.itemsize, array.region.data.shape[1]
                offsets = change.key * size - array.row * row_bytes
                is_hit = (offsets + size > start) & (offsets < start + array.dtype.itemsize) & (change.threads >= 0)
                if is_hit.any():
                    steps = self.journal.steps_before(number) + self.journal.dropped_steps
                    return LastWrite(self.block_number, int(change.threads[is_hit][-1]), change.place, steps)
        return None

    @functools.cached_property
    def causes(self) -> list[Cause]:
        """Where the fault is. A race has a cause for each of its accesses that the recording holds."""
        fault, sites = self.fault, list[tuple[Triple | None, Place | None, RaceAccess | None]]()
        if isinstance(fault, DataRace):
            sites = [(access.thread, access.place, access) for access in fault.accesses if access.block == self.block]
        elif fault and fault.block == self.block:
            # A thread that has skipped a barrier is not at that barrier. Any other may have run a helper since.
            sites = [(fault.thread, None if isinstance(fault, BarrierDivergence) else fault.place, None)]
        causes = []
        for index, place, access in sites:
            position = self.last_visit(thread := self.thread_number(index), place, len(self.steps))
            if position is not None and not (access and place and not self._holds(self.statement(position), place)):
                causes.append(Cause(position, thread, access))
        return causes

    def _positions(self, thread: int) -> list[int]:
        return [position for position, step in enumerate(self.steps) if step.threads >> thread & 1]

    def _written_elements(self, name: str) -> Array:
        array = self.arrays[name]
        return array.flat_indices(self.writes.offsets_written_by(array.region, self.block_number))

    @staticmethod
    def _holds(statement: Statement, place: Place) -> bool:
        starts_before = (statement.line, statement.column) <= (place.line, place.column or statement.column)
        return statement.kind != "return" and statement.covers(place.cell, place.line) and starts_before

    def _dynamic_shared_types(self) -> Iterator[tuple[Region, int]]:
        if self.is_tile or not self.launch.shared_bytes:
            return
        for frame, mask in {step.frame: step.threads for step in self.steps}.items():
            for number, slot in reversed(frame.slots.items()):
                found = self._reader.target(self.table.variables[number], slot, mask.bit_length() - 1)
                if found and found[0].is_dynamic_shared and found[1] == 0:
                    yield found[0], found[2]


def unravel(number: int, shape: Triple) -> Triple:
    x, y, z = map(int, np.unravel_index(number, shape, order="F"))
    return x, y, z


def _with_sign(value: Any, annotation: str) -> Any:
    """Tile IR's integers have no sign, so only the source can say that one is unsigned."""
    is_unsigned = value.dtype.kind == "i" and _UNSIGNED_ANNOTATION.match(annotation)
    return value.view(f"u{value.itemsize}") if is_unsigned else value


def _tile_value(value: Any, annotation: str) -> Any:
    value = _with_sign(value, annotation)
    return value.copy() if value.ndim else value.item()


def _tile_type(value: Any, annotation: str) -> str:
    dtype = _with_sign(value, annotation).dtype
    element = re.sub("^[a-z]+", lambda word: _RUST_NAMES.get(word[0], word[0]), dtype.name)
    if value.dtype == np.uint64:
        element = "pointer"
    return f"Tile<{element}, {list(value.shape)}>" if value.ndim else element
