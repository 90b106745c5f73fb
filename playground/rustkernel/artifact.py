"""A compiled module as plain data: what a compiler makes, and all that a device needs."""

from dataclasses import dataclass

from rustkernel.errors import Diagnostic, Place
from rustkernel.signature import Signature

UNNAMED = "cell"


@dataclass(frozen=True)
class Cell:
    name: str
    text: str


@dataclass(frozen=True)
class Request:
    """Everything that the user gave to a build. The first cell is the one being compiled."""

    cells: tuple[Cell, ...]
    compiler: str
    arch: str
    dependencies: tuple[str, ...] = ()
    """Crates, each as `name@version`."""
    instance: tuple[str, ...] = ()
    """A generic kernel's name, then Rust for its generic arguments."""

    @property
    def is_shared(self) -> bool:
        """Whether the cell has a name for others to use it by, and so needs no kernel."""
        return self.cells[0].name != UNNAMED


@dataclass(frozen=True)
class Site:
    """A place in the PTX that writes to the panic record, which names it by its position in `Artifact.sites`."""

    text: str
    place: Place | None


@dataclass(frozen=True)
class Artifact:
    request: Request
    version: str
    """The compiler's own name and version, for display."""
    ptx: str
    signatures: tuple[Signature, ...]
    sites: tuple[Site, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    libdevice: str = ""
    """The digest of the libdevice that was linked in, if any was."""

    def __str__(self) -> str:
        return f"{self.version} for {self.request.arch}"
