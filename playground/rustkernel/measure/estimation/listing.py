"""Works out how often each machine instruction of a SIMT kernel runs, from how often its PTX ran on the simulator."""

import collections
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rustkernel.isa import ptx, ptx_syntax, sass
from rustkernel.measure.estimation.profile import Profile

_EXACT_OPS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("global", "shared"), ("ld", "st", "atom", "red", "ldmatrix", "cp")
)
_EXACT_OPS |= dict.fromkeys(("f32", "f64"), ("fma", "add", "sub", "mul"))
_EXACT_OPS |= {"barrier": ("bar", "barrier"), "shuffle": ("shfl",)}
_LIKELY_OPS = ("mul", "mad", "shr", "xor")
_PTX_UNITS = {"bar": "barrier", "barrier": "barrier", "shfl": "shuffle", "redux": "shuffle", "bra": "branch"}
_PTX_UNITS |= dict.fromkeys(("ex2", "lg2", "sin", "cos", "rcp", "rsqrt", "sqrt", "tanh", "div", "rem"), "special")
_PTX_UNITS |= dict.fromkeys(("ldmatrix", "stmatrix"), "shared")
_FREE_PTX_OPS = ("mov", "cvta", "ret")
_INSTRUCTIONS_PER_DIVISION = 8


class Count(NamedTuple):
    """How often a basic block of PTX runs in an average block of threads."""

    total: float
    """The runs of all its warps."""
    longest: float
    """The runs of the warp that has the most."""
    trips: float
    """The runs for each entry into its loop, which is 1 outside a loop."""


class Run(NamedTuple):
    """A basic block of machine code. Each instruction comes with the PTX instruction that it was made from."""

    instructions: Sequence[tuple[sass.Instruction, Any]]
    total: float
    longest: float


def of_cubin(profile: Profile, image: bytes) -> list[Run]:
    """Lists the basic blocks that run, in the order of their addresses."""
    by_line, blocks = _ptx_by_line(profile), sass.basic_blocks(image, profile.launch.signature.symbol)
    starts = list(itertools.accumulate(map(len, blocks), initial=0))
    homes = [_home(block, by_line) for block in blocks]
    shares = _unrolled_shares(blocks, starts, homes, by_line)
    counts = [
        (share * home.total, share * home.longest) if home else (0.0, 0.0)
        for share, home in zip(shares, homes, strict=True)
    ]
    sourced = [[(each, by_line.get(each.ptx_line, (None,))[0]) for each in block] for block in blocks]
    # ptxas's own subroutines have no lines. Those for floats are for rare values, and the others do 64-bit division.
    calls: dict[int, list[tuple[float, float]]] = collections.defaultdict(list)
    for position, block in enumerate(sourced):
        last, source = block[-1]
        if last.name == "CALL" and last.target in starts and not (source and source.op == "call"):
            if not source or source.modifiers[-1][0] == "f":
                counts[position] = 0, 0
            calls[starts.index(last.target)].append(counts[position])
    for start, callers in calls.items():
        end = next((at for at in range(start, len(blocks)) if blocks[at][-1].name == "RET"), len(blocks) - 1) + 1
        counts[start:end] = [(sum(each[0] for each in callers), sum(each[1] for each in callers))] * (end - start)
    return [Run(block, *count) for block, count in zip(sourced, counts, strict=True) if count[0]]


def of_ptx(profile: Profile) -> list[Run]:
    """Stands in for machine code where no ptxas may run. A basic block's loads are all waited for at its end."""
    runs = []
    for instructions, counts in profile.runs:
        listed: list[tuple[sass.Instruction, Any]] = []
        for each in instructions:
            if each.op in _FREE_PTX_OPS or "param" in each.modifiers:
                continue
            unit = _unit_of_ptx(each)
            sets = 0 if each.op in ("ld", "atom", "ldmatrix", "shfl") else None
            listed.append((sass.Instruction("", unit, 2, sets, 0), each))
            if each.op in ("div", "rem", "sqrt"):
                listed += [(sass.Instruction("", "f32", 2, None, 0), each)] * _INSTRUCTIONS_PER_DIVISION
        if listed:
            listed[-1] = listed[-1][0]._replace(waits=1), listed[-1][1]
            runs.append(Run(listed, counts.sum(1).mean(), counts.max(1).mean()))
    return runs


def _unit_of_ptx(instruction: ptx.Instruction) -> str:
    op, modifiers = instruction.op, " ".join(instruction.modifiers)
    if op in ("ld", "st", "atom", "red"):
        return next((space for space in ("shared", "local") if space in modifiers), "global")
    if op in ("add", "sub", "mul", "mad", "fma"):
        return next((kind for kind in ("f64", "f32", "f16") if kind in modifiers), "other")
    return _PTX_UNITS.get(op, "other")


def _ptx_by_line(profile: Profile) -> dict[int, tuple[Any, Count]]:
    """Returns each PTX instruction that ran, with its count, by its line in the text."""
    by_line: dict[int, tuple[Any, Count]] = {}
    lines: dict[str, list[int]] = {}
    longest: list[float] = []
    for instructions, counts in profile.runs:
        longest.append(counts.max(1).mean())
        # Blocks are listed as they first ran, so the last one that ran much less often is outside this one's loop.
        entries = next((earlier for earlier in reversed(longest) if 2 * earlier <= longest[-1]), longest[-1])
        count = Count(counts.sum(1).mean(), longest[-1], max(longest[-1] / max(entries, 1), 1))
        for instruction in instructions:
            if instruction.origin and count.total:
                function, position = instruction.origin
                if function not in lines:
                    lines[function] = ptx_syntax.operation_lines(profile.launch.artifact.ptx, function)
                # The simulator branches around a guarded instruction, and a GPU issues it as often as that branch runs.
                _, earlier = by_line.get(lines[function][position], (None, count))
                by_line[lines[function][position]] = instruction, earlier
    return by_line


def _home(block: Sequence[sass.Instruction], by_line: Mapping[int, tuple[Any, Count]]) -> Count | None:
    """Finds the block of PTX that runs as often as a block of machine code. Returns None if it does not run.

    ptxas moves some instructions out of loops and branches, so this is a vote.
    """
    counts = [by_line[each.ptx_line][1] for each in block if each.ptx_line in by_line]
    if 2 * len(counts) <= len(block):
        return None
    usual = statistics.mode(sorted(counts, reverse=True))
    # Short branches become predicated instructions, which are issued as often as the code around them.
    return max(count for count in counts if count.total < 2 * usual.total)


def _unrolled_shares(
    blocks: Sequence[Sequence[sass.Instruction]],
    starts: Sequence[int],
    homes: Sequence[Count | None],
    by_line: Mapping[int, tuple[Any, Count]],
) -> list[float]:
    """Returns each block's runs for one run of its PTX. It is less than 1 where ptxas has unrolled a loop."""
    marks = [_marks(block, home, by_line) for block, home in zip(blocks, homes, strict=True)]
    holders: dict[object, dict[int, int]] = collections.defaultdict(dict)
    for position, own in enumerate(marks):
        for mark, copies in own.items():
            holders[mark][position] = copies
    shares: list[float] = []
    for position, (own, home) in enumerate(zip(marks, homes, strict=True)):
        if home and own:
            shares.append(statistics.median_low(_share(holders[mark], position, home.trips) for mark in own))
        elif home and home.trips > 1 and position and homes[position - 1] == home:
            # Such a block goes with the one before it, unless that one closes a loop.
            is_after_loop = (blocks[position - 1][-1].target or starts[position]) < starts[position]
            shares.append(1 / home.trips if is_after_loop else shares[-1])
        else:
            shares.append(1)
    return shares


def _marks(
    block: Sequence[sass.Instruction], home: Count | None, by_line: Mapping[int, tuple[Any, Count]]
) -> collections.Counter[object]:
    """Counts a loop's copies of the PTX instructions that ptxas turns into exactly one instruction each."""
    if not home:
        return collections.Counter()
    own = [(each, by_line[each.ptx_line][0]) for each in block if by_line.get(each.ptx_line, (0, 0))[1] == home]
    # A spill has the line of any instruction near it, so an access to the stack counts only if the PTX has it too.
    exact = [
        each
        for each, source in own
        if source.op in _EXACT_OPS.get(each.unit, ()) or (each.unit == "local" and "local" in source.modifiers)
    ]
    narrow = [(each, source) for each, source in own if each.name == "IMAD.WIDE" or "64" not in source.name]
    likely = (each for each, source in narrow if home.trips > 1 and each.name and source.op in _LIKELY_OPS)
    return collections.Counter((each.ptx_line, each.name) for each in exact or likely)


def _share(copies: Mapping[int, int], position: int, trips: float) -> float:
    """Divides a loop's iterations among the blocks that hold copies of one instruction. Returns one block's share."""
    left, sizes = trips, sorted(set(copies.values()), reverse=True)
    # The most unrolled block takes all the iterations that it can, as in the code that ptxas writes.
    for size in sizes[: sizes.index(copies[position])]:
        left %= size
    runs = left / copies[position] if copies[position] == sizes[-1] else left // copies[position]
    return runs / trips / list(copies.values()).count(copies[position])
