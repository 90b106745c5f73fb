"""The results of benchmarks, as plain data: `Timing` for one problem size, and `Scaling` for several."""

import statistics
from dataclasses import dataclass
from typing import Any

from rustkernel import devices
from rustkernel.display import Displayable
from rustkernel.measure import noise, units
from rustkernel.measure.counts import Counts
from rustkernel.measure.estimation import result
from rustkernel.measure.estimation.result import Estimate


@dataclass(frozen=True)
class TimingDetails:
    """What the views of a `Timing` show besides its public attributes."""

    headline: str = ""
    bytes_moved: float = 0
    """The memory traffic of one launch."""
    flops: float | None = None
    """The floating-point operations of one launch, if the user gave their number."""
    peak_bandwidth: float | None = None
    """The device's measured peak, in bytes per second."""
    peak_flops: float | None = None
    """The device's measured peak, in floating-point operations per second."""
    notes: tuple[str, ...] = ()
    failure: str = ""
    """Why this version of the kernel is known to be wrong, or an empty string."""
    estimate: Estimate | None = None


@dataclass(frozen=True)
class Timing(Displayable):
    """How long a kernel takes, as `Kernel.bench` returns it. All times are in seconds."""

    samples: tuple[float, ...]
    """The time of each launch. On a GPU, each is measured between CUDA events, with a cold L2 cache."""
    device: str
    """Where the kernel ran: "gpu", "isolated", "remote" or "sim". A simulator's time says nothing about a GPU's."""
    warm: float | None
    """The median time with the data left in the cache. It is None on the simulator."""
    counts: Counts | None
    """The simulator's counts of sectors, bank conflicts and instructions. It is None on a GPU."""

    # With no annotation this is not a field, so it stays out of the constructor. `make_timing` sets it.
    _details = TimingDetails()

    @property
    def median(self) -> float:
        """The median of `samples`."""
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range of `samples`, divided by their median."""
        return noise.spread(self.samples)

    @property
    def estimate(self) -> Estimate | None:
        """On the simulator, the launch's estimated time on an H100. It is None on a GPU, or if none could be made."""
        return self._details.estimate

    def __repr__(self) -> str:
        details = self._details
        if self.counts:
            lines = [f"{self.counts}; {units.duration(self.median)} in the simulator, which says nothing of GPU speed"]
            lines += [repr(self.estimate)] if self.estimate else []
            if devices.capabilities(self.device).is_remote:
                lines.insert(0, details.headline)
        else:
            lines = [details.headline, *(f"{value} {label}" for label, value in figures(self).items()), *details.notes]
        return _join_with_failure(lines, details.failure)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Released pickles hold each detail as an attribute of the Timing.
        if "_headline" in state:
            peak_bandwidth, peak_flops = state.pop("_peaks")
            state["_details"] = TimingDetails(
                headline=state.pop("_headline"),
                bytes_moved=state.pop("_bytes"),
                flops=state.pop("_flops"),
                peak_bandwidth=peak_bandwidth,
                peak_flops=peak_flops,
                notes=state.pop("_notes"),
                failure=state.pop("_failure", ""),
            )
        vars(self).update(state)


@dataclass(frozen=True)
class Scaling(Displayable):
    """How a kernel's time grows with the problem size, as `rk.scaling` returns it. A notebook shows it as a plot."""

    sizes: tuple[float, ...]
    """The problem sizes, in the order in which they were given."""
    timings: tuple[Timing, ...]
    """The timing for each of `sizes`."""

    def __repr__(self) -> str:
        lines = [details_of(self.timings[0]).headline]
        for size, timing in zip(self.sizes, self.timings, strict=True):
            estimated = f"; {result.summary(timing.estimate)}" if timing.estimate else ""
            lines.append(f"{size:,}: {timing.counts or units.duration(timing.median)}{estimated}")
        return _join_with_failure(lines, first_failure(self))


def make_timing(
    samples: tuple[float, ...], device: str, warm: float | None, counts: Counts | None, details: TimingDetails
) -> Timing:
    """Makes a `Timing` that has details, which its public constructor does not take."""
    timing = Timing(samples, device, warm, counts)
    vars(timing)["_details"] = details
    return timing


def details_of(timing: Timing) -> TimingDetails:
    return timing._details


def is_simulated(timing: Timing) -> bool:
    """Whether the samples are the simulator's own running time, and so no measure of the kernel's speed."""
    # A remote worker that has no GPU simulates, and only the simulator gives counts.
    return timing.counts is not None or not devices.capabilities(timing.device).measures_speed


def first_failure(scaling: Scaling) -> str:
    """Returns why the kernel is known to be wrong at any of the sizes, or an empty string."""
    return next((timing._details.failure for timing in scaling.timings if timing._details.failure), "")


def figures(timing: Timing) -> dict[str, str]:
    """Formats a timing's figures for display, by their labels."""
    median, details = timing.median, timing._details
    if is_simulated(timing):
        counts = timing.counts.facts if timing.counts else {}
        return result.facts(timing.estimate) | counts | {"simulator time, not GPU speed": units.duration(median)}
    by_label = {f"cold cache, ±{timing.spread / 2:.1%} over {len(timing.samples)} launches": units.duration(median)}
    if timing.warm:
        by_label["warm cache"] = units.duration(timing.warm)
    for name, amount, peak, format_rate in (
        ("bandwidth", details.bytes_moved, details.peak_bandwidth, units.bandwidth),
        ("arithmetic", details.flops, details.peak_flops, units.flops),
    ):
        if amount and median:
            rate = amount / median
            label = f"{rate / peak:.0%} of the measured {format_rate(peak)}" if peak else f"{name}, no peak measured"
            by_label[label] = format_rate(rate)
    return by_label


def _join_with_failure(lines: list[str], failure: str) -> str:
    return "\n".join([*lines, f"✗ Wrong. {failure}"] if failure else lines)
