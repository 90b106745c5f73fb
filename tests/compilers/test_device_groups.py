"""Cooperative groups and the compile-time helpers of `cuda_device`, against NumPy."""

import collections

import numpy as np
import pytest

import rustkernel as rk
from support import build

X = np.random.default_rng(0).integers(0, 1000, 256).astype("u4")


def test_tiles_of_a_warp(device, kernels):
    out = np.zeros((64, 16), "u4")
    kernels("groups").tiles[1, (16, 2, 2)](X, out)
    x, rank = X[:64].reshape(8, 8), np.arange(8)
    expected = [
        rank,
        8,
        x[:, [3]],
        x[:, rank ^ 5],
        x[:, np.where(rank + 3 < 8, rank + 3, rank)],
        x[:, np.where(rank >= 2, rank - 2, rank)],
        (x % 2 << rank).sum(1, keepdims=True),
        (x % 8 == 0).any(1, keepdims=True),
        (x % 8 != 0).all(1, keepdims=True),
        *(op.reduce(x, 1, keepdims=True) for op in (np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or)),
        np.bitwise_xor.accumulate(x, 1),
        x.reshape(2, 32).cumsum(1).reshape(8, 8),
    ]
    np.testing.assert_array_equal(out.T.reshape(16, 8, 8), np.broadcast_arrays(*expected))


def test_coalesced_threads(device, compiler):
    out = np.zeros((32, 6), "u4")
    build("groups", compiler).odd_lanes[1, 32](X, out)
    (members,) = np.nonzero(X[:32] % 2)
    x, ranks = X[members], np.arange(len(members))
    below = np.where(np.isin(members + 1, members), X[members + 1], x)
    expected = [ranks, len(x), np.roll(x, -1), below]
    # An early cuda-oxide numbers the bits of these masks by lane.
    if compiler == "rustc":
        expected += [((x % 4 == 1) << ranks).sum(), ((x[:, None] % 3 == x % 3) << ranks).sum(1)]
    np.testing.assert_array_equal(out[members].T[: len(expected)], np.broadcast_arrays(*expected))


def check_blocks(module, block):
    size = int(np.prod(block))
    x, out = X[: 2 * size].astype("i4") - 500, np.zeros((2 * size, 3), "i4")
    module.blocks[(1, 2), block](x, out)
    x = x.reshape(2, size)
    expected = np.broadcast_arrays(x.sum(1, keepdims=True), x.min(1, keepdims=True), x.cumsum(1))
    np.testing.assert_array_equal(out.T.reshape(3, 2, size), expected)


def test_block_reductions_and_scans(device, kernels):
    check_blocks(kernels("groups"), (16, 4, 2))


@pytest.mark.parametrize("block", [1, 7, 32, 33, 64, (25, 4)])
def test_a_block_may_have_fewer_warps_or_a_partial_one(device, block):
    check_blocks(build("groups"), block)


def test_too_little_scratch_space_is_a_panic(device):
    with pytest.raises(rk.KernelPanic, match="fewer elements than the block has warps"):
        build("groups").blocks[1, 160](np.zeros(160, "i4"), np.zeros((160, 3), "i4"))


def test_fragments_swizzles_and_register_groups(device, kernels):
    out = np.zeros((128, 8), "u8")
    kernels("groups").layouts[1, 128](out)
    t = np.arange(128)
    # In the PTX ISA, each four lanes hold a row of the top half, and the same row of the bottom half.
    owners = t.reshape(8, 4, 2, 2).transpose(2, 0, 1, 3).reshape(16, 8)
    row, col = np.divmod(owners.ravel().argsort(), 8)
    expected = [row, col, t, (32 + row) * 100 + 8 + col, (row < 9) & (col < 5), t ^ (t >> 3 & 0b110)]
    expected += [np.where(t % 4 == 3, t, t % 4 + 1), t + 4]
    np.testing.assert_array_equal(out.T, expected)


def test_the_costs_of_accesses(device, kernels):
    out = np.zeros((6, 4), "u8")
    kernels("groups").access_costs[1, 6](out)
    cases = [(1, 0, 4), (1, 1, 4), (32, 3, 4), (6, 0, 8), (0, 9, 2), (1, 1, 200)]
    for found, (stride, first, size) in zip(out.tolist(), cases, strict=True):
        starts = [(first + lane * stride) * size for lane in range(32)]
        banks = collections.Counter(start // 4 % 32 for start in starts)
        lines = len({(start + byte) // 128 for start in starts for byte in range(size)})
        assert found == [max(banks.values()), len(banks), lines, max(lines - -(-32 * size // 128), 0)]


def test_a_text_operand(device, kernels):
    x, out = X * 4_000_000, np.zeros(256, "u8")
    kernels("groups").text_operand[1, 256](x, out)
    np.testing.assert_array_equal(out, x.astype("u8") ** 2)


def test_128_bit_operands(device):
    swap = build("wide_operands").swap_halves
    if device == "sim":
        pytest.skip("the simulator has no 128-bit registers")
    x = np.array([1, 2, 3, 4], "u8")
    swap[1, 1](x)
    assert x.tolist() == [2, 1, 4, 3]


def test_a_policy_gives_a_generic_kernel_its_bounds_and_unrolling(device, kernels):
    x = np.zeros(7, "u4")
    kernels("policies").fill[1, 1](x, P="Small")
    assert x.tolist() == [5] * 7
    with pytest.raises(rk.ArgumentError, match="64"):
        kernels("policies").fill[1, 65](x, P="Small")
