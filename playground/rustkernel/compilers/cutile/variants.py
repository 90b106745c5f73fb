"""Compiles one variant of a tile kernel: to Tile IR with our front end, and then to a cubin with tileiras."""

import base64
import bisect
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rustkernel.compilers import diagnostics
from rustkernel.compilers.crate import Crate
from rustkernel.compilers.cutile import bisection, entries, messages
from rustkernel.compilers.cutile.stepping import MarkedSource
from rustkernel.errors import Place
from rustkernel.isa import cubin, tile_ir
from rustkernel.model.artifact import Artifact, Request, TileCode, describe_line
from rustkernel.model.debug_table import DebugTable
from rustkernel.model.signature import Signature
from rustkernel.syntax import tile_imports, tree
from rustkernel.toolchain import nvidia, process, tile

_TILEIRAS_FLAGS = ("--opt-level=3", "--lineinfo", "--remarks=all", "--remark-format=command-line")
_TILEIRAS_LOCATION = re.compile(r'"cell":(\d+):(\d+)')


def build(crate: Crate, front_end: tile.FrontEnd, folder: Path, locates_errors: bool = True) -> Artifact:
    """Builds the variant that `crate.request.instance` describes. The tools write their files in `folder`.

    `locates_errors` allows the many further builds that find the statement behind an error with no position.
    """
    name, settings = crate.request.instance
    signature = next(signature for signature in entries.signatures(crate) if signature.name == name)
    variant = _VariantBuild(crate, signature, json.loads(settings), front_end, folder)
    machine_code, remarks, debug_table = b"", "", None
    if crate.request.stepping:
        answer, debug_table = variant.run_with_markers()
    else:
        answer, machine_code, remarks = variant.run(locates_errors)
    program = answer["program"]
    for operation in tile_ir.operations(program["entry"]):
        place = _place(crate.request, *operation["at"]) if operation["at"] else None
        operation["at"] = [place.cell, place.line, place.column] if place else None
    code = TileCode(
        text=answer["text"],
        program=json.dumps(program),
        checks=json.dumps(answer["checks"]),
        cubin=base64.b64encode(machine_code).decode(),
        assembler=variant.tileiras_version,
        written=tile_ir.arguments_reaching(program, "Store", "Atomic"),
        # A pointer that has become an integer cannot be followed, so it counts as read.
        read=tile_ir.arguments_reaching(program, "Load", "Atomic", "PtrToInt"),
        atomic=tile_ir.arguments_reaching(program, "Atomic"),
        remarks=remarks,
    )
    ptx = cubin.embedded_ptx(machine_code) if machine_code else ""
    return Artifact(crate.request, tile.NAME, ptx, (signature,), tile=code, debug_table=debug_table)


class _Failure(Exception):
    """A tool's refusal of a source. `at` is a line and a column as the front end counts them, if it gave any."""

    def __init__(self, message: str, at: Sequence[int] | None = None) -> None:
        super().__init__(message)
        self.at = at


class _VariantBuild:
    """Runs the two tools, and turns their failures into errors at the user's source."""

    def __init__(
        self, crate: Crate, signature: Signature, settings: dict[str, Any], front_end: tile.FrontEnd, folder: Path
    ) -> None:
        self._crate, self._signature, self._settings = crate, signature, settings
        self._front_end, self._folder = front_end, folder
        self._source, self._module = tile_imports.select(crate.joined_text(), signature.name)
        self._arch = crate.request.arch.removesuffix("a")
        generics = settings["generics"]
        self._title = f"{signature.name}::<{', '.join(generics)}>" if generics else signature.name
        # tileiras makes temporary files, which it cannot delete if it is killed.
        self._environment = tile.environment() | {"TMPDIR": str(folder)}
        self.tileiras_version = tile.assembler_version() or nvidia.RELEASE

    def run(self, locates_errors: bool) -> tuple[dict[str, Any], bytes, str]:
        """Returns the front end's answer, the cubin, and tileiras's remarks."""
        try:
            return self._run_front_end(self._source), *self._run_tileiras()
        except _Failure as failure:
            place = _place(self._crate.request, *failure.at) if failure.at else None
            place = place or (self._search_for(failure) if locates_errors else None)
            place = place or entries.place_of(self._crate, self._signature.name)
            error = diagnostics.from_cutile("error", str(failure), self._crate.request.cells, place)
            raise diagnostics.failure([error]) from None

    def run_with_markers(self) -> tuple[dict[str, Any], DebugTable]:
        """Returns the front end's answer for the debugger, which needs no cubin.

        Only the front end knows which variables are tiles or scalars. So any other variable is found by its refusal.
        """
        marked = MarkedSource(self._source, self._crate.request)
        while True:
            try:
                answer = self._run_front_end(marked.text())
            except _Failure as failure:
                _, refused = marked.locate(*failure.at) if failure.at else (0, None)
                marked.left_out.add(self._first_refused_variable(marked, failure) if refused is None else refused)
            else:
                marked.restore(answer["program"])
                return answer, marked.table

    def _first_refused_variable(self, marked: MarkedSource, failure: _Failure) -> int:
        """Bisects the variables, for a refusal that has no position. Raises if no variable is to blame."""
        variables, left_out = marked.variables, marked.left_out

        def fails_with(count: int) -> bool:
            marked.left_out = left_out | set(variables[count:])
            try:
                self._run_front_end(marked.text())
            except _Failure:
                return True
            finally:
                marked.left_out = left_out
            return False

        if not (count := bisect.bisect_left(range(len(variables)), True, key=fails_with)):
            raise self._crate.error(f"this kernel cannot be built for the debugger. {failure}") from None
        return variables[count - 1]

    def _run_front_end(self, source: str) -> dict[str, Any]:
        """Writes kernel.bc. Returns the Tile IR as `text` and as `program`, and the launcher's `checks`."""
        job = self._settings | {
            "source": source,
            "module": self._module,
            "function": self._signature.name,
            "arch": self._arch,
            "minor": int(self.tileiras_version.split(".")[1]),
        }
        result = process.run([self._front_end.program], json.dumps(job), env=self._environment, cwd=self._folder)
        if result.returncode:
            output = " ".join(messages.from_front_end(result.stderr).split())[-400:]
            raise _Failure(f"{tile.NAME} crashed on {self._title}, with status {result.returncode}: {output}")
        answer: dict[str, Any] = json.loads((self._folder / "answer.json").read_text())
        if "error" in answer:
            reason = messages.from_front_end(answer["error"])
            raise _Failure(f"{tile.NAME} cannot compile {self._title}: {reason}", answer.get("at"))
        return answer

    def _run_tileiras(self) -> tuple[bytes, str]:
        """Compiles kernel.bc. Returns the cubin, and tileiras's remarks."""
        request = self._crate.request
        command = [str(nvidia.require(nvidia.TILEIRAS)), f"--gpu-name={self._arch}", *_TILEIRAS_FLAGS]
        result = process.run([*command, "-o", "kernel.cubin", "kernel.bc"], env=self._environment, cwd=self._folder)
        if result.returncode:
            location = _TILEIRAS_LOCATION.search(result.stderr)
            reason = messages.from_tileiras(result.stderr) or f"it crashed with status {result.returncode}"
            message = f"tileiras {self.tileiras_version} cannot compile {self._title}: {reason}"
            raise _Failure(message, (int(location[1]), int(location[2])) if location else None)
        remarks = _TILEIRAS_LOCATION.sub(
            lambda match: describe_line(request.cells, *request.locate(int(match[1]))), result.stdout.strip()
        )
        return (self._folder / "kernel.cubin").read_bytes(), remarks

    def _search_for(self, failure: _Failure) -> Place | None:
        """Returns the place of the statement that causes a failure, if one does."""

        def error_of(source: str) -> str:
            try:
                self._run_front_end(source)
                if str(failure).startswith("tileiras"):
                    self._run_tileiras()
            except _Failure as other:
                return str(other)
            return ""

        statement = bisection.first_failing_statement(self._source, self._signature.name, str(failure), error_of)
        if not statement:
            return None
        line, column = tree.line_and_column(statement, self._source)
        return _place(self._crate.request, line, column - 1)


def _place(request: Request, line: int, column: int) -> Place | None:
    """Converts a position from the front end, which counts columns from 0. Returns None if it is outside the cells."""
    cell, line = request.locate(line)
    return Place(cell, line, column + 1) if 0 < line <= request.cells[cell].text.count("\n") + 1 else None
