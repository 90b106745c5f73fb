"""Times the kernels of micro.cu on the current GPU, in cycles of its clock."""

import re
import statistics
from importlib import import_module
from typing import Any

import numpy as np
from pairs import read

from rustkernel.devices.cuda import availability

SHORT, LONG = 32, 160
"""Two numbers of rounds."""


def card_name() -> str:
    """Returns a short name for the GPU, such as "H100" for "NVIDIA H100 80GB HBM3"."""
    if reason := availability.why_no_gpu():
        raise SystemExit(reason)
    return next(word for word in re.split(r"[ -]", availability.name(0)) if re.search(r"\d", word))


class Bench:
    """The kernels, a stopwatch, and 2 GB of arrays for them to work on."""

    def __init__(self) -> None:
        self.name = card_name()
        from rustkernel.devices.cuda.stopwatch import Stopwatch

        self._cupy = cupy = import_module("cupy")
        self._module, self._stopwatch = cupy.RawModule(code=read("benchmarks/estimates/micro.cu")), Stopwatch()
        attributes, self.capability = cupy.cuda.Device().attributes, availability.capability(0)
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_bytes: int = attributes["MaxSharedMemoryPerMultiprocessor"]
        self.zeros, self.scratch, self.out = (cupy.zeros(size, "u4") for size in (1 << 28, 1 << 28, 1))
        self.clock = 1e6 / (self.seconds("spin", 1, 1, 1_100_000) - self.seconds("spin", 1, 1, 100_000))

    def seconds(self, name: str, grid: int, block: int, *args: Any, is_cold: bool = False) -> float:
        kernel = self._module.get_function(name)
        given = tuple(np.uint32(one) if isinstance(one, int) else one for one in args)
        measure = self._stopwatch.cold if is_cold else self._stopwatch.warm
        kernel((grid,), (block,), given)
        return statistics.median(measure(lambda: kernel((grid,), (block,), given)) for _ in range(9))

    def cycles(self, name: str, grid: int, block: int, *args: Any, is_cold: bool = False) -> float:
        return self.clock * self.seconds(name, grid, block, *args, is_cold=is_cold)

    def slope(
        self, name: str, grid: int, block: int, rounds: tuple[int, int], *args: Any, is_cold: bool = False
    ) -> float:
        """The cycles of one more round. The kernel takes its number of rounds first."""
        few, many = (self.cycles(name, grid, block, count, *args, is_cold=is_cold) for count in rounds)
        return (many - few) / (rounds[1] - rounds[0])

    def per_block(self, name: str, block: int, *args: Any, is_cold: bool = False) -> float:
        """The cycles of one more block on every multiprocessor."""
        grids = 64 * self.multiprocessors, 1088 * self.multiprocessors
        few, many = (self.cycles(name, grid, block, *args, is_cold=is_cold) for grid in grids)
        return (many - few) / 1024

    def links(self, lines: int) -> Any:
        """An array in which the first word of each 128-byte line leads to another line, in one random cycle."""
        order = np.append(0, 1 + np.random.default_rng(0).permutation(lines - 1)) * 32
        links = np.zeros(32 * lines, "u4")
        links[order] = np.roll(order, -1)
        return self._cupy.asarray(links)

    def library_flops(self) -> float:
        """The rate of cuBLAS's product of large f16 matrices, which stands for that of `wgmma`."""
        from rustkernel.devices.cuda import peaks

        if not (flops := peaks.flops(0, "tensor")):
            raise SystemExit("cuBLAS could not be timed. Check that CuPy can multiply matrices.")
        return flops
