"""Turns one block's demand into the launch's time, wave by wave."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rustkernel.measure.estimation.calibration import Card
from rustkernel.measure.estimation.demand import Demand, Residency
from rustkernel.simulator.observers.access_log import Line

# Units in one row are stages of one path, so only the slowest of them counts.
_PATHS = (
    ("issue", "f32", "f64", "f16", "integer", "multiply", "special", "barrier", "tensor"),
    ("l1", "shared"),
    ("l2", "dram", "atomics", "contention"),
    ("latency",),
)


class Schedule(NamedTuple):
    seconds: float
    bounds: dict[str, float]
    """The seconds that the launch would take if each unit, or latency, or the launch's start, were all that counted."""


def schedule(demand: Demand, blocks: int, residency: Residency, card: Card) -> Schedule:
    """Follows the multiprocessor that gets the most blocks."""
    own_blocks = math.ceil(blocks / card.multiprocessors)
    busy, shared = _totals(demand.busy), _totals(demand.shared)
    busy["blocks"] = card.cycles["block"]
    # The L1 cache and shared memory are one unit.
    larger = max(("l1", "shared"), key=lambda unit: busy.get(unit, 0))
    busy[larger] = busy.pop("l1", 0) + busy.pop("shared", 0)
    costs = {unit: max(busy.get(unit, 0), shared.get(unit, 0) * blocks / own_blocks) for unit in busy | shared}
    life = sum(_totals(demand.waits).values()) + card.block_latency(residency.warps_per_block)
    if "barrier" in busy:
        # Warps that wait for each other reach each unit together, and queue there.
        life += max(max(busy.values()) - sum(demand.waits["arithmetic"].values()), 0)

    def wave(resident: int) -> float:
        terms = {unit: cost * resident for unit, cost in costs.items()} | {"latency": life}
        paths = [max(terms.get(unit, 0) for unit in path) for path in _PATHS]
        power = math.inf if demand.is_pipelined else card.overlap
        return float(np.linalg.norm(paths, power)) if resident else 0.0

    full_waves, rest = divmod(own_blocks, residency.blocks)
    cycles = max(
        full_waves * wave(residency.blocks) + wave(rest), wave(1) * demand.imbalance, own_blocks * costs["blocks"]
    )
    bounds = {unit: cost * own_blocks for unit, cost in costs.items()}
    bounds["latency"] = max(full_waves + bool(rest), demand.imbalance) * life
    seconds = {unit: float(cost / card.clock) for unit, cost in bounds.items()}
    return Schedule(float(card.launch_seconds + cycles / card.clock), seconds | {"start": card.launch_seconds})


def _totals(ledger: Mapping[str, Mapping[Line, float]]) -> dict[str, float]:
    return {cause: sum(by_line.values()) for cause, by_line in ledger.items()}
