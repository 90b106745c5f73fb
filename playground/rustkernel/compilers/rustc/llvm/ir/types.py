"""LLVM's types, and the context that makes them."""

import ctypes
from collections.abc import Sequence

from rustkernel.compilers.rustc.llvm.ir.capi import Handle, array, llvm, take_message

_KINDS = {0: "void", 1: "half", 2: "float", 3: "double", 5: "fp128", 7: "label", 8: "integer", 9: "function"}
_KINDS |= {10: "struct", 11: "array", 12: "pointer", 13: "vector", 14: "metadata", 18: "bfloat"}


class Type(Handle):
    __slots__ = ()

    def __repr__(self) -> str:
        return take_message(llvm.PrintTypeToString(self.handle))

    @property
    def context(self) -> "Context":
        return Context(llvm.GetTypeContext(self.handle))

    @property
    def kind(self) -> str:
        """`integer`, `pointer`, `vector`, `array`, `struct`, `function`, `void`, or a float type's name."""
        return _KINDS.get(llvm.GetTypeKind(self.handle), "other")

    @property
    def width(self) -> int:
        """The number of bits in an integer type, or 0 for any other type."""
        return int(llvm.GetIntTypeWidth(self.handle)) if self.kind == "integer" else 0

    @property
    def address_space(self) -> int:
        return int(llvm.GetPointerAddressSpace(self.handle))

    @property
    def element(self) -> "Type":
        """The type of an array's or a vector's elements."""
        return Type(llvm.GetElementType(self.handle))

    @property
    def lanes(self) -> int:
        return int(llvm.GetVectorSize(self.handle))

    @property
    def result(self) -> "Type":
        """The type that a function type returns."""
        return Type(llvm.GetReturnType(self.handle))

    @property
    def parameters(self) -> list["Type"]:
        handles = (ctypes.c_void_p * llvm.CountParamTypes(self.handle))()
        llvm.GetParamTypes(self.handle, handles)
        return [Type(handle) for handle in handles]

    def array(self, length: int) -> "Type":
        return Type(llvm.ArrayType2(self.handle, length))

    def vector(self, lanes: int) -> "Type":
        return Type(llvm.VectorType(self.handle, lanes))

    def function(self, parameters: Sequence["Type"]) -> "Type":
        """Returns the type of a function that returns this type."""
        return Type(llvm.FunctionType(self.handle, array(parameters), len(parameters), False))


class Context(Handle):
    """Owns types, constants and modules. Only modules of the same context can be linked."""

    __slots__ = ()

    def integer(self, width: int) -> Type:
        return Type(llvm.IntTypeInContext(self.handle, width))

    def pointer(self, address_space: int = 0) -> Type:
        return Type(llvm.PointerTypeInContext(self.handle, address_space))

    @property
    def void(self) -> Type:
        return Type(llvm.VoidTypeInContext(self.handle))

    @property
    def float(self) -> Type:
        return Type(llvm.FloatTypeInContext(self.handle))
