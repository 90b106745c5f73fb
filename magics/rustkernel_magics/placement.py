"""Finds a Rust cell's magic where IPython would not: below comments, indented, or written with a single `%`.

IPython takes a cell magic only at the very start of a cell, and drops the blank lines above it. So the magic is moved
to the top, and blank lines replace what stood above it. Each line of Rust then keeps its number in the editor.
"""

import re

from rustkernel_magics.scanner import TYPOGRAPHIC_DASHES

_BLANK = r"[\s\u200b\u2060\ufeff]"
_MAGIC_LINE = re.compile(rf"(?P<indent>{_BLANK}*)(?P<percents>%%?)rustkernel(?:{_BLANK}+(?P<flags>.*?))?\s*")
# A Rust attribute starts as a Python comment does, and must not be dropped with the comments.
_COMMENT_OR_FENCE = re.compile(rf"{_BLANK}*(?:#(?!!?\[).*|//.*|(?:```|~~~).*)?\s*")
_WRAPPING_MAGIC = re.compile(r"%%(?:time|capture)\b.*\s*")
_FLAG_START = re.compile(rf"{_BLANK}*(?:--|[{TYPOGRAPHIC_DASHES}]+|-(?=D))[A-Za-z]")
_RUST_START = re.compile(
    rf"{_BLANK}*(?:#!?\[|//|/\*|```|~~~|macro_rules!|\w+!\s*[({{]|(?:use|pub|fn|mod|const|static|struct|enum|union|type"
    r"|trait|impl|extern|unsafe)(?:\s+[\w:{\"]|<|\(crate\)))"
)


def move_magic_to_top(lines: list[str]) -> list[str]:
    """Rewrites a Rust cell to start with its magic, as an input transformer of IPython. Other cells are unchanged."""
    located = _find_magic(lines)
    if located is None:
        return lines
    position, magic = located
    above, flags, body = lines[:position], magic["flags"] or "", lines[position + 1 :]
    if magic["percents"] == "%" and not _is_meant_as_cell_magic(flags, body):
        return lines
    padding = ["\n"] * len(above)
    code_above = [line for line in above if not _COMMENT_OR_FENCE.fullmatch(line)]
    if len(code_above) == 1 and _WRAPPING_MAGIC.fullmatch(code_above[0]):
        # %%time and %%capture run the rest as a cell of its own, in which a blank line stands for their line.
        return [code_above[0], *padding, *lines[position:]]
    if code_above:
        is_in_string = any("".join(code_above).count(quotes) % 2 for quotes in ('"""', "'''"))
        is_in_other_magic = code_above[0].lstrip().startswith("%%")
        return lines if is_in_string or is_in_other_magic else _cell_that_raises(position + 1)
    return [f"%%rustkernel {flags}\n", *padding, *(line.removeprefix(magic["indent"]) for line in body)]


def join_continued_flags(flags: str, body: str) -> tuple[str, str]:
    """Moves the lines that continue the flags from the body to the flags, and leaves blank lines in their place."""
    lines = body.split("\n")
    for index, line in enumerate(lines):
        if not line.strip():
            continue
        is_continued = flags.rstrip().endswith("\\") and not _RUST_START.match(line)
        if not (is_continued or _FLAG_START.match(line)):
            break
        separator = "\\\n" if is_continued else " \\\n"
        flags = _without_backslash(flags) + separator + line.rstrip()
        lines[index] = ""
    return _without_backslash(flags), "\n".join(lines)


def header_length(cell: str) -> int | None:
    """Returns how many characters of a Rust cell stand before the line break that ends its flags, or else None."""
    lines = cell.split("\n")
    position, magic = _find_magic(lines) or (0, None)
    is_at_top = all(_COMMENT_OR_FENCE.fullmatch(line) or _WRAPPING_MAGIC.fullmatch(line) for line in lines[:position])
    if not magic or magic["percents"] != "%%" or not is_at_top:
        return None
    _, body = join_continued_flags(magic["flags"] or "", "\n".join(lines[position + 1 :]))
    pairs = zip(lines[position + 1 :], body.split("\n"), strict=False)
    last = max((index for index, (line, left) in enumerate(pairs, position + 1) if line != left), default=position)
    return len("\n".join(lines[: last + 1]))


def _find_magic(lines: list[str]) -> tuple[int, re.Match[str]] | None:
    for index, line in enumerate(lines):
        # This runs on every cell of the notebook, and the substring test is much quicker than the pattern.
        if "%rustkernel" in line and (magic := _MAGIC_LINE.fullmatch(line)):
            return index, magic
    return None


def _without_backslash(line: str) -> str:
    return line.rstrip().removesuffix("\\")


def _is_meant_as_cell_magic(flags: str, body: list[str]) -> bool:
    """Tells whether a line magic has no command and is followed by Rust."""
    has_command = bool(flags) and not (_FLAG_START.match(flags) or flags[0] in "#\\")
    if has_command or flags.startswith("--help"):
        return False
    _, source = join_continued_flags(flags, "".join(body))
    first_line = next((line for line in source.split("\n") if line.strip()), "")
    return bool(_RUST_START.match(first_line))


def _cell_that_raises(line_number: int) -> list[str]:
    message = (
        f"%%rustkernel is on line {line_number}, below other code, and it must start its cell. "
        "Move Python to a cell of its own, and Rust below the %%rustkernel line."
    )
    return [f"raise __import__('rustkernel').ArgumentError({message!r})\n"]
