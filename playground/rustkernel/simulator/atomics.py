"""Atomic updates by many lanes at once, with the result of doing them one by one in lane order."""

from collections.abc import Callable

import numpy as np

from rustkernel.simulator.memory import Array

Update = Callable[[Array, Array], Array]

REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UPDATES: dict[str, Update] = {
    **REDUCTIONS,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
OPERATIONS = (*_UPDATES, "exch", "cas")


def apply(how: str | Update, data: Array, places: Array, *values: Array) -> Array:
    """Updates `data[places]`, and gives what each lane found there."""
    order = np.argsort(places, kind="stable")
    places, values = places[order], tuple(value[order] for value in values)
    if how == "cas":
        found = _compare_and_swap(data, places, *values)
    elif how == "exch":
        found = _exchange(data, places, *values)
    else:
        found = _update(_UPDATES[how] if isinstance(how, str) else how, data, places, *values)
    old = np.empty_like(found)
    old[order] = found
    return old


def _firsts(places: Array) -> Array:
    """Where each run of equal places begins."""
    return np.flatnonzero(np.diff(places, prepend=-1))


def _update(update: Update, data: Array, places: Array, values: Array) -> Array:
    starts, old = _firsts(places), np.empty_like(values)
    stops = np.append(starts[1:], len(places))
    # Each round serves one lane at every place. The few long queues that remain are then served each in one sweep.
    while starts.size and (starts.size > (stops - starts).max() or not isinstance(update, np.ufunc)):
        old[starts] = data[places[starts]]
        data[places[starts]] = update(old[starts], values[starts])
        waiting = starts + 1 < stops
        starts, stops = starts[waiting] + 1, stops[waiting]
    for start, stop in zip(starts, stops, strict=True):
        assert isinstance(update, np.ufunc)
        history = update.accumulate(np.append(data[places[start]], values[start:stop]), dtype=data.dtype)
        old[start:stop], data[places[start]] = history[:-1], history[-1]
    return old


def _exchange(data: Array, places: Array, values: Array) -> Array:
    starts, old = _firsts(places), np.roll(values, 1)
    old[starts] = data[places[starts]]
    data[places[starts]] = values[np.append(starts[1:], len(places)) - 1]
    return old


def _compare_and_swap(data: Array, places: Array, expected: Array, values: Array) -> Array:
    old, waiting = np.empty_like(values), np.arange(len(places))
    while waiting.size:
        # At each place the first lane that matches wins. Those before it have failed; those after it try again.
        at = places[waiting]
        old[waiting] = data[at]
        matching = waiting[old[waiting] == expected[waiting]]
        changing = matching[values[matching] != expected[matching]]
        winners = changing[_firsts(places[changing])]
        if not winners.size:
            break
        data[places[winners]] = values[winners]
        ahead = winners[np.maximum(np.searchsorted(winners, waiting) - 1, 0)]
        waiting = waiting[(ahead < waiting) & (places[ahead] == at)]
    return old
