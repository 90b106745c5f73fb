"""The edits to rustc's LLVM IR that Rust source cannot ask for."""

import re
from collections.abc import Sequence

from rustkernel.artifact import Cell
from rustkernel.compilers import diagnostics, llvm_panics, snippets

_SHARED_MARKER = "@__rustkernel_shared"
_SHARED = re.compile(
    rf'^(@\S+) = [\w ]*global <{{ ptr, \[16 x i8\] }}> <{{ ptr {_SHARED_MARKER}, \[16 x i8\] c"([^"]*)" }}>.*$', re.M
)
_REMAINDER = re.compile(r"^( *)(\S+) = frem (?:[a-z]+ )*(half|float|double) ([^,]+), ([^,\n]+)(.*)$", re.M)


def needs_core(ir: str) -> bool:
    """Whether the code calls a function of `core` that is neither inlined nor replaced."""
    declared = re.findall(r'^declare [^@\n]*@"?(_ZN[^"(]+)', ir, re.M)
    return not all(map(llvm_panics.is_replaced, declared))


def lower(ir: str, cells: Sequence[Cell]) -> str:
    ir = _exact_remainders(_share(llvm_panics.replace(ir)))
    # Kernels cast `&[u32]` to atomics. LLVM infers `readonly` again wherever it is true.
    ir = re.sub(r"^define .*", lambda line: re.sub(r" (?:readonly|captures\([^)]*\))", "", line[0]), ir, flags=re.M)
    # One `core` serves every architecture; opt and llc are told the real one.
    return re.sub(r' "target-(?:cpu|features)"="[^"]*"', "", ir)


def internalise(ir: str) -> str:
    """Hides all but the kernels, so that the rest can be inlined and dropped."""
    linkage = r"(?:(?:internal|private|hidden|protected|available_externally|linkonce_odr|weak_odr|weak|dso_local) )*"
    ir = re.sub(rf"^define (?![^@\n]*ptx_kernel){linkage}", "define internal ", ir, flags=re.M)
    return re.sub(rf"^(@\S+ = )(?!external|appending|private){linkage}", r"\1internal ", ir, flags=re.M)


def check_optimised(ir: str, cells: Sequence[Cell]) -> None:
    if _SHARED_MARKER in ir:
        raise diagnostics.refuse(
            "a SharedArray must be a `static mut` of its own, not a local, a field or an array element: write "
            "`static mut TILE: SharedArray<f32, 256> = SharedArray::UNINIT;`",
            cells,
        )


def _share(ir: str) -> str:
    """Turns each static that holds `SharedArray::UNINIT` into shared memory, under its Rust name."""
    pointers: dict[str, str] = {}
    taken: set[str] = set()

    def declare(match: re.Match[str]) -> str:
        request = re.sub(
            rb"\\(\\|\w\w)", lambda m: m[1] if m[1] == b"\\" else bytes.fromhex(m[1].decode()), match[2].encode()
        )
        size, align = (int.from_bytes(part, "little") for part in (request[:8], request[8:]))
        name = re.sub(r"\W", "_", llvm_panics.demangle(match[1].strip('@"')).split("::")[-1], flags=re.ASCII)
        # The `$` keeps it apart from the kernels' names, and from PTX's own.
        name = next(unique for number in range(len(taken) + 1) if (unique := f"{name}${number}") not in taken)
        taken.add(name)
        pointers[match[1]] = f"addrspacecast (ptr addrspace(3) @{name} to ptr)"
        return f"@{name} = internal addrspace(3) global [{max(size, 1)} x i8] undef, align {align}"

    ir = _SHARED.sub(declare, ir)
    return re.sub(r'@(?:"[^"]*"|[\w.$]+)', lambda found: pointers.get(found[0], found[0]), ir) if pointers else ir


def _exact_remainders(ir: str) -> str:
    """LLVM makes a float `%` into `a - trunc(a / b) * b`, which is not Rust's answer. libdevice's is."""
    ir, count = _REMAINDER.subn(r"\1\2 = call \3 @rk.remainder.\3(\3 \4, \3 \5)\6", ir)
    return ir + snippets.read("remainder.ll") if count else ir
