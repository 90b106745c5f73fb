"""The `rustkernel` command, and the `%rustkernel` line magic."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from rustkernel.errors import ArgumentError, Error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}\n{self.format_usage().strip()}")


def main() -> int:
    try:
        return perform("rustkernel", sys.argv[1:])
    except Error as error:
        print(f"rustkernel: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def perform(program: str, words: Sequence[str]) -> int:
    parser = _Parser(prog=program)
    commands = parser.add_subparsers(required=True)
    setup = commands.add_parser("setup", help="install Rust, and build the device crates and cuTile-rs")
    setup.add_argument("part", nargs="?", choices=["simt"], help="leave cuTile-rs until a cell needs it")
    setup.set_defaults(act=_setup)
    commands.add_parser("doctor", help="say what works, what is missing and how to mend it").set_defaults(act=_doctor)
    cache = commands.add_parser("cache", help="show or clear the cache of compiled modules")
    cache.add_argument("action", nargs="?", choices=["clear"])
    cache.set_defaults(act=_cache)
    arguments = parser.parse_args(words)
    return int(arguments.act(arguments))


def _setup(arguments: argparse.Namespace) -> int:
    from rustkernel.toolchain import crates, rust, tile

    crates.provide(rust.provide())
    if not arguments.part and not tile.missing():
        tile.provide(rust.provide())
    return _doctor(arguments)


def _doctor(arguments: argparse.Namespace) -> int:
    from rustkernel import doctor

    findings = doctor.examine()
    print(*findings, sep="\n")
    return any(finding.is_needed and not finding.works for finding in findings)


def _cache(arguments: argparse.Namespace) -> int:
    from rustkernel.compilers import cache

    if arguments.action:
        cache.clear()
    print(cache.describe())
    return 0
