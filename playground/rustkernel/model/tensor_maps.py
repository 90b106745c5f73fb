"""A tensor map, which tells the Tensor Memory Accelerator (TMA) how to copy boxes of an array to shared memory.

On a GPU the driver encodes a tensor map in 128 opaque bytes. The simulator uses the 128-byte encoding defined here.
"""

import struct
from typing import NamedTuple

from rustkernel.model.signature import Layout, Parameter

SIZE, ALIGN = 128, 64
MAX_RANK = 5
LAYOUT = Layout("TmaDescriptor", SIZE, ALIGN, fields=())

ELEMENT_BYTES = {"u8": 1, "u16": 2, "u32": 4, "s32": 4, "u64": 8, "s64": 8, "f16": 2, "f32": 4, "f64": 8, "bf16": 2}
"""The element types by their PTX names, in the order of the driver's `CUtensorMapDataType`."""

_MAGIC = b"rk:tmap\x01"
# The magic, the address, the element type, the rank, the swizzle and `mutable`, then the shape, strides and box.
_ENCODING = struct.Struct(f"<8sQ4sBB?x{MAX_RANK}Q{MAX_RANK}Q{MAX_RANK}H14x")


class TensorMapFields(NamedTuple):
    """What a tiled tensor map holds. As in PTX's coordinates, the first axis is the innermost, contiguous one.

    The map has no interleaving, takes every element along each axis, and fills out-of-bounds elements with zeros.
    """

    address: int
    """The address of the array's first element."""
    element: str
    """A key of `ELEMENT_BYTES`."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The bytes from one index to the next along each axis. The first is the size of an element."""
    box: tuple[int, ...]
    """The elements that one copy moves along each axis."""
    swizzle: int
    """The span of the swizzle in bytes: 32, 64 or 128, or 0 for none."""
    mutable: bool
    """Whether the kernel may store through the map."""

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.element]

    def encode(self) -> bytes:
        """Returns the 128 bytes that a kernel gets on the simulator."""
        rank = len(self.shape)
        axes = [side for sides in (self.shape, self.strides, self.box) for side in (*sides, *[0] * (MAX_RANK - rank))]
        return _ENCODING.pack(_MAGIC, self.address, self.element.encode(), rank, self.swizzle, self.mutable, *axes)

    @classmethod
    def decode(cls, data: bytes) -> "TensorMapFields | None":
        """Reads 128 bytes that `encode` made. Returns None for any others."""
        magic, address, element, rank, swizzle, mutable, *axes = _ENCODING.unpack(data)
        name = element.rstrip(b"\0").decode("latin-1")
        if magic != _MAGIC or name not in ELEMENT_BYTES or not 1 <= rank <= MAX_RANK:
            return None
        shape, strides, box = (tuple(axes[start : start + rank]) for start in range(0, len(axes), MAX_RANK))
        return cls(address, name, shape, strides, box, swizzle, mutable)


def is_descriptor(parameter: Parameter) -> bool:
    """Returns whether a parameter is one `TmaDescriptor`, by value or through a pointer."""
    layout = parameter.layout
    return parameter.kind != "slice" and layout is not None and (layout.name, layout.size) == (LAYOUT.name, SIZE)


def takes_array(parameter: Parameter) -> bool:
    """Returns whether a parameter's argument is an array, or a tensor map of one."""
    return parameter.kind != "value" or is_descriptor(parameter)
