"""Builds a session's cells, each together with the named cells that it uses."""

import os
import re
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rustkernel import compilers, devices
from rustkernel.api import kernel, module
from rustkernel.api.module import Module
from rustkernel.compilers import sources
from rustkernel.compilers.sources import Source
from rustkernel.errors import ArgumentError, Error, Interrupted
from rustkernel.model import architectures
from rustkernel.model.artifact import UNNAMED
from rustkernel.runtime.compiled import CompiledKernel

OPTION_VALUES: Mapping[str, Sequence[str]] = {
    "device": devices.NAMES,
    "compiler": ("auto", *compilers.NAMES),
    "arch": [f"sm_{number}" for number in architectures.KNOWN],
}
"""The values to offer for each option of a cell that has a fixed set of them."""

_CELL_NAME = re.compile(r"[A-Za-z_][\w-]{0,60}", re.ASCII)
_FUNCTION = re.compile(r"\bfn\s+(?:r#)?(\w+)")
_KERNEL_FUNCTION = re.compile(rf"#\[[\w:]*(?:kernel|entry)\b.*?{_FUNCTION.pattern}", re.S)


@dataclass(frozen=True)
class BuildOptions:
    """The options of `Session.run_cell` that decide what is compiled, and how."""

    name: str | None
    use: Sequence[str]
    deps: Sequence[str]
    features: Sequence[str]
    defines: Mapping[str, Any]
    compiler: str
    arch: str | Sequence[str] | None
    force: bool
    debug: bool
    fma: bool

    def __post_init__(self) -> None:
        if self.name and (not _CELL_NAME.fullmatch(self.name) or self.name == UNNAMED):
            raise ArgumentError(f"--name: a cell cannot be named `{self.name}`. Use a word such as `helpers`.")
        if not isinstance(self.defines, Mapping):
            raise ArgumentError(f"`defines` must be a dict of values by name, but it got {self.defines!r}.")


class _NamedCell(NamedTuple):
    source: Source
    """The Rust, or the absolute path of its root file. Any files are read again by each cell that uses this one."""
    text: str
    options: BuildOptions


class CellBuilder:
    """Compiles cells, and remembers the named cells and the kernels that have been built."""

    def __init__(self) -> None:
        self._named: dict[str, _NamedCell] = {}
        self._kernels: weakref.WeakKeyDictionary[CompiledKernel, str | None] = weakref.WeakKeyDictionary()
        """Each kernel, with the root file that it was loaded from, if any."""

    def named_sources(self) -> dict[str, str]:
        return {name: named.text for name, named in self._named.items()}

    def used_sources(self, use: Sequence[str]) -> list[str]:
        """Returns the Rust of these named cells and of the cells that they use. An unknown name is skipped."""
        names = list(dict.fromkeys(name for name in use if name in self._named))
        for name in names:
            names += {used for used in self._named[name].options.use if used in self._named} - set(names)
        return [self._named[name].text for name in names]

    def build(self, source: Source, options: BuildOptions) -> Module:
        """Compiles a cell with the source, crates, features, `-D` values and modes of every cell that it uses."""
        with Interrupted.during("building the cell"):
            # The name is withdrawn until the build succeeds, so that no other cell silently uses the old source.
            self._named.pop(options.name or UNNAMED, None)
            used_names = dict.fromkeys(name for used in options.use for name in self._with_dependencies(used))
            named_sources = [(options.name or UNNAMED, source)]
            deps, features, defines = list(options.deps), list(options.features), dict[str, Any]()
            debug, fma = options.debug, options.fma
            for name in used_names:
                named = self._named[name]
                named_sources.append((name, named.source))
                deps += named.options.deps
                features += named.options.features
                defines.update(named.options.defines)
                debug, fma = debug or named.options.debug, fma and named.options.fma
            defines.update(options.defines)
            cells, root_file = sources.read_all(named_sources), _root_file(source)
            built = module.build(
                cells,
                options.compiler,
                _architectures(options.arch),
                defines,
                options.force,
                deps,
                features,
                debug,
                fma,
            )
            if options.name:
                self._named[options.name] = _NamedCell(Path(root_file) if root_file else source, cells[0].text, options)
            self._kernels.update({kernel.unwrap(public).compiled: root_file for public in built.kernels.values()})
            return built

    def mark_out_of_date(self, source: Source, reason: str) -> None:
        """Disables the kernels that a failed cell was to replace, under whatever names the user still holds them."""
        # Broken source may not parse, so every function that a cell seems to define counts.
        root_file = _root_file(source)
        names = set() if root_file else set(_FUNCTION.findall(str(source)))
        # A project has many functions, which may share a name with another cell's kernel.
        names.update(_KERNEL_FUNCTION.findall(all_text(source)))
        for compiled, loaded_from in self._kernels.items():
            if compiled.signature.name in names or (root_file and loaded_from == root_file):
                compiled.stale_reason = reason

    def _with_dependencies(self, name: str, users: tuple[str, ...] = ()) -> list[str]:
        """Lists the cells that a named cell uses, directly or not, and then that cell. `users` detects a cycle."""
        if name not in self._named or name in users:
            known = f" There are {', '.join(self._named)}." if self._named else ""
            raise ArgumentError(
                f"--use {name}: no other cell has been built with `--name {name}`. Run it first.{known}"
            )
        names = []
        for used in self._named[name].options.use:
            names += self._with_dependencies(used, (*users, name))
        return [*names, name]


def all_text(source: Source) -> str:
    """Returns the Rust of a source and of its files, or nothing if they cannot be read. The build says why."""
    try:
        return "\n".join(cell.text for cell in sources.read(source))
    except Error:
        return ""


def _root_file(source: Source) -> str | None:
    return os.path.abspath(os.path.expanduser(source)) if isinstance(source, os.PathLike) else None


def _architectures(arch: str | Sequence[str] | None) -> Any:
    """Splits `--arch sm_80,sm_90` into a list."""
    return [name.strip() for name in arch.split(",")] if isinstance(arch, str) and "," in arch else arch
