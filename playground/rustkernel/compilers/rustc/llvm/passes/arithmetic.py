"""Replaces the arithmetic that LLVM gets wrong, cannot compile, or makes slow on a GPU."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from rustkernel.compilers import snippets
from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Module, Value
from rustkernel.model.artifact import Request

_WIDE_CAST = re.compile(r"llvm\.fpto([us])i\.sat\.i128\.(f16|f32|f64)")
_CAST = re.compile(r"llvm\.fpto([us])i\.sat\.i(8|16|32|64)\.(f32|f64)")
_NOT_NAN = 0x3FC
_LIBRARY_INTRINSIC = re.compile(r"llvm\.(sin|cos|exp2?|log(?:2|10)?|powi?)\.(?:v\d+)?(f16|f32|f64)(?:\.i32)?")


def expand_wide_casts(module: Module) -> None:
    """Defines the saturating cast from a float to a 128-bit integer, which `as` means. LLVM has only the plain cast."""
    for name in [function.name for function in module.functions]:
        if (cast := _WIDE_CAST.fullmatch(name)) and (intrinsic := module.function(name)):
            (sign, rust_type), (llvm_type,) = cast.groups(), intrinsic.value_type.parameters
            minimum, maximum = (0, 2**128 - 1) if sign == "u" else (-(2**127), 2**127 - 1)
            intrinsic.replace_with(module.declare(name.replace("llvm", "rk"), intrinsic.value_type))
            definition = snippets.render(
                "wide_cast.ll",
                SIGN=sign,
                FROM=rust_type,
                FLOAT=llvm_type,
                WIDEN="bitcast" if rust_type == "f64" else "fpext",
                LOW=f"{float(minimum):.40e}",
                HIGH=f"{float(maximum + 1):.40e}",
                MINIMUM=minimum,
                MAXIMUM=maximum,
            )
            module.link_text(definition)


def use_saturating_conversions(module: Module) -> None:
    """Converts a float to an integer with `cvt`, which saturates as `as` does. LLVM would add six instructions."""
    for function in module.functions:
        if cast := _CAST.fullmatch(function.name):
            for call in function.calls:
                call.replace_with(_convert(call, cast[1] == "s", int(cast[2]), cast[3] == "f64"))


def _convert(call: Instruction, is_signed: bool, width: int, is_double: bool) -> Value:
    build, (number,) = Builder.before(call), call.arguments
    target = ("" if is_signed else "u") + ("ll" if width == 64 else "i")
    result: Value = build.intrinsic(f"llvm.nvvm.{'d' if is_double else 'f'}2{target}.rz", [], number)
    # Only between two 32-bit types does `cvt` turn NaN into zero.
    if is_double or width == 64:
        is_number = build.intrinsic("llvm.is.fpclass", [number.type], number, build.integer(32, _NOT_NAN))
        result = build.select(is_number, result, 0)
    limits = [("smin", 2 ** (width - 1) - 1), ("smax", -(2 ** (width - 1)))] if is_signed else [("umin", 2**width - 1)]
    for name, limit in limits if width < 32 else ():
        result = build.intrinsic(f"llvm.{name}", [result.type], result, build.integer(32, limit))
    return build.cast("trunc", result, call.type)


def use_exact_remainders(module: Module) -> None:
    """Computes a float `%` with libdevice, as Rust defines it. LLVM would use the inexact `a - trunc(a / b) * b`."""

    def remainder(build: Builder, operands: Sequence[Value]) -> Value:
        type = operands[0].type
        if type.kind == "half":
            widened = [build.cast("fpext", operand, module.context.float) for operand in operands]
            return build.cast("fptrunc", remainder(build, widened), type)
        return _call(module, "__nv_fmodf" if type.kind == "float" else "__nv_fmod", build, operands)

    for instruction in module.instructions("frem"):
        type = instruction.type
        if (type.element if type.kind == "vector" else type).kind in ("half", "float", "double"):
            _replace_by_lane(instruction, instruction.operands, remainder)


def use_maths_library(module: Module) -> None:
    """Turns each intrinsic that a CPU's C library would compute into a call into our `std` crate's library.rs."""
    for function in module.functions:
        if intrinsic := _LIBRARY_INTRINSIC.fullmatch(function.name):
            library_call = partial(_call, module, f"__rustkernel_maths_{intrinsic[1]}_{intrinsic[2]}")
            for call in function.calls:
                _replace_by_lane(call, call.arguments, library_call)


def allow_fusing(module: Module, request: Request) -> None:
    """Lets the code generator turn `a * b + c` into one instruction, as nvcc does by default."""
    if request.fma:
        for instruction in module.instructions("fmul", "fadd", "fsub"):
            instruction.allow_contraction()


def _call(module: Module, name: str, build: Builder, arguments: Sequence[Value]) -> Value:
    """Calls a function whose result has the type of its first argument."""
    type = arguments[0].type.function([argument.type for argument in arguments])
    return build.call(module.declare(name, type), *arguments)


def _replace_by_lane(
    instruction: Instruction, operands: Sequence[Value], compute: Callable[[Builder, Sequence[Value]], Value]
) -> None:
    """Replaces an operation on numbers or on vectors with one that is defined only for numbers."""
    build = Builder.before(instruction)
    if instruction.type.kind != "vector":
        result = compute(build, operands)
    else:
        result = Value.poison(instruction.type)
        for lane in range(instruction.type.lanes):
            scalars = [build.extract_element(one, lane) if one.type.kind == "vector" else one for one in operands]
            result = build.insert_element(result, compute(build, scalars), lane)
    instruction.replace_with(result)
