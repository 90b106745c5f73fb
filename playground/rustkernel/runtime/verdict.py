"""The outcome of comparing a launch's outputs with the expected ones, as plain data."""

from dataclasses import dataclass, field
from typing import Any

from rustkernel.display import Displayable


@dataclass(frozen=True)
class ErrorMap:
    """A low-resolution picture of where an array is wrong."""

    cells: Any
    """A 2-D array of states. A cell is wrong if any of its elements is, and otherwise unwritten if any of them is."""
    shape: tuple[int, int]
    """The rows and columns that the cells cover."""
    layout: str = ""
    """How the array's axes became rows and columns, if that is not obvious."""


@dataclass(frozen=True)
class Suspect:
    """The element of a wrong output at which to start debugging."""

    name: str
    index: int
    """A flat index among `count` numbers. One of Rust's elements may hold several of those."""
    count: int
    is_unwritten: bool


@dataclass(frozen=True)
class Verdict(Displayable):
    """Whether a launch's outputs were as expected, and if not, how they differed."""

    is_right: bool
    text: str
    """The verdict in words."""
    errors: tuple[float, float, float | None] = (0, 0, None)
    """The largest absolute and relative errors, and the largest in ULPs."""
    maps: dict[str, ErrorMap] = field(default_factory=dict)
    """A map of each wrong output, by its name."""
    unchecked: tuple[str, ...] = ()
    """The outputs for which no value was expected."""
    suspect: Suspect | None = None

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        # Only the error maps are shown, since the `Mismatch` that displays a verdict has its text already.
        return super()._repr_mimebundle_() | {"text/plain": ""}
