"""Moves statics into shared and constant memory, because Rust source cannot name an address space."""

import re

from rustkernel.compilers import diagnostics
from rustkernel.compilers.simt import mangling, statics
from rustkernel.compilers.simt.ir_locator import Locator
from rustkernel.model.artifact import Request

_SHARED_MARKER = "@__rustkernel_shared"
# The value of `SharedArray::UNINIT` is the marker's address, followed by the size and the alignment as two u64 values.
_SHARED_STATIC = re.compile(
    rf'^(@\S+) = [\w ]*global <{{ ptr, \[16 x i8\] }}> <{{ ptr {_SHARED_MARKER}, \[16 x i8\] c"([^"]*)" }}>.*$', re.M
)
_BARRIER_MARKER = "@__rustkernel_barrier"
_BARRIER_STATIC = re.compile(
    rf"^(@\S+) = [\w ]*global (?:<\{{ [ptr, ]+\}}> <\{{ )?(?:ptr {_BARRIER_MARKER},? )+(?:\}}>, )?align 8.*$", re.M
)
_DYNAMIC_SHARED_CALL = re.compile(
    r"^( *\S+ = )[\w ]*call [\w ]*@__rustkernel_dynamic_shared\(i64 [a-z ]*(\d*)[^)]*\)(?: #\d+)?", re.M
)
_CONSTANT_STATIC = re.compile(r"^@__rustkernel_const_(\w+) = [\w ]*?global ", re.M)


def lower_shared_arrays(ir: str) -> str:
    """Turns each static that holds `SharedArray::UNINIT` or `Barrier::UNINIT` into shared memory, under its name."""
    if _SHARED_MARKER not in ir and _BARRIER_MARKER not in ir:
        return ir
    replacements: dict[str, str] = {}
    names: set[str] = set()

    def declare_array(static: re.Match[str]) -> str:
        data = _unescape(static[2])
        return declare(static[1], int.from_bytes(data[:8], "little"), int.from_bytes(data[8:], "little"))

    def declare(symbol: str, size: int, align: int) -> str:
        rust_name = re.sub(r"\W", "_", mangling.demangle(symbol.strip('@"')).split("::")[-1], flags=re.ASCII)
        # The `$` keeps the name apart from the kernels' names, and from PTX's own.
        name = next(unique for number in range(len(names) + 1) if (unique := f"{rust_name}${number}") not in names)
        names.add(name)
        replacements[symbol] = f"addrspacecast (ptr addrspace(3) @{name} to ptr)"
        # Without `externally_initialized`, LLVM would fold away reads of unwritten elements, and the simulator could
        # not report them.
        return (
            f"@{name} = internal addrspace(3) externally_initialized global [{max(size, 1)} x i8] undef, align {align}"
        )

    ir = _BARRIER_STATIC.sub(lambda static: declare(static[1], 8 * static[0].count(_BARRIER_MARKER), 8), ir)
    ir = re.sub(rf"(?<!\n){_BARRIER_MARKER}\b", "null", ir)
    return _replace_globals(_SHARED_STATIC.sub(declare_array, ir), replacements)


def refuse_other_shared_arrays(ir: str, request: Request) -> str:
    """Raises if a `SharedArray::UNINIT` is left after `lower_shared_arrays`, because that one is not a static."""
    use = rf"{_SHARED_MARKER}\b(?! = external)"
    if re.search(use, ir):
        locator = Locator(ir, request.cells)
        place = next((place for _, place in locator.matches(use) if place), None) or locator.first_kernel()
        raise diagnostics.refuse(statics.SHARED_ARRAY_IS_NOT_A_STATIC, request.cells, place)
    return ir


def lower_dynamic_shared(ir: str) -> str:
    """Points every use of dynamic shared memory at one array, which has the largest alignment that any use asks for."""
    if "@__rustkernel_dynamic_shared" not in ir:
        return ir
    alignments = [int(call[2] or 16) for call in _DYNAMIC_SHARED_CALL.finditer(ir)]
    if not alignments:
        return ir
    ir = _DYNAMIC_SHARED_CALL.sub(r"\1addrspacecast ptr addrspace(3) @dynamic$ to ptr", ir)
    return ir + f"@dynamic$ = external addrspace(3) global [0 x i8], align {max(16, *alignments)}\n"


def lower_constants(ir: str) -> str:
    """Moves each `#[constant]` static to constant memory. The host writes it, so LLVM must not assume it stays zero."""
    if "@__rustkernel_const_" not in ir:
        return ir
    replacements: dict[str, str] = {}

    def declare(static: re.Match[str]) -> str:
        name = static[1]
        replacements[f"@__rustkernel_const_{name}"] = f"addrspacecast (ptr addrspace(4) @constant$_{name} to ptr)"
        return f"@constant$_{name} = addrspace(4) externally_initialized global "

    return _replace_globals(_CONSTANT_STATIC.sub(declare, ir), replacements)


def _unescape(string: str) -> bytes:
    """Returns the bytes of an LLVM string constant."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    return re.sub(rb"\\(\\|\w\w)", byte, string.encode())


def _replace_globals(ir: str, replacements: dict[str, str]) -> str:
    if not replacements:
        return ir
    return re.sub(r'@(?:"[^"]*"|[\w.$]+)', lambda symbol: replacements.get(symbol[0], symbol[0]), ir)
