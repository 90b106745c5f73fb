"""A PTX module that is loaded into the simulator."""

from collections.abc import Mapping, Sequence

import numpy as np

from rustkernel.devices.sim.program import KernelRun, Program
from rustkernel.errors import DataRace, KernelFault, UninitializedRead
from rustkernel.launch.launch import Launch
from rustkernel.model import record_layouts, reports
from rustkernel.model.artifact import Artifact
from rustkernel.model.signature import Layout
from rustkernel.simulator.grid import Grid
from rustkernel.simulator.memory import Memory
from rustkernel.simulator.monitor import Monitor
from rustkernel.simulator.ptx import machine
from rustkernel.simulator.ptx.batch import GRID_WORKSPACE, KernelLaunch
from rustkernel.simulator.ptx.image import Image
from rustkernel.simulator.regions import Region


class PtxProgram(Program):
    def __init__(self, artifact: Artifact) -> None:
        self._artifact, self._image = artifact, Image(artifact.ptx, artifact.statics)
        self._decoded = machine.DecodedCode()
        super().__init__(self._image.memory, self._image.statics)

    def grid(self, launch: Launch) -> Grid:
        return Grid(launch.grid, launch.block, launch.cluster)

    def run(
        self,
        launch: Launch,
        memory: Memory,
        statics: Mapping[str, Region],
        parameters: Sequence[bytes],
        monitor: Monitor,
    ) -> KernelRun:
        host_view = _HostView(memory, statics)
        for symbol, data in launch.constants.items():
            host_view.poke(symbol, data)
        padded = {buffer.parameter.name for buffer in launch.written if _may_have_padding(buffer.parameter.layout)}
        for region in set(memory.regions).difference(statics.values()):
            region.has_padding = region.name in padded
        shape = launch.grid, launch.block, launch.shared_bytes
        workspace = memory.add(*GRID_WORKSPACE) if launch.is_cooperative else None
        entry = launch.signature.symbol
        kernel = KernelLaunch(self._image, entry, memory, *shape, host_view.has_panicked, monitor, workspace)
        fault = None
        try:
            yield from machine.run(kernel, parameters, self._decoded)
        except KernelFault as error:
            fault = error
        finally:
            printed, panic = reports.collect(self._artifact, host_view)
        # A race or an unwritten read may be what caused a panic. Any other fault after a panic is a side effect of it.
        return printed, fault if isinstance(fault, DataRace | UninitializedRead) else panic or fault


class _HostView:
    """The host's access to a launch's memory. It covers the arrays too, since a panic's message may point into one."""

    def __init__(self, memory: Memory, statics: Mapping[str, Region]) -> None:
        self._memory, self._statics = memory, statics
        self.addresses = {symbol: region.base for symbol, region in statics.items()}

    def peek(self, address: int, size: int) -> bytes | None:
        return self._memory.read(address, size)

    def poke(self, symbol: str, data: bytes) -> None:
        self._statics[symbol].contents[: len(data)] = np.frombuffer(data, np.uint8)

    def has_panicked(self) -> bool:
        record = self._statics.get(record_layouts.PANIC_SYMBOL)
        return record is not None and bool(record.contents[:4].any())


def _may_have_padding(layout: Layout | None) -> bool:
    if layout is None:
        return True
    if layout.element:
        return _may_have_padding(layout.element)
    members = [field.layout for field in layout.fields or ()]
    is_filled = layout.fields is None or sum(member.size for member in members) == layout.size
    return not is_filled or any(map(_may_have_padding, members))
