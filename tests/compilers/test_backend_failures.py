"""Source that passes rustc's checks, but that LLVM or a GPU cannot take."""

import re

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.compilers.simt import llvm_failures
from rustkernel.model.artifact import Cell, Request
from rustkernel.toolchain import nvidia
from support import ARCH, poison

FEATURES = "core_intrinsics, f128, link_llvm_intrinsics, thread_local"
ITEM_LINE, VALUE_LINE = 3, 6
# A DAG node, an address, a mangled name, or the furniture of a crash report.
INTERNALS = re.compile(r"\bt\d+:|0x[\da-f]{6}|_ZN|_R[NI]|17h[\da-f]{16}|Cannot select|Stack dump|LLVM ERROR|!dbg")


def source(value, items=""):
    return f"""#![feature({FEATURES})] #![allow(warnings)]
use cuda_device::*;
{items}
#[kernel] pub fn k(x: f32, n: usize, mut out: DisjointSlice<f32>) {{
    if let Some((o, _)) = out.get_mut_indexed() {{
        *o = unsafe {{ {value} }};
    }}
}}"""


def extern(name, signature="(x: f32) -> f32"):
    return f'unsafe extern "C" {{ #[link_name = "{name}"] fn f{signature}; }}'


ATOMIC = "core::intrinsics::atomic_xadd::<u128, u128, { core::intrinsics::AtomicOrdering::Relaxed }>(&raw mut A, 1)"
HELPER = "#[inline(never)] fn root(x: f32) -> f32 { core::intrinsics::sqrtf128(x as f128) as f32 }"
FAILURES = {
    "f128": ("core::intrinsics::sqrtf128(x as f128) as f32", "", "Use `f64`", VALUE_LINE),
    "f128 in a helper": ("root(x)", HELPER, "Use `f64`", ITEM_LINE),
    "thread_local": ("{ T += x; T }", "#[thread_local] static mut T: f32 = 0.0;", "Use a local variable", VALUE_LINE),
    "wide atomic": (f"{ATOMIC} as f32", "static mut A: u128 = 0;", "Use atomics of 32 or 64 bits", VALUE_LINE),
    "newer intrinsic": ("{ f(); x }", extern("llvm.nvvm.tcgen05.wait.ld", "()"), "a newer architecture", VALUE_LINE),
    "library intrinsic": ("f(x)", extern("llvm.tan.f32"), "Use the method of `f32`", VALUE_LINE),
    "mistyped intrinsic": ("f(x)", extern("llvm.nvvm.read.ptx.sreg.laneid"), "the wrong types", VALUE_LINE),
    "unknown intrinsic": ("f(x)", extern("llvm.nvvm.absent"), "no such intrinsic", VALUE_LINE),
    "symbol": ("f(x)", extern("a-b"), "Rename it", VALUE_LINE),
    "C maths": ("f(x)", extern("sinf"), "`__nv_sinf`", VALUE_LINE),
    "libdevice": ("f(x)", extern("__nv_absent"), "Check its spelling", VALUE_LINE),
    "host function": ("f(x)", extern("getpid"), "Write it in Rust", VALUE_LINE),
    "host static": ("errno", 'unsafe extern "C" { static errno: f32; }', "pass it as a parameter", VALUE_LINE),
    "alignment": ("*DynamicSharedArray::<f32, 24>::get()", "", "a power of two", VALUE_LINE),
    "local shared array": ("{ let s = SharedArray::<f32, 4>::UNINIT; s[n] }", "", "of its own", VALUE_LINE),
    "heap": ("alloc::vec![x; n][0]", "extern crate alloc;", "no heap", ITEM_LINE),
}


@pytest.mark.parametrize(("value", "items", "advice", "line"), FAILURES.values(), ids=FAILURES)
def test_a_failure_has_a_line_and_advice(value, items, advice, line):
    with pytest.raises(rk.CompileError, match=advice) as caught:
        rk.compile(source(value, items), "rustc", "sm_75")
    assert caught.value.diagnostics[0].line == line
    assert not INTERNALS.search(str(caught.value))


def test_a_failure_in_another_file_names_that_file(tmp_path):
    (tmp_path / "wide floats.rs").write_text(f"\npub {HELPER.removeprefix('#[inline(never)] ')}")
    (tmp_path / "lib.rs").write_text(source("wide::root(x)", '#[path = "wide floats.rs"] mod wide;'))
    with pytest.raises(rk.CompileError, match="Use `f64`") as caught:
        rk.compile(tmp_path / "lib.rs", "rustc")
    assert (caught.value.diagnostics[0].cell, caught.value.diagnostics[0].line) == ("wide floats.rs", 2)


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("LLVM ERROR: Cannot select: t9: f32 = fnew t2, cell:2:5\nIn function: k\nStack dump:", r"sm_90\. It may"),
        ("error: no room in _ZN4cell4root17h0123456789abcdefE\n cell:2:5", r"\(no room in cell::root\)"),
    ],
)
def test_an_unforeseen_report_is_never_shown_raw(report, expected):
    error = llvm_failures.explain(report, "", Request((Cell("cell", source("x")),), "rustc", "sm_90"))
    assert re.search(expected, str(error))
    assert error.diagnostics[0].line == 2
    assert not INTERNALS.search(str(error))


def test_a_fault_does_not_name_a_constant_by_its_hash():
    kernel = rk.compile(source("*TABLE.as_ptr().add(n)", "const TABLE: &[f32] = &[1.0, 2.0];"), "rustc").k
    with pytest.raises(rk.MemoryFault, match=r"read of `a constant\[9\]`"):
        kernel.on("sim")(0, 9, poison(1))


def test_a_compiler_fence_compiles_to_no_instruction(device):
    fenced = "{ core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst); x }"
    kernel = rk.compile(source(fenced), "rustc", ARCH).k
    kernel(1.5, 0, out := poison(1))
    assert out[0] == 1.5
    assert not re.search("^\\s*(fence|membar)", str(kernel.ptx), re.M)


def test_dynamic_shared_memory_is_aligned_for_its_elements(device):
    item = "#[repr(align(128))] struct Line([f32; 32]);"
    address = "shared::cvta_generic_to_shared_u32(DynamicSharedArray::<Line>::get().cast())"
    kernel = rk.compile(source(f"({address} % (128 + n as u32)) as f32", item), "rustc", ARCH).k
    kernel[1, 1].on(shared_bytes=128)(0, 0, out := poison(1))
    assert out[0] == 0
    assert ".shared .align 128" in kernel.ptx


def reversal(length):
    return f"""use cuda_device::{{DisjointSlice, SharedArray, kernel, thread}};
#[kernel] pub fn k(mut out: DisjointSlice<u32>) {{
    static mut S: SharedArray<u32, {length}> = SharedArray::UNINIT;
    let t = thread::threadIdx_x() as usize;
    let mut i = t;
    while i < {length} {{ unsafe {{ S[i] = i as u32 }}; i += 1024; }}
    thread::sync_threads();
    if let Some((o, _)) = out.get_mut_indexed() {{ *o = unsafe {{ S[{length} - 1 - t] }}; }}
}}"""


def test_sm_90a_allows_227_kilobytes_of_static_shared_memory(device, compiler):
    if device == "gpu" and ARCH != "sm_90":
        pytest.skip("sm_90a code runs only on an sm_90 GPU")
    kernel = rk.compile(reversal(227 * 256), compiler, "sm_90").k
    assert ".target sm_90a" in kernel.ptx
    kernel[1, 1024](out := poison(1024, dtype="u4"))
    assert np.array_equal(out, 227 * 256 - 1 - np.arange(1024))


def test_much_shared_memory_selects_sm_90a_beside_inline_assembly_too(compiler):
    source = reversal(227 * 256) + 'pub unsafe fn pause() { unsafe { cuda_device::ptx_asm!("nanosleep.u32 1;") } }'
    assert ".target sm_90a" in rk.compile(source, compiler, "sm_90").k.ptx


@pytest.mark.parametrize(
    ("arch", "length", "advice"),
    [
        ("sm_80", 48 * 256 + 1, "use a DynamicSharedArray"),
        ("sm_90a", 227 * 256 + 1, "232448 at sm_90a. Make them smaller\n"),
    ],
)
def test_the_limit_on_static_shared_memory_is_that_of_ptxas(compiler, arch, length, advice):
    with pytest.raises(rk.CompileError, match=advice) as caught:
        rk.compile(reversal(length), compiler, arch)
    assert caught.value.diagnostics[0].line == 2
    largest = str(rk.compile(reversal(length - 1), compiler, arch).k.ptx)
    assert not nvidia.ptxas_errors(largest, arch)
    too_large = largest.replace(f"[{4 * length - 4}]", f"[{4 * length}]")
    assert "too much shared data" in nvidia.ptxas_errors(too_large, arch)
