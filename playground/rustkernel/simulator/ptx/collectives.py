"""Holds the threads that wait for each other at barriers, shuffles and votes, and reports waits that cannot end.

As the PTX ISA says, a lane waits for the lanes of its mask that have not exited. They must come to a collective of the
same kind and with the same mask, which need not be the same instruction.
"""

import collections
from typing import NamedTuple

import numpy as np

from rustkernel.errors import BarrierDivergence, KernelFault
from rustkernel.simulator.events import BarrierEvent, WarpBarrierEvent
from rustkernel.simulator.ptx import decoder, warps
from rustkernel.simulator.ptx.batch import Batch
from rustkernel.simulator.ptx.flow import BasicBlock
from rustkernel.simulator.ptx.groups import Group, ProgramCounter, merge
from rustkernel.simulator.ptx.warps import Collective
from rustkernel.simulator.regions import Array

_SAME_BARRIER_HINT = "Every thread of a block must come to the same sync_threads(). Move it out of the branch."
_INVAL_HINT = (
    "`inval` synchronises the block, so call it in every thread. It works here only because the others return."
)
_SAME_COLLECTIVE_HINT = (
    "Each lane that the mask names must come to the same kind of call with the same mask, or leave the kernel. "
    "Move the call out of the branch, or name only the lanes that take part."
)


class _Waiter(NamedTuple):
    """A group of threads at a collective, which is the only instruction of `block`."""

    group: Group
    block: BasicBlock
    collective: Collective

    @property
    def masks(self) -> Array:
        """Each lane's member mask."""
        assert self.collective.read_mask
        return self.group.flat(self.collective.read_mask(self.group))


class Collectives:
    """The waiting threads of one batch."""

    def __init__(self, batch: Batch, decoded: dict[BasicBlock, Collective]) -> None:
        """`decoded` is the module's cache of decoded collectives."""
        self._batch, self._monitor, self._decoded = batch, batch.monitor, decoded
        self.waiting: dict[ProgramCounter, list[Group]] = collections.defaultdict(list)
        self._is_alive = batch.is_alive

    def exit(self, group: Group) -> None:
        """Notes that some threads have left the kernel, so that no collective waits for them."""
        self._is_alive.reshape(-1)[slice(None) if group.is_whole else group.lanes] = False

    def arrive(self, group: Group, block: BasicBlock) -> bool:
        """Carries out a collective and returns True if the whole batch is here. Otherwise makes the group wait."""
        waiter = self._waiter(group, block)
        group.require_untainted(waiter.collective.mask_registers, block.end, "the mask of a warp operation")
        masks = waiter.collective.read_mask and waiter.collective.read_mask(group)
        is_whole_warp = masks is None or bool((masks == warps.FULL_MASK).all())
        if not is_whole_warp:
            self._require_own_lane_in_mask(waiter)
        if group.is_whole and is_whole_warp:
            self._complete([waiter])
            return True
        self.waiting[(*group.frame.path, block.rank)].append(group)
        return False

    def release(self) -> list[tuple[Group, BasicBlock]]:
        """Carries out the collectives whose threads have all arrived. Returns each freed group and where it goes."""
        waiters = {counter: self._merged_waiter(counter) for counter in self.waiting}
        self._require_same_barrier([waiter for waiter in waiters.values() if waiter.collective.is_aligned])
        alive, released = self._alive_masks(), []
        by_kind: dict[frozenset[str], dict[ProgramCounter, _Waiter]] = collections.defaultdict(dict)
        for counter, waiter in waiters.items():
            by_kind[waiter.collective.kind][counter] = waiter
        for same_kind in by_kind.values():
            complete, missing_lanes = [], self._missing_lanes(list(same_kind.values()), alive)
            for (counter, waiter), missing in zip(same_kind.items(), missing_lanes, strict=True):
                freed, staying = waiter.group.split(missing == 0, waiter.block.live)
                del self.waiting[counter]
                if staying:
                    self.waiting[counter].append(staying)
                if freed:
                    complete.append(waiter._replace(group=freed))
            if complete:
                self._complete(complete)
            released += [(waiter.group, waiter.block.successors[0]) for waiter in complete]
        return released

    def require_no_skipped_barrier(self, group: Group, block: BasicBlock) -> None:
        """Threads may leave the kernel while others wait at a barrier, but not go on to the work that follows it."""
        code, path = group.frame.code, group.frame.path
        for counter in [counter for counter in self.waiting if counter[:-1] == path and counter[-1] < block.rank]:
            if block not in code.work_after(code.blocks[counter[-1]]):
                continue
            waiter = self._merged_waiter(counter)
            if waiter.collective.is_aligned and (skips := np.isin(group.flat(group.blocks), waiter.group.blocks)).any():
                message = "this thread goes past a barrier at which others of its block are waiting"
                findings, is_harmless = self._monitor.findings, _guards_only_invalidation(waiter.block)
                hint, report = (_INVAL_HINT, findings.warn) if is_harmless else (_SAME_BARRIER_HINT, findings.report)
                report(self._fault(message, waiter, hint, group, int(skips.argmax())))

    def deadlock(self, others_activity: str, hint: str) -> KernelFault:
        """Returns the fault for a wait that cannot end. The arguments describe the threads that a barrier waits for."""
        waiters = [self._merged_waiter(counter) for counter in sorted(self.waiting)]
        # A barrier waits for every thread, so a warp collective that is stuck too is the more likely cause.
        warp_waiters = [waiter for waiter in waiters if waiter.collective.read_mask]
        stuck = min(warp_waiters, key=lambda waiter: waiter.group.lanes.item(0), default=None)
        if not stuck:
            message = f"this thread waits here for others, which {others_activity}"
            return self._fault(message, waiters[0], hint, waiters[0].group, 0)
        kind = stuck.collective.kind
        same_kind = [stuck, *(waiter for waiter in waiters if waiter.collective.kind == kind and waiter is not stuck)]
        missing = int(self._missing_lanes(same_kind, self._alive_masks())[0][0])
        missing_lane = (missing & -missing).bit_length() - 1
        activity = _describe_missing_lane(missing_lane, stuck, waiters)
        message = f"this {stuck.collective.noun} names lane {missing_lane} of the warp, which {activity}"
        return self._fault(message, stuck, _SAME_COLLECTIVE_HINT, stuck.group, 0)

    def _alive_masks(self) -> Array:
        """Returns, for each warp, the mask of the lanes that have not exited."""
        return warps.pack_masks(np.pad(self._is_alive, [(0, 0), (0, -self._batch.threads_per_block % 32)]))

    def _missing_lanes(self, same_kind: list[_Waiter], alive: Array) -> list[Array]:
        """For each lane of each waiter, returns the mask of the lanes that it still waits for.

        For a block barrier, each entry only says whether any thread is missing.
        """
        arrived = np.bitwise_or.reduce([warps.active_masks(waiter.group) for waiter in same_kind])
        if same_kind[0].collective.read_mask is None:
            is_incomplete = (alive & ~arrived).reshape(-1, self._batch.warps_per_block).any(axis=1)
            return [waiter.group.flat(is_incomplete[waiter.group.blocks]) for waiter in same_kind]
        all_lanes = [warps.padded_lanes(waiter.group) for waiter in same_kind]
        all_masks = [waiter.masks for waiter in same_kind]
        all_agreeing = [arrived[lanes >> 5] for lanes in all_lanes]
        if any((masks != all_masks[0][0]).any() for masks in all_masks):
            mask_by_lane = np.zeros((len(alive), 32), np.uint32)
            mask_by_lane.reshape(-1)[np.concatenate(all_lanes)] = np.concatenate(all_masks)
            for agreeing, lanes, masks in zip(all_agreeing, all_lanes, all_masks, strict=True):
                agreeing &= warps.pack_masks(mask_by_lane[lanes >> 5] == masks[:, None])
        return [
            masks & alive[lanes >> 5] & ~agreeing
            for agreeing, lanes, masks in zip(all_agreeing, all_lanes, all_masks, strict=True)
        ]

    def _complete(self, waiters: list[_Waiter]) -> None:
        """Carries out one kind of collective, for groups that may be at different instructions."""
        subscribers, (first_group, first_block, collective) = self._monitor.subscribers, waiters[0]
        if collective.read_mask is None and subscribers.on_barrier:
            blocks = np.concatenate([waiter.group.blocks.reshape(-1) for waiter in waiters])
            blocks = blocks if first_group.is_whole else np.unique(blocks)
            barrier = BarrierEvent(blocks, first_group.place(first_block.end), self._is_alive)
            for on_barrier in subscribers.on_barrier:
                on_barrier(barrier)
        elif collective.read_mask and collective.receive is None and subscribers.on_warp_barrier:
            lanes = np.concatenate([waiter.group.lanes.reshape(-1) for waiter in waiters])
            warp_barrier = WarpBarrierEvent(lanes, np.concatenate([waiter.masks for waiter in waiters]))
            for on_warp_barrier in subscribers.on_warp_barrier:
                on_warp_barrier(warp_barrier)
        if collective.receive:
            exchange = warps.Exchange([(waiter.group, waiter.collective) for waiter in waiters])
            for waiter in waiters:
                assert waiter.collective.receive
                waiter.collective.receive(waiter.group, exchange)

    def _require_own_lane_in_mask(self, waiter: _Waiter) -> None:
        group, masks = waiter.group, waiter.masks
        lane_ids = group.flat(group.threads & 31)
        if (is_left_out := masks >> lane_ids & 1 == 0).any():
            position = int(is_left_out.argmax())
            noun, lane_id, mask = waiter.collective.noun, lane_ids[position], masks[position]
            message = f"this {noun} needs lane {lane_id}, which its mask {mask:#010x} leaves out"
            hint = "A lane must be in the mask that it passes. Add it, or keep that lane from making the call."
            self._monitor.findings.report(self._fault(message, waiter, hint, group, position))

    def _require_same_barrier(self, waiters: list[_Waiter]) -> None:
        for number, waiter in enumerate(waiters):
            for other in waiters[:number]:
                place = other.group.place(other.block.end)
                is_divided = np.isin(waiter.group.flat(waiter.group.blocks), other.group.blocks)
                # A compiler may make two copies of one barrier, and those have the same place in the source.
                if is_divided.any() and (place is None or place != waiter.group.place(waiter.block.end)):
                    where = f"the one on {self._monitor.watchdog.describe(place)}" if place else "another"
                    message = f"this thread waits at this barrier, and others of its block at {where}"
                    fault = self._fault(message, waiter, _SAME_BARRIER_HINT, waiter.group, int(is_divided.argmax()))
                    self._monitor.findings.report(fault)

    def _merged_waiter(self, counter: ProgramCounter) -> _Waiter:
        """Merges the groups that wait at one instruction."""
        groups = self.waiting[counter]
        block = groups[0].frame.code.blocks[counter[-1]]
        groups[:] = [merge(groups, block.live)]
        return self._waiter(groups[0], block)

    def _waiter(self, group: Group, block: BasicBlock) -> _Waiter:
        if block not in self._decoded:
            assert block.end
            self._decoded[block] = decoder.collective(block.end, group.frame.code)
        return _Waiter(group, block, self._decoded[block])

    def _fault(self, message: str, waiter: _Waiter, hint: str, group: Group, position: int) -> KernelFault:
        """Returns a fault at the waiter's instruction, which names the thread at a position in `group`."""
        lane, place = int(group.lanes.flat[position]), waiter.group.place(waiter.block.end)
        return self._monitor.fault(BarrierDivergence, message, place, lane, hint)


def _describe_missing_lane(lane_id: int, stuck: _Waiter, waiters: list[_Waiter]) -> str:
    """Says what a lane of the warp of `stuck`'s first thread is doing, instead of joining that thread."""
    padded_lane = int(warps.padded_lanes(stuck.group)[0]) & ~31 | lane_id
    for waiter in waiters:
        positions = np.flatnonzero(warps.padded_lanes(waiter.group) == padded_lane)
        if not positions.size:
            continue
        place, noun = waiter.group.place(waiter.block.end), waiter.collective.noun
        where = f" on {stuck.group.batch.monitor.watchdog.describe(place)}" if place else ""
        if waiter.collective.kind == stuck.collective.kind:
            mask, own_mask = waiter.masks[positions[0]], stuck.masks[0]
            return f"waits at a {noun}{where} with the mask {mask:#010x}, not {own_mask:#010x}"
        return (
            f"waits at a different kind of {noun}{where}"
            if noun == stuck.collective.noun
            else f"waits at a {noun}{where}"
        )
    return "spins on memory that no running thread will change"


def _guards_only_invalidation(barrier: BasicBlock) -> bool:
    """Returns whether an `mbarrier.inval` is the only access between this barrier and the next.

    `ManagedBarrier::inval` is such a pair. No data depends on it, and threads that skip it release it when they exit.
    """
    pending, seen, invalidates = [*barrier.successors], set(), False
    while pending:
        if (block := pending.pop()) in seen:
            continue
        seen.add(block)
        for instruction in block.body:
            if instruction.op == "mbarrier" and "inval" in instruction.modifiers:
                invalidates = True
            elif any("[" in operand for operand in instruction.operands):
                return False
        if not block.end or block.end.op not in ("bar", "barrier"):
            pending += block.successors
    return invalidates
