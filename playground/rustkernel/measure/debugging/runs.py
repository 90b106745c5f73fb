"""Runs a launch for the debugger.

A survey runs the ordinary build on the whole grid, so it finds just the fault that a call would raise, and which block
writes each element. The slower build with markers then runs one block, by itself if the others cannot affect it.
"""

import dataclasses
import functools
import math
import re
from typing import NamedTuple

import numpy as np

from rustkernel import compilers, devices
from rustkernel.compilers import inputs
from rustkernel.devices.base import Outcome
from rustkernel.errors import (
    ArgumentError,
    BarrierDivergence,
    CompileError,
    DataRace,
    KernelFault,
    KernelTimeout,
    RaceAccess,
    Triple,
    UninitializedRead,
)
from rustkernel.launch import arrays
from rustkernel.launch.launch import Launch, LoadedKernel, LoadedModule
from rustkernel.measure.debugging.timeline import Timeline
from rustkernel.model.artifact import UNNAMED_STATIC, Artifact
from rustkernel.simulator.events import BatchEvent, LaunchEvent, Observer
from rustkernel.simulator.findings import Policy
from rustkernel.simulator.observers.last_writes import LastWrite, LastWrites
from rustkernel.simulator.observers.recorder import PtxRecorder, Recorder, StopAfterWrite, TileRecorder
from rustkernel.simulator.regions import Region
from rustkernel.simulator.sampling import Stratum, Workload

SURVEY_SECONDS, RECORDING_SECONDS = 10.0, 45.0
"""The limits for a kernel that has no `timeout` of its own, and that may never end."""
CHOSEN_SURVEY_SECONDS = 2.0
"""The limit of a survey when the user has chosen the block."""
_ENDLESS_RECORDING_SECONDS = 2.0
"""The limit of a recording when the survey has run past the kernel's own `timeout`."""
OPENING_STEPS = 4000
"""How many steps are recorded at first, if the stepper is sure to open at the first of them."""
_SURVIVABLE = (DataRace, UninitializedRead, BarrierDivergence)


class _Survey(NamedTuple):
    fault: KernelFault | None
    is_complete: bool
    """False if the survey was stopped by our own limit."""
    stopped_in: Triple | None
    blocks_done: int
    writes: LastWrites
    regions: dict[str, Region]


class _Statics(Observer):
    """Carries the values of a module's mutable statics from its ordinary build to the build with markers."""

    def __init__(self, artifact: Artifact) -> None:
        text = "\n".join(cell.text for cell in artifact.request.cells)
        # The two builds have different addresses, so a static that holds a pointer keeps its first value.
        self._names = {
            name
            for is_mut, name, rust_type in re.findall(r"\bstatic\s+(mut\s+)?(\w+)\s*:([^=&*]*)=", text)
            if is_mut or "Atomic" in rust_type
        }
        self._saved: list[Region] | None = None

    def on_launch(self, event: LaunchEvent) -> None:
        self.regions = {region.name: region for region in event.memory.regions}
        statics = [region for region in event.memory.regions if region.name in (*self._names, UNNAMED_STATIC)]
        if self._saved is None:
            self._saved = [region.copy() for region in statics]
        elif not event.attempt:
            for region in statics:
                # cuda-oxide may not say which static is which, and then only a size can tell them apart.
                names = region.name, UNNAMED_STATIC
                matches = [saved for saved in self._saved if saved.name in names and saved.size == region.size]
                if len(matches) == 1:
                    region.contents[:] = matches[0].contents

    def on_batch(self, event: BatchEvent) -> None:
        self.blocks_done = event.blocks_before


class DebugLaunch:
    """A launch on private copies of its arrays, any block of which can be recorded."""

    def __init__(self, launch: Launch, is_block_chosen: bool) -> None:
        if 0 in launch.grid:
            raise ArgumentError(f"{launch.signature.name}: this launch has no blocks, so there is nothing to debug.")
        self._artifact = _build_with_markers(launch)
        self._module = LoadedModule(self._artifact)
        copies = {buffer: arrays.copy(arrays.to_host(buffer.array)) for buffer in launch.buffers}
        self.launch = launch.with_arrays(copies)
        self._item_sizes = {buffer.parameter.name: buffer.array.itemsize for buffer in launch.buffers}
        self._statics, self._block_count = _Statics(launch.artifact), math.prod(launch.grid)
        self._survey = self._run_survey(CHOSEN_SURVEY_SECONDS if is_block_chosen else SURVEY_SECONDS)
        self._opened: Timeline | None = None
        self.record = functools.lru_cache(maxsize=2)(self._record)
        """Returns the timeline of the block with this number."""

    def number(self, block: Triple) -> int:
        return int(np.ravel_multi_index(block, self.launch.grid, order="F"))

    def open(self, block: int | None) -> Timeline:
        """Records a block, which by default is the one that faults, or else the first. The result may be partial."""
        survey = self._survey
        has_stop = survey.fault or "brkpt" in self._artifact.ptx or self.launch.config.checks == "warn"
        if survey.is_complete and not has_stop:
            self._opened = self._record(block or 0, OPENING_STEPS)
            return self._opened
        if block is not None:
            return self.record(block)
        if survey.fault and survey.fault.block:
            return self.record(self.number(survey.fault.block))
        # A survey that was stopped may have been in a loop that never ends, or in a launch that is merely large.
        if survey.stopped_in and (timeline := self.record(self.number(survey.stopped_in))).fault:
            return timeline
        return self.record(0)

    def last_write(self, own: Timeline, name: str, flat_index: int) -> tuple[Timeline, LastWrite] | None:
        """Returns the launch's last write to an element, and the timeline of the block that made it."""
        array = own.arrays[name]
        region, offset, size = array.region, int(array.offsets(flat_index)), array.dtype.itemsize
        own_write = own.writes.find(region, offset, size)
        timeline = own
        if region.space == "global" and self._block_count > 1 and (self._survey.is_complete or not own_write):
            if not self._survey.is_complete:
                self._survey = self._run_survey(None)
            surveyed = self._survey.regions.get(name)
            found = (surveyed and self._survey.writes.find(surveyed, offset, size)) or own_write
            if found and found.block != own.block_number:
                timeline = self.record(found.block)
        write = timeline.writes.find(timeline.arrays[name].region, offset, size)
        if write and write.block != timeline.block_number:
            timeline = self.record(write.block)
        return (timeline, write) if write else None

    def _run_survey(self, seconds: float | None) -> _Survey:
        launch, simulator, writes = self.launch, devices.simulator(), LastWrites(self._item_sizes)
        with simulator.restoring_statics(launch):
            outcome = simulator.run(_limited(launch, launch.config.timeout or seconds), [writes, self._statics])
        rest = self._statics.blocks_done, writes, self._statics.regions
        if isinstance(outcome.fault, KernelTimeout) and not launch.config.timeout:
            return _Survey(None, False, outcome.fault.block, *rest)
        return _Survey(outcome.fault, True, None, *rest)

    def _record(self, block: int, most_steps: int | None = None) -> Timeline:
        if self._opened and self._opened.block_number == block and not self._opened.is_partial:
            return self._opened
        survey, launch = self._survey, self.launch
        expected = survey.fault if survey.fault and block in map(self.number, _blocks_of(survey.fault)) else None
        is_alone = self._block_count > 1 and not launch.is_cooperative
        recorder, writes, outcome = self._run_with_markers(block, is_alone, most_steps)
        needs_others = recorder.reads_global_atomics or (expected and not outcome.fault)
        if is_alone and needs_others and survey.is_complete and not isinstance(survey.fault, KernelTimeout):
            is_alone = False
            recorder, writes, outcome = self._run_with_markers(block, is_alone, most_steps)
        notes = self._notes(expected, outcome, is_alone and recorder.reads_global_atomics)
        fault = outcome.fault or expected
        timeline = Timeline(launch, self._artifact, block, recorder, writes, fault, notes)
        if isinstance(fault, DataRace) and fault.block == timeline.block and fault.accesses[0].verb.startswith("read"):
            # The race check stops where the value that was read is used, which may be before the write.
            reads = (cause.position for cause in timeline.causes if cause.access is fault.accesses[0])
            step = next(reads, 0) + recorder.journal.dropped_steps
            last_write = fault.accesses[-1], timeline.thread_number(fault.thread), step
            recorder, writes, _ = self._run_with_markers(block, is_alone, most_steps, last_write)
            timeline = Timeline(launch, self._artifact, block, recorder, writes, fault, notes)
        return timeline

    def _run_with_markers(
        self, block: int, is_alone: bool, most_steps: int | None, last_write: tuple[RaceAccess, int, int] | None = None
    ) -> tuple[Recorder, LastWrites, Outcome]:
        """With `last_write`, which has the arguments of `StopAfterWrite`, the launch runs past any race up to there."""
        survey, config = self._survey, self.launch.config
        seconds = None if survey.is_complete else RECORDING_SECONDS
        if isinstance(survey.fault, KernelTimeout):
            seconds = min(config.timeout or math.inf, _ENDLESS_RECORDING_SECONDS)
        elif survey.fault:
            # The survey ended before it could show that this block does.
            seconds = max(config.timeout or 0, RECORDING_SECONDS)
        # This build keeps reads and branches that the ordinary one drops, so it may find races that do no harm there.
        may_raise = not last_write and (not survey.is_complete or isinstance(survey.fault, _SURVIVABLE))
        policy = Policy.WARN_AND_EXPOSE if config.checks == "warn" else Policy.RAISE if may_raise else Policy.WARN

        def choose(workload: Workload) -> list[Stratum]:
            return [Stratum(np.array([block]) if workload.are_blocks_independent else np.arange(self._block_count), 1)]

        recorder = (TileRecorder if self._artifact.tile else PtxRecorder)(self._artifact, block, most_steps)
        writes = LastWrites(self._item_sizes, block, lambda: recorder.journal.step_count)
        launch = _with_code(_limited(self.launch, seconds), self._module)
        observers = [self._statics, recorder, writes, *([StopAfterWrite(recorder, *last_write)] if last_write else [])]
        # A started launch has its own copies of the statics, which the timeline goes on to use.
        with devices.simulator().restoring_statics(launch):
            outcome = devices.simulator().start(launch, observers, choose if is_alone else None, policy).finish()
        recorder.journal.close()
        return recorder, writes, outcome

    def _notes(self, expected: KernelFault | None, outcome: Outcome, lacks_others: bool) -> list[str]:
        survey, launch, notes = self._survey, self.launch, []
        if launch.artifact.request.compiler != self._artifact.request.compiler:
            notes.append(f"This kernel was compiled by {launch.artifact.version}, and is debugged through `rustc`.")
        if expected and not outcome.fault:
            notes.append("The fault is the ordinary build's. The build for the debugger ran this block to its end.")
        elif survey.fault and survey.fault.block and not expected and not outcome.fault:
            kind, block = type(survey.fault).__name__, survey.fault.block
            notes.append(f"Block {block} ends the launch with a {kind}. Leave `block` out to debug that one.")
        elif not survey.is_complete and not outcome.fault and self._block_count > 1:
            searched = f"{survey.blocks_done:,} of its {self._block_count:,} blocks"
            notes.append(f"This launch is too long to simulate whole, so only {searched} were searched for a fault.")
        if not (self._artifact.debug_table and self._artifact.debug_table.statements):
            notes.append("This kernel has no statement to stop at. Code that a macro makes has no lines of its own.")
        if lacks_others:
            notes.append("This block ran by itself, so its atomics have not seen the other blocks' updates.")
        if launch.config.checks == "warn":
            notes += [f"{type(warning).__name__}: {warning.message}." for warning in outcome.warnings]
        return notes


def _blocks_of(fault: KernelFault) -> list[Triple]:
    if isinstance(fault, DataRace):
        return [access.block for access in fault.accesses]
    return [fault.block] if fault.block else []


def _build_with_markers(launch: Launch) -> Artifact:
    artifact, name = launch.artifact, launch.signature.name
    if not artifact.may_compile:
        raise ArgumentError(f"{name}: the debugger needs a build of its own. Load the module without `compile=False`.")
    if changed := inputs.changed(artifact):
        raise CompileError(
            f"{name} needs compiling for the debugger, but the {changed.kind} {changed.name} is not as it was when "
            "its module was compiled. Compile the module again."
        )
    is_oxide = artifact.request.compiler == "oxide"
    # Each operation rounds by itself, as in any unoptimised build.
    request = dataclasses.replace(artifact.request, stepping=True, fma=artifact.tile is not None)
    try:
        return compilers.find_or_build(dataclasses.replace(request, compiler="rustc") if is_oxide else request)[0]
    except CompileError as error:
        if not is_oxide:
            raise
        reason = "a cell that cuda-oxide has compiled is debugged through `rustc`, which cannot compile this one."
        raise compilers.with_note(error, f"note: {reason}") from None


def _limited(launch: Launch, seconds: float | None) -> Launch:
    """Returns a copy of a launch that has this timeout."""
    return dataclasses.replace(launch.copy(), config=launch.config._replace(timeout=seconds))


def _with_code(launch: Launch, module: LoadedModule) -> Launch:
    """Returns a launch with the code of another build. Each build of a kernel takes the same parameters."""
    own, artifact = launch.signature, module.artifact
    other = artifact.signatures[0]
    if not artifact.request.instance:
        other = next(signature for signature in artifact.signatures if signature.name == own.name)
    by_name = {constant.name: launch.constants[symbol] for symbol, constant in own.constants}
    constants = {symbol: by_name[constant.name] for symbol, constant in other.constants if constant.name in by_name}
    signature = dataclasses.replace(own, symbol=other.symbol)
    kernel = LoadedKernel(module, signature, launch.kernel.codes, launch.kernel.scalars)
    return dataclasses.replace(launch, kernel=kernel, constants=constants)
