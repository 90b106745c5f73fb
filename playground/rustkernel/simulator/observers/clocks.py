"""Vector clocks, which give the exact happens-before relation among the threads of a *domain*.

A small launch is one domain, and in a larger one each cluster is. A clock has a time for each thread of its domain,
before which that thread's accesses are known, and one for each channel that asynchronous accesses report to. Clocks are
the rows of one table and never change, so threads that have synchronised alike share a row.

Scopes and fences are left to `happens_before.py`: here every atomic releases and acquires. Updates wait in a log until
a question needs them, since barriers alone answer most. If the log or the table outgrows its limit, the clocks give up
for the rest of the batch and allow everything.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Concatenate, ParamSpec

import numpy as np

from rustkernel.simulator.observers.happens_before import THREAD_MASK, Handover
from rustkernel.simulator.regions import Array

_MOST_LOGGED_LANES, _MOST_TIMES = 1 << 22, 1 << 25
_LOG_ENTRY_LANES, _FEWEST_ROWS = 64, 64

_Arguments = ParamSpec("_Arguments")


class _TooLarge(Exception):
    """The table would outgrow its limit."""


def _logged(
    update: Callable[Concatenate["Clocks", Array, _Arguments], None],
) -> Callable[Concatenate["Clocks", Array, _Arguments], None]:
    """Makes a method wait in the log. Its first argument is an array, whose size stands for the cost of keeping it."""

    def log(clocks: "Clocks", lanes: Array, /, *args: _Arguments.args, **keywords: _Arguments.kwargs) -> None:
        clocks.log(functools.partial(update, clocks, lanes, *args, **keywords), lanes.size)

    return log


class Clocks:
    """The clocks of one batch. The methods take times as stamps, and the table keeps only their high halves."""

    def __init__(
        self, first_thread: int, lanes: int, threads_per_block: int, width: int, is_whole_launch: bool
    ) -> None:
        self._first_thread, self._threads_per_block, self._width = first_thread, threads_per_block, width
        self._is_whole_launch, self._has_given_up, self._is_asked = is_whole_launch, False, False
        self._log: list[Callable[[], None]] = []
        self._logged_lanes = 0
        self._table, self._row_count = np.zeros((1, width + 1), np.int32), 1
        """The columns are the threads, the latest acquire that may have come from another domain, and the channels."""
        self._rows = np.zeros(lanes, np.int64)
        """Each lane's clock. Row 0 knows nothing."""
        self._released: dict[Hashable, dict[int, int]] = collections.defaultdict(dict)
        """The clock of each word of each region, and of each channel under "pending" and under "complete"."""
        self._columns = np.zeros(1, np.int64)
        """The column of each channel, or 0 if nothing has reported to it."""
        self._channel_counts = np.zeros(lanes // width, np.int64)
        self._proxy_fenced: dict[str, Array] = collections.defaultdict(lambda: np.zeros(lanes, np.int32))
        """By state space, the time before which each thread's stores have passed a proxy fence."""

    def log(self, update: Callable[[], None], lanes: int) -> None:
        if self._has_given_up:
            return
        self._log.append(update)
        self._logged_lanes += lanes + _LOG_ENTRY_LANES
        if self._logged_lanes > _MOST_LOGGED_LANES and not (self._is_asked and self._catch_up()):
            self._give_up()

    def block_barrier(self, blocks: Array, now: int) -> None:
        def meet() -> None:
            threads = self._threads_per_block
            self._meet((blocks[:, None] * threads + np.arange(threads)).reshape(-1), blocks.repeat(threads), now)

        self.log(meet, len(blocks))

    @_logged
    def meet(self, lanes: Array, keys: Array, now: Array) -> None:
        """Orders what the lanes that have the same key did before `now` with what any of them does next."""
        self._meet(lanes, keys, now)

    def atomic(self, handover: Handover, now: int) -> None:
        mode, region, lanes, words = handover
        if region and region.space == "global" and not self._is_whole_launch:
            if mode.is_atomic_read:
                self._acquire_from_anywhere(lanes, now)
            return
        if mode.kind.writes:
            self.release(lanes, region, words, now)
        if mode.is_atomic_read:
            self.acquire(lanes, region, words)

    @_logged
    def release(self, lanes: Array, place: Hashable, words: Array, now: int) -> None:
        (distinct, numbers), released = _numbered(words), self._released[place]
        clocks = self._joined(numbers, self._rows[lanes])
        np.maximum(clocks, self._table[[released.get(word, 0) for word in distinct.tolist()]], out=clocks)
        clocks[numbers, lanes % self._width] = now >> 32
        released.update(zip(distinct.tolist(), self._add(clocks).tolist(), strict=True))

    @_logged
    def acquire(self, lanes: Array, place: Hashable, words: Array) -> None:
        (distinct, numbers), released = _numbered(words), self._released[place]
        sources = np.array([released.get(word, 0) for word in distinct.tolist()])[numbers]
        pairs, numbers = _numbered(self._rows[lanes] << 32 | sources)
        own, other = self._take(pairs >> 32), self._take(pairs & THREAD_MASK)
        rows, is_news = pairs >> 32, (other > own).any(1)
        if is_news.any():
            rows[is_news] = self._add(np.maximum(own[is_news], other[is_news]))
            self._rows[lanes] = rows[numbers]

    @_logged
    def complete_phase(self, channels: Array) -> None:
        pending = self._released["pending"]
        self._released["complete"].update((channel, pending.get(channel, 0)) for channel in channels.tolist())

    @_logged
    def report(self, lanes: Array, channels: Array, now: int) -> None:
        """Releases to each channel only the fact that the accesses which report to it so far are complete."""
        channels, firsts = np.unique(channels, return_index=True)
        if (shortfall := int(channels[-1]) + 2 - len(self._columns)) > 0:
            self._columns = np.pad(self._columns, (0, shortfall))
        for channel, domain in zip(channels.tolist(), (lanes[firsts] // self._width).tolist(), strict=True):
            if not self._columns[channel]:
                self._channel_counts[domain] += 1
                self._columns[channel] = self._width + self._channel_counts[domain]
        if (shortfall := int(self._columns.max()) + 1 - self._table.shape[1]) > 0:
            self._table = np.pad(self._table, [(0, 0), (0, shortfall + _FEWEST_ROWS)])
        pending = self._released["pending"]
        clocks = self._take(np.array([pending.get(channel, 0) for channel in channels.tolist()]))
        clocks[np.arange(len(channels)), self._columns[channels]] = now >> 32
        pending.update(zip(channels.tolist(), self._add(clocks).tolist(), strict=True))

    @_logged
    def proxy_fence(self, lanes: Array, spaces: Sequence[str], now: int) -> None:
        domains, numbers = _numbered(lanes // self._width)
        clocks = self._joined(numbers, self._rows[lanes])
        for space in spaces:
            fenced = self._proxy_fenced[space].reshape(-1, self._width)
            fenced[domains] = np.maximum(
                fenced[domains], np.maximum(clocks[:, : self._width], clocks[:, [self._width]])
            )
            self._proxy_fenced[space][lanes] = now >> 32

    def may_know(self, earlier: Array, lanes: Array) -> Array:
        """Returns False where `lanes[i]` has certainly not acquired the access `earlier[i]`."""
        others, is_outside = self._lanes_of(earlier, lanes)
        if is_outside.all() or not self._catch_up():
            return np.ones(len(lanes), bool)
        rows = self._rows[lanes]
        return is_outside | (
            earlier >> 32 < np.maximum(self._table[rows, others % self._width], self._table[rows, self._width])
        )

    def may_know_report(self, times: Array, channels: Array, lanes: Array) -> Array:
        """Returns False where `lanes[i]` has certainly not acquired what was reported to a channel of its domain."""
        if not self._catch_up():
            return np.ones(len(lanes), bool)
        rows, columns = self._rows[lanes], self._columns.take(channels, mode="clip")
        return times >> 32 < np.maximum(self._table[rows, columns], self._table[rows, self._width])

    def may_be_known_in_block(self, earlier: Array, blocks: Array) -> Array:
        """Returns False where no thread of `blocks[i]` has acquired the access `earlier[i]` of its domain."""
        if not self._catch_up():
            return np.ones(len(blocks), bool)
        clocks = self._joined(np.arange(len(self._rows)) // self._threads_per_block, self._rows)
        others = ((earlier & THREAD_MASK) - self._first_thread) % self._width
        return earlier >> 32 < np.maximum(clocks[blocks, others], clocks[blocks, self._width])

    def may_be_proxy_fenced(self, stores: Array, lanes: Array, space: str) -> Array:
        """Returns False where no thread of `lanes[i]`'s domain has run a proxy fence after the store `stores[i]`."""
        others, is_outside = self._lanes_of(stores, lanes)
        if not self._catch_up():
            return np.ones(len(lanes), bool)
        return is_outside | (stores >> 32 < self._proxy_fenced[space].take(others, mode="clip"))

    def is_outside(self, earlier: Array, lanes: Array) -> Array:
        """Returns whether each access was made in another domain than that of `lanes[i]`."""
        return self._lanes_of(earlier, lanes)[1]

    @_logged
    def _acquire_from_anywhere(self, lanes: Array, now: int) -> None:
        rows, numbers = _numbered(self._rows[lanes])
        clocks = self._take(rows)
        clocks[:, self._width] = now >> 32
        self._rows[lanes] = self._add(clocks)[numbers]

    def _meet(self, lanes: Array, keys: Array, now: Array) -> None:
        numbers, columns = _numbered(keys)[1], lanes % self._width
        clocks = self._joined(numbers, self._rows[lanes])
        clocks[numbers, columns] = np.maximum(clocks[numbers, columns], now >> 32)
        self._rows[lanes] = self._add(clocks)[numbers]

    def _lanes_of(self, earlier: Array, lanes: Array) -> tuple[Array, Array]:
        others = (earlier & THREAD_MASK) - self._first_thread
        return others, others // self._width != lanes // self._width

    def _joined(self, numbers: Array, rows: Array) -> Array:
        """Returns, for each number from 0, the join of the rows that have that number."""
        pairs = _numbered(numbers << 32 | rows)[0]
        clocks, starts = self._take(pairs & THREAD_MASK), np.flatnonzero(np.diff(pairs >> 32, prepend=-1))
        if len(starts) == len(pairs):
            return clocks
        return np.stack([part.max(0) for part in np.split(clocks, starts[1:])])

    def _take(self, rows: Array) -> Array:
        if len(rows) * self._table.shape[1] > _MOST_TIMES:
            raise _TooLarge
        return self._table[rows]

    def _add(self, clocks: Array) -> Array:
        start, self._row_count = self._row_count, self._row_count + len(clocks)
        if self._row_count > len(self._table):
            grown = np.zeros((2 * self._row_count, self._table.shape[1]), np.int32)
            grown[:start], self._table = self._table[:start], grown
        self._table[start : self._row_count] = clocks
        return np.arange(start, self._row_count)

    def _catch_up(self) -> bool:
        """Applies the log. Returns False if the clocks have given up."""
        log, self._log, self._logged_lanes, self._is_asked = self._log, [], 0, True
        try:
            for update in log:
                update()
                if self._row_count > max(len(self._table) * 3 // 4, _FEWEST_ROWS):
                    self._drop_unused_rows()
        except _TooLarge:
            self._give_up()
        return not self._has_given_up

    def _drop_unused_rows(self) -> None:
        is_used = np.zeros(self._row_count, bool)
        is_used[0] = is_used[self._rows] = True
        for released in self._released.values():
            is_used[list(released.values())] = True
        kept, new_rows = self._take(np.flatnonzero(is_used)), is_used.cumsum() - 1
        self._table = np.zeros((3 * len(kept) + 2 * _FEWEST_ROWS, kept.shape[1]), np.int32)
        self._table[: len(kept)], self._row_count, self._rows = kept, len(kept), new_rows[self._rows]
        for released in self._released.values():
            released.update(zip(list(released), new_rows[list(released.values())].tolist(), strict=True))

    def _give_up(self) -> None:
        self._has_given_up, self._log, self._table = True, [], self._table[:1].copy()


def _numbered(keys: Array) -> tuple[Array, Array]:
    """Returns the distinct keys in order, and the index of each key among them. Equal keys usually come in runs."""
    is_first = np.empty(len(keys), bool)
    is_first[0], is_first[1:] = True, keys[1:] != keys[:-1]
    firsts, runs = keys[is_first], is_first.cumsum() - 1
    if (firsts[1:] > firsts[:-1]).all():
        return firsts, runs
    distinct, numbers = np.unique(firsts, return_inverse=True)
    return distinct, numbers[runs]
