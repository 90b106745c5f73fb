"""Compiles and tries a kernel in every configuration of a space."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rustkernel import devices, progress
from rustkernel.devices.remote.client import require_usable
from rustkernel.errors import ArgumentError, Error, Interrupted, KernelFault, warn
from rustkernel.launch.launch import Launch
from rustkernel.measure import history, verdicts
from rustkernel.measure.expectation import Expectation
from rustkernel.measure.tuning import space
from rustkernel.measure.tuning.runner import LocalRunner, TrialRunner
from rustkernel.measure.tuning.sweep import Sweep, make_sweep
from rustkernel.measure.tuning.trial import Trial
from rustkernel.runtime import coverage
from rustkernel.runtime.configured import ConfiguredKernel
from rustkernel.toolchain import process

_NO_EXPECTATION = "With no `expect`, a configuration counts as right if it agrees with the kernel as it stands."


def tune(
    kernel: ConfiguredKernel,
    args: Sequence[Any],
    search_space: Any,
    expect: Any,
    make_expectation: Callable[[Any], Expectation],
    client: Any,
    wrap: Callable[[ConfiguredKernel], Any],
) -> Sweep:
    """Implements `Kernel.tune`.

    `make_expectation` adds the caller's tolerances to expected values, and `wrap` makes a public `Kernel`.
    """
    name = kernel.signature.name
    with Interrupted.during(f"tuning {name}"):
        configurations = space.configurations(kernel, search_space)
        with contextlib.closing(_choose_runner(kernel, args, client)) as runner:
            search = _Search(kernel, args, configurations, runner)
            if expect is None:
                expect = _baseline_outputs(kernel, runner)
                search.caveats += [_NO_EXPECTATION, *_known_failures(kernel, args)]
            search.run(make_expectation(expect))
            notes = search.warnings()
            sweep = make_sweep(
                search.trials,
                lambda position: wrap(search.kernels[position]),
                search.headline(),
                len(configurations),
                notes,
                search.caveats,
            )
    if notes:
        warn(f"{name}: {' '.join(notes)}")
    return sweep


class _Search:
    """One sweep in progress. Its kernels and trials are keyed by their configurations' positions."""

    def __init__(
        self, kernel: ConfiguredKernel, args: Sequence[Any], configurations: list[dict[str, Any]], runner: TrialRunner
    ) -> None:
        self._kernel, self._args, self._configurations, self._runner = kernel, args, configurations, runner
        self._name = kernel.signature.name
        self._first_launch: Launch | None = None
        self.kernels: dict[int, ConfiguredKernel] = {}
        self.trials: dict[int, Trial] = {}
        self.caveats: list[str] = []

    def run(self, expected: Expectation) -> None:
        """Compiles on every core while the runner tries what is ready. An interrupt keeps the finished trials."""
        total = len(self._configurations)
        with (
            contextlib.suppress(KeyboardInterrupt),
            ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads,
            process.CancelScope() as cancel_scope,
            progress.bar(f"Tuning {self._name}", total=total, unit=" configurations", leave=False) as bar,
        ):
            builds = [threads.submit(self._build, position, cancel_scope) for position in range(total)]
            self._first_launch = next((build.result() for build in builds if not build.exception()), None)
            if self._first_launch:
                self._check_expectation(expected, self._first_launch)
            with contextlib.closing(self._runner.run_trials(builds, expected)) as results:
                for position, trial in results:
                    self.trials[position] = dataclasses.replace(trial, settings=self._configurations[position])
                    bar.update()

    def headline(self) -> str:
        if launch := self._first_launch:
            return f"{self._name} tuned on {self._runner.title(launch)}, compiled by {launch.artifact}"
        return f"{self._name} tuned on no device, compiled by {self._kernel.compiled.module.origin}"

    def warnings(self) -> list[str]:
        sentences = self._runner.warnings()
        if lost := [trial for trial in self.trials.values() if trial.status == "lost"]:
            sentences.append(f"The cluster gave no result for {len(lost)} of the configurations: {lost[0].reason}.")
        return sentences

    def _build(self, position: int, cancel_scope: process.CancelScope) -> Launch:
        with cancel_scope.joined():
            kernel = self.kernels[position] = space.apply(
                self._kernel, self._configurations[position], self._runner.arch
            )
            return self._runner.prepare(kernel.on(checks="raise"), self._args)

    def _check_expectation(self, expected: Expectation, launch: Launch) -> None:
        """Raises if `expect` does not fit the outputs' names and shapes, which is no configuration's fault."""
        outputs = {buffer.parameter.name: buffer.view for buffer in launch.written}
        if unchecked := verdicts.judge(self._name, outputs, expected.for_launch(launch)).unchecked:
            self.caveats.append(verdicts.describe_unchecked(unchecked))


def _choose_runner(kernel: ConfiguredKernel, args: Sequence[Any], client: Any) -> TrialRunner:
    if client is None and (client := devices.remote_client(kernel.config, kernel.signature.name)) is None:
        return LocalRunner(kernel, args)
    require_usable(client, kernel.signature.name)
    # This imports Dask, which is optional.
    from rustkernel.measure.tuning.cluster import ClusterRunner

    return ClusterRunner(kernel, args, client)


def _baseline_outputs(kernel: ConfiguredKernel, runner: TrialRunner) -> dict[str, Any]:
    """The declared outputs of the kernel with nothing varied, or all that it writes if it declares none.

    What a kernel writes through a `&[T]` may be scratch space whose contents differ between configurations.
    """
    try:
        outputs = runner.baseline_outputs()
    except (ArgumentError, KernelFault) as error:
        reason = str(error).partition("\n")[0]
        raise ArgumentError(f"tune needs `expect=`, since the kernel as it stands gives no result. {reason}") from None
    declared = {parameter.name for parameter in kernel.signature.parameters if coverage.is_declared_output(parameter)}
    return {name: array for name, array in outputs.items() if name in declared} or outputs


def _known_failures(kernel: ConfiguredKernel, args: Sequence[Any]) -> list[str]:
    """A caveat if the history records the kernel as wrong for these arguments."""
    if kernel.signature.name not in history.snapshot():
        return []
    # A sweep on a cluster may have arguments that cannot be launched here.
    with contextlib.suppress(Error):
        if failure := history.known_failure(kernel.prepare(args)):
            return [f"✗ The kernel as it stands is wrong. {failure}"]
    return []
