"""The types of a matrix's elements, and how they are packed into registers."""

import numpy as np

from rustkernel.simulator.ptx import fp8, rounding
from rustkernel.simulator.regions import Array

BITS = {"f64": 64, "f32": 32, "tf32": 32, "s32": 32, "f16": 16, "bf16": 16, "b16": 16}
BITS |= {"e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1}

_TABLES = {**fp8.VALUES, "s4": (np.arange(16) ^ 8) - 8}
_NATIVE = {"f64": "f8", "f32": "f4", "f16": "f2", "s32": "i4", "s8": "i1"}
_TF32_MASK = np.uint32(0xFFFFE000)


def is_integer(kind: str) -> bool:
    return kind[0] in "su" or kind == "b1"


def per_register(kind: str) -> int:
    return max(32 // BITS[kind], 1)


def register_type(kind: str) -> str:
    return "b64" if kind == "f64" else "b32"


def unpack(words: Array, kind: str) -> Array:
    """Splits the last axis of some contiguous unsigned words into the bits of their elements, the lowest first."""
    if (bits := BITS[kind]) >= 8:
        return words.view(f"u{bits // 8}")
    fields = words.view(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return fields.reshape(*words.shape[:-1], -1)


def values(bits: Array, kind: str) -> Array:
    """Converts the bits of some elements to doubles, which hold every type exactly."""
    if kind == "bf16":
        return rounding.widen(bits, kind)
    if kind == "tf32":
        # The tensor cores ignore the low bits of an f32. They do not round them.
        numbers = (bits & _TF32_MASK).view(np.float32)
    else:
        numbers = _TABLES[kind].take(bits) if kind in _TABLES else bits.view(_NATIVE.get(kind, bits.dtype))
    return numbers.astype(np.float64, copy=False)
