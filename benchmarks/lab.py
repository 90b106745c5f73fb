"""Whether the lab's instruments can be trusted, and whether its views keep up. It needs a GPU."""

import csv
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from edits import editor, has_rust
from pairs import read, seconds

import rustkernel as rk
from rustkernel.devices.cuda import availability
from rustkernel.measure.units import duration
from rustkernel.views import plots

SAXPY, MATMUL, MANDELBROT = (
    rk.compile(read(f"templates/gallery/{name}.rs"), "rustc")[name] for name in ("saxpy", "matmul", "mandelbrot")
)
_PROFILED = 9


def launches() -> Iterator[tuple[str, rk.Kernel, tuple[Any, ...]]]:
    import cupy

    rng = np.random.default_rng(0)
    for count in (5_000_000, 1 << 24, 1 << 26):
        yield f"saxpy {count:,}", SAXPY, (2.0, *cupy.asarray(rng.random((3, count), np.float32)))
    for side in (384, 1024):
        a, b, c = cupy.asarray(rng.random((3, side, side), np.float32))
        yield f"matmul {side}³", MATMUL[(side // 16, side // 16), (16, 16)], (a, b, side, side, c)
    yield "Mandelbrot 1024²", MANDELBROT, (-0.6, 0.0, 3.0, 256, cupy.asarray(np.zeros((1024, 1024), "u4")))


def beside_nsight() -> None:
    command = ["ncu", "--csv", "--print-units=base", "--clock-control=none", "--metrics=gpu__time_duration.sum"]
    said = subprocess.check_output([*command, sys.executable, __file__, "--launch"], text=True)
    rows = csv.DictReader(said[said.index('"ID"') :].splitlines())
    theirs = iter([float(row["Metric Value"].replace(",", "")) / 1e9 for row in rows])
    for name, kernel, args in launches():
        ours, profiled = kernel.bench(*args).median, statistics.median(next(theirs) for _ in range(_PROFILED))
        difference = f"{ours / profiled - 1:+.1%}; target within 5% from 20 µs"
        print(f"{name}, bench and Nsight Compute: {duration(ours)} and {duration(profiled)}, {difference}")


def ties() -> None:
    import cupy

    for count in (1 << 10, 1 << 26):
        args = 2.0, *cupy.ones((3, count), "f4")
        row = rk.compare({name: lambda: SAXPY(*args) for name in ("one", "other")}).rows[1]  # noqa: B023
        verdict = "a tie" if row["within_noise"] else "no tie"
        print(f"saxpy {count:,} under two names: {row['ratio'] - 1:+.2%}, called {verdict}; target within 2%")


def edit_to_panel() -> None:
    title = "edit to drawn panel" if has_rust() else "new PTX to drawn panel (add host.py's edit to PTX)"
    with editor() as edit:
        print(f"{title}: {duration(statistics.median(seconds(edit) for _ in range(5)))}")


def views() -> None:
    import cupy

    player = rk.play(MANDELBROT, -0.6, 0.0, 3.0, 256, cupy.zeros((1024, 1024), "u4"), sliders={"span": (0.1, 3.0)})
    frames = [seconds(lambda: player._render({"span": span})) for span in np.linspace(0.1, 3, 30)]  # noqa: B023
    print(f"a frame of Mandelbrot 1024², from slider to PNG: {duration(statistics.median(frames))}")
    for shape in ((10**8,), (10**4, 10**4)):
        array = cupy.arange(10**8, dtype="f4").reshape(shape)
        first, again = (duration(seconds(lambda: plots.draw("out", array))) for _ in range(2))  # noqa: B023
        print(f"drawing an array of shape {shape}: {first} the first time, then {again}; target under 1 s")


if __name__ == "__main__" and "--compile-only" not in sys.argv:
    if "--launch" in sys.argv:
        for launch in launches():
            for _ in range(_PROFILED):
                launch[1](*launch[2])
    elif not availability.why_no_gpu():
        beside_nsight() if shutil.which("ncu") else print("There is no ncu on PATH to compare bench with.")
        ties()
        views()
        edit_to_panel()
