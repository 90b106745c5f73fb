"""Runs kernels on the host, built without optimisation, so that no pass of LLVM's or ours is shared with the device."""

import ctypes
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rustkernel import settings
from rustkernel.toolchain import process, rust, scratch
from safe_kernels.generator import ARRAYS, TICK, Kernel

FUEL = 160
"""The most iterations that one thread may run. It bounds the simulator's time."""
_FLAGS = ("--edition=2024", "--crate-type=cdylib", "-Copt-level=0", "-Cstrip=symbols")


class Launch(NamedTuple):
    scalars: tuple[int, ...]
    """The values of `n`, `m`, `k`, `big`, `first` and `stride`."""
    threads: int
    lengths: tuple[int, ...]


class Panic(NamedTuple):
    line: int
    """This is 0 if the host puts the panic in a library's source."""
    message: str


class Outcome(NamedTuple):
    arrays: list[np.ndarray]
    panics: dict[int, Panic]
    """The panic of each thread that had one, in the order in which they happened."""
    iterations: int

    @property
    def ran_out_of_fuel(self) -> bool:
        return any(panic.message == "out of fuel" for panic in self.panics.values())


class Oracle:
    def __init__(self, source: str, kernels: Sequence[Kernel], debug: bool) -> None:
        source = source.replace("#[kernel]", "").replace(TICK, "host::tick();")
        source += Path(__file__).with_name("host.rs").read_text()
        source += f"export!({' '.join(kernel.name for kernel in kernels)});"
        self._library = ctypes.CDLL(str(find_or_build(source, f"-Cdebug-assertions={'on' if debug else 'off'}")))
        self._report = ctypes.create_string_buffer(1 << 14)

    def run(self, kernel: Kernel, launch: Launch, contents: Sequence[np.ndarray]) -> Outcome:
        arrays = [whole[:length].copy() for whole, length in zip(contents, launch.lengths, strict=True)]
        words = [scalar % (1 << 64) for scalar in launch.scalars]
        words += [word for array in arrays for word in (array.ctypes.data, array.size)]
        assert len(arrays) == len(ARRAYS)
        iterations = self._library[kernel.name](
            (ctypes.c_uint64 * len(words))(*words),
            ctypes.c_size_t(launch.threads),
            ctypes.c_bool(kernel.layout == "shared"),
            ctypes.c_size_t(FUEL),
            self._report,
        )
        rows = (row.split(" ", 2) for row in self._report.value.decode().split("\f")[:-1])
        return Outcome(arrays, {int(thread): Panic(int(line), message) for thread, line, message in rows}, iterations)


def find_or_build(source: str, *flags: str) -> Path:
    """The library is kept among the compiled modules, so that it travels with them to a GPU machine with no Rust."""
    library = settings.cache() / "oracles" / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:24]}.so"
    if not library.exists():
        toolchain = rust.find_or_install()
        environment = toolchain.environment()
        linkers = [f"-Clinker={value}" for name, value in environment.items() if name.endswith("_GNU_LINKER")]
        with scratch.folder() as folder:
            (folder / "oracle.rs").write_text(source)
            result = process.run([toolchain.rustc, "oracle.rs", *_FLAGS, *flags, *linkers], env=environment, cwd=folder)
            assert result.returncode == 0, result.stderr
            library.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder / "liboracle.so", library)
    return library
