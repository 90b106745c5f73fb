"""The settings of a kernel that can be varied by name, and the kernel with some of them set."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rustkernel import compilers
from rustkernel.artifact import Cell
from rustkernel.errors import ArgumentError, CompileError
from rustkernel.family import Family, Library
from rustkernel.launch import geometry
from rustkernel.launch.tiles.binder import HINTS
from rustkernel.syntax import defines

if TYPE_CHECKING:
    from rustkernel.kernel import Kernel


def require_known(kernel: "Kernel", names: Iterable[str], what: str, others: Iterable[str] = ()) -> None:
    signature, cells = kernel.signature, kernel._family.library.base.artifact.request.cells
    launch = ["grid", *HINTS] if signature.module else ["grid", "block", "shared_bytes"]
    known = dict.fromkeys([*others, *launch, *signature.keywords, *defines.names([cell.text for cell in cells])])
    if unknown := [name for name in names if name not in known]:
        raise ArgumentError(f"{signature.name} has no `{unknown[0]}` for `{what}` to vary. It has {', '.join(known)}.")


def apply(kernel: "Kernel", settings: Mapping[str, Any]) -> "Kernel":
    """A `const` is set by compiling the source again."""
    signature, rest = kernel.signature, dict(settings)
    sides = {key: geometry.triple(signature.name, key, rest.pop(key)) for key in ("grid", "block") if key in rest}
    keywords = {name: rest.pop(name) for name in signature.keywords if name in rest}
    hints = {name: rest.pop(name) for name in HINTS if name in rest and signature.module}
    shared_bytes, family = rest.pop("shared_bytes", None), kernel._family
    if rest:
        request = family.library.base.artifact.request
        texts = defines.apply([cell.text for cell in request.cells], rest)
        cells = tuple(Cell(cell.name, text) for cell, text in zip(request.cells, texts, strict=True))
        artifact = compilers.obtain(dataclasses.replace(request, cells=cells))[0]
        found = next((one for one in artifact.signatures if one.name == signature.name), None)
        if found is None:
            raise CompileError(f"With these values the source has no kernel `{signature.name}`.")
        family = Family(Library([artifact]), found)
    # A grid that was sized for another block would be wrong for this one.
    block, grid = sides.get("block", kernel._options.block), None if "block" in sides else kernel._options.grid
    options = kernel._options._replace(grid=sides.get("grid", grid), block=block)
    return type(kernel)(family, options, {**kernel._bound, **keywords}).on(
        shared_bytes=shared_bytes, hints=hints or None
    )
