"""`setmaxnreg`, by which the warpgroups of a block hand registers to each other."""

import math

import numpy as np

from rustkernel.errors import BarrierDivergence, KernelFault, Place
from rustkernel.isa.ptx import Function
from rustkernel.simulator.grid import WARP, WARPGROUP
from rustkernel.simulator.ptx.asynchronous.barriers import Gate
from rustkernel.simulator.ptx.batch import Batch
from rustkernel.simulator.ptx.groups import Group

_REGISTERS_IN_FILE, _MOST_REGISTERS, _GRANULE = 65536, 255, 8


def registers_at_entry(kernel: Function) -> int | None:
    """Returns the registers with which ptxas starts each thread, or None if it cannot tell and ignores `setmaxnreg`."""
    directives = kernel.directives
    limits = list(directives.get("maxnreg", ()))
    if sides := directives.get("reqntid") or directives.get("maxntid"):
        warpgroups = -(-math.prod(sides) // WARP) * (directives.get("minnctapersm") or (1,))[0] / 4
        limits.append(
            min(_REGISTERS_IN_FILE // (math.ceil(warpgroups) * WARPGROUP) // _GRANULE * _GRANULE, _MOST_REGISTERS)
        )
    return -(-min(limits) // _GRANULE) * _GRANULE if limits else None


class RegisterPool(Gate):
    """A warpgroup that asks for more registers blocks until the others of its block have given up enough."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        launch = batch.launch
        self._at_entry = registers_at_entry(launch.image.program.functions[launch.entry]) or 0
        self._held, self._wanted = np.full((2, batch.lanes.size), self._at_entry)

    def request(self, group: Group, place: Place | None, count: int, direction: str) -> None:
        if not self._at_entry:
            return
        lanes = group.lanes.reshape(-1)
        held = self._held[lanes]
        if (is_bad := held > count if direction == "inc" else held < count).any():
            message = f"`setmaxnreg.{direction}` asks for {count} registers, and this thread has {held[is_bad][0]}"
            hint = (
                f"Each thread starts with {self._at_entry}. `inc` cannot lower that number, and `dec` cannot raise it."
            )
            raise self._monitor.fault(KernelFault, message, place, int(lanes[is_bad][0]), hint)
        self.is_blocked[lanes], self._wanted[lanes] = True, count

    def advance(self) -> bool:
        has_changed = False
        for lanes in self._complete_units(self.is_blocked, WARPGROUP):
            wanted, first = self._wanted[lanes], int(lanes[0])
            growth = int((wanted - self._held[lanes]).sum())
            if (wanted == wanted[0]).all() and growth <= self._spare(first):
                self._held[lanes], self.is_blocked[lanes], has_changed = wanted, False, True
        return has_changed

    def deadlock(self, lane: int, place: Place | None) -> KernelFault:
        wanted = self._wanted[lane]
        if any(
            lane in lanes and (self._wanted[lanes] == wanted).all()
            for lanes in self._complete_units(self.is_blocked, WARPGROUP)
        ):
            message = (
                f"deadlock: this warpgroup waits for {wanted} registers a thread, and only "
                f"{self._held[lane] + self._spare(lane) // WARPGROUP} can be had"
            )
            hint = f"The counts of a block's warpgroups must average at most {self._at_entry}, with which each starts."
        else:
            message = "deadlock: not every thread of this warpgroup comes to the same `setmaxnreg`"
            hint = "Call it from all 128 threads, before the branch that picks one of them."
        return self._monitor.fault(BarrierDivergence, message, place, lane, hint)

    def _spare(self, lane: int) -> int:
        """Returns the registers in the pool of a lane's block. A warp that has exited holds none."""
        threads = self._batch.threads_per_block
        block, starts = lane // threads, np.arange(0, threads, WARP)
        held = np.maximum.reduceat(self._held.reshape(-1, threads)[block] * self._batch.is_alive[block], starts)
        return int((self._at_entry - held).sum()) * WARP
