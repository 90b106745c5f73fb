"""Decodes what a timing model needs from sm_90 machine code: each instruction's unit, its waits and its PTX line.

nvdisasm takes half a second to start, which is too slow for every edit, and it does not print the waits. The tests
compare this decoder with it.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from rustkernel.isa import cubin

ARCHITECTURE = 90
_INSTRUCTION_BYTES = 16

_OPCODES = {
    "f32": {"FMUL": 0x20, "FADD": 0x21, "FFMA": 0x23},
    "f64": {"DMUL": 0x28, "DADD": 0x29, "DSETP": 0x2A, "DFMA": 0x2B},
    "f16": {"HADD2": 0x30, "HFMA2": 0x31, "HMUL2": 0x32},
    "multiply": {"IMAD": 0x24},
    "wide multiply": {"IMAD.WIDE": 0x25, "IMAD.HI": 0x27},
    "integer": {"MOV": 0x2, "SEL": 0x7, "FSEL": 0x8, "FMNMX": 0x9, "FSETP": 0xB, "ISETP": 0xC, "IADD3": 0x10}
    | {"LEA": 0x11, "LOP3": 0x12, "IABS": 0x13, "PRMT": 0x16, "SHF": 0x19, "SGXT": 0x1A, "PLOP3": 0x1C}
    | {"F2FP": 0x3E, "I2FP": 0x45, "VIADDMNMX": 0x46, "VIMNMX": 0x48},
    "special": {"FLO": 0x100, "BREV": 0x101, "FCHK": 0x102, "F2F": 0x104, "F2I": 0x105, "I2F": 0x106, "FRND": 0x107}
    | {"MUFU": 0x108, "POPC": 0x109, "F2F.64": 0x110, "F2I.64": 0x111, "I2F.64": 0x112, "FRND.64": 0x113},
    "shuffle": {"SHFL": 0x189, "REDUX": 0x1C4, "MATCH": 0x1A1},
    "shared": {"LDS": 0x184, "STS": 0x188, "ATOMS": 0x18C, "ATOMS.CAS": 0x18D, "LDSM": 0x3B, "STSM": 0x44},
    "local": {"LDL": 0x183, "STL": 0x187},
    "global": {"LD": 0x180, "LDG": 0x181, "ST": 0x185, "STG": 0x186, "LDGSTS": 0x1AE, "REDG": 0x18E, "REDG.F": 0x1A6}
    | {"ATOM": 0x18A, "ATOMG.F": 0x1A3, "ATOMG": 0x1A8, "ATOMG.CAS": 0x1A9},
    "barrier": {"BAR": 0x11D},
    "other": {"DEPBAR": 0x11A, "UFLO": 0xBD},
    "branch": {"BRA": 0x147, "BRX": 0x149, "CALL": 0x144, "EXIT": 0x14D, "RET": 0x150},
}
_NAMES = {code: (name, unit) for unit, codes in _OPCODES.items() for name, code in codes.items()}
_NO_SCOREBOARD = 7


class Instruction(NamedTuple):
    name: str
    """The opcode, which is empty if the model has no need of it."""
    unit: str
    stall: int
    """The cycles before the warp may issue its next instruction."""
    sets: int | None
    """The scoreboard that tracks the result, if that takes no fixed time."""
    waits: int
    """A mask of the scoreboards that the instruction waits for."""
    ptx_line: int = 0
    is_wide: bool = False
    """For a load from shared memory, whether each thread reads 16 bytes."""
    target: int | None = None
    """For a branch or a call, the position of the instruction that it leads to."""


def basic_blocks(image: bytes, entry: str) -> list[list[Instruction]]:
    """Returns a kernel's basic blocks in the order of their addresses. The cubin must have line information."""
    text = cubin.section_bytes(image, f".text.{entry}")
    sequences = _line_sequences(cubin.section_bytes(image, ".nv_debug_line_sass"))
    lines = min(sequences, key=lambda rows: abs(max(rows) - len(text)), default={})
    instructions, starts, line = [], {0}, 0
    for index, (low, high) in enumerate(struct.iter_unpack("<QQ", text)):
        name, unit = _NAMES.get(low & 0x1FF, ("", "other"))
        line, control = lines.get(index * _INSTRUCTION_BYTES, line), high >> 41
        sets = None if control >> 5 & 7 == _NO_SCOREBOARD else control >> 5 & 7
        is_wide = name == "LDS" and high >> 9 & 7 == 6
        # The distance of a jump is signed, counts words, and is split over two fields.
        words = low >> 16 & 0xFF | low >> 34 << 8
        target = index + 1 + (words - (words >> 37 << 38)) // 4 if name in ("BRA", "CALL") else None
        # A branch to itself, and then padding, follow the last function.
        if target == index:
            break
        instructions.append(Instruction(name, unit, control & 15, sets, control >> 11 & 63, line, is_wide, target))
        if unit == "branch":
            starts |= {index + 1, target or 0}
    edges = sorted(start for start in starts if 0 <= start < len(instructions))
    return [instructions[start:end] for start, end in zip(edges, [*edges[1:], None], strict=True)]


def _line_sequences(section: bytes) -> Iterator[dict[int, int]]:
    """Runs a DWARF line program. For each function, yields the line that starts at each address."""
    if not section:
        return
    length, header_length, step, line_base, line_range, opcode_base = struct.unpack_from("<I2xIBxbBB", section)
    stream = iter(section[10 + header_length : 4 + length])

    def number(is_signed: bool = False) -> int:
        value = shift = 0
        for byte in stream:
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value - (is_signed and byte >> 6 << shift)
        return value

    rows, address, line = dict[int, int](), 0, 1
    for opcode in stream:
        if opcode >= opcode_base:
            steps, lines = divmod(opcode - opcode_base, line_range)
            address, line = address + steps * step, line + line_base + lines
            rows[address] = line
        elif opcode == 0:
            if [next(stream) for _ in range(number())] == [1]:
                yield rows | {address: line}
                rows, address, line = {}, 0, 1
        elif opcode == 1:
            rows[address] = line
        elif opcode == 2:
            address += number() * step
        elif opcode == 3:
            line += number(is_signed=True)
        elif opcode == 8:
            address += (255 - opcode_base) // line_range * step
        elif opcode in (4, 5, 12):
            number()
