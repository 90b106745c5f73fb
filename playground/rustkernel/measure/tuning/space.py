"""Expands a search space into configurations, and applies a configuration to a kernel."""

import dataclasses
import graphlib
import inspect
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from rustkernel import compilers
from rustkernel.errors import ArgumentError, CompileError
from rustkernel.launch import geometry
from rustkernel.launch.tiles.binder import HINTS
from rustkernel.runtime import missing_code
from rustkernel.runtime.compiled import CompiledKernel, CompiledModule
from rustkernel.runtime.configured import ConfiguredKernel
from rustkernel.syntax import defines

_MAX_CONFIGURATIONS = 10_000


def require_known(kernel: ConfiguredKernel, names: Iterable[str], option: str, extra: Iterable[str] = ()) -> None:
    """Raises unless each name is a launch setting, a generic, a constant or a `const` item, or is in `extra`.

    `option` is the argument that gave the names, for the message.
    """
    signature, cells = kernel.signature, kernel.compiled.module.request.cells
    const_items = defines.names([cell.text for cell in cells])
    settings = [*extra, *kernel.compiled.launch_settings, *signature.keywords]
    known = dict.fromkeys([*settings, *const_items])
    for name in names:
        if name not in known:
            raise ArgumentError(f"{signature.name} has no `{name}` for `{option}` to vary. It has {', '.join(known)}.")
        if name not in settings and not kernel.compiled.module.may_compile:
            raise missing_code.refusal(f"{signature.name} must be compiled for each value of the const `{name}`")


def configurations(kernel: ConfiguredKernel, space: Any) -> list[dict[str, Any]]:
    """Every combination of the listed values. A function in place of a list derives its value from those it names."""
    name = kernel.signature.name
    if not isinstance(space, Mapping) or not space:
        raise ArgumentError(
            f'{name}: `space` is a dict of lists, such as {{"block": [128, 256]}}, but it got {space!r}.'
        )
    require_known(kernel, space, "space")
    functions = {key: entry for key, entry in space.items() if _is_function(entry)}
    lists = {key: _as_list(entry) for key, entry in space.items() if key not in functions}
    for key, values in lists.items():
        if not values:
            raise ArgumentError(f"{name}: `space` needs a list of values for {key}, but it got {space[key]!r}.")
    if math.prod(map(len, lists.values())) > _MAX_CONFIGURATIONS:
        raise ArgumentError(f"{name}: `space` has too many configurations. Cut it to {_MAX_CONFIGURATIONS:,} or fewer.")
    dependencies = {key: _dependencies(function, space) for key, function in functions.items()}
    combinations = [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
    for key in _evaluation_order(name, dependencies, space):
        for settings in combinations:
            settings[key] = _call(functions[key], {other: settings[other] for other in dependencies[key]})
    return [{key: settings[key] for key in (*lists, *functions)} for settings in combinations]


def apply(kernel: ConfiguredKernel, settings: Mapping[str, Any], arch: str | None = None) -> ConfiguredKernel:
    """The kernel with one configuration's values. Setting a `const` item or another architecture recompiles it."""
    signature, remaining = kernel.signature, dict(settings)
    shapes = {
        key: geometry.triple(signature.name, key, remaining.pop(key)) for key in ("grid", "block") if key in remaining
    }
    keywords = {name: remaining.pop(name) for name in signature.keywords if name in remaining}
    hints = {
        name: remaining.pop(name) for name in HINTS if name in remaining and name in kernel.compiled.launch_settings
    }
    shared_bytes = remaining.pop("shared_bytes", None)
    compiled = _recompile(kernel.compiled, remaining, arch)
    # A grid that was sized for another block would be wrong for this one.
    default_grid = None if "block" in shapes else kernel.config.grid
    config = kernel.config._replace(
        grid=shapes.get("grid", default_grid), block=shapes.get("block", kernel.config.block)
    )
    configured = ConfiguredKernel(compiled, config, {**kernel.bound, **keywords})
    return configured.on(shared_bytes=shared_bytes, hints=hints or None)


def _recompile(kernel: CompiledKernel, const_items: dict[str, Any], arch: str | None) -> CompiledKernel:
    """Returns the kernel itself if nothing changes. The new module keeps all the architectures of the old one."""
    module, name = kernel.module, kernel.signature.name
    archs = module.archs_for(arch, kernel.signature.is_tile) if arch else module.archs
    if not const_items and archs == module.archs:
        return kernel
    if not module.may_compile:
        raise missing_code.refusal(f"{name} is for {', '.join(module.archs)}, and must be compiled for {arch}")
    request = module.request
    texts = defines.apply([cell.text for cell in request.cells], const_items)
    cells = tuple(dataclasses.replace(cell, text=text) for cell, text in zip(request.cells, texts, strict=True))
    artifacts, _ = compilers.find_or_build_each(dataclasses.replace(request, cells=cells), archs)
    for signature in artifacts[0].signatures:
        if signature.name == name:
            return CompiledModule(artifacts).kernel(signature)
    raise CompileError(f"With these values the source has no kernel `{name}`.")


def _is_function(entry: Any) -> bool:
    """A class such as `np.float32` is callable, but it is a generic's value."""
    return callable(entry) and not isinstance(entry, type | Iterable)


def _as_list(entry: Any) -> list[Any]:
    """The values of a collection, or none for anything else. An endless one is cut off once it is too long."""
    is_collection = isinstance(entry, Iterable) and not isinstance(entry, str) and getattr(entry, "ndim", 1) != 0
    return list(itertools.islice(entry, _MAX_CONFIGURATIONS + 1)) if is_collection else []


def _dependencies(function: Any, space: Mapping[str, Any]) -> list[str]:
    """The settings that a function takes. A parameter with a default counts only if the space has its name."""
    parameters = inspect.signature(function).parameters
    return [name for name, parameter in parameters.items() if name in space or parameter.default is parameter.empty]


def _call(function: Any, arguments: dict[str, Any]) -> Any:
    """Passes the arguments by name, except where the function takes them only by position."""
    parameters = inspect.signature(function).parameters
    positional_names = [name for name in arguments if parameters[name].kind == inspect.Parameter.POSITIONAL_ONLY]
    positional = [arguments.pop(name) for name in positional_names]
    return function(*positional, **arguments)


def _evaluation_order(name: str, dependencies: Mapping[str, list[str]], space: Mapping[str, Any]) -> list[str]:
    """The derived settings, each after those that it depends on."""
    for key, needed in dependencies.items():
        if unknown := [other for other in needed if other not in space]:
            raise ArgumentError(f"{name}: the function for {key} takes `{unknown[0]}`, which `space` does not list.")
    try:
        return [key for key in graphlib.TopologicalSorter(dependencies).static_order() if key in dependencies]
    except graphlib.CycleError as error:
        first, *rest = reversed(error.args[1])
        raise ArgumentError(
            f"{name}: the functions in `space` go in a circle: {first} needs {', which needs '.join(rest)}. "
            f"Give {first} a list of values."
        ) from None
