"""The compiled code behind a module and its kernels. SIMT and tile kernels differ here, behind one interface."""

import contextlib
import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rustkernel import devices
from rustkernel.errors import ArgumentError, CompileError
from rustkernel.launch import arrays, generics, geometry
from rustkernel.launch.binder import Binder, arrange
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import LaunchConfig, LoadedModule
from rustkernel.launch.tensor_maps import TensorMap
from rustkernel.launch.tiles.binder import HINTS, TileBinder
from rustkernel.launch.tiles.variants import SavedVariants
from rustkernel.model import architectures, storage
from rustkernel.model.artifact import Artifact, Request
from rustkernel.model.signature import Signature
from rustkernel.model.tensor_maps import takes_array
from rustkernel.runtime import missing_code
from rustkernel.runtime.variant import Variant, make_variant

_Instance = tuple[str, ...]
_DEFAULTS = LaunchConfig()


class CompiledModule:
    """A module's artifacts. For each architecture it has one for the source, and one for each instance or variant."""

    def __init__(self, artifacts: Sequence[Artifact], cached: bool = False, is_loaded: bool = False) -> None:
        """The first artifact is one of the source. `is_loaded` says that they come from a file or a pickle."""
        self.cached = cached
        """Whether the source's artifacts came from the cache, so that no compiler ran."""
        self.sources = {
            artifact.request.arch: artifact
            for artifact in artifacts
            if artifact.request.instance == artifacts[0].request.instance
        }
        """The artifact of the source as it was given, with no generic arguments, by architecture."""
        self.archs = tuple(self.sources)
        self.request, self.may_compile = artifacts[0].request, artifacts[0].may_compile
        self._code: dict[tuple[str, _Instance], LoadedModule] = {}
        self._add(artifacts)
        self._saved = self._instances() if is_loaded else []
        self._is_loaded = is_loaded
        self._retargeted: dict[str, CompiledModule] = {}

    @property
    def artifact(self) -> Artifact:
        """The artifact of the source, for the architecture that a launch on this machine uses by default."""
        return self.sources[self.choose_arch(self.archs)]

    @property
    def artifacts(self) -> list[Artifact]:
        """All the artifacts so far, with those of the source first."""
        return [loaded.artifact for loaded in list(self._code.values())]

    @property
    def origin(self) -> str:
        """The compiler and every architecture, worded to follow "compiled by"."""
        return f"{self.sources[self.archs[0]].version} for {', '.join(self.archs)}{self.request.modes}"

    def choose_arch(self, archs: tuple[str, ...], config: LaunchConfig = _DEFAULTS, gpu: int | None = None) -> str:
        """Which of these architectures a launch uses, if its arrays are on `gpu`."""
        return archs[0] if len(archs) == 1 else devices.choose_arch(archs, self.request.compiler, config, gpu)

    def instance(self, instance: _Instance, arch: str | None = None) -> LoadedModule:
        """The code for a `Request.instance`. When first asked for, it is compiled for every architecture."""
        arch = arch or self.choose_arch(self.archs)
        # An instance may need the `a` form of an architecture, although the rest of its module does not.
        keys = (arch, instance), (f"{arch}a", instance)
        if not any(key in self._code for key in keys):
            self._add(self._compile(instance))
        return next(self._code[key] for key in keys if key in self._code)

    def saved_variants(self, kernel_name: str) -> SavedVariants:
        """The variants of a tile kernel that the module was loaded with."""
        names = [instance[1] for instance in self._saved if instance[0] == kernel_name]
        return SavedVariants(names, allows_extra_hints=not self.may_compile)

    def for_this_machine(self) -> "CompiledModule":
        """A copy with only the architecture that a launch on this machine uses by default."""
        arch = self.choose_arch(self.archs)
        instances = [self.instance(instance, arch).artifact for instance in self._instances()]
        return CompiledModule([self.sources[arch], *instances])

    def archs_for(self, arch: str, is_tile: bool) -> tuple[str, ...]:
        """The architectures that the module needs in order to run on another machine's GPU, which is of `arch`.

        A module with one architecture is compiled for that GPU instead, though sm_90a is kept for sm_90. A module that
        is meant for shipping keeps the code that it would really run there.
        """
        archs, capability = self.archs, architectures.number(arch)
        if len(archs) == 1 and self.may_compile:
            return archs if architectures.number(archs[0]) == capability else (arch,)
        return archs if architectures.best_fit(archs, capability, is_tile) else architectures.as_list([*archs, arch])

    def retargeted(self, arch: str, signature: Signature) -> "CompiledModule":
        """The module for a remote GPU of `arch`. It is this one if that suits the GPU, or else is compiled once."""
        archs = self.archs_for(arch, signature.is_tile)
        # A machine that loads a saved module may have no Rust.
        fits = self._is_loaded and architectures.best_fit(self.archs, architectures.number(arch), signature.is_tile)
        if fits or archs == self.archs:
            return self
        if arch not in self._retargeted:
            if not self.may_compile:
                raise missing_code.refusal(
                    f"{signature.name} is for {', '.join(self.archs)}, and must be compiled for {arch}"
                )
            artifacts = self._build(self.request, archs, f"{signature.name} needs compiling for {arch}")
            self._retargeted.setdefault(arch, CompiledModule(artifacts))
        return self._retargeted[arch]

    def kernel(self, signature: Signature) -> "CompiledKernel":
        """One of the module's kernels. This is where the two kinds of kernel part ways."""
        return (TileKernel if signature.is_tile else SimtKernel)(self, signature)

    def encode(self) -> bytes:
        """The module in the format of a saved file."""
        return storage.encode(self.artifacts)

    def _instances(self) -> list[_Instance]:
        return list(dict.fromkeys(instance for _, instance in list(self._code) if instance))

    def _add(self, artifacts: Sequence[Artifact]) -> None:
        alternatives = self.archs if len(self.archs) > 1 else ()
        for artifact in artifacts:
            key = artifact.request.arch, artifact.request.instance
            # Threads that compile one instance at once must all go on with the same copy of its statics.
            self._code.setdefault(key, LoadedModule(artifact, alternatives))

    def _compile(self, instance: _Instance) -> list[Artifact]:
        source, name = self.sources[self.archs[0]], instance[0]
        if not self.may_compile:
            signature = next(signature for signature in source.signatures if signature.name == name)
            present = [other for other in self._instances() if other[0] == name]
            raise missing_code.instance_error(signature, instance, present)
        request = dataclasses.replace(self.request, instance=instance)
        return self._build(request, self.archs, f"{name} needs compiling for these arguments")

    def _build(self, request: Request, archs: tuple[str, ...], need: str) -> list[Artifact]:
        # A program that only runs saved code never imports the compilers.
        from rustkernel import compilers
        from rustkernel.compilers import inputs

        if changed := inputs.changed(self.sources[self.archs[0]]):
            raise CompileError(
                f"{need}, but the {changed.kind} {changed.name} is not "
                "as it was when the rest of its module was compiled. Compile the module again."
            )
        return compilers.find_or_build_each(request, archs)[0]


class CompiledKernel(ABC):
    """One kernel of a module, with all its instances. Every launch configuration of that kernel shares it."""

    kind: ClassVar[KernelKind]
    launch_settings: ClassVar[tuple[str, ...]]
    """The parts of a launch configuration that `tune` and `play` may vary, by name."""

    def __init__(self, module: CompiledModule, signature: Signature) -> None:
        self.module, self.signature = module, signature
        self.binder: Binder | TileBinder | None = None
        """The binder that serves every call, once it is known. There is none if a call's arguments must choose one."""
        capable = [arch for arch in module.archs if architectures.number(arch) >= signature.contract.capability]
        self._archs = tuple(capable) or module.archs
        """The module's architectures that the kernel's launch contract allows."""
        self.stale_reason = ""
        """Why the kernel may no longer be used, and the fix, worded to follow "`k` is out of date:"."""
        self._retargeted: dict[str, CompiledKernel] = {}

    def retargeted(self, arch: str) -> "CompiledKernel":
        """This kernel, compiled for a remote GPU of `arch`."""
        if (module := self.module.retargeted(arch, self.signature)) is self.module:
            return self
        if arch not in self._retargeted:
            name = self.signature.name
            found = [each for source in module.sources.values() for each in source.signatures if each.name == name]
            if not found:
                raise CompileError(f"The worker's GPU is {arch}, and for that the source has no kernel `{name}`.")
            self._retargeted.setdefault(arch, module.kernel(found[0]))
        return self._retargeted[arch]

    def require_current(self) -> None:
        """Raises if the kernel is out of date."""
        if self.stale_reason:
            raise CompileError(f"`{self.signature.name}` is out of date: {self.stale_reason}.")

    def _arch_for_call(self, args: Sequence[Any], keywords: Mapping[str, Any], config: LaunchConfig) -> str:
        if len(self._archs) == 1:
            return self._archs[0]
        return self.module.choose_arch(self._archs, config, _gpu_of(self.signature, args, keywords, config.stream))

    @abstractmethod
    def choose_binder(
        self, args: Sequence[Any], keywords: Mapping[str, Any], config: LaunchConfig = _DEFAULTS
    ) -> Binder | TileBinder:
        """The binder for a call. For a generic SIMT kernel this compiles the instance that the call needs."""

    @abstractmethod
    def with_shape(self, config: LaunchConfig, shape: Any) -> LaunchConfig:
        """Checks what the user wrote in `k[…]`, and returns the launch configuration with it."""

    @abstractmethod
    def with_resources(self, config: LaunchConfig, shared_bytes: int | None, hints: Any) -> LaunchConfig:
        """Checks the `shared_bytes` and `hints` of `k.on(…)`, and returns the launch configuration with those given."""

    @abstractmethod
    def ptx(self, config: LaunchConfig, bound: Mapping[str, Any]) -> str:
        """The PTX for the configuration's device, and for the generic arguments that `k.bind(…)` has fixed."""

    @abstractmethod
    def preview(self, config: LaunchConfig) -> Variant | None:
        """The kernel's code, or None if that depends on the arguments of a call."""


class SimtKernel(CompiledKernel):
    """A cuda-oxide kernel. Its code depends only on its generic arguments."""

    kind = KernelKind.SIMT
    launch_settings = ("grid", "block", "shared_bytes")

    def __init__(self, module: CompiledModule, signature: Signature) -> None:
        super().__init__(module, signature)
        self._binders: dict[tuple[str, _Instance], Binder] = {}

    def choose_binder(
        self, args: Sequence[Any], keywords: Mapping[str, Any], config: LaunchConfig = _DEFAULTS
    ) -> Binder:
        instance = generics.resolve(self.signature, args, keywords) if self.signature.generics else ()
        arch = self._arch_for_call(args, keywords, config)
        if not (binder := self._binders.get((arch, instance))):
            loaded = self.module.instance(instance, arch)
            binder = self._binders[arch, instance] = Binder(loaded, self._signature_in(loaded.artifact))
            if not instance and len(self._archs) == 1:
                self.binder = binder
        return binder

    def with_shape(self, config: LaunchConfig, shape: Any) -> LaunchConfig:
        name = self.signature.name
        if not isinstance(shape, tuple) or len(shape) != 2:
            advice = " A stream and shared memory go in `.on(…)`." if isinstance(shape, tuple) else ""
            raise ArgumentError(f"{name}[…] takes a grid and a block, as in {name}[4, 256], not {shape!r}.{advice}")
        grid, block = geometry.triple(name, "grid", shape[0]), geometry.triple(name, "block", shape[1])
        return config._replace(grid=grid, block=block)

    def with_resources(self, config: LaunchConfig, shared_bytes: int | None, hints: Any) -> LaunchConfig:
        if hints is not None:
            raise ArgumentError(
                f"{self.signature.name}: `hints` are for cuTile kernels. Use #[launch_bounds] in this one."
            )
        return config if shared_bytes is None else config._replace(shared_bytes=int(shared_bytes))

    def ptx(self, config: LaunchConfig, bound: Mapping[str, Any]) -> str:
        instance = generics.resolve(self.signature, None, bound) if self.signature.generics else ()
        return self.module.instance(instance, self.module.choose_arch(self._archs, config)).artifact.ptx

    def preview(self, config: LaunchConfig) -> Variant | None:
        if self.signature.generics:
            return None
        block = config.block or self.signature.contract.block or (geometry.default_block_threads(self.signature),)
        artifact = self.module.sources[self.module.choose_arch(self._archs, config)]
        return make_variant(artifact, self._signature_in(artifact), math.prod(block) or 1, config.shared_bytes or 0)

    def _signature_in(self, artifact: Artifact) -> Signature:
        """Part of a signature is read from the PTX, so each architecture and instance has its own."""
        if artifact.request.instance:
            return artifact.signatures[0]
        name = self.signature.name
        for signature in artifact.signatures:
            if signature.name == name:
                return signature
        raise ArgumentError(f"The module's build for {artifact.request.arch} has no kernel `{name}`.")


class TileKernel(CompiledKernel):
    """A cuTile-rs kernel. Its code is compiled for the types, shapes and alignments of a call's arguments."""

    kind = KernelKind.TILE
    launch_settings = ("grid", *HINTS)

    def __init__(self, module: CompiledModule, signature: Signature) -> None:
        super().__init__(module, signature)
        self._binders: dict[str, TileBinder] = {}

    def choose_binder(
        self, args: Sequence[Any], keywords: Mapping[str, Any], config: LaunchConfig = _DEFAULTS
    ) -> TileBinder:
        module, arch = self.module, self._arch_for_call(args, keywords, config)
        if not (binder := self._binders.get(arch)):
            load, saved = functools.partial(module.instance, arch=arch), module.saved_variants(self.signature.name)
            binder = self._binders[arch] = TileBinder(self.signature, load, saved, module.may_compile)
            if len(self._archs) == 1:
                self.binder = binder
        return binder

    def with_shape(self, config: LaunchConfig, shape: Any) -> LaunchConfig:
        return config._replace(grid=geometry.triple(self.signature.name, "grid", shape))

    def with_resources(self, config: LaunchConfig, shared_bytes: int | None, hints: Any) -> LaunchConfig:
        name = self.signature.name
        if shared_bytes is not None:
            raise ArgumentError(f"{name}: cuTile sizes a kernel's shared memory itself. Leave `shared_bytes` out.")
        if hints is None:
            return config
        if not isinstance(hints, Mapping) or not hints.keys() <= HINTS.keys():
            raise ArgumentError(f"{name}: `hints` is a dict with any of {', '.join(HINTS)}, but it got {hints!r}.")
        for key, value in hints.items():
            if not geometry.is_count(value) or value not in HINTS[key]:
                allowed = ", ".join(map(str, HINTS[key]))
                raise ArgumentError(f"{name}: the hint {key} cannot be {value!r}. Use one of {allowed}.")
        merged = dict(config.hints) | {key: int(value) for key, value in hints.items()}
        return config._replace(hints=tuple(sorted(merged.items())))

    def ptx(self, config: LaunchConfig, bound: Mapping[str, Any]) -> str:
        name = self.signature.name
        raise ArgumentError(f"{name} is compiled for the arguments of each call. Use {name}.specialize(…).ptx.")

    def preview(self, config: LaunchConfig) -> None:
        return None


def _gpu_of(signature: Signature, args: Sequence[Any], keywords: Mapping[str, Any], stream: Any) -> int | None:
    """The GPU that holds a call's arrays, or None if all are in host memory. The binder reports any bad argument."""
    values = arrange(signature, args, keywords) if keywords else args
    for parameter, value in zip(signature.parameters, values, strict=False):
        value = value.array if isinstance(value, TensorMap) else value
        if takes_array(parameter):
            with contextlib.suppress(arrays.Refusal):
                if (gpu := arrays.describe(value, stream)[2]) is not None:
                    return gpu
    return None
