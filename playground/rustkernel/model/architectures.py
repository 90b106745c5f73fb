"""The GPU architectures that rustkernel compiles for, and their limits. They go by PTX's names, such as `sm_90`."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rustkernel.errors import ArgumentError

DEFAULT = "sm_90"
STACK_BYTES = 16 << 10
"""The stack for each thread of a recursive kernel. The driver's default is only 1 KB."""

DEFAULT_SHARED_BYTES = 48 << 10
"""The shared memory that a block may have without asking for more, on every architecture."""

PORTABLE_CLUSTER_BLOCKS = 8
"""The largest cluster that every GPU with clusters can run."""

# The most shared memory that a block can have, in KB.
_SHARED_KB = {70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 90: 227}
_SHARED_KB |= {100: 227, 103: 227, 107: 227, 110: 227, 120: 99, 121: 99}

KNOWN = tuple(_SHARED_KB)
OLDEST_TILE = 80
OLDEST_FOR_CUDA_13 = 75

# LLVM has no sm_107, and its sm_88 needs the newest drivers. The driver compiles PTX of these older targets for both.
_LLVM_SUBSTITUTES = {"sm_88": "sm_87", "sm_107": "sm_103"}
# The most warps and blocks that can be resident on a multiprocessor.
_USUAL_RESIDENT_LIMITS = (64, 32)
_RESIDENT_LIMITS = {
    75: (32, 16),
    86: (48, 16),
    87: (48, 16),
    88: (48, 16),
    89: (48, 24),
    107: (32, 16),
    110: (48, 24),
    120: (48, 24),
    121: (48, 24),
}
# The multiprocessors of each architecture's largest GPU.
_MULTIPROCESSORS = {70: 80, 72: 8, 75: 72, 80: 108, 86: 84, 87: 16, 89: 142, 90: 132, 100: 148, 103: 160, 110: 20}
_MULTIPROCESSORS |= {120: 188, 121: 48}
# A multiprocessor has four partitions, each with its own register file.
_PARTITIONS, _REGISTERS_PER_PARTITION = 4, 16384
# A warp's registers and a block's shared memory are allocated in multiples of these.
_REGISTER_UNIT, _SHARED_UNIT_BYTES = 256, 128


def number(arch: str) -> int:
    """Returns an architecture's number, such as 90 for both sm_90 and sm_90a. Refuses an unknown architecture."""
    match = re.fullmatch(r"sm_([1-9]\d+)(a?)", arch, re.ASCII) if isinstance(arch, str) else None
    if not match or int(match[1]) not in KNOWN or (match[2] and int(match[1]) < 90):
        names = ", ".join(f"sm_{known}" for known in KNOWN)
        advice = "CUDA 13 calls it sm_110." if arch in ("sm_101", "sm_101a") else f"Use one of {names}."
        raise ArgumentError(f"{arch!r} is not an architecture that rustkernel compiles for. {advice}")
    return int(match[1])


def as_list(arch: str | Iterable[str]) -> tuple[str, ...]:
    """Checks an `arch` argument, which is one architecture or several, and returns them with the oldest first."""
    names = list(arch) if isinstance(arch, Iterable) and not isinstance(arch, str | bytes) else [arch]
    if not names:
        raise ArgumentError('`arch` is empty. Name an architecture such as "sm_90", or leave `arch` out.')
    if isinstance(arch, str) and "," in arch:
        raise ArgumentError(f"{arch!r} is not one architecture. Pass a list: {re.findall('[^, ]+', arch)}.")
    return tuple(dict.fromkeys(map(str, sorted(names, key=_age))))


def for_gpu(capability: int) -> str:
    """Returns the newest known architecture that a GPU can run. The driver compiles older PTX for newer GPUs."""
    return f"sm_{max((known for known in KNOWN if known <= capability), default=KNOWN[0])}"


def specific_form(arch: str) -> str:
    """Returns an architecture's `a` form, such as sm_90a for sm_90, or the architecture itself if it has none."""
    return f"sm_{number(arch)}a" if number(arch) >= 90 and arch not in _LLVM_SUBSTITUTES else arch


def for_llvm(arch: str) -> str:
    """Returns the target that LLVM must be given to write a SIMT kernel's PTX for an architecture."""
    if arch == "sm_107a":
        raise ArgumentError("LLVM cannot compile SIMT kernels for sm_107a. Use sm_107.")
    return _LLVM_SUBSTITUTES.get(arch, arch)


def shared_bytes(arch: str) -> int:
    """Returns the most shared memory that a block can have."""
    return _SHARED_KB[number(arch)] << 10


def reserved_bytes(arch: str) -> int:
    """Returns the shared memory that CUDA reserves for itself in each block."""
    return 1024 if number(arch) >= 80 else 0


def cluster_blocks(arch: str) -> int:
    """Returns the most blocks that a cluster can have."""
    if number(arch) < 90:
        return 1
    return 2 * PORTABLE_CLUSTER_BLOCKS if number(arch) < 110 else PORTABLE_CLUSTER_BLOCKS


def multiprocessors(arch: str) -> int | None:
    """Returns how many multiprocessors the architecture's largest GPU has, or None if that is unknown."""
    return _MULTIPROCESSORS.get(number(arch))


def occupancy(arch: str, threads: int, registers: int, shared: int) -> float:
    """Returns the theoretical occupancy, from a block's threads and shared bytes and each thread's registers."""
    max_warps, _ = _RESIDENT_LIMITS.get(number(arch), _USUAL_RESIDENT_LIMITS)
    return resident_blocks(arch, threads, registers, shared) * (round_up(threads, 32) // 32) / max_warps


def resident_blocks(arch: str, threads: int, registers: int, shared: int) -> int:
    """Returns how many blocks a multiprocessor can hold at once. The arguments are those of `occupancy`."""
    max_warps, max_blocks = _RESIDENT_LIMITS.get(number(arch), _USUAL_RESIDENT_LIMITS)
    warps_per_block = round_up(threads, 32) // 32
    registers_per_warp = round_up(32 * max(registers, 1), _REGISTER_UNIT)
    shared_per_block = round_up(shared, _SHARED_UNIT_BYTES) + reserved_bytes(arch)
    return min(
        max_blocks,
        max_warps // warps_per_block,
        _PARTITIONS * (_REGISTERS_PER_PARTITION // registers_per_warp) // warps_per_block,
        (shared_bytes(arch) + reserved_bytes(arch)) // max(shared_per_block, 1),
    )


def runs_on(arch: str, capability: int, is_tile: bool = False) -> bool:
    """Returns whether code that was compiled for `arch` runs on a GPU of this compute capability.

    PTX runs on every later GPU, unless its target ends in `a`. A tile kernel is a cubin, which runs only within its
    major version. From sm_90 on, tileiras builds that cubin for exactly one chip.
    """
    target = number(arch)
    if arch.endswith("a") or (is_tile and target >= 90):
        return target == capability
    return target <= capability and (not is_tile or target // 10 == capability // 10)


@functools.lru_cache(maxsize=256)
def best_fit(archs: tuple[str, ...], capability: int, is_tile: bool = False) -> str | None:
    """Returns the newest of these architectures that a GPU can run, or None. sm_90a counts as newer than sm_90."""
    return max((arch for arch in archs if runs_on(arch, capability, is_tile)), key=_age, default=None)


def nearest(archs: Sequence[str], capability: int) -> str:
    """Returns the newest of these architectures that is no newer than a GPU, or else the oldest of them."""
    older = (arch for arch in archs if number(arch) <= capability)
    return max(older, key=_age, default=min(archs, key=_age))


def _age(arch: Any) -> tuple[int, str]:
    return number(arch), arch


def round_up(value: int, unit: int) -> int:
    """The least multiple of `unit` that is at least `value`."""
    return value + -value % unit
