"""Judges an attempt at a puzzle. It always runs on the simulator, because only the simulator checks for races."""

import dataclasses
import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from rustkernel import devices
from rustkernel.api import module
from rustkernel.api.kernel import Kernel, unwrap
from rustkernel.api.module import Module
from rustkernel.apps import puzzles
from rustkernel.apps.puzzles import footprint
from rustkernel.apps.puzzles.footprint import Footprint
from rustkernel.apps.puzzles.puzzle import Case, Puzzle, Series
from rustkernel.display import Displayable
from rustkernel.errors import ArgumentError, Error, KernelTimeout, MemoryFault, Mismatch, problem_of
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import Launch
from rustkernel.measure import accuracy, verdicts
from rustkernel.measure.expectation import Expectation
from rustkernel.model import faults
from rustkernel.model.signature import Signature
from rustkernel.runtime import coverage
from rustkernel.syntax import tree

TIMEOUT_SECONDS = 10.0
"""The time limit of one launch. A solution takes milliseconds."""
ARGUMENTS_NAME = "puzzle_case"
"""The variable in which a notebook gets the arguments of the case that failed, to debug it with."""

_DRAWN_CASE = 1
# Successive cases use different poison values, because `min` and `max` ignore a NaN.
_POISONS = {"f": (np.nan, -1e30, 1e30), "i": (999_999, -999_999, 0), "u": (999_999, 0, 4_000_000_000)}
_TIMEOUT_HINT = "A solution takes far less than that. Look for a loop or a wait that never ends."


class OverBudget(Mismatch):
    """The values are right, but the launch costs more than the puzzle allows."""


@dataclass(frozen=True)
class Judgement(Displayable):
    """The result of an attempt, with the one case that illustrates it."""

    puzzle: Puzzle
    series: Series
    text: str
    case: Case
    caption: str
    """The sizes of the case and of its launch, in words."""
    wanted: Footprint
    """The accesses of our solution."""
    is_solved: bool = False
    error: Error | None = None
    yours: Footprint | None = None
    """The accesses of the attempt, unless it did not run, or timed out."""
    output: Any = None
    """The attempt's `out`, unless it did not run to the end."""
    wrong_mask: Any = None
    """Which elements of `output` are wrong."""
    printed: str = ""
    costs: dict[str, str] = dataclasses.field(default_factory=dict)
    """The panel's figure for each budget, by its label."""
    arguments: tuple[Any, ...] = ()
    """The arguments of the case, as they were before it ran, if the attempt was run on them."""

    @property
    def headline(self) -> str:
        return f"{self.puzzle.name}: {self.puzzle.lesson}"

    @property
    def status(self) -> str:
        if self.is_solved:
            return "✓ Solved"
        return "✗ Not yet" if self.error else "To do"

    def __repr__(self) -> str:
        return f"{self.headline}\n{self.status}: {self.text}"


@dataclass(frozen=True)
class _CaseResult:
    """What the attempt did in one case."""

    launch: Launch
    """The launch with its arrays as they were before it ran."""
    error: Error | None
    printed: str
    output: Any = None
    wrong_mask: Any = None
    notes: tuple[str, ...] = ()
    """The simulator's warnings, as sentences."""


def judge(puzzle: Puzzle, attempt: Module) -> Judgement:
    """Runs an attempt on each of the puzzle's cases.

    This raises if the attempt's kernel does not have the puzzle's signature, or does not compile. Any other mistake is
    the `error` of the judgement.
    """
    return _Judge(puzzle, attempt).judge()


def set_up_case(kernel: Kernel, solution: Signature, case: Case, case_index: int) -> tuple[Kernel, list[Any]]:
    """Returns the kernel with a case's grid and block, and its arguments. The index chooses the poison for `out`."""
    expected, initial = case.expected, case.initial_output
    if initial is None:
        poisons = _POISONS[expected.dtype.kind]
        initial = poisons[case_index % len(poisons)]
    if block := solution.contract.block:
        threads = case.threads or expected.shape[::-1]
        grid = tuple(math.ceil(count / side) for count, side in zip(threads, block, strict=False))
        kernel = kernel[grid, block]
    return kernel, [*case.inputs.values(), np.full(expected.shape, initial, expected.dtype)]


class _Judge:
    def __init__(self, puzzle: Puzzle, attempt: Module) -> None:
        self._puzzle, self._series, self._cases = puzzle, puzzles.series_of(puzzle), puzzle.cases()
        self._artifact = module.unwrap(attempt).artifact
        # The solution is built by the attempt's compiler, unless that compiler is for the other kind of kernel.
        compiler = attempt.compiler if KernelKind.of_compiler(attempt.compiler) is self._series.kind else "auto"
        self._solution = module.compile(puzzle.solution, compiler, self._artifact.request.arch)[puzzle.name]
        self._attempt = _matching_kernel(attempt, self._solution.signature)

    def judge(self) -> Judgement:
        if line := _first_todo_line(self._artifact.request.cells[0].text):
            return self._without_run(_DRAWN_CASE, f"Replace the `todo!()` on line {line}, and run the cell again.")

        results = []
        for index, case in enumerate(self._cases):
            try:
                launch = self._prepare(self._attempt, index)
            except ArgumentError as refusal:
                # cuTile makes some bounds checks before the launch. The arrays are ours, so the index is at fault.
                problem = problem_of(refusal)
                error = ArgumentError(f"{problem} Check that tile's index.") if problem else refusal
                text = "Below is the smallest case that fails. It was refused before it ran."
                return dataclasses.replace(self._without_run(index, text), error=error)
            result = _run_case(launch, case)
            if result.error:
                return self._with_run(index, "Below is the smallest case that fails.", result)
            results.append(result)

        # Costs matter only once every value is right.
        costs_by_case = []
        for index, (case, result) in enumerate(zip(self._cases, results, strict=True)):
            costs, over_budget = _check_budgets(self._puzzle, case, result.launch)
            if over_budget:
                judgement = self._with_run(index, "Below is the smallest case over budget.", result)
                return dataclasses.replace(judgement, error=over_budget, costs=costs)
            costs_by_case.append(costs)

        text = _describe_success(self._puzzle, self._cases, results)
        judgement = self._with_run(_DRAWN_CASE, text, results[_DRAWN_CASE])
        return dataclasses.replace(judgement, is_solved=True, costs=costs_by_case[_DRAWN_CASE])

    def _prepare(self, kernel: Kernel, case_index: int) -> Launch:
        kernel, args = set_up_case(kernel, self._solution.signature, self._cases[case_index], case_index)
        # A launch may warn the caller to pass other arrays, which is no help when they are the puzzle's.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return unwrap(kernel).on(devices.simulator().name, timeout=TIMEOUT_SECONDS).prepare(args)

    def _without_run(self, case_index: int, text: str) -> Judgement:
        """Makes a judgement that shows only what our solution does in a case."""
        case, launch = self._cases[case_index], self._prepare(self._solution, case_index)
        caption = _describe_case(case, launch, self._series)
        return Judgement(self._puzzle, self._series, text, case, caption, footprint.record(launch))

    def _with_run(self, case_index: int, text: str, result: _CaseResult) -> Judgement:
        """Makes a judgement that shows what the attempt did in a case too."""
        text += f"\nCompiled by {self._artifact}, and judged on the simulator, which has the race check."
        return dataclasses.replace(
            self._without_run(case_index, text),
            error=result.error,
            yours=None if isinstance(result.error, KernelTimeout) else footprint.record(result.launch),
            output=result.output,
            wrong_mask=result.wrong_mask,
            printed=result.printed,
            arguments=tuple(
                set_up_case(self._attempt, self._solution.signature, self._cases[case_index], case_index)[1]
            ),
        )


def _matching_kernel(attempt: Module, solution: Signature) -> Kernel:
    """Returns the attempt's kernel, and raises unless it can be launched in the same way as the solution."""
    name = solution.name
    kernel = attempt.kernels.get(name)
    restart = f"`%rustkernel puzzle {name}` starts afresh."
    if kernel is None:
        present = ", ".join(f"`{other}`" for other in attempt.kernels) or "none"
        raise ArgumentError(f"The puzzle needs a kernel `{name}`, but this cell has {present}. Rename it; {restart}")
    if _interface(kernel.signature) != _interface(solution):
        raise ArgumentError(f"The puzzle needs `{solution}`, but this is `{kernel.signature}`. Put it back; {restart}")
    block = kernel.signature.contract.block
    if block not in (None, solution.contract.block):
        raise ArgumentError(
            f"The puzzle launches {name} in blocks of {solution.contract.block}, but its contract says {block}. "
            f"Put it back; {restart}"
        )
    return kernel


def _interface(signature: Signature) -> list[Any]:
    """Returns the parts of a signature that a caller depends on, leaving out how its types are spelled."""
    tensors = [param.tensor and dataclasses.replace(param.tensor, like="") for param in signature.parameters]
    parameters = [(param.name, param.kind, param.layout, param.mutable, param.space) for param in signature.parameters]
    return [parameters, tensors, signature.generics]


def _first_todo_line(source: str) -> int | None:
    for node in tree.walk(tree.parse(source)):
        if node.type == "macro_invocation" and tree.text(tree.field(node, "macro")) == "todo":
            return node.start_point[0] + 1
    return None


def _run_case(launch: Launch, case: Case) -> _CaseResult:
    simulator, copy, name = devices.simulator(), launch.copy(tracks_writes=True), launch.signature.name
    with simulator.restoring_statics(launch):
        outcome = simulator.run(copy)
    # A memory fault that only another schedule would give is a warning elsewhere, but is no solution.
    latent_faults = (warning for warning in outcome.warnings if isinstance(warning, MemoryFault))
    if fault := outcome.fault or next(latent_faults, None):
        if isinstance(fault, KernelTimeout):
            # The usual hint is to raise `timeout`, which a puzzle's user cannot do.
            timeout = KernelTimeout(fault.message, fault.place, fault.block, fault.thread, _TIMEOUT_HINT)
            fault = faults.explain(timeout, launch.artifact)
        explanation, _, _ = str(fault).rpartition("\n")
        kernel = launch.kernel_expression + ".on(timeout=1)" * isinstance(fault, KernelTimeout)
        fault.args = (f"{explanation}\n{faults.debug_line(fault, kernel, f'*{ARGUMENTS_NAME}')}",)
        return _CaseResult(launch, fault, outcome.printed)

    output, written = copy.buffers[-1].view, coverage.find(copy, launch, simulator, outcome.written_masks)
    verdict = verdicts.judge(name, {"out": output}, Expectation(case.expected, offers_partial=False), written)
    error = None
    if not verdict.is_right:
        reads_poison = case.initial_output is None and "read" in footprint.record(launch).arrays[-1].kinds
        explanation = " The kernel reads `out`, which starts as junk." if reads_poison else ""
        advice = verdicts.debug_line(verdict, launch, f"*{ARGUMENTS_NAME}")
        error = Mismatch(f"{name}: {verdict.text}{explanation}\n{advice}")
    states = accuracy.measure(output, case.expected, skip=written.unwritten.get("out")).states.reshape(output.shape)
    notes = tuple(f"Note that {warning.message}. {warning.hint}" for warning in outcome.warnings)
    return _CaseResult(launch, error, outcome.printed, output, states != accuracy.RIGHT, notes)


def _check_budgets(puzzle: Puzzle, case: Case, launch: Launch) -> tuple[dict[str, str], OverBudget | None]:
    """Returns a launch's cost under each budget, and an error for the first budget that it exceeds."""
    accesses, costs, error = footprint.record(launch), {}, None
    for budget in puzzle.budgets:
        cost, limit = footprint.MEASURES[budget.measure](accesses), budget.limit(case, accesses.blocks)
        costs[f"{budget.measure}, of {limit:,} allowed"] = f"{cost:,}"
        if cost > limit and not error:
            error = OverBudget(
                f"{puzzle.name}: the values are right, but there are {cost:,} {budget.measure}, "
                f"where {limit:,} are allowed. Budget: {budget.rule}."
            )
    return costs, error


def _describe_case(case: Case, launch: Launch, series: Series) -> str:
    first, *others = (
        f"`{name}` has {_format_shape(value.shape)}" if np.ndim(value) else f"`{name}` is {value:g}"
        for name, value in {**case.inputs, "out": case.expected}.items()
    )
    launch_phrase = series.launch_phrase.format(
        grid=_format_launch_shape(launch.grid),
        blocks="block" if launch.grid == (1, 1, 1) else "blocks",
        threads=_format_launch_shape(launch.block),
    )
    return f"Here {first} elements, {', '.join(others)}, and the launch has {launch_phrase}."


def _describe_success(puzzle: Puzzle, cases: list[Case], results: list[_CaseResult]) -> str:
    name = next(iter(cases[0].inputs))
    smallest, largest = (_format_shape(case.inputs[name].shape) for case in (cases[0], cases[-1]))
    poison = ", and every element of a poisoned `out` was written" if cases[0].initial_output is None else ""
    sentences = [
        f"It matches NumPy in all {len(cases)} cases, with `{name}` from {smallest} to {largest} elements{poison}."
    ]
    notes = next((result.notes for result in results if result.notes), None)
    sentences += notes or ["No access raced, went out of bounds or read unwritten shared memory."]
    if puzzle.budgets:
        sentences.append("It keeps within the budget.")
    next_puzzle = puzzles.after(puzzle)
    sentences.append(f"Next is `{next_puzzle.name}`." if next_puzzle else "That was the last puzzle.")
    return " ".join(sentences)


def _format_launch_shape(shape: tuple[int, ...]) -> str:
    """Formats a grid or a block, leaving out y if it is 1. No puzzle uses z."""
    return _format_shape(shape[:2] if shape[1] > 1 else shape[:1])


def _format_shape(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{side:,}" for side in shape)
