"""Reads a bounds check or an address as `base + constant`, so that neighbouring elements can share one test."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.analysis import conditions
from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition
from rustkernel.compilers.rustc.llvm.analysis.slices import element_size, is_length, length_of
from rustkernel.compilers.rustc.llvm.edits import evaluation
from rustkernel.compilers.rustc.llvm.edits.addresses import root
from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Module, Parameter, Value

_MAX_OFFSET = 1 << 20
_MAX_DEPTH = 4
_KEEPS_ITS_VALUE = {"zext": {"nuw", "disjoint"}, "sext": {"nsw", "disjoint"}}


class _Term(NamedTuple):
    value: Value
    extension: str = "zext"


class Base(NamedTuple):
    """The part that several indices into one slice share. If two of them are in range, so are those in between."""

    length: Value
    terms: tuple[_Term, ...]
    wraps: bool = False
    """Whether the constant is added to one `i32` before that is extended."""
    start: Parameter | None = None
    """The slice's pointer, if the one term is a pointer into the slice. Offsets are then in bytes."""

    def compute(self, build: Builder, offset: int) -> Value:
        wide = self.length.type
        if self.start:
            pointer, start = (build.cast("ptrtoint", one, wide) for one in (self.terms[0].value, self.start))
            return build.binary("add", build.binary("sub", pointer, start), offset)
        if self.wraps:
            return build.cast("sext", build.binary("add", self.terms[0].value, offset), wide)
        parts = [build.cast(extension, value, wide) for value, extension in self.terms]
        parts += [Value.integer(wide, offset)] if offset or not parts else []
        return functools.reduce(functools.partial(build.binary, "add"), parts)

    def limit(self, build: Builder) -> Value:
        return build.binary("mul", self.length, element_size(self.start)) if self.start else self.length


class Elements(NamedTuple):
    """Indices that must be in range."""

    base: Base
    offsets: tuple[int, ...]


def of_check(check: Condition) -> Elements | None:
    comparison = conditions.as_comparison(check)
    if not comparison or comparison.predicate != "ult" or not is_length(comparison.right):
        return None
    _, index, length = comparison
    if index.opcode == "sext" and index.operands[0].type.width == 32:
        term, offset = _split_constant(index.operands[0], set())
        return Elements(Base(length, (_Term(term, "sext"),), wraps=True), (offset,))
    return _elements(length, [index], (0,))


def of_load(load: Instruction, module: Module) -> Elements | None:
    """Returns the first and last element that a load reads, if its address is plainly within a kernel's slice."""
    steps, pointer = [], load.operands[0]
    while isinstance(pointer, Instruction) and pointer.opcode == "getelementptr" and len(pointer.operands) == 2:
        steps.append((pointer.operands[1], module.size_of(pointer.source_type)))
        pointer = pointer.operands[0]
    start = _iterated_slice(pointer) or pointer
    if not isinstance(start, Parameter) or not (length := length_of(start)):
        return None
    size = element_size(start)
    first_byte = sum((index.signed or 0) * scale for index, scale in steps)
    last_byte = first_byte + module.size_of(load.type) - 1
    indices = [(index, scale) for index, scale in steps if index.signed is None]
    if start != pointer:
        is_near = not indices and abs(first_byte) < _MAX_OFFSET
        return Elements(Base(length, (_Term(pointer),), start=start), (first_byte, last_byte)) if is_near else None
    if any(scale != size or index.type.width != 64 for index, scale in indices) or abs(first_byte) >= _MAX_OFFSET:
        return None
    return _elements(length, [index for index, _ in indices], (first_byte // size, last_byte // size))


def _iterated_slice(pointer: Value) -> Value | None:
    """If a pointer is a phi that moves through one array, as an iterator's does, returns the start of that array."""
    origins = {root(operand) for operand in pointer.operands} - {pointer} if pointer.opcode == "phi" else set()
    return origins.pop() if len(origins) == 1 else None


def test(build: Builder, claims: Iterable[Elements]) -> Value:
    """Returns an `i1` that is true if all the elements exist."""
    offsets: dict[Base, list[int]] = {}
    for base, own in claims:
        offsets.setdefault(base, []).extend(own)
    # Of the 32-bit indices into one slice, only the largest is compared with its 64-bit length.
    narrow: dict[tuple[Value, str], list[Value]] = {}
    pairs = []
    for base, found in offsets.items():
        limit = base.limit(build)
        for index in (base.compute(build, offset) for offset in sorted({min(found), max(found)})):
            if index.opcode in _KEEPS_ITS_VALUE and index.operands[0].type.width == 32:
                narrow.setdefault((limit, index.opcode), []).append(index.operands[0])
            else:
                pairs.append((index, limit))
    for (length, extension), values in narrow.items():
        largest = functools.reduce(lambda a, b: build.intrinsic("llvm.umax", [a.type], a, b), values)
        pairs.append((build.cast(extension, largest, length.type), length))
    tests = [build.freeze(build.icmp("ult", index, length)) for index, length in pairs]
    # LLVM would do the same with 64-bit indices, whose maximum takes a GPU twice as long as their comparison.
    lengths = [length for _, length in pairs]
    opaque = (
        _hide(build, one) if lengths.count(length) > 1 else one for one, length in zip(tests, lengths, strict=True)
    )
    return evaluation.conjunction(build, opaque)


def _hide(build: Builder, condition: Value) -> Value:
    return build.assembly("", "=b,0", condition, result=condition.type, has_side_effects=False)


def _elements(length: Value, indices: list[Value], offsets: tuple[int, ...]) -> Elements:
    terms, constant, pending = [], 0, [(index, _MAX_DEPTH) for index in indices]
    while pending:
        value, depth = pending.pop()
        if (number := value.signed) is not None and abs(number) < _MAX_OFFSET:
            constant += number
        elif depth and _is_sum(value):
            pending += [(operand, depth - 1) for operand in value.operands]
        elif value.opcode in _KEEPS_ITS_VALUE:
            term, offset = _split_constant(value.operands[0], _KEEPS_ITS_VALUE[value.opcode])
            terms.append(_Term(term, value.opcode))
            constant += offset
        else:
            terms.append(_Term(value))
    return Elements(Base(length, tuple(terms)), tuple(offset + constant for offset in offsets))


def _split_constant(value: Value, flags: set[str]) -> tuple[Value, int]:
    """Takes a constant off a sum, if the sum has one of the flags or none is asked for."""
    if isinstance(value, Instruction) and _is_sum(value) and (not flags or flags & value.flags):
        term, constant = value.operands[0], value.operands[1].signed
        if constant is not None and abs(constant) < _MAX_OFFSET and (constant >= 0 or "nuw" not in flags):
            return term, constant
    return value, 0


def _is_sum(value: Value) -> bool:
    return isinstance(value, Instruction) and (value.opcode == "add" or "disjoint" in value.flags)
