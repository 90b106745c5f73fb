"""Rewrites 64-bit operations in 32 bits. A GPU's registers have 32 bits, but Rust's indices are `usize`."""

from collections.abc import Callable

from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Value

DIVISIONS = ("udiv", "urem", "sdiv", "srem")
_MAX_DEPTH = 8


def is_wide(instruction: Instruction) -> bool:
    """Returns whether this is a comparison or a division of 64-bit integers."""
    return instruction.opcode in ("icmp", *DIVISIONS) and instruction.operands[0].type.width == 64


def narrow(instruction: Instruction, should_recompute: Callable[[Value], bool]) -> None:
    """Narrows a comparison whose operands fit an `i32`, or a division whose operands are also not negative."""
    build = Builder.before(instruction)
    left, right = (low_half(build, operand, should_recompute) for operand in instruction.operands)
    if instruction.opcode == "icmp":
        instruction.replace_with(build.icmp(instruction.predicate, left, right))
    else:
        instruction.replace_with(build.cast("zext", build.binary(unsigned(instruction), left, right), instruction.type))


def show_fit(product: Instruction, place: int) -> None:
    """Shows LLVM that a factor fits a `u32`, so that the product can be one instruction."""
    build = Builder.before(product)
    low = build.cast("trunc", product.operands[place], build.context.integer(32))
    product.set_operand(place, build.cast("zext", low, product.type))


def unsigned(division: Instruction) -> str:
    return "u" + division.opcode[1:]


def low_half(build: Builder, value: Value, should_recompute: Callable[[Value], bool], depth: int = _MAX_DEPTH) -> Value:
    narrow_type = build.context.integer(32)
    if value.opcode in ("sext", "zext") and value.operands[0].type.width <= 32:
        return build.cast(value.opcode, value.operands[0], narrow_type)
    if value.opcode in ("add", "sub", "mul") and depth and should_recompute(value):
        left, right = (low_half(build, operand, should_recompute, depth - 1) for operand in value.operands)
        return build.binary(value.opcode, left, right)
    return build.cast("trunc", value, narrow_type)
