"""Checks and measures one configuration of a sweep. The same code runs in this process and on a cluster's worker."""

import dataclasses
import math
import sys
import time
from typing import Any

from rustkernel import devices
from rustkernel.errors import ArgumentError, CompileError, Error, KernelFault, Mismatch, ToolchainError, Unsupported
from rustkernel.launch.launch import Launch
from rustkernel.measure import bench, check, counts, noise, units
from rustkernel.measure.counts import Counts
from rustkernel.measure.estimation import estimate, result
from rustkernel.measure.estimation.result import Estimate
from rustkernel.measure.expectation import Expectation
from rustkernel.measure.timing import Timing

_FIRST_GPU_TIMEOUT_SECONDS = 30.0
_FIRST_SIMULATOR_TIMEOUT_SECONDS = 120.0
_STATUSES: dict[type[Error], str] = {
    Mismatch: "wrong",
    ArgumentError: "refused",
    CompileError: "does not build",
    ToolchainError: "does not build",
    KernelFault: "fault",
    Unsupported: "unsupported",
}


@dataclasses.dataclass(frozen=True)
class Trial:
    """The result of one configuration. A correct one has a timing from a GPU, or the simulator's figures."""

    status: str
    """One of "ok", "lost" and the statuses of errors above."""
    reason: str = ""
    """Why the status is not "ok"."""
    timing: Timing | None = None
    counts: Counts | None = None
    check_seconds: float = 0.0
    """How long the check of its result took."""
    device: str | None = None
    """The model of the GPU that ran it, or "sim"."""
    worker: str | None = None
    """The address of the Dask worker that ran it."""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The configuration's values, by their names in the space."""
    estimate: Estimate | None = None

    @property
    def is_ok(self) -> bool:
        """Whether the configuration gave the expected result."""
        return self.status == "ok"

    @property
    def cost(self) -> tuple[float, ...]:
        """The key by which trials are ranked. Lower is better."""
        if self.counts:
            # The counts decide between estimates that differ by too little to mean anything.
            return (float(f"{self.estimate.seconds:.3g}") if self.estimate else sys.float_info.max, *self.counts.rank)
        return (self.timing.median if self.timing else math.inf,)

    @property
    def figure(self) -> str:
        """The counts or the time as text, or else the status."""
        if self.counts:
            return f"{result.figure(self.estimate)}, {self.counts}" if self.estimate else str(self.counts)
        return units.duration(self.timing.median) if self.timing else self.status

    def ties(self, other: "Trial") -> bool:
        """Whether both trials are correct, and their figures do not tell them apart."""
        if self.timing and other.timing:
            return noise.is_tie(self.timing.samples, other.timing.samples)
        if self.counts and other.counts and self.counts.rank == other.counts.rank:
            return max(self.cost[0], other.cost[0]) / result.MIN_RATIO <= min(self.cost[0], other.cost[0])
        return False


def run(launch: Launch, expected: Expectation, slowest_check: float) -> Trial:
    """Checks a launch, and measures it if it is correct. `slowest_check` is the largest `check_seconds` so far."""
    try:
        start = time.perf_counter()
        check.check_launch(with_timeout(launch, slowest_check), expected, is_recorded=False)
        check_seconds = time.perf_counter() - start
        launch = dataclasses.replace(launch, config=launch.config._replace(timeout=None))
        device = devices.for_launch(launch)
        if device.measures_speed:
            return Trial("ok", timing=bench.quick_timing(launch, device), check_seconds=check_seconds)
        return Trial(
            "ok", counts=counts.collect(launch), estimate=estimate.attempt(launch), check_seconds=check_seconds
        )
    except Error as error:
        return from_error(error, launch.signature.name)


def from_error(error: Error, kernel_name: str) -> Trial:
    """The trial of a configuration that failed to build, to launch or to give the expected result."""
    status = next(status for error_type, status in _STATUSES.items() if isinstance(error, error_type))
    first_line = str(error).partition("\n")[0]
    return Trial(status, first_line.removeprefix(f"{kernel_name}: "))


def with_timeout(launch: Launch, slowest_check: float = 0.0) -> Launch:
    """Gives a launch a timeout unless it has one, since any configuration may loop for ever."""
    if launch.config.timeout:
        return launch
    if slowest_check:
        timeout = 5 + 50 * slowest_check
    elif devices.capabilities(str(launch.config.device)).measures_speed:
        timeout = _FIRST_GPU_TIMEOUT_SECONDS
    else:
        timeout = _FIRST_SIMULATOR_TIMEOUT_SECONDS
    return dataclasses.replace(launch, config=launch.config._replace(timeout=timeout))
