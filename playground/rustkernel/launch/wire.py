"""The wire format: a launch as plain data, for a process that runs it on another's behalf.

The isolated worker and a Dask cluster's workers both receive this format. The receiver needs no compiler, and repeats
none of the argument checks. A kernel's code travels once, with its first launch. Each array travels by value, as a CUDA
IPC handle, or as a reference to an array that was sent earlier.
"""

import itertools
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from rustkernel.errors import Triple
from rustkernel.launch import arrays, tensor_maps
from rustkernel.launch.launch import Buffer, Launch, LaunchConfig, LoadedKernel, LoadedModule
from rustkernel.model.artifact import Artifact
from rustkernel.model.signature import Parameter, Signature
from rustkernel.model.tensor_maps import TensorMapFields

_DEFAULT_CONFIG = LaunchConfig()


class IpcMemory(NamedTuple):
    """Part of one of the sender's GPU allocations, named by that allocation's CUDA IPC handle."""

    handle: bytes
    offset: int
    size: int


class ArrayReference(NamedTuple):
    """Stands for an array that the receiver already holds under this key."""

    key: Hashable


class WireArray(NamedTuple):
    """One array argument."""

    data: Any
    """A NumPy array, an `IpcMemory` or an `ArrayReference`."""
    shape: tuple[int, ...] | None = None
    """As in `Buffer`. It is None for raw bytes, which are enough to run a kernel but not to check its result."""
    strides: tuple[int, ...] | None = None


class KernelUpload(NamedTuple):
    """Everything that is the same in all the launches of one kernel."""

    module_id: int
    """Kernels with the same module id share their statics."""
    artifact: Artifact
    signature: Signature
    codes: Sequence[str]
    array_parameters: Sequence[tuple[Parameter, int]]
    """The parameter and the slot of each array argument."""
    live_ids: frozenset[int]
    """The ids of the kernels and modules that the sender still has. The receiver drops the others."""


class WireLaunch(NamedTuple):
    """One launch. Its fields mean the same as those of `Launch`."""

    kernel_id: int
    upload: KernelUpload | None
    """Is present only in a kernel's first launch."""
    grid: Triple
    block: Triple
    shared_bytes: int
    values: list[Any]
    arrays: Sequence[WireArray | None]
    """One entry for each buffer. None leaves an array out, and keeps its pointer as the sender packed it."""
    constants: Mapping[str, bytes]
    config: LaunchConfig | None
    tensor_maps: Mapping[int, TensorMapFields]
    """The tensor map of each array that has one, by slot."""


def by_value(buffer: Buffer) -> WireArray:
    """An array with its contents, dtype and shape."""
    return WireArray(arrays.to_host(buffer.array), buffer.shape, buffer.strides)


def by_reference(buffer: Buffer, key: Hashable) -> WireArray:
    """An array that the receiver holds under `key`."""
    return WireArray(ArrayReference(key), buffer.shape, buffer.strides)


def as_raw_bytes(buffer: Buffer) -> WireArray:
    """An array's contents alone, so that the receiver need not know its dtype."""
    return WireArray(arrays.as_bytes(arrays.to_host(buffer.array)))


class Encoder:
    """The sending end of one connection. It remembers which kernels the receiver has."""

    def __init__(self) -> None:
        self._ids: weakref.WeakKeyDictionary[LoadedKernel | LoadedModule, int] = weakref.WeakKeyDictionary()
        self._new_ids = itertools.count()

    def encode(
        self, launch: Launch, wire_arrays: Sequence[WireArray | None], config: LaunchConfig | None = None
    ) -> WireLaunch:
        """Encodes a launch, given the form in which each of its buffers travels.

        Pass a `config`, with no stream, if the receiver is to choose the device or enforce the timeout.
        """
        upload = None if launch.kernel in self._ids else self._upload(launch)
        geometry = launch.grid, launch.block, launch.shared_bytes
        kernel_id = self._ids[launch.kernel]
        maps = {buffer.slot: buffer.tensor_map for buffer in launch.buffers if buffer.tensor_map}
        return WireLaunch(kernel_id, upload, *geometry, launch.values, wire_arrays, launch.constants, config, maps)

    def forget(self, kernel: LoadedKernel) -> None:
        """Makes a kernel's next launch carry its code again, since the receiver may not have decoded the last."""
        del self._ids[kernel]

    def _upload(self, launch: Launch) -> KernelUpload:
        kernel = launch.kernel
        self._ids[kernel] = next(self._new_ids)
        return KernelUpload(
            self._ids.setdefault(kernel.module, next(self._new_ids)),
            kernel.module.artifact,
            kernel.signature,
            kernel.codes,
            [(buffer.parameter, buffer.slot) for buffer in launch.buffers],
            frozenset(self._ids.values()),
        )


class Decoder:
    """The receiving end of one connection. It keeps the uploaded kernels, and with them their statics."""

    def __init__(self, resolve: Callable[[Any], Any]) -> None:
        """`resolve` returns the NumPy or CuPy array that an `IpcMemory` or an `ArrayReference` stands for."""
        self._resolve = resolve
        self._modules: dict[int, LoadedModule] = {}
        self._kernels: dict[int, tuple[LoadedKernel, Sequence[tuple[Parameter, int]]]] = {}

    def decode(self, message: WireLaunch) -> Launch:
        """Rebuilds a launch over this process's arrays. An upload is kept even if `resolve` then raises."""
        if message.upload:
            self._install(message.kernel_id, message.upload)
        kernel, array_parameters = self._kernels[message.kernel_id]
        values, buffers, launch_gpu = list(message.values), [], None
        for (parameter, slot), wire_array in zip(array_parameters, message.arrays, strict=True):
            if wire_array is None:
                continue
            data, shape, strides = wire_array
            if type(data) in (IpcMemory, ArrayReference):
                data = self._resolve(data)
            array, address, gpu, _, _ = arrays.describe(data)
            shape = array.shape if shape is None else shape
            if fields := message.tensor_maps.get(slot):
                parameter = tensor_maps.array_parameter(parameter, fields)
            end = address + array.nbytes
            buffers.append(Buffer(parameter, array, array, address, end, gpu, shape, slot, strides, fields))
            if array.size:
                values[slot] = address
            if gpu is not None:
                launch_gpu = gpu
        geometry = message.grid, message.block, message.shared_bytes
        config = message.config or _DEFAULT_CONFIG
        return Launch(kernel, *geometry, values, buffers, launch_gpu, message.constants, config)

    def _install(self, kernel_id: int, upload: KernelUpload) -> None:
        module = self._modules.setdefault(upload.module_id, LoadedModule(upload.artifact))
        self._modules = {key: kept for key, kept in self._modules.items() if key in upload.live_ids}
        self._kernels = {key: kernel for key, kernel in self._kernels.items() if key in upload.live_ids}
        self._kernels[kernel_id] = LoadedKernel(module, upload.signature, upload.codes), upload.array_parameters
