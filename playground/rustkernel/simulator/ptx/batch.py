"""The state that the threads of a batch of blocks share: their launch, and their shared and local memory."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rustkernel.errors import Place, Triple, Unsupported
from rustkernel.model.artifact import Static
from rustkernel.simulator.addresses import PAGE, pack_shared
from rustkernel.simulator.findings import Policy
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.monitor import Monitor
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.image import Image, pointer
from rustkernel.simulator.ptx.matrix.pipeline import Pipeline
from rustkernel.simulator.ptx.spills import Spills
from rustkernel.simulator.regions import DYNAMIC_SHARED, Array, Region

STACK_NAME = "the thread's stack"
"""What messages call a region of local memory."""

GRID_WORKSPACE = "the grid's barrier", "global", 8, 8
"""The name, space, size and alignment of the memory that the driver gives a cooperative launch."""

_JUNK_BYTE = 0xCD
_Unit = TypeVar("_Unit")


@dataclass(frozen=True)
class KernelLaunch:
    """One launch of a PTX kernel."""

    image: Image
    entry: str
    """The kernel's PTX name."""
    memory: Memory
    """The module's statics and the launch's arrays."""
    grid: Triple
    block: Triple
    dynamic_shared_bytes: int
    has_panicked: Callable[[], bool]
    monitor: Monitor
    grid_workspace: Region | None = None
    """The memory through which the blocks of a cooperative launch synchronise."""

    @property
    def is_cooperative(self) -> bool:
        return self.grid_workspace is not None

    @functools.cached_property
    def maps_addresses(self) -> bool:
        """Whether a shared address may name another block's memory."""
        return "mapa" in self.image.ops(self.entry)

    @functools.cached_property
    def static_shared_bytes(self) -> int:
        return self.image.program.shared_bytes(self.entry)

    @functools.cached_property
    def dynamic_shared_align(self) -> int:
        """The strictest alignment of any declaration of dynamic shared memory, since they all name the same bytes."""
        variables = self.image.program.used(self.entry)
        return max(variable.align for variable in variables if variable.space == "shared" and variable.external)

    @functools.cached_property
    def packed_shared(self) -> dict[object, int]:
        """The addresses of the shared variables by name, and of dynamic shared memory under None.

        It is empty unless the kernel has an instruction that needs shared addresses to be as small as on a GPU.
        """
        if self.image.ops(self.entry).isdisjoint({"wgmma", "mapa"}):
            return {}
        shared = [variable for variable in self.image.program.used(self.entry) if variable.space == "shared"]
        shapes: dict[object, tuple[int, int]] = {
            each.name: (each.size, each.align) for each in shared if not each.external
        }
        if len(shapes) < len(shared):
            shapes[None] = self.dynamic_shared_bytes, self.dynamic_shared_align
        return dict(zip(shapes, pack_shared(list(shapes.values())), strict=True))


@dataclass(frozen=True, slots=True)
class Frame:
    """One call in progress. Threads that have the same `path` have equal frames."""

    code: Code
    symbols: Mapping[str, Array]
    """The addresses of the function's parameters and results."""
    path: tuple[int, ...] = ()
    """For each call that led here: the rank of the calling basic block, then the address of the callee."""
    caller: "Frame | None" = None


class Batch:
    """Blocks that run together."""

    def __init__(self, launch: KernelLaunch, block_numbers: Array) -> None:
        self.launch, self.monitor, self.block_numbers = launch, launch.monitor, block_numbers
        self.threads_per_block = self.monitor.grid.threads_per_block
        self.warps_per_block = -(-self.threads_per_block // 32)
        self.lanes = np.arange(len(block_numbers) * self.threads_per_block).reshape(-1, self.threads_per_block)
        self.blocks_per_cluster = self.monitor.grid.blocks_per_cluster
        self.is_alive = np.ones(self.lanes.shape, bool)
        """Whether each thread has yet to exit."""
        self.has_passed_cluster_barrier = False
        self.memory = Memory(launch.memory)
        self.exposes_bugs = self.monitor.policy is Policy.WARN_AND_EXPOSE
        self.clock = 0
        """The number of basic blocks that have run."""
        self.changes = 0
        """A counter that goes up whenever something that a spinning thread reads may have changed."""
        self.spills: dict[Region, Spills] = {}
        self._addresses: dict[object, Array] = {}
        self._units: dict[object, Any] = {}
        self._channel_count = 0

    def unit(self, kind: "Callable[[Batch], _Unit]") -> _Unit:
        """Returns the batch's one instance of a class, such as its mbarriers. It is made on first use."""
        if kind not in self._units:
            self._units[kind] = kind(self)
        unit: _Unit = self._units[kind]
        return unit

    def close(self) -> None:
        """Drops the units, which refer back to the batch, so that its memory is freed at once."""
        self._units.clear()

    def new_channels(self, count: int) -> int:
        """Returns the first of `count` unused numbers for the channels of a `SyncEvent`."""
        self._channel_count += count
        return self._channel_count - count

    def has_exited(self, blocks: Array) -> Array:
        """Returns whether every thread of each of these blocks has exited."""
        is_running: Array = self.is_alive.any(1)
        return ~is_running[blocks]

    def block_index(self, block: int) -> Triple:
        """Returns the index in the grid of a block of the batch."""
        return self.monitor.coordinates(int(block) * self.threads_per_block)[0]

    def on_line(self, place: Place | None) -> str:
        """Returns words such as " on line 3", or none if the place is not known."""
        return f" on {self.monitor.watchdog.describe(place)}" if place else ""

    @functools.cached_property
    def wgmmas(self) -> Pipeline:
        return Pipeline(len(self.lanes) * self.warps_per_block)

    def address(self, frame: Frame, name: str) -> Array:
        """Returns a variable's address in its own state space. Shared and local memory are allocated on first use."""
        image = self.launch.image
        if (address := frame.symbols.get(name, image.addresses.get(name))) is not None:
            return address
        variable = frame.code.function.variables.get(name) or image.program.variables.get(name)
        if variable is None:
            raise Unsupported(f"the simulator has no `{name}`")
        if variable.space != "shared":
            # Only the compiler lays out the arguments of a call, so their alignment needs no check.
            align = PAGE if variable.space == "param" else variable.align
            key = name, frame.code, len(frame.path)
            return self.allocate(key, Static(name, STACK_NAME), "local", variable.size, align)
        if variable.external:
            size, align = self.launch.dynamic_shared_bytes, self.launch.dynamic_shared_align
            return self.allocate(None, Static(name, DYNAMIC_SHARED), "shared", size, align)
        return self.allocate(name, image.static(name), "shared", variable.size, variable.align)

    def allocate(self, key: object, static: Static, space: str, size: int, align: int) -> Array:
        """Returns the address of a region that has a copy for each block or thread. It is made once for each `key`."""
        if key not in self._addresses:
            copies = len(self.lanes) if space == "shared" else self.lanes.size
            base = self.launch.packed_shared.get(key) if space == "shared" else None
            region = self.memory.add(static.name, space, size, align, copies, static=static, base=base)
            region.may_be_realigned = functools.partial(self.launch.image.inspects_address, static.symbol)
            if space == "shared" and self.exposes_bugs:
                region.data[...] = _JUNK_BYTE
            self._addresses[key] = pointer(region.address)
        return self._addresses[key]
