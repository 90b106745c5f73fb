"""Finds a crate's `#[cutile::entry]` functions, and reads their signatures."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from rustkernel.compilers.crate import Crate
from rustkernel.errors import Diagnostic, Place
from rustkernel.model.signature import Signature, dynamic_output_warnings
from rustkernel.syntax import kernels, tiles, tree
from rustkernel.syntax.scopes import Unreadable
from rustkernel.toolchain import tile

_INCLUSIVE_RANGE = f"{tile.NAME} compiles `a..=b` as `a..b`, so this loop misses its last step. Write `a..b + 1`"
_SCAN_AXIS = (
    f"{tile.NAME} ignores a scan's `dim`, and always scans along axis 0. Transpose the tile before and after the scan"
)


def signatures(crate: Crate) -> Iterator[Signature]:
    """Yields the signature of each kernel. Raises CompileError for one that cannot be read."""
    seen = set()
    for module, scope in tiles.modules(crate.root):
        for function in scope.members:
            if function.type != "function_item" or not tree.attributes(function, "entry"):
                continue
            name = tree.name(function)
            if name in seen:
                raise crate.error(f"there are two kernels named `{name}`. Rename one", crate.place_of_name(function))
            seen.add(name)
            try:
                yield tiles.signature(function, scope, tree.name(module), crate.root)
            except Unreadable as error:
                raise crate.error(str(error), crate.place_of_name(function)) from None


def warnings(crate: Crate, kernel_signatures: Sequence[Signature]) -> Iterator[Diagnostic]:
    """Yields a warning for each output that cuTile-rs's own launcher would refuse, and for code that it gets wrong."""
    for module, _ in tiles.modules(crate.root):
        for place in map(crate.place, _inclusive_loop_ranges(module)):
            if place.cell in crate.own_cells:
                yield crate.warning(_INCLUSIVE_RANGE, place)
        for place in map(crate.place, _scan_axes_other_than_zero(module)):
            if place.cell in crate.own_cells:
                yield crate.warning(_SCAN_AXIS, place)
    for signature in kernel_signatures:
        for message in dynamic_output_warnings(signature):
            place = place_of(crate, signature.name)
            if place.cell in crate.own_cells:
                yield crate.warning(message, place)


def place_of(crate: Crate, kernel: str) -> Place:
    """Returns where a kernel's name is in its definition."""
    return crate.place_of_name(next(item for item, _ in kernels.find(crate.root, "entry") if tree.name(item) == kernel))


def _inclusive_loop_ranges(module: Node) -> Iterator[Node]:
    for loop in tree.descendants(module, "for_expression"):
        ranges = tree.descendants(tree.field(loop, "value") or loop, "range_expression")
        yield from (bounds for bounds in ranges if any(child.type == "..=" for child in bounds.children))


def _scan_axes_other_than_zero(module: Node) -> Iterator[Node]:
    for call in tree.descendants(module, "call_expression"):
        arguments = tree.children(tree.field(call, "arguments"))
        is_scan = re.fullmatch(r"(?:\w+::)*scan(?:_sum)?(?:::<.*>)?", tree.text(tree.field(call, "function")))
        if is_scan and len(arguments) >= 4 and not re.fullmatch(r"0(?:_?i32)?", tree.text(arguments[1])):
            yield arguments[1]
