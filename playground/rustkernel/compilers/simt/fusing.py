"""Keeps ptxas from fusing a multiplication and an addition, for `fma=False`."""

import re

from rustkernel.isa.ptx_syntax import Module, Operation

_UNROUNDED = re.compile(r"(add|sub|mul)((?:\.ftz|\.sat)*\.b?f(?:16|32|64)(?:x2)?)")


def forbid(module: Module) -> None:
    """Gives each operation that has no rounding mode the default one. ptxas fuses only those that name none.

    This reaches inline assembly too, as nvcc's `--fmad=false` does.
    """
    for statement in module:
        if isinstance(statement, Operation) and (unrounded := _UNROUNDED.fullmatch(statement.opcode)):
            statement.opcode = f"{unrounded[1]}.rn{unrounded[2]}"
