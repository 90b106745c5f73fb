"""Compiles a kernel's last variant again while rustc checks the edited cell, since the same call usually follows.

Waiting for the call itself would mean running the user's Python before the cell is known to compile. A prefetched
variant is handed out only to a request for exactly that source and variant, which only a checked cell can make.
"""

import atexit
import contextlib
import dataclasses
import os
import re
import threading
from collections.abc import Iterator

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.cutile import variants
from rustkernel.errors import Interrupted
from rustkernel.model.artifact import Artifact, Request
from rustkernel.toolchain import process, scratch, tile

_Key = tuple[str, str]
"""A kernel's name, and an architecture."""


class _Prefetch(threading.Thread):
    def __init__(self, request: Request, front_end: tile.FrontEnd) -> None:
        super().__init__(name="rustkernel-prefetch", daemon=True)
        self.request, self._front_end, self._scope = request, front_end, process.CancelScope()
        self.artifact: Artifact | None = None

    def run(self) -> None:
        # The source has not been checked, so anything may go wrong. If the call comes, its own build reports the error.
        with contextlib.suppress(Exception, Interrupted), self._scope.joined(), scratch.folder() as folder:
            self.artifact = variants.build(Crate(self.request), self._front_end, folder, locates_errors=False)

    def cancel(self) -> None:
        with self._scope:
            pass
        self.join()


_last_instances: dict[_Key, tuple[str, ...]] = {}
_prefetches: dict[_Key, _Prefetch] = {}


@contextlib.contextmanager
def during_check(request: Request, front_end: tile.FrontEnd) -> Iterator[None]:
    """Starts a build for each of the cell's kernels that was called since its last edit. A failed check stops them."""
    names = {name for cell in request.cells for name in re.findall(r"\bfn\s+(\w+)", cell.text)}
    spare_cores = len(os.sched_getaffinity(0)) - 1 if _is_interactive() else 0
    keys = [key for key in reversed(_last_instances) if key[0] in names and key[1] == request.arch][:spare_cores]
    _cancel(keys)
    for key in keys:
        _prefetches[key] = _Prefetch(dataclasses.replace(request, instance=_last_instances[key]), front_end)
        _prefetches[key].start()
    try:
        yield
    except BaseException:
        _cancel(keys)
        raise
    for key in keys:
        del _last_instances[key]


def take(request: Request) -> Artifact | None:
    """Notes that a variant is wanted. Returns it if it has been prefetched, after waiting for its build to end."""
    if not _is_interactive():
        return None
    key = request.instance[0], request.arch
    _last_instances.pop(key, None)
    _last_instances[key] = request.instance
    try:
        if (prefetch := _prefetches.get(key)) and prefetch.request == request:
            with Interrupted.during("the build"):
                prefetch.join()
            return prefetch.artifact
        return None
    finally:
        _cancel([key])


def _is_interactive() -> bool:
    """A sweep compiles on worker threads, and already keeps every core busy."""
    return threading.current_thread() is threading.main_thread()


def _cancel(keys: list[_Key]) -> None:
    for key in keys:
        if prefetch := _prefetches.pop(key, None):
            prefetch.cancel()


atexit.register(lambda: _cancel(list(_prefetches)))
os.register_at_fork(after_in_child=_prefetches.clear)
