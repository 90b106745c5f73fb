"""The functions of LLVM IR text, as basic blocks that can be edited line by line."""

import re
from collections.abc import Callable
from dataclasses import dataclass

NAME = r'(?:"[^"]*"|[-\w.$]+)'
POINTER = rf"%{NAME}|[^%]*?\)"
"""A register, or a constant expression."""
_OFFSET = re.compile(rf"\s*(%{NAME}) = getelementptr [^,]*, ptr ({POINTER})")

_FUNCTION = re.compile(r"(\ndefine [^\n]*\{)\n(.*?)\n\}$", re.M | re.S)
_LABEL = re.compile(rf"({NAME}):")


@dataclass
class Body:
    header: str
    blocks: list[list[str]]
    """Each begins with its label, unless it is an entry with none, and ends with its terminator."""
    successors: list[list[int]]


def edit(ir: str, mark: str, change: Callable[[Body], None]) -> str:
    """Lets `change` work on each function whose text holds `mark`."""

    def rewrite(match: re.Match[str]) -> str:
        if mark not in match[2]:
            return match[0]
        blocks: list[list[str]] = []
        # Only a switch spans several lines.
        for line in re.sub(r"\n(?=    |  \])", " ", match[2]).split("\n"):
            if _LABEL.match(line) or not blocks:
                blocks.append([])
            if line and not line.lstrip().startswith(";"):
                blocks[-1].append(line)
        numbers = {label[1]: number for number, block in enumerate(blocks) if (label := _LABEL.match(block[0]))}
        successors = [[numbers[name] for name in re.findall(rf"label %({NAME})", block[-1])] for block in blocks]
        change(Body(match[1], blocks, successors))
        return "\n".join([match[1], *(line for block in blocks for line in block), "}"])

    return _FUNCTION.sub(rewrite, ir) if mark in ir else ir


class Pointers:
    """Which memory a function's pointers lead into, where that is plain."""

    def __init__(self, body: Body) -> None:
        offsets = (_OFFSET.match(line) for block in body.blocks for line in block)
        self._bases = {offset[1]: offset[2] for offset in offsets if offset}
        # Only a kernel's own pointers are sure to be global.
        self._arrays = set(re.findall(rf"%{NAME}", body.header) if "ptx_kernel" in body.header else ())

    def space(self, pointer: str) -> str | None:
        while pointer in self._bases:
            pointer = self._bases[pointer]
        return "global" if pointer in self._arrays else "shared" if "addrspace(3)" in pointer else None
