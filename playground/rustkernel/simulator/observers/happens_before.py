"""A summary of the happens-before relation that releases, acquires and fences create between threads.

A vector clock for each of a million threads is too costly. So what a thread has acquired is summarised in two numbers:
the time of the latest release, and a bit for each atomic location through which releases have come. An access happens
before a thread's next one if its own thread, or its block after a barrier, had released it by that time through one of
those locations. A real ordering always passes this test, so there are no false alarms. The test can miss a race between
threads that also synchronise over other data, which `clocks.py` finds where it can afford to.

Here a "block" is a whole cluster. Code for clusters commonly gives block scope to what the whole cluster shares.
"""

from typing import NamedTuple

import numpy as np

from rustkernel.simulator.access_modes import AccessMode, Scope
from rustkernel.simulator.regions import Array, Region

THREAD_MASK = 2**32 - 1
"""The bits of a stamp that number its thread. `ordering.py` describes stamps."""

# A prime, so that flags at a power-of-two stride still get different bits.
_LOCATION_BITS = 61
_TIME, _LOCATIONS = 0, 1


class Handover(NamedTuple):
    """Some lanes release or acquire, through words of memory or through channels."""

    mode: AccessMode
    region: Region | None
    """The region of an atomic, or None for a channel."""
    lanes: Array
    words: Array
    """Each lane's channel, or its word among all the copies of the region."""


class _Releases:
    """What each owner has released. An owner is a thread or a block of the grid."""

    def __init__(self) -> None:
        self._table: Array = np.zeros((4, 1), np.int64)
        """A column for each owner, and a last one of zeros for the owners beyond those.

        The rows are the time before which the owner's accesses have been released, the previous value of that time,
        the stamp of the release that last advanced it, and the bits of the locations that the owner released through.
        """

    def add(self, owners: Array, before: Array, stamps: Array, bits: Array) -> None:
        """Records that the atomic `stamps[i]` releases the accesses that `owners[i]` made before `before[i]`."""
        if (shortfall := int(owners.max()) + 2 - self._table.shape[1]) > 0:
            self._table = np.pad(self._table, [(0, 0), (0, max(shortfall, self._table.shape[1]))])
        covered, previous, released_at, locations = self._table
        grows = before > covered[owners]
        # The order is reversed so that, of several lanes that release for one block, the first one's stamp is kept.
        growing = owners[grows][::-1]
        previous[growing], released_at[growing] = covered[growing], stamps[grows][::-1]
        np.maximum.at(covered, owners, before)
        np.bitwise_or.at(locations, owners, bits)

    def cover(self, owners: Array, earlier: Array, acquired: Array) -> Array:
        """Returns whether each access `earlier[i]` of `owners[i]` was released in what `acquired[:, i]` summarises."""
        covered, previous, released_at, locations = self._table.take(owners, 1, mode="clip")
        # An older access was released earlier too. Of that release we know only that it came after the access.
        is_in_time = acquired[_TIME] >= np.where(earlier >= previous, released_at, earlier)
        return ((earlier < covered) | (earlier == released_at)) & is_in_time & (acquired[_LOCATIONS] & locations != 0)

    def cover_by_latest(self, earlier: Array, acquired_time: Array) -> Array:
        """Returns whether each access came before its thread's latest release, and that before `acquired_time[i]`."""
        covered, _, released_at, _ = self._table.take(earlier & THREAD_MASK, 1, mode="clip")
        return (earlier < covered) & (released_at <= acquired_time)


class HappensBefore:
    """Tracks the releases and acquires of one run of a launch."""

    def __init__(self, threads_per_block: int) -> None:
        self._threads_per_block = threads_per_block
        self._released = {scope: (_Releases(), _Releases()) for scope in ("block", "device")}
        """By the scope of the release: what each thread has released, and what each block has."""
        self._locations: dict[Region | None, Array] = {}
        """For each word of a region: the time and the location bits that a thread acquires by reading it."""
        self._is_used = False
        self._words: set[tuple[Region | None, int]] = set()
        """The locations that have been released through, until there are two."""

    def begin_batch(self, blocks_before: int, block_count: int) -> None:
        self._blocks_before, self._block_count, self._has_tables = blocks_before, block_count, False
        self._locations = {
            region: table for region, table in self._locations.items() if region and region.space != "shared"
        }

    def may_synchronise(self, mode: AccessMode) -> bool:
        """Whether an atomic can order anything. None can until some thread has released or fenced."""
        return self._is_used or mode.releases

    def fence(self, lanes: Array, scope: Scope, now: int) -> None:
        self._allocate_tables()
        _join(self._acquired, lanes, self._read_relaxed[:, lanes])
        for audience in {"block", scope}:
            self._fenced[audience][lanes] = self._block_fenced[audience][lanes // self._threads_per_block] = now

    def hand_over(self, handover: Handover, stamps: Array, synced_at: Array) -> None:
        """Records a release, an acquire or both. `synced_at` is the time of each lane's last barrier."""
        self._allocate_tables()
        mode, region, lanes, words = handover
        blocks, bits = (
            lanes // self._threads_per_block,
            1 << (words + (region.base // 1024 if region else 0)) % _LOCATION_BITS,
        )
        if not region and (shortfall := int(words.max()) + 1 - self._locations[None].shape[1]) > 0:
            self._locations[None] = np.pad(self._locations[None], [(0, 0), (0, shortfall)])
        if mode.kind.writes and (mode.releases or self._block_fenced["block"][blocks].any()):
            if len(self._words) < 2:
                self._words |= {(region, int(words.min())), (region, int(words.max()))}
            self._release(mode, lanes, stamps, synced_at, bits)
            if region and region not in self._locations:
                self._locations[region] = np.zeros((2, region.data.size // 4 + 1), np.int64)
            _join(self._locations[region], words, [stamps, self._acquired[_LOCATIONS, lanes] | bits])
        if mode.is_atomic_read and region in self._locations:
            time, locations = self._locations[region][:, words]
            # The lanes of one instruction take turns, so none sees a later one's release.
            _join(self._acquired if mode.acquires else self._read_relaxed, lanes, [np.minimum(time, stamps), locations])

    def barrier(self, blocks: Array) -> None:
        """Shares what each thread of these blocks has acquired with the rest of its block."""
        if not self._has_tables:
            return
        for table in (self._acquired, self._read_relaxed):
            time, locations = table.reshape(2, self._block_count, self._threads_per_block)
            time[blocks] = time[blocks].max(1, keepdims=True)
            locations[blocks] = np.bitwise_or.reduce(locations[blocks], 1, keepdims=True)

    def warp_barrier(self, lanes: Array, warps: Array) -> None:
        """Shares what each of these lanes has acquired with the others of its warp."""
        if not self._has_tables:
            return
        for table in (self._acquired, self._read_relaxed):
            pooled = np.zeros((2, int(warps.max()) + 1), np.int64)
            _join(pooled, warps, table[:, lanes])
            table[:, lanes] = pooled[:, warps]

    def holds(self, earlier: Array, lanes: Array, is_same_block: Array, if_fenced: bool = False) -> Array:
        """Returns whether `lanes[i]` has acquired the access `earlier[i]`.

        With `if_fenced`, returns whether the lane would acquire the access by running a fence now.
        """
        is_ordered = np.zeros(len(lanes), bool)
        if self._has_tables:
            acquired, owners = (self._read_relaxed if if_fenced else self._acquired)[:, lanes], earlier & THREAD_MASK
            for scope, applies in (("block", is_same_block), ("device", ~is_same_block)):
                if applies.any():
                    by_thread, by_block = self._released[scope]
                    by_own_release = by_thread.cover(owners, earlier, acquired)
                    by_block_release = by_block.cover(owners // self._threads_per_block, earlier, acquired)
                    is_ordered |= applies & (by_own_release | by_block_release)
        return is_ordered

    def surely_holds(self, earlier: Array, lanes: Array) -> bool:
        """Whether `lanes[i]` has certainly acquired each access `earlier[i]`.

        While all releases have gone through one atomic, as a lock's do, its time alone says which have been acquired.
        """
        if len(self._words) != 1 or not self._has_tables:
            return False
        return bool(self._released["device"][0].cover_by_latest(earlier, self._acquired[_TIME, lanes]).all())

    def _release(self, mode: AccessMode, lanes: Array, stamps: Array, synced_at: Array, bits: Array) -> None:
        blocks = lanes // self._threads_per_block
        if mode.kind.scope == "block":
            self._has_block_release[blocks] = True
        else:
            # Happens-before is transitive, so a lane also releases what it has acquired within its block.
            synced_at = np.maximum(synced_at, self._acquired[_TIME, lanes] * self._has_block_release[blocks])
        for scope in {"block", mode.kind.scope}:
            by_thread, by_block = self._released[scope]
            # A relaxed write releases what came before a fence.
            thread_time = stamps & ~THREAD_MASK if mode.releases else self._fenced[scope][lanes]
            block_time = synced_at if mode.releases else np.minimum(synced_at, self._block_fenced[scope][blocks])
            by_thread.add(stamps & THREAD_MASK, thread_time, stamps, bits)
            by_block.add(blocks + self._blocks_before, block_time, stamps, bits)

    def _allocate_tables(self) -> None:
        """Makes the batch's tables on first use. Most kernels release nothing, and never pay for them."""
        if not self._has_tables:
            self._has_tables = self._is_used = True
            lanes = self._block_count * self._threads_per_block
            self._acquired, self._read_relaxed = np.zeros((2, 2, lanes), np.int64)
            """What each lane has acquired, and what it has read with relaxed atomics, which its next fence acquires."""
            self._fenced = {scope: np.zeros(lanes, np.int64) for scope in self._released}
            """By scope, the time of each lane's last fence."""
            self._block_fenced = {scope: np.zeros(self._block_count, np.int64) for scope in self._released}
            """By scope, the time of the last fence by any thread of each block."""
            self._locations[None] = np.zeros((2, 0), np.int64)
            self._has_block_release = np.zeros(self._block_count, bool)


def _join(table: Array, columns: Array, knowledge: Array) -> None:
    """Merges a time and a set of locations into each of some columns of a table."""
    np.maximum.at(table[_TIME], columns, knowledge[_TIME])
    np.bitwise_or.at(table[_LOCATIONS], columns, knowledge[_LOCATIONS])
