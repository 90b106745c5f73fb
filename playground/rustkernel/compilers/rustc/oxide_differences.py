"""Tells the user when their source meets a difference between the `rustc` compiler and cuda-oxide."""

import re

from tree_sitter import Node

from rustkernel.compilers import diagnostics
from rustkernel.compilers.crate import Crate
from rustkernel.compilers.simt import oxide_items
from rustkernel.errors import Diagnostic
from rustkernel.syntax import host_names, tree
from rustkernel.toolchain import oxide

_MISSING_FROM_DEVICE = re.compile(
    r"unresolved imports? `cuda_(?:device|intrinsics)::|cannot find .* in (?:crate |module )?"
    rf"`(?:cuda_(?:device|intrinsics)\b|(?:{'|'.join(sorted(host_names.DEVICE_MODULES))})`)"
)
_INDEX_FUNCTIONS = {"index_1d", "index_2d", "index_2d_runtime", "warp_index", "get_mut_indexed"}


def add_advice(diagnostic: Diagnostic) -> Diagnostic:
    """Adds advice to an error about an unresolved name, if only cuda-oxide has that item."""
    items = [item for item in oxide_items.unresolved_in(diagnostic.message) if item.is_exclusive]
    if not items:
        return _with_possible_cause(diagnostic)
    condition = "" if all(item.is_certain for item in items) else "if you mean an item of `cuda_device`: "
    version = "a recent version" if any(item.is_recent for item in items) else "it"
    advice = (
        f"{condition}only cuda-oxide has `{'`, `'.join(item.name for item in items)}`. "
        f"Install {version} ({oxide.PAGE}), and use the `oxide` compiler"
    )
    if gpus := " or ".join(dict.fromkeys(item.blackwell_target for item in items if item.blackwell_target)):
        advice += f". You also need a Blackwell GPU ({gpus}), because the simulator lacks these instructions"
    return diagnostics.with_help(diagnostic, advice)


def warnings(crate: Crate) -> list[Diagnostic]:
    """Returns a warning for each use of an index function that compiles here, but would not under cuda-oxide."""
    return [
        crate.warning(f"cuda-oxide does not allow `{tree.text(node)}` {problem}", crate.place(node))
        for node in crate.own_nodes()
        if _calls_index_function(node, crate) and (problem := _misplacement(node))
    ]


def _with_possible_cause(diagnostic: Diagnostic) -> Diagnostic:
    """Adds advice about any other name that `cuda_device` lacks, since cuda-oxide keeps gaining items."""
    if not _MISSING_FROM_DEVICE.match(diagnostic.message) or re.search(
        "similar name|grid_constant", diagnostic.rendered
    ):
        return diagnostic
    advice = (
        "the `rustc` compiler's `cuda_device` has no such item. Check its spelling. If cuda-oxide's manual lists it, "
        f"install cuda-oxide ({oxide.PAGE}), and use the `oxide` compiler"
    )
    return diagnostics.with_help(diagnostic, advice)


def _calls_index_function(name: Node, crate: Crate) -> bool:
    """Returns whether a node names an index function in a call. The user's own items may share that name."""
    if not name.type.endswith("identifier") or (text := tree.text(name)) not in _INDEX_FUNCTIONS:
        return False
    callee = name
    while callee.next_sibling is None and callee.parent:
        callee = callee.parent
    if not tree.text(callee.next_sibling).startswith(("(", "::")):
        return False
    separator = name.prev_sibling
    if tree.text(separator) == "." or text == "get_mut_indexed":
        return tree.text(separator) == "." and text == "get_mut_indexed"
    if separator and tree.text(separator) == "::":
        return tree.text(separator.prev_sibling).endswith(("thread", "cuda_device"))
    if tree.is_variable(name):
        return False
    return not any(item.type == "function_item" and tree.name(item) == text for item, _ in crate.root.everything())


def _misplacement(name: Node) -> str:
    """Says why cuda-oxide would refuse this mention of an index function, or returns an empty string.

    cuda-oxide's `#[kernel]` and `#[device]` macros rewrite each call of an index function, so they must see the call.
    """
    ancestor, is_in_macro = name.parent, False
    while ancestor and ancestor.type != "function_item":
        is_in_macro |= ancestor.type == "token_tree"
        ancestor = ancestor.parent
    if ancestor is None or tree.field(ancestor, "name") == name:
        return ""
    if not any(tree.attributes(ancestor, attribute) for attribute in ("kernel", "device")):
        return "outside a #[kernel] or a #[device] function. Add #[device]"
    return "in a macro's arguments. Bind it with `let` first" if is_in_macro else ""
