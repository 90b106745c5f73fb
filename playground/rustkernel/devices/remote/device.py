"""The device "remote": the GPU of a Dask worker, or that worker's simulator if it has none."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from rustkernel import errors
from rustkernel.devices.base import REMOTE, Device, Outcome, Samples
from rustkernel.devices.lock import DeviceLock
from rustkernel.devices.remote.connection import Connection
from rustkernel.devices.sim.device import Simulator
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import Launch

_Result = TypeVar("_Result")

_restores_statics = ContextVar("restores_statics", default=False)
_devices: dict[Any, dict[KernelKind, "RemoteDevice"]] = {}
"""The devices of each Dask client. They share one connection."""
_devices_lock = threading.Lock()


class RemoteDevice(Device):
    """Runs one kind of kernel over a connection, since a GPU may run SIMT kernels and yet not tile kernels."""

    def __init__(self, connection: Connection, kind: KernelKind) -> None:
        self.connection, self._why_simulated = connection, connection.why_simulated[kind]
        is_simulated = bool(self._why_simulated)
        super().__init__(dataclasses.replace(REMOTE, measures_speed=not is_simulated, checks_accesses=is_simulated))
        self.arch = None if is_simulated else connection.lock.arch
        """The architecture of the worker's GPU, or None if the worker simulates."""
        self._peaks: dict[str | None, tuple[float | None, float | None]] = {}
        self._has_warned = False

    def admit(self, launch: Launch) -> None:
        if self._why_simulated and not self._has_warned:
            self._has_warned = True
            errors.warn(
                f"{launch.signature.name} runs on {self.title(launch)}. The simulator is much slower than a GPU, so "
                "keep arrays small. `rustkernel doctor` on the worker says what it lacks."
            )

    def run(self, launch: Launch) -> Outcome:
        result: tuple[Outcome, int | None] = self._request(_run, launch, returns_arrays=True)
        outcome, registers = result
        # A run's panel shows the registers, and must still open once the cluster has gone.
        if registers:
            launch.kernel.loaded[self] = registers
        return outcome

    def sample(self, launch: Launch, is_quick: bool) -> Samples:
        return self.delegate(functools.partial(_sample, is_quick=is_quick), launch)

    def delegate(self, job: Callable[[Launch, Device], _Result], launch: Launch) -> _Result:
        result: _Result = self._request(job, launch)
        return result

    @contextlib.contextmanager
    def restoring_statics(self, launch: Launch) -> Iterator[None]:
        """The worker restores them after each launch in the block, so that it never waits for a client to do so."""
        token = _restores_statics.set(True)
        try:
            yield
        finally:
            _restores_statics.reset(token)

    def hardware(self, launch: Launch) -> str:
        return Simulator().hardware(launch) if self._why_simulated else self.connection.lock.model

    def title(self, launch: Launch) -> str:
        worker = f"the Dask worker {self.connection.address}"
        if self._why_simulated:
            return f"the simulator of {worker} (because {self._why_simulated})"
        return f"{self.hardware(launch)} (remote, on {worker})"

    def registers(self, launch: Launch) -> int | None:
        if self._why_simulated:
            return Simulator().registers(launch)
        if self not in launch.kernel.loaded:
            launch.kernel.loaded[self] = self._request(_registers, launch, sends_arrays=False)
        registers: int | None = launch.kernel.loaded[self]
        return registers

    def lock(self, launch: Launch) -> DeviceLock:
        """The worker takes the GPU's own lock for each request, so this one must differ from that."""
        return DeviceLock(f"remote-{self.connection.lock.identity}", self.connection.lock.model)

    def peaks(self, launch: Launch, arithmetic: str | None) -> tuple[float | None, float | None]:
        if self._why_simulated:
            return None, None
        if arithmetic not in self._peaks:
            job = functools.partial(_peaks, arithmetic=arithmetic)
            self._peaks[arithmetic] = self._request(job, launch, sends_arrays=False)
        return self._peaks[arithmetic]

    def _request(self, job: Callable[[Launch, Device], Any], launch: Launch, **options: bool) -> Any:
        return self.connection.request(job, launch, restores_statics=_restores_statics.get(), **options)


def for_client(client: Any, kind: KernelKind, name: str) -> RemoteDevice:
    """A client's device. It connects on first use, and again after a loss. `name` is the kernel's, for errors."""
    with _devices_lock:
        for known, by_kind in list(_devices.items()):
            if known.status == "closed" or not by_kind[kind].connection.is_open:
                del _devices[known]
        if client in _devices:
            return _devices[client][kind]
    # Connecting may wait for a worker, and other clients must not wait with it.
    connection = Connection(client, name)
    with _devices_lock:
        return _devices.setdefault(client, {each: RemoteDevice(connection, each) for each in KernelKind})[kind]


# The worker calls the functions below.


def _run(launch: Launch, device: Device) -> tuple[Outcome, int | None]:
    outcome = device.run(launch)
    return outcome, device.registers(launch) if device.measures_speed and not outcome.fault else None


def _sample(launch: Launch, device: Device, is_quick: bool) -> Samples:
    return device.sample(launch, is_quick)


def _registers(launch: Launch, device: Device) -> int | None:
    return device.registers(launch)


def _peaks(launch: Launch, device: Device, arithmetic: str | None) -> tuple[float | None, float | None]:
    return device.peaks(launch, arithmetic)
