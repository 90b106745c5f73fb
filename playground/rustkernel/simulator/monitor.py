"""Watches a simulated launch: hands out its blocks, keeps its time, and hears of all that its threads do."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from rustkernel import progress
from rustkernel.errors import KernelFault, KernelTimeout, Place, Triple
from rustkernel.simulator.access import Access
from rustkernel.simulator.findings import Findings
from rustkernel.simulator.log import Log
from rustkernel.simulator.memory import Array, Region
from rustkernel.simulator.ordering import Ordering
from rustkernel.simulator.races import Races

MOST_THREADS = 2**32 - 1
_PATIENCE_SECONDS = 2.0


class Overdue(Exception):
    """The launch's time is up."""

    def __init__(self, seconds: float) -> None:
        self.message, self.hint = KernelTimeout.words(seconds)


class Monitor(contextlib.ExitStack):
    """A tile kernel has no `block`. With a `log`, only the blocks that it asks for are run."""

    def __init__(
        self, name: str, grid: Triple, block: Triple | None, is_lenient: bool, timeout: float | None, log: Log | None
    ) -> None:
        super().__init__()
        self._name, self._grid, self._block, self.log = name, grid, block, log
        self.threads = math.prod(block or ())
        self.sample: Array | None = None
        self.is_hostile = is_lenient and not log
        """Whether to make a bug show in the result: warps run one after another, and shared memory starts as junk."""
        self.findings = Findings(self.who, self.threads, is_lenient)
        self.ordering = Ordering(self.threads)
        self.races = Races(self.ordering, self.findings)
        start = time.monotonic()
        self._timeout = timeout or math.inf
        self._deadline = start + self._timeout
        self._next_look = min(start + _PATIENCE_SECONDS, self._deadline)
        self._bar: Any = None
        self._done = 0

    def batches(self, step: int, weight: int, is_independent: bool) -> Iterator[Array]:
        """The numbers of the blocks, `step` at a time. `weight` is how many threads' work a block is."""
        self._total = math.prod(self._grid)
        ends = [self._total]
        if self.log:
            parts = self.log.choose(self._total, weight, is_independent)
            self.sample, ends = self.log.numbers, list(itertools.accumulate(map(len, parts)))
            self._total = ends[-1]
        for start, end in itertools.pairwise([0, *ends]):
            for first in range(start, end, step):
                self._done, numbers = first, np.arange(first, min(first + step, end))
                self.ordering.begin(first, len(numbers))
                if self.log:
                    self.log.begin(first, len(numbers))
                yield numbers if self.sample is None else self.sample[numbers]
                self.races.end()

    def watches(self, region: Region) -> bool:
        return region.is_watched and (region.writable or self.log is not None)

    def access(self, access: Access, is_sure: bool = True) -> None:
        if self.log:
            self.log.access(access)
        if is_sure and access.region.writable:
            self.races.access(access)

    def barrier(self, blocks: Array) -> None:
        self.races.barrier(blocks)
        self.ordering.barrier(blocks)
        if self.log:
            self.log.barrier(blocks)

    def tick(self) -> None:
        if (now := time.monotonic()) >= self._next_look:
            if now >= self._deadline:
                raise Overdue(self._timeout)
            self._next_look = min(now + 0.5, self._deadline)
            self._show_progress()

    def who(self, thread: int) -> tuple[Triple, Triple | None]:
        block, within = divmod(thread, self.threads)
        block = block if self.sample is None else int(self.sample[block])
        return _unravel(block, self._grid), self._block and _unravel(within, self._block)

    def fault(self, kind: type[KernelFault], message: str, place: Place | None, lane: int, hint: str) -> KernelFault:
        return kind(message, place, *self.who(self.ordering.first + lane), hint=hint)

    def _show_progress(self) -> None:
        if self._bar is None:
            title = f"Simulating {self._name}"
            self._bar = self.enter_context(
                progress.bar(title, total=self._total, initial=self._done, unit=" blocks", leave=False)
            )
        self._bar.update(self._done - self._bar.n)
        self._bar.refresh()


def _unravel(number: int, sides: Triple) -> Triple:
    return number % sides[0], number // sides[0] % sides[1], number // (sides[0] * sides[1])
