"""Records what a few blocks do, for an estimate of a launch's time."""

import collections
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rustkernel.simulator.access_modes import AccessMode
from rustkernel.simulator.events import (
    AccessEvent,
    BasicBlockEvent,
    BatchEvent,
    LaunchEvent,
    MatrixEvent,
    Observer,
)
from rustkernel.simulator.monitor import Halt
from rustkernel.simulator.observers.access_log import (
    BANK_BYTES,
    BANKS,
    SECTOR_BYTES,
    Line,
    aligned_offsets,
    line_of,
    passes_and_conflicts,
)
from rustkernel.simulator.regions import Array, Region

WARP_SHIFT = 40
"""A touch is a warp's number shifted left by this, plus the number of a sector or of an atomic's word."""
ADDRESS_MASK = (1 << WARP_SHIFT) - 1
WORDS_PER_SECTOR = SECTOR_BYTES // BANK_BYTES

# Work is counted in units of about a microsecond of simulation, so that a sample does not depend on the machine's load.
_WORK_PER_INSTRUCTION, _WORK_PER_ACCESS, _LANES_PER_WORK, _FLOPS_PER_WORK = 5, 60, 512, 400
# Bank conflicts are slow to find, so after an instruction's first few runs only some are examined.
_RUNS_EXAMINED, _EXAMINED_EVERY = 2, 13


@dataclass(eq=False)
class Site:
    """One instruction's accesses to one array."""

    instruction: Any
    line: Line
    mode: AccessMode
    region: Region
    touches: list[Array] = field(default_factory=list)
    """For global memory, what each run touched. It may have duplicates."""
    times: list[int] = field(default_factory=list)
    """For each run, how many basic blocks had run before it."""
    examined: int = 0
    """How many of the runs the next figures are of."""
    requests: int = 0
    lanes: int = 0
    passes: int = 0
    conflicts: int = 0
    sectors: int = 0
    """These are counted only for local memory."""
    broadcasts: int = 0
    """How many of the requests had at most two different addresses."""

    @property
    def is_atomic(self) -> bool:
        return self.mode.kind.writes and self.mode.is_atomic_read


class Step(NamedTuple):
    """One run of a basic block."""

    instructions: Sequence[Any]
    warps: Array
    """Whether each recorded warp took part."""


class Profiler(Observer):
    """Follows up to `most_blocks` blocks of the first batch, and then ends the launch. A tile block is one warp."""

    def __init__(self, most_blocks: int) -> None:
        self._most_blocks = most_blocks

    def watches(self, region: Region) -> bool:
        return region.is_user_memory or region.space == "local"

    def on_launch(self, event: LaunchEvent) -> None:
        self._threads, self._has_warps = event.threads_per_block, event.has_warps
        self.warps_per_block = -(-self._threads // 32)
        self.steps: list[Step] = []
        self.sites: dict[Hashable, Site] = {}
        self.flops = collections.defaultdict[Any, float](float)
        """The operations on the tensor cores, by instruction, for an average block."""
        self.work = 0.0

    def on_batch(self, event: BatchEvent) -> None:
        if event.blocks_before:
            raise Halt
        self.blocks: Array = event.blocks[: self._most_blocks]
        """The number in the grid of each recorded block."""
        blocks, threads = np.divmod(np.arange(len(event.blocks) * self._threads), self._threads)
        self._batch_blocks, self._recorded_lanes = len(event.blocks), len(self.blocks) * self._threads
        self._padded = blocks * self.warps_per_block * 32 + threads
        """Each lane's number if every warp were full."""
        self.warp_of_lane = self._padded >> 5
        self._all_warps = self._warps(np.arange(len(blocks)))

    def on_basic_block(self, event: BasicBlockEvent) -> None:
        is_whole = event.lanes.size == len(self._padded)
        self.steps.append(Step(event.instructions, self._all_warps if is_whole else self._warps(event.lanes)))
        self.work += (2 + len(event.instructions)) * (_WORK_PER_INSTRUCTION + event.lanes.size / _LANES_PER_WORK)

    def on_matrix(self, event: MatrixEvent) -> None:
        self.flops[event.instruction] += event.flops / self._batch_blocks
        self.work += _WORK_PER_ACCESS + event.flops / _FLOPS_PER_WORK

    def on_access(self, event: AccessEvent) -> None:
        mode, region = event.mode, event.region
        self.work += _WORK_PER_ACCESS + 16 * event.lanes.size / _LANES_PER_WORK
        if mode.is_mbarrier:
            return
        key = id(event.instruction), region.name, region.space
        if (site := self.sites.get(key)) is None:
            site = self.sites[key] = Site(event.instruction, line_of(event.place), mode, region)
        lanes, offsets = self._recorded(event)
        if not lanes.size:
            return
        site.times.append(len(self.steps))
        if len(site.times) <= _RUNS_EXAMINED or len(site.times) % _EXAMINED_EVERY == 0:
            self._examine_banks(site, lanes, offsets)
        if region.space != "global":
            return
        if site.is_atomic:
            touches = self.warp_of_lane[lanes] << WARP_SHIFT | offsets // BANK_BYTES
        else:
            touches = self.warp_of_lane[lanes] << WARP_SHIFT | offsets // SECTOR_BYTES
            touches = touches[np.append(True, touches[1:] != touches[:-1])]
        site.touches.append(touches)
        self.work += len(touches) / 3

    def _warps(self, lanes: Array) -> Array:
        count = len(self.blocks) * self.warps_per_block
        return np.bincount(self.warp_of_lane[lanes.reshape(-1)], minlength=count)[:count] > 0

    def _recorded(self, event: AccessEvent) -> tuple[Array, Array]:
        """Returns the flat lanes and offsets of the recorded blocks."""
        lanes, offsets = event.lanes.reshape(-1), aligned_offsets(event)
        offsets = offsets if offsets.shape == event.lanes.shape else np.broadcast_to(offsets, event.lanes.shape)
        count = len(lanes) if self._recorded_lanes >= len(self._padded) else lanes.searchsorted(self._recorded_lanes)
        return lanes[:count], offsets.reshape(-1)[:count].astype(np.int64, copy=False)

    def _examine_banks(self, site: Site, lanes: Array, offsets: Array) -> None:
        size, warps = site.mode.size * site.mode.vector_width, self.warp_of_lane[lanes]
        requests = 1 + np.count_nonzero(np.diff(warps))
        if site.region.space == "local":
            # Each word of a warp's stacks has a line of its own, in which the lanes lie side by side.
            words, width = warps << WARP_SHIFT | offsets // BANK_BYTES, -(-size // BANK_BYTES)
            passes, conflicts = width * len(np.unique(words)), 0
            site.sectors += width * len(np.unique(words << 2 | self._padded[lanes] % 32 // WORDS_PER_SECTOR))
        elif site.mode.is_in_async_proxy or not self._has_warps:
            passes, conflicts = -(-lanes.size * size // (BANKS * BANK_BYTES)), 0
        else:
            # Atomics on one word take turns, as if each lane wanted a different word of that bank.
            spread = np.arange(len(lanes)) << 20 if site.is_atomic and not _only_counts(site.instruction) else 0
            passes, conflicts = passes_and_conflicts(self._padded[lanes], offsets + spread, size)
            touches = np.sort(warps << WARP_SHIFT | offsets)
            addresses = np.bincount(touches[np.append(True, touches[1:] != touches[:-1])] >> WARP_SHIFT)
            site.broadcasts += int(np.count_nonzero((addresses > 0) & (addresses <= 2)))
        site.examined += 1
        site.lanes += lanes.size
        site.requests += int(requests)
        site.passes += passes
        site.conflicts += conflicts


def _only_counts(instruction: Any) -> bool:
    """Whether an atomic adds 1. The hardware counts a warp's lanes for each word, and adds once."""
    return "add" in instruction.modifiers and instruction.operands[-1] == "1"
