"""cuda-oxide's examples for Ampere and Hopper, read from the user's checkout and compiled as cells, unedited."""

import functools
import re

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.model import architectures
from rustkernel.toolchain import nvidia, oxide
from support import ARCH

pytestmark = pytest.mark.oxide

# The grid and block of each example's kernels. The first pattern that matches a kernel's name applies.
LAUNCHES = {
    "barrier": {"": (1, 256)},
    "bf16x2_arith": {"": (1, 32)},
    "bf16x2_fma": {"": (1, 32)},
    "cluster": {"helpers": (1, 32), "": (4, 32)},
    "coop_groups_demo": {"block_": (4, 96), "grid": (4, 128), "": (8, 32)},
    "cp_async_small": {"mbarrier": (1, 1), "": (1, 32)},
    "future_apis": {"": (1, 32)},
    "generated_ldmatrix": {"": (1, 32)},
    "mcast_barrier_test": {"": (4, 32)},
    "tma_copy": {"2d": (16, 256), "": (1, 256)},
    "wgmma": {"": (1, 128)},
}
# Their descriptors are zero, or their purpose is only to compile.
NEVER_LAUNCHED = ("wgmma_mma_bf16", "generated_intrinsics")
DTYPES = {"u32": "u4", "i32": "i4", "u64": "u8", "f32": "f4"}
ELEMENTS = 4096


def source(example):
    if not (install := oxide.find()):
        pytest.skip("a packed cache does not hold cuda-oxide's examples")
    return (install.source / f"crates/rustc-codegen-cuda/examples/{example}/src/main.rs").read_text()


@functools.cache
def build(example, compiler):
    return rk.compile(source(example), compiler, "sm_90")


def argument(kernel_name, parameter):
    if "TmaDescriptor" in parameter.rust:
        box = (64, 64) if "2d" in kernel_name else (32, 32)
        return rk.tensor_map(np.arange(256 * 256, dtype="f4").reshape(256, 256), box)
    if parameter.kind == "value":
        return 64
    dtype = DTYPES[re.search("|".join(DTYPES), parameter.rust)[0]]
    if not parameter.mutable:
        return np.arange(100, 100 + ELEMENTS, dtype=dtype)
    return np.zeros((ELEMENTS, parameter.layout.count) if parameter.layout.element else ELEMENTS, dtype)


def outputs(example, compiler, device):
    """Runs each of an example's kernels, and returns what they wrote."""
    module, results = build(example, compiler), {}
    for name in module.kernels:
        shape = next(shape for pattern, shape in LAUNCHES[example].items() if pattern in name)
        arguments = [argument(name, parameter) for parameter in module[name].signature.parameters]
        results[name] = dict(module[name].on(device)[shape](*arguments).outputs)
    return results


@pytest.mark.parametrize("example", [*LAUNCHES, *NEVER_LAUNCHED])
def test_an_example_compiles(example, compiler):
    module = build(example, compiler)
    assert len(module.kernels) == len(re.findall(r"^ *#\[kernel\]", source(example), re.M))
    ptx = next(iter(module.kernels.values())).ptx
    assert not nvidia.ptxas_errors(ptx, re.search(r"\.target (\w+)", ptx)[1])


@pytest.mark.filterwarnings("ignore:.*(may exit before|goes past a barrier)")
@pytest.mark.parametrize("example", LAUNCHES)
def test_both_compilers_and_both_devices_agree(example, compiler, device):
    if device == "gpu" and architectures.number(ARCH) != 90:
        pytest.skip("these examples need a Hopper GPU")
    expected = outputs(example, "rustc" if compiler == "oxide" else "oxide", "sim")
    found = outputs(example, compiler, device)
    assert any(array.any() for arrays in found.values() for array in arrays.values())
    if example == "wgmma":
        # The low bits of this descriptor are a shared address, which the compiler and the driver choose.
        for results in (expected, found):
            results["wgmma_sync_test"]["output"] >>= 14
    np.testing.assert_equal(found, expected)
