"""Times work on the current GPU stream by nvbench's method, so that none of the host's latency is counted."""

import statistics
import time
from collections.abc import Callable

import cupy
import numpy as np

from rustkernel.devices.base import Samples
from rustkernel.devices.cuda import driver, nvml

_MIN_SAMPLES = 3
_MIN_SAMPLES_TO_CONVERGE = 25
_MAX_SAMPLES = 200
_BUDGET_SECONDS = 0.25
_BATCH_SECONDS = 1e-3
_MAX_BATCH = 32
# The clock of CUDA events ticks no faster than this.
_RESOLUTION_SECONDS = 32e-9

Work = Callable[[], object]


class Stopwatch:
    """Times work that only queues things on the current stream, and never waits for the GPU.

    A spinning kernel blocks the stream while the host queues the work between two events, so the GPU then runs it with
    no gaps. That kernel gives up after `patience` seconds.
    """

    def __init__(self) -> None:
        device = cupy.cuda.Device()
        self._gpu = device.id
        self._eviction_buffer = cupy.empty(2 * device.attributes["L2CacheSize"], cupy.uint8)
        self._flag_memory = cupy.cuda.alloc_pinned_memory(4)
        self._release_flag = np.frombuffer(self._flag_memory, np.uint32, 1)
        # `cold` subtracts the overhead, which must therefore be zero while it is being measured.
        self._overhead = 0.0
        self._overhead = statistics.median(self.cold(lambda: None) for _ in range(5))
        self.has_waited = False
        """Whether the latest work waited for the GPU, or outlasted `patience`. Its time then means nothing."""

    def cold(self, work: Work, patience: float = 1.0) -> float:
        """The seconds that `work` takes with none of its data in the L2 cache."""
        # Evicting by writing would leave the cache dirty, and the work would pay for the write-back. So this reads.
        driver.instrument(self._gpu, "sweep")((self._eviction_buffer.size >> 13,), (256,), (self._eviction_buffer,))
        return self.warm(work, patience)

    def warm(self, work: Work, patience: float = 1.0) -> float:
        """The seconds that `work` takes, less what two events measure with nothing between them."""
        stream, start, stop = cupy.cuda.get_current_stream(), cupy.cuda.Event(), cupy.cuda.Event()
        self._release_flag[0] = 0
        try:
            driver.instrument(self._gpu, "hold")(
                (1,), (1,), (np.uint64(self._flag_memory.ptr), np.uint64(patience * 1e9))
            )
            start.record(stream)
            work()
            stop.record(stream)
            self.has_waited = start.done
        finally:
            self._release_flag[0] = 1
        stop.synchronize()
        return max(float(cupy.cuda.get_elapsed_time(start, stop)) / 1000 - self._overhead, _RESOLUTION_SECONDS)


def take_samples(work: Work, reset: Work, may_repeat: bool, is_quick: bool) -> Samples:
    """Times `work` repeatedly, and calls `reset` before each sample.

    `may_repeat` says that the work changes nothing that it reads, so that warm samples can time it in batches.
    `is_quick` leaves the warm samples out.
    """
    stopwatch = Stopwatch()
    cold, notes = _sample_until_stable(lambda: stopwatch.cold(work), reset)
    if is_quick:
        return Samples(cold, (), notes)
    batch_size = min(max(int(_BATCH_SECONDS / statistics.median(cold)), 1), _MAX_BATCH) if may_repeat else 1

    def run_batch() -> None:
        for _ in range(batch_size):
            work()

    warm, _ = _sample_until_stable(lambda: stopwatch.warm(run_batch) / batch_size, reset)
    return Samples(cold, warm, notes)


def _sample_until_stable(measure: Callable[[], float], reset: Work) -> tuple[tuple[float, ...], tuple[str, ...]]:
    """Samples until the median is known to about half a percent, or the time budget is spent.

    Returns the samples, and notes on throttling. Throttled samples are dropped, unless too few would be left.
    """
    gpu, deadline = cupy.cuda.Device().id, time.perf_counter() + _BUDGET_SECONDS
    samples: list[float] = []
    unthrottled: list[float] = []
    while len(samples) < _MIN_SAMPLES or (len(samples) < _MAX_SAMPLES and time.perf_counter() < deadline):
        reset()
        samples.append(measure())
        if not nvml.is_throttled(gpu):
            unthrottled.append(samples[-1])
        if len(unthrottled) >= _MIN_SAMPLES_TO_CONVERGE:
            standard_error = statistics.pstdev(unthrottled) / len(unthrottled) ** 0.5
            if standard_error < 0.004 * statistics.median(unthrottled):
                break
    if len(unthrottled) < _MIN_SAMPLES:
        return tuple(samples), ("The GPU's clock was throttled throughout.",)
    if dropped := len(samples) - len(unthrottled):
        return tuple(unthrottled), (f"{dropped} samples were dropped, since the GPU's clock was throttled.",)
    return tuple(samples), ()
