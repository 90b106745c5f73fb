"""Analyses a PTX function: its basic blocks, their order, its loops, and which registers are live where."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rustkernel.errors import Place, Unsupported
from rustkernel.isa import control_flow, ptx, spin_loops
from rustkernel.isa.ptx import Function, Instruction

CARRY = "%carry"
"""A pseudo-register for the carry flag."""
CONDITION = "%condition"
"""A pseudo-register for lanes inside a tainted conditional: see `conditionals.py`.

Its value is the rank of the conditional's branch, and its taint is that of the condition.
"""
JUMP_OPS = frozenset({"bra", "brx", "call", "ret", "exit"})
COLLECTIVE_OPS = frozenset({"bar", "barrier", "shfl", "vote", "match", "redux", "elect", "setmaxnreg"})
MATRIX_OPS = frozenset({"ldmatrix", "stmatrix", "movmatrix", "mma", "wgmma"})
"""These wait for their whole warp or warpgroup, and so end a basic block."""

_CLOSING_OPS = JUMP_OPS | COLLECTIVE_OPS | MATRIX_OPS
_OPS_WITHOUT_RESULT = JUMP_OPS | {"nanosleep", "pmevent", "debug"}
_ADDRESS_ARITHMETIC_OPS = ("mov", "cvta", "cvt", "add", "mad", "selp")
_COPYING_OPS = ("mov", "selp", "cvt", "prmt", "and", "or", "shl", "shr", "bfe", "bfi", "shfl")
_POLLING_MODIFIERS = frozenset({"volatile", "relaxed", "acquire"})


@dataclass(eq=False)
class BasicBlock:
    """Straight-line code. A collective is alone in its basic block."""

    body: list[Instruction]
    end: Instruction | None
    """The jump, collective or matrix instruction that closes the block. Only a `bra` may have a guard."""
    successors: list["BasicBlock"] = field(default_factory=list)
    """The blocks that may run next. A branch's target comes before the block that follows the branch."""
    rank: int = 0
    """The block's index in `Code.blocks`. Running the lowest rank first makes diverged threads reconverge."""
    polls: bool = False
    """Whether this is the header of a loop that may be waiting for another thread."""
    live: frozenset[str] = frozenset()
    """The registers that are live on entry."""
    places: list[Place] = field(default_factory=list)
    """The places in the source that the compiler itself gave to the block's instructions."""

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        """The body, followed by the closing instruction if there is one."""
        return [*self.body, self.end] if self.end else self.body


class Code:
    """One PTX function, with the analyses that the interpreter needs."""

    def __init__(self, function: Function, module_variables: Mapping[str, ptx.Variable]) -> None:
        self.function = function
        own = (*function.parameters, *function.results, *function.variables.values())
        self._variables = {**module_variables, **{variable.name: variable for variable in own}}
        self.widths = {name: ptx.bits(kind) for name, kind in function.registers.items()} | {CARRY: 1, CONDITION: 32}
        zeros = {width: np.zeros(1, bool if width == 1 else f"u{min(width // 8, 8)}") for width in self.widths.values()}
        self.blank = {name: zeros[width] for name, width in self.widths.items()}
        self.blocks = _ranked(_basic_blocks(function))
        self._compare_and_swaps = [
            instruction
            for instruction in function.body
            if instruction.op == "atom" and "cas" in instruction.modifiers and len(instruction.operands) > 1
        ]
        self._narrow_pointers = _narrow_pointers(function)
        self._fill_places()
        self._find_live_registers()

        self._work_after: dict[BasicBlock, frozenset[BasicBlock]] = {}

    @functools.cached_property
    def read(self) -> frozenset[str]:
        """The registers that any instruction reads."""
        return frozenset[str]().union(*(self.effects(instruction)[0] for instruction in self.function.body))

    @functools.cached_property
    def spins(self) -> bool:
        """Whether a thread may loop until a thread of another cluster has done something."""
        return bool(spin_loops.back_edges(self.function, with_mbarriers=False))

    @functools.cached_property
    def swap_results(self) -> frozenset[str]:
        """The registers that may hold the old value that a compare-and-swap returned, or a part of it."""
        return self.derived(self._compare_and_swaps, ("mov", "cvt", "and", "shr", "bfe", "prmt"))

    @functools.cached_property
    def swap_addresses(self) -> frozenset[str]:
        """The registers and variables that the address of a compare-and-swap names."""
        return frozenset(name for instruction in self._compare_and_swaps for name in ptx.names(instruction.operands[1]))

    @functools.cached_property
    def computed(self) -> frozenset[str]:
        """The registers that may hold more than a copy of some bits of memory."""
        return self.derived(
            [instruction for instruction in self.function.body if instruction.op not in ("ld", *_COPYING_OPS)],
            _COPYING_OPS,
        )

    @functools.cached_property
    def library_tables(self) -> frozenset[str]:
        """Libdevice's tables of constants, and the registers that may point into them."""
        tables = {name for name in self._variables if name.startswith("__cudart_")}
        candidates = (
            (instruction for instruction in self.function.body if instruction.op in _ADDRESS_ARITHMETIC_OPS)
            if tables
            else ()
        )
        users = [
            instruction for instruction in candidates if tables.intersection(ptx.names(" ".join(instruction.operands)))
        ]
        return self.derived(users, _ADDRESS_ARITHMETIC_OPS) | tables

    @functools.cached_property
    def wgmma_registers(self) -> frozenset[str]:
        """The registers that hold the matrices of a `wgmma`, and those that a `mov` copies to or from them."""
        body = self.function.body
        fragments = (operand for each in body if each.op == "wgmma" for operand in each.operands if operand[0] == "{")
        registers = set(ptx.names(" ".join(fragments))) & self.widths.keys()
        copies = [set.union(*self.effects(each)) for each in body if registers and each.op == "mov"]
        while more := {name for names in copies if names & registers for name in names} - registers:
            registers |= more
        return frozenset(registers)

    @functools.cached_property
    def after_wgmma_fence(self) -> frozenset[Instruction]:
        """The instructions that follow a `wgmma.fence` with no jump or label in between."""
        found, is_after, labels = set(), False, set(self.function.labels.values())
        for position, instruction in enumerate(self.function.body):
            is_after &= position not in labels and instruction.op not in JUMP_OPS
            if is_after:
                found.add(instruction)
            is_after |= instruction.name.startswith("wgmma.fence")
        return frozenset(found)

    def derived(self, sources: list[Instruction], through: tuple[str, ...]) -> frozenset[str]:
        """Returns the registers that may hold a result of `sources`, or a value that these opcodes compute from one."""
        registers = set[str]().union(*(self.effects(instruction)[1] for instruction in sources))
        effects = (
            [self.effects(instruction) for instruction in self.function.body if instruction.op in through]
            if registers
            else []
        )
        while more := {name for read, written in effects if read & registers for name in written} - registers:
            registers |= more
        return frozenset(registers)

    def inspects_address(self, symbol: str) -> bool:
        """Whether the function may examine the bits of a variable's address, or pass the address to other code."""
        body = self.function.body
        users = [
            instruction
            for instruction in body
            if instruction.op in _ADDRESS_ARITHMETIC_OPS and symbol in ptx.names(" ".join(instruction.operands))
        ]
        pointers = self.derived(users, _ADDRESS_ARITHMETIC_OPS)
        others = (
            instruction for instruction in body if instruction.op not in (*_ADDRESS_ARITHMETIC_OPS, "setp", "isspacep")
        )
        values = (
            operand for instruction in others for operand in instruction.operands[1:] if not operand.startswith("[")
        )
        return not pointers.isdisjoint(ptx.names(" ".join(values)))

    def narrow_pointer(self, instruction: Instruction) -> str | None:
        """For a 32-bit atomic that may stand for an 8- or 16-bit one, returns the register with the narrow address."""
        if instruction.op != "atom" or not self._narrow_pointers or "b32" not in instruction.modifiers:
            return None
        is_masking = bool({"cas", "and", "or", "xor"}.intersection(instruction.modifiers))
        return self._narrow_pointers.get("".join(instruction.operands[1:2]).strip("[]")) if is_masking else None

    def space_of(self, name: str) -> str | None:
        """Returns the state space of a variable, or None if the name is not a variable's."""
        return self._variables[name].space if name in self._variables else None

    def work_after(self, barrier: BasicBlock) -> frozenset[BasicBlock]:
        """Returns the blocks that follow a barrier in the source and in the control flow, and never lead back to it."""
        if barrier not in self._work_after:
            place = barrier.end.place if barrier.end else None
            predecessors = collections.defaultdict(list)
            for block in self.blocks:
                for following in block.successors:
                    predecessors[following].append(block)
            beyond = _reachable(barrier, lambda block: block.successors) - _reachable(barrier, predecessors.__getitem__)
            self._work_after[barrier] = frozenset(block for block in beyond if place and _works_after(block, place))
        return self._work_after[barrier]

    def effects(self, instruction: Instruction) -> tuple[set[str], set[str]]:
        """Returns the registers that an instruction reads, and those that it writes."""
        op, operands = instruction.op, instruction.operands
        no_result = op in _OPS_WITHOUT_RESULT or (op in ("bar", "barrier") and "red" not in instruction.modifiers)
        results = 0 if no_result or not operands or operands[0].startswith("[") else 1
        read = {*ptx.names(" ".join((*operands[results:], instruction.guard or "")))}
        written = {*ptx.names(" ".join(operands[:results]))}
        if op == "wgmma":
            read |= written
        if op in ("addc", "subc", "madc"):
            read.add(CARRY)
        if pointer := self.narrow_pointer(instruction):
            read.add(pointer)
        if "cc" in instruction.modifiers:
            written.add(CARRY)
        return read & self.widths.keys(), written & self.widths.keys()

    def dead_registers(self, block: BasicBlock) -> list[tuple[str, ...]]:
        """Returns, for each instruction of a block's body, the registers that nothing reads after it."""
        live = set[str]().union(*(following.live for following in block.successors))
        live |= self.effects(block.end)[0] if block.end else set()
        dead = []
        for read, written in map(self.effects, reversed(block.body)):
            dead.append(tuple((read | written) - live))
            live = live - written | read
        return dead[::-1]

    def _fill_places(self) -> None:
        """Gives a neighbour's place to each memory access that has none of its own.

        Code that the compiler has merged has either no line, or the kernel's first line.
        """
        function = self.function
        heading = function.body[0].place if function.is_entry and function.body else None
        for block in self.blocks:
            places = [
                None if _is_same_line(instruction.place, heading) else instruction.place for instruction in block.body
            ]
            block.places = list(filter(None, places))
            for index, instruction in enumerate(block.body):
                if (
                    instruction.op in ("ld", "st", "atom")
                    and "param" not in instruction.modifiers
                    and not places[index]
                ):
                    neighbour = next(filter(None, places[index::-1] + places[index:]), instruction.place)
                    block.body[index] = dataclasses.replace(instruction, place=neighbour)

    def _find_live_registers(self) -> None:
        killed = {}
        for block in self.blocks:
            live, killed[block] = set[str](), set[str]()
            for read, written in map(self.effects, block.instructions):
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


def _narrow_pointers(function: Function) -> dict[str, str]:
    """Maps each register that holds a pointer rounded down to a multiple of four to that pointer's register."""
    masking = (
        instruction.operands
        for instruction in function.body
        if instruction.op == "and" and instruction.operands[2:] == ("-4",)
    )
    return {rounded: pointer for rounded, pointer, _ in masking if pointer in function.registers}


def _basic_blocks(function: Function) -> list[BasicBlock]:
    """Splits a function into basic blocks. A guard on anything but `bra` becomes a branch around that instruction."""
    body: list[Instruction] = []
    new_positions, labels = [], {}
    for instruction in [*function.body, Instruction("ret", (), ())]:
        new_positions.append(len(body))
        # Uncounted, a spin loop polls for a panic at once, and a thread that is stuck in it keeps the same registers.
        if instruction.op == "add" and spin_loops.COUNTER in instruction.operands:
            continue
        if instruction.guard and instruction.op != "bra":
            opposite = instruction.guard[1:] if instruction.guard[0] == "!" else f"!{instruction.guard}"
            labels[skip := f"skip {len(body)}"] = len(body) + 2
            body.append(Instruction("bra", (), (skip,), opposite, instruction.place, instruction.origin))
            # The modifier keeps a conditional exit apart from the one that ends a panic.
            modifiers = ("guarded",) if instruction.op == "exit" else instruction.modifiers
            instruction = dataclasses.replace(instruction, guard=None, modifiers=modifiers)
        body.append(instruction)
    labels |= {label: new_positions[position] for label, position in function.labels.items()}
    starts = {0, len(body), *labels.values()}
    starts |= {position + 1 for position, instruction in enumerate(body) if instruction.op in _CLOSING_OPS}
    starts |= {position for position, instruction in enumerate(body) if instruction.op in COLLECTIVE_OPS | MATRIX_OPS}
    blocks = {}
    for start, stop in itertools.pairwise(sorted(starts)):
        is_closed = body[stop - 1].op in _CLOSING_OPS
        blocks[start] = BasicBlock(body[start : stop - is_closed], body[stop - 1] if is_closed else None)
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


def _ranked(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Returns the reachable blocks by rank: every loop in one piece, and otherwise each block before its successors."""
    numbers = {block: number for number, block in enumerate(blocks)}
    graph = [[numbers[following] for following in block.successors] for block in blocks]
    position = {number: index for index, number in enumerate(control_flow.reverse_postorder(graph))}
    enclosing: dict[int, list[int]] = {number: [] for number in position}
    for header, members in control_flow.loops(graph).items():
        blocks[header].polls = any(_may_poll(blocks[member]) for member in members)
        for member in members:
            enclosing[member].append(position[header])
    ordered = [blocks[number] for number in sorted(position, key=lambda number: [*enclosing[number], position[number]])]
    for rank, block in enumerate(ordered):
        block.rank = rank
    return ordered


def _may_poll(block: BasicBlock) -> bool:
    loads = (
        instruction
        for instruction in block.body
        if instruction.op == "atom"
        or (instruction.op == "mbarrier" and not {"test_wait", "try_wait"}.isdisjoint(instruction.modifiers))
        or (instruction.op == "ld" and _POLLING_MODIFIERS.intersection(instruction.modifiers))
    )
    return any(loads) or (block.end is not None and block.end.op == "call")


def _reachable(start: BasicBlock, neighbours: Callable[[BasicBlock], Sequence[BasicBlock]]) -> set[BasicBlock]:
    seen, pending = set[BasicBlock](), list(neighbours(start))
    while pending:
        if (block := pending.pop()) not in seen:
            seen.add(block)
            pending += neighbours(block)
    return seen


def _works_after(block: BasicBlock, barrier: Place) -> bool:
    """Whether a block stores, branches or synchronises on a source line after a barrier's."""
    # Code that the compiler has merged with an early return's has no line of its own, and so does not count.
    is_panic = any("__rustkernel" in operand for instruction in block.body for operand in instruction.operands)
    decides = block.end is not None and (block.end.guard is not None or block.end.op in COLLECTIVE_OPS)
    acts = decides or any(
        instruction.op in ("st", "atom", "red") and "local" not in instruction.modifiers for instruction in block.body
    )
    places = [*block.places, *([block.end.place] if decides and block.end else [])]
    return (
        acts
        and not is_panic
        and any(place and place.cell == barrier.cell and place.line > barrier.line for place in places)
    )


def _is_same_line(place: Place | None, other: Place | None) -> bool:
    return place is not None and other is not None and (place.cell, place.line) == (other.cell, other.line)
