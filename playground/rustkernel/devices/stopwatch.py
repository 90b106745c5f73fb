"""Times work on the current GPU stream by nvbench's method, so that none of the host's latency is counted."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from rustkernel.devices import driver

_FEWEST, _SETTLED, _MOST = 3, 25, 200
_BUDGET_SECONDS = 0.25


class Stopwatch:
    def __init__(self) -> None:
        device = cupy.cuda.Device()
        self._hold = _hold(device.id)
        self._scratch = cupy.empty(device.attributes["L2CacheSize"], cupy.uint8)
        self._pinned = cupy.cuda.alloc_pinned_memory(4)
        self._go = np.frombuffer(self._pinned, np.uint32, 1)

    def cold(self, work: Callable[[], object]) -> float:
        """The seconds that `work` takes with nothing in the L2 cache. It must only queue things, and never wait."""
        stream, start, stop = cupy.cuda.get_current_stream(), cupy.cuda.Event(), cupy.cuda.Event()
        self._scratch.data.memset_async(0, self._scratch.size)
        self._go[0] = 0
        try:
            self._hold((1,), (1,), (np.uint64(self._pinned.ptr),))
            start.record(stream)
            work()
            stop.record(stream)
        finally:
            self._go[0] = 1
        stop.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, stop)) / 1000


def cold_samples(work: Callable[[], object], reset: Callable[[], None]) -> list[float]:
    """Samples until the median is known to about half a percent, or the time for it is spent."""
    watch, samples, deadline = Stopwatch(), list[float](), time.perf_counter() + _BUDGET_SECONDS
    while len(samples) < _FEWEST or (len(samples) < _MOST and time.perf_counter() < deadline):
        reset()
        samples.append(watch.cold(work))
        count = len(samples)
        if count >= _SETTLED and statistics.pstdev(samples) / count**0.5 < 0.004 * statistics.median(samples):
            break
    return samples


@functools.cache
def _hold(gpu: int) -> Any:
    return driver.load(Path(__file__).with_name("hold.ptx").read_bytes(), "ptx").get_function("hold").kernel
