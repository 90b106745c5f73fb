"""Tells LLVM which loops to unroll."""

from rustkernel.compilers.rustc.llvm.analysis.cfg import ControlFlow, Loop, can_be_copied
from rustkernel.compilers.rustc.llvm.ir import Instruction, Module
from rustkernel.isa import control_flow


def annotate_loops(module: Module) -> None:
    """Turns each marker that `#[unroll]` leaves into a hint on the back edges of the innermost loop around it."""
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


def spare_outer_loops(module: Module) -> None:
    """Keeps LLVM from unrolling a loop of unknown length around another loop, which only makes the code longer."""
    for function in module.definitions:
        cfg = ControlFlow(function)
        for loop in cfg.loops.values():
            if len(cfg.nest(loop)) > 1 and not _has_hints(loop):
                Instruction.set_loop_hints([loop.latch.terminator], [("llvm.loop.unroll.runtime.disable",)])


def spare_windows(module: Module) -> None:
    """Keeps ptxas from unrolling an inner loop that has branches any further. It is usually a filter's short window."""
    for function in module.definitions:
        cfg = ControlFlow(function)
        for loop in dict.fromkeys(inner for outer in cfg.loops.values() for inner in cfg.nest(outer)[1:]):
            is_window = len(cfg.nest(loop)) == 1 and len(loop.blocks) > 4 and not _has_hints(loop, "disable")
            if is_window and all(can_be_copied(one) for block in loop.blocks for one in block.instructions):
                Instruction.set_loop_hints([loop.latch.terminator], [("llvm.loop.unroll.disable",)])


def _has_hints(loop: Loop, kind: str = "") -> bool:
    return any(isinstance(hint, tuple) and str(hint[0]).startswith(f"llvm.loop.unroll.{kind}") for hint in loop.hints)
