"""The signatures of a source's kernels."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from rustkernel.signature import Signature
from rustkernel.syntax import scopes, tree, types
from rustkernel.syntax.scopes import Scope

# What a kernel does, by the names that it or its helpers use.
_TRAITS = {
    "index_1d": re.compile(r"index_1d(_u32)?|warp_index"),
    "index_2d": re.compile(r"index_2d(_runtime)?|coord_2d_u32"),
    "rows": re.compile(r"index_2d_row"),
    "raw_indices": re.compile(r"(threadIdx|blockIdx)_[xyz]"),
    "shared": re.compile(r"SharedArray|DynamicSharedArray"),
}


def find(root: Scope) -> list[tuple[Node, Scope]]:
    """The functions marked `#[kernel]`."""
    functions = ((item, scope) for item, scope in root.everything() if item.type == "function_item")
    return [(item, scope) for item, scope in functions if tree.attributes(item, "kernel")]


def read(sources: Sequence[str]) -> list[Signature]:
    root = Scope.of(sources)
    return [_signature(function, scope, root) for function, scope in find(root)]


def symbol(name: str) -> str:
    """A kernel's name in PTX, as the `#[kernel]` macro spells it."""
    return "".join(letter if letter.isascii() else f"_u{ord(letter):x}_" for letter in name)


def _signature(function: Node, scope: Scope, root: Scope) -> Signature:
    parameters = []
    for position, declared in enumerate(tree.children(tree.field(function, "parameters"))):
        pattern = tree.text(tree.field(declared, "pattern")).removeprefix("r#")
        name = pattern if pattern.isidentifier() and pattern != "_" else f"_{position}"
        parameters.append(types.parameter(name, tree.field(declared, "type") or declared, scope))
    _, names = scopes.reachable(root, [function])
    traits = {trait for trait, pattern in _TRAITS.items() if any(map(pattern.fullmatch, names))}
    if "get_mut_indexed" in names:
        traits |= {f"index_{parameter.space.rank}d" for parameter in parameters if parameter.space}
    return Signature(tree.name(function), symbol(tree.name(function)), tuple(parameters), tuple(sorted(traits)))
