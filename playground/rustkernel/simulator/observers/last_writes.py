"""Records which thread last wrote each element of memory, and on which line."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rustkernel.errors import Place
from rustkernel.simulator.events import AccessEvent, BatchEvent, LaunchEvent, Observer
from rustkernel.simulator.regions import Array, Region

# Steps and places count from 1, so that the pages of an array that nothing writes are never touched.
_RECORD = np.dtype([("block", np.int64), ("thread", "i2"), ("place", "i4"), ("step", "i4"), ("first_step", "i4")])
_SHARED_PART_BYTES = 4


class LastWrite(NamedTuple):
    block: int
    """The block's number in the grid."""
    thread: int
    place: Place | None
    step: int
    """The number of steps that the debugger's block had begun."""


class LastWrites(Observer):
    """Watches global memory, and the shared memory of one block."""

    def __init__(
        self, item_sizes: Mapping[str, int], block: int | None = None, count_steps: Callable[[], int] = lambda: 0
    ) -> None:
        """`item_sizes` has the size of an element of each of the caller's arrays, by its parameter's name."""
        self._item_sizes, self._block, self._count_steps = item_sizes, block, count_steps
        self._records: dict[Region, Array] = {}
        self._places: dict[Place | None, int] = {}

    def find(self, region: Region, offset: int, size: int) -> LastWrite | None:
        """Returns the last write to some bytes of an array, or None if nothing wrote them."""
        if region not in self._records:
            return None
        unit = self._unit(region)
        records = self._records[region][offset // unit : -(-(offset + size) // unit)]
        last = records[records["step"].argmax()]
        if not last["step"]:
            return None
        place = list(self._places)[last["place"]]
        return LastWrite(int(last["block"]), int(last["thread"]), place, int(last["step"]) - 1)

    def is_written(self, region: Region, offsets: Array, steps: int | None = None) -> Array:
        """Returns whether the bytes at these offsets were written at all, or within the first `steps` steps."""
        if region not in self._records:
            return np.zeros(offsets.shape, bool)
        first_steps = self._records[region]["first_step"][offsets // self._unit(region)]
        return (first_steps > 0) & (steps is None or first_steps <= steps + 1)

    def offsets_written_by(self, region: Region, block: int) -> Array:
        """Returns the byte offsets at which a block made the last write, in rising order."""
        records = self._records.get(region, np.zeros(0, _RECORD))
        return np.flatnonzero((records["step"] > 0) & (records["block"] == block)) * self._unit(region)

    def watches(self, region: Region) -> bool:
        return region.is_user_memory and region.writable and (region.space == "global" or self._block is not None)

    def on_launch(self, event: LaunchEvent) -> None:
        self._records, self._threads_per_block = {}, event.threads_per_block

    def on_batch(self, event: BatchEvent) -> None:
        self._blocks = event.blocks

    def on_access(self, event: AccessEvent) -> None:
        if not event.mode.kind.writes:
            return
        region, unit = event.region, self._unit(event.region)
        lanes, offsets, owners = map(np.ravel, np.broadcast_arrays(event.lanes, event.offsets, event.blocks))
        blocks = self._blocks[lanes // self._threads_per_block]
        if region.space != "global":
            lanes, offsets, blocks = (
                column[self._blocks[owners] == self._block] for column in (lanes, offsets, blocks)
            )
            if not lanes.size:
                return
        if region not in self._records:
            self._records[region] = np.zeros(region.size // unit + 1, _RECORD)
        records, step = self._records[region], self._count_steps() + 1
        place = self._places.setdefault(event.place, len(self._places))
        for start in range(0, event.mode.size * event.mode.vector_width, unit):
            # An 8-bit atomic may work on a word that reaches past the array.
            indices = np.clip((offsets + (start - region.lead)) // unit, 0, len(records) - 1)
            first_steps = records["first_step"][indices]
            records["first_step"][indices] = np.where(first_steps, first_steps, step)
            records["block"][indices], records["thread"][indices] = blocks, lanes % self._threads_per_block
            records["place"][indices], records["step"][indices] = place, step

    def _unit(self, region: Region) -> int:
        """The bytes that one record stands for. A Rust element may be an array, whose parts are written one by one."""
        part = self._item_sizes.get(region.name, 0) if region.space == "global" else _SHARED_PART_BYTES
        return math.gcd(region.element_size or 1, part)
