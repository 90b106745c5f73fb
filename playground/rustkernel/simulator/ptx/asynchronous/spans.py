"""Finds and checks the bytes that an asynchronous instruction touches, which may be many for each thread."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.access_modes import AccessMode
from rustkernel.simulator.addresses import WINDOWS
from rustkernel.simulator.bad_accesses import BOUNDS_HINT
from rustkernel.simulator.events import AccessEvent
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx import clusters, operands
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.regions import Array

SPACES = ("global", "shared", "shared::cta", "shared::cluster")
WIDEST_UNIT = 8
"""The most bytes that the observers take as one value."""
_BULK_BOUNDS_HINT = (
    "The array must hold the whole copy from where it starts. Its size is in bytes, or else is the box that was given "
    "to rk.tensor_map."
)


class Units(NamedTuple):
    """Some equally large pieces of memory. The arrays are flat, with an entry for each piece."""

    positions: Array
    """The position in the group of the lane that accesses the piece, in rising order."""
    pointers: Array
    """The piece's generic address."""
    ranks: Array | None = None
    """For a multicast, the rank of the block whose shared memory holds the piece."""

    def take(self, chosen: Array) -> "Units":
        return Units(self.positions[chosen], self.pointers[chosen], None if self.ranks is None else self.ranks[chosen])


class Span(NamedTuple):
    """Those of some `Units` that lie in one region."""

    event: AccessEvent
    chosen: Array | slice
    """Which of the units these are."""

    @property
    def data(self) -> Array:
        """The region's values, as unsigned integers."""
        return self.event.region.view(np.dtype(f"u{self.event.mode.size}")).reshape(-1)

    @property
    def index(self) -> Array:
        """The indices in `data`, with a row for each unit and a column for each of its components."""
        event, region = self.event, self.event.region
        offsets = event.offsets + event.blocks * region.data.shape[1] if region.space == "shared" else event.offsets
        return (offsets // event.mode.size)[:, None] + np.arange(event.mode.vector_width)


class Address:
    """A decoded operand that names where an asynchronous instruction starts to access memory."""

    def __init__(self, instruction: Instruction, code: Code, operand: str, space: str) -> None:
        """`space` is the instruction's modifier, or "" for a generic address."""
        self._instruction, self.space = instruction, space.split("::")[0] or None
        self.may_be_remote = space in ("", "shared::cluster")
        self._read_base, self._offset = operands.address(code, operand, self.space)

    def read(self, group: Group) -> Array:
        """Returns each lane's generic address, as a flat array."""
        return group.flat(self._read_base(group) + np.uint64(self._offset % 2**64))

    def first_units(self, group: Group) -> Units:
        return Units(np.arange(group.lanes.size), self.read(group))

    def locate(self, group: Group, mode: AccessMode, units: Units) -> list[Span]:
        """Checks the bounds, alignment and permissions of some units, and sorts them by region."""
        if not units.positions.size:
            return []
        batch, lanes = group.batch, group.lanes.reshape(-1)[units.positions]
        requirements = mode.size * mode.vector_width, self.space, mode.kind.writes
        try:
            pointers, owners = clusters.resolve(
                group, units.pointers, lanes // batch.threads_per_block, self.may_be_remote
            )
            located = batch.memory.locate(pointers, 0, *requirements)
            parts: Sequence[tuple[Array, Array, Array]] = (
                [(*located, slice(None))] if located else batch.memory.split_by_region(pointers, *requirements)
            )
        except BadAccess as error:
            hint = _BULK_BOUNDS_HINT if mode.engine == "bulk" and error.hint == BOUNDS_HINT else error.hint
            raise BadAccess(str(error), hint, int(units.positions[error.position])) from None
        if units.ranks is not None:
            owners = owners - owners % batch.blocks_per_cluster + units.ranks
        if batch.blocks_per_cluster > 1:
            clusters.require_running(group, self._instruction, lanes, owners)
        place = group.place(self._instruction)
        return [
            Span(AccessEvent(self._instruction, mode, place, region, offsets, lanes[chosen], owners[chosen]), chosen)
            for region, offsets, chosen in parts
        ]

    def require_aligned(self, group: Group, pointers: Array, align: int, what: str) -> None:
        """Raises unless each lane's address is a multiple of `align`. `what` names the operand."""
        if not (is_misaligned := pointers % np.uint64(align) != 0).any():
            return
        position = int(is_misaligned.argmax())
        pointer = clusters.resolve(group, pointers, group.flat(group.blocks), True)[0][position : position + 1]
        try:
            ((region, offsets, _),) = group.batch.memory.split_by_region(pointer, 1, self.space, False)
        except BadAccess as error:
            raise BadAccess(str(error), error.hint, position) from None
        start, hint = int(offsets[0]) - region.lead, f"Start it at a multiple of {align} bytes."
        if region.align < align and region.base >= WINDOWS["shared"]:
            kind = "DynamicSharedArray<T" if region.is_dynamic_shared else "SharedArray<T, N"
            hint = f"`{region.name}` is only aligned to {region.align}. Declare the alignment: `{kind}, {align}>`."
        raise BadAccess(
            f"{what} must be aligned to {align} bytes, and is byte {start} of `{region.name}`", hint, position
        )
