"""Takes conditions apart into comparisons."""

from collections.abc import Iterator
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition
from rustkernel.compilers.rustc.llvm.ir import Instruction, Value

_OPPOSITES = {"eq": "ne", "ult": "uge", "ule": "ugt", "slt": "sge", "sle": "sgt"}
_OPPOSITES |= {opposite: predicate for predicate, opposite in _OPPOSITES.items()}
_MIRRORS = {"ugt": "ult", "uge": "ule", "sgt": "slt", "sge": "sle"}


class Comparison(NamedTuple):
    """A comparison of integers that is true. The predicate is `eq`, `ne`, or a kind of "less than"."""

    predicate: str
    left: Value
    right: Value


def as_comparison(condition: Condition) -> Comparison | None:
    value = condition.value
    if not isinstance(value, Instruction) or value.opcode != "icmp":
        return None
    predicate = value.predicate if condition.holds else _OPPOSITES[value.predicate]
    left, right = value.operands
    if not 1 < left.type.width <= 64:
        return None
    return Comparison(_MIRRORS[predicate], right, left) if predicate in _MIRRORS else Comparison(predicate, left, right)


def conjuncts(condition: Condition) -> list[Condition]:
    """Returns conditions that all hold exactly when this one does."""
    value, holds = condition
    operands = value.operands
    if value.opcode == "xor" and operands[1].unsigned == 1:
        return conjuncts(Condition(operands[0], not holds))
    if value.opcode == ("and" if holds else "or"):
        return [*conjuncts(Condition(operands[0], holds)), *conjuncts(Condition(operands[1], holds))]
    # LLVM writes `a && b` as `select a, b, false`, and `a || b` as `select a, true, b`.
    if value.opcode == "select" and operands[2 if holds else 1].unsigned == (not holds):
        other = operands[1 if holds else 2]
        return [*conjuncts(Condition(operands[0], holds)), *conjuncts(Condition(other, holds))]
    return [condition]


def disjuncts(condition: Condition) -> list[Condition]:
    """Returns conditions of which at least one holds exactly when this one does."""
    return [part.negated() for part in conjuncts(condition.negated())]


def consequences(condition: Condition) -> Iterator[Condition]:
    """Yields the conjuncts, and what they imply about a `bool` that a `select` makes as a byte."""
    for part in conjuncts(condition):
        yield part
        if part.value.opcode == "trunc" and (byte := part.value.operands[0]).opcode == "select":
            test, if_true, if_false = byte.operands
            for arm, is_taken in ((if_true, True), (if_false, False)):
                if arm.unsigned == (not part.holds):
                    yield from conjuncts(Condition(test, not is_taken))
