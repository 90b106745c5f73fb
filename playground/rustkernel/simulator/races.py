"""Finds accesses that nothing orders, and reads of shared memory that nothing has written."""

import math

import numpy as np

from rustkernel.errors import UninitializedRead
from rustkernel.simulator.access import WRITE, Access, Kind
from rustkernel.simulator.findings import Findings, Party
from rustkernel.simulator.handover import THREAD
from rustkernel.simulator.memory import Array, Region
from rustkernel.simulator.ordering import Ordering
from rustkernel.simulator.shadow import Shadow, Visit, is_foreign


class Races:
    def __init__(self, ordering: Ordering, findings: Findings) -> None:
        self._ordering, self._findings = ordering, findings
        self._shadows: dict[Region, Shadow] = {}
        self.suspect: tuple[UninitializedRead, int] | None = None
        """A read of unwritten memory, and its block. Until that block's next barrier, a racing write may yet come."""

    def access(self, access: Access) -> None:
        use, region, kind = access.use, access.region, access.use.kind
        if region not in self._shadows:
            self._shadows[region] = Shadow(region, self._ordering, use.size)
        shadow = self._shadows[region]
        shadow.fit(math.gcd(use.size, region.element) if region.has_gaps else use.size)
        if kind.scope != "none":
            self._findings.has_seen_flag |= use.observes
            if use.releases:
                self._ordering.now()
            stamp = self._ordering.stamp(access)
            self._ordering.atomic(access)
        else:
            stamp = self._ordering.stamp(access)
        for part in use.parts:
            self._visit(shadow, Visit(access, part, stamp))

    def written(self, region: Region) -> Array:
        """Whether each byte of an array has been written."""
        shadow = self._shadows.get(region) or Shadow(region, self._ordering, 1)
        cells = np.zeros(-(-region.size // shadow.size), bool)
        for layer in (layer for kind, layer in shadow.layers.items() if kind.writes):
            shadow.settle(layer)
            cells |= layer.slots[0] != 0
        return cells.repeat(shadow.size)

    def barrier(self, blocks: Array) -> None:
        if self.suspect and self.suspect[1] in blocks:
            self._convict()

    def end(self) -> None:
        """The batch is over, and its shared memory gone."""
        self._convict()
        self._shadows = {region: shadow for region, shadow in self._shadows.items() if region.space != "shared"}

    def _visit(self, shadow: Shadow, visit: Visit) -> None:
        use, kind, floor = visit.access.use, visit.access.use.kind, shadow.floor
        rivals = [
            (other, layer)
            for other, layer in shadow.layers.items()
            if layer.latest >= floor and _may_race(kind, other, shadow.region)
        ]
        is_own_rival = _may_race(kind, kind, shadow.region)
        if rivals or is_own_rival or (kind.writes and shadow.region.space == "shared"):
            cells, lanes = shadow.spread(visit)
        # Most outputs are written once, in order, and then nothing need be looked up.
        is_new = kind == WRITE and shadow.region.space != "shared" and shadow.file_if_new(visit, cells, lanes)
        for other, layer in [one for one in rivals if one[0] != WRITE] if is_new else rivals:
            shadow.settle(layer)
            for slot in layer.slots:
                self._check(shadow, visit, cells, lanes, other, slot.take(cells))
        if (use.observes or not kind.writes) and not self.suspect and (unset := shadow.unwritten(visit)) is not None:
            self._suspect(visit, int(unset[0]))
        if kind.writes and shadow.region.space == "shared":
            shadow.mark_written(cells)
        if not is_own_rival:
            shadow.put_off(visit)
        elif not is_new and (standing := shadow.file(visit, cells, lanes)) is not None:
            self._check(shadow, visit, cells, lanes, kind, standing, at_once=True)
        if use.scatters and (clashes := _differ(shadow, visit, cells, at_once=True)).any():
            party = Party(use, visit.access.place, self._ordering.first + int(lanes[clashes.argmax()]))
            self._findings.race(shadow.region, int(cells[clashes.argmax()]) * shadow.size, party, party)

    def _check(
        self,
        shadow: Shadow,
        visit: Visit,
        cells: Array,
        lanes: Array,
        other: Kind,
        rivals: Array,
        at_once: bool = False,
    ) -> None:
        """`rivals` has a stamp for each cell: of an earlier access, or `at_once` of another lane in this one."""
        ordering, kind, stamps = self._ordering, visit.access.use.kind, lanes + visit.stamp
        doubtful = np.flatnonzero(is_foreign(rivals, stamps))
        if doubtful.size and "none" not in (kind.scope, other.scope):
            blocks = [(one[doubtful] & THREAD) // ordering.threads for one in (rivals, stamps)]
            doubtful = doubtful[blocks[0] != blocks[1]]
        if doubtful.size and not at_once:
            doubtful = doubtful[~ordering.precedes(rivals[doubtful], lanes[doubtful])]
        if not doubtful.size:
            return
        harmful = doubtful[_differ(shadow, visit, cells, at_once)[doubtful]] if kind == other == WRITE else doubtful
        at = int(harmful[0] if harmful.size else doubtful[0])
        parties = [Party(*ordering.event(stamp), stamp & THREAD) for stamp in (int(rivals[at]), int(stamps[at]))]
        offset = int(cells[at]) * shadow.size % shadow.region.data.shape[1]
        first, second = parties[:: -1 if at_once else 1]
        self._findings.race(shadow.region, offset, first, second, is_harmless=not harmful.size)
        # With checks that only warn, the race has been reported, and explains the read.
        self.suspect = None if harmful.size and shadow.region.space == "shared" else self.suspect

    def _suspect(self, visit: Visit, position: int) -> None:
        access = visit.access
        lane = int(access.lanes.flat[position])
        offset = int(np.broadcast_to(access.offsets, access.lanes.shape).flat[position]) + visit.part * access.use.size
        party = Party(access.use, access.place, self._ordering.first + lane)
        self.suspect = self._findings.unwritten(access.region, offset, party), lane // self._ordering.threads

    def _convict(self) -> None:
        suspect, self.suspect = self.suspect, None
        if suspect:
            self._findings.report(suspect[0])


def _may_race(a: Kind, b: Kind, region: Region) -> bool:
    scopes = (a.scope, b.scope)
    return (a.writes or b.writes) and ("none" in scopes or ("block" in scopes and region.space != "shared"))


def _differ(shadow: Shadow, visit: Visit, cells: Array, at_once: bool) -> Array:
    """Whether each cell is given other bits than the earlier store left there, or than its last lane gives it."""
    access, bits = visit.access, np.dtype(f"u{shadow.size}")
    values = np.ascontiguousarray(np.broadcast_to(access.values[visit.part], access.lanes.shape))
    values = values.reshape(-1).view(bits)
    if not at_once:
        return shadow.region.view(bits).take(cells) != values
    _, places = np.unique(cells, return_inverse=True)
    standing = np.empty_like(values)
    standing[places] = values
    return standing[places] != values
