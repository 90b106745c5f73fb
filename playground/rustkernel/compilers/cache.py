"""The disk cache of compiled modules, keyed by everything that shapes them.

The cache needs no lock. An entry is written atomically, and every reader copes with an entry that has just vanished.
"""

import contextlib
import functools
import hashlib
import os
import re
import time
import warnings
from pathlib import Path

from rustkernel import settings
from rustkernel.compilers import inputs
from rustkernel.errors import ArgumentError
from rustkernel.model import storage
from rustkernel.model.artifact import Artifact, Request
from rustkernel.toolchain import nvidia

MAX_BYTES = 256 << 20
MAX_ENTRIES = 2000

# The folder may hold other files of the user's, which are never touched.
_ENTRY = re.compile(r"[0-9a-f]{64}\.rkm")
_DRAFT = re.compile(r"\.[0-9a-f]{32}\.draft")
_ABANDONED_DRAFT_SECONDS = 3600
_sizes: dict[str, int] = {}
"""The size of each entry that this process has seen, by its file's name."""

# The parts of rustkernel that shape an artifact. A test checks this list against what the compilers import.
_SHAPING_CODE = {
    ".": "ansi",
    "compilers": (
        "crate device_source diagnostics inputs source_tree advice/* cutile/**/* oxide/**/* rustc/**/* simt/**/* "
        "snippets/*"
    ),
    "isa": "control_flow cubin ptx ptx_syntax spin_loops tile_ir",
    "model": "architectures artifact debug_table excerpts record_layouts rust_parser signature tensor_maps",
    "syntax": (
        "attributes cfg constants contracts edits grid_constants host host_names inlining item_graph kernels links "
        "merging reach references scopes standalone statements tile_imports tiles tree types"
    ),
    "toolchain": "cargo crates nvidia oxide oxide_layouts rust tile",
}


def key(request: Request, identity: str | None) -> str:
    """Returns the cache key of a request. `identity` names the tools that would build it."""
    return hashlib.sha256(ascii((storage.FORMAT, _own_code(), identity, request)).encode()).hexdigest()


def get(key: str) -> Artifact | None:
    """Returns the artifact with this key, or None if it is missing, damaged or out of date."""
    path = settings.cache() / f"{key}.rkm"
    try:
        artifact = storage.decode(path.read_bytes(), path.name)[0]
    except (OSError, ArgumentError):
        return None
    if inputs.changed(artifact):
        return None
    # libdevice and tileiras are not in the key, so that a machine without them can still use a copy of the cache.
    if artifact.libdevice and nvidia.libdevice_digest() not in (None, artifact.libdevice):
        return None
    if artifact.tile and nvidia.wheel_version("nvidia-cuda-tileiras") not in (None, artifact.tile.assembler):
        return None
    with contextlib.suppress(OSError):
        _mark_used(path)
    return artifact


def put(key: str, artifact: Artifact) -> None:
    """Stores an artifact. A cache that cannot be written causes only a warning."""
    folder = settings.cache()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        storage.write_atomically(path := folder / f"{key}.rkm", storage.encode([artifact]))
        with contextlib.suppress(FileNotFoundError):
            _mark_used(path)
        _sizes.pop(path.name, None)
        if _may_need_eviction(folder):
            _evict()
    except OSError as error:
        advice = f"Modules cannot be cached in {folder}: {error.strerror}. Set RUSTKERNEL_CACHE to a writable folder."
        warnings.warn(advice, stacklevel=1)


def describe() -> str:
    """Returns one line that gives the cache's size and folder."""
    entries = _files(_ENTRY)
    used_bytes = sum(status.st_size for _, status in entries)
    return f"{len(entries)} modules, {used_bytes / 2**20:.1f} of {MAX_BYTES >> 20} MB, in {settings.cache()}"


def clear() -> None:
    """Deletes every entry."""
    for path, _ in _files(_ENTRY):
        Path(path).unlink(missing_ok=True)


def shaping_files() -> list[Path]:
    """Returns the files of rustkernel itself that shape an artifact."""
    package = Path(__file__).parents[1]
    return sorted(
        file
        for folder, names in _SHAPING_CODE.items()
        for name in names.split()
        for file in (package / folder).glob(f"{name}.*")
        if file.suffix in (".py", ".ll", ".ptx")
    )


@functools.cache
def _own_code() -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in shaping_files())).hexdigest()


def _mark_used(path: Path) -> None:
    # The file system's own clock is too coarse to order two uses in a row.
    os.utime(path, ns=(time.time_ns(),) * 2)


def _may_need_eviction(folder: Path) -> bool:
    """Reading the status of every entry would add a third to an edit's time, so each size is read only once."""
    names = os.listdir(folder)
    entries = list(filter(_ENTRY.fullmatch, names))
    for name in entries:
        if name not in _sizes:
            with contextlib.suppress(FileNotFoundError):
                _sizes[name] = (folder / name).stat().st_size
    used_bytes = sum(_sizes.get(name, 0) for name in entries)
    return used_bytes > MAX_BYTES or len(entries) > MAX_ENTRIES or any(map(_DRAFT.fullmatch, names))


def _evict() -> None:
    """Deletes the least recently used entries, and the drafts of writers that were killed.

    A tenth of each limit is left free, so that the next entries need no eviction.
    """
    _sizes.clear()
    evicted = [path for path, status in _files(_DRAFT) if status.st_mtime < time.time() - _ABANDONED_DRAFT_SECONDS]
    used_bytes = 0
    for index, (path, status) in enumerate(sorted(_files(_ENTRY), key=lambda entry: -entry[1].st_mtime_ns)):
        used_bytes += status.st_size
        # The newest entry stays, however large it is.
        if index > 0 and (used_bytes > 0.9 * MAX_BYTES or index >= 0.9 * MAX_ENTRIES):
            evicted.append(path)
    for path in evicted:
        Path(path).unlink(missing_ok=True)


def _files(pattern: re.Pattern[str]) -> list[tuple[str, os.stat_result]]:
    files = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(settings.cache()) as folder:
        for entry in folder:
            if pattern.fullmatch(entry.name):
                with contextlib.suppress(FileNotFoundError):
                    files.append((entry.path, entry.stat()))
    return files
