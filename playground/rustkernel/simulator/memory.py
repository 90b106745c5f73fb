"""The simulated address space: finds the region that an access lands in, and checks that the access is allowed."""

import bisect
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rustkernel.model.artifact import Static
from rustkernel.simulator import addresses, bad_accesses
from rustkernel.simulator.regions import WIDEST_ACCESS, Array, Region

_WORD = 4


class BadAccess(Exception):
    """An access was refused. `position` is the index of the first bad address among the flattened addresses."""

    def __init__(self, message: str, hint: str, position: int) -> None:
        super().__init__(message)
        self.hint, self.position = hint, position


class Memory:
    """The regions that a kernel can reach, sorted by generic address.

    Every pointer that is passed here is generic: for an access that names a state space, the caller has added that
    space's window.
    """

    def __init__(self, inherited: "Memory | None" = None) -> None:
        null = Region("null", "null", 0, 0, np.zeros((1, 0), np.uint8))
        self.regions: list[Region] = list(inherited.regions) if inherited else [null]
        self._bases = [region.base - region.lead for region in self.regions]

    def __getitem__(self, name: str) -> Region:
        """Returns the region of the parameter or static that has this name in the source."""
        for region in self.regions:
            if region.name == name:
                return region
        raise KeyError(name)

    def replace(self, replacements: Mapping[Region, Region]) -> None:
        """Swaps some regions for others at the same addresses."""
        self.regions = [replacements.get(region, region) for region in self.regions]

    def add(
        self,
        name: str,
        space: str,
        size: int,
        align: int,
        copies: int = 1,
        writable: bool = True,
        static: Static | None = None,
        base: int | None = None,
    ) -> Region:
        """Adds a region of zeros, whose address has exactly this alignment. `base` chooses that address."""
        row = (base or align) % WIDEST_ACCESS + size
        data = np.zeros((copies, row + -row % 16), np.uint8)
        region = self.map(name, space, data, size, writable, align=align, base=base)
        if static:
            region.element_size, region.inner_shape = static.element, static.sides
            region.has_padding = static.has_gaps
        return region

    def map(
        self,
        name: str,
        space: str,
        data: NDArray[np.uint8],
        size: int,
        writable: bool = True,
        element_size: int = 0,
        align: int = addresses.PAGE,
        base: int | None = None,
    ) -> Region:
        """Adds a region that uses `data` in place, with a row for each copy."""
        number = sum(region.space == "shared" for region in self.regions) if space == "shared" else len(self.regions)
        is_user_memory = space in ("global", "shared") and not name.startswith("__rustkernel")
        base = base or addresses.place(space, number, align)
        region = Region(name, space, base, size, data, writable, element_size, is_user_memory)
        position = bisect.bisect(self._bases, region.base)
        self.regions.insert(position, region)
        self._bases.insert(position, region.base - region.lead)
        return region

    def read(self, address: int, size: int) -> bytes | None:
        """Reads global or constant memory for the host. Returns None unless all the bytes are in one region."""
        region = self.nearest(address)
        start = address - region.base
        is_inside = region.space in ("global", "const") and 0 <= start <= region.size - size
        return region.contents[start : start + size].tobytes() if is_inside else None

    def locate(
        self, pointers: Array, shift: int, size: int, space: str | None, write: bool
    ) -> tuple[Region, Array] | None:
        """Returns the one region that holds all of these accesses, and their offsets in it.

        This is the fast path. It returns None if the accesses are in several regions or if any may be bad, and the
        caller must then use `split_by_region`.
        """
        region = self.nearest(first := (pointers.item(0) + shift) % 2**64)
        if region.size < size or not region.permits(size, space, write):
            return None
        if pointers.size == 1:
            offset = first - region.base + region.lead
            is_allowed = 0 <= first - region.base <= region.size - size and not offset % size
            return (region, np.array(offset, ndmin=pointers.ndim)) if is_allowed else None
        # An address below the region wraps around, so one comparison covers both ends.
        offsets = pointers + np.uint64((shift - region.base) % 2**64)
        if np.maximum.reduce(offsets, None) > region.size - size:
            return None
        if region.lead:
            offsets += np.uint64(region.lead)
        if size > 1 and int(np.bitwise_or.reduce(offsets, None)) % size:
            return None
        return region, offsets.view(np.int64)

    def split_by_region(
        self, pointers: Array, size: int, space: str | None, write: bool, is_whole_word: bool = False
    ) -> list[tuple[Region, Array, NDArray[np.intp]]]:
        """Sorts flat addresses by region, and raises `BadAccess` if any is bad.

        Returns each region that is reached, the offsets in it, and the positions of those addresses in `pointers`.
        `is_whole_word` is for an 8- or 16-bit atomic, which works on the whole word around it. That word may extend
        beyond its array.
        """
        owners = np.searchsorted(np.array(self._bases, np.uint64), pointers, "right") - 1
        parts, bad_positions = [], []
        for owner in np.unique(owners):
            region, positions = self.regions[owner], np.flatnonzero(owners == owner)
            offsets = pointers[positions] - np.uint64(self._bases[owner])
            start, end = region.lead, region.lead + region.size
            if is_whole_word:
                start, end = start - start % _WORD, min(end + -end % _WORD, region.data.shape[1])
            is_bad = (offsets % size != 0) | (offsets < start) | (offsets > max(end - size, 0))
            is_bad |= end - start < size or not region.permits(size, space, write)
            bad_positions += positions[is_bad][:1].tolist()
            parts.append((region, offsets.view(np.int64), positions))
        if bad_positions:
            first = min(bad_positions)
            raise BadAccess(*bad_accesses.explain(self.regions, int(pointers[first]), size, space, write), first)
        return parts

    def nearest(self, address: int) -> Region:
        """Returns the region that holds an address, or else the one below it."""
        return self.regions[bisect.bisect(self._bases, address) - 1]
