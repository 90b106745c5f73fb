"""Decides whether a batch in which no thread can run has deadlocked, and which wait is the most likely cause."""

from collections.abc import Sequence

import numpy as np

from rustkernel.errors import KernelFault
from rustkernel.simulator.ptx.asynchronous import deadlocks
from rustkernel.simulator.ptx.asynchronous.mbarriers import Mbarriers
from rustkernel.simulator.ptx.asynchronous.waits import Waits
from rustkernel.simulator.ptx.batch import Batch
from rustkernel.simulator.ptx.collectives import Collectives
from rustkernel.simulator.ptx.flow import BasicBlock
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.matrix.convergence import Convergence

# A loop that counts its failed waits may mean to give up, so it gets this many tries once nothing else can run.
MOST_FUTILE_WAITS = 2000

Polling = Sequence[tuple[Group, BasicBlock]]
"""The groups that may be spinning, each with the header of its loop."""


class Stalls:
    def __init__(self, batch: Batch, collectives: Collectives, convergence: Convergence, waits: Waits) -> None:
        self._batch, self._collectives, self._convergence, self._waits = batch, collectives, convergence, waits
        self._mbarriers = batch.unit(Mbarriers)
        self._last_polling_state: object = None
        self._futile_waits = self._last_mbarrier_version = 0

    def note_progress(self) -> None:
        self._futile_waits = 0

    def require_no_deadlock(self, polling: Polling) -> None:
        """Raises if some threads wait, and no thread that is still polling can get any further."""
        has_failed_waits = bool(polling and self._mbarriers.failed_waits)
        is_waiting = self._collectives.waiting or self._convergence.waiting or self._waits.blocked or has_failed_waits
        if is_waiting and (not polling or self._is_livelocked(polling) or self._has_waited_too_long(polling)):
            raise self._deadlock(bool(polling))

    def _deadlock(self, is_polling: bool) -> KernelFault:
        waits, failed_waits = self._waits, self._mbarriers.failed_waits if is_polling else []
        if self._convergence.is_hopeless():
            return self._convergence.deadlock()
        # A thread at an mbarrier waits for something in particular, and the others most likely wait for that thread.
        if failed_waits and (deadlocks.has_clear_cause(failed_waits) or not waits.is_within_a_block):
            at_barriers = [(group, block) for group, block, _ in waits.blocked]
            for counter, groups in self._collectives.waiting.items():
                at_barriers += [(group, group.frame.code.blocks[counter[-1]]) for group in groups]
            others = [(group.lanes.item(0), group.place(block.end)) for group, block in at_barriers]
            return deadlocks.explain(self._batch, failed_waits, others)
        if waits.is_within_a_block or (waits.blocked and not self._convergence.waiting):
            return waits.deadlock()
        if self._convergence.waiting:
            return self._convergence.deadlock()
        if not is_polling:
            return self._collectives.deadlock("wait somewhere else", "Let all the threads wait at the same place.")
        hint = "They wait for something that comes after the barrier. Do it before, or move the barrier."
        return self._collectives.deadlock("spin on memory that no running thread will change", hint)

    def _is_livelocked(self, polling: Polling) -> bool:
        """Whether the polling threads and memory are exactly as they were one iteration ago."""
        states = [
            (block, group.lanes.tobytes(), [group.registers[name].tobytes() for name in block.live])
            for group, block in polling
        ]
        previous, self._last_polling_state = self._last_polling_state, (self._batch.changes, states)
        return previous == self._last_polling_state

    def _has_waited_too_long(self, polling: Polling) -> bool:
        """Whether every polling thread has long been failing to wait for mbarriers, of which none has changed."""
        mbarriers = self._mbarriers
        if not mbarriers.failed_waits or mbarriers.version != self._last_mbarrier_version:
            self._futile_waits, self._last_mbarrier_version = 0, mbarriers.version
            return False
        has_failed = np.zeros(self._batch.lanes.size, bool)
        for failed_wait in mbarriers.failed_waits:
            has_failed[failed_wait.selection.lanes] = True
        is_futile = all(has_failed[group.lanes].all() for group, _ in polling)
        self._futile_waits = self._futile_waits + 1 if is_futile else 0
        return self._futile_waits > MOST_FUTILE_WAITS
