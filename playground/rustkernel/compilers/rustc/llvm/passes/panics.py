"""Replaces core's panic and formatting functions with the lightweight ones in snippets/runtime.ll."""

import functools
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rustkernel.compilers.rustc.llvm.ir import Builder, Function, Module, Value
from rustkernel.compilers.rustc.llvm.passes import messages
from rustkernel.compilers.simt import mangling
from rustkernel.model.record_layouts import MAX_ELEMENTS_SHOWN
from rustkernel.model.signature import PRIMITIVES

_FMT_METHOD = re.compile(
    r"core::fmt::(?:\w+::)*<impl core::fmt::(\w+) for (\w+)>::fmt|<(\w+) as core::fmt::(\w+)>::fmt"
)
_DERIVED_DEBUG = re.compile(r"core::fmt::Formatter::debug_(struct|tuple)_field(\d)_finish")
# Any other path that mentions `core::fmt`, such as an impl of `Debug` or of `fmt::Write`, is ordinary code.
_FORMATTING_PREFIXES = ("core::fmt::", "<core::fmt::")
# This impl only passes its value on to `fmt::write`.
_FORWARDING_PREFIX = "<core::fmt::Arguments as"
_SLICE_DEBUG = "<[T] as core::fmt::Debug>::fmt"


class _Replacement(NamedTuple):
    types: str
    """The types that the function's leading parameters must have."""
    write_body: Callable[[Module, Builder, Sequence[Value]], Value | None]
    """Gets those parameters, and returns the function's result if it has one."""


def _panic_with(message: str, types: str = "") -> _Replacement:
    """Returns a replacement that panics. Up to two parameters fill in `<a>` and `<b>` in the message."""

    def write_body(_: Module, build: Builder, values: Sequence[Value]) -> None:
        operands = ", ".join(f"${position}" if position < len(values) else "0" for position in range(2))
        messages.mark(build, f"panic.begin {operands}, {message}", *values)

    return _Replacement(types, write_body)


def _forward_to(name: str, types: str) -> _Replacement:
    """Returns a replacement that calls a function in runtime.ll."""

    def write_body(module: Module, build: Builder, values: Sequence[Value]) -> Value:
        return messages.call(module, build, name, *values, result=build.block.function.value_type.result)

    return _Replacement(types, write_body)


_CONSTANT_PANICS = {
    "div_by_zero": "attempt to divide by zero",
    "rem_by_zero": "attempt to calculate the remainder with a divisor of zero",
    "div_overflow": "attempt to divide with overflow",
    "rem_overflow": "attempt to calculate the remainder with overflow",
    "add_overflow": "attempt to add with overflow",
    "sub_overflow": "attempt to subtract with overflow",
    "mul_overflow": "attempt to multiply with overflow",
    "neg_overflow": "attempt to negate with overflow",
    "shl_overflow": "attempt to shift left with overflow",
    "shr_overflow": "attempt to shift right with overflow",
}
# The rarer panics need no row here. They are linked in from core, and end by calling one of these functions.
_PANICS = {
    "core::panicking::panic_bounds_check": _panic_with(
        "index out of bounds: the len is <b> but the index is <a>", "i64 i64"
    ),
    **{
        f"core::panicking::panic_const::panic_const_{name}": _panic_with(text)
        for name, text in _CONSTANT_PANICS.items()
    },
    "core::option::unwrap_failed": _panic_with("called `Option::unwrap()` on a `None` value"),
    "core::option::expect_failed": _forward_to("panic_text", "ptr i64"),
    "core::result::unwrap_failed": _forward_to("unwrap_error", "ptr i64 ptr ptr"),
    "core::panicking::panic": _forward_to("panic_text", "ptr i64"),
    "core::panicking::panic_nounwind": _forward_to("panic_text", "ptr i64"),
    "core::panicking::panic_fmt": _forward_to("panic_fmt", "ptr ptr"),
    "core::panicking::panic_nounwind_fmt": _forward_to("panic_fmt", "ptr ptr"),
    "core::panicking::assert_failed_inner": _forward_to("assert_failed", "i8 ptr ptr ptr ptr ptr ptr"),
}
_OTHERS = {
    "__rustkernel_print_message": _forward_to("print", "ptr ptr i1"),
    "memcmp": _forward_to("memcmp", "ptr ptr i64"),
    "core::fmt::write": _forward_to("write", "ptr ptr ptr ptr"),
    "core::fmt::pointer_fmt_inner": _forward_to("format_address", "i64 ptr"),
    "core::fmt::Formatter::write_str": _forward_to("format_str", "ptr ptr i64"),
    "core::fmt::Formatter::pad": _forward_to("format_str", "ptr ptr i64"),
    "<core::fmt::Formatter as core::fmt::Write>::write_str": _forward_to("format_str", "ptr ptr i64"),
    "<core::fmt::Formatter as core::fmt::Write>::write_char": _forward_to("format_char", "ptr i32"),
    "core::fmt::Formatter::debug_struct": _forward_to("open_struct", "ptr ptr ptr i64"),
    "core::fmt::Formatter::debug_tuple": _forward_to("open_tuple", "ptr ptr ptr i64"),
    "core::fmt::Formatter::debug_list": _forward_to("open_list", "ptr ptr"),
    "core::fmt::Formatter::debug_set": _forward_to("open_set", "ptr ptr"),
    "core::fmt::Formatter::debug_map": _forward_to("open_map", "ptr ptr"),
    "core::fmt::builders::DebugMap::entry": _forward_to("pair", "ptr ptr ptr ptr ptr"),
    "core::fmt::Formatter::debug_struct_fields_finish": _forward_to("long_struct", "ptr ptr i64 ptr i64 ptr"),
    "core::fmt::Formatter::debug_tuple_fields_finish": _forward_to("long_tuple", "ptr ptr i64 ptr i64"),
    "core::fmt::builders::DebugStruct::field": _forward_to("field", "ptr ptr i64 ptr ptr"),
    **{
        f"core::fmt::builders::Debug{method}": _forward_to("entry", "ptr ptr ptr")
        for method in ("Tuple::field", "List::entry", "Set::entry", "Map::key", "Map::value")
    },
    **{
        f"core::fmt::builders::Debug{builder}::{method}": _forward_to(method, "ptr")
        for builder in ("Struct", "Tuple", "List", "Set", "Map")
        for method in ("finish", "finish_non_exhaustive")
    },
}


def is_replaced(symbol: str) -> bool:
    """Returns whether `replace` will define a function that the IR only declares."""
    path = _demangle(symbol)
    return _replacement(path) is not None or path.startswith(_FORMATTING_PREFIXES)


def replace(module: Module) -> None:
    """Gives the panic and formatting functions their new bodies. The `runtime` pass links what those bodies call."""
    for function in module.functions:
        path = _demangle(function.name)
        # A definition with line numbers was compiled with the cell, and formats by calling core's functions.
        is_kept = function.has_debug_info or (not function.is_declaration and path.startswith(_FORWARDING_PREFIX))
        if path == "memcmp" and is_kept:
            continue
        if _replacement(path) or (path.startswith(_FORMATTING_PREFIXES) and not is_kept):
            _redefine(module, function, path)
        elif "core::fmt::" in path and not function.is_declaration:
            # A `Display` or `Debug` impl that is not inlined would give the kernel a stack.
            _always_inline(function)
            if path == _SLICE_DEBUG:
                _shorten_slice(module, function)
        elif "noreturn" in function.attributes and "noinline" in function.attributes:
            # A function that never returns leads to a panic, whose source line is known only if it is inlined.
            _always_inline(function)


_demangle = functools.lru_cache(4096)(mangling.demangle)


def _replacement(path: str) -> _Replacement | None:
    if "core::fmt::" not in path or path in _OTHERS:
        return _PANICS.get(path) or _OTHERS.get(path)
    if derived := _DERIVED_DEBUG.fullmatch(path):
        field_types = " ptr i64 ptr ptr" if derived[1] == "struct" else " ptr ptr"
        return _Replacement("ptr ptr i64" + field_types * int(derived[2]), partial(_write_derived_debug, derived[1]))
    method = _FMT_METHOD.fullmatch(path)
    trait, type_name = (method[1] or method[4], method[2] or method[3]) if method else ("", "")
    if type_name == "str":
        return _Replacement("ptr i64 ptr", partial(_write_str, trait))
    return _Replacement("ptr ptr", partial(_write_primitive, type_name, trait)) if type_name in PRIMITIVES else None


def _redefine(module: Module, original: Function, path: str) -> None:
    function, replacement = module.redefine(original), _replacement(path)
    _always_inline(function)
    build, result_type = Builder.at_end(function.blocks[0]), function.value_type.result
    types = replacement.types.split() if replacement else []
    parameters, result = function.parameters[: len(types)], None
    if replacement and [str(parameter.type) for parameter in parameters] == types:
        result = replacement.write_body(module, build, parameters)
    # Another version of Rust may pass other parameters. The message is then vague, but never wrong.
    elif path in _PANICS:
        _panic_with(f"panicked in {path}").write_body(module, build, ())
    elif formatter := _formatter_of(function, path):
        messages.record(module, build, formatter, "unknown", build.integer(64, 0), build.integer(64, 0))
    if path in _PANICS:
        messages.mark(build, "panic.exit")
        build.unreachable()
    else:
        build.ret(None if result_type.kind == "void" else result or Value.zero(result_type))


def _formatter_of(function: Function, path: str) -> Value | None:
    """Returns the parameter that is a `fmt::Formatter`, if the function's path tells which it is."""
    pointers = [one for one in function.parameters if one.type.kind == "pointer" and "sret" not in one.attributes]
    if pointers and path.startswith("core::fmt::Formatter::"):
        return pointers[0]
    return pointers[-1] if pointers and path.endswith("::fmt") else None


def _always_inline(function: Function) -> None:
    for attributes in (function.attributes, *(call.attributes for call in function.calls)):
        attributes.remove("noinline", "optnone")
    function.attributes.add("alwaysinline")


def _write_str(trait: str, module: Module, build: Builder, parameters: Sequence[Value]) -> None:
    text, length, formatter = parameters
    messages.record(module, build, formatter, f"str {trait}", build.cast("ptrtoint", text, length.type), length)


def _write_primitive(type_name: str, trait: str, module: Module, build: Builder, parameters: Sequence[Value]) -> None:
    """Records a value's bits, its type and the trait."""
    (pointer, formatter), integer = parameters, module.context.integer
    bits = build.cast("zext", build.load(integer(8 * PRIMITIVES[type_name].size), pointer), integer(128))
    low, high = (build.cast("trunc", half, integer(64)) for half in (bits, build.binary("lshr", bits, 64)))
    messages.record(module, build, formatter, f"{type_name} {trait}", low, high)


def _write_derived_debug(kind: str, module: Module, build: Builder, parameters: Sequence[Value]) -> None:
    """The parameters are the formatter and the type's name, and then each field's name, if it has one, and value."""
    pointer = module.context.pointer()
    builder, (add_field, step) = build.alloca(pointer), ("field", 4) if kind == "struct" else ("entry", 2)
    messages.call(module, build, f"open_{kind}", builder, *parameters[:3])
    for start in range(3, len(parameters), step):
        messages.call(module, build, add_field, builder, *parameters[start : start + step], result=pointer)
    messages.call(module, build, "finish", builder, result=module.context.integer(1))


def _shorten_slice(module: Module, function: Function) -> None:
    """Makes a slice record its length, and then only its first elements."""
    if [str(parameter.type) for parameter in function.parameters] != ["ptr", "i64", "ptr"]:
        return
    _, length, formatter = function.parameters
    build = Builder.before(function.blocks[0].instructions[0])
    shown = build.intrinsic("llvm.umin", [length.type], length, build.integer(64, MAX_ELEMENTS_SHOWN))
    length.replace_all_uses_with(shown)
    shown.set_operand(0, length)
    messages.record(module, build, formatter, "length", length, build.integer(64, 0))
