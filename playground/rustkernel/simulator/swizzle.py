"""The swizzle of shared memory that TMA copies and `wgmma` have in common."""

from rustkernel.simulator.regions import Array

CHUNK_BYTES = 16
"""A swizzle moves chunks of this size, and never the bytes within one."""


def swizzled(addresses: Array, span: int) -> Array:
    """Returns where a swizzle of 32, 64 or 128 bytes puts these shared addresses. A span of 0 leaves them in place.

    Each chunk's number within its span is XORed with the number of its 128-byte line, so the function is its own
    inverse. It acts on addresses, not on offsets within an array.
    """
    return addresses ^ (addresses >> 7 & span // CHUNK_BYTES - 1) << 4 if span else addresses
