"""Moves a module's static shared memory into dynamic shared memory, for drivers that allow only 48 KB of the former."""

import collections
from typing import NamedTuple

from rustkernel.isa import ptx, ptx_syntax
from rustkernel.isa.ptx_syntax import Directive, Operation, Statement
from rustkernel.model import architectures

_POOL = "__rustkernel_shared_pool"
_DYNAMIC_SIZE = "%dynamic_smem_size"


class Pooled(NamedTuple):
    ptx: str
    extra_bytes: dict[str, int]
    """What a launch must add to its own dynamic shared memory, by the kernel's symbol."""


def pool(text: str) -> Pooled:
    """Gives each array of the kernels that are over the limit a place in one dynamic array.

    The kernels' own dynamic shared memory then starts after those arrays.
    """
    program = ptx.parse(text)
    kernels = [name for name, function in program.functions.items() if function.is_entry]
    large = [name for name in kernels if program.shared_bytes(name) > architectures.DEFAULT_SHARED_BYTES]
    if not large:
        return Pooled(text, {})
    module = ptx_syntax.read(text)
    movable = _declared_once(module)
    used = {name: {array for array in program.used(name) if array.name in movable} for name in kernels}

    # Arrays may overlap unless some kernel uses both. The most aligned go first, which leaves the fewest gaps.
    offsets: dict[ptx.Variable, int] = {}
    ends = dict.fromkeys(used, 0)
    arrays = {array for name in large for array in used[name] if not array.external}
    for array in sorted(arrays, key=lambda array: (-array.align, -array.size, array.name)):
        users = [name for name in used if array in used[name]]
        offsets[array] = architectures.round_up(max(ends[name] for name in users), array.align)
        ends |= dict.fromkeys(users, offsets[array] + array.size)

    dynamic = {array for name in kernels for array in used[name] if array.external}
    users = [name for name in used if used[name] & dynamic or _reads_dynamic_size(program, name)]
    start = max((ends[name] for name in users), default=0)
    start = architectures.round_up(start, max((array.align for array in dynamic), default=1))
    offsets |= dict.fromkeys(dynamic, start)
    ends |= dict.fromkeys(users, start)
    return Pooled(_rewrite(module, offsets, start), ends)


def _rewrite(module: ptx_syntax.Module, offsets: dict[ptx.Variable, int], dynamic_start: int) -> str:
    places = {array.name: f"{_POOL}+{offset}" for array, offset in offsets.items()}
    alignment = max((array.align for array in offsets), default=1)
    declaration = Directive(f".extern .shared .align {alignment} .b8 {_POOL}[]")
    last_setting = ptx_syntax.setting(module, "address_size")
    replacements: dict[Statement, list[Statement]] = {last_setting: [last_setting, declaration]}
    for statement in module:
        if isinstance(statement, Directive) and places.keys() & ptx.names(statement.text):
            replacements[statement] = []
        elif isinstance(statement, Operation):
            statement.operands = ptx.rename(statement.operands, places)
            if _DYNAMIC_SIZE in statement.operands:
                size = statement.operands.partition(",")[0]
                own_size = Operation("sub.u32", f"{size}, {size}, {dynamic_start}", statement.guard)
                replacements[statement] = [statement, own_size]
    ptx_syntax.replace(module, replacements)
    return ptx_syntax.write(module)


def _declared_once(module: ptx_syntax.Module) -> set[str]:
    """Inline assembly may give one name to several arrays, which must then stay where they are."""
    declarations = (one.text for one in module if isinstance(one, Directive) and ".shared" in one.text)
    counts = collections.Counter(name for text in declarations for name in ptx.names(text))
    return {name for name, count in counts.items() if count == 1}


def _reads_dynamic_size(program: ptx.Program, entry: str) -> bool:
    return any(_DYNAMIC_SIZE in function.mentions for function in program.reachable(entry))
