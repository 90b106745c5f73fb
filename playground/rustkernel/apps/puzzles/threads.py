"""The SIMT puzzles. Each has a function of the same name that makes a case, with NumPy's answer."""

import math

import numpy as np

from rustkernel.apps.puzzles.puzzle import Budget, Case, Puzzle, Series, distinct
from rustkernel.launch.kinds import KernelKind

# With blocks of 8, these give a partial block, a partial last block, a last block with one element, an exact fit, and
# many blocks.
_LENGTHS = (5, 20, 25, 32, 203)


def _rewind(n: int) -> Case:
    x = distinct(n)
    return Case({"x": x}, x[::-1])


def _odometer(n: int) -> Case:
    days = distinct(n)
    return Case({"x": np.cumsum(days)}, days)


def _unshuffle(n: int) -> Case:
    x, home = distinct(n), np.argsort(distinct(n, low=2)).astype(np.uint32)
    return Case({"x": x, "home": home}, x[np.argsort(home)])


def _limiter(n: int, threads: int) -> Case:
    x = distinct(n, low=-max(2 * n, 20))
    limit = float(min(x.max(), -x.min())) - 0.5
    return Case({"x": x, "limit": limit}, np.clip(x, -limit, limit), (threads,))


def _portrait(height: int, width: int) -> Case:
    x = distinct(height, width)
    return Case({"x": x, "height": height, "width": width}, np.rot90(x, -1))


def _fade(frames: int) -> Case:
    x = distinct(frames, 8)
    gains = np.arange(1, frames + 1, dtype=np.float32)[:, None] / frames
    return Case({"x": x.ravel()}, (x * gains).ravel(), (frames,))


def _heats(n: int) -> Case:
    x = distinct(n)
    places = [np.argsort(np.argsort(heat)) + 1 for heat in np.split(x, range(8, n, 8))]
    return Case({"x": x}, np.concatenate(places).astype(np.uint32))


def _despike(n: int) -> Case:
    x = distinct(n)
    # A spike at either end survives only if the kernel repeats that end as its own neighbour, as the task asks.
    x[0], x[-1] = x.max() + 1, -1
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "edge"), 3)
    return Case({"x": x}, np.median(windows, axis=1))


def _coins(n: int, rounds: int) -> Case:
    x = distinct(n, low=10, dtype=np.uint32)
    tables = np.split(x, range(8, n, 8))
    for _ in range(rounds):
        tables = [table - table // 2 + np.roll(table // 2, 1) for table in tables]
    return Case({"x": x, "rounds": rounds}, np.concatenate(tables))


def _cheapest(n: int) -> Case:
    x = distinct(n)
    return Case({"x": x}, np.minimum.reduceat(x, range(0, n, 32)), (n,))


def _election(n: int) -> Case:
    x, initial = distinct(n, dtype=np.uint32) % 4, distinct(4, dtype=np.uint32)
    return Case({"x": x}, initial + np.bincount(x, minlength=4).astype(np.uint32), (n,), initial)


def _speeding(n: int) -> Case:
    x, initial = distinct(n, low=20), np.array([100], np.uint32)
    # One car is exactly at the limit, which tells `>` from `>=`.
    limit = float(np.sort(x)[n // 3])
    return Case({"x": x, "limit": limit}, initial + int(np.count_nonzero(x > limit)), (n,), initial)


def _pivot(height: int, width: int) -> Case:
    x = distinct(height, width)
    return Case({"x": x, "height": height, "width": width}, x.T, (width, height))


def _menu(dishes: int) -> Case:
    x, table = distinct(dishes, 8, dtype=np.float16), distinct(8, 8, low=2, dtype=np.float16)
    return Case({"x": x, "table": table}, x.astype(np.float32) @ table, (32 * math.ceil(dishes / 16),))


def _league(rounds: int, players: int) -> Case:
    x = distinct(rounds, players, dtype=np.uint32)
    wins = x.reshape(rounds, -1, 8, 1) > x.reshape(rounds, -1, 1, 8)
    return Case({"x": x}, wins.sum((0, 3), np.uint32).ravel())


def _potluck(guests: int) -> Case:
    x, tables = distinct(guests, dtype=np.uint32), np.arange(guests) // 16
    return Case({"x": x}, np.bincount(tables, x).astype(np.uint32)[tables] - x, (16 * math.ceil(guests / 16),))


def _reads_per_block(limit: int) -> Budget:
    return Budget(
        "reads of global memory", f"at most {limit} reads of global memory a block", lambda _, blocks: limit * blocks
    )


def _reads_per_thread(limit: int) -> Budget:
    return Budget("reads by one thread", f"at most {limit} reads by any one thread", lambda *_: limit)


_PUZZLES = (
    Puzzle(
        "rewind",
        "a thread for each element",
        "Play a recording backwards: `out = x[::-1]`.",
        "There is no loop. Thread 0 needs the last sample, thread 1 the one before, and `x.len()` is how many there "
        "are. Rust has no negative indices.",
        _rewind,
        _LENGTHS,
    ),
    Puzzle(
        "odometer",
        "guarding the edges",
        "`x` is a new car's odometer each evening. Find how far it went each day: `out = np.diff(x, prepend=0)`.",
        "Begin as `rewind` does. Day 0 has no day before it, and a `usize` cannot go below 0, so choose with "
        "`if i > 0 { … } else { 0.0 }`.",
        _odometer,
        _LENGTHS,
    ),
    Puzzle(
        "unshuffle",
        "writing somewhere else",
        "Card i belongs at `home[i]`, and no two have the same home. Put the pack in order: `out[home] = x`.",
        "Until now, `get_mut` skipped the threads past the end. Here you must skip them: `if i < x.len()`. An index is "
        "a `usize`, so write `home[i] as usize`.",
        _unshuffle,
        _LENGTHS,
    ),
    Puzzle(
        "limiter",
        "more work than threads",
        "Keep a recording from getting too loud: `out = np.clip(x, -limit, limit)`. There may be far fewer threads "
        "than samples.",
        "Start at `me`, and go on in steps of `threads` while you are inside `x`. Write with `get_unchecked_mut`, as "
        "in `unshuffle`.",
        _limiter,
        ((11, 16), (37, 16), (48, 8), (203, 24)),
        [
            Budget(
                "reads by one thread",
                "no thread reads more than twice its share",
                lambda case, _: 2 * math.ceil(case.expected.size / case.threads[0]),
            )
        ],
    ),
    Puzzle(
        "portrait",
        "rows and columns",
        "Turn a photograph a quarter turn clockwise: `out = np.rot90(x, -1)`.",
        "`x` is flat, so x[r, c] is `x[r * width + c]`. The top row of `out` is the left column of `x`, from the "
        "bottom up.",
        _portrait,
        ((2, 3), (6, 10), (8, 8), (19, 13)),
    ),
    Puzzle(
        "fade",
        "neighbours read neighbours",
        "`x` is frames of 8 samples, end to end. Fade it in: multiply each sample of frame f by `(f + 1) / frames`. "
        "There is a thread for each frame.",
        "If a thread takes a whole frame, each load of a warp touches 32 sectors. Share the samples out as `limiter`'s "
        "hint does, and it touches 4. Sample i is in frame `i / CHANNELS`.",
        _fade,
        (5, 20, 64, 203),
        [Budget("sectors", "at most 3 sectors a frame", lambda case, _: 3 * case.threads[0])],
    ),
    Puzzle(
        "heats",
        "shared memory and a barrier",
        "`x` is the times of runners in heats of 8, and the last heat may be short. Give each runner's place in their "
        "own heat, 1 for the fastest.",
        "Every thread writes `TIMES[t]`, then calls `thread::sync_threads()`, and only then looks at the others. An "
        "empty lane can run in `f32::INFINITY`.",
        _heats,
        _LENGTHS,
        [_reads_per_block(16)],
    ),
    Puzzle(
        "despike",
        "what lies over a block's edge",
        "Replace each reading by the median of itself and its two neighbours. The first and the last stand in for "
        "their own missing neighbour.",
        "Thread t's own reading goes in `NEAR[t + 1]`. Thread 0 also fills `NEAR[0]`, and thread 7 `NEAR[9]`. "
        "`i.min(last)` keeps an index inside `x`. Then comes the barrier.",
        _despike,
        _LENGTHS,
        [_reads_per_block(10)],
    ),
    Puzzle(
        "coins",
        "barriers in a loop",
        "Players sit at tables of 8, and the last may have fewer. In each round they all pass half of their coins, "
        "rounded down, to the next player. What does each end with?",
        "A round needs two barriers: one so that nobody takes before all have put, and one so that nobody puts again "
        "before all have taken.",
        _coins,
        ((5, 2), (20, 3), (25, 1), (32, 0), (203, 5)),
        [_reads_per_block(16)],
    ),
    Puzzle(
        "cheapest",
        "reducing by halves",
        "Each block has 32 shops' prices for one item, and the last may have fewer. Find the lowest price of each.",
        "Fill BEST, with `f32::INFINITY` for a missing shop. Then 16 threads each keep the lower of `BEST[t]` and "
        "`BEST[t + 16]`, then 8 do the same, and so on, with a barrier before each step.",
        _cheapest,
        # The last size has enough blocks for each of the 32 positions to hold the lowest price in some block.
        (21, 45, 64, 9001),
        [_reads_per_thread(16)],
    ),
    Puzzle(
        "election",
        "atomics",
        "`x` is a box of votes, each the number of a candidate. Add them to the counts so far, in `out`.",
        "Between one thread's load and its store, another can do the same, and a vote is lost. `fetch_add` does both "
        "as one step.",
        _election,
        _LENGTHS,
    ),
    Puzzle(
        "speeding",
        "a warp acts together",
        "`x` is the speeds of cars. Add the number that are above `limit` to `out[0]`.",
        "A lane past the end votes `false`, or returns before the ballot. `.count_ones()` counts the bits, and "
        "lane 0 adds them. A block here has two warps.",
        _speeding,
        (21, 50, 128, 203),
        [
            Budget("atomics on global memory", "at most one atomic a warp", lambda _, blocks: 2 * blocks),
            _reads_per_thread(8),
        ],
    ),
    Puzzle(
        "pivot",
        "bank conflicts",
        "Swap a table's rows and columns, `out = x.T`, while each warp both reads and writes along a row.",
        "Slot s is in bank `s % 32`. With rows of 32 slots a whole column is in one bank, and its readers take turns. "
        "PATCH has room for rows of 33.",
        _pivot,
        ((20, 27), (32, 32), (40, 70), (95, 33)),
        [
            Budget("bank conflicts", "no bank conflicts", lambda *_: 0),
            Budget("sectors", "at most 10 sectors a warp", lambda _, blocks: 10 * 32 * blocks),
        ],
    ),
    Puzzle(
        "menu",
        "fragments for the tensor cores",
        "Each row of `x` is a dish's amounts of 8 ingredients, and each row of `table` is an ingredient's 8 nutrients. "
        "Find the nutrients of each dish, `out = x @ table`, with one `mma.sync` for every 16 dishes.",
        "`a0` and `a1` come from the same places of `x` as the lane's sums go to in `out`. `b` has those places of "
        "`table.T`. Every lane must make the call, so a lane past the last dish passes 0.",
        _menu,
        (5, 20, 32, 59),
        [_reads_per_thread(6)],
        arch="sm_80",
    ),
    Puzzle(
        "league",
        "copies that run by themselves",
        "Each row of `x` is one round's scores, and each block is a league of 8 players. In each round, a player gets "
        "a point for each lower score in their league. Find each player's points.",
        "`cp_async_wait_group(1)` leaves only the newest group in flight, and covers only this thread's copies. So a "
        "barrier must follow it. Another must come between the reads of a stage and the next fetch into that stage.",
        _league,
        ((1, 8), (3, 16), (4, 8), (21, 40)),
        [Budget("ordinary reads of global memory", "only `fetch` may read `x`", lambda *_: 0)],
        arch="sm_80",
    ),
    Puzzle(
        "potluck",
        "blocks that share in a cluster",
        "`x` is how much food each guest has brought. A table has 16 guests, who are two blocks. Find how much the "
        "others at each guest's table have brought.",
        "`sync_threads` waits only for this block, and `cluster_sync` for both. You need it twice, because a block's "
        "shared memory is gone as soon as that block ends.",
        _potluck,
        _LENGTHS,
        [_reads_per_block(8)],
        arch="sm_90",
    ),
)

SERIES = Series(
    _PUZZLES,
    KernelKind.SIMT,
    actor="thread",
    launch_phrase="{grid} {blocks} of {threads} threads",
    chart_caption="Each row is a thread, and each band a {band}.",
    map_caption="One {highlighted} is in full colour, and the rest of its block pale.",
)
