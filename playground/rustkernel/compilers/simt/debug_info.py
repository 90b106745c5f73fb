"""Reads Rust types, as rustc laid them out, from the debug information in LLVM IR."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from rustkernel.compilers.simt import ir_metadata

_NODE = re.compile(r"^(!\d+) = (?:distinct )?!(\w*)[({](.*)[)}]$", re.M)
_FIELD = re.compile(r'(\w+): (?:"([^"]*)"|([^,]*))')


@dataclass(frozen=True, eq=False)
class DebugNode:
    """One metadata node, which describes a type, a member of a type, a function or a static."""

    _module: "DebugInfo"
    _text: str

    @functools.cached_property
    def _fields(self) -> dict[str, str]:
        return {key: quoted or bare for key, quoted, bare in _FIELD.findall(self._text)}

    @property
    def name(self) -> str:
        """The name with its generic arguments, such as `Index2D<16>`."""
        return self.text("name")

    @property
    def bare_name(self) -> str:
        """The name without its generic arguments."""
        return self.name.partition("<")[0]

    @property
    def tag(self) -> str:
        """The DWARF tag without its prefix, such as `structure_type`. It is empty for a primitive type."""
        return self._fields.get("tag", "").removeprefix("DW_TAG_")

    @property
    def crate(self) -> str:
        """The crate that defines this item. It is empty for a type that is built into the language."""
        scope = self.child("scope")
        return (scope.crate or scope.name) if scope else ""

    @property
    def is_public(self) -> bool:
        """Whether this member of a struct is `pub`."""
        return "DIFlagPublic" in self._fields.get("flags", "")

    def text(self, field: str) -> str:
        """Returns a field's value, or an empty string if there is no such field."""
        return ir_metadata.unescape(self._fields.get(field, ""))

    def number(self, field: str) -> int:
        """Returns a field such as `line`. LLVM leaves out a field that is 0."""
        return int(self._fields.get(field, 0))

    def bytes(self, field: str) -> int:
        """Returns the `size`, `align` or `offset` field, converted from bits to bytes."""
        return self.number(field) // 8

    def array_length(self) -> int:
        """Returns the number of elements in an array type."""
        return int(self.children("elements")[0]._fields["count"])

    def type_arguments(self) -> list["DebugNode"]:
        """Returns the types that a generic type was instantiated with."""
        return [parameter["type"] for parameter in self.children("templateParams")]

    def child(self, field: str) -> "DebugNode | None":
        """Returns the node that a field refers to, or None if there is no such field."""
        return self._module.get(self._fields.get(field, ""))

    def __getitem__(self, field: str) -> "DebugNode":
        if (node := self.child(field)) is None:
            raise KeyError(field)
        return node

    def children(self, field: str) -> list["DebugNode"]:
        """Returns the nodes in the list that a field refers to."""
        node_list = self.child(field)
        return list(filter(None, map(self._module.get, node_list._text.split(", ")))) if node_list else []


class DebugInfo:
    """All the metadata nodes of an LLVM module."""

    def __init__(self, ir: str) -> None:
        self._nodes = {reference: (kind, text) for reference, kind, text in _NODE.findall(ir)}

    def get(self, reference: str) -> DebugNode | None:
        """Returns the node that a reference such as `!12` stands for."""
        return DebugNode(self, self._nodes[reference][1]) if reference in self._nodes else None

    def of_kind(self, kind: str) -> Iterator[DebugNode]:
        """Yields the nodes of one kind, such as `DISubprogram`."""
        return (DebugNode(self, text) for node_kind, text in self._nodes.values() if node_kind == kind)
