"""Writes the instructions that evaluate polynomials, and that test a proof's precondition."""

import functools
from collections.abc import Callable, Iterable

from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition
from rustkernel.compilers.rustc.llvm.analysis.expressions import Expressions, Quotient
from rustkernel.compilers.rustc.llvm.analysis.polynomials import Interval, Monomial, Polynomial, multiply, signed_range
from rustkernel.compilers.rustc.llvm.analysis.prover import Clause, Proof
from rustkernel.compilers.rustc.llvm.ir import Builder, Value


def evaluate(build: Builder, polynomial: Polynomial, read: Callable[[int], Value]) -> Value:
    """Computes a polynomial in 64 bits, with its innermost variable last so that LLVM can hoist the rest."""
    if (variable := polynomial.last_variable) < 0:
        return build.integer(64, polynomial.constant)
    slope, rest = (evaluate(build, part, read) for part in polynomial.split(variable))
    wide = build.cast("sext", read(variable), build.context.integer(64))
    return build.binary("add", rest, build.binary("mul", wide, slope))


def truth(build: Builder, condition: Condition) -> Value:
    """Returns the condition as an `i1` that is safe to branch on, even where the program would not have computed it."""
    value = build.freeze(condition.value)
    return value if condition.holds else build.binary("xor", value, 1)


def conjunction(build: Builder, values: Iterable[Value]) -> Value:
    return functools.reduce(functools.partial(build.binary, "and"), values, build.integer(1, 1))


def disjunction(build: Builder, values: Iterable[Value]) -> Value:
    return functools.reduce(functools.partial(build.binary, "or"), values, build.integer(1, 0))


def test(build: Builder, proof: Proof, expressions: Expressions) -> Value:
    """Returns an `i1` that is true if the proof's clauses and assumptions hold."""
    tester = _Tester(build, expressions)
    for variable in sorted(proof.assumed):
        tester.assume(variable)
    # The bounds on single variables come first. They often imply other clauses, or let them be tested in 32 bits.
    for clause in sorted(_essential(proof.clauses), key=lambda clause: not _is_bound(clause)):
        tester.require(clause)
    return tester.result()


def is_implied(clause: Clause, others: Iterable[Clause]) -> bool:
    """Returns whether one of the other clauses differs from this one only by smaller constants."""

    def is_met_if(strict: Polynomial) -> bool:
        return any(not (lax - strict).variables and lax.constant >= strict.constant for lax in clause)

    return any(all(map(is_met_if, other)) for other in others)


def _essential(clauses: frozenset[Clause]) -> list[list[Polynomial]]:
    """Leaves out each clause that a stricter one implies, and sorts the rest so that every build is the same."""
    kept: list[Clause] = []
    for clause in sorted(clauses, key=lambda clause: sorted(one.terms for one in clause)):
        if not is_implied(clause, kept):
            kept = [*(other for other in kept if not is_implied(other, [clause])), clause]
    return [sorted(clause, key=lambda one: one.terms) for clause in kept]


def _is_bound(clause: list[Polynomial]) -> bool:
    terms = clause[0].without_constant.terms
    return len(clause) == len(terms) == len(terms[0][0]) == 1


def _fits(interval: Interval, width: int) -> bool:
    return signed_range(width)[0] <= interval[0] and interval[1] <= signed_range(width)[1]


class _Tester:
    """Each test may rely on the ones before it, since it does not matter once one of those has failed."""

    def __init__(self, build: Builder, expressions: Expressions) -> None:
        self._build, self._expressions = build, expressions
        self._tests: list[Value] = []
        self._intervals: dict[int, Interval] = {}
        self._magnitudes = build.integer(64, 0)
        """The `or` of the values that must be below 2^31."""
        self._product = functools.cache(self._multiply)
        self._narrow = functools.cache(self._require_32_bits)

    def assume(self, variable: int) -> None:
        self._add_magnitude(self._product((variable,)), self._interval(variable))

    def require(self, clause: list[Polynomial]) -> None:
        if any(polynomial.interval(self._interval)[0] >= 0 for polynomial in clause):
            return
        self._tests.append(disjunction(self._build, map(self._is_natural, clause)))
        if _is_bound(clause):
            constant, (((variable,), factor),) = clause[0].constant, clause[0].without_constant.terms
            lowest, highest = self._interval(variable)
            if factor > 0:
                self._intervals[variable] = max(lowest, -(constant // factor)), highest
            else:
                self._intervals[variable] = lowest, min(highest, constant // -factor)

    def result(self) -> Value:
        return conjunction(self._build, [*self._tests, self._build.icmp("ult", self._magnitudes, 2**31)])

    def _interval(self, variable: int) -> Interval:
        return self._intervals.get(variable) or self._expressions.interval(variable)

    def _is_natural(self, polynomial: Polynomial) -> Value:
        """Compares the positive terms with the negative ones, which are often shared with another clause."""
        negative = -Polynomial(term for term in polynomial.without_constant.terms if term[1] < 0)
        sides = [polynomial + negative, negative]
        if not negative.terms:
            sides = [polynomial.without_constant, Polynomial.of(-polynomial.constant)]
        intervals = [side.interval(self._interval) for side in sides]
        if not all(_fits(interval, 64) for interval in intervals):
            for monomial, factor in polynomial.without_constant.terms:
                if len(monomial) > 1 or abs(factor) > 1:
                    self._narrow(monomial)
            # Such a constant only says that a sum fits 64 bits, as any sum of narrow products does.
            if polynomial.constant >= 1 << 62:
                return self._build.integer(1, 1)
        type = self._build.context.integer(32 if all(_fits(interval, 32) for interval in intervals) else 64)
        return self._build.icmp("sge", *(self._build.cast("trunc", self._sum(side), type) for side in sides))

    def _sum(self, polynomial: Polynomial) -> Value:
        total = self._build.integer(64, 0)
        for monomial, factor in reversed(polynomial.terms):
            total = self._build.binary("add", total, self._build.binary("mul", self._product(monomial), factor))
        return total

    def _multiply(self, monomial: Monomial) -> Value:
        build, narrow, wide = self._build, self._build.context.integer(32), self._build.context.integer(64)
        if not monomial:
            return build.integer(64, 1)
        if len(monomial) > 1:
            return build.binary("mul", self._factor(monomial[:-1]), self._factor(monomial[-1:]))
        meaning = self._expressions.meanings[monomial[0]]
        if not isinstance(meaning, Quotient):
            return build.cast("sext", build.freeze(meaning), wide)
        numerator, divisor = (build.cast("trunc", self._sum(part), narrow) for part in meaning)
        divisor = build.intrinsic("llvm.umax", [narrow], divisor, build.integer(32, 1))
        return build.cast("zext", build.binary("udiv", numerator, divisor), wide)

    def _factor(self, monomial: Monomial) -> Value:
        """Shows LLVM that a factor has 32 bits, so that the product is one instruction."""
        build, value = self._build, self._product(monomial)
        if not _fits(functools.reduce(multiply, map(self._interval, monomial)), 32):
            return value
        return build.cast("sext", build.cast("trunc", value, build.context.integer(32)), value.type)

    def _require_32_bits(self, monomial: Monomial) -> None:
        """Requires that a product fit 32 bits, and that it did not overflow on the way."""
        if len(monomial) > 1:
            self._narrow(monomial[:-1])
            self._narrow(monomial[-1:])
        if not _fits(interval := functools.reduce(multiply, map(self._interval, monomial)), 32):
            self._add_magnitude(self._product(monomial), interval)

    def _add_magnitude(self, value: Value, interval: Interval) -> None:
        if interval[0] < 0:
            value = self._build.binary("lshr", self._build.binary("add", value, 2**31), 1)
        self._magnitudes = self._build.binary("or", self._magnitudes, value)
