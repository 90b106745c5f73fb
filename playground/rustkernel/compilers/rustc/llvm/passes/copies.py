"""Copies and fills memory with accesses as wide as its alignment allows, as CUDA C++ does."""

import math

from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Module, Value

_WIDEST_ACCESS = 16
_LOOP_BYTES = 128
"""From this length on, and for any length that is not a constant, LLVM makes a loop that moves one byte at a time."""
_MAX_DEPTH = 4


def widen(module: Module) -> None:
    """Replaces the calls of `memcpy`, `memmove` and `memset` that LLVM would lower to narrow accesses."""
    for function in module.functions:
        if not function.name.startswith(("llvm.memcpy.p", "llvm.memmove.p", "llvm.memset.p")):
            continue
        for call in function.calls:
            _, _, length, is_volatile = call.arguments
            pointers = call.argument_attributes[: 1 if _is_fill(call) else 2]
            alignments = [pointer.number("align") or 1 for pointer in pointers]
            width, size = math.gcd(_WIDEST_ACCESS, _known_factor(length), *alignments), length.unsigned
            if is_volatile.unsigned or width == 1:
                continue
            if size is None or size >= _LOOP_BYTES:
                _replace_with_loop(call, width)
            elif size in (16, 32, 64) and width == _WIDEST_ACCESS and not _is_fill(call):
                _replace_with_vector(call, size)


def _is_fill(call: Instruction) -> bool:
    return call.callee_name.startswith("llvm.memset")


def _known_factor(length: Value, depth: int = 0) -> int:
    """Returns a power of two, up to the widest access, that always divides the length."""
    if (number := length.unsigned) is not None:
        return math.gcd(number, _WIDEST_ACCESS)
    if depth == _MAX_DEPTH:
        return 1
    factors = [_known_factor(operand, depth + 1) for operand in length.operands]
    match length.opcode:
        case "shl":
            return min(factors[0] << (length.operands[1].unsigned or 0) % 64, _WIDEST_ACCESS)
        case "mul":
            return min(math.prod(factors), _WIDEST_ACCESS)
        case "and":
            return max(factors)
        case "add" | "sub" | "or" | "phi" | "zext":
            return min(factors)
        case "select":
            return min(factors[1:])
    return 1


def _replace_with_vector(copy: Instruction, size: int) -> None:
    """LLVM would copy a small struct 8 bytes at a time."""
    destination, source, *_ = copy.arguments
    build, vector = Builder.before(copy), copy.context.integer(32).vector(size // 4)
    build.store(build.load(vector, source, _WIDEST_ACCESS), destination, _WIDEST_ACCESS)
    copy.erase()


def _replace_with_loop(call: Instruction, width: int) -> None:
    destination, source, length, _ = call.arguments
    word, done = call.context.integer(8 * width), call.block
    start = Builder.split_before(call)
    start.terminator.erase()
    loop = call.function.add_block()
    loop.move_before(done)

    before, build = Builder.at_end(start).located_at(call), Builder.at_end(loop).located_at(call)
    count = before.binary("udiv", length, width)
    step = build.phi(length.type, [(Value.zero(length.type), start)])
    index: Value = step
    if call.callee_name.startswith("llvm.memmove"):
        # The ranges may overlap, so a move to a higher address begins with the last word.
        to, origin = (before.cast("addrspacecast", each, call.context.pointer()) for each in (destination, source))
        from_the_end = build.binary("sub", before.binary("sub", count, 1), step)
        index = build.select(before.icmp("ugt", to, origin), from_the_end, step)
    if _is_fill(call):
        value = before.binary("mul", before.cast("zext", source, word), int.from_bytes(b"\1" * width))
    else:
        value = build.load(word, build.gep(word, source, index), width)
    build.store(value, build.gep(word, destination, index), width)
    step.add_incoming(next_step := build.binary("add", step, 1), loop)
    build.cond_br(build.icmp("eq", next_step, count), done, loop)
    before.cond_br(before.icmp("eq", count, 0), done, loop)
    call.erase()
