"""GPU architectures, as PTX names them."""

import re

from rustkernel.errors import ArgumentError

DEFAULT = "sm_90"
# The most shared memory that a block can have, in KB.
_SHARED = {70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227}
_SHARED |= {100: 227, 101: 227, 103: 227, 110: 227, 120: 99, 121: 99}
KNOWN = tuple(_SHARED)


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


def shared_bytes(arch: str) -> int:
    return _SHARED[number(arch)] << 10


def runs_on(arch: str, capability: int) -> bool:
    return number(arch) == capability if arch.endswith("a") else number(arch) <= capability
