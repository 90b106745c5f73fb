"""bf16 and 8-bit float arrays, for the Rust types that hold their bits."""

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from support import ARCH, build, floats

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
X = floats(30, 48, dtype=BF16)
DOUBLE_F16 = """#[cuda_device::kernel] pub fn k(x: &[u32], mut out: cuda_device::DisjointSlice<u32>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        unsafe { cuda_device::ptx_asm!("add.f16x2 %0, %1, %1;", out("=r") *o, in("r") x[i.get()]) }
    }
}"""


def test_check_compares_bf16_as_floats(kernels, device):
    scale, exact = kernels("float_bits").scale, 1.75 * X.astype("f4")
    scale.check(BF16(1.75), X, np.zeros_like(X), expect=exact)
    with pytest.raises(rk.Mismatch, match=r"1\.75"):
        scale.check(BF16(1.75), np.ones_like(X), np.zeros_like(X), expect=np.full(X.shape, 2.0))


def test_a_word_packs_neighbours_along_the_last_axis(kernels, device):
    module = kernels("float_bits")
    module.negate_pairs.check(X, np.zeros_like(X), expect=-X, rtol=0)
    for x in (X, X.reshape(-1, 4, 2), X.astype(E5M2), X.astype(ml_dtypes.float8_e4m3fnuz)):
        module.copy_wide.check(x, np.zeros_like(x), expect=x.astype("f4") * 1.01)
    with pytest.raises(rk.ArgumentError, match=r"packs 2 values of bfloat16.*\(32, 45\).*multiple of 2"):
        module.negate_pairs(X.reshape(32, 45), np.zeros_like(X))


def test_a_type_that_names_a_format_takes_no_other(kernels, device):
    negate, x = kernels("float_bits").negate_e4m3, X.astype(E4M3)
    negate.check(x, np.zeros_like(x), expect=-x.astype("f4"), rtol=0)
    with pytest.raises(rk.ArgumentError, match=r"`x` is .* the array's dtype is float8_e5m2"):
        negate(X.astype(E5M2), np.zeros_like(x))
    with pytest.raises(rk.ArgumentError, match=r"`out` is .* the array is bfloat16"):
        negate(x, np.zeros_like(X))


def test_float16_stands_for_its_bits_only_in_code_that_computes_in_f16(device):
    x = X.astype("f2")
    rk.compile(DOUBLE_F16, arch=ARCH).k.check(x, np.zeros_like(x), expect=2 * x, rtol=0)
    with pytest.raises(rk.ArgumentError, match=r'pass x.view\("uint16"\)'):
        build("float_bits").scale(0, x, np.zeros_like(X))


def test_pytorch_tensors_keep_their_dtype(device):
    torch, module = pytest.importorskip("torch"), build("float_bits")
    x = torch.from_numpy(X.astype("f4")).to("cuda" if device == "gpu" else "cpu", torch.bfloat16)
    assert torch.equal(module.negate_pairs.torch_op()(x), -x)
    x = x.to(torch.float8_e4m3fn)
    module.negate_e4m3.check(x, torch.empty_like(x), expect=-x.float(), rtol=0)
