"""Adds up a SIMT block's demand on a multiprocessor, from ptxas's machine code and the simulator's counts."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from rustkernel.measure.estimation.calibration import Card
from rustkernel.measure.estimation.demand import Demand
from rustkernel.measure.estimation.listing import Run
from rustkernel.measure.estimation.profile import Profile
from rustkernel.simulator.observers.access_log import Line, line_of

_PIPES = ("f32", "f64", "f16", "integer", "multiply", "special", "barrier")
_SPILL_SECTORS = 4
# The tensor cores' rate for other types, over their rate for 16-bit floats.
_TENSOR_SPEEDS = {"tf32": 0.5, "f64": 1 / 16, "e4m3": 2, "e5m2": 2, "s8": 2, "u8": 2}


def add_work(demand: Demand, profile: Profile, runs: Sequence[Run], card: Card) -> None:
    """Adds the time for which the block keeps each unit busy."""
    passes = _shared_passes(demand, profile)
    stacks = {
        id(site.instruction): (site.passes / site.requests, site.sectors / site.requests)
        for site in profile.sites("local")
    }
    for run in runs:
        for instruction, source in run.instructions:
            line, unit = _line(source), instruction.unit
            demand.busy["issue"][line] += run.total * card.cycles["f32"]
            if unit in _PIPES:
                demand.busy[unit][line] += run.total * card.cycles[unit]
            elif unit == "wide multiply":
                demand.busy["multiply"][line] += run.total * 2 * card.cycles["multiply"]
            elif unit == "shared":
                needed, is_broadcast = passes.get(id(source), (1, False))
                # ptxas joins neighbouring loads into a wide one, which the simulator has seen as narrow ones.
                needed = max(needed, 4) / (1 + is_broadcast) if instruction.is_wide else needed
                demand.busy["shared"][line] += run.total * needed * card.cycles["shared"]
            elif unit == "shuffle":
                demand.busy["shared"][line] += run.total * card.cycles["shuffle"]
            elif unit == "local" or (unit == "global" and id(source) in stacks):
                lines, sectors = stacks.get(id(source), (1, _SPILL_SECTORS))
                demand.busy["l1"][line] += run.total * lines * card.cycles["l1"]
                # The L1 cache passes every store on.
                demand.shared["l2"][line] += (
                    run.total * sectors * card.gpu_cycles["l2_write"] * (instruction.name in ("ST", "STL"))
                )
    for site in profile.sites("shared"):
        if site.mode.engine:
            demand.is_pipelined |= site.mode.engine == "wgmma"
            passes_per_run = (site.passes + site.conflicts) / site.examined
            runs_per_block = len(site.times) * profile.scale(site.instruction) / profile.blocks
            demand.busy["shared"][site.line] += passes_per_run * runs_per_block * card.cycles["shared"]
    for source, flops in profile.recorded.flops.items():
        speed = next((_TENSOR_SPEEDS[kind] for kind in source.modifiers if kind in _TENSOR_SPEEDS), 1)
        demand.busy["tensor"][_line(source)] += flops * profile.scale(source) / speed / card.tensor_flops[source.op]


def add_waits(demand: Demand, runs: Sequence[Run], load_latencies: Mapping[int, float], warps: int, card: Card) -> None:
    """Follows one warp through the code, with the stalls and the scoreboards that ptxas has given it."""
    now, copy_latency = 0.0, 0.0
    pauses = {"branch": card.latency["branch"], "barrier": card.barrier_latency(warps)}
    pending: dict[int, list[tuple[float, str, Line, float]]] = collections.defaultdict(list)
    """For each scoreboard, what it tracks: when that is ready, its kind and its line, and how often it runs."""
    for run in runs:
        for instruction, source in run.instructions:
            awaited = [each for board in range(6) if instruction.waits >> board & 1 for each in pending.pop(board, ())]
            if awaited and (last := max(awaited))[0] > now:
                ready, kind, line, count = last
                demand.waits[kind][line] += (ready - now) * min(count, run.longest)
                if kind == "memory":
                    others = (each for tracked in pending.values() for each in tracked)
                    in_flight = sum(each[1] == "memory" for each in (*awaited, *others))
                    demand.loads_in_flight[line] = max(demand.loads_in_flight.get(line, 0), in_flight)
                now = ready
            line, unit = _line(source), instruction.unit
            latency = load_latencies.get(id(source), card.latency["l1"])
            if instruction.sets is not None and unit in ("global", "local"):
                pending[instruction.sets].append((now + latency, "memory", line, run.longest))
            elif instruction.sets is not None:
                kind = "shared" if unit in ("shared", "shuffle") else "arithmetic"
                ready = now + card.latency.get(unit, card.latency["special"])
                pending[instruction.sets].append((ready, kind, line, run.longest))
            if instruction.name == "LDGSTS":
                copy_latency = latency
            elif instruction.name == "DEPBAR" and source and source.op == "cp":
                groups_left = int(source.operands[0], 0) if source.operands else 0
                demand.waits["memory"][line] += run.longest * copy_latency * (not groups_left)
            stall = max(instruction.stall, pauses.get(unit, 1))
            demand.waits["barrier" if unit == "barrier" else "arithmetic"][line] += stall * run.longest
            now += stall


def combined_atomics(runs: Sequence[Run]) -> set[int]:
    """Returns the `id` of each atomic for which ptxas combines a warp's values, and sends only one."""
    return {id(source) for run in runs for each, source in run.instructions if each.name in ("REDUX", "FLO", "UFLO")}


def _line(source: Any) -> Line:
    return line_of(source and source.place)


def _shared_passes(demand: Demand, profile: Profile) -> dict[int, tuple[float, bool]]:
    """Returns, by the `id` of each instruction, its passes for a warp and whether its lanes mostly read alike."""
    sites = [site for site in profile.sites("shared") if not site.mode.engine]
    conflicts, passes = (
        sum(getattr(site, name) * len(site.times) / site.examined for site in sites) for name in ("conflicts", "passes")
    )
    demand.has_conflicts = 2 * conflicts > passes
    return {
        id(site.instruction): ((site.passes + site.conflicts) / site.requests, 2 * site.broadcasts > site.requests)
        for site in sites
    }
