"""Groups of threads that are at the same instruction, and their registers."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rustkernel.errors import Place
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator import taints
from rustkernel.simulator.ptx.batch import Batch, Frame
from rustkernel.simulator.ptx.flow import CONDITION
from rustkernel.simulator.regions import Array
from rustkernel.simulator.taints import Taint

ProgramCounter = tuple[int, ...]
"""Where a group is in the program: the `Frame.path` of its call, followed by the rank of its basic block."""


class Registers(dict[str, Array]):
    """The registers of one call. A value has the dtype that it was computed in, and broadcasts to the group's shape."""

    def __init__(self, blank: Mapping[str, Array]) -> None:
        self.blank = blank
        """A zero for each register, which is the value of one that has not been written."""
        self.taints: dict[str, Taint] = {}
        """The taint of each register that is tainted in some lane. Most kernels have none."""

    def set_taint(self, name: str, taint: Taint | None) -> None:
        if taint:
            self.taints[name] = taint
        else:
            self.taints.pop(name, None)

    def __missing__(self, name: str) -> Array:
        # Compilers do read a register that only some paths have set, where its value cannot matter.
        return self.blank[name]


class Group:
    """Some lanes of a batch, in rising order. They have their own register file, so no instruction needs a lane mask.

    A group of the whole batch has the shape (blocks, threads). A value that varies along only one axis or neither, as
    indices and shared addresses do, then stays that small. Any other group is flat.
    """

    def __init__(self, batch: Batch, lanes: Array, frame: Frame, stack: list[Registers]) -> None:
        self.batch, self.frame, self.stack = batch, frame, stack
        self.registers = stack[-1]
        self.is_whole = lanes.size == batch.lanes.size
        self.lanes = batch.lanes if self.is_whole else lanes

    @functools.cached_property
    def blocks(self) -> Array:
        """Each lane's block, counted within the batch."""
        return (self.lanes[:, :1] if self.is_whole else self.lanes) // self.batch.threads_per_block

    @functools.cached_property
    def threads(self) -> Array:
        """Each lane's thread, counted within its block."""
        return self.lanes[:1] if self.is_whole else self.lanes % self.batch.threads_per_block

    @functools.cached_property
    def warps(self) -> Array:
        """The warps that have a lane in the group, counted within the batch."""
        return np.unique(self.blocks * self.batch.warps_per_block + (self.threads >> 5))

    def place(self, instruction: Instruction | None) -> Place | None:
        """Returns an instruction's place in the source, or failing that the place of the call that led to it."""
        place, frame = instruction.place if instruction else None, self.frame
        while not place and frame.caller:
            call = frame.caller.code.blocks[frame.path[-2]].end
            place, frame = call.place if call else None, frame.caller
        return place

    def taint(self, operand: str) -> Taint | None:
        return self.registers.taints.get(operand.removeprefix("!"))

    def require_untainted(self, operands: Iterable[str], user: Instruction | None, use: str) -> None:
        """Reports the cause if any of these operands is tainted. `use` is a noun such as "an address"."""
        if self.registers.taints:
            taint = taints.union(map(self.taint, operands))
            self.report_use(taint and self.outside_conditionals(taint), user, use)

    def report_use(self, taint: Taint | None, user: Instruction | None, use: str) -> None:
        """Reports the cause of a taint, if there is one, as having reached the instruction `user`."""
        if taint:
            place = self.place(user)
            where = f" on {self.batch.monitor.watchdog.describe(place)}" if place else ""
            taint.report(f"The value reaches {use}{where}.")

    def outside_conditionals(self, taint: Taint) -> Taint | None:
        """Drops the taint of lanes inside a tainted conditional, whose results will all be tainted anyway."""
        inside = taints.union(registers.taints.get(CONDITION) for registers in self.stack)
        return taint.with_bits(np.where(inside.bits != 0, taints.ones(0), taint.bits)) if inside else taint

    def flat(self, value: Array) -> Array:
        """Returns a value as a flat array, with an entry for every lane."""
        return (value if value.shape == self.lanes.shape else np.broadcast_to(value, self.lanes.shape)).reshape(-1)

    def shaped(self, flat: Array) -> Array:
        """Reshapes a flat array to the group's shape."""
        return flat.reshape(self.lanes.shape)

    def select(self, chosen: Array, live: frozenset[str]) -> "Group":
        """Returns a group of the lanes at the flat positions `chosen`.

        Of this call's registers, it keeps the `live` ones.
        """
        stack = []
        for registers in self.stack:
            stack.append(kept := Registers(registers.blank))
            for name, value in registers.items():
                if registers is not self.registers or name in live:
                    kept[name] = value.reshape(1) if value.size == 1 else self.flat(value).take(chosen)
            for name, taint in registers.taints.items():
                if name in kept and self.flat(taint.bits).take(chosen).any():
                    kept.taints[name] = taint.rearranged(lambda column: self.flat(column).take(chosen))
        return Group(self.batch, self.lanes.reshape(-1).take(chosen), self.frame, stack)

    def split(self, condition: Array, live: frozenset[str]) -> "tuple[Group | None, Group | None]":
        """Returns the lanes in which a flat condition holds, and the others. Either is None if it would be empty."""
        if condition.all():
            return self, None
        if not condition.any():
            return None, self
        return self.select(np.flatnonzero(condition), live), self.select(np.flatnonzero(~condition), live)


def merge(groups: Sequence[Group], live: frozenset[str]) -> Group:
    """Merges groups that have reached the same instruction."""
    first = groups[0]
    if len(groups) == 1:
        return first
    lanes = np.concatenate([group.lanes for group in groups])
    order = np.argsort(lanes, kind="stable")
    merged = Group(first.batch, lanes[order], first.frame, [Registers(registers.blank) for registers in first.stack])
    for depth, registers in enumerate(merged.stack):
        present = set[str]().union(*(group.stack[depth] for group in groups))
        for name in present & live if registers is merged.registers else present:
            values = [group.stack[depth][name] for group in groups]
            if all(value.size == 1 and value.tobytes() == values[0].tobytes() for value in values):
                registers[name] = values[0].reshape(1)
            else:
                parts = [group.flat(value).view(values[0].dtype) for group, value in zip(groups, values, strict=True)]
                registers[name] = merged.shaped(np.concatenate(parts)[order])
        for group in groups:
            for name, taint in group.stack[depth].taints.items():
                if name in registers:
                    positions = np.searchsorted(merged.lanes.reshape(-1), group.lanes)
                    taint = taint.rearranged(group.flat).scattered(positions, lanes.size).rearranged(merged.shaped)
                    registers.set_taint(name, taints.union([registers.taints.get(name), taint]))
    return merged
