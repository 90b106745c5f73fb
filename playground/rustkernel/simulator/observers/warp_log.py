"""An access log that also samples single warps: their use of shared memory's banks, and their divergent branches."""

import collections
from dataclasses import dataclass

import numpy as np

from rustkernel.simulator.events import AccessEvent, BasicBlockEvent, BatchEvent, BranchEvent, LaunchEvent
from rustkernel.simulator.observers.access_log import BANK_BYTES, BANKS, AccessLog, Line, aligned_offsets, line_of
from rustkernel.simulator.regions import Array

WARP = 32

_SPLITS_PER_BRANCH, _MOST_SPLITS_PER_LINE = 4, 32


@dataclass(frozen=True, eq=False)
class BankPattern:
    """One warp's load from, or store to, shared memory. The arrays have an element for each active lane."""

    line: Line
    array: str
    writes: bool
    lanes: Array
    banks: Array
    """The first bank that each lane uses."""
    banks_per_lane: int
    """How many neighbouring banks each lane uses."""
    depths: Array
    """How many different words are wanted at once from each lane's bank. More than one is a conflict."""

    @property
    def ways(self) -> int:
        """The n of an n-way bank conflict, which is 1 if there is none."""
        return int(self.depths.max())


@dataclass(eq=False)
class Split:
    """A warp that diverged at a branch. One lane of each side is followed until the two reconverge."""

    lanes: tuple[int, int]
    is_lone_lane: bool
    """Whether one side has a single lane, as after `if lane == 0`."""
    instructions: Array
    """How many instructions each side has run without the other."""


class WarpLog(AccessLog):
    """An access log that also finds each line's worst bank conflict, and measures its divergent branches."""

    def on_launch(self, event: LaunchEvent) -> None:
        super().on_launch(event)
        self.bank_patterns: dict[tuple[Line, str, bool], BankPattern] = {}
        """The worst pattern found, by line, by array, and by whether the access writes."""
        self.splits: dict[Line, list[Split]] = collections.defaultdict(list)
        self._worst_conflict_rates: dict[tuple[Line, str, bool], float] = {}
        self._open_splits: list[Split] = []

    def on_batch(self, event: BatchEvent) -> None:
        super().on_batch(event)
        self._open_splits = []

    def on_basic_block(self, event: BasicBlockEvent) -> None:
        super().on_basic_block(event)
        if not self._open_splits:
            return
        running, followed = event.lanes.reshape(-1), np.array([split.lanes for split in self._open_splits])
        is_running = running[np.searchsorted(running, followed).clip(max=len(running) - 1)] == followed
        has_reconverged = is_running.all(1)
        for position in np.flatnonzero(is_running.any(1) & ~has_reconverged):
            self._open_splits[position].instructions += len(event.instructions) * is_running[position]
        self._open_splits = [
            split for split, is_closed in zip(self._open_splits, has_reconverged, strict=True) if not is_closed
        ]

    def on_branch(self, event: BranchEvent) -> None:
        if not self._has_warps:
            return
        counts = self._counts[line := line_of(event.place)]
        before = counts["divergent_branches"]
        super().on_branch(event)
        if counts["divergent_branches"] == before or len(self.splits[line]) >= _MOST_SPLITS_PER_LINE:
            return
        taken = np.broadcast_to(event.is_taken, event.lanes.shape).reshape(-1).astype(bool)
        lanes = event.lanes.reshape(-1)
        warps = self._padded_lanes(lanes) // WARP
        divergent = np.intersect1d(warps[taken], warps[~taken])
        for warp in divergent[:: -(-len(divergent) // _SPLITS_PER_BRANCH)]:
            takers, others = lanes[(warps == warp) & taken], lanes[(warps == warp) & ~taken]
            split = Split((int(takers[0]), int(others[0])), min(len(takers), len(others)) == 1, np.zeros(2, np.int64))
            self.splits[line].append(split)
            self._open_splits.append(split)

    def on_access(self, event: AccessEvent) -> None:
        counts = self._counts[line := line_of(event.place)]
        passes, conflicts = counts["passes"], counts["bank_conflicts"]
        super().on_access(event)
        if counts["passes"] == passes or event.mode.is_in_async_proxy:
            return
        # Finding the worst warp is slow, so it is done only when an access is worse, on average, than any before it.
        key = line, event.region.name, event.mode.kind.writes
        rate = (counts["bank_conflicts"] - conflicts) / (counts["passes"] - passes)
        if rate > self._worst_conflict_rates.get(key, -1):
            self._worst_conflict_rates[key] = rate
            pattern = self._worst_warp(event, line)
            if key not in self.bank_patterns or pattern.ways > self.bank_patterns[key].ways:
                self.bank_patterns[key] = pattern

    def _worst_warp(self, event: AccessEvent, line: Line) -> BankPattern:
        """Returns the pattern of the warp that has the deepest conflict in an access."""
        # An access of 8 bytes is served half a warp at a time, and one of 16 bytes a quarter.
        size = event.mode.size * event.mode.vector_width
        unit, offsets = max(size, BANK_BYTES), aligned_offsets(event)
        lanes_at_once = BANKS * BANK_BYTES // unit
        padded_lanes = self._padded_lanes(event.lanes).reshape(-1)
        words = np.broadcast_to(offsets, event.lanes.shape).reshape(-1).astype(np.int64) // unit
        queues = padded_lanes // lanes_at_once * lanes_at_once + words % lanes_at_once
        depths = np.bincount(np.unique(queues.astype(np.int64) << 32 | words) >> 32)[queues]
        chosen = padded_lanes // WARP == padded_lanes[depths.argmax()] // WARP
        banks_per_lane = unit // BANK_BYTES
        return BankPattern(
            line,
            event.region.name,
            event.mode.kind.writes,
            padded_lanes[chosen] % WARP,
            words[chosen] % lanes_at_once * banks_per_lane,
            banks_per_lane,
            depths[chosen],
        )
