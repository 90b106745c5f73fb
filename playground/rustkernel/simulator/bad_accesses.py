"""Says what is wrong with an access that the simulated memory has refused, and how to fix it."""

import math
from collections.abc import Iterator, Sequence

from rustkernel.simulator.addresses import WINDOWS, reach
from rustkernel.simulator.regions import Region

BOUNDS_HINT = "Nothing checks this index on a GPU. Compare it with the length first."
_STRAY_HINT = "Check how the pointer is computed: an index may have wrapped around below zero."
_SPACE_NAMES = {"const": "constant", "param": "parameter"}


def explain(regions: Sequence[Region], address: int, size: int, space: str | None, write: bool) -> tuple[str, str]:
    """Returns the message and the hint. `address` is the generic address that an instruction of `space` reached."""
    operand, action = (address - WINDOWS[space]) % 2**64, "write to" if write else "read of"
    if operand < min([1 << 16, *(region.address for region in regions if region.space == "shared")]):
        return f"{action} a null pointer", _STRAY_HINT
    region = min(regions, key=lambda region: max(region.base - address, address - region.base - region.size))
    offset = address - region.base
    if abs(offset) > region.size + reach(region.space) or not region.is_in(space):
        for intended in regions:
            for start, problem, hint in _state_space_mistakes(intended, space):
                if 0 <= (offset := (operand - start) % 2**64) < intended.size:
                    return f"{action} {_element(intended, offset, size)} {problem}", hint
        noun = f"{_space_name(space)} address" if WINDOWS[space] else "address"
        return f"{action} {noun} {operand:#x}, which is in none of the kernel's arrays or variables", _STRAY_HINT
    element = _element(region, offset, size)
    if not 0 <= offset <= region.size - size:
        hint = BOUNDS_HINT
        if region.space == "local":
            return f"{action} {element}, which has {region.size} bytes", hint
        overhang = f" by {size} bytes" if 0 <= offset < region.size else ""
        length = region.length(size) // math.prod(region.inner_shape)
        return f"{action} {element}{overhang}, which is out of bounds: its length is {length}", hint
    if address % size or not region.is_aligned_for(size):
        return _misaligned(region, f"misaligned {action} {element}", offset, size)
    return f"write to {element}, which is read-only", "Make the parameter a DisjointSlice, or a `*mut`."


def _misaligned(region: Region, what: str, offset: int, size: int) -> tuple[str, str]:
    unaligned = "`read_unaligned` and `write_unaligned`"
    if (align := region.align) >= size:
        message = f"{what}: {size} bytes at byte {offset}, not a multiple of {size}"
        return message, f"Use a type of that alignment, or {unaligned}."
    subject = "its local variables are" if region.space == "local" else f"`{region.name}` is"
    message = f"{what}: {size} bytes at once need an alignment of {size}, and {subject} only aligned to {align}"
    if offset % size:
        fix = f"It starts at byte {offset}: access only multiples of {size}, in an array that is aligned to {size}"
    elif region.is_dynamic_shared:
        fix = f"Ask for the alignment: `DynamicSharedArray<T, {size}>`"
    elif region.space == "shared":
        fix = f"Declare the alignment: `SharedArray<T, N, {size}>`"
    else:
        fix = f"Put the array in a struct that is `#[repr(align({size}))]`"
    return message, f"{fix}. Or use {unaligned}."


def _state_space_mistakes(region: Region, space: str | None) -> Iterator[tuple[int, str, str]]:
    """Yields the wrong addresses that an instruction of `space` might be given for a region.

    Each comes with a description of the mistake, and a hint.
    """
    if region.space == "null":
        return
    own_space, window, name = region.space, WINDOWS[region.space], _space_name(region.space)
    if space is not None and WINDOWS[space] != window:
        problem = f"as {_space_name(space)} memory, but it is {name} memory"
        hint = f"Use `.{own_space}` in the instruction, or name no state space and give it a generic address."
        converted = region.base - WINDOWS[space]
        for start in (region.base, region.base - window, converted):
            yield start, problem, hint
        if space == "shared":
            yield converted % 2**32, problem, hint
    elif window and space is None:
        hint = f"Use `.{own_space}` in the instruction, or convert the address back with `cvta.{own_space}`."
        yield region.base - window, f"through its {name} address, where the instruction needs a generic one", hint
        twice = "through an address that was already generic when `cvta` converted it"
        yield region.base + window, twice, f"A Rust pointer is a generic address. Remove the `cvta.{own_space}`."
    elif window:
        conversion = "`shared::cvta_generic_to_shared_offset`" if own_space == "shared" else f"`cvta.to.{own_space}`"
        fix = f"Convert it with {conversion}, or remove `.{own_space}` from the instruction."
        hint = f"A Rust pointer is a generic address. {fix}"
        needs = f"where the instruction needs a {name} one"
        yield region.base, f"through its generic address, {needs}", hint
        if own_space == "shared":
            yield region.base % 2**32, f"through the low 32 bits of its generic address, {needs}", hint
        twice = f"through an address that was converted to a {name} one twice"
        yield region.base - 2 * window, twice, f"Convert the pointer with {conversion} only once."
    if space is None:
        for other in ("shared", "local", "const"):
            if WINDOWS[other] != window:
                problem = f"through an address converted as {_space_name(other)} memory, but it is {name} memory"
                hint = f"`cvta` with `.{other}` is only for pointers into {_space_name(other)} memory."
                for start in (
                    region.base + WINDOWS[other],
                    region.base - WINDOWS[other],
                    region.address + WINDOWS[other],
                ):
                    yield start, problem, hint


def _element(region: Region, offset: int, size: int) -> str:
    return f"byte {offset} of {region.name}" if region.space == "local" else region.label(offset + region.lead, size)


def _space_name(space: str | None) -> str:
    return _SPACE_NAMES.get(space or "", space or "generic")
