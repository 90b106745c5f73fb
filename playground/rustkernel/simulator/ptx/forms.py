"""An instruction's modifiers and types, and the tables that map opcodes to their implementations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rustkernel.errors import Unsupported
from rustkernel.isa import ptx
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.regions import Array


class Form:
    """An instruction that is being decoded.

    Its decoder takes the modifiers that it understands. A modifier that is left over makes the instruction
    `Unsupported`, so none is ever ignored.
    """

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        self.op = instruction.op
        self.types = [modifier for modifier in instruction.modifiers if ptx.is_type(modifier)]
        self.type = self.types[-1] if self.types else ""
        self.rest = [modifier for modifier in instruction.modifiers if not ptx.is_type(modifier)]
        """The modifiers that have not been taken yet."""

    @property
    def is_float(self) -> bool:
        return is_float(self.type)

    @property
    def sources(self) -> int:
        """The number of source operands."""
        return len(self.instruction.operands) - 1

    def take(self, *modifiers: str) -> str:
        """Removes and returns the first of these modifiers that the instruction has. Returns "" if it has none."""
        taken = next((modifier for modifier in self.rest if modifier in modifiers), "")
        if taken:
            self.rest.remove(taken)
        return taken

    def need(self, *modifiers: str) -> str:
        """Like `take`, but raises `Unsupported` if the instruction has none of these modifiers."""
        taken = self.take(*modifiers)
        self.require(bool(taken))
        return taken

    def require(self, condition: bool) -> None:
        """Raises `Unsupported` unless the condition holds."""
        if not condition:
            raise Unsupported(f"the simulator has no `{self.instruction.name}` instruction")


@dataclass(frozen=True)
class Operation:
    """A function from arrays of the `sources` types to an array of the `result` type."""

    result: str
    sources: Sequence[str]
    function: Callable[..., Array]


_F = TypeVar("_F")
Builder = Callable[[Form], Operation]
Table = dict[str, Builder]


def builds(table: dict[str, Any], *ops: str) -> Callable[[_F], _F]:
    """Returns a decorator that registers a function in `table` under each of these opcodes."""

    def register(builder: _F) -> _F:
        table.update(dict.fromkeys(ops, builder))
        return builder

    return register


def is_float(kind: str) -> bool:
    return kind.startswith(("f", "bf"))


def dtype(kind: str) -> np.dtype[Any]:
    """Returns the NumPy dtype that holds a PTX type. Packed pairs and bf16 are held as their bits."""
    bits = ptx.bits(kind)
    if bits == 1:
        return np.dtype(bool)
    if bits not in (8, 16, 32, 64):
        raise Unsupported(f"the simulator has no .{kind} values")
    letter = "f" if kind in ("f16", "f32", "f64") else "i" if kind[0] == "s" and "x" not in kind else "u"
    return np.dtype(f"{letter}{bits // 8}")


def on_halves(function: Callable[..., Array], kind: str) -> Callable[..., Array]:
    """Returns a function of packed pairs, which applies a function of the type `kind` to each half."""
    half, width = dtype(kind), ptx.bits(kind)

    def packed(*pairs: Array) -> Array:
        low, high = (
            function(*((pair >> shift).astype(f"u{half.itemsize}").view(half) for pair in pairs))
            for shift in (0, width)
        )
        return join(low, high)

    return packed


def join(low: Array, high: Array) -> Array:
    """Packs the bits of two values of one size into an unsigned integer of twice that size."""
    return unsigned(high).astype(f"u{2 * high.itemsize}") << 8 * high.itemsize | unsigned(low)


def unsigned(value: Array) -> Array:
    """Reinterprets a value's bits as an unsigned integer."""
    return value.view(f"u{value.itemsize}")
