"""The steps of the `cutile` compiler, which has two kinds of build.

Running a cell only checks it, and produces no code:

1. rustc type-checks and borrow-checks the cells against the cuTile-rs crates.
2. entries.py reads each kernel's signature from the source.

The first call that needs a variant then compiles that variant, in variants.py:

3. Our front end, which is built on cuTile-rs's compiler, turns the source into Tile IR.
4. tileiras turns the Tile IR into a cubin.

After an edit, prefetch.py starts steps 3 and 4 for the variant that was last called, while rustc checks the cell.
"""

from pathlib import Path

from rustkernel.compilers import diagnostics
from rustkernel.compilers.crate import Crate
from rustkernel.compilers.cutile import entries, macro_errors, messages, prefetch, variants
from rustkernel.errors import ArgumentError, CompileError
from rustkernel.model import architectures
from rustkernel.model.artifact import Artifact, Request
from rustkernel.toolchain import process, rust, scratch, tile
from rustkernel.toolchain.rust import Rust

_NO_DEBUG_CHECKS = (
    "`--debug` adds no checks to a cuTile kernel, because cuTile-rs has neither overflow checks nor `debug_assert!`. "
    "Use `cuda_tile_assert!` for checks of your own"
)


def build(request: Request) -> Artifact:
    if architectures.number(request.arch) < architectures.OLDEST_TILE:
        raise ArgumentError(
            f"cuTile needs sm_{architectures.OLDEST_TILE} or later, and this is for {request.arch}. Leave the "
            "architecture out, and on such a GPU the kernel runs on the simulator. SIMT cells do work there."
        )
    if request.dependencies:
        raise ArgumentError("A cuTile kernel can use no other crate. Leave out `--dep`.")
    if not request.fma:
        raise ArgumentError(
            "tileiras decides whether to fuse `a * b + c` in a cuTile kernel, and has no switch for it. Leave out "
            "`--no-fma` or `fma=False`, or write this kernel with `#[kernel]`."
        )
    tile.require_extra()
    toolchain = rust.find_or_install()
    front_end = tile.find_or_build(toolchain)
    if request.instance and (artifact := prefetch.take(request)):
        return artifact
    with scratch.folder() as folder:
        if request.instance:
            return variants.build(Crate(request), front_end, folder)
        with prefetch.during_check(request, front_end):
            return _check_cell(Crate(request), toolchain, front_end, folder)


def _check_cell(crate: Crate, toolchain: Rust, front_end: tile.FrontEnd, folder: Path) -> Artifact:
    """The front end enforces neither borrowing nor `unsafe`, so no kernel can be called until rustc has accepted it."""
    command = [str(toolchain.rustc), *crate.write(folder), *front_end.libraries.arguments(), "-Adead_code"]
    result = process.run([*command, "--emit=metadata"], env=tile.environment(toolchain.environment()), cwd=folder)
    try:
        rustc_warnings = crate.check_diagnostics(
            result, toolchain.version, lambda error: macro_errors.improve(error, crate)
        )
    except CompileError as error:
        raise macro_errors.without_echoes(error, crate) from None
    signatures = tuple(entries.signatures(crate))
    if not signatures and not crate.request.is_named:
        raise crate.no_kernel_error("Put `#[cutile::entry()]` above a function in a `#[cutile::module]`")
    warnings = (*map(messages.in_users_terms, rustc_warnings), *crate.notes, *entries.warnings(crate, signatures))
    if crate.request.debug:
        warnings += (diagnostics.make("warning", _NO_DEBUG_CHECKS, crate.request.cells),)
    return Artifact(crate.request, tile.NAME, "", signatures, diagnostics=warnings, inputs=crate.inputs)
