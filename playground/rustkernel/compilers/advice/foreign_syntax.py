"""The rules for Python's and C's syntax and built-in names, which hold in SIMT and tile kernels alike."""

import re

from rustkernel.compilers.advice.rules import Error, Rule, any_of
from rustkernel.syntax import tree

SYNTAX_ERROR = "^(?:expected|unexpected|unknown start|mismatched closing|this file contains an unclosed)"
TYPES = {
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)},
    **{f"{kind}{bits}_t": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "float": "f32",
    "double": "f64",
    "int": "i32",
    "unsigned": "u32",
    "long": "i64",
    "size_t": "usize",
}
"""Rust's name for each of NumPy's and C's types."""
del TYPES["float8"]

# Matches a line up to a point that is outside any string or comment.
_CODE = r'^(?:(?!//)[^"]|"[^"]*")*?'


def _type_name(error: Error, _: dict[str, str]) -> str:
    return f"Rust calls this type `{TYPES[error.at]}`"


def _range(error: Error, _: dict[str, str]) -> str:
    bounds = [tree.without_comments(argument) for argument in error.arguments]
    if len(bounds) == 3 and bounds[2].startswith("-"):
        return "write a range as `start..end`, and count down with `(start..end).rev()`"
    if not 1 <= len(bounds) <= 3:
        return ""
    start, end, *step = ["0", *bounds] if len(bounds) == 1 else bounds
    if not step:
        return f"write this range as `{start}..{end}`"
    stride = step[0] if step[0].isdigit() else f"{step[0]} as usize"
    return f"write this range as `({start}..{end}).step_by({stride})`"


def _declaration(_: Error, groups: dict[str, str]) -> str:
    declaration = f"{groups['name']}: {TYPES[groups['type']]}"
    return f"declare a variable as `let {declaration} = …;`, with `let mut` if it changes"


def _c_loop(_: Error, groups: dict[str, str]) -> str:
    return f"write this loop as `for {groups['name']} in {groups['start']}..{groups['equal']}{groups['end']} {{ … }}`"


def _conditional(error: Error, groups: dict[str, str]) -> str:
    value = re.split(r"(?<![<>=!])=(?!=)", error.before)[-1].strip()
    return f"write this as `if {groups['test']} {{ {value} }} else {{ {groups['other']} }}`"


RULES = (
    Rule("", "write a constant as `const {name}: usize = …;`", before=r"^\s*#", at="define", after=r"\s+(?P<name>\w+)"),
    Rule("", "Rust has no `#include` or `#pragma`. Remove this line", before=r"^\s*#", at="include|pragma"),
    Rule("", "a comment starts with `//` in Rust", SYNTAX_ERROR, before=rf"{_CODE}(?<!\w)#(?![\[!]).*", overrules=True),
    # The lexer stops at an apostrophe or a quotation mark in the comment, before the parser meets the `#`.
    Rule("E0762 E0765", "a comment starts with `//` in Rust", before=rf"{_CODE}(?<!\w)# .*", overrules=True),
    Rule("", "a comment starts with `//` in Rust", "^prefix", before=rf"{_CODE}(?<!\w)# .*", overrules=True),
    Rule(
        "",
        "`//` starts a comment in Rust. Write `/`, which on integers drops the remainder, rounding toward zero",
        SYNTAX_ERROR,
        lines=r"^[^/\n]*[\w)\]] *// *\(?[\w.]+(?:\(\))?(?: *[-+*/%<>=]+ *[\w.()]+)* *(?:[\])]|[;{])",
        overrules=True,
    ),
    Rule(
        "",
        _c_loop,
        SYNTAX_ERROR,
        lines=r"\bfor *\((?:\w+ )+(?P<name>\w+) *= *(?P<start>[^;]+); *(?P=name) *<(?P<equal>=?) *(?P<end>[^;]+);"
        r" *(?:(?P=name)\+\+|\+\+(?P=name)|(?P=name) *\+= *1) *\)",
        overrules=True,
    ),
    Rule(
        "",
        "Rust has no `for (…; …; …)`. Loop over a range, as in `for i in 0..n {{ … }}`, or use `while`",
        SYNTAX_ERROR,
        lines=r"\bfor *\([^;]*;[^;]*;",
        overrules=True,
    ),
    # rustc suggests a bare `!`, which would apply to the left side of a comparison alone.
    Rule(
        "",
        "write `!(…)` for `not`, with the whole condition in the brackets",
        "after identifier$",
        before=r"\bnot +",
        overrules=True,
    ),
    Rule("", "write `else if` for `elif`", SYNTAX_ERROR, lines=r"^[^/\n]*\belif\b"),
    Rule(
        "",
        "put the body in braces, as in `{keyword} … {{ … }}`. Indentation means nothing in Rust",
        SYNTAX_ERROR,
        before=r"^[\s}]*(?P<keyword>if|for|while|else)\b.*",
        at=":",
        after=r"\s*$",
        overrules=True,
    ),
    Rule("", _conditional, SYNTAX_ERROR, at="if", after=r" (?P<test>[^{]+) else (?P<other>[^{;]+);", overrules=True),
    # rustc's suggestion would move an assignment into the condition.
    Rule("", "write this as `if condition {{ a }} else {{ b }}`", "^Rust has no ternary operator", overrules=True),
    Rule(
        "",
        "`{operator}` binds more tightly than a comparison. Put each comparison in brackets",
        "^comparison operators cannot be chained",
        after=r"[^<>&|]*(?P<operator>[&|])[^<>&|=]*[<>=!]",
        overrules=True,
    ),
    Rule(
        "E0425",
        "an empty body is `{{}}`. Remove `pass`",
        "^cannot find value",
        before=r"(?:^|\{)\s*",
        at="pass",
        overrules=True,
    ),
    Rule(
        "E0425",
        "write `{array}.iter().enumerate()`",
        at="enumerate",
        after=r"\((?P<array>\w+)\)",
    ),
    Rule("", _declaration, SYNTAX_ERROR, before=rf"(?:^|[;{{])\s*(?P<type>{any_of(TYPES)}) +", at=r"(?P<name>\w+)"),
    Rule("E0425", _range, at="range", after=r"\(", overrules=True),
    Rule(
        "E0425 E0412",
        _type_name,
        "^cannot find type",
        at=any_of(name for name in TYPES if re.search(r"\d|_", name)),
        overrules=True,
    ),
    # `use cuda_device::*` brings in modules of these names, and rustc then has no suggestion of its own.
    Rule("E0573", _type_name, "^expected type, found module", at="float|int"),
)
