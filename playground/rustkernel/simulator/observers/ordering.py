"""Decides whether one access happens before another on every schedule.

Barriers are handled here. A release orders an access only if both `happens_before.py` and `clocks.py` say so.

Each access has a *stamp*, which is an int64. The high half numbers the instruction's run, and the low half numbers the
thread. Runs are numbered in order, so a stamp also serves as a time, and "before the barrier" is one comparison.
Stamp 0 stands for no access.
"""

import collections

import numpy as np

from rustkernel.errors import Place
from rustkernel.simulator.access_modes import AccessKind, AccessMode, Scope
from rustkernel.simulator.events import AccessEvent, ProxyFenceEvent, SyncEvent
from rustkernel.simulator.observers.clocks import Clocks
from rustkernel.simulator.observers.happens_before import THREAD_MASK, Handover, HappensBefore
from rustkernel.simulator.regions import Array

Site = tuple[AccessMode, Place | None]
"""What the race check knows of the instruction that made an access."""

_FULL_MASK = 2**32 - 1
_MOST_THREADS_IN_ONE_DOMAIN = 4096
_MOST_SETTLED = 12
_ARRIVAL = AccessMode(AccessKind(writes=True, scope="block"), 0, releases=True)
_WAIT = AccessMode(AccessKind(writes=False, scope="block"), 0, is_atomic_read=True, acquires=True)


class Ordering:
    """The order between the accesses of one run of a launch."""

    def __init__(self, threads_per_block: int, blocks_per_cluster: int, block_count: int) -> None:
        self.threads_per_block, self._blocks_per_cluster = threads_per_block, blocks_per_cluster
        self.threads_per_cluster, self._block_count = threads_per_block * blocks_per_cluster, block_count
        self._warps_per_block = -(-threads_per_block // 32)
        self._sites: list[Site] = []
        self._current_stamps: dict[Site, int] = {}
        """The stamp of each instruction that has run since the last synchronisation."""
        self._happens_before = HappensBefore(self.threads_per_cluster)

    def begin_batch(self, blocks_before: int, block_count: int) -> None:
        self.first_thread = blocks_before * self.threads_per_block
        self.horizon = 0
        """Every block of the batch has passed a barrier at or after this time. It stays 0 in a launch with clusters."""
        self._block_barriers = np.zeros(block_count, np.int64)
        """The time of each block's last barrier."""
        self._warp_barriers = np.zeros(block_count * self._warps_per_block, np.int64)
        """The time of each warp's last barrier with a full mask."""
        self._lane_barriers: Array | None = None
        """By warp, lane and other lane: the time before which the other lane's accesses happen before this lane's.

        Only a warp barrier with a partial mask needs this table.
        """
        self.is_pipelined = False
        """Whether threads have synchronised through a channel or through shared memory, and so not all alike."""
        self._clocks: Clocks | None = None
        """The batch's vector clocks. Most kernels release nothing, and never have any."""
        self._settled: collections.deque[tuple[Array, Array]] = collections.deque(maxlen=_MOST_SETTLED)
        """In a pipeline, the latest arguments for which `precedes` was true throughout."""
        self._happens_before.begin_batch(
            blocks_before // self._blocks_per_cluster, block_count // self._blocks_per_cluster
        )

    def stamp(self, access: AccessEvent) -> int:
        """Returns the stamp of the batch's first lane. An instruction keeps one stamp between two synchronisations."""
        site = access.mode, access.place
        if site not in self._current_stamps:
            self._sites.append(site)
            self._current_stamps[site] = len(self._sites) << 32
        return self._current_stamps[site] + self.first_thread

    def site(self, stamp: int) -> Site:
        return self._sites[(stamp >> 32) - 1]

    def advance_time(self) -> int:
        """Returns a time that is after every access so far, and not after any later one."""
        self._current_stamps.clear()
        return len(self._sites) + 1 << 32

    def tick(self) -> int:
        """Returns a time that is after every access so far, and before every later one."""
        self._sites.append((_WAIT, None))
        return self.advance_time() - (1 << 32)

    def barrier(self, blocks: Array) -> None:
        self._block_barriers[blocks] = now = self.advance_time()
        if self._blocks_per_cluster == 1:
            self.horizon = int(self._block_barriers.min())
        self._happens_before.barrier(blocks // self._blocks_per_cluster)
        if self._clocks:
            self._clocks.block_barrier(blocks, now)

    def warp_barrier(self, lanes: Array, masks: Array) -> None:
        now, (warps, _) = self.advance_time(), self._warps_and_lane_ids(lanes)
        for mask in np.unique(masks).tolist():
            synced = np.unique(warps[masks == mask])
            if mask == _FULL_MASK:
                self._warp_barriers[synced] = now
                continue
            if self._lane_barriers is None:
                self._lane_barriers = np.zeros((len(self._warp_barriers), 32, 32), np.int64)
            members = np.flatnonzero(mask >> np.arange(32) & 1)
            times = self._lane_barriers[synced[:, None], members].max(1)
            times[:, members] = now
            self._lane_barriers[synced[:, None], members] = times[:, None]
        self._happens_before.warp_barrier(lanes, warps)
        if self._clocks:
            self._clocks.meet(lanes, warps << 32 | masks, now)

    def fence(self, lanes: Array, scope: Scope) -> None:
        self._happens_before.fence(lanes, scope, self.advance_time())

    def atomic(self, access: AccessEvent) -> None:
        """Records what an atomic releases and acquires."""
        if self._happens_before.may_synchronise(access.mode):
            region, words = access.region, access.offsets >> 2
            words = words + access.blocks * (region.data.shape[1] >> 2) if region.space == "shared" else words
            words = np.broadcast_to(words, access.lanes.shape).reshape(-1)
            handover = Handover(access.mode, region, access.lanes.reshape(-1), words)
            self._summarise(handover, self.stamp(access))
            self.clocks.atomic(handover, self.advance_time())

    def release(self, event: SyncEvent) -> None:
        handover = Handover(_ARRIVAL._replace(releases=not event.is_relaxed), None, event.lanes, event.channels)
        self._summarise(handover, self.tick() + self.first_thread)
        self.clocks.release(event.lanes, "pending", event.channels, self.advance_time())

    def acquire(self, event: SyncEvent) -> None:
        handover = Handover(_WAIT._replace(acquires=not event.is_relaxed), None, event.lanes, event.channels)
        self._summarise(handover, self.tick() + self.first_thread)
        self.clocks.acquire(event.lanes, "complete", event.channels)

    def report_to_channels(self, lanes: Array, channels: Array) -> int:
        """Records that accesses which these lanes issued are complete, and have told channels. Returns the time."""
        is_new = np.append(True, (lanes[1:] != lanes[:-1]) | (channels[1:] != channels[:-1]))
        handover, now = Handover(_ARRIVAL, None, lanes[is_new], channels[is_new]), self.tick()
        self._summarise(handover, now + self.first_thread)
        self.clocks.report(handover.lanes, handover.words, self.advance_time())
        return now

    def proxy_fence(self, event: ProxyFenceEvent) -> None:
        self.clocks.proxy_fence(event.lanes, event.spaces, self.advance_time())

    @property
    def clocks(self) -> Clocks:
        if not self._clocks:
            lanes = np.arange(len(self._block_barriers) * self.threads_per_block)
            is_small = len(self._block_barriers) == self._block_count and len(lanes) <= _MOST_THREADS_IN_ONE_DOMAIN
            width = len(lanes) if is_small else self.threads_per_cluster
            self._clocks = Clocks(
                self.first_thread, len(lanes), self.threads_per_block, width, is_whole_launch=is_small
            )
            if self._block_barriers.any():
                self._clocks.meet(
                    lanes, lanes // self.threads_per_block, self._block_barriers.repeat(self.threads_per_block)
                )
            if self._warp_barriers.any() or self._lane_barriers is not None:
                self._clocks.meet(lanes, self._warps_and_lane_ids(lanes)[0], self._last_barrier(lanes))
        return self._clocks

    def precedes(self, earlier: Array, lanes: Array) -> Array:
        """Returns whether each access `earlier[i]`, by another thread, happens before what `lanes[i]` does next."""
        if self._happens_before.surely_holds(earlier, lanes) or self._is_settled(earlier, lanes):
            return np.ones(len(lanes), bool)
        others, blocks = (earlier & THREAD_MASK) - self.first_thread, lanes // self.threads_per_block
        is_same_block = others // self.threads_per_block == blocks
        warps, lane_ids = self._warps_and_lane_ids(lanes)
        other_warps, other_lane_ids = self._warps_and_lane_ids(others)
        synced_at = self._warp_barriers[warps]
        if self._lane_barriers is not None:
            synced_at = np.maximum(synced_at, self._lane_barriers[warps, lane_ids, other_lane_ids])
        synced_at = np.maximum(self._block_barriers[blocks], synced_at * (warps == other_warps))
        is_ordered = is_same_block & (earlier < synced_at)
        if (rest := np.flatnonzero(~is_ordered)).size:
            rest = rest[self.may_have_acquired(earlier[rest], lanes[rest])]
            is_ordered[rest] = self._clocks.may_know(earlier[rest], lanes[rest]) if self._clocks and rest.size else True
        if self.is_pipelined and lanes.size and is_ordered.all():
            self._settled.append((earlier, lanes))
        return is_ordered

    def may_have_acquired(self, earlier: Array, lanes: Array, if_fenced: bool = False) -> Array:
        """Like `precedes`, by the summary of releases alone."""
        clusters = ((earlier & THREAD_MASK) - self.first_thread) // self.threads_per_cluster
        return self._happens_before.holds(earlier, lanes, clusters == lanes // self.threads_per_cluster, if_fenced)

    def lacks_acquire(self, earlier: Array, lanes: Array) -> Array:
        """Returns whether `lanes[i]` has read the release of `earlier[i]`, but with a relaxed atomic and no fence."""
        is_read = self.may_have_acquired(earlier, lanes, if_fenced=True)
        return is_read & self._clocks.may_know(earlier, lanes) if self._clocks else is_read

    def distance(self, others: Array, stamps: Array) -> Array:
        """Returns how much it takes to order each pair of accesses.

        0 is nothing more, 1 is a warp barrier, 2 is a block barrier, and 3 is a release between two blocks.
        """
        other_lanes, lanes = (others & THREAD_MASK) - self.first_thread, (stamps & THREAD_MASK) - self.first_thread
        blocks = lanes // self.threads_per_block
        is_same_warp = self._warps_and_lane_ids(other_lanes)[0] == self._warps_and_lane_ids(lanes)[0]
        within_block = np.where(is_same_warp, other_lanes != lanes, 2)
        within_block *= others >= self._block_barriers.take(blocks, mode="clip")
        return np.where(other_lanes // self.threads_per_block == blocks, within_block, 3) * (others != 0)

    def _is_settled(self, earlier: Array, lanes: Array) -> bool:
        """What is ordered stays so. Each component of a vector, and each read of an unchanged tile, asks again."""
        return any(
            earlier[0] == old_earlier[0] and np.array_equal(earlier, old_earlier) and np.array_equal(lanes, old_lanes)
            for old_earlier, old_lanes in reversed(self._settled)
        )

    def _summarise(self, handover: Handover, stamp: int) -> None:
        self.is_pipelined |= not handover.region or handover.region.space == "shared"
        self._happens_before.hand_over(handover, stamp + handover.lanes, self._last_barrier(handover.lanes))

    def _last_barrier(self, lanes: Array) -> Array:
        """Returns the time of each lane's last barrier with any other thread of its block."""
        warps, lane_ids = self._warps_and_lane_ids(lanes)
        synced_at = np.maximum(self._block_barriers[lanes // self.threads_per_block], self._warp_barriers[warps])
        if self._lane_barriers is not None:
            synced_at = np.maximum(synced_at, self._lane_barriers[warps, lane_ids, lane_ids])
        return synced_at

    def _warps_and_lane_ids(self, lanes: Array) -> tuple[Array, Array]:
        """Returns each lane's warp in the batch, and its number within that warp."""
        blocks = lanes // self.threads_per_block
        threads = lanes - blocks * self.threads_per_block
        return blocks * self._warps_per_block + (threads >> 5), threads & 31
