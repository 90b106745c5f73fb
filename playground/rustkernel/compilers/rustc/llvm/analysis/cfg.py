"""A function's control flow: its dominators, its loops, and the branches that only guard a panic."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.ir import Block, Function, Instruction, Metadata, Value
from rustkernel.isa import control_flow

# Threads must meet at one copy of assembly that has any of these words.
_COLLECTIVE_WORDS = ("sync", "aligned", "bar", "activemask")
_DECLARATION = re.compile(r"(^|[;\s])(\.(reg|local|shared|param)\b|[\w$]+\s*:(?!:))")


class Condition(NamedTuple):
    """An `i1`, and the value that it has or must have."""

    value: Value
    holds: bool

    def negated(self) -> "Condition":
        return Condition(self.value, not self.holds)


class Loop(NamedTuple):
    """A natural loop with one edge into it and one back edge."""

    header: Block
    preheader: Block
    latch: Block
    blocks: frozenset[Block]

    @property
    def hints(self) -> tuple[Metadata, ...]:
        return self.latch.terminator.metadata("llvm.loop") or ()

    def varies(self, value: Value) -> bool:
        return isinstance(value, Instruction) and value.block in self.blocks


class ControlFlow:
    """A snapshot, which is out of date once a block or an edge has been added."""

    def __init__(self, function: Function) -> None:
        blocks = function.blocks
        number = {block: index for index, block in enumerate(blocks)}
        graph = [[number[successor] for successor in block.successors] for block in blocks]
        self.order = [blocks[index] for index in control_flow.reverse_postorder(graph)]
        """The reachable blocks, each before its successors except along back edges."""
        self.rank = {block: rank for rank, block in enumerate(self.order)}
        self.successors = {block: [blocks[index] for index in graph[number[block]]] for block in self.order}
        self.predecessors: dict[Block, list[Block]] = {block: [] for block in self.order}
        for block in self.order:
            for successor in self.successors[block]:
                self.predecessors[successor].append(block)
        self.dominator = self._find_dominators()
        """Each block's immediate dominator. The entry is its own."""
        self.panicking = self._find_panicking()
        """The blocks from which every path panics."""
        bodies = control_flow.loops(graph).items()
        self.has_cycle = bool(bodies)
        found = (self._as_loop(blocks[header], frozenset(blocks[index] for index in body)) for header, body in bodies)
        self.loops = {loop.header: loop for loop in found if loop}
        """By header. An outer loop comes before the loops inside it."""

    def dominators(self, block: Block) -> Iterator[Block]:
        """Yields the block, its immediate dominator, and so on up to the entry."""
        yield block
        while self.dominator[block] != block:
            yield (block := self.dominator[block])

    def sorted(self, blocks: frozenset[Block] | set[Block]) -> list[Block]:
        return sorted(blocks, key=self.rank.__getitem__)

    def nest(self, loop: Loop) -> list[Loop]:
        """Returns a loop and the loops inside it, from the outside in."""
        return [inner for inner in self.loops.values() if inner.header in loop.blocks]

    def check(self, block: Block) -> Condition | None:
        """If the block ends in a branch of which one side panics, returns the condition for the other side."""
        sides = [successor in self.panicking for successor in self.successors[block]]
        if sides not in ([False, True], [True, False]) or block.terminator.opcode != "br":
            return None
        test = block.terminator.operands[0]
        return None if test.is_constant else Condition(test, sides[1])

    def edge_condition(self, source: Block, target: Block) -> Condition | None:
        """Returns the condition under which a two-way branch takes this edge, unless the branch is a check."""
        targets = self.successors[source]
        if len(set(targets)) != 2 or source.terminator.opcode != "br" or self.check(source):
            return None
        return Condition(source.terminator.operands[0], targets[0] == target)

    def entry_condition(self, block: Block) -> Condition | None:
        """Returns the condition of the only edge into a block."""
        sources = self.predecessors[block]
        return self.edge_condition(sources[0], block) if len(sources) == 1 else None

    def conditions_for_repeating(self, loop: Loop) -> Iterator[Condition]:
        """Yields what holds whenever the loop takes its back edge, latest first."""
        if condition := self.edge_condition(loop.latch, loop.header):
            yield condition
        for block in self.dominators(loop.latch):
            if block == loop.header:
                return
            if condition := self.entry_condition(block):
                yield condition

    def _find_dominators(self) -> dict[Block, Block]:
        """Uses the iterative algorithm of Cooper, Harvey and Kennedy."""
        dominator = {self.order[0]: self.order[0]}
        has_changed = True
        while has_changed:
            has_changed = False
            for block in self.order[1:]:
                common, *others = (source for source in self.predecessors[block] if source in dominator)
                for other in others:
                    while common != other:
                        if self.rank[common] > self.rank[other]:
                            common = dominator[common]
                        else:
                            other = dominator[other]
                has_changed |= dominator.get(block) != common
                dominator[block] = common
        return dominator

    def _find_panicking(self) -> set[Block]:
        panicking: set[Block] = set()
        for block in reversed(self.order):
            if successors := self.successors[block]:
                is_doomed = panicking.issuperset(successors)
            else:
                last = block.terminator.previous
                is_doomed = last is not None and last.assembly == "panic.exit"
            if is_doomed and all(map(can_be_copied, block.instructions)):
                panicking.add(block)
        return panicking

    def _as_loop(self, header: Block, blocks: frozenset[Block]) -> Loop | None:
        entries = [source for source in self.predecessors[header] if source not in blocks]
        latches = [source for source in self.predecessors[header] if source in blocks]
        is_natural = all(blocks.issuperset(self.predecessors[block]) for block in blocks - {header})
        return (
            Loop(header, entries[0], latches[0], blocks) if is_natural and len(entries) == len(latches) == 1 else None
        )


def can_be_copied(instruction: Instruction) -> bool:
    """Returns whether the threads of a block may run different copies of an instruction, as they may not a barrier."""
    if instruction.opcode != "call":
        return True
    if (text := instruction.assembly) is None:
        return not instruction.is_convergent
    if text.startswith("panic."):
        return True
    # A name that is declared before any brace would be declared twice.
    return not any(word in text for word in _COLLECTIVE_WORDS) and not _DECLARATION.search(text.partition("{")[0])


def remove_check(block: Block, check: Condition) -> None:
    """Makes a check always pass. `simplifycfg` then deletes its branch."""
    block.terminator.set_operand(0, Value.integer(check.value.type, check.holds))
