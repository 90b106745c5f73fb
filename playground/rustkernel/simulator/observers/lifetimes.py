"""Checks that each access to another block's shared memory happens before that block exits, on every schedule."""

import numpy as np

from rustkernel.simulator.events import AccessEvent
from rustkernel.simulator.findings import Findings, ThreadAccess
from rustkernel.simulator.observers.happens_before import THREAD_MASK
from rustkernel.simulator.observers.ordering import Ordering


class Lifetimes:
    """The remote accesses of one batch. A block lives until its last thread exits, so any one thread may wait."""

    def __init__(self, ordering: Ordering, findings: Findings, block_count: int) -> None:
        self._ordering, self._findings = ordering, findings
        self._threads, self._ranks = (
            ordering.threads_per_block,
            ordering.threads_per_cluster // ordering.threads_per_block,
        )
        self._stamps = np.zeros((block_count * self._threads, self._ranks), np.int64)
        """Each lane's last access to the block of each rank."""

    def record(self, event: AccessEvent, stamp: int) -> None:
        if event.lanes.ndim == 1 and (is_remote := event.blocks != event.lanes // self._threads).any():
            lanes = event.lanes[is_remote]
            self._stamps[lanes, event.blocks[is_remote] % self._ranks] = lanes + stamp

    def check(self) -> None:
        lanes, ranks = np.nonzero(self._stamps)
        if lanes.size:
            stamps, owners = (
                self._stamps[lanes, ranks],
                lanes // self._ordering.threads_per_cluster * self._ranks + ranks,
            )
            for first in np.flatnonzero(~self._ordering.clocks.may_be_known_in_block(stamps, owners))[:1]:
                access = ThreadAccess(*self._ordering.site(int(stamps[first])), int(stamps[first]) & THREAD_MASK)
                self._findings.report_unsafe_exit(
                    access, self._ordering.first_thread + int(owners[first]) * self._threads
                )
