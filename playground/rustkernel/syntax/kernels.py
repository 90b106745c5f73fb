"""The signatures of a source's kernels."""

import dataclasses
import re
from collections.abc import Sequence

from tree_sitter import Node

from rustkernel.signature import PRIMITIVES, Generic, Layout, Parameter, Signature
from rustkernel.syntax import contracts, edits, scopes, tree, types
from rustkernel.syntax.scopes import Scope

# What a kernel does, by the names that it or its helpers use.
_TRAITS = {
    "index_1d": re.compile(r"index_1d(_u32)?|warp_index"),
    "index_2d": re.compile(r"index_2d(_runtime)?|coord_2d_u32"),
    "rows": re.compile(r"index_2d_row"),
    "raw_indices": re.compile(r"(threadIdx|blockIdx)_[xyz]"),
    "shared": re.compile(r"SharedArray|DynamicSharedArray"),
    "cooperative": re.compile(r"cooperative_launch"),
}


def find(root: Scope, attribute: str = "kernel") -> list[tuple[Node, Scope]]:
    """The items that carry an attribute."""
    return [(item, scope) for item, scope in root.everything() if tree.attributes(item, attribute)]


def symbol(name: str) -> str:
    """A kernel's name in PTX, as the `#[kernel]` macro spells it."""
    return "".join(letter if letter.isascii() else f"_u{ord(letter):x}_" for letter in name)


def signature(function: Node, scope: Scope, root: Scope, arguments: Sequence[str] = ()) -> Signature:
    """`arguments` are Rust for its generic parameters, if this is one instance of a generic kernel."""
    given = [(node, scope) for text in arguments if (node := tree.type_(text) or tree.expression(text))]
    parameters = _parameters(function, types.bind(function, scope, given) if given else scope)
    _, names = scopes.reachable(root, [function])
    traits = {trait for trait, pattern in _TRAITS.items() if any(map(pattern.fullmatch, names))}
    if "get_mut_indexed" in names:
        traits |= {f"index_{parameter.space.rank}d" for parameter in parameters if parameter.space}
    generics = tuple(_generic(function, scope, position) for position in range(len(types.generics(function))))
    name, contract = tree.name(function), contracts.read(function, scope, parameters)
    return Signature(
        name, symbol(name), parameters, tuple(sorted(traits)), contract, generics=generics, doc=tree.doc(function)
    )


def constants(root: Scope) -> list[Parameter]:
    """Each `#[constant]` static, as a parameter that takes its contents."""
    found = []
    for item, scope in find(root, "constant"):
        parameter = types.parameter(tree.name(item), tree.field(item, "type") or item, scope)
        found.append(parameter if parameter.kind == "value" else dataclasses.replace(parameter, layout=None))
    return found


def instance_edits(function: Node, arguments: Sequence[str]) -> list[edits.Edit]:
    """Makes a generic kernel have just this instance, or with no arguments none."""
    changes = []
    for node in tree.attribute_nodes(function):
        path, _, options = tree.without_comments(node)[2:-1].partition("(")
        if path.split("::")[-1].strip() == "kernel" and options:
            kept = re.findall(r"launch_context\s*=\s*\w+|\bunchecked_indexing\b", options)
            changes.append(edits.replace(node, f"#[{path}({', '.join(kept)})]"))
    if arguments:
        call = f"{tree.name(function)}_ptx_name::<{', '.join(arguments)}>()"
        changes.append((function.end_byte, function.end_byte, f" #[unsafe(no_mangle)] fn __instance() {{ {call}; }}"))
    return changes


def _parameters(function: Node, scope: Scope) -> tuple[Parameter, ...]:
    parameters = []
    for position, declared in enumerate(tree.children(tree.field(function, "parameters"))):
        pattern = tree.text(tree.field(declared, "pattern")).removeprefix("r#")
        name = pattern if pattern.isidentifier() and pattern != "_" else f"_{position}"
        parameters.append(types.parameter(name, tree.field(declared, "type") or declared, scope))
    return tuple(parameters)


def _generic(function: Node, scope: Scope, position: int) -> Generic:
    """The parameters that settle a type are those whose elements change when it does."""
    declared = types.generics(function)
    name, const = tree.name(declared[position]), tree.text(tree.field(declared[position], "type"))
    if const:
        return Generic(name, const)

    def elements(probe: str) -> list[str]:
        texts = [
            "1" if one.type == "const_parameter" else probe if one == declared[position] else "u8" for one in declared
        ]
        given = [(node, scope) for text in texts if (node := tree.type_(text) or tree.expression(text))]
        return [_leaf(one.layout) for one in _parameters(function, types.bind(function, scope, given))]

    pairs = zip(_parameters(function, scope), elements("i16"), elements("f64"), strict=True)
    settled_by = tuple(one.name for one, *seen in pairs if seen == ["i16", "f64"])
    return Generic(
        name, "", settled_by, bool(re.search(rf"\b{name}\s*:[^,]*\bFn(Mut|Once)?\s*\(", tree.text(function)))
    )


def _leaf(layout: Layout | None) -> str:
    if layout is None or layout.name in PRIMITIVES:
        return layout.name if layout else ""
    leaves = {
        _leaf(inner) for inner in ([layout.element] if layout.element else [one.layout for one in layout.fields or ()])
    }
    return leaves.pop() if len(leaves) == 1 else ""
