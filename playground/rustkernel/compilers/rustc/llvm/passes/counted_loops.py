"""Gives the loops over Rust's ranges and slices a plain counter.

A range's `next` steps only if there is an element left, so LLVM sees `i += (i < end) as usize`, and cannot count the
iterations. But the loop repeats only if there was one, and so on its back edge the step is simply 1.
"""

from rustkernel.compilers.rustc.llvm.analysis import conditions
from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition, ControlFlow, Loop
from rustkernel.compilers.rustc.llvm.analysis.conditions import Comparison
from rustkernel.compilers.rustc.llvm.ir import Block, Builder, Instruction, Module, Value

_REBUILT = {"add", "sub", "zext", "sext", "trunc", "xor", "and", "or", "icmp", "select", "getelementptr"}
_MAX_DEPTH = 4
_TIDY = "simplifycfg,instcombine<no-verify-fixpoint>"
_BEFORE = f"correlated-propagation,{_TIDY},loop-simplify"
_ROTATE = f"{_TIDY},loop-mssa(loop-simplifycfg,licm<no-allowspeculation>,loop-rotate),{_TIDY},loop-simplify"
_AFTER = f"{_TIDY},constraint-elimination,{_TIDY},early-cse<memssa>,loop-mssa(licm)"


def join_back_edges(module: Module) -> None:
    """Gives each loop one back edge. LLVM would take that of a `continue` for an inner loop, which has no counter."""
    for function in module.definitions:
        if any(len(block.predecessors) > 2 for block in function.blocks):
            cfg = ControlFlow(function)
            for header in cfg.order:
                latches = [source for source in cfg.predecessors[header] if _is_back_edge(source, header, cfg)]
                # rustc's unoptimised IR has no phi in a loop's header.
                if len(latches) > 1 and not header.phis:
                    _join(header, latches)


def _is_back_edge(source: Block, target: Block, cfg: ControlFlow) -> bool:
    return cfg.rank[source] >= cfg.rank[target] and target in cfg.dominators(source)


def _join(header: Block, latches: list[Block]) -> None:
    joined = header.function.add_block()
    Builder.at_end(joined).located_at(header.terminator).br(header)
    for branch in (latch.terminator for latch in latches):
        for position, target in enumerate(branch.successors):
            if target == header:
                branch.set_successor(position, joined)


def rotate(module: Module) -> None:
    """Leaves each loop with a plain step, with its test at the end, and with its invariants outside it."""
    for function in module.definitions:
        if ControlFlow(function).has_cycle:
            module.run_passes(_BEFORE, function)
            # The step of `..` is simplified before the test is moved, and that of `..=` can only be afterwards.
            for pipeline in (_ROTATE, _AFTER):
                cfg = ControlFlow(function)
                for loop in cfg.loops.values():
                    _simplify(cfg, loop)
                module.run_passes(pipeline, function)
            cfg = ControlFlow(function)
            if sum(_count_pointer_loop(module, cfg, loop) for loop in cfg.loops.values()):
                module.run_passes(_TIDY, function)


def _count_pointer_loop(module: Module, cfg: ControlFlow, loop: Loop) -> bool:
    """Makes a slice's iterator end by a counter, so that the index from `enumerate` has a bound."""
    repeats = cfg.edge_condition(loop.latch, loop.header)
    test = repeats.value if repeats and any(map(cfg.check, loop.blocks)) else None
    if not repeats or not isinstance(test, Instruction) or test.predicate != ("ne" if repeats.holds else "eq"):
        return False
    following, end = sorted(test.operands, key=loop.varies, reverse=True)
    if not isinstance(following, Instruction) or "inbounds" not in following.flags or loop.varies(end):
        return False
    pointer, step, *others = following.operands
    incoming = {source: value for phi in loop.header.phis if phi == pointer for value, source in phi.incomings}
    stride = (step.signed or 0) * module.size_of(following.source_type)
    if others or not stride or incoming.get(loop.latch) != following:
        return False
    before, wide = Builder.before(loop.preheader.terminator).located_at(test), module.context.integer(64)
    first, last = (before.cast("ptrtoint", one, wide) for one in (incoming[loop.preheader], end))
    count = before.binary("sdiv", before.binary("sub", last, first), stride, "exact")
    counter = Builder.before(loop.header.instructions[0]).phi(wide, [(before.integer(64, 0), loop.preheader)])
    build = Builder.before(loop.latch.terminator)
    done = build.binary("add", counter, 1, "nuw", "nsw")
    counter.add_incoming(done, loop.latch)
    loop.latch.terminator.set_operand(0, build.icmp(test.predicate, done, count))
    return True


def _simplify(cfg: ControlFlow, loop: Loop) -> None:
    known = [part for whole in cfg.conditions_for_repeating(loop) for part in conditions.consequences(whole)]
    branch, tests = loop.latch.terminator, []
    for phi in loop.header.phis:
        position = [source for _, source in phi.incomings].index(loop.latch)
        for condition in known if phi.type.kind in ("integer", "pointer") else ():
            following = phi.operands[position]
            if (simpler := _Specialiser(loop, condition).rewrite(following)) != following:
                phi.set_operand(position, simpler)
                tests.append(condition)
    # `..=` also compares the stepped counter with its end. Knowing the step, LLVM can see that this is redundant.
    for condition in dict.fromkeys(tests):
        repeats = cfg.edge_condition(loop.latch, loop.header)
        if repeats and condition != repeats and not any(map(loop.varies, _inputs(condition, loop))):
            build, leaves = Builder.before(branch), Value.integer(repeats.value.type, not repeats.holds)
            rest = _Specialiser(loop, condition).rewrite(repeats.value)
            branch.set_operand(
                0, build.select(condition.value, *((rest, leaves) if condition.holds else (leaves, rest)))
            )


def _inputs(condition: Condition, loop: Loop) -> list[Value]:
    """Returns what a comparison needs besides the loop's own phis. Any other condition is its own input."""
    if condition.value.opcode != "icmp":
        return [condition.value]
    return [operand for operand in condition.value.operands if operand not in loop.header.phis]


class _Specialiser:
    """Rebuilds a value at the end of the loop's latch, for the case that a condition holds."""

    def __init__(self, loop: Loop, condition: Condition) -> None:
        self._loop, self._condition = loop, condition
        self._comparison = conditions.as_comparison(condition)

    def rewrite(self, value: Value, depth: int = _MAX_DEPTH) -> Value:
        if (truth := self._truth(value)) is not None:
            return Value.integer(value.type, truth)
        if not isinstance(value, Instruction) or not self._loop.varies(value) or not depth:
            return value
        build = Builder.before(self._loop.latch.terminator).located_at(value)
        if value.callee_name.startswith("llvm.usub.sat") and value.arguments[1].unsigned == 1:
            counter = value.arguments[0]
            is_positive = self._comparison == Comparison("ne", counter, Value.zero(value.type))
            return build.binary("sub", counter, 1) if is_positive else value
        if value.opcode not in _REBUILT:
            return value
        operands = [self.rewrite(operand, depth - 1) for operand in value.operands]
        if operands == value.operands:
            return value
        if value.opcode == "select" and operands[0].unsigned is not None:
            return operands[1] if operands[0].unsigned else operands[2]
        copy = build.insert(value.clone())
        for position, operand in enumerate(operands):
            copy.set_operand(position, operand)
        return copy

    def _truth(self, value: Value) -> bool | None:
        if value == self._condition.value:
            return self._condition.holds
        if self._comparison and value.opcode == "icmp":
            for holds in (True, False):
                if conditions.as_comparison(Condition(value, holds)) == self._comparison:
                    return holds
        return None
