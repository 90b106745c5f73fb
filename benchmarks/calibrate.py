"""Measures this GPU's constants for `k.estimate`, and stores them in the package under the card's name.

The kernels are in estimates/micro.cu. Most are timed at two sizes, so that the cost of a launch cancels out.
"""

import json
import statistics
from typing import Any

import numpy as np
from estimates.microbenchmarks import LONG, SHORT, Bench

from rustkernel.measure.estimation import calibration

MB = 1 << 20
SECTOR = 32
PIPES = ("f32", "f64", "f16", "integer", "multiply", "special", "shuffle", "barrier")
EVERYWHERE, IN_L2 = 256 * MB - 1, MB - 1
"""Masks for the index of a word, which spread accesses over 1 GB or keep them within 4 MB."""


def multiprocessor_cycles(bench: Bench) -> dict[str, float]:
    """How long one warp's instruction, one sector or one block occupies each unit of a multiprocessor."""
    full, warps = (4 * bench.multiprocessors, 256), 32

    def access(name: str, *args: Any) -> float:
        return bench.slope(name, *full, (16, 80), *args, bench.out) / 32 / warps

    cycles = {pipe: bench.slope(f"{pipe}_rate", *full, (SHORT, LONG), bench.out) / 128 / warps for pipe in PIPES}
    return cycles | {
        "shared": access("shared_rate", 1),
        "l1": access("l1_rate", 1, bench.zeros),
        # With lanes 33 words apart, each has a line and a bank of its own.
        "l1_line": access("l1_rate", 33, bench.zeros) / 32,
        "l2_port": bench.slope("read_quads", 8, 1024, (48, 240), 4 * MB // 16 - 1, bench.zeros, bench.out) / 512,
        "block": bench.per_block("nothing", 32),
    }


def gpu_cycles(bench: Bench) -> dict[str, float]:
    """How long one sector, one line or one atomic occupies each unit that the whole GPU shares."""

    def word(name: str, stride: int, mask: int, grids: tuple[int, int] = (1024, 4096)) -> float:
        args = stride, mask, bench.scratch, bench.out
        small, large = (bench.cycles(name, grid, 256, *args, is_cold=mask == EVERYWHERE) for grid in grids)
        return (large - small) / (8 * 256 * (grids[1] - grids[0]))

    def streamed(name: str, sizes: tuple[int, int], *args: Any, is_cold: bool = True, quads: int = 1) -> float:
        small, large = (bench.cycles(name, size * 256 // quads, 256, *args, is_cold=is_cold) for size in sizes)
        return (large - small) / ((sizes[1] - sizes[0]) * MB / SECTOR)

    read = streamed("read_quads", (256, 1024), 4, 2**31 - 1, bench.zeros, bench.out, quads=4)
    return {
        "l2_read": word("read_words", 8, IN_L2),
        "l2_read_line": word("read_words", 0, IN_L2),
        "l2_write": streamed("write_quads", (64, 256), 4 * MB // 16 - 1, bench.scratch, is_cold=False),
        "l2_write_line": word("write_words", 0, IN_L2),
        "dram_read": read,
        "dram_write": streamed("copy_quads", (256, 1024), bench.zeros, bench.scratch) - read,
        "dram_line": word("read_words", 0, EVERYWHERE),
        "atomic": word("add_words", 0, IN_L2),
        "same_slice": word("add_words", 1, 0, (64, 256)),
        "same_float": word("add_floats", 1, 0, (64, 256)),
    }


def latencies(bench: Bench) -> dict[str, float]:
    """The cycles until an instruction's result can be used."""

    def chase(lines: int, steps: tuple[int, int], is_cold: bool = False) -> float:
        return bench.slope("chase", 1, 1, steps, bench.links(lines), bench.out, is_cold=is_cold)

    def step(pipe: str, threads: int = 32) -> float:
        return bench.slope(f"{pipe}_latency", 1, threads, (SHORT, LONG), bench.out) / 128

    loop = bench.slope("f32_rate", 1, 32, (SHORT, LONG), bench.out) - 128
    return {pipe: step(pipe) for pipe in ("f64", "special", "shuffle", "barrier")} | {
        "barrier_warp": (step("barrier", 1024) - step("barrier")) / 31,
        # A round of 128 independent instructions takes this much longer than they do.
        "branch": loop,
        "shared": bench.slope("shared_latency", 1, 32, (16, 80), 0, bench.out) / 32,
        "l1": chase(64, (4096, 8192)),
        "l2": chase(32768, (4096, 8192)),
        "dram": read_in_turn(bench, 4),
    }


def read_in_turn(bench: Bench, warps: int) -> float:
    """The cycles of one load from DRAM, when each multiprocessor has so many warps that each wait for one."""
    grid = bench.multiprocessors * warps // 4
    return bench.slope("read_in_turn", grid, 128, (64, 320), bench.zeros, bench.out, is_cold=True)


def overlap(bench: Bench, latency: float, sector: float) -> float:
    """The power that combines latency and bandwidth into the time that is measured where the two are alike."""
    measured, bandwidth = read_in_turn(bench, 64), bench.multiprocessors * 64 * 4 * sector
    powers = np.arange(1, 8, 0.05)
    return float(powers[np.abs((latency**powers + bandwidth**powers) ** (1 / powers) - measured).argmin()])


def block_latencies(bench: Bench, latency: float, shared: dict[str, float], power: float) -> dict[str, float]:
    """How long a block of a plain copy holds its place, beyond its one load: a fixed part, and one for each warp."""

    def overhead(threads: int) -> float:
        wave = bench.per_block("copy_one", threads, bench.zeros, bench.scratch, is_cold=True) * 2048 / threads
        bandwidth = bench.multiprocessors * 256 * (shared["dram_read"] + shared["dram_write"])
        return float((wave**power - bandwidth**power) ** (1 / power) - latency)

    per_warp = (overhead(1024) - overhead(256)) / 24
    return {"block": overhead(256) - 8 * per_warp, "block_warp": per_warp}


def l2_bytes(bench: Bench) -> int:
    """The largest array that is read over and over nearly as fast as a small one."""

    def cycles(size: int) -> float:
        return bench.cycles(
            "read_quads", 8 * bench.multiprocessors, 256, 48, size * MB // 16 - 1, bench.zeros, bench.out
        )

    return MB * max(size for size in (4, 8, 16, 20, 24, 28, 32, 40, 48, 64) if cycles(size) < 1.2 * cycles(4))


def constants(bench: Bench) -> dict[str, Any]:
    shared, latency = gpu_cycles(bench), latencies(bench)
    power = overlap(bench, latency["dram"], shared["dram_read"])
    launch = statistics.median(bench.cycles("nothing", 1, 256, is_cold=True) for _ in range(5))
    # A copy of 64 MB ends sooner than its size suggests, by the writes that it leaves in the cache.
    copy = bench.cycles("copy_quads", 64 * 256, 256, bench.zeros, bench.scratch, is_cold=True) - launch
    saved = 64 * MB / SECTOR * (shared["dram_read"] + shared["dram_write"]) - copy
    mma = bench.slope("mma_rate", 4 * bench.multiprocessors, 256, (SHORT, LONG), bench.out) / 128 / 32
    return {
        "capability": bench.capability,
        "multiprocessors": bench.multiprocessors,
        "clock": bench.clock,
        "l1_bytes": bench.shared_bytes,
        "l2_bytes": l2_bytes(bench),
        "unwritten_bytes": max(round(saved / shared["dram_write"] * SECTOR), 0),
        "launch_seconds": launch / bench.clock,
        "overlap": power,
        "cycles": multiprocessor_cycles(bench),
        "gpu_cycles": shared,
        "latency": latency | block_latencies(bench, latency["dram"], shared, power),
        "tensor_flops": {
            "mma": 2 * 16 * 8 * 16 / mma,
            "wgmma": bench.library_flops() / bench.clock / bench.multiprocessors,
        },
    }


def main(bench: Bench) -> None:
    rounded = json.loads(json.dumps(constants(bench)), parse_float=lambda text: float(f"{float(text):.4g}"))
    path = calibration.FOLDER / f"{bench.name}.json"
    path.write_text(json.dumps(rounded, indent=2) + "\n")
    print(f"{path}\n{path.read_text()}")


if __name__ == "__main__":
    main(Bench())
