"""Copies small aligned structs with vector loads and stores, as CUDA C++ does."""

from rustkernel.compilers.rustc.llvm.ir import Builder, Module

_ALIGNMENT = 16


def widen(module: Module) -> None:
    """Replaces each aligned `memcpy` of 16, 32 or 64 bytes. LLVM would always copy 8 bytes at a time."""
    for copy in module.calls_of("llvm.memcpy.p0.p0.i64"):
        destination, source, length, is_volatile = copy.arguments
        is_aligned = all((pointer.number("align") or 1) >= _ALIGNMENT for pointer in copy.argument_attributes[:2])
        if is_aligned and (size := length.unsigned) in (16, 32, 64) and not is_volatile.unsigned:
            build, vector = Builder.before(copy), module.context.integer(32).vector(size // 4)
            build.store(build.load(vector, source, _ALIGNMENT), destination, _ALIGNMENT)
            copy.erase()
