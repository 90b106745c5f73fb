"""Finds the spin loops of a PTX function: the loops in which a thread may be waiting for another thread."""

import collections
import functools

from rustkernel.isa import control_flow, ptx
from rustkernel.isa.ptx import Function, Instruction
from rustkernel.model.record_layouts import PANIC_SYMBOL

COUNTER = "%__rustkernel_spins"
"""The register in which compilers/simt/panic_polls.py counts a thread's iterations of spin loops."""

# A load with one of these modifiers can see another thread's store.
_STRONG_MODIFIERS = frozenset({"volatile", "relaxed", "acquire"})
_MAX_STEPS_TO_PANIC = 32
# All of a thread's local memory counts as one register of this name.
_LOCAL_MEMORY = "local memory"


def back_edges(function: Function, with_mbarriers: bool = True) -> set[tuple[int, int]]:
    """Returns the edges that start another iteration of a spin loop, as pairs of positions in the function's body.

    A loop may be a spin loop if whether it ends depends on an atomic, an mbarrier, a volatile load or a call. In a loop
    with a barrier, any load counts. A loop that merely contains a spin loop is not one, and nor is a lock-free retry.
    Leaving out the mbarriers gives the loops that may wait for another cluster.
    """
    if not any(_is_poll(instruction) or _is_barrier(instruction) for instruction in function.body):
        return set()
    graph, edges = _Graph(function, with_mbarriers), set[tuple[int, int]]()
    for header, loop in control_flow.loops(graph.successors).items():
        latches = [position for position in loop if header in graph.successors[position]]
        if not graph.may_spin(loop):
            # A wait at the very top of another loop shares that loop's header.
            latches = [at for at in latches if len(latches) > 1 and graph.may_spin(graph.inner_loop(header, at, loop))]
        edges.update((latch, header) for latch in latches)
    return edges


def waits_for_exited_threads(function: Function) -> bool:
    """Returns whether a function has an instruction that waits for a fixed set of threads, even if some have exited."""

    def has_thread_count(barrier: Instruction) -> bool:
        return len(barrier.operands) > (3 if "red" in barrier.modifiers else 1)

    return any(
        instruction.op in ("wgmma", "setmaxnreg") or (_is_barrier(instruction) and has_thread_count(instruction))
        for instruction in function.body
    )


class _Graph:
    """A function's control flow, with one node for each instruction."""

    def __init__(self, function: Function, with_mbarriers: bool) -> None:
        self._body, self._ignored_op = function.body, "" if with_mbarriers else "mbarrier"
        self.successors = [_successors(function, position) for position in range(len(self._body))]
        # A bounds check may also depend on a loaded value, but does not wait for anything. So its panic is left out.
        for position, targets in enumerate(self.successors):
            if len(targets) > 1:
                self.successors[position] = [at for at in targets if not _leads_to_panic(function, at)] or targets

    def inner_loop(self, header: int, latch: int, loop: set[int]) -> set[int]:
        """Returns the part of a loop that lies on the paths from its header to one of its latches."""
        predecessors = collections.defaultdict(list)
        for position in loop:
            for target in self.successors[position]:
                predecessors[target].append(position)
        inner, pending = {header}, [latch]
        while pending:
            if (position := pending.pop()) not in inner:
                inner.add(position)
                pending += predecessors[position]
        return inner

    def may_spin(self, loop: set[int]) -> bool:
        body = self._body
        has_barrier = any(_is_barrier(body[position]) for position in loop)
        dependent = {
            position
            for position in loop
            if (
                _is_poll(body[position])
                and body[position].op != self._ignored_op
                and not self._is_lock_free_retry(position, loop)
            )
            or (has_barrier and body[position].op == "ld" and "param" not in body[position].modifiers)
        }
        exits = {at for at in loop if not loop.issuperset(self.successors[at]) or body[at].op in ("ret", "exit")}
        flows = {position: _flow(body[position]) for position in loop} if dependent else {}
        registers, fresh = set[str](), dependent
        while fresh and exits.isdisjoint(dependent):
            registers.update(*(flows[position][0] for position in fresh))
            controlled = set[int]().union(*(self._controlled_by(position, loop) for position in fresh))
            fresh = controlled.union(at for at in loop if not registers.isdisjoint(flows[at][1])) - dependent
            dependent = dependent | fresh
        return not exits.isdisjoint(dependent)

    @functools.cached_property
    def _joins(self) -> dict[int, int]:
        return control_flow.joins(self.successors)

    def _controlled_by(self, branch: int, loop: set[int]) -> set[int]:
        """Returns the loop's instructions between a branch and the point where its arms meet again."""
        if len(self.successors[branch]) < 2:
            return set()
        reached, pending = set[int](), list(self.successors[branch])
        while pending:
            position = pending.pop()
            if position in loop and position not in reached and position != self._joins.get(branch):
                reached.add(position)
                pending += self.successors[position]
        return reached

    def _is_lock_free_retry(self, position: int, loop: set[int]) -> bool:
        """Returns whether this is a compare-and-swap that ends the loop, or else expects the value that it just saw.

        It can fail again only if another thread has succeeded, so it does not wait for a thread that has panicked.
        """
        swap = self._body[position]
        if swap.op != "atom" or "cas" not in swap.modifiers or swap.guard or len(swap.operands) != 4:
            return False
        seen, _, expected, _ = swap.operands
        # One trip round the loop is followed, with what each register holds. It must have no other branch.
        values, can_succeed = {expected: "expected", seen: "seen"}, False
        for _ in loop:
            inside = [target for target in self.successors[position] if target in loop]
            if len(inside) != 1:
                return False
            instruction = self._body[position]
            if instruction.guard and instruction.op == "bra":
                is_taken_if_true = not instruction.guard.startswith("!")
                leaves_if_true = is_taken_if_true == (inside[0] == position + 1)
                can_succeed |= values.get(instruction.guard.lstrip("!")) == ("eq" if leaves_if_true else "ne")
            (position,) = inside
            instruction = self._body[position]
            if instruction is swap:
                return can_succeed and values.get(expected) == "seen"
            inputs = [] if instruction.guard else [values.get(operand, "") for operand in instruction.operands[1:]]
            values |= dict.fromkeys(_flow(instruction)[0], "")
            if instruction.op == "mov" and inputs:
                values[instruction.operands[0]] = inputs[0]
            elif instruction.op == "setp" and instruction.modifiers and sorted(inputs) == ["expected", "seen"]:
                values[instruction.operands[0]] = instruction.modifiers[0]
        return False


def _is_poll(instruction: Instruction) -> bool:
    """Returns whether another thread can change an instruction's result. Our own records do not count."""
    operands, modifiers = instruction.operands, instruction.modifiers
    is_call_result = bool(operands) and "param" in modifiers and "retval" in operands[-1]
    is_strong_load = instruction.op == "ld" and (is_call_result or not _STRONG_MODIFIERS.isdisjoint(modifiers))
    return (is_strong_load or instruction.op in ("atom", "mbarrier")) and "__rustkernel" not in "".join(operands)


def _is_barrier(instruction: Instruction) -> bool:
    return instruction.op in ("bar", "barrier")


def _successors(function: Function, position: int) -> list[int]:
    instruction, targets = function.body[position], []
    if instruction.op in ("bra", "brx") and instruction.operands:
        destination = instruction.operands[-1]
        labels = function.tables.get(destination, [destination])
        targets = [function.labels[label] for label in labels if label in function.labels]
    if instruction.guard or instruction.op not in ("bra", "brx", "ret", "exit", "trap"):
        targets.append(position + 1)
    return [target for target in targets if target < len(function.body)]


def _leads_to_panic(function: Function, position: int) -> bool:
    """Returns whether the code at `position` reaches a panic with no conditional instruction on the way."""
    for _ in range(_MAX_STEPS_TO_PANIC):
        instruction = function.body[position]
        if instruction.op == "trap" or (instruction.op == "atom" and PANIC_SYMBOL in "".join(instruction.operands)):
            return True
        successors = _successors(function, position)
        if len(successors) != 1 or instruction.guard:
            return False
        (position,) = successors
    return False


def _flow(instruction: Instruction) -> tuple[list[str], list[str]]:
    """Returns the registers that an instruction writes, and those that it reads."""
    operands = instruction.operands
    # A first operand in brackets is an address, and not a result.
    count = 0 if not operands or operands[0].startswith("[") or instruction.op in ("bra", "brx") else 1
    results = ptx.names(" ".join(operands[:count]))
    inputs = ptx.names(" ".join((*operands[count:], instruction.guard or "")))
    if "local" in instruction.modifiers and instruction.op in ("ld", "st"):
        (inputs if instruction.op == "ld" else results).append(_LOCAL_MEMORY)
    return results, inputs
