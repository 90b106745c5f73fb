"""Cluster and cooperative launches, and their limits."""

import numpy as np
import pytest

import rustkernel as rk
from support import hopper, poison


def test_the_largest_cluster_runs(device, compiler):
    out = poison(32 * 32, dtype="u4")
    hopper("launching", compiler).ranks[32, 32].check(out, expect=np.arange(32 * 32) // 32 % 16)


def test_a_cluster_must_fit_the_gpu_and_divide_the_grid(compiler):
    module = hopper("launching", compiler)
    with pytest.raises(rk.ArgumentError, match=r"have 32 blocks, but sm_90 allows at most 16"):
        module.oversized[(8, 4), 1]()
    with pytest.raises(rk.ArgumentError, match=r"whole number of clusters.*Try \(32, 1, 1\)"):
        module.ranks[17, 32](poison(32, dtype="u4"))


def test_an_older_architecture_does_not_lose_the_cluster_silently(compiler):
    source = "#[cuda_device::kernel]\n#[cuda_device::cluster_launch(2, 1, 1)]\npub fn k() {}"
    with pytest.raises(rk.CompileError, match=r'pass `arch="sm_90"`'):
        rk.compile(source, compiler, "sm_80")


def test_a_cooperative_launch_synchronises_its_grid(device, compiler):
    scratch, out = poison(2, 40 * 64, dtype="u4")
    hopper("launching", compiler).mirror[40, 64](scratch, out)
    assert np.array_equal(out, np.arange(40 * 64)[::-1])


def test_a_cooperative_grid_must_fit_the_gpu(device):
    scratch, out = poison(2, 265 * 1024, dtype="u4")
    with pytest.raises(rk.ArgumentError, match=r"grid \(265, 1, 1\) has 265.*such blocks: 2 on each of \d+ multi"):
        hopper("launching").mirror[265, 1024](scratch, out)
    assert (out == 111).all()


@pytest.mark.gpu
def test_a_cooperative_launch_repeats_on_a_stream_and_in_a_worker(cupy):
    mirror, stream = hopper("launching").mirror[40, 64], cupy.cuda.Stream()
    for kernel in [*[mirror.on(stream=stream)] * 4, mirror.on("isolated")]:
        scratch, out = cupy.zeros((2, 40 * 64), "u4")
        kernel(scratch, out)
        rk.synchronize()
        assert np.array_equal(out.get(), np.arange(40 * 64)[::-1])
