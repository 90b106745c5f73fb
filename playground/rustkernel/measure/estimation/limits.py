"""Says in plain words what bounds a launch, and which lines are responsible."""

from collections.abc import Mapping, Sequence

from rustkernel.measure.estimation.demand import Demand
from rustkernel.model.artifact import Cell, describe_line, shows_name
from rustkernel.simulator.observers.access_log import Line

NAMES = {
    "start": "the cost of a launch",
    "blocks": "the rate at which blocks start",
    "latency": "latency",
    "issue": "instruction issue",
    "f32": "f32 arithmetic",
    "f64": "f64 arithmetic",
    "f16": "f16 arithmetic",
    "integer": "integer and logic instructions",
    "multiply": "integer multiplication",
    "special": "special functions and conversions",
    "barrier": "barriers",
    "tensor": "the tensor cores",
    "l1": "the L1 cache",
    "shared": "shared memory",
    "l2": "L2 bandwidth",
    "dram": "DRAM bandwidth",
    "atomics": "the rate of atomics",
    "contention": "atomic contention",
}
"""What each bound is called."""

_WAITS = {
    "memory": ("memory latency", "wait{s} for {loads} at a time"),
    "shared": ("the latency of shared memory and shuffles", "wait{s} for each result before the next step"),
    "barrier": ("barriers", "make{s} the block's warps wait for each other"),
    "arithmetic": ("instruction latency", "run{s} one instruction after another, with too few warps to overlap them"),
}
_TRAFFIC = ("l1", "l2", "dram")
_MOST_LINES, _SHARE_NAMED = 3, 0.7


def main_bound(bounds: Mapping[str, float], demand: Demand) -> str:
    """Chooses the bound to name. A warp that mostly waits for its own instructions may be waiting for a busy unit."""
    first, second = sorted(bounds, key=lambda bound: -bounds[bound])[:2]
    is_unit_busy = second not in ("start", "blocks") and 2 * bounds[second] > bounds[first]
    return second if first == "latency" and _main_wait(demand) == "arithmetic" and is_unit_busy else first


def _main_wait(demand: Demand) -> str:
    return max(demand.waits, key=lambda cause: sum(demand.waits[cause].values()), default="arithmetic")


def describe(bound: str, demand: Demand, cells: Sequence[Cell], blocks: int, multiprocessors: int) -> str:
    """Returns words such as "bound by memory latency: line 9 waits for one load at a time"."""
    name = NAMES[bound]
    if bound == "start":
        return f"bound by {name}: there is too little work for the kernel's code to matter"
    if bound == "blocks":
        return f"bound by {name}: each of the {blocks:,} blocks has too little to do"
    if bound == "latency":
        cause = _main_wait(demand)
        (name, predicate), lines = _WAITS[cause], _main_lines(demand.waits[cause])
    else:
        name, predicate = _throughput(bound, demand)
        lines = _main_lines(demand.shared.get(bound) or demand.busy[bound])
    in_flight = max((round(demand.loads_in_flight.get(line, 1)) for line in lines), default=1)
    loads = "one load" if in_flight == 1 else f"{in_flight} loads"
    text = f"bound by {name}: {_subject(lines, cells)} {predicate.format(s='s' * (len(lines) < 2), loads=loads)}"
    if 2 * blocks <= multiprocessors:
        text += f", and the grid uses only {blocks} of the {multiprocessors} multiprocessors"
    return text


def _throughput(bound: str, demand: Demand) -> tuple[str, str]:
    if bound == "shared" and demand.has_conflicts:
        return "bank conflicts", "send{s} a warp's lanes to the same banks of shared memory"
    if bound == "contention":
        return NAMES[bound], "update{s} the same few addresses from many threads"
    if bound in _TRAFFIC and demand.wasted > 0.4:
        return NAMES[bound], "move{s} most of the data, in scattered accesses that use only a part of each sector"
    if bound in (*_TRAFFIC, "shared"):
        return NAMES[bound], "move{s} most of the data"
    return NAMES[bound], "run{s} most of those instructions" if bound != "issue" else "run{s} most of the instructions"


def _main_lines(costs: Mapping[Line, float]) -> list[Line]:
    """Returns the fewest lines that account for most of a cost."""
    known = {line: cost for line, cost in costs.items() if line[1]}
    chosen: list[Line] = []
    for line in sorted(known, key=lambda line: -known[line])[:_MOST_LINES]:
        if sum(known[each] for each in chosen) < _SHARE_NAMED * sum(known.values()):
            chosen.append(line)
    return sorted(chosen)


def _subject(lines: Sequence[Line], cells: Sequence[Cell]) -> str:
    if len(lines) < 2:
        return describe_line(cells, *lines[0]) if lines else "the kernel"
    if any(shows_name(cells, cell) for cell, _ in lines):
        prefix, parts = "", [describe_line(cells, *line) for line in lines]
    else:
        prefix, parts = "lines ", [str(number) for _, number in lines]
    return f"{prefix}{', '.join(parts[:-1])} and {parts[-1]}"
