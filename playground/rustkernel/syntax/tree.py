"""Parsing, and small questions about a syntax tree."""

import functools
from collections.abc import Iterator

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

_RUST = Language(tree_sitter_rust.language())
_COMMENTS = ("line_comment", "block_comment")


@functools.lru_cache(maxsize=64)
def parse(source: str) -> Node:
    return Parser(_RUST).parse(source.encode()).root_node


def text(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def field(node: Node, name: str) -> Node | None:
    return node.child_by_field_name(name)


def name(node: Node) -> str:
    """The name that an item declares."""
    return text(field(node, "name")).removeprefix("r#")


def children(node: Node | None) -> list[Node]:
    """The children that mean something: no punctuation, comments or attributes."""
    skipped = (*_COMMENTS, "attribute_item", "inner_attribute_item")
    return [child for child in node.named_children if child.type not in skipped] if node else []


def walk(node: Node) -> Iterator[Node]:
    """`node` and all below it, in source order."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def is_comment(node: Node) -> bool:
    return node.type in _COMMENTS


def attribute_nodes(item: Node) -> list[Node]:
    """The `#[…]` lines above an item, first to last."""
    found: list[Node] = []
    before = item.prev_named_sibling
    while before and before.type in ("attribute_item", *_COMMENTS):
        if before.type == "attribute_item":
            found.insert(0, before)
        before = before.prev_named_sibling
    return found


def doc(item: Node) -> str:
    """An item's `///` comment."""
    lines: list[str] = []
    before = item.prev_named_sibling
    while before and before.type in ("attribute_item", *_COMMENTS):
        if field(before, "outer"):
            lines.insert(0, text(field(before, "doc")).removeprefix(" ").rstrip())
        before = before.prev_named_sibling
    return "\n".join(lines)


def attributes(item: Node, wanted: str) -> list[str]:
    """The text in the brackets of each of an item's attributes that is named `wanted`, under any path."""
    found = []
    for node in attribute_nodes(item):
        for attribute in children(node):
            if "".join(map(text, attribute.named_children[:1])).split("::")[-1].strip() == wanted:
                found.append(without_comments(field(attribute, "arguments"))[1:-1])
    return found


def without_comments(node: Node | None) -> str:
    """A node's text on one line."""
    if node is None:
        return ""
    source = bytearray(node.text or b"")
    for comment in (inner for inner in walk(node) if inner.type in _COMMENTS):
        start, end = comment.start_byte - node.start_byte, comment.end_byte - node.start_byte
        source[start:end] = b" " * (end - start)
    return " ".join(source.decode().split())


def identifiers(node: Node) -> set[str]:
    """Every name that occurs in a node, macro arguments included."""
    return {text(inner).removeprefix("r#") for inner in walk(node) if inner.type.endswith("identifier")}


def expression(source: str) -> Node | None:
    return _fragment(f"const X: T = {source};", "value")


def type_(source: str) -> Node | None:
    return _fragment(f"type X = {source};", "type")


def _fragment(source: str, part: str) -> Node | None:
    root = parse(source)
    return field(root.children[0], part) if not root.has_error and root.child_count == 1 else None


def span(source: str, line: int, column: int) -> int:
    """How many characters to underline for a fault at a place: the operation that starts there."""
    row = source.split("\n")[line - 1]
    point = line - 1, len(row[: column - 1].encode())
    node = parse(source).named_descendant_for_point_range(point, point)
    best = node
    # rustc points at the start of an expression, or at the name of a method.
    while node and node.type not in ("block", "source_file", "expression_statement", "let_declaration"):
        if node.start_point != point:
            break
        best = node
        if node.type in ("index_expression", "macro_invocation") or text(field(node, "operator")) in ("/", "%"):
            break
        node = node.parent
    if best is None or best.start_point != point:
        return 1
    return max(len(text(best).split("\n")[0]), 1)
