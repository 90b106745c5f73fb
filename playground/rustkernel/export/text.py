"""Templates, and values as Rust and TOML spell them."""

import math
import re
import string
import textwrap
from collections.abc import Iterable

from rustkernel.toolchain.crates import TEMPLATES

KEYWORDS = frozenset(
    "abstract as async await become box break const continue crate do dyn else enum extern false final fn for gen if "  # noqa: SIM905
    "impl in let loop macro match mod move mut override priv pub ref return self static struct super trait true try "
    "type typeof unsafe unsized use virtual where while yield".split()
)
_WIDTH = 120
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n"}


def read(file: str) -> str:
    return (TEMPLATES / "export" / file).read_text(encoding="utf-8")


def fill(file: str, /, **values: str) -> str:
    return string.Template(read(f"{file}.in")).substitute(values)


def rust_string(value: str) -> str:
    return _quoted(value, "\\u{{{:x}}}")


def toml_string(value: object) -> str:
    return _quoted(str(value), "\\U{:08x}")


def _quoted(value: str, code: str) -> str:
    letters = (_ESCAPES.get(one) or (one if one.isprintable() else code.format(ord(one))) for one in value)
    return f'"{"".join(letters)}"'


def identifier(name: str) -> str:
    return f"r#{name}" if name in KEYWORDS else name


def double(value: float) -> str:
    special = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "NEG_INFINITY"
    return repr(value) if math.isfinite(value) else f"f64::{special}"


def listed(start: str, items: Iterable[object], end: str, indent: int = 4) -> str:
    """A list between brackets: on one line if it fits, and else an item to a line."""
    texts = list(map(str, items))
    line = f"{start}{', '.join(texts)}{end}"
    return line if indent + len(line) <= _WIDTH else "\n".join([start, *(f"    {one}," for one in texts), end])


def comment(mark: str, *paragraphs: str) -> list[str]:
    wrapped = (textwrap.wrap(re.sub(r"\s+", " ", one), _WIDTH - len(mark) - 1) for one in paragraphs)
    return [f"{mark} {line}" for lines in wrapped for line in lines]


def block(head: str, body: Iterable[str]) -> str:
    return "\n".join([f"{head} {{", textwrap.indent("\n".join(body), "    "), "}"])
