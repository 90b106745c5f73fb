"""Converts the simulator's numbers for blocks and threads to the coordinates that a kernel sees."""

import math

import numpy as np

from rustkernel.errors import Triple
from rustkernel.simulator.regions import Array

WARP, WARPGROUP = 32, 128
MOST_THREADS = 2**32 - 1
"""The most threads that a simulation can run, because the race check keeps a thread's number in 32 bits."""


class Grid:
    """The shape of a launch. Threads are numbered through the blocks that run, in the order in which those run."""

    def __init__(self, shape: Triple, block_shape: Triple | None, cluster_shape: Triple = (1, 1, 1)) -> None:
        """A tile kernel has no `block_shape`. Each of its tile blocks counts as one thread."""
        self.shape, self.block_shape = shape, block_shape
        self.block_count, self.threads_per_block = math.prod(shape), math.prod(block_shape or ())
        self.cluster_shape, self.blocks_per_cluster = cluster_shape, math.prod(cluster_shape)
        self.selected_blocks: Array | None = None
        """The numbers of the blocks that run, in order, or None if they all run in the grid's order."""

    def coordinates(self, thread: int) -> tuple[Triple, Triple | None]:
        """Returns a thread's block index, and its thread index within that block."""
        block, thread_in_block = divmod(thread, self.threads_per_block)
        if self.selected_blocks is not None:
            block = int(self.selected_blocks[block])
        return _unravel(block, self.shape), self.block_shape and _unravel(thread_in_block, self.block_shape)

    def clusters_of(self, blocks: Array) -> Array:
        """Returns, for each of these blocks, the number of the first block of its cluster."""
        starts = (
            index - index % side for index, side in zip(_unravel(blocks, self.shape), self.cluster_shape, strict=True)
        )
        return np.ravel_multi_index(tuple(starts), self.shape, order="F")

    def blocks_of(self, clusters: Array) -> Array:
        """Returns the blocks of the clusters that start at these blocks, each cluster in the order of its ranks."""
        steps = np.ravel_multi_index(
            _unravel(np.arange(self.blocks_per_cluster), self.cluster_shape), self.shape, order="F"
        )
        return (clusters[:, None] + steps).reshape(-1)


def _unravel(number: Array, shape: Triple) -> Triple:
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])
