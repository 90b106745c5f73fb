"""Measures the time, memory and energy of the callables in a comparison, and writes the figures into their rows."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rustkernel import devices
from rustkernel.devices.base import EnergyUnavailable
from rustkernel.measure import host_memory, noise
from rustkernel.measure.comparison import Row
from rustkernel.runtime.run import Execution

_MIN_ROUNDS, _MAX_ROUNDS = 5, 101
_SECONDS_PER_CALLABLE = 0.5
_MAX_REMOTE_LAUNCHES = 32
_MIN_KERNEL_SECONDS = 0.5e-6
"""No kernel is this quick, so a shorter GPU time means that the callable queued nothing on the timed stream."""


@dataclass
class Contender:
    """A callable that runs on real hardware, the row for its figures, and its samples so far."""

    function: Callable[[], Any]
    row: Row
    uses_gpu: bool
    latencies: list[float] = field(default_factory=list)
    gpu_times: list[float] = field(default_factory=list)


def measure_times(contenders: Sequence[Contender]) -> str:
    """Fills in each row's times and ratio. Returns the field that the ratios compare: "gpu_time" or "latency"."""
    _take_samples(contenders)
    all_have_gpu_times = all(contender.gpu_times for contender in contenders)
    ranked_samples = [contender.gpu_times if all_have_gpu_times else contender.latencies for contender in contenders]
    for contender, samples in zip(contenders, ranked_samples, strict=True):
        row = contender.row
        row.latency = statistics.median(contender.latencies)
        row.gpu_time = statistics.median(contender.gpu_times) if contender.gpu_times else None
        row.spread = noise.spread(samples)
        ratios = [sample / first_sample for sample, first_sample in zip(samples, ranked_samples[0], strict=False)]
        row.ratio = statistics.median(ratios)
        row.within_noise = max(row.ratio, 1 / row.ratio) - 1 <= max(noise.spread(ratios), noise.MIN_DIFFERENCE)
    return "gpu_time" if all_have_gpu_times else "latency"


def remote_gpu_times(executions: Sequence[Execution], row: Row) -> list[float]:
    """Samples of the total GPU time of a callable's remote launches, each of which its worker times alone."""
    if len(executions) > _MAX_REMOTE_LAUNCHES:
        row.absent["GPU time"] = f"it makes more than {_MAX_REMOTE_LAUNCHES} remote launches"
        return []
    samples = [each.device.sample(each.start or each.launch, is_quick=True).cold for each in executions]
    return [sum(times) for times in zip(*samples, strict=False)]


def measure_memory_and_energy(contenders: Sequence[Contender]) -> list[str]:
    """Fills in each row's peak memory and energy, after `measure_times`. Returns notes for the foot of the table."""
    notes: list[str] = []
    for contender in contenders:
        row, function = contender.row, contender.function
        meter = devices.gpu_meter() if contender.uses_gpu else None
        if "memory" not in row.absent:
            row.peak_bytes = meter.peak_bytes(function) if meter else host_memory.peak_bytes(function)
        if meter and row.latency:
            try:
                if not notes:
                    notes.append(
                        f"Energy is all that the {meter.name} draws, which at rest is {meter.idle_watts():.0f} W."
                    )
                row.joules = meter.joules(function, row.latency)
            except EnergyUnavailable as error:
                row.absent["energy"] = f"NVML says “{error}”"
    return notes


def _take_samples(contenders: Sequence[Contender]) -> None:
    """Times the callables in interleaved rounds, so that a drift in the machine's speed affects them all alike."""
    meter = devices.gpu_meter() if any(contender.uses_gpu for contender in contenders) else None
    stopwatch = meter.stopwatch() if meter else None

    def latency(function: Callable[[], Any]) -> float:
        start = time.perf_counter()
        function()
        if meter:
            meter.synchronize()
        return time.perf_counter() - start

    for contender in contenders:
        # This call also warms the callable up.
        patience = 0.05 + 3 * latency(contender.function)
        if stopwatch and contender.uses_gpu:
            seconds = stopwatch.cold(contender.function, patience)
            if seconds < _MIN_KERNEL_SECONDS or stopwatch.has_waited:
                contender.row.absent["GPU time"] = "it waits for the GPU, or works on a stream of its own"

    count = len(contenders)
    deadline = time.perf_counter() + _SECONDS_PER_CALLABLE * count
    for round_number in range(_MAX_ROUNDS):
        if round_number >= _MIN_ROUNDS and time.perf_counter() > deadline:
            break
        # The callables take turns at going first.
        order = [contenders[(position + round_number) % count] for position in range(count)]
        for contender in order:
            contender.latencies.append(latency(contender.function))
        for contender in order:
            if stopwatch and contender.uses_gpu and "GPU time" not in contender.row.absent:
                contender.gpu_times.append(stopwatch.cold(contender.function))
