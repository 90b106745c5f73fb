"""The copies of consecutive bytes: `cp.async`, `cp.async.bulk`, `cp.reduce.async.bulk`, `st.async` and `red.async`."""

import math
from typing import NamedTuple

import numpy as np

from rustkernel.isa import ptx
from rustkernel.simulator import atomics
from rustkernel.simulator.access_modes import AccessKind, AccessMode, Engine
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx import floats, literals, memory_operands, operands
from rustkernel.simulator.ptx.asynchronous import mbarrier_ops, spans
from rustkernel.simulator.ptx.asynchronous.spans import WIDEST_UNIT, Address, Span, Units
from rustkernel.simulator.ptx.asynchronous.transfers import Access, Reduction, Transfers
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form, dtype
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.operands import Action
from rustkernel.simulator.regions import Array

BULK_ALIGN = 16
REDUCTIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec")
SIGNALS = "mbarrier::complete_tx::bytes"


class Source(NamedTuple):
    """What a copy has read."""

    spans: list[Span]
    positions: Array
    """For each unit that was read, the position in the group of its lane."""
    values: Array


class Destination:
    """Where a bulk copy writes, how it combines values, and how it says that it is complete."""

    def __init__(self, form: Form, code: Code, operand: str, space: str, extras: list[str], engine: Engine) -> None:
        """`extras` are the instruction's last operands: an mbarrier, a multicast's mask and a cache policy."""
        self.address, self._engine = Address(form.instruction, code, operand, space), engine
        signals = form.need(SIGNALS, "bulk_group") == SIGNALS
        self._mbarrier = Address(form.instruction, code, extras.pop(0), space) if signals else None
        self._read_mask = operands.reader(code, extras.pop(0), "u16") if form.take("multicast::cluster") else None
        self.operation = form.take(*REDUCTIONS)
        form.take("noftz")
        memory_operands.drop_hints(form)

    def write(self, group: Group, source: Source | None, units: Units, values: Array, sizes: Array, kind: str) -> None:
        """Issues the copy. `sizes` are each lane's bytes, and `kind` is the PTX type that a reduction works on."""
        transfers, reads = group.batch.unit(Transfers), [Access(span) for span in source.spans] if source else []
        if not self._mbarrier:
            transfers.add_to_group(reads + self._writes(group, units, values, kind))
            return
        signals, copies = self._mbarrier.first_units(group), units.positions
        if self._read_mask:
            positions, ranks = self._receivers(group)
            signals, sizes = Units(positions, signals.pointers[positions], ranks), sizes[positions]
            starts: Array = np.searchsorted(units.positions, np.arange(group.lanes.size + 1))
            copies, steps = ragged_range(np.diff(starts)[positions])
            chosen = starts[positions][copies] + steps
            units, values = units.take(chosen)._replace(ranks=ranks[copies]), values[chosen]
        selection, writes = (
            mbarrier_ops.select(group, self._mbarrier, signals, self._engine),
            self._writes(group, units, values, kind),
        )
        owners = selection.each("block")
        for write in writes:
            if (is_apart := owners[copies[write.span.chosen]] != write.span.event.blocks).any():
                message = "this copy's mbarrier is not in the block that it writes to"
                position = int(units.positions[write.span.chosen][is_apart][0])
                raise BadAccess(message, "Map the destination and the mbarrier to the same rank.", position)
        accesses = [(write, copies[write.span.chosen]) for write in writes]
        if source:
            first_copies: Array = np.searchsorted(signals.positions, source.positions)
            accesses = [*((read, first_copies[read.span.chosen]) for read in reads), *accesses]
        transfers.signal(accesses, selection, sizes)

    def _writes(self, group: Group, units: Units, values: Array, kind: str) -> list[Access]:
        reduction = _reduction(self.operation, kind) if self.operation else None
        mode = AccessMode(AccessKind(True, "device" if reduction else "none"), values.itemsize, engine=self._engine)
        located = self.address.locate(group, mode._replace(is_atomic_read=bool(reduction)), units)
        return [Access(span, values[span.chosen, None], reduction) for span in located]

    def _receivers(self, group: Group) -> tuple[Array, Array]:
        """Returns each pair of a lane's position and the rank of a block that its multicast reaches."""
        assert self._read_mask
        masks, size = group.flat(self._read_mask(group)).astype(np.int64), group.batch.blocks_per_cluster
        if (is_bad := (masks == 0) | (masks >> size != 0)).any():
            message = f"the multicast mask {masks[is_bad][0]:#b} does not name blocks of this cluster of {size}"
            raise BadAccess(message, "Set bit r for each rank r that gets the copy.", int(is_bad.argmax()))
        positions, ranks = np.nonzero(masks[:, None] >> np.arange(size) & 1)
        return positions, ranks


def read(group: Group, address: Address, units: Units, size: int, engine: Engine) -> Source:
    """Reads units of `size` bytes."""
    located = address.locate(group, AccessMode(AccessKind(writes=False), size, engine=engine), units)
    values = np.empty(len(units.positions), f"u{size}")
    for span in located:
        values[span.chosen] = span.data[span.index[:, 0]]
    return Source(located, units.positions, values)


def ragged_range(counts: Array) -> tuple[Array, Array]:
    """Returns every pair of an index `i` and a step below `counts[i]`, in order."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def consecutive_units(starts: Array, sizes: Array, unit: int) -> Units:
    positions, steps = ragged_range(sizes // unit)
    return Units(positions, starts[positions] + (steps * unit).astype(np.uint64))


def thread_copy(form: Form, code: Code) -> Action:
    """Decodes `cp.async`. If it reads fewer bytes than it writes, the rest are zeros."""
    form.need("ca", "cg")
    instruction, (target, origin, size_text, *rest) = form.instruction, form.instruction.operands
    destination = Address(instruction, code, target, form.need("shared", "shared::cta"))
    source, size = Address(instruction, code, origin, form.need("global")), literals.integer(size_text) or 0
    limit = (rest[:-1] if "L2::cache_hint" in form.rest else rest) or [size_text]
    is_predicate = code.widths.get(limit[0].removeprefix("!")) == 1
    read_limit, width = operands.reader(code, limit[0], "pred" if is_predicate else "u32"), max(size // WIDEST_UNIT, 1)
    mode = AccessMode(AccessKind(writes=True), size // width, tuple(range(width)), width, engine="cp.async")
    form.require(size in (4, 8, 16))
    memory_operands.drop_hints(form)

    def copy(group: Group) -> None:
        sizes = group.flat(np.where(read_limit(group), 0, size) if is_predicate else read_limit(group)).astype(np.int64)
        if (is_bad := sizes > size).any():
            message = f"this copy of {size} bytes is told to read {sizes[is_bad][0]} of its source"
            raise BadAccess(message, f"Limit the source size to {size}.", int(is_bad.argmax()))
        starts, unit = source.read(group), math.gcd(mode.size, int(np.bitwise_or.reduce(sizes)))
        source.require_aligned(group, starts * (sizes > 0), size, f"the source of a copy of {size} bytes")
        fetched = read(group, source, consecutive_units(starts, sizes, unit), unit, "cp.async")
        values = np.zeros((len(sizes), size // unit), fetched.values.dtype)
        values[np.arange(0, size, unit) < sizes[:, None]] = fetched.values
        values, located = values.view(f"u{mode.size}"), destination.locate(group, mode, destination.first_units(group))
        writes = [Access(span, values[span.chosen]) for span in located]
        group.batch.unit(Transfers).add_to_group([*map(Access, fetched.spans), *writes])

    return copy


def bulk_copy(form: Form, code: Code) -> Action:
    """Decodes `cp.async.bulk` and `cp.reduce.async.bulk` without a tensor map."""
    target, origin, size, *extras = form.instruction.operands
    target_space = form.need(*spans.SPACES)
    source = Address(form.instruction, code, origin, form.need(*spans.SPACES))
    destination = Destination(form, code, target, target_space, extras, "bulk")
    read_size = operands.reader(code, size, "u32")
    unit = dtype(form.type).itemsize if destination.operation else WIDEST_UNIT

    def copy(group: Group) -> None:
        sizes = group.flat(read_size(group)).astype(np.int64)
        if (is_bad := sizes % BULK_ALIGN != 0).any():
            message = f"a bulk copy moves a multiple of {BULK_ALIGN} bytes, and this one moves {sizes[is_bad][0]:,}"
            raise BadAccess(
                message, "The size is in bytes. Copy a ragged end with ordinary loads.", int(is_bad.argmax())
            )
        sides = []
        for address, what in ((source, "source"), (destination.address, "destination")):
            address.require_aligned(group, starts := address.read(group), BULK_ALIGN, f"the {what} of a bulk copy")
            # Checking the last byte first keeps a wild size from being spelt out unit by unit.
            last_units = Units(np.arange(len(sizes)), starts + sizes.astype(np.uint64) - np.uint64(unit))
            address.locate(group, AccessMode(AccessKind(address is not source), unit), last_units.take(sizes > 0))
            sides.append(consecutive_units(starts, sizes, unit))
        fetched = read(group, source, sides[0], unit, "bulk")
        destination.write(group, fetched, sides[1], fetched.values, sizes, form.type)

    return copy


def remote_store(form: Form, code: Code) -> Action:
    """Decodes `st.async` and `red.async`, which send registers to a block of the cluster."""
    target, vector, *extras = form.instruction.operands
    destination = Destination(form, code, target, form.take("shared::cluster"), extras, "st.async")
    readers = [operands.reader(code, member, f"u{ptx.bits(form.type)}") for member in ptx.members(vector)]
    form.take("v2", "v4")

    def store(group: Group) -> None:
        values = np.stack([group.flat(read_value(group)) for read_value in readers], 1)
        starts, sizes = destination.address.read(group), np.full(len(values), values[0].nbytes)
        destination.address.require_aligned(group, starts, values[0].nbytes, "the destination of this store")
        units = consecutive_units(starts, sizes, values.itemsize)
        destination.write(group, None, units, values.reshape(-1), sizes, form.type)

    return store


def _reduction(operation: str, kind: str) -> Reduction:
    if kind not in ("f16", "bf16"):
        return Reduction(operation, dtype(kind))
    instruction = ptx.Instruction(operation, (kind,), ("result", "old", "new"))
    update: atomics.Update = floats.TABLE[operation](Form(instruction)).function
    return Reduction(update, dtype(kind))
