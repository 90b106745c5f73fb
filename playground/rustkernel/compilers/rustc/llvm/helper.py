"""Keeps helper processes that have LLVM loaded, so that an edit does not wait for it and a crash costs only a helper.

A helper serves one build at a time. Builds in several threads each get their own.
"""

import atexit
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from rustkernel.compilers.rustc.llvm.job import Dump, Job, Output
from rustkernel.errors import Error, Interrupted, ToolchainError
from rustkernel.toolchain import process, scratch

MAX_IDLE_HELPERS = 4
MAX_PRIVATE_BYTES = 256 << 20
"""A helper that has grown beyond this is not used again. A large build leaves the heap large."""


class Crash(Exception):
    """A helper has died. The message is what it printed."""

    def __init__(self, report: str, status: int) -> None:
        super().__init__(report)
        self.status = status


class Helper:
    """One helper. Its process starts at once, and again when a job finds it dead."""

    def __init__(self, library: Path) -> None:
        self.library = library
        self._start()

    def _start(self) -> None:
        with scratch.explain_errors():
            self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        # The helper must import this copy of rustkernel, wherever this process found it.
        search_path = [str(Path(__file__).parents[4]), *filter(os.path.isabs, sys.path)]
        command = [sys.executable, "-P", "-m", f"{__package__}.server", str(theirs.fileno()), str(self.library)]
        try:
            with theirs:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=self._stderr,
                    stderr=self._stderr,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path), "LLVM_DISABLE_SYMBOLIZATION": "1"},
                    cwd="/",
                    # A terminal and Jupyter send Ctrl-C to the whole process group, and an idle helper should stay.
                    process_group=0,
                )
        except OSError as error:
            self.close()
            raise ToolchainError(f"LLVM's helper process cannot be started: {error}.") from None
        _helpers.add(self)

    def run(self, job: Job, dump: Callable[[Dump], None]) -> Output:
        """Returns a job's output. Raises Crash, or the exception that the helper sent."""
        if self.process.poll() is not None:
            self.stop()
            self._start()
        try:
            with process.cancellable(self.process):
                self._connection.send(job)
                while isinstance(reply := self._receive(), Dump):
                    dump(reply)
        except (EOFError, ConnectionError):
            status = self.process.wait()
            self._stderr.seek(0)
            raise Crash(self._stderr.read().decode(errors="replace"), status) from None
        except BaseException as error:
            # The reply to this job must not be taken for the reply to the next.
            self.stop()
            if type(error) is KeyboardInterrupt:
                raise Interrupted("the build was stopped while LLVM was running.") from None
            raise
        if not isinstance(reply, Output):
            raise reply
        return reply

    def _receive(self) -> Dump | Output | Exception:
        if not self._connection.poll(process.TIMEOUT_SECONDS):
            raise process.timeout_error("LLVM")
        reply: Dump | Output | Exception = self._connection.recv()
        return reply

    @property
    def is_worth_keeping(self) -> bool:
        if self.process.poll() is not None:
            return False
        try:
            _, resident, shared, *_ = map(int, Path(f"/proc/{self.process.pid}/statm").read_text().split())
        except OSError:
            return False
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE") <= MAX_PRIVATE_BYTES

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.close()

    def close(self) -> None:
        self._connection.close()
        self._stderr.close()


_helpers = weakref.WeakSet[Helper]()
# Appending to a list and popping from it are atomic, so threads need no lock, which a fork could leave held.
_idle: list[Helper] = []


@contextlib.contextmanager
def reserve(library: Path) -> Iterator[Helper]:
    """Yields a helper for the libLLVM at `library`. A new one loads in the background while the block runs."""
    helper = _take_idle(library) or Helper(library)
    is_interrupted = True
    try:
        yield helper
        is_interrupted = False
    except Error:
        is_interrupted = False
        raise
    finally:
        if not is_interrupted and len(_idle) < MAX_IDLE_HELPERS and helper.is_worth_keeping:
            _idle.append(helper)
        else:
            helper.stop()


@atexit.register
def stop_idle() -> None:
    _take_idle(None)


def _take_idle(library: Path | None) -> Helper | None:
    """Returns the helper that was used last, after stopping any that have another version of LLVM."""
    with contextlib.suppress(IndexError):
        while (helper := _idle.pop()).library != library:
            helper.stop()
        return helper
    return None


def _forget_helpers() -> None:
    """A forked child must neither use its parent's helpers nor keep their sockets open."""
    for helper in list(_helpers):
        helper.close()
        # This finds that the process is not a child of ours, so that Popen does not warn that it is still running.
        helper.process.poll()
    _idle.clear()


os.register_at_fork(after_in_child=_forget_helpers)
