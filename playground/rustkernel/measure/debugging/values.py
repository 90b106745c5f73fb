"""Reads Rust values from simulated memory as Python values, and writes them as Rust's `{:?}` would."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rustkernel.model.debug_table import UNASSIGNED_BYTE, Member, Type, Variable
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.regions import Region

UNASSIGNED, UNREADABLE = "<not assigned>", "<unreadable>"
_FLOAT_CODES = {"f16": "<e", "f32": "<f", "f64": "<d"}
_DEEPEST_REFERENCE = 4


class Struct(dict[str, Any]):
    """A struct's fields, by name."""

    name = ""


class Tuple(tuple[Any, ...]):
    """A tuple, or the fields of a tuple struct."""

    name = ""


class Elements(list[Any]):
    """The elements of an array or a slice, or the first few of them."""

    length = 0


class Double(float):
    """An `f64`. It is written with all its digits, even if an `f32` has the same value."""


class Char(str):
    """A `char`."""


class Pointer(int):
    """A raw pointer, which is not followed."""

    target = ""


class Reader:
    """Reads one block's view of memory, as it is at the moment."""

    def __init__(self, types: Sequence[Type], memory: Memory, row: int, threads_per_block: int) -> None:
        self._types, self._memory, self._row, self._threads_per_block = types, memory, row, threads_per_block
        self._inputs: dict[tuple[int, int, int], Elements] = {}
        """The slices of read-only memory, which every step and thread can share."""

    def variable(self, variable: Variable, slot: int, threads: Sequence[int], limit: int | None = None) -> list[Any]:
        """Returns a variable's value in each of some threads. `limit` is the most elements to read from an array."""
        assert variable.type is not None
        rust_type, region = self._types[variable.type], self._memory.nearest(slot)
        dtype = number_dtype(rust_type)
        if dtype and region.space == "local" and not variable.path and not variable.may_be_unassigned:
            start, rows = slot - region.base + region.lead, np.add(threads, self._row * self._threads_per_block)
            return _numbers(region.data[rows, start : start + rust_type.size].view(dtype)[:, 0])
        return [self._variable(variable, rust_type, slot, thread, limit) for thread in threads]

    def target(self, variable: Variable, slot: int, thread: int) -> tuple[Region, int, int] | None:
        """For a reference, a pointer or a slice, returns the array that it points into, the offset and its element."""
        assert variable.type is not None
        rust_type = self._types[variable.type]
        if rust_type.kind not in ("reference", "pointer", "slice"):
            return None
        address = self._address(variable, slot, thread) + (rust_type.members[0].offset if rust_type.members else 0)
        pointer = self._unsigned(address, 8, thread)
        region = self._memory.nearest(pointer)
        return (region, pointer - region.base, rust_type.element) if region.is_user_memory else None

    def _variable(self, variable: Variable, rust_type: Type, slot: int, thread: int, limit: int | None) -> Any:
        address = self._address(variable, slot, thread)
        if variable.may_be_unassigned and set(self._bytes(address, rust_type.size, thread) or ()) == {UNASSIGNED_BYTE}:
            return UNASSIGNED
        return self._value(rust_type, address, thread, limit, 0)

    def _address(self, variable: Variable, address: int, thread: int) -> int:
        for position, offset in enumerate(variable.path):
            address = (self._unsigned(address, 8, thread) if position else address) + offset
        return address

    def _value(self, rust_type: Type, address: int, thread: int, limit: int | None, depth: int) -> Any:
        def member(field: Member) -> Any:
            assert field.type is not None
            return self._value(self._types[field.type], address + field.offset, thread, limit, depth)

        kind, members = rust_type.kind, rust_type.members
        if kind == "array":
            return self._elements(rust_type.element, address, rust_type.count, thread, limit, depth)
        if (data := self._bytes(address, rust_type.size, thread)) is None or depth > _DEEPEST_REFERENCE:
            return UNREADABLE
        if kind == "primitive":
            return _primitive(rust_type.name, data)
        if kind == "wrapper":
            return member(members[0])
        if kind == "struct":
            is_tuple = all(field.name.isdigit() for field in members)
            fields = (
                Tuple(map(member, members)) if is_tuple else Struct({field.name: member(field) for field in members})
            )
            fields.name = "" if rust_type.name.startswith("(") else rust_type.name.partition("<")[0]
            return fields
        if kind == "enum":
            tag = rust_type.tag
            size = self._types[tag.type].size if tag and tag.type is not None else 0
            number = int.from_bytes(data[tag.offset : tag.offset + size], "little") if tag else None
            variants = {variant.tag: variant for variant in members}
            if not (variant := variants.get(number, variants.get(None))):
                return UNREADABLE
            return variant.name if variant.type is None else text(member(variant), math.inf)
        if kind == "slice":
            start, length = (self._unsigned(address + field.offset, 8, thread) for field in members)
            if rust_type.name == "&str":
                return f'"{(self._bytes(start, length, thread) or b"").decode(errors="replace")}"'
            return self._elements(rust_type.element, start, length, thread, limit, depth + 1)
        if kind == "reference":
            return self._value(self._types[rust_type.element], int.from_bytes(data, "little"), thread, limit, depth + 1)
        if kind == "pointer":
            pointer = Pointer.from_bytes(data, "little")
            region, size = self._memory.nearest(pointer), max(self._types[rust_type.element].size, 1)
            if region.is_user_memory and abs(offset := pointer - region.base) < region.size + (1 << 19):
                pointer.target = f"&{region.name}[{offset // (region.element_size or size)}]"
            return pointer
        return f"<{rust_type.name}>"

    def _elements(self, element: int, address: int, length: int, thread: int, limit: int | None, depth: int) -> Any:
        rust_type, count = self._types[element], length if limit is None else min(length, limit)
        if (key := (element, address, count)) in self._inputs and self._inputs[key].length == length:
            return self._inputs[key]
        if (data := self._bytes(address, count * rust_type.size, thread)) is None:
            return UNREADABLE
        if dtype := number_dtype(rust_type):
            elements = Elements(_numbers(np.frombuffer(data, dtype)))
        else:
            starts = (address + index * rust_type.size for index in range(count))
            elements = Elements(self._value(rust_type, start, thread, limit, depth) for start in starts)
        elements.length = length
        if limit is None and not self._memory.nearest(address).writable:
            self._inputs[key] = elements
        return elements

    def _unsigned(self, address: int, size: int, thread: int) -> int:
        return int.from_bytes(self._bytes(address, size, thread) or b"", "little")

    def _bytes(self, address: int, size: int, thread: int) -> bytes | None:
        region = self._memory.nearest(address)
        if size and not 0 <= address - region.base <= region.size - size:
            return None
        row = {"shared": self._row, "local": self._row * self._threads_per_block + thread}.get(region.space, 0)
        start = address - region.base + region.lead
        return region.data[row, start : start + size].tobytes() if size else b""


def number_dtype(rust_type: Type) -> np.dtype[Any] | None:
    """Returns the dtype of a primitive that NumPy has."""
    if rust_type.kind != "primitive" or rust_type.name == "char" or rust_type.size > 8:
        return None
    return np.dtype("?" if rust_type.name == "bool" else f"{rust_type.name[0]}{rust_type.size}")


def text(value: Any, width: float = 120) -> str:
    """Writes a value, and leaves out the elements of an array that do not fit in about `width` characters."""
    if isinstance(value, np.ndarray | np.generic):
        value = _plain(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            is_single = not isinstance(value, Double) and float(np.float32(value)) == value
            return "NaN" if math.isnan(value) else str(np.float32(value) if is_single else value)
    if isinstance(value, Pointer):
        return value.target or f"{value:#x}"
    if isinstance(value, Struct):
        return f"{value.name} {{ {', '.join(f'{name}: {text(field, width / 2)}' for name, field in value.items())} }}"
    if isinstance(value, tuple):
        name, comma = getattr(value, "name", ""), "," if len(value) == 1 else ""
        fields = ", ".join(text(field, width / 2) for field in value)
        return f"{name}({fields}{'' if name else comma})" if value or not name else name
    if isinstance(value, list):
        parts = list[str]()
        for element in value:
            if width <= 0:
                break
            parts.append(text(element, width / 2))
            width -= len(parts[-1]) + 2
        hidden = max(getattr(value, "length", 0), len(value)) - len(parts)
        return f"[{', '.join([*parts, *([f'… {hidden:,} more'] if hidden else [])])}]"
    return repr(str(value)) if isinstance(value, Char) else str(value)


def short(value: Any) -> str:
    """Writes a value in few characters."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and math.isfinite(value):
        digits = f"{value:.0f}" if 1000 <= abs(value) < 1e5 else f"{value:.3g}"
        return digits.replace("e+0", "e").replace("e-0", "e-").replace("e+", "e")
    return text(value, 12)


def leaves(value: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each number, or other value that has no parts, with what Rust puts after a name to reach it."""
    if isinstance(value, dict | tuple):
        for name, field in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(field, f"{label}.{name}")
    elif isinstance(value, list):
        for index, element in enumerate(value):
            yield from leaves(element, f"{label}[{index}]")
    else:
        yield label, value


def _plain(value: Any) -> Any:
    """Converts a NumPy array or scalar to Python's lists, tuples and numbers."""
    if value.ndim:
        return [_plain(element) for element in value]
    if value.dtype.names:
        return tuple(_plain(value[name]) for name in value.dtype.names)
    return Double(value) if value.dtype == np.float64 else float(value) if value.dtype.kind == "V" else value.item()


def _numbers(array: Any) -> list[Any]:
    return list(map(Double, array.tolist()) if array.dtype == np.float64 else array.tolist())


def _primitive(name: str, data: bytes) -> Any:
    if name in _FLOAT_CODES:
        (number,) = struct.unpack(_FLOAT_CODES[name], data)
        return Double(number) if name == "f64" else number
    number = int.from_bytes(data, "little", signed=name.startswith("i"))
    if name == "char":
        return Char(chr(number)) if number <= 0x10FFFF else UNREADABLE
    return bool(number) if name == "bool" else number
