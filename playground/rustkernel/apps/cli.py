"""The `rustkernel` command. Each subcommand imports what it needs, so that the program starts quickly."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from rustkernel import settings
from rustkernel.errors import ArgumentError, Error

_EXIT_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    """A parser that raises on a mistake, instead of ending the process, because `%rustkernel` uses it too."""

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}\n{self.format_usage().strip()}")


def main() -> int:
    try:
        return run("rustkernel", sys.argv[1:])
    except Error as error:
        print(f"rustkernel: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED


def run(program: str, words: Sequence[str]) -> int:
    """Runs a command line, and returns its exit status. `program` is the name that usage messages show."""
    parser = _make_parser(program)
    arguments, unknown = parser.parse_known_args(words)
    is_lab = arguments.handler is _lab
    if unknown and not (is_lab and not arguments.copy_only and unknown[0].startswith("-")):
        advice = ". Name a folder with --folder" if is_lab else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{advice}")
    arguments.jupyter_flags = unknown
    return int(arguments.handler(arguments))


def _make_parser(program: str) -> _Parser:
    parser = _Parser(prog=program)
    commands = parser.add_subparsers(required=True)

    lab = commands.add_parser(
        "lab",
        help="copy the course, and open it in JupyterLab",
        epilog="Other flags go to JupyterLab.",
        allow_abbrev=False,
    )
    lab.add_argument("--folder", type=Path, default="rustkernel-course", help="where your copy is (%(default)s)")
    lab.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    lab.set_defaults(handler=_lab)

    setup = commands.add_parser(
        "setup", help="install Rust and NVIDIA's tools, and build the device crates and cuTile-rs"
    )
    setup.add_argument("part", nargs="?", choices=["simt"], help="leave cuTile-rs until a cell needs it")
    setup.set_defaults(handler=_setup)

    doctor = commands.add_parser("doctor", help="say what works, what is missing and how to fix it")
    doctor.set_defaults(handler=_doctor)

    cache = commands.add_parser("cache", help="show or clear the cache of compiled modules")
    cache.add_argument("action", nargs="?", choices=["clear"])
    cache.set_defaults(handler=_cache)
    return parser


def _lab(arguments: argparse.Namespace) -> int:
    from rustkernel.apps import course

    folder = settings.absolute(arguments.folder, "--folder")
    print(course.copy(folder))
    if not arguments.copy_only:
        course.open_lab(folder, arguments.jupyter_flags)
    return 0


def _setup(arguments: argparse.Namespace) -> int:
    from rustkernel.apps.editor import indexer, libraries
    from rustkernel.toolchain import crates, rust, tile

    crates.find_or_build(rust.find_or_install())
    if not arguments.part and not tile.missing_packages():
        tile.find_or_build(rust.find_or_install())
    for library in libraries.available().values():
        try:
            indexer.build(library)
        except Error as error:
            print(f"rustkernel: cells will work, but Tab will not complete {library.title}. {error}", file=sys.stderr)
    return _doctor(arguments)


def _doctor(arguments: argparse.Namespace) -> int:
    from rustkernel.apps import doctor

    findings = doctor.examine()
    print(*findings, sep="\n")
    return 1 if any(finding.is_required and not finding.works for finding in findings) else 0


def _cache(arguments: argparse.Namespace) -> int:
    from rustkernel.compilers import cache

    if arguments.action == "clear":
        cache.clear()
    print(cache.describe())
    return 0
