"""Points every `.loc` directive in PTX at the user's own source."""

import functools
import posixpath
import re
from collections.abc import Sequence

from rustkernel.errors import Place
from rustkernel.isa import ptx, ptx_syntax
from rustkernel.isa.ptx_syntax import Header, Label, Loc, Marker, Module, Operation, Section, Setting, Statement
from rustkernel.model.artifact import Cell

_INLINED_FRAME = re.compile(r" *(.+):(\d+):(\d+)[ \]]*")
_DEBUG_LABELS = ("$L__tmp", "$L__func_begin", "$L__func_end")


def map_to_cells(module: Module, cells: Sequence[Cell]) -> None:
    """Rewrites the `.loc` directives so that file N is `cells[N - 1]`, and columns count characters instead of bytes.

    Code that was inlined from a library gets the position of the call in the cell, which llc gives in the comment after
    each `.loc`. Comments, debug labels and debug sections are removed.
    """
    place_of = functools.cache(lambda comment: place_in_comment(comment, cells))
    kept = Module()
    pending: Loc | None = None
    emitted: Loc | None = None
    for statement in module:
        if isinstance(statement, Loc):
            pending = Loc(place_of(statement.comment))
        elif not _is_debug_information(statement):
            if isinstance(statement, Header):
                pending = emitted = None
            elif pending and isinstance(statement, Operation | Marker):
                if not emitted or emitted.place != pending.place:
                    kept.append(emitted := pending)
                pending = None
            statement.comment = ""
            kept.append(statement)
    module[:] = kept + [
        Setting("file", f'{index + 1} "{ptx.file_label(cell.name)}"') for index, cell in enumerate(cells)
    ]
    target = ptx_syntax.setting(module, "target")
    target.value = target.value.removesuffix(", debug")


def _is_debug_information(statement: Statement) -> bool:
    if isinstance(statement, Label):
        return statement.name.startswith(_DEBUG_LABELS)
    return type(statement) in (Statement, Section) or (isinstance(statement, Setting) and statement.name == "file")


def place_in_comment(comment: str, cells: Sequence[Cell]) -> Place | None:
    """Returns the innermost position in a cell, from the inlined frames that llc lists in a `.loc`'s comment."""
    for frame in filter(None, map(_INLINED_FRAME.fullmatch, comment.partition("//")[2].split(" @["))):
        file, line, byte_column = posixpath.normpath(frame[1]), frame[2], frame[3]
        for index, cell in enumerate(cells):
            if cell.name == file and 0 < int(line) <= len(lines := cell.text.split("\n")):
                column = len(lines[int(line) - 1].encode()[: int(byte_column)].decode(errors="replace"))
                return Place(index, int(line), column)
    return None


def llc_directive(cells: Sequence[Cell], place: Place | None) -> Loc:
    """Returns a `.loc` with a comment like llc's, from which `map_to_cells` will recover `place`."""
    if place is None:
        return Loc(None)
    cell = cells[place.cell]
    byte_column = len(cell.text.split("\n")[place.line - 1][: place.column].encode())
    return Loc(None, comment=f"// {cell.name}:{place.line}:{byte_column}")
