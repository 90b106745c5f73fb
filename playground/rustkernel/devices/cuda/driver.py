"""Loads and unloads GPU code through CuPy's RawModule, and names the errors that CUDA raises."""

import contextlib
import functools
import weakref
from pathlib import Path
from typing import Any

import cupy

from rustkernel.toolchain import scratch

CUDADriverError = cupy.cuda.driver.CUDADriverError
CUDARuntimeError = cupy.cuda.runtime.CUDARuntimeError
ERRORS = CUDADriverError, CUDARuntimeError

_unused: list[tuple[Any, int]] = []
"""The modules whose owners have been garbage collected, each with its GPU."""


def load(code: bytes, suffix: str) -> Any:
    """Loads code on the current GPU, and returns its RawModule. The suffix is "ptx" or "cubin"."""
    # RawModule memoises on the path, so each load gets a new path, and with it statics of its own.
    with scratch.folder() as folder:
        path = folder / f"module.{suffix}"
        path.write_bytes(code)
        module = cupy.RawModule(path=str(path))
        module.compile()
        return module


@functools.cache
def instrument(gpu: int, name: str) -> Any:
    """A kernel of instruments.ptx, loaded on the current GPU. `gpu` is only the cache's key."""
    return load(Path(__file__).with_name("instruments.ptx").read_bytes(), "ptx").get_function(name).kernel


def unload_with(owner: object, raw_module: Any, gpu: int) -> None:
    """Lets `unload_unused` unload a RawModule once its owner has been garbage collected."""
    # Unloading waits for the GPU, so the finaliser must not do it itself.
    weakref.finalize(owner, _unused.append, (raw_module.module, gpu))


def unload_unused() -> None:
    """Unloads the modules that have no owner. RawModule's memo would otherwise keep each one for ever."""
    while _unused:
        try:
            module, gpu = _unused.pop()
        except IndexError:  # Another thread took the last one.
            return
        handle, module.ptr = module.ptr, 0
        with contextlib.suppress(*ERRORS), cupy.cuda.Device(gpu):
            cupy.cuda.driver.moduleUnload(handle)
