"""Child processes that never outlive the call that started them."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import cast

from rustkernel.errors import CompileError, ToolchainError

MOST_SECONDS = 120

Command = Sequence[str | Path]
Result = subprocess.CompletedProcess[str]


class Crew(contextlib.AbstractContextManager["Crew"]):
    """The programs that some threads start. Only the main thread hears an interrupt, so it stops them as it leaves."""

    def __init__(self) -> None:
        self.children: set[subprocess.Popen[str]] = set()
        self.is_dismissed = False

    @contextlib.contextmanager
    def enrolled(self) -> Iterator[None]:
        self.require_at_work()
        token = _crew.set(self)
        try:
            yield
        finally:
            _crew.reset(token)

    def require_at_work(self) -> None:
        if self.is_dismissed:
            raise KeyboardInterrupt

    def __exit__(self, *details: object) -> None:
        self.is_dismissed = True
        for child in list(self.children):
            _kill(child)


_crew = ContextVar[Crew | None]("crew", default=None)


@contextlib.contextmanager
def start(
    command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None, merge: bool = False
) -> Iterator["subprocess.Popen[str]"]:
    """Starts a program with pipes, and on leaving kills it and all that it started. `merge` joins stderr to stdout."""
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merge else subprocess.PIPE,
            env=env,
            cwd=cwd,
            encoding="utf-8",
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        raise ToolchainError(f"{command[0]} cannot be run: {error.strerror}. See `rustkernel doctor`.") from None
    with child:
        (crew := _crew.get() or Crew()).children.add(child)
        try:
            crew.require_at_work()
            yield child
        finally:
            crew.children.discard(child)
            _kill(child)
            child.wait()


def _kill(child: "subprocess.Popen[str]") -> None:
    if child.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def finish(child: "subprocess.Popen[str]", text: str = "") -> Result:
    """Gives a started program its input, and waits for it."""
    try:
        out, err = child.communicate(text, MOST_SECONDS)
    except subprocess.TimeoutExpired:
        name = Path(cast(Command, child.args)[0]).name
        raise CompileError(
            f"{name} had not finished after {MOST_SECONDS} s, and was stopped. "
            "Look for a `const` or a macro that never ends, or try less unrolling or smaller tiles."
        ) from None
    return subprocess.CompletedProcess(child.args, child.returncode, out, err)


def run(
    command: Command,
    text: str = "",
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Result:
    with start(command, env=env, cwd=cwd) as child:
        return finish(child, text)
