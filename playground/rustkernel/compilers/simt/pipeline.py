"""The steps that turn a SIMT compiler's PTX into an artifact, in order."""

from collections.abc import Callable, Sequence

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.simt import (
    fusing,
    limits,
    line_info,
    mangling,
    panic_polls,
    panics,
    printing,
    ptxas_check,
    signatures,
    statics,
    undefined,
)
from rustkernel.compilers.simt.layouts import Layouts
from rustkernel.errors import Diagnostic, Unsupported
from rustkernel.isa import ptx, ptx_syntax
from rustkernel.model.artifact import Artifact, Site
from rustkernel.toolchain import nvidia


def finish(
    crate: Crate,
    version: str,
    module: ptx_syntax.Module,
    warnings: Sequence[Diagnostic],
    ir: str,
    uses_libdevice: bool,
    layouts: Layouts | None,
    expand_macros: Callable[[], str],
) -> Artifact:
    """Makes an artifact from a compiler's PTX, which may be empty if the source has no kernel to compile yet.

    `ir` is the compiler's LLVM IR from before libdevice was linked. `layouts` is None if every type is a plain one.
    `expand_macros` returns the source with its macros expanded, and is called only if a macro has made a kernel.
    """
    program, sites = _edit(module, crate) if module else (ptx.Program(), ())
    ptx_text = ptxas_check.validate(module, crate) if module else ""
    ptx.remember(ptx_text, program)
    undefined.refuse(program, crate)
    kernel_signatures = signatures.read(crate, program, layouts, expand_macros)
    if not kernel_signatures and not crate.request.is_named:
        raise crate.no_kernel_error("Put `#[kernel]` above a function, after `use cuda_device::kernel;`")
    return Artifact(
        crate.request,
        version,
        ptx_text,
        kernel_signatures,
        sites,
        diagnostics=(*warnings, *crate.notes),
        libdevice=(nvidia.libdevice_digest() or "") if uses_libdevice else "",
        statics=statics.describe(crate.root, program, ir, layouts),
        inputs=crate.inputs,
    )


def _edit(module: ptx_syntax.Module, crate: Crate) -> tuple[ptx.Program, tuple[Site, ...]]:
    """Edits the statements in place. Returns the program that they then make up, and its panic sites."""
    line_info.map_to_cells(module, crate.request.cells)
    printing.replace_vprintf(module)
    printing.declare_log(module)
    if not crate.request.fma:
        fusing.forbid(module)
    sites = panics.expand(module)
    try:
        program = ptx.resolve(module)
    except Unsupported as error:
        # If the PTX is invalid, ptxas explains that better.
        ptxas_check.validate(module, crate)
        message = f"{mangling.demangle_all(str(error))}. If that is inline assembly, write it in a simpler form"
        raise crate.error(message, crate.place_of_first_kernel()) from None
    limits.allow_large_parameters(module, program)
    if sites and panic_polls.add(module, program):
        program = ptx.resolve(module)
    return program, sites
