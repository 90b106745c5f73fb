"""Reports the problems that cuda-oxide passes over in silence."""

import mmap
import re
from collections.abc import Collection

from rustkernel.compilers.crate import Crate
from rustkernel.compilers.simt import statics
from rustkernel.errors import Diagnostic, ToolchainError
from rustkernel.syntax import tree
from rustkernel.toolchain.oxide import NO_FMA_VARIABLE, Install


def check_libdevice_linked(install: Install, stderr: str) -> None:
    """Raises if cuda-oxide could not link libdevice.

    In that case it falls back to NVVM IR, and then reports only that NVVM IR cannot hold the line numbers we ask for.
    """
    if re.search(r'"message":"\[rustc_codegen_cuda\][^"]*NVVM IR[^"]*debug metadata', stderr):
        raise _needs_llvm_link(install)


def check_outputs(install: Install, file_names: Collection[str], stderr: str) -> None:
    """Raises if cuda-oxide reported success, but made no PTX or did not optimise it."""
    details = "".join(f"\n{line}" for line in stderr.split("\n") if line and not line.startswith("{"))[:1000]
    if "cell.ll" in file_names and "cell.ptx" not in file_names:
        raise _needs_llvm_link(install, details)
    if "cell.ptx" in file_names and not any(name.endswith(".opt.ll") for name in file_names):
        cause = "It needs an `opt` of the same LLVM version as its `llc`."
        raise ToolchainError(f"{install.version} did not optimise this kernel. {cause} {install.llvm_advice}{details}")


def check_can_turn_off_fma(install: Install) -> None:
    """Raises if this cuda-oxide does not know the variable that turns fusing off, which it would ignore."""
    with install.backend.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as backend:
        if backend.find(NO_FMA_VARIABLE.encode()) < 0:
            raise ToolchainError(
                f"{install.version} always fuses `a * b + c`. Update it, or use the `rustc` compiler for `fma=False`."
            )


def refuse_local_shared_arrays(crate: Crate) -> None:
    """Raises if a SharedArray is a local variable. cuda-oxide would silently give each thread its own copy."""
    if not any("SharedArray" in text for text in crate.texts):
        return
    for node, _ in crate.root.declarations("let_declaration"):
        if re.fullmatch(r"[\w:]*SharedArray\b.*::UNINIT", tree.text(tree.field(node, "value")), re.S):
            raise crate.error(statics.SHARED_ARRAY_IS_NOT_A_STATIC, crate.place(node))


def printf_warnings(crate: Crate) -> list[Diagnostic]:
    """Returns a warning for each `gpu_printf!` that has a precision but no conversion letter, such as `{:.2}`."""
    advice = "cuda-oxide prints this as an integer. For a float write `{:.2f}`, with the `f`"
    return [
        crate.warning(advice, crate.place(call))
        for call in crate.own_nodes()
        if call.type == "macro_invocation" and re.match(r"[\w:]*gpu_printf!.*\{:[^{}]*\.\d+\}", tree.text(call), re.S)
    ]


def _needs_llvm_link(install: Install, details: str = "") -> ToolchainError:
    cause = "It needs an `llvm-link` of the same LLVM version as its `llc`, to add libdevice."
    return ToolchainError(f"{install.version} made no PTX. {cause} {install.llvm_advice}{details}")
