"""The `mbarrier` instructions."""

from collections.abc import Callable, Iterator

import numpy as np

from rustkernel.errors import BarrierDivergence, UninitializedRead
from rustkernel.simulator.access_modes import PLAIN_WRITE, AccessKind, AccessMode, Engine
from rustkernel.simulator.events import AccessEvent, SyncEvent
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx import memory_operands, operands
from rustkernel.simulator.ptx.asynchronous import spans
from rustkernel.simulator.ptx.asynchronous.mbarriers import MOST_COUNT, Mbarrier, Mbarriers, Selection
from rustkernel.simulator.ptx.asynchronous.spans import Address, Span, Units
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form, builds
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.operands import Action
from rustkernel.simulator.regions import Array

_TABLE: dict[str, Callable[[Form, Code], Action]] = {}
_SIZE = 8
# The race check sees `init` and `inval` as plain stores, so it finds a use that nothing orders with them.
_SETS = AccessMode(PLAIN_WRITE, _SIZE, is_mbarrier=True)
_USES = AccessMode(AccessKind(writes=True, scope="block"), _SIZE, is_mbarrier=True)
_UNINITIALISED_HINT = "Let one thread call `mbarrier_init`, and then call sync_threads() before any thread uses it."


def decode(form: Form, code: Code) -> Action:
    return _TABLE[form.need(*_TABLE)](form, code)


def select(group: Group, address: Address, units: Units | None = None, engine: Engine = "") -> Selection:
    """Returns the mbarriers at an address, for a thread or for a copy. Raises if one has not been initialised."""
    units, by_address = units or address.first_units(group), group.batch.unit(Mbarriers).by_address
    barriers, numbers, place = list[Mbarrier](), np.empty(len(units.positions), np.int64), None
    for span in _locate(group, address, _USES._replace(engine=engine), units):
        event, place = span.event, span.event.place
        distinct, firsts, inverse = np.unique(span.index[:, 0], return_index=True, return_inverse=True)
        numbers[span.chosen] = inverse + len(barriers)
        for index, first in zip(distinct.tolist(), firsts.tolist(), strict=True):
            if not (barrier := by_address.get((event.region, index))):
                message = f"use of {_label(span, first)}, which has not been initialised as an mbarrier"
                lane = int(event.lanes[first])
                raise group.batch.monitor.fault(UninitializedRead, message, place, lane, _UNINITIALISED_HINT)
            barriers.append(barrier)
        _publish(group, event)
    return Selection(barriers, numbers, group.lanes.reshape(-1)[units.positions], place)


def _locate(group: Group, address: Address, mode: AccessMode, units: Units) -> Iterator[Span]:
    for span in address.locate(group, mode, units):
        if (region := span.event.region).space != "shared":
            message = f"an mbarrier must be in shared memory, and this one is in `{region.name}`"
            position = int(units.positions[span.chosen][0])
            raise BadAccess(message, "Declare it as `static mut BAR: Barrier = Barrier::UNINIT`.", position)
        yield span


def _publish(group: Group, event: AccessEvent) -> None:
    if group.batch.monitor.is_watched(event.region):
        group.batch.monitor.publish_access(event)


def _label(span: Span, position: int) -> str:
    region, offset = span.event.region, int(span.event.offsets[position])
    if region.size == _SIZE:
        return f"`{region.name}`"
    is_array_of_barriers = region.element_size == _SIZE
    return (
        region.label(offset, _SIZE)
        if is_array_of_barriers
        else f"the mbarrier at byte {offset - region.lead} of `{region.name}`"
    )


def _address(form: Form, code: Code, operand: str, may_be_remote: bool = False) -> Address:
    address = Address(form.instruction, code, operand, form.take(*spans.SPACES))
    address.may_be_remote &= may_be_remote
    memory_operands.drop_hints(form)
    return address


def _count_reader(code: Code, operand: str, what: str, least: int) -> Callable[[Group], Array]:
    read = operands.reader(code, operand, "u32")

    def read_count(group: Group) -> Array:
        counts = group.flat(read(group)).astype(np.int64)
        if (is_bad := (counts < least) | (counts > MOST_COUNT)).any():
            message = f"{what} of an mbarrier must be from {least} to {MOST_COUNT:,}, and is {counts[is_bad][0]:,}"
            raise BadAccess(message, "Check how it is computed.", int(is_bad.argmax()))
        return counts

    return read_count


@builds(_TABLE, "init")
def _initialise(form: Form, code: Code) -> Action:
    target, count = form.instruction.operands
    address, read_count = _address(form, code, target), _count_reader(code, count, "the arrival count", 1)

    def initialise(group: Group) -> None:
        batch, counts = group.batch, read_count(group)
        for span in _locate(group, address, _SETS, address.first_units(group)):
            event, values = span.event, counts[span.chosen]
            event.values = [values.astype(np.uint64)]
            _publish(group, event)
            span.data[span.index[:, 0]] = values
            for index, first in zip(*np.unique(span.index[:, 0], return_index=True), strict=True):
                label, block, count = _label(span, first), int(event.blocks[first]), int(values[first])
                barrier = Mbarrier(label, block, batch.new_channels(1), count, event.place, pending=count)
                batch.unit(Mbarriers).by_address[event.region, int(index)] = barrier
        batch.changes += 1

    return initialise


@builds(_TABLE, "inval")
def _invalidate(form: Form, code: Code) -> Action:
    (target,) = form.instruction.operands
    address = _address(form, code, target)

    def invalidate(group: Group) -> None:
        for span in _locate(group, address, _SETS, address.first_units(group)):
            span.event.values = [np.zeros(1, np.uint64)]
            _publish(group, span.event)
            span.data[span.index] = 0
            for index in np.unique(span.index).tolist():
                group.batch.unit(Mbarriers).by_address.pop((span.event.region, index), None)

    return invalidate


@builds(_TABLE, "arrive", "arrive_drop")
def _arrive(form: Form, code: Code) -> Action:
    modifiers, (result, target, *rest) = form.instruction.modifiers, form.instruction.operands
    expects, must_not_complete = form.take("expect_tx"), form.take("noComplete")
    address, write = _address(form, code, target, result == "_"), operands.writer(code, result, "b64")
    read_bytes = _count_reader(code, rest.pop(), "the byte count", 0) if expects else None
    read_count = _count_reader(code, rest[0] if rest else "1", "the arrival count", 1)

    def arrive(group: Group) -> None:
        selection, counts = select(group, address), read_count(group)
        pending, byte_counts = selection.each("pending"), read_bytes and read_bytes(group)
        mbarriers, monitor = group.batch.unit(Mbarriers), group.batch.monitor
        phases = mbarriers.arrive(selection, counts, byte_counts, "arrive_drop" in modifiers, "relaxed" in modifiers)
        if must_not_complete:
            if (has_completed := selection.each("phase") != phases).any():
                message, lane = "this `noComplete` arrival completes its phase", selection.lanes[has_completed][-1]
                hint = "Use an ordinary arrival, or raise the barrier's count."
                monitor.findings.report(monitor.fault(BarrierDivergence, message, selection.place, int(lane), hint))
            for number in range(len(selection.barriers)):
                own = selection.numbers == number
                pending[own] -= counts[own].cumsum() - counts[own]
        write(group, group.shaped((pending << 32 | phases & 1).astype(np.uint64)))

    return arrive


@builds(_TABLE, "pending_count")
def _pending_count(form: Form, code: Code) -> Action:
    result, token = form.instruction.operands
    write, read = operands.writer(code, result, "u32"), operands.reader(code, token, "u64")
    return lambda group: write(group, (read(group) >> 32).astype(np.uint32))


@builds(_TABLE, "expect_tx", "complete_tx")
def _count_bytes(form: Form, code: Code) -> Action:
    target, count = form.instruction.operands
    address, read_bytes = _address(form, code, target, True), _count_reader(code, count, "the byte count", 0)
    update = Mbarriers.expect if "expect_tx" in form.instruction.modifiers else Mbarriers.deliver

    def count_bytes(group: Group) -> None:
        selection = select(group, address)
        group.batch.monitor.publish("on_release", SyncEvent(selection.lanes, selection.each("channel"), True))
        update(group.batch.unit(Mbarriers), selection, read_bytes(group))

    return count_bytes


@builds(_TABLE, "test_wait", "try_wait")
def _test(form: Form, code: Code) -> Action:
    """A `try_wait` may suspend its thread for a while, and need not. Of a token, a GPU also uses only the parity."""
    result, target, phase, *_ = form.instruction.operands
    read_phase = operands.reader(code, phase, "u32" if form.take("parity") else "u64")
    address, write = _address(form, code, target), operands.writer(code, result, "pred")
    is_relaxed = "relaxed" in form.instruction.modifiers

    def test(group: Group) -> None:
        parities = group.flat(read_phase(group) & 1).astype(np.int64)
        write(group, group.shaped(group.batch.unit(Mbarriers).test(select(group, address), parities, is_relaxed)))

    return test
