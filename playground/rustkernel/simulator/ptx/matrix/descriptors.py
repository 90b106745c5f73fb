"""Finds the matrices that `wgmma`'s descriptors name in shared memory, and reads them."""

import functools
from typing import NamedTuple

import numpy as np

from rustkernel.simulator.addresses import PACKED_RANGE
from rustkernel.simulator.memory import BadAccess, Memory
from rustkernel.simulator.ptx.matrix import elements
from rustkernel.simulator.regions import Array, Region
from rustkernel.simulator.swizzle import CHUNK_BYTES, swizzled

_SPANS = (0, 128, 64, 32)
_LINE_BYTES = 128
_DEPTH_BYTES = 32
"""Every `wgmma` takes this much of each row of A and each column of B."""
_CHUNK = np.dtype(f"V{CHUNK_BYTES}")
_FIELDS_HINT = (
    "A descriptor holds the matrix's shared address in bits 0 to 13, its leading byte offset in bits 16 to 29 and its "
    "stride byte offset in bits 32 to 45, each divided by 16."
)


class Descriptor(NamedTuple):
    """The fields of a matrix descriptor. All but `base_offset` are in bytes."""

    start: int
    leading_offset: int
    stride_offset: int
    base_offset: int
    """The number, modulo 8, of the 128-byte line at which the swizzle's pattern starts."""
    span: int
    """The width of the swizzle, or 0."""

    @classmethod
    def of(cls, bits: int) -> "Descriptor":
        start, leading_offset, stride_offset = ((bits >> shift & 0x3FFF) * CHUNK_BYTES for shift in (0, 16, 32))
        return cls(start, leading_offset, stride_offset, bits >> 49 & 7, _SPANS[bits >> 62])


class SharedMatrix(NamedTuple):
    """The A or the B of a `wgmma`, as it lies in shared memory."""

    name: str
    kind: str
    length: int
    """M for A, and N for B."""
    is_transposed: bool
    """Whether neighbours in memory are neighbours along M or N. Otherwise they are neighbours along K."""

    def locate(self, memory: Memory, descriptor: Descriptor, position: int) -> tuple[Region, Array]:
        """Returns the region of the matrix, and the offsets of its chunks. `position` is that of a lane to blame."""
        arrays = [region for region in memory.regions if region.space == "shared"]
        # An array that is aligned to less than a chunk may start after its descriptor's address.
        region = next(
            (each for each in arrays if -CHUNK_BYTES < descriptor.start - each.address < each.size),
            None,
        )
        if not region:
            message = f"the descriptor of {self.name} points to {descriptor.start:#x}, which is in no shared array"
            raise BadAccess(message, _FIELDS_HINT, position)
        self._require_aligned(region, descriptor, position)
        offsets = _chunk_addresses(descriptor, self.length, self.is_transposed) - region.address
        if (is_outside := (offsets < 0) | (offsets > region.size - CHUNK_BYTES)).any():
            message = (
                f"matrix {self.name} reaches byte {offsets[is_outside.argmax()]:,} of `{region.name}`, which has "
                f"{region.size:,} bytes. Its descriptor starts at byte {descriptor.start - region.address:,}, with a "
                f"leading byte offset of {descriptor.leading_offset:,} and a stride byte offset of "
                f"{descriptor.stride_offset:,}"
            )
            raise BadAccess(message, f"Check the offsets against the tile's size. {_FIELDS_HINT}", position)
        return region, offsets + region.lead

    def read(self, region: Region, offsets: Array, blocks: Array) -> Array:
        """Returns the bits of the matrix in each of these blocks, with a row for each step along M or N."""
        chunks = region.view(_CHUNK)[blocks[:, None], offsets // CHUNK_BYTES]
        return self.in_rows(elements.unpack(chunks.view(np.uint32), self.kind), len(blocks))

    def in_rows(self, values: Array, count: int) -> Array:
        """Arranges the elements of `count` matrices, which come in the order of their chunks."""
        if self.is_transposed:
            values = values.reshape(count, self.length // 8, -1, 8).swapaxes(2, 3)
        return values.reshape(count, self.length, -1)

    def _require_aligned(self, region: Region, descriptor: Descriptor, position: int) -> None:
        if region.is_aligned_for(CHUNK_BYTES) and descriptor.start >= region.address:
            return
        needed = 8 * descriptor.span or CHUNK_BYTES
        message = (
            f"matrix {self.name} must be aligned to {needed}, and `{region.name}` is only aligned to {region.align}"
        )
        raise BadAccess(message, _alignment_hint(region, needed), position)

    def misplaced_swizzle(self, region: Region, descriptor: Descriptor) -> tuple[str, str] | None:
        """Returns a warning and its hint, if a swizzled matrix is aligned within its array, but the array is not.

        The matrix is still right if TMA has written it. Code that swizzles offsets is right only by luck.
        """
        period = 8 * descriptor.span
        if not period or descriptor.base_offset or descriptor.start % period < _LINE_BYTES:
            return None
        if (descriptor.start - region.address) % period >= _LINE_BYTES:
            return None
        message = (
            f"the swizzle of matrix {self.name} starts again every {period} bytes of the address space, and "
            f"`{region.name}` is only aligned to {region.align}"
        )
        return message, _alignment_hint(region, period)


def _alignment_hint(region: Region, align: int) -> str:
    kind = "DynamicSharedArray<T" if region.is_dynamic_shared else "SharedArray<T, N"
    return f"Declare the alignment: `{kind}, {align}>`."


@functools.lru_cache(maxsize=1024)
def _chunk_addresses(descriptor: Descriptor, length: int, is_transposed: bool) -> Array:
    """Returns the shared address of each chunk of a matrix, as a flat array.

    The chunks come row by row. For a transposed matrix they come 8 rows at a time, each with one chunk for each K.
    """
    start, leading, stride, base_offset, span = descriptor
    pitch = span or CHUNK_BYTES
    if is_transposed:
        (far, near), k = np.divmod(np.arange(length // 8)[:, None], pitch // CHUNK_BYTES), np.arange(_DEPTH_BYTES // 2)
        # The two offsets swap their roles when there is no swizzle.
        across, down = (leading, stride) if span else (stride, leading)
        offsets = far * across + near * CHUNK_BYTES + k // 8 * down + k % 8 * pitch
    else:
        rows, chunks = np.arange(length)[:, None], np.arange(_DEPTH_BYTES // CHUNK_BYTES)
        offsets = rows // 8 * stride + rows % 8 * pitch + chunks * (CHUNK_BYTES if span else leading)
    origin = base_offset * _LINE_BYTES
    return (swizzled(start + offsets.reshape(-1) - origin, span) + origin) % PACKED_RANGE
