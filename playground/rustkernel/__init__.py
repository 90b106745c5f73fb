"""Write a Rust GPU kernel, call it on your arrays, and see whether it is right and how fast it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rustkernel.errors import (
    ArgumentError,
    BarrierDivergence,
    CompileError,
    DataRace,
    Diagnostic,
    Error,
    KernelFault,
    KernelPanic,
    KernelTimeout,
    MemoryFault,
    Mismatch,
    ToolchainError,
    UninitializedRead,
    Unsupported,
)

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from rustkernel.devices import default_device, synchronize
    from rustkernel.kernel import Kernel
    from rustkernel.measure.bench import Timing, scaling
    from rustkernel.measure.compare import compare
    from rustkernel.measure.play import play
    from rustkernel.measure.trace import Trace
    from rustkernel.measure.tune import Sweep
    from rustkernel.module import Module, compile, load
    from rustkernel.run import Run

__all__ = [
    "ArgumentError",
    "BarrierDivergence",
    "CompileError",
    "DataRace",
    "Diagnostic",
    "Error",
    "Kernel",
    "KernelFault",
    "KernelPanic",
    "KernelTimeout",
    "MemoryFault",
    "Mismatch",
    "Module",
    "Run",
    "Sweep",
    "Timing",
    "ToolchainError",
    "Trace",
    "UninitializedRead",
    "Unsupported",
    "compare",
    "compile",
    "default_device",
    "load",
    "play",
    "scaling",
    "synchronize",
]

# These need NumPy, which would be most of the time that `%load_ext rustkernel` takes.
_LAZY = {
    "Kernel": "kernel",
    "Module": "module",
    "Run": "run",
    "Sweep": "measure.tune",
    "compare": "measure.compare",
    "play": "measure.play",
    "scaling": "measure.bench",
    "Timing": "measure.bench",
    "Trace": "measure.trace",
    "compile": "module",
    "load": "module",
    "default_device": "devices",
    "synchronize": "devices",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'rustkernel' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"rustkernel.{_LAZY[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from rustkernel_magics import register

    register(shell)
