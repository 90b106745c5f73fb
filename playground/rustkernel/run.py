"""What a call of a kernel gives back."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from rustkernel import errors
from rustkernel.devices import Device, Outcome
from rustkernel.errors import Mismatch
from rustkernel.launch.launch import Launch
from rustkernel.measure import bench, check
from rustkernel.measure.bench import Timing
from rustkernel.measure.check import Verdict

MOST_PRINTED = 200_000

_is_timed = ContextVar("is_timed", default=False)


@dataclass(frozen=True)
class Report:
    """All that the panel shows."""

    headline: str
    verdict: Verdict | None
    facts: dict[str, str]
    outputs: dict[str, Any]
    code: dict[str, str]


class Run:
    """One launch of a kernel. It displays as a panel."""

    _verdict: Verdict | None = None
    _timing: Timing | None = None
    _before: Launch | None = None

    def __init__(self, launch: Launch, device: Device, outcome: Outcome | None = None) -> None:
        self._launch, self._device, self._outcome = launch, device, outcome

    @property
    def device(self) -> str:
        """Where it ran: "gpu", "isolated" or "sim"."""
        return self._device.NAME

    @property
    def printed(self) -> str:
        """What the kernel printed. A launch on a stream prints at `rk.synchronize()` instead."""
        return self._outcome.printed if self._outcome else ""

    @property
    def outputs(self) -> dict[str, Any]:
        """The arrays that the kernel may have written, by parameter name."""
        return {buffer.parameter.name: buffer.source for buffer in self._launch.written}

    def __repr__(self) -> str:
        return "\n".join([self._headline(), *([self._verdict.text] if self._verdict else [])])

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from rustkernel.views import panel

        return {"text/plain": repr(self), **panel.bundle(self._report())}

    def _judge(self, expect: Any, rtol: float | None = None, atol: float | None = None) -> None:
        name = self._launch.entry.signature.name
        self._verdict = check.judge(name, self.outputs, expect, rtol, atol)
        if not self._verdict.is_right:
            raise Mismatch(f"{name}: {self._verdict.text}")

    def _time(self) -> None:
        """Replaces the one launch's time by a steadier one, if `timed` kept the data that it started from."""
        if self._before:
            self._timing, self._before = bench.bench(self._before, self._device), None

    def _headline(self) -> str:
        entry, verb = self._launch.entry, "ran" if self._outcome else "was queued"
        return f"{entry.signature.name} {verb} on {self._device.title(self._launch)}, compiled by {entry.unit.artifact}"

    def _report(self) -> Report:
        launch, facts = self._launch, {}
        if self._outcome and self.device == "sim":
            facts["simulator time, not GPU speed"] = bench.duration(self._outcome.seconds)
        elif self._outcome:
            seconds = self._timing.median if self._timing else self._outcome.seconds
            how = f"median of {len(self._timing.samples)} cold launches" if self._timing else "this one launch"
            facts[f"{how}, by CUDA events"] = bench.duration(seconds)
            facts["counting each array once"] = bench.bandwidth(bench.traffic(launch), seconds)
        if registers := self._device.registers(launch):
            facts["registers a thread"] = str(registers)
        artifact = launch.entry.unit.artifact
        if artifact.tile:
            facts["tile blocks"] = _sides(launch.grid)
        else:
            facts["blocks"], facts["threads a block"] = _sides(launch.grid), _sides(launch.block)
        if shared := launch.shared_bytes + launch.entry.signature.shared_bytes:
            facts["bytes of shared memory"] = f"{shared:,}"
        outputs = {buffer.parameter.name: buffer.view for buffer in launch.written} if self._outcome else {}
        code = ({"Tile IR": artifact.tile.text} if artifact.tile else {}) | {"PTX": artifact.ptx}
        return Report(self._headline(), self._verdict, facts, outputs, code)


def execute(launch: Launch, device: Device) -> Run:
    """Runs a launch to its end, shows what it printed, and raises what went wrong."""
    before = launch.copy() if _is_timed.get() and device.NAME != "sim" else None
    outcome = device.run(launch)
    if (excess := len(outcome.printed) - MOST_PRINTED) > 0:
        printed = f"{outcome.printed[:MOST_PRINTED]}\n… and {excess:,} more characters, which are not shown.\n"
        outcome = dataclasses.replace(outcome, printed=printed)
    if outcome.printed:
        sys.stdout.write(outcome.printed)
    for found in outcome.warnings:
        errors.warn(f"{launch.entry.signature.name}: {type(found).__name__}: {found}")
    if outcome.fault:
        raise outcome.fault
    run = Run(launch, device, outcome)
    run._before = before
    return run


@contextlib.contextmanager
def timed() -> Iterator[None]:
    """Each run made inside keeps a copy of the data that it starts from."""
    token = _is_timed.set(True)
    try:
        yield
    finally:
        _is_timed.reset(token)


def _sides(sides: tuple[int, ...]) -> str:
    rank = max((axis + 1 for axis, side in enumerate(sides) if side != 1), default=1)
    return " × ".join(f"{side:,}" for side in sides[:rank])
