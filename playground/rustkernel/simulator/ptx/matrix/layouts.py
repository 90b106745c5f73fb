"""Which lane of a warp holds which element of a matrix. The elements that one lane holds are its *fragment*."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rustkernel.simulator.grid import WARP
from rustkernel.simulator.regions import Array

_LANES = np.arange(WARP)[:, None]
# Four neighbouring lanes, a quad, share each row of A and of C, and each column of B.
_QUADS, _IN_QUAD = _LANES >> 2, _LANES & 3


@dataclass(frozen=True, eq=False)
class Layout:
    """How a warp holds a matrix, or a stack of matrices."""

    shape: tuple[int, ...]
    positions: Array
    """For each lane and each element of its fragment, the element's index in the flattened matrix."""

    @property
    def fragment_size(self) -> int:
        return int(self.positions.shape[1])

    @functools.cached_property
    def _holders(self) -> Array:
        return np.argsort(self.positions, None)

    def matrices(self, fragments: Array) -> Array:
        """Turns an array with a row for each lane into one with a matrix for each warp."""
        return fragments.reshape(-1, self.positions.size).take(self._holders, 1).reshape(-1, *self.shape)

    def fragments(self, matrices: Array) -> Array:
        """The inverse of `matrices`."""
        return matrices.reshape(-1, self.positions.size).take(self.positions, 1).reshape(-1, self.fragment_size)


def _layout(shape: tuple[int, ...], locate: Callable[[Array], tuple[Array, ...]]) -> Layout:
    """`locate` gives the coordinates of each lane's elements, from their numbers within the fragment."""
    return Layout(shape, np.ravel_multi_index(locate(np.arange(np.prod(shape) // WARP)), shape))


@functools.cache
def left(rows: int, depth: int, per_register: int) -> Layout:
    """The layout of A. Its registers go down the matrix 8 rows at a time, and then across."""

    def locate(elements: Array) -> tuple[Array, Array]:
        register, part = np.divmod(elements, per_register)
        across, down = np.divmod(register, rows // 8)
        return 8 * down + _QUADS, (4 * across + _IN_QUAD) * per_register + part

    return _layout((rows, depth), locate)


@functools.cache
def right(depth: int, per_register: int) -> Layout:
    """The layout of B, which has 8 columns. It is that of an A of 8 rows, transposed."""
    columns, rows = np.divmod(left(8, depth, per_register).positions, depth)
    return Layout((depth, 8), rows * 8 + columns)


def accumulator(rows: int, columns: int) -> Layout:
    """The layout of C and D, in which a lane holds pairs of neighbours whatever their type."""
    return left(rows, columns, 2)


# The f16 `m8n8k4` of Volta computes four separate products. Each belongs to a quad and the quad 16 lanes above it.
_PRODUCTS, _HALVES = _QUADS & 3, 4 * (_LANES >> 4)


def volta_left(order: str) -> Layout:
    if order == "row":
        return _layout((4, 8, 4), lambda i: (_PRODUCTS, _HALVES + _IN_QUAD, i))
    return _layout((4, 8, 4), lambda i: (_PRODUCTS, _HALVES + i, _IN_QUAD))


def volta_right(order: str) -> Layout:
    if order == "row":
        return _layout((4, 4, 8), lambda i: (_PRODUCTS, _IN_QUAD, _HALVES + i))
    return _layout((4, 4, 8), lambda i: (_PRODUCTS, i, _HALVES + _IN_QUAD))


def volta_accumulator(kind: str) -> Layout:
    if kind == "f16":
        return _layout((4, 8, 8), lambda i: (_PRODUCTS, _HALVES + _IN_QUAD, i))
    return _layout((4, 8, 8), lambda i: (_PRODUCTS, _HALVES + (_LANES & 1) + (i & 2), (_LANES & 2) + (i & 5)))
