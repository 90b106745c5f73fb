"""Draws benchmarks: a histogram and a roofline for a `Timing`, and plots against the size for a `Scaling`."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rustkernel.measure import units
from rustkernel.measure.estimation import result
from rustkernel.measure.timing import Scaling, Timing, details_of, first_failure, is_simulated
from rustkernel.measure.timing import figures as timing_figures
from rustkernel.views import figures, markup

_NO_GPU = "There is no measured time, bandwidth or roofline without a GPU."


def timing_html(timing: Timing) -> str:
    details = details_of(timing)
    summary = _summary(details.headline, details.failure, timing_figures(timing))
    if is_simulated(timing):
        return summary + markup.page(markup.notes(filter(None, [result.sentence(timing.estimate), _NO_GPU])))
    figure, (left, right) = figures.new(2.3, 1, 2)
    _plot_histogram(left, timing)
    if details.flops and details.bytes_moved and details.peak_bandwidth and details.peak_flops:
        intensity, achieved_flops = details.flops / details.bytes_moved, details.flops / timing.median
        _plot_roofline(right, intensity, achieved_flops, details.peak_bandwidth, details.peak_flops)
    else:
        rates = [details.bytes_moved / timing.median, details.peak_bandwidth or 0]
        figures.bars(right, "bandwidth", ["this kernel", "a device copy"], rates, units.bandwidth, shows_names=True)
    notes = list(details.notes)
    if not details.flops:
        notes.append("For a roofline, say how many operations a launch needs: bench(…, flops=n).")
    return summary + markup.page(markup.image(figures.png(figure), "times"), markup.notes(notes))


def scaling_html(scaling: Scaling) -> str:
    figure, (left, right) = figures.new(2.5, 1, 2)
    counts = [timing.counts for timing in scaling.timings if timing.counts]
    if len(counts) == len(scaling.timings):
        _plot_count(left, "sectors", scaling.sizes, [counted.sectors for counted in counts])
        _plot_count(right, "instructions", scaling.sizes, [counted.instructions for counted in counts])
    else:
        _plot_times(left, scaling)
        _plot_throughput(right, scaling)
        figures.legend(figure)
    for axes in (left, right):
        _label_sizes(axes, scaling.sizes)
    summary = _summary(details_of(scaling.timings[0]).headline, first_failure(scaling))
    return summary + markup.page(markup.image(figures.png(figure), "scaling"))


def _summary(headline: str, failure: str, facts: Mapping[str, str] | None = None) -> str:
    return markup.summary(headline, failure, False if failure else None, facts)


def _plot_histogram(axes: Axes, timing: Timing) -> None:
    axes.hist(timing.samples, bins=20, color=figures.ORANGE)
    axes.axvline(timing.median, color=figures.INK, linewidth=1, linestyle=":")
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.xaxis.set_major_formatter(lambda seconds, _: units.duration(seconds, 4))
    figures.label(axes, "launches with a cold cache")


def _plot_roofline(
    axes: Axes, intensity: float, achieved_flops: float, peak_bandwidth: float, peak_flops: float
) -> None:
    ridge = peak_flops / peak_bandwidth
    intensities = np.array([min(intensity, ridge) / 8, ridge, max(intensity, ridge) * 8])
    axes.loglog(intensities, np.minimum(intensities * peak_bandwidth, peak_flops), color=figures.INK, linewidth=1.5)
    axes.plot(intensity, achieved_flops, "o", color=figures.ORANGE)
    axes.yaxis.set_major_formatter(lambda rate, _: units.flops(rate))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_ylim(min(achieved_flops, intensities[0] * peak_bandwidth) / 3, 3 * peak_flops)
    axes.minorticks_off()
    figures.label(axes, f"roofline: bound by {'memory' if intensity < ridge else 'arithmetic'}", "FLOP per byte")


def _plot_count(axes: Axes, title: str, sizes: Sequence[float], counts: Sequence[int]) -> None:
    # A logarithmic axis has no place for 0.
    axes.loglog(sizes, [max(count, 1) for count in counts], marker="o", markersize=4)
    figures.label(axes, title, "size")


def _plot_times(axes: Axes, scaling: Scaling) -> None:
    cold, warm = [timing.median for timing in scaling.timings], [timing.warm for timing in scaling.timings]
    for label, seconds in (("cold cache", cold), ("warm cache", warm)):
        axes.loglog(scaling.sizes, np.array(seconds, float), marker="o", markersize=4, label=label)
    axes.yaxis.set_major_formatter(lambda seconds, _: units.duration(seconds))
    axes.yaxis.set_minor_formatter("")
    figures.label(axes, "time", "size")


def _plot_throughput(axes: Axes, scaling: Scaling) -> None:
    """Plots FLOP/s if every timing has a count of operations, and otherwise bandwidth."""
    all_details = [details_of(timing) for timing in scaling.timings]
    amounts = [details.flops for details in all_details if details.flops]
    peak, format_rate = all_details[0].peak_flops, units.flops
    if len(amounts) < len(all_details):
        amounts = [details.bytes_moved for details in all_details]
        peak, format_rate = all_details[0].peak_bandwidth, units.bandwidth
    rates = [amount / timing.median for amount, timing in zip(amounts, scaling.timings, strict=True)]
    axes.semilogx(scaling.sizes, rates, marker="o", markersize=4)
    if peak:
        axes.axhline(peak, color=figures.INK, linewidth=1, linestyle=":", label="measured peak")
    axes.set_ylim(0)
    axes.yaxis.set_major_formatter(lambda rate, _: format_rate(rate) if rate else "0")
    figures.label(axes, "throughput", "size")


def _label_sizes(axes: Axes, sizes: Sequence[float]) -> None:
    """Labels only the ends of an axis that spans under two decades, where matplotlib's own labels would overlap."""
    if min(sizes) > 0 and max(sizes) < 100 * min(sizes):
        ticks = [min(sizes), max(sizes)]
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.set_xticks([], minor=True)
