"""Tries a kernel in every configuration of a space, and keeps the best that is right."""

import contextlib
import dataclasses
import inspect
import itertools
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from rustkernel import devices, progress
from rustkernel.errors import ArgumentError, CompileError, Error, KernelFault, Mismatch, ToolchainError, Unsupported
from rustkernel.launch.launch import Launch
from rustkernel.measure import bench, counts, space, units
from rustkernel.measure.check import Expectation
from rustkernel.measure.counts import Counts
from rustkernel.run import audit
from rustkernel.toolchain import process

if TYPE_CHECKING:
    from rustkernel.kernel import Kernel

MOST_CONFIGURATIONS = 10_000
_FIRST_TIMEOUT = {"sim": 120.0, "isolated": 30.0}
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
    settings: dict[str, Any]
    status: str
    reason: str = ""
    timing: bench.Timing | None = None
    counts: Counts | None = None

    @property
    def cost(self) -> tuple[float, ...]:
        return self.counts.rank if self.counts else (self.timing.median,) if self.timing else (math.inf,)

    @property
    def figure(self) -> str:
        return str(self.counts) if self.counts else units.duration(self.timing.median) if self.timing else self.status


class Sweep:
    """It displays as a heat map and a table."""

    def __init__(self, trials: Sequence[Trial], kernel: "Kernel | None", headline: str, total: int) -> None:
        self._trials, self._headline, self._total = trials, headline, total
        self._winner = _winner(trials)
        self.best: dict[str, Any] | None = self._winner.settings if self._winner else None
        """The winning values, as they were given in `space`. None if no configuration was right."""
        self.kernel = kernel
        """The kernel with those values, ready to call."""

    @property
    def results(self) -> list[dict[str, Any]]:
        """A dict for each configuration: its values, `status`, `reason`, and `seconds` or the simulator's counts."""
        keys = ("sectors", "bank_conflicts", "instructions")
        return [
            one.settings
            | {"status": one.status, "reason": one.reason, "seconds": one.timing.median if one.timing else None}
            | {key: getattr(one.counts, key, None) for key in keys}
            for one in self._trials
        ]

    def __repr__(self) -> str:
        return "\n".join([self._headline, *self._findings()])

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from rustkernel.views import sweep

        return {"text/plain": repr(self), "text/html": sweep.draw(self)}

    def _findings(self) -> list[str]:
        statuses = [one.status for one in self._trials]
        tally = ", ".join(f"{status} ({statuses.count(status)})" for status in dict.fromkeys(statuses))
        cut = f"Interrupted after {len(statuses)} of " * (len(statuses) < self._total)
        lines = [f"{cut}{self._total} configuration{'s' * (self._total > 1)}: {tally or 'none done'}."]
        if self._winner:
            values = ", ".join(f"{name}={value}" for name, value in self._winner.settings.items())
            return [*lines, f"The best is {values}: {self._winner.figure}."]
        return [*lines, *[f"None is right. The first: {one.reason}" for one in self._trials[:1]]]


def tune(kernel: "Kernel", args: Sequence[Any], given: Any, expected: Expectation) -> Sweep:
    configurations, name = _configurations(kernel, given), kernel.signature.name
    is_simulated = devices.choose(kernel._options.device).NAME == "sim"
    # Any configuration may fault or never end.
    device, timeout = "sim" if is_simulated else "isolated", kernel._options.timeout
    trials, kernels, launches, slowest = list[Trial](), list["Kernel | None"](), list[Launch](), 0.0

    def build(settings: dict[str, Any]) -> tuple["Kernel", Launch]:
        with builders.enrolled():
            configured = space.apply(kernel, settings)
            return configured, configured.on(device, checks="raise")._prepare(args, {})

    def attempt(settings: dict[str, Any], built: "Future[tuple[Kernel, Launch]]") -> tuple[Trial, "Kernel | None"]:
        nonlocal slowest
        try:
            configured, launch = built.result()
            launches[:], start = [launch], time.perf_counter()
            launch.options = launch.options._replace(
                timeout=timeout or (5 + 50 * slowest if slowest else _FIRST_TIMEOUT[device])
            )
            audit(launch, expected)
            slowest = max(slowest, time.perf_counter() - start)
            launch.options = launch.options._replace(timeout=None)
            if is_simulated:
                return Trial(settings, "ok", counts=counts.take(launch)), configured
            return Trial(
                settings, "ok", timing=bench.bench(launch, devices.for_launch(launch), is_quick=True)
            ), configured
        except Error as error:
            status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
            return Trial(settings, status, str(error).partition("\n")[0].removeprefix(f"{name}: ")), None

    with (
        contextlib.suppress(KeyboardInterrupt),
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
        process.Crew() as builders,
        progress.bar(f"Tuning {name}", total=len(configurations), unit=" configurations", leave=False) as bar,
    ):
        for settings, built in [(one, pool.submit(build, one)) for one in configurations]:
            trial, configured = attempt(settings, built)
            trials, kernels = [*trials, trial], [*kernels, configured]
            bar.update()
    where = devices.for_launch(launches[0]).title(launches[0]) if launches else "no device"
    headline = f"{name} tuned on {where}, compiled by {kernel._family.library.base.artifact}"
    best = _winner(trials)
    return Sweep(
        trials,
        next((one for trial, one in zip(trials, kernels, strict=True) if trial is best), None),
        headline,
        len(configurations),
    )


def _winner(trials: Sequence[Trial]) -> Trial | None:
    return min((one for one in trials if one.status == "ok"), key=lambda one: one.cost, default=None)


def as_it_stands(kernel: "Kernel", args: Sequence[Any]) -> dict[str, Any]:
    try:
        return audit(kernel._prepare(args, {}), None)._views()
    except (ArgumentError, KernelFault) as error:
        why = str(error).partition("\n")[0]
        raise ArgumentError(f"tune needs `expect=`, since the kernel as it stands gives no result. {why}") from None


def _configurations(kernel: "Kernel", given: Any) -> list[dict[str, Any]]:
    """A function in place of a list gives its value from the others that it names."""
    name = kernel.signature.name
    if not isinstance(given, Mapping) or not given:
        raise ArgumentError(
            f'{name}: `space` is a dict of lists, such as {{"block": [128, 256]}}, but it got {given!r}.'
        )
    space.require_known(kernel, given, "space")
    derived = {key: one for key, one in given.items() if inspect.isfunction(one)}
    listed = {
        key: list(one) if isinstance(one, Iterable) and not isinstance(one, str) else []
        for key, one in given.items()
        if key not in derived
    }
    if empty := [key for key, values in listed.items() if not values]:
        raise ArgumentError(f"{name}: `space` needs a list of values for {empty[0]}, but it got {given[empty[0]]!r}.")
    if (count := math.prod(map(len, listed.values()))) > MOST_CONFIGURATIONS:
        raise ArgumentError(
            f"{name}: `space` has {count:,} configurations. Cut it to {MOST_CONFIGURATIONS:,} or fewer."
        )
    configurations = [dict(zip(listed, values, strict=True)) for values in itertools.product(*listed.values())]
    for key, function in derived.items():
        needs = list(inspect.signature(function).parameters)
        if unknown := [need for need in needs if need not in configurations[0]]:
            raise ArgumentError(f"{name}: the function for {key} takes `{unknown[0]}`, which `space` does not list.")
        for settings in configurations:
            settings[key] = function(*(settings[need] for need in needs))
    return configurations
