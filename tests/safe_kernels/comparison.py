"""Compiles generated kernels for a device and for the host, and reports each launch on which the two disagree."""

import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import rustkernel as rk
from safe_kernels import generator, launches
from safe_kernels.generator import ARRAYS, Kernel
from safe_kernels.oracle import Launch, Oracle, Outcome, Panic

_PRELUDE = Path(__file__).with_name("prelude.rs").read_text()
# Each array lies between two margins of this many elements, which hold this value.
_MARGIN, _FILLER = 65, 99
_BLOCK = 32


class Batch:
    """The kernels of some seeds, in one module and one host library."""

    def __init__(self, seeds: Sequence[int], arch: str | None = None, **options: bool) -> None:
        """The `options` go to `rk.compile`."""
        self.kernels = [generator.generate(seed) for seed in seeds]
        self.source = "\n".join([_PRELUDE, *(kernel.source for kernel in self.kernels)])
        self.oracle = Oracle(self.source, self.kernels, options.get("debug", False))
        self.module = rk.compile(self.source, "rustc", arch, **options)
        self.counts = collections.Counter[str]()
        """How many launches of each sort have been compared."""

    def failures(self, device: str) -> Iterator[str]:
        """Yields a report for each kernel that has a launch on which the device and the host disagree."""
        for kernel in self.kernels:
            contents = launches.contents(kernel.seed)
            run_on_host = functools.partial(self.oracle.run, kernel, contents=contents)
            pending = list(launches.choose(kernel, run_on_host))
            for launch in pending:
                if (expected := run_on_host(launch)).ran_out_of_fuel:
                    continue
                self.counts["with a panic" if expected.panics else "in bounds"] += 1
                if problem := self._compare(kernel, launch, contents, expected, device):
                    yield self._report(kernel, launch, problem)
                    break
                # A launch reports one thread's panic. So another thread that panics is also launched alone.
                if expected.panics and launch.threads > 1 and kernel.has_first:
                    scalars = (*launch.scalars[:4], max(expected.panics), launch.scalars[5])
                    pending.append(launch._replace(scalars=scalars, threads=1))

    def _compare(
        self, kernel: Kernel, launch: Launch, contents: list[np.ndarray], expected: Outcome, device: str
    ) -> str:
        try:
            buffers, panic = self._run(kernel, launch, contents, device)
        except rk.KernelFault as fault:
            return f"{type(fault).__name__}: {fault}"
        thread = panic.block[0] * _BLOCK + panic.thread[0] if panic else next(iter(expected.panics), 0)
        wanted = expected.panics.get(thread)
        # The host gives a line of a library where we give the line that calls it.
        got = panic and Panic(panic.line if not wanted or wanted.line else 0, panic.message)
        if got != wanted:
            return f"thread {thread} should have had {wanted or 'no panic'}, and had {got or 'none'}"
        # A panic stops the simulator's other threads part of the way, and may leave shared memory unwritten.
        is_complete = not panic or launch.threads == 1 or (device != "sim" and kernel.layout != "shared")
        for name, buffer, array in zip(ARRAYS, buffers, expected.arrays, strict=True):
            differing = np.flatnonzero(buffer != _with_margins(array)) - _MARGIN
            for index in differing.tolist():
                if not 0 <= index < array.size:
                    return f"{name}[{index}] was written, and {name} has {array.size} elements"
                if is_complete or _is_certain(kernel, launch, name, index, thread):
                    return f"{name}[{index}] should be {array[index]}, and is {buffer[_MARGIN + index]}"
        return ""

    def _run(
        self, kernel: Kernel, launch: Launch, contents: list[np.ndarray], device: str
    ) -> tuple[list[np.ndarray], rk.KernelPanic | None]:
        """Returns each array with its margins, and the panic if there was one."""
        buffers = [_with_margins(whole[:length]) for whole, length in zip(contents, launch.lengths, strict=True)]
        if device != "sim":
            import cupy

            buffers = [cupy.asarray(buffer) for buffer in buffers]
        block, panic = min(launch.threads, _BLOCK), None
        configured = self.module[kernel.name][launch.threads // block, block].on(device)
        try:
            configured(*launch.scalars, *(buffer[_MARGIN:-_MARGIN] for buffer in buffers))
        except rk.KernelPanic as caught:
            panic = caught
        return [buffer if device == "sim" else buffer.get() for buffer in buffers], panic

    def _report(self, kernel: Kernel, launch: Launch, problem: str) -> str:
        first_line = self.source[: self.source.index(kernel.source)].count("\n") + 1
        listing = (f"{number:4} {line}" for number, line in enumerate(kernel.source.splitlines(), first_line))
        scalars = dict(zip(("n", "m", "k", "big", "first", "stride"), launch.scalars, strict=True))
        lengths = dict(zip(ARRAYS, launch.lengths, strict=True))
        details = f"{launch.threads} threads, scalars {scalars}, lengths {lengths}"
        return "\n".join([f"Seed {kernel.seed}: {problem}", details, *listing])


def _with_margins(array: np.ndarray) -> np.ndarray:
    margin = np.full(_MARGIN, _FILLER, array.dtype)
    return np.concatenate([margin, array, margin])


def _is_certain(kernel: Kernel, launch: Launch, name: str, index: int, thread: int) -> bool:
    """Returns whether an element's value is known when only this thread is known to have run to its end."""
    if name == "out":
        width = launch.scalars[0] * launch.scalars[1] % (1 << 64)
        return (index // max(width, 1) if kernel.layout == "rows" else index % launch.scalars[5]) == thread
    return index == thread if name == "result" else name != "counts"
