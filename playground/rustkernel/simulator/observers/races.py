"""Finds accesses that nothing orders, and reads of shared memory that nothing has written.

Two racing writes are a fault at once. A racy or unwritten read only taints its value: see `taints.py`. The tile
interpreter does not track taint, so in a tile kernel a racy read is a fault at once too.
"""

import math
from collections.abc import Callable

import numpy as np

from rustkernel.errors import KernelFault, KernelTimeout
from rustkernel.simulator import taints
from rustkernel.simulator.access_modes import PLAIN_WRITE, AccessKind
from rustkernel.simulator.events import (
    AccessEvent,
    BarrierEvent,
    BatchEvent,
    CompletionEvent,
    FenceEvent,
    LaunchEvent,
    Observer,
    ProxyFenceEvent,
    Restart,
    SyncEvent,
    Taints,
    WarpBarrierEvent,
)
from rustkernel.simulator.findings import ThreadAccess
from rustkernel.simulator.observers.happens_before import THREAD_MASK
from rustkernel.simulator.observers.in_flight import InFlight
from rustkernel.simulator.observers.lifetimes import Lifetimes
from rustkernel.simulator.observers.ordering import Ordering
from rustkernel.simulator.observers.replay import ReadHistory, Replay
from rustkernel.simulator.observers.shadow import ScalarAccess, Shadow, is_by_other_thread
from rustkernel.simulator.regions import Array, Region
from rustkernel.simulator.taints import Padding, Taint

# How long to wait for a write that races with a used read of unwritten memory. A loop on that value may never end.
_MOST_DEFERRED_STEPS = 5000


class RaceCheck(Observer):
    """Reports races and reads of unwritten shared memory to the launch's `Findings`.

    It restarts the launch when a write races with an earlier read: see `replay.py`.
    """

    def __init__(self) -> None:
        self._replay: Replay | None = None

    def watches(self, region: Region) -> bool:
        # Our own panic record and print log are not checked, but a restart must restore them.
        return region.writable and (region.is_user_memory or region.space == "global")

    def on_launch(self, event: LaunchEvent) -> None:
        if not event.attempt:
            self._replay = Replay(event.memory) if event.tracks_taint else None
        elif self._replay:
            self._replay.rewind()
        self._contested = self._replay.contested if self._replay else {}
        self._ordering = Ordering(event.threads_per_block, event.blocks_per_cluster, event.block_count)
        self._findings, self._has_clusters = event.findings, event.blocks_per_cluster > 1
        self._shadows: dict[Region, Shadow] = {}
        self._histories: dict[tuple[Region, AccessKind], ReadHistory] = {}
        self._steps = self._deferred_steps = 0

    def on_launch_end(self, fault: KernelFault | None) -> None:
        # A fault may be the result of a racy read, and the race is then the better explanation.
        if self._replay and self._replay.is_undecided and not isinstance(fault, KernelTimeout):
            raise Restart

    def on_batch(self, event: BatchEvent) -> None:
        self._ordering.begin_batch(event.blocks_before, len(event.blocks))
        self._lifetimes = Lifetimes(self._ordering, self._findings, len(event.blocks)) if self._has_clusters else None
        self._issue_stamps: dict[int, int] = {}
        """The stamp of each asynchronous access, by its ticket."""

    def on_batch_end(self) -> None:
        self._findings.report_deferred()
        if self._lifetimes:
            self._lifetimes.check()
        self._shadows = {region: shadow for region, shadow in self._shadows.items() if region.space != "shared"}
        self._histories = {key: history for key, history in self._histories.items() if key[0].space != "shared"}

    def on_step(self) -> None:
        self._steps += 1
        if self._replay:
            self._replay.limit_run(self._steps)
        if self._findings.deferred:
            self._deferred_steps += 1
            if not self._deferred_steps % _MOST_DEFERRED_STEPS:
                self._findings.report_deferred()

    def on_barrier(self, event: BarrierEvent) -> None:
        if self._findings.deferred and self._findings.deferred.block in event.blocks:
            self._findings.report_deferred()
        self._ordering.barrier(event.blocks)

    def on_warp_barrier(self, event: WarpBarrierEvent) -> None:
        self._ordering.warp_barrier(event.lanes, event.masks)

    def on_fence(self, event: FenceEvent) -> None:
        self._ordering.fence(event.lanes, event.scope)

    def on_proxy_fence(self, event: ProxyFenceEvent) -> None:
        self._ordering.proxy_fence(event)

    def on_release(self, event: SyncEvent) -> None:
        self._ordering.release(event)

    def on_phase(self, channels: Array) -> None:
        self._ordering.clocks.complete_phase(channels)

    def on_acquire(self, event: SyncEvent) -> None:
        self._ordering.acquire(event)

    def on_completion(self, event: CompletionEvent) -> None:
        access = event.access
        if (stamp := self._issue_stamps.get(access.ticket)) and (in_flight := self._shadows[access.region].in_flight):
            in_flight.complete(event, stamp)

    def on_access(self, event: AccessEvent) -> Taints | None:
        mode, region = event.mode, event.region
        if self._replay and region.space == "global" and mode.reads:
            self._replay.save(region)
        if not region.is_user_memory:
            return None
        if region not in self._shadows:
            self._shadows[region] = Shadow(region, self._ordering, self._contested.get(region.name, mode.size))
        shadow, is_struct = self._shadows[region], region.has_padding and region.space == "shared"
        shadow.shrink_cells(math.gcd(mode.size, region.element_size, region.lead) if is_struct else mode.size)
        if self._replay and region.name in self._contested:
            self._replay.contest(region, shadow.cell_size)
        if mode.engine:
            self._ordering.advance_time()
            stamp = self._issue_stamps[event.ticket] = self._ordering.stamp(event)
        elif mode.kind.scope != "none" and not mode.is_mbarrier:
            self._findings.has_read_atomic |= mode.is_atomic_read
            if mode.releases:
                self._ordering.advance_time()
            stamp = self._ordering.stamp(event)
            self._ordering.atomic(event)
        else:
            stamp = self._ordering.stamp(event)
        by_component = None
        for component in mode.components:
            if taint := self._check(shadow, ScalarAccess(event, component, stamp)):
                by_component = (by_component or {}) | {component: taint}
        # A copy's signal is complete when its data is, so only the data is recorded.
        if mode.engine and not mode.is_mbarrier:
            shadow.in_flight = shadow.in_flight or InFlight(region, self._ordering, mode.size)
            self._record_issue(shadow, shadow.in_flight, event, stamp)
        elif self._lifetimes and not mode.engine and region.space == "shared":
            self._lifetimes.record(event, stamp)
        return by_component

    def _record_issue(self, shadow: Shadow, in_flight: InFlight, event: AccessEvent, stamp: int) -> None:
        """Records an asynchronous access. Two of its lanes race if they write one place, unless they reduce."""
        if in_flight.record(event, stamp) and event.mode.kind == PLAIN_WRITE:
            for component in event.mode.components:
                access = ScalarAccess(event, component, stamp)
                cells, lanes = shadow.cells_and_lanes(access)
                others = in_flight.writers(cells * shadow.cell_size)
                racing = np.flatnonzero(others != lanes + stamp)
                self._report(shadow, access, cells, lanes, PLAIN_WRITE, others, racing, is_simultaneous=True)

    def _check_in_flight(
        self, shadow: Shadow, in_flight: InFlight, access: ScalarAccess, cells: Array, lanes: Array
    ) -> list[Taint]:
        """Checks an access against the asynchronous ones. Returns the taints of what a thread reads too early."""
        mode, read_taints = access.event.mode, []
        for other_kind, earlier, racing in in_flight.unfinished(
            mode.kind, cells * shadow.cell_size, lanes, shadow.horizon
        ):
            if mode.kind.writes or mode.engine:
                self._report(shadow, access, cells, lanes, other_kind, earlier, racing)
            else:
                read_taints.append(self._read_after_write(shadow, access, cells, lanes, earlier, racing))
        return read_taints

    def _require_proxy_fence(self, shadow: Shadow, access: ScalarAccess, cells: Array, lanes: Array) -> None:
        """Checks that a proxy fence lies between each ordinary store and an asynchronous read of what it stored."""
        if not (layer := shadow.layers.get(PLAIN_WRITE)):
            return
        stores = layer.slots[0].take(cells)
        is_stored = stores > (shadow.in_flight.writers(cells * shadow.cell_size) if shadow.in_flight else 0)
        if (stored := np.flatnonzero(is_stored)).size:
            is_fenced = self._ordering.clocks.may_be_proxy_fenced(stores[stored], lanes[stored], shadow.region.space)
            for first in stored[~is_fenced][:1]:
                pair = self._access_at(int(stores[first])), self._access_at(int(lanes[first]) + access.stamp)
                self._findings.report_missing_proxy_fence(shadow.region, int(shadow.offsets(cells[first])), *pair)

    def _check(self, shadow: Shadow, access: ScalarAccess) -> Taint | None:
        """Checks an access against the earlier ones, and records it. Returns the taint of what it reads."""
        mode, kind, horizon, region = access.event.mode, access.event.mode.kind, shadow.horizon, shadow.region
        conflicting = [
            (other_kind, layer)
            for other_kind, layer in shadow.layers.items()
            if layer.latest >= horizon and _may_race(kind, other_kind, region)
        ]
        may_race_itself = _may_race(kind, kind, region)
        is_contested_read = not kind.writes and not mode.engine and region.name in self._contested
        is_shared_write, needs_proxy_fence = (
            kind.writes and region.space == "shared",
            mode.is_in_async_proxy and not kind.writes,
        )
        in_flight = shadow.in_flight if shadow.in_flight and shadow.in_flight.may_race(kind) else None
        if conflicting or may_race_itself or is_contested_read or is_shared_write or in_flight or needs_proxy_fence:
            cells, lanes = shadow.cells_and_lanes(access)
        # Most outputs are written once and in order, and then no earlier write needs to be looked up.
        is_first_write = (
            kind == PLAIN_WRITE
            and region.space != "shared"
            and not mode.engine
            and shadow.record_if_first_write(access, cells, lanes)
        )
        read_taints = self._check_in_flight(shadow, in_flight, access, cells, lanes) if in_flight else []
        racy_reads: list[Array] = []
        for other_kind, layer in conflicting:
            if is_first_write and other_kind == PLAIN_WRITE:
                continue
            shadow.flush(layer)
            for earlier in (slot.take(cells) for slot in layer.slots):
                if not (racing := self._racing(access, lanes, other_kind, earlier)).size:
                    continue
                if self._replay is None or (other_kind.writes and (kind.writes or mode.engine)):
                    self._report(shadow, access, cells, lanes, other_kind, earlier, racing)
                elif kind.writes:
                    self._find_earlier_reads(self._replay, shadow, access, cells[racing], lanes[racing], other_kind)
                else:
                    read_taints.append(self._read_after_write(shadow, access, cells, lanes, earlier, racing))
                    racy_reads.append(racing)
        if is_contested_read and self._replay:
            read_taints += self._read_before_write(self._replay, shadow, access, cells, lanes, racy_reads)
        if mode.is_atomic_read or not kind.writes:
            for positions, padding in shadow.unwritten(access):
                read_taints.append(self._unwritten_read(shadow, access, positions, padding))
        if is_shared_write:
            shadow.mark_written(cells)
        if mode.engine:
            if needs_proxy_fence:
                self._require_proxy_fence(shadow, access, cells, lanes)
        elif not may_race_itself:
            shadow.record_later(access)
        elif not is_first_write and (recorded := shadow.record(access, cells, lanes)) is not None:
            racing = self._racing(access, lanes, kind, recorded, is_simultaneous=True)
            self._report(shadow, access, cells, lanes, kind, recorded, racing, is_simultaneous=True)
        if mode.is_scatter and (differs := _values_differ(shadow, access, cells, is_simultaneous=True)).any():
            write = ThreadAccess(mode, access.event.place, self._ordering.first_thread + int(lanes[differs.argmax()]))
            self._findings.report_race(region, int(cells[differs.argmax()]) * shadow.cell_size, write, write)
        return taints.union(read_taints) if read_taints else None

    def _racing(
        self, access: ScalarAccess, lanes: Array, other_kind: AccessKind, others: Array, is_simultaneous: bool = False
    ) -> Array:
        """Returns each position `i` at which `lanes[i]` races with the access whose stamp is `others[i]`.

        The other accesses are earlier ones, or with `is_simultaneous` those of other lanes of the same instruction.
        """
        ordering, stamps = self._ordering, lanes + access.stamp
        racing = np.flatnonzero(is_by_other_thread(others, stamps))
        if racing.size and "none" not in (access.event.mode.kind.scope, other_kind.scope):
            blocks = [(side[racing] & THREAD_MASK) // ordering.threads_per_cluster for side in (others, stamps)]
            racing = racing[blocks[0] != blocks[1]]
        if racing.size and not is_simultaneous:
            racing = racing[~ordering.precedes(others[racing], lanes[racing])]
        return racing

    def _report(
        self,
        shadow: Shadow,
        access: ScalarAccess,
        cells: Array,
        lanes: Array,
        other_kind: AccessKind,
        others: Array,
        racing: Array,
        is_simultaneous: bool = False,
    ) -> None:
        """Reports one of the races that `_racing` found, preferring one that can change the result."""
        if not racing.size:
            return
        # Memory does not yet hold what a copy in flight will store.
        is_comparable = is_simultaneous or not (
            access.event.mode.engine or self._access_at(int(others[racing[0]])).mode.engine
        )
        are_stores = is_comparable and access.event.mode.kind == other_kind == PLAIN_WRITE
        harmful = racing[_values_differ(shadow, access, cells, is_simultaneous)[racing]] if are_stores else racing
        chosen = (harmful if harmful.size else racing)[:1]
        other, own = self._access_at(others[chosen].item()), self._access_at(lanes[chosen].item() + access.stamp)
        first, second = (own, other) if is_simultaneous else (other, own)
        lacks_acquire = not is_simultaneous and bool(self._ordering.lacks_acquire(others[chosen], lanes[chosen])[0])
        offset = shadow.offsets(cells[chosen]).item()
        self._findings.report_race(shadow.region, offset, first, second, not harmful.size, lacks_acquire)

    def _read_after_write(
        self, shadow: Shadow, access: ScalarAccess, cells: Array, lanes: Array, earlier: Array, racing: Array
    ) -> Taint:
        """Returns the taint of reads that race with earlier writes."""
        writes, reads, region = earlier[racing], lanes[racing] + access.stamp, shadow.region
        lacks_acquire, offsets = self._ordering.lacks_acquire(writes, lanes[racing]), shadow.offsets(cells[racing])

        def report(index: int, use: str) -> None:
            pair = self._access_at(int(writes[index])), self._access_at(int(reads[index]))
            self._findings.report_race(region, int(offsets[index]), *pair, lacks_acquire=bool(lacks_acquire[index]))

        return self._taint(shadow, access, racing, offsets, report)

    def _read_before_write(
        self, replay: Replay, shadow: Shadow, access: ScalarAccess, cells: Array, lanes: Array, racy: list[Array]
    ) -> list[Taint]:
        """Taints the reads of a contested array that an earlier run found to be racy, and remembers the others.

        `racy` holds the positions that are already tainted.
        """
        stamps, region, read_taints = lanes + access.stamp, shadow.region, []
        if late_writes := replay.late_writes(region, cells, stamps):
            racing, writes, lacks_acquire = late_writes
            reads, offsets = stamps[racing], shadow.offsets(cells[racing])

            def report(index: int, use: str) -> None:
                pair = self._access_at(int(reads[index])), replay.write_at(int(writes[index]))
                self._findings.report_race(region, int(offsets[index]), *pair, lacks_acquire=bool(lacks_acquire[index]))

            read_taints, racy = [self._taint(shadow, access, racing, offsets, report)], [*racy, racing]
        if racy:
            cells, stamps = (np.delete(column, np.concatenate(racy)) for column in (cells, stamps))
        if cells.size:
            history = self._histories.setdefault((region, access.event.mode.kind), ReadHistory())
            history.add(cells, stamps, shadow.horizon)
        return read_taints

    def _find_earlier_reads(
        self, replay: Replay, shadow: Shadow, access: ScalarAccess, cells: Array, lanes: Array, kind: AccessKind
    ) -> None:
        """For writes that race with some earlier read of this kind, notes all such reads for the next run."""
        event, region = access.event, shadow.region
        replay.contest(region, shadow.cell_size)
        if not (history := self._histories.get((region, kind))):
            return
        # Of the many lanes that may write one cell, no read is ordered before both the first and the last.
        first, last = (np.unique(ordered, return_index=True)[1] for ordered in (cells, cells[::-1]))
        chosen = np.union1d(first, len(cells) - 1 - last)
        cells, lanes = cells[chosen], lanes[chosen]

        def find_racing(reads: Array, writers: Array) -> Array:
            return self._racing(access, lanes[writers], kind, reads)

        for reads, writers in history.pop_racing(cells, find_racing):
            lacks_acquire, writes = self._ordering.lacks_acquire(reads, lanes[writers]), lanes[writers] + access.stamp
            replay.note_races(region, cells[writers], reads, writes, lacks_acquire, (event.mode, event.place))

    def _unwritten_read(self, shadow: Shadow, access: ScalarAccess, positions: Array, padding: Padding) -> Taint:
        """Returns the taint of reads of cells that nothing has written."""
        cells, lanes = (column[positions] for column in shadow.cells_and_lanes(access))
        offsets, stamp, region = shadow.offsets(cells), access.stamp, shadow.region

        def report(index: int, use: str) -> None:
            lane = int(lanes[index])
            read, block = self._access_at(stamp + lane), lane // self._ordering.threads_per_block
            self._findings.defer_unwritten_read(region, int(offsets[index]), read, use, block)

        return self._taint(shadow, access, positions, offsets, report, padding)

    def _taint(
        self,
        shadow: Shadow,
        access: ScalarAccess,
        positions: Array,
        offsets: Array,
        report: Callable[[int, str], None],
        padding: Padding = Padding.NO,
    ) -> Taint:
        """Taints the bits of an access's cells at `positions`. The first position is the best one to report."""
        origin, count = self._findings.new_origin(report, shadow.region, offsets, padding), access.event.lanes.size
        rows, cells_in_value = np.divmod(positions, access.event.mode.size // shadow.cell_size)
        bits, causes, cell_bits = np.zeros(count, np.uint64), np.full(count, taints.NO_CAUSE), 8 * shadow.cell_size
        np.bitwise_or.at(bits, rows, taints.ones(cell_bits) << (cell_bits * cells_in_value).astype(np.uint64))
        np.minimum.at(causes, rows, origin.causes(np.arange(len(rows))))
        return Taint(bits, causes, {origin.number: origin})

    def _access_at(self, stamp: int) -> ThreadAccess:
        return ThreadAccess(*self._ordering.site(stamp), stamp & THREAD_MASK)


def _may_race(a: AccessKind, b: AccessKind, region: Region) -> bool:
    scopes = (a.scope, b.scope)
    return (a.writes or b.writes) and ("none" in scopes or ("block" in scopes and region.space != "shared"))


def _values_differ(shadow: Shadow, access: ScalarAccess, cells: Array, is_simultaneous: bool) -> Array:
    """Returns whether a store gives each cell other bits than the store that it races with.

    That is the earlier store, or with `is_simultaneous` the last lane of this store that writes the same cell.
    """
    event, bits = access.event, np.dtype(f"u{shadow.cell_size}")
    values = np.ascontiguousarray(np.broadcast_to(event.values[access.component], event.lanes.shape))
    values = values.reshape(-1).view(bits)
    if not is_simultaneous:
        return shadow.region.view(bits).take(cells) != values
    _, cell_numbers = np.unique(cells, return_inverse=True)
    last_values = np.empty_like(values)
    last_values[cell_numbers] = values
    return last_values[cell_numbers] != values
