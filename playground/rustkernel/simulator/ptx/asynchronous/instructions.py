"""Decodes the asynchronous and cluster instructions that never block a thread, and chooses among the copies."""

from collections.abc import Callable

import numpy as np

from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.events import FenceEvent, ProxyFenceEvent
from rustkernel.simulator.ptx import clusters, literals, memory_operands, operands
from rustkernel.simulator.ptx.asynchronous import copies, mbarrier_ops, spans, tensor_copies
from rustkernel.simulator.ptx.asynchronous.spans import Address
from rustkernel.simulator.ptx.asynchronous.transfers import Transfers
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form, builds, dtype
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.operands import Action

Decoder = Callable[[Form, Code], Action]
_TABLE: dict[str, Decoder] = {"mbarrier": mbarrier_ops.decode}


def decoder_of(instruction: Instruction) -> Decoder | None:
    """Returns the decoder of one of this folder's instructions, or None for any other."""
    op, modifiers = instruction.op, instruction.modifiers
    if op in ("fence", "membar") and "proxy" in modifiers:
        return _proxy_fence
    if op in ("st", "red") and "async" in modifiers:
        return _with_untainted_operands(_remote_store)
    return _with_untainted_operands(_TABLE[op]) if op in ("mbarrier", "cp") else _TABLE.get(op)


def _with_untainted_operands(decode: Decoder) -> Decoder:
    def decode_checked(form: Form, code: Code) -> Action:
        action, inputs = decode(form, code), code.effects(form.instruction)[0]

        def run(group: Group) -> None:
            group.require_untainted(inputs, form.instruction, "an asynchronous instruction")
            action(group)

        return run

    return decode_checked


def _remote_store(form: Form, code: Code) -> Action:
    form.need("async")
    return copies.remote_store(form, code)


@builds(_TABLE, "cp")
def _copy(form: Form, code: Code) -> Action:
    form.need("async")
    form.take("reduce")
    engine = form.take("bulk") or "cp.async"
    if form.take("commit_group"):
        return lambda group: group.batch.unit(Transfers).commit(engine, group)
    if wait := form.take("wait_group", "wait_all"):
        return _wait(form, engine, commits=wait == "wait_all")
    if form.take("mbarrier"):
        return _arrive_after_copies(form, code)
    if form.take("prefetch"):
        form.need("global")
        memory_operands.drop_hints(form)
        return tensor_copies.prefetch(form, code) if form.take("tensor") else lambda group: None
    if form.take("tensor"):
        return tensor_copies.tensor_copy(form, code)
    return copies.bulk_copy(form, code) if engine == "bulk" else copies.thread_copy(form, code)


def _wait(form: Form, engine: str, commits: bool) -> Action:
    most_pending, only_reads = 0 if commits else literals.integer(form.instruction.operands[0]), form.take("read")
    form.require(most_pending is not None)

    def wait(group: Group) -> None:
        transfers = group.batch.unit(Transfers)
        if commits:
            transfers.commit(engine, group)
        transfers.wait(engine, group, most_pending or 0, bool(only_reads))

    return wait


def _arrive_after_copies(form: Form, code: Code) -> Action:
    """Without `noinc`, the instruction first raises the pending count, so that its own arrival is not counted."""
    form.need("arrive")
    address = Address(form.instruction, code, form.instruction.operands[0], form.take(*spans.SPACES))
    address.may_be_remote, is_counted = False, form.take("noinc")

    def arrive(group: Group) -> None:
        selection = mbarrier_ops.select(group, address)
        if not is_counted:
            for barrier, total in selection.totals(np.ones(group.lanes.size)):
                barrier.pending += total
                barrier.has_uncounted_arrivals = True
        group.batch.unit(Transfers).arrive_later(selection)

    return arrive


def _proxy_fence(form: Form, code: Code) -> Action:
    """The simulator has no aliases and no cache of tensor maps, so only the async proxy's fence does anything."""
    form.need("proxy")
    proxy, space = form.need("async", "async::generic", "alias", "tensormap::generic"), form.take(*spans.SPACES)
    is_restricted = form.take("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    fenced = ("shared",) if is_restricted else (space.split("::")[0],) if space else ("shared", "global")
    memory_operands.drop_hints(form)

    def fence(group: Group) -> None:
        monitor, lanes = group.batch.monitor, group.lanes.reshape(-1)
        if is_restricted:
            monitor.publish("on_fence", FenceEvent(lanes, "block"))
        if proxy.startswith("async"):
            monitor.publish("on_proxy_fence", ProxyFenceEvent(lanes, fenced))

    return fence


@builds(_TABLE, "mapa")
def _map_address(form: Form, code: Code) -> Action:
    form.take("shared::cluster")
    target, source, rank = form.instruction.operands
    write, read = operands.writer(code, target, form.type), operands.reader(code, source, form.type)
    read_rank = operands.reader(code, rank, "u32")
    return lambda group: write(group, clusters.mapped(group, read(group), read_rank(group)))


@builds(_TABLE, "getctarank")
def _rank_of_address(form: Form, code: Code) -> Action:
    form.take("shared::cluster")
    target, source = form.instruction.operands
    write, read = operands.writer(code, target, "u32"), operands.reader(code, source, form.type)
    return lambda group: write(group, clusters.ranks_of(group, read(group)).astype(np.uint32))


@builds(_TABLE, "createpolicy")
def _create_policy(form: Form, code: Code) -> Action:
    """A cache policy is opaque, and changes no result."""
    form.take("fractional", "range", "cvt")
    form.take("global")
    memory_operands.drop_hints(form)
    write, policy = operands.writer(code, form.instruction.operands[0], "b64"), np.zeros(1, dtype("b64"))
    return lambda group: write(group, policy)


@builds(_TABLE, "griddepcontrol")
def _grid_dependency(form: Form, code: Code) -> Action:
    """A simulated launch starts only when the one before it has ended."""
    form.need("launch_dependents", "wait")
    return lambda group: None
