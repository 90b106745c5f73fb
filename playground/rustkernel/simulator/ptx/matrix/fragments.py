"""Reads matrices from the registers of a group's warps, and writes them back."""

from typing import NamedTuple

import numpy as np

from rustkernel.isa import ptx
from rustkernel.simulator import taints
from rustkernel.simulator.ptx import operands
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.matrix import elements
from rustkernel.simulator.ptx.matrix.layouts import Layout
from rustkernel.simulator.regions import Array
from rustkernel.simulator.taints import NO_CAUSE, Taint


class Matrices(NamedTuple):
    """A stack of matrices of one type."""

    kind: str
    bits: Array
    """The elements, as unsigned integers."""
    taint: Taint | None = None
    """The elements' taint, in the same shape."""

    def reshaped(self, *shape: int) -> "Matrices":
        taint = self.taint and self.taint.rearranged(lambda column: column.reshape(shape))
        return Matrices(self.kind, self.bits.reshape(shape), taint)

    def transposed(self) -> "Matrices":
        taint = self.taint and self.taint.rearranged(lambda column: column.swapaxes(-1, -2))
        return Matrices(self.kind, self.bits.swapaxes(-1, -2), taint)


class Fragment:
    """An operand such as `{%r1, %r2}`, in which each lane holds its part of a matrix."""

    def __init__(self, code: Code, operand: str, kind: str, layout: Layout, is_result: bool = False) -> None:
        self.registers, self._kind, self._layout = ptx.members(operand), kind, layout
        self._per_register, register_type = elements.per_register(kind), elements.register_type(kind)
        if len(self.registers) * self._per_register != layout.fragment_size:
            raise ValueError(operand)
        self._word = np.dtype(f"u{ptx.bits(register_type) // 8}")
        # A constant such as `1.0` or `1` has the bits that the matrix's type gives it.
        read_type = kind if kind in ("f32", "f64") else register_type
        self._readers = [operands.reader(code, name, read_type) for name in self.registers if name != "_"]
        self._writers = [operands.writer(code, name, register_type) for name in self.registers if is_result]

    def words(self, group: Group) -> Array:
        """Returns the registers, with a row for each lane."""
        words = np.empty((len(self._readers), *group.lanes.shape), self._word)
        for number, read in enumerate(self._readers):
            words[number] = read(group).view(self._word)
        return np.ascontiguousarray(words.reshape(len(words), -1).T)

    def read(self, group: Group) -> Matrices:
        """Returns each warp's matrix."""
        bits = self._layout.matrices(elements.unpack(self.words(group), self._kind))
        return Matrices(self._kind, bits, self._read_taint(group) if group.registers.taints else None)

    def write(self, group: Group, matrices: Matrices) -> None:
        words = self._layout.fragments(matrices.bits).view(self._word)
        for write, column in zip(self._writers, np.ascontiguousarray(words.T), strict=True):
            write(group, group.shaped(column))
        if matrices.taint:
            self._write_taint(group, matrices.taint.rearranged(self._layout.fragments))
        elif group.registers.taints:
            for name in self.registers:
                group.registers.set_taint(name, None)

    def _read_taint(self, group: Group) -> Taint | None:
        found = {number: taint for number, name in enumerate(self.registers) if (taint := group.taint(name))}
        if not found:
            return None
        shape = group.lanes.size, len(self.registers)
        words, causes = np.zeros(shape, self._word), np.full(shape, NO_CAUSE)
        for number, taint in found.items():
            words[:, number], causes[:, number] = group.flat(taint.bits), group.flat(taint.causes)
        bits = elements.unpack(words, self._kind).astype(np.uint64)
        causes = np.where(bits != 0, causes.repeat(self._per_register, 1), NO_CAUSE)
        origins = {number: origin for taint in found.values() for number, origin in taint.origins.items()}
        return Taint(bits, causes, taints.referenced_origins(origins, causes)).rearranged(self._layout.matrices)

    def _write_taint(self, group: Group, taint: Taint) -> None:
        shape = group.lanes.size, len(self.registers), self._per_register
        shifts = np.arange(self._per_register, dtype=np.uint64) * np.uint64(elements.BITS[self._kind])
        bits, causes = np.bitwise_or.reduce(taint.bits.reshape(shape) << shifts, 2), taint.causes.reshape(shape).min(2)
        for number, name in enumerate(self.registers):
            own = Taint(bits[:, number], causes[:, number], taint.origins).rearranged(group.shaped)
            group.registers.set_taint(name, own if name != "_" and own.bits.any() else None)
