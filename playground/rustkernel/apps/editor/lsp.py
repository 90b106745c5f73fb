"""The client's side of the Language Server Protocol, in which no call ever blocks on the server."""

import contextlib
import itertools
import json
import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any, cast

from rustkernel.errors import Error
from rustkernel.toolchain import process

Message = dict[str, Any]


class Server:
    """A language server. It ends when it has been idle for a while, when it is stopped, or when Python ends."""

    def __init__(
        self,
        command: process.Command,
        environment: Mapping[str, str],
        folder: Path,
        idle_seconds: float,
        on_notification: Callable[[Message], None],
    ) -> None:
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._pending: dict[int, Future[Any]] = {}
        self._ids = itertools.count()
        self._on_notification = on_notification
        self._is_stopping = self.has_failed = False
        """Whether the server ended by itself."""
        self._thread = threading.Thread(
            target=self._run, args=[command, environment, folder, idle_seconds], daemon=True
        )
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def request(self, method: str, parameters: Message) -> "Future[Any]":
        """The result is None if the server reports an error."""
        number = next(self._ids)
        self._pending[number] = reply = Future[Any]()
        self._outbox.put({"id": number, "method": method, "params": parameters})
        return reply

    def notify(self, method: str, parameters: Message) -> None:
        self._outbox.put({"method": method, "params": parameters})

    def stop(self) -> None:
        self._outbox.put(None)
        self._thread.join()

    def _run(self, command: process.Command, environment: Mapping[str, str], folder: Path, idle_seconds: float) -> None:
        try:
            with process.start(command, env=environment, cwd=folder) as child:
                # Lengths are in bytes, so the streams are used without their decoders.
                stdin, stdout, stderr = (cast(Any, pipe).buffer for pipe in (child.stdin, child.stdout, child.stderr))
                threading.Thread(target=self._read, args=[stdout], daemon=True).start()
                threading.Thread(target=_discard, args=[stderr], daemon=True).start()
                with contextlib.suppress(queue.Empty):
                    while message := self._outbox.get(timeout=idle_seconds):
                        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
                        stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
                        stdin.flush()
                self._is_stopping = True
        except (Error, OSError):
            self.has_failed = True

    def _read(self, stream: IO[bytes]) -> None:
        with contextlib.suppress(OSError, ValueError):
            while line := stream.readline():
                length = int(line.partition(b":")[2])
                while stream.readline().strip():
                    pass
                self._dispatch(json.loads(stream.read(length)))
        self.has_failed = self.has_failed or not self._is_stopping
        self._outbox.put(None)

    def _dispatch(self, message: Message) -> None:
        if "id" not in message:
            self._on_notification(message)
        elif "method" in message:
            self._outbox.put({"id": message["id"], "result": None})
        elif reply := self._pending.pop(message["id"], None):
            reply.set_result(message.get("result"))


def _discard(stream: IO[bytes]) -> None:
    with contextlib.suppress(OSError, ValueError):
        while stream.readline():
            pass
