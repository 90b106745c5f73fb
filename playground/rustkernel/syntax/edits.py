"""Changes to source that leave every line where it was, so that a compiler's places stay the user's."""

import re
from collections.abc import Iterable

from tree_sitter import Node

from rustkernel.syntax import tree

Edit = tuple[int, int, str]
"""A range of bytes, and its new text on one line. Spaces fill the rest of the range."""


def replace(node: Node, text: str = "") -> Edit:
    return node.start_byte, node.end_byte, text


def remove(item: Node) -> Edit:
    """Takes out an item with its attributes and the comments on it, or a member of a list with its comma."""
    first, after = item, item.next_sibling
    while (before := first.prev_named_sibling) and (before.type == "attribute_item" or tree.is_comment(before)):
        if tree.text(before).startswith(("//!", "/*!")):
            break
        first = before
    return first.start_byte, (after if after and after.type == "," else item).end_byte, ""


def apply(source: str, edits: Iterable[Edit]) -> str:
    """An edit inside another is dropped."""
    data, parts, done = source.encode(), [], 0
    for start, end, text in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if start >= done:
            head, newline, rest = re.sub(r"[^\n]", " ", data[start:end].decode()).partition("\n")
            parts += [data[done:start].decode(), text.ljust(len(head)), newline, rest]
            done = end
    return "".join(parts) + data[done:].decode()


def drop_imports(declaration: Node, leaves: list[Node], count: int) -> list[Edit]:
    """Takes some of the `count` leaves out of a `use`."""
    return [remove(declaration)] if leaves and len(leaves) == count else [remove(leaf) for leaf in leaves]
