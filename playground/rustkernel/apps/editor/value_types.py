"""Types, as far as they decide which fields and methods a value has.

A reference counts as the type that it refers to, since `.` looks through it. None is a type that is not known.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tree_sitter import Node

from rustkernel.apps.editor import names
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.names import Names
from rustkernel.syntax import tree

SLICE, ARRAY, TUPLE, CONST_POINTER, MUT_POINTER = (
    Item("primitive", name, name) for name in ("slice", "array", "tuple", "*const", "*mut")
)
_MAX_DEPTH = 12


class Type(NamedTuple):
    item: Item
    arguments: tuple["Type | None", ...] = ()

    def argument(self, index: int = 0) -> "Type | None":
        return self.arguments[index] if index < len(self.arguments) else None


Bindings = Mapping[str, Type | None]
"""What `Self` and each generic parameter stand for."""


class Member(NamedTuple):
    """A field, a method or another associated item, as one type has it."""

    item: Item
    bindings: Bindings


class Types:
    def __init__(self, resolver: Names) -> None:
        self.names = resolver
        self._resolve = functools.cache(resolver.resolve)
        self._depth = 0
        # The cache is for the indexed crates. A cell is read anew for each request.
        self._own_impls = _impls_by_type.__wrapped__(resolver.own)
        self._impls: dict[Type, list[Member]] = {}

    def read(self, text: str, scope: Item, bindings: Bindings) -> Type | None:
        """Returns the type that some text names in a scope."""
        node = _parse(text)
        if node is None or self._depth > _MAX_DEPTH:
            return None
        self._depth += 1
        try:
            return self._read(node, scope, bindings)
        finally:
            self._depth -= 1

    def of_member(self, member: Member) -> Type | None:
        """Returns the type of a field or a constant, the result of a function, or what an associated type is."""
        unknown = dict.fromkeys(generic.name for generic in member.item.generics)
        return self.read(member.item.type, member.item, {**unknown, **member.bindings})

    def fields(self, value: Type) -> Iterator[Member]:
        for target in self._dereferenced(value):
            bindings = bind(target)
            yield from (Member(item, bindings) for item in target.item.members if item.kind == "field")

    def members(self, value: Type, scope: Item | None = None) -> Iterator[Member]:
        """Yields a type's associated items, the inherent ones first. `scope` leaves out traits not imported there."""
        for target in self._dereferenced(value):
            impls = self._impls_for(target)
            for impl, bindings in impls:
                if not impl.traits:
                    yield from (Member(item, bindings) for item in impl.members)
            seen = set()
            for trait in self._supertraits(target.item) if target.item.kind in ("trait", "generic") else ():
                yield from (Member(item, {"Self": target}) for item in trait.members)
            for impl, bindings in impls + self._blanket_impls(target):
                implemented = self._trait(impl)
                if implemented and implemented not in seen and (not scope or self._is_imported(implemented, scope)):
                    seen.add(implemented)
                    yield from (Member(item, {"Self": bindings["Self"]}) for item in implemented.members)

    def member(self, value: Type | None, name: str) -> list[Member]:
        """Returns the first associated item that has this name, if there is one."""
        named = (member for member in self.members(value) if member.item.name == name) if value else ()
        return list(itertools.islice(named, 1))

    def associated(self, value: Type | None, name: str, trait: str = "") -> Type | None:
        """Returns an associated type, such as an iterator's `Item`."""
        for impl, bindings in self._impls_for(value) if value else ():
            if name in impl.by_name and (not trait or _trait_name(impl) == trait):
                return self.of_member(Member(impl.by_name[name][0], bindings))
        return None

    def _read(self, node: Node, scope: Item, bindings: Bindings) -> Type | None:
        def part(child: Node | None) -> Type | None:
            return self.read(tree.text(child), scope, bindings)

        if node.type == "reference_type":
            return part(tree.field(node, "type"))
        if node.type == "pointer_type":
            is_mutable = tree.text(node.child(1)) == "mut"
            return Type(MUT_POINTER if is_mutable else CONST_POINTER, (part(tree.field(node, "type")),))
        if node.type == "array_type":
            return Type(ARRAY if tree.field(node, "length") else SLICE, (part(tree.field(node, "element")),))
        if node.type == "tuple_type":
            return Type(TUPLE, tuple(map(part, tree.children(node))))
        if node.type in ("abstract_type", "dynamic_type"):
            return part(tree.field(node, "trait"))
        if node.type in ("bracketed_type", "qualified_type", "bounded_type"):
            return part(tree.children(node)[0])
        if tree.text(node) in bindings:
            return bindings[tree.text(node)]
        if owner := tree.field(node, "path"):
            if owner.type == "bracketed_type":
                return self.associated(part(tree.children(owner)[0].child(0)), tree.name(node))
            if tree.text(owner) in bindings:
                return self.associated(bindings[tree.text(owner)], tree.name(node))
        written = [child for child in tree.children(tree.field(node, "type_arguments")) if child.type != "lifetime"]
        return self._named(tree.text(tree.field(node, "type") or node), tuple(map(part, written)), scope)

    def _named(self, path: str, arguments: tuple[Type | None, ...], scope: Item) -> Type | None:
        item = next((item for item in self.names.resolve(path, scope) if item.namespace == "type"), None)
        if item is None or item.kind == "module":
            return Type(names.PRIMITIVES[path]) if path in names.PRIMITIVES else None
        defaults = [self.read(generic.type, item, {}) for generic in item.generics[len(arguments) :]]
        found = Type(item, (*arguments, *defaults))
        return self.read(item.type, item, bind(found)) if item.kind == "type" else found

    def _dereferenced(self, value: Type) -> Iterator[Type]:
        """Yields a type, and then those that `.` goes on to."""
        target: Type | None = value
        for _ in range(3):
            if target:
                yield target
                is_array = target.item is ARRAY
                target = Type(SLICE, target.arguments) if is_array else self.associated(target, "Target", "Deref")

    def _impls_for(self, value: Type) -> list[Member]:
        if value not in self._impls:
            self._impls[value] = []
            for impl in self._candidates(value.item.name):
                bindings: dict[str, Type | None] = dict.fromkeys(generic.name for generic in impl.generics)
                variables = {generic.name: Type(generic) for generic in impl.generics}
                pattern = self.read(impl.type, impl, variables)
                if pattern and _unify(pattern, value, impl, bindings):
                    self._impls[value].append(Member(impl, {**bindings, "Self": value}))
        return self._impls[value]

    def _blanket_impls(self, value: Type) -> list[Member]:
        """Returns the impls that are for any type with certain traits, as in `impl<E: ElementType> Scalar for E`."""
        traits = {"Sized", "PointeeSized", *(_trait_name(impl) for impl, _ in self._impls_for(value))}
        traits |= {trait.name for trait in self._supertraits(value.item)}
        return [
            Member(impl, {"Self": value, generic.name: value})
            for impl in self._candidates("")
            for generic in impl.generics
            if generic.name == impl.type and {names.segments(bound)[-1] for bound in generic.traits} <= traits
        ]

    def _candidates(self, name: str) -> list[Item]:
        # The order is that of the completions, in which the GPU's own methods come before `core`'s.
        crates = sorted(dict.fromkeys(self.names.crates.values()), key=lambda crate: crate.name == "core")
        return [impl for grouped in (self._own_impls, *map(_impls_by_type, crates)) for impl in grouped.get(name, ())]

    def _supertraits(self, item: Item) -> list[Item]:
        traits = [item] if item.kind in ("trait", "generic") else []
        for trait in traits:
            bounds = (found for bound in trait.traits for found in self.names.resolve(bound, trait))
            traits += [bound for bound in bounds if bound.kind == "trait" and bound not in traits]
        return traits

    def _trait(self, impl: Item) -> Item | None:
        found = self._resolve(impl.traits[0].partition("<")[0], impl.parent) if impl.traits and impl.parent else []
        return next((item for item in found if item.kind == "trait"), None)

    def _is_imported(self, trait: Item, scope: Item) -> bool:
        return trait in self._resolve(trait.name, scope)


def bind(value: Type) -> dict[str, Type | None]:
    """Pairs a type's generic parameters with its arguments."""
    parameters = {generic.name: value.argument(index) for index, generic in enumerate(value.item.generics)}
    return {**parameters, "Self": value}


def _unify(pattern: Type | None, value: Type | None, impl: Item, bindings: dict[str, Type | None]) -> bool:
    """Tells whether an impl's type may be this type, and notes what its generic parameters then stand for."""
    if pattern is None or value is None:
        return True
    if pattern.item in impl.generics:
        bindings[pattern.item.name] = value
        return True
    pairs = zip(pattern.arguments, value.arguments, strict=False)
    return pattern.item is value.item and all(_unify(*pair, impl, bindings) for pair in pairs)


def _trait_name(impl: Item) -> str:
    return names.segments(impl.traits[0])[-1] if impl.traits else ""


@functools.lru_cache(16)
def _impls_by_type(crate: Item) -> dict[str, list[Item]]:
    """Groups a crate's impls by the name of their type. The name is empty for an impl on a generic parameter."""
    grouped: dict[str, list[Item]] = {}
    seen = set()
    for impl in crate.impls:
        # Numbers implement each operator for many operands, and for references.
        key = impl.type.lstrip("&"), _trait_name(impl), impl.parent
        if not impl.traits or key not in seen:
            seen.add(key)
            grouped.setdefault(_outer_name(impl), []).append(impl)
    return grouped


def _outer_name(impl: Item) -> str:
    if any(generic.name == impl.type for generic in impl.generics):
        return ""
    text = impl.type.removeprefix("&'a ").removeprefix("&").removeprefix("mut ")
    if text.startswith("["):
        return ARRAY.name if text.rpartition(";")[2].count("]") == 1 and ";" in text else SLICE.name
    if text.startswith(("(", "*")):
        return TUPLE.name if text[0] == "(" else text.split()[0]
    return text.partition("<")[0].rpartition("::")[2]


@functools.lru_cache(4096)
def _parse(text: str) -> Node | None:
    return tree.type_(text) if text else None
