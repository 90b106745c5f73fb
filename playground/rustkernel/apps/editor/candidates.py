"""Lists the items that can stand at the cursor."""

from collections.abc import Iterator

from rustkernel.apps.editor import catalogue, cursor, names, value_types
from rustkernel.apps.editor.cursor import Cursor
from rustkernel.apps.editor.inference import Inference
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.value_types import Type
from rustkernel.syntax import tree

Named = tuple[str, Item]

_KEYWORDS = (
    "as break const continue crate else enum false fn for if impl in let loop match mod mut pub ref return self Self "
    "static struct super trait true type unsafe use where while"
)
# No crate declares these: rustc reads the first group, and the kernel's or the module's own macro reads the others.
_INERT_ATTRIBUTES = {
    "": "allow cfg cfg_attr cold deny deprecated doc expect feature inline macro_export must_use path repr warn",
    "cuda_device": "grid_constant unroll",
    "cutile::": "entry",
}


def at(place: Cursor, inference: Inference, api: str) -> list[Named]:
    """Returns the candidates in order of relevance. `api` is the crate that the cell is written for."""
    if place.role == "member":
        return list(_members(place, inference, api))
    found = _in_path(place, inference) if place.qualifier else inference.types.names.visible(inference.scope)
    usable = [(name, item) for name, item in found if _fits(place, item) and cursor.PLACEHOLDER not in name]
    if place.role == "attribute":
        groups = [place.qualifier] if place.qualifier else ["", api]
        inert = [name for group in groups for name in _INERT_ATTRIBUTES.get(group, "").split()]
        return usable + [(name, Item("attribute", name, f"#[{place.qualifier}{name}]")) for name in inert]
    if place.role == "name" and not place.qualifier:
        built = inference.read_type(place.struct_being_built())
        fields = [(field.name, field) for field, _ in inference.types.fields(built)] if built else []
        return fields + usable + [(name, Item("keyword", name)) for name in _KEYWORDS.split()]
    return usable


def not_imported(place: Cursor, inference: Inference, api: str) -> Iterator[Named]:
    """Yields the items of the cell's API that start with the word, each by its shortest path from the cursor."""
    resolver = inference.types.names
    for path, item in catalogue.paths(resolver, api):
        *modules, name = path.split("::")
        if name.startswith(place.word) and _fits(place, item):
            starts = range(len(modules) - 1, -1, -1)
            paths = ("::".join([*modules[start:], name]) for start in starts)
            yield next((short for short in paths if item in resolver.resolve(short, inference.scope)), path), item


def _fits(place: Cursor, item: Item) -> bool:
    if place.role in ("attribute", "derive"):
        return item.kind in (place.role, "module", "import")
    return place.role == "import" or item.kind not in ("attribute", "derive")


def _in_path(place: Cursor, inference: Inference) -> Iterator[Named]:
    resolver, path = inference.types.names, place.qualifier.removesuffix("::").strip()
    if not path:
        yield from ((name, resolver.crates[name]) for name in names.PUBLIC_CRATES if name in resolver.crates)
    scope = inference.scope.parent if path == "self" and inference.scope.parent else inference.scope
    for owner in resolver.resolve(path, scope) if path else ():
        yield from resolver.contents(owner) if owner.kind == "module" else ()
    if value := inference.read_type(path.replace("::<", "<")):
        yield from resolver.contents(value.item) if value.item.kind == "enum" else ()
        members = inference.types.members(value, inference.scope) if place.role == "name" else ()
        yield from ((item.name, item) for item, _ in members if resolver.is_offered(item))


def _members(place: Cursor, inference: Inference, api: str) -> Iterator[Named]:
    known, receiver = inference.types, inference.of(tree.expression(place.qualifier))
    if receiver and receiver.item is value_types.TUPLE:
        yield from ((str(index), Item("field", str(index))) for index in range(len(receiver.arguments)))
    # If the receiver's type is not known, it may be an everyday type, or any type of the cell or of its API.
    values = [receiver] if receiver else map(Type, catalogue.everyday_types(known.names).values())
    items = [item for value in values for item, _ in (*known.fields(value), *known.members(value, inference.scope))]
    if not receiver:
        modules = [item for _, item in catalogue.paths(known.names, api) if item.kind == "module"]
        for module in dict.fromkeys([*inference.scope.ancestors(), *modules]):
            holders = [*module.impls, *(item for item in module.members if item.kind in ("struct", "trait"))]
            items += [item for holder in holders for item in holder.members]
    yield from (
        (item.name, item) for item in items if item.kind in ("field", "method") and known.names.is_offered(item)
    )
