"""`ldmatrix`, `stmatrix` and `movmatrix`, which move 8 × 8 matrices of 16-bit elements.

Each of a warp's first 8, 16 or 32 lanes gives the address of one row. To the observers, that lane accesses the row as
one vector of 16 bytes. Such accesses are served 8 lanes at a time, so their bank conflicts are the hardware's too.
"""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from rustkernel.isa import ptx
from rustkernel.simulator import taints
from rustkernel.simulator.events import WarpBarrierEvent
from rustkernel.simulator.grid import WARP
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.matrix import layouts, products
from rustkernel.simulator.ptx.matrix.fragments import Fragment, Matrices
from rustkernel.simulator.ptx.matrix.layouts import Layout
from rustkernel.simulator.ptx.memory_operands import MemoryOperand, Part
from rustkernel.simulator.ptx.operands import Action
from rustkernel.simulator.ptx.warps import FULL_MASK
from rustkernel.simulator.regions import Array
from rustkernel.simulator.taints import NO_CAUSE, Origin, Taint

_ROW_WORDS = 4
_ROW = np.dtype("V16")
_SPACE_HINT = "Keep the tile in a `SharedArray`, and pass the address of its row there."
_ALIGNMENT_HINT = (
    "Each lane gives the address of a row of 16 bytes, which must be aligned to 16. Make each row start at a multiple "
    "of 16 bytes, in an array that is declared as `SharedArray<T, N, 16>` or `DynamicSharedArray<T, 16>`."
)
_HINTS = {"misaligned": _ALIGNMENT_HINT, "as shared memory, but": _SPACE_HINT}


class _Rows:
    """The memory operand of `ldmatrix` or `stmatrix`."""

    def __init__(self, form: Form, code: Code, operand: str, count: int) -> None:
        self._op, self._count, self._address_registers = form.op, count, frozenset(ptx.names(operand))
        form.type = "b32"
        form.rest.append(f"v{_ROW_WORDS}")
        self.operand = MemoryOperand(form, code, operand, () if form.op == "ldmatrix" else None)

    @contextlib.contextmanager
    def givers(self, group: Group) -> Iterator[Group]:
        """Gives the lanes whose addresses count. A `BadAccess` of theirs comes out as one of `group`."""
        rows, givers = 8 * self._count, group
        if rows < WARP:
            positions = np.arange(group.lanes.size).reshape(-1, WARP)[:, :rows]
            givers = group.select(positions.reshape(-1), self._address_registers)
        try:
            yield givers
        except BadAccess as error:
            # The usual hints for these mistakes name alternatives that only an ordinary load or store has.
            hint = next((hint for words, hint in _HINTS.items() if words in str(error)), error.hint)
            raise BadAccess(str(error), hint, error.position // rows * WARP + error.position % rows) from None

    def parts(self, givers: Group, words: Sequence[Array] = ()) -> list[Part]:
        parts = self.operand.parts(givers, words)
        for part in parts:
            if part.region.space != "shared":
                message = f"`{self._op}` works only on shared memory, and this address is in {part.region.space} memory"
                raise BadAccess(message, _SPACE_HINT, 0 if part.positions is None else int(part.positions[0]))
        return parts

    def index(self, givers: Group, part: Part) -> Array:
        """Returns a part's indices into the rows of its region."""
        index = self.operand.index(givers, part) // _ROW_WORDS
        return givers.flat(index) if part.positions is None else index


def load(form: Form, code: Code) -> Action:
    target, address = form.instruction.operands
    count, layout = _stack(form)
    fragment, rows = Fragment(code, target, "b16", layout, is_result=True), _Rows(form, code, address, count)

    def load_matrices(group: Group) -> None:
        with rows.givers(group) as givers:
            parts = rows.parts(givers)
        loaded = np.empty(givers.lanes.size, _ROW)
        for part in parts:
            positions = slice(None) if part.positions is None else part.positions
            loaded[positions] = part.region.view(_ROW).take(rows.index(givers, part))
        may_be_tainted = group.batch.spills or any(part.taints for part in parts)
        taint = _loaded_taint(rows.operand, givers, parts) if may_be_tainted else None
        fragment.write(group, Matrices("b16", loaded.view(np.uint16), taint))
        if "mbarrier" in group.batch.launch.image.ops(group.batch.launch.entry):
            # The warp makes this load as one, so any of its lanes may release the stage afterwards.
            lanes = group.lanes.reshape(-1)
            group.batch.monitor.publish("on_warp_barrier", WarpBarrierEvent(lanes, np.full(len(lanes), FULL_MASK)))

    return load_matrices


def store(form: Form, code: Code) -> Action:
    address, source = form.instruction.operands
    count, layout = _stack(form)
    fragment, rows = Fragment(code, source, "b16", layout), _Rows(form, code, address, count)

    def store_matrices(group: Group) -> None:
        group.require_untainted(fragment.registers, form.instruction, "a store")
        words = fragment.read(group).bits.view(np.uint32).reshape(-1, _ROW_WORDS)
        with rows.givers(group) as givers:
            parts = rows.parts(givers, [givers.shaped(column) for column in words.T])
        group.batch.changes += 1
        for part in parts:
            stored = words if part.positions is None else words[part.positions]
            part.region.view(_ROW).reshape(-1)[rows.index(givers, part)] = stored.view(_ROW).reshape(-1)
            for word in range(_ROW_WORDS if group.batch.spills else 0):
                rows.operand.store_taint(givers, part, word, "")

    return store_matrices


def transpose(form: Form, code: Code) -> Action:
    form.need("m8n8")
    form.need("trans")
    target, source = form.instruction.operands
    layout = layouts.accumulator(8, 8)
    result, matrix = Fragment(code, target, "b16", layout, is_result=True), Fragment(code, source, "b16", layout)
    return lambda group: result.write(group, matrix.read(group).transposed())


def _stack(form: Form) -> tuple[int, Layout]:
    """Returns the number of matrices, and the layout of all their rows as they are in memory."""
    products.require_no_blackwell(form)
    form.need("m8n8")
    count = int(form.need("x1", "x2", "x4")[1])
    one = layouts.right(8, 2) if form.take("trans") else layouts.accumulator(8, 8)
    return count, Layout((8 * count, 8), np.hstack([one.positions + 64 * number for number in range(count)]))


def _loaded_taint(operand: MemoryOperand, givers: Group, parts: list[Part]) -> Taint | None:
    """Returns the taint of each element of the rows that have been read."""
    shape, origins = (givers.lanes.size, _ROW_WORDS), dict[int, Origin]()
    words, causes = np.zeros(shape, np.uint32), np.full(shape, NO_CAUSE)
    for word in range(_ROW_WORDS):
        if taint := taints.union(operand.loaded_taint(givers, part, word) for part in parts):
            words[:, word], causes[:, word] = givers.flat(taint.bits), givers.flat(taint.causes)
            origins |= taint.origins
    bits = words.view(np.uint16).astype(np.uint64)
    return Taint(bits, np.where(bits != 0, causes.repeat(2, 1), NO_CAUSE), origins) if origins else None
