"""The interface that every device implements, and the values that it returns."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from rustkernel.devices.lock import DeviceLock
from rustkernel.errors import KernelFault
from rustkernel.launch.launch import Launch

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Capabilities:
    """What a kind of device can do. Code outside `devices` reads these flags, and never compares a name."""

    name: str
    """The name that `k.on(…)` takes and `Run.device` reports."""
    has_streams: bool = False
    """Whether a launch can be queued on a CUDA stream."""
    measures_speed: bool = False
    """Whether the device's times are a GPU's times."""
    is_isolated: bool = False
    """Whether launches run in another process, so that a fault cannot end this process's CUDA context."""
    checks_accesses: bool = False
    """Whether the device checks and counts each memory access, as the simulator does."""
    is_remote: bool = False
    """Whether launches run on a Dask worker. If that has no GPU, its `Device` has the simulator's other flags."""


SIMULATOR = Capabilities("sim", checks_accesses=True)
GPU = Capabilities("gpu", has_streams=True, measures_speed=True)
ISOLATED = Capabilities("isolated", measures_speed=True, is_isolated=True)
REMOTE = Capabilities("remote", measures_speed=True, is_isolated=True, is_remote=True)


@dataclass(frozen=True)
class Outcome:
    """The result of one finished launch."""

    printed: str
    fault: KernelFault | None
    seconds: float
    warnings: tuple[KernelFault, ...] = ()
    written_masks: Mapping[int, Any] | None = None
    """By each output's slot, a mask of the bytes that were written. The simulator fills it for `tracks_writes`."""


@dataclass(frozen=True)
class Samples:
    """The seconds that repeated launches took, with a cold L2 cache and with a warm one."""

    cold: tuple[float, ...]
    warm: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences for the user about the quality of the samples."""


class EnergyUnavailable(Exception):
    """The GPU does not report its energy use. The message is NVML's."""


class Device(ABC):
    """A place where launches run. Its flags are described in `Capabilities`."""

    def __init__(self, capabilities: Capabilities) -> None:
        self.name = capabilities.name
        self.has_streams = capabilities.has_streams
        self.measures_speed = capabilities.measures_speed
        self.is_isolated = capabilities.is_isolated
        self.checks_accesses = capabilities.checks_accesses
        self.is_remote = capabilities.is_remote

    @abstractmethod
    def run(self, launch: Launch) -> Outcome:
        """Runs a launch, and waits for it to finish."""

    @abstractmethod
    def sample(self, launch: Launch, is_quick: bool) -> Samples:
        """Times a launch several times, each from the same data, and leaves its arrays as they were.

        `is_quick` leaves out the samples with a warm cache.
        """

    @abstractmethod
    def restoring_statics(self, launch: Launch) -> contextlib.AbstractContextManager[None]:
        """Saves the statics of the launch's module, and restores them when the block ends."""

    @abstractmethod
    def hardware(self, launch: Launch) -> str:
        """Names what runs the launch: a model of GPU, or the simulator. Only its own figures can be compared."""

    @abstractmethod
    def registers(self, launch: Launch) -> int | None:
        """The number of registers that each thread uses, or None if that is unknown."""

    @abstractmethod
    def lock(self, launch: Launch) -> DeviceLock:
        """The lock to hold while measuring the launch, so that no other measurement disturbs it."""

    def title(self, launch: Launch) -> str:
        """Describes the device to the user, worded to follow "ran on"."""
        return self.hardware(launch)

    def peaks(self, launch: Launch, arithmetic: str | None) -> tuple[float | None, float | None]:
        """The measured peak bytes and floating-point operations per second. Either is None if it is unknown.

        `arithmetic` is "f32", "f64" or "tensor". With None, only the bandwidth is measured.
        """
        return None, None

    def delegate(self, job: Callable[[Launch, "Device"], _Result], launch: Launch) -> _Result:
        """Calls `job(launch, device)` on the machine that has the device, so that only its result has to travel.

        The job must be picklable, and must leave the launch's arrays as they were.
        """
        return job(launch, self)

    def admit(self, launch: Launch) -> None:  # noqa: B027
        """Is called when this device is chosen for a launch that waits. It raises if the launch cannot run here."""

    def try_enqueue(self, launch: Launch, prefers_queueing: bool) -> "Device | None":
        """Queues a launch that was given no stream, if a CUDA graph is capturing it or the caller prefers that.

        Returns the device that queued the launch, or None if the caller must `run` it.
        """
        return None


class FastLauncher(Protocol):
    """Repeats a launch on a stream at little more than the driver's own cost."""

    try_launch: Callable[[Sequence[Any]], bool]
    """Queues a call whose arguments are like those of an earlier call, and returns whether it did."""


class StreamDevice(Device):
    """A device that has streams."""

    @abstractmethod
    def enqueue(self, launch: Launch, stream: Any) -> None:
        """Queues a launch on a stream, and returns without waiting for it."""

    @abstractmethod
    def learn_fast_launch(
        self, previous: FastLauncher | None, launch: Launch, args: Sequence[Any]
    ) -> FastLauncher | None:
        """Returns a launcher for calls like the one just queued, or None if they need the full checks.

        `args` are all the call's arguments. `previous` is extended and returned if it suits their types.
        """
