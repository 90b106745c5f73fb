"""Which of a kernel's pointers it writes through, whatever their Rust types say."""

import collections

from rustkernel import ptx

# Instructions whose result points into the same array as one of their sources.
_KEEPING = {"mov", "cvta", "add", "mad", "selp", "and", "or", "sub"}


def written(program: ptx.Program, entry: str) -> set[int]:
    """The positions of the PTX parameters that reach the address of a store or an atomic."""
    function, *callees = program.reachable(entry)
    positions = {parameter.name: position for position, parameter in enumerate(function.parameters)}
    # A pointer is not followed into a call. It counts as written there if any callee has an atomic of the user's.
    atomics = (one for callee in callees for one in callee.body if one.op in ("atom", "red"))
    calls_write = any("__rustkernel" not in "".join(one.operands) for one in atomics)
    origins: dict[str, set[int]] = collections.defaultdict(set)
    found: set[int] = set()
    # The difference of two pointers is no pointer, and on the first round not all pointers are known yet.
    for with_differences in (False, True):
        count = -1
        while count != (count := sum(map(len, origins.values()))):
            for instruction in function.body:
                names = [ptx.names(operand) for operand in instruction.operands]
                sources = [name for operand in names[1:] for name in operand]
                if instruction.op == "ld" and sources[:1] and sources[0] in positions:
                    origins[names[0][0]].add(positions[sources[0]])
                elif instruction.op in _KEEPING and names[0]:
                    if instruction.op == "sub" and (not with_differences or any(origins[name] for name in names[2])):
                        continue
                    kept = names[3] if instruction.op == "mad" else sources
                    origins[names[0][0]].update(*[origins[name] for name in kept])
    for instruction in function.body:
        if instruction.op in ("st", "atom", "red"):
            is_argument = "param" in instruction.modifiers
            for operand in instruction.operands:
                if operand.startswith("[") or (is_argument and calls_write):
                    found.update(*(origins[name] for name in ptx.names(operand)))
    return found
