"""The launches of the kernels in plain/kernels.rs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    """A launch with one thread for each element of the output, which is the kernel's last argument."""

    name: str
    inputs: tuple[Any, ...]
    outputs: int
    dtype: type = np.float32


def cases(scale: int) -> Iterator[Case]:
    """Yields a launch of each kernel. A `scale` of 64 fills a GPU, and 1 suits the simulator."""
    rng = np.random.default_rng(0)

    def floats(count: int) -> Any:
        return rng.random(count, np.float32)

    def below(limit: int, count: int, dtype: type = np.uint32) -> Any:
        return rng.integers(limit, size=count, dtype=dtype)

    n, side, cube = 32 * scale, 64 * scale, 6 * scale
    image, pixels, rows = floats(side * side), side * side, 256 * scale * scale
    square = image[: n * n]

    yield Case("matmul", (n, square, floats(n * n)), n * n)
    yield Case("matmul_tiled", (n, square, floats(n * n)), n * n)
    yield Case("triangular", (n, square, floats(n * n)), n * n)
    yield Case("convolve_clamped", (side, side, 3, image, floats(49)), pixels)
    yield Case("box_blur", (side, side, 2, image), pixels)
    yield Case("convolve_5x5", (side, side, image, floats(25)), pixels)
    edge = 4 * scale
    yield Case("conv_layer", (edge, 32, floats(32 * (edge + 2) ** 2), floats(32 * 32 * 9)), 32 * edge * edge)
    yield Case("fir", (image, floats(64), 64), pixels)
    yield Case("circular", (pixels, 32, image, floats(32)), pixels)
    yield Case("heat_3d", (cube, floats(cube**3)), cube**3)
    yield Case("laplace", (side, side, image), pixels)
    yield Case("life", (side, side, below(2, pixels)), pixels, np.uint32)
    yield Case("max_pool", (side, 4, image), pixels // 16)

    start = np.concatenate([[0], np.cumsum(8 + below(48, rows))]).astype(np.uint32)
    yield Case("spmv", (start, below(rows, start[-1]), floats(start[-1]), floats(rows)), rows)
    near = (np.tile(np.arange(rows, dtype=np.int32), 24) + below(64, 24 * rows, np.int32)) % rows
    padded = np.where(floats(24 * rows) < 0.2, -1, near).astype(np.int32)
    yield Case("spmv_padded", (rows, 24, padded, floats(24 * rows), floats(rows)), rows)
    yield Case("embedding_bag", (32, 64, below(pixels // 64, pixels // 8), image), pixels // 4)
    corners = (np.arange(pixels, dtype=np.uint32) // 4 + below(64, pixels)) % pixels
    yield Case("mesh_average", (corners, image), pixels // 4)

    yield Case("column_variance", (256, pixels // 256, image), pixels // 256)
    yield Case("strided_dot", (pixels, image, floats(pixels)), pixels // 128)
    yield Case("lane_sums", (side, image), 32 * side)
    yield Case("histogram", (pixels, below(pixels // 64, pixels)), pixels // 64, np.uint32)
    yield Case("nearest", (rows, 32, 16, image, floats(32 * 16)), rows, np.uint32)
    yield Case("potential", (256 * scale, floats(3 * 2048 * scale)), 2048 * scale)
    yield Case("polynomial", (63, floats(64), image), pixels)
    yield Case("binary_search", (rows // 16, np.sort(floats(rows // 16)), image), pixels, np.uint32)
    text = (floats(pixels + 64) < 0.02).astype(np.uint8)
    yield Case("match_length", (64, text, np.zeros(64, np.uint8)), pixels, np.uint32)
