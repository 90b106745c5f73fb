"""The state of the mbarriers of a batch.

A phase of an mbarrier completes when it has had all its arrivals, and its copies have brought all the bytes that it was
told to expect. The state is kept here, and not in the object's eight bytes, whose encoding the ISA leaves open.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rustkernel.errors import BarrierDivergence, Place
from rustkernel.simulator.events import SyncEvent
from rustkernel.simulator.ptx.batch import Batch
from rustkernel.simulator.regions import Array, Region

MOST_COUNT = 2**20 - 1
"""The largest arrival count, and the most bytes that may be outstanding."""

BYTES_HINT = (
    "The byte count of `expect_tx` must be the total of all the copies that signal the barrier in one phase. A TMA "
    "copy always counts its whole box, in bytes, and a multicast counts in every block that it reaches."
)


@dataclass(eq=False)
class Mbarrier:
    """One mbarrier object. The counts and places describe its current phase."""

    label: str
    block: int
    channel: int
    count: int
    """The arrivals that each phase needs."""
    init_place: Place | None
    pending: int
    phase: int = 0
    """The number of phases that have completed."""
    expected_bytes: int = 0
    arrived_bytes: int = 0
    incoming_bytes: int = 0
    """The bytes of the copies that are in flight."""
    expect_place: Place | None = None
    arrive_place: Place | None = None
    copy_place: Place | None = None
    copy_lane: int = 0
    copy_phase: int = -1
    """The phase in which the latest copy was issued."""
    last_wait: tuple[int, int, Place | None] = -1, 0, None
    """The first lane of the latest successful wait, the number of phases that it saw complete, and its place."""
    repeated_wait: tuple[int, int, Place | None] | None = None
    """A wait that a lane has passed twice with no phase in between."""
    has_uncounted_arrivals: bool = False
    """Whether `cp.async.mbarrier.arrive` has been used on it without `noinc`."""


class Selection(NamedTuple):
    """The mbarriers that some lanes name."""

    barriers: list[Mbarrier]
    numbers: Array
    """For each lane, the index of its mbarrier in `barriers`."""
    lanes: Array
    place: Place | None

    def each(self, field: str) -> Array:
        """Returns a field of each lane's mbarrier."""
        return np.array([getattr(barrier, field) for barrier in self.barriers], np.int64)[self.numbers]

    def totals(self, values: Array) -> list[tuple[Mbarrier, int]]:
        """Returns each mbarrier that a lane names, with the sum of its lanes' values."""
        sums = np.bincount(self.numbers, values)
        return [(self.barriers[number], int(sums[number])) for number in np.flatnonzero(np.bincount(self.numbers))]

    def firsts(self) -> list[tuple[Mbarrier, int]]:
        """Returns each mbarrier that a lane names, with the first such lane."""
        numbers, firsts = np.unique(self.numbers, return_index=True)
        return [(self.barriers[number], int(lane)) for number, lane in zip(numbers, self.lanes[firsts], strict=True)]

    def take(self, chosen: Array) -> "Selection":
        return self._replace(numbers=self.numbers[chosen], lanes=self.lanes[chosen])


class FailedWait(NamedTuple):
    """Some lanes that have tested for the end of a phase in vain."""

    selection: Selection
    parities: Array


class Mbarriers:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._monitor = batch, batch.monitor
        self.by_address: dict[tuple[Region, int], Mbarrier] = {}
        """The valid mbarriers, by region and by offset from the start of the region's first copy."""
        self.in_flight: list[Callable[[], None]] = []
        """For each operation that will signal an mbarrier, a function that finishes it."""
        self.failed_waits: list[FailedWait] = []
        """The tests that have failed since the scheduler last woke the polling threads."""
        self.version = 0
        """A counter that goes up whenever an mbarrier changes."""

    def expect(self, selection: Selection, byte_counts: Array) -> None:
        for barrier, total in selection.totals(byte_counts):
            barrier.expected_bytes, barrier.expect_place = barrier.expected_bytes + total, selection.place
        self._changed()

    def deliver(self, selection: Selection, byte_counts: Array) -> None:
        """Counts bytes that have arrived, which may complete a phase."""
        totals = selection.totals(byte_counts)
        for barrier, total in totals:
            barrier.arrived_bytes += total
        self._complete_phases([barrier for barrier, _ in totals])

    def arrive(
        self, selection: Selection, counts: Array, byte_counts: Array | None, drops: bool, is_relaxed: bool
    ) -> Array:
        """Makes the lanes arrive in turn, each after expecting its bytes. Returns the phase in which each arrived."""
        phases, waiting = np.zeros(len(counts), np.int64), np.argsort(selection.numbers, kind="stable")
        while waiting.size:
            queue, totals = selection.take(waiting), counts[waiting].cumsum()
            starts: Array = np.searchsorted(queue.numbers, queue.numbers)
            fits = totals - (totals - counts[waiting])[starts] <= queue.each("pending")
            if not fits[starts].all():
                raise self._excess_arrival(queue.take(starts[~fits[starts]]))
            chosen, waiting = np.sort(waiting[fits]), waiting[~fits]
            arriving = selection.take(chosen)
            phases[chosen] = arriving.each("phase")
            if byte_counts is not None:
                self.expect(arriving, byte_counts[chosen])
            self._monitor.publish("on_release", SyncEvent(arriving.lanes, arriving.each("channel"), is_relaxed))
            arrivals = arriving.totals(counts[chosen])
            for barrier, total in arrivals:
                barrier.pending, barrier.arrive_place = barrier.pending - total, selection.place
                barrier.count -= total * drops
            self._complete_phases([barrier for barrier, _ in arrivals])
        return phases

    def test(self, selection: Selection, parities: Array, is_relaxed: bool) -> Array:
        """Returns whether the latest phase of each lane's parity has completed. A lane that sees this acquires it."""
        is_complete = selection.each("phase") & 1 != parities
        if is_complete.any():
            passing = selection.take(is_complete)
            for barrier, lane in passing.firsts():
                if barrier.last_wait == (wait := (lane, barrier.phase, selection.place)):
                    barrier.repeated_wait = wait
                barrier.last_wait = wait
            self._monitor.publish("on_acquire", SyncEvent(passing.lanes, passing.each("channel"), is_relaxed))
        if not is_complete.all():
            self.failed_waits.append(FailedWait(selection.take(~is_complete), parities[~is_complete]))
            # Copies end as late as they can, which is when a thread has waited in vain.
            self.finish_operations()
        return is_complete

    def finish_operations(self) -> None:
        operations, self.in_flight = self.in_flight, []
        for finish in operations:
            finish()

    def _complete_phases(self, candidates: Sequence[Mbarrier]) -> None:
        self._changed()
        complete = [each for each in candidates if not each.pending and each.expected_bytes == each.arrived_bytes]
        for barrier in complete:
            if barrier.incoming_bytes:
                self._report_early_completion(barrier)
            barrier.phase, barrier.pending = barrier.phase + 1, barrier.count
            barrier.expected_bytes = barrier.arrived_bytes = 0
            barrier.expect_place = barrier.arrive_place = None
        if complete:
            self._monitor.publish("on_phase", np.array([barrier.channel for barrier in complete]))

    def _changed(self) -> None:
        self.version += 1
        self._batch.changes += 1

    def _report_early_completion(self, barrier: Mbarrier) -> None:
        total, where = barrier.arrived_bytes + barrier.incoming_bytes, self._batch.on_line(barrier.expect_place)
        message = (
            f"wrong byte count: {barrier.label} expects {barrier.expected_bytes:,} bytes{where}, and its copies bring "
            f"{total:,}. So its phase completes before this copy does, and the next phase deadlocks"
        )
        fault = self._monitor.fault(BarrierDivergence, message, barrier.copy_place, barrier.copy_lane, BYTES_HINT)
        self._monitor.findings.report(fault)

    def _excess_arrival(self, selection: Selection) -> Exception:
        barrier = selection.barriers[selection.numbers[0]]
        message = (
            f"too many arrivals at {barrier.label}: its count{self._batch.on_line(barrier.init_place)} is "
            f"{barrier.count}, and this phase has had {barrier.count - barrier.pending} already"
        )
        hint = (
            "The count must be the number of threads that arrive in each phase, and `expect_tx` with `arrive` is an "
            "arrival too. Let one thread do it, and wait for the phase to complete before arriving again."
        )
        return self._monitor.fault(BarrierDivergence, message, selection.place, int(selection.lanes[0]), hint)
