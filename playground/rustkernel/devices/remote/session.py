"""The worker's side of the remote device: one session for each client, with its own kernels and statics.

Dask calls the coroutines here on the worker's event loop. Each session does its work in a thread of its own.
"""

import asyncio
import contextlib
import ctypes
import logging
import pickle
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import distributed.system
import numpy as np
import zict

from rustkernel.devices.base import Device
from rustkernel.devices.cuda import availability
from rustkernel.devices.lock import DeviceLock
from rustkernel.devices.remote import messages, worker
from rustkernel.devices.remote.messages import Reply, Request
from rustkernel.devices.sim.device import Simulator
from rustkernel.errors import Error, ToolchainError
from rustkernel.launch import arrays, wire
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import Launch

if TYPE_CHECKING:
    from rustkernel.devices.worker.device import WorkerDevice

_CACHE_SHARE_OF_MEMORY = 0.25
_CACHE_ENTRY_BYTES = 1024
# A smaller array reaches the isolated process sooner through its socket than through CUDA IPC.
_MIN_SHARED_BYTES = 1 << 20
_LEASE_POLL_SECONDS = 0.1
_LEASE_ARRIVAL_POLLS = 600

_sessions: dict[str, "Session"] = {}
_cache: zict.LRU[bytes, bytes] = zict.LRU(0, {}, weight=lambda _, data: len(data) + _CACHE_ENTRY_BYTES)
"""The contents of the arrays that were used most recently, by digest. All sessions share them."""


class _Stopped(BaseException):
    """Is raised in the thread of a session that closes in the middle of a request."""


class Session:
    """Runs one client's launches. On a GPU it has its own isolated process, so no other client's fault can end it."""

    def __init__(self, lock: DeviceLock) -> None:
        self._lock = lock
        self._isolated = None if lock.gpu is None else _private_isolated_device()
        self._decoder = wire.Decoder(self._resolve)
        self._contents: dict[bytes, bytes] = {}
        """The arrays of the current request. They are held here, since the cache may be too small for them."""
        self._busy_thread: int | None = None
        self._is_closed = False
        self._state_lock = threading.Lock()
        self.executor = ThreadPoolExecutor(1, "rustkernel")
        self.lease_watcher: asyncio.Task[None] | None = None
        self.inbox: list[bytes] = []
        self.outbox = memoryview(b"")
        self.why_simulated = {kind: _why_simulated(lock, kind) for kind in KernelKind}

    def answer(self) -> None:
        """Performs the request whose parts are in the inbox, and puts the reply in the outbox."""
        try:
            with self._state_lock:
                if self._is_closed:
                    return
                self._busy_thread = threading.get_ident()
            try:
                reply = self._perform(pickle.loads(b"".join(self.inbox)))
            finally:
                with self._state_lock:
                    self._busy_thread, self._contents, self.inbox = None, {}, []
        except Error as error:
            reply = Reply(error=error)
        except (Exception, _Stopped) as error:
            if not self._is_closed:
                logging.getLogger("distributed.worker").exception("A rustkernel launch failed")
            reply = Reply(error=ToolchainError(f"The Dask worker failed ({error!r}). Its log has the traceback."))
        self.outbox = memoryview(messages.pickled(reply))

    def close(self) -> None:
        """Stops any launch in progress, so that an endless kernel does not hold the device, and frees the GPU."""
        with self._state_lock:
            self._is_closed = True
            if self._busy_thread:
                # This interrupts the simulator, or a wait for the device's lock, as Ctrl-C would in a main thread.
                thread, interrupt = ctypes.c_ulong(self._busy_thread), ctypes.py_object(_Stopped)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, interrupt)
        if self._isolated:
            self._isolated.kill()
            self.executor.submit(self._isolated.close)
        self.executor.shutdown(wait=False)

    def _perform(self, request: Request) -> Reply:
        wanted = {array.data.key.digest for array in request.launch.arrays if array}
        for digest in wanted:
            if (data := request.contents.get(digest, _cache.get(digest))) is not None:
                self._contents[digest] = data
        _cache.update(request.contents)
        if missing := frozenset(wanted - self._contents.keys()):
            return Reply(missing=missing)
        received = self._decoder.decode(request.launch)
        received.tracks_writes = request.tracks_writes
        is_simulated = self.why_simulated[received.kernel.module.kind]
        device: Device = Simulator() if is_simulated or not self._isolated else self._isolated
        # Copies to and from the GPU would disturb another user's timing as much as a kernel would.
        with self._lock.held():
            launch = _placed(received, on_gpu=device.measures_speed)
            device.admit(launch)
            with device.restoring_statics(launch) if request.restores_statics else contextlib.nullcontext():
                result = request.job(launch, device)
            return Reply(result, _changed_arrays(received, launch) if request.returns_arrays else {})

    def _resolve(self, reference: Any) -> Any:
        digest, dtype, shape = reference.key
        return np.ndarray(shape, dtype, self._contents[digest])


async def open_session(lease: str, pickled_lock: bytes, dask_worker: Any) -> bytes | None:
    """Starts a session, and returns its pickled `why_simulated`.

    `lease` is the key of a task that the client has given this worker. Dask forgets that task when the client lets go
    of it or disconnects, and that ends the session.
    """
    for _ in range(_LEASE_ARRIVAL_POLLS):
        if lease in dask_worker.state.tasks:
            break
        await asyncio.sleep(_LEASE_POLL_SECONDS)
    else:
        return None
    _cache.n = _CACHE_SHARE_OF_MEMORY * (dask_worker.memory_manager.memory_limit or distributed.system.MEMORY_LIMIT)
    _sessions[lease] = session = await asyncio.to_thread(Session, pickle.loads(pickled_lock))
    session.lease_watcher = asyncio.create_task(_close_with_lease(lease, dask_worker))
    return pickle.dumps(session.why_simulated)


async def send(lease: str, part: bytes, is_last: bool) -> tuple[bytes, bool] | None:
    """Takes one part of a request. After the last, it returns what `receive` does. None means the session has ended."""
    if not (session := _sessions.get(lease)):
        return None
    session.inbox.append(part)
    if not is_last:
        return b"", False
    await asyncio.wrap_future(session.executor.submit(session.answer))
    return await receive(lease)


async def receive(lease: str) -> tuple[bytes, bool] | None:
    """Returns the next part of a reply, and whether it is the last. None means that the session has ended."""
    if not (session := _sessions.get(lease)):
        return None
    part, rest = session.outbox[: messages.PART_BYTES], session.outbox[messages.PART_BYTES :]
    session.outbox = rest or memoryview(b"")
    return bytes(part), not rest


async def _close_with_lease(lease: str, dask_worker: Any) -> None:
    try:
        while lease in dask_worker.state.tasks and dask_worker.status.name not in ("closing", "closed"):
            await asyncio.sleep(_LEASE_POLL_SECONDS)
    finally:
        _sessions.pop(lease).close()


def _private_isolated_device() -> "WorkerDevice":
    # These import CuPy, which a client or a worker with no GPU may lack.
    from rustkernel.devices.cuda.device import CudaDevice
    from rustkernel.devices.worker.device import WorkerDevice

    return WorkerDevice(CudaDevice(), is_private=True)


def _why_simulated(lock: DeviceLock, kind: KernelKind) -> str | None:
    """Why this worker simulates a kind of kernel, worded to follow "because". None means that it uses its GPU."""
    if lock.gpu is not None:
        return availability.why_unsupported(kind, lock.gpu)
    if availability.why_no_gpu():
        return "it has no GPU that it can use"
    return availability.why_unsupported(kind) or 'its RUSTKERNEL_DEVICE is "sim"'


def _placed(launch: Launch, on_gpu: bool) -> Launch:
    """The launch with its large arrays on the GPU, and with nothing writable that the cache holds."""
    replacements, writable = {}, launch.writable
    for buffer in launch.buffers:
        array = buffer.array
        if on_gpu and array.nbytes >= _MIN_SHARED_BYTES:
            array = worker.try_upload(array)
        replacements[buffer] = arrays.copy(array) if array is buffer.array and buffer in writable else array
    return launch.with_arrays(replacements)


def _changed_arrays(before: Launch, after: Launch) -> Mapping[int, tuple[bytes, bytes]]:
    """The arrays to send back. They are cached too, since one kernel's output is often the next one's input."""
    changed = {}
    for old, new in zip(before.writable, after.writable, strict=True):
        data = arrays.as_bytes(arrays.to_host(new.array))
        if not np.array_equal(data, arrays.as_bytes(old.array)):
            digest, contents = changed[new.slot] = messages.digest(data), data.tobytes()
            _cache[digest] = contents
    return changed
