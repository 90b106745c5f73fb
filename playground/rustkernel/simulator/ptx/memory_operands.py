"""The memory operand of a load, a store or an atomic: where its accesses land, and the checks that they pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rustkernel.isa import ptx
from rustkernel.simulator import taints
from rustkernel.simulator.access_modes import AccessKind, AccessMode, Scope
from rustkernel.simulator.events import AccessEvent, Taints
from rustkernel.simulator.ptx import clusters, operands
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form, dtype
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.spills import Spills
from rustkernel.simulator.regions import Array, Region
from rustkernel.simulator.taints import Padding, Taint

SPACES = (
    "global",
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::entry",
    "param::func",
)
# Memory here is sequentially consistent and has no caches, so only the race check has a use for these.
_ATOMIC_ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_SCOPES = ("cta", "gl", "gpu", "sys", "cluster")
_ORDERING_MODIFIERS = ("weak", "volatile", "sc", *_ATOMIC_ORDERS, *_SCOPES)
_CACHE_MODIFIERS = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2")


class Part(NamedTuple):
    """The lanes of a group whose accesses land in one region."""

    region: Region
    offsets: Array
    positions: Array | None
    """The lanes' flat positions in the group, or None if the part is the whole group."""
    taints: Taints | None = None
    """The taints that observers have put on the values that these lanes read."""
    owners: Array | None = None
    """In a kernel with distributed shared memory, the block whose copy each lane accesses."""

    def blocks(self, group: Group) -> Array:
        return self.pick(group, group.blocks) if self.owners is None else self.owners

    def pick(self, group: Group, value: Array) -> Array:
        """Returns these lanes' entries of a value. For a whole group, the value keeps its compact shape."""
        return value if self.positions is None else group.flat(value)[self.positions]

    def flat(self, group: Group, value: Array) -> Array:
        """Returns these lanes' entries of a value, as a flat array."""
        return group.flat(value) if self.positions is None else group.flat(value)[self.positions]

    def taint_of(self, group: Group, operand: str) -> Taint | None:
        taint = group.taint(operand)
        return taint and taint.rearranged(lambda column: self.flat(group, column))

    def in_group(self, group: Group, taint: Taint) -> Taint:
        """Converts a flat taint of these lanes to a taint of the whole group."""
        whole = taint if self.positions is None else taint.scattered(self.positions, group.lanes.size)
        return whole.rearranged(group.shaped)


class NarrowField(NamedTuple):
    """The part of each lane's 32-bit word that an 8- or 16-bit atomic updates."""

    starts: Array
    size: int


class MemoryOperand:
    """A decoded memory operand, which finds and checks the accesses of one instruction."""

    def __init__(self, form: Form, code: Code, operand: str, targets: Sequence[str] | None = None) -> None:
        """`targets` are the destination registers of a load. Other instructions pass None."""
        space = form.take(*SPACES)
        self.space, self._may_be_remote = space.split("::")[0] or None, space in ("", "shared::cluster")
        self.count = int((form.take("v2", "v4", "v8") or "v1")[1:])
        self.dtype, self._instruction = dtype(form.type), form.instruction
        self._size_log2 = self.dtype.itemsize.bit_length() - 1
        self._read_base, self._offset = operands.address(code, operand, self.space)
        self._address_names = ptx.names(operand)
        modifiers, is_update = set(form.rest), form.op in ("atom", "red")
        is_atomic = is_update or bool(modifiers.intersection(_ATOMIC_ORDERS))
        components = tuple(range(self.count))
        if targets and self.count > 1:
            components = tuple(component for component in components if targets[component] in code.read)
        self._mode = AccessMode(
            AccessKind(targets is None, scope_of(form) if is_atomic else "none"),
            self.dtype.itemsize,
            components,
            self.count,
            is_atomic_read=is_update or (is_atomic and targets is not None),
            acquires=bool(modifiers & {"acquire", "acq_rel"}),
            releases=bool(modifiers & {"release", "acq_rel"}),
            is_volatile="volatile" in modifiers,
        )
        is_word = self.count * self.dtype.itemsize == 4 and (is_update or targets is not None)
        self._is_whole_word = is_word and (is_update or not code.swap_addresses.isdisjoint(self._address_names))
        """Whether the access may be part of an 8- or 16-bit atomic, which compilers build from a 32-bit one."""
        drop_hints(form)

    def parts(self, group: Group, values: Sequence[Array] = (), field: NarrowField | None = None) -> list[Part]:
        """Checks and publishes the access, which the caller then makes. `values` are those of a plain store."""
        if group.registers.taints and not self._reads_table(group):
            group.require_untainted(self._address_names, self._instruction, "an address")
        memory, monitor, base = group.batch.memory, group.batch.monitor, self._read_base(group)
        requirements = self.count * self.dtype.itemsize, self.space, self._mode.kind.writes
        if located := memory.locate(base, self._offset, *requirements):
            parts = [Part(*located, None)]
        else:
            pointers, owners = group.flat(base + np.uint64(self._offset % 2**64)), None
            if group.batch.launch.maps_addresses:
                pointers, owners = clusters.resolve(group, pointers, group.flat(group.blocks), self._may_be_remote)
                clusters.require_running(group, self._instruction, group.lanes.reshape(-1), owners)
            parts = [
                Part(region, offsets, positions, owners=None if owners is None else owners[positions])
                for region, offsets, positions in memory.split_by_region(pointers, *requirements, self._is_whole_word)
            ]
        for number, part in enumerate(parts):
            if monitor.is_watched(part.region):
                mode, offsets = self._mode, part.offsets
                if field:
                    mode, offsets = mode._replace(size=field.size), offsets + part.pick(group, field.starts)
                lanes, blocks = part.pick(group, group.lanes), part.blocks(group)
                stored, place = [part.pick(group, value) for value in values], group.place(self._instruction)
                event = AccessEvent(self._instruction, mode, place, part.region, offsets, lanes, blocks, stored)
                if read_taints := monitor.publish_access(event):
                    # Only the field's bytes were checked, so their taint covers all that the atomic computes with.
                    word_taint = field and read_taints[0].with_bits(taints.ones(32))
                    parts[number] = part._replace(taints={0: word_taint} if word_taint else read_taints)
        return parts

    def require_allowed(self, group: Group) -> None:
        """Checks the bounds and the alignment of an access, without publishing it."""
        pointers = group.flat(self._read_base(group) + np.uint64(self._offset % 2**64))
        group.batch.memory.split_by_region(
            pointers, self.count * self.dtype.itemsize, self.space, self._mode.kind.writes
        )

    def index(self, group: Group, part: Part) -> Array:
        """Returns a part's indices into the flattened data of its region."""
        region, index = part.region, part.offsets >> self._size_log2
        if region.space not in ("shared", "local"):
            return index
        copies = part.blocks(group) if region.space == "shared" else part.pick(group, group.lanes)
        return copies * (region.data.shape[1] >> self._size_log2) + index

    def loaded_taint(self, group: Group, part: Part, component: int) -> Taint | None:
        """Returns the taint of one component of the vector that a part's lanes read."""
        taint = part.taints.get(component) if part.taints else None
        if spills := group.batch.spills.get(part.region):
            taint = taints.union([taint, spills.load(self._flat_index(group, part) + component, self.dtype.itemsize)])
        taint = taint and part.in_group(group, taint)
        if group.registers.taints and self._reads_table(group):
            address_taint = taints.union(map(group.taint, self._address_names))
            return taints.union([taint, address_taint and address_taint.with_bits(taints.ones(64))])
        return taint

    def store_taint(self, group: Group, part: Part, component: int, source: str) -> None:
        """Handles the taint of a stored value.

        Local memory keeps the taint, as a register does. Anywhere else, storing a tainted value is a fault unless the
        value is padding.
        """
        spills, taint = group.batch.spills, part.taint_of(group, source)
        taint = taint and taint.with_bits(taint.bits & taints.ones(8 * self.dtype.itemsize))
        if taint and part.region.space != "local":
            is_shared = part.region.space == "shared"
            if is_shared or part.region.has_padding:
                allowed = [Padding.LIKELY, Padding.POSSIBLE]
            else:  # A struct may still be copied here through a cast pointer.
                allowed = [] if source in group.frame.code.computed else [Padding.LIKELY]
            group.report_use(taint.only(lambda origin: origin.padding not in allowed), self._instruction, "a store")
            taint = taint.only(lambda origin: origin.padding in allowed) if is_shared else None
        if taint or part.region in spills:
            if part.region not in spills:
                spills[part.region] = Spills(part.region)
            spills[part.region].store(self._flat_index(group, part) + component, self.dtype.itemsize, taint)

    def _reads_table(self, group: Group) -> bool:
        """Whether this is a load from one of libdevice's tables.

        Libdevice keeps its indices inside its tables, so a tainted index is no fault, and only taints the value.
        """
        return not self._mode.kind.writes and not group.frame.code.library_tables.isdisjoint(self._address_names)

    def _flat_index(self, group: Group, part: Part) -> Array:
        index = self.index(group, part)
        return group.flat(index) if part.positions is None else index


def scope_of(form: Form) -> Scope:
    return "block" if {"cta", "cluster"}.intersection(form.rest) else "device"


def drop_hints(form: Form) -> None:
    """Takes the modifiers that do not change what the simulator computes."""
    form.rest = [
        modifier
        for modifier in form.rest
        if modifier not in _ORDERING_MODIFIERS and modifier.split("::")[0] not in _CACHE_MODIFIERS
    ]


def gather(group: Group, parts: list[Part], values: list[Array]) -> Array:
    """Combines the values of several parts into one value for the group."""
    if parts[0].positions is None:
        return values[0]
    result = np.empty(group.lanes.size, values[0].dtype)
    for part, value in zip(parts, values, strict=True):
        result[part.positions] = value
    return group.shaped(result)
