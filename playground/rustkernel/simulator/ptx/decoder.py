"""Turns an instruction into a function that carries it out for a group of threads."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from rustkernel.errors import Unsupported
from rustkernel.isa import ptx
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.ptx import accesses, comparisons, conversions, floats, integers, operands, warps
from rustkernel.simulator.ptx.asynchronous import instructions, waits
from rustkernel.simulator.ptx.flow import CARRY, COLLECTIVE_OPS, MATRIX_OPS, Code
from rustkernel.simulator.ptx.forms import Form, Operation, dtype, unsigned
from rustkernel.simulator.ptx.groups import Group
from rustkernel.simulator.ptx.matrix import convergence, hazards, products
from rustkernel.simulator.ptx.operands import Action

_T = TypeVar("_T")


def action(instruction: Instruction, code: Code) -> Action:
    """Decodes an instruction that is neither a jump nor a collective."""
    op = instruction.op
    if op in ("tcgen05", "clusterlaunchcontrol"):
        raise products.needs_blackwell(instruction)
    carries = op in ("addc", "subc", "madc") or "cc" in instruction.modifiers
    builder = _with_carry if carries else convergence.decode if op in MATRIX_OPS else _ACTIONS.get(op, _compute)
    return _checked(_decode(instructions.decoder_of(instruction) or builder, instruction, code), instruction, code)


def collective(instruction: Instruction, code: Code) -> warps.Collective:
    """Decodes a barrier or a warp collective."""
    decoded = _decode(warps.TABLE[instruction.op], instruction, code)
    return dataclasses.replace(decoded, read=_checked(decoded.read, instruction, code)) if decoded.read else decoded


def wait(instruction: Instruction, code: Code) -> waits.Wait | None:
    """Decodes a collective that queues at a gate, such as a named barrier. Returns None for any other."""
    return _decode(waits.decode, instruction, code) if waits.is_wait(instruction, code) else None


def decode_all(code: Code) -> None:
    """Decodes a whole function, so as to raise `Unsupported` even for an instruction that no thread would reach."""
    for block in code.blocks:
        for instruction in block.body:
            action(instruction, code)
        if block.end and block.end.op in COLLECTIVE_OPS:
            wait(block.end, code) or collective(block.end, code)
        elif block.end and block.end.op in MATRIX_OPS:
            action(block.end, code)


def operation(form: Form) -> Operation:
    """Returns what an instruction computes, for one that touches only registers."""
    by_type = floats.TABLE if form.is_float else integers.TABLE
    builder = comparisons.TABLE.get(form.op) or conversions.TABLE.get(form.op) or by_type.get(form.op)
    form.require(builder is not None and bool(form.type))
    assert builder is not None
    return builder(form)


def _decode(builder: Callable[[Form, Code], _T], instruction: Instruction, code: Code) -> _T:
    form = Form(instruction)
    try:
        built = builder(form, code)
    except (ValueError, IndexError):
        raise Unsupported(f"the simulator has no `{instruction.name}` with these operands") from None
    form.require(not form.rest)
    return built


def _checked(function: Callable[[Group], _T], instruction: Instruction, code: Code) -> Callable[[Group], _T]:
    """Makes an instruction that shares registers with a `wgmma` check them first."""
    if not (check := hazards.check_of(instruction, code)):
        return function

    def checked(group: Group) -> _T:
        check(group)
        return function(group)

    return checked


def _compute(form: Form, code: Code) -> Action:
    (target, *sources), computation = form.instruction.operands or ("",), operation(form)
    function, write = computation.function, operands.writer(code, target, computation.result)
    reads = [operands.reader(code, source, kind) for source, kind in zip(sources, computation.sources, strict=True)]
    if len(reads) == 2:
        first, second = reads
        return lambda group: write(group, function(first(group), second(group)))
    return lambda group: write(group, function(*[read(group) for read in reads]))


def _move(form: Form, code: Code) -> Action:
    """Decodes `mov`, which also packs several registers into one and unpacks them."""
    targets, sources = map(ptx.members, form.instruction.operands)
    width = ptx.bits(form.type) // max(len(targets), len(sources))
    packs, unpacks = len(sources) > 1, len(targets) > 1
    writes = [operands.writer(code, target, f"b{width}" if unpacks else form.type) for target in targets]
    reads = [operands.reader(code, source, f"b{width}" if packs else form.type) for source in sources]
    whole, part = dtype(f"b{ptx.bits(form.type)}"), dtype(f"b{width}")

    def pack(group: Group) -> None:
        moved = (read(group).astype(whole) << width * number for number, read in enumerate(reads))
        writes[0](group, functools.reduce(np.bitwise_or, moved))

    def unpack(group: Group) -> None:
        value = unsigned(reads[0](group))
        for number, write in enumerate(writes):
            write(group, (value >> width * number).astype(part))

    return pack if packs else unpack if unpacks else lambda group: writes[0](group, reads[0](group))


def _with_carry(form: Form, code: Code) -> Action:
    """Decodes the instructions of extended-precision arithmetic. A subtraction's carry flag is its borrow."""
    sets_carry, uses_carry, (target, *sources) = form.take("cc"), form.op.endswith("c"), form.instruction.operands
    form.require(not form.is_float and form.op[:3] in ("add", "sub", "mad"))
    multiply = None if form.op[:3] != "mad" else np.multiply if form.need("lo", "hi") == "lo" else integers.high_product
    write, reads = (
        operands.writer(code, target, form.type),
        [operands.reader(code, source, form.type) for source in sources],
    )

    def carry(group: Group) -> None:
        values = [read(group) for read in reads]
        a, b = unsigned(multiply(*values[:2]) if multiply else values[0]), unsigned(values[-1])
        flag = (group.registers[CARRY] if uses_carry else np.zeros(1, bool)).astype(a.dtype)
        partial = a - b if form.op[:3] == "sub" else a + b
        total = partial - flag if form.op[:3] == "sub" else partial + flag
        write(group, total)
        if sets_carry:
            group.registers[CARRY] = (
                (a < b) | (partial < flag) if form.op[:3] == "sub" else (partial < a) | (total < partial)
            )

    return carry


_ACTIONS: dict[str, Callable[[Form, Code], Action]] = {"mov": _move, "activemask": warps.active_mask, **accesses.TABLE}
