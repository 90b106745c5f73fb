"""A launch that has passed its checks, with everything that a device needs to run it."""

import dataclasses
import itertools
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rustkernel.errors import MemoryFault, Triple
from rustkernel.launch import arrays
from rustkernel.launch.kinds import KernelKind
from rustkernel.model.artifact import Artifact
from rustkernel.model.signature import Parameter, Signature
from rustkernel.model.tensor_maps import TensorMapFields


class LaunchConfig(NamedTuple):
    """The launch configuration that `k[grid, block]` and `k.on(…)` have set. None stands for a default."""

    grid: Triple | None = None
    block: Triple | None = None
    shared_bytes: int | None = None
    device: str | None = None
    stream: Any = None
    hints: tuple[tuple[str, int], ...] = ()
    timeout: float | None = None
    checks: str = "raise"
    specialize: bool | None = None
    """Whether a tile variant is made for the call's own sizes. With None it is, unless a saved variant suits them."""
    capability: int | None = None
    """The compute capability to choose code for, if the launch is to run on another machine's GPU."""
    client: Any = None
    """The Dask client of the device "remote". With None, that device uses Dask's default client."""


@dataclass(eq=False)
class LoadedModule:
    """An artifact in use. Each device loads it once, and keeps its statics from one launch to the next."""

    artifact: Artifact
    alternatives: tuple[str, ...] = ()
    """If this was chosen from several architectures, all of them."""
    loaded: dict[object, Any] = field(default_factory=dict)
    """Each device's own form of the module, under a key that the device chooses."""
    lock: Any = field(default_factory=threading.RLock)
    """Is held while a device loads the module, and while the simulator runs it."""

    def __post_init__(self) -> None:
        self.kind = KernelKind.of_artifact(self.artifact)
        self.has_fatal_asserts = bool(self.artifact.tile and self.artifact.tile.has_assertions)
        """Whether the code has an assertion whose failure on a GPU ends the CUDA context."""


@dataclass(eq=False)
class LoadedKernel:
    """One kernel of a loaded module, and the layout of its parameters."""

    module: LoadedModule
    signature: Signature
    codes: Sequence[str]
    """The `struct` format code of each of a launch's `values`."""
    scalars: Mapping[int, tuple[int, Callable[[Any], Any]]] = field(default_factory=dict)
    """By the position of each by-value parameter: its slot in `values`, and the function that converts it."""
    loaded: dict[object, Any] = field(default_factory=dict)
    """What devices and checks have cached about the kernel, each under a key of its own."""

    def __post_init__(self) -> None:
        self.packer = struct.Struct("<" + "".join(self.codes))
        sizes = (struct.calcsize("<" + code) for code in self.codes)
        self.offsets = [0, *itertools.accumulate(size for size in sizes if size)]
        """Where each PTX parameter starts, and where the last one ends. A zero-sized value has no PTX parameter."""


@dataclass(slots=True, eq=False)
class Buffer:
    """One array argument of a launch."""

    parameter: Parameter
    source: Any
    """The object that the caller passed."""
    array: Any
    """A NumPy or CuPy array over the same memory."""
    address: int
    end: int
    """The address just past the array's last byte."""
    gpu: int | None
    """The GPU that holds the array, or None for host memory."""
    shape: tuple[int, ...]
    """The shape, counted in Rust's elements, which may themselves be arrays or structs."""
    slot: int
    """The index of the array's pointer in the launch's `values`."""
    strides: tuple[int, ...] | None = None
    """The strides in elements, if the source is not contiguous. `array` is then all the memory that it spans."""
    tensor_map: TensorMapFields | None = None
    """The tensor map through which the kernel reaches the array, with an address of 0.

    The slot holds the array's address, as for any array. A device passes the encoded map in its place.
    """

    @property
    def view(self) -> Any:
        """A NumPy or CuPy array with just the elements that the caller's array has."""
        return arrays.strided(self.array, self.shape, self.strides) if self.strides else self.array

    @property
    def is_read_only(self) -> bool:
        """Whether this is a host array that NumPy forbids writing to."""
        return self.gpu is None and not self.array.flags.writeable


@dataclass(slots=True, eq=False)
class Launch:
    """One call of a kernel, with its arguments checked and converted."""

    kernel: LoadedKernel
    grid: Triple
    block: Triple
    shared_bytes: int
    """The dynamic shared memory of each block."""
    values: list[Any]
    """The value of each PTX parameter. A device replaces the pointers that it cannot use as they are."""
    buffers: list[Buffer]
    gpu: int | None
    """The GPU that holds the arrays, or None if all are in host memory."""
    constants: Mapping[str, bytes]
    """The contents that constant memory must have, by PTX symbol."""
    config: LaunchConfig
    tracks_writes: bool = False
    """Whether the simulator must report which bytes of the outputs were written."""

    @property
    def signature(self) -> Signature:
        return self.kernel.signature

    @property
    def artifact(self) -> Artifact:
        return self.kernel.module.artifact

    @property
    def kernel_expression(self) -> str:
        """Python for the kernel, with the grid and the block if the caller chose them, such as `saxpy[4, 256]`."""
        shapes = [shape for shape in (self.config.grid, self.config.block) if shape]
        trimmed = [shape if shape[2] > 1 else shape[:2] if shape[1] > 1 else shape[0] for shape in shapes]
        return self.signature.name + (str(trimmed) if trimmed else "")

    @property
    def cluster(self) -> Triple:
        """The blocks along each axis of a cluster. The grid is a whole number of clusters."""
        return self.kernel.signature.contract.cluster or (1, 1, 1)

    @property
    def is_cooperative(self) -> bool:
        """Whether all the blocks run at once, so that the whole grid can synchronise."""
        return "cooperative" in self.kernel.signature.traits

    @property
    def written(self) -> list[Buffer]:
        """The buffers of the outputs."""
        return [buffer for buffer in self.buffers if buffer.parameter.mutable]

    @property
    def writable(self) -> list[Buffer]:
        """The buffers of the outputs, and of the inputs that the compiled kernel might write to."""
        return [buffer for buffer in self.buffers if buffer.parameter.mutable or buffer.parameter.may_write]

    def with_arrays(self, replacements: Mapping[Buffer, Any]) -> "Launch":
        """The same launch with some of its arrays replaced by others of the same layout."""
        values, buffers, launch_gpu = list(self.values), [], None
        for buffer in self.buffers:
            if buffer in replacements:
                array, address, gpu, _, _ = arrays.describe(replacements[buffer])
                buffer = dataclasses.replace(buffer, array=array, address=address, end=address + array.nbytes, gpu=gpu)
                if array.size:
                    values[buffer.slot] = address
            buffers.append(buffer)
            if buffer.gpu is not None:
                launch_gpu = buffer.gpu
        return dataclasses.replace(self, values=values, buffers=buffers, gpu=launch_gpu)

    def copy(self, tracks_writes: bool = False) -> "Launch":
        """The same launch on copies of its writable arrays. The copy tracks writes if asked to, or if this one does."""
        launch = self.with_arrays({buffer: arrays.copy(buffer.array) for buffer in self.writable})
        launch.tracks_writes |= tracks_writes
        for buffer in launch.written:
            buffer.source = buffer.view
        return launch

    def copy_back(self, results: Mapping[Buffer, Any]) -> None:
        """Fills writable arrays from the NumPy arrays that hold a device's copies of them."""
        # Two inputs may be the same array, so all are compared before any is filled.
        changed = [buffer for buffer, data in results.items() if buffer.parameter.mutable or _differs(buffer, data)]
        for buffer in changed:
            if buffer.is_read_only:
                name, hint = buffer.parameter.name, "Pass a writable array, and declare the parameter `&mut`."
                raise MemoryFault(
                    f"The kernel wrote to `{name}`, but that array is read-only.\nhint: {hint}", hint=hint
                )
            arrays.fill(buffer.array, results[buffer])


def _differs(buffer: Buffer, data: Any) -> bool:
    original = arrays.as_bytes(arrays.to_host(buffer.array))
    return not np.array_equal(original, arrays.as_bytes(data)[: original.size])
