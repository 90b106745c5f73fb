"""The ways in which an instruction can access memory."""

from typing import Literal, NamedTuple

Scope = Literal["none", "block", "device"]
"""The set of threads for which an access is atomic. A plain access has the scope "none"."""

Engine = Literal["", "cp.async", "bulk", "st.async", "wgmma"]
"""What makes an asynchronous access on a thread's behalf. It is empty for an access that the thread makes itself."""

_AGENTS = {
    "": "a thread",
    "cp.async": "a cp.async copy",
    "bulk": "a TMA copy",
    "st.async": "an st.async",
    "wgmma": "a wgmma",
}


class AccessKind(NamedTuple):
    """The two properties that decide whether accesses can race."""

    writes: bool
    scope: Scope = "none"

    @property
    def verb(self) -> str:
        """What the access does to an element, for a message such as "`x[0]` is written atomically"."""
        verb = "written" if self.writes else "read"
        return verb if self.scope == "none" else f"{verb} atomically"


PLAIN_WRITE = AccessKind(writes=True)


class AccessMode(NamedTuple):
    """How an instruction accesses memory. This is the same for every thread that runs the instruction."""

    kind: AccessKind
    size: int
    """The size of one value, in bytes."""
    components: tuple[int, ...] = (0,)
    """The components of a vector that the kernel uses. A compiler may load unused components along with them."""
    vector_width: int = 1
    """The number of components in the vector, including the unused ones."""
    is_atomic_read: bool = False
    """Whether the access is an atomic load, or an atomic read-modify-write."""
    acquires: bool = False
    releases: bool = False
    is_volatile: bool = False
    is_scatter: bool = False
    """Whether one tile block may store several values to the same address."""
    engine: Engine = ""
    is_mbarrier: bool = False

    @property
    def agent(self) -> str:
        """What messages call the maker of the access."""
        return _AGENTS[self.engine]

    @property
    def is_in_async_proxy(self) -> bool:
        """Whether the access sees a thread's stores only after a proxy fence."""
        return self.engine in ("bulk", "wgmma")

    @property
    def reads(self) -> bool:
        return self.is_atomic_read or not self.kind.writes
