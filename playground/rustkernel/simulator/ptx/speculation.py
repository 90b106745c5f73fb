"""Loads that a compiler has lifted out of an `if`: every thread makes them, and a select then drops the value.

Such a load is no part of the source in the threads that drop it, so the race check hears only of the others.
"""

from typing import NamedTuple

from rustkernel.ptx import Instruction
from rustkernel.simulator.ptx.flow import Block, Code

_EFFECTS = ("st", "ld", "atom", "red")


class Choice(NamedTuple):
    at: Instruction
    condition: str
    """The predicate under which the loaded value is kept."""


def choices(code: Code, block: Block) -> dict[Instruction, Choice]:
    """For each such load of a block, the instruction that decides."""
    if not any(one.op == "selp" or one.name in ("and.pred", "or.pred") for one in block.body):
        return {}
    steps = [(one, *code.effects(one)) for one in block.body]
    outliving = set[str]().union(*(following.live for following in block.successors))
    outliving |= code.effects(block.end)[0] if block.end else set()
    found = {}
    for position, (load, _, results) in enumerate(steps):
        if load.op == "ld" and not {"param", "volatile", "relaxed", "acquire"}.intersection(load.modifiers):
            tainted, deciders = set(results), []
            for one, read, written in steps[position + 1 :]:
                if tainted.isdisjoint(read):
                    tainted -= written
                elif condition := _condition(one, tainted):
                    deciders.append(Choice(one, condition))
                    tainted -= written
                elif one.op in _EFFECTS:
                    break
                else:
                    tainted |= written
            else:
                if len({one.condition for one in deciders}) == 1 and tainted.isdisjoint(outliving):
                    found[load] = deciders[0]
    return found


def _condition(one: Instruction, tainted: set[str]) -> str | None:
    sources = one.operands[1:]
    depends = [source.lstrip("!") in tainted for source in sources]
    if one.op == "selp" and depends in ([True, False, False], [False, True, False]):
        return "!" * depends[1] + sources[2]
    if one.name in ("and.pred", "or.pred") and depends.count(True) == 1:
        return "!" * (one.op == "or") + sources[depends.index(False)]
    return None
