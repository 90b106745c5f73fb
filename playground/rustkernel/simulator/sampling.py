"""Chooses which blocks of a grid run, for tools that need only part of a launch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rustkernel.errors import Error
from rustkernel.simulator.grid import Grid
from rustkernel.simulator.regions import Array

_SAMPLE_THREADS = 1 << 16
_MOST_LEADING_BLOCKS, _FEWEST_SAMPLED_BLOCKS = 8, 4


class Workload(NamedTuple):
    """What an interpreter knows about a launch before it runs."""

    block_count: int
    work_per_block: int
    """The cost of simulating one block, as a number of threads."""
    are_blocks_independent: bool
    """False if a block may wait for another block."""


class Stratum(NamedTuple):
    """Some blocks to run, which all have the same weight in a sample."""

    blocks: Array
    """The blocks' numbers in the grid."""
    scale: float
    """How many blocks of the grid each of these stands for."""


BlockChooser = Callable[[Workload], Sequence[Stratum]]


def sample(most_threads: int, most_blocks: int | None = None) -> BlockChooser:
    """Runs a launch of up to `most_threads` whole. Of a larger one, runs the first few blocks and some at random.

    `most_blocks` is a second limit, for blocks that each have much to do and do not wait for each other.
    """

    def choose(workload: Workload) -> list[Stratum]:
        total = count = workload.block_count
        if total * workload.work_per_block > most_threads:
            affordable = min(_SAMPLE_THREADS, most_threads // 2) // workload.work_per_block
            count = min(max(affordable, _FEWEST_SAMPLED_BLOCKS), total)
        if most_blocks is not None and count > most_blocks and workload.are_blocks_independent:
            count = min(max(most_blocks // 2, _FEWEST_SAMPLED_BLOCKS), count)
        # A block may wait for the blocks before it, so dependent blocks are taken from the start of the grid.
        if count == total or not workload.are_blocks_independent:
            return [Stratum(np.arange(count), total / max(count, 1))]
        leading = min(count // 2, _MOST_LEADING_BLOCKS)
        others = np.sort(np.random.default_rng(0).choice(total - leading, count - leading, replace=False))
        return [Stratum(np.arange(leading), 1), Stratum(others + leading, (total - leading) / (count - leading))]

    return choose


def whole_clusters(strata: Sequence[Stratum], grid: Grid) -> Sequence[Stratum]:
    """Widens each stratum to the clusters of its blocks, and lists the blocks cluster by cluster."""
    if grid.blocks_per_cluster == 1:
        return strata
    widened, taken = [], np.zeros(0, np.int64)
    for blocks, scale in strata:
        if (clusters := np.setdiff1d(grid.clusters_of(blocks), taken)).size:
            members, taken = grid.blocks_of(clusters), np.append(taken, clusters)
            widened.append(Stratum(members, scale))
    # The last stratum stands for the rest of whatever the chosen blocks stood for.
    *leading, (blocks, scale) = widened
    if any(stratum.scale != 1 for stratum in strata):
        scale = (grid.block_count - sum(len(each.blocks) * each.scale for each in leading)) / len(blocks)
    return [*leading, Stratum(blocks, scale)]


def only(blocks: Array) -> BlockChooser:
    """Runs only the blocks with these numbers. The launch raises `Error` if a block may wait for another."""

    def choose(workload: Workload) -> list[Stratum]:
        if not workload.are_blocks_independent:
            raise Error("Some blocks cannot run alone, because a block of this kernel may wait for another.")
        return [Stratum(np.asarray(blocks), 1)]

    return choose
