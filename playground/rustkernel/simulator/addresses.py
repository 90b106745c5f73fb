"""Where arrays lie in the simulated address spaces.

As on a GPU, shared, local and constant memory each have addresses of their own, and appear in the generic address space
through a window. A global address is the same as its generic one. Arrays are far apart at irregular distances, so that
a stray pointer lands in none of them.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_WINDOW_BITS = 61
_LOCAL = 1 << _WINDOW_BITS
WINDOWS: dict[str | None, int] = {
    None: 0,
    "global": 0,
    "local": _LOCAL,
    "param": _LOCAL,
    "const": 2 << _WINDOW_BITS,
    # Bit 31 keeps the low half of a generic address from being a valid shared address.
    "shared": 3 << _WINDOW_BITS | 1 << 31,
}
"""What to add to an address in each state space to get the generic address. None is the generic space itself."""

FUNCTIONS = 3 << 59
"""The address of the first function. It lies above every global array."""

PAGE = 4096

PACKED_RANGE = 1 << 18
"""The shared addresses that fit in a matrix descriptor."""
_RESERVED_SHARED_BYTES = 1024


def place(space: str, number: int, align: int) -> int:
    """Returns the generic address of the array that has this number in its state space.

    The address is a multiple of `align`, and not of twice that. A GPU promises no more than the declared alignment, so
    code that needs more must fail here too.
    """
    if space == "shared":  # Compilers keep these addresses in 32 bits.
        slot = (number * 613 % 1021 + 1) << 21 | (number * 7919 + 77) % 512 << 10
    else:
        slot = (number * 648391 % 2**20 + 1) << 40 | (number + 1) * 2654435761 % 2**27 << 12
    return WINDOWS[space] + slot - slot % (2 * align) + align


def pack_shared(variables: Sequence[tuple[int, int]]) -> list[int]:
    """Returns a generic address for each size and alignment, such that all the shared addresses are in `PACKED_RANGE`.

    As far as there is room, the arrays still lie apart, and still have no more than their declared alignment.
    """
    spare = PACKED_RANGE - _RESERVED_SHARED_BYTES - sum(size + 2 * align for size, align in variables)
    gap, end, bases = max(spare, 0) // (len(variables) + 1), _RESERVED_SHARED_BYTES, []
    for size, align in variables:
        start = end + gap
        start += (align - start) % (2 * align if spare >= 0 else align)
        bases.append(WINDOWS["shared"] + start)
        end = start + size
    return bases


def reach(space: str) -> int:
    """Returns how far from an array a stray address can be, and still be reported as an index out of its bounds."""
    return 1 << 19 if space == "shared" else 1 << 38


def is_in_window(addresses: NDArray[np.uint64], space: str) -> NDArray[np.bool_]:
    """Returns whether each generic address lies in a state space's window."""
    is_inside: NDArray[np.bool_] = addresses >> _WINDOW_BITS == WINDOWS[space] >> _WINDOW_BITS
    return is_inside
