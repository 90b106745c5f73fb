"""Computes D = A × B + C as the tensor cores do, and finds which elements of D are tainted.

The PTX ISA leaves the rounding of every float type but f64 open. Here the sum is formed in doubles and rounded once,
in the direction that an H100 rounds it: towards zero for f32, and to nearest for f16 and for an `mma` of fp8.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rustkernel.errors import Unsupported
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator import taints
from rustkernel.simulator.ptx import fp8, rounding
from rustkernel.simulator.ptx.forms import Form, unsigned
from rustkernel.simulator.ptx.matrix import elements
from rustkernel.simulator.ptx.matrix.fragments import Matrices
from rustkernel.simulator.regions import Array
from rustkernel.simulator.taints import NO_CAUSE, Origin, Taint

_SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)")
_F32_PRECISION = np.uint64(2**64 - 2**29)
"""The bits of a double that an f32 has too."""


class Shape(NamedTuple):
    """A is m × k, B is k × n, and C and D are m × n."""

    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Product:
    """The arithmetic of one `mma` or `wgmma`."""

    shape: Shape
    kinds: tuple[str, ...]
    """The types of D, A and B, and for `mma` that of C."""
    saturates: bool
    counts_differences: bool
    """Whether single bits are combined with XOR. With AND, their sum is an ordinary product."""
    mode: str
    """The rounding mode of a float result."""

    @classmethod
    def of(cls, form: Form) -> "Product":
        """Takes an instruction's shape, types and arithmetic modifiers."""
        if form.take("sp", "sp::ordered_metadata"):
            raise Unsupported(f"the simulator has only dense matrices, and `{form.instruction.name}` is sparse")
        require_no_blackwell(form)
        shape = _SHAPE.fullmatch(form.need(*filter(_SHAPE.fullmatch, form.rest)))
        assert shape
        kinds = tuple(modifier for modifier in form.instruction.modifiers if modifier in elements.BITS)
        form.rest = [modifier for modifier in form.rest if modifier not in elements.BITS]
        form.require(len(kinds) == (4 if form.op == "mma" else 3))
        counts_differences = "b1" in kinds and bool(form.need("popc")) and form.need("and", "xor") == "xor"
        truncates = kinds[0] == "f32" and not (form.op == "mma" and kinds[1] in fp8.VALUES)
        mode = (kinds[0] == "f64" and form.take("rn", "rz", "rm", "rp")) or ("rz" if truncates else "rn")
        saturates = kinds[0] == "s32" and bool(form.take("satfinite"))
        return cls(Shape(*map(int, shape.groups())), kinds, saturates, counts_differences, mode)

    @property
    def flops(self) -> int:
        """The floating-point operations of one product, which an integer product has none of."""
        return 0 if elements.is_integer(self.kinds[0]) else 2 * self.shape.m * self.shape.n * self.shape.k

    def compute(self, a: Matrices, b: Matrices, c: Matrices, negates: bool = False) -> Matrices:
        left, right, addend = (elements.values(matrices.bits, matrices.kind) for matrices in (a, b, c))
        kind = self.kinds[0]
        if kind == "f64":
            result = self._fused_chain(left, right, addend)
        else:
            product = left @ (1 - right) + (1 - left) @ right if self.counts_differences else left @ right
            result = self._narrow(addend - product if negates else addend + product)
        return Matrices(kind, unsigned(result), _taint(a, b, c, kind))

    def _fused_chain(self, left: Array, right: Array, total: Array) -> Array:
        for step in range(self.shape.k):
            terms = left[..., step, None], right[..., None, step, :], total
            total = rounding.fused_double(*terms) if self.mode == "rn" else rounding.exactly("fma", self.mode, *terms)
        return total

    def _narrow(self, total: Array) -> Array:
        if self.kinds[0] == "s32":
            return (total.clip(-(2**31), 2**31 - 1) if self.saturates else total).astype(np.int64).astype(np.int32)
        if self.mode == "rn":
            return rounding.narrow(total, self.kinds[0])
        return (unsigned(total) & _F32_PRECISION).view(np.float64).astype(np.float32)


def require_no_blackwell(form: Form) -> None:
    """Refuses the forms of `mma`, `ldmatrix` and `stmatrix` that came after Hopper."""
    if any(word.startswith(("kind::", "block_scale", "b8", "m16n16")) for word in form.instruction.modifiers):
        raise needs_blackwell(form.instruction)


def needs_blackwell(instruction: Instruction) -> Unsupported:
    return Unsupported(f"the simulator goes up to Hopper, and `{instruction.name}` needs a Blackwell GPU")


def _taint(a: Matrices, b: Matrices, c: Matrices, kind: str) -> Taint | None:
    """A tainted element of A taints its row of D, and one of B its column."""
    if not (a.taint or b.taint or c.taint):
        return None
    causes, origins = np.full(c.bits.shape, NO_CAUSE), dict[int, Origin]()
    for taint, axis in ((a.taint, -1), (b.taint, -2), (c.taint, ())):
        if taint:
            causes = np.minimum(causes, taint.causes.min(axis, keepdims=True))
            origins |= taint.origins
    bits = np.where(causes != NO_CAUSE, taints.ones(elements.BITS[kind]), taints.ones(0))
    return Taint(bits, causes, taints.referenced_origins(origins, causes)).without_padding()
