"""Resolves names and paths among a cell's items and the indexed crates, by Rust's rules for modules and imports."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping

from rustkernel.apps.editor.items import Item

_INTEGERS = [f"{sign}{bits}" for sign in "ui" for bits in (32, "size", 64, 16, 8, 128)]
PRIMITIVES = {name: Item("primitive", name, name) for name in ("f32", "f64", *_INTEGERS, "bool", "char", "str", "f16")}
PUBLIC_CRATES = ("cuda_device", "cuda_intrinsics", "cutile", "core", "std")


class Names:
    """The crates that a cell is compiled against, and the cell's own crate."""

    def __init__(self, crates: Mapping[str, Item], own: Item | None = None, features: Iterable[str] = ()) -> None:
        """`features` are those that the cell turns on with `#![feature]`."""
        self.crates = dict(crates)
        if standard := crates.get("device_std") or crates.get("core"):
            self.crates["std"] = standard
        self.own = own or Item("module")
        # A build turns on `f16` and `core_intrinsics` for any cell that uses them.
        self._features = {"", "f16", "core_intrinsics", *features}
        self._imported: dict[Item, list[Item]] = {}

    def resolve(self, path: str, scope: Item) -> list[Item]:
        """Returns what a path means where it is written: at most one item for each namespace."""
        first, *rest = segments(path)
        found = self._in_scope(first, scope) if first else [Item("block")]
        for name in rest:
            owners = [item for item in found if item.namespace == "type" or item.kind == "block"]
            found = [item for owner in owners for item in self._child(self._unaliased(owner), name, scope)]
        return found

    def visible(self, scope: Item) -> Iterator[tuple[str, Item]]:
        """Yields each name that can be used in a scope without a path, the innermost first."""
        for outer in _scopes(scope):
            yield from ((generic.name, generic) for generic in outer.generics)
            yield from self.contents(outer)
        yield from ((name, self.crates[name]) for name in PUBLIC_CRATES if name in self.crates)
        for prelude in self._preludes:
            yield from self.contents(prelude)
        yield from PRIMITIVES.items()

    def contents(self, owner: Item) -> Iterator[tuple[str, Item]]:
        """Yields the items of a module or the variants of an enum that the cell can use, by their names there."""
        seen = set()
        for member in self._declarations(owner, set()):
            if not self.is_offered(member) or member.name in ("", "_") or member.kind == "field":
                continue
            for item in self._targets(member) or [member]:
                if (member.name, item.namespace) not in seen and (member is item or self._is_listed(item)):
                    seen.add((member.name, item.namespace))
                    yield member.name, item

    def is_offered(self, item: Item) -> bool:
        """Tells whether the cell may use a declaration, and should be told of it."""
        return item.crate is self.own or (not item.is_private and self._is_listed(item))

    def _is_listed(self, item: Item) -> bool:
        return item.crate is self.own or (not item.is_hidden and item.feature in self._features)

    @functools.cached_property
    def _preludes(self) -> list[Item]:
        core = self.crates.get("core")
        return self.resolve("crate::prelude::rust_2024", core) if core else []

    def _in_scope(self, name: str, scope: Item) -> list[Item]:
        modules = [outer for outer in scope.ancestors() if outer.kind == "module"]
        if name in ("crate", "super") or (name == "self" and scope.kind == "module"):
            return {"crate": modules[-1:], "super": modules[1:2], "self": modules[:1]}[name]
        found = list[Item]()
        for outer in _scopes(scope):
            found += [generic for generic in outer.generics if generic.name == name]
            found += self._member(outer, name, set()) if outer.kind in ("module", "block") else []
        # `macro_rules!` reaches into the modules that follow it.
        found += [item for outer in modules for item in outer.by_name.get(name, ()) if item.kind == "macro"]
        found += [self.crates[name]] if name in self.crates else []
        if name in PRIMITIVES:
            found.append(PRIMITIVES[name])
        elif not found:
            found += [item for prelude in self._preludes for item in self._member(prelude, name, set())]
        return _first_of_each_namespace(found)

    def _child(self, owner: Item, name: str, scope: Item) -> list[Item]:
        if owner.kind == "block":
            return [self.crates[name]] if name in self.crates else []
        if name in ("super", "self"):
            return self._in_scope(name, owner)
        return self._member(owner, name, set(), is_inside=owner.crate is scope.crate)

    def _member(self, owner: Item, name: str, visited: set[Item], is_inside: bool = True) -> list[Item]:
        if owner in visited:
            return []
        visited.add(owner)
        members = [member for member in owner.by_name.get(name, ()) if is_inside or not member.is_private]
        found = [item for member in members for item in self._targets(member)]
        for glob in owner.by_name.get("*", ()):
            for module in self._targets(glob) if is_inside or not glob.is_private else ():
                found += self._member(module, name, visited, module.crate is owner.crate and glob.is_private)
        return _first_of_each_namespace(found)

    def _declarations(self, owner: Item, visited: set[Item]) -> Iterator[Item]:
        """Yields a module's members, and then those that it imports with `*`."""
        if owner in visited:
            return
        visited.add(owner)
        yield from (member for member in owner.members if member.name != "*")
        for glob in filter(self.is_offered, owner.by_name.get("*", ())):
            for module in self._targets(glob):
                yield from self._declarations(module, visited) if module.kind in ("module", "enum") else ()

    def _targets(self, member: Item) -> list[Item]:
        """Returns what an import names, or any other item itself."""
        if member.kind != "import" or not member.parent:
            return [member]
        if member not in self._imported:
            # Until it is resolved, the import names nothing. That ends a cycle of imports.
            self._imported[member] = []
            self._imported[member] = self.resolve(member.type, member.parent)
        return self._imported[member]

    def _unaliased(self, item: Item) -> Item:
        if item.kind != "type" or not item.parent or item in self._imported:
            return next(iter(self._imported.get(item, ())), item)
        self._imported[item] = []
        self._imported[item] = self.resolve(item.type, item.parent)
        return self._unaliased(item)


def segments(path: str) -> list[str]:
    """Splits a path into its names, without any generic arguments."""
    count = 1
    while count:
        path, count = re.subn(r"(?:::)?\s*<[^<>]*>", "", path)
    return [name.strip().removeprefix("r#") for name in path.split("::")]


def _scopes(scope: Item) -> Iterator[Item]:
    """Yields a scope and those around it, up to its module."""
    for outer in scope.ancestors():
        yield outer
        if outer.kind == "module":
            return


def _first_of_each_namespace(items: list[Item]) -> list[Item]:
    first: dict[str, Item] = {}
    for item in items:
        first.setdefault(item.namespace, item)
    return list(first.values())
