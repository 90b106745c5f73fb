"""Starts child processes that never outlive the call that started them, even if Python is killed."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import IO, cast

from rustkernel.errors import CompileError, Interrupted, ToolchainError

TIMEOUT_SECONDS = 120

# A watchdog leads each child's process group, and kills the group when its own stdin closes, as it does if Python dies.
_WATCHDOG = ("/bin/sh", "-c", "read line; kill -s KILL 0")

Command = Sequence[str | Path]
Result = subprocess.CompletedProcess[str]


class CancelScope(contextlib.AbstractContextManager["CancelScope"]):
    """Lets the main thread stop the processes that worker threads start. Only the main thread receives Ctrl-C.

    The main thread uses the scope in a `with` statement, and each worker runs inside `joined()`. Leaving the `with`
    statement kills the workers' processes, and keeps the workers from starting more.
    """

    def __init__(self) -> None:
        self.watchdogs: set[subprocess.Popen[bytes]] = set()
        self.is_cancelled = False

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        """Adds to this scope every process that the calling thread starts inside the block."""
        self.raise_if_cancelled()
        token = _current_scope.set(self)
        try:
            yield
        finally:
            _current_scope.reset(token)

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise Interrupted("the build was stopped.")

    def __exit__(self, *details: object) -> None:
        self.is_cancelled = True
        for watchdog in list(self.watchdogs):
            _kill_group(watchdog)


_current_scope = ContextVar[CancelScope | None]("cancel_scope", default=None)


@contextlib.contextmanager
def start(
    command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None, merge_stderr: bool = False
) -> Iterator["subprocess.Popen[str]"]:
    """Starts a program with piped streams. When the block ends, kills the program and every process that it started."""
    scope = _current_scope.get() or CancelScope()
    with contextlib.ExitStack() as running:
        try:
            watchdog = running.enter_context(
                subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, cwd="/", env={}, process_group=0)
            )
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                env=env,
                # Python's own working folder may have been deleted, and rustc, cargo and pip all fail then.
                cwd=cwd or "/",
                encoding="utf-8",
                errors="replace",
                process_group=watchdog.pid,
            )
        except OSError as error:
            raise ToolchainError(f"{command[0]} cannot be run: {error.strerror}. See `rustkernel doctor`.") from None
        running.enter_context(child)
        scope.watchdogs.add(watchdog)
        try:
            scope.raise_if_cancelled()
            yield child
        except Interrupted:
            raise
        except KeyboardInterrupt:
            raise Interrupted("the build was stopped.") from None
        finally:
            scope.watchdogs.discard(watchdog)
            _kill_group(watchdog)
            child.wait()
            # Input that an interrupt left unsent would fail again when the pipe is closed.
            with contextlib.suppress(BrokenPipeError):
                if child.stdin:
                    child.stdin.close()


def send(child: "subprocess.Popen[str]", stdin: str) -> bool:
    """Gives a started program all of its input, without waiting for it. Returns False if the program has ended."""
    pipe, child.stdin = cast(IO[str], child.stdin), None
    try:
        with pipe:
            pipe.write(stdin)
    except BrokenPipeError:
        return False
    return True


@contextlib.contextmanager
def cancellable(leader: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Lets the calling thread's CancelScope kill a process that leads its own group, until the block ends."""
    scope = _current_scope.get() or CancelScope()
    scope.watchdogs.add(leader)
    try:
        scope.raise_if_cancelled()
        yield
    finally:
        scope.watchdogs.discard(leader)


def timeout_error(name: str) -> CompileError:
    return CompileError(
        f"{name} had not finished after {TIMEOUT_SECONDS} s, and was stopped. "
        "Look for a `const` or a macro that never ends, or try less unrolling or smaller tiles."
    )


def _kill_group(watchdog: "subprocess.Popen[bytes]") -> None:
    if watchdog.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(watchdog.pid, signal.SIGKILL)


def finish(child: "subprocess.Popen[str]", stdin: str = "") -> Result:
    """Sends a started program its input, waits for it to exit, and returns its output."""
    name = Path(cast(Command, child.args)[0]).name
    try:
        stdout, stderr = child.communicate(stdin, TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise timeout_error(name) from None
    except KeyboardInterrupt:
        # Several programs may have been started, so the message names the one that was being waited for.
        raise Interrupted(f"the build was stopped while {name} was running.") from None
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)


def run(
    command: Command,
    stdin: str = "",
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Result:
    """Runs a program to its end, and returns its output. A non-zero exit status does not raise."""
    with start(command, env=env, cwd=cwd) as child:
        return finish(child, stdin)
