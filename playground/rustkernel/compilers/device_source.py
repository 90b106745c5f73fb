"""Reduces source that was written for a Cargo project to what the GPU's build needs, and stands in for Cargo."""

import contextlib
import difflib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rustkernel.compilers import diagnostics
from rustkernel.errors import Diagnostic, Place
from rustkernel.model.artifact import Request
from rustkernel.syntax import cfg, edits, host, host_names, inlining, kernels, standalone, tiles, tree
from rustkernel.syntax.links import File
from rustkernel.syntax.scopes import Scope
from rustkernel.toolchain import rust

# These are the same on every machine, so that a cached or saved module is too.
_CARGO_VARIABLES = {
    "CARGO": "cargo",
    "CARGO_MANIFEST_DIR": ".",
    "CARGO_MANIFEST_PATH": "./Cargo.toml",
    "CARGO_PKG_VERSION": "0.1.0",
    "CARGO_PKG_VERSION_MAJOR": "0",
    "CARGO_PKG_VERSION_MINOR": "1",
    "CARGO_PKG_VERSION_PATCH": "0",
    "CARGO_PRIMARY_PACKAGE": "1",
    **dict.fromkeys(("CARGO_PKG_NAME", "CARGO_CRATE_NAME", "CARGO_BIN_NAME"), "cell"),
    **{f"CARGO_PKG_{name}": "" for name in ("AUTHORS", "DESCRIPTION", "HOMEPAGE", "LICENSE", "LICENSE_FILE")},
    **{f"CARGO_PKG_{name}": "" for name in ("README", "REPOSITORY", "RUST_VERSION", "VERSION_PRE")},
}
_UNUSED_LINTS = ("-Adead_code", "-Aunused_imports", "-Aunused_macros")
_IMPORT_NOTICE = "`use cuda_device::*` stands in for the imports that this file gets from the rest of its project"
_MAX_NAMED_KERNELS = 5


@dataclass(frozen=True)
class DeviceSource:
    texts: Sequence[str]
    """The texts that rustc compiles. No line has moved."""
    notes: Sequence[Diagnostic]
    """Tells the user what was set aside, and which kernels a `cfg` removed."""
    flags: Sequence[str]
    """The arguments that rustc needs for these texts."""


def prepare(texts: Sequence[str], request: Request) -> DeviceSource:
    """Prepares the texts of a request's first cell and of the cells that it uses. `cfg` must have been applied."""
    is_tile = request.compiler == "cutile"
    packages = [dependency.partition("@")[0] for dependency in request.dependencies]
    crates = {package.replace("-", separator) for package in packages for separator in ("_", "")}
    crates |= host_names.TILE_CRATES if is_tile else host_names.SIMT_CRATES
    shared = [request.is_named or index > 0 for index in range(len(texts))]
    generic_arguments = () if is_tile else request.instance[1:]
    of_one_kind = _without_other_kind(texts, is_tile)
    is_mixed, texts = of_one_kind != list(texts), of_one_kind
    adapted = list(map(standalone.adapt, texts))
    completed = adapted if is_tile else standalone.import_device_crate(adapted)
    device = host.set_aside(completed, crates, shared, generic_arguments)
    is_edited = device.notice or adapted != list(texts)
    texts = list(map(standalone.relax_lints, device.texts)) if is_edited else device.texts
    # An item may look unused only because another cell, or the host code that was removed, is what uses it.
    allowed = _UNUSED_LINTS if device.has_lost_users or is_mixed or request.is_named else ()
    notes = [diagnostics.make("note", device.notice, request.cells)] if device.notice else []
    if is_mixed:
        kind, compiler = ("SIMT", "rustc") if is_tile else ("tile", "cutile")
        message = f"the {kind} kernels are left out. To compile them, choose the compiler `{compiler}`"
        notes.append(diagnostics.make("note", message, request.cells))
    if completed != adapted:
        notes.append(diagnostics.make("note", _IMPORT_NOTICE, request.cells))
    notes += [*_removed_kernel_notes(texts, request), *_condition_warnings(request)]
    return DeviceSource(texts, notes, [*allowed, *_flags(texts, request)])


def explain_no_kernel(request: Request) -> str:
    """Returns what the source's conditions have to do with its lack of a kernel, or an empty string if nothing."""
    if any(_removed_kernels(request)):
        return "A `cfg` has removed every one"
    # The kernels may be in a macro, or in a file that is missing.
    off = [name for name in _features_tested(request) if name not in request.features]
    return (
        f"It may need one of the features that it tests: pass `--feature {'` or `--feature '.join(off)}`" if off else ""
    )


def _removed_kernel_notes(texts: Sequence[str], request: Request) -> Iterator[Diagnostic]:
    """Yields a note for each group of kernels that one condition removed, unless others of their names remain."""
    if not (places := dict(_removed_kernels(request))):
        return
    root = Scope.of(texts)
    remaining = {tree.name(item) for attribute in ("kernel", "entry") for item, _ in kernels.find(root, attribute)}
    groups: dict[tuple[object, ...], list[cfg.RemovedKernel]] = {}
    for kernel in places:
        if kernel.name not in remaining:
            groups.setdefault((kernel.condition, kernel.turn_on, kernel.turn_off), []).append(kernel)
    for group in groups.values():
        yield diagnostics.make("note", _explain_removal(group), request.cells, places[group[0]])


def _removed_kernels(request: Request) -> Iterator[tuple[cfg.RemovedKernel, Place]]:
    """Yields each kernel that a `cfg` removed. The condition may be in another file, on the kernel's `mod`."""
    files = {cell.name: cell.text for cell in request.cells}
    indices = {name: index for index, name in enumerate(files)}
    for root in (cell for cell in request.cells if cell.kind != "part"):
        # A cycle that the conditions leave in place has been reported already.
        with contextlib.suppress(inlining.Cycle):
            inlined = inlining.Inlined(File(root.name), files)
            origins = list(inlined.origins())
            for kernel in cfg.apply(inlined.text, request.features, request.debug).removed_kernels:
                name, line = origins[kernel.line - 1]
                yield kernel, Place(indices[name], line, kernel.column)


def _without_other_kind(texts: Sequence[str], is_tile: bool) -> list[str]:
    """Removes the SIMT kernels from a build of tile kernels, or the other way round, if the source has both."""
    if not all(any(word in text for text in texts) for word in ("cutile", "kernel")):
        return list(texts)
    roots = [Scope.of([text]) for text in texts]
    simt = [[item for name in ("kernel", "cuda_module") for item, _ in kernels.find(root, name)] for root in roots]
    tile = [[item for item, _ in tiles.modules(root)] for root in roots]
    if not any(simt) or not any(tile) or not all(edits.can_edit(tree.parse(text)) for text in texts):
        return list(texts)
    unwanted = zip(texts, simt if is_tile else tile, strict=True)
    return [edits.apply(text, map(edits.remove, items)) for text, items in unwanted]


def _explain_removal(group: Sequence[cfg.RemovedKernel]) -> str:
    first, names = group[0], list(dict.fromkeys(f"`{kernel.name}`" for kernel in group))
    listed, other_count = ", ".join(names[:_MAX_NAMED_KERNELS]), len(names[_MAX_NAMED_KERNELS:])
    listed += f" and {other_count} more" if other_count else ""
    subject, pronoun = (f"the kernels {listed} are", "them") if names[1:] else (f"the kernel {listed} is", "it")
    sentence = f"{subject} left out, because `cfg({first.condition})` is false"
    fixes = [f"leave out the feature `{name}`" for name in first.turn_off]
    if first.turn_on:
        as_list = ", ".join(f'"{name}"' for name in first.turn_on)
        fixes.insert(0, f"pass `--feature {','.join(first.turn_on)}` or `features=[{as_list}]`")
    return f"{sentence}. To compile {pronoun}, {', and '.join(fixes)}" if fixes else sentence


def _condition_warnings(request: Request) -> Iterator[Diagnostic]:
    """Yields a warning for a feature that nothing tests, and for the first test of a GPU target, which is false."""
    tested = _features_tested(request) if request.features else []
    for feature in sorted(set(request.features) - set(tested)):
        message = f"the feature `{feature}` has no effect, because the source never tests it"
        if close := difflib.get_close_matches(feature, tested, 1):
            message += f". Did you mean `{close[0]}`?"
        yield diagnostics.make("warning", message, request.cells)
    for index, cell in enumerate(request.cells):
        for option, line, column in cfg.apply(cell.text, request.features, request.debug).gpu_tests[:1]:
            message = f"`{option}` is false here: as under cuda-oxide, a kernel's conditions describe the host"
            yield diagnostics.make("note", message, request.cells, Place(index, line, column))
            return


def _features_tested(request: Request) -> list[str]:
    return sorted({name for cell in request.cells for name in cfg.features_tested(cell.text)})


def _flags(texts: Sequence[str], request: Request) -> Iterator[str]:
    source = "\n".join(texts)
    yield from (f'--cfg=feature="{name}"' for name in request.features)
    if request.debug and request.compiler != "cutile":
        yield from rust.DEBUG_FLAGS
    if missing := standalone.missing_features(texts):
        yield from (f"-Zcrate-attr=feature({', '.join(missing)})", "-Aunused_features", "-Ainternal_features")
    if re.search(r"\bstatic\s+mut\b", source):
        # Before the 2024 edition this was only a warning, and a project allows it in its root file.
        yield "-Wstatic_mut_refs"
    if request.compiler == "rustc" and re.search(r"\bcfg\w*!?\s*\([^\]]*\$", source):
        # A macro builds a condition from its arguments, so the condition could not be applied to the text.
        yield from ("-Aexplicit_builtin_cfgs_in_flags", *(f"--cfg={option}" for option in cfg.HOST))
    if "CARGO" in source:
        # Unlike real variables, these are hidden from procedural macros, which would take them for a sign of Cargo.
        yield "-Zunstable-options"
        yield from (f"--env-set={name}={value}" for name, value in _CARGO_VARIABLES.items() if name not in os.environ)
