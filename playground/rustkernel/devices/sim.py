"""The simulator as a device."""

import contextlib
import itertools
import time
from collections.abc import Iterator

import numpy as np

from rustkernel.compilers import ptx_panics
from rustkernel.devices import Outcome
from rustkernel.errors import KernelFault
from rustkernel.launch import arrays, panics, reports
from rustkernel.launch.launch import Launch
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.ptx import machine
from rustkernel.simulator.ptx.image import Image
from rustkernel.toolchain import nvidia

NAME = "sim"


class _Loaded:
    def __init__(self, text: str) -> None:
        self.image = Image(text)
        self.memory = self.image.memory
        self.addresses = {symbol: region.base for symbol, region in self.image.statics.items()}

    def peek(self, address: int, size: int) -> bytes | None:
        return self.memory.read(address, size)

    def poke(self, symbol: str, data: bytes) -> None:
        self.image.statics[symbol].data[0, : len(data)] = np.frombuffer(data, np.uint8)

    def has_panicked(self) -> bool:
        record = self.image.statics.get(ptx_panics.RECORD)
        return record is not None and bool(record.data[0, :4].any())


def run(launch: Launch) -> Outcome:
    loaded, artifact = _load(launch), launch.entry.unit.artifact
    on_host = launch.over({one: arrays.to_host(one.array) for one in launch.buffers if one.gpu is not None})
    for symbol, data in launch.constants.items():
        loaded.poke(symbol, data)
    grid, fault, start = _grid(on_host, loaded), None, time.perf_counter()
    # A panic's message may point into an array.
    loaded.memory = grid.memory
    try:
        machine.run(grid)
    except KernelFault as error:
        fault = panics.explain(error, artifact)
    except machine.Halted:
        pass
    finally:
        seconds = time.perf_counter() - start
        printed, panic = reports.collect(artifact, loaded)
        loaded.memory = loaded.image.memory
    for buffer, copy in zip(launch.written, on_host.written, strict=True):
        if buffer.gpu is not None and copy.array.size:
            arrays.as_bytes(buffer.array).set(arrays.as_bytes(copy.array))
    return Outcome(printed, panic or fault, seconds)


def sample(launch: Launch) -> list[float]:
    samples: list[float] = []
    while len(samples) < 5 and sum(samples) < 1:
        with undoing(launch):
            outcome = run(launch.copy())
        if outcome.fault:
            raise outcome.fault
        samples.append(outcome.seconds)
    return samples


@contextlib.contextmanager
def undoing(launch: Launch) -> Iterator[None]:
    saved = [(region, region.data.copy()) for region in _load(launch).image.statics.values()]
    try:
        yield
    finally:
        for region, data in saved:
            region.data[...] = data


def title(launch: Launch) -> str:
    return "the simulator"


def registers(launch: Launch) -> int | None:
    artifact = launch.entry.unit.artifact
    return nvidia.registers(artifact.ptx, artifact.request.arch, launch.entry.signature.symbol)


def _load(launch: Launch) -> _Loaded:
    unit = launch.entry.unit
    if NAME not in unit.loaded:
        unit.loaded[NAME] = _Loaded(unit.artifact.ptx)
    loaded: _Loaded = unit.loaded[NAME]
    return loaded


def _grid(launch: Launch, loaded: _Loaded) -> machine.Grid:
    """Maps the arrays into simulated memory, in place, and packs the parameters as a GPU would get them."""
    memory, values, signature = Memory(loaded.image.memory), list(launch.values), launch.entry.signature
    for buffer in launch.buffers:
        parameter, data = buffer.parameter, arrays.as_bytes(buffer.array)
        element = max(parameter.layout.size if parameter.layout else 1, 1)
        values[buffer.slot] = memory.map(
            parameter.name, "global", data[None], data.size, parameter.mutable, element
        ).base
    packed = launch.entry.packer.pack(*values)
    parameters = [packed[start:stop] for start, stop in itertools.pairwise(signature.offsets)]
    shape = launch.grid, launch.block, launch.shared_bytes
    return machine.Grid(loaded.image, signature.symbol, memory, parameters, *shape, loaded.has_panicked)
