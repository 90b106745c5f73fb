"""Checks the grid, the block and the dynamic shared memory of a SIMT launch, and chooses their defaults."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from rustkernel.errors import ArgumentError, Triple
from rustkernel.launch.launch import Buffer, Launch, LaunchConfig
from rustkernel.model import architectures
from rustkernel.model.signature import Signature, Space
from rustkernel.model.tensor_maps import is_descriptor, takes_array

MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_BLOCK_THREADS = 1024
_DEFAULT_BLOCK_THREADS = 256
_DEFAULT_2D_BLOCK_WIDTH = 16

Geometry = tuple[Triple, Triple, int]
"""A grid, a block, and the bytes of dynamic shared memory."""


def triple(kernel_name: str, what: str, value: Any) -> Triple:
    """Pads an int, or a tuple of up to three, with ones. `what` is "grid" or "block", for the message."""
    sides = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(sides) <= 3 or not all(map(is_count, sides)):
        fix = "Use // to divide." if any(isinstance(side, float) for side in sides) else "Pass one of those."
        raise ArgumentError(
            f"{kernel_name}: the {what} is a count or a tuple of up to three, but it got {value!r}. {fix}"
        )
    x, y, z = (*map(int, sides), 1, 1)[:3]
    return x, y, z


def is_count(value: Any) -> bool:
    """Whether a value is an integer of 0 or more. Bools and NumPy's durations are not."""
    return (
        isinstance(value, int | numbers.Integral) and not isinstance(value, bool | np.timedelta64) and int(value) >= 0
    )


def ceil_div(length: int, step: int) -> int:
    """The number of steps that it takes to cover a length."""
    return -(-length // step)


def default_block_threads(signature: Signature) -> int:
    """The threads in a default block, unless the kernel's contract fixes the block."""
    return min(signature.contract.max_threads or _DEFAULT_BLOCK_THREADS, _DEFAULT_BLOCK_THREADS)


def too_large_to_cooperate(launch: Launch, gpu: str, multiprocessors: int, blocks_each: int) -> ArgumentError:
    """The error for a cooperative launch whose blocks do not all fit on the named GPU."""
    limit = f"{gpu} holds at most {multiprocessors * blocks_each} such blocks"
    return ArgumentError(
        f"{launch.signature.name}: a cooperative launch runs all its blocks at once, and grid {launch.grid} has "
        f"{math.prod(launch.grid)}. But {limit}: {blocks_each} on each of {multiprocessors} multiprocessors"
        f"{', in whole clusters' if math.prod(launch.cluster) > 1 else ''}. Use a smaller grid, and a grid-stride loop."
    )


class Planner:
    """Works out the geometry of one kernel's launches. It caches each result, since checking takes long."""

    def __init__(self, signature: Signature, arch: str) -> None:
        self._signature, self._arch = signature, arch
        arrays = [parameter for parameter in signature.parameters if takes_array(parameter)]
        outputs = [
            index for index, parameter in enumerate(arrays) if parameter.mutable and not is_descriptor(parameter)
        ]
        disjoint_slices = [index for index in outputs if arrays[index].space]
        # Like a DisjointSlice, an output that `writes_all_elems` names has a thread for each element.
        owned = disjoint_slices or [
            index for index in outputs if ("writes_all_elems", arrays[index].name) in signature.contract.verify
        ]
        self._sizing_output = next(iter(owned or outputs), None)
        """The index of the buffer that a default grid covers: the first of those, or else the first output."""
        self._space = (arrays[owned[0]].space or Space()) if owned else None
        self._cached_plan = functools.lru_cache(maxsize=256)(self._plan)

    def plan(self, config: LaunchConfig, buffers: Sequence[Buffer]) -> Geometry:
        """The geometry of one launch. It raises if the kernel or the GPU does not allow it."""
        shape = None if config.grid or self._sizing_output is None else buffers[self._sizing_output].shape
        geometry = self._cached_plan(config.grid, config.block, config.shared_bytes, shape)
        if 0 in geometry[0] and all(buffer.array.size for buffer in buffers):
            raise self._error(f"a grid of {geometry[0]} runs no threads. Round up: (n + block - 1) // block.")
        return geometry

    def _plan(
        self, grid: Triple | None, block: Triple | None, shared_bytes: int | None, output_shape: tuple[int, ...] | None
    ) -> Geometry:
        if grid is None or block is None:
            grid, block = self._default_grid_and_block(output_shape, block)
            grid = self._whole_clusters(grid)
        self._check_hardware_limits(grid, block)
        self._check_contract(grid, block)
        return grid, block, self._dynamic_shared_bytes(shared_bytes)

    def _check_hardware_limits(self, grid: Triple, block: Triple) -> None:
        for what, sides, limits in (("grid", grid, MAX_GRID), ("block", block, _MAX_BLOCK)):
            if any(side > limit for side, limit in zip(sides, limits, strict=True)):
                raise self._error(f"the {what} is {sides}, but a GPU allows at most {limits}. Make it smaller.")
        threads = math.prod(block)
        if not 1 <= threads <= _MAX_BLOCK_THREADS:
            raise self._error(f"a block has 1 to {_MAX_BLOCK_THREADS} threads, but {block} has {threads}. Try 256.")

    def _check_contract(self, grid: Triple, block: Triple) -> None:
        """Checks what the kernel declares about its launches, and what its body assumes."""
        contract, traits, threads = self._signature.contract, self._signature.traits, math.prod(block)
        if contract.block not in (None, block):
            raise self._error(f"its contract fixes the block at {contract.block}, but it got {block}. Use that block.")
        if contract.max_threads and threads > contract.max_threads:
            raise self._error(
                f"its launch bounds allow {contract.max_threads} threads in a block, but {block} has {threads}. "
                "Use a smaller block."
            )
        rank = max((axis + 1 for axis in range(3) if grid[axis] > 1 or block[axis] > 1), default=1)
        rank_limits = [(contract.domain, f"its contract has domain = {contract.domain}")] if contract.domain else []
        rank_limits += [(limit, f"it uses index_{limit}d") for limit in (1, 2) if f"index_{limit}d" in traits]
        for limit, reason in rank_limits:
            if rank > limit:
                raise self._error(
                    f"{reason}, which holds only in a {limit}-D launch, but grid {grid} with block {block} is "
                    f"{rank}-D. Launch it in {limit}-D."
                )
        if contract.narrow and any(blocks * side > 1 << 32 for blocks, side in zip(grid, block, strict=True)):
            raise self._error(
                f"its contract has coordinates = u32, but grid {grid} with block {block} has more than 2^32 threads "
                "along an axis. Use a smaller grid."
            )
        if (blocks := math.prod(contract.cluster or ())) > (limit := architectures.cluster_blocks(self._arch)):
            raise self._error(
                f"its clusters of {contract.cluster} have {blocks} blocks, but {self._arch} allows at most {limit}. "
                "Use a smaller cluster."
            )
        if grid != (whole := self._whole_clusters(grid)):
            raise self._error(
                f"its clusters have {contract.cluster} blocks, and a grid must be a whole number of clusters along "
                f"each axis, but it got {grid}. Try {whole}."
            )
        if contract.capability > architectures.number(self._arch):
            raise self._error(
                f"its contract needs sm_{contract.capability}, but it was compiled for {self._arch}. "
                "Compile it for a newer architecture."
            )

    def _whole_clusters(self, grid: Triple) -> Triple:
        """Rounds a grid up to a multiple of the kernel's cluster, if it has one."""
        cluster = self._signature.contract.cluster or (1, 1, 1)
        x, y, z = (ceil_div(blocks, side) * side for blocks, side in zip(grid, cluster, strict=True))
        return x, y, z

    def _dynamic_shared_bytes(self, requested: int | None) -> int:
        """The requested size, or the one size that the contract allows."""
        signature, allowed = self._signature, self._signature.contract.shared
        if requested is None:
            needs_size = allowed[0] != allowed[1] if allowed else "dynamic_shared" in signature.traits
            if needs_size:
                raise self._error(f"it uses dynamic shared memory. Give the size: {signature.name}.on(shared_bytes=…).")
            requested = allowed[0] if allowed else 0
        if allowed and not allowed[0] <= requested <= allowed[1]:
            sizes = allowed[0] if allowed[0] == allowed[1] else f"{allowed[0]} to {allowed[1]}"
            raise self._error(
                f"its contract allows {sizes} bytes of dynamic shared memory, not {requested}. Pass that."
            )
        available = architectures.shared_bytes(self._arch) - signature.shared_bytes
        if requested > available:
            raise self._error(
                f"{self._arch} has room for {available} bytes of dynamic shared memory, not {requested}. Use less."
            )
        return requested

    def _default_grid_and_block(self, shape: tuple[int, ...] | None, block: Triple | None) -> tuple[Triple, Triple]:
        """Covers an output of this shape, with one thread or warp for each part that its index space gives an owner.

        The output must be a DisjointSlice, unless the caller has chosen the block.
        """
        contract, traits = self._signature.contract, self._signature.traits
        space = self._space or (Space() if block else None)
        if shape is None or space is None:
            raise self._no_default("it has no DisjointSlice to size the launch by")
        is_flat = space.rank == 1 and ("index_1d" in traits or not ("rows" in traits or contract.domain > 1))
        block = block or contract.block or self._default_block(is_flat)
        if 0 in block:
            # The checks that follow refuse this block with a better message.
            return (1, 1, 1), block
        if block[2] > 1 or contract.domain > 2:
            raise self._no_default("it is a 3-D kernel")
        length = math.prod(shape)
        if is_flat and block[1] == 1:
            rows, columns = 1, length
        elif space.width is None and len(shape) < 2:
            raise self._no_default(f"it is a 2-D kernel, and an output of shape {shape} has no rows")
        else:
            columns = space.width or shape[-1]
            rows = ceil_div(length, max(columns, 1))
        rows_per_block = block[1] * space.tile[0]
        columns_per_block = ceil_div(block[0], 32) if space.by_warp else block[0] * space.tile[1]
        return (ceil_div(columns, columns_per_block), ceil_div(rows, rows_per_block), 1), block

    def _default_block(self, is_flat: bool) -> Triple:
        traits, threads = self._signature.traits, default_block_threads(self._signature)
        if {"shared", "dynamic_shared", "raw_indices"}.intersection(traits):
            feature = "shared memory" if "shared" in traits else "block or thread indices"
            raise self._no_default(f"it uses {feature}, so its result may depend on the block")
        if is_flat or threads < _DEFAULT_2D_BLOCK_WIDTH:
            return threads, 1, 1
        return _DEFAULT_2D_BLOCK_WIDTH, threads // _DEFAULT_2D_BLOCK_WIDTH, 1

    def _no_default(self, reason: str) -> ArgumentError:
        return self._error(f"{reason}. Say how to launch it: {self._signature.name}[grid, block](…).")

    def _error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self._signature.name}: {message}")
