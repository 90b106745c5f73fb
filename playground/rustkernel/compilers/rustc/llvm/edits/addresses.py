"""Rewrites the addresses of a loop from the polynomials of their indices."""

from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.analysis.cfg import Loop
from rustkernel.compilers.rustc.llvm.analysis.expressions import Expressions
from rustkernel.compilers.rustc.llvm.analysis.polynomials import Polynomial
from rustkernel.compilers.rustc.llvm.edits import evaluation
from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Parameter, Type, Value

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
        self._pointers: dict[tuple[Value, Type, Polynomial, Loop], Value] = {}

    def rewrite(self, address: Instruction, index: Polynomial, loop: Loop) -> None:
        """Rewrites an address whose index is known to be in range. `loop` is the innermost loop around it."""
        loads = [user for user in address.users if isinstance(user, Instruction) and user.opcode == "load"]
        is_whole_slice = isinstance(address.operands[0], Parameter)
        if self._step(address, index, loop):
            for load in loads if is_whole_slice else ():
                load.set_metadata(_IN_RANGE, ())
        elif address.operands[1].opcode in ("sext", "zext"):
            # `(a + k) as usize` becomes `a as usize + k as usize`, of which a part can leave the loop.
            address.set_operand(1, evaluation.evaluate(Builder.before(address), index, self._expressions.value_of))

    def _step(self, address: Instruction, index: Polynomial, loop: Loop) -> bool:
        """Replaces an address with a pointer that moves in each iteration, if it moves evenly."""
        base, moving = address.operands[0], index.without_constant
        varying = [one for one in sorted(index.variables) if loop.varies(self._expressions.value_of(one))]
        if len(varying) != 1 or loop.varies(base):
            return False
        counter, (slope, _) = Counter.of(self._expressions.value_of(varying[0]), loop), index.split(varying[0])
        if not counter or varying[0] in slope.variables:
            return False
        if counter.phi.type.width < 64 and "nsw" not in counter.increment.flags:
            return False
        key = base, address.source_type, moving, loop
        if key not in self._pointers:
            self._pointers[key] = self._add_pointer(address, moving, counter, loop)
        address.replace_with(Builder.before(address).gep(address.source_type, self._pointers[key], index.constant))
        return True

    def _add_pointer(self, address: Instruction, index: Polynomial, counter: Counter, loop: Loop) -> Value:
        build, type = Builder.before(loop.preheader.terminator).located_at(address), address.source_type
        variable = self._expressions.variable(counter.phi)

        def evaluate(polynomial: Polynomial, in_place_of_counter: Value) -> Value:
            def read(one: int) -> Value:
                return in_place_of_counter if one == variable else self._expressions.value_of(one)

            return evaluation.evaluate(build, polynomial, read)

        first = build.gep(type, address.operands[0], evaluate(index, counter.start))
        stride = evaluate(index.split(variable)[0] * Polynomial.variable(variable), counter.step)
        pointer = Builder.before(counter.phi).phi(first.type, [(first, loop.preheader)])
        following = Builder.before(loop.latch.terminator).located_at(address).gep(type, pointer, stride)
        pointer.add_incoming(following, loop.latch)
        return pointer


def stays_in_range(load: Instruction) -> bool:
    """Returns whether a load is within its slice in every iteration, even if a check in an earlier one would fail."""
    return load.metadata(_IN_RANGE) is not None and root(load.operands[0]).opcode == "phi"


def root(pointer: Value) -> Value:
    while pointer.opcode == "getelementptr":
        pointer = pointer.operands[0]
    return pointer
