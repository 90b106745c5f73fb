"""`Session`, the public class behind the magics.

`%load_ext rustkernel` imports this module, so whatever needs NumPy or a compiler is imported on first use.
"""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rustkernel.errors import ArgumentError, Interrupted
from rustkernel.toolchain import system

if TYPE_CHECKING:
    from rustkernel.apps.cells import CellBuilder

_FAILED = "its cell failed to compile. Fix the cell and run it again"
_FAILED_FILE = "its file failed to compile. Fix the file and load it again"
_INTERRUPTED = "its cell was stopped before it had compiled. Run the cell again"


class Session:
    """The state that a notebook's cells share: a namespace, the named cells, and which kernels are out of date.

    The `%%rustkernel` and `%rustkernel` magics drive one, and so can a script or another front end. Panels and other
    views go to IPython's `display`, which prints them as text if no IPython shell is running.
    """

    namespace: dict[str, Any]
    """The dict that receives each cell's kernels, and in which `run` and `expect` are evaluated."""
    global_namespace: dict[str, Any] | None
    """The globals of `run` and `expect`, if `namespace` holds only local variables, as it does in an embedded shell."""

    def __init__(self, namespace: dict[str, Any] | None = None) -> None:
        """Starts a session in `namespace`, or in a new dict. Raises `ToolchainError` on an unsupported system."""
        system.require_supported()
        self.namespace = {} if namespace is None else namespace
        self.global_namespace = None

    @property
    def named_cells(self) -> dict[str, str]:
        """The source of each cell that other cells may `use`, by the cell's name."""
        return self._builder.named_sources()

    def run_cell(
        self,
        source: str | os.PathLike[str],
        *,
        run: str | None = None,
        expect: str | None = None,
        partial: bool = False,
        puzzle: str | None = None,
        device: str | None = None,
        compiler: str = "auto",
        arch: str | Sequence[str] | None = None,
        defines: Mapping[str, Any] | None = None,
        name: str | None = None,
        use: Sequence[str] = (),
        deps: Sequence[str] = (),
        features: Sequence[str] = (),
        debug: bool = False,
        fma: bool = True,
        force: bool = False,
        quiet: bool = False,
    ) -> Any:
        """Compiles a cell of Rust, puts its kernels in the namespace, and returns the value of `run`, or None.

        `source` is a str of Rust, or the Path of a crate's root file, as for `%rustkernel load`.
        Each keyword does what the `%%rustkernel` flag of the same name does, and errors refer to it as that flag.
        `defines` stands for `-D`, `deps` for `--dep`, `features` for `--feature`, and `fma=False` for `--no-fma`.
        `run` and `expect` are Python expressions, as text.

        If the cell fails to compile, the earlier kernels that it was to replace become out of date, and calling one
        raises `CompileError`.
        """
        with Interrupted.during("running the cell"):
            with self._replacing_kernels(source):
                from rustkernel.apps import cell_runs, cells, puzzles

                lists = _as_tuple(use), _as_tuple(deps), _as_tuple(features)
                chosen_puzzle = puzzles.find(puzzle) if puzzle else None
                if chosen_puzzle and arch is None:
                    arch, device = cell_runs.puzzle_target(chosen_puzzle, device)
                build_options = cells.BuildOptions(name, *lists, defines or {}, compiler, arch, force, debug, fma)
                run_options = cell_runs.RunOptions(run, expect, partial, puzzle, device, quiet)
                with _indexing_for_the_editor():
                    module = self._builder.build(source, build_options)
            cell_runs.publish(module, self.namespace, device)
            if run:
                global_namespace = self.namespace if self.global_namespace is None else self.global_namespace
                return cell_runs.run_call(run_options, global_namespace, self.namespace)
            if chosen_puzzle:
                cell_runs.run_puzzle(chosen_puzzle, module, self.namespace, quiet)
            elif not quiet:
                print(module)
            return None

    @contextlib.contextmanager
    def preparing_cell(self, source: str | os.PathLike[str]) -> Iterator[str]:
        """Surrounds the work that a front end does on a cell before `run_cell`, such as parsing the cell's options.

        If the `with` block raises or is interrupted, the cell counts as one that failed to compile: the earlier
        kernels that `source` was to replace become out of date.

        The block receives the Rust of `source` and of the files that it names, as one str.
        """
        with self._replacing_kernels(source):
            from rustkernel.apps import cells

            yield cells.all_text(source)

    @contextlib.contextmanager
    def _replacing_kernels(self, source: str | os.PathLike[str]) -> Iterator[None]:
        with Interrupted.during("running the cell"):
            try:
                yield
            except BaseException as error:
                # Until the builder exists, no cell has made a kernel.
                if "_builder" in vars(self):
                    reason = _FAILED_FILE if isinstance(source, os.PathLike) else _FAILED
                    self._builder.mark_out_of_date(
                        source, _INTERRUPTED if isinstance(error, KeyboardInterrupt) else reason
                    )
                raise

    def run_command(self, command: str = "help", *arguments: str) -> str | None:
        """Runs a `%rustkernel` command, such as `run_command("history", "saxpy")`, and shows its output.

        `new` and `puzzle` return the text of a notebook cell, which should replace the cell that asked for it.
        Other commands return None, and so do those two when they are given no name.
        """
        with Interrupted.during("running the cell"):
            from rustkernel.apps import commands

            if command != "load" or not arguments:
                return commands.run(command, arguments)
            if len(arguments) > 1:
                raise ArgumentError("`load` takes one file here. To give it options, use `run_cell(Path(…), …)`.")
            self.run_cell(Path(arguments[0]))
            return None

    def choices(self, topic: str) -> list[str]:
        """Lists the values that an option or a command accepts, for tab completion.

        `topic` is a keyword of `run_cell` such as "device", a command such as "new", or "command" for the names of the
        commands. The list is empty if the topic has no fixed set of values.
        """
        from rustkernel.apps import commands

        if topic == "command":
            return list(commands.COMMANDS)
        if topic in commands.COMMANDS:
            # The keyword `puzzle` takes the same names as the command.
            return list(commands.COMMANDS[topic].choices())
        if topic == "use":
            return list(self.named_cells)
        from rustkernel.apps import cells

        return list(cells.OPTION_VALUES.get(topic, ()))

    def complete(
        self, source: str, position: int, *, use: Sequence[str] = (), compiler: str = "auto"
    ) -> tuple[int, list[tuple[str, str, str]]]:
        """Completes the name that ends at an index of some Rust, which may be half typed.

        Returns the index at which the name starts, and the text, the kind and the signature of each name that may
        replace it. `use` and `compiler` are as for `run_cell`. This never installs or builds a toolchain.
        """
        from rustkernel.apps.editor import assistant

        return assistant.complete(assistant.Request(source, position, self._used_sources(use), compiler))

    def inspect(self, source: str, position: int, *, use: Sequence[str] = (), compiler: str = "auto") -> dict[str, str]:
        """Describes the name at an index of some Rust, or else the function whose arguments surround that index.

        Returns its signature and documentation as `text/plain` and `text/markdown`, or an empty dict.
        """
        from rustkernel.apps.editor import assistant

        page = assistant.inspect(assistant.Request(source, position, self._used_sources(use), compiler))
        return {"text/plain": page.text(), "text/markdown": page.markdown()} if page else {}

    def _used_sources(self, use: Sequence[str]) -> list[str]:
        return self._builder.used_sources(_as_tuple(use)) if "_builder" in vars(self) else []

    @functools.cached_property
    def _builder(self) -> "CellBuilder":
        from rustkernel.apps.cells import CellBuilder

        return CellBuilder()


@contextlib.contextmanager
def _indexing_for_the_editor() -> Iterator[None]:
    """In a Jupyter kernel, has the APIs indexed in the background, so that the first Tab finds them ready.

    A first build takes long enough to index `core` meanwhile, and the build's own crates can be indexed only after it.
    """
    from IPython.core.getipython import get_ipython

    from rustkernel.apps.editor import libraries

    prepare = libraries.prepare if hasattr(get_ipython(), "kernel") else dict
    prepare()
    try:
        yield
    finally:
        prepare()


def _as_tuple(names: Sequence[str]) -> tuple[str, ...]:
    """Takes a lone string for one name, and not for a sequence of letters."""
    return (names,) if isinstance(names, str) else tuple(names)
