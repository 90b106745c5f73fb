"""`wgmma`, with which a warpgroup of four warps multiplies matrices asynchronously.

The result is computed when the instruction is issued. It stays in flight, along with the operands, until a
`wgmma.wait_group` completes it, and the checks refuse whatever could tell the difference.
"""

import numpy as np

from rustkernel.errors import MemoryFault
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator import taints
from rustkernel.simulator.access_modes import AccessKind, AccessMode
from rustkernel.simulator.events import AccessEvent, MatrixEvent
from rustkernel.simulator.grid import WARP, WARPGROUP
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.ptx import literals, operands
from rustkernel.simulator.ptx.asynchronous.spans import Span
from rustkernel.simulator.ptx.asynchronous.transfers import Access, Transfers
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.matrix import elements, hazards, layouts
from rustkernel.simulator.ptx.matrix.descriptors import Descriptor, SharedMatrix
from rustkernel.simulator.ptx.matrix.fragments import Fragment, Matrices
from rustkernel.simulator.ptx.matrix.products import Product
from rustkernel.simulator.ptx.operands import Action
from rustkernel.simulator.regions import Array, Region
from rustkernel.simulator.taints import Taint

_WARPS = WARPGROUP // WARP
_ROWS_PER_WARP = 16
_READ = AccessMode(AccessKind(writes=False), 8, (0, 1), 2, engine="wgmma")


def decode(form: Form, code: Code) -> Action:
    step, instruction = form.need("mma_async", "fence", "commit_group", "wait_group"), form.instruction
    if step == "mma_async":
        return _multiply(form, code)
    most_pending = _constant(instruction.operands[0]) if step == "wait_group" else 0

    def fence(group: Group) -> None:
        group.batch.wgmmas.fenced[group.warps] = group.batch.wgmmas.stamp(group.place(instruction))

    def commit(group: Group) -> None:
        group.batch.wgmmas.commit(group.warps, group.place(instruction))
        group.batch.unit(Transfers).commit("wgmma", group)

    def wait(group: Group) -> None:
        group.batch.wgmmas.wait(group.warps, most_pending, group.place(instruction))
        group.batch.unit(Transfers).wait("wgmma", group, most_pending)

    return {"fence": fence, "commit_group": commit, "wait_group": wait}[step]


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
        leaders, parts, order, read_taints = group.lanes.reshape(-1)[::WARPGROUP], [], [], []
        for descriptor in np.unique(descriptors[:, 0]).tolist():
            chosen = np.flatnonzero(descriptors[:, 0] == descriptor)
            region, offsets = self._locate(group, Descriptor.of(descriptor), int(chosen[0]) * WARPGROUP)
            parts.append(matrix.read(region, offsets, leaders[chosen] // batch.threads_per_block))
            order.append(chosen)
            if taint := self._issue(group, region, offsets, leaders[chosen]):
                positions = chosen[:, None] * parts[-1][0].size + np.arange(parts[-1][0].size)
                read_taints.append(taint.scattered(positions.reshape(-1), len(leaders) * parts[-1][0].size))
        bits = parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(np.concatenate(order))]
        taint = taints.union(read_taints)
        return Matrices(kind, bits, taint and taint.rearranged(lambda column: matrix.in_rows(column, len(leaders))))

    def _locate(self, group: Group, descriptor: Descriptor, position: int) -> tuple[Region, Array]:
        region, offsets = self._matrix.locate(group.batch.memory, descriptor, position)
        if warning := self._matrix.misplaced_swizzle(region, descriptor):
            (message, hint), monitor, lane = warning, group.batch.monitor, group.lanes.item(position)
            monitor.findings.warn(monitor.fault(MemoryFault, message, group.place(self._instruction), lane, hint))
        return region, offsets

    def _issue(self, group: Group, region: Region, offsets: Array, leaders: Array) -> Taint | None:
        """Puts the read in flight. Returns the flat taint of the elements, in the order of their chunks."""
        # Each warp reads only its own rows of A, and so need not have seen the stores to the others.
        warps = np.arange(len(offsets)) * _WARPS // len(offsets) * (self._matrix.name == "A")
        lanes, place = (leaders[:, None] + WARP * warps).reshape(-1), group.place(self._instruction)
        blocks = lanes // group.batch.threads_per_block
        event = AccessEvent(self._instruction, _READ, place, region, np.tile(offsets, len(leaders)), lanes, blocks)
        by_half = group.batch.unit(Transfers).issue_in_group(Access(Span(event, slice(None)))) or {}
        halves = [
            taint.scattered(np.arange(half, 2 * len(lanes), 2), 2 * len(lanes)) for half, taint in by_half.items()
        ]
        if not (taint := taints.union(halves)):
            return None
        width = elements.BITS[self._matrix.kind]
        bits = taint.bits[:, None] >> np.arange(0, 64, width, dtype=np.uint64) & taints.ones(width)
        return taint.rearranged(lambda column: column.repeat(64 // width)).with_bits(bits.reshape(-1))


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
