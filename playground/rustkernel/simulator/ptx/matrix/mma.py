"""`mma.sync`, with which a warp multiplies matrices that are in its registers."""

from rustkernel.simulator.events import MatrixEvent
from rustkernel.simulator.grid import WARP
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.forms import Form
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.matrix import elements, layouts
from rustkernel.simulator.ptx.matrix.fragments import Fragment
from rustkernel.simulator.ptx.matrix.layouts import Layout
from rustkernel.simulator.ptx.matrix.products import Product
from rustkernel.simulator.ptx.operands import Action


def decode(form: Form, code: Code) -> Action:
    product = Product.of(form)
    operands = zip(form.instruction.operands, product.kinds, _layouts(form, product), strict=True)
    d, a, b, c = (Fragment(code, *operand, is_result=not number) for number, operand in enumerate(operands))

    def multiply(group: Group) -> None:
        result = product.compute(a.read(group), b.read(group), c.read(group))
        d.write(group, result)
        for on_matrix in group.batch.monitor.subscribers.on_matrix:
            count = result.bits.size // (product.shape.m * product.shape.n)
            on_matrix(MatrixEvent(form.instruction, group.place(form.instruction), count * product.flops))

    return multiply


def _layouts(form: Form, product: Product) -> tuple[Layout, ...]:
    """Returns the layouts of D, A, B and C."""
    (m, n, k), (d, a, b, c) = product.shape, product.kinds
    orders = form.need("row", "col"), form.need("row", "col")
    if product.shape == (8, 8, 4) and a == "f16":
        multiplicands = layouts.volta_left(orders[0]), layouts.volta_right(orders[1])
        return layouts.volta_accumulator(d), *multiplicands, layouts.volta_accumulator(c)
    form.require(orders == ("row", "col") and n == 8 and not 8 * k % (WARP * elements.per_register(a)))
    multiplicands = layouts.left(m, k, elements.per_register(a)), layouts.right(k, elements.per_register(b))
    return layouts.accumulator(m, n), *multiplicands, layouts.accumulator(m, n)
