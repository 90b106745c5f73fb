"""Decodes the instructions that queue at a `Gate`, and holds their threads until it opens."""

from collections.abc import Callable
from typing import NamedTuple

from rustkernel.errors import KernelFault
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.ptx import literals, operands
from rustkernel.simulator.ptx.asynchronous.barriers import ClusterBarrier, Gate, NamedBarriers
from rustkernel.simulator.ptx.asynchronous.register_pool import RegisterPool
from rustkernel.simulator.ptx.batch import Batch
from rustkernel.simulator.ptx.flow import BasicBlock, Code
from rustkernel.simulator.ptx.forms import Form
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.operands import Action


class Wait(NamedTuple):
    """A decoded instruction that may block."""

    gate: Callable[[Batch], Gate]
    enter: Action
    leave: Action | None = None


def is_wait(instruction: Instruction, code: Code) -> bool:
    """Whether this is `setmaxnreg`, a cluster's barrier, or a barrier for which some instruction gives a count."""
    if not _is_block_barrier(instruction):
        return instruction.op == "setmaxnreg" or "cluster" in instruction.modifiers
    if _has_count(instruction):
        return True
    counted = {_number(other) for other in code.function.body if _is_block_barrier(other) and _has_count(other)}
    # Barrier 0 is that of sync_threads(), which a number that is computed at run time is taken to avoid.
    return 0 in counted if _number(instruction) == 0 else bool(counted)


def _is_block_barrier(instruction: Instruction) -> bool:
    return instruction.op in ("bar", "barrier") and {"warp", "cluster"}.isdisjoint(instruction.modifiers)


def _has_count(barrier: Instruction) -> bool:
    return len(barrier.operands) > (3 if "red" in barrier.modifiers else 1)


def _number(barrier: Instruction) -> int | None:
    return literals.integer(barrier.operands["red" in barrier.modifiers])


def decode(form: Form, code: Code) -> Wait:
    form.take("aligned")
    if form.op == "setmaxnreg":
        return _set_registers(form)
    return _cluster_barrier(form) if form.take("cluster") else _named_barrier(form, code)


def _set_registers(form: Form) -> Wait:
    direction, count = form.need("inc", "dec"), literals.integer(form.instruction.operands[0]) or 0
    form.need("sync")

    def request(group: Group) -> None:
        group.batch.unit(RegisterPool).request(group, group.place(form.instruction), count, direction)

    return Wait(RegisterPool, request)


def _cluster_barrier(form: Form) -> Wait:
    waits, is_relaxed = form.need("arrive", "wait") == "wait", form.take("relaxed", "release", "acquire") == "relaxed"

    def enter(group: Group) -> None:
        barrier, place = group.batch.unit(ClusterBarrier), group.place(form.instruction)
        if waits:
            barrier.wait(group, place)
        else:
            barrier.arrive(group, place, is_relaxed)

    return Wait(ClusterBarrier, enter)


def _named_barrier(form: Form, code: Code) -> Wait:
    form.take("cta")
    kind, sources = form.need("sync", "arrive", "red"), list(form.instruction.operands)
    reduction = form.need("popc", "and", "or") if kind == "red" else ""
    write = operands.writer(code, sources.pop(0) if reduction else "_", form.type)
    read_id = operands.reader(code, sources[0], "u32")
    read_count = operands.reader(code, sources[1], "u32") if _has_count(form.instruction) else None
    read_vote = operands.reader(code, sources[-1], "pred") if reduction else None

    def enter(group: Group) -> None:
        group.require_untainted(sources, form.instruction, "a barrier")
        ids, counts = group.flat(read_id(group)), group.flat(read_count(group)) if read_count else None
        votes = group.flat(read_vote(group)) if read_vote else False
        group.batch.unit(NamedBarriers).queue(
            group, group.place(form.instruction), ids, counts, kind != "arrive", votes
        )

    def leave(group: Group) -> None:
        barriers = group.batch.unit(NamedBarriers)
        count, voters = barriers.yes_votes[group.lanes], barriers.voters[group.lanes]
        write(group, count if reduction == "popc" else count > 0 if reduction == "or" else count == voters)
        group.registers.set_taint(form.instruction.operands[0], None)

    return Wait(NamedBarriers, enter, leave if reduction else None)


class _Blocked(NamedTuple):
    group: Group
    block: BasicBlock
    wait: Wait


class Waits:
    """The blocked threads of one batch."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.blocked: list[_Blocked] = []

    @property
    def is_within_a_block(self) -> bool:
        """Whether any thread is blocked at something other than its cluster's barrier."""
        return any(entry.wait.gate is not ClusterBarrier for entry in self.blocked)

    def arrive(self, group: Group, block: BasicBlock, wait: Wait) -> Group | None:
        """Runs the instruction that ends a block, and returns the threads that go straight on."""
        wait.enter(group)
        return self._hold(_Blocked(group, block, wait))

    def release(self) -> list[tuple[Group, BasicBlock]]:
        """Opens the gates that can open. Returns each freed group and where it goes."""
        gates = [self._batch.unit(kind) for kind in dict.fromkeys(entry.wait.gate for entry in self.blocked)]
        while any(gate.advance() for gate in gates):
            self._batch.changes += 1
        blocked, self.blocked = self.blocked, []
        return [(freed, entry.block.successors[0]) for entry in blocked if (freed := self._hold(entry))]

    def deadlock(self) -> KernelFault:
        # Every thread must reach a cluster's barrier, so any other wait is the more likely cause.
        group, block, wait = min(self.blocked, key=lambda entry: entry.wait.gate is ClusterBarrier)
        return self._batch.unit(wait.gate).deadlock(group.lanes.item(0), group.place(block.end))

    def _hold(self, entry: _Blocked) -> Group | None:
        is_blocked = self._batch.unit(entry.wait.gate).is_blocked[entry.group.lanes.reshape(-1)]
        staying, freed = entry.group.split(is_blocked, entry.block.live)
        if staying:
            self.blocked.append(entry._replace(group=staying))
        if freed and entry.wait.leave:
            entry.wait.leave(freed)
        return freed
