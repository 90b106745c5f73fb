"""Runs a PTX kernel, a batch of blocks at a time, and decides which threads go next."""

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rustkernel.errors import TIMEOUT_HINT, ArgumentError, KernelFault, KernelTimeout, MemoryFault, Unsupported
from rustkernel.isa import ptx
from rustkernel.isa.ptx import Instruction
from rustkernel.simulator.addresses import PAGE
from rustkernel.simulator.events import BasicBlockEvent, BranchEvent, InstructionEvent
from rustkernel.simulator.memory import BadAccess
from rustkernel.simulator.monitor import Halt, Pauses
from rustkernel.simulator.ptx import decoder, operands, propagation
from rustkernel.simulator.ptx.asynchronous import deadlocks
from rustkernel.simulator.ptx.asynchronous.mbarriers import Mbarriers
from rustkernel.simulator.ptx.asynchronous.transfers import Transfers
from rustkernel.simulator.ptx.asynchronous.waits import Wait, Waits
from rustkernel.simulator.ptx.batch import Batch, Frame, KernelLaunch
from rustkernel.simulator.ptx.collectives import Collectives
from rustkernel.simulator.ptx.conditionals import Conditionals
from rustkernel.simulator.ptx.flow import COLLECTIVE_OPS, CONDITION, MATRIX_OPS, BasicBlock, Code
from rustkernel.simulator.ptx.forms import dtype
from rustkernel.simulator.ptx.groups import Group, ProgramCounter, Registers, merge
from rustkernel.simulator.ptx.image import pointer
from rustkernel.simulator.ptx.matrix.convergence import Convergence
from rustkernel.simulator.ptx.operands import Action, Reader
from rustkernel.simulator.ptx.stalls import Stalls
from rustkernel.simulator.ptx.warps import Collective
from rustkernel.simulator.regions import Array
from rustkernel.simulator.sampling import Workload
from rustkernel.simulator.watchdog import Overdue

# Enough lanes to hide Python's cost for each instruction, and few enough that the live registers stay in cache.
BATCH_LANES = 1 << 15
# As many threads as a large GPU holds at once, for kernels whose blocks may wait for each other.
RESIDENT_LANES = 132 * 2048
BATCH_BYTES = 64 << 20
DEEPEST_CALL, MOST_STACK_BYTES = 1000, 512 << 10


class _Step(NamedTuple):
    """A decoded instruction."""

    action: Action
    action_with_taint: Action
    """The action for a group in which some register is tainted."""
    instruction: Instruction
    dead_registers: tuple[str, ...]
    """The registers that nothing reads after this instruction."""


class _KernelNeeds(NamedTuple):
    """What limits the size of a kernel's batches."""

    stack_bytes: int
    shared_bytes: int
    batch_lanes: int


@dataclass
class DecodedCode:
    """The code of one module that has run so far, in decoded form. Later launches reuse it."""

    needs: dict[Code, _KernelNeeds] = field(default_factory=dict)
    steps: dict[BasicBlock, list[_Step]] = field(default_factory=dict)
    collectives: dict[BasicBlock, Collective] = field(default_factory=dict)
    waits: dict[BasicBlock, Wait | None] = field(default_factory=dict)
    matrix_steps: dict[BasicBlock, _Step] = field(default_factory=dict)
    readers: dict[tuple[Code, str, str], Reader] = field(default_factory=dict)
    """The readers of the conditions and targets of branches and calls, by function, operand and type."""
    conditionals: Conditionals = field(default_factory=Conditionals)


def run(launch: KernelLaunch, parameters: Sequence[bytes], decoded: DecodedCode) -> Pauses:
    """Checks a launch, and returns the generator that runs it."""
    code, grid, symbols = launch.image.code(launch.entry), launch.monitor.grid, {}
    for declared, value in zip(code.function.parameters, parameters, strict=True):
        region = launch.memory.add("a parameter", "param", declared.size, PAGE, writable=False)
        region.contents[:] = np.frombuffer(value, np.uint8)
        symbols[declared.name] = pointer(region.address)

    def run_batch(block_numbers: Array) -> Pauses:
        return _Scheduler(Batch(launch, block_numbers), decoded).run(Frame(code, symbols))

    if code not in decoded.needs:
        decoded.needs[code] = _find_needs(launch, code)
    needs, threads = decoded.needs[code], grid.threads_per_block
    block_bytes = launch.dynamic_shared_bytes + needs.shared_bytes + threads * needs.stack_bytes + 1
    blocks_per_batch = max(min(needs.batch_lanes // threads, BATCH_BYTES // block_bytes), 1)
    blocks_per_batch = max(blocks_per_batch // grid.blocks_per_cluster, 1) * grid.blocks_per_cluster
    if launch.is_cooperative and code.spins:
        blocks_per_batch = grid.block_count
    workload = Workload(grid.block_count, threads, are_blocks_independent=not code.spins)
    return launch.monitor.execute(run_batch, launch.memory, workload, blocks_per_batch, tracks_taint=True)


def _find_needs(launch: KernelLaunch, code: Code) -> _KernelNeeds:
    """Raises if a thread needs more local memory than a GPU has."""
    functions = launch.image.program.reachable(launch.entry)
    variables = (variable for function in functions for variable in function.variables.values())
    stack_bytes = sum(variable.size for variable in variables if variable.space != "shared")
    if stack_bytes > MOST_STACK_BYTES:
        raise ArgumentError(
            f"{launch.entry}: each thread needs {stack_bytes:,} bytes of local memory, and a GPU allows "
            f"{MOST_STACK_BYTES:,}. Make its local arrays smaller, or pass the memory as an array."
        )
    has_barrier = any(block.end and block.end.op in ("bar", "barrier") for block in code.blocks)
    batch_lanes = RESIDENT_LANES if code.spins and has_barrier else BATCH_LANES
    return _KernelNeeds(stack_bytes, launch.static_shared_bytes, batch_lanes)


class _PtxInstructionEvent(InstructionEvent):
    def __init__(self, instruction: Instruction, group: Group) -> None:
        super().__init__(instruction, group.place(instruction), group.lanes.reshape(-1), group.batch.memory)
        self._instruction, self._group, self._code = instruction, group, group.frame.code
        self.scope = self._code

    @property
    def inputs(self) -> list[str]:
        return sorted(self._code.effects(self._instruction)[0])

    @property
    def outputs(self) -> list[str]:
        return sorted(self._code.effects(self._instruction)[1])

    def read(self, name: str) -> Array:
        """Returns a copy of a register, in the dtype of its declaration."""
        if name not in self._group.registers:
            raise KeyError(name)
        declared_type = self._code.function.registers.get(name, "pred")
        return self._group.flat(self._group.registers[name]).copy().view(dtype(declared_type))


class _Scheduler:
    """Runs one batch. It always picks the threads that are furthest behind, so that diverged threads reconverge."""

    def __init__(self, batch: Batch, decoded: DecodedCode) -> None:
        self._batch, self._monitor, self._decoded = batch, batch.monitor, decoded
        self._subscribers = batch.monitor.subscribers
        self._collectives = Collectives(batch, decoded.collectives)
        self._convergence, self._waits, self._mbarriers = Convergence(batch), Waits(batch), batch.unit(Mbarriers)
        self._ready: dict[ProgramCounter, list[Group]] = collections.defaultdict(list)
        """The groups that can run. Each key starts with the warp's number if warps run in turn, and else with 0."""
        self._polling: list[tuple[Group, BasicBlock]] = []
        """The groups that may be spinning. They run again only when no other group can."""
        self._stalls = Stalls(batch, self._collectives, self._convergence, self._waits)

    def run(self, frame: Frame) -> Pauses:
        self._start(Group(self._batch, self._batch.lanes, frame, [Registers(frame.code.blank)]), frame.code.blocks[0])
        while self._ready or self._wake():
            counter = min(self._ready)
            groups = self._ready.pop(counter)
            block = groups[0].frame.code.blocks[counter[-1]]
            yield from self._execute(merge(groups, block.live), block)
        deadlocks.check_all_copies_were_awaited(self._batch)
        self._batch.unit(Transfers).drain()
        self._batch.close()

    def _execute(self, group: Group, block: BasicBlock) -> Pauses:
        """Runs one basic block, and schedules whatever follows it."""
        code, registers, instruction = group.frame.code, group.registers, block.end
        monitor, observed_ops = self._monitor, self._subscribers.ptx_ops
        self._batch.clock += 1
        if block.places:
            monitor.watchdog.place = block.places[-1]
        try:
            if self._collectives.waiting:
                self._collectives.require_no_skipped_barrier(group, block)
            if (steps := self._decoded.steps.get(block)) is None:
                steps = []
                for instruction, dead in zip(block.body, code.dead_registers(block), strict=True):
                    action = decoder.action(instruction, code)
                    steps.append(_Step(action, propagation.with_taint(instruction, code, action), instruction, dead))
                self._decoded.steps[block] = steps
            if taints := registers.taints:
                for name in taints.keys() - block.live:
                    del taints[name]
                if CONDITION in taints:
                    self._decoded.conditionals.leave(group, block)
            for action, action_with_taint, instruction, dead in steps:
                (action_with_taint if taints else action)(group)
                if observed_ops is None or instruction.op in observed_ops:
                    yield from monitor.publish_instruction(_PtxInstructionEvent(instruction, group))
                for name in dead:
                    registers.pop(name, None)
                    if taints:
                        taints.pop(name, None)
            instruction = block.end
            if instruction and (observed_ops is None or instruction.op in observed_ops):
                yield from monitor.publish_instruction(_PtxInstructionEvent(instruction, group))
            for on_basic_block in self._subscribers.on_basic_block:
                describe = functools.partial(_PtxInstructionEvent, block.instructions[-1], group)
                on_basic_block(BasicBlockEvent(block.instructions, group.lanes, describe))
            self._leave(group, block)
            monitor.step()
        except BadAccess as error:
            raise self._fault(MemoryFault, str(error), error.hint, instruction, group, error.position) from None
        except Overdue as error:
            last_placed = next((candidate for candidate in reversed(block.instructions) if candidate.place), None)
            raise self._fault(KernelTimeout, str(error), TIMEOUT_HINT, last_placed, group, 0) from None
        except KeyboardInterrupt:
            monitor.watchdog.place = group.place(instruction) or monitor.watchdog.place
            raise
        except Unsupported as error:
            place = group.place(instruction)
            where = f" ({monitor.watchdog.describe(place)})" if place else ""
            raise Unsupported(f"{error}{where}. Run this kernel on a GPU.") from None

    def _leave(self, group: Group, block: BasicBlock) -> None:
        """Carries out the instruction that ends a basic block."""
        end = block.end
        if end is None or (end.op == "bra" and not end.guard):
            self._schedule(group, block.successors[0], block)
        elif end.guard:
            is_taken = self._read_condition(group, block, end.guard, "pred")
            for on_branch in self._subscribers.on_branch:
                on_branch(BranchEvent(group.place(end), group.lanes, is_taken))
            self._branch(group, block, is_taken)
        elif end.op in COLLECTIVE_OPS:
            if block not in self._decoded.waits:
                self._decoded.waits[block] = decoder.wait(end, group.frame.code)
            if wait := self._decoded.waits[block]:
                if freed := self._waits.arrive(group, block, wait):
                    self._start(freed, block.successors[0])
            elif self._collectives.arrive(group, block):
                self._start(group, block.successors[0])
        elif end.op in MATRIX_OPS:
            if complete := self._convergence.arrive(group, block):
                self._run_matrix_instruction(complete, block, end)
        elif end.op == "brx":
            for index, part in _split_by_value(group, self._read_condition(group, block, end.operands[0], "u32")):
                self._schedule(part, block.successors[index], block)
        elif end.op == "call":
            self._call(group, block, end)
        elif end.op == "ret" and group.frame.caller:
            caller = group.frame.caller
            following = caller.code.blocks[group.frame.path[-2]].successors[0]
            self._schedule(Group(self._batch, group.lanes, caller, group.stack[:-1]), following)
        else:
            self._collectives.exit(group)
            # A panic may be the result of a read whose racing write is still to come. The race would explain more.
            may_halt = end.op == "exit" and not end.modifiers and not self._monitor.findings.deferred
            if may_halt and self._batch.launch.has_panicked():
                raise Halt

    def _run_matrix_instruction(self, group: Group, block: BasicBlock, instruction: Instruction) -> None:
        code, following = group.frame.code, block.successors[0]
        if (step := self._decoded.matrix_steps.get(block)) is None:
            action, dead = decoder.action(instruction, code), set.union(*code.effects(instruction)) - following.live
            step = self._decoded.matrix_steps[block] = _Step(action, action, instruction, tuple(dead))
        try:
            step.action(group)
        except BadAccess as error:
            # The group may include threads that arrived earlier, so only this one explains the position.
            raise self._fault(MemoryFault, str(error), error.hint, instruction, group, error.position) from None
        for name in step.dead_registers:
            group.registers.pop(name, None)
        self._start(group, following)

    def _start(self, group: Group, block: BasicBlock) -> None:
        """Schedules threads that may belong to several warps."""
        if self._batch.exposes_bugs:
            for _, warp in _split_by_value(group, group.threads >> 5):
                self._schedule(warp, block)
        else:
            self._schedule(group, block)

    def _schedule(self, group: Group, block: BasicBlock, previous: BasicBlock | None = None) -> None:
        # Threads that may be waiting for a lock let all the others run before they look again.
        is_looping = block.polls and previous and previous.rank >= block.rank
        if is_looping and (not group.is_whole or self._mbarriers.failed_waits):
            self._polling.append((group, block))
        else:
            batch = self._batch
            turn = group.lanes.item(0) % batch.threads_per_block >> 5 if batch.exposes_bugs else 0
            self._ready[(turn, *group.frame.path, block.rank)].append(group)

    def _branch(self, group: Group, block: BasicBlock, is_taken: Array) -> None:
        target, following = block.successors
        count = np.count_nonzero(is_taken)
        if count in (0, is_taken.size):
            self._schedule(group, target if count else following, block)
        else:
            is_taken = group.flat(is_taken)
            self._schedule(group.select(np.flatnonzero(is_taken), target.live), target, block)
            self._schedule(group.select(np.flatnonzero(~is_taken), following.live), following, block)

    def _call(self, group: Group, block: BasicBlock, call: Instruction) -> None:
        frame, image, call_operands = group.frame, self._batch.launch.image, list(call.operands)
        results = ptx.members(call_operands.pop(0)) if call_operands[0].startswith("(") else []
        callee, *rest = call_operands
        arguments = ptx.members(rest[0]) if rest and rest[0].startswith("(") else []
        if len(group.stack) > DEEPEST_CALL:
            raise BadAccess(f"stack overflow: calls are nested {DEEPEST_CALL} deep", "End the recursion sooner.", 0)
        if callee in image.program.external:
            raise Unsupported(f"the simulator has no `{callee}` function")
        group.require_untainted([callee], call, "the address of a call")
        addresses = [self._batch.address(frame, name) for name in (*results, *arguments)]
        for target, part in _split_by_value(group, self._read(group, callee, "u64")):
            if target not in image.callees:
                message = f"call of {target:#x}, where there is no function"
                raise self._fault(MemoryFault, message, "Check where the pointer comes from.", call, part, 0)
            code = image.code(image.callees[target])
            declared = (*code.function.results[: len(results)], *code.function.parameters)
            symbols = {variable.name: address for variable, address in zip(declared, addresses, strict=False)}
            inner = Frame(code, symbols, (*frame.path, block.rank, target), frame)
            self._schedule(Group(self._batch, part.lanes, inner, [*part.stack, Registers(code.blank)]), code.blocks[0])

    def _wake(self) -> bool:
        """When no group is ready, releases the threads whose wait is over. Returns False if all threads have exited."""
        if self._collectives.waiting:
            for group, block in self._collectives.release():
                self._start(group, block)
        if self._waits.blocked:
            for group, block in self._waits.release():
                self._start(group, block)
        if self._ready:
            self._stalls.note_progress()
        else:
            self._stalls.require_no_deadlock(self._polling)
        for group, block in self._polling:
            self._schedule(group, block)
        self._polling.clear()
        self._mbarriers.failed_waits.clear()
        return bool(self._ready)

    def _read_condition(self, group: Group, branch: BasicBlock, operand: str, kind: str) -> Array:
        """Reads what decides a branch. A tainted condition is a fault, unless the branch only chooses values."""
        if (taint := group.taint(operand)) and not self._decoded.conditionals.enter(group, branch, taint):
            group.require_untainted([operand], branch.end, "a branch")
        return self._read(group, operand, kind)

    def _read(self, group: Group, operand: str, kind: str) -> Array:
        key, readers = (group.frame.code, operand, kind), self._decoded.readers
        if key not in readers:
            readers[key] = operands.reader(*key)
        return readers[key](group)

    def _fault(
        self,
        kind: type[KernelFault],
        message: str,
        hint: str,
        instruction: Instruction | None,
        group: Group,
        position: int,
    ) -> KernelFault:
        return self._monitor.fault(kind, message, group.place(instruction), int(group.lanes.flat[position]), hint)


def _split_by_value(group: Group, values: Array) -> list[tuple[int, Group]]:
    """Returns each distinct value, with the lanes that have it."""
    distinct = np.unique(values).tolist()
    if len(distinct) == 1:
        return [(distinct[0], group)]
    all_registers, flat = frozenset(group.registers), group.flat(values)
    return [(value, group.select(np.flatnonzero(flat == value), all_registers)) for value in distinct]
