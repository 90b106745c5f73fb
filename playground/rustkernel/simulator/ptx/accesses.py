"""The instructions that access memory: loads, stores, atomics and fences."""

import dataclasses
from collections.abc import Callable

import numpy as np

from rustkernel.isa import ptx
from rustkernel.model.artifact import Static
from rustkernel.simulator import addresses, atomics, taints
from rustkernel.simulator.events import FenceEvent
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx import cas_guesses, clusters, floats, literals, memory_operands, operands
from rustkernel.simulator.ptx.batch import STACK_NAME
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form, builds
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.memory_operands import MemoryOperand, NarrowField, Part
from rustkernel.simulator.ptx.operands import Action
from rustkernel.simulator.regions import Array
from rustkernel.simulator.taints import NO_CAUSE, Taint

TABLE: dict[str, Callable[[Form, Code], Action]] = {}
MEMORY_OPS = frozenset({"ld", "ldu", "st", "atom", "red"})


@builds(TABLE, "ld", "ldu")
def _load(form: Form, code: Code) -> Action:
    targets, source = ptx.members(form.instruction.operands[0]), form.instruction.operands[1]
    memory_operand = MemoryOperand(form, code, source, targets)
    writers = [operands.writer(code, target, form.type) for target in targets]

    def load(group: Group) -> None:
        parts = memory_operand.parts(group)
        region, offsets, positions, read_taints, _ = parts[0]
        if read_taints or positions is not None or group.registers.taints or group.batch.spills:
            for component, target in enumerate(targets):
                taint = taints.union(memory_operand.loaded_taint(group, part, component) for part in parts)
                group.registers.set_taint(target, operands.widened(code, target, form.type, taint))
        if positions is None and region.space == "shared" and group.is_whole and len(offsets) == 1:
            # Every block reads the same offsets, each in its own copy.
            copies, index = region.view(memory_operand.dtype), offsets.reshape(-1) // memory_operand.dtype.itemsize
            for component, write in enumerate(writers):
                write(group, copies.take(index + component if component else index, axis=1))
            return
        if _is_one_stack_slot(group, parts[0]):
            slots, slot = region.view(memory_operand.dtype), offsets.item() // memory_operand.dtype.itemsize
            for component, write in enumerate(writers):
                write(group, group.shaped(slots[:, slot + component].copy()))
            return
        sources = [(part.region.view(memory_operand.dtype), memory_operand.index(group, part)) for part in parts]
        for component, write in enumerate(writers):
            values = [data.take(index + component if component else index) for data, index in sources]
            write(group, memory_operands.gather(group, parts, values))

    return load


@builds(TABLE, "st")
def _store(form: Form, code: Code) -> Action:
    target, vector = form.instruction.operands
    memory_operand, sources = MemoryOperand(form, code, target), ptx.members(vector)
    readers = [operands.reader(code, source, form.type) for source in sources]

    def store(group: Group) -> None:
        values = [read(group) for read in readers]
        group.batch.changes += 1
        for part in memory_operand.parts(group, values):
            if _is_one_stack_slot(group, part) and not (group.registers.taints or group.batch.spills):
                slots = part.region.view(memory_operand.dtype).reshape(*group.lanes.shape, -1)
                for slot, value in enumerate(values, part.offsets.item() // memory_operand.dtype.itemsize):
                    slots[..., slot] = value
                return
            data, index = part.region.view(memory_operand.dtype).reshape(-1), memory_operand.index(group, part)
            for component, value in enumerate(values):
                if group.registers.taints or group.batch.spills:
                    memory_operand.store_taint(group, part, component, sources[component])
                indices, value = np.broadcast_arrays(index + component if component else index, part.pick(group, value))
                data[indices] = value

    return store


def _is_one_stack_slot(group: Group, part: Part) -> bool:
    """Whether every thread of the batch accesses the same place in its own stack, which needs no index for each."""
    return part.region.space == "local" and group.is_whole and part.positions is None and part.offsets.size == 1


@builds(TABLE, "atom", "red")
def _atomic(form: Form, code: Code) -> Action:
    target, address, *sources = ["_", *form.instruction.operands] if form.op == "red" else form.instruction.operands
    operation, memory_operand = form.need(*atomics.OPERATIONS), MemoryOperand(form, code, address)
    form.take("noftz")
    form.require(len(sources) == (2 if operation == "cas" else 1))
    if memory_operand.count > 1:
        return _vector_atomic(form.instruction, code, memory_operand)
    write = operands.writer(code, target, form.type)
    readers = [operands.reader(code, source, form.type) for source in sources]
    # NumPy cannot add these types, so they go through the ordinary instruction.
    is_packed = form.is_float and memory_operand.dtype.kind == "u"
    add = floats.TABLE["add"](Form(ptx.Instruction("add", (form.type,), ()))).function if is_packed else None
    find_field = _field_finder(form, code, operation, readers)

    def check(group: Group, part: Part, is_equal: Array) -> Taint | None:
        """Reports any tainted value that the atomic stores, and returns the taint of its result."""
        operand_taints = [part.taint_of(group, source) for source in sources]
        if operation == "cas" and operand_taints[0]:
            offsets = group.flat(part.offsets) if part.positions is None else part.offsets
            guessed = cas_guesses.find(operand_taints[0], part.region, offsets, memory_operand.dtype.itemsize)
            operand_taints = [cas_guesses.without(taint, guessed) for taint in operand_taints]
            confirmed = np.full(group.lanes.size, NO_CAUSE)
            confirmed[slice(None) if part.positions is None else part.positions] = np.where(is_equal, guessed, NO_CAUSE)
            cas_guesses.confirm(group, confirmed)
        group.report_use(taints.union(operand_taints), form.instruction, "an atomic")
        old = memory_operand.loaded_taint(group, part, 0)
        if operation == "exch":
            memory_operand.store_taint(group, part, 0, "")
            return old
        if old and (part.region.element_size < memory_operand.dtype.itemsize or part.region.has_padding):
            # An 8- or 16-bit atomic puts the other bytes of its word back as they were.
            old = old.with_bits(np.where(old.bits == taints.ones(ptx.bits(form.type)), old.bits, taints.ones(0)))
        group.report_use(old, form.instruction, "an atomic")
        return None

    def atomic(group: Group) -> None:
        parts, old_values, result_taints = memory_operand.parts(group, field=find_field and find_field(group)), [], []
        for part in parts:
            region, positions, index = part.region, part.positions, memory_operand.index(group, part)
            if region.space == "local":
                message = "atomic update of a local variable, and a GPU has atomics only on global and shared memory"
                hint = "No other thread can see a local variable, so update it with ordinary code."
                raise BadAccess(message, hint, 0 if positions is None else int(positions[0]))
            values = [part.flat(group, read(group)) for read in readers]
            indices = group.flat(index) if positions is None else index
            data = region.view(memory_operand.dtype).reshape(-1)
            # In global memory, and only there, an f32 atomic flushes subnormals.
            if flushes := (form.type == "f32" and operation == "add" and region.space == "global"):
                values, data[indices] = [floats.flush(values[0])], floats.flush(data[indices])
            old = atomics.apply(add or operation, data, indices, *values)
            if flushes:
                data[indices] = floats.flush(data[indices])
            group.batch.changes += not np.array_equal(old, data[indices])
            old_values.append(group.shaped(old) if positions is None else old)
            if group.registers.taints or group.batch.spills or part.taints:
                result_taints.append(check(group, part, old == values[0]))
        write(group, memory_operands.gather(group, parts, old_values))
        group.registers.set_taint(target, operands.widened(code, target, form.type, taints.union(result_taints)))

    return atomic


def _vector_atomic(instruction: ptx.Instruction, code: Code, whole: MemoryOperand) -> Action:
    """Each component is an atomic of its own, as on a GPU. Only the alignment is that of the whole vector."""
    *targets, address, vector = instruction.operands
    modifiers = tuple(modifier for modifier in instruction.modifiers if modifier != f"v{whole.count}")
    updates = []
    for number, (*result, source) in enumerate(zip(*map(ptx.members, (*targets, vector)), strict=True)):
        own = (*result, operands.displaced(address, number * whole.dtype.itemsize), source)
        updates.append(_atomic(Form(dataclasses.replace(instruction, modifiers=modifiers, operands=own)), code))

    def atomic(group: Group) -> None:
        whole.require_allowed(group)
        for update in updates:
            update(group)

    return atomic


def _field_finder(
    form: Form, code: Code, operation: str, readers: list[operands.Reader]
) -> Callable[[Group], NarrowField | None] | None:
    """Returns a function that finds the bytes that an atomic really updates, or None if it updates its whole word.

    A compiler builds an 8- or 16-bit atomic from a 32-bit one that leaves the word's other bytes as they are.
    """
    if not (pointer := code.narrow_pointer(form.instruction)):
        return None
    read_pointer = operands.reader(code, pointer, "u64")
    read_word = operands.reader(code, form.instruction.operands[1].strip("[]"), "u64")

    def find(group: Group) -> NarrowField | None:
        starts, (first, *rest) = read_pointer(group) - read_word(group), [read(group) for read in readers]
        changed = first ^ rest[0] if operation == "cas" else ~first if operation == "and" else first
        for size in (1, 2):
            is_aligned_in_word = (starts < 4).all() and not (starts % size).any()
            if is_aligned_in_word and not (changed & ~(256**size - 1 << 8 * starts)).any():
                return NarrowField(starts.astype(np.int64), size)
        return None

    return find


@builds(TABLE, "fence", "membar")
def _fence(form: Form, code: Code) -> Action:
    scope = memory_operands.scope_of(form)
    form.take("mbarrier_init", "sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    memory_operands.drop_hints(form)

    def fence(group: Group) -> None:
        for on_fence in group.batch.monitor.subscribers.on_fence:
            on_fence(FenceEvent(group.lanes.reshape(-1), scope))

    return fence


@builds(TABLE, "isspacep")
def _is_in_space(form: Form, code: Code) -> Action:
    name, (target, source) = form.need(*memory_operands.SPACES), form.instruction.operands
    write, read = operands.writer(code, target, "pred"), operands.reader(code, source, "u64")

    def test(group: Group) -> None:
        is_inside = addresses.is_in_window(pointers := read(group), name.split("::")[0])
        if name in ("shared", "shared::cta") and group.batch.launch.maps_addresses:
            is_inside = is_inside & (clusters.ranks_of(group, pointers) == clusters.own_ranks(group))
        write(group, is_inside)

    return test


@builds(TABLE, "alloca")
def _allocate(form: Form, code: Code) -> Action:
    """cuda-oxide allocates some fixed-size locals at run time. Each gets its own region, so the stack never moves."""
    target, size, *alignment = form.instruction.operands
    align = (literals.integer(alignment[0]) if alignment else None) or 8
    write, read = operands.writer(code, target, form.type), operands.reader(code, size, form.type)

    def allocate(group: Group) -> None:
        largest_size = int(read(group).max())
        key = form.instruction, code, len(group.frame.path), largest_size
        write(group, group.batch.allocate(key, Static(target, STACK_NAME), "local", largest_size, align))

    return allocate


@builds(TABLE, "stacksave", "stackrestore", "prefetch", "nanosleep", "pmevent", "brkpt")
def _no_effect(form: Form, code: Code) -> Action:
    form.take("mask", *memory_operands.SPACES)
    form.take("tensormap")
    memory_operands.drop_hints(form)
    return lambda group: None


@builds(TABLE, "debug")
def _debug_marker(form: Form, code: Code) -> Action:
    """Decodes a marker in a build for the debugger. Only its observer acts on it."""
    form.need("variable", "array", "enter", "step")
    return lambda group: None
