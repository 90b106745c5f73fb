"""`as` from a float to an integer saturates, and turns NaN into zero."""

import functools
import math

import numpy as np
import pytest

import rustkernel as rk
from support import ARCH, poison

INTEGERS = {f"{sign}{width}": np.dtype(f"{sign}{width // 8}") for sign in "iu" for width in (8, 16, 32, 64)}
FLOATS = {"f32": np.float32, "f64": np.float64}


@functools.cache
def module():
    kernels = (
        f"#[cuda_device::kernel] pub fn {source}_{target}(x: &[{source}], out: &mut [{target}]) {{"
        f" for i in 0..x.len() {{ out[i] = x[i] as {target}; }} }}"
        for source in FLOATS
        for target in INTEGERS
    )
    return rk.compile("\n".join(kernels), "rustc", ARCH)


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("target", INTEGERS)
def test_a_conversion_saturates(device, source, target):
    sizes = [
        0,
        0.9,
        1.5,
        math.nan,
        math.inf,
        *(2.0**power + step for power in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0, 1)),
    ]
    x, limits = (
        np.array([sign * size for size in sizes for sign in (1, -1)], FLOATS[source]),
        np.iinfo(INTEGERS[target]),
    )
    expected = [0 if math.isnan(one) else int(min(max(one, limits.min), limits.max)) for one in x.tolist()]
    out = poison(len(x), dtype=INTEGERS[target])
    module()[f"{source}_{target}"][1, 1](x, out)
    assert out.tolist() == expected
