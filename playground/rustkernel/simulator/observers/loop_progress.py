"""Stops a profiled launch that has used up its budget, and works out from its loop counters how far it had got."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rustkernel.isa import control_flow
from rustkernel.simulator.events import BasicBlockEvent, InstructionEvent
from rustkernel.simulator.monitor import Halt
from rustkernel.simulator.observers.profiler import Profiler
from rustkernel.simulator.ptx.flow import BasicBlock, Code
from rustkernel.simulator.tile.program import Op

Read = Callable[[str], int]
"""Returns the value of a register, or of a Tile IR value, for one lane."""

_OVERRUN = 1.3
"""How far past the budget the launch may go while it is in no loop that has a counter."""


class Loop(NamedTuple):
    """A loop that a lane is in."""

    first: Any
    """The instruction that starts each iteration."""
    members: set[int]
    """The `id` of each instruction in the loop."""
    remaining: float | None
    """The iterations that are left, counting the current one, or None if the loop has no counter."""


class LimitedProfiler(Profiler):
    """A profiler that cuts a long run short, and says by how much to scale up what it has recorded."""

    progress: float | None = 1.0
    """The part of their loops that the blocks had done, or None if no counter tells."""
    looping: frozenset[int] = frozenset()
    """The `id` of each instruction that the blocks would have gone on running."""

    is_cut = False
    """Whether the blocks were stopped before their end."""

    def __init__(self, most_blocks: int, budget: float) -> None:
        super().__init__(most_blocks)
        self._budget = self._next_attempt = budget

    def on_basic_block(self, event: BasicBlockEvent) -> None:
        super().on_basic_block(event)
        if self.work <= self._next_attempt:
            return
        self._next_attempt = self.work + self._budget / 100
        loops = _loops_at(event.describe())
        if not any(loop.remaining for loop in loops):
            if self.work > _OVERRUN * self._budget:
                self.is_cut, self.progress = True, None
                raise Halt
            return
        self.is_cut, self.progress = True, self._progress(loops, int(self.warp_of_lane[event.lanes.flat[0]]))
        # Other warps may be in loops of their own, such as a producer's.
        recent = {id(step.instructions[0]): step.instructions for step in self.steps[len(self.steps) // 2 :]}
        members = next(loop.members for loop in loops if loop.remaining)
        self.looping = frozenset(members | {id(each) for instructions in recent.values() for each in instructions})
        raise Halt

    def _progress(self, loops: Sequence[Loop], warp: int) -> float:
        """`loops` go from the outermost inwards."""
        own = [id(step.instructions[0]) for step in self.steps if step.warps[warp % len(step.warps)]]
        fraction, starts, since = 0.5, [], 0
        for loop in loops:
            starts.append([at for at in range(since, len(own)) if own[at] == id(loop.first)] or [since])
            since = starts[-1][-1]
        for loop, iterations in zip(loops[::-1], starts[::-1], strict=True):
            done = len(iterations) - 1
            fraction = (done + fraction) / (done + (loop.remaining or 1))
        return fraction


def _loops_at(event: InstructionEvent) -> list[Loop]:
    def read(name: str) -> int:
        value = np.asarray(event.read(name)).reshape(-1)[:1]
        return int(value.view(f"i{value.itemsize}")[0])

    scope = event.scope
    return _ptx_loops(scope, event.instruction, read) if isinstance(scope, Code) else _tile_loops(scope, event, read)


def _tile_loops(entry: Op, event: InstructionEvent, read: Read) -> list[Loop]:
    loops = []
    for op in entry.walk():
        if op.name in ("For", "Loop") and id(event.instruction) in (members := set(map(id, op.walk())) - {id(op)}):
            remaining = None
            if op.name == "For":
                index, limit, step = (read(f"%{name}") for name in (op.regions[0].arguments[0], *op.operands[1:3]))
                remaining = max(-(-(limit - index) // step), 1)
            loops.append(Loop(op.regions[0].body[0], members, remaining))
    return loops


def _ptx_loops(code: Code, instruction: Any, read: Read) -> list[Loop]:
    loops = []
    graph = [[following.rank for following in block.successors] for block in code.blocks]
    for header, ranks in control_flow.loops(graph).items():
        blocks = [code.blocks[rank] for rank in sorted(ranks)]
        if id(instruction) in (members := {id(each) for block in blocks for each in block.instructions}):
            loops.append(Loop(code.blocks[header].instructions[0], members, _Counters(code, blocks, read).remaining()))
    return loops


class _Counters:
    """Finds the registers of one PTX loop that change by the same amount in each iteration."""

    def __init__(self, code: Code, blocks: Sequence[BasicBlock], read: Read) -> None:
        self._blocks, self._read = blocks, read
        self._definitions: dict[str, list[Any]] = {}
        for instruction in (each for block in blocks for each in block.instructions):
            for register in code.effects(instruction)[1]:
                self._definitions.setdefault(register, []).append(instruction)

    def remaining(self) -> float | None:
        """The iterations until the first of the loop's exits that compares a counter is taken."""
        exits = (block.end for block in self._blocks if not set(block.successors) <= set(self._blocks))
        pending, counts = [end.guard.lstrip("!") for end in exits if end and end.guard], []
        for predicate in pending:
            for test in self._definitions.get(predicate, ()):
                if test.op != "setp":
                    pending += [name for name in test.operands[1:] if name not in pending]
                    continue
                with contextlib.suppress(LookupError, ValueError):
                    (left, left_rate), (right, right_rate) = map(self._linear, test.operands[1:3])
                    if left_rate != right_rate and (count := (right - left) / (left_rate - right_rate)) >= 0:
                        counts.append(max(count, 1))
        return min(counts, default=None)

    def _linear(self, operand: str, path: tuple[str, ...] = ()) -> tuple[float, float]:
        """Returns an operand's value and its change in one iteration. Raises LookupError if it is not linear."""
        if not operand.startswith("%"):
            return int(operand, 0), 0
        if operand not in self._definitions:
            return self._read(operand), 0
        (definition,) = self._definitions[operand]
        if operand in path:
            raise LookupError(operand)
        if (counter := self._counter(operand)) is not None:
            return counter
        parts = [self._linear(source, (*path, operand)) for source in definition.operands[1:]]
        (value, rate), (other, other_rate) = parts[0], parts[-1]
        if definition.op in ("mov", "cvt"):
            return value, rate
        if definition.op in ("min", "max"):
            return (min if definition.op == "min" else max)(parts)
        if definition.op == "shr" and not other_rate:
            return value / 2**other, rate / 2**other
        if definition.op in ("add", "sub"):
            sign = 1 if definition.op == "add" else -1
            return value + sign * other, rate + sign * other_rate
        if definition.op in ("mul", "shl") and not other_rate:
            factor = other if definition.op == "mul" else 2**other
            return value * factor, rate * factor
        raise LookupError(operand)

    def _counter(self, register: str) -> tuple[float, float] | None:
        """Follows copies and additions of constants back from a register. If they lead to itself, it is a counter."""
        cycle, addends, current = [], [], register
        while current not in cycle:
            cycle.append(current)
            (definition,) = self._definitions[current]
            varying = [source for source in definition.operands[1:] if source in self._definitions]
            if definition.op not in ("mov", "cvt", "add", "sub", "min", "max") or len(varying) != 1:
                return None
            # A saturating addition has a `min`, which changes nothing until the end.
            sign = {"add": 1, "sub": -1}.get(definition.op, 0)
            addends += [(sign, source) for source in definition.operands[1:] if source not in varying]
            current = varying[0]
        if current != register:
            return None
        rate = sum(sign * self._linear(source)[0] for sign, source in addends)
        for member in cycle:
            with contextlib.suppress(KeyError):
                return self._read(member), rate
        return None
