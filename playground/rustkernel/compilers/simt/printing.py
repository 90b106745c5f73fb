"""Gives a module its own `vprintf`, which saves each call's arguments in the print log for the host to format.

The driver's `vprintf` writes to the process's stdout instead of the cell's, and silently drops the oldest output when
there is too much.
"""

from rustkernel.compilers import snippets
from rustkernel.isa import ptx_syntax
from rustkernel.isa.ptx_syntax import Directive, Header, Module, Operation
from rustkernel.model.record_layouts import PRINT_BYTES, PRINT_CAPACITY_BYTES, PRINT_SYMBOL


def replace_vprintf(module: Module) -> None:
    """Replaces the declaration of the driver's `vprintf` with our function and its log, and redirects the calls."""
    headers = [statement for statement in module if isinstance(statement, Header) and statement.name == "vprintf"]
    # The source may define a function of that name itself.
    if not headers or any(header.has_body for header in headers):
        return
    for statement in module:
        if isinstance(statement, Operation) and statement.op == "call":
            operands = (operand.strip() for operand in statement.operands.split(","))
            statement.operands = ", ".join("__rustkernel_print" if name == "vprintf" else name for name in operands)
    definition = snippets.render("vprintf.ptx", LOG=PRINT_SYMBOL, CAPACITY=PRINT_CAPACITY_BYTES)
    ptx_syntax.replace(module, {headers[0]: ptx_syntax.read(definition)})


def declare_log(module: Module) -> None:
    """Declares the print log, if `vprintf` or a `dbg!` uses it."""
    if any(isinstance(statement, Operation) and PRINT_SYMBOL in statement.operands for statement in module):
        declaration = Directive(f".visible .global .align 8 .b8 {PRINT_SYMBOL}[{PRINT_BYTES}]")
        module.insert(module.index(ptx_syntax.setting(module, "address_size")) + 1, declaration)
