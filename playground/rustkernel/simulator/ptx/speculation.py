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
    found, steps = {}, [(one, *code.effects(one)) for one in block.body]
    for position, (load, _, results) in enumerate(steps):
        is_plain = load.op == "ld" and not {"param", "volatile", "relaxed", "acquire"}.intersection(load.modifiers)
        if is_plain and (choice := _choice(code, block, steps[position + 1 :], results)):
            found[load] = choice
    return found


def is_sure_use(code: Code, meeting: Block) -> bool:
    """Whether every lane uses a shuffle's result, with no select or branch in between."""
    assert meeting.end
    results, following = code.effects(meeting.end)[1], meeting.successors[0]
    steps = [(one, *code.effects(one)) for one in following.body]
    return any(results & read for _, read, _ in steps) and not _choice(code, following, steps, results)


def _choice(
    code: Code, block: Block, steps: list[tuple[Instruction, set[str], set[str]]], results: set[str]
) -> Choice | None:
    """The select that these results, and all that the steps make of them, must pass to have any effect."""
    tainted, deciders = set(results), []
    for one, read, written in steps:
        if tainted.isdisjoint(read):
            tainted -= written
        elif condition := _condition(one, tainted):
            deciders.append(Choice(one, condition))
            tainted -= written
        elif one.op in _EFFECTS:
            return None
        else:
            tainted |= written
    outliving = [*(following.live for following in block.successors), code.effects(block.end)[0] if block.end else ()]
    is_dropped = len({one.condition for one in deciders}) == 1 and all(map(tainted.isdisjoint, outliving))
    return deciders[0] if is_dropped else None


def _condition(one: Instruction, tainted: set[str]) -> str | None:
    sources = one.operands[1:]
    depends = [source.lstrip("!") in tainted for source in sources]
    if one.op == "selp" and depends in ([True, False, False], [False, True, False]):
        return "!" * depends[1] + sources[2]
    if one.name in ("and.pred", "or.pred") and depends.count(True) == 1:
        return "!" * (one.op == "or") + sources[depends.index(False)]
    return None
