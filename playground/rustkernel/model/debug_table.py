"""What a build for the debugger knows about its source: the statements, the variables and their types.

Such a build has markers in its code, which refer to the entries of a `DebugTable` by index:

- `variable` gives the address of a variable's stack slot in PTX, and a variable's new value in Tile IR.
- `array` keeps a shared array in PTX that nothing reads.
- `enter` starts a call of a function. In PTX it follows the `variable` markers of that function.
- `step` comes before a statement.
"""

from dataclasses import dataclass
from typing import Literal

UNASSIGNED_BYTE = 0xCD
"""Fills a variable that is declared without a value, until it is assigned."""


@dataclass(frozen=True)
class Member:
    """A field of a struct or a tuple, or a variant of an enum."""

    name: str
    offset: int
    type: int | None
    """The member's type. It is None for a variant of an enum that has no fields."""
    tag: int | None = None
    """The tag that selects a variant. The variant with None is selected by every other tag."""


@dataclass(frozen=True)
class Type:
    """A Rust type, as rustc laid it out."""

    name: str
    kind: Literal["primitive", "array", "struct", "enum", "reference", "pointer", "slice", "wrapper", "opaque"]
    """A `wrapper` is a library's type that stands for its only member, as an atomic does."""
    size: int
    element: int = 0
    """The type of an array's or a slice's elements, or of what a reference or a pointer points to."""
    count: int = 0
    """The length of an array."""
    members: tuple[Member, ...] = ()
    """The members of a slice are its pointer and its length."""
    tag: Member | None = None
    """The field that selects an enum's variant, if there is a choice."""


@dataclass(frozen=True)
class Variable:
    """A local variable or a parameter. Two variables of one name are two entries."""

    name: str
    line: int
    """The line that declares it."""
    type: int | None = None
    """The type of a SIMT kernel's variable. The value of a tile kernel's variable has its own type."""
    path: tuple[int, ...] = ()
    """For a closure's capture, the way from the stack slot to the value: add each offset, and follow a pointer between
    one offset and the next."""
    may_be_unassigned: bool = False
    annotation: str = ""
    """The type that the source gives to a tile kernel's variable, if any."""


@dataclass(frozen=True)
class Statement:
    """A place at which the debugger can stop."""

    function: int
    cell: int
    line: int
    column: int
    last_line: int
    """For a branch or a loop, this is the last line of its heading."""
    kind: Literal["plain", "let", "branch", "loop", "return"]
    """`return` is the end of a function."""
    visible: tuple[int, ...]
    """The variables that are in scope before the statement. A later one hides an earlier one of the same name."""
    declared: tuple[int, ...] = ()

    @property
    def position(self) -> tuple[int, int, int, int]:
        """Identifies the statement in the source. Several entries share it if different variables are in scope."""
        return self.function, self.cell, self.line, self.column

    def covers(self, cell: int, line: int) -> bool:
        return cell == self.cell and self.line <= line <= self.last_line


@dataclass(frozen=True)
class SharedArray:
    """A static in shared memory."""

    name: str
    function: str
    """The function or the module that declares it."""
    type: int


@dataclass(frozen=True)
class DebugTable:
    functions: tuple[str, ...]
    statements: tuple[Statement, ...]
    variables: tuple[Variable, ...]
    types: tuple[Type, ...] = ()
    shared_arrays: tuple[SharedArray, ...] = ()
