"""Times launches, and finds the device's peak rates to compare them with."""

import math
import statistics
from collections.abc import Callable, Iterable
from typing import Any

from rustkernel import devices
from rustkernel.devices.base import Device
from rustkernel.errors import ArgumentError, Interrupted
from rustkernel.launch.launch import Launch
from rustkernel.measure import counts, history, units
from rustkernel.measure.estimation import estimate

# Released pickles look for `Scaling` and `Timing` in this module.
from rustkernel.measure.timing import Scaling, Timing, TimingDetails, make_timing
from rustkernel.runtime import default_grid


def benchmark(launch: Launch, flops: Any = None, bytes_moved: Any = None) -> Timing:
    """Times a launch on copies of its arrays, and adds the timing to the kernel's history.

    `flops` and `bytes_moved` are the user's figures for one launch.
    """
    name, device = launch.signature.name, devices.for_launch(launch)
    _validate_amount(name, "flops", flops)
    _validate_amount(name, "bytes", bytes_moved)
    with Interrupted.during(f"timing {name}"):
        default_grid.examine_on_copies(launch, device)
        timing = _time(launch, device, flops, bytes_moved or traffic(launch), is_quick=False)
    # Finding the register count may run ptxas, which is wasted on a kernel that no cell has made.
    if history.is_tracked(name):
        history.record_timing(launch, timing, device.registers(launch))
    return timing


def quick_timing(launch: Launch, device: Device) -> Timing:
    """Takes only the cold samples of a launch that has run before. Nothing is added to the history."""
    with Interrupted.during(f"timing {launch.signature.name}"):
        return _time(launch, device, None, traffic(launch), is_quick=True)


def scaling(bench: Callable[[Any], Timing], sizes: Iterable[float]) -> Scaling:
    """Calls `bench(n)` for each size, as in `rk.scaling(lambda n: k.bench(cupy.ones(n, "f4")), sizes)`."""
    sizes = tuple(sizes) if isinstance(sizes, Iterable) else ()
    if not sizes or not all(units.is_number(size) and size > 0 for size in sizes) or not callable(bench):
        raise ArgumentError("scaling takes a function and some sizes above 0, as in rk.scaling(f, [1000, 10000]).")
    timings = []
    for size in sizes:
        with Interrupted.during(f"timing the size {size:,}"):
            timing = bench(size)
        if not isinstance(timing, Timing):
            raise ArgumentError(f"scaling: the function returned a {type(timing).__name__}. Make it return k.bench(…).")
        timings.append(timing)
    return Scaling(sizes, tuple(timings))


def traffic(launch: Launch) -> int:
    """Estimates the bytes that a launch moves: each array once, or twice if the kernel both reads and writes it."""
    total = 0
    for buffer in launch.buffers:
        parameter = buffer.parameter
        is_read_and_written = parameter.mutable and parameter.is_read and not parameter.is_atomic
        total += buffer.view.nbytes * (2 if is_read_and_written else 1)
    return total


def _validate_amount(kernel_name: str, keyword: str, amount: Any) -> None:
    if amount is None:
        return
    if isinstance(amount, bool) or not units.is_number(amount) or not 0 < float(amount) < math.inf:
        raise ArgumentError(
            f"{kernel_name}: `{keyword}` is how many one launch needs, but it got {amount!r}. Pass a number above 0."
        )


def _time(launch: Launch, device: Device, flops: float | None, bytes_moved: float, is_quick: bool) -> Timing:
    samples = device.sample(launch, is_quick)
    simulator_counts = None if device.measures_speed else counts.collect(launch)
    peak_bandwidth, peak_flops = device.peaks(launch, _arithmetic_kind(launch) if flops else None)
    details = TimingDetails(
        headline=f"{launch.signature.name} timed on {device.title(launch)}, compiled by {launch.artifact}",
        bytes_moved=bytes_moved,
        flops=flops,
        peak_bandwidth=peak_bandwidth,
        peak_flops=peak_flops,
        notes=samples.notes,
        failure=history.known_failure(launch),
        estimate=None if device.measures_speed else estimate.attempt(launch),
    )
    warm = statistics.median(samples.warm) if samples.warm else None
    return make_timing(samples.cold, device.name, warm, simulator_counts, details)


def _arithmetic_kind(launch: Launch) -> str:
    """Chooses the arithmetic units whose peak rate bounds the kernel in the roofline plot."""
    dtypes = {buffer.array.dtype.name for buffer in launch.buffers}
    if "mma" in launch.artifact.ptx and dtypes - {"float32", "float64", "int32"}:
        return "tensor"
    return "f64" if "float64" in dtypes else "f32"
