"""Tries a kernel in every configuration of a space, and keeps the best that is right."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol

from rustkernel import devices, progress
from rustkernel.devices import seats
from rustkernel.errors import ArgumentError, Error, KernelFault, warn
from rustkernel.launch.launch import Launch
from rustkernel.measure import check, space, trial
from rustkernel.measure.check import Expectation
from rustkernel.measure.cluster import Cluster
from rustkernel.measure.trial import Trial
from rustkernel.run import audit
from rustkernel.toolchain import process

if TYPE_CHECKING:
    from rustkernel.kernel import Kernel


class Sweep:
    """It displays as a heat map and a table."""

    def __init__(
        self, trials: Mapping[int, Trial], kernels: Mapping[int, "Kernel"], headline: str, total: int, notes: list[str]
    ) -> None:
        order = sorted(trials)
        self._trials, self._headline, self._total, self._notes = [trials[at] for at in order], headline, total, notes
        best = min((at for at in order if trials[at].status == "ok"), key=lambda at: trials[at].cost, default=None)
        self._winner = None if best is None else trials[best]
        self.best: dict[str, Any] | None = self._winner.settings if self._winner else None
        """The winning values, as they were given in `space`. None if no configuration was right."""
        self.kernel = None if best is None else kernels[best]
        """The kernel with those values, ready to call."""

    @property
    def results(self) -> list[dict[str, Any]]:
        """A dict for each configuration: its values, `status`, `reason`, `seconds` or counts, `device` and `worker`."""
        keys = ("sectors", "bank_conflicts", "instructions")
        return [
            one.settings
            | {"status": one.status, "reason": one.reason, "seconds": one.timing.median if one.timing else None}
            | {key: getattr(one.counts, key, None) for key in keys}
            | {"device": one.device, "worker": one.worker}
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
        lines = [f"{cut}{self._total} configuration{'s' * (self._total > 1)}: {tally or 'none done'}.", *self._notes]
        if self._winner:
            values = ", ".join(f"{name}={value}" for name, value in self._winner.settings.items())
            return [*lines, f"The best is {values}: {self._winner.figure}."]
        return [*lines, *[f"None is right. The first: {one.reason}" for one in self._trials[:1]]]


class Venue(Protocol):
    """Where a sweep's launches run. They are always built in this process."""

    device: str
    """ "sim", or else "isolated", since any configuration may fault or never end."""
    arch: str | None
    """What to build for, if not what the kernel was."""

    def as_it_stands(self) -> dict[str, Any]:
        """The outputs of the kernel with nothing varied."""

    def trials(self, builds: Sequence[Future[Launch]], expected: Expectation) -> Generator[tuple[int, Trial]]:
        """One for each build, with its position, in any order."""

    def title(self, launch: Launch) -> str: ...

    def notes(self) -> list[str]:
        """What the user must be told."""

    def close(self) -> None: ...


class Here:
    """This process as a `Venue`."""

    def __init__(self, kernel: "Kernel", args: Sequence[Any]) -> None:
        self._kernel, self._args = kernel, args
        self.device = "sim" if devices.choose(kernel._options.device).NAME == "sim" else "isolated"
        self.arch: str | None = None

    def as_it_stands(self) -> dict[str, Any]:
        return audit(self._kernel._prepare(self._args, {}), None)._views()

    def trials(self, builds: Sequence[Future[Launch]], expected: Expectation) -> Generator[tuple[int, Trial]]:
        slowest = 0.0
        for at, build in enumerate(builds):
            try:
                launch = build.result()
            except Error as error:
                yield at, trial.failed(error, self._kernel.signature.name)
                continue
            seat = seats.simulator() if self.device == "sim" else seats.gpu(launch.gpu)
            with seat.taken():
                done = trial.attempt(launch, expected, slowest)
            slowest = max(slowest, done.check_seconds)
            yield at, dataclasses.replace(done, device=seat.model)

    def title(self, launch: Launch) -> str:
        return devices.for_launch(launch).title(launch)

    def notes(self) -> list[str]:
        return []

    def close(self) -> None:
        pass


def tune(
    kernel: "Kernel", args: Sequence[Any], given: Any, expect: Any, judged: Callable[[Any], Expectation], client: Any
) -> Sweep:
    """`judged` gives expected values their tolerances."""
    configurations = space.configurations(kernel, given)
    venue: Venue = Here(kernel, args) if client is None else Cluster(kernel, args, client)
    with contextlib.closing(venue):
        sweep = _sweep(kernel, args, configurations, judged(_as_it_stands(venue) if expect is None else expect), venue)
    if sweep._notes:
        warn(f"{kernel.signature.name}: {' '.join(sweep._notes)}")
    return sweep


def _sweep(
    kernel: "Kernel", args: Sequence[Any], configurations: list[dict[str, Any]], expected: Expectation, venue: Venue
) -> Sweep:
    name, trials, kernels, first = kernel.signature.name, dict[int, Trial](), dict[int, "Kernel"](), None

    def build(at: int) -> Launch:
        with builders.enrolled():
            kernels[at] = space.apply(kernel, configurations[at], venue.arch)
            return kernels[at].on(venue.device, checks="raise")._prepare(args, {})

    with (
        contextlib.suppress(KeyboardInterrupt),
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
        process.Crew() as builders,
        progress.bar(f"Tuning {name}", total=len(configurations), unit=" configurations", leave=False) as bar,
    ):
        builds = [pool.submit(build, at) for at in range(len(configurations))]
        if first := next((one.result() for one in builds if not one.exception()), None):
            # Whatever the outputs hold, this raises if `expect` does not fit them, which is no configuration's fault.
            check.judge(name, {one.parameter.name: one.view for one in first.written}, expected)
        with contextlib.closing(venue.trials(builds, expected)) as results:
            for at, done in results:
                trials[at] = dataclasses.replace(done, settings=configurations[at])
                bar.update()
    artifact = (first.entry.unit if first else kernel._family.library.base).artifact
    headline = f"{name} tuned on {venue.title(first) if first else 'no device'}, compiled by {artifact}"
    lost = [one.reason for one in trials.values() if one.status == "lost"]
    notes = [f"The cluster gave no result for {len(lost)} of the configurations: {reason}." for reason in lost[:1]]
    return Sweep(trials, kernels, headline, len(configurations), [*venue.notes(), *notes])


def _as_it_stands(venue: Venue) -> dict[str, Any]:
    try:
        return venue.as_it_stands()
    except (ArgumentError, KernelFault) as error:
        why = str(error).partition("\n")[0]
        raise ArgumentError(f"tune needs `expect=`, since the kernel as it stands gives no result. {why}") from None
