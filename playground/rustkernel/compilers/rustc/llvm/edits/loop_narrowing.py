"""Makes a loop's arithmetic cheaper, where its precondition can say that the values fit 32 bits."""

from collections.abc import Collection, Iterable, Iterator

from rustkernel.compilers.rustc.llvm.analysis.cfg import Loop
from rustkernel.compilers.rustc.llvm.analysis.expressions import Expression
from rustkernel.compilers.rustc.llvm.edits import narrowing
from rustkernel.compilers.rustc.llvm.edits.addresses import Counter
from rustkernel.compilers.rustc.llvm.edits.preconditions import Precondition
from rustkernel.compilers.rustc.llvm.ir import Block, Builder, Instruction


class LoopNarrowing:
    """Adds to the precondition while it plans. The plan is applied once the loop has been copied."""

    def __init__(self, precondition: Precondition, instructions: list[Instruction]) -> None:
        self._precondition, self._instructions = precondition, instructions
        self._cfg, self._loop = precondition.cfg, precondition.loop
        self._expressions = precondition.prover.expressions
        self._wide: list[Instruction] = []
        self._signed: list[Instruction] = []
        self._factors: list[tuple[Instruction, int]] = []
        self._counters: list[tuple[Instruction, Loop]] = []

    def plan_divisions(self) -> bool:
        """Returns whether any 64-bit division can be narrowed, which is worth a copy of the loop by itself."""
        for one in filter(narrowing.is_wide, self._instructions):
            if one.opcode in narrowing.DIVISIONS and self._fit(map(self._expressions.natural, one.operands), one.block):
                self._wide.append(one)
        return bool(self._wide)

    def plan_the_rest(self, hoisted: Collection[Block]) -> None:
        """`hoisted` has the blocks whose checks will go."""
        checks = {
            block: check.value for block in self._cfg.sorted(self._loop.blocks) if (check := self._cfg.check(block))
        }
        for one in self._instructions:
            if one.opcode in ("sdiv", "srem") and one not in self._wide:
                goals = [need for operand in one.operands for need in self._expressions.natural(operand).needs]
                if self._precondition.add_if_free(self._precondition.prover.all(goals, one.block), one.block):
                    self._signed.append(one)
            is_comparison = one.opcode in ("icmp", "call") and narrowing.is_wide(one) and one not in checks.values()
            read = self._expressions.exact if narrowing.lowest_operand(one) else self._expressions.natural
            if is_comparison and self._fit(map(read, one.operands[:2]), one.block):
                self._wide.append(one)
        for loop in self._cfg.nest(self._loop):
            for counter in filter(None, (Counter.of(phi, loop) for phi in loop.header.phis if phi.type.width == 64)):
                if self._fit(map(self._expressions.exact, (counter.phi, counter.step, counter.increment)), loop.header):
                    self._counters.append((counter.phi, loop))
        for block in (block for block in checks if block not in hoisted):
            self._factors += self._plan_factors(checks[block])

    def apply(self) -> None:
        for phi, loop in self._counters:
            # An outer counter's new value may have replaced the start or the step.
            if counter := Counter.of(phi, loop):
                _narrow_counter(counter, loop)
        for product, place in self._factors:
            narrowing.show_fit(product, place)
        for instruction in self._wide:
            narrowing.narrow(instruction, self._loop.varies)
        for division in self._signed:
            numerator, divisor = division.operands
            division.replace_with(Builder.before(division).binary(narrowing.unsigned(division), numerator, divisor))

    def _plan_factors(self, value: object, depth: int = 4) -> Iterator[tuple[Instruction, int]]:
        """Finds the sizes in an index that is still checked, such as `width` in `x[ids[k] as usize * width + j]`."""
        if not isinstance(value, Instruction) or value.opcode not in ("icmp", "add", "mul") or not depth:
            return
        for place, operand in enumerate(value.operands) if self._loop.varies(value) else ():
            yield from self._plan_factors(operand, depth - 1)
            is_wide = value.opcode == "mul" and value.type.width == 64 and operand.opcode not in ("zext", "sext")
            is_size = is_wide and not operand.is_constant and not self._loop.varies(operand)
            if is_size and self._fit([self._expressions.natural(operand)], value.block):
                yield value, place

    def _fit(self, expressions: Iterable[Expression], block: Block) -> bool:
        goals = (goal for value, needs in expressions for goal in (*needs, value + 2**31, -value + (2**31 - 1)))
        return self._precondition.add(self._precondition.prover.all(goals, block), block)


def _narrow_counter(counter: Counter, loop: Loop) -> None:
    before, type = Builder.before(loop.preheader.terminator), counter.phi.context.integer(32)
    phi = Builder.before(counter.phi).phi(type, [(before.cast("trunc", counter.start, type), loop.preheader)])
    build = Builder.before(counter.increment)
    following = build.binary("add", phi, before.cast("trunc", counter.step, type), "nsw")
    phi.add_incoming(following, loop.latch)
    counter.increment.replace_with(build.cast("sext", following, counter.phi.type))
    counter.phi.replace_with(Builder.after(counter.phi).cast("sext", phi, counter.phi.type))
