"""The client's side of a session on one Dask worker.

Messages go through `Client.run`. That needs a route only to the scheduler, so one SSH tunnel is enough, and it does not
wait for the scheduler's batching or behind the worker's other tasks.
"""

import asyncio
import concurrent.futures
import contextlib
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import zict

from rustkernel.devices.base import Device
from rustkernel.devices.remote import messages, session
from rustkernel.devices.remote.messages import ArrayKey, Reply, Request
from rustkernel.devices.remote.pool import (
    POLL_SECONDS,
    SCHEDULER_TIMEOUT_SECONDS,
    ClusterUnavailable,
    WorkerPool,
    summarise,
)
from rustkernel.errors import ToolchainError
from rustkernel.launch import arrays, wire
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import Buffer, Launch

_MAX_REMEMBERED_ARRAYS = 1 << 16


class Connection:
    """A session on one of a cluster's workers. It closes for good if the worker is lost or a request is interrupted."""

    def __init__(self, client: Any, name: str) -> None:
        """`name` is that of the kernel that needs the connection, for error messages."""
        self._client = client
        self._encoder = wire.Encoder()
        self._sent: zict.LRU[bytes, None] = zict.LRU(_MAX_REMEMBERED_ARRAYS, {})
        """The digests of the arrays that the worker has had. It says so if it has dropped one since."""
        self._request_lock = threading.Lock()
        self.is_open = True
        try:
            worker = WorkerPool(client, name, None, KernelKind.SIMT).choose()
            self.address, self.lock = worker.address, worker.device
            self._lease = client.submit(int, key=f"rustkernel-session-{uuid.uuid4().hex}", workers=[self.address])
            with self._closing_on_failure():
                reasons = self._call(session.open_session, pickle.dumps(self.lock))
        except ClusterUnavailable as reason:
            raise ToolchainError(
                f"{name} cannot run on this Dask cluster: {reason}. Check that it has a worker and that any tunnel is "
                "open. A client that has closed must be replaced with a new one."
            ) from None
        self.why_simulated: dict[KernelKind, str | None] = pickle.loads(reasons)
        """Why the worker simulates each kind of kernel, worded to follow "because", or None if it uses its GPU."""

    def request(
        self,
        job: Callable[[Launch, Device], Any],
        launch: Launch,
        sends_arrays: bool = True,
        returns_arrays: bool = False,
        restores_statics: bool = False,
    ) -> Any:
        """Has the worker call `job(launch, device)`. No array here changes until the whole reply has arrived."""
        data = {buffer: arrays.as_bytes(arrays.to_host(buffer.array)) for buffer in launch.buffers if sends_arrays}
        digests = {buffer: messages.digest(contents) for buffer, contents in data.items()}
        config = launch.config._replace(device=None, client=None)
        try:
            with self._request_lock, self._closing_on_failure():
                missing = {digest for digest in digests.values() if digest not in self._sent}
                contents: dict[bytes, bytes] = {}
                while True:
                    for buffer in data:
                        if digests[buffer] in missing and digests[buffer] not in contents:
                            # Another thread may have written to the array, so the digest is of the bytes that go.
                            snapshot = data[buffer].tobytes()
                            digests[buffer] = messages.digest(snapshot)
                            contents[digests[buffer]] = snapshot
                    message = self._encoder.encode(launch, _references(launch.buffers, digests), config)
                    flags = launch.tracks_writes, restores_statics, returns_arrays
                    reply = self._exchange(Request(job, message, contents, *flags))
                    if message.upload and (reply.missing or reply.error):
                        self._encoder.forget(launch.kernel)
                    if not (missing := set(reply.missing)):
                        break
                self._sent.update(dict.fromkeys([*digests.values(), *(digest for digest, _ in reply.changed.values())]))
        except ClusterUnavailable as reason:
            raise ToolchainError(
                f"{launch.signature.name}: the connection to the Dask worker {self.address} was lost, because "
                f"{reason}. Your arrays are as they were. Once the cluster is back, call the kernel again, with a new "
                "client if this one has closed. Its module's statics will start afresh."
            ) from None
        if reply.error:
            raise reply.error
        changed = (buffer for buffer in launch.writable if buffer.slot in reply.changed)
        launch.copy_back({buffer: np.frombuffer(reply.changed[buffer.slot][1], np.uint8) for buffer in changed})
        return reply.result

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """Gives up the lease if the block fails. The worker then stops whatever the session is running."""
        try:
            yield
        except BaseException:
            self.is_open = False
            self._lease.release()
            raise

    def _exchange(self, request: Request) -> Reply:
        data, size = pickle.dumps(request), messages.PART_BYTES
        for start in range(0, len(data), size):
            part, is_last = self._call(session.send, data[start : start + size], start + size >= len(data))
        parts = [part]
        while not is_last:
            part, is_last = self._call(session.receive)
            parts.append(part)
        reply: Reply = pickle.loads(b"".join(parts))
        return reply

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls one of the session's coroutines, and waits for as long as the worker is there."""
        client, address = self._client, self.address
        call = self._start(lambda: client.run(function, self._lease.key, *args, workers=[address]))
        roll_call, deadline = None, 0.0
        try:
            # Dask itself would go on trying to reach a dead worker or scheduler, and never notices a silent one.
            while not concurrent.futures.wait([call], POLL_SECONDS).done:
                self._require_running()
                if roll_call is None:
                    roll_call, deadline = self._start(client.nthreads), time.monotonic() + SCHEDULER_TIMEOUT_SECONDS
                elif roll_call.done():
                    if address not in roll_call.result():
                        raise ClusterUnavailable("the worker has died or left the cluster")
                    roll_call = None
                elif time.monotonic() > deadline:
                    raise ClusterUnavailable(f"the scheduler has not answered for {SCHEDULER_TIMEOUT_SECONDS} s")
            result = call.result()[address]
        except ClusterUnavailable:
            raise
        except OSError:
            raise ClusterUnavailable("the worker or the scheduler stopped answering") from None
        except Exception as error:
            raise ClusterUnavailable(f"a message to it failed ({summarise(error)})") from None
        finally:
            for future in filter(None, (call, roll_call)):
                # The event loop of a client that has closed can cancel nothing.
                with contextlib.suppress(RuntimeError):
                    future.cancel()
        if result is None:
            raise ClusterUnavailable("the worker has been restarted, or was cut off from the scheduler")
        return result

    def _start(self, function: Callable[[], Any]) -> concurrent.futures.Future[Any]:
        """Calls a method of the client on the client's own event loop, where such methods return awaitables."""

        async def call() -> Any:
            return await function()

        self._require_running()
        return asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop)

    def _require_running(self) -> None:
        if self._client.status != "running":
            raise ClusterUnavailable("the client is closed, or has lost its scheduler")


def _references(buffers: Sequence[Buffer], digests: dict[Buffer, bytes]) -> list[wire.WireArray | None]:
    keys = {buffer: ArrayKey(digest, buffer.array.dtype, buffer.array.shape) for buffer, digest in digests.items()}
    return [wire.by_reference(buffer, keys[buffer]) if buffer in keys else None for buffer in buffers]
