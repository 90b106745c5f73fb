"""The messages between a build and the helper process that runs LLVM."""

from dataclasses import dataclass
from pathlib import Path

from rustkernel.model.artifact import Request
from rustkernel.model.debug_table import DebugTable


@dataclass(frozen=True)
class Libraries:
    """The bitcode files that a cell may be linked with."""

    device_crates: Path
    """The folder that has core.bc, cuda_device.bc and device_std.bc."""
    dependencies: tuple[Path, ...]
    libdevice: Path


@dataclass(frozen=True)
class Job:
    """Asks for rustc's IR to be compiled to PTX."""

    ir: str
    request: Request
    libraries: Libraries
    written_references: frozenset[tuple[str, int]] = frozenset()
    """The entry's symbol and the parameter's position, for each shared reference that a kernel writes through."""
    disabled: frozenset[str] = frozenset()
    """The passes to leave out."""
    dumped: frozenset[str] = frozenset()
    """The passes after which the helper sends a `Dump`."""
    verifies_each: bool = False


@dataclass(frozen=True)
class Dump:
    """The IR after one pass."""

    name: str
    ir: str


@dataclass
class Output:
    """What a job produces. The passes fill it in."""

    ptx: str = ""
    uses_libdevice: bool = False
    failed_pass: str = ""
    """A pass for speed that failed, so that the PTX was made without any of those."""
    debug_table: DebugTable | None = None
