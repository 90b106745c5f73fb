"""Reads `#[grid_constant]`, which makes a launch pass the target of a kernel's reference parameter by value."""

import re

from tree_sitter import Node

from rustkernel.model import tensor_maps
from rustkernel.syntax import edits, kernels, tree
from rustkernel.syntax.scopes import Scope

_ATTRIBUTE_OR_COMMENT = re.compile(
    rb"#\s*\[\s*(?:\w+\s*::\s*)*grid_constant\b(?P<arguments>[^\]]*)\]|//[^\n]*|/\*.*?\*/", re.S
)
_MALFORMED = (
    'compile_error!("write #[grid_constant] once, with no arguments, on a named parameter of the type `&T`. '
    'That cannot be a `&mut`, a slice, or a reference with a named lifetime");'
)


def positions(function: Node) -> set[int]:
    """Returns the positions of a function's parameters that have the attribute."""
    return {position for position, node in enumerate(kernels.parameter_nodes(function)) if _attributes(node)}


def as_values(source: str) -> str:
    """Turns each `#[grid_constant] p: &P` into `p: P` and `let p = &p;`, for a cuda-oxide that lacks the attribute.

    The entry then takes the same bytes as it would with the attribute. A `TmaDescriptor` stays a reference instead,
    because `&p` would be the address of a copy in local memory, which TMA cannot read.
    """
    if "grid_constant" not in source:
        return source
    changes: list[edits.Edit] = []
    for function, _ in kernels.find(Scope.of([source])):
        body, parameters = tree.field(function, "body"), kernels.parameter_nodes(function)
        statements = [_pass_by_value(parameters[position], changes) for position in sorted(positions(function))]
        if body and statements:
            # Inner attributes must stay first in the block.
            opening = [child for child in body.children if child.type in ("{", "inner_attribute_item")][-1]
            changes.append((opening.end_byte, opening.end_byte, " " + " ".join(statements)))
    return edits.apply(source, changes)


def _attributes(parameter: Node) -> list[tuple[int, int, bool]]:
    """Returns the range of each `#[grid_constant]` on a parameter, and whether it has arguments.

    They are found in the text, because tree-sitter cannot parse a parameter that has several attributes.
    """
    parameters, separator = parameter.parent, parameter.prev_sibling
    while separator and separator.type not in ("(", ","):
        separator = separator.prev_sibling
    if not (parameters and separator):
        return []
    offset, text = parameters.start_byte, parameters.text or b""
    matches = _ATTRIBUTE_OR_COMMENT.finditer(text, separator.end_byte - offset, parameter.start_byte - offset)
    return [
        (offset + match.start(), offset + match.end(), bool(match["arguments"].strip()))
        for match in matches
        if match["arguments"] is not None
    ]


def _pass_by_value(parameter: Node, changes: list[edits.Edit]) -> str:
    """Appends the edits of one parameter to `changes`, and returns the statement with which the body must start."""
    attributes = _attributes(parameter)
    changes += [(start, end, "") for start, end, _ in attributes]
    pattern, reference = tree.field(parameter, "pattern"), tree.field(parameter, "type")
    target = reference and tree.field(reference, "type")
    if not (pattern and reference and target) or reference.type != "reference_type":
        return _MALFORMED
    qualifiers = {tree.text(child) for child in tree.children(reference) if child != target}
    is_slice = target.type == "array_type" and not tree.field(target, "length")
    has_arguments = attributes[0][2]
    if len(attributes) > 1 or has_arguments or qualifiers - {"'_"} or is_slice:
        return _MALFORMED
    if tree.text(target).rpartition("::")[2] == tensor_maps.LAYOUT.name:
        return ""
    changes.append((reference.start_byte, target.start_byte, ""))
    if pattern.type != "identifier":
        return "" if tree.text(pattern) == "_" else _MALFORMED
    mutable = [child for child in parameter.children if child.type == "mutable_specifier"]
    changes += map(edits.replace, mutable)
    return f"let {'mut ' if mutable else ''}{tree.text(pattern)} = &{tree.text(pattern)};"
