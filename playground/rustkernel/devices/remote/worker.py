"""The code that runs on a cluster's worker. It receives launches that are already compiled, so it needs no Rust."""

import contextlib
import dataclasses
import hashlib
import sys
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from rustkernel import settings
from rustkernel.devices import lock
from rustkernel.devices.base import SIMULATOR
from rustkernel.devices.cuda import availability, gpu_lock
from rustkernel.devices.lock import DeviceLock
from rustkernel.launch import arrays, wire
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import Launch

_PACKAGE = Path(__file__).parents[2]
_TOP_MODULE = __name__.partition(".")[0]


@dataclasses.dataclass(frozen=True)
class StoredArrays:
    """Host arrays that each worker is sent once, and that launches then refer to by key."""

    by_key: Mapping[Hashable, Any]


def fingerprint() -> str:
    """rustkernel's version and a digest of its code. Commits that share a version may differ in wire format."""
    files = sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.ptx")])
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return f"{sys.modules[_TOP_MODULE].__version__}+{digest[:16]}"


def available_devices(device_name: str | None, kind: KernelKind) -> list[DeviceLock]:
    """The locks of this worker's GPUs, or of its simulator if the GPUs are not wanted or cannot run such a kernel."""
    if (device_name or settings.get("DEVICE")) != SIMULATOR.name and availability.supports(kind):
        return gpu_lock.for_all_gpus()
    return [lock.for_simulator()]


def receive(message: wire.WireLaunch, stored: StoredArrays, device: DeviceLock) -> Launch:
    """Rebuilds a launch that carries its kernel's code, with fresh statics. The caller holds the device's lock."""
    placed = {key: array if device.gpu is None else try_upload(array) for key, array in stored.by_key.items()}
    return wire.Decoder(lambda reference: placed[reference.key]).decode(message)


def try_upload(array: Any) -> Any:
    """Copies an array to the current GPU, where the isolated process can share it.

    An array that CuPy cannot hold stays on the host, and is then copied to the GPU for each launch.
    """
    import cupy

    if array.size and (array.dtype.kind in "biufc" or arrays.is_narrow(array)):
        with contextlib.suppress(cupy.cuda.memory.OutOfMemoryError):
            return cupy.asarray(arrays.as_bytes(array)).view(array.dtype).reshape(array.shape)
    return array
