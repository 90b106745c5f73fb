"""The simulator as a device."""

import contextlib
import itertools
import math
import pkgutil
from collections.abc import Generator, Iterator, Mapping, Sequence

import numpy as np

from rustkernel.devices import lock
from rustkernel.devices.base import SIMULATOR, Device, Outcome, Samples
from rustkernel.devices.binary import binary_of
from rustkernel.devices.sim.clauses import ClauseCheck
from rustkernel.devices.sim.program import Program
from rustkernel.errors import ArgumentError, KernelFault, KernelPanic
from rustkernel.launch import arrays, bools, geometry
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import Launch
from rustkernel.model import architectures, faults
from rustkernel.simulator.events import InstructionEvent, Observer
from rustkernel.simulator.findings import Policy
from rustkernel.simulator.grid import MOST_THREADS
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.monitor import Monitor
from rustkernel.simulator.observers.races import RaceCheck
from rustkernel.simulator.observers.written_bytes import WrittenBytes
from rustkernel.simulator.regions import Region
from rustkernel.simulator.sampling import BlockChooser
from rustkernel.simulator.simulation import Simulation
from rustkernel.simulator.watchdog import Watchdog

# These are named by string, so that only the interpreter that a module needs is imported.
_PROGRAMS = {
    KernelKind.SIMT: "rustkernel.devices.sim.ptx:PtxProgram",
    KernelKind.TILE: "rustkernel.devices.sim.tile:TileProgram",
}
_MOST_SAMPLES, _SAMPLING_SECONDS = 5, 1.0

_LaunchRun = Generator[InstructionEvent, None, Outcome]


class Simulator(Device):
    """Runs launches on the CPU, and checks each memory access."""

    def __init__(self) -> None:
        super().__init__(SIMULATOR)

    def run(
        self,
        launch: Launch,
        observers: Sequence[Observer] = (),
        choose_blocks: BlockChooser | None = None,
        policy: Policy | None = None,
    ) -> Outcome:
        """Runs a launch to its end, without stopping where an observer asks for a pause.

        Args:
            observers: Tools that receive the launch's events, after the race check has.
            choose_blocks: Chooses the blocks that run. The default is the whole grid.
            policy: What to do about a race. The default follows the launch's `checks` setting.
        """
        work = _simulate(launch, _load(launch).statics, observers, choose_blocks, policy)
        # A module has one constant memory, one panic record and one print log, so Python threads take turns with it.
        return Simulation(work, launch.kernel.module.lock).finish()

    def start(
        self,
        launch: Launch,
        observers: Sequence[Observer],
        choose_blocks: BlockChooser | None = None,
        policy: Policy | None = None,
    ) -> Simulation[Outcome]:
        """Returns a launch that has not run yet, and that pauses where an observer asks. The arguments are `run`'s.

        Other launches of the module may run while this one is paused. So this one works on its own copies of the
        module's statics, and writes back those that it has changed only when it ends.
        """

        def work() -> _LaunchRun:
            originals = _load(launch).statics
            initial = {symbol: region.data.copy() for symbol, region in originals.items()}
            copies = {symbol: region.copy() for symbol, region in originals.items()}
            outcome = yield from _simulate(launch, copies, observers, choose_blocks, policy)
            for symbol, copy in copies.items():
                if not np.array_equal(copy.data, initial[symbol]):
                    originals[symbol].data[...] = copy.data
            return outcome

        return Simulation(work(), launch.kernel.module.lock)

    def admit(self, launch: Launch) -> None:
        """Refuses a cooperative launch that is too large for every GPU of its architecture."""
        arch = launch.artifact.request.arch
        if launch.is_cooperative and (multiprocessors := architectures.multiprocessors(arch)):
            shared_bytes = launch.signature.shared_bytes + launch.shared_bytes
            # Counting the registers takes a run of ptxas, which one block for each multiprocessor does not need.
            registers = self.registers(launch) if math.prod(launch.grid) > multiprocessors else None
            each = architectures.resident_blocks(arch, math.prod(launch.block), registers or 1, shared_bytes)
            if math.prod(launch.grid) > multiprocessors * each:
                raise geometry.too_large_to_cooperate(launch, f"the largest {arch} GPU", multiprocessors, each)

    def sample(self, launch: Launch, is_quick: bool) -> Samples:
        samples: list[float] = []
        while len(samples) < _MOST_SAMPLES and sum(samples) < _SAMPLING_SECONDS:
            with self.restoring_statics(launch):
                outcome = self.run(launch.copy())
            if outcome.fault:
                raise outcome.fault
            samples.append(outcome.seconds)
        return Samples(tuple(samples))

    @contextlib.contextmanager
    def restoring_statics(self, launch: Launch) -> Iterator[None]:
        with launch.kernel.module.lock:
            saved = [(region, region.data.copy()) for region in _load(launch).statics.values()]
            try:
                yield
            finally:
                for region, data in saved:
                    region.data[...] = data

    def hardware(self, launch: Launch) -> str:
        return "the simulator"

    def registers(self, launch: Launch) -> int | None:
        usage = binary_of(launch.artifact, launch.signature).usage()
        return usage.registers if usage else None

    def lock(self, launch: Launch) -> lock.DeviceLock:
        return lock.for_simulator()


def _simulate(
    launch: Launch,
    statics: Mapping[str, Region],
    observers: Sequence[Observer],
    choose_blocks: BlockChooser | None,
    policy: Policy | None,
) -> _LaunchRun:
    name, artifact, program = launch.signature.name, launch.artifact, _load(launch)
    if not choose_blocks and (threads := math.prod(launch.grid) * math.prod(launch.block)) > MOST_THREADS:
        raise ArgumentError(
            f"{name}: the simulator runs up to {MOST_THREADS:,} threads, and this launch has {threads:,}. "
            "Use a smaller grid, or a GPU."
        )
    launch = bools.normalised(launch)
    on_host, memory = _on_host(launch), Memory(program.memory)
    if statics is not program.statics:
        memory.replace({program.statics[symbol]: region for symbol, region in statics.items()})
    regions = _map_arrays(on_host, memory)
    parameters = _pack_parameters(launch, regions, memory)
    outputs = {buffer.slot: regions[buffer.slot] for buffer in launch.written} if launch.tracks_writes else None
    written = None if outputs is None else WrittenBytes(outputs.values())
    observers = [written, *observers] if written else observers
    if policy is not Policy.IGNORE:
        observers = [RaceCheck(), *observers]
    grid, clauses = program.grid(launch), None
    # A tool that chooses the blocks or the policy wants to see what the kernel does, whatever the kernel promises.
    if launch.signature.contract.verify and not choose_blocks and not policy:
        clauses = ClauseCheck(launch, grid, regions)
        observers = [*observers, *clauses.observers]
    policy = policy or (Policy.WARN_AND_EXPOSE if launch.config.checks == "warn" else Policy.RAISE)
    with Watchdog(name, artifact.request.cells, launch.config.timeout) as watchdog:
        monitor = Monitor(grid, policy, watchdog, observers, choose_blocks)
        printed, fault = yield from program.run(launch, memory, statics, parameters, monitor)
    seconds = watchdog.seconds
    pairs = zip(launch.writable, on_host.writable, strict=True)
    launch.copy_back(
        {buffer: copy.array for buffer, copy in pairs if copy.array is not buffer.array and copy.array.size}
    )
    masks = {slot: written.mask(region) for slot, region in (outputs or {}).items()} if written else None
    survived: Sequence[KernelFault] = monitor.findings.warnings
    if clauses:
        fault, survived = clauses.verdict(fault, survived)
    aftermath = faults.UNHARMED if isinstance(fault, KernelPanic) else ""
    warnings = tuple(faults.explain(warning, artifact, "", launch.kernel_expression) for warning in survived)
    fault = fault and faults.explain(fault, artifact, aftermath, launch.kernel_expression)
    return Outcome(printed, fault, seconds, warnings, masks)


def _on_host(launch: Launch) -> Launch:
    """Returns the launch with a host copy of each array that the simulator cannot use in place."""
    if copies := {buffer: arrays.to_host(buffer.array) for buffer in launch.buffers if buffer.gpu is not None}:
        launch = launch.with_arrays(copies)
    # An 8- or 16-bit atomic works on the whole 32-bit word around it, which a GPU's allocations always hold.
    ragged = (buffer for buffer in launch.written if "Atomic" in buffer.parameter.rust and buffer.array.nbytes % 4)
    padded = {buffer: np.pad(arrays.as_bytes(buffer.array), (0, -buffer.array.nbytes % 4)) for buffer in ragged}
    return launch.with_arrays(padded) if padded else launch


def _map_arrays(launch: Launch, memory: Memory) -> dict[int, Region]:
    """Maps a launch's arrays into simulated memory, in place. Returns their regions by slot."""
    regions = {}
    for buffer in launch.buffers:
        parameter, data = buffer.parameter, arrays.as_bytes(buffer.array)
        element_size = max(parameter.layout.size if parameter.layout else buffer.array.itemsize, 1)
        # Rust allows a write through a `*const` or a tensor's address, but not one through a shared reference.
        may_be_cast = parameter.may_write and parameter.kind in ("pointer", "tensor") and not buffer.is_read_only
        is_writable = parameter.mutable or may_be_cast
        regions[buffer.slot] = memory.map(parameter.name, "global", data[None], data.size, is_writable, element_size)
    return regions


def _pack_parameters(launch: Launch, regions: Mapping[int, Region], memory: Memory) -> list[bytes]:
    """Returns the bytes of each parameter as a GPU would get them, with the simulated addresses of the arrays."""
    values = list(launch.values)
    for buffer in launch.buffers:
        values[buffer.slot] = address = regions[buffer.slot].base
        if buffer.tensor_map:
            values[buffer.slot] = descriptor = buffer.tensor_map._replace(address=address).encode()
            if launch.kernel.codes[buffer.slot] == "Q":
                name = f"the tensor map of {buffer.parameter.name}"
                region = memory.add(name, "global", len(descriptor), len(descriptor), writable=False)
                region.contents[:], region.is_user_memory = np.frombuffer(descriptor, np.uint8), False
                values[buffer.slot] = region.base
    packed = launch.kernel.packer.pack(*values)
    return [packed[start:end] for start, end in itertools.pairwise(launch.kernel.offsets)]


def _load(launch: Launch) -> Program:
    """Returns the launch's module, which is loaded on first use."""
    module = launch.kernel.module
    with module.lock:
        if SIMULATOR.name not in module.loaded:
            module.loaded[SIMULATOR.name] = pkgutil.resolve_name(_PROGRAMS[module.kind])(module.artifact)
    program: Program = module.loaded[SIMULATOR.name]
    return program


# glibc returns freed memory to the system, and every array of a batch would then take page faults again. Once glibc has
# seen an allocation this large freed, it keeps freed memory for reuse.
np.empty(16 << 20, np.uint8)
