"""The arrays that a recorded block can reach, with their shapes and element types."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rustkernel.errors import ArgumentError
from rustkernel.launch.launch import Launch
from rustkernel.measure.debugging.values import number_dtype
from rustkernel.model.debug_table import DebugTable, Type
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.regions import Array, Region


@dataclass(frozen=True)
class MemoryArray:
    """An argument, or the block's copy of a shared array."""

    region: Region
    row: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""

    @property
    def name(self) -> str:
        return self.region.name

    def read(self, offsets: Array) -> Array:
        """Returns the current elements at these byte offsets."""
        data = self.region.data[self.row, self.region.lead + offsets[..., None] + np.arange(self.dtype.itemsize)]
        return data.view(self.dtype).reshape(offsets.shape)

    def offsets(self, flat_indices: Any) -> Any:
        return sum(map(operator.mul, np.unravel_index(flat_indices, self.shape), self.strides))

    def flat_indices(self, offsets: Array) -> Array:
        """The inverse of `offsets`."""
        indices = np.zeros_like(offsets)
        for axis in sorted(range(len(self.shape)), key=lambda axis: (self.shape[axis] == 1, -self.strides[axis])):
            index, offsets = np.divmod(offsets, max(self.strides[axis], 1))
            indices += np.minimum(index, self.shape[axis] - 1) * math.prod(self.shape[axis + 1 :])
        return indices

    def flat_index(self, index: Any) -> int:
        """Checks a user's index, which is flat or has a number for each axis. A negative one counts from the end."""
        indices = tuple(index) if isinstance(index, tuple | list) else (index,)
        shape = self.shape if len(indices) > 1 else (math.prod(self.shape),)
        are_integers = all(isinstance(number, int | np.integer) and not isinstance(number, bool) for number in indices)
        if not are_integers or len(indices) != len(shape) or not all(map(_is_inside, indices, shape)):
            raise ArgumentError(f"`{self.name}` has the shape {self.shape}, so it has no element {index!r}.")
        return int(np.ravel_multi_index(indices, shape, mode="wrap"))

    def label(self, flat_index: int) -> str:
        return f"{self.name}[{', '.join(map(str, np.unravel_index(flat_index, self.shape)))}]"


def find(
    launch: Launch, memory: Memory, row: int, table: DebugTable, pointee_types: Mapping[Region, int]
) -> dict[str, MemoryArray]:
    """Returns the shared arrays and the arguments. Only the pointers to dynamic shared memory know its type."""
    found = {}
    for region in sorted(memory.regions, key=lambda region: region.name):
        if region.space == "shared" and region.is_user_memory:
            dtype = _shared_dtype(region, launch.signature.name, table, pointee_types.get(region))
            shape = (region.size // dtype.itemsize, *dtype.shape)
            if shape[0]:
                found[region.name] = _contiguous(region, row, dtype.base, shape)
    for buffer in launch.buffers:
        region = next(area for area in memory.regions if (area.name, area.space) == (buffer.parameter.name, "global"))
        # The caller's indices and a `Mismatch` count NumPy's elements, several of which may make one of Rust's.
        dtype = buffer.array.dtype
        found[region.name] = array = _contiguous(region, 0, dtype, buffer.view.shape or (1,))
        if buffer.strides:
            strides = tuple(stride * dtype.itemsize for stride in buffer.strides)
            found[region.name] = MemoryArray(region, 0, dtype, array.shape, strides)
    return found


def _is_inside(index: int, length: int) -> bool:
    return -length <= index < length


def _contiguous(region: Region, row: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> MemoryArray:
    strides = tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
    return MemoryArray(region, row, dtype, shape, strides)


def _shared_dtype(region: Region, kernel: str, table: DebugTable, element: int | None) -> np.dtype[Any]:
    fitting = [
        static
        for static in table.shared_arrays
        if (static.name, table.types[static.type].size) == (region.name, region.size)
    ]
    # Two functions may each have a static of this name.
    if static := next((static for static in fitting if static.function == kernel), next(iter(fitting), None)):
        element = table.types[static.type].element
    if element is None or not table.types[element].size:
        return np.dtype(np.uint8 if region.size % 4 else np.uint32)
    return _dtype(table.types[element], table.types)


def _dtype(rust_type: Type, types: Sequence[Type]) -> np.dtype[Any]:
    if rust_type.kind == "array":
        inner = _dtype(types[rust_type.element], types)
        return np.dtype((inner.base, (rust_type.count, *inner.shape)))
    fields = [(field, types[field.type]) for field in rust_type.members if field.type is not None]
    if rust_type.kind == "wrapper" and fields[0][1].size == rust_type.size:
        return _dtype(fields[0][1], types)
    if rust_type.kind in ("struct", "wrapper") and (fields := [pair for pair in fields if pair[1].size]):
        names, offsets = [field.name for field, _ in fields], [field.offset for field, _ in fields]
        formats = [_dtype(field_type, types) for _, field_type in fields]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": rust_type.size})
    return number_dtype(rust_type) or np.dtype([("bytes", np.uint8, (rust_type.size,))])
