"""Rewrites 64-bit operations in 32 bits. A GPU's registers have 32 bits, but Rust's indices are `usize`."""

from collections.abc import Callable

from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Value

DIVISIONS = ("udiv", "urem", "sdiv", "srem")
EXTREMA = ("llvm.smin", "llvm.smax", "llvm.umin", "llvm.umax", "llvm.usub.sat")
_MAX_DEPTH = 8


def is_wide(instruction: Instruction) -> bool:
    """Returns whether this compares or divides 64-bit integers."""
    return operation(instruction) in ("icmp", *DIVISIONS, *EXTREMA) and instruction.operands[0].type.width == 64


def operation(value: Value) -> str:
    """Returns an opcode, or the name of an intrinsic without its type."""
    return value.callee_name.rpartition(".")[0] if isinstance(value, Instruction) and value.callee else value.opcode


def lowest_operand(instruction: Instruction) -> int:
    """Returns the lowest operand with which an instruction can be narrowed. The highest is 2^31 - 1."""
    return 0 if operation(instruction) in (*DIVISIONS, "llvm.usub.sat") else -(2**31)


def narrow(instruction: Instruction, should_recompute: Callable[[Value], bool], is_natural: bool = False) -> None:
    """`is_natural` says that the result is not negative."""
    build = Builder.before(instruction)
    left, right = (low_half(build, operand, should_recompute) for operand in instruction.operands[:2])
    if instruction.opcode == "icmp":
        instruction.replace_with(build.icmp(instruction.predicate, left, right))
    elif instruction.opcode == "call":
        result = build.intrinsic(operation(instruction), [left.type], left, right)
        instruction.replace_with(build.cast("zext" if is_natural else "sext", result, instruction.type))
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
