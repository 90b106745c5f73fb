"""Finding cuda-oxide, and processing its output. Only the tests marked `oxide` need it to be installed."""

import os
import re
import shutil

import pytest

import rustkernel as rk
from oxide_installs import write
from rustkernel import compilers
from rustkernel.api.module import wrap
from rustkernel.compilers.crate import Crate
from rustkernel.compilers.oxide import backend_errors, traps
from rustkernel.compilers.simt import pipeline
from rustkernel.isa import ptx_syntax
from rustkernel.model.artifact import Cell, Request
from rustkernel.runtime.compiled import CompiledModule
from rustkernel.toolchain import oxide, rust
from support import SAXPY, poison

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def without_oxide(tmp_path, monkeypatch):
    """A machine with no cuda-oxide."""
    for name in ("RUSTKERNEL_OXIDE", "CUDA_OXIDE_BACKEND", "RUSTKERNEL_COMPILER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def error_message():
    with pytest.raises(rk.ToolchainError, match=r"nvidia.github.io/cuda-rust/cuda-oxide") as caught:
        rk.compile(SAXPY, "oxide")
    return str(caught.value)


def test_without_it_auto_is_rustc_and_the_error_says_where_we_looked(without_oxide):
    assert rk.compile(SAXPY).compiler == "rustc"
    assert f"no backend in {without_oxide}/cargo/cuda-oxide" in error_message()


def test_it_is_looked_for_in_cargo_oxides_order(without_oxide, monkeypatch):
    cached = write(without_oxide / "cargo/cuda-oxide" / oxide.BACKEND)
    assert f"{cached} is there, but not the checkout" in error_message()
    built = write(without_oxide / "crates/rustc-codegen-cuda/target/host/debug" / oxide.BACKEND)
    monkeypatch.chdir(without_oxide / "crates")
    assert str(built) in error_message()
    config = write(without_oxide / ".cargo/cuda-oxide.toml", 'backend = "mine.so"')
    assert f"{config} names {without_oxide}/.cargo/mine.so, which does not exist" in error_message()
    monkeypatch.setenv("CUDA_OXIDE_BACKEND", "/no/such.so")
    assert "CUDA_OXIDE_BACKEND names /no/such.so, which does not exist" in error_message()
    monkeypatch.setenv("RUSTKERNEL_OXIDE", str(cached.parent))
    assert str(cached) in error_message()
    monkeypatch.setenv("RUSTKERNEL_OXIDE", "/no/such")
    assert "RUSTKERNEL_OXIDE names /no/such, which is not a folder" in error_message()


def test_a_broken_install_is_named_and_auto_warns_that_it_skips_it(without_oxide, monkeypatch):
    if not shutil.which("rustup"):
        pytest.skip("rustup is not installed")
    home = without_oxide / "cargo/cuda-oxide"
    write(home / oxide.BACKEND, "not a library")
    write(home / "src/crates/cuda-device/Cargo.toml")
    write(home / "src/rust-toolchain.toml", '[toolchain]\nchannel = "theirs"')
    monkeypatch.setenv("RUSTUP_HOME", str(without_oxide / "rustup"))
    assert "rustup has no toolchain 'theirs'" in error_message()
    (without_oxide / "rustup/toolchains").mkdir(parents=True, exist_ok=True)
    (without_oxide / "rustup/toolchains/theirs").symlink_to(rust.find_or_install().sysroot)
    assert f"cannot load {home / oxide.BACKEND}" in error_message()
    with pytest.warns(UserWarning, match="The `rustc` compiler is used instead"):
        assert compilers.choose("auto") == "rustc"


CELL = """#[kernel]
pub fn k(x: &[u32]) {
    let a = x[0];
    let b = x.get(1).unwrap();
    gpu_assert!(x.len() > 2, "too short");
}"""
# The three ways in which the backend stops a thread, written out for CELL.
PTX = """.version 7.8
.target sm_70, debug
.address_size 64
.extern .func __assertfail(.param .b64 message) .noreturn;
.visible .entry k(.param .u64 x, .param .u64 length)
{
	.reg .pred %p; .reg .b64 %n;
	ld.param.u64 %n, [length];
	.loc 1 3 13 // cell:3:13
	setp.eq.u64 %p, %n, 0;
	@%p bra $L__BB0_1;
	.loc 2 900 9 // option.rs:900:9
	setp.eq.u64 %p, %n, 1;
	@%p bra $L__BB0_2;
	.loc 1 5 17 // cell:5:17
	setp.gt.u64 %p, %n, 2;
	@%p bra $L__BB0_3;
// %bb.4: // %bb5
	call.uni __assertfail, (message);
	exit;
$L__BB0_1: // %bb9
	.loc 1 2 1 // cell:2:1
	trap; exit;
$L__BB0_2: // %bb7
	trap;
$L__BB0_3: // %bb8
	ret;
}
"""
IR = 'define ptx_kernel void @k() {\nbb7:\n  call void asm "trap;"\nbb9:\n  call void @llvm.trap()\n}\n'
MIR = """fn kernel_00000000_k(_1: &[u32]) -> () {
    scope 1 (inlined Option::<&u32>::unwrap) { // at cell:4:22: 4:30
    }
        assert(move _2, "index out of bounds: {}", _3) -> [success: bb1]; // scope 0 at cell:3:13: 3:17
        _4 = option::unwrap_failed() -> unwind continue; // scope 1 at /library/option.rs:902:1: 902:9
}
"""


@pytest.mark.parametrize(
    ("length", "message"), [(0, "index out of bounds"), (1, "called `Option::unw"), (2, "too short")]
)
def test_traps_become_panics_at_their_lines(length, message, device):
    request = Request((Cell("cell", CELL),), "oxide", "sm_70")
    module = ptx_syntax.read(PTX)
    traps.mark_panics(module, IR, MIR, request.cells)
    artifact = pipeline.finish(Crate(request), "a test", module, [], "", False, None, str)
    with pytest.raises(rk.KernelPanic, match=message) as caught:
        wrap(CompiledModule([artifact])).k[1, 1](poison(length, dtype="u4"))
    assert caught.value.line == 3 + length


def messages_by_block(checks, mir):
    """Marks the traps of a kernel whose checks are at these positions, and returns each one's message and line."""
    cell = "\n".join(["let value = something_that_is_checked;"] * 9)
    conditions = "".join(
        f"  %c{n} = icmp ult i64 0, 1, !dbg !{n + 10}\n  br i1 %c{n}, label %ok, label %trap{n}\n"
        for n in range(len(checks))
    )
    blocks = "".join(f"trap{n}:\n  call void @llvm.trap()\n" for n in range(len(checks)))
    ir = f"define ptx_kernel void @k() {{\nentry:\n{conditions}{blocks}}}\n"
    ir += '!1 = !DIFile(filename: "cell", directory: "")\n!2 = distinct !DISubprogram(name: "k", file: !1)\n'
    for n, line in enumerate(checks):
        ir += f"!{n + 10} = !DILocation(line: {line}, column: 13, scope: !2)\n"
    ptx = ".entry k() {\n" + "".join(f"$L__BB0_{n}: // %trap{n}\n\ttrap; exit;\n" for n in range(len(checks)))
    body = "".join(f"        {MIR_LINES[kind]} // scope 0 at cell:{line}:13: {line}:20\n" for kind, line in mir)
    module = ptx_syntax.read(ptx)
    traps.mark_panics(module, ir, f"fn kernel_00000000_k() -> () {{\n{body}}}\n", [Cell("cell", cell)])
    marked = ptx_syntax.write(module)
    return [(message, int(line)) for line, message in re.findall(r"cell:(\d+):\d+\n\tpanic.begin 0, 0, (.*)", marked)]


MIR_LINES = {
    "shared": "_5 = <SharedArray<u32, 4> as Index<usize>>::index(move _3, copy _4) -> [return: bb2, unwind continue];",
    "divide": 'assert(!move _2, "attempt to divide `{}` by zero", _3) -> [success: bb1];',
    "remainder": 'assert(!move _2, "attempt to calculate the remainder of `{}`", _3) -> [success: bb1];',
}
BOUNDS, DIVIDE = "index out of bounds", "attempt to divide by zero"


@pytest.mark.parametrize(
    ("checks", "mir", "expected"),
    [
        pytest.param([3], [("shared", 2), ("divide", 3)], [(DIVIDE, 3)], id="version 0.2 checks no shared index"),
        pytest.param([2, 3], [("shared", 2), ("divide", 3)], [(BOUNDS, 2), (DIVIDE, 3)], id="version 0.5 does"),
        pytest.param([3, 2], [("shared", 2), ("divide", 3)], [(DIVIDE, 3), (BOUNDS, 2)], id="in another order"),
        pytest.param([2, 2], [("shared", 2), ("divide", 2)], [(BOUNDS, 2), (DIVIDE, 2)], id="at one position"),
        pytest.param(
            [2, 3],
            [("shared", 2), ("divide", 3), ("remainder", 4)],
            [(BOUNDS, 2), ("the kernel panicked", 3)],
            id="a dead assert makes the counts agree",
        ),
    ],
)
def test_the_check_of_a_shared_index_takes_no_other_panics_message(checks, mir, expected):
    assert messages_by_block(checks, mir) == expected


def test_a_position_in_the_backends_message_becomes_the_diagnostics_position():
    text = (
        '[rustc_codegen_cuda] Device codegen failed: k: ["cell": line: 4, column: 13] No good\nError backtrace:\n 0: x'
    )
    diagnostic = backend_errors.tidy(
        rk.Diagnostic("error", text, None, None, "cell", text), Crate(Request((Cell("cell", CELL),), "", ""))
    )
    assert (diagnostic.message.split("\n")[0], diagnostic.line, diagnostic.column) == (
        "cuda-oxide cannot compile this: k: No good",
        4,
        13,
    )


def test_the_advice_for_wgmma_names_its_architecture():
    source = (
        '#[cuda_device::kernel]\npub fn k() {\n    unsafe { cuda_device::ptx_asm!("wgmma.fence.sync.aligned;") }\n}'
    )
    with pytest.raises(rk.CompileError, match='It needs sm_90a: pass `arch="sm_90a"`') as caught:
        rk.compile(source, "rustc", "sm_80")
    assert caught.value.diagnostics[0].line == 3
    assert "wgmma.fence" in rk.compile(source, "rustc", "sm_90a").k.ptx


def test_what_cuda_oxide_would_refuse_gets_a_warning():
    helper = "pub fn me() -> usize { thread::index_1d().get() }"
    assert "Add #[device]" in rk.compile(SAXPY + helper, "rustc").warnings[0].message


@pytest.mark.oxide
def test_auto_prefers_it(monkeypatch):
    monkeypatch.delenv("RUSTKERNEL_COMPILER")
    assert rk.compile(SAXPY).compiler == "oxide"


@pytest.mark.oxide
def test_the_cache_knows_the_compiler_the_architecture_and_the_backend(tmp_path, monkeypatch):
    rk.compile(SAXPY, "rustc", "sm_90")
    assert [rk.compile(SAXPY, "oxide", "sm_90").cached for _ in range(2)] == [False, True]
    assert ".target sm_80" in rk.compile(SAXPY, "oxide", "sm_80").saxpy.ptx
    install = oxide.require()
    monkeypatch.setenv("CUDA_OXIDE_BACKEND", shutil.copy(install.backend, tmp_path / "other.so").as_posix())
    monkeypatch.delenv("RUSTKERNEL_OXIDE", raising=False)
    monkeypatch.chdir(install.source)
    assert oxide.require().identity != install.identity


@pytest.mark.oxide
def test_its_settings_do_not_affect_a_build(monkeypatch):
    monkeypatch.setenv("CUDA_OXIDE_NO_FMA", "0")
    monkeypatch.setenv("CUDA_OXIDE_UNCHECKED_INDEXING", "1")
    assert all(part in rk.compile(SAXPY, "oxide").saxpy.ptx for part in ("fma.rn.f32", "__rustkernel_panic"))


@pytest.mark.oxide
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*o = vec![a; j][0] + x[0] + y[0];", "alloc|heap|forbidden"),
        (
            'unsafe extern "C" { safe fn __nv_nonsense(x: f32) -> f32; } *o = __nv_nonsense(a + x[j] + y[j]);',
            "__nv_nonsense",
        ),
    ],
)
def test_what_it_cannot_compile_is_a_compile_error(body, message):
    with pytest.raises(rk.CompileError, match=message) as caught:
        rk.compile(SAXPY.replace("*o = a * x[j] + y[j];", body), "oxide")
    assert "backtrace" not in str(caught.value)


@pytest.mark.oxide
@pytest.mark.slow
@pytest.mark.parametrize(("tool", "message"), [("OPT", "did not optimise"), ("LLVM_LINK", "made no PTX.*llvm-link")])
def test_its_silent_failures_are_caught(tmp_path, monkeypatch, tool, message):
    broken = write(tmp_path / "broken", "#!/bin/sh\nexit 1\n")
    os.chmod(broken, 0o755)
    monkeypatch.setenv(f"CUDA_OXIDE_{tool}", str(broken))
    monkeypatch.setenv("RUSTKERNEL_HOME", str(tmp_path / "home"))
    with pytest.raises(rk.ToolchainError, match=message):
        rk.compile(SAXPY.replace("a * x", "a.exp() * x"), "oxide")
