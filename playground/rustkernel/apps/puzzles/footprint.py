"""Records which thread touched which element in one launch of a puzzle's kernel, and what that cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rustkernel.launch.launch import Launch
from rustkernel.measure.trace import RaceMark, details_of, trace_until_fault
from rustkernel.simulator.events import AccessEvent
from rustkernel.simulator.observers.access_log import AccessLog


@dataclass(frozen=True)
class Touched:
    """The accesses to one array, with an entry for each in `actors`, `indices` and `kinds`.

    An actor is a thread or a tile block, numbered through the whole launch.
    """

    name: str
    shape: tuple[int, ...]
    is_shared: bool
    actors: Any
    indices: Any
    kinds: Any


@dataclass(frozen=True)
class Footprint:
    """All the memory accesses of one launch."""

    arrays: list[Touched]
    """The inputs, then shared memory, then `out`."""
    blocks: int
    """The number of blocks in the grid."""
    block: int
    """The number of actors in a block."""
    races: list[RaceMark]
    sectors: int
    bank_conflicts: int
    ordinary_reads: int
    """The reads of global memory that threads made themselves, and not through an asynchronous copy."""

    def count(self, kind: str) -> int:
        """Returns the number of accesses of one kind to global memory."""
        return sum(int(np.count_nonzero(array.kinds == kind)) for array in self.arrays if not array.is_shared)

    def touches(self, group: int) -> set[tuple[int, str, int]]:
        """Returns (group, array, index) for each element of global memory that each `group` consecutive actors use."""
        pairs = (
            (array.name, zip((array.actors // group).tolist(), array.indices.tolist(), strict=True))
            for array in self.arrays
            if not array.is_shared
        )
        return {(group_number, name, index) for name, accesses in pairs for group_number, index in accesses}

    def most_reads(self) -> int:
        """Returns the largest number of reads that any one actor makes."""
        readers = np.concatenate([array.actors[array.kinds == "read"] for array in self.arrays])
        return int(np.bincount(readers, minlength=1).max())


MEASURES: dict[str, Callable[[Footprint], int]] = {
    "reads of global memory": lambda footprint: footprint.count("read"),
    "ordinary reads of global memory": lambda footprint: footprint.ordinary_reads,
    "atomics on global memory": lambda footprint: footprint.count("atomic"),
    "reads by one thread": Footprint.most_reads,
    "sectors": lambda footprint: footprint.sectors,
    "bank conflicts": lambda footprint: footprint.bank_conflicts,
}
"""The costs that a puzzle can set a budget for."""


class _Log(AccessLog):
    ordinary_reads = 0

    def on_access(self, event: AccessEvent) -> None:
        super().on_access(event)
        if event.region.space == "global" and event.mode.reads and not event.mode.engine:
            self.ordinary_reads += event.lanes.size * len(event.mode.components)


def record(launch: Launch) -> Footprint:
    """Simulates a launch on copies. Unlike `Kernel.trace`, it keeps what ran before a panic or a memory fault."""
    block, log = math.prod(launch.block), _Log()
    trace, _ = trace_until_fault(launch, log)
    *inputs, out = ((buffer.parameter.name, buffer.shape, False) for buffer in launch.buffers)
    known = {name for name, _, _ in (*inputs, out)}
    others = [(name, (size,), space == "shared") for name, (space, size) in log.arrays.items() if name not in known]
    arrays = []
    for name, shape, is_shared in (*inputs, *others, out):
        accesses = trace.accesses[trace.accesses["array"] == name]
        actors = accesses["block"] * block + accesses["thread"]
        arrays.append(Touched(name, shape, is_shared, actors, accesses["index"], accesses["kind"]))
    races = details_of(trace).race_marks()
    return Footprint(
        arrays, math.prod(launch.grid), block, races, trace.sectors, trace.bank_conflicts, log.ordinary_reads
    )
