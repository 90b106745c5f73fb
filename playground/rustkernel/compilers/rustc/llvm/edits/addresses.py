"""Rewrites the addresses of a loop from the polynomials of their indices."""

from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.analysis.cfg import Loop
from rustkernel.compilers.rustc.llvm.analysis.expressions import Expressions
from rustkernel.compilers.rustc.llvm.analysis.polynomials import Polynomial
from rustkernel.compilers.rustc.llvm.edits import evaluation
from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Type, Value

_IN_RANGE = "rustkernel.in_range"


class Counter(NamedTuple):
    """A phi of a loop's header that adds an invariant in each iteration."""

    phi: Instruction
    start: Value
    increment: Instruction
    step: Value

    @classmethod
    def of(cls, phi: Value, loop: Loop) -> "Counter | None":
        if not isinstance(phi, Instruction) or phi.opcode != "phi" or phi.block != loop.header:
            return None
        incoming = {source: value for value, source in phi.incomings}
        increment = incoming[loop.latch]
        if not isinstance(increment, Instruction) or increment.opcode != "add" or phi not in increment.operands:
            return None
        step = increment.operands[increment.operands[0] == phi]
        return None if loop.varies(step) else cls(phi, incoming[loop.preheader], increment, step)


class Addresses:
    def __init__(self, expressions: Expressions) -> None:
        self._expressions = expressions
        self._pointers: dict[tuple[Value, Type, Polynomial, Loop], Value | None] = {}

    def rewrite(self, address: Instruction, index: Polynomial, loops: list[Loop], is_in_range: bool) -> None:
        """Rewrites an address whose index equals a polynomial. `loops` are around it, from the outside in."""
        # Each further loop with a pointer of its own would cost registers, and save little.
        if pointer := self._moving_pointer(address, index.without_constant, loops[-2:]):
            for load in address.users if is_in_range else ():
                if isinstance(load, Instruction) and load.opcode == "load":
                    load.set_metadata(_IN_RANGE, ())
            address.replace_with(Builder.before(address).gep(address.source_type, pointer, index.constant))
        elif address.operands[1].opcode in ("sext", "zext"):
            # `(a + k) as usize` becomes `a as usize + k as usize`, of which a part can leave the loop.
            address.set_operand(1, evaluation.evaluate(Builder.before(address), index, self._expressions.value_of))

    def _moving_pointer(self, address: Instruction, index: Polynomial, loops: list[Loop]) -> Value | None:
        """Returns a phi of the last loop that points at the element, if the index moves evenly in that loop."""
        if not loops:
            return None
        key = address.operands[0], address.source_type, index, loops[-1]
        if key not in self._pointers:
            counter = self._only_counter(index, loops[-1]) if not loops[-1].varies(address.operands[0]) else None
            self._pointers[key] = counter and self._add_pointer(address, index, counter, loops)
        return self._pointers[key]

    def _only_counter(self, index: Polynomial, loop: Loop) -> Counter | None:
        varying = [variable for variable in index.variables if loop.varies(self._expressions.value_of(variable))]
        if len(varying) != 1 or varying[0] in index.split(varying[0])[0].variables:
            return None
        counter = Counter.of(self._expressions.value_of(varying[0]), loop)
        return counter if counter and (counter.phi.type.width == 64 or "nsw" in counter.increment.flags) else None

    def _add_pointer(self, address: Instruction, index: Polynomial, counter: Counter, loops: list[Loop]) -> Value:
        *outer, loop = loops
        build, type = Builder.before(loop.preheader.terminator).located_at(address), address.source_type
        variable, read = self._expressions.variable(counter.phi), self._expressions.value_of
        start = index.substitute(variable, self._whole(counter.start))
        first = self._moving_pointer(address, start, outer)
        first = first or build.gep(type, address.operands[0], evaluation.evaluate(build, start, read))
        stride = evaluation.evaluate(build, index.split(variable)[0] * self._whole(counter.step), read)
        pointer = Builder.before(counter.phi).phi(first.type, [(first, loop.preheader)])
        following = Builder.before(loop.latch.terminator).located_at(address).gep(type, pointer, stride)
        pointer.add_incoming(following, loop.latch)
        return pointer

    def _whole(self, value: Value) -> Polynomial:
        """Returns a value as a polynomial without looking into it, since its arithmetic may wrap."""
        number = value.signed
        return Polynomial.variable(self._expressions.variable(value)) if number is None else Polynomial.of(number)


def stays_in_range(load: Instruction) -> bool:
    """Returns whether a load is within its slice in every iteration, even if a check in an earlier one would fail."""
    return load.metadata(_IN_RANGE) is not None and root(load.operands[0]).opcode == "phi"


def root(pointer: Value) -> Value:
    while pointer.opcode == "getelementptr":
        pointer = pointer.operands[0]
    return pointer
