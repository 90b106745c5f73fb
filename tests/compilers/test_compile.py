import re

import numpy as np
import pytest

import rustkernel as rk
from support import SAXPY, floats, output_of, plain, poison


def result(source, compiler="auto"):
    x, out = floats(10), poison(10)
    next(iter(rk.compile(source, compiler).kernels.values())).on("sim")(2.0, x, x, out)
    return out


def failure(source, compiler="auto", **options):
    with pytest.raises(rk.CompileError) as caught:
        rk.compile(source, compiler, **options)
    return caught.value


def test_a_module_names_its_compiler(compiler):
    module = rk.compile(SAXPY, compiler, "sm_80")
    assert module.compiler == compiler
    assert ("cuda-oxide" in repr(module)) == (compiler == "oxide")
    assert ".target sm_80" in module.saxpy.ptx
    assert str(module.saxpy.signature) == "fn saxpy(a: f32, x: &[f32], y: &[f32], out: DisjointSlice<f32>)"


def test_an_error_has_the_sources_line_and_column(compiler):
    error = failure(SAXPY.replace("*o = a * x[j]", 'let _ = "é漢"; *o = a * z[j]'), compiler)
    (diagnostic,) = error.diagnostics
    assert (diagnostic.message, diagnostic.line, diagnostic.column) == ("cannot find value `z` in this scope", 8, 32)
    assert "\x1b[" in "".join(error._render_traceback_())
    assert "\x1b[" not in str(error)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("x: &[f32]", "x: &[float]", 4, "cannot find type `float`"),
        ("let j = i.get();", "let j = i.get()", 6, "expected `;`"),
        ("*o = a", "*o = 2 * a", 8, "cannot multiply"),
        ("mut out", "out", 7, "cannot borrow `out` as mutable"),
        ("*o = a * x[j] + y[j];", "x[j] = *o;", 8, "cannot assign"),
        ("    }\n}", "    }", 9, "unclosed delimiter"),
        ("*o = a * x[j] + y[j];", "*o = x[j] + y[j] + a + i.get() as f32;", 8, "moved value"),
    ],
)
def test_errors_show_nothing_but_the_users_code(compiler, old, new, line, message):
    error = failure(SAXPY.replace(old, new), compiler)
    assert [diagnostic.line for diagnostic in error.diagnostics if message in diagnostic.message][:1] == [line]
    assert not re.search(r"/tmp|__entry|__parameter|cuda_oxide_|\.py|site-packages|\.local|\.cargo", str(error))


def test_errors_come_before_warnings():
    error = failure(SAXPY.replace("use cuda", "use core::mem;\nuse cuda").replace("mut out", "out"))
    assert [(diagnostic.level, diagnostic.line) for diagnostic in error.diagnostics] == [("error", 8), ("warning", 1)]


def test_warnings_survive_the_cache(empty_cache):
    source = SAXPY.replace("let j", "let unused = 1;\n    let j")
    for cached in (False, True):
        module = rk.compile(source)
        assert module.cached == cached
        assert [(diagnostic.line, diagnostic.column) for diagnostic in module.warnings] == [(6, 9)]
        assert "unused variable: `unused`" in plain(module.warnings[0].rendered)


PASTED = {
    "CRLF": SAXPY.replace("\n", "\r\n"),
    "CR": SAXPY.replace("\n", "\r"),
    "BOM": "\ufeff" + SAXPY,
    "non-breaking spaces": SAXPY.replace(" ", "\u00a0"),
    "zero-width spaces": SAXPY.replace("(", "(\u200b"),
    "fence": f"```rust\n{SAXPY}```\n",
    "tabs": SAXPY.replace("    ", "\t"),
    "non-ASCII": "// Größe ≤ 漢字 🦀\n"
    + SAXPY.replace("saxpy", "größe").replace("[j]", "[é]").replace("let j", "let é"),
    "attributes": "//! Docs.\n#![allow(dead_code)]\n#![no_std]\n" + SAXPY,
}


@pytest.mark.parametrize("form", PASTED)
def test_pasted_source_works_and_keeps_its_lines(form):
    assert np.array_equal(result(PASTED[form]), floats(10) * 3)
    broken = PASTED[form].replace("*o", "*nothing")
    line = next(number for number, text in enumerate(re.split(r"\r\n|\r|\n", broken), 1) if "nothing" in text)
    assert failure(broken).diagnostics[0].line == line


def test_odd_spaces_in_a_string_are_kept():
    with pytest.raises(rk.KernelPanic) as caught:
        result(SAXPY.replace("*o = a * x[j] + y[j];", '*o = a * x[j] + y[j]; panic!("a\u00a0b")'))
    assert caught.value.message == "a\u00a0b"


@pytest.mark.parametrize("source", ["", "// nothing", "pub fn helper() {}", SAXPY.replace("#[kernel]", "")])
def test_source_with_no_kernel_says_so(source, compiler):
    assert "has no kernel. Put `#[kernel]` above a function" in str(failure(source, compiler))


def test_a_kernel_cannot_return_a_value(compiler):
    assert "cannot return a value" in str(failure("#[cuda_device::kernel] pub fn one() -> u32 { 1 }", compiler))


def test_too_much_shared_memory_is_a_compile_error(compiler):
    source = """use cuda_device::*;
    #[kernel] pub fn big(out: &mut [f32]) {
        static mut S: SharedArray<f32, 60000> = SharedArray::UNINIT;
        unsafe { S[out.len()] = 1.0; sync_threads(); out[0] = S[out[1] as usize] }
    }"""
    assert "240000 bytes of SharedArrays, and a GPU allows 232448" in str(failure(source, compiler))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "90"}, "'90' is not an architecture"),
        ({"arch": "sm_35"}, "Use one of sm_70"),
        ({"compiler": "nvcc"}, "no compiler 'nvcc'"),
        ({"source": SAXPY.encode()}, "must be a str of Rust, not bytes"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(rk.ArgumentError, match=message):
        rk.compile(**{"source": SAXPY} | options)


def test_bounds_checks_cost_no_stack_and_inputs_are_read_only():
    ptx = rk.compile(SAXPY).saxpy.ptx
    assert ptx.count("ld.global.nc") == 2
    assert not re.search(r"\.local|call|trap", ptx)


@pytest.mark.parametrize("parameter", ["w: [f32; 2]", "mut w: [f32; 2]"])
def test_a_parameter_that_llvm_leaves_unnamed_beside_a_run_of_bounds_checks(parameter, compiler):
    source = SAXPY.replace("a: f32", parameter).replace("a * x[j] + y[j]", "w[0] * x[j] + w[1] * y[j]")
    x, y = floats(9), floats(9, seed=1)
    rk.compile(source, compiler).saxpy.on("sim").check([2, 3], x, y, poison(9), expect=2 * x + 3 * y)


def test_importing_loads_nothing_heavy():
    code = "import sys, rustkernel; print({'IPython', 'cupy', 'matplotlib', 'numpy'} & set(sys.modules))"
    assert output_of(code) == "set()\n"


TUNABLE = """use cuda_device::kernel;
const N: usize = 1;
const TABLE: [f32; 2] = [
    0.0, 0.0,
];
#[kernel]
pub fn k(out: &mut [f32]) {
    const GAIN: f32 = 1.0;
    out[N] = GAIN * TABLE[N % 2];
}"""


def test_defines_set_consts_and_keep_the_lines(compiler):
    kernel = rk.compile(TUNABLE, compiler, defines={"N": "1 + 2", "TABLE": [0.5, 4], "GAIN": 3}).k[1, 1]
    kernel.check(np.zeros(4, np.float32), expect=[0, 0, 0, 12], partial=True)
    with pytest.raises(rk.KernelPanic) as caught:
        kernel(np.zeros(3, np.float32))
    assert caught.value.line == 9


@pytest.mark.parametrize(
    ("defines", "message"),
    [
        ({"M": 1}, "no `const M` to set. It has N, TABLE, GAIN"),
        ({"N": "1; fn x() {}"}, "cannot be"),
        ({"N": None}, "cannot be"),
    ],
)
def test_a_bad_define_is_refused(defines, message):
    with pytest.raises(rk.ArgumentError, match=message):
        rk.compile(TUNABLE, defines=defines)


def test_bad_inline_ptx_is_an_error_at_its_line(compiler):
    error = failure(SAXPY.replace("let j", 'unsafe { cuda_device::ptx_asm!("nonsense.u32;") };\nlet j'), compiler)
    assert error.diagnostics[0].line == 6
    assert "nonsense" in error.diagnostics[0].message


def test_two_kernels_cannot_share_a_name(compiler):
    assert "saxpy" in str(failure(f"mod a {{ {SAXPY} }} mod b {{ {SAXPY} }}", compiler))


def test_cfg_chooses_between_two_kernels_of_one_name(compiler):
    both = """use cuda_device::kernel;
        #[cfg(any())] #[kernel] pub fn k(out: &mut [f64]) { out[0] = 1.0 }
        #[cfg(all())] #[kernel] pub fn k(out: &mut [f32]) { out[0] = 1.0 }"""
    assert rk.compile(both, compiler).k[1, 1](np.zeros(1, "f4")).outputs["out"][0] == 1


def test_printing_and_the_heap_get_advice():
    assert "gpu_printf!" in str(failure(SAXPY.replace("let j", 'println!("hello"); let j')))
    assert "no heap" in str(failure(SAXPY.replace("let j", "let v: Vec<u8>; let j")))
