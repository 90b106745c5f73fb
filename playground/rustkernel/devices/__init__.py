"""Chooses the device for a launch. A device's module is imported on first use, since CuPy is optional and slow."""

import functools
import sys
from typing import TYPE_CHECKING, Any

from rustkernel import settings
from rustkernel.devices.base import GPU, ISOLATED, REMOTE, SIMULATOR, Capabilities, Device, StreamDevice
from rustkernel.devices.cuda import availability
from rustkernel.devices.remote import client as clients
from rustkernel.errors import ArgumentError, ToolchainError
from rustkernel.launch import streams
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import Launch, LaunchConfig
from rustkernel.model import architectures

if TYPE_CHECKING:
    from rustkernel.devices.cuda.meter import GpuMeter
    from rustkernel.devices.remote.device import RemoteDevice
    from rustkernel.devices.sim.device import Simulator

_CAPABILITIES = {device.name: device for device in (SIMULATOR, GPU, ISOLATED, REMOTE)}
NAMES = tuple(_CAPABILITIES)


def capabilities(name: str) -> Capabilities:
    """What the named device can do. This needs neither a GPU nor CuPy."""
    return _CAPABILITIES[name]


def check_name(name: object) -> None:
    """Raises unless `name` is a device's name, "auto" or None."""
    if name not in (None, "auto", *NAMES):
        advice = " For a Dask cluster, pass distributed.Client(…) of it." if clients.is_cluster(name) else ""
        raise ArgumentError(f"There is no device {name!r}. Use one of auto, {', '.join(NAMES)}.{advice}")


def may_have_streams(name: str | None) -> bool:
    """Whether a kernel with this device may be given a stream. A stream turns None and "auto" into the GPU."""
    return name not in _CAPABILITIES or _CAPABILITIES[name].has_streams


def check_stream(stream: Any) -> Any:
    """Checks the `stream` of `k.on(…)`, and returns it as a CuPy stream."""
    if not any(hasattr(stream, attribute) for attribute in ("__cuda_stream__", "cuda_stream", "launch_host_func")):
        raise ArgumentError(f"`stream` must be a CuPy or PyTorch stream, but it got {stream!r}. Pass one of those.")
    if reason := availability.why_no_gpu():
        raise ToolchainError(f"A stream needs a GPU. {reason} The simulator has no streams: leave `stream` out.")
    is_cupy_stream = hasattr(stream, "launch_host_func")
    return stream if is_cupy_stream else streams.from_external(stream)


def requested_name(name: str | None) -> str | None:
    """The caller's choice of device or else the settings', which may be "auto". None if neither has made one."""
    return name or settings.choice("DEVICE", ("auto", *NAMES))


def requested(name: str | None) -> Capabilities | None:
    """The device that the caller or else the settings ask for, or None if they leave the choice to us."""
    return _CAPABILITIES.get(requested_name(name) or "auto")


def choose(name: str | None, kind: KernelKind = KernelKind.SIMT, gpu: int | None = None) -> Device:
    """Returns the requested device. With no request, it is the GPU if that can run the kernel, else the simulator."""
    wanted = requested(name)
    if wanted is None:
        if availability.why_no_gpu():
            return simulator()
        reason = availability.why_unsupported(kind, gpu)
        return _fallback(reason) if reason else _cuda()
    if wanted is SIMULATOR:
        return simulator()
    if wanted is REMOTE:
        return _remote(None, kind, "A kernel")
    availability.require(kind, gpu)
    return _cuda() if wanted is GPU else _worker()


def remote_client(config: LaunchConfig, kernel_name: str) -> Any:
    """The Dask client that a launch with this configuration goes through, or None if it runs on this machine."""
    return clients.or_default(config.client, kernel_name) if _is_remote(config) else None


def remote(config: LaunchConfig, kind: KernelKind, kernel_name: str) -> "RemoteDevice | None":
    """The remote device of a launch with this configuration, or None if it runs on this machine."""
    return _remote(config.client, kind, kernel_name) if _is_remote(config) else None


def for_stream(name: str | None, kind: KernelKind) -> StreamDevice | None:
    """The device that queues a kernel's launches on a stream, or None if they must fall back to the simulator."""
    if name in (None, "auto") and not availability.why_no_gpu() and availability.why_unsupported(kind):
        return None
    availability.require(kind)
    return _cuda()


def for_launch(launch: Launch) -> Device:
    """The device for a launch that waits."""
    config, module = launch.config, launch.kernel.module
    if remote_device := remote(config, module.kind, launch.signature.name):
        remote_device.admit(launch)
        return remote_device
    # A stream asks for a GPU, whatever the settings say.
    name = config.device if config.stream is None else config.device or "auto"
    # The isolated worker is sent only one architecture, so it could not list the others in its error.
    if module.alternatives and _chooses_gpu(name, module.kind, launch.gpu):
        availability.require_fit(module.alternatives, module.kind, launch.gpu)
    device = choose(name, module.kind, launch.gpu)
    device.admit(launch)
    # Only a worker process can be stopped at a timeout, or lose its CUDA context to a failed assertion harmlessly.
    if device.name == GPU.name and (config.timeout or module.has_fatal_asserts):
        return _worker()
    return device


def default_device(compiler: str = "auto") -> str:
    """Returns the name of the device that a launch uses by default: "gpu", "isolated", "remote" or "sim".

    Some GPUs and drivers run SIMT kernels but not tile kernels. To ask about tile kernels, pass "cutile".
    """
    from rustkernel import compilers

    if compiler not in ("auto", *compilers.NAMES):
        raise ArgumentError(f"There is no compiler {compiler!r}. Use one of auto, {', '.join(compilers.NAMES)}.")
    return REMOTE.name if requested(None) is REMOTE else choose(None, KernelKind.of_compiler(compiler)).name


def default_arch(compiler: str = "auto") -> str:
    """The architecture to compile for: that of the settings, or else that of the default device's GPU.

    If the compiler cannot target it, the result is the default of a machine with no GPU.
    """
    if not (arch := settings.get("ARCH")):
        if settings.get("DEVICE") == REMOTE.name:
            client = clients.default()
            arch = (client and _remote(client, KernelKind.SIMT, "A kernel").arch) or architectures.DEFAULT
        elif settings.get("DEVICE") == SIMULATOR.name or not availability.supports(KernelKind.SIMT):
            return architectures.DEFAULT
        else:
            arch = architectures.for_gpu(availability.capability())
    if KernelKind.of_compiler(compiler) is KernelKind.TILE and architectures.number(arch) < architectures.OLDEST_TILE:
        return architectures.DEFAULT
    return arch


def choose_arch(archs: tuple[str, ...], compiler: str, config: LaunchConfig, gpu: int | None = None) -> str:
    """Which of a module's architectures a launch uses. `gpu` holds its arrays, and defaults to the current GPU.

    The simulator takes what it would if the module had been compiled for this machine. If a GPU can run none of them,
    the result is the nearest: the code can still be inspected and saved, and only the launch itself is refused.
    """
    kind, capability = KernelKind.of_compiler(compiler), config.capability
    name = config.device if config.stream is None else config.device or "auto"
    if not capability and _chooses_gpu(name, kind, gpu):
        capability = availability.capability(gpu)
    elif not capability:
        if (named := settings.get("ARCH")) in archs:
            return str(named)
        capability = architectures.number(default_arch(compiler))
    fit = architectures.best_fit(archs, capability, kind is KernelKind.TILE)
    return fit or architectures.nearest(archs, capability)


def synchronize() -> None:
    """Waits for the launches that were given a stream, shows what they printed, and raises their first fault."""
    # Nothing can have been queued before that module was imported, and importing it needs CuPy.
    if f"{__name__}.cuda.device" in sys.modules:
        from rustkernel.devices.cuda import device

        device.synchronize()


def gpu_meter() -> "GpuMeter":
    """Instruments that measure any work on CuPy's current GPU."""
    from rustkernel.devices.cuda.meter import GpuMeter

    return GpuMeter()


@functools.cache
def simulator() -> "Simulator":
    """The simulator, whatever the settings say."""
    from rustkernel.devices.sim.device import Simulator

    return Simulator()


def _is_remote(config: LaunchConfig) -> bool:
    return config.stream is None and (config.device or settings.get("DEVICE")) == REMOTE.name


def _remote(client: Any, kind: KernelKind, kernel_name: str) -> "RemoteDevice":
    client = clients.or_default(client, kernel_name)
    from rustkernel.devices.remote import device

    return device.for_client(client, kind, kernel_name)


def _chooses_gpu(name: str | None, kind: KernelKind, gpu: int | None) -> bool:
    """Whether `choose` would return a device that runs on a GPU of this machine."""
    return requested(name) not in (SIMULATOR, REMOTE) and not (
        availability.why_no_gpu() or availability.why_unsupported(kind, gpu)
    )


@functools.cache
def _fallback(reason: str) -> Device:
    from rustkernel.devices.sim.fallback import FallbackSimulator

    return FallbackSimulator(reason)


@functools.cache
def _cuda() -> StreamDevice:
    from rustkernel.devices.cuda.device import CudaDevice

    return CudaDevice()


@functools.cache
def _worker() -> Device:
    from rustkernel.devices.worker.device import WorkerDevice

    return WorkerDevice(_cuda())
