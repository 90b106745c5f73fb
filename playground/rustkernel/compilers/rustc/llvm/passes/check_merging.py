"""Merges the checks of straight-line code into as few branches as their data allows.

In `x[i] + x[j] + x[k]` each check waits for the branch before it, and each load waits for its check. After this pass
one branch tests them all, and the loads are issued together. In `x[col[k]] + x[col[k + 1]]` there are two levels: a
test that both elements of `col` exist, then their loads, and then a test of both indices.

The tests are exact: they fail only if the thread would panic. The thread then runs a copy of the original code, which
makes the same stores and reaches the same panic.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, TypeGuard

from rustkernel.compilers.rustc.llvm.analysis.cfg import Condition, ControlFlow, remove_check
from rustkernel.compilers.rustc.llvm.analysis.regions import Region
from rustkernel.compilers.rustc.llvm.edits import addresses, cloning, element_tests, evaluation, narrowing
from rustkernel.compilers.rustc.llvm.edits.element_tests import Elements
from rustkernel.compilers.rustc.llvm.ir import Attributes, Block, Builder, Instruction, Module, Value

_MAX_LEVEL = 4
# Each merge copies its region, so a function of thousands of checks would take long to compile.
_MAX_MERGES = 40
_NEVER = 1 << 20
# A longer arm of an `if` is merged by itself, so that only the threads that take it pay for its tests.
_MAX_CHECKS_IN_ARM = 3
_PURE = {"add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor", "icmp", "select", "freeze", "getelementptr"}
_PURE |= {"trunc", "zext", "sext", "bitcast", "fcmp", "extractelement", "fadd", "fsub", "fmul", "sitofp", "uitofp"}
_PURE_INTRINSICS = ("smin", "smax", "umin", "umax", "abs", "usub.sat", "uadd.sat", "fptosi.sat", "fptoui.sat", "floor")
_PURE_CALLS = tuple(f"llvm.{name}." for name in _PURE_INTRINSICS)
# LLVM models these as writes only to keep them in place.
_HARMLESS = ("llvm.assume", "llvm.experimental.noalias.scope.decl")


def merge_checks(module: Module) -> None:
    for function in module.definitions:
        cfg = ControlFlow(function)
        starts = [block for block in cfg.order if len(cfg.successors[block]) == 2 and block not in cfg.panicking]
        merged = (start for start in starts if cfg.panicking and _Merger(module, cfg, start).run())
        if list(itertools.islice(merged, _MAX_MERGES)):
            module.run_passes("simplifycfg,early-cse", function)


def _is_load(value: Value) -> TypeGuard[Instruction]:
    return value.opcode == "load"


class _Test(NamedTuple):
    """What must hold if the thread reaches the arm that begins with `arm`."""

    level: int
    arm: Block
    claim: Condition | Elements


class _Merger:
    """A value's level is the number of merged tests that must pass before it can be computed."""

    def __init__(self, module: Module, cfg: ControlFlow, start: Block) -> None:
        self._module, self._cfg, self._start = module, cfg, start
        self._region = Region(cfg, start)
        self._levels: dict[Value, int] = {}
        """Of the region's instructions that have not moved yet. Any other value is already known."""
        self._own_tests: dict[Value, _Test] = {}
        """For a load that would move above an earlier check, the test that it is within its slice."""

    def run(self) -> bool:
        """Returns whether any checks were merged."""
        if len(self._region.checks) < 2:
            return False
        tests = self._plan()
        levels = sorted({test.level for test in tests.values()})
        if len(tests) <= len(levels) or self._region.common_dominator(tests) != self._start:
            return False
        for instruction in self._start.instructions:
            del self._levels[instruction]
        slow_start = self._copy(self._region.up_to(tests))
        claims, needed = list(tests.values()), set[Value]()
        for test in claims:
            claims += self._find_needed(self._inputs(test), needed)
        for level in range(levels[-1] + 1):
            for value in self._levels:
                if isinstance(value, Instruction) and value in needed and self._levels[value] == level:
                    self._move_up(value)
            if own := [test for test in claims if test.level == level]:
                self._branch_unless(self._emit(own), slow_start)
        for block in tests:
            remove_check(block, self._region.checks[block])
        return True

    def _plan(self) -> dict[Block, _Test]:
        region, tests = self._region, {}
        # The level by which all the checks so far have been tested, and whether memory may have changed.
        checked, has_written = 0, False
        for block in region.blocks:
            arm = region.arm[block]
            for instruction in block.instructions:
                if block == self._start:
                    # These stay where they are, but a test of what they load should not hold up other loads.
                    is_loaded = instruction.opcode == "load" or self._level_of(instruction.operands)
                    self._levels[instruction] = int(bool(is_loaded))
                    continue
                self._levels[instruction] = self._find_level(instruction, checked, has_written, arm == self._start)
                has_written |= instruction.may_write_memory and not instruction.callee_name.startswith(_HARMLESS)
            if check := region.checks.get(block):
                test = _Test(0, arm, element_tests.of_check(check) or check)
                level = self._level_of(self._inputs(test))
                is_short_arm = region.guard(arm) and region.count_checks(arm) <= _MAX_CHECKS_IN_ARM
                if level <= _MAX_LEVEL and (arm == self._start or is_short_arm):
                    tests[block] = test._replace(level=level)
            # A `switch` with a case that panics also guards what follows it.
            if self._cfg.check(block) or self._is_guarding_switch(block):
                checked = max(checked, tests[block].level + 1 if block in tests else _NEVER)
        # A run of stores after the last load is merged by itself, so that its indices are not held until then.
        rank = self._cfg.rank
        last_load = max((rank[one.block] for one in self._levels if _is_load(one)), default=0)
        late = [block for block in tests if rank[block] >= last_load > rank[self._start]]
        return {block: test for block, test in tests.items() if block not in late[1:]}

    def _is_guarding_switch(self, block: Block) -> bool:
        return block.terminator.opcode == "switch" and not self._cfg.panicking.isdisjoint(self._cfg.successors[block])

    def _find_level(self, instruction: Instruction, checked: int, has_written: bool, always_runs: bool) -> int:
        opcode, level = instruction.opcode, self._level_of(instruction.operands)
        if opcode in _PURE or instruction.callee_name.startswith(_PURE_CALLS):
            return level
        if opcode in narrowing.DIVISIONS and (instruction.operands[1].signed or 0) > 0:
            return level
        if opcode in narrowing.DIVISIONS and always_runs and not has_written:
            return max(level, checked)
        if opcode != "load" or not always_runs or has_written or instruction.may_write_memory:
            return _NEVER
        if addresses.stays_in_range(instruction):
            return level + 1
        if checked > level + 1 and (elements := element_tests.of_load(instruction, self._module)):
            self._own_tests[instruction] = _Test(level, self._start, elements)
            return level + 1
        return max(level + 1, checked)

    def _level_of(self, values: Iterable[Value]) -> int:
        return max((self._levels.get(value, 0) for value in values), default=0)

    def _inputs(self, test: _Test) -> list[Value]:
        claimed = [one.value for one in (test.claim.base.terms if isinstance(test.claim, Elements) else [test.claim])]
        return [*claimed, guard.value] if (guard := self._region.guard(test.arm)) else claimed

    def _find_needed(self, pending: list[Value], needed: set[Value]) -> list[_Test]:
        """Adds the instructions that some values depend on to `needed`, and returns the tests of the new loads."""
        tests = []
        while pending:
            if (value := pending.pop()) in self._levels and value not in needed:
                needed.add(value)
                pending += value.operands
                tests += [self._own_tests[value]] if value in self._own_tests else []
        return tests

    def _copy(self, blocks: list[Block]) -> Block:
        """Returns the start of a copy of the blocks and their panics. The copy never leaves them."""
        Builder.split_before(self._start.terminator)
        copies = cloning.clone(blocks).blocks
        nowhere = self._start.function.add_block()
        Builder.at_end(nowhere).unreachable()
        inside = set(copies.values())
        for block in blocks:
            branch = copies[block].terminator
            for position, target in enumerate(branch.successors):
                if target not in inside:
                    branch.set_successor(position, nowhere)
        return copies[self._start]

    def _move_up(self, instruction: Instruction) -> None:
        # Above its check, an operation may wrap after all.
        Builder.before(self._start.terminator).insert(instruction).flags = frozenset()
        if instruction.opcode == "call":
            for attributes in (Attributes(instruction.handle, 0, is_call=True), *instruction.argument_attributes):
                attributes.remove("noundef", "range")

    def _emit(self, tests: list[_Test]) -> Value:
        build = Builder.before(self._start.terminator)
        results = []
        for arm in dict.fromkeys(test.arm for test in tests):
            claims = [test.claim for test in tests if test.arm == arm]
            parts = [evaluation.truth(build, claim) for claim in claims if isinstance(claim, Condition)]
            parts.append(element_tests.test(build, (claim for claim in claims if isinstance(claim, Elements))))
            skips = [evaluation.truth(build, guard.negated())] if (guard := self._region.guard(arm)) else []
            results.append(evaluation.disjunction(build, [evaluation.conjunction(build, parts), *skips]))
        return evaluation.conjunction(build, results)

    def _branch_unless(self, passes: Value, slow_start: Block) -> None:
        branch = Builder.split_before(self._start.terminator).terminator
        Builder.before(branch).located_at(self._start.terminator).cond_br(passes, self._start, slow_start)
        branch.erase()
