"""Gives a short kernel that divides or clamps `usize`s a second copy, for launches whose sizes and indices fit 32 bits.

Splitting a thread's index into rows and columns can be most of such a kernel's work. In 64 bits each division has a
branch of its own around a call, and everything that is computed from it takes twice the instructions.
"""

import functools

from rustkernel.compilers.rustc.llvm.analysis.cfg import ControlFlow, can_be_copied
from rustkernel.compilers.rustc.llvm.analysis.polynomials import Interval, multiply, signed_range
from rustkernel.compilers.rustc.llvm.edits import cloning, narrowing
from rustkernel.compilers.rustc.llvm.ir import Builder, Function, Instruction, Module, Parameter, Value
from rustkernel.compilers.rustc.llvm.passes.loop_versioning import SLOW_COPY

# A sum of four values below this fits an `i32`.
_SMALL = 1 << 29
_MAX_INSTRUCTIONS = 2000
# With fewer minima and maxima than this, a kernel gains less than the test costs.
_MIN_EXTREMA = 4
_POSITIONS = tuple(f"llvm.nvvm.read.ptx.sreg.{name}." for name in ("tid", "ntid", "ctaid", "nctaid"))
_EARLY = ("add", "sub", "mul", "shl", "zext", "sext", "trunc", "freeze")


def narrow_indices(module: Module) -> None:
    for kernel in module.kernels:
        instructions = kernel.instructions
        if _is_worth_a_copy(instructions) and len(instructions) <= _MAX_INSTRUCTIONS:
            cfg = ControlFlow(kernel)
            # Beside a loop the divisions matter little.
            is_short = all(SLOW_COPY in loop.hints for loop in cfg.loops.values())
            if is_short and all(can_be_copied(one) and one.opcode != "alloca" for one in instructions):
                _Narrower(kernel, cfg).run()
                module.run_passes("early-cse,dce", kernel)


def _is_worth_a_copy(instructions: list[Instruction]) -> bool:
    wide = [one for one in instructions if one.opcode != "icmp" and narrowing.is_wide(one)]
    has_division = any(one.opcode != "call" and not one.operands[1].is_constant for one in wide)
    return has_division or sum(one.opcode == "call" for one in wide) >= _MIN_EXTREMA


class _Narrower:
    def __init__(self, kernel: Function, cfg: ControlFlow) -> None:
        self._kernel, self._cfg = kernel, cfg
        self._instructions = [one for block in cfg.order if block not in cfg.panicking for one in block.instructions]
        self._intervals: dict[Value, Interval] = {}
        self._assumptions: dict[Value, list[Value]] = {}
        """For each value, the values that must be small for it to be in its interval."""
        self._early = set[Value](kernel.parameters)
        """The values that can be computed before anything else."""
        for value in (*kernel.parameters, *self._instructions):
            self._analyse(value)

    def run(self) -> None:
        narrow = [one for one in self._instructions if narrowing.is_wide(one) and self._fits(one)]
        if not _is_worth_a_copy(narrow):
            return
        small = self._assumed_by([one for one in narrow if one.opcode != "icmp"])
        # A comparison is not worth computing a further product for.
        narrow = [
            one for one in narrow if all(each in small or each.opcode != "mul" for each in self._assumed_by([one]))
        ]
        small = self._assumed_by(narrow)
        entry = self._cfg.order[0]
        copies = cloning.clone(self._cfg.order)
        build = Builder.at_end(head := self._kernel.add_block()).located_at(narrow[0])
        head.move_before(entry)
        early = functools.partial(_compute_early, build, {})
        combined = functools.reduce(functools.partial(build.binary, "or"), map(early, small), build.integer(64, 0))
        build.cond_br(build.icmp("ult", combined, _SMALL), entry, copies.blocks[entry])
        for instruction in self._instructions:
            for position, operand in enumerate(instruction.operands) if instruction.opcode == "mul" else ():
                if operand in small:
                    narrowing.show_fit(instruction, position)
        for instruction in narrow:
            narrowing.narrow(instruction, lambda value: value not in small, self._is_natural(instruction))

    def _fits(self, instruction: Instruction) -> bool:
        lowest = narrowing.lowest_operand(instruction)
        return all(lowest <= low and high < 2**31 for low, high in map(self._interval, instruction.operands[:2]))

    def _is_natural(self, value: Value) -> bool:
        return self._intervals.get(value, (-1, 0))[0] >= 0

    def _interval(self, value: Value) -> Interval:
        if (number := value.signed) is not None:
            return number, number
        return self._intervals.get(value) or signed_range(value.type.width)

    def _assumed(self, value: Value) -> list[Value]:
        return self._assumptions.get(value, [])

    def _assumed_by(self, instructions: list[Instruction]) -> dict[Value, None]:
        return dict.fromkeys(value for one in instructions for each in one.operands for value in self._assumed(each))

    def _analyse(self, value: Value) -> None:
        operands = value.arguments if isinstance(value, Instruction) and value.opcode == "call" else value.operands
        is_register = isinstance(value, Instruction) and value.callee_name.startswith(_POSITIONS)
        if is_register or (value.opcode in _EARLY and all(one.is_constant or one in self._early for one in operands)):
            self._early.add(value)
        if value.type.width != 64:
            return
        is_size = isinstance(value, Parameter) or value.opcode in ("mul", "zext")
        is_size |= value.opcode == "sext" and any(user.opcode in ("udiv", "urem") for user in value.users)
        interval = self._from_operands(value, operands)
        if is_size and value in self._early and not (interval and 0 <= interval[0] <= interval[1] < _SMALL):
            self._intervals[value], self._assumptions[value] = (0, _SMALL - 1), [value]
        elif interval and signed_range(64)[0] <= interval[0] and interval[1] <= signed_range(64)[1]:
            self._intervals[value] = interval
            self._assumptions[value] = list(
                dict.fromkeys(one for operand in operands for one in self._assumed(operand))
            )

    def _from_operands(self, value: Value, operands: list[Value]) -> Interval | None:
        opcode = narrowing.operation(value)
        if opcode in ("zext", "sext"):
            source, width = operands[0], operands[0].type.width
            is_in_block = isinstance(source, Instruction) and source.callee_name.startswith(_POSITIONS[:2])
            return (0, 1024) if is_in_block else (0, 2**width - 1) if opcode == "zext" else signed_range(width)
        known = [self._interval(operand) for operand in operands if operand.type.width == 64]
        if opcode == "llvm.umin" and (limits := [high for low, high in known if low >= 0]):
            return 0, min(limits)
        if opcode in ("select", "llvm.smin", "llvm.smax", "llvm.umin", "llvm.umax"):
            return min(low for low, _ in known), max(high for _, high in known)
        if opcode == "freeze":
            return known[0]
        if len(known) != 2:
            return None
        (low, high), (other_low, other_high) = known
        if opcode == "sub" and low >= 0 and _is_remainder(value):
            return 0, high
        if opcode in ("add", "sub"):
            return (low + other_low, high + other_high) if opcode == "add" else (low - other_high, high - other_low)
        if opcode == "mul":
            return multiply(*known)
        if opcode == "shl" and 0 <= other_low == other_high < 32:
            return low << other_low, high << other_low
        if opcode in (*narrowing.DIVISIONS, "lshr", "and", "llvm.usub.sat") and min(low, other_low) >= 0:
            return 0, high
        return None


def _is_remainder(difference: Value) -> bool:
    """Beside `a / b`, LLVM computes `a % b` as `a - a / b * b`."""
    numerator, product = difference.operands
    if product.opcode != "mul":
        return False
    quotient, divisor = product.operands
    return quotient.opcode in ("udiv", "sdiv") and quotient.operands == [numerator, divisor]


def _compute_early(build: Builder, copies: dict[Value, Value], value: Value) -> Value:
    if not isinstance(value, Instruction) or value in copies:
        return copies.get(value, value)
    operands = [_compute_early(build, copies, operand) for operand in value.operands]
    copies[value] = copy = build.insert(value.clone())
    copy.flags = frozenset()
    for position, operand in enumerate(operands):
        copy.set_operand(position, operand)
    return copy
