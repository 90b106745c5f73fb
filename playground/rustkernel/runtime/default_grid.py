"""Finds out whether the default grid was too small for a kernel that computes its own addresses.

The default grid has a thread for each element of the first DisjointSlice. That is certain to be enough only if each
thread writes through its typed index. Any other kernel may need another grid, or may be meant to leave elements alone,
so its first launch on arrays of each shape is examined.
"""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rustkernel.devices.base import Device, Outcome
from rustkernel.errors import ArgumentError, Triple, warn
from rustkernel.launch import arrays
from rustkernel.launch.launch import Launch, LoadedKernel
from rustkernel.model.signature import Parameter
from rustkernel.runtime import coverage
from rustkernel.simulator import sampling

_UNCHECKED_ADDRESSING = re.compile(r"get_unchecked_mut|as_mut_ptr|from_raw_parts\w*")
_MOST_SIMULATED_THREADS, _SIMULATED_SECONDS = 1 << 18, 20.0
_MOST_SIMULATED_BYTES, _MOST_EDGE_BLOCKS = 1 << 28, 32
_MOST_SHAPES = 256


@dataclasses.dataclass
class _KernelFacts:
    """What is known of one compiled kernel. Every call without a grid needs this, so it is computed once."""

    has_own_addresses: bool
    """Whether the kernel may write elsewhere than at each thread's typed index."""
    has_several_slices: bool
    examined: set[tuple[object, ...]] = dataclasses.field(default_factory=set)
    """The block and array shapes for which the default grid has been examined."""


def is_a_guess(launch: Launch) -> bool:
    """Whether the grid is the default one, and the kernel's types do not show that it covers every output."""
    if launch.config.grid or launch.signature.is_tile:
        return False
    facts = _facts(launch.kernel)
    return facts.has_own_addresses or (
        facts.has_several_slices
        and len({(buffer.shape, buffer.parameter.space) for buffer in launch.buffers if buffer.parameter.space}) > 1
    )


def needs_examining(launch: Launch) -> bool:
    return is_a_guess(launch) and _shapes(launch) not in _facts(launch.kernel).examined


def examine(after: Launch, before: Launch, device: Device, outcome: Outcome) -> None:
    """Raises if one more block would have written more of the first output, after restoring the outputs.

    `after` is the finished launch, and `before` holds the data that it started from. Only the simulator tries the
    larger grid, since on a GPU an unsafe kernel might write out of bounds with it.
    """
    # A launch that fits in memory must not fail because the copies for this test do not.
    with contextlib.suppress(MemoryError):
        result = coverage.find(after, before, device, outcome.written_masks, may_simulate=_is_small(after))
        if result.unwritten and any(buffer.parameter.space for buffer in after.written):
            _try_larger_grids(after, before, result.unwritten, outcome)
    _note_examined(after)


def examine_on_copies(launch: Launch, device: Device) -> None:
    """Runs and examines a launch on copies of its arrays, if it needs examining."""
    if needs_examining(launch):
        device.delegate(_run_and_examine, launch)
        _note_examined(launch)


def advice(launch: Launch) -> str:
    return f"Say how to launch it: {launch.signature.name}[grid, block](…)."


def _run_and_examine(launch: Launch, device: Device) -> None:
    copy = launch.copy(tracks_writes=True)
    with device.restoring_statics(launch):
        outcome = device.run(copy)
    if outcome.fault:
        raise outcome.fault
    examine(copy, launch, device, outcome)


def _note_examined(launch: Launch) -> None:
    examined = _facts(launch.kernel).examined
    if len(examined) >= _MOST_SHAPES:
        examined.clear()
    examined.add(_shapes(launch))


def _facts(loaded_kernel: LoadedKernel) -> _KernelFacts:
    if __name__ not in loaded_kernel.loaded:
        outputs = [parameter for parameter in loaded_kernel.signature.parameters if _is_plain_output(parameter)]
        spaces = [parameter.space for parameter in outputs if parameter.space]
        # A slice of tiles says in its type which elements a thread owns, however the thread then writes them.
        has_tiles = any(space.tile != (1, 1) for space in spaces)
        is_unchecked = not has_tiles and _addresses_unchecked(loaded_kernel)
        loaded_kernel.loaded[__name__] = _KernelFacts(is_unchecked or 0 < len(spaces) < len(outputs), len(spaces) > 1)
    facts: _KernelFacts = loaded_kernel.loaded[__name__]
    return facts


def _is_plain_output(parameter: Parameter) -> bool:
    return parameter.mutable and not parameter.is_atomic and coverage.is_declared_output(parameter)


def _addresses_unchecked(loaded_kernel: LoadedKernel) -> bool:
    # Most sources never mention these functions, and then need no parsing.
    if not any(_UNCHECKED_ADDRESSING.search(cell.text) for cell in loaded_kernel.module.artifact.request.cells):
        return False
    return any(map(_UNCHECKED_ADDRESSING.fullmatch, _names_used_by(loaded_kernel)))


def _names_used_by(loaded_kernel: LoadedKernel) -> set[str]:
    """Returns the identifiers in a kernel and in whatever it may call. The other kernels of its cell do not count."""
    # Importing the Rust parser is slow, and a launch with an explicit grid never needs it.
    from rustkernel.syntax import cfg, scopes, tree

    request = loaded_kernel.module.artifact.request
    root = scopes.Scope.of([cfg.apply(cell.text, request.features, request.debug).text for cell in request.cells])
    items = [item for item, _ in root.everything()]
    kernel = [
        item for item in items if item.type == "function_item" and tree.name(item) == loaded_kernel.signature.name
    ]
    # A macro may define the kernel, or a function that it calls.
    macros = [item for item in items if item.type in ("macro_invocation", "expression_statement")]
    return scopes.reachable(root, [*kernel, *macros] if kernel else items)[1]


def _try_larger_grids(after: Launch, before: Launch, unwritten: Mapping[str, Any], outcome: Outcome) -> None:
    """Raises if a larger grid writes more of the output that sized the grid. Any other suspicion is a warning."""

    def describe(output: str) -> str:
        return (
            f"{after.signature.name}: the default grid {after.grid}, with blocks of {after.block}, leaves "
            f"{int(unwritten[output].sum()):,} of {unwritten[output].size:,} elements of `{output}` unwritten"
        )

    sizing_output = next(buffer.parameter.name for buffer in after.written if buffer.parameter.space)
    suspect_outputs: list[str] = []
    for grid in _larger_grids(after):
        gained = _outputs_covered_further(after, dataclasses.replace(before, grid=grid), unwritten, outcome.seconds)
        if gained and sizing_output in gained:
            for changed, original in zip(after.written, before.written, strict=True):
                if changed.array.size:
                    arrays.fill(changed.array, arrays.to_host(original.array))
            raise ArgumentError(f"{describe(sizing_output)}, so your arrays are left as they were. {advice(after)}")
        # A later output may be longer than it needs to be, as an array with an element for each block often is.
        suspect_outputs += unwritten if gained is None else gained
    if suspect_outputs:
        warn(f"{describe(suspect_outputs[0])}. It may be too small. {advice(after)}")


def _outputs_covered_further(
    after: Launch, larger: Launch, unwritten: Mapping[str, Any], seconds_taken: float
) -> list[str] | None:
    """Returns the outputs of which a larger grid writes more, or None if the simulator cannot tell."""
    if _is_small(larger):
        written_masks = coverage.simulate(larger, _SIMULATED_SECONDS + 10 * seconds_taken, may_fault=True)
        if written_masks is None:
            return None
        still_unwritten = coverage.from_written_masks(larger, written_masks).unwritten
        return [
            name
            for name, mask in unwritten.items()
            if name not in still_unwritten or int(still_unwritten[name].sum()) < int(mask.sum())
        ]
    if sum(buffer.array.nbytes for buffer in larger.buffers) > _MOST_SIMULATED_BYTES:
        return None
    axis = int(larger.grid[0] == after.grid[0])
    # A kernel may count its blocks from either end.
    gained = _written_by_edges(larger, axis, (0, after.grid[axis]), unwritten)
    if gained == [] and any(buffer.parameter.is_atomic for buffer in larger.buffers):
        # A block that takes its work from a counter finds new work only after all the others have run.
        last = dataclasses.replace(after, grid=larger.grid)
        return [] if _written_by_edges(last, axis, (after.grid[axis],), unwritten) == [] else None
    return gained


def _written_by_edges(launch: Launch, axis: int, edges: Sequence[int], wanted: Mapping[str, Any]) -> list[str] | None:
    """Returns the outputs in which the blocks at these indices along an axis write an element of a `wanted` mask.

    Returns None if the simulator cannot tell.
    """
    across = launch.grid[1 - axis]
    others = np.linspace(0, across - 1, min(across, _MOST_EDGE_BLOCKS), dtype=np.int64)
    x, y = np.meshgrid(*((others, edges) if axis else (edges, others)))
    edge_blocks = sampling.only(np.unique(y * launch.grid[0] + x))
    written_masks = coverage.simulate(launch, _SIMULATED_SECONDS, may_fault=True, choose_blocks=edge_blocks)
    if written_masks is None:
        return None
    still_unwritten = coverage.from_written_masks(launch, written_masks).unwritten
    return [
        name
        for name, mask in wanted.items()
        if name not in still_unwritten or (arrays.to_host(mask) & ~still_unwritten[name]).any()
    ]


def _is_small(launch: Launch) -> bool:
    return math.prod(launch.grid) * math.prod(launch.block) <= _MOST_SIMULATED_THREADS


def _larger_grids(launch: Launch) -> Iterator[Triple]:
    (x, y, z), signature = launch.grid, launch.signature
    yield x + 1, y, z
    if signature.contract.domain != 1 and "index_1d" not in signature.traits:
        yield x, y + 1, z


def _shapes(launch: Launch) -> tuple[object, ...]:
    return launch.block, *(buffer.shape for buffer in launch.buffers)
