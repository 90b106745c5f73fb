"""Whether this machine has a GPU that CuPy can use, and if not, why."""

import ctypes
import functools
from typing import Any

from rustkernel.errors import ArgumentError, ToolchainError


@functools.cache
def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports, or None with no driver."""
    try:
        library, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return None
    return None if library.cuDriverGetVersion(ctypes.byref(version)) else divmod(version.value // 10, 100)


@functools.cache
def absence() -> str | None:
    """Why no GPU can be used, with the fix; None if one can."""
    driver = driver_version()
    if not driver:
        return "This machine has no NVIDIA driver."
    if driver[0] < 12:
        return f"The NVIDIA driver supports CUDA {driver[0]}.{driver[1]}. Update it to one for CUDA 12 or later."
    install = f"`pip install 'cupy-cuda{min(driver[0], 13)}x[ctk]'`, then restart Python"
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except ModuleNotFoundError:
        return f"This machine has an NVIDIA driver, but no CuPy. Run {install}."
    except (ImportError, RuntimeError) as error:
        said = " ".join(str(error).split())[:200]
        return f"CuPy finds no GPU ({said}). If `nvidia-smi` lists one, uninstall CuPy and run {install}."
    return None


def require() -> None:
    if reason := absence():
        raise ToolchainError(f'There is no GPU to run on. {reason} The simulator needs none: use the device "sim".')


def capability(gpu: int | None = None) -> int:
    """90 for an H100. The default is CuPy's current GPU."""
    import cupy

    return int(cupy.cuda.Device(gpu).compute_capability)


@functools.cache
def name(gpu: int) -> str:
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(gpu)["name"].decode())


@functools.cache
def uuid(gpu: int) -> str:
    """Unlike its number, this does not depend on CUDA_VISIBLE_DEVICES. Each MIG instance has its own."""
    library, device, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    if status := library.cuDeviceGet(ctypes.byref(device), gpu) or library.cuDeviceGetUuid_v2(found, device):
        raise ToolchainError(f"CUDA cannot identify GPU {gpu}: error {status}. See `rustkernel doctor`.")
    return found.raw.hex()


def stream(given: Any) -> Any:
    """CuPy's or another library's stream, as CuPy's."""
    if not any(hasattr(given, mark) for mark in ("__cuda_stream__", "cuda_stream", "launch_host_func")):
        raise ArgumentError(f"`stream` must be a CuPy or PyTorch stream, but it got {given!r}. Pass one of those.")
    require()
    import cupy

    if hasattr(given, "launch_host_func"):
        return given
    if hasattr(given, "__cuda_stream__"):
        return cupy.cuda.Stream.from_external(given)
    return cupy.cuda.ExternalStream(given.cuda_stream)
