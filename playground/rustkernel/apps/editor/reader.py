"""Reads the items that Rust source declares. It skips what it cannot parse, since a cell may be half typed."""

import contextlib
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

from tree_sitter import Node

from rustkernel.apps.editor.items import Item
from rustkernel.syntax import tree

PUBLIC_MACRO = "rustkernel_pub"
"""An attribute that stands for the `pub` of `pub macro`, which tree-sitter cannot parse."""

_KINDS = {
    "mod_item": "module",
    "struct_item": "struct",
    "union_item": "struct",
    "enum_item": "enum",
    "enum_variant": "variant",
    "trait_item": "trait",
    "impl_item": "impl",
    "type_item": "type",
    "associated_type": "type",
    "function_item": "function",
    "function_signature_item": "function",
    "field_declaration": "field",
    "const_item": "constant",
    "static_item": "constant",
    "macro_definition": "macro",
}
_PROCEDURAL_MACROS = {"proc_macro": "macro", "proc_macro_attribute": "attribute", "proc_macro_derive": "derive"}
_MAX_SIGNATURE_WIDTH, _MAX_FILE_DEPTH = 90, 8
_ESCAPES = {"n": "\n", "t": "\t", "r": "", "0": "", "\n": ""}


def read_crate(name: str, source: str, folder: Path | None = None) -> Item:
    """Reads a crate's root file. Modules that have files of their own are looked for in `folder`."""
    root = tree.parse(source)
    members = read_items(root.children, folder)
    members += [macro for member in members for macro in _exported_macros(member, "crate")]
    return Item("module", name, f"crate {name}", _inner_doc(root), members=members)


def read_items(nodes: Iterable[Node], folder: Path | None = None, depth: int = 0) -> list[Item]:
    """Reads the declarations among a node's children."""
    items, preamble = list[Item](), list[Node]()
    for node in nodes:
        if node.type == "attribute_item" or tree.is_comment(node):
            preamble.append(node)
            continue
        if node.type == "ERROR":
            items += read_items(node.children, folder, depth)
        elif node.type == "foreign_mod_item":
            items += read_items(_body(node), folder, depth)
        elif node.type == "use_declaration":
            items += [_with_preamble(item, node, preamble) for item in _imports(tree.field(node, "argument"), "")]
        elif node.type in _KINDS:
            item = _with_preamble(_declaration(node, folder, depth), node, preamble)
            items += [item, *_derived_impls(item, preamble)]
        preamble = []
    return items


def read_generics(declaration: Node) -> list[Item]:
    """Reads the type and const parameters of a declaration, with the bounds that its `where` clause adds."""
    generics = {}
    for node in tree.children(tree.field(declaration, "type_parameters")):
        name, signature = tree.name(node), tree.text(node)
        if node.type == "const_parameter":
            generics[name] = Item("constant", name, signature, type=tree.text(tree.field(node, "type")))
        elif node.type == "type_parameter":
            default = tree.text(tree.field(node, "default_type"))
            generics[name] = Item("generic", name, signature, type=default, traits=_bounds(node))
    for clause in (child for child in declaration.children if child.type == "where_clause"):
        for predicate in tree.children(clause):
            if generic := generics.get(tree.text(tree.field(predicate, "left"))):
                generic.traits += _bounds(predicate)
    return list(generics.values())


def _declaration(node: Node, folder: Path | None, depth: int) -> Item:
    kind, name = _KINDS[node.type], tree.name(node)
    if kind == "module":
        return _module(node, folder, depth)
    if kind == "macro":
        return Item(kind, name, f"macro_rules! {name}")
    written_type = tree.without_comments(tree.field(node, "return_type" if kind == "function" else "type"))
    traits = [tree.text(trait)] if (trait := tree.field(node, "trait")) else _bounds(node)
    members = [] if kind == "function" else read_items(_body(node)) + _tuple_fields(node)
    if kind in ("trait", "enum", "variant") or (kind == "impl" and traits):
        for member in members:
            member.is_private = False
    parameters = tree.children(tree.field(node, "parameters"))
    if parameters and re.match(r"[&'\w\s]*\bself\b", tree.text(parameters[0])):
        kind = "method"
    return Item(kind, name, _signature(node), "", written_type, traits, read_generics(node), members)


def _module(node: Node, folder: Path | None, depth: int) -> Item:
    name, body = tree.name(node), tree.field(node, "body")
    if not body and folder and depth < _MAX_FILE_DEPTH:
        for file in (folder / name / "mod.rs", folder / f"{name}.rs"):
            with contextlib.suppress(OSError):
                body = tree.parse(file.read_text(encoding="utf-8-sig", errors="replace"))
    members = read_items(body.children, folder / name if folder else None, depth + 1) if body else []
    return Item("module", name, f"mod {name}", _inner_doc(body), members=members)


def _body(node: Node) -> list[Node]:
    body = tree.field(node, "body")
    return body.children if body else []


def _tuple_fields(node: Node) -> list[Item]:
    body = tree.field(node, "body")
    if not body or body.type != "ordered_field_declaration_list":
        return []
    fields = []
    for index, written in enumerate(body.children_by_field_name("type")):
        text, is_public = tree.text(written), tree.text(written.prev_sibling) == "pub"
        fields.append(Item("field", str(index), f"{index}: {text}", type=text, is_private=not is_public))
    return fields


def _bounds(node: Node) -> list[str]:
    bounds = tree.children(tree.field(node, "bounds"))
    return [tree.text(bound) for bound in bounds if bound.type not in ("lifetime", "removed_trait_bound")]


def _signature(node: Node) -> str:
    """Returns a declaration without its body. A long one gets a line for each parameter."""
    end = tree.field(node, "body") if node.type != "enum_variant" else None
    if (value := tree.field(node, "value")) and value.end_byte - value.start_byte > 40:
        end = value
    source = (node.text or b"")[: end.start_byte - node.start_byte if end else None].decode()
    text = " ".join(re.sub(r"//.*|/\*(?s:.*?)\*/", "", source).split()).rstrip(" ;=,")
    text = re.sub(r"(?<=[(<]) |, ?(?=[)>])", "", text)
    parameters = [tree.without_comments(child) for child in tree.children(tree.field(node, "parameters"))]
    if len(text) > _MAX_SIGNATURE_WIDTH and parameters:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        text = text.replace(f"({', '.join(parameters)})", f"(\n{lines})", 1)
    return text


def _imports(node: Node | None, prefix: str) -> Iterator[Item]:
    if node is None:
        return
    path = prefix + "".join(tree.text(tree.field(node, "path") if "clause" in node.type else node).split())
    if node.type == "use_list":
        for child in tree.children(node):
            yield from _imports(child, prefix)
    elif node.type == "scoped_use_list":
        yield from _imports(tree.field(node, "list"), f"{prefix}{tree.text(tree.field(node, 'path'))}::")
    elif node.type == "use_wildcard":
        yield Item("import", "*", type=path.removesuffix("*").removesuffix("::"))
    elif node.type != "ERROR":
        path = path.removesuffix("::self").replace("r#", "")
        name = tree.text(tree.field(node, "alias")) or path.split("::")[-1]
        yield Item("import", name, f"use {path}", type=path)


def _with_preamble(item: Item, node: Node, preamble: list[Node]) -> Item:
    """Applies an item's visibility, doc comment and attributes to it."""
    lines, attributes = [], dict[str, str]()
    for part in preamble:
        if part.type == "attribute_item":
            name, arguments = re.findall(r"(?s)#\s*\[\s*(\w*)\s*(.*)", tree.text(part))[0]
            if name == "doc" and arguments.startswith("="):
                lines.append(_string_value(arguments[1:-1].strip()))
            else:
                attributes[name] = attributes.get(name, "") + arguments
        elif tree.field(part, "outer"):
            lines.append(tree.text(tree.field(part, "doc")).rstrip())
    item.doc = "\n\n".join(filter(None, [_joined(lines), item.doc]))
    is_public = tree.text(node.child(0)) == "pub" or PUBLIC_MACRO in attributes
    item.is_private, item.is_exported = item.kind != "impl" and not is_public, "macro_export" in attributes
    # cuTile-rs and `core` deprecate items in favour of others, and `core` announces some deprecations in advance.
    is_deprecated = "TBD" not in attributes.get("deprecated", "TBD")
    item.is_hidden = is_deprecated or "(hidden)" in attributes.get("doc", "")
    if feature := re.search(r'feature\s*=\s*"(\w+)"', attributes.get("unstable", "")):
        item.feature = feature[1]
    for attribute in attributes.keys() & _PROCEDURAL_MACROS.keys():
        item.kind, item.type = _PROCEDURAL_MACROS[attribute], ""
        item.name = next(iter(re.findall(r"\w+", attributes[attribute])), item.name)
    if item.kind == "macro" and ("rustc_builtin_macro" in attributes and item.name[:1].isupper()):
        item.kind = "derive"
    elif item.kind == "macro" and re.search(r"\(\$item\s*:\s*item\)", tree.text(node)[:80]):
        # This is how `core` declares the attributes that are built into rustc.
        item.kind = "attribute" if "rustc_builtin_macro" in attributes else "macro"
    forms = {"macro": "{}!(…)", "attribute": "#[{}]", "derive": "#[derive({})]"}
    item.signature = forms[item.kind].format(item.name) if item.kind in forms else item.signature
    return item


def _derived_impls(item: Item, preamble: list[Node]) -> list[Item]:
    if item.kind not in ("struct", "enum"):
        return []
    lists = re.findall(r"^#\[derive\(([^)]*)", "\n".join(map(tree.text, preamble)), re.M)
    return [Item("impl", type=item.name, traits=[trait]) for trait in re.findall(r"[\w:]+", ",".join(lists))]


def _exported_macros(item: Item, module_path: str) -> Iterator[Item]:
    path = f"{module_path}::{item.name}"
    if item.is_exported:
        yield Item("import", item.name, type=path)
    for member in item.members if item.kind == "module" else ():
        yield from _exported_macros(member, path)


def _inner_doc(body: Node | None) -> str:
    comments = [child for child in body.children if tree.is_comment(child)] if body else []
    return _joined([tree.text(tree.field(node, "doc")).rstrip() for node in comments if tree.field(node, "inner")])


def _joined(lines: list[str]) -> str:
    # A line from `///` starts with a space, and one from a macro's `#[doc = …]` usually does not.
    return textwrap.dedent("\n".join(line.removeprefix(" ") for line in lines)).strip()


def _string_value(literal: str) -> str:
    if raw := re.fullmatch(r'(?s)r(#*)"(.*)"\1', literal):
        return raw[2]
    if not literal.startswith('"'):
        return ""

    def unescape(escape: re.Match[str]) -> str:
        return chr(int(escape[1], 16) % 0xD800) if escape[1] else _ESCAPES.get(escape[2], escape[2])

    return re.sub(r"(?s)\\(?:u\{([\da-fA-F]+)\}|(.))", unescape, literal[1:-1])
