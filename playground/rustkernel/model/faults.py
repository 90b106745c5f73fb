"""Writes the full message of a kernel fault, with its source lines, its threads and its hint."""

from rustkernel.errors import DataRace, KernelFault, Triple
from rustkernel.model import excerpts
from rustkernel.model.artifact import Artifact

UNHARMED = "Your arrays and the GPU are still usable."
"""The `aftermath` of a fault that has left the CUDA context intact."""


def explain(fault: KernelFault, artifact: Artifact, aftermath: str = "", kernel: str = "") -> KernelFault:
    """Gives a fault its full message, and returns the fault.

    `aftermath` says what state the device is left in. `kernel` is the Python for the kernel that ran, if that is known.
    """
    cells, lines = artifact.request.cells, [fault.message]
    if isinstance(fault, DataRace):
        previous_place = None
        for access in fault.accesses:
            if access.place and access.place != previous_place:
                lines.append(excerpts.render(cells, access.place))
            lines.append(f"{access.verb} in {_describe_thread(access.block, access.thread)}.")
            previous_place = access.place
    else:
        if place := fault.place:
            lines.append(excerpts.render(cells, place))
        if fault.block:
            lines.append(f"in {_describe_thread(fault.block, fault.thread)}.")
    if aftermath:
        lines[-1] += f" {aftermath}"
    if fault.hint:
        lines.append(f"hint: {fault.hint}")
    if not kernel:
        kernel = artifact.signatures[0].name if len(artifact.signatures) == 1 else "kernel"
    lines.append(debug_line(fault, kernel))
    fault.args = ("\n".join(lines),)
    return fault


def debug_line(fault: KernelFault, kernel: str, arguments: str = "…") -> str:
    """Returns the last line of a fault's message, which says how to open the debugger at the fault."""
    blocks = {access.block for access in fault.accesses} if isinstance(fault, DataRace) else {fault.block}
    # A race between blocks needs them both.
    block = f", block={fault.block}" if fault.block and len(blocks) == 1 else ""
    return debug_advice(f"{kernel}.debug({arguments}{block})", "this fault")


def debug_advice(call: str, destination: str) -> str:
    """Words a call that opens the debugger. An ellipsis in `call` stands for the arguments."""
    arguments = ", with the same arguments," if "…" in call else ""
    return f"debug: `{call}`{arguments} opens the debugger at {destination}."


def _describe_thread(block: Triple, thread: Triple | None) -> str:
    return f"block {block}, thread {thread}" if thread else f"tile block {block}"
