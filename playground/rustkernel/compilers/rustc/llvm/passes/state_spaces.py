"""Moves statics into shared and constant memory, because Rust source cannot name an address space."""

import itertools
import re
import struct

from rustkernel.compilers.rustc.llvm.ir import Builder, Global, Instruction, LLVMError, Module, Parameter, Value
from rustkernel.compilers.simt import mangling

NUMBERS = {"global": 1, "shared": 3, "const": 4}
"""LLVM's address space for each of PTX's state spaces."""

_CONSTANT_PREFIX = "__rustkernel_const_"
_BARRIER_BYTES = 8


def lower_shared_arrays(module: Module) -> None:
    """Turns each static that holds `SharedArray::UNINIT` into shared memory, under its Rust name."""
    if not (marker := module.variable("__rustkernel_shared")):
        return
    for static, fields in _mutable_statics(module):
        # `UNINIT` is the marker's address, followed by the size and the alignment as two u64 values.
        if len(fields) == 2 and fields[0] == marker and len(layout := fields[1].data or b"") == 16:
            _move_to_shared(module, static, *struct.unpack("<QQ", layout))
    if _is_used(marker):
        raise LLVMError("a SharedArray is not a static")


def lower_barriers(module: Module) -> None:
    """Turns each static that holds `Barrier::UNINIT`, or an array of them, into shared memory."""
    if not (marker := module.variable("__rustkernel_barrier")):
        return
    for static, fields in _mutable_statics(module):
        if set(fields) == {marker}:
            _move_to_shared(module, static, _BARRIER_BYTES * len(fields), _BARRIER_BYTES)
    marker.replace_with(Value.zero(marker.type))


def lower_dynamic_shared(module: Module) -> None:
    """Points every use of dynamic shared memory at one array, which has the largest alignment that any use asks for."""
    if not (calls := module.calls_of("__rustkernel_dynamic_shared")):
        return
    alignment = max(16, *(call.arguments[0].unsigned or 0 for call in calls))
    if alignment.bit_count() != 1:
        raise LLVMError(f"the alignment {alignment} of dynamic shared memory is not a power of two")
    array = module.add_variable("dynamic$", module.context.integer(8).array(0), NUMBERS["shared"], alignment, None)
    for call in calls:
        call.replace_with(array.to_generic_pointer())


def lower_constants(module: Module) -> None:
    """Moves each `#[constant]` static to constant memory. The host writes it, so LLVM must not assume it stays zero."""
    for static in module.variables:
        if static.name.startswith(_CONSTANT_PREFIX) and not static.is_declaration:
            name = f"constant$_{static.name.removeprefix(_CONSTANT_PREFIX)}"
            moved = module.add_variable(name, static.value_type, NUMBERS["const"], static.alignment, static.initialiser)
            static.replace_with(moved.to_generic_pointer())


def define_address_casts(module: Module) -> None:
    """Defines the functions that turn a generic pointer into an address in a state space."""
    for space in ("global", "shared"):
        if declaration := module.function(f"__rustkernel_to_{space}"):
            function = module.redefine(declaration)
            build = Builder.at_end(function.blocks[0])
            pointer = build.cast("addrspacecast", function.parameters[0], module.context.pointer(NUMBERS[space]))
            build.ret(build.cast("ptrtoint", pointer, function.value_type.result))


def space_of(pointer: Value) -> str | None:
    """Returns `global` or `shared`, if following `getelementptr` is enough to know where a pointer points."""
    while pointer.opcode == "getelementptr":
        pointer = pointer.operands[0]
    if pointer.opcode == "addrspacecast":
        return "shared" if pointer.operands[0].type.address_space == NUMBERS["shared"] else None
    # By now, the statics in shared and constant memory are behind an `addrspacecast`.
    if isinstance(pointer, Global):
        return "global"
    # Only a kernel's own parameters are certain to be global. A `byval` one points at a struct passed by value.
    is_parameter = isinstance(pointer, Parameter) and pointer.function.is_kernel and "byval" not in pointer.attributes
    return "global" if is_parameter and pointer.type.kind == "pointer" else None


def _mutable_statics(module: Module) -> list[tuple[Global, list[Value]]]:
    """Returns each static that may be written, with the fields of its initialiser."""
    return [
        (static, [initialiser] if isinstance(initialiser, Global) else initialiser.operands)
        for static in module.variables
        if not static.is_read_only and (initialiser := static.initialiser)
    ]


def _move_to_shared(module: Module, static: Global, size: int, alignment: int) -> None:
    rust_name = re.sub(r"\W", "_", mangling.demangle(static.name).split("::")[-1], flags=re.ASCII)
    # The `$` keeps the name apart from the kernels' names, and from PTX's own.
    name = next(unique for number in itertools.count() if not module.variable(unique := f"{rust_name}${number}"))
    # LLVM must not assume the contents. It would fold away reads of unwritten elements, which the simulator reports.
    type = module.context.integer(8).array(max(size, 1))
    shared = module.add_variable(name, type, NUMBERS["shared"], alignment, Value.undef(type))
    static.replace_with(shared.to_generic_pointer())


def _is_used(value: Value) -> bool:
    """Returns whether code or a global uses a constant. LLVM keeps the constants that nothing uses any more."""
    return any(isinstance(user, Instruction | Global) or _is_used(user) for user in value.users)
