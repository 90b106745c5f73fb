"""Splits a kernel's PTX, Tile IR or SASS into passages that each come from one line of the source."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rustkernel.isa import ptx, ptx_syntax, tile_ir
from rustkernel.isa.ptx_syntax import Brace, Directive, Module, Statement
from rustkernel.model.artifact import Artifact

Line = tuple[int, int] | None
"""A cell's index and a line number in that cell, or None for code that has no source line."""

# These comments begin snippets/panic_begin.ptx and panic_item.ptx. Saved modules contain them, so they cannot change.
_PANIC_BEGIN, _PANIC_ITEM = "// Claims the panic", "// Notes a piece"
_TILE_OPERATION_NAME = re.compile(r"^\s*(?:%[^=]*= )?(?:cuda_tile\.)?(\w*)")
_SASS_LOCATION = re.compile(r'\s*//## File "(?:.*/)?(?P<file>.*?)", line (?P<line>\d+)')
_SASS_STATEMENT = re.compile(r"\s*/\*\w+\*/\s*(?P<instruction>.*?)\s*;|(?P<label>\.L_\w+:)")


class Passage(NamedTuple):
    """Consecutive lines of generated code that come from the same source line."""

    line: Line
    text: list[str]


def of_ptx(artifact: Artifact, entry: str) -> list[Passage]:
    """Lists a kernel and the functions that it calls. The code that records a panic is shortened to a comment."""
    names = {function.name for function in ptx.parse(artifact.ptx).reachable(entry)}
    functions = ptx_syntax.functions(ptx_syntax.read(artifact.ptx))
    shown = (statement for header, body in functions if header.name in names for statement in _abridged(body))
    return _group(
        ((place.cell, place.line) if place else None, re.sub(r" ?\t", " ", re.sub(r"^\t", "  ", line)))
        for place, line in ptx_syntax.lines(shown)
        if line and not line.startswith("\t.loc\t")
    )


def _abridged(function: Module) -> Iterator[Statement]:
    """Yields a function's statements, without its registers' declarations and the code that records a panic."""
    is_in_panic = False
    for statement in function:
        if is_in_panic:
            is_in_panic = not isinstance(statement, Brace)
        elif statement.comment.startswith((_PANIC_BEGIN, _PANIC_ITEM)):
            is_in_panic = True
            if statement.comment.startswith(_PANIC_BEGIN):
                yield Statement(comment="// record the panic")
        elif not (isinstance(statement, Directive) and statement.text.startswith(".reg")):
            yield statement


def of_tile_ir(artifact: Artifact) -> list[Passage]:
    """Lists a tile kernel's IR. The text has no source lines, so they come from the same operations in the JSON."""
    assert artifact.tile
    pending = list(tile_ir.operations(json.loads(artifact.tile.program)["entry"]))
    lines: list[tuple[Line, str]] = []
    source_line: Line = None
    for line in artifact.tile.text.rstrip().split("\n"):
        name = _TILE_OPERATION_NAME.findall(line)[0].replace("_", "").removesuffix("tko")
        # The text leaves out an empty `yield`, so the match may be a few operations ahead.
        upcoming = [operation["name"].lower().removesuffix("tko") for operation in pending[:4]]
        if name in upcoming:
            index = upcoming.index(name)
            place, pending = pending[index]["at"], pending[index + 1 :]
            source_line = (place[0], place[1]) if place else None
        lines.append((source_line, line))
    return _group(lines)


def of_sass(artifact: Artifact, sass: str) -> list[Passage]:
    """Lists the instructions and labels in nvdisasm's output, without the NOPs that pad it."""
    lines: list[tuple[Line, str]] = []
    source_line: Line = None
    for line in sass.split("\n"):
        if location := _SASS_LOCATION.match(line):
            source_line = _source_line(artifact, location["file"], int(location["line"]))
        elif (statement := _SASS_STATEMENT.match(line)) and statement["instruction"] != "NOP":
            lines.append((source_line, statement["label"] or f"  {statement['instruction']}"))
    return _group(lines)


def _source_line(artifact: Artifact, file: str, line: int) -> Line:
    if not line:
        return None
    if artifact.tile:
        return artifact.request.locate(line)
    labels = [ptx.file_label(cell.name) for cell in artifact.request.cells]
    return (labels.index(file), line) if file in labels else None


def _group(lines: Iterable[tuple[Line, str]]) -> list[Passage]:
    groups = itertools.groupby(lines, lambda pair: pair[0])
    return [Passage(source_line, [text for _, text in group]) for source_line, group in groups]
