"""What is known about the variables of a loop: from branches, from induction variables, and from operations."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.analysis import conditions
from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition, ControlFlow, Loop
from rustkernel.compilers.rustc.llvm.analysis.conditions import Comparison
from rustkernel.compilers.rustc.llvm.analysis.expressions import FIRST_VARYING, Expression, Expressions
from rustkernel.compilers.rustc.llvm.analysis.polynomials import Polynomial, signed_range
from rustkernel.compilers.rustc.llvm.ir import Block, Instruction, Value

Context = tuple["Fact", ...]
"""The facts that hold at one point of the program, nearest first."""

# A bound of this size or more only says that a value fits its type.
HUGE = 1 << 30


@dataclass(eq=False)
class Premise:
    """The polynomials that must not be negative, each in its context, before a fact can be used."""

    goals: list[tuple[Polynomial, Context]] = field(default_factory=list)
    increment: Instruction | None = None
    """The step of an induction variable, which does not wrap if the goals hold."""

    def add(self, goals: tuple[Polynomial, ...], context: Context) -> "Premise":
        self.goals += [(goal, context) for goal in goals]
        return self


class Fact(NamedTuple):
    """Says that a polynomial is not negative, which bounds one of its variables."""

    variable: int
    polynomial: Polynomial
    premise: Premise


class _Counter(NamedTuple):
    """An induction variable: a phi that changes by the same step in each iteration."""

    variable: int
    start: Expression
    step: Expression
    increment: Instruction


class Facts:
    def __init__(self, cfg: ControlFlow, expressions: Expressions) -> None:
        self._cfg, self._expressions = cfg, expressions
        self._contexts: dict[Block, Context] = {}
        for block in cfg.sorted(expressions.loop.blocks):
            self._contexts[block] = self._find_context(block)

    def at(self, block: Block) -> Context:
        return self._contexts.get(block, ())

    def after(self, condition: Condition | None, context: Context) -> Context:
        """Returns the context with what a condition says."""
        for part in conditions.conjuncts(condition) if condition else ():
            comparison = conditions.as_comparison(part)
            if comparison and self._expressions.loop.varies(part.value):
                for polynomial, needs in self._inequalities(comparison, context):
                    if _is_useful(polynomial):
                        context = (Fact(polynomial.last_variable, polynomial, Premise().add(needs, context)), *context)
        return context

    def on_edge(self, source: Block, target: Block) -> Context:
        return self.after(self._cfg.edge_condition(source, target), self.at(source))

    def of_operation(self, variable: int, context: Context) -> Iterator[Fact]:
        """Yields the bounds that follow from the instruction that defines a variable."""
        value = self._expressions.meanings[variable]
        assert isinstance(value, Instruction)
        for polynomial, needs in self._operation_bounds(value, Polynomial.variable(variable)):
            # `rem_euclid` has a case in which the remainder is negative, so its numerator must be allowed to be.
            if all(known.polynomial + polynomial != Polynomial.of(-1) for known in context):
                yield Fact(variable, polynomial, Premise().add(needs, context))

    def cases(self, variable: int, context: Context) -> list[tuple[Expression, Context]]:
        """Returns the expressions of which a variable is always one, each with what is then known."""
        value, exact = self._expressions.meanings[variable], self._expressions.exact
        assert isinstance(value, Instruction)
        if value.opcode == "select":
            test, *arms = value.operands
            return [(exact(arms[not holds]), self.after(Condition(test, holds), context)) for holds in (True, False)]
        if value.opcode == "phi":
            rank = self._cfg.rank
            if all(rank.get(source, len(rank)) < rank[value.block] for _, source in value.incomings):
                return [(exact(one), self.on_edge(source, value.block) + context) for one, source in value.incomings]
        if extremum := self._as_extremum(value):
            return [(choice, context) for choice in extremum[1]]
        return []

    def _find_context(self, block: Block) -> Context:
        if loop := self._cfg.loops.get(block):
            before = self.on_edge(loop.preheader, block)
            return (*self._induction_facts(loop, before), *before)
        return self.after(self._cfg.entry_condition(block), self.at(self._cfg.dominator[block]))

    def _inequalities(self, comparison: Comparison, context: Context) -> Iterator[Expression]:
        predicate, left, right = comparison
        if predicate == "slt" and left.signed == -1 and right.opcode == "or":
            # This is how LLVM writes `x >= 0 && y >= 0`.
            for operand in right.operands:
                yield from self._inequalities(Comparison(predicate, left, operand), context)
            return
        smaller = self._expressions.exact(left)
        larger = (self._expressions.natural if predicate[0] == "u" else self._expressions.exact)(right)
        gap, needs = larger.polynomial - smaller.polynomial, smaller.needs + larger.needs
        if predicate == "ne":
            # `k != 0` means `k > 0` where `k >= 0` is known.
            for fact in context:
                if fact.polynomial in (gap, -gap):
                    yield Expression(fact.polynomial - 1, (*needs, fact.polynomial))
            return
        yield Expression(gap - predicate.endswith("t"), needs)
        if predicate[0] != "s":
            yield Expression(-gap if predicate == "eq" else smaller.polynomial, needs)

    def _induction_facts(self, loop: Loop, before: Context) -> list[Fact]:
        counters = [counter for phi in loop.header.phis if (counter := self._as_counter(phi, loop))]
        lagging = [one for phi in loop.header.phis for ahead in counters if (one := self._lagging(phi, ahead, loop))]
        bounds = {counter: self._counter_bounds(counter, loop, before) for counter in counters}
        # A counter with no limit of its own keeps pace with one that has a limit and a step of one.
        leader = next((one for one in counters if len(bounds[one]) > 1 and _unit_step(one)), None)
        for counter in (*counters, *lagging):
            if leader and len(bounds.get(counter, ())) <= 1:
                bounds[counter] = self._follower_bounds(counter, leader, (*bounds[leader], *before))
        return [fact for facts in bounds.values() for fact in facts]

    def _as_counter(self, phi: Instruction, loop: Loop) -> _Counter | None:
        if not 1 < phi.type.width <= 64:
            return None
        incoming, variable = {source: value for value, source in phi.incomings}, self._expressions.variable(phi)
        increment = incoming[loop.latch]
        polynomial, needs = self._expressions.modular(increment)
        step = polynomial - Polynomial.variable(variable)
        if not isinstance(increment, Instruction) or not all(self._is_fixed(one, loop) for one in (step, *needs)):
            return None
        return _Counter(variable, self._expressions.exact(incoming[loop.preheader]), Expression(step, needs), increment)

    def _lagging(self, phi: Instruction, ahead: _Counter, loop: Loop) -> _Counter | None:
        """Recognises a phi that takes another counter's value of the iteration before, which LLVM sometimes makes."""
        incoming = {source: value for value, source in phi.incomings}
        if incoming[loop.latch] != self._expressions.meanings[ahead.variable]:
            return None
        start = self._expressions.exact(incoming[loop.preheader])
        if start.polynomial + ahead.step.polynomial != ahead.start.polynomial:
            return None
        start = Expression(start.polynomial, start.needs + ahead.start.needs)
        return ahead._replace(variable=self._expressions.variable(phi), start=start)

    def _counter_bounds(self, counter: _Counter, loop: Loop, before: Context) -> list[Fact]:
        """Returns the counter's start as a bound, and then its limits. They are proved together, by induction."""
        variable, (start, start_needs), (step, step_needs), increment = counter
        direction, own = 1 if step.looks_positive else -1, Polynomial.variable(variable)
        limits = self._limits(counter, direction, loop)
        premise = Premise(increment=increment if own + step == self._step_of(increment) else None)
        facts = [Fact(variable, one, premise) for one in ((own - start) * direction, *(one for one, _ in limits))]
        premise.add((*start_needs, *step_needs, step * direction), before)
        premise.add(tuple(limit.substitute(variable, start) for limit, _ in limits), before)
        needs = (need for _, needs in limits for need in needs)
        premise.add((*self._expressions.exact(increment).needs, *needs), (*facts, *before))
        return facts

    def _step_of(self, increment: Instruction) -> Polynomial | None:
        """Returns the sum of an `add`'s operands, if each of them is plainly its own polynomial."""
        if increment.opcode != "add":
            return None
        left, right = map(self._expressions.exact, increment.operands)
        return None if left.needs or right.needs else left.polynomial + right.polynomial

    def _limits(self, counter: _Counter, direction: int, loop: Loop) -> list[Expression]:
        """Returns the bounds that the nearest test of a counter puts on its value in the next iteration."""
        variable, previous = counter.variable, Polynomial.variable(counter.variable) - counter.step.polynomial
        for condition in self._cfg.conditions_for_repeating(loop):
            limits = []
            for comparison in filter(None, map(conditions.as_comparison, conditions.conjuncts(condition))):
                for polynomial, needs in self._tests(comparison, counter, direction):
                    slope, rest = polynomial.split(variable)
                    is_fixed = all(self._is_fixed(one.split(variable)[1], loop) for one in (rest, *needs))
                    if is_fixed and slope == Polynomial.of(-direction) and abs(rest.constant) < HUGE:
                        limits.append(Expression(polynomial.substitute(variable, previous), needs))
            if limits:
                return limits
        return []

    def _tests(self, comparison: Comparison, counter: _Counter, direction: int) -> Iterator[Expression]:
        predicate, left, right = comparison
        if predicate == "ne" and _unit_step(counter):
            # A counter that moves by one and starts on the right side of its end cannot jump over it.
            is_left = counter.variable in self._expressions.modular(left).polynomial.variables
            comparison = Comparison("slt", *((left, right) if is_left == (direction > 0) else (right, left)))
            for polynomial, needs in self._inequalities(comparison, ()):
                yield Expression(polynomial, (*needs, polynomial + 1))
        else:
            yield from self._inequalities(comparison, ())

    def _follower_bounds(self, counter: _Counter, leader: _Counter, context: Context) -> list[Fact]:
        iterations = (Polynomial.variable(leader.variable) - leader.start.polynomial) * leader.step.polynomial
        value = counter.start.polynomial + counter.step.polynomial * iterations
        lowest, highest = signed_range(counter.increment.type.width)
        # The goal about `iterations` brings in the leader's premise, that it does not wrap.
        goals = (*counter.start.needs, *counter.step.needs, iterations, value - lowest, -value + highest)
        premise, gap = Premise().add(goals, context), value - Polynomial.variable(counter.variable)
        premise.goals += context[0].premise.goals
        return [Fact(counter.variable, gap, premise), Fact(counter.variable, -gap, premise)]

    def _is_fixed(self, polynomial: Polynomial, loop: Loop) -> bool:
        meanings = (self._expressions.meanings[variable] for variable in polynomial.variables)
        return not any(isinstance(meaning, Value) and loop.varies(meaning) for meaning in meanings)

    def _as_extremum(self, value: Instruction) -> tuple[int, list[Expression]] | None:
        """Returns 1 for a maximum or -1 for a minimum, and the expressions that it chooses from."""
        name = value.callee_name.removeprefix("llvm.").rpartition(".")[0]
        if name not in ("smin", "smax", "umin", "umax", "usub.sat", "abs"):
            return None
        read = self._expressions.natural if name[0] == "u" else self._expressions.exact
        first = read(value.arguments[0])
        if name == "abs":
            fits = first.polynomial + signed_range(value.type.width)[1]
            return 1, [Expression(first.polynomial * sign, (*first.needs, fits)) for sign in (1, -1)]
        second = read(value.arguments[1])
        if name == "usub.sat":
            needs = first.needs + second.needs
            return 1, [Expression(Polynomial(), ()), Expression(first.polynomial - second.polynomial, needs)]
        return 1 if name.endswith("max") else -1, [first, second]

    def _operation_bounds(self, value: Instruction, own: Polynomial) -> Iterator[Expression]:
        natural, operands = self._expressions.natural, value.operands
        if extremum := self._as_extremum(value):
            direction, choices = extremum
            every_need = tuple(need for choice in choices for need in choice.needs)
            for choice, needs in choices:
                is_signed = value.callee_name.startswith(("llvm.smin", "llvm.smax"))
                yield Expression((own - choice) * direction, needs if is_signed else every_need)
        elif value.opcode in ("urem", "srem"):
            divisor, needs = natural(operands[1])
            needs += (divisor - 1,)
            yield Expression(divisor - 1 - own, needs)
            yield Expression(own, needs + (natural(operands[0]).needs if value.opcode == "srem" else ()))
            if value.opcode == "srem":
                yield Expression(own + divisor - 1, needs)
        elif value.opcode == "and" and not self._expressions.loop.varies(operands[1]):
            mask, needs = natural(operands[1])
            yield from (Expression(mask - own, needs), Expression(own, needs))


def _is_useful(polynomial: Polynomial) -> bool:
    return polynomial.last_variable >= FIRST_VARYING and abs(polynomial.constant) < HUGE


def _unit_step(counter: _Counter) -> bool:
    return counter.step.polynomial in (Polynomial.of(1), Polynomial.of(-1))
