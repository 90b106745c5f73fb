"""Named barriers, which synchronise a number of a block's threads, and the barrier of a cluster.

Both are `Gate`s: threads queue at them, and the scheduler opens them when no thread can run.
"""

import abc
import collections
import itertools
from dataclasses import dataclass, field

import numpy as np

from rustkernel.errors import BarrierDivergence, KernelFault, Place
from rustkernel.simulator.events import SyncEvent
from rustkernel.simulator.grid import WARP
from rustkernel.simulator.ptx.batch import Batch
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.regions import Array

BARRIER_COUNT = 16


class Gate(abc.ABC):
    """Something at which threads block."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._monitor = batch, batch.monitor
        self.is_blocked = np.zeros(batch.lanes.size, bool)

    @abc.abstractmethod
    def advance(self) -> bool:
        """Unblocks the lanes whose wait is over. Returns whether anything has changed."""

    @abc.abstractmethod
    def deadlock(self, lane: int, place: Place | None) -> KernelFault:
        """Returns the fault of a lane that will never be unblocked."""

    def _complete_units(self, is_queued: Array, width: int) -> list[Array]:
        """Returns the lanes of each warp or warpgroup in which every thread has either queued or exited."""
        batch, threads = self._batch, self._batch.threads_per_block
        if not is_queued.any():
            return []
        lanes, absent = np.flatnonzero(is_queued), np.flatnonzero(batch.is_alive.reshape(-1) & ~is_queued)
        units, incomplete = (each - each % threads % width for each in (lanes, absent))
        is_complete = ~np.isin(units, incomplete, kind="table")
        lanes, units = lanes[is_complete], units[is_complete]
        starts = np.flatnonzero(np.diff(units, prepend=-1)).tolist()
        return [lanes[start:end] for start, end in itertools.pairwise([*starts, len(lanes)])]


@dataclass
class _Generation:
    """The warps that have arrived at a named barrier since it last opened."""

    count: int = 0
    has_count: bool = True
    place: Place | None = None
    warps: list[Array] = field(default_factory=list)


class NamedBarriers(Gate):
    """A warp arrives when all its running threads have, and then counts as 32 threads."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._is_queued, self._has_count, self._waits, self._votes = np.zeros((4, batch.lanes.size), bool)
        self._ids, self._counts = np.zeros((2, batch.lanes.size), np.int64)
        self._places = np.empty(batch.lanes.size, object)
        self.yes_votes, self.voters = np.zeros((2, batch.lanes.size), np.uint32)
        """For each lane, the tally of the barrier that it last passed."""
        self._first_channel = batch.new_channels(len(batch.lanes) * BARRIER_COUNT)
        self._generations: dict[int, _Generation] = collections.defaultdict(_Generation)

    def queue(
        self, group: Group, place: Place | None, ids: Array, counts: Array | None, waits: bool, votes: Array
    ) -> None:
        """Queues a group at its barriers. With no `counts`, it waits for the whole block."""
        lanes, most = group.lanes.reshape(-1), self._batch.warps_per_block * WARP
        self._has_count[lanes] = counts is not None
        if counts is None:
            counts = np.full(lanes.size, most)
        if (is_bad := (ids >= BARRIER_COUNT) | (counts % WARP != 0) | (counts == 0) | (counts > most)).any():
            first = int(is_bad.argmax())
            message = f"there is no barrier {ids[first]} for {counts[first]} threads in a block of {most}"
            hint = "A barrier's number is from 0 to 15. Its count is a multiple of 32, and at most the block's size."
            raise self._monitor.fault(BarrierDivergence, message, place, int(lanes[first]), hint)
        self.is_blocked[lanes] = self._is_queued[lanes] = True
        self._ids[lanes], self._counts[lanes], self._waits[lanes], self._votes[lanes] = ids, counts, waits, votes
        self._places[lanes] = place

    def advance(self) -> bool:
        arrived, full = [], set[int]()
        for warp in self._complete_units(self._is_queued, WARP):
            if (key := self._key(warp[0])) not in full:
                self._admit(warp, generation := self._generations[key])
                arrived.append(warp)
                if WARP * len(generation.warps) == generation.count:
                    full.add(key)
        if arrived:
            lanes = np.concatenate(arrived)
            self._is_queued[lanes], self.is_blocked[lanes] = False, self._waits[lanes]
            self._monitor.publish("on_release", SyncEvent(lanes, self._first_channel + self._key(lanes)))
        full.update(key for key, generation in self._generations.items() if self._lacks_only_exited(key, generation))
        if full:
            self._open(sorted(full))
        return bool(arrived or full)

    def deadlock(self, lane: int, place: Place | None) -> KernelFault:
        if self._is_queued[lane]:
            message = (
                f"deadlock: this thread waits at barrier {self._ids[lane]}, and the rest of its warp does not come"
            )
            hint = "A named barrier counts whole warps. Move it out of any branch that divides a warp."
        else:
            arrivals = WARP * len(self._generations[self._key(lane)].warps)
            message = (
                f"deadlock: barrier {self._ids[lane]} expects {self._counts[lane]} threads, and {arrivals} have arrived"
            )
            hint = "The count must be the number of threads that sync or arrive at this barrier, producers included."
        return self._monitor.fault(BarrierDivergence, message, place, lane, hint)

    def _key(self, lanes: Array) -> Array:
        return lanes // self._batch.threads_per_block * BARRIER_COUNT + self._ids[lanes]

    def _admit(self, warp: Array, generation: _Generation) -> None:
        lane, place, count = int(warp[0]), self._places[warp[0]], int(self._counts[warp[0]])
        has_count = bool(self._has_count[lane])
        if not generation.warps:
            generation.count, generation.has_count, generation.place = count, has_count, place
        if len(set(self._ids[warp].tolist())) > 1:
            message = "the threads of this warp name different barriers"
            raise self._monitor.fault(BarrierDivergence, message, place, lane, "A named barrier counts whole warps.")
        if has_count != generation.has_count:
            given = f"a count of {count if has_count else generation.count}"
            here, there = (given, "no count") if has_count else ("no count", given)
            message = f"barrier {self._ids[lane]} has {here} here, and {there}{self._batch.on_line(generation.place)}"
            hint = (
                "Give both the same count, even if it is the whole block: a GPU stops with an illegal instruction. "
                "sync_threads() is barrier 0 with no count, so give any other meeting a barrier from 1 to 15."
            )
            raise self._monitor.fault(BarrierDivergence, message, place, lane, hint)
        if count != generation.count:
            where = self._batch.on_line(generation.place)
            message = f"barrier {self._ids[lane]} has a count of {count} here, and of {generation.count}{where}"
            hint = "Every warp that meets at a barrier must give the same count. Give each meeting its own barrier."
            raise self._monitor.fault(BarrierDivergence, message, place, lane, hint)
        # A warp that only arrives goes on, and its lanes may queue again before the barrier opens.
        generation.warps.append(warp[self._waits[warp]])

    def _lacks_only_exited(self, key: int, generation: _Generation) -> bool:
        """A barrier of the whole block does not wait for warps that have exited."""
        if generation.count != self._batch.warps_per_block * WARP:
            return False
        running = np.unique(np.flatnonzero(self._batch.is_alive[key // BARRIER_COUNT]) // WARP)
        return len(running) == sum(bool(warp.size) for warp in generation.warps)

    def _open(self, keys: list[int]) -> None:
        waiters = [np.concatenate(self._generations.pop(key).warps) for key in keys]
        for lanes in waiters:
            self.yes_votes[lanes], self.voters[lanes] = self._votes[lanes].sum(), len(lanes)
        self._monitor.publish("on_phase", self._first_channel + np.array(keys))
        if (lanes := np.sort(np.concatenate(waiters))).size:
            self.is_blocked[lanes] = False
            self._monitor.publish("on_acquire", SyncEvent(lanes, self._first_channel + self._key(lanes)))


class ClusterBarrier(Gate):
    """A thread first arrives and later waits. The barrier opens when each thread has arrived or exited."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._width = batch.threads_per_block * batch.blocks_per_cluster
        self._arrivals, self._waits = np.zeros((2, batch.lanes.size), np.int64)
        self._phases = np.zeros(batch.lanes.size // self._width, np.int64)
        self._first_channel = batch.new_channels(len(self._phases))

    def arrive(self, group: Group, place: Place | None, is_relaxed: bool) -> None:
        lanes = group.lanes.reshape(-1)
        self._require(self._arrivals[lanes] == self._waits[lanes], lanes, place, "arrives again before it has waited")
        self._arrivals[lanes] += 1
        self._monitor.publish("on_release", SyncEvent(lanes, self._first_channel + lanes // self._width, is_relaxed))

    def wait(self, group: Group, place: Place | None) -> None:
        lanes = group.lanes.reshape(-1)
        self._require(self._arrivals[lanes] > self._waits[lanes], lanes, place, "waits before it has arrived")
        self.is_blocked[lanes] = True

    def advance(self) -> bool:
        has_arrived = self._arrivals.reshape(-1, self._width) > self._phases[:, None]
        is_alive = self._batch.is_alive.reshape(-1, self._width)
        if (opening := np.flatnonzero((has_arrived | ~is_alive).all(1) & has_arrived.any(1))).size:
            self._phases[opening] += 1
            self._batch.has_passed_cluster_barrier = True
            self._monitor.publish("on_phase", self._first_channel + opening)
        if (lanes := np.flatnonzero(self.is_blocked & (self._waits < self._phases.repeat(self._width)))).size:
            self._waits[lanes], self.is_blocked[lanes] = self._arrivals[lanes], False
            self._monitor.publish("on_acquire", SyncEvent(lanes, self._first_channel + lanes // self._width))
        return bool(lanes.size)

    def deadlock(self, lane: int, place: Place | None) -> KernelFault:
        members = np.arange(self._width) + lane // self._width * self._width
        is_missing = self._batch.is_alive.reshape(-1)[members] & (self._arrivals[members] < self._arrivals[lane])
        block, thread = self._monitor.coordinates(int(members[is_missing][0]))
        message = (
            f"deadlock: the cluster's barrier expects {self._width} threads, and {is_missing.sum()} of them do not "
            f"arrive. The first is thread {thread} of block {block}"
        )
        hint = "Every thread of every block of the cluster must call cluster_sync(). Move it out of the branch."
        return self._monitor.fault(BarrierDivergence, message, place, lane, hint)

    def _require(self, is_right: Array, lanes: Array, place: Place | None, mistake: str) -> None:
        if not is_right.all():
            message, hint = f"this thread {mistake} at the cluster's barrier", "Arrive and wait in turn."
            raise self._monitor.fault(BarrierDivergence, message, place, int(lanes[~is_right][0]), hint)
