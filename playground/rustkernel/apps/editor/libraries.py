"""Finds the index of each API that a cell can use, and has the missing ones built in the background.

An index is a folder in RUSTKERNEL_HOME, named after a digest of the source that it describes. Nothing here installs
or downloads anything: an API whose toolchain is missing has no index.
"""

import contextlib
import functools
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from rustkernel.apps.editor import items
from rustkernel.apps.editor.items import Item
from rustkernel.errors import Error
from rustkernel.toolchain import crates, home, oxide_layouts, process, rust, tile
from rustkernel.toolchain.rust import Rust

INDEX_FILE = "items.json"
ROOT_FILE = "root.txt"
"""Holds the path of the file from which rust-analyzer is to read the API."""

_attempts: dict[str, threading.Thread] = {}
"""The thread that waits for the indexer, by the name of each folder that this process has asked it to fill."""


@dataclass(frozen=True)
class Library:
    """A group of crates that are indexed together."""

    name: str
    """`core`, `std`, or the compiler whose API this is."""
    title: str
    rust: Rust
    source: Path
    version: str

    @property
    def folder_name(self) -> str:
        key = ascii([self.rust.version, self.version, _indexer_digest()])
        return f"index-{self.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    @property
    def folder(self) -> Path | None:
        return home.find(self.folder_name)

    def load(self) -> dict[str, Item]:
        """Returns the crates by name, or nothing if they have not been indexed."""
        return _load(folder) if (folder := self.folder) else {}


def available() -> dict[str, Library]:
    """Returns the libraries whose source is on this machine, by name. Those that are quick to index come first."""
    found = []
    with contextlib.suppress(Error, OSError):
        for library in _libraries():
            found.append(library)
    return {library.name: library for library in sorted(found, key=lambda library: library.name == "core")}


def _libraries() -> Iterator[Library]:
    if not (toolchain := rust.find()):
        return
    if crates.find(toolchain):
        yield Library("rustc", "cuda_device", toolchain, crates.SOURCE, crates.digest())
    if tile.find(toolchain):
        yield Library("cutile", tile.NAME, toolchain, tile.SOURCE, tile.VERSION)
    yield Library("std", "std", toolchain, crates.SOURCE / "std", crates.digest())
    yield Library("core", "core", toolchain, toolchain.sysroot / "lib/rustlib/src/rust/library/core", "")
    # This raises if the user's cuda-oxide is incomplete, so it comes last.
    if oxide := oxide_layouts.locate():
        source = oxide.source / "crates"
        stamps = [(str(file), file.stat().st_mtime_ns) for file in source.glob("cuda-device/src/**/*.rs")]
        yield Library("oxide", "cuda-oxide", toolchain, source, ascii(sorted(stamps)))


def prepare(wait_seconds: float = 0) -> dict[str, Library]:
    """Starts to index the libraries that need it, waits for no longer than this, and returns `available()`."""
    deadline, libraries = time.monotonic() + wait_seconds, available()
    missing = [library for library in libraries.values() if not library.folder]
    if new := [library for library in missing if library.folder_name not in _attempts]:
        thread = threading.Thread(target=_run_indexer, args=[new], name="rustkernel indexer", daemon=True)
        _attempts.update({library.folder_name: thread for library in new})
        thread.start()
    for library in missing:
        _attempts[library.folder_name].join(max(deadline - time.monotonic(), 0))
    return libraries


def crates_of(libraries: Mapping[str, Library], simt_compiler: str) -> dict[str, Item]:
    """Returns every indexed crate by name. `cuda_device` is that of the given compiler."""
    found: dict[str, Item] = {}
    for name in ("core", "std", "cutile", simt_compiler):
        found |= libraries[name].load() if name in libraries else {}
    return found


def _run_indexer(libraries: list[Library]) -> None:
    """Parsing holds Python's interpreter lock for seconds, so it gets a process. `%rustkernel doc` reports failures."""
    command = [sys.executable, "-m", f"{__package__}.indexer", *(library.name for library in libraries)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    with contextlib.suppress(Error), process.start(command, env=environment) as indexer:
        indexer.communicate()


@functools.cache
def _indexer_digest() -> str:
    files = [Path(__file__).with_name(f"{name}.py") for name in ("expansion", "indexer", "items", "lexical", "reader")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def _load(folder: Path) -> dict[str, Item]:
    try:
        return {crate.name: crate for crate in items.decode((folder / INDEX_FILE).read_text())}
    except (OSError, ValueError):
        return {}
