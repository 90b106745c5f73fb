"""Corrects the attributes from rustc that do not hold for a GPU kernel."""

from collections.abc import Collection

from rustkernel.compilers.rustc.llvm.ir import Attributes, Module
from rustkernel.compilers.rustc.llvm.passes import atomics, entries


def mark_assembly_convergent(module: Module) -> None:
    """Keeps LLVM from copying a barrier or a warp's instruction into the arms of a branch. Clang does this for CUDA."""
    for call in module.calls:
        text = call.assembly
        if text and call.has_side_effects and not text.startswith("panic.") and atomics.OUR_COMMENT not in text:
            call.attributes.add("convergent")


def drop_readonly(module: Module) -> None:
    """Removes `readonly` and `captures`, since a kernel may cast a `&[T]` and write it. LLVM infers them again."""
    of_entries = [attributes for kernel in module.kernels for attributes in kernel.parameter_attributes]
    for attributes in (*of_entries, *_of_other_parameters(module)):
        attributes.remove("readonly", "captures")


def allow_aliasing(module: Module, written: Collection[tuple[str, int]]) -> None:
    """Removes `noalias` if a kernel may write through a shared reference. Only a first build can tell whether it does.

    `noalias` promises that no other thread changes the reference's target. LLVM would rely on that to drop a store
    that only another thread reads, or to move the store across a barrier. The entries' other parameters keep the
    attribute, so that their loads can still use `ld.global.nc`.
    """
    if not written:
        return
    for attributes in _of_other_parameters(module):
        attributes.remove("noalias")
    for kernel in module.kernels:
        for symbol, position in written:
            is_this_kernel = kernel.name.removeprefix(entries.PREFIX) == symbol.removesuffix("$")
            if is_this_kernel and (pointer := entries.first_part(kernel, position)):
                pointer.attributes.remove("noalias")


def drop_target(module: Module) -> None:
    """Removes each function's target, as one `core` serves every architecture. The module has the real target."""
    for function in module.functions:
        function.attributes.remove("target-cpu", "target-features")


def _of_other_parameters(module: Module) -> list[Attributes]:
    """Returns the attributes of every argument, and of every parameter but those of entries and intrinsics."""
    functions = [one for one in module.functions if not one.is_kernel and not one.name.startswith("llvm.")]
    of_functions = [attributes for function in functions for attributes in function.parameter_attributes]
    return of_functions + [one for call in module.calls for one in call.argument_attributes]
