"""The commands of `%rustkernel`. Each imports what it needs, so that listing the templates does not wait for NumPy."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from IPython.display import display

from rustkernel.apps import cli, suggestions
from rustkernel.errors import ArgumentError
from rustkernel.toolchain.crates import TEMPLATES

_MOST_HISTORIES = 5


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    run: Callable[[Sequence[str]], str | None]
    """Takes the arguments, and returns the text of a cell if the command makes one."""
    choices: Callable[[], Iterable[str]] = tuple
    """Lists the values that the first argument can take."""


@dataclass(frozen=True)
class _RustListing:
    """Rust source, which a notebook displays with highlighting."""

    source: str

    def __repr__(self) -> str:
        return self.source

    def _repr_markdown_(self) -> str:
        return f"```rust\n{self.source}\n```"


def run(command: str, arguments: Sequence[str]) -> str | None:
    """Runs a command. Returns the text of a cell if the command makes one."""
    if command in ("-h", "--help", "help"):
        for listed in COMMANDS.values():
            print(f"%rustkernel {listed.usage:18}{listed.summary}")
        return None
    if command not in COMMANDS:
        raise ArgumentError(f"%rustkernel has no command `{command}`. Use one of {', '.join(COMMANDS)}.")
    return COMMANDS[command].run(arguments)


def _optional_name(command: str, arguments: Sequence[str]) -> str:
    if len(arguments) > 1:
        raise ArgumentError(f"%rustkernel {command} takes one name, but it got {len(arguments)}.")
    return arguments[0] if arguments else ""


def _templates() -> dict[str, Path]:
    gallery = TEMPLATES / "gallery"
    files = [*sorted(gallery.glob("*.rs")), *sorted(gallery.glob("tiles/*.rs"))]
    return {file.relative_to(gallery).with_suffix("").as_posix(): file for file in files}


def _new(arguments: Sequence[str]) -> str | None:
    name, templates = _optional_name("new", arguments), _templates()
    if not name:
        for template, path in templates.items():
            summary = path.read_text().partition("\n")[0].removeprefix("//! ")
            print(f"{template:18}{summary}")
        return None
    file = templates.get(name) or templates.get(f"tiles/{name}")
    if not file:
        raise suggestions.unknown_name("template", name, templates)
    return f"%%rustkernel\n{file.read_text().rstrip()}"


def _puzzle_names() -> Iterable[str]:
    from rustkernel.apps import puzzles

    return puzzles.ALL


def _puzzle(arguments: Sequence[str]) -> str | None:
    from rustkernel.apps import puzzles

    if name := _optional_name("puzzle", arguments):
        return puzzles.find(name).starting_cell
    for title, series in puzzles.SERIES.items():
        print(title)
        for puzzle in series.puzzles:
            print(f"  {puzzle.name:12}{puzzle.lesson}")
    return None


def _solution(arguments: Sequence[str]) -> None:
    from rustkernel.apps import puzzles

    name = _optional_name("solution", arguments)
    if not name:
        raise ArgumentError("%rustkernel solution needs a puzzle's name. `%rustkernel puzzle` lists them.")
    # The solution is displayed rather than put in the cell, where it could overwrite the user's attempt.
    display(_RustListing(puzzles.find(name).solution))


def _kernel_names() -> Iterable[str]:
    from rustkernel.measure import history

    return history.snapshot()


def _history(arguments: Sequence[str]) -> None:
    from rustkernel.measure import history
    from rustkernel.measure.versions import History

    name, kernels = _optional_name("history", arguments), history.snapshot()
    if name and name not in kernels:
        known = f" There are {', '.join(kernels)}." if kernels else ""
        raise ArgumentError(f"No cell has made a kernel `{name}`.{known}")
    if not kernels:
        print("No %%rustkernel cell has made a kernel yet.")
        return
    latest_first = list(reversed(kernels))
    edited = [kernel for kernel in latest_first if len(kernels[kernel]) > 1]
    shown = [name] if name else edited[:_MOST_HISTORIES] or [latest_first[0]]
    for kernel in shown:
        display(History(kernel, kernels[kernel]))


def _item_names() -> Iterable[str]:
    from rustkernel.apps.editor import search

    return search.item_names()


def _doc(arguments: Sequence[str]) -> None:
    from rustkernel.apps.editor import search

    display(search.search(_optional_name("doc", arguments)))


def _from_command_line(command: str) -> Callable[[Sequence[str]], None]:
    """Adapts a command that needs no notebook, and so belongs to the `rustkernel` program."""

    def run_command(arguments: Sequence[str]) -> None:
        # argparse raises SystemExit after it has shown --help.
        with contextlib.suppress(SystemExit):
            cli.run("%rustkernel", [command, *arguments])

    return run_command


def _load(arguments: Sequence[str]) -> None:
    raise ArgumentError("%rustkernel load needs a crate's root file, as in `%rustkernel load src/lib.rs`.")


COMMANDS = {
    # `Session` carries out a load that has a file, because the kernels go into its namespace.
    "load": Command("load FILE [flags]", "compile a crate's root file, with the flags of a cell", _load),
    "new": Command("new TEMPLATE", "fill this cell from a template; with no name, list them", _new, _templates),
    "doc": Command("doc NAME", "show an item's signature and documentation, from either API", _doc, _item_names),
    "puzzle": Command("puzzle [NAME]", "fill this cell with a puzzle; with no name, list them", _puzzle, _puzzle_names),
    "solution": Command("solution NAME", "show our answer to a puzzle", _solution, _puzzle_names),
    "history": Command(
        "history [KERNEL]", "plot a kernel's versions, and show what each edit changed", _history, _kernel_names
    ),
    "doctor": Command("doctor", "say what works, what is missing and how to fix it", _from_command_line("doctor")),
    "setup": Command(
        "setup [simt]",
        "install Rust, and build the device crates and cuTile-rs",
        _from_command_line("setup"),
        lambda: ["simt"],
    ),
    "cache": Command(
        "cache [clear]", "show or clear the cache of compiled modules", _from_command_line("cache"), lambda: ["clear"]
    ),
}
