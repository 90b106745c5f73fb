"""Finds out whether this machine has a GPU that CuPy can use, and which kinds of kernel that GPU can run."""

import ctypes
import functools

from rustkernel.errors import ArgumentError, ToolchainError
from rustkernel.launch.kinds import KernelKind
from rustkernel.model import architectures

# The CUDA version of driver 580, which is the first that loads what tileiras builds.
_OLDEST_TILE_DRIVER = (13, 0)


@functools.cache
def driver_version() -> tuple[int, int] | None:
    """The newest CUDA version that the driver supports, or None if there is no driver."""
    try:
        libcuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if libcuda.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return divmod(version.value // 10, 100)


@functools.cache
def why_no_gpu() -> str | None:
    """Explains why no GPU can be used, and how to fix that. Returns None if one can be used."""
    driver = driver_version()
    if not driver:
        return "This machine has no NVIDIA driver."
    major, minor = driver
    if major < 12:
        return f"The NVIDIA driver supports CUDA {major}.{minor}. Update it to one for CUDA 12 or later."
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in ("cupy", None):
            return f"This machine has an NVIDIA driver, but no CuPy. {_install_advice(major, uninstalls=False)}"
        message = " ".join(str(error).split())[:200]
        return f"CuPy finds no GPU ({message}). If `nvidia-smi` lists one, replace CuPy. {_install_advice(major)}"
    sm = capability()
    needs_cuda_12 = architectures.KNOWN[0] <= sm < architectures.OLDEST_FOR_CUDA_13
    if needs_cuda_12 and cupy.cuda.runtime.runtimeGetVersion() >= 13000:
        return f"This CuPy is for CUDA 13, which cannot compile for an sm_{sm} GPU. {_install_advice(12)}"
    return None


def why_unsupported(kind: KernelKind, gpu: int | None = None) -> str | None:
    """Explains why a usable GPU cannot run this kind of kernel, worded to follow "because". Returns None if it can."""
    return _why_unsupported(kind, capability(gpu), driver_version())


def supports(kind: KernelKind) -> bool:
    """Whether there is a GPU, and CuPy's current one can run this kind of kernel."""
    return not (why_no_gpu() or why_unsupported(kind))


def require(kind: KernelKind, gpu: int | None = None) -> None:
    """Raises unless a GPU can run this kind of kernel."""
    if reason := why_no_gpu():
        raise ToolchainError(f'There is no GPU to run on. {reason} The simulator needs none: use the device "sim".')
    if reason := why_unsupported(kind, gpu):
        raise ToolchainError(f'This kernel cannot run on the GPU, because {reason}. Use the device "sim" or "auto".')


def require_fit(archs: tuple[str, ...], kind: KernelKind, gpu: int | None) -> None:
    """Raises unless a GPU can run the code of one of a module's architectures."""
    sm, is_tile = capability(gpu), kind is KernelKind.TILE
    if not architectures.best_fit(archs, sm, is_tile):
        reason = " A tile kernel is machine code, which later generations cannot run." if is_tile else ""
        raise ArgumentError(
            f"This module is for {', '.join(archs)}, and this GPU, which is sm_{sm}, cannot run "
            f"{'that' if len(archs) == 1 else 'any of those'}.{reason} Compile it for {architectures.for_gpu(sm)}"
            f'{"" if len(archs) == 1 else " too"}, or use the device "sim".'
        )


def capability(gpu: int | None = None) -> int:
    """A GPU's compute capability, such as 90 for an H100. The default is CuPy's current GPU."""
    import cupy

    return int(cupy.cuda.Device(gpu).compute_capability)


@functools.cache
def name(gpu: int) -> str:
    """A GPU's model name."""
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(gpu)["name"].decode())


@functools.cache
def uuid(gpu: int) -> str:
    """A GPU's UUID. Unlike its number, this does not depend on CUDA_VISIBLE_DEVICES. Each MIG instance has its own."""
    libcuda, device, identifier = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    if status := libcuda.cuDeviceGet(ctypes.byref(device), gpu) or libcuda.cuDeviceGetUuid_v2(identifier, device):
        raise ToolchainError(f"CUDA cannot identify GPU {gpu}: error {status}. See `rustkernel doctor`.")
    return identifier.raw.hex()


@functools.cache
def _why_unsupported(kind: KernelKind, sm: int, driver: tuple[int, int] | None) -> str | None:
    if sm < architectures.KNOWN[0]:
        return f"this GPU is sm_{sm}, and rustkernel needs sm_{architectures.KNOWN[0]} or later"
    if kind is KernelKind.SIMT:
        return None
    if sm < architectures.OLDEST_TILE:
        return f"this GPU is sm_{sm}, and cuTile needs sm_{architectures.OLDEST_TILE} or later"
    if not architectures.runs_on(architectures.for_gpu(sm), sm, is_tile=True):
        return f"this GPU is sm_{sm}, which tileiras does not compile for"
    if driver and driver < _OLDEST_TILE_DRIVER:
        return f"the NVIDIA driver is for CUDA {driver[0]}.{driver[1]}, and cuTile needs driver 580 or later"
    return None


def _install_advice(cuda_major: int, uninstalls: bool = True) -> str:
    """The commands that give this machine a working CuPy."""
    # Only this rare case pays for importing `importlib.metadata`.
    from rustkernel.devices.cuda import cupy_install

    commands = [f"`pip install '{cupy_install.requirement(cuda_major, cupy_install.oldest_capability())}'`"]
    if uninstalls and (installed := cupy_install.installed()):
        commands.insert(0, f"`pip uninstall {' '.join(installed)}`")
    return f"Run {' and '.join(commands)}, then restart Python."
