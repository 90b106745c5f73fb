"""Rust's `format_args!`, evaluated on the host from the template and the raw values that a thread saved."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rustkernel.model.signature import PRIMITIVES

_RADIXES = {"LowerHex": "x", "UpperHex": "X", "Octal": "o", "Binary": "b", "Pointer": "x"}
# The layout of the flags in `core::fmt::FormattingOptions`. The low 21 bits are the fill character.
_FLAG_BITS = {"+": 21, "#": 23, "0": 24, "x?": 25, "X?": 26, ".": 28}
_FILL_MASK, _ALIGNMENT_SHIFT = 0x1FFFFF, 29
# The bits of a placeholder's first byte in a template.
_HAS_FLAGS, _HAS_WIDTH, _HAS_PRECISION, _HAS_INDEX, _WIDTH_IS_ARGUMENT, _PRECISION_IS_ARGUMENT = 1, 2, 4, 8, 16, 32
# A smaller first byte is the length of a literal. This one is followed by a length of two bytes.
_LONG_LITERAL = 0x80


@dataclass(frozen=True)
class Spec:
    """The options that follow the colon in a placeholder, such as `>8.2`."""

    flags: int = ord(" ") | 3 << _ALIGNMENT_SHIFT
    width: int = 0
    precision: int | None = None

    def has(self, flag: str) -> bool:
        return bool(self.flags >> _FLAG_BITS[flag] & 1)

    def pad(self, text: str, default_alignment: str) -> str:
        alignment = f"<>^{default_alignment}"[self.flags >> _ALIGNMENT_SHIFT & 3]
        return format(text, f"{chr(self.flags & _FILL_MASK)}{alignment}{self.width or ''}")


Formatter = Callable[[Spec], str]
"""Formats one value with a placeholder's options."""


def fill_template(template: bytes, arguments: Sequence[Formatter]) -> str:
    """Runs the byte code that rustc compiles a format string to (see `core::fmt::Arguments`)."""
    pieces, position, next_argument = [], 0, 0

    def read_number(size: int) -> int:
        nonlocal position
        position += size
        return int.from_bytes(template[position - size : position], "little")

    while code := read_number(1):
        if code <= _LONG_LITERAL:
            length = code if code < _LONG_LITERAL else read_number(2)
            pieces.append(template[position : position + length].decode(errors="replace"))
            position += length
            continue
        flags = read_number(4) if code & _HAS_FLAGS else Spec.flags
        width = read_number(2) if code & _HAS_WIDTH else 0
        precision = read_number(2) if code & _HAS_PRECISION else 0
        index = read_number(2) if code & _HAS_INDEX else next_argument
        # The panic record does not hold a width or a precision that comes from an argument.
        is_precision_known = Spec(flags).has(".") and not code & _PRECISION_IS_ARGUMENT
        spec = Spec(flags, 0 if code & _WIDTH_IS_ARGUMENT else width, precision if is_precision_known else None)
        pieces.append(arguments[index](spec) if index < len(arguments) else "?")
        next_argument = index + 1
    return "".join(pieces)


def format_members(kind: str, name: str, members: Sequence[tuple[str, Formatter]], rest: str, spec: Spec) -> str:
    """Formats a `struct`, `tuple`, `list`, `set` or `map` as `Debug` does. `rest` stands for omitted members."""
    texts = [f"{label}: {value(spec)}" if label else value(spec) for label, value in members]
    if kind == "map":
        texts = [": ".join(texts[start : start + 2]) for start in range(0, len(texts), 2)]
    if kind in ("struct", "tuple") and not texts and not rest:
        return name
    opening, closing = {"struct": (" {", "}"), "tuple": "()", "list": "[]"}.get(kind, "{}")
    if spec.has("#") and texts:
        lines = "".join([*(f"\n{text}," for text in texts), f"\n{rest}" if rest else ""])
        inside = lines.replace("\n", "\n    ") + "\n"
    elif kind == "tuple" and not name and len(texts) == 1 and not rest:
        inside = f"{texts[0]},"
    else:
        margin = " " if kind == "struct" else ""
        inside = margin + ", ".join([*texts, rest] if rest else texts) + margin
    return f"{name}{opening}{inside}{closing}"


def format_str(value: str, trait: str, spec: Spec) -> str:
    """Formats a string as the `core::fmt` trait of this name does."""
    return _quote(value, '"') if trait == "Debug" else spec.pad(value[: spec.precision], "<")


def format_primitive(type_name: str, trait: str, bits: int, spec: Spec) -> str:
    """Formats a number, a `bool` or a `char`, given as its raw bits, as the `core::fmt` trait of this name does."""
    size, is_float = PRIMITIVES[type_name].size, type_name.startswith("f")
    if type_name == "bool":
        return spec.pad("true" if bits else "false", "<")
    if type_name == "char":
        character = chr(min(bits, 0x10FFFF))
        return _quote(character, "'") if trait == "Debug" else spec.pad(character, "<")
    if trait == "Debug" and not is_float:
        trait = "LowerHex" if spec.has("x?") else "UpperHex" if spec.has("X?") else trait
    prefix = ""
    if is_float:
        digits = _format_float(np.frombuffer(bits.to_bytes(size, "little"), f"f{size}")[0], trait, spec.precision)
    elif trait in _RADIXES:
        digits = format(bits, _RADIXES[trait])
        prefix = "0" + _RADIXES[trait].lower() if spec.has("#") or trait == "Pointer" else ""
    else:
        digits = str(int.from_bytes(bits.to_bytes(size, "little"), "little", signed=type_name.startswith("i")))
    sign = "-" if digits[0] == "-" else "+" if spec.has("+") and digits != "NaN" else ""
    prefix, digits = sign + prefix, digits.lstrip("-")
    return prefix + digits.rjust(spec.width - len(prefix), "0") if spec.has("0") else spec.pad(prefix + digits, ">")


def _quote(text: str, quote: str) -> str:
    escapes = {"\0": "0", "\t": "t", "\n": "n", "\r": "r", "\\": "\\", quote: quote}
    escaped = (
        f"\\{escapes[one]}" if one in escapes else one if one.isprintable() else f"\\u{{{ord(one):x}}}" for one in text
    )
    return quote + "".join(escaped) + quote


def _format_float(value: np.floating, trait: str, precision: int | None) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(float(value))
    # `{:?}` switches to an exponent for very small and very large numbers.
    is_extreme = trait == "Debug" and precision is None and value != 0 and not 1e-4 <= abs(float(value)) < 1e16
    if trait.endswith("Exp") or is_extreme:
        shortest = np.format_float_scientific(value, trim="-")
        mantissa, exponent = (shortest if precision is None else f"{float(value):.{precision}e}").split("e")
        return f"{mantissa}{'E' if trait == 'UpperExp' else 'e'}{int(exponent)}"
    if precision is None:
        return np.format_float_positional(value, trim="0" if trait == "Debug" else "-")
    return f"{float(value):.{precision}f}"
