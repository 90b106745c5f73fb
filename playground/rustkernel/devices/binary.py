"""A kernel's machine code, and the resources that it uses. Reading them needs no GPU."""

import base64
import math
import re
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from rustkernel.isa import cubin
from rustkernel.model import architectures
from rustkernel.model.artifact import Artifact, TileCode
from rustkernel.model.signature import Signature

if TYPE_CHECKING:
    from rustkernel.toolchain.nvidia import MachineCode

_DEFAULT_TILE_THREADS = 128


class Usage(NamedTuple):
    """Registers and spilled bytes are per thread. Shared memory and threads are per block."""

    registers: int
    spilled_bytes: int
    shared_bytes: int
    threads: int


class Binary(ABC):
    """The machine code of one kernel."""

    tile_ir: str | None = None
    remarks = ""

    def __init__(self, artifact: Artifact, signature: Signature, arch: str | None = None) -> None:
        self._ptx, self._arch, self._signature = artifact.ptx, arch or artifact.request.arch, signature
        self._may_run_tools = artifact.may_compile

    def sass(self) -> str | None:
        """The disassembled machine code, or None if no nvdisasm can read it."""
        if not (self._may_run_tools and (image := self.cubin())):
            return None
        from rustkernel.toolchain import nvidia

        return nvidia.disassemble(image)

    @abstractmethod
    def cubin(self) -> bytes:
        """The cubin, which is empty if no ptxas can assemble it."""

    @abstractmethod
    def usage(self, threads: int = 1, dynamic_bytes: int = 0) -> Usage | None:
        """What a launch with this block size and dynamic shared memory uses, or None if no ptxas can tell."""


class _SimtBinary(Binary):
    """PTX, which ptxas assembles on demand."""

    def cubin(self) -> bytes:
        assembled = self._assemble()
        return assembled.cubin if assembled else b""

    def usage(self, threads: int = 1, dynamic_bytes: int = 0) -> Usage | None:
        assembled = self._assemble()
        if not assembled:
            return None
        shared_bytes = self._signature.shared_bytes + dynamic_bytes
        return Usage(assembled.registers, assembled.spilled_bytes, shared_bytes, threads)

    def _assemble(self) -> "MachineCode | None":
        if not self._may_run_tools:
            return None
        from rustkernel.toolchain import nvidia

        return nvidia.machine_code(self._ptx, self._arch, self._signature.symbol)


class _TileBinary(Binary):
    """A cubin from tileiras, which has chosen the block size and the shared memory itself."""

    def __init__(self, artifact: Artifact, signature: Signature, code: TileCode) -> None:
        super().__init__(artifact, signature)
        self._code = code
        self.tile_ir, self.remarks = code.text, code.remarks

    def cubin(self) -> bytes:
        return base64.b64decode(self._code.cubin)

    def usage(self, threads: int = 1, dynamic_bytes: int = 0) -> Usage:
        image = self.cubin()
        registers, stack_bytes = cubin.registers_and_stack(image)
        shared_bytes = cubin.shared_bytes(image, self._signature.symbol) - architectures.reserved_bytes(self._arch)
        block = re.search(r"^\.(?:req|max)ntid ([\d, ]+)", self._ptx, re.M)
        threads = math.prod(map(int, block[1].split(","))) if block else _DEFAULT_TILE_THREADS
        return Usage(registers, stack_bytes, max(shared_bytes, 0), threads)


def binary_of(artifact: Artifact, signature: Signature, arch: str | None = None) -> Binary:
    """The machine code of one of an artifact's kernels. PTX is assembled for `arch`, or else for its own target."""
    return _TileBinary(artifact, signature, artifact.tile) if artifact.tile else _SimtBinary(artifact, signature, arch)
