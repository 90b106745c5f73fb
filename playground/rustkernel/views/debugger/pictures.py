"""Chooses the heat maps for a step: a variable across the threads, each tile, and the arrays."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rustkernel.measure.debugging import summary, values
from rustkernel.measure.debugging.cursor import Cursor
from rustkernel.measure.debugging.memory_arrays import MemoryArray
from rustkernel.measure.debugging.summary import Row
from rustkernel.views.debugger.heat_maps import MOST_NUMBERS, HeatMap

_MOST_ARRAYS, _LONGEST_SIDE = 6, 128


def across_threads(cursor: Cursor, row: Row, part: str) -> HeatMap:
    """Draws one part of a variable, such as `.x` or `[2]`, in the block's shape."""
    timeline, position = cursor.timeline, cursor.shown_position
    assert position is not None
    step, (width, height, depth) = timeline.steps[position], timeline.launch.block
    threads = [thread for thread, scope in timeline.scopes(position).items() if row.number in scope.visible]
    cells, is_grey = np.zeros(timeline.thread_count, object), np.ones(timeline.thread_count, bool)
    for thread, value in zip(
        threads, timeline.read(step.frame, row.number, threads, summary.MOST_ELEMENTS), strict=True
    ):
        leaf = next((leaf for label, leaf in values.leaves(value) if label == part), values.UNREADABLE)
        cells[thread], is_grey[thread] = leaf, False
    is_flat = height * depth == 1
    ids = _wrapped(timeline.thread_count, _row_length(timeline.thread_count) if is_flat else width)
    labels = ids[:, 0] if is_flat else _index_labels((depth, height) if depth > 1 else (height,), range(len(ids)))
    shape = (
        f", in rows of {ids.shape[1]}" if is_flat and len(ids) > 1 else "" if is_flat else ", with x across and y down"
    )
    title = f"`{row.name}{part}` in each thread{shape}"
    return HeatMap(title, cells[ids], is_grey[ids], ids, labels, 0, cursor.thread, grey_meaning="threads are not here")


def tile(row: Row, is_thumbnail: bool) -> HeatMap:
    value = row.value
    is_flat = sum(side > 1 for side in value.shape) <= 1
    ids = _wrapped(value.size, _row_length(value.size) if is_flat else value.shape[-1])
    labels = ids[:, 0] if is_flat else _index_labels(value.shape[:-1], range(len(ids)))
    cells = _plain_numbers(value.reshape(-1)[ids], ids.ndim)[0]
    title = f"`{row.name}` {' × '.join(map(str, value.shape))}"
    return HeatMap(title, cells, np.zeros(ids.shape, bool), ids, labels, tile=row.name, is_thumbnail=is_thumbnail)


def arrays(cursor: Cursor) -> Iterator[HeatMap]:
    """Draws the shared arrays and the outputs, as they are at the cursor."""
    timeline, asked = cursor.timeline, cursor.element[0] if cursor.element else None
    outputs = {buffer.parameter.name for buffer in timeline.launch.written}
    shown = [array for name, array in timeline.arrays.items() if name in outputs or array.region.space == "shared"]
    for number, array in enumerate(shown):
        if array.region.size and (number < _MOST_ARRAYS or array.name == asked):
            yield _array(cursor, array, cursor.element[1] if cursor.element and array.name == asked else None)


def _array(cursor: Cursor, array: MemoryArray, selected: int | None) -> HeatMap:
    timeline, size, is_shared = cursor.timeline, math.prod(array.shape), array.region.space == "shared"
    written = np.arange(0) if is_shared or size <= MOST_NUMBERS else timeline.written_elements(array.name)
    length = array.shape[-1]
    if len(array.shape) == 1:
        # A block with two axes usually keeps a matrix in its shared array, perhaps with a column of padding.
        width, height, _ = timeline.launch.block
        fitting = [side for side in (width, width + 1) if is_shared and height > 1 and size % side == 0]
        length = fitting[0] if fitting else _row_length(int(np.ptp(written)) + 1 if written.size else size)
    rows = _window(-(-size // length), written // length, None if selected is None else selected // length)
    columns = _window(length, written % length, None if selected is None else selected % length)
    ids = np.add.outer(np.array(rows) * length, columns)
    ids[ids >= size] = -1
    offsets = array.offsets(np.maximum(ids, 0))
    cells, part = _plain_numbers(array.read(offsets), 2)
    is_grey = ~timeline.writes.is_written(array.region, offsets, cursor.position + timeline.journal.dropped_steps)
    is_whole = np.count_nonzero(ids >= 0) == size
    extent = "" if is_whole else f", from `{array.label(ids[0, 0])}` to `{array.label(ids.max())}`"
    title = f"{'shared' if is_shared else 'output'} `{array.name}{part and f'[…]{part}'}`{extent}"
    labels = ids[:, 0] if len(array.shape) == 1 else _index_labels(array.shape[:-1], rows)
    first_column = 0 if len(array.shape) == 1 else columns[0]
    meaning = "is not written yet" if is_shared else "is not yet written by this block"
    return HeatMap(title, cells, is_grey, ids, labels, first_column, selected, array.name, not is_shared, meaning)


def _window(length: int, wanted: Any, selected: int | None) -> range:
    """Chooses the part of an axis to draw: that which holds `wanted`, moved if need be to hold `selected`."""
    start, end = (int(wanted.min()), int(wanted.max()) + 1) if wanted.size else (0, length)
    count = min(end - start, _LONGEST_SIDE)
    if selected is not None and not start <= selected < start + count:
        start = min(max(selected - count // 2, 0), length - count)
    return range(start, start + count)


def _plain_numbers(cells: Any, axes: int) -> tuple[Any, str]:
    """Takes the first number of each element. Returns those, and what Rust puts after an element to reach one."""
    part = ""
    while cells.ndim > axes or cells.dtype.names:
        if cells.ndim > axes:
            cells, part = cells[(slice(None),) * axes + (0,)], f"{part}[0]"
        else:
            cells, part = cells[cells.dtype.names[0]], f"{part}.{cells.dtype.names[0]}"
    if cells.dtype.kind == "c":
        cells, part = cells.real, f"{part}.re"
    return cells.astype(
        object if cells.dtype.kind == "U" else cells.dtype if cells.dtype.kind in "biu" else float
    ), part


def _row_length(count: int) -> int:
    """Chooses how many cells of a list go in a row. Numbers fit in rows of 16, and 32 is a warp."""
    return min(count, 16) if count <= MOST_NUMBERS else 32 if count <= 1024 else _LONGEST_SIDE


def _wrapped(count: int, length: int) -> Any:
    ids = np.arange(-(-count // length) * length).reshape(-1, length)
    return np.where(ids < count, ids, -1)


def _index_labels(shape: Sequence[int], rows: Sequence[int]) -> list[str]:
    return [",".join(map(str, index)) for index in zip(*np.unravel_index(rows, tuple(shape)), strict=True)]
