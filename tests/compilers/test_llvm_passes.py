"""Our passes leave the user's assembly alone, clash with no name of the user's, and change no result."""

import re

import numpy as np
import pytest

import rustkernel as rk
from support import build, poison

X = np.arange(64, dtype="u4")
NAMES = "memcmp memcpy memset vprintf malloc bra call WARP_SZ function_name sqrtf a a_TID_0 __rustkernel_panic"


def test_a_helper_that_takes_a_shared_array_respects_its_alignment(device):
    x, kernel = np.arange(4, dtype="f4"), build("passes").shared_by_reference[1, 4]
    kernel.check(x, poison(4), expect=x[::-1] + 66 + (1 + 2 * x) + (100 + x))


def test_no_access_is_wider_than_a_shared_array_is_aligned():
    ptx = build("passes").shared_by_reference.ptx
    for helper, widest in (("total", 32), ("count_up", 8)):
        body = re.search(rf"^\.func[^;{{]*{helper}[^;{{]*\{{.*?^\}}", ptx, re.M | re.S)[0]
        assert set(re.findall(r"\b(?:ld|st)(?:\.shared)?\.(?!param)(\S+)", body)) == {f"b{widest}"}


@pytest.mark.parametrize("name", ["exit_in_a_branch", "exit_that_never_returns", "exit_under_a_guard"])
def test_a_store_is_not_moved_past_the_users_exit(device, name):
    build("passes")[name][1, 64].check(X, poison(32, dtype="u4"), expect=X[32:])


def test_the_users_atomics_keep_their_state_spaces(device):
    kernel = build("passes").own_state_spaces[1, 1]
    kernel.check(X, poison(1, dtype="u4"), expect=7 + 12)
    for instruction in ("ld.acquire.gpu.global.u32 ", "atom.relaxed.cta.add.u32 ", "st.release.gpu.global.u32 "):
        assert instruction in kernel.ptx


def test_an_atomic_on_a_static_names_global_memory(device):
    source = """use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicU32};
    static COUNTS: [DeviceAtomicU32; 2] = [const { DeviceAtomicU32::new(5) }; 2];
    #[cuda_device::kernel]
    pub unsafe fn count(i: usize, out: *mut u32) {
        COUNTS[1].fetch_add(2, Relaxed);
        unsafe { *out = COUNTS[i].fetch_add(1, Relaxed) };
    }"""
    kernel = rk.compile(source, "rustc").count[1, 1]
    kernel(1, out := poison(1, dtype="u4"))
    assert out[0] == 7
    assert re.findall(r"atom\.\S+add\S+", kernel.ptx) == ["atom.relaxed.gpu.global.add.u32"] * 2


def test_assembly_of_many_lines_with_comments_and_our_register_names(device):
    build("passes").assembly_of_many_lines[1, 1].check(X, poison(1, dtype="u4"), expect=3)


def test_values_and_helpers_may_have_any_name(device):
    x, quads = np.arange(8, dtype="f4"), np.arange(4, dtype="f4").reshape(1, 4)
    expected = {"wide": quads, "counts": [2, 2], "out": (2 + 4 + 6 + 2) + (2 + 3 + 5 + 3) + 2}
    build("passes").names_of_values[1, 1].check(x, quads, poison(1, 4), np.zeros(2, "u4"), poison(1), expect=expected)


@pytest.mark.parametrize("name", NAMES.split())
def test_a_kernel_may_have_any_name(device, name):
    for x, is_equal in (([5, 6, 5, 6], 1), ([5, 6, 5, 7], 0)):
        run = build("passes")[name][1, 1](np.array(x, "u4"), np.ones(1, "u4"), out := np.zeros(1, "u4"))
        assert (out[0], run.printed) == (len(name) + is_equal, "5\n")


def test_a_string_may_look_like_llvm_ir():
    text = " ptr readonly captures(none) @__rustkernel_entry_k = frem float a, b @__rustkernel_shared @__nv_"
    source = f'#[cuda_device::kernel] fn k(out: &mut [u8]) {{ out.copy_from_slice(&b"{text}"[..out.len()]) }}'
    assert bytes(rk.compile(source).k[1, 1].on("sim")(np.zeros(len(text), "u1")).outputs["out"]) == text.encode()


def test_a_function_may_have_the_symbol_of_one_that_we_replace():
    source = """#[unsafe(no_mangle)] #[inline(never)] fn vprintf(a: u32) -> u32 { a + 10 }
        #[unsafe(no_mangle)] #[inline(never)] fn memcmp(a: u32) -> u32 { a + 200 }
        #[cuda_device::kernel] fn k(x: u32, out: &mut [u32]) { out[0] = vprintf(x) + memcmp(x) }"""
    rk.compile(source).k[1, 1].on("sim").check(1, poison(1, dtype="u4"), expect=212)


@pytest.mark.slow
def test_a_very_large_kernel_is_inlined_into_its_entry():
    source = """macro_rules! ten { ($e:expr) => { { $e; $e; $e; $e; $e; $e; $e; $e; $e; $e } } }
        #[inline(always)] fn hundred(x: &mut u32) {
            ten!(ten!(unsafe { cuda_device::ptx_asm!("add.u32 %0, %0, 1;", inout("+r") *x) }))
        }
        #[cuda_device::kernel] fn k(mut x: u32, out: &mut [u32]) { ten!(ten!(hundred(&mut x))); out[0] = x }"""
    kernel = rk.compile(source, "rustc").k[1, 1].on("sim")
    assert "call" not in kernel.ptx
    kernel.check(5, poison(1, dtype="u4"), expect=10005)


def test_cores_atomic_updates_keep_their_ordering(device):
    blocks = 4 if device == "sim" else 2000
    build("passes").lock_of_cores_atomics[blocks, 64](np.zeros(1, "u4"), out := np.zeros(1, "u4"))
    assert out[0] == 2 * blocks


def test_reads_of_unwritten_shared_memory_are_not_optimised_away():
    with pytest.raises(rk.UninitializedRead, match=r"S\[3\]"):
        build("passes").never_written[1, 1].on("sim")(poison(1, dtype="u4"))
    with pytest.raises(rk.UninitializedRead, match=r"PAIRS\[3\]"):
        build("passes").field_never_written[1, 4].on("sim")(X, poison(4, 2, dtype="u4"))


@pytest.mark.parametrize("use", ["let mut s: S = S::UNINIT; s[1] = 4; out[0] = s[1]", "out[0] = CONSTANT[3]"])
def test_a_shared_array_that_is_not_a_static_is_refused_even_if_llvm_would_drop_it(use):
    source = f"""type S = cuda_device::SharedArray<u32, 8>; #[allow(unused)] const CONSTANT: S = S::UNINIT;
        #[cuda_device::kernel] pub fn k(out: &mut [u32]) {{ {use} }}"""
    with pytest.raises(rk.CompileError, match="must be a `static mut`"):
        rk.compile(source)
