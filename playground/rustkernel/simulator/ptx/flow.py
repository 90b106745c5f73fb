"""A PTX function as basic blocks: their order, their loops, and which registers are live where."""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from rustkernel import graphs, ptx
from rustkernel.errors import Unsupported
from rustkernel.ptx import Function, Instruction

if TYPE_CHECKING:
    from rustkernel.simulator.ptx.lanes import Group

CARRY = "%carry"
JUMPS = frozenset({"bra", "brx", "call", "ret", "exit"})
WAITS = frozenset({"bar", "barrier", "shfl", "vote", "match", "redux", "elect"})

_NO_RESULT = JUMPS | {"nanosleep", "pmevent"}
_POLLING = frozenset({"volatile", "relaxed", "acquire"})

Step = tuple[Callable[["Group"], None], Instruction, tuple[str, ...]]
"""What to do, the instruction that says so, and the registers that are dead afterwards."""


@dataclass(eq=False)
class Block:
    body: list[Instruction]
    end: Instruction | None
    """The jump or wait that closes the block. Only a `bra` may have a guard. A wait is alone in its block."""
    successors: list["Block"] = field(default_factory=list)
    """A branch's target comes before the block that follows."""
    rank: int = 0
    """Running the lowest rank first brings threads together again after a branch or a loop."""
    polls: bool = False
    """Whether this heads a loop that may be waiting for another thread."""
    live: frozenset[str] = frozenset()
    steps: list[Step] | None = None


class Code:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.widths = {name: ptx.bits(kind) for name, kind in function.registers.items()} | {CARRY: 1}
        zeros = {width: np.zeros(1, bool if width == 1 else f"u{min(width // 8, 8)}") for width in self.widths.values()}
        self.blank = {name: zeros[width] for name, width in self.widths.items()}
        self.blocks = _order(_blocks(function))
        self._find_live()

    def effects(self, instruction: Instruction) -> tuple[set[str], set[str]]:
        """The registers that an instruction reads, and those that it writes."""
        op, operands = instruction.op, instruction.operands
        no_result = op in _NO_RESULT or (op in ("bar", "barrier") and "red" not in instruction.modifiers)
        results = 0 if no_result or not operands or operands[0].startswith("[") else 1
        read = {*ptx.names(" ".join((*operands[results:], instruction.guard or "")))}
        written = {*ptx.names(" ".join(operands[:results]))}
        if op in ("addc", "subc", "madc"):
            read.add(CARRY)
        if "cc" in instruction.modifiers:
            written.add(CARRY)
        return read & self.widths.keys(), written & self.widths.keys()

    def deaths(self, block: Block) -> list[tuple[str, ...]]:
        """For each instruction of a block's body, the registers that nothing reads after it."""
        live = set[str]().union(*(following.live for following in block.successors))
        live |= self.effects(block.end)[0] if block.end else set()
        found = []
        for read, written in map(self.effects, reversed(block.body)):
            found.append(tuple((read | written) - live))
            live = live - written | read
        return found[::-1]

    def _find_live(self) -> None:
        killed = {}
        for block in self.blocks:
            live, killed[block] = set[str](), set[str]()
            for read, written in map(self.effects, [*block.body, *filter(None, [block.end])]):
                live |= read - killed[block]
                killed[block] |= written
            block.live = frozenset(live)
        changed = True
        while changed:
            changed = False
            for block in reversed(self.blocks):
                grown = block.live.union(*(following.live - killed[block] for following in block.successors))
                changed |= len(grown) > len(block.live)
                block.live = grown


def _blocks(function: Function) -> list[Block]:
    """Cuts a function up. A guard on anything but `bra` becomes a branch round that instruction."""
    body: list[Instruction] = []
    moved, labels = [], {}
    for instruction in [*function.body, Instruction("ret", (), ())]:
        moved.append(len(body))
        if instruction.guard and instruction.op != "bra":
            opposite = instruction.guard[1:] if instruction.guard[0] == "!" else f"!{instruction.guard}"
            labels[skip := f"skip {len(body)}"] = len(body) + 2
            body.append(Instruction("bra", (), (skip,), opposite, instruction.place))
            # The modifier keeps a conditional exit apart from the one that ends a panic.
            modifiers = ("guarded",) if instruction.op == "exit" else instruction.modifiers
            instruction = dataclasses.replace(instruction, guard=None, modifiers=modifiers)
        body.append(instruction)
    labels |= {label: moved[position] for label, position in function.labels.items()}
    starts = {0, len(body), *labels.values()}
    starts |= {position + 1 for position, instruction in enumerate(body) if instruction.op in JUMPS | WAITS}
    starts |= {position for position, instruction in enumerate(body) if instruction.op in WAITS}
    blocks = {}
    for start, stop in itertools.pairwise(sorted(starts)):
        closed = body[stop - 1].op in JUMPS | WAITS
        blocks[start] = Block(body[start : stop - closed], body[stop - 1] if closed else None)
    for block, following in itertools.pairwise([*blocks.values(), None]):
        assert block is not None
        op, targets = block.end.op if block.end else "", []
        if block.end and op in ("bra", "brx"):
            label = block.end.operands[-1] if block.end.operands else ""
            targets = function.tables.get(label, [label])
        if missing := [target for target in targets if target not in labels]:
            raise Unsupported(f"the PTX jumps to `{missing[0]}`, which it does not define")
        block.successors = [blocks[labels[target]] for target in targets]
        if following and (op not in ("bra", "brx", "ret", "exit") or (block.end and block.end.guard)):
            block.successors.append(following)
    return list(blocks.values())


def _order(blocks: list[Block]) -> list[Block]:
    """The reachable blocks by rank: every loop in one piece, and otherwise each block before its successors."""
    numbers = {block: number for number, block in enumerate(blocks)}
    graph = [[numbers[following] for following in block.successors] for block in blocks]
    position = {number: place for place, number in enumerate(graphs.reverse_postorder(graph))}
    enclosing: dict[int, list[int]] = {number: [] for number in position}
    for header, members in graphs.loops(graph).items():
        blocks[header].polls = any(_may_poll(blocks[member]) for member in members)
        for member in members:
            enclosing[member].append(position[header])
    ordered = [blocks[number] for number in sorted(position, key=lambda n: [*enclosing[n], position[n]])]
    for rank, block in enumerate(ordered):
        block.rank = rank
    return ordered


def _may_poll(block: Block) -> bool:
    loads = (i for i in block.body if i.op == "atom" or (i.op == "ld" and _POLLING.intersection(i.modifiers)))
    return any(loads) or (block.end is not None and block.end.op == "call")
