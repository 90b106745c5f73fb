"""What both interpreters run under: it divides a grid into batches, and passes their events on to the observers."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from rustkernel.errors import KernelFault, Place, Triple
from rustkernel.simulator import sampling
from rustkernel.simulator.events import (
    AccessEvent,
    AccessHandler,
    BatchEvent,
    InstructionEvent,
    LaunchEvent,
    Observer,
    Restart,
    Subscribers,
    Taints,
)
from rustkernel.simulator.findings import Findings, Policy
from rustkernel.simulator.grid import Grid
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.regions import Array, Region
from rustkernel.simulator.sampling import BlockChooser, Stratum, Workload
from rustkernel.simulator.watchdog import Watchdog

Pauses = Generator[InstructionEvent, None, None]
"""Work that is done as the generator advances. It yields each instruction at which an observer has asked to pause."""


class Halt(Exception):
    """An interpreter raises this to end a launch early without a fault of its own, as it does after a panic."""


class Monitor:
    """The state of one launch that does not depend on the interpreter."""

    def __init__(
        self,
        grid: Grid,
        policy: Policy,
        watchdog: Watchdog,
        observers: Sequence[Observer],
        choose_blocks: BlockChooser | None = None,
    ) -> None:
        self.grid, self.policy, self.watchdog = grid, policy, watchdog
        self.subscribers = Subscribers(observers)
        self.findings: Findings
        """What the checks have found since the launch last started. `execute` sets it."""
        self._choose_blocks = choose_blocks
        self._access_handlers: dict[Region, list[AccessHandler]] = {}
        self._first_thread = 0
        """The number of the current batch's first thread."""
        self._instruction_count = self._instruction_count_at_pause = 0

    def execute(
        self,
        run_batch: Callable[[Array], Pauses],
        memory: Memory,
        workload: Workload,
        blocks_per_batch: int,
        tracks_taint: bool,
    ) -> Pauses:
        """Runs the launch, and runs it again whenever an observer raises `Restart`.

        `run_batch` is the interpreter. It is given the numbers in the grid of a batch's blocks.
        """
        grid, strata = self.grid, [(workload.block_count, 1.0)]
        if self._choose_blocks or grid.blocks_per_cluster > 1:
            chosen = self._choose_blocks(workload) if self._choose_blocks else [Stratum(np.arange(grid.block_count), 1)]
            chosen = sampling.whole_clusters(chosen, grid)
            grid.selected_blocks = np.concatenate([stratum.blocks for stratum in chosen])
            strata = [(len(stratum.blocks), stratum.scale) for stratum in chosen]
        total = sum(count for count, _ in strata)
        self.watchdog.block_total = total if total > blocks_per_batch else None
        shape = grid.shape, grid.threads_per_block, grid.block_shape is not None, grid.selected_blocks
        for attempt in itertools.count():
            self.findings, self._instruction_count = Findings(grid, self.policy), 0
            event = LaunchEvent(attempt, *shape, tracks_taint, memory, self.findings, grid.blocks_per_cluster)
            for handler in self.subscribers.on_launch:
                handler(event)
            with contextlib.suppress(Restart):
                try:
                    yield from self._run_batches(run_batch, self._batches(strata, blocks_per_batch))
                except KernelFault as fault:
                    self._end_launch(fault)
                    raise
                self._end_launch(None)
                return

    def step(self) -> None:
        """Marks the run of one basic block or region. Raises `Overdue` if the timeout has passed."""
        for handler in self.subscribers.on_step:
            handler()
        self.watchdog.step()

    def publish_instruction(self, event: InstructionEvent) -> Pauses:
        for handler in self.subscribers.on_instruction:
            handler(event)
        self._instruction_count += 1
        # A restarted launch repeats the same instructions. It does not pause until it is past the last pause.
        if event.is_pause_requested and self._instruction_count > self._instruction_count_at_pause:
            self._instruction_count_at_pause = self._instruction_count
            with self.watchdog.paused():
                yield event

    def publish(self, handlers: str, event: object) -> None:
        """Passes an event to the subscribers of the `Observer` method that has this name."""
        for handler in getattr(self.subscribers, handlers):
            handler(event)

    def is_watched(self, region: Region) -> bool:
        """Whether any observer subscribes to the accesses of a region. Ask this before `publish_access`."""
        handlers = self._access_handlers.get(region)
        if handlers is None:
            handlers = self._access_handlers[region] = self.subscribers.on_access(region)
        return bool(handlers)

    def publish_access(self, event: AccessEvent) -> Taints | None:
        """Returns the taints that the observers put on the values that are read."""
        taints = None
        for handler in self._access_handlers[event.region]:
            if added := handler(event):
                taints = {**added, **taints} if taints else added
        return taints

    def fault(self, kind: type[KernelFault], message: str, place: Place | None, lane: int, hint: str) -> KernelFault:
        """Makes a fault that names the block and the thread of a lane of the current batch."""
        return kind(message, place, *self.coordinates(lane), hint=hint)

    def coordinates(self, lane: int) -> tuple[Triple, Triple | None]:
        """Returns the block and the thread of a lane of the current batch."""
        return self.grid.coordinates(self._first_thread + lane)

    def _batches(self, strata: Sequence[tuple[int, float]], blocks_per_batch: int) -> Iterator[BatchEvent]:
        """Divides each stratum, given as a number of blocks and their scale, into batches."""
        start, selected = 0, self.grid.selected_blocks
        for count, scale in strata:
            for first in range(start, start + count, blocks_per_batch):
                positions = np.arange(first, min(first + blocks_per_batch, start + count))
                yield BatchEvent(positions if selected is None else selected[positions], first, scale)
            start += count

    def _run_batches(self, run_batch: Callable[[Array], Pauses], batches: Iterator[BatchEvent]) -> Pauses:
        try:
            for batch in batches:
                self.watchdog.blocks_done = batch.blocks_before
                self._first_thread = batch.blocks_before * self.grid.threads_per_block
                # Each batch has new regions of shared and local memory, and this would keep the old ones alive.
                self._access_handlers.clear()
                for on_batch in self.subscribers.on_batch:
                    on_batch(batch)
                yield from run_batch(batch.blocks)
                for on_batch_end in self.subscribers.on_batch_end:
                    on_batch_end()
        except Halt:
            pass
        except KernelFault as fault:
            self.findings.report_likely_cause(fault)
            raise

    def _end_launch(self, fault: KernelFault | None) -> None:
        for handler in self.subscribers.on_launch_end:
            handler(fault)
