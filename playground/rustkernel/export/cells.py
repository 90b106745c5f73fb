"""Chooses the text that a project gets for each cell.

That is usually the cell itself. A crate of several files becomes one text, because NVIDIA's macros cannot see into a
module's file. Host code is left out where the project could neither run it nor build it.
"""

import base64
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rustkernel.compilers import device_source
from rustkernel.model.artifact import Cell, Request
from rustkernel.syntax import cfg, edits, links, standalone, tree
from rustkernel.syntax.inlining import Inlined
from rustkernel.syntax.links import File
from rustkernel.syntax.scopes import Scope

_INLINED_NOTE = "Each module's file is inlined where the source declares it, and `cfg` has been applied."
_HOST_CODE_NOTE = "The source's host code and tests are left out, as they were when rustkernel compiled it."


class ProjectCells(NamedTuple):
    cells: Sequence[Cell]
    """The cell that was compiled, then the cells that it uses."""
    included: dict[str, bytes]
    """The files that the cells still include, by their paths in the project."""
    notes: Sequence[str]
    """Tells the project's reader how the cells differ from their source."""


def choose(request: Request) -> ProjectCells:
    roots = [cell for cell in request.cells if cell.kind != "part"]
    configured = {cell.name: cfg.apply(cell.text, request.features, request.debug).text for cell in request.cells}
    has_parts = len(roots) < len(request.cells)
    included: dict[str, bytes] = {}
    files = {cell.name: _without_removed_lines(cell.text, configured[cell.name]) for cell in request.cells}
    files = {name: _relocate_includes(name, text, request, included) for name, text in files.items()}
    texts = [Inlined(File(cell.name), files).text for cell in roots]
    notes = [_INLINED_NOTE] if has_parts else []

    device_texts = list(device_source.prepare(texts, request).texts)
    has_host_code = device_texts != list(map(standalone.adapt, texts))
    if has_host_code and not _is_whole_program(Scope.of(texts)):
        texts = list(map(_without_removed_lines, texts, device_texts))
        notes.append(_HOST_CODE_NOTE)
    elif not has_parts:
        texts = [_relocate_includes(cell.name, cell.text, request, included) for cell in roots]
    names = [cell.alias or posixpath.basename(cell.name).removesuffix(".rs") for cell in roots]
    return ProjectCells(list(map(Cell, names, texts)), included, notes)


def has_main(root: Scope) -> bool:
    """Tells whether the source has a `main` that is not a kernel."""
    functions = (item for item in root.items.get("main", ()) if item.type == "function_item")
    return any(not tree.attributes(function, "kernel") for function in functions)


def _is_whole_program(root: Scope) -> bool:
    """Tells whether the source has a `main`, and needs no other file of the project that it was taken from."""
    if any(item.type == "mod_item" and not tree.field(item, "body") for item, _ in root.everything()):
        return False
    own_paths = (path for path in root.imports.values() if path[0] in ("crate", "super"))
    return has_main(root) and all(path[0] == "crate" and path[1] in root.items for path in own_paths if path[1:])


def _without_removed_lines(old: str, new: str) -> str:
    """Drops the lines that an edit has blanked, and the spaces that it has left. No line of `old` has moved."""

    def kept_lines() -> Iterator[str]:
        is_after_removal = False
        for old_line, new_line in zip(old.split("\n"), new.split("\n"), strict=True):
            if new_line.strip() or (old_line == new_line and not is_after_removal):
                is_after_removal = False
                yield new_line if old_line == new_line else new_line.rstrip()
            else:
                is_after_removal = True

    return "\n".join(kept_lines())


def _relocate_includes(name: str, text: str, request: Request, included: dict[str, bytes]) -> str:
    """Points each include that cannot be inlined at a copy in the project, and adds that copy to `included`."""
    data = {path: contents for cell in request.cells for path, contents in cell.data}
    parts = {cell.name: cell.text for cell in request.cells if cell.kind == "part"}
    changes: list[edits.Edit] = []
    for link in links.find(text, File(name)):
        if link.kind == "mod" or link.is_item:
            continue
        target = link.candidates[0].name
        # The copy's name must not lead out of the project.
        copy = "src/cells/included/" + "/".join("_" if step == ".." else step for step in target.split("/"))
        if link.is_data and target in data:
            included[copy] = base64.b64decode(data[target])
        elif target in parts:
            # An empty entry comes first, in case the file includes itself.
            if copy not in included:
                included[copy] = b""
                included[copy] = _relocate_includes(target, parts[target], request, included).encode()
        else:
            continue
        path = f'concat!(env!("CARGO_MANIFEST_DIR"), {links.string_literal(f"/{copy}")})'
        changes.append((link.arguments[0].start_byte, link.arguments[0].end_byte, path))
    return edits.apply(text, changes)
