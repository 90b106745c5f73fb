"""Gives atomics their memory ordering, and makes them as cheap as they are in CUDA C++."""

import re

from rustkernel.compilers.rustc.llvm.ir import Builder, Module
from rustkernel.compilers.rustc.llvm.passes import state_spaces

OUR_COMMENT = "// cuda_device::atomic"
"""The device crate's atomic.rs puts this after each of its instructions. The user's own assembly is left alone."""

_OUR_ATOMIC = re.compile(rf"((?:atom|ld|st)\.\w+\.(?:cta|gpu|sys))(\..*{OUR_COMMENT})", re.S)
# For each ordering, the fences that go before and after the operation.
_FENCES = {
    "acquire": ("", "acquire"),
    "release": ("release", ""),
    "acq_rel": ("release", "acquire"),
    "seq_cst": ("seq_cst", "acquire"),
}
_SINGLE_THREAD_SCOPE = 0


def add_fences(module: Module) -> None:
    """Puts fences around `core`'s atomic `swap` and `fetch_*` methods, because LLVM drops their memory ordering."""
    for update in module.instructions("atomicrmw"):
        before, after = _FENCES.get(update.ordering, ("", ""))
        if before:
            Builder.before(update).fence(before, update.sync_scope)
        if after:
            Builder.after(update).fence(after, update.sync_scope)


def lower_compiler_fences(module: Module) -> None:
    """Turns `compiler_fence`, for which PTX has no scope, into empty assembly that no access may be moved across."""
    for fence in module.instructions("fence"):
        if fence.sync_scope == _SINGLE_THREAD_SCOPE:
            Builder.before(fence).assembly("", "~{memory}")
            fence.erase()


def add_state_spaces(module: Module) -> None:
    """Adds `.global` or `.shared` to our atomics. LLVM infers that for its own instructions, but ours are inline PTX.

    A generic atomic is slower on shared memory, and the thread waits for its result even if nothing uses that result.
    """
    for call in module.calls:
        if not (atomic := _OUR_ATOMIC.fullmatch(call.assembly or "")):
            continue
        pointer, *others = call.arguments
        if space := state_spaces.space_of(pointer):
            build = Builder.before(call)
            pointer = build.cast("addrspacecast", pointer, module.context.pointer(state_spaces.NUMBERS[space]))
            text = f"{atomic[1]}.{space}{atomic[2]}"
            placed = build.assembly(text, call.constraints, pointer, *others, result=call.type)
            placed.attributes.copy_from_call(call.attributes)
            call.replace_with(placed)
