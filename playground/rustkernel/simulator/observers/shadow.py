"""The race check's shadow memory: two stamps for each cell of a region and each kind of access.

One stamp is that of the latest access. The other is that of the access that is hardest to order with the latest. So any
later access either is ordered after all the earlier ones, or races with one of the two. A cell is as large as the
smallest access so far.

In a pipeline, a writer may have synchronised with some warps and not others. There shared memory also keeps the latest
read of each warp.
"""

from dataclasses import dataclass, field

import numpy as np

from rustkernel.simulator.access_modes import AccessKind
from rustkernel.simulator.events import AccessEvent
from rustkernel.simulator.grid import WARP
from rustkernel.simulator.observers.happens_before import THREAD_MASK
from rustkernel.simulator.observers.in_flight import InFlight
from rustkernel.simulator.observers.ordering import Ordering
from rustkernel.simulator.regions import Array, Region
from rustkernel.simulator.taints import Padding

_MOST_PENDING, _MOST_PENDING_LANES = 256, 1 << 20
_MOST_WARP_STAMPS = 1 << 25


@dataclass(slots=True)
class ScalarAccess:
    """One component of an access, which may be a vector."""

    event: AccessEvent
    component: int
    stamp: int
    """The stamp of the batch's first lane. Adding a lane's number gives that lane's stamp."""


@dataclass
class Layer:
    """The stamps of one kind of access."""

    slots: list[Array] = field(default_factory=list)
    """Arrays with a stamp for every cell: the latest, the hardest to order, and in a pipeline one for each warp."""
    pending: list[ScalarAccess] = field(default_factory=list)
    """Accesses that are recorded only when one that could race with them comes. A barrier usually comes first."""
    pending_lanes: int = 0
    latest: int = 0
    """The latest stamp, recorded or pending."""


class Shadow:
    """The shadow memory of one region."""

    def __init__(self, region: Region, ordering: Ordering, cell_size: int) -> None:
        self.region, self._ordering, self.cell_size = region, ordering, cell_size
        self.layers: dict[AccessKind, Layer] = {}
        self.in_flight: InFlight | None = None
        """The asynchronous accesses, if the region has had any."""
        self._cells_per_copy = -(-region.data.shape[1] // cell_size)
        self._written = np.zeros(len(region.data) * self._cells_per_copy, bool) if region.space == "shared" else None
        self._written_in_all_copies: Array | None = None
        """A cache, which a write clears."""
        self._is_fully_written = False
        self._end_of_writes = 0
        """The offset after the highest byte that a plain store has written."""

    @property
    def horizon(self) -> int:
        """The time before which no access can race any more."""
        return self._ordering.horizon if self.region.space == "shared" else 0

    def shrink_cells(self, size: int) -> None:
        """Splits the cells, if they are larger than `size` bytes."""
        if (factor := self.cell_size // size) > 1:
            self.cell_size, self._written_in_all_copies = size, None
            self._cells_per_copy *= factor
            self._written = None if self._written is None else self._written.repeat(factor)
            for layer in self.layers.values():
                layer.slots = [slot.repeat(factor) for slot in layer.slots]

    def cells_and_lanes(self, access: ScalarAccess) -> tuple[Array, Array]:
        """Returns the cells that an access touches, as a flat array, and the lane that touches each."""
        cells, lanes = self._cells_in_copy(access), access.event.lanes[..., None]
        if self.region.space == "shared":
            cells = cells + (access.event.blocks * self._cells_per_copy)[..., None]
        cells, lanes = np.broadcast_arrays(cells, lanes) if cells.shape != lanes.shape else (cells, lanes)
        return cells.reshape(-1), lanes.reshape(-1)

    def record_later(self, access: ScalarAccess) -> None:
        layer = self._layer(access)
        if layer.pending and layer.pending[-1].stamp < self.horizon:
            layer.pending, layer.pending_lanes = [], 0
        layer.pending.append(access)
        layer.pending_lanes += access.event.offsets.size
        if len(layer.pending) > _MOST_PENDING or layer.pending_lanes > _MOST_PENDING_LANES:
            self.flush(layer)

    def flush(self, layer: Layer) -> None:
        """Records those of a layer's pending accesses that can still race."""
        pending, layer.pending, layer.pending_lanes = layer.pending, [], 0
        for access in pending:
            if access.stamp >= self.horizon:
                self.record(access, *self.cells_and_lanes(access))

    def record_if_first_write(self, access: ScalarAccess, cells: Array, lanes: Array) -> bool:
        """Records a store if its cells are in rising order, and above all the cells written before."""
        start = self._end_of_writes
        self._end_of_writes = max(start, (int(cells.max()) + 1) * self.cell_size)
        if cells[0] * self.cell_size < start or not (cells[1:] > cells[:-1]).all():
            return False
        self._first_slot(self._layer(access))[cells] = lanes + access.stamp
        return True

    def record(self, access: ScalarAccess, cells: Array, lanes: Array) -> Array | None:
        """Records an access. If several lanes share a cell, returns the stamp that each lane's cell now holds."""
        existing = self.layers.get(access.event.mode.kind)
        is_empty = not (existing and existing.slots and existing.latest >= self.horizon)
        layer, stamps = self._layer(access), lanes + access.stamp
        replaced = None if is_empty else layer.slots[0].take(cells)
        self._first_slot(layer)[cells] = stamps
        recorded = layer.slots[0].take(cells)
        shares_cells = not np.array_equal(recorded, stamps)
        candidates = [replaced] if replaced is not None and is_by_other_thread(replaced, stamps).any() else []
        if shares_cells:
            candidates.append(stamps)
        if candidates:
            if len(layer.slots) == 1:
                layer.slots.append(np.zeros_like(layer.slots[0]))
            farthest = layer.slots[1].take(cells)
            greatest = self._ordering.distance(farthest, recorded)
            for candidate in candidates:
                distance = self._ordering.distance(candidate, recorded)
                farthest = np.where(distance >= np.maximum(greatest, 1), candidate, farthest)
                greatest = np.maximum(greatest, distance)
            # The first slot holds the last lane of a cell, so the first lane is the farthest from it.
            layer.slots[1][cells[::-1]] = farthest[::-1]
            if self._ordering.is_pipelined and self.region.space == "shared" and not access.event.mode.kind.writes:
                self._record_by_warp(layer, cells, candidates)
        return recorded if shares_cells else None

    def _record_by_warp(self, layer: Layer, cells: Array, candidates: list[Array]) -> None:
        """Warps share slots if a slot for each would take too much memory."""
        most = max(_MOST_WARP_STAMPS // len(layer.slots[0]), 1)
        for stamps in candidates:
            numbers = 2 + (stamps & THREAD_MASK) % self._ordering.threads_per_cluster // WARP % most
            for number in np.flatnonzero(np.bincount(numbers[stamps != 0])).tolist():
                layer.slots += [np.zeros(len(layer.slots[0]), np.int64) for _ in range(len(layer.slots), number + 1)]
                chosen = (numbers == number) & (stamps != 0)
                layer.slots[number][cells[chosen]] = stamps[chosen]

    def mark_written(self, cells: Array) -> None:
        if self._written is not None and not self._is_fully_written:
            self._written[cells], self._written_in_all_copies = True, None

    def unwritten(self, access: ScalarAccess) -> list[tuple[Array, Padding]]:
        """Returns the positions of an access's unwritten cells, grouped by how likely they are to be padding."""
        if self._written is None:
            return []
        region, cell_size = self.region, self.cell_size
        if self._written_in_all_copies is None:
            self._written_in_all_copies = np.asarray(self._written.reshape(-1, self._cells_per_copy).all(0))
            inside = slice(region.lead // cell_size, -(-(region.lead + region.size) // cell_size))
            self._is_fully_written = bool(self._written_in_all_copies[inside].all())
        if self._is_fully_written or self._written_in_all_copies.take(self._cells_in_copy(access)).all():
            return []
        cells = self.cells_and_lanes(access)[0]
        is_written = is_partly_written = self._written.take(cells)
        if is_written.all():
            return []
        # A cell is likely to be padding if another cell of the same value, or of the same struct, has been written.
        if not region.element_size:
            by_lane = is_written.reshape(access.event.lanes.size, -1)
            is_partly_written = by_lane.any(1).repeat(by_lane.shape[1])
        elif region.has_padding:
            cells_per_element = region.element_size // cell_size
            starts = cells - (cells % self._cells_per_copy - region.lead // cell_size) % cells_per_element
            is_partly_written = self._written.take(starts[:, None] + np.arange(cells_per_element), mode="clip").any(1)
        groups = (
            (~is_partly_written, Padding.NO if region.element_size else Padding.POSSIBLE),
            (is_partly_written & ~is_written, Padding.LIKELY),
        )
        return [(np.flatnonzero(mask), padding) for mask, padding in groups if mask.any()]

    def offsets(self, cells: Array) -> Array:
        """Returns the byte offset of each cell within its copy of the region."""
        return cells % self._cells_per_copy * self.cell_size

    def _cells_in_copy(self, access: ScalarAccess) -> Array:
        """Returns an access's cells, numbered within one copy. The last axis holds the cells of one value."""
        count, component = access.event.mode.size // self.cell_size, access.component
        cells = (access.event.offsets >> self.cell_size.bit_length() - 1)[..., None]
        return cells if count == 1 and not component else cells + np.arange(component * count, (component + 1) * count)

    def _first_slot(self, layer: Layer) -> Array:
        if not layer.slots:
            layer.slots.append(np.zeros(len(self.region.data) * self._cells_per_copy, np.int64))
        return layer.slots[0]

    def _layer(self, access: ScalarAccess) -> Layer:
        """Returns the layer of an access's kind, and updates its latest stamp."""
        kind = access.event.mode.kind
        layer = self.layers.get(kind) or self.layers.setdefault(kind, Layer())
        layer.latest = max(layer.latest, access.stamp)
        return layer


def is_by_other_thread(earlier: Array, stamps: Array) -> Array:
    """Returns whether each of `earlier` is a real access, by another thread than the matching one of `stamps`."""
    return ((earlier ^ stamps) & THREAD_MASK != 0) & (earlier != 0)
