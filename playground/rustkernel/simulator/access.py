"""One instruction's use of memory, as either interpreter tells it to the monitor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rustkernel.errors import Place
from rustkernel.simulator.memory import Array, Region

Scope = Literal["none", "block", "device"]
"""The threads for which an access is atomic."""


class Kind(NamedTuple):
    writes: bool
    scope: Scope = "none"

    @property
    def verb(self) -> str:
        return ("written" if self.writes else "read") + (" atomically" if self.scope != "none" else "")


WRITE = Kind(True)


class Use(NamedTuple):
    """What an instruction does, whichever thread runs it."""

    kind: Kind
    size: int
    """The bytes in one value."""
    parts: tuple[int, ...] = (0,)
    """The values of a vector that count. A compiler may load a gap along with them."""
    width: int = 1
    """The values of a vector, gaps included."""
    observes: bool = False
    """Whether it is an atomic that gives what it found."""
    acquires: bool = False
    releases: bool = False
    is_volatile: bool = False
    scatters: bool = False
    """Whether one tile block may give one address several values."""


@dataclass(slots=True)
class Access:
    """Each array here broadcasts to the shape of `lanes`."""

    use: Use
    place: Place | None
    region: Region
    offsets: Array
    """In bytes, within one copy of the region."""
    lanes: Array
    """The threads, or the tile blocks, counted within the batch and in rising order."""
    blocks: Array
    values: Sequence[Array] = ()
    """What a plain store is about to write."""
