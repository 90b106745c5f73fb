"""Recognises a kernel's slices. The pointer has the attribute `element-size`, and the next parameter is the length."""

from rustkernel.compilers.rustc.llvm.ir import Parameter, Value


def element_size(pointer: Value) -> int:
    """Returns the bytes of an element, or 0 unless this is the pointer of a slice of elements that have a size."""
    return int(pointer.attributes.text("element-size") or 0) if isinstance(pointer, Parameter) else 0


def length_of(pointer: Value) -> Parameter | None:
    if isinstance(pointer, Parameter) and element_size(pointer):
        return pointer.function.parameters[pointer.index + 1]
    return None


def is_length(value: Value) -> bool:
    if not isinstance(value, Parameter) or not (index := value.index):
        return False
    return element_size(value.function.parameters[index - 1]) > 0
