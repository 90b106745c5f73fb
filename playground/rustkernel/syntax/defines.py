"""Sets a source's `const` items by name."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tree_sitter import Node

from rustkernel.errors import ArgumentError
from rustkernel.syntax import edits, tree


def apply(sources: Sequence[str], defines: Mapping[str, Any]) -> list[str]:
    if not isinstance(defines, Mapping):
        raise ArgumentError(f"`defines` must be a dict of values by name, but it got {defines!r}.")
    found = [[node for node in tree.walk(tree.parse(source)) if _is_settable(node)] for source in sources]
    known = names(sources)
    is_whole = not any(tree.parse(source).has_error for source in sources)
    # In source that does not parse, rustc's own error is the one to see.
    if (unknown := [name for name in defines if name not in known]) and is_whole:
        fix = f"It has {', '.join(known)}." if known else f"Write one, such as `const {unknown[0]}: usize = 1;`."
        raise ArgumentError(f"The source has no `const {unknown[0]}` to set. {fix}")
    return [
        edits.apply(source, (_edit(node, defines[tree.name(node)]) for node in nodes if tree.name(node) in defines))
        for source, nodes in zip(sources, found, strict=True)
    ]


def names(sources: Sequence[str]) -> list[str]:
    nodes = (node for source in sources for node in tree.walk(tree.parse(source)))
    return list(dict.fromkeys(tree.name(node) for node in nodes if _is_settable(node)))


def expression(name: str, value: Any, rust: str) -> str:
    """A Python value as Rust of the type `rust`. A str is taken to be Rust already."""
    if isinstance(value, bool | np.bool):
        return str(value).lower()
    if isinstance(value, list | tuple | np.ndarray):
        element = re.sub(r"^\[|;[^;]*\]$", "", rust)
        return f"[{', '.join(expression(name, item, element) for item in value)}]"
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        number = float(value)
        special = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "NEG_INFINITY"
        return repr(number) if math.isfinite(number) else f"{rust}::{special}"
    text = str(value).strip()
    node = tree.expression(text) if isinstance(value, str | numbers.Integral) and "\n" not in text else None
    if node is None:
        raise ArgumentError(f"`{name}` cannot be {value!r}. Pass a number, a bool, a list, or a str of Rust.")
    return f"{text}.0" if rust in ("f16", "f32", "f64") and re.fullmatch(r"-?\d+", text) else text


def _is_settable(node: Node) -> bool:
    owner = node.parent.parent if node.parent else None
    is_associated = owner is not None and owner.type in ("impl_item", "trait_item")
    return node.type == "const_item" and not is_associated and tree.field(node, "value") is not None


def _edit(node: Node, value: Any) -> edits.Edit:
    text = expression(tree.name(node), value, tree.text(tree.field(node, "type")))
    return edits.replace(tree.field(node, "value") or node, text)
