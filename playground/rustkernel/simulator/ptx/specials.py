"""The special registers. The simulated GPU has one multiprocessor, whose clock counts basic blocks."""

from collections.abc import Callable

import numpy as np

from rustkernel.errors import Unsupported
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.regions import Array


def _clock(group: Group) -> int:
    # A loop that watches the clock may give up waiting, so it must not be mistaken for a deadlock.
    group.batch.changes += 1
    return group.batch.clock


def _is_explicit_cluster(group: Group) -> int:
    launch = group.batch.launch
    return "reqnctapercluster" in launch.image.program.functions[launch.entry].directives


def _grid_workspace(group: Group) -> int:
    """The driver passes this address in two registers, for the atomics of a grid's barrier."""
    launch = group.batch.launch
    if not launch.grid_workspace and "atom" in launch.image.ops(launch.entry):
        message = "a grid's barrier needs a cooperative launch, and without one it uses a null pointer"
        raise BadAccess(message, "Put #[cooperative_launch] on the kernel.", 0)
    return launch.grid_workspace.base if launch.grid_workspace else 0


_VALUES: dict[str, Callable[[Group], Array | int]] = {
    "%laneid": lambda group: group.threads % 32,
    "%warpid": lambda group: group.threads // 32,
    "%nwarpid": lambda group: 64,
    "%smid": lambda group: 0,
    "%nsmid": lambda group: 1,
    "%gridid": lambda group: 1,
    "%lanemask_eq": lambda group: 1 << group.threads % 32,
    "%lanemask_lt": lambda group: (1 << group.threads % 32) - 1,
    "%lanemask_le": lambda group: (2 << group.threads % 32) - 1,
    "%lanemask_ge": lambda group: 2**32 - (1 << group.threads % 32),
    "%lanemask_gt": lambda group: 2**32 - (2 << group.threads % 32),
    "%cluster_ctarank": lambda group: group.blocks % group.batch.blocks_per_cluster,
    "%cluster_nctarank": lambda group: group.batch.blocks_per_cluster,
    "%is_explicit_cluster": _is_explicit_cluster,
    "%envreg1": lambda group: _grid_workspace(group) >> 32,
    "%envreg2": lambda group: _grid_workspace(group) % 2**32,
    "%clock": _clock,
    "%clock64": _clock,
    "%globaltimer": _clock,
    "%dynamic_smem_size": lambda group: group.batch.launch.dynamic_shared_bytes,
    "%total_smem_size": lambda group: group.batch.launch.dynamic_shared_bytes + group.batch.launch.static_shared_bytes,
}

_CLUSTER_VECTORS = ("%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid")


def reader(name: str) -> Callable[[Group], Array]:
    """Returns a function that reads a special register for a group."""
    register, _, axis_name = name.partition(".")
    if register in ("%tid", "%ntid", "%ctaid", "%nctaid") and axis_name in ("x", "y", "z"):
        return lambda group: _coordinate(group, register, "xyz".index(axis_name))
    if register in _CLUSTER_VECTORS and axis_name in ("x", "y", "z"):
        return lambda group: _cluster_coordinate(group, register, "xyz".index(axis_name))
    if name not in _VALUES:
        raise Unsupported(f"the simulator has no `{name}` register")
    return lambda group: np.atleast_1d(_VALUES[name](group)).astype(np.uint64)


def _cluster_coordinate(group: Group, register: str, axis: int) -> Array:
    side = group.batch.monitor.grid.cluster_shape[axis]
    if register == "%cluster_nctaid":
        return np.array([side], np.uint32)
    blocks = _coordinate(group, "%nctaid" if register == "%nclusterid" else "%ctaid", axis)
    return blocks % side if register == "%cluster_ctaid" else blocks // side


def _coordinate(group: Group, register: str, axis: int) -> Array:
    launch = group.batch.launch
    shape = launch.grid if "ctaid" in register else launch.block
    if register.startswith("%n") or shape[axis] == 1:
        return np.array([shape[axis] if register.startswith("%n") else 0], np.uint32)
    linear = group.batch.block_numbers[group.blocks] if register == "%ctaid" else group.threads
    return (linear // (1, shape[0], shape[0] * shape[1])[axis] % shape[axis]).astype(np.uint32)
