"""Write a Rust GPU kernel, call it on your arrays, and see whether it is right and how fast it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rustkernel import released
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
    Place,
    RaceAccess,
    ToolchainError,
    UninitializedRead,
    Unsupported,
)

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from rustkernel.api.kernel import Kernel
    from rustkernel.api.module import Module, compile, load
    from rustkernel.apps.session import Session
    from rustkernel.devices import default_device, synchronize
    from rustkernel.launch.tensor_maps import TensorMap, tensor_map
    from rustkernel.measure.bench import scaling
    from rustkernel.measure.compare import compare
    from rustkernel.measure.comparison import Comparison
    from rustkernel.measure.counts import Counts
    from rustkernel.measure.debugging.recording import Recording, Write
    from rustkernel.measure.estimation.result import Estimate
    from rustkernel.measure.timing import Scaling, Timing
    from rustkernel.measure.trace import LineCounts, Trace
    from rustkernel.measure.tuning.sweep import Sweep
    from rustkernel.model.signature import (
        Contract,
        Field,
        Generic,
        Layout,
        Parameter,
        Requirement,
        Signature,
        Space,
        Tensor,
    )
    from rustkernel.runtime.run import Run
    from rustkernel.runtime.variant import Resources, Variant
    from rustkernel.views.play import play
    from rustkernel.views.player import Player

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BarrierDivergence",
    "Comparison",
    "CompileError",
    "Contract",
    "Counts",
    "DataRace",
    "Diagnostic",
    "Error",
    "Estimate",
    "Field",
    "Generic",
    "Kernel",
    "KernelFault",
    "KernelPanic",
    "KernelTimeout",
    "Layout",
    "LineCounts",
    "MemoryFault",
    "Mismatch",
    "Module",
    "Parameter",
    "Place",
    "Player",
    "RaceAccess",
    "Recording",
    "Requirement",
    "Resources",
    "Run",
    "Scaling",
    "Session",
    "Signature",
    "Space",
    "Sweep",
    "Tensor",
    "TensorMap",
    "Timing",
    "ToolchainError",
    "Trace",
    "UninitializedRead",
    "Unsupported",
    "Variant",
    "Write",
    "compare",
    "compile",
    "default_device",
    "load",
    "play",
    "scaling",
    "synchronize",
    "tensor_map",
]

# These are imported on first use. They need NumPy, which would be most of the time that `%load_ext rustkernel` takes.
_LAZY_EXPORTS = {
    "api.kernel": ["Kernel"],
    "api.module": ["Module", "compile", "load"],
    "apps.session": ["Session"],
    "devices": ["default_device", "synchronize"],
    "launch.tensor_maps": ["TensorMap", "tensor_map"],
    "measure.bench": ["scaling"],
    "measure.compare": ["compare"],
    "measure.comparison": ["Comparison"],
    "measure.counts": ["Counts"],
    "measure.debugging.recording": ["Recording", "Write"],
    "measure.estimation.result": ["Estimate"],
    "measure.timing": ["Scaling", "Timing"],
    "measure.trace": ["LineCounts", "Trace"],
    "measure.tuning.sweep": ["Sweep"],
    "model.signature": [
        "Contract",
        "Field",
        "Generic",
        "Layout",
        "Parameter",
        "Requirement",
        "Signature",
        "Space",
        "Tensor",
    ],
    "runtime.run": ["Run"],
    "runtime.variant": ["Resources", "Variant"],
    "views.play": ["play"],
    "views.player": ["Player"],
}

released.install()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY_EXPORTS.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"rustkernel.{module}"), name)
                return value
        raise AttributeError(f"module 'rustkernel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """IPython calls this for `%load_ext rustkernel`."""
    # The magics import this package, so it names them only by string.
    import_module("rustkernel_magics").register(shell)
