"""`wgmma`, with which a warpgroup of four warps multiplies matrices asynchronously.

The result is computed when the instruction is issued. It stays in flight, along with the operands, until a
`wgmma.wait_group` completes it, and the checks refuse whatever could tell the difference.
"""

import numpy as np

from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.events import MatrixEvent
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx import literals, operands
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.matrix import elements, hazards, layouts
from rustkernel.simulator.ptx.matrix.descriptors import Descriptor, SharedMatrix
from rustkernel.simulator.ptx.matrix.fragments import Fragment, Matrices
from rustkernel.simulator.ptx.matrix.layouts import WARP
from rustkernel.simulator.ptx.matrix.products import Product
from rustkernel.simulator.ptx.operands import Action

WARPGROUP = 128

_WARPS = WARPGROUP // WARP
_ROWS_PER_WARP = 16


def decode(form: Form, code: Code) -> Action:
    step, instruction = form.need("mma_async", "fence", "commit_group", "wait_group"), form.instruction
    if step == "mma_async":
        return _multiply(form, code)
    if step == "commit_group":
        return lambda group: group.batch.wgmmas.commit(group.warps, group.place(instruction))
    most_pending = _constant(instruction.operands[0]) if step == "wait_group" else 0

    def fence(group: Group) -> None:
        group.batch.wgmmas.fenced[group.warps] = group.batch.wgmmas.stamp(group.place(instruction))

    def wait(group: Group) -> None:
        group.batch.wgmmas.wait(group.warps, most_pending, group.place(instruction))

    return fence if step == "fence" else wait


class _SharedOperand:
    """A matrix that an instruction names by a descriptor."""

    def __init__(self, instruction: Instruction, code: Code, operand: str, matrix: SharedMatrix) -> None:
        self._instruction, self._operand, self._matrix = instruction, operand, matrix
        self._read_descriptor = operands.reader(code, operand, "b64")

    def read(self, group: Group) -> Matrices:
        """Returns each warpgroup's matrix, with a row for each step along M or N."""
        batch, matrix, kind = group.batch, self._matrix, self._matrix.kind
        group.require_untainted([self._operand], self._instruction, "a matrix descriptor")
        descriptors = group.flat(self._read_descriptor(group)).reshape(-1, WARPGROUP)
        if (differs := descriptors != descriptors[:, :1]).any():
            message = f"this thread's descriptor of {matrix.name} is not that of the first thread of its warpgroup"
            hint = "All 128 threads pass the same descriptor, which names the whole tile. Each warp finds its own rows."
            raise BadAccess(message, hint, int(differs.argmax()))
        leaders, parts, order = group.lanes.reshape(-1)[::WARPGROUP], [], []
        for descriptor in np.unique(descriptors[:, 0]).tolist():
            chosen = np.flatnonzero(descriptors[:, 0] == descriptor)
            region, offsets = matrix.locate(batch.memory, Descriptor.of(descriptor), int(chosen[0]) * WARPGROUP)
            parts.append(matrix.read(region, offsets, leaders[chosen] // batch.threads_per_block))
            order.append(chosen)
        return Matrices(kind, parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(np.concatenate(order))])


def _multiply(form: Form, code: Code) -> Action:
    product, instruction = Product.of(form), form.instruction
    (m, n, k), (d_kind, a_kind, b_kind) = product.shape, product.kinds
    form.require(m == _WARPS * _ROWS_PER_WARP and k * elements.BITS[a_kind] == 256)
    d_operand, a_operand, b_operand, keeps_operand, *options = instruction.operands
    # The operands for the signs come only with floats, and those for transposition only with 16-bit ones.
    signs, transposes = (
        [_constant(option) for option in options[:2]],
        [bool(_constant(option)) for option in options[2:]],
    )
    negates, (*_, transposes_a, transposes_b) = signs.count(-1) == 1, [False, False, *transposes]
    d = Fragment(code, d_operand, d_kind, layouts.accumulator(_ROWS_PER_WARP, n), is_result=True)
    a: Fragment | _SharedOperand
    if a_operand.startswith("{"):
        a = Fragment(code, a_operand, a_kind, layouts.left(_ROWS_PER_WARP, k, elements.per_register(a_kind)))
    else:
        a = _SharedOperand(instruction, code, a_operand, SharedMatrix("A", a_kind, m, transposes_a))
    b = _SharedOperand(instruction, code, b_operand, SharedMatrix("B", b_kind, n, transposes_b))
    read_keeps = operands.reader(code, keeps_operand, "pred")

    def read_addend(group: Group) -> Matrices:
        """Returns D where the `scale-d` operand keeps it, and zero elsewhere."""
        group.require_untainted([keeps_operand], instruction, "a wgmma's choice to accumulate")
        kind, bits, taint = d.read(group)
        if not (keeps := read_keeps(group)).all():
            keeps = group.flat(keeps)[::WARP, None, None]
            bits, taint = bits * keeps, taint and taint.with_bits(taint.bits * keeps)
        return Matrices(kind, bits, taint).reshaped(-1, m, n)

    def multiply(group: Group) -> None:
        hazards.issue(group, instruction, d.registers, a.registers if isinstance(a, Fragment) else ())
        left = a.read(group).reshaped(-1, m, k)
        d.write(group, product.compute(left, b.read(group).transposed(), read_addend(group), negates))
        for on_matrix in group.batch.monitor.subscribers.on_matrix:
            on_matrix(MatrixEvent(instruction, group.place(instruction), len(left.bits) * product.flops))

    return multiply


def _constant(operand: str) -> int:
    if (value := literals.integer(operand)) is None:
        raise ValueError(operand)
    return value
