"""Turns CUDA's errors into rustkernel's, and remembers the error that ended this process's CUDA context."""

from collections.abc import Sequence
from typing import Any

from rustkernel.errors import ArgumentError, Error, KernelFault, MemoryFault, ToolchainError
from rustkernel.model import faults, panic_record
from rustkernel.model.artifact import Artifact

_OUT_OF_MEMORY = 2
# An illegal address, a stack error, a misaligned address and an invalid address space.
_BAD_ADDRESS_STATUSES = (700, 714, 716, 717)
# Those, and a timeout, a failed assertion, an illegal instruction, an invalid program counter and a failed launch.
FATAL_STATUSES = (*_BAD_ADDRESS_STATUSES, 702, 710, 715, 718, 719)

lost_reason: str | None = None
"""How the CUDA context was lost, or None while it is usable."""
fatal_panic: tuple[KernelFault, Artifact] | None = None
"""The panic for which the watchdog has ended the context, with the module that had it."""
is_expendable = False
"""Whether this process is the isolated worker, which can lose its context without harming the user's arrays."""


def require() -> None:
    """Raises if this process has lost its CUDA context."""
    if lost_reason:
        raise ToolchainError(f"This process has had no GPU since {lost_reason}. Restart Python, or use the simulator.")


def explain(error: Any, activity: str, artifact: Artifact | None = None, printed: Sequence[str] = ()) -> Error:
    """Returns the exception to raise for a CUDA error, and records the loss of the context if the error is fatal.

    Args:
        error: CuPy's driver or runtime error.
        activity: What the GPU was doing, worded to follow "while".
        artifact: The module of the kernel that was running.
        printed: The lines that the driver printed meanwhile.
    """
    global lost_reason
    if error.status == _OUT_OF_MEMORY:
        return ArgumentError(f"The GPU ran out of memory while {activity}. Free some, or use smaller arrays.")
    if error.status not in FATAL_STATUSES:
        return ToolchainError(f"CUDA failed while {activity}: {error}. See `rustkernel doctor`.")
    lost_reason = lost_reason or f"its CUDA context was lost while {activity}"
    aftermath, hint = faults.UNHARMED, 'To find the line, run it with `.on("sim")`.'
    if not is_expendable:
        aftermath = "That ends this process's CUDA context and its GPU arrays: restart Python."
        hint += ' With `.on("isolated")`, such a fault costs only a worker process.'
    if fatal_panic:
        return faults.explain(*fatal_panic, aftermath)
    if artifact and (panic := panic_record.from_driver(artifact, printed)):
        return faults.explain(panic, artifact, aftermath)
    fault_type = MemoryFault if error.status in _BAD_ADDRESS_STATUSES else KernelFault
    advice = faults.debug_advice("kernel.debug(…)", "the fault, on the simulator")
    return fault_type(f"The GPU reported {error} while {activity}. {aftermath}\nhint: {hint}\n{advice}", hint=hint)
