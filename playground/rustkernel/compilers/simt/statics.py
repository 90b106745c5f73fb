"""Finds the Rust name and the element size of each PTX variable, for the simulator's messages."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from rustkernel.compilers.simt import mangling
from rustkernel.compilers.simt.layouts import Layouts
from rustkernel.isa import ptx
from rustkernel.model.artifact import UNNAMED_STATIC, Static
from rustkernel.syntax import constants, tree, types
from rustkernel.syntax.scopes import Scope, Unreadable

SHARED_ARRAY_IS_NOT_A_STATIC = (
    "a SharedArray must be a `static mut` of its own, not a local, a field or an array element: write "
    "`static mut TILE: SharedArray<f32, 256> = SharedArray::UNINIT;`"
)
# rustc names the memory of a `const` or a literal after a hash of its contents.
_ANONYMOUS_CONSTANT = re.compile(r"(?:alloc|anon)[_$]+[\da-f]{32}[\w$]*")


def describe(root: Scope, program: ptx.Program, ir: str, layouts: Layouts | None) -> tuple[Static, ...]:
    """Describes each of the user's variables in shared, global and constant memory."""
    in_functions = (variable for function in program.functions.values() for variable in function.variables.values())
    variables = [
        variable
        for variable in (*program.variables.values(), *in_functions)
        if variable.space in ("shared", "global", "const") and not variable.name.startswith("__rustkernel")
    ]
    if not variables:
        return ()
    items = list(root.declarations("static_item"))
    # cuda-oxide numbers its shared arrays, and gives the Rust path of each in a comment in the IR.
    paths = {symbol: path for path, symbol in re.findall(r"; shared source: (.*)\n@(\w+)", ir)}
    return tuple(
        _describe_variable(variable, paths.get(variable.name) or mangling.demangle(variable.name), items, layouts)
        for variable in variables
    )


def _describe_variable(
    variable: ptx.Variable, path: str, items: Sequence[tuple[Node, Scope]], layouts: Layouts | None
) -> Static:
    name = re.sub(r"^constant\$_|\$\d.*", "", path.split("::")[-1])
    if _ANONYMOUS_CONSTANT.fullmatch(name):
        return Static(variable.name, "a constant")
    # cuda-oxide gives a static in global memory only a number, so it has to be recognised by its size.
    is_numbered = name.startswith("__device_global")
    # Two functions may each have a static of the same name. A description is used only if no other fits.
    candidates = set(layouts.static_candidates(variable, name) if layouts else ())
    if len(candidates) != 1:
        candidates = {
            candidate
            for item, scope in items
            if tree.name(item) == name or (is_numbered and "SharedArray" not in tree.text(tree.field(item, "type")))
            for candidate in _candidate_from_source(variable, item, scope)
        }
    return candidates.pop() if len(candidates) == 1 else Static(variable.name, UNNAMED_STATIC if is_numbered else name)


def _candidate_from_source(variable: ptx.Variable, item: Node, scope: Scope) -> Iterator[Static]:
    """Describes the variable as this `static` item. Yields nothing if their sizes do not fit."""
    type_node = tree.field(item, "type") or item
    arguments = tree.children(tree.field(type_node, "type_arguments")) if "SharedArray" in tree.text(type_node) else []
    length: Node | None
    if len(arguments) >= 2:
        element, length = arguments[:2]
    else:
        element, length = tree.field(type_node, "element") or type_node, tree.field(type_node, "length")
    count = None
    with contextlib.suppress(Unreadable):
        count = constants.evaluate(length, scope) if length else 1
    try:
        layout = types.layout(element, scope)
    except (Unreadable, RecursionError):
        if not count or variable.size % count == 0:
            yield Static(variable.name, tree.name(item), variable.size // count if count else 0, has_gaps=True)
        return
    if layout.size and (variable.size == count * layout.size if count else variable.size % layout.size == 0):
        inner_lengths = []
        while layout.element:
            inner_lengths.append(layout.count)
            layout = layout.element
        yield Static(variable.name, tree.name(item), layout.size, tuple(inner_lengths))
