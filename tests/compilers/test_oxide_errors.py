"""Each failure under cuda-oxide has a line and advice, and shows none of the compiler's internals."""

import re

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.compilers.crate import Crate
from rustkernel.compilers.oxide import backend_errors
from rustkernel.model.artifact import Cell, Request
from rustkernel.toolchain.process import Result
from support import ARCH, poison

INTERNALS = re.compile(
    r"_R[NI]\w+|_ZN\w+|Ty \{|DefId|\bv\d+\b|\dv\d|%\w|\b(mir|llvm|builtin)\.[a-z]|cuda_oxide_|rustc_cod"
)
FAILED = "[rustc_codegen_cuda] Device codegen failed: PTX generation failed: "


def source(body, items=""):
    """A kernel whose own name is on line 3, and whose body is on line 5. `items` start on line 8."""
    return f"""use cuda_device::{{DisjointSlice, SharedArray, device, kernel, thread}};
#[kernel]
pub fn k(x: &[f32], mut out: DisjointSlice<f32>) {{
    let Some((o, i)) = out.get_mut_indexed() else {{ return }}; let v = x[i.get()];
    {body}
}}

{items}"""


def crate():
    return Crate(
        Request((Cell("cell", source("*o = helper(v);", "fn helper(v: f32) -> f32 { v }")),), "oxide", "sm_90")
    )


@pytest.mark.parametrize(
    ("text", "reason", "line"),
    [
        (
            'Translation failed: k: ["cell": line: 5, column: 5] Compilation error: invalid input program.\n'
            "Unsupported construct: Type translation not yet implemented for: RigidTy(Coroutine(Binder { value: 1 }))",
            "k: Type translation not yet implemented",
            5,
        ),
        (
            "Verification failed for '_RINvCs1a2B_4cell6helperKj4_EB2_':\n  Bad operand\n  Failed operation:\n"
            "v12_res0 = mir.call @f (op3v1_res0)",
            "Verification failed for 'cell::helper': Bad operand",
            8,
        ),
        ("Lowering failed: Value op12v1_res0 has no type", "Value", 3),
        ("Export failed: ^block3v1 is unreachable", "", 3),
    ],
)
def test_the_backends_dump_is_cut_from_its_message(text, reason, line):
    error = backend_errors.tidy(rk.Diagnostic("error", FAILED + text, None, None, "cell", ""), crate())
    problem, advice = error.message.split("\n")
    assert (problem.removeprefix("cuda-oxide cannot compile this").lstrip(": "), error.line) == (reason, line)
    assert "`rustc` compiler" in advice


def test_a_crash_of_the_backend_has_a_line_and_advice():
    stderr = "thread 'rustc' panicked at src/collector.rs:9:1:\nno body for DefId(0:7 ~ cell::helper)\nstack backtrace:"
    with pytest.raises(rk.CompileError, match=r"cannot compile this: no body\n.*`rustc` compiler") as caught:
        backend_errors.refuse_crash(crate(), Result([], 101, "", stderr))
    assert caught.value.diagnostics[0].line == 8


CLOSURE = """#[device]
fn total<const N: usize>(v: f32) -> f32 { core::array::from_fn::<f32, N, _>(|n| n as f32 * v)[N - 1] }"""


@pytest.mark.oxide
@pytest.mark.parametrize(
    ("body", "items", "advice", "line"),
    [
        ("*o = total::<4>(v) + total::<8>(v);", CLOSURE, r"Remove `#\[device\]`", 9),
        ('println!("{v}"); *o = v;', "", "gpu_printf", 5),
        ("*o = dbg!(v);", "", "`--compiler rustc`, which has it", 5),
        ("*o = v.asinh();", "", "`rustc` compiler", 5),
        ("*o = u8::try_from(v as u32).unwrap() as f32;", "", "no trait objects", 5),
        ("let mut a = [v, x[1], x[2]]; a.sort_unstable_by(f32::total_cmp); *o = a[0];", "", "Write a loop", 5),
        ("static mut S: SharedArray<bool, 4> = SharedArray::UNINIT; unsafe { S[0] = v > 0.0 }", "", "Use `u8`", 5),
        ("*o = (v as i128) as f32;", "", "`rustc` compiler", 5),
    ],
)
def test_a_failure_has_a_line_and_advice(body, items, advice, line):
    with pytest.raises(rk.CompileError, match=advice) as caught:
        rk.compile(source(body, items), "oxide", "sm_90")
    assert caught.value.diagnostics[0].line == line
    assert not INTERNALS.search(str(caught.value))


@pytest.mark.oxide
def test_wgmma_compiles_for_the_architecture_that_the_advice_names():
    text = source("unsafe { cuda_device::wgmma::wgmma_fence() };")
    with pytest.raises(rk.CompileError, match='pass `arch="sm_90a"`') as caught:
        rk.compile(text, "oxide", "sm_80")
    assert caught.value.diagnostics[0].line == 5
    assert "wgmma.fence" in rk.compile(text, "oxide", "sm_90a").k.ptx


@pytest.mark.oxide
def test_a_cell_can_use_cuda_intrinsics(device):
    k = rk.compile(source("*o = v + cuda_intrinsics::sreg::thread_idx_x() as f32;"), "oxide", ARCH).k
    assert k(np.ones(8, "f4"), poison(8)).outputs["out"].tolist() == list(range(1, 9))


@pytest.mark.oxide
@pytest.mark.parametrize(
    ("dependency", "call"), [("libm@0.2", "libm::sqrtf(v)"), ("num-traits@0.2+libm", "num_traits::Float::sqrt(v)")]
)
def test_libm_compiles_without_the_cpus_assembly(dependency, call, device):
    k = rk.compile(source(f"*o = {call};"), "oxide", ARCH, deps=[dependency]).k
    x = np.arange(8, dtype="f4")
    np.testing.assert_allclose(k(x, poison(8)).outputs["out"], np.sqrt(x), rtol=1e-6)


REDUCTION = """use cuda_device::cooperative_groups::{block_reduce, ops::Sum, this_thread_block};
use cuda_device::{DisjointSlice, SharedArray, kernel, thread};
#[kernel]
pub fn k(x: &[f32], mut out: DisjointSlice<f32>) {
    static mut PARTS: SharedArray<f32, 1> = SharedArray::UNINIT;
    let value = x[thread::threadIdx_x() as usize];
    let total = block_reduce::<f32, Sum, _>(&this_thread_block(), value, &raw mut PARTS);
    thread::sync_threads();
    if let Some((o, _)) = out.get_mut_indexed() {
        *o = total;
    }
}"""


@pytest.mark.oxide
def test_a_fault_in_a_function_of_cuda_device_is_shown_at_its_call():
    # Four warps need four elements of shared memory.
    with pytest.raises(rk.KernelFault) as caught:
        rk.compile(REDUCTION, "oxide", ARCH).k.on("sim")[1, 128](np.ones(128, "f4"), poison(128))
    assert caught.value.line == 7


@pytest.mark.oxide
def test_a_cluster_launch_refuses_part_of_a_cluster():
    text = source("*o = v;").replace("#[kernel]", "#[kernel] #[cuda_device::cluster_launch(2, 1, 1)]")
    with pytest.raises(rk.ArgumentError, match=r"Try \(4, 1, 1\)"):
        rk.compile(text, "oxide", "sm_90").k.on("sim")[3, 32](np.ones(96, "f4"), poison(96))
