"""Tracks the usable workers of a Dask cluster, and starts jobs on them."""

import collections
import contextlib
import dataclasses
import functools
import logging
import pickle
import platform
import random
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import dask.config
import dask.utils

from rustkernel.devices.base import SIMULATOR
from rustkernel.devices.lock import DeviceLock
from rustkernel.devices.remote.worker import available_devices, fingerprint
from rustkernel.errors import ToolchainError
from rustkernel.launch.kinds import KernelKind

POLL_SECONDS = 0.25
SCHEDULER_TIMEOUT_SECONDS = 60
_DEFAULT_NO_WORKERS_TIMEOUT = 30

_Survey = Mapping[str, list[DeviceLock] | str]
"""By each worker's address: its devices, or what is wrong with it, worded to follow the address."""


@dataclasses.dataclass(eq=False)
class Worker:
    """A worker that can take jobs, and the device that it has been assigned."""

    address: str
    device: DeviceLock
    shared_futures: dict[str, Any] = dataclasses.field(default_factory=dict)
    """A Dask future for each of the pool's shared values that this worker has been sent."""


class ClusterUnavailable(Exception):
    """Nothing more can run on the cluster. The message says why, as a clause."""


class WorkerPool:
    """The workers that have the cluster's commonest model of GPU, or all its workers if none has a GPU.

    Workers may join and leave at any time.
    """

    def __init__(self, client: Any, kernel_name: str, device_name: str | None, kind: KernelKind) -> None:
        self._client, self._kernel_name = client, kernel_name
        self._available_devices = functools.partial(available_devices, device_name, kind)
        self._fingerprint = fingerprint()
        self._next_refresh = 0.0
        self._workers: dict[str, Worker | None] = {}
        """By address, the least recently used first. An excluded worker's value is None."""
        self.shared: dict[str, Any] = {}
        """Keyword arguments for every job. Each is sent to each worker once."""
        self.excluded: dict[str, list[str]] = collections.defaultdict(list)
        """The addresses of the workers that get no jobs, by the reason."""
        setting = dask.config.get("distributed.scheduler.no-workers-timeout", None)
        self.no_workers_timeout: float = dask.utils.parse_timedelta(setting or _DEFAULT_NO_WORKERS_TIMEOUT)
        survey = self._wait_for_workers()
        _require_same_version(kernel_name, survey)
        self.device = _commonest_device(survey)
        """One of the pool's devices. All the others are of the same model."""
        self._admit(survey)

    def refresh(self) -> None:
        """Drops the workers that have left and admits the new ones, at most once per polling interval."""
        if time.monotonic() < self._next_refresh:
            return
        addresses = self._addresses()
        self._next_refresh = time.monotonic() + POLL_SECONDS
        self._workers = {address: worker for address, worker in self._workers.items() if address in addresses}
        self._admit(self._survey([address for address in addresses if address not in self._workers]))

    def __contains__(self, worker: Worker) -> bool:
        return self._workers.get(worker.address) is worker

    def forget(self, worker: Worker) -> None:
        """Drops a worker. If its address is still there at the next refresh, that counts as a new worker."""
        if worker in self:
            del self._workers[worker.address]

    def find_idle(self, busy: Iterable[Worker]) -> Worker | None:
        """The least recently used worker whose device no busy worker is using."""
        in_use = {worker.device.identity for worker in busy}
        return next((worker for worker in self._usable() if worker.device.identity not in in_use), None)

    def choose(self) -> Worker:
        """One worker, for a client that needs only one. The choice is random, to spread clients over the GPUs."""
        return random.SystemRandom().choice(self._usable())

    def submit(self, worker: Worker, job: Callable[..., Any]) -> Any:
        """Starts `job(device=…, **shared)` on a worker, and returns a Dask future of its pickled result.

        If the shared values cannot be sent, the worker is excluded and the result is None.
        """
        pickled_job, addresses = pickle.dumps(functools.partial(job, device=worker.device)), [worker.address]
        # Adding the worker again below moves it to the back of the order.
        del self._workers[worker.address]
        try:
            for name in self.shared.keys() - worker.shared_futures.keys():
                futures = self._client.scatter(
                    [self.shared[name]], addresses, hash=False, timeout=self.no_workers_timeout
                )
                worker.shared_futures[name] = futures[0]
            key = f"rustkernel-{self._kernel_name}-{uuid.uuid4().hex}"
            future = self._client.submit(
                _make_job_runner(), pickled_job, **worker.shared_futures, key=key, workers=addresses
            )
        except Exception as error:
            self._exclude(worker.address, f"could not be sent the arrays ({summarise(error)})")
            return None
        self._workers[worker.address] = worker
        return future

    def request_scale_up(self) -> Any:
        """Submits a trivial task, since an adaptive cluster starts a worker only for a task that any worker may run.

        The request lasts as long as the caller keeps the returned future.
        """
        with contextlib.suppress(Exception):
            return self._client.submit(int, pure=False)

    def cancel(self, futures: Sequence[Any]) -> None:
        """Cancels Dask futures, if the scheduler can still be reached."""
        if futures and self._client.status == "running":
            with contextlib.suppress(Exception):
                self._client.cancel(futures)

    def release(self) -> None:
        """Frees the shared values on every worker."""
        self.cancel([future for worker in self._usable() for future in worker.shared_futures.values()])

    def _usable(self) -> list[Worker]:
        return [worker for worker in self._workers.values() if worker]

    def _addresses(self) -> list[str]:
        try:
            if self._client.status == "running":
                return sorted(self._client.nthreads(callback_timeout=SCHEDULER_TIMEOUT_SECONDS))
        except Exception as error:
            raise ClusterUnavailable(f"the scheduler does not answer ({summarise(error)})") from None
        raise ClusterUnavailable("the client is closed, or has lost its scheduler")

    def _wait_for_workers(self) -> _Survey:
        deadline, scale_up_request = time.monotonic() + self.no_workers_timeout, None
        while not (survey := self._survey(self._addresses())):
            if time.monotonic() > deadline:
                raise ClusterUnavailable(f"it has had no worker for {self.no_workers_timeout:g} s")
            scale_up_request = scale_up_request or self.request_scale_up()
            time.sleep(POLL_SECONDS)
        return survey

    def _survey(self, addresses: list[str]) -> _Survey:
        """Asks workers for their versions and devices. A worker that has just died is left out."""
        survey: dict[str, list[DeviceLock] | str] = {}
        # The other questions are sent as bytecode, which would crash another version of Python.
        ours = platform.python_version_tuple()
        for address, theirs in self._run(addresses, platform.python_version_tuple).items():
            if not isinstance(theirs, Exception) and tuple(theirs[:2]) != ours[:2]:
                survey[address] = f"has Python {'.'.join(theirs)}, and this process has {'.'.join(ours)}"
        for address, answer in self._ask([each for each in addresses if each not in survey], fingerprint).items():
            if "No module named 'rustkernel'" in str(answer):
                survey[address] = "has no rustkernel"
            elif isinstance(answer, Exception):
                survey[address] = f"has another version of rustkernel, or a broken one ({summarise(answer)})"
            elif answer != self._fingerprint:
                survey[address] = f"has another version of rustkernel ({answer}, and this is {self._fingerprint})"
        matching = [address for address in addresses if address not in survey]
        for address, answer in self._ask(matching, self._available_devices).items():
            is_failure = isinstance(answer, Exception)
            survey[address] = f"cannot find its device ({summarise(answer)})" if is_failure else answer
        return survey

    def _ask(self, addresses: list[str], question: Callable[[], Any]) -> dict[str, Any]:
        """Calls a function on each reachable worker, and returns its result or its exception by address."""
        answers = self._run(addresses, _make_job_runner(), pickle.dumps(question))
        return {
            address: answer if isinstance(answer, Exception) else pickle.loads(answer)
            for address, answer in answers.items()
        }

    def _run(self, addresses: list[str], function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        if not addresses:
            return {}
        try:
            answers = self._client.run(function, *args, workers=addresses, on_error="return")
        except Exception as error:
            raise ClusterUnavailable(f"the scheduler does not answer ({summarise(error)})") from None
        return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}

    def _admit(self, survey: _Survey) -> None:
        for address, offered in survey.items():
            if isinstance(offered, str):
                self._exclude(address, offered)
            elif matching := [device for device in offered if device.model == self.device.model]:
                # Workers that see several GPUs are spread evenly over them.
                users = collections.Counter(worker.device.identity for worker in self._usable())
                self._workers[address] = Worker(address, min(matching, key=lambda device: users[device.identity]))
            else:
                model = "simulator" if offered[0].model == SIMULATOR.name else offered[0].model
                self._exclude(address, f"uses the {model}, whose figures cannot be ranked with these")

    def _exclude(self, address: str, reason: str) -> None:
        self._workers[address] = None
        self.excluded[reason].append(address)


def summarise(error: BaseException) -> str:
    """An exception on one short line. A worker's exception comes as a RuntimeError that names the real type already."""
    message = " ".join(str(error).split())[:200]
    return message if type(error) is RuntimeError else f"{type(error).__name__}: {message}"


def _require_same_version(kernel_name: str, survey: _Survey) -> None:
    if problems := [f"{address} {problem}" for address, problem in survey.items() if isinstance(problem, str)]:
        raise ToolchainError(
            f"{kernel_name}: {len(problems)} of {len(survey)} workers cannot take part. {problems[0]}. "
            "Install the same rustkernel and Python on every worker as here, and restart them. They need no Rust."
        )


def _commonest_device(survey: _Survey) -> DeviceLock:
    """A device of the model that the cluster has most of. Any GPU comes before the simulators."""
    offered = {device for devices in survey.values() if not isinstance(devices, str) for device in devices}
    # Workers that share a GPU may know it by different numbers, so GPUs are counted by identity.
    counts = collections.Counter({device.identity: device.model for device in offered}.values())
    return max(offered, key=lambda device: (device.gpu is not None, counts[device.model], device.model))


def _make_job_runner() -> Callable[..., bytes]:
    """Returns the function that a worker calls to run a pickled job.

    Dask sends a nested function by value. So the scheduler needs no rustkernel, and a worker can report having none.
    """

    def run_job(pickled_job: bytes, **shared: Any) -> bytes:
        try:
            return pickle.dumps(pickle.loads(pickled_job)(**shared))
        except Exception as error:
            # Dask never answers for a task whose exception it cannot pickle.
            logging.getLogger("distributed.worker").exception("A rustkernel job failed")
            return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))

    return run_job
