"""Where launches run. Each device is a module that meets the `Device` protocol."""

import contextlib
import functools
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from rustkernel import arch, settings
from rustkernel.devices import cuda
from rustkernel.errors import ArgumentError, KernelFault
from rustkernel.launch.launch import Launch

NAMES = ("sim", "gpu", "isolated")


@dataclass(frozen=True)
class Outcome:
    printed: str
    fault: KernelFault | None
    seconds: float
    warnings: tuple[KernelFault, ...] = ()
    marks: Mapping[int, Any] | None = None
    """For an audited launch on the simulator: by each output's slot, whether each of its bytes was written."""


@dataclass(frozen=True)
class Samples:
    cold: tuple[float, ...]
    warm: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()


class Device(Protocol):
    NAME: str

    def run(self, launch: Launch) -> Outcome:
        """Waits for the launch to end."""

    def sample(self, launch: Launch, is_quick: bool) -> Samples:
        """Times the launch several times, each from the same data, and leaves its arrays as they were."""

    def undoing(self, launch: Launch) -> contextlib.AbstractContextManager[None]:
        """Puts the module's statics back as they were, on leaving."""

    def title(self, launch: Launch) -> str: ...

    def registers(self, launch: Launch) -> int | None: ...


def choose(name: str | None) -> Device:
    """The named device; else the one in the settings; else a GPU if there is one."""
    name = name or settings.choice("DEVICE", ("auto", *NAMES))
    if name in (None, "auto"):
        name = "sim" if cuda.absence() else "gpu"
    elif name != "sim":
        cuda.require()
    return _module(name)


def for_launch(launch: Launch) -> Device:
    """Where a launch that waits will run. Only a worker can be stopped, or outlive a tile kernel's failed check."""
    options, code = launch.options, launch.entry.unit.artifact.tile
    device = choose(options.device if options.stream is None else "gpu")
    return _module("isolated") if device.NAME == "gpu" and (options.timeout or (code and code.asserts)) else device


def check_name(name: object) -> None:
    if name not in (None, "auto", *NAMES):
        raise ArgumentError(f"There is no device {name!r}. Use one of auto, {', '.join(NAMES)}.")


def default_device() -> str:
    """Where a launch runs unless it is told: "gpu", "isolated" or "sim"."""
    return choose(None).NAME


def default_arch() -> str:
    if chosen := settings.get("ARCH"):
        return chosen
    return arch.DEFAULT if settings.get("DEVICE") == "sim" or cuda.absence() else arch.for_gpu(cuda.capability())


def synchronize() -> None:
    """Waits for the launches that were given a stream, shows what they printed, and raises their first fault."""
    if f"{__name__}.gpu" in sys.modules:
        from rustkernel.devices import gpu

        gpu.synchronize()


@functools.cache
def _module(name: str) -> Device:
    return cast(Device, import_module(f"{__name__}.{name}"))
