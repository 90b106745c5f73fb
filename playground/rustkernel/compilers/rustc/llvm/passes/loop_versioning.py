"""Tests a loop's bounds checks once, before the loop.

    if <every index of the loop nest is in range> { <the loop without those checks> } else { <the loop as it was> }

A thread that would panic takes the second copy, and so panics exactly as it would have. The first copy has no branch
between its loads, so LLVM and ptxas can unroll it and overlap them. Since its arithmetic is known not to wrap, it also
gets moving pointers, and 32-bit counters and divisions.
"""

import math

from rustkernel.compilers.rustc.llvm.analysis import conditions
from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition, ControlFlow, Loop, can_be_copied, remove_check
from rustkernel.compilers.rustc.llvm.analysis.polynomials import Polynomial
from rustkernel.compilers.rustc.llvm.analysis.regions import RARELY_RUN
from rustkernel.compilers.rustc.llvm.analysis.slices import length_of
from rustkernel.compilers.rustc.llvm.edits import cloning
from rustkernel.compilers.rustc.llvm.edits.addresses import Addresses, Counter, root
from rustkernel.compilers.rustc.llvm.edits.loop_narrowing import LoopNarrowing
from rustkernel.compilers.rustc.llvm.edits.preconditions import Precondition
from rustkernel.compilers.rustc.llvm.ir import Block, Builder, Instruction, Module, Value

SLOW_COPY = ("rustkernel.slow_copy",)
"""The hint that marks a loop which has kept its checks."""

# A larger loop would take too long to compile twice. The loops inside it are still versioned.
_MAX_INSTRUCTIONS = 3000
_MAX_TINY_ITERATIONS = 32


def hoist_checks(module: Module) -> None:
    """Works from the outside in. An inner loop can still lose a check whose range is known only in the outer one."""
    for function in module.definitions:
        if ControlFlow(function).has_cycle:
            module.run_passes("loop-simplify,lcssa", function)
            cfg = ControlFlow(function)
            for header in list(cfg.loops):
                if _version(cfg, cfg.loops[header]):
                    cfg = ControlFlow(function)


def _version(cfg: ControlFlow, loop: Loop) -> bool:
    """Returns whether the loop was changed."""
    blocks = cfg.sorted(loop.blocks)
    instructions = [instruction for block in blocks for instruction in block.instructions]
    has_work = any(map(cfg.check, blocks)) or any(one.opcode in ("udiv", "urem") for one in instructions)
    if not has_work or len(instructions) > _MAX_INSTRUCTIONS or not all(map(can_be_copied, instructions)):
        return False
    # A local array stays in registers only if both copies of each loop over it are unrolled.
    has_local_array = any(root(instruction).opcode == "alloca" for instruction in instructions)
    # Such a loop is about to become straight-line code, whose checks are merged without a second copy.
    if ("llvm.loop.unroll.full",) in loop.hints:
        return False
    precondition, hoisted = Precondition(cfg, loop), {}
    for block in blocks:
        if (check := cfg.check(block)) and precondition.add(precondition.prover.condition(check, block), block):
            hoisted[block] = check
    is_easy = precondition.is_short and len(hoisted) == len(list(filter(cfg.check, blocks)))
    # A tiny loop over a local array also becomes straight-line code, and both of its copies would be long.
    if has_local_array and not is_easy and _is_tiny(cfg, loop):
        return False
    narrowing = LoopNarrowing(precondition, instructions)
    if not narrowing.plan_divisions() and not hoisted:
        return False
    narrowing.plan_the_rest(hoisted)
    increments = precondition.add_inductions()

    _add_slow_copy(cfg, loop, precondition.test(), may_unroll=has_local_array)
    for increment in increments:
        increment.flags |= {"nsw"}
    for block, check in hoisted.items():
        remove_check(block, check)
    _rewrite_addresses(precondition, hoisted)
    narrowing.apply()
    return True


def _is_tiny(cfg: ControlFlow, loop: Loop) -> bool:
    return math.prod(_most_iterations(inner) for inner in cfg.nest(loop)) <= _MAX_TINY_ITERATIONS


def _most_iterations(loop: Loop) -> float:
    """Returns about how often a loop from one constant to another repeats, or infinity for any other loop."""
    test = loop.latch.terminator.operands[0]
    if test.opcode == "icmp" and (end := test.operands[1].signed) is not None:
        for counter in filter(None, (Counter.of(phi, loop) for phi in loop.header.phis)):
            if test.operands[0] in (counter.phi, counter.increment) and (start := counter.start.signed) is not None:
                return abs(end - start) + (test.operands[0] == counter.phi)
    return math.inf


def _add_slow_copy(cfg: ControlFlow, loop: Loop, is_safe: Value, may_unroll: bool) -> None:
    blocks = cfg.sorted(loop.blocks)
    copies = cloning.clone(blocks, loop.preheader)
    # In loop-closed form, only the phis of the exit blocks use the loop's values.
    exits = dict.fromkeys(one for block in blocks for one in cfg.successors[block] if one not in loop.blocks)
    for phi in (phi for block in exits for phi in block.phis):
        for value, source in phi.incomings:
            if source in loop.blocks:
                phi.add_incoming(copies.values.get(value, value), copies.blocks[source])
    branch = loop.preheader.terminator
    Builder.before(branch).cond_br(is_safe, loop.header, copies.blocks[loop.header])
    branch.erase()
    if may_unroll:
        # Merging its checks would hold all their indices in registers, which the fast copy would pay for too.
        for block in filter(cfg.check, blocks):
            copies.blocks[block].terminator.set_metadata(RARELY_RUN, ())
    else:
        for latch in (copies.blocks[inner.latch] for inner in cfg.nest(loop)):
            Instruction.set_loop_hints([latch.terminator], [("llvm.loop.unroll.disable",), SLOW_COPY])


def _rewrite_addresses(precondition: Precondition, hoisted: dict[Block, Condition]) -> None:
    cfg, loop, expressions = precondition.cfg, precondition.loop, precondition.prover.expressions
    indices: dict[Instruction, tuple[Polynomial, bool]] = {}
    for block, check in hoisted.items():
        comparison = conditions.as_comparison(check)
        if comparison and comparison.predicate == "ult" and loop.varies(index := comparison.left):
            for user in index.users if index.type.width == 64 else ():
                is_address = user.opcode == "getelementptr" and user.operands[1:] == [index]
                if isinstance(user, Instruction) and is_address and block in cfg.dominators(cfg.dominator[user.block]):
                    is_own = comparison.right == length_of(user.operands[0])
                    is_own |= user in indices and indices[user][1]
                    indices[user] = expressions.modular(index).polynomial, is_own
    addresses, nest = Addresses(expressions), cfg.nest(loop)
    for address, (polynomial, is_in_range) in indices.items():
        addresses.rewrite(address, polynomial, [inner for inner in nest if address.block in inner.blocks], is_in_range)
