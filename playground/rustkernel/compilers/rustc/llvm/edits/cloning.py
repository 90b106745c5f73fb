"""Copies a set of basic blocks within their function."""

from collections.abc import Sequence
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.ir import Block, Builder, Instruction, Value


class Copies(NamedTuple):
    """The copy of each original."""

    blocks: dict[Block, Block]
    values: dict[Value, Value]


def clone(blocks: Sequence[Block], entry: Block | None = None) -> Copies:
    """Copies the blocks. Edges out of the copies lead where the originals' do.

    A phi keeps only its edges from the copied blocks and from `entry`. The caller adds the edge into the copy, and
    mends the phis of the blocks that it leads to.
    """
    new_blocks = {block: block.function.add_block() for block in blocks}
    pairs: list[tuple[Instruction, Instruction]] = []
    for block, new_block in new_blocks.items():
        build = Builder.at_end(new_block)
        for one in block.instructions:
            pairs.append(
                (one, build.located_at(one).phi(one.type) if one.opcode == "phi" else build.insert(one.clone()))
            )
    values = dict[Value, Value]([*new_blocks.items(), *pairs])
    for original, copy in pairs:
        if original.opcode == "phi":
            for value, source in original.incomings:
                if source in new_blocks or source == entry:
                    copy.add_incoming(values.get(value, value), new_blocks.get(source, source))
        else:
            for position, operand in enumerate(original.operands):
                if operand in values:
                    copy.set_operand(position, values[operand])
    return Copies(new_blocks, values)
