"""Finds which of its pointer parameters a kernel's PTX reads and writes through, whatever their Rust types say."""

import collections
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rustkernel.isa import ptx

# The result of one of these instructions may point into the same array as one of its inputs.
_POINTER_ARITHMETIC = {"mov", "cvta", "add", "mad", "selp", "and", "or", "sub"}
_LOADS = {"ld", "ldu", "prefetch", "prefetchu"}

_Origins = dict[str, set[int]]
"""For each register and call argument, the positions of the parameters whose arrays it may point into."""


@dataclass
class Uses:
    """How a function uses its pointers. Each set holds positions in the function's list of PTX parameters."""

    read: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    atomic: set[int] = field(default_factory=set)
    escaped: set[int] = field(default_factory=set)
    """The pointers that the analysis loses track of, such as those stored in memory. They may be read or written."""


class _Flow(NamedTuple):
    """An instruction that may copy or offset a pointer."""

    results: list[str]
    inputs: list[str]
    subtracted: list[str] | None
    """The registers in the second input of a `sub`. It is None for any other instruction."""


def find(program: ptx.Program, entry: str, pointers: Collection[int]) -> Uses:
    """Returns how a kernel uses the parameters at the positions `pointers`."""
    return _Analysis(program).uses(program.functions[entry], pointers)


class _Analysis:
    def __init__(self, program: ptx.Program) -> None:
        self._program = program
        self._callees: dict[str, Uses | None] = {}

    def uses(self, function: ptx.Function, pointers: Collection[int]) -> Uses:
        origins, uses = _origins(function, pointers), Uses()

        def origins_of(operand: str) -> set[int]:
            return set[int]().union(*(origins[name] for name in ptx.names(operand)))

        for instruction in function.body:
            op, operands = instruction.op, instruction.operands
            if op == "call":
                self._add_call(operands, origins, uses)
            elif op not in (*_POINTER_ARITHMETIC, "setp") and not _moves_parameter(instruction):
                for position, operand in enumerate(operands):
                    if operand.startswith("["):
                        for use in _uses_of_address(instruction, position, uses):
                            use.update(origins_of(operand))
                    elif position > 0:
                        uses.escaped.update(origins_of(operand))
        return uses

    def _add_call(self, operands: tuple[str, ...], origins: _Origins, uses: Uses) -> None:
        # The operands are an optional list of results, the callee, and an optional list of arguments.
        target, *rest = operands[1:] if operands[0].startswith("(") else operands
        arguments = ptx.members(rest[0]) if rest else []
        callee = self._callee_uses(target) or Uses(escaped=set(range(len(arguments))))
        for position, argument in enumerate(arguments):
            for use, callee_positions in vars(callee).items():
                if position in callee_positions:
                    getattr(uses, use).update(origins[argument])

    def _callee_uses(self, name: str) -> Uses | None:
        """Returns None for a function that is called indirectly or recursively, or that is not in the module."""
        if name not in self._callees and name in self._program.functions:
            function, self._callees[name] = self._program.functions[name], None
            uses = self.uses(function, range(len(function.parameters)))
            # A large parameter may hold several pointers, and one whose address is taken may be read by any route.
            address_taken = {
                operand_name
                for instruction in function.body
                if instruction.op != "ld"
                for operand_name in ptx.names(" ".join(instruction.operands))
            }
            untracked = {
                position
                for position, parameter in enumerate(function.parameters)
                if parameter.size > 8 or parameter.name in address_taken
            }
            self._callees[name] = Uses(
                uses.read, uses.written - untracked, uses.atomic - untracked, uses.escaped | untracked
            )
        return self._callees.get(name)


def _uses_of_address(instruction: ptx.Instruction, position: int, uses: Uses) -> list[set[int]]:
    """Returns the sets in `uses` that an address belongs in, when it is an instruction's operand at this position.

    The address of a tensor map stands for the array that the map describes.
    """
    op, modifiers = instruction.op, instruction.modifiers
    if op == "prefetch" and "tensormap" in modifiers:
        return []
    if op == "cp" and position == 0 and "bulk_group" in modifiers:
        return [uses.read, uses.written, uses.atomic] if "reduce" in modifiers else [uses.written]
    if op in _LOADS or (op == "cp" and position == 1):
        return [uses.read]
    if op in ("atom", "red"):
        return [uses.read, uses.written, uses.atomic]
    return [uses.written] if op == "st" else [uses.escaped]


def _moves_parameter(instruction: ptx.Instruction) -> bool:
    """Returns whether an instruction loads a parameter or stores a call's argument. A returned pointer escapes."""
    is_return_value = instruction.op == "st" and "retval" in instruction.operands[0]
    return instruction.op in ("ld", "st") and instruction.modifiers[0].startswith("param") and not is_return_value


def _origins(function: ptx.Function, pointers: Collection[int]) -> _Origins:
    origins: _Origins = collections.defaultdict(set)
    origins.update({function.parameters[position].name: {position} for position in pointers})
    flows = list(_flows(function))
    # The difference of two pointers into one array is not a pointer. To tell that case from an offset, every other
    # pointer must be known first, so subtractions join only in a second round.
    _propagate(origins, [flow for flow in flows if flow.subtracted is None])
    _propagate(origins, flows)
    return origins


def _propagate(origins: _Origins, flows: list[_Flow]) -> None:
    """Extends `origins` along the flows until it stops growing."""
    previous_size = -1
    while (size := sum(map(len, origins.values()))) != previous_size:
        previous_size = size
        for results, inputs, subtracted in flows:
            inherited = set[int]().union(*(origins[name] for name in inputs))
            inherited.difference_update(*(origins[name] for name in subtracted or ()))
            for result in results:
                origins[result] |= inherited


def _flows(function: ptx.Function) -> Iterator[_Flow]:
    for instruction in function.body:
        if instruction.op in _POINTER_ARITHMETIC or _moves_parameter(instruction):
            results, *inputs = map(ptx.names, instruction.operands)
            if instruction.op == "sub":
                yield _Flow(results, inputs[0], inputs[1])
            else:
                # In `a * b + c`, only `c` can be the pointer.
                inputs = inputs[2:] if instruction.op == "mad" else inputs
                yield _Flow(results, [name for names in inputs for name in names], None)
