"""Makes tensor maps, and checks them by the rules of the driver's `cuTensorMapEncodeTiled`, with or without a GPU."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rustkernel.errors import ArgumentError, warn
from rustkernel.launch import arrays, geometry, pytorch
from rustkernel.launch.arrays import Refusal
from rustkernel.launch.launch import Buffer
from rustkernel.model import architectures
from rustkernel.model.signature import PRIMITIVES, Parameter
from rustkernel.model.tensor_maps import ELEMENT_BYTES, MAX_RANK, TensorMapFields

_ALIGN = 16
_MAX_BOX_SIDE, _MAX_SIDE, _STRIDE_LIMIT = 256, 1 << 32, 1 << 40
_SWIZZLES = (32, 64, 128)
# TMA only moves the other types, so each goes as the unsigned integer of its size.
_ELEMENTS = {"int32": "s32", "int64": "s64", "float16": "f16", "float32": "f32", "float64": "f64", "bfloat16": "bf16"}


@dataclasses.dataclass(frozen=True, eq=False)
class TensorMap:
    """The argument for a `TmaDescriptor` parameter, as `tensor_map` returns it."""

    array: Any
    """The array, which the map keeps alive."""
    box: tuple[int, ...]
    """The elements that one copy moves along each axis, in the array's axis order."""
    swizzle: int | None
    """The span of the swizzle in bytes, or None."""
    mutable: bool
    """Whether the kernel may store through the map."""

    def __repr__(self) -> str:
        array = arrays.describe(self.array)[0]
        options = f"box={self.box}, swizzle={self.swizzle}, mutable={self.mutable}"
        return f"<tensor map of {array.dtype}{list(array.shape)}, {options}>"


def tensor_map(array: Any, box: int | Sequence[int], swizzle: int | None = None, mutable: bool = False) -> TensorMap:
    """Describes an array to the Tensor Memory Accelerator. Pass the result for a `TmaDescriptor` parameter.

    The map refers to the array and does not copy it. In the kernel, coordinates start with the array's last axis, as in
    PTX. A load fills the part of a box that lies outside the array with zeros, and a store leaves that part out.

    Args:
        array: A NumPy, CuPy or PyTorch array of 1 to 5 axes. Its last axis must be contiguous, and its other strides
            multiples of 16 bytes.
        box: The elements that one copy moves along each axis, in the array's axis order. Each is from 1 to 256, and
            the last must come to a multiple of 16 bytes.
        swizzle: 32, 64 or 128, to permute the 16-byte pieces of each span of that many bytes in shared memory. The
            box's last axis may then have at most that many bytes.
        mutable: Whether the kernel stores through the map. The array is then one of the launch's outputs. A store
            writes whole pieces of 16 bytes, so rows of any other length cause a warning.
    """
    sides = tuple(box) if isinstance(box, tuple | list) else (box,)
    if not all(map(geometry.is_count, sides)):
        raise ArgumentError(f"tensor_map: `box` must have a count for each axis, such as (64, 64), but it got {box!r}.")
    if swizzle is not None and not (geometry.is_count(swizzle) and swizzle in _SWIZZLES):
        raise ArgumentError(f"tensor_map: `swizzle` cannot be {swizzle!r}. Use 32, 64 or 128 bytes, or None.")
    if not isinstance(mutable, bool | np.bool):
        raise ArgumentError(f"tensor_map: `mutable` cannot be {mutable!r}. Use True or False.")
    result = TensorMap(array, tuple(map(int, sides)), swizzle and int(swizzle), bool(mutable))
    try:
        fields = _check(result, arrays.describe(array))
    except Refusal as refusal:
        raise ArgumentError(f"tensor_map: {refusal.reason}. {refusal.fix.replace('{}', 'array')}") from None
    if mutable and (excess := -fields.shape[0] * fields.element_bytes % _ALIGN):
        warn(
            f"tensor_map: TMA stores whole pieces of {_ALIGN} bytes, so it may overwrite the {excess} bytes after "
            f"each row of this array. Map rows that are a multiple of {_ALIGN // fields.element_bytes} elements long."
        )
    return result


def adder(parameter: Parameter) -> Callable[[Any, list[Any], list[Buffer], Any], None]:
    """Makes the function that adds the argument for a `TmaDescriptor` parameter to a launch's values and buffers."""

    def add_tensor_map(source: Any, packed: list[Any], buffers: list[Buffer], stream: Any) -> None:
        if not isinstance(source, TensorMap):
            got = "an array" if arrays.is_array(source) else f"a value of type {type(source).__name__}"
            raise Refusal(f"it got {got}", "Pass rk.tensor_map(array, box).")
        if parameter.mutable and not source.mutable:
            raise Refusal(
                "the kernel stores through it, and the map is read-only", "Pass mutable=True to rk.tensor_map."
            )
        # The array is described again, since a tensor may have been resized, or be in use on another stream.
        array, address, gpu, is_contiguous, _ = description = arrays.describe(source.array, stream)
        fields, shape, size, strides = _check(source, description), array.shape, array.itemsize, None
        if not is_contiguous:
            strides = tuple(stride // size for stride in reversed(fields.strides))
            span = 1 + sum(stride * (side - 1) for stride, side in zip(strides, shape, strict=True))
            array = arrays.strided(array, (span,), (1,))
        as_array = array_parameter(parameter, fields)
        end = address + array.nbytes
        buffers.append(Buffer(as_array, source.array, array, address, end, gpu, shape, len(packed), strides, fields))
        packed.append(address)

    return add_tensor_map


@functools.lru_cache(maxsize=256)
def array_parameter(parameter: Parameter, fields: TensorMapFields) -> Parameter:
    """Describes how a kernel uses the array behind the map that it gets for `parameter`."""
    return dataclasses.replace(
        parameter,
        rust="a mutable tensor map" if fields.mutable else "a tensor map",
        kind="pointer",
        layout=PRIMITIVES[fields.element.replace("s", "i").replace("bf", "u")],
        mutable=fields.mutable,
    )


def _check(source: TensorMap, description: arrays.Description) -> TensorMapFields:
    """Returns a map's fields, with an address of 0. Raises `Refusal` if the driver would refuse them."""
    array, address, gpu, _, is_writable = description
    copy = "{}.contiguous().clone()" if pytorch.is_tensor_type(type(source.array)) else "{}.copy()"
    advice = arrays.copy_advice(source.mutable, copy)
    fields = _fields(array.dtype, array.shape, array.strides, source.box, source.swizzle or 0, source.mutable, advice)
    # A host array is copied to the start of an allocation, which suits any alignment.
    if address % _ALIGN and (gpu is not None or not array.flags.aligned):
        raise Refusal(f"the array does not start at a multiple of {_ALIGN} bytes", advice)
    if source.mutable and not is_writable:
        raise Refusal("the array is read-only", "Pass a writable one, or leave `mutable` out.")
    return fields


@functools.lru_cache(maxsize=256)
def _fields(
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    box: tuple[int, ...],
    swizzle: int,
    mutable: bool,
    copy_advice: str,
) -> TensorMapFields:
    element = _ELEMENTS.get(dtype.name, f"u{8 * dtype.itemsize}")
    if element not in ELEMENT_BYTES or dtype.kind in "OSU" or not dtype.isnative:
        raise Refusal(f"the array is {dtype}", "Pass an array of numbers of 1, 2, 4 or 8 bytes, in native byte order.")
    if not 1 <= len(shape) <= MAX_RANK:
        raise Refusal(f"the array has {len(shape)} axes", f"Reshape it to have 1 to {MAX_RANK}.")
    if not all(1 <= side <= _MAX_SIDE for side in shape):
        raise Refusal(f"the array's shape is {shape}", "Each axis must have from 1 to 2^32 elements.")
    _check_box(box, shape, dtype.itemsize, swizzle)
    strides = _checked_strides(shape, strides, dtype.itemsize, mutable, copy_advice)
    return TensorMapFields(0, element, shape[::-1], strides[::-1], box[::-1], swizzle, mutable)


def _check_box(box: tuple[int, ...], shape: tuple[int, ...], size: int, swizzle: int) -> None:
    if len(box) != len(shape):
        raise Refusal(f"the box is {box}, and the array's shape is {shape}", "Give the box a side for each axis.")
    if not all(1 <= side <= _MAX_BOX_SIDE for side in box):
        fix = f"Each side must be from 1 to {_MAX_BOX_SIDE}. Copy a larger tile as several boxes."
        raise Refusal(f"the box is {box}", fix)
    row = f"the box's last axis has {box[-1]} elements, which is {box[-1] * size} bytes"
    if box[-1] * size % _ALIGN:
        raise Refusal(f"{row}, and not a multiple of {_ALIGN}", f"Use a multiple of {_ALIGN // size} elements.")
    if swizzle and box[-1] * size > swizzle:
        fix = f"Use at most {swizzle // size} elements, and copy a wider tile as several boxes."
        raise Refusal(f"{row}, and more than the swizzle's {swizzle}", fix)
    if (total := math.prod(box) * size) > (limit := architectures.shared_bytes("sm_90") + 1024):
        raise Refusal(f"the box has {total} bytes, and shared memory has at most {limit}", "Use a smaller box.")


def _checked_strides(
    shape: tuple[int, ...], strides: tuple[int, ...], size: int, mutable: bool, copy_advice: str
) -> tuple[int, ...]:
    """Returns the strides in bytes. An axis of one element may claim any stride, so it gets one that is allowed."""
    *outer, last = (stride if side > 1 else _ALIGN for side, stride in zip(shape, strides, strict=True))
    if shape[-1] > 1 and last != size:
        fix = f"Map the array as it lies in memory, and swap the coordinates in the kernel. Or copy it. {copy_advice}"
        raise Refusal("the array's last axis is not contiguous: it is strided or transposed", fix)
    if not all(0 <= stride < _STRIDE_LIMIT for stride in outer):
        raise Refusal(f"the array's strides are {strides} bytes, and each must be from 0 to below 2^40", copy_advice)
    if any(stride % _ALIGN for stride in outer):
        padded = geometry.ceil_div(shape[-1] * size, _ALIGN) * _ALIGN // size
        raise Refusal(
            f"the array's strides are {strides} bytes, and all but the last must be multiples of {_ALIGN}",
            f"Make an array whose rows have {padded} elements, and pass its view [..., :{shape[-1]}].",
        )
    span = shape[-1] * size
    for stride, side in sorted(zip(outer, shape, strict=False)):
        if mutable and side > 1 and stride < span:
            raise Refusal("the array's elements overlap each other", "Pass an array with memory for each element.")
        span += stride * (side - 1)
    return *outer, size
