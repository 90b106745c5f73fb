"""Turns source into an Artifact, through the cache.

Each compiler is a package with two entry points:

- `identity(request)`, in its `__init__`, names every tool that shapes the output, for the cache key. It returns None
  if the tools are the user's own and are not installed.
- `build(request)`, in its `compiler` module, runs the compiler's steps in order. That module is imported only when the
  cache misses.
"""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from importlib import import_module

from rustkernel import settings
from rustkernel.compilers import cache, diagnostics
from rustkernel.compilers.simt import targets
from rustkernel.errors import ArgumentError, CompileError, ToolchainError
from rustkernel.model.artifact import Artifact, Request
from rustkernel.toolchain import oxide as oxide_toolchain

SIMT = ("rustc", "oxide")
NAMES = (*SIMT, "cutile")

_MENTIONS_CUTILE = re.compile(r"^[^/\n]*(?:#\[\s*(?:::\s*)?cutile\s*::|\buse(?:\s+|\s*::\s*)cutile\b)", re.M)
_SIMT_KERNEL, _TILE_KERNEL = (re.compile(rf"^[^/\n]*#\[[\w\s:]*\b{name}\b", re.M) for name in ("kernel", "entry"))


def choose(name: str, source: str = "") -> str:
    """Returns the compiler that a `compiler=` argument selects for this source. The result is never `auto`."""
    is_tile = _MENTIONS_CUTILE.search(source) is not None
    if is_tile and _SIMT_KERNEL.search(source):
        # A crate may have both kinds of kernel, or use cuTile-rs only in its host code.
        is_tile = name not in SIMT and _TILE_KERNEL.search(source) is not None
    if is_tile and name in SIMT:
        raise ArgumentError(f"This is cuTile-rs source, which `{name}` does not compile. Use `cutile`, or `auto`.")
    if name == "auto":
        name = "cutile" if is_tile else settings.choice("COMPILER", ("auto", *SIMT)) or "auto"
    if name not in ("auto", *NAMES):
        raise ArgumentError(f"There is no compiler {name!r}. Use one of auto, {', '.join(NAMES)}.")
    if name != "auto":
        return name
    try:
        return "oxide" if oxide_toolchain.find() else "rustc"
    except ToolchainError as error:
        warnings.warn(f"{error} The `rustc` compiler is used instead.", stacklevel=1)
        return "rustc"


def find_or_build(request: Request, force: bool = False) -> tuple[Artifact, bool]:
    """Returns the artifact for a request, and whether it came from the cache. `force` builds even if it is cached.

    The artifact is for the `a` form of the requested architecture, such as sm_90a, if its code needs that.
    """
    package = f"{__name__}.{request.compiler}"
    key = cache.key(request, import_module(package).identity(request))
    # Only a build can dump its passes.
    force = force or (request.compiler == "rustc" and bool(settings.get("DUMP_PASSES")))
    if not force and (cached := cache.get(key)):
        return cached, True
    build = import_module(f"{package}.compiler").build
    try:
        artifact: Artifact = targets.build(request, build) if request.compiler in SIMT else build(request)
    except RecursionError:
        raise diagnostics.refuse("this source is nested too deeply to read. Flatten it", request.cells) from None
    cache.put(key, artifact)
    # cuda-oxide has no pinned version, so a machine without it cannot work out that key. A second entry, keyed by no
    # version, lets such a machine use a copy of this cache.
    if request.compiler == "oxide":
        cache.put(cache.key(request, None), artifact)
    return artifact, False


def find_or_build_each(request: Request, archs: Sequence[str], force: bool = False) -> tuple[list[Artifact], bool]:
    """Returns a request's artifact for each of these architectures, and whether all came from the cache."""
    results = []
    for arch in archs:
        try:
            results.append(find_or_build(dataclasses.replace(request, arch=arch), force))
        except CompileError as error:
            if len(archs) == 1:
                raise
            raise with_note(error, f"note: this is the build for {arch}, one of {', '.join(archs)}.") from None
    return [artifact for artifact, _ in results], all(is_cached for _, is_cached in results)


def with_note(error: CompileError, note: str) -> CompileError:
    """A notebook shows an error's diagnostics in place of its message, so both get the note."""
    noted = [dataclasses.replace(last, rendered=f"{last.rendered.rstrip()}\n{note}") for last in error.diagnostics[-1:]]
    return CompileError(f"{str(error).rstrip()}\n{note}", [*error.diagnostics[:-1], *noted])
