"""Items of cuda-oxide that the `rustc` compiler lacks."""

import pytest

import rustkernel as rk


def errors(statements):
    with pytest.raises(rk.CompileError) as caught:
        rk.compile(
            "#![allow(unused)] use cuda_device::*; #[kernel] fn k() {\n" + "\n".join(statements) + "\n}", "rustc"
        )
    return {error.line - 2: error.rendered for error in caught.value.diagnostics if error.level == "error"}


def test_a_recent_item_is_named():
    names = ["iket", "DeviceRepr", "tile_export"]
    rendered = errors(f"use cuda_device::{name};" for name in names)
    for position, name in enumerate(names):
        assert f"only cuda-oxide has `{name}`. Install a recent version" in rendered[position]
        assert "Blackwell" not in rendered[position]


@pytest.mark.parametrize(
    "statements",
    [
        {
            "use cuda_device::tcgen05::{stmatrix_m8n8_x2, tcgen05_alloc};": ("tcgen05_alloc", "sm_100a"),
            "use cuda_device::TmemGuard;": ("TmemGuard", "sm_100a"),
            "use cuda_device::clc::clc_try_cancel;": ("clc", "sm_100"),
            "use cuda_intrinsics::tcgen05;": ("tcgen05", "sm_100a"),
        },
        {
            "warp::redux_sync_max_f32(1, 1.0);": ("redux_sync_max_f32", "sm_100a"),
            "wmma::mma_m16n8k32_f32_e2m1_e2m1();": ("mma_m16n8k32_f32_e2m1_e2m1", "sm_120a"),
            "{ use tcgen05::*; tcgen05_commit(); }": ("tcgen05_commit", "sm_100a"),
        },
    ],
    ids=["imports", "calls"],
)
def test_a_blackwell_item_needs_cuda_oxide_and_such_a_gpu(statements):
    rendered = errors(statements)
    for position, (name, target) in enumerate(statements.values()):
        assert f"only cuda-oxide has `{name}`" in rendered[position]
        assert f"a Blackwell GPU ({target})" in rendered[position]


def test_an_unknown_item_gets_a_hint_unless_it_looks_misspelt():
    rendered = errors(["warp::brand_new(1);", "cuda_device::novelty::load(1);", "thread::thread_idx_x();", "absent();"])
    assert ["If cuda-oxide's manual lists it" in rendered[line] for line in range(4)] == [True, True, False, False]
