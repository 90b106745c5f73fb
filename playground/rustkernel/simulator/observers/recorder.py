"""Follows the markers of a build for the debugger, and fills a journal with what one block does."""

import re
from typing import Any

import numpy as np

from rustkernel.errors import RaceAccess
from rustkernel.model.artifact import Artifact
from rustkernel.simulator.events import AccessEvent, BatchEvent, InstructionEvent, LaunchEvent, Observer
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.monitor import Halt
from rustkernel.simulator.observers.journal import Change, Frame, Journal
from rustkernel.simulator.regions import Array, Region

_CELL_TYPES = {size: np.dtype(f"u{size}" if size <= 8 else f"V{size}") for size in (1, 2, 4, 8, 16)}


class Recorder(Observer):
    """Records one block, and ends the launch once that block's batch has run, so that memory stays as it left it.

    The subclasses read the markers of each kind of code.
    """

    def __init__(self, artifact: Artifact, block: int, most_steps: int | None = None) -> None:
        """With `most_steps`, the launch ends after that many steps."""
        assert artifact.debug_table
        self._most_steps = most_steps
        self._table, self._cells, self._block = artifact.debug_table, artifact.request.cells, block
        table = self._table
        positions = {statement.position: None for statement in table.statements}
        numbers = {position: number for number, position in enumerate(positions)}
        self._position_numbers = [numbers[statement.position] for statement in table.statements]

    def watches(self, region: Region) -> bool:
        return region.writable and (region.is_user_memory or region.space == "local")

    def on_launch(self, event: LaunchEvent) -> None:
        self.journal = Journal()
        self.memory: Memory = event.memory
        """All that the block can address."""
        self.row: int | None = None
        """The block's position in its batch, which selects its copies of shared and local memory."""
        self.reads_global_atomics = False
        """Whether the block has seen values that depend on which other blocks have run."""
        self.is_partial = False
        """Whether `most_steps` has ended the launch."""
        self._count = count = event.threads_per_block
        self._frames: dict[object, Frame] = {}
        self._frame_of, self._step_of = np.full(count, None), np.full(count, None)
        self._position_of = np.full(count, -1)
        self._calling_steps: dict[Frame, Array] = {}

    def on_batch(self, event: BatchEvent) -> None:
        if self.row is not None:
            raise Halt
        if (rows := np.flatnonzero(event.blocks == self._block)).size:
            self.row, self._is_alone = int(rows[0]), len(event.blocks) == 1

    def on_access(self, event: AccessEvent) -> None:
        if self.row is None:
            return
        mode, region = event.mode, event.region
        self.reads_global_atomics |= mode.is_atomic_read and region.space == "global"
        if not mode.kind.writes:
            return
        cells = region.view(_CELL_TYPES[mode.size])
        width, first_lane, flat = cells.shape[1], self.row * self._count, cells.reshape(-1)
        # Most writes are to a variable that has the same offset in every thread's stack.
        if region.space == "local" and event.offsets.size == 1 and self._is_alone and event.lanes.size == self._count:
            start = event.offsets.item() // mode.size
            for component in mode.components:
                key = slice(start + component, None, width)
                self.journal.add_change(Change(flat, key, flat[key].copy()))
            return
        lanes, offsets, owners = map(np.ravel, np.broadcast_arrays(event.lanes, event.offsets, event.blocks))
        if not self._is_alone:
            if region.space != "global":
                lanes, offsets = lanes[owners == self.row], offsets[owners == self.row]
            lanes = np.where(lanes // self._count == self.row, lanes, first_lane - 1)
            if not lanes.size:
                return
        indices = offsets // mode.size
        if region.space != "global":
            indices = indices + (lanes if region.space == "local" else self.row) * width
        origin = () if region.space == "local" else (region, (lanes - first_lane).astype(np.int16), event.place)
        for component in mode.components:
            self.journal.add_change(Change(flat, indices + component, flat[indices + component], *origin))

    def _own_threads(self, event: InstructionEvent) -> tuple[Array, int]:
        """Returns the threads of the block that run an instruction, and the position of the first among its lanes."""
        if self.row is None:
            return event.lanes[:0], 0
        if self._is_alone:
            return event.lanes, 0
        start, end = np.searchsorted(event.lanes, (self.row * self._count, (self.row + 1) * self._count))
        return event.lanes[start:end] - self.row * self._count, int(start)

    def _enter(self, threads: Array, function: int, key: object, slots: dict[int, Any]) -> None:
        """Starts a call. `key` tells this call from others that the same statement makes."""
        caller, step = self._frame_of[threads[0]], self._step_of[threads[0]]
        call = step.statement if caller and step else None
        frame = Frame(function, caller, call, caller.depth + 1 if caller else 0, slots)
        self._frame_of[threads] = frame = self._frames.setdefault((function, caller, call, key), frame)
        self._calling_steps.setdefault(frame, np.full(self._count, None))[threads] = self._step_of[threads]
        self._position_of[threads] = -1

    def _step(self, threads: Array, statement: int) -> None:
        # A statement's code may have several markers, and a thread may pass more than one of them.
        position = self._position_numbers[statement]
        where = slice(None) if len(threads) == self._count else threads
        if np.count_nonzero(is_repeat := self._position_of[where] == position):
            where = threads = threads[~is_repeat]
            if not threads.size:
                return
        if self._most_steps and self.journal.step_count == self._most_steps:
            self.is_partial = True
            raise Halt
        frame = self._frame_of[threads[0]]
        self._step_of[where] = self.journal.add_step(statement, frame, self._mask(threads))
        self._position_of[where] = position
        if self._table.statements[statement].kind == "return":
            self._leave(threads, frame)

    def _leave(self, threads: Array, frame: Frame) -> None:
        """Ends a call, and goes on with the statement that made it."""
        self._frame_of[threads], self._step_of[threads] = frame.caller, self._calling_steps[frame][threads]
        self._position_of[threads] = -1 if frame.call is None else self._position_numbers[frame.call]

    def _mask(self, threads: Array) -> int:
        if len(threads) == self._count:
            return (1 << self._count) - 1
        is_present = np.zeros(self._count, bool)
        is_present[threads] = True
        return int.from_bytes(np.packbits(is_present, bitorder="little").tobytes(), "little")


class StopAfterWrite(Observer):
    """Ends a launch once a thread of the recorded block has made one write, in a given step or a later one."""

    def __init__(self, recorder: Recorder, write: RaceAccess, thread: int, first_step: int) -> None:
        self._recorder, self._write, self._thread, self._first_step = recorder, write, thread, first_step

    def watches(self, region: Region) -> bool:
        return region.name == self._write.array

    def on_launch(self, event: LaunchEvent) -> None:
        self._threads_per_block, self._has_written = event.threads_per_block, False

    def on_access(self, event: AccessEvent) -> None:
        row, mode = self._recorder.row, event.mode
        if row is not None and mode.kind.writes and self._recorder.journal.step_count > self._first_step:
            indices = event.region.index(event.offsets, mode.size)
            is_own = event.lanes == row * self._threads_per_block + self._thread
            is_element = (indices <= self._write.index) & (self._write.index < indices + mode.vector_width)
            self._has_written |= event.place == self._write.place and bool((is_own & is_element).any())

    def on_step(self) -> None:
        if self._has_written:
            raise Halt


class PtxRecorder(Recorder):
    """The variables are in local memory, so the journal's changes to memory cover them too."""

    ptx_ops = frozenset({"debug", "brkpt", "bar", "barrier"})

    def on_launch(self, event: LaunchEvent) -> None:
        super().on_launch(event)
        self._addresses: dict[int, int] = {}

    def on_instruction(self, event: InstructionEvent) -> None:
        instruction: Any = event.instruction
        if instruction.op not in self.ptx_ops:
            return
        threads, first = self._own_threads(event)
        if not threads.size:
            return
        self.memory = event.memory
        if instruction.op != "debug":
            for step in set(self._step_of[threads]) - {None}:
                step.has_breakpoint |= instruction.op == "brkpt"
                step.has_barrier |= instruction.op != "brkpt" and "warp" not in instruction.modifiers
            return
        marker, number = instruction.modifiers[0], int(instruction.operands[0])
        if marker == "step":
            self._step(threads, number)
        elif marker == "variable":
            self._addresses[number] = int(event.read(instruction.operands[1])[first])
        elif marker == "enter":
            addresses, self._addresses = self._addresses, {}
            self._enter(threads, number, tuple(addresses.values()), addresses)


class TileRecorder(Recorder):
    """Each marker of a variable has its new value. A function's last expression cannot be followed by a marker, so a
    call is seen to have ended only at the next marker."""

    def on_instruction(self, event: InstructionEvent) -> None:
        operation: Any = event.instruction
        if operation.name != "Debug":
            return
        threads, first = self._own_threads(event)
        if not threads.size:
            return
        marker, number, function = (operation.attributes[key] for key in ("marker", "number", "function"))
        while (frame := self._frame_of[0]) and frame.caller:
            if self._is_calling(function) if marker == "enter" else frame.function == function:
                break
            self._leave(threads, frame)
        if marker == "enter":
            self._enter(threads, function, operation, {})
        elif marker == "step":
            self._step(threads, number)
        else:
            values = [event.read(name) for name in event.inputs]
            if all(isinstance(value, np.ndarray) for value in values):
                self.journal.add_change(Change(frame.slots, number, frame.slots.get(number)))
                parts = tuple(value[first].copy() for value in values)
                frame.slots[number] = parts if len(parts) > 1 else parts[0]

    def _is_calling(self, function: int) -> bool:
        """Whether the current statement names a function."""
        if not (step := self._step_of[0]) or step.frame.function == function:
            return False
        statement = self._table.statements[step.statement]
        text = "\n".join(self._cells[statement.cell].text.split("\n")[statement.line - 1 : statement.last_line])
        return re.search(rf"\b{re.escape(self._table.functions[function])}\b", text) is not None
