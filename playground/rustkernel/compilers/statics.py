"""The Rust names and element types of a module's PTX variables, for the simulator's messages."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from rustkernel import ptx
from rustkernel.artifact import Static
from rustkernel.compilers import llvm_panics
from rustkernel.syntax import tree, types
from rustkernel.syntax.scopes import Scope, Unreadable


def describe(root: Scope, program: ptx.Program, paths: Mapping[str, str]) -> Iterator[Static]:
    """`paths` has the Rust path of each variable whose symbol does not tell."""
    inside = (variable for function in program.functions.values() for variable in function.variables.values())
    for variable in [*program.variables.values(), *inside]:
        if variable.space in ("shared", "global", "const") and not variable.name.startswith("__rustkernel"):
            path = paths.get(variable.name) or llvm_panics.demangle(variable.name)
            name = re.sub(r"^constant\$_|\$\d.*", "", path.split("::")[-1])
            # Two functions may each have a static of this name.
            sizes = {size for size in _elements(root, name) if size and not variable.size % size}
            yield Static(variable.name, name, sizes.pop() if len(sizes) == 1 else 0)


def _elements(root: Scope, name: str) -> Iterator[int]:
    for item, scope in root.everything() if name.isidentifier() else ():
        for node in tree.walk(item) if item.type != "mod_item" and f" {name}".encode() in (item.text or b"") else ():
            if node.type == "static_item" and tree.name(node) == name and (kind := tree.field(node, "type")):
                element = tree.children(tree.field(kind, "type_arguments"))[:1] or [tree.field(kind, "element") or kind]
                with contextlib.suppress(Unreadable, RecursionError):
                    yield types.layout(element[0], scope).size
