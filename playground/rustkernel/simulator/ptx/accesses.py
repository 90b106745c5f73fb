"""Loads, stores and atomics."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rustkernel import ptx
from rustkernel.simulator import atomics
from rustkernel.simulator.access import Access, Kind, Scope, Use
from rustkernel.simulator.memory import Array, Region
from rustkernel.simulator.ptx import floats, operands
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form, builds, dtype
from rustkernel.simulator.ptx.lanes import STACK, Group
from rustkernel.simulator.ptx.operands import Action

TABLE: dict[str, Callable[[Form, Code], Action]] = {}

_SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry", "param::func")
# Memory here is sequentially consistent and has no caches, so only the race check has a use for these.
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "gl", "gpu", "sys", "cluster")
_CACHES = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2")
_STRONG = ("relaxed", "acquire", "release", "acq_rel")


class _Part(NamedTuple):
    """The lanes of a group that reach one region."""

    region: Region
    offsets: Array
    which: Array | None
    """Their flat positions in the group, or None for all."""

    def pick(self, group: Group, value: Array) -> Array:
        return value if self.which is None else group.flat(value)[self.which]


class _Access:
    """Where one instruction's accesses land."""

    def __init__(self, form: Form, code: Code, operand: str, targets: Sequence[str] | None = None) -> None:
        """Only a load has `targets`."""
        self.space = form.take(*_SPACES).split("::")[0] or None
        self.count = int((form.take("v2", "v4", "v8") or "v1")[1:])
        self.dtype, self._instruction = dtype(form.type), form.instruction
        self._log = self.dtype.itemsize.bit_length() - 1
        self._base, self._shift = operands.address(code, operand)
        words, is_update = set(form.rest), form.op in ("atom", "red")
        is_atomic = is_update or bool(words.intersection(_STRONG)) or form.instruction in code.first_guesses
        self._use = Use(
            Kind(targets is None, _scope(form) if is_atomic else "none"),
            self.dtype.itemsize,
            tuple(part for part in range(self.count) if self.count == 1 or not targets or targets[part] in code.read),
            self.count,
            observes=is_update or (is_atomic and targets is not None),
            acquires=bool(words & {"acquire", "acq_rel"}),
            releases=bool(words & {"release", "acq_rel"}),
            is_volatile="volatile" in words,
        )
        _drop_hints(form)

    def parts(self, group: Group, values: Sequence[Array] = ()) -> list[_Part]:
        """Checks the access, which the caller then makes. `values` are those of a plain store."""
        memory, monitor, base = group.batch.memory, group.batch.monitor, self._base(group)
        needs = self.count * self.dtype.itemsize, self.space, self._use.kind.writes
        if found := memory.locate(base, self._shift, *needs):
            parts = [_Part(*found, None)]
        else:
            parts = [_Part(*part) for part in memory.sort(group.flat(base + np.uint64(self._shift % 2**64)), *needs)]
        for part in parts:
            if monitor.watches(part.region):
                who = part.pick(group, group.lanes), part.pick(group, group.blocks)
                stored = [part.pick(group, value) for value in values]
                access = Access(self._use, group.place(self._instruction), part.region, part.offsets, *who, stored)
                suspended = group.batch.suspended.get(self._instruction) if group.batch.suspended else None
                monitor.access(access, is_sure=suspended is None)
                if suspended is not None and part.region.writable:
                    suspended.append(access)
        return parts

    def index(self, group: Group, part: _Part) -> Array:
        """Positions in the flattened data of the part's region."""
        region, index = part.region, part.offsets >> self._log
        if region.space not in ("shared", "local"):
            return index
        copies = part.pick(group, group.blocks if region.space == "shared" else group.lanes)
        return copies * (region.data.shape[1] >> self._log) + index


@builds(TABLE, "ld", "ldu")
def _load(form: Form, code: Code) -> Action:
    targets, source = ptx.members(form.instruction.operands[0]), form.instruction.operands[1]
    access = _Access(form, code, source, targets)
    writers = [operands.writer(code, target, form.type) for target in targets]

    def load(group: Group) -> None:
        parts = access.parts(group)
        region, offsets, which = parts[0]
        if which is None and region.space == "shared" and group.is_whole and len(offsets) == 1:
            # Every block reads the same places, each in its own copy.
            copies, index = region.view(access.dtype), offsets.reshape(-1) // access.dtype.itemsize
            for step, write in enumerate(writers):
                write(group, copies.take(index + step if step else index, axis=1))
            return
        places = [(part.region.view(access.dtype), access.index(group, part)) for part in parts]
        for step, write in enumerate(writers):
            write(group, _gather(group, parts, [data.take(index + step if step else index) for data, index in places]))

    return load


def suspend(load: ptx.Instruction) -> Action:
    """Comes before a speculative load."""
    return lambda group: group.batch.suspended.__setitem__(load, [])


def confirm(code: Code, load: ptx.Instruction, condition: str) -> Action:
    """Shows the race check a speculative load, in the lanes that keep its value."""
    read = operands.reader(code, condition, "pred")

    def show(group: Group) -> None:
        for access in group.batch.suspended.pop(load):
            if (kept := group.flat(read(group))[np.searchsorted(group.lanes.ravel(), access.lanes)]).any():
                offsets, lanes, blocks = np.broadcast_arrays(access.offsets, access.lanes, access.blocks)
                sure = Access(access.use, access.place, access.region, offsets[kept], lanes[kept], blocks[kept])
                group.batch.monitor.races.access(sure)

    return show


@builds(TABLE, "st")
def _store(form: Form, code: Code) -> Action:
    target, sources = form.instruction.operands
    access = _Access(form, code, target)
    readers = [operands.reader(code, source, form.type) for source in ptx.members(sources)]

    def store(group: Group) -> None:
        values = [read(group) for read in readers]
        group.batch.changes += 1
        for part in access.parts(group, values):
            data, index = part.region.view(access.dtype).reshape(-1), access.index(group, part)
            for step, value in enumerate(values):
                places, value = np.broadcast_arrays(index + step if step else index, part.pick(group, value))
                data[places] = value

    return store


@builds(TABLE, "atom", "red")
def _atomic(form: Form, code: Code) -> Action:
    given = ["_", *form.instruction.operands] if form.op == "red" else form.instruction.operands
    how, access = form.need(*atomics.OPERATIONS), _Access(form, code, given[1])
    form.take("noftz")
    form.require(access.count == 1 and len(given) == 3 + (how == "cas"))
    write = operands.writer(code, given[0], form.type)
    readers = [operands.reader(code, source, form.type) for source in given[2:]]
    # NumPy cannot add these types, so they go through the ordinary instruction.
    is_packed = form.is_float and access.dtype.kind == "u"
    add = floats.TABLE["add"](Form(ptx.Instruction("add", (form.type,), ()))).function if is_packed else None

    def atomic(group: Group) -> None:
        parts, olds = access.parts(group), []
        for part in parts:
            region, which, index = part.region, part.which, access.index(group, part)
            values = [group.flat(read(group))[slice(None) if which is None else which] for read in readers]
            places = group.flat(index) if which is None else index
            data = region.view(access.dtype).reshape(-1)
            # In global memory, and only there, an f32 atomic flushes subnormals.
            if flushes := (form.type == "f32" and how == "add" and region.space == "global"):
                values, data[places] = [floats.flush(values[0])], floats.flush(data[places])
            old = atomics.apply(add or how, data, places, *values)
            if flushes:
                data[places] = floats.flush(data[places])
            group.batch.changes += not np.array_equal(old, data[places])
            olds.append(group.shaped(old) if which is None else old)
        write(group, _gather(group, parts, olds))

    return atomic


@builds(TABLE, "fence", "membar")
def _fence(form: Form, code: Code) -> Action:
    scope = _scope(form)
    _drop_hints(form)
    return lambda group: group.batch.monitor.ordering.fence(group.lanes.reshape(-1), scope)


@builds(TABLE, "isspacep")
def _is_in_space(form: Form, code: Code) -> Action:
    space, (target, source) = form.need(*_SPACES).split("::")[0], form.instruction.operands
    write, read = operands.writer(code, target, "pred"), operands.reader(code, source, "u64")
    return lambda group: write(group, group.batch.memory.spaces(read(group)) == space)


@builds(TABLE, "alloca")
def _allocate(form: Form, code: Code) -> Action:
    """cuda-oxide allocates some fixed-size locals as it goes. Each gets its own place: the stack never moves."""
    target, size, *_ = form.instruction.operands
    write, read = operands.writer(code, target, form.type), operands.reader(code, size, form.type)

    def allocate(group: Group) -> None:
        key = form.instruction, code, len(group.frame.path), (most := int(read(group).max()))
        write(group, group.batch.allocate(key, STACK, "local", most))

    return allocate


@builds(TABLE, "stacksave", "stackrestore", "prefetch", "nanosleep", "pmevent")
def _no_effect(form: Form, code: Code) -> Action:
    form.take("mask", *_SPACES)
    _drop_hints(form)
    return lambda group: None


def _scope(form: Form) -> Scope:
    return "block" if {"cta", "cluster"}.intersection(form.rest) else "device"


def _drop_hints(form: Form) -> None:
    form.rest = [word for word in form.rest if word not in _ORDERS and word.split("::")[0] not in _CACHES]


def _gather(group: Group, parts: list[_Part], values: list[Array]) -> Array:
    if parts[0].which is None:
        return values[0]
    result = np.empty(group.lanes.size, values[0].dtype)
    for (_, _, which), value in zip(parts, values, strict=True):
        result[which] = value
    return group.shaped(result)
