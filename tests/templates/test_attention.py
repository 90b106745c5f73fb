"""The gallery's two fast attention kernels against NumPy. On the simulator, these also show that they have no race."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from support import build, floats, hopper

BF16 = ml_dtypes.bfloat16


class Problem(NamedTuple):
    dtype: type
    head_size: int
    is_causal: bool
    heads: int
    kv_heads: int
    queries: int
    keys: int
    lengths: list[int]
    spread: float = 1.0
    """A factor on the scores. A large one makes each row's maximum matter."""

    @property
    def scale(self):
        return self.spread / self.head_size**0.5

    @property
    def tolerances(self):
        """The weights and the results are each rounded once."""
        return dict.fromkeys(("rtol", "atol"), float(ml_dtypes.finfo(self.dtype).eps))

    def arrays(self):
        """Returns `q`, `k`, `v` and an `out` of NaNs."""
        q = floats(len(self.lengths), self.heads, self.queries, self.head_size, dtype=self.dtype)
        k, v = floats(2, len(self.lengths), self.kv_heads, self.keys, self.head_size, dtype=self.dtype)
        return q, k, v, np.full_like(q, np.nan)

    def expected(self, q, k, v):
        k, v = (np.repeat(x.astype("f8"), self.heads // self.kv_heads, axis=1) for x in (k, v))
        out = np.zeros(q.shape)
        for b, length in enumerate(self.lengths):
            if length:
                scores = q[b].astype("f8") @ k[b, :, :length].swapaxes(1, 2) * self.scale
                scores = np.where(np.tri(self.queries, length, dtype=bool) | (not self.is_causal), scores, -np.inf)
                weights = np.exp(scores - scores.max(2, keepdims=True))
                out[b] = weights / weights.sum(2, keepdims=True) @ v[b, :, :length]
        return out


PROBLEMS = {
    "causal": Problem(np.float16, 128, True, 1, 1, 384, 384, [384]),
    "full, of other keys": Problem(BF16, 128, False, 2, 1, 70, 391, [391], spread=30),
    "causal, grouped and ragged": Problem(BF16, 64, True, 4, 2, 131, 131, [131, 77]),
    "full and ragged": Problem(np.float16, 64, False, 1, 1, 1, 257, [257, 0, 128, 1], spread=8),
}


def simt_arguments(problem, q, k, v, out):
    maps = [rk.tensor_map(x, (1, 1, 128, 64), 128) for x in (q, k, v)] + [rk.tensor_map(out, (1, 1, 16, 64), 128, True)]
    lengths, counter = np.array(problem.lengths, "u4"), np.zeros(1, "u4")
    return *maps, lengths, counter, *q.shape[1:], k.shape[1], problem.scale, problem.is_causal


def check_simt(problem, compiler, blocks, arrays):
    kernel = hopper("attention_hopper", compiler)["attention_bf16" if problem.dtype is BF16 else "attention_f16"]
    expect = {"out": problem.expected(*arrays[:3]), "counter": [0]}
    kernel[blocks, 384].check(*simt_arguments(problem, *arrays), expect=expect, **problem.tolerances)


def check_tiles(problem, rows, columns):
    q, k, v, out = arrays = problem.arrays()
    expect = problem.expected(q, k, v).reshape(-1, *q.shape[2:])
    q, k, v, out = (x.reshape(-1, *x.shape[2:]) for x in arrays)
    kernel = build("tiles/attention", "cutile").batched_attention.bind(BM=rows, BN=columns)
    lengths = np.array(problem.lengths, "i4")
    kernel.check(out, q, k, v, lengths, problem.scale, problem.is_causal, expect=expect, **problem.tolerances)


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_the_simt_kernel(device, compiler, problem):
    check_simt(problem, compiler, 2, problem.arrays())


# Each problem is another variant to compile.
@pytest.mark.parametrize(
    "problem",
    [pytest.param(one, id=name, marks=[pytest.mark.slow] * (one.head_size == 128)) for name, one in PROBLEMS.items()],
)
def test_the_tile_kernel(device, problem):
    check_tiles(problem, *((64, 32) if problem.head_size == 64 else (32, 64)))


@pytest.mark.parametrize("head_size", [8, 80])
def test_the_simt_kernel_takes_other_head_sizes_and_layouts_and_spare_blocks(device, head_size):
    problem = Problem(np.float16, head_size, True, 2, 1, 40, 40, [40])
    tokens_first = [x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in problem.arrays()]
    check_simt(problem, "rustc", 3, tokens_first)


@pytest.mark.gpu
@pytest.mark.parametrize("is_causal", [False, True])
def test_many_long_sequences_on_a_full_gpu(compiler, is_causal):
    problem = Problem(np.float16, 128, is_causal, 3, 3, 1100, 1100, [1100, 515, 1024, 3] * 3)
    check_simt(problem, compiler, 132, problem.arrays())


def test_the_simt_kernel_refuses_a_head_that_is_too_large():
    problem = Problem(np.float16, 256, True, 1, 1, 8, 8, [8])
    with pytest.raises(rk.ArgumentError, match="head_size <= 128"):
        hopper("attention_hopper").attention_f16[1, 384](*simt_arguments(problem, *problem.arrays()))
