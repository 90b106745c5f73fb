"""Loads, stores and atomics."""

from collections.abc import Callable, Iterator

import numpy as np

from rustkernel import ptx
from rustkernel.simulator import atomics
from rustkernel.simulator.memory import Array, Region
from rustkernel.simulator.ptx import floats, operands
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form, builds, dtype
from rustkernel.simulator.ptx.lanes import Group
from rustkernel.simulator.ptx.operands import Action

TABLE: dict[str, Callable[[Form, Code], Action]] = {}

_SPACES = ("global", "shared", "shared::cta", "local", "const", "param", "param::entry", "param::func")
# Memory here is sequentially consistent and has no caches, so these ask for nothing more.
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "cta", "gl", "gpu", "sys", "cluster")
_CACHES = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2")

Part = tuple[Region, Array, Array | None]
"""A region, positions in its flattened data, and which lanes those belong to (None for all)."""


class _Access:
    """Where one instruction's accesses land, counted in its own elements."""

    def __init__(self, form: Form, code: Code, operand: str, write: bool) -> None:
        self.space = form.take(*_SPACES).split("::")[0] or None
        self.count = int((form.take("v2", "v4", "v8") or "v1")[1:])
        _drop_hints(form)
        self.dtype, self.write = dtype(form.type), write
        self.size = self.count * self.dtype.itemsize
        self.log = self.dtype.itemsize.bit_length() - 1
        self.base, self.shift = operands.address(code, operand)

    def locate(self, group: Group) -> tuple[Region, Array] | None:
        """The one region that all lanes reach, and their elements in it."""
        found = group.batch.memory.locate(self.base(group), self.shift, self.size, self.space, self.write)
        return found and (found[0], found[1] >> self.log)

    def parts(self, group: Group, found: tuple[Region, Array] | None) -> Iterator[Part]:
        if found:
            yield found[0], self._in_copy(group, *found), None
            return
        addresses = group.flat(self.base(group) + np.uint64(self.shift % 2**64))
        for region, offsets, which in group.batch.memory.sort(addresses, self.size, self.space, self.write):
            yield (
                region,
                group.flat(self._in_copy(group, region, np.zeros(1, int)))[which] + (offsets >> self.log),
                which,
            )

    def _in_copy(self, group: Group, region: Region, index: Array) -> Array:
        if region.space not in ("shared", "local"):
            return index
        return (group.blocks if region.space == "shared" else group.lanes) * (region.data.shape[1] >> self.log) + index


@builds(TABLE, "ld", "ldu")
def _load(form: Form, code: Code) -> Action:
    targets, source = form.instruction.operands
    access = _Access(form, code, source, write=False)
    writers = [operands.writer(code, target, form.type) for target in ptx.members(targets)]

    def load(group: Group) -> None:
        found = access.locate(group)
        if found and found[0].space == "shared" and group.is_whole and len(found[1]) == 1:
            # Every block reads the same places, each in its own copy.
            copies = found[0].view(access.dtype)[: len(group.lanes)]
            for step, write in enumerate(writers):
                write(group, copies.take(found[1].reshape(-1) + step, axis=1))
            return
        parts = list(access.parts(group, found))
        for step, write in enumerate(writers):
            values = [region.view(access.dtype).take(index + step if step else index) for region, index, _ in parts]
            write(group, _gather(group, parts, values))

    return load


@builds(TABLE, "st")
def _store(form: Form, code: Code) -> Action:
    target, sources = form.instruction.operands
    access = _Access(form, code, target, write=True)
    readers = [operands.reader(code, source, form.type) for source in ptx.members(sources)]

    def store(group: Group) -> None:
        for region, index, which in list(access.parts(group, access.locate(group))):
            for step, read in enumerate(readers):
                value = read(group) if which is None else group.flat(read(group))[which]
                places, value = np.broadcast_arrays(index + step if step else index, value)
                region.view(access.dtype).reshape(-1)[places] = value

    return store


@builds(TABLE, "atom", "red")
def _atomic(form: Form, code: Code) -> Action:
    given = ["_", *form.instruction.operands] if form.op == "red" else form.instruction.operands
    how, access = form.need(*atomics.OPERATIONS), _Access(form, code, given[1], write=True)
    form.take("noftz")
    form.require(access.count == 1 and len(given) == 3 + (how == "cas"))
    write = operands.writer(code, given[0], form.type)
    readers = [operands.reader(code, source, form.type) for source in given[2:]]
    # NumPy cannot add these types, so they go through the ordinary instruction.
    is_packed = form.is_float and access.dtype.kind == "u"
    add = floats.TABLE["add"](Form(ptx.Instruction("add", (form.type,), ()))).function if is_packed else None

    def atomic(group: Group) -> None:
        parts, olds = list(access.parts(group, access.locate(group))), []
        for region, index, which in parts:
            values = [group.flat(read(group))[slice(None) if which is None else which] for read in readers]
            places = group.flat(index) if which is None else index
            data = region.view(access.dtype).reshape(-1)
            # In global memory, and only there, an f32 atomic flushes subnormals.
            if flushes := (form.type == "f32" and how == "add" and region.space == "global"):
                values, data[places] = [floats.flush(values[0])], floats.flush(data[places])
            old = atomics.apply(add or how, data, places, *values)
            if flushes:
                data[places] = floats.flush(data[places])
            olds.append(group.shaped(old) if which is None else old)
        write(group, _gather(group, parts, olds))

    return atomic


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
        write(group, group.batch.allocate(key, "the thread's stack", "local", most))

    return allocate


@builds(TABLE, "stacksave", "stackrestore", "fence", "membar", "prefetch", "nanosleep", "pmevent")
def _no_effect(form: Form, code: Code) -> Action:
    form.take("mask", *_SPACES)
    _drop_hints(form)
    return lambda group: None


def _drop_hints(form: Form) -> None:
    form.rest = [word for word in form.rest if word not in _ORDERS and word.split("::")[0] not in _CACHES]


def _gather(group: Group, parts: list[Part], values: list[Array]) -> Array:
    if parts[0][2] is None:
        return values[0]
    result = np.empty(group.lanes.size, values[0].dtype)
    for (_, _, which), value in zip(parts, values, strict=True):
        result[which] = value
    return group.shaped(result)
