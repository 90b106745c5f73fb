"""Records what a traced launch did: counts for each source line, and the accesses of its first blocks."""

import collections
import math
from dataclasses import dataclass

import numpy as np

from rustkernel.errors import Place
from rustkernel.simulator.events import (
    AccessEvent,
    BarrierEvent,
    BasicBlockEvent,
    BatchEvent,
    BranchEvent,
    LaunchEvent,
    MatrixEvent,
    Observer,
)
from rustkernel.simulator.regions import Array
from rustkernel.simulator.tile import opcodes

MOST_ACCESSES = 1 << 20
SECTOR_BYTES, BANK_BYTES, BANKS = 32, 4, 32

_UNCOUNTED_TILE_OPERATIONS = frozenset({"Constant", "Assume", *opcodes.ORDERING, *opcodes.CONTROL, *opcodes.EXITS})

Line = tuple[int, int]
"""The number of a cell, and of a line in it. Line 0 stands for code to which the compiler gave no line."""
CountsByLine = dict[Line, collections.Counter[str]]


@dataclass(frozen=True)
class Chunk:
    """The accesses that some threads made with one instruction. The arrays have an entry for each access."""

    line: Line
    array: str
    kind: str
    """One of `read`, `write` and `atomic`."""
    threads: Array
    indices: Array
    barriers: Array
    """The number of barriers that the thread's block had passed."""

    def below(self, thread: int) -> "Chunk | None":
        """Returns the accesses of the threads that have lower numbers than this one, or None if there are none."""
        end = int(np.searchsorted(self.threads, thread))
        columns = (column[:end].copy() for column in (self.threads, self.indices, self.barriers))
        return Chunk(self.line, self.array, self.kind, *columns) if end else None


class AccessLog(Observer):
    """Counts instructions, branches, sectors and bank conflicts by line. A tile block counts as one warp."""

    def __init__(self, keeps_accesses: bool = True) -> None:
        self._keeps_accesses = keeps_accesses

    def totals(self) -> CountsByLine:
        """Returns each line's counts, scaled up to the whole grid if the launch was sampled."""
        totals: CountsByLine = collections.defaultdict(collections.Counter)
        for scale, stratum in self._counts_by_scale.items():
            for line, counts in stratum.items():
                totals[line].update({name: round(count * scale) for name, count in counts.items()})
        return totals

    def on_launch(self, event: LaunchEvent) -> None:
        self._threads_per_block, self._has_warps = event.threads_per_block, event.has_warps
        self.blocks = math.prod(event.grid)
        """The number of blocks in the grid."""
        self.numbers: Array = np.arange(self.blocks) if event.selected_blocks is None else event.selected_blocks
        """The number in the grid of each block that runs."""
        self.run_blocks = len(self.numbers)
        self.kept_blocks = self.run_blocks if self._keeps_accesses else 0
        """How many of the first blocks that run have their accesses in `chunks`."""
        self.chunks: list[Chunk] = []
        self.arrays: dict[str, tuple[str, int]] = {}
        """The state space and the length of each array that was accessed."""
        self.is_cut = False
        """Whether even the first block made more accesses than are kept."""
        self._kept_accesses = 0
        self._counts_by_scale: dict[float, CountsByLine] = {}

    def on_batch(self, event: BatchEvent) -> None:
        self._blocks_before, self._barriers = event.blocks_before, np.zeros(len(event.blocks), np.int32)
        self._counts = self._counts_by_scale.setdefault(event.scale, collections.defaultdict(collections.Counter))

    def on_basic_block(self, event: BasicBlockEvent) -> None:
        if not self._has_warps:
            if event.instructions[0].name in _UNCOUNTED_TILE_OPERATIONS:
                return
            warps = len(event.lanes)
        elif event.lanes.ndim == 2:
            warps = len(event.lanes) * -(-self._threads_per_block // 32)
        else:
            warps = 1 + int(np.count_nonzero(np.diff(self._padded_lanes(event.lanes) >> 5)))
        for instruction in event.instructions:
            self._counts[line_of(instruction.place)]["instructions"] += warps

    def on_barrier(self, event: BarrierEvent) -> None:
        self._barriers[event.blocks] += 1

    def on_branch(self, event: BranchEvent) -> None:
        if not self._has_warps:
            return
        warps = self._padded_lanes(event.lanes).reshape(-1) >> 5
        is_taken = np.broadcast_to(event.is_taken, event.lanes.shape).reshape(-1)
        active, taking = np.bincount(warps), np.bincount(warps, is_taken)
        counts = self._counts[line_of(event.place)]
        counts["branches"] += int(np.count_nonzero(active))
        counts["divergent_branches"] += int(np.count_nonzero((taking > 0) & (taking < active)))

    def on_matrix(self, event: MatrixEvent) -> None:
        self._counts[line_of(event.place)]["matrix_flops"] += event.flops

    def on_access(self, event: AccessEvent) -> None:
        if event.mode.is_mbarrier:
            return
        mode, counts = event.mode, self._counts[line_of(event.place)]
        is_atomic = mode.kind.writes and mode.is_atomic_read
        kind = "atomic" if is_atomic else "write" if mode.kind.writes else "read"
        counts[f"{kind}s"] += event.lanes.size * len(mode.components)
        self._keep(event, kind)
        if is_atomic:
            return
        # If every block accesses the same offsets, one block is counted for all.
        is_uniform = event.lanes.ndim == 2 and (event.offsets.ndim < 2 or len(event.offsets) == 1)
        lanes, repeats = (event.lanes[:1], len(event.lanes)) if is_uniform else (event.lanes, 1)
        padded_lanes, size, offsets = self._padded_lanes(lanes), mode.size * mode.vector_width, aligned_offsets(event)
        if event.region.space == "shared" and mode.is_in_async_proxy:
            # TMA and the tensor cores move whole lines, whose words are all in different banks.
            counts["passes"] += -(-lanes.size * size // (BANKS * BANK_BYTES))
        elif event.region.space == "shared":
            passes, conflicts = passes_and_conflicts(padded_lanes, offsets, size)
            counts.update(passes=repeats * passes, bank_conflicts=repeats * conflicts)
        else:
            touched = _distinct(padded_lanes >> 5 << 40 | offsets)
            counts[f"{kind} bytes"] += repeats * len(touched) * size
            counts[f"{kind} requests"] += repeats * len(_distinct(touched >> 40))
            counts[f"{kind} sectors"] += repeats * len(_distinct(touched // SECTOR_BYTES))

    def _padded_lanes(self, lanes: Array) -> Array:
        """Renumbers lanes as if every warp were full: 32 times the warp's number, plus the lane's within the warp."""
        threads = self._threads_per_block
        return lanes + lanes // threads * (-threads % 32) if self._has_warps else lanes * 32

    def _keep(self, event: AccessEvent, kind: str) -> None:
        """Adds the accesses of the kept blocks to `chunks`."""
        region, mode, lanes, threads_per_block = event.region, event.mode, event.lanes, self._threads_per_block
        self.arrays[region.name] = region.space, region.length(mode.size)
        kept_lanes = (self.kept_blocks - self._blocks_before) * threads_per_block
        count = 0 if self.is_cut else int(np.searchsorted(lanes.reshape(-1), kept_lanes))
        if not count:
            return
        lanes, offsets = lanes.reshape(-1)[:count], np.broadcast_to(event.offsets, lanes.shape).flat[:count]
        threads, barriers = lanes + self._blocks_before * threads_per_block, self._barriers[lanes // threads_per_block]
        for component in mode.components:
            indices = region.index(offsets + component * mode.size, mode.size)
            self.chunks.append(Chunk(line_of(event.place), region.name, kind, threads, indices, barriers))
            self._kept_accesses += count
        # All the accesses of a few blocks make a better picture than the early accesses of many.
        while self._kept_accesses > MOST_ACCESSES and self.kept_blocks > 1:
            self.kept_blocks //= 2
            self.chunks = list(
                filter(None, (chunk.below(self.kept_blocks * threads_per_block) for chunk in self.chunks))
            )
            self._kept_accesses = sum(len(chunk.threads) for chunk in self.chunks)
        self.is_cut = self._kept_accesses > MOST_ACCESSES or len(self.chunks) > MOST_ACCESSES // 16


Log = AccessLog
"""The name that released pickles use. They also hold the public attributes, which must keep their names."""


def line_of(place: Place | None) -> Line:
    return (place.cell, place.line) if place else (0, 0)


def aligned_offsets(event: AccessEvent) -> Array:
    """Returns an access's offsets as on a GPU, which usually aligns an array far more than its type requires."""
    size = event.mode.size * event.mode.vector_width
    return event.offsets - event.region.lead // size * size


def _distinct(keys: Array) -> Array:
    keys = np.sort(keys, None)
    return keys[np.append(True, keys[1:] != keys[:-1])]


def passes_and_conflicts(padded_lanes: Array, offsets: Array, size: int) -> tuple[int, int]:
    """Returns the passes through shared memory that an access needs without conflicts, and the extra ones it takes.

    A pass serves one word from each bank. So accesses of 8 bytes go half a warp at a time, and those of 16 a quarter.
    """
    unit = max(size, BANK_BYTES)
    banks = BANKS * BANK_BYTES // unit
    wanted = _distinct(padded_lanes // banks << 40 | offsets // unit)
    queues = np.bincount((wanted >> 40) * banks + wanted % banks, minlength=(int(wanted[-1] >> 40) + 1) * banks)
    longest = queues.reshape(-1, banks).max(1)
    return int(np.count_nonzero(longest)), int(longest.sum() - np.count_nonzero(longest))
