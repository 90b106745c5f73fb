"""Adds the code that a cell needs from other crates and from libdevice. Most cells need none."""

from rustkernel.compilers.rustc.llvm.ir import Module
from rustkernel.compilers.rustc.llvm.job import Libraries, Output
from rustkernel.compilers.rustc.llvm.passes import panics

_MATHS_LIBRARY_NAMES = ("cbrt", "cbrtf", "fdim", "fdimf")


def link_crates(module: Module, libraries: Libraries) -> None:
    """Adds Rust functions and statics. A crate is linked before the crates that it calls."""
    device_crates = ((libraries.device_crates / f"{crate}.bc",) for crate in ("cuda_device", "core"))
    for files in filter(None, (libraries.dependencies, *device_crates)):
        if _lacks_rust_symbols(module):
            module.link_bitcode(files)


def link_maths(module: Module, libraries: Libraries, output: Output) -> None:
    """Adds maths functions, from our `std` crate's library.rs and from NVIDIA's libdevice."""
    if any(name.startswith("__rustkernel_maths_") or name in _MATHS_LIBRARY_NAMES for name in _undefined(module)):
        module.link_bitcode([libraries.device_crates / "device_std.bc"])
        output.uses_libdevice = True
    if any(name.startswith("__nv_") for name in _undefined(module)):
        module.link_bitcode([libraries.libdevice])
        output.uses_libdevice = True


def _lacks_rust_symbols(module: Module) -> bool:
    return any(name.startswith("_ZN") and not panics.is_replaced(name) for name in _undefined(module))


def _undefined(module: Module) -> list[str]:
    return [symbol.name for symbol in (*module.functions, *module.variables) if symbol.is_declaration]
