"""Instructions that the threads of a warp or a block carry out together."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rustkernel.simulator.atomics import REDUCTIONS
from rustkernel.simulator.memory import Array
from rustkernel.simulator.ptx import operands
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form, builds
from rustkernel.simulator.ptx.lanes import Group
from rustkernel.simulator.ptx.operands import Action, Reader, Writer

_LANES = np.arange(32, dtype=np.uint32)


@dataclass(frozen=True)
class Meeting:
    """Threads wait for each other, then `action` runs. They are a warp's `members`, or with None a whole block."""

    members: Reader | None
    action: Action | None = None
    is_aligned: bool = False
    """Whether it is a barrier that all of a block must reach by one instruction."""
    sources: Reader | None = None
    """For a shuffle, the lane whose value each lane takes."""


TABLE: dict[str, Callable[[Form, Code], Meeting]] = {}


def seats(group: Group) -> Array:
    """For each lane, 32 times its warp's number in the batch, plus its number in that warp."""
    return group.flat(group.blocks * (32 * group.batch.warps) + group.threads)


def masks(group: Group, holds: Array | None = None) -> Array:
    """For each warp of the batch, the bits of this group's lanes, or of those among them for which `holds`."""
    seated = _seated(group, np.ones(1, bool) if holds is None else holds)
    return np.packbits(seated, bitorder="little").view(np.uint32)


def absentee(group: Group, meeting: Meeting, is_used: bool) -> tuple[str, int] | None:
    """What is wrong if a lane names one that is not there, and that lane's position in the group.

    A shuffle may take junk from outside its mask, unless `is_used` says that every lane goes on to use what it takes.
    """
    assert meeting.members
    members, what = meeting.members(group).astype(np.uint32), "shuffle" if meeting.sources else "vote"
    if group.is_whole and not group.batch.threads % 32 and (members == 2**32 - 1).all():
        return None
    members = group.flat(members)
    if (missing := members & ~masks(group)[seats(group) >> 5]).any():
        at = int((missing != 0).argmax())
        lane = (int(missing[at]) & -int(missing[at])).bit_length() - 1
        exists = int(group.flat(group.threads)[at]) // 32 * 32 + lane < group.batch.threads
        why = "has left the kernel, or gone another way" if exists else "this block is too small to have"
        return f"this {what} names lane {lane} of the warp, which {why}", at
    for lanes in (group.threads & 31, *([meeting.sources(group)] if meeting.sources and is_used else [])):
        if (unnamed := members >> group.flat(lanes) & 1 == 0).any():
            at = int(unnamed.argmax())
            return f"this {what} needs lane {group.flat(lanes)[at]}, which its mask {members[at]:#010x} leaves out", at
    return None


def _seated(group: Group, value: Array) -> Array:
    """A value by seat, with zeros for the lanes that are not here."""
    table = np.zeros(len(group.batch.lanes) * group.batch.warps * 32, value.dtype)
    table[seats(group)] = group.flat(value)
    return table


def _results(code: Code, operand: str, kind: str) -> tuple[Writer, Writer]:
    """Writers for `value|predicate`, of which the second is optional."""
    value, _, flag = operand.partition("|")
    return operands.writer(code, value, kind), operands.writer(code, flag or "_", "pred")


def _members(form: Form, code: Code) -> Reader:
    form.need("sync")
    return operands.reader(code, form.instruction.operands[-1], "b32")


def _present(group: Group, members: Reader) -> Array:
    """For each lane, the members that it names and that have not left the kernel."""
    return group.flat(members(group)) & masks(group)[seats(group) >> 5]


@builds(TABLE, "bar", "barrier")
def _barrier(form: Form, code: Code) -> Meeting:
    if form.take("warp"):
        return Meeting(_members(form, code))
    form.take("cta")
    is_aligned = bool(form.take("aligned")) or form.op == "bar"
    given = form.instruction.operands
    if form.need("sync", "red") == "sync":
        form.require(len(given) == 1)
        return Meeting(None, is_aligned=is_aligned)
    how = form.need("popc", "and", "or")
    form.require(len(given) == 3)
    write, read = operands.writer(code, given[0], form.type), operands.reader(code, given[2], "pred")

    def reduce(group: Group) -> None:
        blocks = group.flat(group.blocks)
        count = np.bincount(blocks, group.flat(read(group))).astype(np.uint32)
        result = count if how == "popc" else count > 0 if how == "or" else count == np.bincount(blocks)
        write(group, result[group.blocks])

    return Meeting(None, reduce, is_aligned)


@builds(TABLE, "shfl")
def _shuffle(form: Form, code: Code) -> Meeting:
    mode, (target, *sources, _) = form.need("up", "down", "bfly", "idx"), form.instruction.operands
    write, write_valid = _results(code, target, "b32")
    read_value, read_step, read_shape = (operands.reader(code, source, "s32") for source in sources)

    def route(group: Group) -> tuple[Array, Array]:
        lane, step, shape = group.threads & 31, read_step(group) & 31, read_shape(group)
        segment = shape >> 8 & 31
        first = lane & segment
        last = first | shape & 31 & ~segment
        source = {"up": lane - step, "down": lane + step, "bfly": lane ^ step, "idx": first | step & ~segment}[mode]
        valid = source >= last if mode == "up" else source <= last
        return np.where(valid, source, lane), valid

    def shuffle(group: Group) -> None:
        source, valid = route(group)
        chosen = seats(group) + group.flat(source - (group.threads & 31))
        write(group, group.shaped(_seated(group, read_value(group))[chosen]))
        write_valid(group, valid)

    return Meeting(_members(form, code), shuffle, sources=lambda group: route(group)[0])


@builds(TABLE, "vote")
def _vote(form: Form, code: Code) -> Meeting:
    mode, members = form.need("all", "any", "uni", "ballot"), _members(form, code)
    target, source, _ = form.instruction.operands
    write, read = operands.writer(code, target, form.type), operands.reader(code, source, "pred")

    def vote(group: Group) -> None:
        voters = _present(group, members)
        ayes = masks(group, read(group))[seats(group) >> 5] & voters
        results = {"ballot": ayes, "any": ayes != 0, "all": ayes == voters, "uni": (ayes == 0) | (ayes == voters)}
        write(group, group.shaped(results[mode]))

    return Meeting(members, vote)


@builds(TABLE, "match")
def _match(form: Form, code: Code) -> Meeting:
    mode, members = form.need("any", "all"), _members(form, code)
    target, source, _ = form.instruction.operands
    (write, write_all), read = _results(code, target, "b32"), operands.reader(code, source, form.type)

    def match(group: Group) -> None:
        voters, value = _present(group, members), read(group)
        equal = _seated(group, value).reshape(-1, 32)[seats(group) >> 5] == group.flat(value)[:, None]
        alike = np.packbits(equal, bitorder="little").view(np.uint32) & voters
        write(group, group.shaped(alike if mode == "any" else alike * (alike == voters)))
        write_all(group, group.shaped(alike == voters))

    return Meeting(members, match)


@builds(TABLE, "redux")
def _reduce(form: Form, code: Code) -> Meeting:
    how, members = form.need(*REDUCTIONS), _members(form, code)
    form.require(not form.is_float)
    target, source, _ = form.instruction.operands
    write, read = operands.writer(code, target, form.type), operands.reader(code, source, form.type)

    def reduce(group: Group) -> None:
        value = read(group)
        peers = _seated(group, value).reshape(-1, 32)[seats(group) >> 5]
        counts = _present(group, members)[:, None] >> _LANES & 1 == 1
        # A lane's own value is neutral for the operations that have no use for zero.
        neutral = 0 if how in ("add", "xor") else group.flat(value)[:, None]
        write(group, group.shaped(REDUCTIONS[how].reduce(np.where(counts, peers, neutral), 1, value.dtype)))

    return Meeting(members, reduce)


@builds(TABLE, "elect")
def _elect(form: Form, code: Code) -> Meeting:
    members, (write, write_chosen) = _members(form, code), _results(code, form.instruction.operands[0], "b32")

    def elect(group: Group) -> None:
        voters = _present(group, members)
        leader = group.shaped(np.bitwise_count(voters - 1 & ~voters).astype(np.uint32))
        write(group, leader)
        write_chosen(group, leader == group.threads & 31)

    return Meeting(members, elect)


def active_mask(form: Form, code: Code) -> Action:
    write = operands.writer(code, form.instruction.operands[0], "b32")
    return lambda group: write(group, group.shaped(masks(group)[seats(group) >> 5]))
