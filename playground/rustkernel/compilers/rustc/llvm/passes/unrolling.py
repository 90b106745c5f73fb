"""Turns the marker calls that `#[unroll]` leaves in a loop's body into LLVM's loop metadata."""

from rustkernel.compilers.rustc.llvm.ir import Instruction, Module
from rustkernel.isa import control_flow


def annotate_loops(module: Module) -> None:
    """Puts `!llvm.loop` on the back edges of the innermost loop around each marker, and removes the marker."""
    for marker in module.calls_of("__rustkernel_unroll"):
        blocks, (factor,) = marker.function.blocks, marker.arguments
        indices = {block: index for index, block in enumerate(blocks)}
        successors = [[indices[target] for target in block.successors] for block in blocks]
        loops = [loop for loop in control_flow.loops(successors).items() if indices[marker.block] in loop[1]]
        if loops:
            # Outer loops come first, so the last is the innermost.
            header, body = loops[-1]
            latches = [blocks[member].terminator for member in body if header in successors[member]]
            hint = ("llvm.loop.unroll.count", factor) if factor.unsigned else ("llvm.loop.unroll.full",)
            Instruction.set_loop_hints(latches, [hint])
        marker.erase()
