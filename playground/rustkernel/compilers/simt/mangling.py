"""Reads Rust's mangled symbol names. The `rustc` compiler uses the legacy scheme, and cuda-oxide uses v0."""

import re

_ESCAPES = {
    "$LT$": "<",
    "$GT$": ">",
    "$u20$": " ",
    "$RF$": "&",
    "$C$": ",",
    "$u5b$": "[",
    "$u5d$": "]",
    "$$": "::",
    "..": "::",
}
# The group starts at the name of the symbol's crate.
_V0_SYMBOL = re.compile(r"\b_R[NIMXY]\w*?C(?:s[\dA-Za-z]*_)?([1-9]\w*)")
_ANY_SYMBOL = re.compile(rf"\b_ZN[\w$.]*17h[\da-f]{{16}}E[\w$]*|{_V0_SYMBOL.pattern}")


def demangle(symbol: str) -> str:
    """Turns `_ZN4core3fmt5write17h…E` into `core::fmt::write`. A name that is not mangled is returned as it is."""
    if v0 := _V0_SYMBOL.match(symbol):
        return _leading_path(v0[1])
    segments, rest = [], symbol[3:] if symbol.startswith("_ZN") else ""
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        segments.append(re.sub(r"^_(?=\$)", "", rest[length.end() : end]))
        rest = rest[end:]
    # The last segment is a hash.
    path = re.sub(r"\$\w*\$|\.\.", lambda escape: _ESCAPES.get(escape[0], "_"), "::".join(segments[:-1]))
    return path or symbol


def demangle_all(text: str) -> str:
    """Demangles each symbol in a tool's message."""
    return _ANY_SYMBOL.sub(lambda symbol: demangle(symbol[0]), text)


def _leading_path(rest: str) -> str:
    """Reads the first path of a v0 symbol, which is that of the function itself or else the module of its `impl`."""
    segments = []
    while length := re.match(r"(?:s[\dA-Za-z]*_)?([1-9]\d*)_?", rest):
        end = length.end() + int(length[1])
        segments.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(segments)
