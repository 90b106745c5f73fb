"""Makes every panic in PTX fill in the panic record and exit its thread. A `trap` would destroy the CUDA context.

The compilers mark a panic with three pseudo-instructions: `panic.begin` claims the record, `panic.item` adds a piece of
the message, and `panic.exit` ends the thread. model/record_layouts.py describes the record.
"""

import re

from rustkernel.compilers import snippets
from rustkernel.isa import ptx_syntax
from rustkernel.isa.ptx_syntax import Directive, Loc, Marker, Module, Operation, Statement
from rustkernel.model.artifact import Site
from rustkernel.model.record_layouts import (
    PANIC_BYTES,
    PANIC_HEADER_BYTES,
    PANIC_ITEM_BYTES,
    PANIC_MAX_ITEMS,
    PANIC_SYMBOL,
)

_MARKER = re.compile(r"panic\.(begin|item) (\S+), (\S+), ?(.*)")


def expand(module: Module) -> tuple[Site, ...]:
    """Expands the panic markers and the traps in PTX that `line_info.map_to_cells` has rewritten.

    Returns the sites that the records refer to.
    """
    sites: dict[Site, int] = {}
    expanded, place = Module(), None

    def record(kind: str, site: Site, first: str = "0", second: str = "0") -> list[Statement]:
        return ptx_syntax.read(_recording_code(kind, sites.setdefault(site, len(sites)), first, second))

    for statement in module:
        if isinstance(statement, Loc):
            place = statement.place
        elif isinstance(statement, Marker) and statement.text.rstrip() == "panic.exit":
            statement = Operation("exit")
        if isinstance(statement, Marker) and (marker := _MARKER.fullmatch(statement.text)):
            kind, first, second, text = marker.groups()
            expanded += record(kind, Site(text.replace("\\n", "\n"), place if kind == "begin" else None), first, second)
        elif not isinstance(statement, Operation) or statement.opcode not in ("trap", "exit"):
            expanded.append(statement)
        elif not _is_exit(expanded[-1]):
            trap = statement.opcode == "trap" and record("begin", Site("the kernel trapped", place))
            expanded += ptx_syntax.under_guard(statement.guard, [*trap, Operation("exit")]) if trap else [statement]
    module[:] = expanded
    if sites:
        declaration = Directive(f".visible .global .align 16 .b8 {PANIC_SYMBOL}[{PANIC_BYTES}]")
        module.insert(module.index(ptx_syntax.setting(module, "address_size")) + 1, declaration)
    return tuple(sites)


def _is_exit(statement: Statement) -> bool:
    """Returns whether every thread exits here, which makes the next instruction unreachable."""
    return isinstance(statement, Operation) and statement.opcode == "exit" and not statement.guard


def _recording_code(kind: str, site_index: int, first: str, second: str) -> str:
    """Returns the PTX for a `panic.begin` or a `panic.item` whose two values are the operands `first` and `second`."""
    return snippets.render(
        f"panic_{kind}.ptx",
        RECORD=PANIC_SYMBOL,
        SITE=site_index,
        CLAIM=site_index + 1,
        FIRST=first,
        SECOND=second,
        LAST=PANIC_MAX_ITEMS - 1,
        STRIDE=PANIC_ITEM_BYTES,
        HEADER=PANIC_HEADER_BYTES,
        TAIL=PANIC_HEADER_BYTES + 16,
    )
