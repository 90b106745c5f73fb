"""The rules for arithmetic, conversions and maths functions in SIMT kernels."""

import re

from tree_sitter import Node

from rustkernel.compilers.advice.foreign_syntax import SYNTAX_ERROR, TYPES
from rustkernel.compilers.advice.rules import (
    FLOAT,
    INTEGER,
    NUMBER,
    Error,
    Rule,
    Writer,
    any_of,
    as_receiver,
    cast,
)
from rustkernel.syntax import tree

_CHOICE = "write `if condition {{ a }} else {{ b }}`"

# The float method for each function of NumPy, Python's `math` and C.
_SAME_NAMES = "sqrt cbrt exp exp2 log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh hypot floor ceil trunc"
METHODS = {
    **{name: name for name in (*_SAME_NAMES.split(), "abs", "min", "max", "copysign", "round")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")},
    "log": "ln",
    "log1p": "ln_1p",
    "expm1": "exp_m1",
    "pow": "powf",
    "power": "powf",
    "fma": "mul_add",
    "fabs": "abs",
    "absolute": "abs",
    "fmin": "min",
    "fmax": "max",
    "minimum": "min",
    "maximum": "max",
    "clip": "clamp",
    "rint": "round_ties_even",
    "isnan": "is_nan",
    "isinf": "is_infinite",
    "isfinite": "is_finite",
    "rsqrt": "sqrt().recip",
    "square": "powi",
}
_CONSTANTS = {"pi": "core::f32::consts::PI", "e": "core::f32::consts::E", "inf": "f32::INFINITY", "nan": "f32::NAN"}
REDUCTIONS = {
    "sum": "{0}.iter().sum::<{1}>()",
    "prod": "{0}.iter().product::<{1}>()",
    "mean": "{0}.iter().sum::<{1}>() / {0}.len() as {1}",
    "max": "{0}.iter().copied().fold({1}::MIN, {1}::max)",
    "min": "{0}.iter().copied().fold({1}::MAX, {1}::min)",
}
_MODULES = "np|numpy|math|cp|cupy|torch"


def _maths_function(error: Error, groups: dict[str, str]) -> str:
    name = groups["name"]
    if not error.arguments:
        return ""
    first, *others = error.arguments
    if name in REDUCTIONS and not others:
        total = REDUCTIONS[name].format(as_receiver(first), "f32")
        return f"an array has no `{name}`. For `f32` elements, one thread can compute it with `{total}`"
    if name not in METHODS:
        return ""
    # Python and NumPy round a half to the even neighbour, and C rounds it away from zero.
    method = "round_ties_even" if name == "round" and not error.at.endswith("f") else METHODS[name]
    values = ["2"] if name == "square" else [tree.without_comments(other) for other in others]
    return f"maths functions are methods in Rust. Write `{as_receiver(first)}.{_method_call(method, values)}`"


def _float_method(error: Error, _: dict[str, str]) -> str:
    values = ["2"] if error.at == "square" else [tree.without_comments(argument) for argument in error.arguments]
    return f"in Rust this method is `{_method_call(METHODS[error.at], values)}`"


def _method_call(method: str, values: list[str]) -> str:
    if method == "powf" and re.fullmatch(r"-?\d+", "".join(values)):
        return f"powi({values[0]})"
    # NumPy takes an integer wherever it takes a float.
    floats = [f"{value}.0" if method != "powi" and re.fullmatch(r"-?\d+", value) else value for value in values]
    return f"{method}({', '.join(floats)})"


def _on_receiver(advice: str) -> Writer:
    """Returns a writer of advice about a method call, in which `{cast}` stands for its converted receiver."""

    def write(error: Error, groups: dict[str, str]) -> str:
        access = error.enclosing("field_expression")
        if not (receiver := access and tree.field(access, "value")):
            return ""
        target = TYPES.get(groups.get("type", ""), groups.get("type", "f32"))
        return advice.format(at=error.at, cast=cast(receiver, target))

    return write


def _conversion(error: Error, groups: dict[str, str]) -> str:
    arguments = error.arguments
    return (
        f"convert with `{cast(arguments[0], TYPES.get(groups['name'], groups['name']))}`" if len(arguments) == 1 else ""
    )


def _power(error: Error, groups: dict[str, str]) -> str:
    operation = error.enclosing("binary_expression")
    if not operation or len(operands := tree.children(operation)) != 2:
        return ""
    base, exponent = operands
    symbol = "^" if error.at == "^" else "**"
    # A power binds more tightly than any operator that rustc has read on either side of it.
    while base.type in ("binary_expression", "unary_expression") and not tree.text(base).startswith("*"):
        base = tree.children(base)[-1]
    while exponent.type == "binary_expression":
        exponent = tree.children(exponent)[0]
    value, kind = tree.without_comments(exponent).removeprefix("*").strip(), groups["exponent"]
    if exponent.type.endswith("literal"):
        kind = "{integer}" if exponent.type == "integer_literal" else "{float}"
    if "f" in kind:
        call = f"powf({value})"
    else:
        call = f"powi({value})" if kind in ("{integer}", "i32") else f"powi({value} as i32)"
    if symbol == "^":
        return f"`^` is exclusive or. For a power, write `{as_receiver(base)}.{call}`"
    # cuda-oxide cannot compile an integer's `pow`.
    alternative = "" if "f" in kind else ". For a power of an integer, multiply"
    return f"Rust has no `**`. Write `{as_receiver(base)}.{call}`{alternative}"


def _mixed_operands(error: Error, groups: dict[str, str]) -> str:
    if len(error.operands) != 2:
        return ""
    types = [groups["left"], groups["right"]]
    if types[0] == types[1]:
        return ""
    operation = error.operands[0].parent
    converts_left = _rank(types[0]) < _rank(types[1]) and operation and operation.type == "binary_expression"
    side = 0 if converts_left else 1
    operand, kind, target = error.operands[side], types[side], types[1 - side]
    if kind == "{integer}" and operand.type == "integer_literal":
        # An exponent after `^` is an integer rightly.
        if error.before.removesuffix(" ").removesuffix(tree.text(operand)).rstrip().endswith("^"):
            return ""
        # rustc itself suggests the `.0` for a literal on the right.
        return f"Rust never turns an integer into a float. Write `{tree.text(operand)}.0`" if converts_left else ""
    if target == "{integer}":
        name = tree.without_comments(error.operands[0])
        return f"`{name}` is an integer, because it began as one. Begin with a float, such as `0.0`"
    return _convert(operand, kind, target.replace("{float}", "f32"))


def _convert(value: Node, kind: str, target: str) -> str:
    converted = cast(value, f"u8 as {target}" if kind == "bool" and "f" in target else target)
    condition = ", if the value is never negative" if kind[0] in "if" and target[0] == "u" else ""
    return f"Rust never converts a number unasked. Write `{converted}`{condition}"


def _rank(kind: str) -> tuple[bool, int]:
    """Orders number types so that converting to the later one loses least. A `usize` comes last of the integers."""
    bits = re.sub(r"\D", "", kind.replace("size", "65"))
    return "f" in kind, int(bits or 0)


def _wrong_number(error: Error, groups: dict[str, str]) -> str:
    node = error.node
    if not node or tree.text(node) != error.at:
        return ""
    if node.parent and node.parent.type == "binary_expression" and node == tree.children(node.parent)[-1]:
        return _mixed_operands(error, groups)
    return _convert(node, groups["right"], groups["left"])


def _wrong_index(error: Error, _: dict[str, str]) -> str:
    if not error.node or tree.text(error.node) != error.at:
        return ""
    if error.node.type != "range_expression":
        return f"an index is a `usize`. Write `{cast(error.node, 'usize')}`"
    return "the ends of a slice are `usize`s. Convert each with `as usize`"


RULES = (
    Rule("E0614", _power, rf"^type `(?P<exponent>{NUMBER}|{{\w+}})`", before=r"\*", at=r"\*.*"),
    Rule("E0369 E0277", _power, rf"^no implementation for `&?(?:{FLOAT}|{{float}}) \^ (?P<exponent>\S+)`", at=r"\^"),
    Rule(
        "E0277",
        _wrong_index,
        rf"cannot be indexed by `(?:(?:[\w:]*Range\w*<)?(?:{INTEGER}|{FLOAT})>?)`",
        overrules=True,
    ),
    Rule(
        "E0277",
        "a `usize` cannot be negative. Add an offset in a signed type, as in `(i as isize + offset) as usize`, "
        "and check that the sum is in bounds",
        "^the trait bound `usize: Neg`",
        overrules=True,
    ),
    Rule(
        "E0600",
        "an index does not count from the end. Write `{array}[{array}.len() - {offset}]`",
        "^cannot apply unary operator `-` to type `usize`",
        before=r"(?<![\w.])(?P<array>\w+)\[",
        at=r"-(?P<offset>[a-z_]\w*)",
        after=r"\]",
    ),
    Rule(
        "E0308",
        _wrong_number,
        rf"^expected `(?P<left>{NUMBER})(?<!bool)`, found `(?P<right>{NUMBER})`",
        overrules=True,
    ),
    Rule(
        "E0277",
        _mixed_operands,
        rf"^no implementation for `(?P<left>{NUMBER}|{{\w+}}) [-+*/%<>=]+ (?P<right>{NUMBER}|{{\w+}})`",
        overrules=True,
    ),
    Rule(
        "E0308",
        "`{at}` is an integer. Write `{at} as {type}`",
        rf"^expected `(?P<type>{FLOAT})`, found integer",
        at=r"[A-Za-z_]\w*",
    ),
    Rule(
        "E0606",
        "convert a `bool` through an integer: `{value} as u8 as {type}`",
        rf"^casting `bool` as `(?P<type>{FLOAT})`",
        at=r"(?P<value>.*) as \w+",
    ),
    Rule(
        "E0308",
        "a number is not a condition in Rust. Write `{at} != 0.0`",
        rf"^expected `bool`, found `{FLOAT}`",
        before=r"\b(?:if|while) +",
        at=r"[\w.\[\]]+",
    ),
    Rule(
        "E0308",
        "a number is not a condition in Rust. Write `{at} != 0`",
        rf"^expected `bool`, found `{INTEGER}`",
        at=r"[\w.\[\]]+",
    ),
    Rule("E0061", "the natural logarithm is `ln()`. `log` takes a base", at="log", after=r"\(\)", overrules=True),
    Rule("E0599", _float_method, rf"for (?:type|reference) `&?{FLOAT}`", at=any_of(METHODS), overrules=True),
    Rule(
        "E0599",
        _on_receiver("only a float has `{at}`. Convert the integer first: `({cast})`"),
        rf"for type `{INTEGER}`",
        at="sqrt|cbrt|exp|exp2|ln|log2|log10|sin|cos|tan|tanh|powf|powi",
        overrules=True,
    ),
    Rule(
        "E0599",
        _on_receiver("convert with `{cast}`"),
        rf"for type `(?:{INTEGER}|{FLOAT})`",
        at="astype",
        after=rf"\((?:\w+\.)?(?P<type>{any_of([*TYPES, INTEGER, FLOAT])})\)",
    ),
    Rule("E0423", _conversion, "^expected function, found builtin type", at=rf"(?P<name>{INTEGER}|{FLOAT})"),
    Rule(
        "E0425",
        lambda error, _: f"write `{_CONSTANTS[error.at]}`",
        "^cannot find value",
        at="pi|inf|nan",
        overrules=True,
    ),
    Rule(
        "E0423 E0425",
        _conversion,
        "^cannot find function|^expected function, found module",
        at=rf"(?P<name>{any_of(TYPES)})",
        overrules=True,
    ),
    Rule("E0425", _conversion, at=_MODULES, after=rf"\.(?P<name>{any_of(TYPES)})\(", overrules=True),
    Rule(
        "",
        lambda _, groups: f"convert with `as`, after the value: `… as {TYPES[groups['name']]}`",
        SYNTAX_ERROR,
        before=rf"\((?P<name>{any_of(TYPES)})\) *",
        overrules=True,
    ),
    Rule(
        "E0425",
        _maths_function,
        "^cannot find function",
        at=rf"_*(?P<name>{any_of([*METHODS, *REDUCTIONS])})f?",
        overrules=True,
    ),
    Rule("E0425", _maths_function, at=_MODULES, after=r"\.(?P<name>\w+)\(", overrules=True),
    Rule(
        "E0425",
        lambda _, groups: f"write `{_CONSTANTS[groups['name']]}`",
        at=_MODULES,
        after=rf"\.(?P<name>{any_of(_CONSTANTS)})\b",
        overrules=True,
    ),
    # `where` is a keyword, and cuda-oxide's macro stops there before any name is resolved.
    Rule("", _CHOICE, SYNTAX_ERROR, before=rf"\b(?:{_MODULES})\.", at="where", overrules=True),
    Rule("E0425", _CHOICE, at=_MODULES, after=r"\.where\(", overrules=True),
    Rule(
        "E0425",
        "a local array has a constant length, as in `[0.0f32; 16]`",
        at=_MODULES,
        after=r"\.(?:zeros|empty)\(",
        overrules=True,
    ),
    Rule(
        "E0425",
        "a kernel cannot call Python. Compute this with operators and loops, or pass it as a parameter",
        at=_MODULES,
        after=r"\.",
        overrules=True,
    ),
)
