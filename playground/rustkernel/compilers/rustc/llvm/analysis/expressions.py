"""Reads the integer arithmetic of a loop as polynomials.

A variable stands for an IR value that is not arithmetic, read as a signed integer. An IR value equals its polynomial
modulo 2^width, so a sum may wrap on the way. Only the value that is compared or extended has to fit its type.
"""

import functools
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.analysis.cfg import ControlFlow, Loop
from rustkernel.compilers.rustc.llvm.analysis.polynomials import Interval, Polynomial, signed_range
from rustkernel.compilers.rustc.llvm.analysis.slices import is_length
from rustkernel.compilers.rustc.llvm.ir import Instruction, Value

# The variables that the loop changes are numbered from here in program order, so they sort after all the others.
FIRST_VARYING = 1 << 20
# No allocation is larger, and so the sum of a length and a few products fits 64 bits.
MAX_LENGTH = 1 << 56
_MAX_TERMS = 32
_MAX_DEGREE = 8
_MAX_DEPTH = 50
_SPECIAL_REGISTERS = {"tid": (0, 1023), "ntid": (1, 1024), "ctaid": (0, 2**31 - 2), "nctaid": (1, 2**31 - 1)}


class Expression(NamedTuple):
    """A polynomial that describes a value, provided that each polynomial in `needs` is not negative."""

    polynomial: Polynomial
    needs: tuple[Polynomial, ...] = ()


class Quotient(NamedTuple):
    """An invariant that the program does not compute: the rounded-down quotient of two that are not negative."""

    numerator: Polynomial
    denominator: Polynomial


class Expressions:
    def __init__(self, cfg: ControlFlow, loop: Loop) -> None:
        self.loop = loop
        self.meanings: dict[int, Value | Quotient] = {}
        self._variables: dict[Value | Quotient, int] = {}
        self._expressions: dict[Value, Expression] = {}
        self._depth = 0
        self.exact = functools.cache(self._exact)
        instructions = [one for block in cfg.sorted(loop.blocks) for one in block.instructions]
        self._varying = {one: number for number, one in enumerate(instructions, FIRST_VARYING)}

    def variable(self, meaning: Value | Quotient) -> int:
        if meaning not in self._variables:
            is_varying = isinstance(meaning, Instruction) and meaning in self._varying
            number = self._varying[meaning] if isinstance(meaning, Instruction) and is_varying else len(self.meanings)
            self._variables[meaning], self.meanings[number] = number, meaning
        return self._variables[meaning]

    def value_of(self, variable: int) -> Value:
        """Returns the IR value of a variable that is not a quotient."""
        meaning = self.meanings[variable]
        assert isinstance(meaning, Value)
        return meaning

    def interval(self, variable: int) -> Interval:
        """Returns a variable's bounds. For an invariant of 64 bits they are an assumption, which `needs_test`."""
        meaning = self.meanings[variable]
        if isinstance(meaning, Quotient):
            return 0, 2**31 - 1
        if is_length(meaning):
            return 0, MAX_LENGTH
        if self.needs_test(variable):
            return -(2**31) * _looks_negative(meaning), 2**31 - 1
        return _known_interval(meaning)

    def needs_test(self, variable: int) -> bool:
        meaning = self.meanings[variable]
        if isinstance(meaning, Quotient) or variable >= FIRST_VARYING or is_length(meaning):
            return False
        return _known_interval(meaning)[1] >= 2**31

    def modular(self, value: Value) -> Expression:
        """Returns an expression that equals the value modulo 2^width."""
        if value not in self._expressions:
            self._depth += 1
            expression = self._expand(value) if self._depth < _MAX_DEPTH else None
            self._depth -= 1
            if expression is None or _is_too_large(expression.polynomial):
                expression = Expression(Polynomial.variable(self.variable(value)))
            self._expressions[value] = expression
        return self._expressions[value]

    def _exact(self, value: Value) -> Expression:
        """Returns an expression that equals the value, read as a signed integer."""
        polynomial, needs = self.modular(value)
        if value.is_constant or value in self._variables or value.opcode in ("sext", "zext"):
            return Expression(polynomial, needs)
        if isinstance(value, Instruction) and value.opcode in ("add", "sub", "mul") and "nsw" in value.flags:
            return Expression(polynomial, _union(*(self.exact(operand).needs for operand in value.operands)))
        lowest, highest = signed_range(value.type.width)
        return Expression(polynomial, (*needs, polynomial - lowest, -polynomial + highest))

    def natural(self, value: Value) -> Expression:
        """Returns an expression that equals the value and is not negative, so that signedness does not matter."""
        polynomial, needs = self.exact(value)
        return Expression(polynomial, (polynomial, *needs))

    def _expand(self, value: Value) -> Expression | None:
        if (number := value.signed) is not None:
            return Expression(Polynomial.of(number))
        if not isinstance(value, Instruction):
            return None
        opcode, operands, is_varying = value.opcode, value.operands, value in self._varying
        if opcode in ("sext", "zext") and operands[0].type.width >= 32:
            return (self.exact if opcode == "sext" else self.natural)(operands[0])
        if opcode == "trunc" and is_varying and operands[0].type.width <= 64:
            return self.modular(operands[0])
        if opcode == "or" and "disjoint" in value.flags:
            opcode = "add"
        if opcode not in ("add", "sub", "mul", "shl", "xor"):
            return None
        constant = operands[1].signed
        # An invariant is taken apart only in case its terms cancel, as those of `(y + r) - (y - r)` do. The sum that
        # LLVM has proved not to wrap is the thread's index, of which the parts mean nothing.
        if not is_varying and constant is None and (opcode == "mul" or value.flags >= {"nsw", "nuw"}):
            return None
        if (opcode == "shl" and not 0 <= (constant or -1) < 31) or (opcode == "xor" and constant != -1):
            return None
        (left, left_needs), (right, right_needs) = map(self.modular, operands)
        if opcode == "shl":
            opcode, right = "mul", Polynomial.of(1 << right.constant)
        result = left + right if opcode == "add" else left * right if opcode == "mul" else left - right
        return Expression(-left - 1 if opcode == "xor" else result, _union(left_needs, right_needs))


def _is_too_large(polynomial: Polynomial) -> bool:
    return len(polynomial.terms) > _MAX_TERMS or any(len(monomial) > _MAX_DEGREE for monomial, _ in polynomial.terms)


def _union(*needs: tuple[Polynomial, ...]) -> tuple[Polynomial, ...]:
    return tuple(dict.fromkeys(need for some in needs for need in some))


def _known_interval(value: Value) -> Interval:
    whole = signed_range(value.type.width)
    if not isinstance(value, Instruction):
        return whole
    if value.callee_name.startswith("llvm.nvvm.read.ptx.sreg."):
        return _SPECIAL_REGISTERS.get(value.callee_name.split(".")[5], whole)
    if value.opcode in ("zext", "sext") and (width := value.operands[0].type.width) < 32:
        return (0, 2**width - 1) if value.opcode == "zext" else signed_range(width)
    if value.opcode in ("and", "urem", "lshr") and (constant := value.operands[1].signed or 0) > 0:
        return 0, whole[1] >> constant - 1 if value.opcode == "lshr" else constant - (value.opcode == "urem")
    return whole


def _looks_negative(value: Value) -> bool:
    """Guesses whether a 64-bit value is an `isize` that is often below zero, such as the counter of `-r..=r`."""
    starts = value.operands if value.opcode == "phi" else []
    return any((start.signed or 0) < 0 or start.opcode == "sub" for start in starts)
