"""The attributes of functions, parameters and calls."""

import ctypes
import functools
from dataclasses import dataclass

from rustkernel.compilers.rustc.llvm.ir.capi import llvm, read_text, sized
from rustkernel.compilers.rustc.llvm.ir.types import Type

_OF_FUNCTION = -1
# `memory(…)` has two bits for each kind of memory, of which the higher allows writes.
_WRITE_BITS = 0xAAAA_AAAA


@dataclass(frozen=True)
class Attributes:
    """One set of attributes. A name that LLVM knows is one of its own, and any other name is a string attribute."""

    owner: int
    index: int = _OF_FUNCTION
    is_call: bool = False

    def __contains__(self, name: str) -> bool:
        return bool(self._find(name))

    def text(self, name: str) -> str | None:
        """Returns the value of a string attribute."""
        return read_text(llvm.GetStringAttributeValue, found) if (found := self._find(name)) else None

    def number(self, name: str) -> int | None:
        """Returns the value of an attribute such as `align`."""
        return int(llvm.GetEnumAttributeValue(found)) if (found := self._find(name)) else None

    @property
    def may_write_memory(self) -> bool:
        effects = self.number("memory")
        return effects is None or bool(effects & _WRITE_BITS)

    def add(self, name: str, value: str | int | Type = "") -> None:
        context = llvm.GetValueContext(self.owner)
        if isinstance(value, Type):
            attribute = llvm.CreateTypeAttribute(context, _kind(name), value.handle)
        elif _kind(name):
            attribute = llvm.CreateEnumAttribute(context, _kind(name), value or 0)
        else:
            attribute = llvm.CreateStringAttribute(context, *sized(name), *sized(str(value)))
        (llvm.AddCallSiteAttribute if self.is_call else llvm.AddAttributeAtIndex)(self.owner, self.index, attribute)

    def copy_from_call(self, other: "Attributes") -> None:
        """Adds all the attributes of another call to those of this call."""
        attributes = (ctypes.c_void_p * llvm.GetCallSiteAttributeCount(other.owner, other.index))()
        llvm.GetCallSiteAttributes(other.owner, other.index, attributes)
        for attribute in attributes:
            llvm.AddCallSiteAttribute(self.owner, self.index, attribute)

    def remove(self, *names: str) -> None:
        for name in names:
            if kind := _kind(name):
                remove = llvm.RemoveCallSiteEnumAttribute if self.is_call else llvm.RemoveEnumAttributeAtIndex
                remove(self.owner, self.index, kind)
            else:
                remove = llvm.RemoveCallSiteStringAttribute if self.is_call else llvm.RemoveStringAttributeAtIndex
                remove(self.owner, self.index, *sized(name))

    def _find(self, name: str) -> int:
        if kind := _kind(name):
            find = llvm.GetCallSiteEnumAttribute if self.is_call else llvm.GetEnumAttributeAtIndex
            return int(find(self.owner, self.index, kind) or 0)
        find = llvm.GetCallSiteStringAttribute if self.is_call else llvm.GetStringAttributeAtIndex
        return int(find(self.owner, self.index, *sized(name)) or 0)


@functools.cache
def _kind(name: str) -> int:
    return int(llvm.GetEnumAttributeKindForName(*sized(name)))
