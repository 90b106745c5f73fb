"""The `%%rustkernel` and `%rustkernel` magics, which parse their line and pass it to an `rk.Session`."""

import dataclasses
import glob
import os
import re
import shlex
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

import rustkernel as rk
from rustkernel_magics import editing, flags, placement
from rustkernel_magics.scanner import DASHES

_LOAD = re.compile(r"\s*load\s+(?=[^\s#])")


@magics_class
class RustKernelMagics(Magics):
    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self._session = rk.Session()
        if kernel := getattr(shell, "kernel", None):
            editing.Editing(kernel, self._session, self.complete)

    @no_var_expand
    @line_cell_magic
    def rustkernel(self, line: str, cell: str | None = None) -> Any:
        """Compiles a cell of Rust, and puts its kernels in the namespace.

        %%rustkernel [flags]
          --run EXPR          evaluate this call, and show its panel
          --expect EXPR       what --run should write: an array, or a dict of them by name
          --partial           let elements that the kernel never wrote keep what they held
          --puzzle NAME       judge the kernel as an answer to this puzzle
          --device NAME       gpu, isolated, remote or sim
          --compiler NAME     auto, rustc, oxide or cutile
          --arch sm_NN        the GPU to compile for, or several with commas between
          -D NAME=VALUE       set a `const`
          --name NAME         let other cells use this one's code
          --use NAME          include a named cell
          --dep CRATE@VERSION a no_std crate from crates.io
          --feature NAME      turn on a Cargo feature, for `#[cfg(feature = "NAME")]`
          --debug             turn on overflow checks and `debug_assert!`
          --no-fma            round twice in `a * b + c`, as a CPU does
          --force             build even if the cache has it
          --quiet             show only warnings and errors

        An expression is evaluated as typed, up to the next flag or # comment. A backslash continues the line.

        %rustkernel load FILE [flags] compiles a crate's root file, and takes the same flags.
        %rustkernel doc NAME shows the signature and documentation of an item of either API.
        %rustkernel new TEMPLATE | puzzle [NAME] | solution NAME | history [KERNEL] | doctor | setup | cache [clear]
        """
        if cell is not None:
            line, body = placement.join_continued_flags(line, cell)
            # A blank line stands for the magic's own, so that messages give the editor's line numbers.
            return self._run_cell(f"\n{body}", line)
        if load := _LOAD.match(line):
            file, line = flags.split_file(line[load.end() :])
            # The flags' expressions are evaluated as typed, so only the file's name takes IPython's variables.
            path = file if os.path.exists(file) else self.shell.var_expand(file)
            return self._run_cell(Path(path), line)
        return self._run_command(line)

    def complete(self, line: str) -> list[str]:
        """Lists what may come at the end of a magic's line. IPython keeps those that match the unfinished word."""
        magic, *words = line.split(" ")
        finished_words = words[:-1]
        if magic == "%rustkernel" and finished_words == ["load"]:
            return _rust_files_and_folders(words[-1])
        if magic == "%%rustkernel" or finished_words[:1] == ["load"]:
            return flags.completions(finished_words[-1] if finished_words else "", self._session)
        commands = self._session.choices("command")
        if not finished_words:
            return commands
        return self._session.choices(finished_words[0]) if finished_words[0] in commands else []

    def _run_cell(self, source: str | Path, line: str) -> Any:
        session = self._session
        # An embedded shell gets new namespaces each time that it is entered.
        session.namespace, session.global_namespace = self.shell.user_ns, self.shell.user_global_ns
        with session.preparing_cell(source) as rust:
            command = "%rustkernel load" if isinstance(source, Path) else "%%rustkernel"
            options = flags.parse(line, "\n".join([rust, *session.named_cells.values()]), command)
        result = session.run_cell(source, **dataclasses.asdict(options))
        # The session has displayed a Run already, as a panel.
        return None if options.quiet or isinstance(result, rk.Run) else result

    def _run_command(self, line: str) -> None:
        try:
            words = shlex.split(line, comments=True)
        except ValueError as error:
            raise rk.ArgumentError(f"%rustkernel: {error}.") from None
        if words and words[0].startswith(tuple(DASHES)) and words[0] not in ("-h", "--help"):
            raise rk.ArgumentError(
                f"`{words[0]}` is for a cell of Rust. "
                "Start that cell with %%rustkernel, and put the Rust below that line."
            )
        if cell := self._session.run_command(*words):
            self.shell.set_next_input(cell, replace=True)


def _rust_files_and_folders(start: str) -> list[str]:
    """Lists the paths that begin with `start`, spelled as it is."""
    expanded = os.path.expanduser(start)
    paths = (path + "/" if os.path.isdir(path) else path for path in glob.glob(f"{glob.escape(expanded)}*"))
    return sorted(start + path.removeprefix(expanded) for path in paths if path.endswith(("/", ".rs")))


def register(shell: InteractiveShell) -> None:
    """Adds the magics to a shell. `%load_ext rustkernel` calls this."""
    magics = RustKernelMagics(shell)
    shell.register_magics(magics)
    if placement.move_magic_to_top not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, placement.move_magic_to_top)
    for magic in ("%%rustkernel", "%rustkernel"):
        shell.set_hook("complete_command", lambda _, event: magics.complete(event.text_until_cursor), str_key=magic)
