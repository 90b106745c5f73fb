"""How long a launch takes."""

import statistics
from dataclasses import dataclass

from rustkernel.devices import Device
from rustkernel.launch.launch import Launch


@dataclass(frozen=True)
class Timing:
    """A kernel's times, in seconds. On a GPU each is one launch with a cold L2 cache, between CUDA events."""

    samples: tuple[float, ...]
    device: str
    """ "gpu" or "sim". The simulator's time says nothing of a GPU's."""
    _title: str
    _bytes: int

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def __repr__(self) -> str:
        if self.device == "sim":
            return f"{duration(self.median)} in the simulator, which says nothing of GPU speed"
        spread = f"{duration(min(self.samples))} to {duration(max(self.samples))}"
        how = f"median of {len(self.samples)} cold launches ({spread})"
        return f"{duration(self.median)}, {bandwidth(self._bytes, self.median)}, on {self._title}: {how}"


def bench(launch: Launch, device: Device) -> Timing:
    return Timing(tuple(device.sample(launch)), device.NAME, device.title(launch), traffic(launch))


def traffic(launch: Launch) -> int:
    """The bytes behind GB/s: each array once, whatever the kernel does with it."""
    return sum(buffer.view.nbytes for buffer in launch.buffers)


def duration(seconds: float) -> str:
    scale, unit = next((row for row in ((1, "s"), (1e-3, "ms")) if seconds >= row[0]), (1e-6, "µs"))
    return f"{_three_digits(seconds / scale)} {unit}"


def bandwidth(count: int, seconds: float) -> str:
    return f"{_three_digits(count / seconds / 1e9 if seconds else 0)} GB/s"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
