"""Collects what a module's kernels have reported to the host through its global variables: prints and a panic."""

from typing import Protocol

from rustkernel.errors import KernelFault
from rustkernel.model import panic_record, print_log
from rustkernel.model.artifact import Artifact
from rustkernel.model.record_layouts import PANIC_SYMBOL, PRINT_BYTES, PRINT_HEADER_BYTES, PRINT_SYMBOL


class Statics(Protocol):
    """The global variables of a module that a device has loaded."""

    addresses: dict[str, int]
    """The device address of each variable, by its symbol."""

    def peek(self, address: int, size: int) -> bytes | None:
        """Reads device memory. Returns None if the host cannot reach the address."""

    def poke(self, symbol: str, data: bytes) -> None:
        """Overwrites the start of a variable."""


def collect(artifact: Artifact, statics: Statics) -> tuple[str, KernelFault | None]:
    """Returns the printed text and the panic, if there is one. Clears both for the next launch."""
    printed, fault = "", None
    if (log_address := statics.addresses.get(PRINT_SYMBOL)) and any(
        statics.peek(log_address, PRINT_HEADER_BYTES) or b""
    ):
        printed = print_log.read(log_address, statics.peek)
        statics.poke(PRINT_SYMBOL, bytes(PRINT_BYTES))
    # The record begins with its site and its item count, of four bytes each.
    if artifact.sites and any(statics.peek(statics.addresses[PANIC_SYMBOL], 4) or b""):
        fault = panic_record.read(artifact, statics.addresses[PANIC_SYMBOL], statics.peek)
        statics.poke(PANIC_SYMBOL, bytes(8))
    return printed, fault
