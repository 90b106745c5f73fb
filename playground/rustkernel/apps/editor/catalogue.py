"""Lists all that an API offers."""

from rustkernel.apps.editor import value_types
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.names import Names

SIMT, TILE = "cuda_device", "cutile"

# The rest of `cutile` is for the host.
_ROOTS = {SIMT: ["cuda_device"], TILE: ["cutile::core", "cutile::tileir", "cutile::module"]}
_EVERYDAY_TYPES = ("f32", "u32", "i32", "bool", "Option", "Iterator")


def paths(names: Names, api: str) -> list[tuple[str, Item]]:
    """Returns each public item of an API with each of its paths, the shortest first."""
    found = [(root, item) for root in _ROOTS[api] for item in names.resolve(f"::{root}", names.own)]
    listed = set()
    for path, item in found:
        if item.kind == "module" and item not in listed and item.crate.name == api:
            listed.add(item)
            found += [(f"{path}::{name}", member) for name, member in names.contents(item)]
    return found


def everyday_types(names: Names) -> dict[str, Item]:
    """Returns the types of `core` whose methods most kernels use."""
    found = {name: item for name in _EVERYDAY_TYPES for item in names.resolve(name, Item("module"))}
    return found | {"slice": value_types.SLICE, "array": value_types.ARRAY, "pointer": value_types.MUT_POINTER}
