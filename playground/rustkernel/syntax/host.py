"""Sets aside the host's half of a whole pasted program. Python is the host here."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from rustkernel.syntax import edits, scopes, tree
from rustkernel.syntax.edits import Edit
from rustkernel.syntax.scopes import Scope

_CRATES = {"cuda_core", "cuda_host", "cuda_async", "cuda_bindings"}
# A trait's impl that uses any of these is for the host's sake.
_NAMES = {"String", "Vec", "Box", "format", "vec", "println", "eprintln", "Error"}
_DERIVE = re.compile(rb"(?:cuda_\w+\s*::\s*)?\bDeviceCopy\b\s*,?")


def set_aside(source: str, roots: Sequence[Node], root: Scope) -> tuple[str, str]:
    """The source without its host code, and a notice of what went. `roots` are the items that the GPU needs."""
    items = [item for item, _ in root.everything()]
    imports = {item: list(scopes.imported(item)) for item in items if item.type == "use_declaration"}
    has_main = any(item.type == "function_item" and item not in roots for item in root.items.get("main", ()))
    hosted = {alias for leaves in imports.values() for path, alias, _ in leaves if path[0] in _CRATES} | _CRATES
    hosted -= {"cuda_module", "*"}
    gone = [
        item for item in items if item.type == "impl_item" and _is_hosts(item, hosted | (_NAMES if has_main else set()))
    ]
    names: set[str] = set()
    if has_main:
        kept, names = scopes.reachable(root, roots, ignored=gone)
        gone = [item for item in items if item not in kept and item.type not in ("use_declaration", "mod_item")]
        gone += [member for item in kept for member in _unused_methods(item, names)]
    changes = [edits.remove(item) for item in gone]
    missing = {tree.name(item) for item in gone} - {tree.name(item) for item in items if item not in gone}
    dropped = 0
    for declaration, leaves in imports.items():
        doomed = [
            node
            for path, alias, node in leaves
            if path[0] in _CRATES or (has_main and alias not in names and not _may_be_needed(path, missing, root))
        ]
        dropped += len(doomed)
        if any(path[0] in _CRATES and alias == "cuda_module" for path, alias, _ in leaves):
            changes.append(edits.replace(declaration, "use cuda_device::cuda_module;"))
        else:
            changes += edits.drop_imports(declaration, doomed, len(leaves))
    changes += [change for item in items for change in _attribute_edits(item)]
    counts = [("import", dropped), ("other item", len(gone) - has_main)]
    parts = ["`fn main`"] * has_main + [f"{count} {what}{'s' * (count > 1)}" for what, count in counts if count]
    return edits.apply(source, changes), f"the host's code is set aside: {', '.join(parts)}" if parts else ""


def _is_hosts(impl: Node, host_names: set[str]) -> bool:
    return tree.field(impl, "trait") is not None and bool(tree.identifiers(impl) & host_names)


def _unused_methods(item: Node, names: set[str]) -> list[Node]:
    if item.type != "impl_item" or tree.field(item, "trait"):
        return []
    members = tree.children(tree.field(item, "body"))
    return [member for member in members if member.type == "function_item" and tree.name(member) not in names]


def _may_be_needed(path: scopes.Path, missing: set[str], root: Scope) -> bool:
    """Whether an import that no kept item names might still be a trait or a glob that one relies on."""
    if path[0] in ("core", "cuda_device", "cutile", "half"):
        return True
    if path[0] == "std":
        return path[1:2] in (("ops",), ("cmp",), ("convert",), ("iter",), ("marker",))
    is_local = path[0] in ("self", "super", "crate") or any(path[0] in scope.modules for _, scope in root.everything())
    return is_local and path[-1] not in missing and path[-1] != "LoadedModule"


def _attribute_edits(item: Node) -> Iterator[Edit]:
    for node in tree.attribute_nodes(item):
        text = node.text or b""
        if re.match(rb"#\[\s*derive", text):
            yield from (
                (node.start_byte + found.start(), node.start_byte + found.end(), "") for found in _DERIVE.finditer(text)
            )
        elif re.match(rb"#\[\s*cuda_host\s*::\s*cuda_module", text):
            yield edits.replace(node, "#[cuda_device::cuda_module]")
