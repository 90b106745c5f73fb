"""Checks that no instruction uses a register while a `wgmma` does, and that a `wgmma.fence` separates the two.

A compiler copies accumulators freely, even in flight, and `ptxas` removes the copies. So a `mov` is no use of a
register: it passes the register's stamps on to the copy. Accumulators that it keeps on the stack are not followed:
`ptxas` then waits for each `wgmma` at once.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from rustkernel.errors import DataRace, RaceAccess
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.addresses import WINDOWS, is_in_window
from rustkernel.simulator.ptx import operands
from rustkernel.simulator.ptx.flow import Code
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.matrix.pipeline import ACCESS, OPERAND, RESULT
from rustkernel.simulator.ptx.operands import Action
from rustkernel.simulator.regions import Array

_FENCE_HINT = (
    "Call `wgmma_fence()` before the first wgmma, and again after anything else has used its accumulators or has "
    "written its fragment of A."
)


def check_of(instruction: Instruction, code: Code) -> Action | None:
    """Returns the check to run before an instruction, or None if it has no register in common with a `wgmma`."""
    if not code.wgmma_registers or instruction.op == "wgmma":
        return None
    reads, writes = (sorted(names & code.wgmma_registers) for names in code.effects(instruction))
    if not reads and not writes:
        return None
    if instruction.op == "mov":
        return (lambda group: _copy(group, reads, writes)) if writes else None
    # A compiler may sink arithmetic, or a load of read-only data, into the branch that needs its result. That may take
    # it past the fence that follows it in the source.
    is_pinned = instruction.op == "ldmatrix" or "shared" in instruction.name
    may_have_sunk = not is_pinned and instruction not in code.after_wgmma_fence
    is_spill = _spill_test(instruction, code)

    def check(group: Group) -> None:
        if is_spill(group):
            _copy(group, (), writes)
            return
        pipeline, warps = group.batch.wgmmas, group.warps
        stamps: Array = pipeline.stamp(group.place(instruction))
        if may_have_sunk:
            stamps = np.where(pipeline.waited[warps] > pipeline.fenced[warps], stamps, 0)
        for name in reads:
            register = pipeline.registers[code, name]
            _require_complete(group, instruction, register[RESULT, warps], RESULT)
            register[ACCESS, warps] = np.where(register[RESULT, warps], stamps, register[ACCESS, warps])
        for name in writes:
            register = pipeline.registers[code, name]
            _require_complete(group, instruction, register[OPERAND, warps], OPERAND)
            register[:, warps] = 0
            register[ACCESS, warps] = stamps

    return check


def issue(group: Group, instruction: Instruction, accumulators: Sequence[str], a_registers: Sequence[str]) -> None:
    """Checks the registers of a `wgmma`, and marks them as in flight."""
    pipeline, code, warps = group.batch.wgmmas, group.frame.code, group.warps
    if not (fenced := pipeline.fenced[warps]).all():
        message, lane = "no `wgmma.fence` comes before this wgmma", _lane(group, int(fenced.argmin()))
        access = _access(group, "started", instruction, lane)
        group.batch.monitor.findings.report(DataRace(message, access, hint=_FENCE_HINT))
    stamp = pipeline.stamp(group.place(instruction))
    for role, names in ((OPERAND, a_registers), (RESULT, accumulators)):
        registers = [pipeline.registers[code, name] for name in names if name in code.widths]
        if not registers:
            continue
        latest = np.max(registers, 0)[:, warps]
        if role == OPERAND:
            _require_complete(group, instruction, latest[RESULT], RESULT)
        if (is_unfenced := latest[ACCESS] > fenced).any():
            noun = "accumulator" if role == RESULT else "fragment of A"
            message = f"no `wgmma.fence` separates this wgmma from an earlier use of its {noun}"
            _report(group, instruction, latest[ACCESS], is_unfenced, message, ("used", "taken by a wgmma"), _FENCE_HINT)
        for register in registers:
            register[role, warps] = stamp


def _spill_test(instruction: Instruction, code: Code) -> Callable[[Group], bool]:
    """Returns a test of whether an instruction only moves registers to or from the thread's own stack."""
    spaces = {modifier.split("::")[0] for modifier in instruction.modifiers} & WINDOWS.keys()
    if instruction.op not in ("ld", "st") or spaces:
        return lambda group: bool(spaces & {"local", "param"})
    read_base, offset = operands.address(code, instruction.operands[instruction.op == "ld"], None)
    return lambda group: bool(is_in_window(read_base(group) + np.uint64(offset % 2**64), "local").all())


def _copy(group: Group, sources: Sequence[str], targets: Sequence[str]) -> None:
    registers, code, warps = group.batch.wgmmas.registers, group.frame.code, group.warps
    stamps = np.zeros((3, len(warps)), np.int64)
    for name in sources:
        stamps = np.maximum(stamps, registers[code, name][:, warps])
    stamps[OPERAND] = 0
    for name in targets:
        registers[code, name][:, warps] = stamps


def _require_complete(group: Group, instruction: Instruction, stamps: Array, role: int) -> None:
    pipeline = group.batch.wgmmas
    if not (is_in_flight := stamps > pipeline.completed[group.warps]).any():
        return
    first = int(is_in_flight.argmax())
    if pipeline.is_committed(int(stamps[first]), int(group.warps[first])):
        hint = "Call `wgmma_wait_group::<N>()` first, with N at most the number of groups committed after that wgmma's."
    else:
        hint = (
            "Call `wgmma_commit_group()` and then `wgmma_wait_group::<0>()` first. A wait covers only committed wgmmas."
        )
    if role == RESULT:
        message, verbs = "an accumulator is read while a wgmma is still computing it", ("written by a wgmma", "read")
    else:
        message, verbs = (
            "a fragment of A is overwritten while a wgmma is still reading it",
            ("read by a wgmma", "written"),
        )
    _report(group, instruction, stamps, is_in_flight, message, verbs, hint)


def _report(
    group: Group, instruction: Instruction, stamps: Array, is_bad: Array, message: str, verbs: Sequence[str], hint: str
) -> None:
    """Reports a race between the events of `stamps` and an instruction, in the first warp that `is_bad` marks."""
    first = int(is_bad.argmax())
    second = _access(group, verbs[1], instruction, _lane(group, first))
    earlier = dataclasses.replace(second, verb=verbs[0], place=group.batch.wgmmas.place(int(stamps[first])))
    group.batch.monitor.findings.report(DataRace(message, earlier, second, hint=hint))


def _lane(group: Group, warp: int) -> int:
    """Returns the group's first lane in one of its warps, which are counted from 0."""
    block, warp_in_block = divmod(int(group.warps[warp]), group.batch.warps_per_block)
    lanes = group.lanes.reshape(-1)
    return int(lanes[np.searchsorted(lanes, block * group.batch.threads_per_block + 32 * warp_in_block)])


def _access(group: Group, verb: str, instruction: Instruction, lane: int) -> RaceAccess:
    return RaceAccess("registers", 0, verb, group.place(instruction), *group.batch.monitor.coordinates(lane))
