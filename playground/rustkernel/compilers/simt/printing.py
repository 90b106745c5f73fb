"""Gives a module its own `vprintf`, which saves each call's arguments in the print log for the host to format.

The driver's `vprintf` writes to the process's stdout instead of the cell's, and silently drops the oldest output when
there is too much.
"""

from rustkernel.compilers import snippets
from rustkernel.isa import ptx_syntax
from rustkernel.isa.ptx_syntax import Header, Module, Operation
from rustkernel.model.record_layouts import PRINT_BYTES, PRINT_CAPACITY_BYTES, PRINT_SYMBOL


def replace_vprintf(module: Module) -> None:
    """Replaces the declaration of the driver's `vprintf` with our function and its log, and redirects the calls."""
    headers = (statement for statement in module if isinstance(statement, Header))
    declaration = next((header for header in headers if header.name == "vprintf" and not header.has_body), None)
    if not declaration:
        return
    for statement in module:
        if isinstance(statement, Operation) and statement.op == "call":
            operands = (operand.strip() for operand in statement.operands.split(","))
            statement.operands = ", ".join("__rustkernel_print" if name == "vprintf" else name for name in operands)
    definition = snippets.render("vprintf.ptx", LOG=PRINT_SYMBOL, SIZE=PRINT_BYTES, CAPACITY=PRINT_CAPACITY_BYTES)
    ptx_syntax.replace(module, {declaration: ptx_syntax.read(definition)})
