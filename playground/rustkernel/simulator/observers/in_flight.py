"""The shadow memory of asynchronous accesses, which a thread must know to be complete before it uses their bytes.

For each cell, a layer holds the stamp with which its latest access was issued, and says how that access ended:

- `_IN_FLIGHT` if it has not.
- The stamp of a wait, if the issuing thread has waited for its group. That is ordered as an access by the thread is.
- A time and a channel, negated, if it has reported to that channel.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rustkernel.simulator.access_modes import PLAIN_WRITE, AccessKind
from rustkernel.simulator.events import AccessEvent, CompletionEvent
from rustkernel.simulator.grid import WARPGROUP
from rustkernel.simulator.observers.happens_before import THREAD_MASK
from rustkernel.simulator.observers.ordering import Ordering
from rustkernel.simulator.regions import Array, Region

_IN_FLIGHT = np.iinfo(np.int64).max


class _Layer(NamedTuple):
    issued: Array
    ended: Array


class InFlight:
    """The asynchronous accesses to one region. Offsets count from the start of the region's first copy."""

    def __init__(self, region: Region, ordering: Ordering, cell_size: int) -> None:
        self._region, self._ordering, self._cell_size = region, ordering, cell_size
        self._layers: dict[tuple[AccessKind, int], _Layer] = {}
        """Several warpgroups may be reading one cell of shared memory, so each has its own layer of reads."""

    def may_race(self, kind: AccessKind) -> bool:
        return any(_conflict(kind, other) for other, _ in self._layers)

    def record(self, event: AccessEvent, stamp: int) -> bool:
        """Records that an access is in flight. Returns whether several lanes write one cell."""
        if (factor := self._cell_size // event.mode.size) > 1:
            self._cell_size = event.mode.size
            self._layers = {
                key: _Layer(*(each.repeat(factor) for each in layer)) for key, layer in self._layers.items()
            }
        shares_cells = False
        for layer, cells, units in self._parts(event, np.arange(len(event.lanes))):
            layer.issued[cells] = stamps = event.lanes[units, None] + stamp
            layer.ended[cells] = _IN_FLIGHT
            shares_cells |= event.mode.kind.writes and bool((layer.issued[cells] != stamps).any())
        return shares_cells

    def complete(self, event: CompletionEvent, stamp: int) -> None:
        access, ordering = event.access, self._ordering
        chosen, endings = np.arange(len(access.lanes))[event.units], np.empty(len(access.lanes), np.int64)
        if event.channels is None:
            endings[chosen] = ordering.tick() + ordering.first_thread + access.lanes[chosen]
        else:
            endings[chosen] = -(ordering.report_to_channels(access.lanes[chosen], event.channels) + event.channels)
        for layer, cells, units in self._parts(access, chosen):
            is_latest = layer.issued[cells] == access.lanes[units, None] + stamp
            layer.ended[cells[is_latest]] = np.broadcast_to(endings[units, None], cells.shape)[is_latest]

    def writers(self, offsets: Array) -> Array:
        """Returns the stamp of the latest asynchronous store to each offset, or 0."""
        layer = self._layers.get((PLAIN_WRITE, 0))
        return layer.issued.take(offsets // self._cell_size) if layer else np.zeros(len(offsets), np.int64)

    def unfinished(
        self, kind: AccessKind, offsets: Array, lanes: Array, horizon: int
    ) -> Iterator[tuple[AccessKind, Array, Array]]:
        """Finds the conflicting accesses to `offsets[i]` that `lanes[i]` does not know to be complete.

        Yields their kind, the stamps of all the offsets, and the positions that race.
        """
        cells = offsets >> self._cell_size.bit_length() - 1
        for (other_kind, _), layer in self._layers.items():
            if not _conflict(kind, other_kind):
                continue
            ended = layer.ended.take(cells)
            if (racing := np.flatnonzero(ended.view(np.uint64) >= max(horizon, 1))).size:
                issued = layer.issued.take(cells)
                if (racing := racing[~self._is_known(issued[racing], ended[racing], lanes[racing])]).size:
                    yield other_kind, issued, racing

    def _is_known(self, issued: Array, ended: Array, lanes: Array) -> Array:
        # Neighbouring cells usually pose the same question.
        is_new = np.append(True, (ended[1:] != ended[:-1]) | (lanes[1:] != lanes[:-1]))
        ordering, issued, ended, lanes = self._ordering, issued[is_new], ended[is_new], lanes[is_new]
        is_waited = (ended > 0) & (ended != _IN_FLIGHT)
        is_known = is_waited & (ended & THREAD_MASK == lanes + ordering.first_thread)
        if (rest := np.flatnonzero(is_waited & ~is_known)).size:
            is_known[rest] = ordering.precedes(ended[rest], lanes[rest])
        if (rest := np.flatnonzero(ended < 0)).size:
            is_outside = ordering.clocks.is_outside(issued[rest], lanes[rest])
            near, far = rest[~is_outside], rest[is_outside]
            is_known[near] = ordering.clocks.may_know_report(-ended[near], -ended[near] & THREAD_MASK, lanes[near])
            if far.size:
                is_known[far] = ordering.may_have_acquired(issued[far], lanes[far])
        return is_known[is_new.cumsum() - 1]

    def _parts(self, event: AccessEvent, chosen: Array) -> Iterator[tuple[_Layer, Array, Array]]:
        """Yields each layer that some units of an access belong to, a row of cells for each unit, and the units."""
        region, mode, offsets = self._region, event.mode, event.offsets[chosen]
        if region.space == "shared":
            offsets = offsets + event.blocks[chosen] * region.data.shape[1]
        cells = (offsets // self._cell_size)[:, None] + np.arange(mode.size * mode.vector_width // self._cell_size)
        if mode.kind.writes or region.space != "shared":
            yield self._layer(mode.kind, 0), cells, chosen
            return
        warpgroups = event.lanes[chosen] % self._ordering.threads_per_block // WARPGROUP
        for warpgroup in np.flatnonzero(np.bincount(warpgroups)).tolist():
            yield self._layer(mode.kind, warpgroup), cells[warpgroups == warpgroup], chosen[warpgroups == warpgroup]

    def _layer(self, kind: AccessKind, number: int) -> _Layer:
        if (kind, number) not in self._layers:
            self._layers[kind, number] = _Layer(*np.zeros((2, -(-self._region.data.size // self._cell_size)), np.int64))
        return self._layers[kind, number]


def _conflict(a: AccessKind, b: AccessKind) -> bool:
    return (a.writes or b.writes) and "none" in (a.scope, b.scope)
