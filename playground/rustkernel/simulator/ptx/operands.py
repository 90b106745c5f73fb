"""Turns operands into functions that read or write them for a group of threads."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from rustkernel.errors import Unsupported
from rustkernel.isa import ptx
from rustkernel.simulator import taints
from rustkernel.simulator.addresses import WINDOWS
from rustkernel.simulator.ptx import literals, specials
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import dtype, unsigned
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.regions import Array
from rustkernel.simulator.taints import Taint

Reader = Callable[[Group], Array]
Writer = Callable[[Group, Array], None]
Action = Callable[[Group], None]

_NAME_PLUS_OFFSET = re.compile(r"(.+?)(?:\+|(?=-))(-?\d\w*)")


def reader(code: Code, operand: str, kind: str) -> Reader:
    """Returns a function that reads a register, a constant or a variable's address as the PTX type `kind`."""
    target_dtype = dtype(kind)
    if operand.startswith("!"):
        positive = reader(code, operand[1:], kind)
        return lambda group: ~positive(group)
    if code.widths.get(operand) == ptx.bits(kind):

        def read(group: Group) -> Array:
            value = group.registers[operand]
            return value if value.dtype == target_dtype else value.view(target_dtype)

        return read
    if operand in code.widths:
        return lambda group: _resize(unsigned(group.registers[operand]), target_dtype)
    if (constant := literals.literal(operand, kind)) is not None:
        return lambda group: constant
    if operand.startswith("%"):
        special = specials.reader(operand)
        return lambda group: _resize(special(group), target_dtype)
    name, offset = _split(operand)
    if ptx.names(name) != [name]:
        raise Unsupported(f"the simulator cannot read the operand `{operand}`")
    return lambda group: _resize(group.batch.address(group.frame, name) + np.uint64(offset % 2**64), target_dtype)


def writer(code: Code, operand: str, kind: str) -> Writer:
    """Returns a function that writes a value of the PTX type `kind` to a register."""
    if operand == "_":
        return lambda group, value: None
    if operand not in code.widths:
        raise Unsupported(f"the simulator cannot write to the operand `{operand}`")
    if code.widths[operand] == ptx.bits(kind):
        return lambda group, value: group.registers.__setitem__(operand, value)
    # A narrow result is extended to fill its register, with its sign if its type is signed.
    wide, narrow = dtype(f"u{code.widths[operand]}"), dtype(kind if kind[0] == "s" else f"u{ptx.bits(kind)}")
    return lambda group, value: group.registers.__setitem__(operand, value.view(narrow).astype(wide))


def widened(code: Code, operand: str, kind: str, taint: Taint | None) -> Taint | None:
    """Returns the taint of a register, given the taint of the value that `writer` has put in it."""
    if not taint or operand == "_":
        return None
    bits = taint.bits & taints.ones(ptx.bits(kind))
    if kind[0] == "s":
        bits = bits.astype(dtype(kind)).astype(np.uint64) & taints.ones(code.widths[operand])
    return taint.with_bits(bits)


def address(code: Code, operand: str, space: str | None) -> tuple[Reader, int]:
    """Decodes `[base+offset]`. Returns a reader of the base, and what to add to the base to get a generic address."""
    base, offset = _split(operand.strip("[]"))
    read = reader(code, base, "u64")
    if code.widths.get(base) == 32 and offset:
        narrow, wrapped = reader(code, base, "u32"), np.uint32(offset % 2**32)
        return lambda group: (narrow(group) + wrapped).astype(np.uint64), WINDOWS[space]
    # In an instruction that names no space, the name of a variable stands for its generic address.
    return read, offset + WINDOWS[space or code.space_of(base)]


def displaced(operand: str, distance: int) -> str:
    """Returns the memory operand that is `distance` bytes after this one."""
    base, offset = _split(operand.strip("[]"))
    return f"[{base}+{offset + distance}]"


def _split(text: str) -> tuple[str, int]:
    """Splits `name+offset` into its two parts."""
    match = _NAME_PLUS_OFFSET.fullmatch(text)
    offset = literals.integer(match[2]) if match else None
    return (match[1], offset) if match and offset is not None else (text, 0)


def _resize(value: Array, target_dtype: np.dtype[Any]) -> Array:
    """Truncates or zero-extends a value's bits to another dtype."""
    return value.astype(f"u{target_dtype.itemsize}", copy=False).view(target_dtype)
