"""Everything that rustkernel raises."""

from collections.abc import Sequence
from dataclasses import dataclass

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Place:
    """A position in a module's source. Lines and columns count from 1, columns in characters."""

    cell: int
    line: int
    column: int


@dataclass(frozen=True)
class Diagnostic:
    """One error, warning or note from a compiler. `line` and `column` are None if it has no place in the source."""

    level: str
    message: str
    line: int | None
    column: int | None
    cell: str
    rendered: str
    """The whole report, with the source excerpt and terminal colours."""


class Error(Exception):
    """The base of every rustkernel error."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of the Python frames, which are ours and tell the user nothing.
        return [f"\x1b[1;31m{type(self).__name__}\x1b[0m: {self}"]


class CompileError(Error):
    """The source does not compile."""

    def __init__(self, message: str, diagnostics: Sequence[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = list(diagnostics)

    def _render_traceback_(self) -> list[str]:
        return [found.rendered for found in self.diagnostics] or super()._render_traceback_()


class ToolchainError(Error):
    """Something that the work needs is missing from this machine, or broken."""


class ArgumentError(Error):
    """An argument, grid, block, flag or file was refused. Nothing ran."""


class Mismatch(Error):
    """A kernel's result is not the expected one."""


class Unsupported(Error):
    """The simulator met something that it cannot run."""


class KernelFault(Error):
    """A kernel failed while it ran. `line`, `block` and `thread` are None where the device cannot tell."""

    def __init__(
        self, message: str, place: Place | None = None, block: Triple | None = None, thread: Triple | None = None
    ) -> None:
        super().__init__(message)
        self.message, self.block, self.thread = message, block, thread
        self.line = place.line if place else None
        self.column = place.column if place else None
        self._place = place


class KernelPanic(KernelFault):
    """A thread panicked."""


class MemoryFault(KernelFault):
    """A thread used a pointer that was out of bounds, misaligned or read-only."""


class BarrierDivergence(KernelFault):
    """Threads wait for others that will never come."""
