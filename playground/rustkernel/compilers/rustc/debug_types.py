"""Turns the types in rustc's debug information into the entries of a `DebugTable`."""

import dataclasses
import re

from rustkernel.compilers.simt.debug_info import DebugNode
from rustkernel.model.debug_table import Member, Type
from rustkernel.model.signature import PRIMITIVES

_PATH_PREFIX = re.compile(r"(?:(?:\w+|\{[^{}]*\})::)+")
_DEFAULT_ARGUMENT = re.compile(r", Index1D(?=>)|<Index1D>")
_LIBRARIES = ("core", "cuda_device", "device_std")


class TypeTable:
    """Numbers each type that it is asked for, and the types inside it."""

    def __init__(self) -> None:
        self.types: list[Type] = []
        self._numbers: dict[DebugNode, int] = {}

    def number(self, node: DebugNode) -> int:
        if node not in self._numbers:
            # A type may point to itself, so it has its number before its members are read.
            self._numbers[node] = number = len(self.types)
            name = _DEFAULT_ARGUMENT.sub("", _PATH_PREFIX.sub("", node.name))
            self.types.append(opaque := Type(re.sub(r"\{closure_env.*", "closure", name), "opaque", node.bytes("size")))
            self.types[number] = self._describe(node, opaque)
        return self._numbers[node]

    def _describe(self, node: DebugNode, opaque: Type) -> Type:
        def as_kind(kind: str, **fields: object) -> Type:
            return dataclasses.replace(opaque, kind=kind, **fields)  # type: ignore[arg-type]

        if not node.tag:
            return as_kind("primitive" if node.name in PRIMITIVES else "struct")
        if node.tag == "array_type":
            element, count = self.number(node["baseType"]), node.array_length()
            return as_kind("array", name=f"[{self.types[element].name}; {count}]", element=element, count=count)
        if node.tag == "pointer_type":
            if not (target := node.child("baseType")) or not (target.name or target.tag == "array_type"):
                return opaque
            return as_kind("reference" if node.name.startswith("&") else "pointer", element=self.number(target))
        elements = node.children("elements")
        if node.tag == "enumeration_type":
            variants = tuple(Member(item.name, 0, None, _tag(item.text("value"), opaque.size)) for item in elements)
            return as_kind("enum", members=variants, tag=Member("", 0, self.number(node["baseType"])))
        if elements and elements[0].tag == "variant_part":
            field = elements[0].child("discriminator")
            variants = tuple(
                dataclasses.replace(self._member(item), tag=_tag(item.text("extraData"), field.bytes("size")))
                if field
                else self._member(item)
                for item in elements[0].children("elements")
            )
            return as_kind("enum", members=variants, tag=field and self._member(field))
        is_library = node.crate in _LIBRARIES
        if is_library and node.bare_name == "SharedArray":
            # The static is only a placeholder for the elements.
            element, count = self.number(node.type_arguments()[0]), int(node.name.rsplit(", ", 2)[1])
            return as_kind("array", size=count * self.types[element].size, element=element, count=count)
        members = tuple(self._member(item) for item in elements if item.tag == "member")
        if is_library and node.bare_name == "DisjointSlice":
            return as_kind("slice", element=self.number(node.type_arguments()[0]), members=members[:2])
        if [member.name for member in members] == ["data_ptr", "length"] and not node.crate:
            return as_kind("slice", element=self.number(elements[0]["baseType"]["baseType"]), members=members)
        if is_library:
            members = tuple(member for member in members if member.type is None or self.types[member.type].size)
            # A variant such as `Some` is in `core` too, and its scope is its enum.
            if len(members) == 1 and node["scope"].tag != "structure_type":
                return as_kind("wrapper", members=members)
        return as_kind("struct", members=members)

    def _member(self, node: DebugNode) -> Member:
        # The fields of a tuple are named `__0`, `__1` and so on, and a closure's references `_ref__name`.
        return Member(
            re.sub(r"^__(?=\d+$)|^_ref__", "", node.name), node.bytes("offset"), self.number(node["baseType"])
        )


def _tag(text: str, size: int) -> int | None:
    """Reads a number such as `5` or `i8 -1` as unsigned."""
    return int(text.split()[-1]) % (1 << 8 * size) if text else None
