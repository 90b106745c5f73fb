"""Chooses a kernel's launches. The oracle tells which parameters stay in bounds, and how long each array must be."""

import bisect
import random
from collections.abc import Callable, Iterator

import numpy as np

from safe_kernels.expressions import SHARED_LENGTH
from safe_kernels.generator import ARRAYS, Kernel
from safe_kernels.oracle import Launch, Outcome

_LONGEST = 4096
_CANDIDATES = 24
_RESULT = list(ARRAYS).index("result")
_LIMITS = (0, 1 << 7, 1 << 8, 1 << 30, 1 << 31, 1 << 32, 1 << 62, 1 << 63)

Run = Callable[[Launch], Outcome]


def contents(seed: int) -> list[np.ndarray]:
    """Returns the longest form of each array. A launch gets a prefix of each."""
    generator = np.random.default_rng(seed)
    arrays = {name: generator.integers(0, 1 << 32, _LONGEST).astype(dtype) for name, dtype in ARRAYS.items()}
    arrays["f"] = generator.integers(-8, 9, _LONGEST).astype("f4")
    # The indices are either scattered, or rise like the row starts of a sparse matrix.
    arrays["idx"] = generator.integers(0, 13, _LONGEST) if seed % 2 else generator.integers(0, 7, _LONGEST).cumsum()
    arrays["idx"] = arrays["idx"].astype("u4")
    return list(arrays.values())


def choose(kernel: Kernel, run: Run) -> Iterator[Launch]:
    """Yields launches whose arrays are exactly long enough, and then some of those with one array too short."""
    chance = random.Random(kernel.seed)
    candidates = [_candidate(kernel, chance, is_wild=number % 3 == 2) for number in range(_CANDIDATES)]
    outcomes = {launch: outcome for launch in candidates if not (outcome := run(launch)).ran_out_of_fuel}
    busiest = sorted(outcomes, key=lambda launch: -outcomes[launch].iterations)
    passing = [launch for launch in busiest if not outcomes[launch].panics]
    failing = [launch for launch in busiest if outcomes[launch].panics]
    wild = [launch for launch in passing if launch in candidates[2::3]]
    chosen = [*passing[:2], *wild[:2], *chance.sample(passing, min(len(passing), 3)), *failing[: 1 if passing else 2]]
    for launch in dict.fromkeys(chosen):
        exact = _shortest(launch, outcomes[launch], run)
        yield exact
        used = [position for position, length in enumerate(exact.lengths) if length and position != _RESULT]
        if used and launch in passing and (launch == passing[0] or chance.random() < 0.4):
            position = chance.choice(used)
            length = exact.lengths[position]
            yield _with_length(exact, position, chance.choice([length - 1] * 4 + [0, length // 2]))
    # A kernel that asks for an array's length may do nothing with the shortest arrays.
    if ".len()" in kernel.source or ".get(" in kernel.source.replace(".get()", ""):
        for launch in passing[:2]:
            yield launch._replace(lengths=tuple(chance.choice([chance.randint(1, 30), _LONGEST]) for _ in ARRAYS))


def _candidate(kernel: Kernel, chance: random.Random, is_wild: bool) -> Launch:
    sizes = [chance.choice([1, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 11, 13, 17]) for _ in range(3)]
    big = chance.choice([0, 1, 2, chance.choice(_LIMITS), chance.choice(_LIMITS) - chance.randint(0, 6)])
    if is_wild:
        big = chance.choice(_LIMITS) - chance.choice([0, 0, 1, 2, 3, 5])
        if chance.random() < 0.6:
            sizes[chance.randrange(3)] = chance.choice(
                [0, 0, -1, -2, -5, chance.choice(_LIMITS) - chance.randint(0, 1)]
            )
    threads = {"single": 1, "shared": SHARED_LENGTH}.get(kernel.layout) or chance.choice([1, 2, 4, 8, 8, 64])
    first = chance.randint(0, 9) if kernel.has_first and kernel.layout == "single" else 0
    scalars = (_wrapped(value, kind) for value, kind in zip([*sizes, big], kernel.types, strict=True))
    return Launch((*scalars, first, threads), threads, (_LONGEST,) * (len(ARRAYS) - 1) + (threads,))


def _wrapped(value: int, kind: str) -> int:
    bits = 64 if kind == "usize" else int(kind[1:])
    lowest = -(1 << bits - 1) if kind.startswith("i") else 0
    return (value - lowest) % (1 << bits) + lowest


def _shortest(launch: Launch, outcome: Outcome, run: Run) -> Launch:
    """Shortens each array as far as it can be, without changing which threads panic, or where."""

    def lines(outcome: Outcome) -> dict[int, int]:
        return {thread: panic.line for thread, panic in outcome.panics.items()}

    for position in range(_RESULT):

        def is_enough(length: int, launch: Launch = launch, position: int = position) -> bool:
            return lines(run(_with_length(launch, position, length))) == lines(outcome)

        length = 0 if is_enough(0) else bisect.bisect_left(range(_LONGEST), True, key=is_enough)
        launch = _with_length(launch, position, length)
    return launch


def _with_length(launch: Launch, position: int, length: int) -> Launch:
    return launch._replace(lengths=(*launch.lengths[:position], length, *launch.lengths[position + 1 :]))
