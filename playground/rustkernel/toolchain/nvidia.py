"""libdevice, ptxas and tileiras, from NVIDIA's wheels."""

import functools
import hashlib
import importlib.util
import os
import re
from pathlib import Path

from rustkernel.errors import ToolchainError
from rustkernel.toolchain import process

LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
PTXAS = "bin/ptxas"
TILEIRAS = "bin/tileiras"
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


def assemble(ptx: str, arch: str, *options: str) -> process.Result:
    """Runs ptxas for what it has to say. The machine code is dropped: the driver makes its own."""
    # CUDA 13 no longer assembles for Volta.
    arch = "sm_75" if arch in ("sm_70", "sm_72") else arch
    return process.run([require(PTXAS), "-v", f"-arch={arch}", *options, "-o", os.devnull, "-"], ptx)


def complaints(ptx: str, arch: str) -> str:
    """ptxas's errors, or nothing if it accepts the PTX."""
    return "\n".join(line for line in assemble(ptx, arch).stderr.split("\n") if re.search(r"(error|fatal) +:", line))


@functools.lru_cache(maxsize=64)
def registers(ptx: str, arch: str, entry: str) -> int | None:
    """The registers that each thread of a kernel needs, or None if there is no ptxas that can tell."""
    found = find(PTXAS) and re.search(r"Used (\d+) registers", assemble(ptx, arch, f"--entry={entry}").stderr)
    return int(found[1]) if found else None
