"""Compiling source, and saving and loading the result."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import IO, Any

from rustkernel import devices, display
from rustkernel.api import kernel
from rustkernel.api.kernel import Kernel
from rustkernel.errors import ArgumentError, Diagnostic
from rustkernel.launch.launch import LaunchConfig
from rustkernel.model import architectures, storage
from rustkernel.model.artifact import Artifact, Cell, Request
from rustkernel.runtime import missing_code
from rustkernel.runtime.compiled import CompiledModule
from rustkernel.runtime.configured import ConfiguredKernel


class Module:
    """The kernels of one source, as `compile` and `load` return them. Each kernel is an attribute of the module."""

    compiler: str
    """The compiler that made it: "rustc", "oxide" or "cutile"."""
    cached: bool
    """Whether it came from the cache, with no compiler run."""
    warnings: list[Diagnostic]
    """The compiler's warnings."""
    kernels: dict[str, Kernel]
    """The kernels by name."""
    _compiled: CompiledModule

    def __getitem__(self, name: str) -> Kernel:
        """Returns the kernel of this name, even if the name is a Python keyword or one of the attributes here."""
        if name not in self.kernels:
            raise _NoSuchKernel(f"This module has no kernel `{name}`. It has {', '.join(self.kernels) or 'none'}.")
        return self.kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name == "kernels":
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.kernels]

    def __repr__(self) -> str:
        origin = f"compiled by {self._compiled.origin}{' (cached)' if self.cached else ''}"
        return "\n".join([*(str(member.signature) for member in self.kernels.values()), origin])

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._compiled.encode(), self._compiled.may_compile)

    def save(self, path: str | os.PathLike[str] | IO[bytes]) -> None:
        """Writes a file that `rk.load` opens, even on a machine with no Rust. Give a path or an open binary file."""
        storage.save(self._compiled.artifacts, path)

    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a Cargo project in a new or empty folder, and returns its path.

        The project holds the source, and a program that runs each kernel through NVIDIA's own Rust launcher. Of
        several architectures, it is for the one that this machine would run.
        """
        if not self._compiled.may_compile:
            raise missing_code.refusal("Exporting needs a compiler")
        return Path(display.call(display.PROJECTS, self._compiled.for_this_machine(), folder))


class _NoSuchKernel(ArgumentError, KeyError, AttributeError):
    __str__ = Exception.__str__


def wrap(compiled: CompiledModule) -> Module:
    module, sources = Module(), compiled.sources.values()
    signatures = {signature.name: signature for source in sources for signature in source.signatures}
    module.kernels = {
        name: kernel.wrap(ConfiguredKernel(compiled.kernel(signature), LaunchConfig(), {}))
        for name, signature in signatures.items()
    }
    module._compiled, module.compiler, module.cached = compiled, compiled.request.compiler, compiled.cached
    module.warnings = list(dict.fromkeys(warning for source in sources for warning in source.diagnostics))
    return module


def unwrap(module: Module) -> CompiledModule:
    return module._compiled


def compile(
    source: str | os.PathLike[str],
    compiler: str = "auto",
    arch: str | Sequence[str] | None = None,
    defines: Mapping[str, Any] | None = None,
    *,
    deps: str | Sequence[str] = (),
    features: str | Sequence[str] = (),
    debug: bool = False,
    fma: bool = True,
) -> Module:
    """Compiles Rust source that holds `#[kernel]` functions, or a `#[cutile::module]`.

    Args:
        source: A str of Rust, or the Path of a crate's root file. The files that either names with `mod` or `include!`
            are compiled too, and a str looks for them in the current folder.
        compiler: "rustc", "oxide" or "cutile". "auto" chooses by the source, and by whether cuda-oxide is installed.
        arch: The architecture to compile for, such as "sm_90", or a list of them for a module that serves several
            kinds of GPU. The default is that of this machine's GPU, or sm_90.
        defines: New values for the source's `const` items, by name.
        deps: The `no_std` crates from crates.io that the source uses, each as "name@version".
        features: The Cargo features to turn on, for `#[cfg(feature = "…")]`.
        debug: Whether overflow checks and `debug_assert!` are on. The code is still optimised.
        fma: Whether `a * b + c` may be fused into one instruction, which rounds once. With False it rounds twice, as on
            a CPU. `mul_add` is always fused.
    """
    # A program that only runs saved modules never imports the code that reads and compiles Rust.
    from rustkernel.compilers import sources

    return build(sources.read(source), compiler, arch, defines, False, deps, features, debug, fma)


def build(
    cells: Sequence[Cell],
    compiler: str = "auto",
    arch: str | Sequence[str] | None = None,
    defines: Mapping[str, Any] | None = None,
    force: bool = False,
    dependencies: str | Sequence[str] = (),
    features: str | Sequence[str] = (),
    debug: bool = False,
    fma: bool = True,
) -> Module:
    """Compiles the first cell, which may use the others. `force` compiles it even if the cache has it."""
    from rustkernel import compilers

    chosen = compilers.choose(compiler, "\n".join(cell.text for cell in cells))
    archs = architectures.as_list(devices.default_arch(chosen) if arch is None else arch)
    if defines and not isinstance(defines, Mapping):
        raise ArgumentError(f"`defines` must be a dict of values by name, but it got {defines!r}.")
    if defines:
        from rustkernel.syntax import defines as constants

        texts = constants.apply([cell.text for cell in cells], defines)
        cells = [dataclasses.replace(cell, text=text) for cell, text in zip(cells, texts, strict=True)]
    _require_bools(debug=debug, fma=fma)
    crates, names = _crate_names(dependencies), _feature_names(features)
    request = Request(tuple(cells), chosen, archs[0], crates, features=names, debug=debug, fma=fma)
    return wrap(CompiledModule(*compilers.find_or_build_each(request, archs, force)))


def _require_bools(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, bool):
            raise ArgumentError(f"`{name}` cannot be {value!r}. Use True or False.")


def _crate_names(deps: Any) -> tuple[str, ...]:
    """Checks a `deps` argument, and sorts it. A lone string is one crate."""
    is_list = isinstance(deps, Iterable) and not isinstance(deps, str | bytes | Mapping)
    names = list(deps) if is_list else [deps]
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise ArgumentError(f'`deps` must be a list of crates, such as ["libm@0.2"], but it got {deps!r}.')
    return tuple(sorted({name.strip() for name in names}))


def _feature_names(features: str | Sequence[str]) -> tuple[str, ...]:
    if features is None or (isinstance(features, Sequence) and not features):
        return ()
    # This imports the Rust parser, which a build from the cache does not otherwise need.
    from rustkernel.syntax import cfg

    return cfg.feature_names(features)


def load(path: str | os.PathLike[str] | Traversable | IO[bytes], compile: bool = True) -> Module:
    """Opens a file that `Module.save` wrote.

    Args:
        path: A path, an open binary file, or a package's file from `importlib.resources`.
        compile: Whether a generic instance or a tile variant that the file lacks may be compiled. With False, the
            module never starts or installs a compiler or any other tool, and such a call raises `CompileError`.
    """
    _require_bools(compile=compile)
    return _wrap_saved(storage.load(path), compile)


def _wrap_saved(artifacts: Sequence[Artifact], may_compile: bool) -> Module:
    artifacts = [dataclasses.replace(artifact, may_compile=may_compile) for artifact in artifacts]
    return wrap(CompiledModule(artifacts, is_loaded=True))


# Pickles name these two functions, so they keep their names and their arguments.
def restore(data: bytes, may_compile: bool = True) -> Module:
    return _wrap_saved(storage.decode(data, "This pickle"), may_compile)


def restore_kernel(
    data: bytes, name: str, options: Mapping[str, Any], bound: Mapping[str, Any], may_compile: bool = True
) -> Kernel:
    compiled = kernel.unwrap(restore(data, may_compile)[name]).compiled
    return kernel.wrap(ConfiguredKernel(compiled, LaunchConfig(**options), bound))
