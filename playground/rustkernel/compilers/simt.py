"""What the compilers of cuda-oxide source share: the crate that they are given, and the work on their PTX."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from rustkernel import ptx as ptx_reader
from rustkernel.artifact import Artifact, Request
from rustkernel.compilers import diagnostics, llvm_panics, ptx_lines, ptx_panics
from rustkernel.errors import Diagnostic
from rustkernel.signature import Signature
from rustkernel.syntax import kernels
from rustkernel.toolchain import nvidia

_MOST_STATIC_SHARED = 48 << 10
# The driver supplies these to any module.
_SYSTEM_CALLS = {"vprintf", "malloc", "free"}


def write_crate(request: Request, folder: Path) -> list[str]:
    """Writes the source into `folder`, and gives the arguments with which rustc, run there, reads it.

    The cell is the crate's root as it stands, so rustc's lines and columns are the user's own.
    """
    root = request.cells[0]
    (folder / root.name).write_text(root.text, encoding="utf-8")
    return [
        root.name,
        "--crate-name=cell",
        "--crate-type=lib",
        "--edition=2024",
        "--error-format=json",
        "--json=diagnostic-rendered-ansi",
        "--diagnostic-width=120",
        f"--remap-path-prefix={folder}=",
    ]


def finish(request: Request, version: str, ptx: str, said: Sequence[Diagnostic], maths: bool) -> Artifact:
    """Makes an artifact of a compiler's PTX. `maths` says whether libdevice went into it."""
    ptx, sites = ptx_panics.expand(ptx_lines.localise(ptx, request.cells))
    program = ptx_reader.parse(ptx)
    if missing := sorted(map(llvm_panics.demangle, program.external - _SYSTEM_CALLS)):
        message = f"the GPU has no `{'`, `'.join(missing)}`: a kernel can call only functions whose source it has"
        raise diagnostics.refuse(message, request.cells)
    entries = {name: function for name, function in program.functions.items() if function.is_entry}
    read = kernels.read([cell.text for cell in request.cells])
    signatures = tuple(
        _measured(_checked(found, entries[found.symbol]), program, request) for found in read if found.symbol in entries
    )
    if not signatures:
        message = "this source has no kernel. Put `#[kernel]` above a function, after `use cuda_device::kernel;`"
        raise diagnostics.refuse(message, request.cells)
    libdevice = (nvidia.libdevice_digest() or "") if maths else ""
    return Artifact(request, version, ptx, signatures, sites, tuple(said), libdevice)


def _measured(signature: Signature, program: ptx_reader.Program, request: Request) -> Signature:
    shared = program.shared_bytes(signature.symbol)
    if shared > _MOST_STATIC_SHARED:
        message = f"{signature.name} has {shared} bytes of SharedArrays, and a GPU allows {_MOST_STATIC_SHARED}"
        raise diagnostics.refuse(f"{message}. Make them smaller, or use a DynamicSharedArray", request.cells)
    return dataclasses.replace(signature, shared_bytes=shared)


def _checked(signature: Signature, entry: ptx_reader.Function) -> Signature:
    """Holds what we read in the source against what the compiler made of it, so that no misreading is launched."""
    ours = [size for parameter in signature.parameters for size in parameter.sizes]
    theirs = [declared.size for declared in entry.parameters]
    if ours == theirs or any(parameter.kind == "opaque" for parameter in signature.parameters):
        return signature
    problem = (
        f"rustkernel reads the kernel's parameters as {ours} bytes and the compiler as {theirs}; use plainer types"
    )
    opaque = (dataclasses.replace(parameter, kind="opaque", problem=problem) for parameter in signature.parameters)
    return dataclasses.replace(signature, parameters=tuple(opaque))
