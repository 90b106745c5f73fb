"""Keeps the module paths in released versions' pickles resolving, although the code that they named has moved."""

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "artifact": ("model.artifact", "Artifact Cell Request Site Static TileCode"),
    "code": ("runtime.variant", "Resources Variant"),
    "kernel": ("api.kernel", "Kernel"),
    "measure.play": ("views.play", "play"),
    "measure.trial": ("measure.tuning.trial", "Trial"),
    "measure.tune": ("measure.tuning.sweep", "Sweep"),
    "module": ("api.module", "Module compile load restore restore_kernel"),
    "run": ("runtime.run", "Run"),
    "signature": ("model.signature", "Contract Field Generic Layout Parameter Requirement Signature Space Tensor"),
    "simulator.log": ("simulator.observers.access_log", "Chunk Log"),
}
"""For each module that has gone: the module that took its place, and the names that a pickle may ask it for."""


class _Importer:
    """Makes a module of `MOVED` when it is first imported. Python asks this importer only after all the others."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        return ModuleSpec(name, self) if package == "rustkernel" and inner in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        successor, names = MOVED[module.__name__.removeprefix("rustkernel.")]
        for name in names.split():
            setattr(module, name, pkgutil.resolve_name(f"rustkernel.{successor}:{name}"))


def install() -> None:
    sys.meta_path.append(_Importer())
