"""Reads Rust by its brackets alone, for source that a parser cannot take."""

import re

CLOSERS = {"(": ")", "[": "]", "{": "}"}
FILLER = "\0"
"""Stands for each character inside a comment or a literal."""

_COMMENT_OR_LITERAL = re.compile(
    r"""(?P<comment>//[^\n]*|/\*(?:/\*.*?\*/|.)*?(?:\*/|\Z))"""
    r"""|r(\#+)".*?(?:"\2|\Z)|(?<=\br)"[^"]*"?|"(?:[^"\\]|\\.)*"?|'(?:[^'\\\n]|\\[^\n][^'\n]{0,8})'""",
    re.S,
)


def mask(source: str) -> str:
    """Returns text of the same length, with spaces for each comment and `FILLER` for each string or character."""
    return _COMMENT_OR_LITERAL.sub(lambda match: (" " if match["comment"] else FILLER) * len(match[0]), source)


def ends_in_code(source: str) -> bool:
    """Returns False if the source ends inside a comment or a string."""
    return mask(source + "x").endswith("x")


def open_brackets(masked: str) -> list[int]:
    """Returns the positions of the brackets that are not closed, the outermost first."""
    positions = []
    for bracket in re.finditer(r"[][(){}]", masked):
        if bracket[0] in CLOSERS:
            positions.append(bracket.start())
            continue
        # A closing brace also ends any call that was left open inside its block.
        while bracket[0] == "}" and positions and masked[positions[-1]] != "{":
            positions.pop()
        if positions and CLOSERS[masked[positions[-1]]] == bracket[0]:
            positions.pop()
    return positions


def group_start(masked: str, end: int, opener: str, closer: str) -> int | None:
    """Returns the position of the bracket that matches the one before `end`."""
    depth = 0
    for position in range(end - 1, -1, -1):
        is_arrow = masked[position - 1 : position + 1] == "->"
        depth += (masked[position] == closer and not is_arrow) - (masked[position] == opener)
        if depth == 0:
            return position
    return None
