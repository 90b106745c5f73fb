"""What is in scope at one place in a half-typed cell."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tree_sitter import Node

from rustkernel.apps.editor import cursor, lexical, reader
from rustkernel.apps.editor.cursor import Cursor
from rustkernel.apps.editor.inference import Inference
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.names import Names
from rustkernel.apps.editor.value_types import Type, Types
from rustkernel.syntax import tree


def read(place: Cursor, used: Sequence[str], crates: Mapping[str, Item]) -> Inference:
    """Returns the scope and the variables at the cursor. `used` is the source of the cells that this one uses."""
    closed = place.closed_source()
    offset = len(closed[: place.start].encode())
    path = list(_ancestors(tree.parse(closed), offset))[::-1]
    # The text up to the cursor parses best. The items that are declared below the cursor are added from the rest.
    own = reader.read_crate("cell", closed, Path())
    for text in (_without_statement(place), *used):
        _merge(own, reader.read_crate("cell", text, Path()))
    attributes = re.findall(r"#!\[feature\(([^)]*)", "".join([place.source, *used]))
    types = Types(Names(crates, own, re.findall(r"\w+", " ".join(attributes))))

    module = own
    for node in (node for node in path if node.type == "mod_item"):
        module = next((item for item in module.by_name.get(tree.name(node), ()) if item.kind == "module"), module)
    generics = [generic for node in path for generic in reader.read_generics(node)]
    inner_items = [item for node in path if node.type == "block" for item in reader.read_items(node.children)]
    scope = Item("block", generics=generics, members=inner_items[::-1], parent=module)

    impls = [tree.text(tree.field(node, "type")) for node in path if node.type == "impl_item"]
    self_type = types.read(impls[-1], scope, {}) if impls else None
    inference = Inference(types, scope, self_type)
    for node in path:
        if node.type == "function_item":
            inference.variables.clear()
            scope.members = [item for item in scope.members if item.kind != "variable"]
        for child in node.children:
            if child.end_byte <= offset:
                _declare(child, node, inference, self_type)
    return inference


def _ancestors(root: Node, offset: int) -> Iterator[Node]:
    node = root.descendant_for_byte_range(offset, offset + len(cursor.PLACEHOLDER))
    while node:
        yield node
        node = node.parent


def _declare(node: Node, parent: Node, inference: Inference, self_type: Type | None) -> None:
    """Adds the variables that a node before the cursor declares for the rest of its parent."""
    declared, signature = [], node
    if node.type in ("let_declaration", "let_condition", "parameter"):
        declared = inference.declare_let(node)
    elif node.type in ("parameters", "closure_parameters", "let_chain", "ERROR"):
        for child in node.named_children:
            _declare(child, node, inference, self_type)
    elif node.type == "self_parameter":
        declared = inference.declare(node.named_children[-1], self_type)
    elif parent.type == "closure_parameters":
        declared = inference.declare(node, _closure_argument(parent, inference))
    elif parent.type == "for_expression" and node == tree.field(parent, "value"):
        declared = inference.declare(tree.field(parent, "pattern"), inference.item_of(inference.of(node)))
        signature = parent
    elif node.type == "match_pattern" and parent.parent and (match := parent.parent.parent):
        declared = inference.declare(node, inference.of(tree.field(match, "value")))
    text = tree.text(signature).partition("\n")[0].removesuffix("{").strip()
    inference.scope.members[:0] = [Item("variable", name, text, parent=inference.scope) for name in declared]
    vars(inference.scope).pop("by_name", None)


def _closure_argument(parameters: Node, inference: Inference) -> Type | None:
    """A closure with one parameter that is passed to a method of an iterator or an `Option` receives its items."""
    call = parameters.parent and parameters.parent.parent and parameters.parent.parent.parent
    method = tree.field(call, "function") if call and parameters.named_child_count == 1 else None
    return inference.item_of(inference.of(tree.field(method, "value"))) if method else None


def _without_statement(place: Cursor) -> str:
    """Returns the cell with the brackets closed that the cursor's line leaves open, and without that line's rest."""
    line_start = place.source.rfind("\n", 0, place.start) + 1
    line_end = place.end + len(place.source[place.end :].partition("\n")[0])
    code = lexical.mask(place.source)
    is_in_body = any(code[opener] == "{" for opener in lexical.open_brackets(code[:line_start]))
    braces = re.sub(r"[^{}]", "", code[line_start:line_end])
    candidates = [place.source, place.source[:line_start] + braces * is_in_body + place.source[line_end:]]
    candidates.append(place.source[:line_start] + place.source[line_end:])
    return next((text for text in candidates if not tree.parse(text).has_error), candidates[1])


def _merge(module: Item, other: Item) -> None:
    """Adds another reading of a module to this one."""
    inner_modules, added = {own.name: own for own in module.members if own.kind == "module"}, []
    for member in other.members:
        if member.kind == "module" and member.name in inner_modules:
            _merge(inner_modules[member.name], member)
        else:
            member.parent = module
            added.append(member)
    # A complete declaration goes before the one that was cut off at the cursor.
    module.members[:0] = added
