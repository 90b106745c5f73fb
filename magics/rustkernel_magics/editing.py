"""Answers a Jupyter kernel's `complete_request` and `inspect_request` for Rust cells, and passes on all others.

IPython's own hooks will not do. They see one word or one line, and add Python's names whenever they return none.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import rustkernel as rk
from rustkernel_magics import placement
from rustkernel_magics.scanner import DASHES

Reply = dict[str, Any]

_FLAG = rf"(?<!\S)[{DASHES}]{{1,2}}"
_EXPRESSION = re.compile(rf"""{_FLAG}(?:run|expect)[=\s]\s*["']?((?:(?!\s(?:--|-D|-\Z)).)*)\Z""", re.S)


class _Cell(NamedTuple):
    header: str
    """The text up to the end of the magic's flags."""
    rust: str
    """The whole cell, with spaces in place of the header."""

    def options(self) -> dict[str, Any]:
        """Reads the flags that decide which names exist. Unlike `flags.parse`, it minds no mistake in the others."""
        used, compilers = (
            re.findall(rf"""{_FLAG}{flag}[=\s]+["']?([\w,-]+)""", self.header) for flag in ("use", "compiler")
        )
        return {"use": ",".join(used).split(","), "compiler": compilers[-1] if compilers else "auto"}


class Editing:
    """Stands in for two methods of an ipykernel `Kernel`."""

    def __init__(self, kernel: Any, session: rk.Session, complete_line: Callable[[str], list[str]]) -> None:
        """`complete_line` lists what may come at the end of a magic's line."""
        self._session, self._complete_line = session, complete_line
        self._complete_python, self._inspect_python = kernel.do_complete, kernel.do_inspect
        kernel.do_complete, kernel.do_inspect = self.complete, self.inspect

    def complete(self, code: str, cursor_pos: int | None) -> Any:
        position = len(code) if cursor_pos is None else cursor_pos
        cell = _split(code)
        if cell and position > len(cell.header):
            start, completions = self._session.complete(cell.rust, position, **cell.options())
            return _completion_reply(start, position, completions)
        before = code[:position] if cell else code[:position].rpartition("\n")[2]
        line = re.search(r"(?ms)^[^\S\n]*(%%?rustkernel)[^\S\n](.*)", before)
        if not line or (line[1] == "%%rustkernel" and not cell):
            return self._complete_python(code, cursor_pos)
        if expression := _EXPRESSION.search(line[2]):
            return self._complete_python(_alone(expression[1], position), position)
        *words, word = re.split(r"[\s\\]+" if cell else r"\s+", line[2])
        if cell and "=" in word:
            flag, _, word = word.partition("=")
            words.append(flag)
        word = word.rpartition(",")[2] if cell else word
        choices = self._complete_line(" ".join([line[1], *filter(None, words), word]))
        matches = [(choice, "param", "") for choice in choices if choice.startswith(word)]
        return _completion_reply(position - len(word), position, matches)

    def inspect(self, code: str, cursor_pos: int | None, *args: Any, **options: Any) -> Any:
        position = len(code) if cursor_pos is None else cursor_pos
        cell = _split(code)
        if not cell:
            return self._inspect_python(code, cursor_pos, *args, **options)
        if position <= len(cell.header):
            if expression := _EXPRESSION.search(code[:position]):
                python = _alone(expression[1], position) + cell.header[position:]
                return self._inspect_python(python, position, *args, **options)
            return self._inspect_python("%%rustkernel", len("%%rust"), *args, **options)
        data = self._session.inspect(cell.rust, position, **cell.options())
        return {"status": "ok", "found": bool(data), "data": data, "metadata": {}}


def _alone(expression: str, end: int) -> str:
    """Returns a cell that has only this Python, at the position that it has in the magic's line."""
    return expression.rjust(end, "\n")


def _split(code: str) -> _Cell | None:
    length = placement.header_length(code)
    return None if length is None else _Cell(code[:length], re.sub(".", " ", code[:length]) + code[length:])


def _completion_reply(start: int, end: int, completions: list[tuple[str, str, str]]) -> Reply:
    details = [
        {"start": start, "end": end, "text": text, "type": kind, "signature": signature}
        for text, kind, signature in completions
    ]
    return {
        "status": "ok",
        "matches": [text for text, _, _ in completions],
        "cursor_start": start,
        "cursor_end": end,
        "metadata": {"_jupyter_types_experimental": details},
    }
