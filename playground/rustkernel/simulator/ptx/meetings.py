"""Threads that wait for each other at barriers, shuffles and votes, and the ways in which that goes wrong."""

import collections
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rustkernel.errors import BarrierDivergence, KernelFault
from rustkernel.simulator.memory import Array
from rustkernel.simulator.ptx import decoder, speculation, warps
from rustkernel.simulator.ptx.flow import Block
from rustkernel.simulator.ptx.lanes import Group, Spot, merge

if TYPE_CHECKING:
    from rustkernel.simulator.ptx.machine import Batch

_SAME_BARRIER = "Every thread of a block must come to the same sync_threads(). Move it out of the branch."


class _Waiting(NamedTuple):
    group: Group
    block: Block
    meeting: warps.Meeting


class Meetings:
    def __init__(self, batch: "Batch") -> None:
        self._batch = batch
        self.waiting: dict[Spot, list[Group]] = collections.defaultdict(list)
        self.alive = np.ones(batch.lanes.shape, bool)

    def arrive(self, group: Group, block: Block) -> None:
        self.waiting[spot := (*group.frame.path, block.rank)].append(group)
        if group.is_whole:
            self._meet(spot, None)

    def resolve(self) -> None:
        """Frees the threads that have been joined by all for whom they wait. Threads that have left count as come."""
        waiting = {spot: self._gathered(spot) for spot in self.waiting}
        self._require_one_barrier([one for one in waiting.values() if one.meeting.is_aligned])
        padding = [(0, 0), (0, -self._batch.threads % 32)]
        alive = np.packbits(np.pad(self.alive, padding), bitorder="little").view(np.uint32)
        # Plain barriers pair up across the arms of a branch. Threads that exchange values must be at one instruction.
        kinds = {spot: spot if one.meeting.action else bool(one.meeting.members) for spot, one in waiting.items()}
        come: dict[object, Array] = collections.defaultdict(lambda: np.zeros_like(alive))
        for spot, one in waiting.items():
            come[kinds[spot]] |= warps.masks(one.group)
        for spot, (group, _, meeting) in waiting.items():
            absent = alive & ~come[kinds[spot]]
            if meeting.members:
                self._meet(spot, absent[warps.seats(group) >> 5] & group.flat(meeting.members(group)) == 0)
            else:
                self._meet(spot, group.flat(~absent.reshape(-1, self._batch.warps).any(axis=1)[group.blocks]))

    def require_none_skipped(self, group: Group, block: Block) -> None:
        """Threads may leave the kernel while others wait at a barrier, but not go on to the work that follows it."""
        for spot in [spot for spot in self.waiting if spot[:-1] == group.frame.path and spot[-1] < block.rank]:
            code = group.frame.code
            if block in code.work_after(code.blocks[spot[-1]]) and (one := self._gathered(spot)).meeting.is_aligned:
                skipping = np.isin(group.flat(group.blocks), one.group.blocks)
                if skipping.any():
                    message = "this thread goes past a barrier at which others of its block are waiting"
                    self._batch.report(self._fault(message, one, _SAME_BARRIER, group, int(skipping.argmax())))

    def deadlock(self, others: str, hint: str) -> KernelFault:
        stuck = self._gathered(min(self.waiting))
        if stuck.meeting.members:
            hint = "Every lane that the mask names must come to this same call. Move it out of the branch."
        return self._fault(f"this thread waits here for others, which {others}", stuck, hint, stuck.group, 0)

    def _require_one_barrier(self, barriers: list[_Waiting]) -> None:
        for number, one in enumerate(barriers):
            for other in barriers[:number]:
                place = other.group.place(other.block.end)
                # A compiler may make two copies of one barrier.
                apart = np.isin(one.group.flat(one.group.blocks), other.group.blocks)
                if apart.any() and (place is None or place != one.group.place(one.block.end)):
                    where = f"the one on line {place.line}" if place else "another"
                    message = f"this thread waits at this barrier, and others of its block at {where}"
                    self._batch.report(self._fault(message, one, _SAME_BARRIER, one.group, int(apart.argmax())))

    def _gathered(self, spot: Spot) -> _Waiting:
        groups = self.waiting[spot]
        code = groups[0].frame.code
        block = code.blocks[spot[-1]]
        groups[:] = [merge(groups, block.live)]
        assert block.end
        if not block.meeting:
            block.meeting, block.is_result_used = decoder.meeting(block.end, code), speculation.is_sure_use(code, block)
        return _Waiting(groups[0], block, block.meeting)

    def _meet(self, spot: Spot, free: Array | None) -> None:
        group, block, meeting = waiting = self._gathered(spot)
        going, staying = (group, None) if free is None else group.split(free, block.live)
        del self.waiting[spot]
        if staying:
            self.waiting[spot].append(staying)
        if not going:
            return
        monitor = self._batch.monitor
        if meeting.members is None:
            monitor.barrier(going.blocks.reshape(-1) if going.is_whole else np.unique(going.blocks))
        elif meeting.action is None:
            monitor.ordering.warp_barrier(going.lanes.reshape(-1), going.flat(meeting.members(going)))
        elif problem := warps.absentee(going, meeting, block.is_result_used):
            hint = "Keep all those lanes in the kernel until here, or name in a mask only the lanes that take part."
            self._batch.report(self._fault(problem[0], waiting, hint, going, problem[1]))
        if meeting.action:
            meeting.action(going)
        self._batch.start(going, block.successors[0])

    def _fault(self, message: str, at: _Waiting, hint: str, group: Group, position: int) -> KernelFault:
        lane, place = int(group.lanes.flat[position]), at.group.place(at.block.end)
        return self._batch.monitor.fault(BarrierDivergence, message, place, lane, hint)
