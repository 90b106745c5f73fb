"""Explains the waits on mbarriers that went wrong: those that can never end, and those that ended a phase too soon."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rustkernel.errors import BarrierDivergence, KernelFault, MemoryFault, Place
from rustkernel.simulator.ptx.asynchronous.mbarriers import BYTES_HINT, FailedWait, Mbarrier, Mbarriers
from rustkernel.simulator.ptx.batch import Batch

_COUNT_HINT = (
    "The count of `mbarrier_init` must be the number of arrivals in each phase. Check that each thread arrives."
)
_PHASE_HINT = (
    "Check the parity: use number n of a barrier, from 0, waits with `n & 1`. A producer's first wait for an empty "
    "stage must be skipped, or use parity 1. If it is right, an arrival is missing, or the count is too low."
)
_NOINC_HINT = (
    "`cp_async_mbarrier_arrive` holds a phase open until the copies end, but does not count as an arrival. Use its "
    f"`_noinc` form, or arrive as well. {_PHASE_HINT}"
)
_AT_A_BARRIER = "at a barrier"
_BARRIER_HINT = "sync_threads() waits for the producer too, so consumers need a named barrier to wait for each other."


class _Stuck(NamedTuple):
    barrier: Mbarrier
    lane: int
    parity: int
    place: Place | None

    @property
    def suspicion(self) -> tuple[bool, bool]:
        """A barrier that has had part of what it needs is more likely the cause than one that has had nothing."""
        barrier = self.barrier
        return barrier.expected_bytes != barrier.arrived_bytes, barrier.pending != barrier.count


def has_clear_cause(failed_waits: Sequence[FailedWait]) -> bool:
    """Whether a barrier has a wrong byte count, which explains a deadlock better than any other wait does."""
    return any(stuck.suspicion[0] for stuck in _stuck(failed_waits))


def explain(
    batch: Batch, failed_waits: Sequence[FailedWait], at_barriers: Sequence[tuple[int, Place | None]]
) -> KernelFault:
    """`at_barriers` has a lane and a place for each group that waits at something other than an mbarrier."""
    waits = _stuck(failed_waits)
    stuck = max(waits, key=lambda wait: wait.suspicion)
    barrier, arrivals = stuck.barrier, stuck.barrier.count - stuck.barrier.pending
    message = (
        f"deadlock: this thread waits for phase {barrier.phase} of {barrier.label}, with parity {stuck.parity}, which "
        f"has had {arrivals} of the {barrier.count} arrivals that it expects{batch.on_line(barrier.init_place)}"
    )
    hint = _COUNT_HINT if arrivals else _NOINC_HINT if barrier.has_uncounted_arrivals else _PHASE_HINT
    if barrier.expected_bytes != barrier.arrived_bytes:
        source = f" from the copy{batch.on_line(barrier.copy_place)}" if barrier.arrived_bytes else ""
        message += (
            f". It expects {barrier.expected_bytes:,} bytes{batch.on_line(barrier.expect_place)}, and "
            f"{barrier.arrived_bytes:,} have arrived{source}"
        )
        hint = BYTES_HINT
    cluster_lanes = batch.threads_per_block * batch.blocks_per_cluster
    others = [(each.lane, each.place, f"for {each.barrier.label}") for each in waits if each.place != stuck.place]
    others += [(*waiter, _AT_A_BARRIER) for waiter in at_barriers]
    # A producer and its consumers may wait on the same line, in a helper function.
    others += [(each.lane, None, f"for {each.barrier.label}") for each in waits if each.barrier.label != barrier.label]
    for lane, place, what in others:
        if lane // cluster_lanes == stuck.lane // cluster_lanes:
            block, thread = batch.monitor.coordinates(lane)
            message += f". Meanwhile thread {thread} of block {block} waits {what}{batch.on_line(place)}"
            if what == _AT_A_BARRIER and hint == _PHASE_HINT:
                hint = f"{_BARRIER_HINT} {hint}"
            break
    return batch.monitor.fault(BarrierDivergence, message, stuck.place, stuck.lane, hint)


def check_all_copies_were_awaited(batch: Batch) -> None:
    """A wait with a stale parity need not race or deadlock, but it leaves the last copies with no thread waiting."""
    barriers, monitor = batch.unit(Mbarriers).by_address.values(), batch.monitor
    unawaited = [barrier for barrier in barriers if barrier.copy_phase >= barrier.last_wait[1]]
    for barrier in unawaited:
        if barrier.repeated_wait:
            lane, phases, place = barrier.repeated_wait
            message = (
                f"wrong phase: this thread passes phase {phases - 1} of {barrier.label} twice, and no thread waits for "
                f"the copy{batch.on_line(barrier.copy_place)} in phase {barrier.copy_phase}"
            )
            hint = "Flip the parity on each trip round the stages: use number n of a barrier waits with `n & 1`."
            monitor.findings.report(monitor.fault(BarrierDivergence, message, place, lane, hint))
            return
    for barrier in unawaited[:1]:
        message = (
            f"no thread waits for this copy, in phase {barrier.copy_phase} of {barrier.label}, before its block exits"
        )
        hint = "The copy may land in another block's memory. Wait for it, or do not fetch past the last tile."
        monitor.findings.warn(monitor.fault(MemoryFault, message, barrier.copy_place, barrier.copy_lane, hint))


def _stuck(failed_waits: Sequence[FailedWait]) -> list[_Stuck]:
    """Returns the first lane that waits for each barrier at each instruction."""
    return [
        _Stuck(selection.barriers[number], int(selection.lanes[first]), int(parities[first]), selection.place)
        for selection, parities in failed_waits
        for number, first in zip(*np.unique(selection.numbers, return_index=True), strict=True)
    ]
