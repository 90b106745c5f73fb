"""The gallery's Hopper GEMM. On the simulator, these also show that it has no race."""

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from support import floats, hopper


def arguments(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = np.zeros((m, n), a.dtype)
    maps = rk.tensor_map(a, (128, 64), 128), rk.tensor_map(b, (64, 64), 128), rk.tensor_map(c, (16, 64), 128, True)
    return *maps, m, n, k


@pytest.mark.parametrize(
    ("name", "m", "n", "k", "blocks"),
    [
        ("gemm_f16", 512, 512, 512, 8),
        ("gemm_f16", 1, 8, 5, 4),
        # Each block has several tiles, with more steps than a tile's store takes, and then with fewer.
        ("gemm_bf16", 300, 264, 391, 2),
        ("gemm_f16", 2310, 264, 70, 14),
    ],
)
def test_it_multiplies_matrices_of_any_size(device, compiler, name, m, n, k, blocks):
    dtype = np.float16 if name == "gemm_f16" else ml_dtypes.bfloat16
    a, b = floats(m, k + -k % 8, dtype=dtype)[:, :k], floats(k, n, dtype=dtype)
    # The sums are in f32, so the only error is the rounding of each result.
    kernel, rtol = hopper("gemm_hopper", compiler)[name][blocks, 384], float(ml_dtypes.finfo(dtype).eps)
    kernel.check(*arguments(a, b), expect=a.astype("f8") @ b.astype("f8"), rtol=rtol, atol=1e-3)


def test_it_refuses_what_it_cannot_do():
    kernel, x = hopper("gemm_hopper").gemm_f16, floats(64, 64, dtype="f2")
    with pytest.raises(rk.ArgumentError, match="multiples of 16"):
        arguments(x[:, :60].copy(), x[:60])
    with pytest.raises(rk.ArgumentError, match="whole number of clusters"):
        kernel[3, 384](*arguments(x, x))
    with pytest.raises(rk.ArgumentError, match="k >= 1"):
        kernel[2, 384](*arguments(x, x)[:-1], 0)
