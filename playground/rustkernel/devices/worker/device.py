"""Runs launches on the GPU in a worker process, so that a fault, a timeout or an interrupt costs only that process."""

import atexit
import contextlib
import ctypes
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cupy
from cupy.cuda import runtime

from rustkernel import errors
from rustkernel.devices.base import ISOLATED, Device, Outcome, Samples
from rustkernel.devices.cuda import context, driver
from rustkernel.devices.lock import DeviceLock
from rustkernel.devices.worker.messages import Action, IpcUnavailable, Reply, Request
from rustkernel.errors import KernelFault, KernelTimeout, ToolchainError
from rustkernel.launch import bools, wire
from rustkernel.launch.launch import Buffer, Launch
from rustkernel.launch.wire import IpcMemory, WireArray
from rustkernel.model import faults
from rustkernel.toolchain import scratch

_IPC_HANDLE_BYTES = 64
_ACTIONS_WITH_ARRAYS = ("run", "sample", "sample quickly")

_libcuda = ctypes.CDLL("libcuda.so.1")
# Two threads may each make a `WorkerDevice` at first, so the workers and their lock belong to the module.
_workers: dict[int, "_Worker"] = {}
"""The worker of each GPU, by the GPU's number."""
_workers_lock = threading.RLock()


class WorkerDevice(Device):
    """The device "isolated". Each GPU gets one worker process, which is replaced whenever it is lost."""

    def __init__(self, in_process: Device, is_private: bool = False) -> None:
        """`in_process` is the same GPU without isolation. It does whatever a worker cannot, or need not.

        A private device shares its worker processes with no other, so only its own faults reset its statics.
        """
        super().__init__(ISOLATED)
        self._in_process = in_process
        self._workers, self._lock = ({}, threading.RLock()) if is_private else (_workers, _workers_lock)

    def run(self, launch: Launch) -> Outcome:
        try:
            outcome: Outcome = self._request("run", bools.normalised(launch))
        except KernelFault as fault:
            return Outcome("", fault, 0)
        return outcome

    def sample(self, launch: Launch, is_quick: bool) -> Samples:
        # Sampling has no timeout, so one launch must first show that the kernel ends.
        if launch.config.timeout:
            with self.restoring_statics(launch):
                if fault := self.run(launch.copy()).fault:
                    raise fault
        samples: Samples = self._request("sample quickly" if is_quick else "sample", bools.normalised(launch))
        return samples

    @contextlib.contextmanager
    def restoring_statics(self, launch: Launch) -> Iterator[None]:
        with self._lock:
            self._request("save statics", launch)
            worker = self._workers[_gpu_of(launch)]
            try:
                yield
            finally:
                if self._workers.get(_gpu_of(launch)) is worker:
                    self._request("restore statics", launch)

    def registers(self, launch: Launch) -> int | None:
        return int(self._request("count registers", launch))

    def title(self, launch: Launch) -> str:
        return f"{self.hardware(launch)} (isolated)"

    def hardware(self, launch: Launch) -> str:
        return self._in_process.hardware(launch)

    def lock(self, launch: Launch) -> DeviceLock:
        return self._in_process.lock(launch)

    def peaks(self, launch: Launch, arithmetic: str | None) -> tuple[float | None, float | None]:
        return self._in_process.peaks(launch, arithmetic)

    def try_enqueue(self, launch: Launch, prefers_queueing: bool) -> Device | None:
        return self._in_process.try_enqueue(launch, prefers_queueing)

    def kill(self) -> None:
        """Kills the worker processes, which ends a launch that another thread is waiting for."""
        for worker in list(self._workers.values()):
            worker.kill()

    def close(self) -> None:
        """Stops the worker processes, and frees what they hold."""
        with self._lock:
            _stop_workers(self._workers)

    def _request(self, action: Action, launch: Launch, uses_ipc: bool = True) -> Any:
        """Has the worker of the launch's GPU perform an action, and copies back the arrays that were sent by value."""
        wire_arrays: Sequence[WireArray | None] = [None] * len(launch.buffers)
        if action in _ACTIONS_WITH_ARRAYS:
            try:
                wire_arrays = _encode_arrays(launch, uses_ipc)
            except driver.ERRORS as error:
                raise context.explain(error, f"waiting for the work before {launch.signature.name}") from None
        reply = self._exchange(action, launch, wire_arrays)
        if isinstance(reply.error, IpcUnavailable):
            return self._request(action, launch, uses_ipc=False)
        if reply.error:
            raise reply.error
        if reply.written:
            writable = launch.writable
            copied = [
                buffer
                for buffer, wire_array in zip(launch.buffers, wire_arrays, strict=True)
                if wire_array and type(wire_array.data) is not IpcMemory and buffer in writable
            ]
            launch.copy_back(dict(zip(copied, reply.written, strict=True)))
        return reply.result

    def _exchange(self, action: Action, launch: Launch, wire_arrays: Sequence[WireArray | None]) -> Reply:
        """Sends one request to a live worker, and replaces a worker that cannot go on afterwards."""
        gpu = _gpu_of(launch)
        with self._lock:
            if gpu in self._workers and not self._workers[gpu].is_alive:
                self._workers.pop(gpu).stop()
            if gpu not in self._workers:
                self._workers[gpu] = _Worker(gpu)
            try:
                reply = self._workers[gpu].request(action, launch, wire_arrays)
            except BaseException:
                self._workers.pop(gpu).stop()
                raise
            if reply.needs_restart:
                self._workers.pop(gpu).stop()
                # The next worker starts while the user reads the error.
                self._workers[gpu] = _Worker(gpu)
        return reply


class _Worker:
    """A worker process, and the connection to it."""

    def __init__(self, gpu: int) -> None:
        with scratch.explain_errors():
            self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        our_end, their_end = socket.socketpair()
        with their_end:
            # In a process group of its own, the worker is not sent the notebook's interrupts.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rustkernel.devices.worker.process", str(their_end.fileno()), str(gpu)],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                pass_fds=[their_end.fileno()],
                process_group=0,
            )
        self._connection = Connection(our_end.detach())
        self._encoder = wire.Encoder()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def request(self, action: Action, launch: Launch, wire_arrays: Sequence[WireArray | None]) -> Reply:
        """Sends a request, and waits for its reply or for the launch's timeout."""
        timeout = launch.config.timeout if action == "run" else None
        try:
            self._connection.send(Request(action, self._encoder.encode(launch, wire_arrays), bool(timeout)))
            reply: Reply | None = self._connection.recv()
            if reply is None and timeout and not self._connection.poll(timeout):
                hint = f'{errors.TIMEOUT_HINT} To find the line, run it with `.on("sim")`.'
                fault = KernelTimeout(f"{errors.timeout_message(timeout)}.", hint=hint)
                faults.explain(fault, launch.artifact, faults.UNHARMED, launch.kernel_expression)
                return Reply(error=fault, needs_restart=True)
            return reply or self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            self._log.seek(0)
            output = " ".join(self._log.read().split())[-400:]
            raise ToolchainError(
                f"The worker for isolated launches stopped with status {status}. {output} See `rustkernel doctor`."
            ) from None

    def kill(self) -> None:
        self._process.kill()

    def stop(self) -> None:
        """Kills the process. Once this returns, its kernel can no longer write to shared arrays."""
        with self._process, self._connection, self._log:
            self._process.kill()


def _stop_workers(workers: dict[int, _Worker] = _workers) -> None:
    while workers:
        _, worker = workers.popitem()
        worker.stop()


def _gpu_of(launch: Launch) -> int:
    return int(runtime.getDevice()) if launch.gpu is None else launch.gpu


def _encode_arrays(launch: Launch, uses_ipc: bool) -> list[WireArray | None]:
    """Waits for the GPU work that may still be writing the arrays, and encodes each one that is not empty."""
    if launch.gpu is None or not any(buffer.array.size for buffer in launch.buffers):
        return [_encode_array(buffer, uses_ipc=False) for buffer in launch.buffers]
    context.require()
    with cupy.cuda.Device(launch.gpu):
        cupy.cuda.get_current_stream().synchronize()
        return [_encode_array(buffer, uses_ipc) for buffer in launch.buffers]


def _encode_array(buffer: Buffer, uses_ipc: bool) -> WireArray | None:
    """Memory that CUDA IPC cannot share, such as a managed array's, is copied through the host."""
    if not buffer.array.size:
        return None
    if uses_ipc and buffer.gpu is not None:
        base, handle = ctypes.c_uint64(), ctypes.create_string_buffer(_IPC_HANDLE_BYTES)
        status = _libcuda.cuMemGetAddressRange_v2(ctypes.byref(base), None, ctypes.c_uint64(buffer.address))
        if status == 0 and _libcuda.cuIpcGetMemHandle(handle, base) == 0:
            return WireArray(IpcMemory(handle.raw, buffer.address - base.value, buffer.array.nbytes))
    return wire.as_raw_bytes(buffer)


atexit.register(_stop_workers)
os.register_at_fork(after_in_child=_workers.clear)
