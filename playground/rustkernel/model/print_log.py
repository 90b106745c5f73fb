"""Turns a print log (see record_layouts.py) into the text of a module's `gpu_printf!` and `dbg!` calls."""

import functools
import re
import struct
from collections.abc import Callable

from rustkernel.model import messages
from rustkernel.model.record_layouts import (
    PRINT_CAPACITY_BYTES,
    PRINT_DBG_TAG,
    PRINT_HEADER_BYTES,
    PRINT_MAX_ITEMS,
    PRINT_MESSAGE_TAG,
    Peek,
)

_MAX_CALLS_SHOWN = 1000
_MAX_STRING_BYTES = 4096
# A width or a precision from the kernel must not make the host fill its memory with padding.
_MAX_PADDING = 1000
_RECORD_HEADER = struct.Struct("<QQ")
_COORDINATES = struct.Struct("<6I")
_CONVERSION = re.compile(r"%([-+ #0]*)(\d+|\*)?(?:\.(\d*|\*))?(l*)([A-Za-z%])")


def read(address: int, peek: Peek) -> str:
    """Returns the text of the log at this device address."""
    reserved_bytes, call_count = struct.unpack("<QQ", peek(address, PRINT_HEADER_BYTES) or bytes(PRINT_HEADER_BYTES))
    log = (peek(address + PRINT_HEADER_BYTES, min(reserved_bytes, PRINT_CAPACITY_BYTES)) or b"") if call_count else b""
    # Every thread's message has the same strings.
    peek = functools.cache(peek)
    read_string = functools.cache(functools.partial(_read_c_string, peek))
    texts, position = list[str](), 0
    while position + _RECORD_HEADER.size <= len(log) and len(texts) < _MAX_CALLS_SHOWN:
        format_address, size = _RECORD_HEADER.unpack_from(log, position)
        # The record that did not fit was never written.
        if not format_address:
            break
        position += _RECORD_HEADER.size
        arguments = log[position : position + size]
        if format_address == PRINT_MESSAGE_TAG:
            texts.append(_message(arguments, peek, read_string))
        elif format_address == PRINT_DBG_TAG:
            indices = _COORDINATES.unpack_from(arguments)
            texts.append(f"block {indices[:3]}, thread {indices[3:]}: {_message(arguments, peek, read_string)}\n")
        else:
            texts.append(_PrintfCall(arguments, read_string).format(read_string(format_address)))
        position += size + -size % 8
    text = "".join(texts)
    if call_count > len(texts):
        text = text.removesuffix("\n") + f"\n… and {call_count - len(texts):,} more prints, which are not shown.\n"
    return text


def _message(record: bytes, peek: Peek, read_string: Callable[[int], str]) -> str:
    saved = struct.iter_unpack("<QQQ", record[_COORDINATES.size :])
    items = [messages.Item(read_string(kind), first, second) for first, second, kind in saved if kind]
    is_cut_short = len(items) == PRINT_MAX_ITEMS and items[-1].text != "end"
    return messages.assemble(items, peek, is_cut_short=is_cut_short)


def _read_c_string(peek: Peek, start: int) -> str:
    data = bytearray()
    for address in range(start, start + _MAX_STRING_BYTES):
        byte = peek(address, 1)
        if byte is None or byte == b"\0":
            break
        data += byte
    return data.decode(errors="replace")


class _PrintfCall:
    """Formats one call as C's printf does, with the two conversions that our `gpu_printf!` adds for `{}`.

    `%T` prints nothing, and reads a conversion letter from the arguments. `%V` then stands for that letter.
    """

    def __init__(self, arguments: bytes, read_string: Callable[[int], str]) -> None:
        self._arguments, self._read_string = arguments, read_string
        self._position, self._saved_letter = 0, "d"

    def format(self, format_string: str) -> str:
        return _CONVERSION.sub(self._convert, format_string)

    def _next_argument(self, struct_format: str) -> int:
        """Reads the next argument, which is aligned to its size. Arguments past the end read as zero."""
        size = struct.calcsize(struct_format)
        self._position += -self._position % size + size
        data = self._arguments[self._position - size : self._position].ljust(size, b"\0")
        value: int = struct.unpack(struct_format, data)[0]
        return value

    def _convert(self, conversion: re.Match[str]) -> str:
        flags, width, precision, is_long, letter = conversion.groups()
        if letter == "%":
            return "%"
        if letter == "T":
            self._saved_letter = chr(self._next_argument("<Q"))
            return ""
        if letter == "V":
            letter = self._saved_letter
        width, precision = (str(self._next_argument("<i")) if part == "*" else part for part in (width, precision))
        if width and width.startswith("-"):
            flags += "-"
        width = str(min(abs(int(width)), _MAX_PADDING)) if width else ""
        has_precision = precision is not None and not precision.startswith("-")
        precision = f".{min(int(precision or 0), _MAX_PADDING)}" if has_precision else ""
        if letter in "aA":
            return f"%{flags}{width}s" % float(self._next_argument("<d")).hex()
        if letter in "eEfFgG":
            return f"%{flags}{width}{precision}{letter}" % float(self._next_argument("<d"))
        integer_format = "q" if is_long or letter not in "cdiouxX" else "i"
        number = self._next_argument("<" + (integer_format if letter in "di" else integer_format.upper()))
        if letter in "diuoxX":
            return (f"%{flags}{width}{precision}{letter}" % number).replace("0o", "0")
        if letter == "b":
            options = "".join(option for flag, option in (("-", "<"), ("#", "#"), ("0", "0")) if flag in flags)
            return format(number, f"{options}{width}b")
        if letter == "s":
            text = self._read_string(number)
        elif letter == "c":
            text = chr(number % 0x110000)
        else:
            text = hex(number)
        return f"%{flags}{width}{precision}s" % text.encode(errors="replace").decode()
