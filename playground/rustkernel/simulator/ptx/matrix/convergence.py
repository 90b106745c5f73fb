"""Holds the threads that reach a matrix instruction until the rest of their warp or warpgroup has reached it too.

Unlike a shuffle, such an instruction has no mask, and does not excuse a lane that has left the kernel.
"""

from collections.abc import Callable

import numpy as np

from rustkernel.errors import BarrierDivergence, KernelFault
from rustkernel.simulator.grid import WARP, WARPGROUP
from rustkernel.simulator.ptx.batch import Batch
from rustkernel.simulator.ptx.flow import BasicBlock, Code
from rustkernel.simulator.ptx.forms import Form
from rustkernel.simulator.ptx.groups import Group, ProgramCounter, merge
from rustkernel.simulator.ptx.matrix import mma, moves, wgmma
from rustkernel.simulator.ptx.operands import Action
from rustkernel.simulator.regions import Array

_DECODERS: dict[str, Callable[[Form, Code], Action]] = {
    "ldmatrix": moves.load,
    "stmatrix": moves.store,
    "movmatrix": moves.transpose,
    "mma": mma.decode,
    "wgmma": wgmma.decode,
}


def decode(form: Form, code: Code) -> Action:
    """Returns an action for a group that is made of whole warps, or for `wgmma` of whole warpgroups."""
    form.need("sync")
    form.take("aligned")
    return _DECODERS[form.op](form, code)


class Convergence:
    """The incomplete warps and warpgroups of one batch."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.waiting: dict[ProgramCounter, Group] = {}

    def arrive(self, group: Group, block: BasicBlock) -> Group | None:
        """Returns the threads that can run the instruction that ends a block. The others wait."""
        counter, width, threads = (*group.frame.path, block.rank), _width(block), self._batch.threads_per_block
        if earlier := self.waiting.pop(counter, None):
            group = merge([earlier, group], block.live)
        if group.is_whole and not threads % width:
            return group
        units = self._units(group, width)
        complete, incomplete = group.split(np.bincount(units)[units] == width, block.live)
        if incomplete:
            self.waiting[counter] = incomplete
        return complete

    def is_hopeless(self) -> bool:
        """Whether the first waiting thread needs one that has exited, or that its block does not have."""
        if not self.waiting:
            return False
        group, block = self._first_waiting()
        width, (row, thread) = _width(block), divmod(group.lanes.item(0), self._batch.threads_per_block)
        return int(self._batch.is_alive[row, thread - thread % width :][:width].sum()) < width

    def deadlock(self) -> KernelFault:
        """Returns the fault of the first waiting thread, for when no other thread can join it."""
        (group, block), threads = self._first_waiting(), self._batch.threads_per_block
        assert block.end
        width, lane = _width(block), group.lanes.item(0)
        units, first = self._units(group, width), lane % threads // width * width
        present = group.flat(group.threads)[units == units[0]]
        missing = int(np.setdiff1d(np.arange(first, first + width), present)[0])
        unit = "warp" if width == WARP else "warpgroup"
        if first + width > threads:
            why, hint = (
                f"a block of {threads} has only {threads - first} of them",
                f"Use a multiple of {width} threads.",
            )
        else:
            why = f"thread {missing} does not come to it"
            hint = (
                f"Move it out of any branch that divides a {unit}, and let no thread return before it. At the edge of "
                "a matrix, fill the tile with zeros and guard only the loads and stores."
            )
        if width == WARPGROUP:
            hint = f"A warpgroup starts at a multiple of {width} threads, so a lone producer warp goes last. {hint}"
        message = f"`{block.end.op}` needs all {width} threads of its {unit}, and {why}"
        return self._batch.monitor.fault(BarrierDivergence, message, group.place(block.end), lane, hint)

    def _first_waiting(self) -> tuple[Group, BasicBlock]:
        counter, group = min(self.waiting.items(), key=lambda item: item[1].lanes.item(0))
        return group, group.frame.code.blocks[counter[-1]]

    def _units(self, group: Group, width: int) -> Array:
        """Returns the number of each lane's warp or warpgroup."""
        return group.flat(group.blocks * -(-self._batch.threads_per_block // width) + group.threads // width)


def _width(block: BasicBlock) -> int:
    return WARPGROUP if block.end and block.end.op == "wgmma" else WARP
