"""Turns what the simulator's checks find into faults, and raises each fault or keeps it as a warning."""

import enum
import itertools
from collections.abc import Callable
from typing import NamedTuple

from rustkernel.errors import DataRace, KernelFault, MemoryFault, Place, RaceAccess, UninitializedRead
from rustkernel.simulator import async_races
from rustkernel.simulator.access_modes import AccessMode
from rustkernel.simulator.grid import Grid
from rustkernel.simulator.regions import Array, Region
from rustkernel.simulator.taints import PADDING_STEP, Origin, Padding

EXITED_HINT = "A block's shared memory ends with the block. Call cluster::cluster_sync() before any block returns."

_MOST_WARNINGS = 10
_HARMLESS_HINT = "The result does not depend on the order, but one thread's write would be enough."
_MISSING_ACQUIRE_HINT = (
    "The first access was released through an atomic, but the second thread has not acquired it. "
    "Read that atomic with Acquire, or put a threadfence() after reading it."
)


class Policy(enum.Enum):
    """What to do about a fault that a launch can survive, such as a race."""

    RAISE = enum.auto()
    """Stop the launch."""
    WARN = enum.auto()
    """Keep the fault as a warning, and go on."""
    IGNORE = enum.auto()
    """Do not look for races at all, which is quicker."""
    WARN_AND_EXPOSE = enum.auto()
    """Also make the bug show in the result: warps run one after another, and shared memory starts as junk."""


class ThreadAccess(NamedTuple):
    """One access by one thread."""

    mode: AccessMode
    place: Place | None
    thread: int


class DeferredRead(NamedTuple):
    """A read of unwritten shared memory whose value has been used.

    It is not reported at once, because a racing write may still come before the block's next barrier. The race would
    be the better explanation.
    """

    fault: UninitializedRead
    array: str
    block: int


class Findings:
    """The faults that the checks have found in one run of a launch."""

    def __init__(self, grid: Grid, policy: Policy) -> None:
        self._grid, self._policy = grid, policy
        self.has_read_atomic = False
        """Whether any thread has read an atomic. The kernel may then be trying to use a lock or a flag."""
        self.deferred: DeferredRead | None = None
        self._warnings: dict[object, KernelFault] = {}
        self._arrays_with_harmful_races: set[str] = set()
        self._origin_numbers = itertools.count()

    @property
    def warnings(self) -> tuple[KernelFault, ...]:
        """The faults that did not stop the launch."""

        def is_misleading(fault: KernelFault) -> bool:
            # A lost update also stores the same value from several threads, and must not be called harmless.
            is_harmless_race = isinstance(fault, DataRace) and fault.hint == _HARMLESS_HINT
            return is_harmless_race and _array_of(fault) in self._arrays_with_harmful_races

        return tuple(fault for fault in self._warnings.values() if not is_misleading(fault))

    def report(self, fault: KernelFault) -> None:
        """Raises a fault that the launch could survive, or keeps it as a warning, as the policy says."""
        if self._policy is Policy.RAISE:
            raise fault
        self.warn(fault)

    def report_deferred(self) -> None:
        deferred, self.deferred = self.deferred, None
        if deferred:
            self.report(deferred.fault)

    def report_likely_cause(self, fault: KernelFault) -> None:
        """Reports the deferred read as the cause of a later fault, unless that fault is a race on the same array."""
        if self.deferred and _array_of(fault) != self.deferred.array:
            self.report_deferred()

    def new_origin(
        self,
        report: Callable[[int, str], None],
        region: Region | None = None,
        offsets: Array = None,
        padding: Padding = Padding.NO,
    ) -> Origin:
        """Makes the origin of some tainted values, for a fault that counts only if one of them is used."""
        return Origin(next(self._origin_numbers) + padding * PADDING_STEP, report, region, offsets, padding)

    def report_race(
        self,
        region: Region,
        offset: int,
        first: ThreadAccess,
        second: ThreadAccess,
        is_harmless: bool = False,
        lacks_acquire: bool = False,
    ) -> None:
        """Reports a race. A harmless race, in which both threads store the same value, is only ever a warning."""
        element, accesses = region.label(offset, second.mode.size), self._race_accesses(region, offset, first, second)
        has_threads = self._grid.block_shape is not None
        if first.thread == second.thread:
            actors = "two elements of one tile"
        else:
            actors = "two threads" if has_threads else "two tile blocks"
        if is_harmless:
            message = f"{actors} write the same value to {element}, in no fixed order"
            self.warn(DataRace(message, *accesses, hint=_HARMLESS_HINT))
            return
        if first.mode.kind.writes and second.mode.kind.writes:
            message = f"{actors} write {element} in no fixed order"
        else:
            message = f"{actors} use {element} in no fixed order, and one of them writes it"
        if explanation := async_races.explain(first.mode, second.mode, element, region.space):
            message, hint = explanation
        elif lacks_acquire and has_threads:
            hint = _MISSING_ACQUIRE_HINT
        else:
            hint = self._race_hint(first, second, region, has_threads)
        self._arrays_with_harmful_races.add(region.name)
        self.report(DataRace(message, *accesses, hint=hint))

    def report_missing_proxy_fence(self, region: Region, offset: int, store: ThreadAccess, read: ThreadAccess) -> None:
        message, hint = async_races.missing_proxy_fence(read.mode, region.label(offset, store.mode.size), region.space)
        self.report(DataRace(message, *self._race_accesses(region, offset, store, read), hint=hint))

    def report_unsafe_exit(self, access: ThreadAccess, owner_thread: int) -> None:
        """Warns that the block of `owner_thread` may exit before an access to its shared memory, though it did not."""
        message = f"block {self._grid.coordinates(owner_thread)[0]} may exit before this thread uses its shared memory"
        self.warn(MemoryFault(message, access.place, *self._grid.coordinates(access.thread), hint=EXITED_HINT))

    def defer_unwritten_read(self, region: Region, offset: int, read: ThreadAccess, use: str, block: int) -> None:
        """Defers the fault of a read of unwritten memory, unless one is deferred already.

        `use` is a sentence that says how the value was used. `block` is the reader's block, counted within the batch.
        """
        if self.deferred:
            return
        message = f"read of {region.label(offset, read.mode.size)}, which no thread has written"
        hint = f"Shared memory starts as whatever was left there. {use} Write each element first, then sync_threads()."
        fault = UninitializedRead(message, read.place, *self._grid.coordinates(read.thread), hint=hint)
        self.deferred = DeferredRead(fault, region.name, block)

    def warn(self, fault: KernelFault) -> None:
        """Keeps a fault as a warning, whatever the policy."""
        if len(self._warnings) < _MOST_WARNINGS:
            places = [access.place for access in fault.accesses] if isinstance(fault, DataRace) else [fault.place]
            lines = tuple(sorted((place.cell, place.line) for place in places if place))
            self._warnings.setdefault((lines, fault.hint if isinstance(fault, DataRace) else type(fault)), fault)

    def _race_accesses(self, region: Region, offset: int, *pair: ThreadAccess) -> list[RaceAccess]:
        index = region.index(offset, pair[-1].mode.size)
        return [
            RaceAccess(region.name, index, async_races.verb(mode), place, *self._grid.coordinates(thread))
            for mode, place, thread in pair
        ]

    def _race_hint(self, first: ThreadAccess, second: ThreadAccess, region: Region, has_threads: bool) -> str:
        atomic_count = sum(access.mode.kind.scope != "none" for access in (first, second))
        block, thread = divmod(first.thread, self._grid.threads_per_block)
        other_block, other_thread = divmod(second.thread, self._grid.threads_per_block)
        if first.thread == second.thread:
            return "Give each element an address of its own, or use an atomic."
        if atomic_count == 2:
            return "An atomic of block scope is atomic only within its block. Use one of device scope."
        if block != other_block and region.space == "shared":
            hint = "sync_threads() orders only one block. Put cluster::cluster_sync() between the two."
        elif block != other_block:
            hint = "Nothing orders two blocks but a release that the other acquires"
            hint += ": give each its own elements, use atomics for both accesses, or use two launches."
        elif first.place == second.place:
            hint = "Give each thread an element of its own, let one thread do this, or use an atomic."
        else:
            hint = "Put thread::sync_threads() between the two, where every thread of the block comes"
            hint += "." if region.space == "shared" else ", or use an atomic."
            if not first.mode.kind.writes:
                hint += " In a loop, one is needed each way round."
            if thread // 32 == other_thread // 32:
                hint += " The threads of a warp do not keep in step."
        if self.has_read_atomic and not atomic_count:
            hint += " A lock or a flag orders them only if it is taken with Acquire and left with Release"
            hint += ", or has a threadfence() before it is set and another after it is seen." if has_threads else "."
        if first.mode.is_volatile and has_threads:
            hint += " A volatile access is not atomic."
        return hint


def _array_of(fault: KernelFault) -> str | None:
    """Returns the name of the array on which a race happened, or None for any other fault."""
    return fault.accesses[0].array if isinstance(fault, DataRace) else None
