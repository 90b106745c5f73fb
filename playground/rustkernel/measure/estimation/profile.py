"""Simulates a few blocks of a launch, within a budget of work, and totals what each of their instructions did."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rustkernel import devices
from rustkernel.errors import KernelFault, KernelPanic, MemoryFault
from rustkernel.launch.launch import Launch
from rustkernel.simulator.findings import Policy
from rustkernel.simulator.observers.loop_progress import LimitedProfiler
from rustkernel.simulator.observers.profiler import Site
from rustkernel.simulator.regions import Array
from rustkernel.simulator.sampling import Stratum, Workload

THOROUGH, QUICK = 2.5e6, 4e4
"""Budgets of work, in the profiler's units. The quick one is for a panel, which is drawn after every edit."""

_FIRST_THREADS, _FEWEST_BLOCKS = 1024, 4
_MOST_THREADS, _MOST_BLOCKS = 1 << 15, 128
_BUSY_RATIO = 10


class Profile:
    """What the sampled blocks did. Counts are scaled up if the blocks were cut short."""

    def __init__(self, launch: Launch, recorded: LimitedProfiler) -> None:
        self.launch, self.recorded = launch, recorded
        self.blocks, self.block_total = len(recorded.blocks), math.prod(launch.grid)

    def scale(self, instruction: Any) -> float:
        """The factor that makes up for the iterations that were not simulated."""
        return 1 / (self.recorded.progress or 1) if id(instruction) in self.recorded.looping else 1.0

    @functools.cached_property
    def runs(self) -> list[tuple[Sequence[Any], Array]]:
        """Each basic block's instructions, and how often each warp ran it, with a row for each block."""
        by_start: dict[int, tuple[Sequence[Any], list[Array]]] = {}
        for instructions, warps in self.recorded.steps:
            by_start.setdefault(id(instructions[0]), (instructions, []))[1].append(warps)
        return [
            (instructions, np.sum(masks, 0).reshape(self.blocks, -1) * self.scale(instructions[0]))
            for instructions, masks in by_start.values()
        ]

    def sites(self, space: str) -> list[Site]:
        sites = self.recorded.sites.values()
        return [site for site in sites if site.region.space == space and site.requests]

    @functools.cached_property
    def instructions(self) -> Array:
        """The instructions that each sampled block's warps ran."""
        return sum((len(instructions) * counts.sum(1) for instructions, counts in self.runs), np.zeros(self.blocks))

    @property
    def effort(self) -> float:
        """What it costs to trace one block, counted in threads' accesses to memory. A warp's instruction is one."""
        sites = (site for site in self.recorded.sites.values() if site.examined)
        accesses = sum(site.lanes / site.examined * len(site.times) * self.scale(site.instruction) for site in sites)
        return float(accesses / self.blocks + self.instructions.mean())


def glance(launch: Launch) -> Profile:
    """Profiles as little of a launch as shows how much work a block has."""
    return _run(launch, 0, QUICK)


def samples(launch: Launch, budget: float) -> list[Profile]:
    """Profiles a launch on copies of its arrays. Raises any panic or bad access that the sampled blocks meet."""
    sample = _sample_of_blocks(launch, budget)
    return list(filter(None, (sample, _busy_first_block(sample))))


def _sample_of_blocks(launch: Launch, budget: float) -> Profile:
    first = _run(launch, _FIRST_THREADS, budget)
    work, threads = first.recorded.work, _MOST_THREADS
    # A larger sample is worth its cost only if the blocks differ.
    if first.blocks == first.block_total or not np.ptp(first.instructions) or 5 * work > budget:
        return first
    while threads > 4 * _FIRST_THREADS and work * threads / _FIRST_THREADS > 4 * budget:
        threads //= 2
    second = _run(launch, threads, budget - work)
    return first if second.recorded.is_cut else second


def _busy_first_block(sample: Profile) -> Profile | None:
    """Profiles the first block as if it were the whole grid. It is None unless that block dwarfs those of the sample.

    Kernels often leave a serial part to their first thread, and a sample would rarely include it.
    """
    if 0 in sample.recorded.blocks:
        return None
    profiler = LimitedProfiler(_FEWEST_BLOCKS, QUICK)
    if _simulate(sample.launch, profiler, lambda _: [Stratum(np.arange(1), 1)]):
        return None
    first = Profile(sample.launch, profiler)
    first.block_total = first.blocks
    return first if first.instructions.max() > _BUSY_RATIO * sample.instructions.max() else None


def _run(launch: Launch, threads: int, budget: float, is_whole: bool = False) -> Profile:
    def choose(workload: Workload) -> list[Stratum]:
        total = workload.block_count
        count = min(max(threads // workload.work_per_block, _FEWEST_BLOCKS), _MOST_BLOCKS, total)
        if is_whole or (launch.is_cooperative and not workload.are_blocks_independent):
            return [Stratum(np.arange(total), 1)]
        return [Stratum(_spread(total, count) if workload.are_blocks_independent else np.arange(count), 1)]

    profiler = LimitedProfiler(_FEWEST_BLOCKS if is_whole else _MOST_BLOCKS, budget)
    if not (fault := _simulate(launch, profiler, choose)):
        return Profile(launch, profiler)
    if is_whole or isinstance(fault, KernelPanic | MemoryFault):
        raise fault
    # The blocks may have been waiting for others that are not in the sample.
    return _run(launch, threads, budget, is_whole=True)


def _simulate(
    launch: Launch, profiler: LimitedProfiler, choose: Callable[[Workload], list[Stratum]]
) -> KernelFault | None:
    simulator = devices.simulator()
    untimed = dataclasses.replace(launch, config=launch.config._replace(timeout=None), tracks_writes=False)
    with simulator.restoring_statics(launch):
        return simulator.run(untimed.copy(), [profiler], choose, Policy.IGNORE).fault


def _spread(total: int, count: int) -> Array:
    """Takes a block at random from each of `count` equal parts of the grid."""
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
