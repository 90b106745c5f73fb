"""A compiled kernel with a launch configuration and bound keywords: what a public `Kernel` stands for."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from rustkernel import devices
from rustkernel.devices.base import REMOTE, Device, FastLauncher
from rustkernel.devices.remote import client as clients
from rustkernel.errors import ArgumentError
from rustkernel.launch import geometry
from rustkernel.launch.launch import Launch, LaunchConfig
from rustkernel.model import architectures
from rustkernel.model.signature import Signature
from rustkernel.runtime.compiled import CompiledKernel
from rustkernel.runtime.execute import execute
from rustkernel.runtime.run import Execution, Run, make_run

_UNLIMITED_SECONDS = 1e6
"""A timeout of this length or more means no timeout."""


class ConfiguredKernel:
    """The state behind a public `Kernel`. `shaped`, `on` and `bind` return new objects, and never change this one."""

    def __init__(self, compiled: CompiledKernel, config: LaunchConfig, bound: Mapping[str, Any]) -> None:
        self.compiled, self.config, self.bound = compiled, config, bound
        self.try_fast_launch: Callable[[Sequence[Any]], bool] = _decline
        """Queues a call whose arguments are like an earlier call's, and returns whether it did."""
        # Only a launch on a stream is so quick that choosing its device at each call would show.
        self._stream_device = None if config.stream is None else devices.for_stream(config.device, compiled.kind)
        self._fast_launcher: FastLauncher | None = None
        self._has_launched = False

    @property
    def signature(self) -> Signature:
        return self.compiled.signature

    def shaped(self, shape: Any) -> "ConfiguredKernel":
        """Implements `k[…]`."""
        return ConfiguredKernel(self.compiled, self.compiled.with_shape(self.config, shape), self.bound)

    def on(
        self,
        device: Any = None,
        *,
        stream: Any = None,
        shared_bytes: int | None = None,
        timeout: float | None = None,
        hints: Mapping[str, int] | None = None,
        checks: str | None = None,
        specialize: bool | None = None,
    ) -> "ConfiguredKernel":
        """Implements `k.on(…)`."""
        name, old = self.signature.name, self.config
        client = old.client if device is None else None
        if clients.is_client(device):
            clients.require_usable(device, name)
            device, client = REMOTE.name, device
        devices.check_name(device)
        if shared_bytes is not None and not geometry.is_count(shared_bytes):
            raise ArgumentError(
                f"{name}: `shared_bytes` is a count of bytes, but it got {shared_bytes!r}. Pass an int."
            )
        if stream is not None and not devices.may_have_streams(device or old.device):
            raise ArgumentError(
                f'{name}: the device "{device or old.device}" has no streams. Leave `stream` out, or use "gpu".'
            )
        if timeout is not None and not _is_positive_number(timeout):
            raise ArgumentError(f"{name}: `timeout` is a number of seconds above 0, but it got {timeout!r}. Try 10.")
        if checks not in (None, "raise", "warn"):
            raise ArgumentError(f'{name}: `checks` cannot be {checks!r}. Use "raise" or "warn".')
        if not isinstance(specialize, bool | np.bool | None):
            raise ArgumentError(f"{name}: `specialize` cannot be {specialize!r}. Use True or False.")
        config = self.compiled.with_resources(old, shared_bytes, hints)
        if stream is not None:
            stream = devices.check_stream(stream)
        elif devices.may_have_streams(device):
            stream = old.stream
        if timeout is None:
            timeout = old.timeout
        elif timeout < _UNLIMITED_SECONDS:
            timeout = float(timeout)
        else:
            timeout = None
        if timeout and stream is not None:
            raise ArgumentError(f"{name}: a launch on a stream does not wait, so it can have no `timeout`. Drop one.")
        config = config._replace(
            device=device or old.device,
            client=client,
            stream=stream,
            timeout=timeout,
            checks=checks or old.checks,
            specialize=old.specialize if specialize is None else bool(specialize),
        )
        return ConfiguredKernel(self.compiled, config, self.bound)

    def bind(self, keywords: Mapping[str, Any]) -> "ConfiguredKernel":
        """Implements `k.bind(…)`."""
        signature = self.signature
        if unknown := [name for name in keywords if name not in signature.keywords]:
            known = f"It has {', '.join(signature.keywords)}." if signature.keywords else "Pass arguments in the call."
            raise ArgumentError(f"{signature.name} has no generic or constant `{unknown[0]}`. {known}")
        return ConfiguredKernel(self.compiled, self.config, {**self.bound, **keywords})

    def prepare(self, args: Sequence[Any], keywords: Mapping[str, Any] = {}) -> Launch:
        """Checks a call's arguments, compiles any code that they need, and returns the launch."""
        compiled, config = self.target()
        if self.bound:
            keywords = {**self.bound, **keywords}
        binder = compiled.binder or compiled.choose_binder(args, keywords, config)
        return binder.bind(args, keywords, config)

    def target(self) -> tuple[CompiledKernel, LaunchConfig]:
        """The kernel and the configuration that a launch uses. For a remote GPU, both are made for that GPU."""
        compiled, config = self.compiled, self.config
        if compiled.stale_reason:
            compiled.require_current()
        remote = devices.remote(config, compiled.kind, compiled.signature.name)
        if remote and remote.arch:
            return compiled.retargeted(remote.arch), config._replace(capability=architectures.number(remote.arch))
        return compiled, config

    def call(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Run:
        """Checks a call and launches it. The call waits for the kernel unless it has a stream."""
        launch, device = self.prepare(args, keywords), self._stream_device
        if device is None:
            return execute(launch)
        device.enqueue(launch, self.config.stream)
        # A kernel that is made for one call, as in `k.on(stream=s)(…)`, would not repay the cost of learning.
        if self._has_launched and not keywords:
            launcher = device.learn_fast_launch(self._fast_launcher, launch, args)
            if launcher is not None:
                self._fast_launcher, self.try_fast_launch = launcher, launcher.try_launch
        self._has_launched = True
        return make_run(Execution(launch, device))

    def queued_execution(self, args: Sequence[Any]) -> Execution:
        """Rebuilds the execution of a call that `try_fast_launch` has queued."""
        assert self._stream_device
        return Execution(self.prepare(args), self._stream_device)

    def choose_device(self) -> Device:
        """The device that the configuration selects, as far as that can be told without a call's arguments."""
        config, kind = self.config, self.compiled.kind
        return devices.remote(config, kind, self.signature.name) or devices.choose(config.device, kind)


def _is_positive_number(value: Any) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    return is_number and bool(value > 0)


def _decline(args: Sequence[Any]) -> bool:
    """Stands in for `try_fast_launch` until a fast launch has been learned."""
    return False
