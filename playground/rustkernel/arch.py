"""GPU architectures, as PTX names them."""

import re

from rustkernel.errors import ArgumentError

DEFAULT = "sm_90"
KNOWN = (70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121)


def number(arch: str) -> int:
    """90 for sm_90 and for sm_90a."""
    match = re.fullmatch(r"sm_([1-9]\d+)(a?)", arch, re.ASCII) if isinstance(arch, str) else None
    if not match or int(match[1]) not in KNOWN or (match[2] and int(match[1]) < 90):
        names = ", ".join(f"sm_{known}" for known in KNOWN)
        raise ArgumentError(f"{arch!r} is not an architecture that rustkernel compiles for. Use one of {names}.")
    return int(match[1])


def for_gpu(capability: int) -> str:
    """The newest architecture that a GPU can run. The driver compiles older PTX for newer cards."""
    return f"sm_{max((known for known in KNOWN if known <= capability), default=KNOWN[0])}"


def runs_on(arch: str, capability: int) -> bool:
    return number(arch) == capability if arch.endswith("a") else number(arch) <= capability
