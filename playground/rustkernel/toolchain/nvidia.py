"""libdevice, ptxas, tileiras and nvdisasm, from NVIDIA's wheels."""

import functools
import hashlib
import importlib.util
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from rustkernel.errors import ToolchainError
from rustkernel.toolchain import process

LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
PTXAS = "bin/ptxas"
TILEIRAS = "bin/tileiras"
NVDISASM = "bin/nvdisasm"
_WHEELS = {LIBDEVICE: "nvidia-nvvm", PTXAS: "nvidia-cuda-nvcc", TILEIRAS: "nvidia-cuda-tileiras"}


def find(file: str) -> Path | None:
    spec = importlib.util.find_spec("nvidia")
    paths = (Path(root, "cu13", file) for root in (spec and spec.submodule_search_locations) or ())
    return next((path for path in paths if path.exists()), None)


def require(file: str) -> Path:
    found = find(file)
    if not found:
        raise ToolchainError(f"NVIDIA's {Path(file).name} is missing. Run `pip install '{_WHEELS[file]}>=13,<14'`.")
    return found


@functools.cache
def libdevice_digest() -> str | None:
    path = find(LIBDEVICE)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path else None


@functools.cache
def wheel_version(name: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def locate(file: str) -> Path | None:
    """For a tool whose version does not matter, which a CUDA toolkit on PATH may supply."""
    found = find(file) or shutil.which(Path(file).name)
    return Path(found) if found else None


def complaints(ptx: str, arch: str) -> str:
    """ptxas's errors, or nothing if it accepts the PTX."""
    said = _assemble(require(PTXAS), ptx, arch, "-o", os.devnull).stderr
    return "\n".join(line for line in said.split("\n") if re.search(r"(error|fatal) +:", line))


class MachineCode(NamedTuple):
    cubin: bytes
    registers: int
    spilled_bytes: int


@functools.lru_cache(maxsize=16)
def machine_code(ptx: str, arch: str, entry: str) -> MachineCode | None:
    """One kernel as ptxas makes it, to look at: the driver makes its own. None if there is no ptxas that can."""
    if not (ptxas := locate(PTXAS)):
        return None
    with tempfile.NamedTemporaryFile(prefix="rustkernel-") as file:
        said = _assemble(ptxas, ptx, arch, "-lineinfo", f"--entry={entry}", "-o", file.name).stderr
        registers, spills = re.search(r"Used (\d+) registers", said), re.findall(r"(\d+) bytes spill stores", said)
        return (
            MachineCode(Path(file.name).read_bytes(), int(registers[1]), sum(map(int, spills))) if registers else None
        )


def disassemble(cubin: bytes) -> str | None:
    if not (nvdisasm := locate(NVDISASM)):
        return None
    with tempfile.NamedTemporaryFile(prefix="rustkernel-") as file:
        Path(file.name).write_bytes(cubin)
        return process.run([nvdisasm, "--print-code", "--print-line-info", file.name]).stdout or None


def _assemble(ptxas: Path, ptx: str, arch: str, *options: str) -> process.Result:
    # CUDA 13 no longer assembles for Volta.
    return process.run([ptxas, "-v", f"-arch={'sm_75' if arch in ('sm_70', 'sm_72') else arch}", *options, "-"], ptx)
