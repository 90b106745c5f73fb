"""A compiled module as plain data: everything that a compiler produces and a device needs.

The field names here are part of the saved format (see storage.py), so they cannot change.
"""

import bisect
import functools
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from rustkernel.errors import Diagnostic, Place
from rustkernel.model.debug_table import DebugTable
from rustkernel.model.signature import Signature

UNNAMED = "cell"
"""The name of a cell that the user has not named."""
UNNAMED_STATIC = "a static"
"""The name of a static whose compiler has not kept the name that it has in the source."""

# A path may start with `..`, for which the build makes room.
_SAFE_PATH = re.compile(r"(\.\./){0,64}(?!\.\.?(/|\Z))[^/\0][^\0]*")


@dataclass(frozen=True)
class Cell:
    """One piece of Rust source. Its name is the file name that compilers see, and that `--use` refers to."""

    name: str
    text: str
    kind: Literal["cell", "root", "part"] = "cell"
    """A `root` is a crate's root file, and a `part` is a file that `mod` or `include!` names.

    A file's name is its relative path.
    """
    alias: str = ""
    """The name by which other cells may use a root file, if it has one."""
    data: tuple[tuple[str, str], ...] = ()
    """The relative path, and the contents in base 64, of each file that the source embeds as text or bytes."""

    @property
    def is_file(self) -> bool:
        return self.kind != "cell"

    @property
    def has_safe_names(self) -> bool:
        """Whether the cell and its data can be written under their names, below a scratch folder."""
        paths = [name for name, _ in self.data]
        if self.is_file:
            paths.append(self.name)
        elif not re.fullmatch(r"[\w-]+", self.name):
            return False
        return all(_SAFE_PATH.fullmatch(path) and posixpath.normpath(path) == path for path in paths)


def shows_name(cells: Sequence[Cell], index: int) -> bool:
    """Returns whether a line's number needs its cell's name. Only the cell that the user has just run goes without."""
    return index > 0 or cells[index].is_file


def describe_line(cells: Sequence[Cell], index: int, line: int) -> str:
    """Returns words such as "line 3" or "line 3 of ops.rs"."""
    return f"line {line} of {cells[index].name}" if shows_name(cells, index) else f"line {line}"


@dataclass(frozen=True)
class Request:
    """Everything that the user gave to a build."""

    cells: tuple[Cell, ...]
    """The cell that is being compiled, then the cells that it uses, then the files that they name."""
    compiler: str
    arch: str
    dependencies: tuple[str, ...] = ()
    """The crates that the cell depends on, each as `name@version`."""
    instance: tuple[str, ...] = ()
    """Empty, unless the build is of one instance of a generic kernel, or of one variant of a tile kernel.

    The first item is the kernel's name. For a SIMT kernel, the rest are its generic arguments as Rust. For a tile
    kernel, the second item is the variant's settings as JSON.
    """
    features: tuple[str, ...] = ()
    """The Cargo features that are on, for `#[cfg(feature = "…")]`."""
    line_map: tuple[tuple[int, int, int], ...] = ()
    """For tile source in several files, the runs of lines in the text that cuTile-rs gets. The build sets it.

    Each item has a run's first line in that text, the index of its cell, and its first line in that cell.
    """
    debug: bool = False
    """Whether overflow checks and `debug_assert!` are on."""
    fma: bool = True
    """Whether `a * b + c` may become one instruction, which rounds once."""
    stepping: bool = False
    """Whether the build is for the debugger. Its code has markers, and runs only on the simulator."""

    @property
    def modes(self) -> str:
        """Names `debug` and `fma` in brackets after a space, unless both have their defaults."""
        names = ["debug"] * self.debug + ["no FMA"] * (not self.fma)
        return f" ({', '.join(names)})" if names else ""

    @property
    def is_named(self) -> bool:
        """Whether the cell has a name. Other cells can then use it, so it need not have a kernel."""
        first = self.cells[0]
        return bool(first.alias) if first.is_file else first.name != UNNAMED

    def locate(self, line: int) -> tuple[int, int]:
        """Converts one of cuTile-rs's line numbers to a cell's index and a line in that cell.

        cuTile-rs is given all the cells joined into one file, so its line numbers run on from cell to cell.
        """
        if self.line_map:
            position = bisect.bisect(self.line_map, line, key=lambda run: run[0])
            start, cell, first = self.line_map[max(position - 1, 0)]
            return cell, first + line - start
        cell = 0
        while cell + 1 < len(self.cells) and line > (length := self.cells[cell].text.count("\n") + 1):
            cell, line = cell + 1, line - length
        return cell, line


@dataclass(frozen=True)
class Site:
    """A place in the PTX that writes to the panic record. The record identifies it by its index in `Artifact.sites`."""

    text: str
    """The start of a panic's message, or the kind of one item in the message."""
    place: Place | None


@dataclass(frozen=True)
class Static:
    """A PTX variable, described in the terms of the Rust `static` that it comes from."""

    symbol: str
    name: str
    element: int = 0
    """The size in bytes of one element, or 0 if that is unknown. In nested arrays it is the innermost element."""
    sides: tuple[int, ...] = ()
    """The lengths of the inner arrays, outermost first."""
    has_gaps: bool = False
    """Whether an element may have bytes that are never written, such as a struct's padding or part of an enum."""


@dataclass(frozen=True)
class TileCode:
    """One compiled variant of a tile kernel."""

    text: str
    """The Tile IR as text, for the user to read."""
    program: str
    """The Tile IR as JSON, for the simulator."""
    checks: str
    """The conditions that the compiler left for the launcher to check, as JSON."""
    cubin: str
    """The machine code, in base 64."""
    assembler: str
    """The version of tileiras that made the cubin."""
    written: tuple[int, ...]
    """The positions of the entry's pointer arguments that the kernel writes through, whatever their Rust types say."""
    read: tuple[int, ...]
    """The positions of the pointer arguments that the kernel may read through."""
    atomic: tuple[int, ...]
    """The positions of the pointer arguments that the kernel updates atomically."""
    remarks: str
    """tileiras's remarks on the optimisations that it chose."""

    @functools.cached_property
    def has_assertions(self) -> bool:
        """Whether any run-time check is left in the kernel."""
        return '"name": "Assert"' in self.program


@dataclass(frozen=True)
class Input:
    """A file or an environment variable that a build read, besides its cells."""

    kind: Literal["file", "variable"]
    name: str
    digest: str
    """The digest of the contents that the build read. It is empty for a file that changed during the build."""


@dataclass(frozen=True)
class Artifact:
    """The result of one build."""

    request: Request
    version: str
    """The compiler's own name and version, for display."""
    ptx: str
    signatures: tuple[Signature, ...]
    sites: tuple[Site, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    libdevice: str = ""
    """The digest of the libdevice that was linked in, or empty if none was."""
    tile: TileCode | None = None
    """The code, if this is a variant of a tile kernel."""
    statics: tuple[Static, ...] = ()
    inputs: tuple[Input, ...] = ()
    debug_table: DebugTable | None = None
    """The statements and variables, if the build is for the debugger."""
    may_compile: bool = field(default=True, compare=False, metadata={"is_stored": False})
    """Whether a compiler or any other tool may be run for this code. `rk.load(…, compile=False)` turns it off."""

    def __str__(self) -> str:
        return f"{self.version} for {self.request.arch}{self.request.modes}"
