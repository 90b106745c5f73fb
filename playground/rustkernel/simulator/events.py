"""The events that both interpreters publish, and the `Observer` class that subscribes to them.

The simulator runs a *batch* of blocks at a time. A *lane* is one thread of a batch, or one tile block of a tile kernel.
Lanes are numbered from 0 in each batch, block by block, so lane `n` belongs to block `n // threads_per_block` of the
batch. One event covers all the lanes that run an instruction together.
"""

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from rustkernel.errors import KernelFault, Place, Triple
from rustkernel.simulator.access_modes import AccessMode, Scope
from rustkernel.simulator.findings import Findings
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.regions import Array, Region
from rustkernel.simulator.taints import Taint

Taints = Mapping[int, Taint]
"""The taint of the values that an access reads, by component of the vector. Each is flat over the access's lanes."""


class Instruction(Protocol):
    """A PTX instruction or a Tile IR operation."""

    @property
    def name(self) -> str:
        """The opcode with its modifiers, such as `ld.global.f32` or `LoadViewTko`."""

    @property
    def place(self) -> Place | None:
        """The position in the source, if the compiler gave one."""


@dataclass(slots=True)
class LaunchEvent:
    """A launch starts, or starts again after a `Restart`."""

    attempt: int
    """The number of times that the launch has been restarted."""
    grid: Triple
    threads_per_block: int
    """The number of lanes in a block, which is 1 for a tile kernel."""
    has_warps: bool
    selected_blocks: Array | None
    """The numbers of the blocks that will run, in order. None means the whole grid."""
    tracks_taint: bool
    """Whether the interpreter follows the taints that `Observer.on_access` returns."""
    memory: Memory
    """The launch's arrays and the module's statics."""
    findings: Findings
    """Where a check reports what it finds."""
    blocks_per_cluster: int = 1
    """A batch holds whole clusters, and the blocks of a cluster are consecutive in it."""

    @property
    def block_count(self) -> int:
        """The number of blocks that will run."""
        return math.prod(self.grid) if self.selected_blocks is None else len(self.selected_blocks)


@dataclass(slots=True)
class BatchEvent:
    """A batch of blocks starts."""

    blocks: Array
    """The number in the grid of each block of the batch."""
    blocks_before: int
    """How many blocks have run in earlier batches."""
    scale: float
    """How many blocks of the grid each of these stands for. It is 1 unless the launch is sampled."""


class InstructionEvent(abc.ABC):
    """Some lanes run one instruction.

    The event comes after an instruction that computes or accesses memory, so that its results can be read. It comes
    before an instruction that transfers control or waits for other threads takes effect. Registers and memory can be
    read only until the simulation goes on.
    """

    scope: Any
    """The code that holds the instruction: a PTX function's `Code`, or a tile kernel's entry operation."""

    def __init__(self, instruction: Instruction, place: Place | None, lanes: Array, memory: Memory) -> None:
        self.instruction = instruction
        self.place = place
        """The instruction's position in the source, or failing that the position of the call that led to it."""
        self.lanes = lanes
        """The lanes that run the instruction, as a flat array in rising order."""
        self.memory = memory
        """All that the batch can address, including its shared and local memory."""
        self.is_pause_requested = False

    @property
    def opcode(self) -> str:
        return self.instruction.name

    @property
    @abc.abstractmethod
    def inputs(self) -> Sequence[str]:
        """The names of the registers, or of the Tile IR values, that the instruction reads."""

    @property
    @abc.abstractmethod
    def outputs(self) -> Sequence[str]:
        """The names of the registers, or of the Tile IR values, that the instruction writes."""

    @abc.abstractmethod
    def read(self, name: str) -> Any:
        """Returns a register or a Tile IR value, with a row for each of `lanes`.

        Raises KeyError if the name holds no value here. A PTX register is dropped after its last use.
        """

    def pause(self) -> None:
        """Asks the simulation to pause here, once every observer has seen this event."""
        self.is_pause_requested = True


@dataclass(slots=True)
class BasicBlockEvent:
    """Some lanes have run straight-line code. A tool that only counts finds this cheaper than `InstructionEvent`.

    For a tile kernel, each event has a single operation.
    """

    instructions: Sequence[Instruction]
    lanes: Array
    """The lanes, in rising order. The shape is (blocks, threads) for a whole batch of threads, and otherwise flat."""
    describe: Callable[[], InstructionEvent]
    """Returns the event of the last instruction, through which registers can be read."""


@dataclass(slots=True)
class AccessEvent:
    """Some lanes are about to access one region. Every array here broadcasts to the shape of `lanes`.

    If `mode.engine` is set, the lanes only issue the access. It stays in flight until its `CompletionEvent`.
    """

    instruction: Instruction
    mode: AccessMode
    place: Place | None
    region: Region
    offsets: Array
    """The byte offsets within one copy of the region."""
    lanes: Array
    """The lanes, in rising order. A tile block, or the issuer of a copy, appears once for each piece it accesses."""
    blocks: Array
    """Each lane's block, counted within the batch. For shared memory, it is the block that owns the memory."""
    values: Sequence[Array] = ()
    """For a plain store, the values that it writes, by component."""
    ticket: int = 0
    """For an asynchronous access, a number that is unique in the batch."""

    @property
    def opcode(self) -> str:
        return self.instruction.name


@dataclass(slots=True)
class BranchEvent:
    """Some lanes reach a conditional branch."""

    place: Place | None
    lanes: Array
    is_taken: Array
    """Whether each lane takes the branch. It broadcasts to the shape of `lanes`."""


@dataclass(slots=True)
class BarrierEvent:
    """The threads of some blocks pass a barrier."""

    blocks: Array
    """The blocks, counted within the batch."""
    place: Place | None = None
    is_alive: Array | None = None
    """For each block of the batch, whether each of its threads has yet to exit."""


@dataclass(slots=True)
class WarpBarrierEvent:
    """Some lanes pass a warp barrier."""

    lanes: Array
    masks: Array
    """Each lane's member mask."""


@dataclass(slots=True)
class FenceEvent:
    """Some lanes run a memory fence."""

    lanes: Array
    scope: Scope


@dataclass(slots=True)
class ProxyFenceEvent:
    """Some lanes make the ordinary stores that they have seen visible to TMA and `wgmma`."""

    lanes: Array
    spaces: Sequence[str]


@dataclass(slots=True)
class SyncEvent:
    """Some lanes arrive at a *channel*, or finish waiting for one.

    A channel is an mbarrier, a named barrier, a cluster's barrier or a warpgroup's queue of `wgmma`s. Channels are
    numbered from 0 in each batch. A wait acquires what had been released when the channel's latest phase completed.
    """

    lanes: Array
    channels: Array
    is_relaxed: bool = False


@dataclass(slots=True)
class CompletionEvent:
    """Some of an asynchronous access is complete."""

    access: AccessEvent
    units: Array | slice
    """Which entries of the access's arrays are complete."""
    channels: Array | None
    """The channel that each of those reports to, or None if only the issuing thread learns of it."""


@dataclass(slots=True)
class MatrixEvent:
    """Some warps multiply matrices on the tensor cores."""

    instruction: Instruction
    place: Place | None
    flops: int
    """The floating-point operations of all the warps together. A multiply-add counts as two."""


AccessHandler = Callable[[AccessEvent], Taints | None]


class Restart(Exception):
    """An observer raises this to run the launch again. That observer must restore memory in its next `on_launch`."""


class Observer:
    """A tool that watches a simulated launch. It subscribes to an event by overriding the event's method.

    The interpreters do not build an event that has no subscriber. The race check may restart a launch, so an observer
    must set up its state in `on_launch`, and not in its constructor.
    """

    handlers: ClassVar[tuple[str, ...]] = ()
    """The names of the methods that the class overrides, which are its subscriptions."""
    ptx_ops: ClassVar[frozenset[str] | None] = None
    """The only PTX ops, such as `ld`, that `on_instruction` needs. It may be called for others too."""

    def __init_subclass__(cls) -> None:
        events = (name for name in vars(Observer) if name.startswith("on_"))
        cls.handlers = tuple(name for name in events if getattr(cls, name) is not getattr(Observer, name))

    def watches(self, region: Region) -> bool:
        """Chooses the regions for `on_access`. The default is the user's global and shared memory."""
        return region.is_user_memory

    def on_launch(self, event: LaunchEvent) -> None:
        """Is called before the first batch, and again after each `Restart`."""

    def on_launch_end(self, fault: KernelFault | None) -> None:
        """Is called after the last batch, or after the fault that stopped the interpreter."""

    def on_batch(self, event: BatchEvent) -> None:
        """Is called before a batch runs."""

    def on_batch_end(self) -> None:
        """Is called when every thread of the batch has finished."""

    def on_step(self) -> None:
        """Is called for each PTX basic block or Tile IR region that runs, as a measure of progress."""

    def on_basic_block(self, event: BasicBlockEvent) -> None:
        """Is called for each run of straight-line code."""

    def on_instruction(self, event: InstructionEvent) -> None:
        """Is called for each instruction. Only this event can read registers, or ask for a pause."""

    def on_access(self, event: AccessEvent) -> Taints | None:
        """Is called before each access to a watched region. A check may return taints for the values that are read."""
        return None

    def on_branch(self, event: BranchEvent) -> None:
        """Is called for each conditional branch."""

    def on_barrier(self, event: BarrierEvent) -> None:
        """Is called when a block barrier releases its threads."""

    def on_warp_barrier(self, event: WarpBarrierEvent) -> None:
        """Is called when a warp barrier releases its lanes."""

    def on_fence(self, event: FenceEvent) -> None:
        """Is called for each memory fence."""

    def on_proxy_fence(self, event: ProxyFenceEvent) -> None:
        """Is called for each fence of the async proxy."""

    def on_release(self, event: SyncEvent) -> None:
        """Is called when lanes arrive at channels."""

    def on_phase(self, channels: Array) -> None:
        """Is called when each of these channels completes a phase."""

    def on_acquire(self, event: SyncEvent) -> None:
        """Is called when lanes see that a phase of their channels has completed."""

    def on_completion(self, event: CompletionEvent) -> None:
        """Is called when an asynchronous access ends."""

    def on_matrix(self, event: MatrixEvent) -> None:
        """Is called for each `mma` and `wgmma`."""


class Subscribers:
    """The handlers of each event, in the order of their observers. An event with an empty list has no subscriber."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self.on_launch: list[Callable[[LaunchEvent], None]] = []
        self.on_launch_end: list[Callable[[KernelFault | None], None]] = []
        self.on_batch: list[Callable[[BatchEvent], None]] = []
        self.on_batch_end: list[Callable[[], None]] = []
        self.on_step: list[Callable[[], None]] = []
        self.on_basic_block: list[Callable[[BasicBlockEvent], None]] = []
        self.on_instruction: list[Callable[[InstructionEvent], None]] = []
        self.on_branch: list[Callable[[BranchEvent], None]] = []
        self.on_barrier: list[Callable[[BarrierEvent], None]] = []
        self.on_warp_barrier: list[Callable[[WarpBarrierEvent], None]] = []
        self.on_fence: list[Callable[[FenceEvent], None]] = []
        self.on_proxy_fence: list[Callable[[ProxyFenceEvent], None]] = []
        self.on_release: list[Callable[[SyncEvent], None]] = []
        self.on_phase: list[Callable[[Array], None]] = []
        self.on_acquire: list[Callable[[SyncEvent], None]] = []
        self.on_completion: list[Callable[[CompletionEvent], None]] = []
        self.on_matrix: list[Callable[[MatrixEvent], None]] = []
        self._access_observers: list[Observer] = []
        needs = [observer.ptx_ops for observer in observers if "on_instruction" in observer.handlers]
        self.ptx_ops = None if None in needs else frozenset[str]().union(*filter(None, needs))
        """The PTX ops for which an instruction event is needed, or None if it is for all."""
        for observer in observers:
            for name in observer.handlers:
                if name == "on_access":
                    self._access_observers.append(observer)
                else:
                    getattr(self, name).append(getattr(observer, name))

    def on_access(self, region: Region) -> list[AccessHandler]:
        """Returns the handlers of the observers that watch a region."""
        return [observer.on_access for observer in self._access_observers if observer.watches(region)]
