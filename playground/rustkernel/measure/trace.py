"""Traces a launch on the simulator: what its threads did with memory, and what that would cost a GPU."""

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rustkernel import devices
from rustkernel.display import Displayable
from rustkernel.errors import DataRace, KernelFault, RaceAccess, Triple
from rustkernel.launch.launch import Launch
from rustkernel.measure import trace_remarks
from rustkernel.measure.estimation import profile
from rustkernel.model.artifact import Artifact, Cell, describe_line, shows_name
from rustkernel.simulator import sampling
from rustkernel.simulator.findings import Policy
from rustkernel.simulator.observers.access_log import AccessLog, Chunk, Line
from rustkernel.simulator.observers.warp_log import BankPattern, Split, WarpLog

MOST_THREADS = 1 << 20
"""The most threads that a trace runs. Only a sample of a larger launch's blocks runs."""
_MOST_ACCESSES = 12_000_000
"""The most work that a trace does, counted in threads' accesses to memory."""
_FEWEST_BLOCKS_TO_SAMPLE = 16


@dataclass(frozen=True)
class LineCounts:
    """The totals for one line of a traced kernel's source.

    Accesses are counted for each thread, and everything else for each warp. A tile block counts as one warp.
    """

    cell: str
    """The name of the cell or file that holds the line."""
    line: int
    """The line's number, counted from 1. It is 0 for code to which the compiler gave no line."""
    source: str
    """The line's text, without its indentation."""
    instructions: int
    """The number of PTX instructions, or of Tile IR operations, that ran."""
    reads: int
    """The number of values read from global and shared memory."""
    writes: int
    """The number of values written to global and shared memory."""
    atomics: int
    """The number of atomic read-modify-write operations."""
    sectors: int
    """The number of distinct 32-byte sectors of global memory in each warp's load or store, summed."""
    bank_conflicts: int
    """The number of extra passes through shared memory that bank conflicts cause."""
    branches: int
    """The number of times that a warp reached a conditional branch."""
    divergent_branches: int
    """The number of those branches at which the warp's lanes went different ways."""
    remarks: tuple[str, ...]
    """Sentences about whatever is wasteful on this line."""
    matrix_flops: int = 0
    """The floating-point operations of `mma` and `wgmma` instructions. A multiply-add counts as two."""


@dataclass(frozen=True)
class RaceMark:
    """A race, as a picture marks it."""

    array: str
    index: int
    threads: list[int]
    """The two threads, numbered through the whole grid."""


@dataclass(eq=False)
class TraceDetails:
    """Everything that a trace has recorded. `Trace` shows users a part of it, and the views draw the rest."""

    kernel_name: str
    artifact: Artifact
    grid: Triple
    block: Triple
    log: AccessLog
    faults: tuple[KernelFault, ...]

    @functools.cached_property
    def lines(self) -> tuple[LineCounts, ...]:
        return tuple(self._line_counts(line, counts) for line, counts in sorted(self.log.totals().items()))

    @property
    def is_sampled(self) -> bool:
        return self.log.run_blocks < self.log.blocks

    @property
    def headline(self) -> str:
        return f"{self.kernel_name} traced on the simulator, compiled by {self.artifact}"

    def findings(self) -> list[str]:
        """Returns a sentence for each fault, and then the remarks on every line."""
        faults = [f"{type(fault).__name__}: {fault.message}{self._describe_lines_of(fault)}" for fault in self.faults]
        return faults + [remark for line in self.lines for remark in line.remarks]

    def notes(self) -> list[str]:
        """Returns the small print: what the trace leaves out, and divergence that does no harm."""
        log, notes = self.log, []
        if self.is_sampled:
            notes.append(f"Sampled: {log.run_blocks:,} of {log.blocks:,} blocks ran, and the counts are scaled up.")
        if log.is_cut:
            notes.append("Only the early accesses of the first block are kept. The counts are of all.")
        elif log.kept_blocks < log.run_blocks:
            notes.append(f"The accesses of the first {log.kept_blocks:,} blocks are kept. The counts are of all.")
        cell_names = [cell.name for cell in self.artifact.request.cells]
        for counts in self.lines:
            line = cell_names.index(counts.cell), counts.line
            if note := trace_remarks.harmless_divergence(
                counts.divergent_branches, counts.branches, self._splits(line)
            ):
                notes.append(f"The branch at {self.describe(line)} {note}.")
        return notes

    def describe(self, line: Line) -> str:
        cell, number = line
        return describe_line(self.artifact.request.cells, cell, number) if number else "code with no line"

    def source(self, line: Line) -> str:
        cell, number = line
        return self.artifact.request.cells[cell].text.split("\n")[number - 1].strip() if number else ""

    def bank_patterns(self) -> list[BankPattern]:
        """Returns the worst use of shared memory's banks on each line, in the order of the source."""
        patterns = self.log.bank_patterns.values() if isinstance(self.log, WarpLog) else []
        return sorted(patterns, key=lambda pattern: pattern.line)

    def race_marks(self) -> list[RaceMark]:
        def thread_number(access: RaceAccess) -> int:
            coordinates = (*(access.thread or (0, 0, 0)), *access.block)
            return int(np.ravel_multi_index(coordinates, (*self.block, *self.grid), order="F"))

        races = (fault.accesses for fault in self.faults if isinstance(fault, DataRace))
        return [RaceMark(pair[0].array, pair[0].index, list(map(thread_number, pair))) for pair in races]

    def _splits(self, line: Line) -> list[Split]:
        return self.log.splits.get(line, []) if isinstance(self.log, WarpLog) else []

    def _describe_lines_of(self, fault: KernelFault) -> str:
        places = [access.place for access in fault.accesses] if isinstance(fault, DataRace) else [fault.place]
        lines = sorted({(place.cell, place.line) for place in places if place})
        if len(lines) > 1 and not any(shows_name(self.artifact.request.cells, cell) for cell, _ in lines):
            return f" (lines {' and '.join(str(number) for _, number in lines)})"
        return f" ({' and '.join(map(self.describe, lines))})" if lines else ""

    def _line_counts(self, line: Line, counts: collections.Counter[str]) -> LineCounts:
        remarks = trace_remarks.remarks(counts, self._splits(line))
        return LineCounts(
            cell=self.artifact.request.cells[line[0]].name,
            line=line[1],
            source=self.source(line),
            instructions=counts["instructions"],
            reads=counts["reads"],
            writes=counts["writes"],
            atomics=counts["atomics"],
            sectors=counts["read sectors"] + counts["write sectors"],
            bank_conflicts=counts["bank_conflicts"],
            branches=counts["branches"],
            divergent_branches=counts["divergent_branches"],
            remarks=tuple(f"{self.describe(line)} {remark}" for remark in remarks),
            matrix_flops=counts["matrix_flops"],
        )


class Trace(Displayable):
    """The record of one launch on the simulator, which `Kernel.trace` returns.

    A notebook shows a trace as a picture of the memory accesses, and a table of each line's costs.
    """

    _details: TraceDetails

    @property
    def faults(self) -> tuple[KernelFault, ...]:
        """The races, reads of unwritten memory and divergent barriers that were found. A trace goes on past them."""
        return self._details.faults

    @property
    def sampled(self) -> bool:
        """Whether only some blocks ran. The counts are then scaled up to the whole grid."""
        return self._details.is_sampled

    @property
    def lines(self) -> tuple[LineCounts, ...]:
        """The counts for each line of source that ran, in the order of the source."""
        return self._details.lines

    @property
    def sectors(self) -> int:
        """The number of distinct 32-byte sectors of global memory in each warp's load or store, summed."""
        return sum(line.sectors for line in self.lines)

    @property
    def bank_conflicts(self) -> int:
        """The number of extra passes through shared memory that bank conflicts cause."""
        return sum(line.bank_conflicts for line in self.lines)

    @property
    def instructions(self) -> int:
        """The number of PTX instructions run by each warp, or of Tile IR operations run by each tile block, summed."""
        return sum(line.instructions for line in self.lines)

    @property
    def matrix_flops(self) -> int:
        """The floating-point operations of `mma` and `wgmma` instructions. A multiply-add counts as two."""
        return sum(line.matrix_flops for line in self.lines)

    @functools.cached_property
    def accesses(self) -> Any:
        """A NumPy record array of the first blocks' accesses, in the order in which the simulator made them.

        The fields are `line`, `array`, `index`, `kind`, `block`, `thread` and `barriers`. `kind` is "read", "write" or
        "atomic", and `barriers` is the number of barriers that the block had passed. If the source has files, a last
        field, `cell`, names the file or the cell of the line.
        """
        log, cells = self._details.log, self._details.artifact.request.cells
        return _access_records(log.chunks, log.numbers, math.prod(self._details.block), cells)

    def __repr__(self) -> str:
        details, counts = self._details, f"{self.sectors:,} sectors, {self.bank_conflicts:,} bank conflicts"
        if self.matrix_flops:
            counts += f", {self.matrix_flops:,} floating-point operations on the tensor cores"
        return "\n".join([details.headline, counts, *details.notes(), *details.findings()])

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_log" in state:
            # Released pickles hold these fields in the trace itself, and their logs cannot count lines again.
            details = TraceDetails(
                *(state[name] for name in ("_name", "_artifact", "_grid", "_block", "_log", "faults"))
            )
            details.lines = state["lines"]
            state = {"_details": details}
        vars(self).update(state)


def details_of(traced: Trace) -> TraceDetails:
    return traced._details


def trace(launch: Launch, most_threads: int = MOST_THREADS, keeps_accesses: bool = True) -> Trace:
    """Traces a launch, and raises any fault that ends it. Without `keeps_accesses`, only the counts are recorded."""
    log = WarpLog() if keeps_accesses else AccessLog(False)
    traced, fault = trace_until_fault(launch, log, most_threads, _affordable_blocks(launch))
    if fault:
        raise fault
    return traced


def trace_until_fault(
    launch: Launch, log: AccessLog, most_threads: int = MOST_THREADS, most_blocks: int | None = None
) -> tuple[Trace, KernelFault | None]:
    """Runs a launch on copies of its arrays. Returns the trace of what ran, and the fault that ended the launch."""
    simulator, traced = devices.simulator(), Trace()
    with simulator.restoring_statics(launch):
        outcome = simulator.run(launch.copy(), [log], sampling.sample(most_threads, most_blocks), Policy.WARN)
    name = launch.signature.name
    traced._details = TraceDetails(name, launch.artifact, launch.grid, launch.block, log, outcome.warnings)
    return traced, outcome.fault


def _affordable_blocks(launch: Launch) -> int | None:
    """Finds from a quick look at a few blocks how many a trace has time for. None means that there is no limit."""
    if math.prod(launch.grid) <= _FEWEST_BLOCKS_TO_SAMPLE or launch.is_cooperative:
        return None
    try:
        return int(_MOST_ACCESSES / max(profile.glance(launch).effort, 1))
    except KernelFault:
        # The trace itself will meet the fault, and say more about it.
        return None


def _access_records(chunks: list[Chunk], block_numbers: Any, threads_per_block: int, cells: Sequence[Cell]) -> Any:
    lengths = [len(chunk.threads) for chunk in chunks]

    def concatenated(arrays: list[Any]) -> Any:
        return np.concatenate([np.zeros(0, np.int64), *arrays])

    def repeated(values: list[Any], dtype: Any) -> Any:
        return np.array(values, dtype).repeat(lengths)

    blocks, threads = np.divmod(concatenated([chunk.threads for chunk in chunks]), threads_per_block)
    columns = {
        "line": repeated([chunk.line[1] for chunk in chunks], np.int32),
        "array": repeated([chunk.array for chunk in chunks], str),
        "index": concatenated([chunk.indices for chunk in chunks]),
        "kind": repeated([chunk.kind for chunk in chunks], str),
        "block": block_numbers[blocks],
        "thread": threads,
        "barriers": concatenated([chunk.barriers for chunk in chunks]),
    }
    if any(cell.is_file for cell in cells):
        columns["cell"] = repeated([cells[chunk.line[0]].name for chunk in chunks], object)
    return np.rec.fromarrays(list(columns.values()), [(name, column.dtype) for name, column in columns.items()])
