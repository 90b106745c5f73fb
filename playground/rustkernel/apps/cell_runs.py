"""What follows a cell's build: its kernels go into the namespace, and then its `--run` or `--puzzle` is carried out."""

import builtins
import keyword
import sys
from dataclasses import dataclass
from typing import Any

from IPython.display import display

from rustkernel import ansi, devices
from rustkernel.api.kernel import Kernel
from rustkernel.api.module import Module, unwrap
from rustkernel.apps.puzzles.judge import ARGUMENTS_NAME, judge
from rustkernel.apps.puzzles.puzzle import Puzzle
from rustkernel.errors import ArgumentError
from rustkernel.measure import check, history, panel
from rustkernel.measure.expectation import Expectation
from rustkernel.runtime.execute import watching
from rustkernel.runtime.run import Run


@dataclass(frozen=True)
class RunOptions:
    """The options of `Session.run_cell` that apply once the cell is built. They are checked before the build."""

    run: str | None
    expect: str | None
    partial: bool
    puzzle: str | None
    device: str | None
    quiet: bool

    def __post_init__(self) -> None:
        for flag, expression in (("--run", self.run), ("--expect", self.expect)):
            if expression is not None and not isinstance(expression, str):
                raise ArgumentError(f"{flag} takes a Python expression as a str, not {type(expression).__name__}.")
        if self.puzzle and (self.run or self.expect):
            raise ArgumentError("--puzzle runs and checks the kernel itself. Leave out --run and --expect.")
        if self.expect and not self.run:
            raise ArgumentError('--expect checks what --run writes. Add --run "kernel(arguments)".')
        if self.partial and not self.expect:
            raise ArgumentError("--partial loosens what --expect checks. Add --expect, or leave it out.")
        devices.check_name(self.device)


def publish(module: Module, namespace: dict[str, Any], device: str | None) -> None:
    """Shows the compiler's warnings, and adds each kernel of a module to the history and to the namespace."""
    for warning in module.warnings:
        print(warning.rendered, file=sys.stderr)
    for name, kernel in module.kernels.items():
        history.record_build(name, unwrap(module).artifact)
        if keyword.iskeyword(name):
            _warn(f"`{name}` is a Python keyword, so call this kernel as `{name}_`")
            name += "_"
        elif hasattr(builtins, name):
            _warn(f"the kernel `{name}` hides Python's builtin `{name}`. Rename it, or `del {name}` afterwards")
        elif name in namespace and not isinstance(namespace[name], Kernel):
            _warn(f"the kernel `{name}` replaces the {type(namespace[name]).__name__} that had that name")
        namespace[name] = kernel.on(device)


def run_call(options: RunOptions, global_names: dict[str, Any], local_names: dict[str, Any]) -> Any:
    """Evaluates `--run` and returns its value. If that is a `Run`, it is checked against `--expect` and displayed."""
    assert options.run
    expectation = None
    if options.expect:
        expected = _evaluate("--expect", options.expect, global_names, local_names)
        expectation = Expectation.of(expected, partial=options.partial)
    with watching(keeps_start=bool(expectation) or not options.quiet) as watch:
        try:
            result = _evaluate("--run", options.run, global_names, local_names)
        finally:
            if expectation:
                for launch, fault in watch.faults:
                    check.record_fault(launch, fault)
    if isinstance(result, Kernel):
        raise ArgumentError(f'--run names a kernel, but does not call it. Write --run "{options.run}(arguments)".')
    if not isinstance(result, Run):
        if expectation:
            raise ArgumentError(f"--expect needs --run to give a kernel's Run, but it gave a {type(result).__name__}.")
        return result
    devices.synchronize()
    execution = watch.execution_of(result)
    if expectation:
        execution = check.with_verdict(execution, expectation)
    if not options.quiet:
        display(panel.measure(execution))
    check.raise_if_wrong(execution, draws_errors=False)
    return result


def puzzle_target(puzzle: Puzzle, device: str | None) -> tuple[str | None, str | None]:
    """Returns the architecture and the device of a puzzle's cell. A GPU that is too old gives way to the simulator."""
    default = devices.default_arch()
    if not (arch := puzzle.arch_instead_of(default)):
        return None, device
    print(f"`{puzzle.name}` needs {arch}, and this machine's default is {default}, so it is built for the simulator.")
    return arch, device or devices.simulator().name


def run_puzzle(puzzle: Puzzle, attempt: Module, namespace: dict[str, Any], quiet: bool) -> None:
    """Judges an attempt at a puzzle, displays the judgement, and raises the attempt's error if it has one."""
    judgement = judge(puzzle, attempt)
    print(judgement.printed, end="")
    if not quiet:
        display(judgement)
    if judgement.error:
        if judgement.arguments:
            namespace[ARGUMENTS_NAME] = judgement.arguments
        raise judgement.error


def _evaluate(flag: str, expression: str, global_names: dict[str, Any], local_names: dict[str, Any]) -> Any:
    try:
        code = compile(expression, flag, "eval")
    except SyntaxError as error:
        raise ArgumentError(f"{flag} cannot be evaluated: `{expression}` has {error.msg}.") from None
    try:
        return eval(code, global_names, local_names)
    except NameError as error:
        # A name that is missing inside a function that the expression calls needs its traceback.
        if error.name not in code.co_names:
            raise
        raise ArgumentError(f"{flag}: `{error.name}` is not defined. Run the cell that defines it first.") from None


def _warn(text: str) -> None:
    print(f"{ansi.label('warning', 'warning')}: {text}.", file=sys.stderr)
