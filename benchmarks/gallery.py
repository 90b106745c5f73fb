"""Each kernel of the gallery beside its peers, on a GPU with PyTorch. It prints the table of docs/performance.md.

Any arguments choose rows by a word in their titles. With `--compile-only` it only fills the cache, and needs no GPU.
"""

import functools
import statistics
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from cases import Case, Data, simt_cases, tile_cases
from pairs import read
from unchecked import without_bounds_checks

import rustkernel as rk
from rustkernel.devices.cuda import availability
from rustkernel.measure.units import duration

ROUNDS = 21
UNCHECKED = "rustc, no bounds checks"


@functools.cache
def module(name: str, compiler: str, defines: tuple[tuple[str, int], ...] = ()) -> rk.Module:
    source = read(f"templates/gallery/{name}.rs")
    if compiler != UNCHECKED:
        return rk.compile(source, compiler, defines=dict(defines))
    with without_bounds_checks():
        return rk.compile(f"{source}// {UNCHECKED}", "rustc", defines=dict(defines))


def variants(case: Case) -> dict[str, Callable[[], object]]:
    """For each compiler that is installed, a function that queues the case's launches."""
    launchers: dict[str, Callable[[], object]] = {}
    for compiler in ["cutile"] if case.template.startswith("tiles/") else ["rustc", UNCHECKED, "oxide"]:
        try:
            launches = case.launches(module(case.template, compiler, case.defines))
            for kernel, args in launches:
                kernel.specialize(*args)
        except rk.ToolchainError:
            continue
        launchers[compiler] = functools.partial(queue, case, launches)
    return launchers


def queue(case: Case, launches: list[tuple[rk.Kernel, tuple[Any, ...]]]) -> None:
    for array in case.zeroed:
        array.zero_()
    for kernel, args in launches:
        kernel.on(stream=import_module("cupy").cuda.Stream.null)(*args)


def rows(case: Case) -> Iterator[str]:
    from rustkernel.devices.cuda.stopwatch import Stopwatch

    ours, peers, expected = variants(case), case.peers(), case.expected().double()
    for name, work in ours.items():
        case.out.view(import_module("torch").uint8).fill_(0xFF)
        work()
        rk.synchronize()
        error = float((case.out.double() - expected).norm() / expected.norm())
        assert error <= case.tolerance, f"{case.title} by {name} is wrong by {error}"
    watch, works = Stopwatch(), {**ours, **{name: work for name, (work, _) in peers.items()}}
    for work in works.values():
        work()
    rounds = [{name: watch.cold(work) for name, work in works.items()} for _ in range(ROUNDS)]

    def ratio(own: str, peer: str) -> str:
        low, middle, high = statistics.quantiles([times[peer] * peers[peer][1] / times[own] for times in rounds])
        return f"{middle:.2f} ± {(high - low) / 2:.2f}"

    time = duration(statistics.median(times[next(iter(ours))] for times in rounds))
    strongest_first = sorted(
        peers, key=lambda peer: statistics.median(times[peer] for times in rounds) * peers[peer][1]
    )
    for position, peer in enumerate(strongest_first):
        start = f"{case.title} | {time}" if not position else " | "
        yield f"| {start} | {peer} | {' | '.join(ratio(own, peer) for own in ours)} |"


def main() -> None:
    words, is_compiling = [word for word in sys.argv[1:] if word[0] != "-"], "--compile-only" in sys.argv
    if not is_compiling and (reason := availability.why_no_gpu()):
        raise SystemExit(reason)
    if not is_compiling:
        print(availability.name(0))
    for cases, columns in ((simt_cases, ["rustc", UNCHECKED, "oxide"]), (tile_cases, ["cuTile-rs"])):
        print(f"\n| Kernel | Time | Peer | {' | '.join(columns)} |\n|{'---|' * (3 + len(columns))}")
        for case in cases(Data(is_real=not is_compiling)):
            if is_compiling:
                variants(case)
            elif not words or any(word in case.title for word in words):
                print(*rows(case), sep="\n", flush=True)


if __name__ == "__main__":
    main()
