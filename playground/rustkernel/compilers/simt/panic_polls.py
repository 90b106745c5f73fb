"""Makes a thread leave a spin loop once another thread has panicked, since it may be waiting for that very thread.

All of the code is on the loop's back edge, so a wait that succeeds at once runs none of it.
"""

import dataclasses

from rustkernel.compilers import snippets
from rustkernel.isa import ptx, ptx_syntax, spin_loops
from rustkernel.isa.ptx_syntax import Directive, Loc, Module, Operation, Statement
from rustkernel.isa.spin_loops import COUNTER
from rustkernel.model.record_layouts import PANIC_SYMBOL

# A thread reads the panic record once in this many iterations, when its 32-bit counter wraps round to zero.
_ITERATIONS_PER_POLL = 256


def add(module: Module, program: ptx.Program) -> bool:
    """Adds the polls to the statements from which `program` was resolved. Returns whether any loop needed one."""
    replacements: dict[Statement, list[Statement]] = {}
    for header, statements in ptx_syntax.functions(module):
        function = program.functions[header.name]
        if edges := spin_loops.back_edges(function):
            # The simulator takes the first instruction's position for that of the function's heading.
            start = [
                Directive(f".reg .b32 {COUNTER}"),
                Loc(function.body[0].place),
                Operation("mov.u32", f"{COUNTER}, 0"),
            ]
            opening = statements[1]
            replacements[opening] = [opening, *start]
        for position in {position for position, _ in edges}:
            statement = function.statements[position]
            targets = {target for source, target in edges if source == position}
            replacements[statement] = _with_poll(statement, targets != {position + 1}, position + 1 in targets)
    ptx_syntax.replace(module, replacements)
    return bool(replacements)


def _with_poll(latch: Operation, jumps_back: bool, falls_back: bool) -> list[Statement]:
    """Returns a loop's last instruction, with a poll on each way from it to the loop's header."""
    if latch.op in ("bra", "brx") and (jumps_back or not latch.guard):
        jump = dataclasses.replace(latch, guard=None, shares_line=False)
        code = ptx_syntax.under_guard(latch.guard, [*_poll(), jump])
    else:
        code = [latch]
    return [*code, *_poll()] if falls_back else code


def _poll() -> list[Statement]:
    step = (1 << 32) // _ITERATIONS_PER_POLL
    return ptx_syntax.read(snippets.render("panic_poll.ptx", COUNTER=COUNTER, STEP=step, RECORD=PANIC_SYMBOL))
