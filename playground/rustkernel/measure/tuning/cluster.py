"""Runs a sweep's trials on the workers of a Dask cluster."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from rustkernel import devices
from rustkernel.devices.remote.batch import Batch, Lost
from rustkernel.devices.remote.pool import ClusterUnavailable, WorkerPool
from rustkernel.devices.remote.worker import StoredArrays
from rustkernel.errors import Error, ToolchainError
from rustkernel.launch import arrays, wire
from rustkernel.launch.launch import Launch
from rustkernel.measure.expectation import Expectation
from rustkernel.measure.tuning import jobs, space, trial
from rustkernel.measure.tuning.runner import TrialRunner
from rustkernel.measure.tuning.trial import Trial
from rustkernel.runtime.configured import ConfiguredKernel


class ClusterRunner(TrialRunner):
    """Sends each trial to a worker as soon as it has been compiled."""

    def __init__(self, kernel: ConfiguredKernel, args: Sequence[Any], client: Any) -> None:
        self._kernel, self._args, self._name = kernel, args, kernel.signature.name
        self._used_workers: set[str | None] = set()
        # If neither the kernel nor this process's settings name a device, each worker follows its own settings.
        device_name = devices.requested_name(kernel.config.device)
        requested = devices.requested(device_name)
        if requested and requested.is_remote:
            device_name = requested = None
        try:
            self._pool = WorkerPool(client, self._name, device_name, kernel.compiled.kind)
        except ClusterUnavailable as reason:
            raise ToolchainError(
                f"{self._name} cannot be tuned on this cluster: {reason}. Add workers to it."
            ) from None
        super().__init__(uses_gpu=self._pool.device.gpu is not None, arch=self._pool.device.arch)
        if requested and requested.measures_speed and not self.device.measures_speed:
            raise ToolchainError(
                f'{self._name} is to run on the device "{requested.name}", but no worker has a GPU that it can use. '
                'Run `rustkernel doctor` on one, or use the device "sim".'
            )

    def baseline_outputs(self) -> dict[str, Any]:
        def make_job(launch: Launch) -> Callable[..., Any]:
            return functools.partial(jobs.compute_outputs, self._encode(launch))

        build = Future[Launch]()
        build.set_result(self.prepare(space.apply(self._kernel, {}, self.arch), self._args))
        (finished,) = Batch(self._pool, [build], make_job).results()
        if isinstance(finished.result, Lost):
            raise ToolchainError(f"{self._name} as it stands gave no result: {finished.result.reason}. Pass `expect=`.")
        if isinstance(finished.result, Error):
            raise finished.result
        return dict(finished.result)

    def run_trials(self, builds: Sequence[Future[Launch]], expected: Expectation) -> Generator[tuple[int, Trial]]:
        self._pool.shared["expected"] = dataclasses.replace(expected, values=_to_host(expected.values))
        slowest_check = 0.0

        def make_job(launch: Launch) -> Callable[..., Trial]:
            return functools.partial(jobs.run_trial, self._encode(launch), slowest_check=slowest_check)

        with contextlib.closing(Batch(self._pool, builds, make_job).results()) as results:
            for position, worker, result in results:
                if isinstance(result, Lost):
                    yield position, Trial("lost", result.reason, worker=worker)
                elif isinstance(result, Error):
                    yield position, trial.from_error(result, self._name)
                elif isinstance(result, BaseException):
                    raise result
                else:
                    slowest_check = max(slowest_check, result.check_seconds)
                    self._used_workers.add(worker)
                    yield position, dataclasses.replace(result, device=self._pool.device.model, worker=worker)

    def title(self, launch: Launch) -> str:
        hardware = f"{self._pool.device.model} (isolated)" if self.device.measures_speed else "the simulator"
        count = len(self._used_workers)
        return f"{hardware}, by {count} Dask {'worker' if count == 1 else 'workers'}"

    def warnings(self) -> list[str]:
        sentences = []
        for reason, (first, *others) in self._pool.excluded.items():
            workers = f"{first} and {len(others)} more like it" if others else first
            sentences.append(f"Left out: the worker {workers}, which {reason}.")
        return sentences

    def close(self) -> None:
        self._pool.release()

    def _encode(self, launch: Launch) -> wire.WireLaunch:
        """Refers to the caller's arrays by their positions in the call, so that each worker is sent them only once."""
        positions = {buffer: _position_of(buffer.source, self._args) for buffer in launch.buffers}
        if "stored" not in self._pool.shared:
            passed = {position: buffer.array for buffer, position in positions.items() if position is not None}
            self._pool.shared["stored"] = StoredArrays({key: arrays.to_host(array) for key, array in passed.items()})
        stored = self._pool.shared["stored"].by_key
        wire_arrays = [
            wire.by_reference(buffer, position) if position in stored else wire.by_value(buffer)
            for buffer, position in positions.items()
        ]
        # Any worker may get the job, so a new encoder makes each launch carry its own code.
        return wire.Encoder().encode(launch, wire_arrays, launch.config)


def _position_of(source: Any, args: Sequence[Any]) -> int | None:
    return next((position for position, argument in enumerate(args) if argument is source), None)


def _to_host(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {name: _to_host(value) for name, value in values.items()}
    return arrays.to_host(values)
