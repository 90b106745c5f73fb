"""Large static shared memory as a CUDA 12 driver gets it. Those marked `gpu` give that code to a real driver."""

import re

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.devices.cuda import availability
from rustkernel.isa import ptx, shared_pool
from rustkernel.toolchain import nvidia
from support import SAXPY, hopper, poison, source

# Each kernel's arrays by their lengths, and its dynamic shared memory. The first array is aligned to 1,024 bytes.
KERNELS = {
    "three_arrays": ([30_001, 25_001, 259], 0),
    "with_dynamic": ([777, 40_001], 4 * 777),
    "small": ([300, 259], 0),
}


def test_ptxas_takes_it_where_only_48_kilobytes_may_be_static(compiler):
    text = hopper("large_shared", compiler).small.ptx.replace(".target sm_90a", ".target sm_90")
    assert "too much shared data" in nvidia.ptxas_errors(text, "sm_90")
    pooled = shared_pool.pool(text)
    assert not nvidia.ptxas_errors(pooled.ptx, "sm_90")
    # The two large kernels' arrays overlap, or neither would fit.
    assert pooled.extra_bytes["three_arrays"] == 4 * (30_001 + 25_001 + 259)
    assert pooled.extra_bytes["with_dynamic"] == 157 * 1024
    assert ptx.parse(pooled.ptx).shared_bytes("small") == 4 * 300


@pytest.mark.parametrize(("name", "kernel"), [("gemm_hopper", "gemm_f16"), ("attention_hopper", "attention_f16")])
def test_the_gallerys_arrays_keep_their_alignment(name, kernel, compiler):
    text = hopper(name, compiler)[kernel].ptx
    pooled = shared_pool.pool(text)
    assert not nvidia.ptxas_errors(pooled.ptx, "sm_90a")
    assert re.findall(r"\.extern \.shared \.align (\d+)", pooled.ptx) == ["1024"]
    assert ptx.parse(pooled.ptx).shared_bytes(kernel) == 0
    assert ptx.parse(text).shared_bytes(kernel) <= pooled.extra_bytes[kernel] <= 227 * 1024


def test_a_module_within_the_limit_is_left_alone():
    text = rk.compile(SAXPY).saxpy.ptx
    assert shared_pool.pool(text) == (text, {})


@pytest.mark.usefixtures("hopper")
def test_no_array_overlaps_another(device, compiler, monkeypatch):
    monkeypatch.setattr(availability, "driver_version", lambda: (12, 9) if device == "gpu" else None)
    module, t = rk.compile(source("large_shared"), compiler, "sm_90"), np.arange(256)
    # In the second round, each kernel is already loaded.
    for name, (lengths, dynamic) in [*KERNELS.items()] * 2:
        out = poison(len(lengths), 256, 3, dtype="u4")
        module[name][1, 256].on(shared_bytes=dynamic)(out)
        for number, length in enumerate(lengths):
            assert np.array_equal(out[number, :, :2].T, 1_000_000 * number + np.array([t, length - 1 - t]))
        assert not out[0, :, 2].any()
