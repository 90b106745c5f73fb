"""Reads a kernel's resource use and embedded PTX from a cubin, which is an ELF file, without NVIDIA's tools."""

import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from elftools.elf.sections import Section

# `.nv.info` is a list of attributes. Each has a format byte, an attribute byte, and a 16-bit value or length.
_ATTRIBUTE_HEADER = struct.Struct("<BBH")
_FORMAT_WITH_PAYLOAD = 4
_REGISTER_COUNT, _FRAME_SIZE = 0x2F, 0x11


def embedded_ptx(cubin: bytes) -> str:
    """Returns the PTX that `--lineinfo` leaves in a cubin, if any. That PTX can be read, but not loaded."""
    lines = section_bytes(cubin, ".nv_debug_ptx_txt").decode(errors="replace").split("\0")
    return "\n".join(line for line in lines if line)


def section_bytes(cubin: bytes, name: str) -> bytes:
    """Returns a section's contents, which are empty if it is missing. It is quicker than importing pyelftools."""
    table, entry_size, count, names_index = struct.unpack_from("<Q10xHHH", cubin, 0x28)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + index * entry_size) for index in range(count)]
    names, wanted = headers[names_index][1], name.encode() + b"\0"
    found = (cubin[start : start + size] for at, start, size in headers if cubin.startswith(wanted, names + at))
    return next(found, b"")


def shared_bytes(cubin: bytes, entry: str) -> int:
    """Returns a kernel's static shared memory. From sm_90 on, this includes the bytes that CUDA reserves."""
    section = _find_section(cubin, f".nv.shared.{entry}")
    return int(section["sh_size"]) if section else 0


def registers_and_stack(cubin: bytes) -> tuple[int, int]:
    """Returns the registers and the bytes of stack frame that each thread uses. The cubin must have only one kernel."""
    largest = {_REGISTER_COUNT: 0, _FRAME_SIZE: 0}
    for attribute, payload in _attributes(cubin):
        if attribute in largest:
            _function_symbol, value = struct.unpack_from("<II", payload)
            largest[attribute] = max(largest[attribute], value)
    return largest[_REGISTER_COUNT], largest[_FRAME_SIZE]


def _attributes(cubin: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the number and the payload of each attribute in `.nv.info` that has a payload."""
    section = _find_section(cubin, ".nv.info")
    data, position = section.data() if section else b"", 0
    while position + _ATTRIBUTE_HEADER.size <= len(data):
        value_format, attribute, length = _ATTRIBUTE_HEADER.unpack_from(data, position)
        position += _ATTRIBUTE_HEADER.size
        if value_format == _FORMAT_WITH_PAYLOAD:
            yield attribute, data[position : position + length]
            position += length


def _find_section(cubin: bytes, name: str) -> "Section | None":
    # pyelftools is slow to import, and SIMT kernels never need it.
    from elftools.elf.elffile import ELFFile

    return ELFFile(io.BytesIO(cubin)).get_section_by_name(name)
