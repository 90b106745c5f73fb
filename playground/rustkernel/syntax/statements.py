"""Divides a function into the statements that a debugger steps through.

A branch or a loop counts as one statement for its heading, and the statements in its body are their own. An expression
that only gives a block its value is part of the statement around it, if both start on one line.
"""

import re
from collections.abc import Iterator
from typing import Literal

from tree_sitter import Node

from rustkernel.syntax import edits, tree

LOOPS = ("for_expression", "while_expression", "loop_expression")
_FUNCTIONS = ("function_item", "closure_expression")
_BRANCHES = ("if_expression", "match_expression", "unsafe_block", "block")
_BINDINGS = ("identifier", "self", "shorthand_field_identifier")
_JUMPS = ("break", "continue", "return", "loop")
_LONE_JUMP = re.compile(rb"\s*(break|continue|return)\b[\w' ]*;?\s*(//.*)?")


def token_at(root: Node, line: int, byte_column: int) -> Node | None:
    """Returns the token at a position. Both numbers count from 1."""
    column = max(byte_column - 1, 0)
    return root.descendant_for_point_range((line - 1, column), (line - 1, column + 1))


def is_jump(token: Node) -> bool:
    """Whether a token starts a statement that may compile to nothing but an unconditional branch."""
    return token.type in _JUMPS


def give_jumps_code(source: str) -> str:
    """Adds a harmless store before each `break`, `continue` or `return` that is alone on its line.

    rustc merges such a jump with the next one, so its line would otherwise have no instruction to stop at.
    """
    lines, changes = source.encode().split(b"\n"), []
    for jump in tree.descendants(tree.parse(source), "break_expression", "continue_expression", "return_expression"):
        is_statement = jump.parent is not None and jump.parent.type in ("expression_statement", "block")
        if is_statement and _LONE_JUMP.fullmatch(lines[jump.start_point[0]]):
            changes.append((jump.start_byte, jump.start_byte, "[0];"))
    return edits.apply(source, changes)


def around(node: Node) -> Node | None:
    """Returns the statement that a node belongs to, or None if it is in no function's body."""
    found, current = None, node
    while current.parent and current.type not in _FUNCTIONS:
        if found and (_separates(current, found) or current.start_point[0] < found.start_point[0]):
            break
        if _is_statement(current, current.parent) and (not found or current.type != "block"):
            found = current
        current = current.parent
    return found


def kind(statement: Node) -> Literal["plain", "let", "branch", "loop"]:
    node_type = expression(statement).type
    if node_type == "let_declaration":
        return "let"
    return "loop" if node_type in LOOPS else "branch" if node_type in _BRANCHES else "plain"


def last_line(statement: Node) -> int:
    """Returns the line on which a statement ends, or on which the heading of a branch or a loop ends."""
    node = expression(statement)
    if kind(statement) in ("plain", "let"):
        return node.end_point[0] + 1
    return (tree.field(node, "body") or tree.field(node, "consequence") or node).start_point[0] + 1


def expression(statement: Node) -> Node:
    """Returns a statement without the node that holds its semicolon."""
    return tree.children(statement)[0] if statement.type == "expression_statement" else statement


def bindings(pattern: Node | None) -> Iterator[Node]:
    """Yields the names in a pattern that may be variables. Some may be constants, or an enum's variants."""
    return tree.descendants(pattern, *_BINDINGS) if pattern else iter(())


def _separates(outer: Node, statement: Node) -> bool:
    """Whether a statement is a step of its own although it starts on the same line as `outer`."""
    is_value = statement.type != "let_declaration" and not tree.text(statement).endswith(";")
    return outer.type in LOOPS or (outer.type in ("if_expression", "match_expression") and not is_value)


def _is_statement(node: Node, parent: Node) -> bool:
    if parent.type == "block":
        return node.is_named and node.type != "label"
    if parent.type == "else_clause":
        return node.type == "if_expression"
    field = {"closure_expression": "body", "match_arm": "value"}.get(parent.type)
    return field is not None and node.type != "block" and tree.field(parent, field) == node
