"""Replaces the arithmetic that LLVM gets wrong, or cannot compile, for a GPU."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from rustkernel.compilers import snippets
from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Module, Value
from rustkernel.model.artifact import Request

_WIDE_CAST = re.compile(r"llvm\.fpto([us])i\.sat\.i128\.(f16|f32|f64)")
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
