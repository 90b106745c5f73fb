"""Keeps the next edit's rustc loaded and waiting for its arguments. Loading is a third of a small cell's rustc time.

Only the main thread uses it, since that is where cells run.
"""

import atexit
import contextlib
import os
import threading
from collections.abc import Mapping, Sequence
from subprocess import Popen
from typing import Any

from rustkernel.toolchain import process
from rustkernel.toolchain.rust import Rust


class _Standby:
    """A rustc that reads its arguments from stdin, one on each line."""

    def __init__(self, toolchain: Rust, environment: Mapping[str, str]) -> None:
        self.toolchain, self.environment = toolchain, environment
        self.running, self._scope = contextlib.ExitStack(), process.CancelScope()
        with self._scope.joined():
            self.rustc = self.running.enter_context(process.start([toolchain.rustc, "@/dev/stdin"], env=environment))

    def disown(self) -> None:
        """Leaves the processes to the parent of a fork. They notice the end of their input only if we close ours."""
        children: list[Popen[Any]] = [self.rustc, *self._scope.watchdogs]
        for child in children:
            if child.stdin:
                child.stdin.close()
            # This finds that the process is not a child of ours, after which nothing will signal it.
            child.poll()


_waiting: list[_Standby] = []


def start(
    running: contextlib.ExitStack, toolchain: Rust, arguments: Sequence[str], environment: Mapping[str, str]
) -> "Popen[str]":
    """Starts rustc in the folder `/`, to be stopped when `running` closes."""
    command = [str(toolchain.rustc), *arguments]
    if threading.current_thread() is not threading.main_thread() or not all(map(str.isprintable, arguments)):
        return running.enter_context(process.start(command, env=environment))
    standby = _waiting.pop() if _waiting else None
    if standby:
        running.enter_context(standby.running)
    is_usable = standby and (standby.toolchain, standby.environment) == (toolchain, environment)
    if standby and is_usable and process.send(standby.rustc, "\n".join(arguments)):
        rustc = standby.rustc
    else:
        rustc = running.enter_context(process.start(command, env=environment))
    _waiting.append(_Standby(toolchain, environment))
    return rustc


@atexit.register
def stop() -> None:
    while _waiting:
        _waiting.pop().running.close()


def _disown() -> None:
    for standby in _waiting:
        standby.disown()
    stop()


os.register_at_fork(after_in_child=_disown)
