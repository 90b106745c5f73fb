"""The declarations of a crate or a cell, as a tree that can be stored as JSON."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

MACROS = ("macro", "attribute", "derive")
TYPES = ("struct", "enum", "trait", "type", "primitive", "generic")


@dataclass(eq=False, repr=False)
class Item:
    """One declaration."""

    kind: str
    """One of `MACROS` or `TYPES`, or module, block, function, method, field, variant, constant, variable, keyword,
    import or impl. An import of everything in a module has the name `*`."""
    name: str = ""
    signature: str = ""
    doc: str = ""
    type: str = ""
    """As written: a value's type, a function's result, what an alias or an import stands for, the type that an impl is
    for, or a generic parameter's default."""
    traits: list[str] = field(default_factory=list)
    """The trait of an impl, or the bounds of a trait or a generic parameter."""
    generics: list["Item"] = field(default_factory=list)
    members: list["Item"] = field(default_factory=list)
    is_private: bool = False
    is_hidden: bool = False
    """Whether the item is `#[doc(hidden)]` or deprecated, and so is not to be offered."""
    is_exported: bool = False
    """Whether the item is a macro with `#[macro_export]`, which the crate's root then imports."""
    feature: str = ""
    """The `#![feature]` that an unstable item needs."""
    parent: "Item | None" = None

    def __post_init__(self) -> None:
        for child in (*self.generics, *self.members):
            child.parent = self

    @functools.cached_property
    def by_name(self) -> dict[str, list["Item"]]:
        named: dict[str, list[Item]] = {}
        for member in self.members:
            named.setdefault(member.name, []).append(member)
        return named

    @functools.cached_property
    def impls(self) -> list["Item"]:
        """The impl blocks of a module, and of the modules inside it."""
        inner = [impl for member in self.members if member.kind == "module" for impl in member.impls]
        return [member for member in self.members if member.kind == "impl"] + inner

    @property
    def namespace(self) -> str:
        """Two items may share a name if they are in different namespaces."""
        return "macro" if self.kind in MACROS else "type" if self.kind in (*TYPES, "module") else "value"

    def ancestors(self) -> Iterator["Item"]:
        """Yields this item, and then each item around it."""
        item: Item | None = self
        while item:
            yield item
            item = item.parent

    @property
    def crate(self) -> "Item":
        return list(self.ancestors())[-1]


def encode(crates: list[Item]) -> str:
    names = [stored.name for stored in fields(Item) if stored.name != "parent"]

    def as_dict(item: Item) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(item, name))}

    return json.dumps(crates, default=as_dict, separators=(",", ":"))


def decode(text: str) -> list[Item]:
    crates: list[Item] = json.loads(text, object_hook=lambda values: Item(**values))
    return crates
