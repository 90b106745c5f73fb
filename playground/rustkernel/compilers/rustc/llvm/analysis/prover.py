"""Finds a precondition, on values that are known before a loop, under which a claim holds in every iteration.

A goal is a polynomial that must not be negative. Its innermost variable is replaced by a bound on that variable, again
and again, until only invariants are left. Every choice of bound is sound. A poor choice gives a precondition that is
false for a correct launch, which then only runs more slowly.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.analysis import conditions
from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition, ControlFlow, Loop
from rustkernel.compilers.rustc.llvm.analysis.expressions import FIRST_VARYING, Expressions, Quotient
from rustkernel.compilers.rustc.llvm.analysis.facts import HUGE, Context, Fact, Facts, Premise
from rustkernel.compilers.rustc.llvm.analysis.polynomials import Polynomial
from rustkernel.compilers.rustc.llvm.ir import Block, Instruction

Clause = frozenset[Polynomial]
"""Polynomials of which at least one must not be negative."""

_MAX_STEPS = 20_000
_MAX_DEPTH = 50
_MAX_ALTERNATIVES = 4
# With larger coefficients, a precondition could overflow 64 bits.
_MAX_COEFFICIENT = 1 << 24


class Proof(NamedTuple):
    """The precondition of a claim."""

    clauses: frozenset[Clause] = frozenset()
    conditions: frozenset[Condition] = frozenset()
    """Invariant conditions that must hold."""
    assumed: frozenset[int] = frozenset()
    """The variables that must be in the intervals that `Expressions` assumes."""
    premises: frozenset[Premise] = frozenset()
    """The premises of the facts that were used. The other fields cover them only after `Prover.close`."""


def combine(proofs: Iterable[Proof | None]) -> Proof | None:
    """Returns the proof of all the claims, or None as soon as one of them has none."""
    total = Proof()
    for proof in proofs:
        if proof is None:
            return None
        total = Proof._make(mine | theirs for mine, theirs in zip(total, proof, strict=True))
    return total


class Prover:
    def __init__(self, cfg: ControlFlow, loop: Loop) -> None:
        self.expressions = Expressions(cfg, loop)
        self._facts = Facts(cfg, self.expressions)
        self._premises: dict[Premise, Proof | None] = {}
        self._prove = functools.cache(self._search_within_limits)
        self._steps = self._depth = 0

    def condition(self, condition: Condition, block: Block) -> Proof | None:
        """Proves that a condition holds in a block."""
        if not self.expressions.loop.varies(condition.value):
            return Proof(conditions=frozenset([condition]))
        if len(parts := conditions.conjuncts(condition)) > 1 or parts[0] != condition:
            return combine(self.condition(part, block) for part in parts)
        if len(parts := conditions.disjuncts(condition)) > 1:
            parts.sort(key=lambda part: self.expressions.loop.varies(part.value))
            return next(filter(None, (self.condition(part, block) for part in parts)), None)
        comparison = conditions.as_comparison(condition)
        if comparison is None or comparison.predicate == "eq":
            return None
        predicate, left, right = comparison
        if predicate == "ne":
            predicate, left, right = "slt", right, left
            if left.signed != 0:
                return None
        smaller = (self.expressions.natural if predicate[0] == "u" else self.expressions.exact)(left)
        larger = self.expressions.exact(right)
        gap = larger.polynomial - smaller.polynomial - predicate.endswith("t")
        return self.all((gap, *smaller.needs, *larger.needs), block)

    def all(self, goals: Iterable[Polynomial], block: Block) -> Proof | None:
        """Proves that none of the polynomials is negative in a block."""
        return self.close(self._all(goals, self._facts.at(block)))

    def close(self, proof: Proof | None) -> Proof | None:
        """Adds the preconditions of a proof's premises, and of theirs."""
        done: frozenset[Premise] = frozenset()
        while proof and (new := proof.premises - done):
            proof, done = combine([proof, *map(self._premises.get, new)]), done | new
        return proof

    def _rely_on(self, premise: Premise) -> Proof | None:
        if premise not in self._premises:
            # The goals of an induction variable may rely on its own facts, which hold at the start of the iteration.
            self._premises[premise] = Proof()
            self._premises[premise] = combine(self._prove(*goal) for goal in premise.goals)
        return self._premises[premise] and Proof(premises=frozenset([premise]))

    def _all(self, goals: Iterable[Polynomial], context: Context) -> Proof | None:
        return combine(self._prove(goal, context) for goal in goals)

    def _search_within_limits(self, goal: Polynomial, context: Context) -> Proof | None:
        self._steps, self._depth = self._steps + 1, self._depth + 1
        proof = self._search(goal, context) if self._steps < _MAX_STEPS and self._depth < _MAX_DEPTH else None
        self._depth -= 1
        return proof

    def _search(self, goal: Polynomial, context: Context) -> Proof | None:
        lowest, highest = goal.interval(self.expressions.interval)
        assumed = frozenset(filter(self.expressions.needs_test, goal.variables))
        if lowest >= 0:
            return Proof(assumed=assumed)
        if highest < 0:
            return None
        variable = goal.last_variable
        if variable < FIRST_VARYING:
            is_small = all(abs(factor) <= _MAX_COEFFICIENT for monomial, factor in goal.terms if monomial)
            is_small &= goal.constant > -(1 << 60)
            return Proof(frozenset([frozenset([goal])]), assumed=assumed) if is_small else None
        if variable in goal.split(variable)[0].variables:
            return None
        facts = [*(fact for fact in context if fact.variable == variable), *self._facts.of_operation(variable, context)]
        return (
            self._by_facts(goal, facts, context)
            or self._by_cases(goal, variable, context)
            or self._by_quotient(goal, variable, context)
            or self._by_facts(goal, self._bounds_of_type(goal, variable), context)
        )

    def _by_facts(self, goal: Polynomial, facts: list[Fact], context: Context) -> Proof | None:
        """Prefers a fact that cancels other terms of the goal, as `x + dx < w` does in `y * w + x + dx`."""
        steps = [step for fact in facts if (step := _Step.of(goal, fact))]
        steps.sort(key=lambda step: (not step.cancels, len(step.goal.without_constant.terms), -step.goal.constant))
        found: list[tuple[_Step, Proof]] = []
        for step in steps:
            if found and not step.is_alternative_to([other for other, _ in found]):
                continue
            proof = self._prove(step.goal, context)
            side = proof and combine([self._prove(step.multiplier, context), self._rely_on(step.fact.premise)])
            if proof and side:
                # The side conditions hold for any ordinary launch, so each alternative's are simply required.
                if step.cancels or not proof.clauses or abs(goal.constant) >= HUGE:
                    return combine([proof, side])
                found.append((step, combine([proof._replace(clauses=frozenset()), side]) or proof))
        if not found:
            return None
        clauses = _either([(self._prove(step.goal, context) or Proof()).clauses for step, _ in found])
        return combine([Proof(clauses), *(side for _, side in found)])

    def _by_cases(self, goal: Polynomial, variable: int, context: Context) -> Proof | None:
        cases = self._facts.cases(variable, context)
        proofs = (self._all((goal.substitute(variable, one.polynomial), *one.needs), known) for one, known in cases)
        return combine(proofs) if cases else None

    def _by_quotient(self, goal: Polynomial, variable: int, context: Context) -> Proof | None:
        """Bounds `a / b` by zero from below, and by the largest `a` over `b` from above."""
        value = self.expressions.meanings[variable]
        if not isinstance(value, Instruction) or value.opcode not in ("udiv", "sdiv", "lshr", "ashr"):
            return None
        (numerator, needs), (divisor, more) = map(self.expressions.natural, value.operands)
        if value.opcode.endswith("shr"):
            if divisor.variables or not 0 <= divisor.constant < 31:
                return None
            divisor = Polynomial.of(1 << divisor.constant)
        slope, rest = goal.split(variable)
        goals = [*needs, *more, divisor - 1]
        if slope.looks_positive:
            return self._all([rest, slope, *goals], context)
        largest = self._upper_bound(numerator, context)
        if largest is None or divisor.last_variable >= FIRST_VARYING:
            return None
        bound = Polynomial.variable(self.expressions.variable(Quotient(largest, divisor)))
        goals += [-slope, largest - numerator, largest, -largest + (2**31 - 1), -divisor + (2**31 - 1)]
        return self._all([slope * bound + rest, *goals], context)

    def _upper_bound(self, polynomial: Polynomial, context: Context) -> Polynomial | None:
        """Guesses an invariant that is never below the polynomial. The caller must prove that it is not."""
        while (variable := polynomial.last_variable) >= FIRST_VARYING:
            steps = (_Step.of(-polynomial, fact) for fact in context if fact.variable == variable)
            if not (step := next(filter(None, steps), None)):
                return None
            polynomial = -step.goal
        return polynomial

    def _bounds_of_type(self, goal: Polynomial, variable: int) -> list[Fact]:
        """A byte is at least 0, and too small to make a sum wrap. But its table need not have 256 elements."""
        own, (lowest, highest) = Polynomial.variable(variable), self.expressions.interval(variable)
        limit = HUGE if abs(goal.constant) >= HUGE else 2
        bounds = ((own - lowest, lowest), (-own + highest, highest))
        return [Fact(variable, polynomial, Premise()) for polynomial, bound in bounds if abs(bound) < limit]


class _Step(NamedTuple):
    """A goal without one of its variables: what is left after subtracting `multiplier` times a fact."""

    fact: Fact
    multiplier: Polynomial
    goal: Polynomial
    cancels: bool

    @classmethod
    def of(cls, goal: Polynomial, fact: Fact) -> "_Step | None":
        slope, rest = goal.split(fact.variable)
        multiplier = slope.divided_by(fact.polynomial.split(fact.variable)[0])
        if multiplier is None or not multiplier.looks_positive or fact.variable in multiplier.variables:
            return None
        left = goal - multiplier * fact.polynomial
        kept = {monomial for monomial, _ in left.terms}
        return cls(fact, multiplier, left, any(monomial and monomial not in kept for monomial, _ in rest.terms))

    def is_alternative_to(self, others: list["_Step"]) -> bool:
        """In `for k in 0..n { if k < m { … } }`, only the launch can tell which bound on `k` is the tighter."""
        is_new = all(other.goal.without_constant != self.goal.without_constant for other in others)
        return is_new and len(self.fact.polynomial.without_constant.terms) <= 2


def _either(alternatives: list[frozenset[Clause]]) -> frozenset[Clause]:
    clauses, *others = alternatives
    for other in others:
        joined = frozenset(first | second for first in clauses for second in other)
        joined = frozenset(clause for clause in joined if not any(smaller < clause for smaller in joined))
        if len(joined) <= _MAX_ALTERNATIVES and all(len(clause) <= _MAX_ALTERNATIVES for clause in joined):
            clauses = joined
    return clauses
