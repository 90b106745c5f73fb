"""Distributed shared memory: the addresses through which a block reaches the shared memory of its cluster.

`mapa` puts one more than the other block's rank in bits 24 to 28 of a shared address. An address without those bits
names the memory of whichever block uses it. A kernel with `mapa` has its shared variables packed below those bits.
"""

import numpy as np

from rustkernel.errors import MemoryFault
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.addresses import WINDOWS, is_in_window
from rustkernel.simulator.findings import EXITED_HINT
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.regions import Array

_RANK_SHIFT, _RANK_MASK = 24, 31


def own_ranks(group: Group) -> Array:
    return group.blocks % group.batch.blocks_per_cluster


def mapped(group: Group, addresses: Array, ranks: Array) -> Array:
    """Returns the addresses, shared or generic, of the same bytes in the blocks that have these ranks."""
    size = group.batch.blocks_per_cluster
    if (is_missing := group.flat(ranks >= size)).any():
        position = int(is_missing.argmax())
        message = f"there is no block of rank {group.flat(ranks)[position]} in a cluster of {size}"
        raise BadAccess(message, "Ranks start at 0. Set the cluster's size with #[cluster_launch(x, y, z)].", position)
    marks = np.where(ranks == own_ranks(group), 0, ranks + 1).astype(addresses.dtype)
    return addresses & ~addresses.dtype.type(_RANK_MASK << _RANK_SHIFT) | marks << _RANK_SHIFT


def ranks_of(group: Group, addresses: Array) -> Array:
    """Returns the rank of the block that owns each address, which is shared or generic."""
    marks = (addresses >> _RANK_SHIFT & _RANK_MASK).astype(np.int64) * group.batch.launch.maps_addresses
    return np.where(marks > 0, marks - 1, own_ranks(group))


def resolve(group: Group, pointers: Array, blocks: Array, may_be_remote: bool) -> tuple[Array, Array]:
    """Splits flat generic addresses, which `blocks` use, into addresses within a block and their owners."""
    batch, size = group.batch, group.batch.blocks_per_cluster
    if not batch.launch.maps_addresses:
        return pointers, blocks
    marks = (pointers - np.uint64(WINDOWS["shared"])) >> _RANK_SHIFT
    marks *= is_in_window(pointers, "shared") & (marks <= size)
    owners = np.where(marks > 0, blocks - blocks % size + marks.astype(np.int64) - 1, blocks)
    if not may_be_remote and (is_remote := owners != blocks).any():
        message = "this instruction reaches only its own block's shared memory, and the address is in another block's"
        hint = "Pass the address from before `mapa`. A load, a store or an arrival may name `.shared::cluster` instead."
        raise BadAccess(message, hint, int(is_remote.argmax()))
    return pointers - (marks << _RANK_SHIFT), owners


def require_running(group: Group, instruction: Instruction, lanes: Array, owners: Array) -> None:
    """Checks that the blocks whose memory these lanes use have started, and have not exited."""
    batch, place = group.batch, group.place(instruction)
    if not (remote := np.flatnonzero(owners != lanes // batch.threads_per_block)).size:
        return
    lanes, owners, monitor = lanes[remote], owners[remote], batch.monitor
    if (has_exited := batch.has_exited(owners)).any():
        lane, owner = int(lanes[has_exited.argmax()]), int(owners[has_exited.argmax()])
        message = f"this thread uses the shared memory of block {batch.block_index(owner)}, which has exited"
        raise monitor.fault(MemoryFault, message, place, lane, EXITED_HINT)
    if not batch.has_passed_cluster_barrier and not batch.launch.is_cooperative:
        message = (
            f"this thread uses the shared memory of block {batch.block_index(owners[0])}, which may not have started"
        )
        hint = "Call cluster::cluster_sync() before the first use of another block's shared memory."
        monitor.findings.warn(monitor.fault(MemoryFault, message, place, int(lanes[0]), hint))
