"""Polynomials with integer coefficients, over numbered variables."""

import itertools
from collections.abc import Callable, Iterable

Monomial = tuple[int, ...]
"""The variables of a product, in ascending order. The constant term has none."""
Interval = tuple[int, int]


class Polynomial:
    """An immutable sum of terms. Its arithmetic is exact, and never wraps."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        sums: dict[Monomial, int] = {}
        for monomial, factor in terms:
            sums[monomial] = sums.get(monomial, 0) + factor
        self.terms = tuple(sorted(term for term in sums.items() if term[1]))

    @classmethod
    def of(cls, number: "int | Polynomial") -> "Polynomial":
        return number if isinstance(number, Polynomial) else cls([((), number)])

    @classmethod
    def variable(cls, variable: int) -> "Polynomial":
        return cls([((variable,), 1)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __repr__(self) -> str:
        return " + ".join("*".join([str(factor), *(f"v{one}" for one in term)]) for term, factor in self.terms) or "0"

    def __add__(self, other: "int | Polynomial") -> "Polynomial":
        return Polynomial(self.terms + Polynomial.of(other).terms)

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __sub__(self, other: "int | Polynomial") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "int | Polynomial") -> "Polynomial":
        pairs = itertools.product(self.terms, Polynomial.of(other).terms)
        return Polynomial((tuple(sorted(left + right)), a * b) for (left, a), (right, b) in pairs)

    @property
    def constant(self) -> int:
        """The constant term."""
        return self.terms[0][1] if self.terms and not self.terms[0][0] else 0

    @property
    def without_constant(self) -> "Polynomial":
        return self - self.constant

    @property
    def variables(self) -> set[int]:
        return {variable for monomial, _ in self.terms for variable in monomial}

    @property
    def last_variable(self) -> int:
        """The variable with the highest number, or -1 if this is a constant."""
        return max((monomial[-1] for monomial, _ in self.terms if monomial), default=-1)

    @property
    def looks_positive(self) -> bool:
        """Whether the term of the highest degree has a positive coefficient."""
        return bool(self.terms) and max(self.terms, key=lambda term: len(term[0]))[1] > 0

    def split(self, variable: int) -> tuple["Polynomial", "Polynomial"]:
        """Returns `a` and `b` such that this is `a * variable + b`, and `b` does not have the variable."""
        slope = [(_without(monomial, variable), factor) for monomial, factor in self.terms if variable in monomial]
        return Polynomial(slope), Polynomial(term for term in self.terms if variable not in term[0])

    def divided_by(self, divisor: "Polynomial") -> "Polynomial | None":
        """Returns the quotient, if the divisor is a single term that leaves no remainder."""
        if len(divisor.terms) != 1:
            return None
        ((variables, factor),) = divisor.terms
        quotient = Polynomial((monomial, own // factor) for monomial, own in self.terms)
        for variable in variables:
            quotient = quotient.split(variable)[0]
        return quotient if quotient * divisor == self else None

    def substitute(self, variable: int, replacement: "Polynomial") -> "Polynomial":
        slope, rest = self.split(variable)
        return slope.substitute(variable, replacement) * replacement + rest if slope.terms else self

    def interval(self, interval_of: Callable[[int], Interval]) -> Interval:
        """Returns bounds on the value, given bounds on each variable."""
        lowest = highest = 0
        for monomial, factor in self.terms:
            term = factor, factor
            for variable in monomial:
                term = multiply(term, interval_of(variable))
            lowest, highest = lowest + term[0], highest + term[1]
        return lowest, highest


def multiply(left: Interval, right: Interval) -> Interval:
    corners = [a * b for a in left for b in right]
    return min(corners), max(corners)


def signed_range(width: int) -> Interval:
    return -(1 << width - 1), (1 << width - 1) - 1


def _without(monomial: Monomial, variable: int) -> Monomial:
    position = monomial.index(variable)
    return monomial[:position] + monomial[position + 1 :]
