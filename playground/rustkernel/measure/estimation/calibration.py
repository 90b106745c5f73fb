"""The constants of each card, as benchmarks/calibrate.py has measured them."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rustkernel.errors import ArgumentError

FOLDER = Path(__file__).with_name("cards")
DEFAULT = "H100"


@dataclass(frozen=True)
class Card:
    """One model of GPU. Times are in cycles of its clock, unless their names say otherwise."""

    name: str
    capability: int
    multiprocessors: int
    clock: float
    l1_bytes: int
    """The L1 cache and the shared memory of one multiprocessor together."""
    l2_bytes: int
    """How much data the L2 cache can keep for the whole GPU to read."""
    unwritten_bytes: int
    """How much of a kernel's output is still only in the L2 cache when it ends."""
    launch_seconds: float
    overlap: float
    """The power by which the times of different units are combined. 1 would add them, and infinity take the largest."""
    cycles: Mapping[str, float]
    """For each unit of a multiprocessor, how long one warp's instruction, one sector or one block occupies it."""
    gpu_cycles: Mapping[str, float]
    """For each unit that the whole GPU shares, how long one sector or one line occupies it."""
    latency: Mapping[str, float]
    tensor_flops: Mapping[str, float]
    """A multiprocessor's operations on 16-bit floats in one cycle, by `mma` and by `wgmma`."""
    median_error: float | None = None
    """The estimates' median relative error on held-out launches, if benchmarks/estimate_report.py has measured it."""

    def barrier_latency(self, warps: int) -> float:
        return self.latency["barrier"] + (warps - 1) * self.latency["barrier_warp"]

    def block_latency(self, warps: int) -> float:
        """How long a block holds its place on a multiprocessor before and after its instructions run."""
        return self.latency["block"] + warps * self.latency["block_warp"]


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.json"))


def card(name: object) -> Card:
    """Returns a calibrated card, by a name such as "H100" or "h100"."""
    known = {each.lower(): each for each in names()}
    if not isinstance(name, str) or (key := name.lower().removeprefix("nvidia").strip()) not in known:
        choices = " or ".join(f'"{each}"' for each in known.values())
        raise ArgumentError(
            f"Times cannot be estimated for gpu={name!r}, which has not been calibrated. Use {choices}, "
            "or calibrate that card by running benchmarks/calibrate.py on it."
        )
    return _read(known[key])


@functools.cache
def _read(name: str) -> Card:
    return Card(name, **json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8")))
