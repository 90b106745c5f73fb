"""Untuned kernels beside their twins in CUDA C++, on a GPU. It prints the first table of docs/performance.md.

With `--compile-only` it only fills the cache, and needs no GPU.
"""

import contextlib
import functools
import statistics
import sys
from importlib import import_module
from typing import Any

import numpy as np
from pairs import read
from untuned_cases import Case, cases

import rustkernel as rk
from rustkernel.devices.cuda import availability
from rustkernel.measure.units import duration

ROUNDS = 11
BLOCK = 256


def compile_modules() -> dict[str, rk.Module]:
    """Returns the kernels as each installed compiler builds them."""
    modules = {}
    for compiler in ("rustc", "oxide"):
        with contextlib.suppress(rk.ToolchainError):
            modules[compiler] = rk.compile(read("benchmarks/plain/kernels.rs"), compiler)
    return modules


def measure(case: Case, modules: dict[str, rk.Module], twins: Any) -> tuple[float, list[float]]:
    """Returns the twin's time, and each module's speed over the twin's. All the results must agree."""
    from rustkernel.devices.cuda.stopwatch import Stopwatch

    cupy, grid = import_module("cupy"), -(-case.outputs // BLOCK)
    inputs = [one if isinstance(one, int) else cupy.asarray(one) for one in case.inputs]
    out = cupy.zeros(case.outputs, case.dtype)
    arguments = tuple(np.int32(one) if isinstance(one, int) else one for one in (*inputs, out, case.outputs))
    works = [functools.partial(twins.get_function(case.name), (grid,), (BLOCK,), arguments)]
    for module in modules.values():
        kernel = module[case.name][grid, BLOCK].on(stream=cupy.cuda.Stream.null)
        works.append(functools.partial(kernel, *inputs, out))

    results = []
    for work in works:
        out.fill(0)
        work()
        rk.synchronize()
        results.append(out.astype(np.float64))
    for name, result in zip(modules, results[1:], strict=True):
        error = float(cupy.linalg.norm(result - results[0]) / cupy.linalg.norm(results[0]))
        assert error < 1e-3, f"{case.name} by {name} differs from its twin by {error}"

    watch = Stopwatch()
    rounds = [[watch.cold(work) for work in works] for _ in range(ROUNDS)]
    ratios = [statistics.median(times[0] / times[column] for times in rounds) for column in range(1, len(works))]
    return statistics.median(times[0] for times in rounds), ratios


def report(modules: dict[str, rk.Module]) -> None:
    twins = import_module("cupy").RawModule(code=read("benchmarks/plain/kernels.cu"))
    print(f"{availability.name(0)}\n\n| Kernel | CUDA C++ | {' | '.join(modules)} |\n|{'---|' * (2 + len(modules))}")
    table = []
    for case in cases(scale=64):
        seconds, ratios = measure(case, modules, twins)
        table.append(ratios)
        print(f"| `{case.name}` | {duration(seconds)} | {' | '.join(f'{one:.2f}' for one in ratios)} |", flush=True)
    for title, summary in (("Geometric mean", statistics.geometric_mean), ("Lowest", min)):
        print(f"| {title} | | {' | '.join(f'{summary(column):.2f}' for column in zip(*table, strict=True))} |")


def main() -> None:
    modules = compile_modules()
    if "--compile-only" not in sys.argv:
        if reason := availability.why_no_gpu():
            raise SystemExit(reason)
        report(modules)


if __name__ == "__main__":
    main()
