"""What a kernel's threads did with memory, and what that would cost a GPU."""

import collections
import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rustkernel.errors import DataRace, KernelFault, Touch
from rustkernel.launch.launch import Launch
from rustkernel.simulator.log import SECTOR_BYTES, Chunk, Line, Log

MOST_THREADS = 1 << 20
_WORTH_SAYING = 1.5
_DRAWN_THREADS, _DRAWN_TILE_BLOCKS = 256, 16


@dataclass(frozen=True)
class LineCounts:
    """Totals for one line of source. Accesses count for each thread, and the rest for each warp."""

    cell: str
    line: int
    """0 for code to which the compiler gave no line."""
    source: str
    instructions: int
    reads: int
    writes: int
    atomics: int
    sectors: int
    bank_conflicts: int
    branches: int
    divergent_branches: int
    remarks: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Step:
    """What one line did between two barriers."""

    line: int
    barriers: int
    source: str
    parts: list[Chunk]


@dataclass(frozen=True)
class RaceMark:
    array: str
    index: int
    threads: list[int]


class Trace:
    """One launch on the simulator. It displays as a picture of the accesses, with a table of each line's costs."""

    def __init__(self, launch: Launch, log: Log, faults: tuple[KernelFault, ...]) -> None:
        self._name, self._log = launch.entry.signature.name, log
        self._artifact, self._grid, self._block = launch.entry.unit.artifact, launch.grid, launch.block
        self.faults = faults
        """The races, reads of unwritten memory and diverging barriers that the launch outlived."""
        self.sampled: bool = log.run_blocks < log.blocks
        """Whether only some blocks ran. The counts are then scaled up to the whole grid."""
        totals: dict[Line, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for scale, stratum in log.strata:
            for line, counts in stratum.items():
                totals[line].update({key: round(count * scale) for key, count in counts.items()})
        self.lines = tuple(self._counts(line, counts) for line, counts in sorted(totals.items()))

    @property
    def sectors(self) -> int:
        """The distinct 32-byte sectors of global memory in each warp's loads and stores, summed."""
        return sum(line.sectors for line in self.lines)

    @property
    def bank_conflicts(self) -> int:
        """The extra passes that shared memory needs."""
        return sum(line.bank_conflicts for line in self.lines)

    @property
    def instructions(self) -> int:
        """PTX instructions, counted once for each warp that runs them; or Tile IR's operations, for each tile block."""
        return sum(line.instructions for line in self.lines)

    @functools.cached_property
    def accesses(self) -> Any:
        """A NumPy record for each access of the first blocks, in the order in which the simulator made them.

        The fields are line, array, index, kind, block, thread, and barriers, the number that the block had passed.
        """
        chunks, threads = self._log.chunks, math.prod(self._block)
        lengths = [len(chunk.threads) for chunk in chunks]

        def joined(field: str) -> Any:
            return np.concatenate([np.zeros(0, np.int64), *(getattr(chunk, field) for chunk in chunks)])

        def repeated(values: list[Any], dtype: Any) -> Any:
            return np.array(values, dtype).repeat(lengths)

        columns = {
            "line": repeated([chunk.line[1] for chunk in chunks], np.int32),
            "array": repeated([chunk.array for chunk in chunks], str),
            "index": joined("indices"),
            "kind": repeated([chunk.kind for chunk in chunks], str),
            "block": self._log.numbers[joined("threads") // threads],
            "thread": joined("threads") % threads,
            "barriers": joined("barriers"),
        }
        return np.rec.fromarrays(list(columns.values()), [(name, column.dtype) for name, column in columns.items()])

    def __repr__(self) -> str:
        counts = f"{self.sectors:,} sectors, {self.bank_conflicts:,} bank conflicts"
        return "\n".join([self._headline(), counts, *self._notes(), *self._findings(), *self._remarks()])

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from rustkernel.views import trace

        return {"text/plain": repr(self), **trace.bundle(self)}

    def _headline(self) -> str:
        return f"{self._name} traced on the simulator, compiled by {self._artifact}"

    def _notes(self) -> list[str]:
        log, notes = self._log, []
        if self.sampled:
            notes.append(f"Sampled: {log.run_blocks:,} of {log.blocks:,} blocks ran, and the counts are scaled up.")
        if log.is_cut:
            notes.append("Only the early accesses of the first block are kept. The counts are of all.")
        elif log.kept_blocks < log.run_blocks:
            notes.append(f"The accesses of the first {log.kept_blocks:,} blocks are kept. The counts are of all.")
        return notes

    def _remarks(self) -> list[str]:
        return [remark for line in self.lines for remark in line.remarks]

    def _findings(self) -> list[str]:
        return list(map(_first_line, self.faults))

    def _actor(self) -> str:
        return "tile block" if self._artifact.tile else "thread"

    def _steps(self) -> list[Step]:
        """Those of the first blocks, which are as many as a picture can show."""
        threads, steps = math.prod(self._block), dict[tuple[int, Line], Step]()
        blocks = _DRAWN_TILE_BLOCKS if self._artifact.tile else max(_DRAWN_THREADS // threads, 1)
        # A sample's later blocks are not the grid's next.
        blocks = min(blocks, int(np.count_nonzero(self._log.numbers == np.arange(len(self._log.numbers)))))
        for chunk in filter(None, (chunk.below(blocks * threads) for chunk in self._log.chunks)):
            key = int(chunk.barriers[0]), chunk.line
            steps.setdefault(key, Step(chunk.line[1], key[0], self._source(chunk.line), [])).parts.append(chunk)
        return sorted(steps.values(), key=lambda step: step.barriers)

    def _race_marks(self) -> list[RaceMark]:
        def number(touch: Touch) -> int:
            return int(
                np.ravel_multi_index(
                    (*(touch.thread or (0, 0, 0)), *touch.block), (*self._block, *self._grid), order="F"
                )
            )

        races = (fault._touches for fault in self.faults if isinstance(fault, DataRace))
        return [RaceMark(first.array, first.index, [number(first), number(second)]) for first, second in races]

    def _source(self, at: Line) -> str:
        return self._artifact.request.cells[at[0]].text.split("\n")[at[1] - 1].strip() if at[1] else ""

    def _counts(self, at: Line, counts: collections.Counter[str]) -> LineCounts:
        cell = self._artifact.request.cells[at[0]]
        name = "code with no line" if not at[1] else f"line {at[1]}" + f" of {cell.name}" * bool(at[0])
        counts["sectors"] = counts["read sectors"] + counts["write sectors"]
        totals = {
            one.name: counts[one.name]
            for one in dataclasses.fields(LineCounts)
            if one.type is int and one.name != "line"
        }
        remarks = tuple(f"{name} {remark}" for remark in _judge(counts))
        return LineCounts(cell.name, at[1], self._source(at), remarks=remarks, **totals)


def trace(launch: Launch, most_threads: int = MOST_THREADS, keeps_accesses: bool = True) -> Trace:
    from rustkernel.devices import sim

    log = Log(math.prod(launch.block), not launch.entry.unit.artifact.tile, most_threads, keeps_accesses)
    with sim.undoing(launch):
        outcome = sim.run(launch.copy(), log)
    if outcome.fault:
        raise outcome.fault
    return Trace(launch, log, outcome.warnings)


def _judge(counts: collections.Counter[str]) -> list[str]:
    remarks = []
    for kind, doing in (
        ("read", "reads {} more memory than it uses"),
        ("write", "touches {} more memory than it writes"),
    ):
        # A warp that wants one value can do no better than one sector.
        moved, used = counts[f"{kind} sectors"] * SECTOR_BYTES, counts[f"{kind} bytes"]
        if moved >= _WORTH_SAYING * max(used, counts[f"{kind} requests"] * SECTOR_BYTES) > 0:
            remarks.append(doing.format(_times(moved / used)))
    if counts["bank_conflicts"] and (ratio := 1 + counts["bank_conflicts"] / counts["passes"]) >= 1.1:
        remarks.append(f"takes {_times(ratio)} as many passes through shared memory as it would with no bank conflict")
    if counts["divergent_branches"] and (share := counts["divergent_branches"] / counts["branches"]) >= 0.1:
        remarks.append(f"splits a warp {share:.0%} of the time, and its two parts then take turns")
    return remarks


def _times(ratio: float) -> str:
    return f"{ratio:.1f}".removesuffix(".0") + "×"


def _first_line(fault: KernelFault) -> str:
    lines = fault.lines if isinstance(fault, DataRace) else [fault.line] if fault.line else []
    where = f" (line{'s' * (len(set(lines)) > 1)} {' and '.join(map(str, dict.fromkeys(lines)))})" if lines else ""
    return f"{type(fault).__name__}: {fault.message}{where}"
