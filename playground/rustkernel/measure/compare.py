"""Compares several implementations of one computation by their error, memory, time and energy."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rustkernel import devices
from rustkernel.devices.base import GPU, REMOTE, SIMULATOR
from rustkernel.errors import ArgumentError, Interrupted
from rustkernel.launch import arrays
from rustkernel.measure import agreement, costs, counts, units
from rustkernel.measure.agreement import Result

# Released pickles look for `Comparison` and `Row` in this module.
from rustkernel.measure.comparison import REFERENCE_NAME, Comparison, Report, Row, make_comparison
from rustkernel.measure.costs import Contender
from rustkernel.measure.estimation import estimate
from rustkernel.measure.estimation.result import Estimate, label
from rustkernel.runtime.execute import watching
from rustkernel.runtime.run import Execution

_METERED_HOST_LIBRARIES = ("builtins", "numpy", "rustkernel")
_METERED_GPU_LIBRARIES = ("cupy", "torch")


def compare(callables: Mapping[str, Callable[[], Any]], reference: Any = None) -> Comparison:
    """Checks and measures several callables, by running each of them many times in turn.

    Each callable takes no arguments, and returns an array, a tuple or dict of arrays, or a kernel's `Run`.

    Errors are measured against `reference`, which is an array or another such callable. With no reference they are
    measured against the first callable's result. If the results differ, one that ran no Rust kernel is trusted first.
    """
    if not isinstance(callables, Mapping) or not callables or not all(map(callable, callables.values())):
        raise ArgumentError('compare takes a dict of functions by name, as in {"rust": lambda: k(x, out), "cupy": f}.')
    with Interrupted.during("comparing"):
        report, contenders = _check_results(callables, reference)
        with watching(queues=True):
            ranked_by = costs.measure_times(contenders)
            energy_notes = costs.measure_memory_and_energy(contenders)
        devices.synchronize()
    return make_comparison(dataclasses.replace(report, ranked_by=ranked_by, notes=[*report.notes, *energy_notes]))


def _check_results(callables: Mapping[str, Callable[[], Any]], reference: Any) -> tuple[Report, list[Contender]]:
    """Returns a report that has each callable's errors, and the callables that can be timed.

    The copies of the results are freed on return, before any timing starts.
    """
    reference_result = _reference_result(reference)
    results = [agreement.first_call(str(name), function) for name, function in callables.items()]
    baseline, findings = agreement.judge(results, reference_result)
    rows, contenders, labels = [], [], set[str]()
    for result, finding in zip(results, findings, strict=True):
        if simulated := [execution for execution in result.executions if not execution.device.measures_speed]:
            estimates = [estimate.attempt(execution.start or execution.launch) for execution in simulated]
            row = _simulated_row(result.name, simulated, estimates)
            labels |= {f"Times marked {units.ROUGHLY} are {label(each)}." for each in estimates if each}
        else:
            contenders.append(_contender(result))
            row = contenders[-1].row
        row.matches = finding.matches
        row.abs_error, row.rel_error, row.ulp_error = finding.errors
        if finding.why_no_errors:
            row.absent["error"] = finding.why_no_errors
        rows.append(row)
    caveats = [finding.caveat for finding in findings if finding.caveat]
    notes = [f"Errors are against {baseline.name}.", *_remote_notes(results), *labels]
    return Report(rows, notes=notes, baseline=baseline.name, caveats=caveats), contenders


def _remote_notes(results: Sequence[Result]) -> list[str]:
    """Names each remote device that the callables used."""
    launches = {execution.device: execution.launch for result in results for execution in result.executions}
    return [
        f"Remote launches ran on {device.title(launch)}."
        + (" Their latency includes the network, and their GPU time does not." if device.measures_speed else "")
        for device, launch in launches.items()
        if device.is_remote
    ]


def _reference_result(reference: Any) -> Result | None:
    if reference is None:
        return None
    if callable(reference):
        return agreement.first_call(REFERENCE_NAME, reference)
    # Only the copy of the array is used, since a callable may overwrite the original.
    return dataclasses.replace(agreement.first_call(REFERENCE_NAME, lambda: reference), live_arrays=[])


def _simulated_row(name: str, executions: Sequence[Execution], estimates: Sequence[Estimate | None]) -> Row:
    """Makes the row of a callable that ran on the simulator, whose counts and estimates stand in for measurements."""
    launch_counts = [counts.collect(execution.start or execution.launch) for execution in executions]
    return Row(
        name,
        SIMULATOR.name,
        sectors=sum(counted.sectors for counted in launch_counts),
        bank_conflicts=sum(counted.bank_conflicts for counted in launch_counts),
        absent=dict.fromkeys(("memory", "time", "energy"), "a simulator's figure would say nothing of a GPU's"),
        estimate=sum(each.seconds for each in estimates if each) if all(estimates) else None,
    )


def _contender(result: Result) -> Contender:
    """Finds where a callable does its work, and notes in a new row what cannot be measured there."""
    if result.executions and all(execution.device.is_remote for execution in result.executions):
        row = Row(result.name, REMOTE.name, absent=dict.fromkeys(("memory", "energy"), "it runs on a Dask worker"))
        return Contender(result.function, row, False, gpu_times=costs.remote_gpu_times(result.executions, row))
    has_gpu_output = any(arrays.library(output) is not np for output in result.outputs.values())
    uses_gpu = bool(result.executions) or has_gpu_output
    row = Row(result.name, GPU.name if uses_gpu else "cpu")
    if not uses_gpu:
        row.absent |= dict.fromkeys(("GPU time", "energy"), "its result is not on a GPU")
    library = type(result.value).__module__.partition(".")[0]
    if library not in _METERED_HOST_LIBRARIES and not (uses_gpu and library in _METERED_GPU_LIBRARIES):
        row.absent["memory"] = f"{library} does not report its allocations"
    return Contender(result.function, row, uses_gpu)
