"""Says in one sentence how a new measurement compares with an earlier version of the same kernel."""

from collections.abc import Sequence

from rustkernel.measure import noise, units
from rustkernel.measure.counts import Counts
from rustkernel.measure.estimation import result
from rustkernel.measure.timing import Timing, is_simulated
from rustkernel.measure.versions import Measurement, Version

_MIN_COUNT_RATIO = 1.05
"""Two counts whose ratio is no larger than this are called about the same."""


def describe(earlier_versions: Sequence[Version], version: Version, new: Measurement) -> str:
    """Compares `new` with the latest measurement of the same workload by an earlier version that is not wrong.

    Returns an empty string if there is nothing to compare it with.
    """
    candidates = [
        (earlier, measurement)
        for earlier in reversed(earlier_versions)
        for measurement in reversed(earlier.measurements)
        if not earlier.failure(measurement.workload)
    ]
    if not candidates:
        return ""
    for earlier, measurement in candidates:
        if measurement.workload == new.workload:
            baseline = "your last version" if earlier is earlier_versions[-1] else f"version {earlier.number}"
            return _describe_change(measurement.timing, new.timing, baseline, earlier.digest == version.digest)
    latest, measurement = candidates[0]
    return f"Not compared with version {latest.number}, which ran {new.workload.difference(measurement.workload)}"


def _describe_change(old: Timing, new: Timing, baseline: str, is_same_code: bool) -> str:
    if old.counts and new.counts:
        change = ", ".join(_count_changes(old.counts, new.counts))
        if not change:
            return f"About the same counts as {baseline}{_estimated_change(old, new)}"
    elif is_simulated(new):
        return ""
    elif noise.is_tie(old.samples, new.samples):
        return f"As fast as {baseline}, within the noise"
    else:
        ratio = max(old.median, new.median) / min(old.median, new.median)
        change = f"{units.ratio(ratio)} {'faster' if new.median < old.median else 'slower'}"
    if is_same_code:
        return f"The code is the same as in {baseline}, so the edit is not why the figures differ"
    return f"{change} than {baseline}{_estimated_change(old, new)}"


def _estimated_change(old: Timing, new: Timing) -> str:
    """Returns a second sentence if the estimates differ, and otherwise an empty string."""
    if not (old.estimate and new.estimate and old.estimate.seconds and new.estimate.seconds):
        return ""
    before, after = old.estimate.seconds, new.estimate.seconds
    if (ratio := max(before, after) / min(before, after)) <= result.MIN_RATIO:
        return ""
    return f". Estimated to be {units.ratio(ratio)} {'faster' if after < before else 'slower'} on an {new.estimate.gpu}"


def _count_changes(old: Counts, new: Counts) -> list[str]:
    """Returns a phrase such as "4.5× fewer sectors" for each count that has changed."""
    changes = []
    for noun, before, after in (
        ("sectors", old.sectors, new.sectors),
        ("bank conflicts", old.bank_conflicts, new.bank_conflicts),
        ("instructions", old.instructions, new.instructions),
    ):
        low, high = sorted((before, after))
        if high > _MIN_COUNT_RATIO * low:
            amount = units.ratio(high / low) if low else units.count(high)
            changes.append(f"{amount} {'fewer' if after < before else 'more'} {noun}")
    return changes
