"""Turns a request's cells into the crate that rustc compiles, and maps rustc's answers back to the cells."""

import dataclasses
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tree_sitter import Node

from rustkernel.compilers import device_source, diagnostics, inputs
from rustkernel.compilers.source_tree import SourceTree
from rustkernel.errors import CompileError, Diagnostic, Place
from rustkernel.model.artifact import Input, Request
from rustkernel.syntax import cfg, edits, inlining, kernels, merging, tree, types
from rustkernel.syntax.links import File
from rustkernel.syntax.scopes import Scope
from rustkernel.toolchain.process import Result

# The prefixes that the `#[kernel]` and `#[constant]` macros add to the user's names.
_GENERATED_PREFIX = re.compile(r"(?:cuda_oxide_[a-z_\d]*?[\da-f]{8}_)+|__rustkernel_(?:entry|const)_")
_PANIC_MESSAGE = re.compile(r"panicked at [^\n]*\n(.*?)(?:\nstack backtrace|\nnote:|\n\{|\Z)", re.S)
_DEP_INFO = "cell.d"
"""This is also the name that rustc would choose."""


class Crate:
    """The source of one build.

    The first cell is the crate's root, and no edit moves a line, so the positions that rustc reports are the user's.
    The source is read and edited with each file inlined where it is named, and is then split into the files again.
    """

    def __init__(self, request: Request, adapt: Callable[[str], str] = str) -> None:
        """`adapt` edits the source for one compiler, and must not move a line."""
        self.request = request
        self._indices = {cell.name: index for index, cell in enumerate(request.cells)}
        files = {cell.name: cfg.apply(cell.text, request.features, request.debug).text for cell in request.cells}
        self._inlined = [self._inline(cell.name, files) for cell in request.cells if cell.kind != "part"]
        device = device_source.prepare([inlined.text for inlined in self._inlined], request)
        self.notes, self._flags = list(device.notes), device.flags
        """Tells the user what was set aside, and which kernels a `cfg` removed."""
        merged_texts, self._attributes = merging.merge_cells(device.texts)
        self._whole_texts = [adapt(self._select_instance(text)) for text in merged_texts]
        self.root = Scope.of(self._whole_texts)
        self._edited = inlining.split(self._inlined, self._whole_texts)
        self.texts = list((files | self._edited).values())
        """The text of each cell, as rustc sees it."""
        self.own_cells = {self._indices[name] for name in self._inlined[0].names()}
        """The indices of the first cell and its files. The cells that it uses have already shown their warnings."""
        self.inputs: tuple[Input, ...] = ()
        """The other files and environment variables that rustc read. `check_diagnostics` sets this."""
        if request.compiler == "cutile" and len(self._inlined) < len(request.cells):
            self.request = dataclasses.replace(request, line_map=tuple(self._runs_of_lines()))

    def write(self, folder: Path) -> list[str]:
        """Writes the source into `folder`. Returns the arguments with which a rustc that runs there compiles it."""
        self._folder, self._start_time = folder, time.time_ns()
        self._tree = SourceTree(self.request.cells, folder)
        return [
            *self._tree.write(self.texts),
            *("--crate-name=cell", "--crate-type=lib", "--edition=2024"),
            *("--error-format=json", "--json=diagnostic-rendered-ansi", "--diagnostic-width=120"),
            *self._flags,
            f"--emit=dep-info={_DEP_INFO}",
            *(f"-Zcrate-attr={attribute}" for attribute in self._attributes),
        ]

    def check_diagnostics(
        self, result: Result, compiler: str, improve: Callable[[Diagnostic], Diagnostic]
    ) -> list[Diagnostic]:
        """Raises CompileError if rustc failed, with each diagnostic passed through `improve`.

        Otherwise returns rustc's warnings about the first cell and its files.
        """
        stderr = self._tree.with_own_names(_GENERATED_PREFIX.sub("", result.stderr))
        relevant = [
            self._with_the_users_line(self._hide_instance_request(diagnostic))
            for diagnostic in diagnostics.from_rustc(stderr, self.request.cells)
            if diagnostic.level == "error" or (diagnostic.line and self._indices[diagnostic.cell] in self.own_cells)
        ]
        if any(diagnostic.level == "error" for diagnostic in relevant):
            # An error may be about something that was set aside.
            raise diagnostics.failure([*map(improve, relevant), *self.notes])
        if result.returncode:
            raise self.crash_error(compiler, result)
        self.inputs = inputs.read(self._folder / _DEP_INFO, self._start_time)
        return relevant

    def crash_error(self, compiler: str, result: Result) -> CompileError:
        """Returns the error for a compiler that failed with no diagnostic."""
        panic = _PANIC_MESSAGE.search(result.stderr)
        reason = " ".join((panic[1] if panic else result.stderr).split())[:600]
        return self.error(f"{compiler} cannot compile this, and stopped with status {result.returncode}: {reason}")

    def error(self, message: str, place: Place | None = None) -> CompileError:
        """Returns an error of our own about this source."""
        return diagnostics.refuse(message, self.request.cells, place)

    def no_kernel_error(self, advice: str) -> CompileError:
        """Returns the error for source with no kernel. `advice` says how to write one."""
        reason = device_source.explain_no_kernel(self.request) or advice
        error = diagnostics.make("error", f"this source has no kernel. {reason}", self.request.cells)
        return diagnostics.failure([error, *self.notes])

    def warning(self, message: str, place: Place) -> Diagnostic:
        """Returns a warning of our own about this source."""
        return diagnostics.make("warning", message, self.request.cells, place)

    def included_files(self) -> dict[Path, str]:
        """Returns the text of each file that rustc read but that `root` lacks, such as one that a macro names."""
        files = (Path(build_input.name) for build_input in self.inputs if build_input.kind == "file")
        texts = {file: file.read_text(encoding="utf-8", errors="replace") for file in files}
        if unseen := [cell for cell in self.request.cells if cell.name not in self._edited]:
            read = inputs.files(self._folder / _DEP_INFO)
            texts |= {Path(cell.name): cell.text for cell in unseen if self._tree.path_of(cell) in read}
        return texts

    def names_by_path(self) -> dict[str, str]:
        """Returns each cell's name by the path to which `write` wrote it, if the source has files."""
        return self._tree.names_by_path()

    def joined_text(self) -> str:
        """Returns the whole source as one text, which is how cuTile-rs takes it. `request.locate` maps its lines."""
        return "\n".join(self._whole_texts)

    def own_nodes(self) -> Iterator[Node]:
        """Yields every syntax node of the first cell and its files."""
        return tree.walk(tree.parse(self._whole_texts[0]))

    def place(self, node: Node) -> Place:
        """Returns where a syntax node starts."""
        for inlined, text in zip(self._inlined, self._whole_texts, strict=True):
            if tree.is_from(node, text):
                line, column = tree.line_and_column(node, text)
                name, line = list(inlined.origins())[line - 1]
                return Place(self._indices[name], line, column)
        cell = next((index for index, text in enumerate(self.texts) if tree.is_from(node, text)), 0)
        return Place(cell, *tree.line_and_column(node, self.texts[cell]))

    def place_of_name(self, item: Node) -> Place:
        """Returns where an item's name is, or where the item starts if it has no name."""
        return self.place(tree.field(item, "name") or item)

    def place_of_first_kernel(self) -> Place | None:
        """Returns a position for an error whose cause cannot be found."""
        return next((self.place_of_name(function) for function, _ in kernels.find(self.root)), None)

    def _inline(self, name: str, files: dict[str, str]) -> inlining.Inlined:
        try:
            return inlining.Inlined(File(name), files)
        except inlining.Cycle as cycle:
            place = Place(self._indices[cycle.names[-2]], cycle.line, cycle.column)
            advice = "Declare each file once, and reach its items with `use`"
            raise self.error(f"a file includes itself: {' → '.join(cycle.names)}. {advice}", place) from None

    def _runs_of_lines(self) -> Iterator[tuple[int, int, int]]:
        """Yields the items of `Request.line_map`."""
        expected = None
        origins = (origin for inlined in self._inlined for origin in inlined.origins())
        for number, (name, line) in enumerate(origins, 1):
            if (name, line) != expected:
                yield number, self._indices[name], line
            expected = name, line + 1

    def _select_instance(self, text: str) -> str:
        """Edits the generic kernels so that the requested instance, if there is one, is the only one compiled."""
        name, *arguments = self.request.instance or ("",)
        changes = []
        for function, _ in kernels.find(Scope.of([text])):
            if types.generics(function):
                changes += kernels.instance_edits(function, arguments if tree.name(function) == name else ())
        return edits.apply(text, changes)

    def _with_the_users_line(self, diagnostic: Diagnostic) -> Diagnostic:
        """Restores what was blanked out of the line that a diagnostic quotes, such as a host's import in a list."""
        if not diagnostic.line:
            return diagnostic
        index, row = self._indices[diagnostic.cell], slice(diagnostic.line - 1, diagnostic.line)
        written, edited = (
            "".join(text.split("\n")[row]) for text in (self.request.cells[index].text, self.texts[index])
        )
        if not edited.strip() or len(edited) != len(written):
            return diagnostic
        return dataclasses.replace(diagnostic, rendered=diagnostic.rendered.replace(f" {edited}\n", f" {written}\n", 1))

    def _hide_instance_request(self, diagnostic: Diagnostic) -> Diagnostic:
        """Rewrites a diagnostic that quotes the code that `_select_instance` added, which the user has never seen."""
        if not self.request.instance:
            return diagnostic
        name, *arguments = self.request.instance
        if diagnostic.level == "error" and "_ptx_name" in diagnostic.rendered:
            message = f"{name}::<{', '.join(arguments)}> does not compile: {diagnostic.message}"
            places = (self.place_of_name(item) for item, _ in kernels.find(self.root) if tree.name(item) == name)
            return diagnostics.make("error", message, self.request.cells, next(places, None))
        added = kernels.instance_request(name, arguments)
        # rustc may cut a long line short, anywhere in the added code.
        starts = "|".join(re.escape(added[:length]) for length in range(len(" #["), len(added)))
        pattern = rf"{re.escape(added)}|(?:{starts})(?:\x1b\[[\d;]*m)*\.\.\."
        return dataclasses.replace(diagnostic, rendered=re.sub(pattern, "", diagnostic.rendered))
