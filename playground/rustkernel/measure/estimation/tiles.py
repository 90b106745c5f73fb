"""Adds up a tile block's demand on a multiprocessor, from its Tile IR operations and tileiras's choice of resources.

Machine code cannot be traced back to single operations, so each operation is charged by the number of its elements.
"""

import math
from collections.abc import Mapping

from rustkernel.measure.estimation.calibration import Card
from rustkernel.measure.estimation.demand import Demand, Residency
from rustkernel.measure.estimation.profile import Profile
from rustkernel.simulator.observers.access_log import line_of
from rustkernel.simulator.tile import opcodes
from rustkernel.simulator.tile.program import Op

_FREE = frozenset({"Constant", "Assume", "Broadcast", "Reshape", "Bitcast", "PtrToPtr", "IntToPtr", "PtrToInt"})
_FREE |= {"MakeTensorView", "MakePartitionView", "MakeStridedView", *opcodes.ORDERING, *opcodes.EXITS}
# The instructions for one element, and how many of them use the special function unit.
_FUNCTIONS: dict[str, tuple[float, int]] = {
    "Exp2": (4, 1),
    "Rsqrt": (4, 1),
    "Exp": (8, 1),
    "DivF": (9, 1),
    "Sqrt": (9, 1),
    "TanH": (16, 2),
}
_FUNCTIONS |= dict.fromkeys(("Log", "Log2", "Sin", "Cos", "Tan", "SinH", "CosH", "DivI", "RemI", "RemF"), (22, 1))
_FUNCTIONS |= {"Pow": (60, 2), "FToI": (1, 1), "FToF": (0.5, 0)}
_TENSOR_SPEEDS = {"F16": 1, "BF16": 1, "TF32": 0.5, "F64": 1 / 16}
_SHUFFLES_PER_REDUCTION = 5
_TMA_TRIPS = {"LoadViewTko": 1, "StoreViewTko": 2}
_WIDEST_LOAD, _PASS_BYTES, _WGMMA_ROWS = 16, 128, 64


def add(demand: Demand, profile: Profile, residency: Residency, latencies: Mapping[int, float], card: Card) -> None:
    """Adds a block's work and its waits. `latencies` has the cycles of each load, by the `id` of its operation."""
    has_wgmma, warps = "wgmma" in profile.launch.artifact.ptx, residency.warps_per_block
    ops = [(op, counts.mean()) for (op,), counts in profile.runs if op.name not in _FREE]
    for op, count in ops:
        line, units = line_of(op.place), _units(op, warps, has_wgmma, card)
        for unit, cycles in units.items():
            demand.busy[unit][line] += count * cycles
        # A block's operations depend on each other, and each of its warps has a quarter of the multiprocessor.
        demand.waits["arithmetic"][line] += count * max(units.values()) * max(4 / warps, 1)
        if op.name in ("Reduce", "Scan", "Permute"):
            exchange = card.barrier_latency(warps) + 2 * card.latency["shared"]
            shuffles = _SHUFFLES_PER_REDUCTION * card.latency["shuffle"] * (op.name != "Permute")
            demand.waits["barrier"][line] += count * (exchange + shuffles)
    if "cp.async.bulk" in profile.launch.artifact.ptx:
        demand.is_pipelined = any(op.name in ("MmaF", "MmaI") for op, _ in ops)
        # TMA first fetches each tensor map, and a block must wait for its last store before it can end.
        accesses = [op for op, _ in ops if op.name.startswith(("LoadView", "StoreView"))]
        trips = sum(_TMA_TRIPS[name] for name in {op.name for op in accesses})
        for first in accesses[:1]:
            demand.waits["memory"][line_of(first.place)] += trips * card.latency["l2"]
    _add_load_waits(demand, [(op, count) for op, count in ops if op.name.startswith("Load")], residency, latencies)


def _units(op: Op, warps: int, has_wgmma: bool, card: Card) -> dict[str, float]:
    """Returns the cycles for which one operation occupies each unit."""
    tiles = [kind for kind in (*op.result_types, *op.operand_types) if kind.kind in ("tile", "pointer")]
    issue = card.cycles["f32"]
    if not tiles or op.name in opcodes.CONTROL:
        return {"issue": warps * issue}
    largest = max(tiles, key=lambda kind: math.prod(kind.shape))
    elements = math.prod(largest.shape)
    instructions, size = max(elements / 32, warps), elements * largest.scalar.itemsize
    if op.name in ("MmaF", "MmaI"):
        return _matrix_units(op, has_wgmma, card)
    if op.name.startswith(("Load", "Store", "Atomic")):
        accesses = max(size / 32 / _WIDEST_LOAD, warps) if "View" in op.name else instructions
        return {"issue": 2 * accesses * issue, "l1": max(size / _PASS_BYTES, accesses) * card.cycles["l1"]}
    if op.name in ("Permute", "Cat", "Extract"):
        return {"issue": instructions * issue, "shared": 2 * size / _PASS_BYTES * card.cycles["shared"]}
    if op.name in ("Reduce", "Scan"):
        shuffles = _SHUFFLES_PER_REDUCTION * warps
        return {"issue": (instructions + 2 * shuffles) * issue, "shared": shuffles * card.cycles["shuffle"]}
    each, special = _FUNCTIONS.get(op.name, (1, 0))
    units = {"issue": each * instructions * issue, "special": special * instructions * card.cycles["special"]}
    return units | ({"f64": each * instructions * card.cycles["f64"]} if largest.element == "F64" else {})


def _matrix_units(op: Op, has_wgmma: bool, card: Card) -> dict[str, float]:
    left, right = op.operand_types[:2]
    flops, (rows, _) = 2 * math.prod(left.shape) * right.shape[-1], left.shape[-2:]
    if left.element == "F32":
        return {"issue": flops / 64 * card.cycles["f32"]}
    rate = card.tensor_flops["wgmma" if has_wgmma else "mma"] * _TENSOR_SPEEDS.get(left.element, 2)
    # Each band of rows reads the whole right operand from shared memory. Without wgmma, two warps read each operand.
    left_bytes, right_bytes = (math.prod(kind.shape) * kind.scalar.itemsize for kind in (left, right))
    read = left_bytes + right_bytes * max(rows // _WGMMA_ROWS, 1) if has_wgmma else 2 * (left_bytes + right_bytes)
    return {"tensor": flops / rate, "shared": read / _PASS_BYTES * card.cycles["shared"]}


def _add_load_waits(
    demand: Demand, loads: list[tuple[Op, float]], residency: Residency, latencies: Mapping[int, float]
) -> None:
    """Loads that run equally often are taken to be in flight together. Shared memory holds later ones."""
    for count in {count for _, count in loads}:
        together = [op for op, runs in loads if runs == count]
        size = sum(math.prod(op.result_types[0].shape) * op.result_types[0].scalar.itemsize for op in together)
        stages = max(residency.shared_bytes // residency.blocks // size, 1)
        slowest = max(together, key=lambda op: latencies.get(id(op), 0))
        line = line_of(slowest.place)
        latency, hidden = latencies.get(id(slowest), 0), sum(demand.waits["arithmetic"].values()) * (stages > 1)
        demand.waits["memory"][line] += latency * min(count, 1) + max((count - 1) * latency / stages - hidden, 0)
        demand.loads_in_flight[line] = len(together) * max(min(stages, count), 1)
