"""The copies of the Tensor Memory Accelerator (TMA), which move a box of an array as its tensor map describes."""

import math
from typing import NamedTuple

import numpy as np

from rustkernel.isa import ptx
from rustkernel.model import tensor_maps
from rustkernel.model.tensor_maps import TensorMapFields
from rustkernel.simulator.access_modes import AccessKind, AccessMode
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx import operands
from rustkernel.simulator.ptx.asynchronous import copies, spans
from rustkernel.simulator.ptx.asynchronous.copies import BULK_ALIGN, Destination
from rustkernel.simulator.ptx.asynchronous.spans import WIDEST_UNIT, Address, Units
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.operands import Action
from rustkernel.simulator.regions import Array
from rustkernel.simulator.swizzle import swizzled

_SHARED_ALIGN = 128
_RANKS = ("1d", "2d", "3d", "4d", "5d")
_REDUCIBLE = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), ("u32", "s32", "u64")),
}
"""The element types on which each reduction works."""


class _Box(NamedTuple):
    """The units of the boxes that some lanes copy with one tensor map."""

    unit: int
    in_shared: Units
    in_global: Units
    is_inside: Array
    """Whether each unit lies within the array."""


class _TensorOperand:
    """The operand `[map, {x, y}]`."""

    def __init__(self, form: Form, code: Code, operand: str) -> None:
        pointer, _, coordinates = operand.strip("[]").partition(",")
        self._address = Address(form.instruction, code, pointer, "")
        self._readers = [operands.reader(code, member, "s32") for member in ptx.members(coordinates)]
        form.require(_RANKS.index(form.need(*_RANKS)) + 1 == len(self._readers))
        form.take("tile")

    def maps(self, group: Group) -> list[tuple[TensorMapFields, Array]]:
        """Returns each tensor map, with the positions of the lanes that use it."""
        pointers, maps = self._address.read(group), []
        self._address.require_aligned(group, pointers, tensor_maps.ALIGN, "a tensor map")
        for pointer in np.unique(pointers):
            positions = np.flatnonzero(pointers == pointer)
            words = pointer + np.arange(0, tensor_maps.SIZE, WIDEST_UNIT, dtype=np.uint64)
            units, first = Units(positions[:1].repeat(len(words)), words), int(positions[0])
            (span,) = self._address.locate(group, AccessMode(AccessKind(writes=False), WIDEST_UNIT), units)
            if span.event.region.space in ("local", "shared"):
                message = f"a tensor map cannot be in {span.event.region.space} memory"
                raise BadAccess(message, "Take it as `#[grid_constant] map: &TmaDescriptor`, or by pointer.", first)
            if not (fields := TensorMapFields.decode(span.data[span.index].tobytes())):
                message = f"`{span.event.region.name}` does not hold a tensor map that the simulator can read"
                raise BadAccess(message, "Make it with rk.tensor_map(array, box).", first)
            if (rank := len(fields.shape)) != len(self._readers):
                message = f"this copy has {len(self._readers)} coordinates, and its tensor map has {rank} axes"
                raise BadAccess(message, f"Use the {rank}d instruction, or reshape the array.", first)
            maps.append((fields, positions))
        return maps

    def coordinates(self, group: Group) -> Array:
        """Returns a row of coordinates for each lane, innermost axis first."""
        return np.stack([group.flat(read(group)) for read in self._readers], 1).astype(np.int64)


def tensor_copy(form: Form, code: Code) -> Action:
    """Decodes `cp.async.bulk.tensor` and `cp.reduce.async.bulk.tensor`."""
    target, origin, *extras = form.instruction.operands
    target_space, source_space = form.need(*spans.SPACES), form.need(*spans.SPACES)
    is_load = source_space == "global"
    tensor = _TensorOperand(form, code, origin if is_load else target)
    source = Address(form.instruction, code, "0" if is_load else origin, source_space)
    destination = Destination(form, code, target if is_load else "0", target_space, extras, "bulk")
    tile = destination.address if is_load else source

    def copy(group: Group) -> None:
        starts, corners, maps = tile.read(group), tensor.coordinates(group), tensor.maps(group)
        tile.require_aligned(group, starts, _SHARED_ALIGN, "the shared memory of a TMA copy")
        for fields, positions in maps:
            _check(fields, corners, positions, is_load, destination.operation)
        for fields, positions in maps:
            part = group if len(maps) == 1 else group.select(positions, frozenset(group.registers))
            box = _box(fields, starts[positions], corners[positions], is_load, bool(destination.operation))
            sizes = np.full(len(positions), math.prod(fields.box) * fields.element_bytes)
            if is_load:
                fetched = copies.read(part, source, box.in_global.take(box.is_inside), box.unit, "bulk")
                units, values = box.in_shared, np.zeros(len(box.is_inside), fetched.values.dtype)
                values[box.is_inside] = fetched.values
            else:
                fetched = copies.read(part, source, box.in_shared.take(box.is_inside), box.unit, "bulk")
                units, values = box.in_global.take(box.is_inside), fetched.values
            destination.write(part, fetched, units, values, sizes, fields.element)

    return copy


def prefetch(form: Form, code: Code) -> Action:
    """There is no cache to fill, so a prefetch only has its tensor map checked."""
    tensor = _TensorOperand(form, code, form.instruction.operands[0])

    def check(group: Group) -> None:
        tensor.maps(group)

    return check


def _check(fields: TensorMapFields, corners: Array, positions: Array, is_load: bool, operation: str) -> None:
    first, corners, step = int(positions[0]), corners[positions], BULK_ALIGN // fields.element_bytes
    if not is_load and not fields.mutable:
        raise BadAccess("TMA store through a read-only tensor map", "Pass mutable=True to rk.tensor_map.", first)
    if operation and fields.element not in _REDUCIBLE[operation]:
        hint = f"Use an array of {', '.join(_REDUCIBLE[operation])}."
        raise BadAccess(f"TMA has no `{operation}` reduction for {fields.element} elements", hint, first)
    if (is_bad := corners[:, 0] % step != 0).any():
        start = corners[is_bad][0, 0]
        message = f"a TMA box must start at a multiple of {BULK_ALIGN} bytes in its row, not at element {start}"
        hint = f"The first coordinate is that of the innermost axis. Make it a multiple of {step}."
        raise BadAccess(message, hint, int(positions[is_bad][0]))
    if not is_load and (is_bad := (corners < 0).any(1)).any():
        message = (
            f"a TMA store cannot start at a negative coordinate, and this one starts at {corners[is_bad][0].tolist()}"
        )
        raise BadAccess(message, "Only a load may start before the array. Move the box.", int(positions[is_bad][0]))


def _box(fields: TensorMapFields, starts: Array, corners: Array, is_load: bool, is_reduction: bool) -> _Box:
    """Divides boxes into the largest units that lie wholly inside or outside the array."""
    size, count = fields.element_bytes, len(starts)
    unit = size if is_reduction else math.gcd(WIDEST_UNIT, fields.shape[0] * size)
    offsets, is_inside = np.zeros((count, 1), np.int64), np.ones((count, 1), bool)
    # A GPU clips a store in chunks of 16 bytes, and so may write past the end of a row.
    shape = fields.shape[0] + (0 if is_load else -fields.shape[0] % (BULK_ALIGN // size)), *fields.shape[1:]
    for axis in reversed(range(len(fields.shape))):
        indices = corners[:, axis, None] + np.arange(0, fields.box[axis], 1 if axis else unit // size)
        offsets = (offsets[:, :, None] + indices[:, None] * fields.strides[axis]).reshape(count, -1)
        is_inside = (is_inside[:, :, None] & ((indices >= 0) & (indices < shape[axis]))[:, None]).reshape(count, -1)
    # What follows the last row is not a part of simulated memory.
    is_inside &= offsets <= np.dot(np.subtract(fields.shape, 1), fields.strides)
    row_bytes = fields.box[0] * size
    # A row that is shorter than the swizzle's span is padded to it.
    rows, columns = np.divmod(np.arange(offsets.shape[1]) * unit, row_bytes)
    in_shared = swizzled(
        starts[:, None] + (rows * max(row_bytes, fields.swizzle) + columns).astype(np.uint64), fields.swizzle
    )
    positions, in_global = np.arange(count).repeat(offsets.shape[1]), (offsets + fields.address).astype(np.uint64)
    return _Box(
        unit, Units(positions, in_shared.reshape(-1)), Units(positions, in_global.reshape(-1)), is_inside.reshape(-1)
    )
