"""The asynchronous accesses that are in flight.

A copy reads its source when it is issued, and writes its destination as late as it can: at the wait for its group, or
when a thread has waited in vain for an mbarrier. The observers see each access at both ends of its flight.
"""

import collections
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rustkernel.errors import MemoryFault
from rustkernel.simulator import atomics, taints
from rustkernel.simulator.events import CompletionEvent, SyncEvent, Taints
from rustkernel.simulator.grid import WARPGROUP
from rustkernel.simulator.ptx.asynchronous.mbarriers import Mbarriers, Selection
from rustkernel.simulator.ptx.asynchronous.spans import Span
from rustkernel.simulator.ptx.batch import Batch
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.regions import Array


class Reduction(NamedTuple):
    """How a copy combines its values with those of its destination."""

    update: str | atomics.Update
    dtype: np.dtype[np.generic]


@dataclass(eq=False)
class Access:
    """One side of a copy, in one region."""

    span: Span
    values: Array = None
    """What a write will store, with a row for each unit."""
    reduction: Reduction | None = None


@dataclass(eq=False)
class _Grouped:
    """An access that ends at the wait for its group."""

    access: Access
    groups: Array
    """For each unit, the number of groups that its lane had committed before it."""
    is_pending: Array


class Transfers:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._monitor = batch, batch.monitor
        self._tickets = itertools.count(1)
        self._queues: dict[tuple[str, bool], list[_Grouped]] = collections.defaultdict(list)
        """By engine and by whether they write, the accesses that some lane has yet to wait for."""
        self._committed: dict[str, Array] = collections.defaultdict(lambda: np.zeros(batch.lanes.size, np.int64))
        """By engine, the number of groups that each lane has committed."""

    def add_to_group(self, accesses: Sequence[Access]) -> None:
        """Issues accesses, as a part of the group that each lane will commit next."""
        for access in accesses:
            _use_at_once(access, self.issue_in_group(access))

    def issue_in_group(self, access: Access) -> Taints | None:
        """Like `add_to_group`, for a caller that tracks the taint of the values that are read."""
        mode, lanes = access.span.event.mode, access.span.event.lanes
        entry = _Grouped(access, self._committed[mode.engine][lanes], np.ones(len(lanes), bool))
        self._queues[mode.engine, mode.kind.writes].append(entry)
        return self._issue(access)

    def commit(self, engine: str, group: Group) -> None:
        self._committed[engine][group.lanes] += 1
        if engine == "wgmma":
            # A wgmma cannot end until all its threads have issued it, and so have done what came before.
            lanes = group.lanes.reshape(-1)
            self._monitor.publish("on_release", SyncEvent(lanes, self._warpgroup_channels(lanes)))

    def wait(self, engine: str, group: Group, most_pending: int, only_reads: bool = False) -> None:
        """Completes all but the latest `most_pending` groups of each lane."""
        limits = np.zeros(self._batch.lanes.size, np.int64)
        limits[group.lanes] = self._committed[engine][group.lanes] - most_pending
        for writes in (False,) if only_reads else (False, True):
            queue = self._queues[engine, writes]
            for entry in queue:
                self._complete_units(entry, entry.groups < limits[entry.access.span.event.lanes])
            _prune(queue)
        if engine == "wgmma":
            # Any one thread of a warpgroup may release a stage, with no barrier after its wait.
            lanes = group.lanes.reshape(-1)
            self._monitor.publish("on_phase", self._warpgroup_channels(lanes[::WARPGROUP]))
            self._monitor.publish("on_acquire", SyncEvent(lanes, self._warpgroup_channels(lanes)))

    def signal(self, accesses: Sequence[tuple[Access, Array]], selection: Selection, sizes: Array) -> None:
        """Issues accesses that report their bytes to mbarriers.

        Each access comes with, for each of its units, the position in `selection` and `sizes` of the unit's copy.
        """
        for access, _ in accesses:
            _use_at_once(access, self._issue(access))
        mbarriers, totals, channels = self._batch.unit(Mbarriers), selection.totals(sizes), selection.each("channel")
        for (barrier, total), (_, lane) in zip(totals, selection.firsts(), strict=True):
            barrier.incoming_bytes += total
            barrier.copy_place, barrier.copy_lane, barrier.copy_phase = selection.place, lane, barrier.phase

        def finish() -> None:
            self._require_running(selection)
            for access, copies in accesses:
                self._complete(access, slice(None), channels[copies])
            for barrier, total in totals:
                barrier.incoming_bytes -= total
            mbarriers.deliver(selection, sizes)

        mbarriers.in_flight.append(finish)

    def arrive_later(self, selection: Selection) -> None:
        """Makes each lane arrive at its mbarrier when all the `cp.async` copies that it has issued are complete."""
        mbarriers, queues = self._batch.unit(Mbarriers), [self._queues["cp.async", writes] for writes in (False, True)]
        entries = list(itertools.chain(*queues))

        def finish() -> None:
            is_arriving = np.zeros(self._batch.lanes.size, bool)
            is_arriving[selection.lanes] = True
            for entry in entries:
                self._complete_units(entry, is_arriving[entry.access.span.event.lanes])
            for queue in queues:
                _prune(queue)
            mbarriers.arrive(selection, np.ones(len(selection.lanes), np.int64), None, drops=False, is_relaxed=False)

        mbarriers.in_flight.append(finish)

    def drain(self) -> None:
        """Makes the writes for which no thread has waited. Nothing is ordered after them, so no observer is told."""
        self._batch.unit(Mbarriers).finish_operations()
        for entry in itertools.chain(*self._queues.values()):
            self._store(entry.access, entry.is_pending)

    def _issue(self, access: Access) -> Taints | None:
        event = access.span.event
        event.ticket, event.values = next(self._tickets), () if access.values is None else list(access.values.T)
        return self._monitor.publish_access(event) if self._monitor.is_watched(event.region) else None

    def _complete_units(self, entry: _Grouped, is_due: Array) -> None:
        if (is_due := is_due & entry.is_pending).any():
            entry.is_pending &= ~is_due
            event, units = entry.access.span.event, slice(None) if is_due.all() else is_due
            channels = self._warpgroup_channels(event.lanes[units]) if event.mode.engine == "wgmma" else None
            self._complete(entry.access, units, channels)

    def _warpgroup_channels(self, lanes: Array) -> Array:
        return self._first_channel + (lanes - lanes % self._batch.threads_per_block % WARPGROUP) // 32

    @functools.cached_property
    def _first_channel(self) -> int:
        return self._batch.new_channels(self._batch.lanes.size // 32 + 1)

    def _complete(self, access: Access, units: Array | slice, channels: Array | None) -> None:
        self._store(access, units)
        self._monitor.publish("on_completion", CompletionEvent(access.span.event, units, channels))

    def _store(self, access: Access, units: Array | slice) -> None:
        if access.values is None:
            return
        self._batch.changes += 1
        data, index, values = access.span.data, access.span.index[units], access.values[units]
        if access.reduction:
            update, dtype = access.reduction
            atomics.apply(update, data.view(dtype), index.reshape(-1), values.reshape(-1).view(dtype))
        else:
            data[index] = values

    def _require_running(self, selection: Selection) -> None:
        batch, owners = self._batch, selection.each("block")
        is_lost = (owners != selection.lanes // batch.threads_per_block) & batch.has_exited(owners)
        if is_lost.any():
            owner, lane = owners[is_lost][0], int(selection.lanes[is_lost][0])
            message = f"block {batch.block_index(owner)} exits while this copy is still writing to its shared memory"
            hint = "A block's shared memory ends with the block. Let that block wait for the copy's mbarrier first."
            raise self._monitor.fault(MemoryFault, message, selection.place, lane, hint)


def _prune(queue: list[_Grouped]) -> None:
    queue[:] = [entry for entry in queue if entry.is_pending.any()]


def _use_at_once(access: Access, read_taints: Taints | None) -> None:
    """A copy stores what it reads, so a tainted value is a fault at once."""
    if read_taints and (taint := taints.union(read_taints.values())):
        taint.report(f"The value is read by {access.span.event.mode.agent}.")
