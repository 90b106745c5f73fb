"""Reads the source positions in cuda-oxide's LLVM IR, and restores the file names that its PTX abbreviates."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence

from rustkernel.compilers.simt import line_info
from rustkernel.compilers.simt.ir_metadata import Metadata, unescape
from rustkernel.errors import Place
from rustkernel.isa.ptx_syntax import Loc, Module
from rustkernel.model.artifact import Cell

_FRAME = re.compile(r"(?:(?<=// )|(?<=@\[ ))([^\n]+?):(\d+):(\d+)(?= [@\]]|$)")
_FILE_NODE = re.compile(r'!DIFile\(filename: "(?P<name>[^"]*)", directory: "(?P<folder>[^"]*)"')


def with_cell_names(ir: str, module: Module, names_by_path: Mapping[str, str]) -> str:
    """Puts the cells' names in place of their scratch paths, because cuda-oxide ignores `--remap-path-prefix`.

    Edits the PTX in place, and returns the new IR.
    """
    if not names_by_path:
        return ir

    def rename_file(node: re.Match[str]) -> str:
        name = names_by_path.get(posixpath.normpath(unescape(posixpath.join(node["folder"], node["name"]))))
        if name is None:
            return node[0]
        escaped = "".join(
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in name.encode()
        )
        return f'!DIFile(filename: "{escaped}", directory: ""'

    # The PTX has only the last part of each path.
    last_parts = {posixpath.basename(path): posixpath.basename(name) for path, name in names_by_path.items()}

    def rename_frame(frame: re.Match[str]) -> str:
        return f"{last_parts.get(frame[1], frame[1])}:{frame[2]}:{frame[3]}"

    _rewrite_frames(module, rename_frame)
    return _FILE_NODE.sub(rename_file, ir)


def _rewrite_frames(module: Module, rewrite: Callable[[re.Match[str]], str]) -> None:
    """Rewrites each inlined frame that llc lists in the comment of a `.loc`."""
    for statement in module:
        if isinstance(statement, Loc):
            statement.comment = _FRAME.sub(rewrite, statement.comment)


class Positions:
    """The source positions of one module. A node is named as in the IR, such as `!12`."""

    def __init__(self, ir: str, cells: Sequence[Cell]) -> None:
        self._metadata = Metadata(ir)
        self._cells = cells

    def place(self, location: str) -> Place | None:
        """Returns the position that a `!dbg` node gives, if that is in a cell."""
        line, column = self._metadata.field(location, "line"), self._metadata.field(location, "column")
        return line_info.place_in_comment(f"// {self._path(location)}:{line}:{column}", self._cells)

    def is_in_cell(self, node: str) -> bool:
        """Returns whether a function or a location belongs to one of the cells."""
        path = self._path(node)
        return any(cell.name == path for cell in self._cells)

    def restore_paths(self, module: Module) -> None:
        """Gives each file in the comments of `.loc` directives its whole path.

        The comments have only the last part, which `a/mod.rs` shares with `b/mod.rs`, and a user's `thread.rs` with
        `cuda_device`'s. The line and the column tell them apart.
        """
        if not any(cell.is_file for cell in self._cells):
            return
        paths: dict[tuple[str, str, str], str] = {}
        for node, text in self._metadata.nodes.items():
            if "!DILocation(" in text or "!DISubprogram(" in text:
                path, line = self._path(node), self._metadata.field(node, "line")
                key = posixpath.basename(path), line, self._metadata.field(node, "column") or "0"
                if key not in paths or self.is_in_cell(node):
                    paths[key] = path

        def whole_frame(frame: re.Match[str]) -> str:
            return f"{paths.get((frame[1], frame[2], frame[3]), frame[1])}:{frame[2]}:{frame[3]}"

        _rewrite_frames(module, whole_frame)

    def _path(self, node: str) -> str:
        """Returns the file of a location or a scope. A cell's path is its name."""
        while node and not self._metadata.field(node, "file"):
            node = self._metadata.field(node, "scope")
        file = self._metadata.field(node, "file")
        return posixpath.normpath(
            posixpath.join(self._metadata.field(file, "directory"), self._metadata.field(file, "filename"))
        )
