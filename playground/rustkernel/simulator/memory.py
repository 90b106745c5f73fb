"""The simulated address space: separate regions, far apart, so that a stray pointer lands in none."""

import bisect
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rustkernel.artifact import Static

Array = Any
"""A NumPy array whose dtype and shape are known only when it runs."""


class BadAccess(Exception):
    """`position` is where, among the flattened addresses, the first bad one stands."""

    def __init__(self, message: str, hint: str, position: int) -> None:
        super().__init__(message)
        self.hint, self.position = hint, position


@dataclass(eq=False)
class Region:
    """An array or a variable. `data` has a row for each copy of it: one, or one for each block or thread."""

    name: str
    space: str
    base: int
    size: int
    data: NDArray[np.uint8]
    writable: bool = True
    element: int = 0
    """The bytes in an element, or 0 if it has no known type."""
    is_watched: bool = False
    """Whether it is the user's, and more than one thread can reach it."""
    sides: tuple[int, ...] = ()
    has_gaps: bool = False
    _views: dict[np.dtype[Any], Array] = field(default_factory=dict)

    def index(self, offset: Any, size: int) -> Any:
        """The element at a byte, for an access of `size` bytes."""
        return offset // (self.element or size)

    def label(self, offset: int, size: int) -> str:
        index, inner = self.index(offset, size), ""
        for side in reversed(self.sides):
            index, inner = index // side, f"[{index % side}]{inner}"
        return f"`{self.name}[{index}]{inner}`"

    def view(self, dtype: np.dtype[Any]) -> Array:
        if dtype not in self._views:
            self._views[dtype] = self.data[:, : self.data.shape[1] // dtype.itemsize * dtype.itemsize].view(dtype)
        return self._views[dtype]


class Memory:
    """A region has the same address in its own space and in the generic one."""

    def __init__(self, inherited: "Memory | None" = None) -> None:
        null = Region("null", "null", 0, 0, np.zeros((1, 0), np.uint8))
        self._regions: list[Region] = list(inherited._regions) if inherited else [null]
        self._bases = [region.base for region in self._regions]

    def add(
        self, name: str, space: str, size: int, copies: int = 1, writable: bool = True, static: Static | None = None
    ) -> Region:
        """A new region of zeros."""
        region = self.map(name, space, np.zeros((copies, size + -size % 16), np.uint8), size, writable)
        if static:
            region.element, region.sides, region.has_gaps = static.element, static.sides, static.has_gaps
        return region

    def map(
        self, name: str, space: str, data: NDArray[np.uint8], size: int, writable: bool = True, element: int = 0
    ) -> Region:
        # The spacing is irregular, so that no round offset leads from one region into another.
        number = sum(region.space == "shared" for region in self._regions) if space == "shared" else len(self._regions)
        if space == "shared":  # Compilers keep these addresses in 32 bits.
            base = (number * 613 % 1021 + 1) << 22 | (number * 7919 + 77) % 1024 << 10
        else:
            base = (number * 648391 % 2**20 + 1) << 40 | (number + 1) * 2654435761 % 2**27 << 12
        is_watched = space in ("global", "shared") and not name.startswith("__rustkernel")
        region = Region(name, space, base, size, data, writable, element, is_watched)
        position = bisect.bisect(self._bases, base)
        self._regions.insert(position, region)
        self._bases.insert(position, base)
        return region

    def read(self, address: int, size: int) -> bytes | None:
        """For the host: bytes of global or constant memory, or None if they are not all there."""
        region = self._nearest(address)
        start = address - region.base
        inside = region.space in ("global", "const") and 0 <= start <= region.size - size
        return region.data[0, start : start + size].tobytes() if inside else None

    def locate(
        self, addresses: Array, shift: int, size: int, space: str | None, write: bool
    ) -> tuple[Region, Array] | None:
        """The region that holds all of these accesses and their offsets in it, or None if `sort` must look closer."""
        region = self._nearest((addresses.item(0) + shift) % 2**64)
        if region.size < size or (space and not _fits(space, region)) or (write and not region.writable):
            return None
        # An address below the region wraps round, so one comparison covers both ends.
        offsets = addresses + np.uint64((shift - region.base) % 2**64)
        if offsets.max() > region.size - size or (size > 1 and int(np.bitwise_or.reduce(offsets, None)) % size):
            return None
        return region, offsets.view(np.int64)

    def sort(
        self, addresses: Array, size: int, space: str | None, write: bool
    ) -> list[tuple[Region, Array, NDArray[np.intp]]]:
        """For flat addresses: each region met, the offsets in it, and which of the addresses those are."""
        owners = self._owners(addresses)
        parts, bad = [], []
        for owner in np.unique(owners):
            region, which = self._regions[owner], np.flatnonzero(owners == owner)
            offsets = addresses[which] - np.uint64(region.base)
            wrong = (offsets % size != 0) | (offsets > max(region.size - size, 0)) | (region.size < size)
            wrong |= bool(space and not _fits(space, region)) or (write and not region.writable)
            bad += which[wrong][:1].tolist()
            parts.append((region, offsets.view(np.int64), which))
        if bad:
            raise BadAccess(*self._explain(int(addresses[min(bad)]), size, space, write), min(bad))
        return parts

    def spaces(self, addresses: Array) -> Array:
        """The name of the space that each address is in, or is nearest above."""
        return np.array([region.space for region in self._regions])[self._owners(addresses)]

    def _owners(self, addresses: Array) -> Array:
        return np.searchsorted(np.array(self._bases, np.uint64), addresses, "right") - 1

    def _nearest(self, address: int) -> Region:
        return self._regions[bisect.bisect(self._bases, address) - 1]

    def _explain(self, address: int, size: int, space: str | None, write: bool) -> tuple[str, str]:
        """What is wrong, and a hint."""
        region = min(self._regions, key=lambda region: abs(address - region.base - region.size // 2))
        offset, action = address - region.base, "write to" if write else "read of"
        stray = "Check how the pointer is worked out: an index may have wrapped round below zero."
        if address < 1 << 16:
            return f"{action} a null pointer", stray
        if region.space == "null" or abs(offset) > region.size + (1 << 20 if region.space == "shared" else 1 << 38):
            return f"{action} address {address:#x}, which is in none of the kernel's arrays or variables", stray
        element = region.label(offset, size)
        if not 0 <= offset <= region.size - size:
            hint = "Nothing checks this index on a GPU. Compare it with the length first."
            if region.space == "local":
                return f"{action} byte {offset} of {region.name}, which has {region.size} bytes", hint
            wide = f" by {size} bytes" * (0 <= offset < region.size)
            length = region.index(region.size, size) // math.prod(region.sides)
            return f"{action} {element}{wide}, which is out of bounds: its length is {length}", hint
        if offset % size:
            hint = "Use a type of that alignment, or `read_unaligned` and `write_unaligned`."
            return f"misaligned {action} {element}: {size} bytes at byte {offset}, not a multiple of {size}", hint
        if space and not _fits(space, region):
            return f"{action} {element} as {space} memory, but it is {region.space} memory", stray
        return f"write to {element}, which is read-only", "Make the parameter a DisjointSlice, or a `*mut`."


def _fits(space: str, region: Region) -> bool:
    # The arguments of a call are kept in local memory.
    return space == region.space or {space, region.space} == {"param", "local"}
