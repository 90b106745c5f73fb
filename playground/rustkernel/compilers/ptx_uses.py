"""Which of a kernel's pointers it reads and writes through, whatever their Rust types say."""

import collections
from typing import NamedTuple

from rustkernel import ptx

# Instructions whose result points into the same array as one of their sources.
_KEEPING = {"mov", "cvta", "add", "mad", "selp", "and", "or", "sub"}


class Uses(NamedTuple):
    """Positions of PTX parameters."""

    written: set[int]
    read: set[int]
    """With all that are used in a way that cannot be followed."""
    atomic: set[int]


def find(program: ptx.Program, entry: str) -> Uses:
    function, *callees = program.reachable(entry)
    positions = {parameter.name: position for position, parameter in enumerate(function.parameters)}
    # A pointer is not followed into a call. It counts as written there if any callee has an atomic of the user's.
    atomics = (one for callee in callees for one in callee.body if one.op in ("atom", "red"))
    calls_write = any("__rustkernel" not in "".join(one.operands) for one in atomics)
    origins: dict[str, set[int]] = collections.defaultdict(set)
    named = (
        (one, [ptx.names(operand) for operand in one.operands]) for one in function.body if one.op in (*_KEEPING, "ld")
    )
    flows = [(one, names, [name for operand in names[1:] for name in operand]) for one, names in named]
    # The difference of two pointers is no pointer, and on the first round not all pointers are known yet.
    for with_differences in (False, True):
        count = -1
        while count != (count := sum(map(len, origins.values()))):
            for instruction, names, sources in flows:
                if instruction.op == "ld" and sources[:1] and sources[0] in positions:
                    origins[names[0][0]].add(positions[sources[0]])
                elif instruction.op in _KEEPING and names[0]:
                    if instruction.op == "sub" and (not with_differences or any(origins[name] for name in names[2])):
                        continue
                    kept = names[3] if instruction.op == "mad" else sources
                    origins[names[0][0]].update(*[origins[name] for name in kept])
    found = Uses(set(), set(), set())
    for instruction in function.body:
        op, is_argument = instruction.op, "param" in instruction.modifiers
        for position, operand in enumerate(instruction.operands):
            reached = set[int]().union(*(origins[name] for name in ptx.names(operand)))
            is_address = operand.startswith("[")
            if op in ("st", "atom", "red") and (is_address or (is_argument and calls_write)):
                found.written.update(reached)
                found.atomic.update(reached if op != "st" or not is_address else ())
            is_followed = op in (*_KEEPING, "setp") or (op == "st" and is_address) or not (position or is_address)
            found.read.update(() if is_followed else reached)
    return found
