"""The Ampere and Hopper modules of `cuda_device`, against NumPy."""

import contextlib
import functools

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.model import architectures
from support import ARCH, source


@functools.cache
def hopper_kernels(compiler):
    return rk.compile(source("hardware_api"), compiler, "sm_90a")


@pytest.fixture
def module(device, compiler):
    if device == "gpu" and architectures.number(ARCH) != 90:
        pytest.skip("these kernels need a Hopper GPU")
    return hopper_kernels(compiler)


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-8, 8, shape).astype("f4")


def test_a_warp_multiplies_copied_tiles(module):
    a, b, out = small_integers(16, 16), small_integers(16, 8), np.zeros(128, "f4")
    module.warp_product[1, 32](a.astype("f2").ravel().view("u4"), b.astype("f2").ravel().view("u4"), out)
    np.testing.assert_array_equal(out.reshape(16, 8), a @ b + 1)


def test_a_warpgroup_multiplies_through_the_fixed_descriptor(module):
    memories = small_integers(2, 1024)
    # Rows are 32 bytes apart, groups of 8 rows start 128 bytes apart, and bit 7 of an address flips its bit 4.
    row, k = np.indices((64, 16))
    address = row // 8 * 128 + row % 8 * 32 + k * 2
    a, b = memories[:, (address ^ address >> 3 & 16) // 2]
    out = np.zeros((128, 4, 8), "f4")
    module.warpgroup_product[1, 128](*(memories.view("u4") >> 16).astype("u2").view("u4"), out)
    t, i = np.indices((128, 32))
    expected = (a @ b.T)[t // 32 * 16 + t % 32 // 4 + i // 2 % 2 * 8, i // 4 * 8 + t % 4 * 2 + i % 2]
    np.testing.assert_array_equal(out.reshape(128, 32), expected)


def test_tma_coordinates_start_at_the_innermost_axis(module):
    x, out = np.arange(96, dtype="u4").reshape(3, 4, 8), np.zeros((2, 3, 4), "u4")
    module.move_box[1, 32](rk.tensor_map(x, (2, 2, 4)), rk.tensor_map(out, (2, 2, 4), mutable=True))
    np.testing.assert_array_equal(out[:, 1:], x[1:, 2:, 4:])
    assert not out[:, 0].any()


def test_one_thread_alone_in_inval_is_a_warning(module, device):
    out = np.zeros(64, "u4")
    with pytest.warns(match="call it in every thread") if device == "sim" else contextlib.nullcontext():
        module.lone_invalidation[1, 64](out)
    assert out.all()


def test_the_blocks_of_a_cluster_know_and_reach_each_other(module):
    out = np.zeros((24, 5), "u4")
    module.neighbours[(6, 4), 1](out)
    y, x = np.divmod(np.arange(24), 6)
    rank = x % 2 + y % 2 * 2
    next_y, next_x = np.divmod((rank + 1) % 4, 2)
    neighbour = (y // 2 * 2 + next_y) * 6 + x // 2 * 2 + next_x
    expected = [rank, x % 2 + y % 2 * 10, x // 2 + y // 2 * 3, np.full(24, 6), neighbour]
    np.testing.assert_array_equal(out.T, expected)


def test_a_grid_synchronises(module):
    x = np.arange(192, dtype="u4")
    module.rotate[(3, 2), 32](x)
    np.testing.assert_array_equal(x, np.roll(np.arange(192), -99))


def test_a_grid_barrier_needs_its_attribute(compiler):
    # A GPU may still have the workspace of an earlier cooperative launch.
    with pytest.raises(rk.KernelFault, match=r"#\[cooperative_launch\]"):
        hopper_kernels(compiler).rotate_without_the_attribute.on("sim")[2, 32](np.zeros(64, "u4"))


@pytest.mark.parametrize(
    ("attribute", "message"),
    [("cluster_launch(2, 0)", "one to three positive literals"), ("cooperative_launch(2)", "with no arguments")],
)
def test_a_malformed_launch_attribute_is_explained(attribute, message):
    with pytest.raises(rk.CompileError, match=message):
        rk.compile(f"use cuda_device::*;\n#[{attribute}]\n#[kernel]\npub fn k() {{}}", "rustc")
