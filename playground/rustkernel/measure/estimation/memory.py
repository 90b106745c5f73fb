"""Follows the sampled blocks' accesses to global memory through the L1 cache, the L2 cache and DRAM."""

import math
from collections.abc import Sequence

import numpy as np

from rustkernel.measure.estimation.calibration import Card
from rustkernel.measure.estimation.demand import Demand, Residency
from rustkernel.measure.estimation.profile import Profile
from rustkernel.simulator.observers.access_log import SECTOR_BYTES
from rustkernel.simulator.observers.profiler import ADDRESS_MASK, WARP_SHIFT, WORDS_PER_SECTOR, Site
from rustkernel.simulator.regions import Array

_LINE_SECTORS, _LINE_BYTES = 4, 128
_BURST_SECTORS = 2
"""DRAM is read 64 bytes at a time."""
_UNCACHED = frozenset({"cg", "cv", "volatile", "relaxed", "acquire"})


class _Touches:
    """The distinct sectors in each warp's accesses to one array. Each attribute has an entry for each such sector."""

    def __init__(self, sites: Sequence[Site], profile: Profile) -> None:
        runs = [(time, number, run) for number, site in enumerate(sites) for time, run in _runs(site)]
        runs.sort(key=lambda run: run[0])
        keys, lengths = np.concatenate([run for _, _, run in runs]), [len(run) for _, _, run in runs]
        self.time = np.repeat([time for time, _, _ in runs], lengths)
        """How many basic blocks had run."""
        self.run = np.repeat(np.arange(len(runs)), lengths)
        self.site = np.repeat([number for _, number, _ in runs], lengths)
        warps, self.sector = keys >> WARP_SHIFT, keys & ADDRESS_MASK
        self.block = warps // profile.recorded.warps_per_block
        self.starts_request = changes(warps) | changes(self.run)
        self.starts_line = self.starts_request | changes(self.sector // _LINE_SECTORS)
        self.weight = np.array([profile.scale(site.instruction) for site in sites])[self.site] / profile.blocks
        """What each entry counts for in an average block."""

        order = np.argsort(self.block << WARP_SHIFT | self.sector, kind="stable")
        is_first = changes((self.block << WARP_SHIFT | self.sector)[order])
        self.previous = np.empty(len(order), np.int64)
        """The entry in which the same block last touched the sector, or -1."""
        self.previous[order] = np.where(is_first, -1, np.roll(order, 1))
        self.block_sectors = float(self.weight[self.previous < 0].sum())
        """The distinct sectors of an average block."""

        firsts, size = order[is_first], -(-sites[0].region.size // SECTOR_BYTES)
        self.block_sectors = min(self.block_sectors, size)
        self.block_lines = self.weight[firsts][changes(self.sector[firsts] // _LINE_SECTORS)].sum()
        self.footprint = self._footprint(firsts, 1, size, profile)
        """The distinct sectors of the whole launch."""
        self.bursts = self._footprint(firsts, _BURST_SECTORS, size, profile)
        """The same, with the sectors that DRAM delivers along with those."""
        self.lines = self._footprint(firsts, _LINE_SECTORS, size, profile) / _LINE_SECTORS
        ends = self.sector[firsts][np.roll(changes(self.block[firsts]), -1)]
        self.span = min(np.mean(ends - self.sector[firsts][changes(self.block[firsts])] + 1), self.footprint)
        """How far apart one block's sectors lie, and so how much must stay in a cache for other blocks to find them."""

    def by_site(self, amounts: Array) -> Array:
        """Totals an amount for each entry over each site, for an average block."""
        return np.bincount(self.site, self.weight * amounts)

    def _footprint(self, firsts: Array, unit: int, size: int, profile: Profile) -> float:
        """Units that every sampled block uses are counted once. Of the others, each block is taken to have its own."""
        firsts = firsts[changes(self.sector[firsts] // unit) | changes(self.block[firsts])]
        _, inverse, users = np.unique(self.sector[firsts] // unit, return_inverse=True, return_counts=True)
        is_common = (users[inverse] == profile.blocks) & (profile.blocks > 1)
        shares = np.where(is_common, 1, profile.block_total / users[inverse])
        return float(min(unit * (self.weight[firsts] * shares).sum(), size))


def add(demand: Demand, profile: Profile, residency: Residency, card: Card) -> dict[int, float]:
    """Adds the block's traffic. Returns the cycles that each load takes, by the `id` of its instruction."""
    groups: dict[tuple[object, bool], list[Site]] = {}
    for site in profile.sites("global"):
        groups.setdefault((site.region, site.mode.kind.writes), []).append(site)
    arrays = [(sites, _Touches(sites, profile)) for sites in groups.values()]
    caches, latencies = _Caches([touches for _, touches in arrays], profile, residency, card), {}
    uses_l1, needed, moved = not profile.launch.artifact.tile, 0.0, 0.0
    for sites, touches in arrays:
        is_cached = np.array([uses_l1 and _may_hit_l1(site) for site in sites])[touches.site]
        fetched, awaited = (np.where(is_cached, chance, 1) for chance in caches.l1_misses(touches))
        requests, lines, sectors = map(touches.by_site, (touches.starts_request, touches.starts_line, 1))
        l2_sectors, l2_lines = touches.by_site(fetched), touches.by_site(fetched * touches.starts_line)
        # A warp waits for the slowest of its sectors.
        starts = np.flatnonzero(touches.starts_request)
        misses = np.bincount(touches.site[starts], touches.weight[starts] * np.maximum.reduceat(awaited, starts))
        used = np.array([site.mode.size * site.mode.vector_width * site.lanes / site.requests for site in sites])
        useful = np.minimum(requests * np.ceil(used / SECTOR_BYTES), sectors)
        needed, moved = needed + useful.sum(), moved + sectors.sum()
        writes, l2_total = sites[0].mode.kind.writes, max(l2_sectors.sum(), 1e-9)
        is_partial = (writes and useful.sum() < 0.9 * touches.block_sectors) or sites[0].is_atomic
        dram_sectors, dram_cycles = (each / profile.block_total for each in caches.dram(touches, writes, is_partial))
        for number, site in enumerate(sites):
            line, kind, passes = site.line, "write" if writes else "read", 0.0
            if uses_l1 and not site.mode.is_in_async_proxy:
                # The L1 cache has the banks of shared memory, and looks up a few lines in each cycle.
                passes = (site.passes + site.conflicts) / site.requests * card.cycles["l1"]
                passes = max(passes, lines[number] / requests[number] * card.cycles["l1_line"])
                demand.busy["l1"][line] += passes * requests[number]
            demand.busy["l2"][line] += l2_sectors[number] * card.cycles["l2_port"]
            by_sectors = l2_sectors[number] * card.gpu_cycles[f"l2_{kind}"]
            by_lines = l2_lines[number] * card.gpu_cycles[f"l2_{kind}_line"]
            demand.shared["l2"][line] += 0 if site.is_atomic else max(by_sectors, by_lines)
            demand.shared["dram"][line] += dram_cycles * l2_sectors[number] / l2_total
            lines_per_miss = max(l2_lines[number] / max(misses[number], 1e-9), 1)
            from_dram = caches.dram_chance(touches, dram_sectors / l2_total, lines_per_miss)
            beyond_l1 = (
                card.latency["l2"] - card.latency["l1"] + from_dram * (card.latency["dram"] - card.latency["l2"])
            )
            latencies[id(site.instruction)] = (
                card.latency["l1"] + misses[number] / requests[number] * beyond_l1 + passes
            )
    demand.wasted = 1 - needed / moved if moved else 0.0
    return latencies


class _Caches:
    """The capacities that the resident blocks share."""

    def __init__(self, arrays: Sequence[_Touches], profile: Profile, residency: Residency, card: Card) -> None:
        self._card, self._blocks, self._residency = card, profile.block_total, residency
        self._concurrent = min(residency.blocks * card.multiprocessors, self._blocks)
        self.waves = self._blocks / self._concurrent
        self._l1_lines = (card.l1_bytes - residency.shared_bytes) / _LINE_BYTES
        self._l2_sectors = card.l2_bytes / SECTOR_BYTES
        self._block_lines = sum(touches.block_lines for touches in arrays)
        self._span = sum(touches.span for touches in arrays)
        self._footprint = sum(touches.footprint for touches in arrays)
        self._written = 0.0
        # The lines that a block has touched by each time bound the distance between two uses of a sector.
        self._clock = np.zeros(len(profile.recorded.steps) + 1)
        for touches in arrays:
            is_new = touches.starts_line & ((touches.previous < 0) | (touches.time[touches.previous] != touches.time))
            self._clock += np.bincount(touches.time, is_new, len(self._clock)).cumsum() / profile.blocks

    def _distance(self, touches: _Touches) -> Array:
        """The lines that the block has touched since it last touched each entry's sector."""
        return np.minimum(self._clock[touches.time] - self._clock[touches.time[touches.previous]], self._block_lines)

    def l1_misses(self, touches: _Touches) -> tuple[Array, Array]:
        """Returns the chance that each entry fetches its sector, and the chance that it waits for a fetch."""
        crowd = np.minimum(self._distance(touches) * self._residency.blocks, self._footprint / _LINE_SECTORS)
        evicted = 1 - self._l1_lines / np.maximum(crowd, self._l1_lines)
        # A small array is left in the cache by the blocks that ran before.
        visits = touches.block_sectors * math.ceil(self._blocks / self._card.multiprocessors)
        kept = min(self._l1_lines * _LINE_SECTORS / touches.footprint, 1) * max(1 - touches.footprint / visits, 0)
        # Blocks on one multiprocessor that read the same sectors fetch them only once.
        resident, part = self._residency.blocks, min(touches.block_sectors / touches.footprint, 1)
        distinct = (1 - (1 - part) ** resident) / (resident * part)
        fetched = np.where(touches.previous < 0, min(1 - kept, distinct), evicted)
        first_wave = min(1 / self.waves, 1)
        awaited = np.where(touches.previous < 0, max(1 - kept, first_wave), fetched)
        # Warps that ask for a sector together all wait for it, although only one fetches it.
        is_simultaneous = (touches.previous >= 0) & (touches.run[touches.previous] == touches.run)
        leader = np.where(is_simultaneous, touches.previous, np.arange(len(fetched)))
        while ((further := leader[leader]) != leader).any():
            leader = further
        return fetched, awaited[leader]

    def dram_chance(self, touches: _Touches, share: float, lines: float) -> float:
        """The chance that a request for some lines waits for DRAM, if this share of the L2 cache's traffic does."""
        # Blocks that run together ask for a sector at about the same time, and then all of them wait for it.
        sharers = max(touches.block_sectors * self._concurrent / touches.footprint, 1)
        return float(1 - (1 - min(share * sharers, 1)) ** lines)

    def dram(self, touches: _Touches, writes: bool, is_partial: bool) -> tuple[float, float]:
        """The sectors of an array that the whole launch moves to or from DRAM, and the cycles that they take."""
        in_wave = min(touches.block_sectors * self._concurrent, touches.footprint)
        between_waves = max(in_wave * self.waves - touches.footprint, 0) * max(1 - self._l2_sectors / self._span, 0)
        crowd = np.minimum(self._distance(touches) * _LINE_SECTORS * self._concurrent, self._footprint)
        evicted = (touches.previous >= 0) * (1 - self._l2_sectors / np.maximum(crowd, self._l2_sectors))
        sharers = touches.block_sectors * self._concurrent / in_wave
        again = between_waves + float((touches.weight * evicted).sum()) * self._blocks / sharers
        rounds, costs = 1 + again / touches.footprint, self._card.gpu_cycles
        scattered = touches.lines * costs["dram_line"]
        reading = rounds * max(touches.bursts * costs["dram_read"], scattered)
        if not writes:
            return rounds * touches.footprint, reading
        # What is still in the cache when the kernel ends has not been written to DRAM.
        kept = min(rounds * touches.footprint, self._card.unwritten_bytes / SECTOR_BYTES - self._written)
        self._written += kept
        flushed = rounds - kept / touches.footprint
        writing = flushed * max(touches.footprint * costs["dram_write"], scattered)
        # A sector that is only partly written must be read first.
        return rounds * touches.footprint, writing + reading * is_partial


def _runs(site: Site) -> list[tuple[int, Array]]:
    """Returns the time of each run of a site, with its distinct pairs of warp and sector in order."""
    runs = site.touches
    if site.is_atomic:
        runs = [run & ~ADDRESS_MASK | (run & ADDRESS_MASK) // WORDS_PER_SECTOR for run in runs]
    return [
        (time, run if (run[1:] > run[:-1]).all() else np.unique(run))
        for time, run in zip(site.times, runs, strict=True)
    ]


def _may_hit_l1(site: Site) -> bool:
    is_plain_read = not (site.mode.kind.writes or site.mode.is_in_async_proxy)
    return is_plain_read and _UNCACHED.isdisjoint(site.instruction.modifiers)


def changes(values: Array) -> Array:
    """Marks the first value, and each one that differs from the value before it."""
    return np.append(True, values[1:] != values[:-1])
