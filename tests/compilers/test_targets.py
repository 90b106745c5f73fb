"""Code that needs an architecture's `a` form gets it without being told."""

import pickle

import numpy as np
import pytest

import rustkernel as rk
from support import SAXPY

FENCE = "#[cuda_device::kernel]\npub fn k() {\n    cuda_device::wgmma::wgmma_fence()\n}"
REVERSAL = """use cuda_device::{DisjointSlice, SharedArray, kernel, thread};
#[kernel]
pub fn k<const LARGE: bool>(mut out: DisjointSlice<u32>) {
    static mut S: SharedArray<u32, 20_000> = SharedArray::UNINIT;
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = i.get() as u32;
        if LARGE {
            unsafe { S[600 * i.get()] = *o };
            thread::sync_threads();
            *o = unsafe { S[600 * (31 - i.get())] };
        }
    }
}"""


def test_wgmma_selects_sm_90a_and_the_choice_is_cached(compiler):
    assert repr(rk.compile(FENCE, compiler, "sm_90")).endswith(("for sm_90a", "for sm_90a (cached)"))
    again = rk.compile(FENCE, compiler, "sm_90")
    assert again.cached and ".target sm_90a" in again.k.ptx


def test_a_mere_mention_keeps_the_code_portable():
    assert "sm_90a" not in rk.compile(f"pub const USES_wgmma_: bool = false;\n{SAXPY}", "rustc", "sm_90").saxpy.ptx


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_another_architecture_is_told_what_the_code_needs(arch):
    with pytest.raises(rk.CompileError, match=r"It needs sm_90a.*only on an sm_90 GPU, and on the simulator"):
        rk.compile(FENCE, "rustc", arch)


def test_one_instance_may_need_it_alone(compiler):
    module, out = rk.compile(REVERSAL, compiler, "sm_90"), np.zeros(32, "u4")
    for _ in range(2):
        small, large = (module.k.bind(LARGE=is_large)[1, 32].on("sim") for is_large in (False, True))
        assert "sm_90a" not in small.ptx and ".target sm_90a" in large.ptx
        large.check(out, expect=np.arange(32)[::-1])
        module = pickle.loads(pickle.dumps(module))
