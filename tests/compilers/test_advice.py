"""Each mistake is written `«wrong¦right»`. The advice must quote the right text, which must give NumPy's values."""

import functools
import re

import numpy as np
import pytest

import rustkernel as rk
from mistakes import Mistake, advice_in, applied, unapplied
from rustkernel.compilers.advice import foreign_syntax, rules, simt
from support import floats, poison

HEAD = """#![allow(unused)]
use cuda_device::atomic::{AtomicOrdering, DeviceAtomicF32};
use cuda_device::{DisjointSlice, SharedArray, kernel, thread};
"""
PARAMETERS = "x: &[f32], ids: &[i32], n: u32, a: f32, mut out: DisjointSlice<f32>"
X, IDS, N, A = np.abs(floats(8)) + 0.5, np.arange(8, dtype=np.int32)[::-1].copy(), 4, 1.5
J = np.arange(8)
OWN = "if let Some((o, i)) = out.get_mut_indexed()"
SHARED = "static mut S: SharedArray<f32, 256> = SharedArray::UNINIT;"


def whole(body, expected, quote=None, parameters=PARAMETERS):
    return Mistake(f"#[kernel] pub fn KERNEL({parameters}) {{\n{body}\n}}", expected, quote)


def steps(statements, expected, quote=None):
    return whole(f"{OWN} {{\nlet j = i.get();\n{statements}\n}}", expected, quote)


def value(expression, expected, quote=None):
    return steps(f"*o = {expression};", expected, quote)


def exchange(declaration, barrier, quote=None):
    """Reverses `x` through shared memory."""
    body = "let j = thread::index_1d().get();\nunsafe { S[j] = x[j] };\n"
    body += f"{barrier};\n{OWN} {{ *o = unsafe {{ S[7 - j] }} }}"
    return whole(f"{declaration}\n{body}", X[::-1], quote)


INDEX = "let i = thread::index_1d();"
TOTAL = "let mut s = 0.0;"
MISTAKES = [
    # A thread's index, and outputs.
    whole(
        f"{INDEX} «¦let position = i.get();» if let Some(o) = out.get_mut(i) {{ *o = x[«i.get()¦position»]; }}",
        X,
        "before that call: `let position = i.get();`",
    ),
    whole(
        f"{INDEX} if let Some(o) = out.get_mut(i) {{ *o = a }}\n"
        "if let Some(o) = out.«get_mut(i)¦get_mut(thread::index_1d())» { *o += a }",
        2 * A,
    ),
    whole(f"«{INDEX} out[i.get()]¦{OWN} {{ *o» = a;«¦ }}»", A, OWN),
    whole(f"{INDEX} «*out.get_mut(i)¦if let Some(o) = out.get_mut(i) {{ *o» = a;«¦ }}»", A, "Some(o) = out.get_mut(i)"),
    whole(
        "let j = 7 - thread::index_1d().get();\n"
        "«if let Some(o) = out.get_mut(j) { *o¦unsafe { *out.get_unchecked_mut(j)» = j as f32 }",
        J,
    ),
    value("x[«i¦i.get()»]", X),
    value("(«i¦i.get()» + 1) as f32", J + 1),
    value("(2 * «i¦i.get()») as f32", 2 * J),
    value("«i¦i.get()» as f32", J),
    value("if «i¦i.get()» < 3 { a } else { 0.0 }", A * (J < 3)),
    value("if x.len() > «i¦i.get()» { a } else { 0.0 }", A),
    whole(f"{OWN} {{ *o = a }}", A, parameters=PARAMETERS.replace("mut out", "«out¦mut out»")),
    whole(
        f"«out[0]¦{OWN} {{ *o» = a;«¦ }}»",
        A,
        parameters=PARAMETERS.replace("mut out: DisjointSlice<f32>", "«out: &[f32]¦mut out: DisjointSlice<f32>»"),
        quote="`mut out: DisjointSlice<f32>`",
    ),
    whole(f"«return a;¦{OWN} {{ *o = a; }}»", A, OWN),
    whole(f"«a¦{OWN} {{ *o = a; }}»", A, OWN),
    steps(f"{SHARED} «¦unsafe {{» S[j] = a; *o = S[j]; «¦}}»", A, "`unsafe { … }`"),
    whole("if let «Some(o)¦Some((o, i))» = out.get_mut_indexed() { *o = a }", A),
    whole(f"«out = x;¦{OWN} {{ *o = x[i.get()]; }}»", X, OWN),
    steps("let «(row, column) = thread::index_2d()¦column = thread::index_2d_col()»; *o = x[column];", X, "_col()`"),
    steps("let t = «thread::threadIdx_x¦thread::threadIdx_x() as usize»; *o = x[t];", X, "`thread::threadIdx_x()`"),
    *(
        whole(
            "let j = thread::index_1d().get(); «out[j] += a¦out[j].fetch_add(a, AtomicOrdering::Relaxed)»;",
            A,
            quote,
            PARAMETERS.replace("mut out: DisjointSlice<f32>", f"«{declared}¦out: &[DeviceAtomicF32]»"),
        )
        for declared, quote in [
            ("mut out: DisjointSlice<f32>", "as in a histogram, take the array as `&[DeviceAtomicF32]`"),
            ("out: &[DeviceAtomicF32]", "`out[j].fetch_add(value, AtomicOrdering::Relaxed)`"),
        ]
    ),
    # Numbers.
    steps(
        f"{TOTAL} for d in -1..1 {{ if j > 0 {{ s += x[«j + d¦(j as isize + d) as usize»]; }} }} *o = s;",
        (X + np.roll(X, 1)) * (J > 0),
        "`(i as isize + offset) as usize`",
    ),
    steps("let back = j + 1; *o = «x[-back]¦x[x.len() - back]»;", X[::-1]),
    steps("let mut count = 0; for v in x { if *v > a { count += 1 } } *o = «count¦count as f32»;", (X > A).sum()),
    value("«(x[j] > a) as f32¦(x[j] > a) as u8 as f32»", X > A),
    value("if «x[j]¦x[j] != 0.0» { a } else { 0.0 }", A),
    value("x[j].«pow(2)¦powi(2)»", X**2),
    value("x[j].«clip(0, 1)¦clamp(0.0, 1.0)»", X.clip(0, 1)),
    value("«max(x[j] - a, 0)¦(x[j] - a).max(0.0)»", np.maximum(X - A, 0)),
    value("«n¦(n as f32)».sqrt()", N**0.5),
    value("«ids[j].astype(np.float32)¦ids[j] as f32»", IDS),
    value("«f32(j)¦j as f32»", J),
    value("x[j].min(«inf¦f32::INFINITY»)", X),
    value("«x[j] ** 2¦x[j].powi(2)»", X**2),
    value("a * «x[j]**3¦x[j].powi(3)» * a", A * X**3 * A),
    value("-«x[j] ** -2¦x[j].powi(-2)»", -(X**-2)),
    value("«(x[j] + a) ** 0.5¦(x[j] + a).powf(0.5)»", (X + A) ** 0.5),
    value("«2.0 ** a¦2.0f32.powf(a)»", 2**A),
    value("«a ** n¦a.powi(n as i32)»", A**N),
    value("(«j ** 2¦j * j») as f32", J**2, "of an integer, multiply"),
    value("a + «x[j] ^ 2¦x[j].powi(2)» + a", X**2 + 2 * A),
    value("x[«ids[j]¦ids[j] as usize»]", X[IDS]),
    value("x[«n - 1¦(n - 1) as usize»]", X[N - 1]),
    value("x[1..«n¦n as usize»][0]", X[1], "`as usize`"),
    value("if j < «n¦n as usize» { a } else { 0.0 }", A * (J < N)),
    value("if «n¦(n as usize)» < j { a } else { 0.0 }", A * (J > N)),
    value("(j + «n¦n as usize») as f32", J + N),
    value("(«ids[j]¦ids[j] as usize» + j) as f32", IDS + J, "if the value is never negative"),
    value("«j¦j as f32»", J),
    value("«n¦n as f32» * a", N * A),
    value("a / «x.len()¦x.len() as f32»", A / 8),
    value("a * «(j > 2)¦(j > 2) as u8 as f32»", A * (J > 2)),
    value("«2¦2.0» * x[j]", 2 * X),
    steps("let k = 2; *o = a * «k¦k as f32»;", 2 * A),
    steps("let mut s = «0¦0.0»; s += a; *o = s as f32;", A),
    value("if «n¦n != 0» { a } else { 0.0 }", A),
    value("x[j].«log()¦ln()»", np.log(X)),
    value("«float(j + 1)¦(j + 1) as f32»", J + 1),
    value("«np.float32(j)¦j as f32»", J),
    steps("use cuda_device::*; *o = «float(j)¦j as f32»;", J),
    value("«(float)j¦j as f32»", J, "`… as f32`"),
    value("«sqrt(x[j] + a)¦(x[j] + a).sqrt()»", np.sqrt(X + A)),
    value("«max(x[j], a)¦x[j].max(a)»", np.maximum(X, A)),
    value("«__expf(-a)¦(-a).exp()»", np.exp(-A)),
    value("«rsqrtf(a)¦a.sqrt().recip()»", A**-0.5),
    value("«math.log(2)¦2f32.ln()»", np.log(2)),
    value("«np.power(a, 3)¦a.powi(3)»", A**3),
    value("«np.square(a)¦a.powi(2)»", A**2),
    value("«np.round(a + 1.0)¦(a + 1.0).round_ties_even()»", np.round(A + 1)),
    value("«np.clip(x[j], 0.8, 1.2)¦x[j].clamp(0.8, 1.2)»", np.clip(X, 0.8, 1.2)),
    value("«np.pi¦core::f32::consts::PI»", np.pi),
    value("«np.where(j > 2, a, 0.0)¦if j > 2 { a } else { 0.0 }»", A * (J > 2), "`if condition"),
    steps("let v = «np.zeros(16)¦[0.0f32; 16]»; *o = v[j];", 0),
    value("«np.dot(x, x)¦x.iter().map(|v| v * v).sum()»", X @ X, "operators and loops"),
    # Arrays.
    *(
        steps(f"{TOTAL} «s = {dot};¦for i in 0..x.len() {{ s += x[i] * x[i]; }}» *o = s;", X @ X, "with a loop")
        for dot in ("x.dot(x)", "x @ x")
    ),
    steps("let v = «[a] * 4¦[a; 4]»; *o = v[3];", A),
    steps("let mut v = «[]; v.append(a)¦[0.0f32; 16]; v[0] = a»; *o = v[0];", A, "`[0.0f32; 16]`"),
    steps("let width = 4; *o = «x[1, j % 4]¦x[1 * width + j % 4]»;", X.reshape(2, 4)[1, J % 4]),
    steps("let width = 4; *o = «x[j / 4 + 0, 1]¦x[(j / 4 + 0) * width + 1]»;", X.reshape(2, 4)[J // 4, 1]),
    steps("let width = 4; *o = «x[1][2]¦x[1 * width + 2]»;", X.reshape(2, 4)[1, 2]),
    steps("let v = «x[j:]¦&x[j..]»; *o = v[0];", X),
    steps("let v = «x[2:5]¦&x[2..5]»; *o = v[2];", X[2:5][2]),
    value("«x.shape[0]¦x.len()» as f32", 8),
    value("«x.size()¦x.len()» as f32", 8),
    value("«x.sum()¦x.iter().sum::<f32>()»", X.sum()),
    value("«x[2..5].max()¦x[2..5].iter().copied().fold(f32::MIN, f32::max)»", X[2:5].max()),
    value("«np.mean(x)¦x.iter().sum::<f32>() / x.len() as f32»", X.mean()),
    value("«x¦x[i.get()]» * 2.0", 2 * X),
    value("a + «x¦x[i.get()]»", A + X),
    value("-«x¦x[i.get()]»", -X),
    value("«x¦x[i.get()]».exp()", np.exp(X)),
    steps("let v = [a; «j¦8»]; *o = v[0];", A, "a number"),
    # CUDA C and Numba.
    value("«threadIdx.x¦thread::threadIdx_x()» as f32", J),
    value("«cuda.blockDim.x¦thread::blockDim_x()» as f32", 8),
    value("x[«cuda.grid(1)¦thread::index_1d().get()»]", X),
    value("x[«cuda.grid(2)¦thread::index_2d_col()»]", X),
    exchange(SHARED, "«__syncthreads()¦thread::sync_threads()»"),
    exchange(SHARED, "«cuda.syncthreads()¦thread::sync_threads()»"),
    exchange(f"«__shared__ float S[256];¦{SHARED}»", "thread::sync_threads()", SHARED.replace(" S:", " NAME:")),
    exchange(f"«let S = cuda.shared.array(256);¦{SHARED}»", "thread::sync_threads()", "SharedArray::UNINIT"),
    *(
        whole(
            f"let i = thread::index_1d().get(); «{call}¦out[i].fetch_add(a, AtomicOrdering::Relaxed)»;",
            A,
            "[i].fetch_add(value, AtomicOrdering::Relaxed)",
            PARAMETERS.replace("mut out: DisjointSlice<f32>", "out: &[DeviceAtomicF32]"),
        )
        for call in ("atomicAdd(&out[i], a)", "cuda.atomic.add(out, i, a)")
    ),
    Mistake(f"«__global__ void¦#[kernel] pub fn» KERNEL({PARAMETERS}) {{ {OWN} {{ *o = a }} }}", A),
    steps("«¦use cuda_device::warp;» *o = warp::lane_id() as f32;", J),
    steps("«¦use cuda_device::DynamicSharedArray;» *o = DynamicSharedArray::<f32>::alignment() as f32;", 16),
    steps('«¦use cuda_device::gpu_printf;» if n == 0 { gpu_printf!("none"); } *o = a;', A),
    steps('«print(a);¦if n == 0 { cuda_device::gpu_printf!("{}\\n", a); }» *o = a;', A, "cuda_device::gpu_printf!"),
    # Python's and C's syntax.
    steps("«#¦//» the input\n*o = x[j];", X),
    steps("*o = x[j]; «#¦//» it isn't scaled", X),
    steps("*o = x[j]; «#¦//» the 'input", X),
    steps('*o = x[j]; «#¦//» 3" wide', X),
    steps("«#define WIDTH 4¦const WIDTH: usize = 4;»\n*o = x[WIDTH];", X[4], "`const WIDTH: usize = …;`"),
    steps("«#pragma unroll¦»\n*o = a;", A, "Remove this line"),
    steps("let half = j «//¦/» 2;\nlet v = x[half]; *o = v;", X[J // 2], "Write `/`"),
    value("x[j «//¦/» 2]", X[J // 2], "Write `/`"),
    steps(f"{TOTAL} «for (int k = 1; k <= 3; k++)¦for k in 1..=3» {{ s += x[k]; }} *o = s;", X[1:4].sum()),
    steps(f"{TOTAL} «for (k = 3; k > 0; k--)¦for k in 1..4» {{ s += x[k]; }} *o = s;", X[1:4].sum(), "over a range"),
    steps(f"{TOTAL} for k in «range(j)¦0..j» {{ s += x[k]; }} *o = s;", np.cumsum(X) - X),
    steps(f"{TOTAL} for k in «range(1, 8, 3)¦(1..8).step_by(3)» {{ s += x[k]; }} *o = s;", X[1::3].sum()),
    value("if j < 2 { 0.0 } «elif¦else if» j < 4 { a } else { 0.0 }", A * (J // 2 == 1)),
    steps("*o = 0.0;\nif j > 2«:¦ {»\n    *o = a;«¦ }»", A * (J > 2), "`if … { … }`"),
    value("«a if j > 2 else 0.0¦if j > 2 { a } else { 0.0 }»", A * (J > 2)),
    value("if «not j > 2¦!(j > 2)» { a } else { 0.0 }", A * (J <= 2), "`!(…)`"),
    value("«j > 2 ? a : 0.0¦if j > 2 { a } else { 0.0 }»", A * (J > 2), "`if condition"),
    value("if «j > 2 & j < 5¦(j > 2) & (j < 5)» { a } else { 0.0 }", A * (J > 2) * (J < 5), "in brackets"),
    steps("if j == 0 { «pass¦» } *o = a;", A, "Remove `pass`"),
    steps(f"{TOTAL} for (k, v) in «enumerate(x)¦x.iter().enumerate()» {{ s += k as f32 * v; }} *o = s;", J @ X),
    steps("«float v¦let v: f32» = a; *o = v;", A),
    steps("let v: «float32¦f32» = a; *o = v;", A),
    steps("use cuda_device::*; let v: «float¦f32» = a; *o = v;", A),
]
# cuda-oxide refuses these in its own way, or not at all.
RUSTC_ONLY = [
    steps("«extern crate alloc;¦» *o = a;", A, "no heap"),
    steps("«use cuda_device::grid_constant;¦» *o = a;", A, "needs no import"),
    steps("fn get(«#[grid_constant]¦» p: &f32) -> f32 { *p } *o = get(&a);", A, "only a #[kernel]'s parameter"),
    steps("let v: «Vec<f32> = Vec::new()¦[f32; 16] = [a; 16]»; *o = v[j];", A, "`[f32; 16]`"),
    steps("let v = «vec!¦»[a; 16]; *o = v[j];", A, "Use an array"),
    steps('if n == 0 { «println!("{}"¦cuda_device::gpu_printf!("{}\\n"», a); } *o = a;', A),
]
ALL = MISTAKES + RUSTC_ONLY
OLD_2D_INDEX = HEAD + (
    "#[kernel] pub fn k(width: usize, mut out: DisjointSlice<f32, thread::Runtime2DIndex>) {\n"
    "let Some(i) = thread::index_2d_runtime(«width¦&out») else { return };\n"
    "if let Some(o) = out.get_mut(i) { *o = thread::index_2d_col() as f32 }\n}"
)


def error_of(source, compiler):
    with pytest.raises(rk.CompileError) as caught:
        rk.compile(source, compiler)
    return caught.value


@functools.cache
def corrected(compiler):
    kernels = (applied(mistake.source).replace("KERNEL", f"k{number}") for number, mistake in enumerate(ALL))
    return rk.compile(HEAD + "\n".join(kernels), compiler)


@pytest.mark.parametrize("mistake", ALL, ids=str)
def test_following_the_advice_gives_numpys_values(compiler, mistake):
    if compiler == "rustc" or mistake in MISTAKES:
        assert mistake.quoted in advice_in(error_of(HEAD + unapplied(mistake.source), compiler))
    out = np.zeros(8, np.float32) if "Atomic" in mistake.source else poison(8)
    corrected(compiler).kernels[f"k{ALL.index(mistake)}"][1, 8].on("sim")(X, IDS, N, A, out)
    np.testing.assert_allclose(out, np.broadcast_to(mistake.expected, 8), rtol=1e-5, atol=1e-6)


def test_a_2d_index_that_is_given_a_width_gets_advice(compiler):
    assert "`thread::index_2d_runtime(&out)`" in advice_in(error_of(unapplied(OLD_2D_INDEX), compiler))
    rk.compile(applied(OLD_2D_INDEX), compiler).k.on("sim")(8, out := poison(2, 8))
    assert np.array_equal(out, [J, J])


@pytest.mark.slow
def test_every_rule_has_a_mistake(monkeypatch):
    unused, advise = {*simt.RULES, *foreign_syntax.RULES}, rules.Rule.advise

    def spy(rule, error):
        if text := advise(rule, error):
            unused.discard(rule)
        return text

    monkeypatch.setattr(rules.Rule, "advise", spy)
    for mistake in ALL:
        error_of(HEAD + unapplied(mistake.source), "rustc")
    error_of(unapplied(OLD_2D_INDEX), "rustc")
    assert not unused


@pytest.mark.parametrize(
    "statements",
    [
        # rustc's own help is enough.
        "*o = x[-1];",
        "*o = len(x) as f32;",
        "*o = a * 2;",
        "if j > 0 and j < 2 {}",
        "let s = 0.0; s += a;",
        "o = a;",
        # These only resemble a mistake that has a rule.
        "*o = a * *a;",
        "*o = missing;",
        "let sqrt2 = sqrt3;",
        "struct Moved; let m = Moved; drop(m); drop(m);",
        "let v = (1, 2)[0];",
        "let v = (1, 2).shape;",
        "let v = [1 2]; // see # 3",
        'let v = ["a # b" 2];',
        "let v = j // the index\nlet w = 1;",
        "fn helper(v: &[f32]) { v[0] = 1.0 }",
        "fn helper() { return 1.0 }",
        "if j > 0 { a } let v = 1;",
        "static mut COUNT: u32 = 0; COUNT = 1;",
        "let v = x[j].cube();",
        "let v = (1, 2).dot();",
        "let v = -j;",
        "*o = if 0.0 < a < 1.0 { a } else { 0.0 };",
        "let v: (u8, u8) = thread::index_1d();",
        "mod other {} let v = other::thread::index_1d();",
    ],
)
def test_other_errors_get_no_advice_of_ours(monkeypatch, statements):
    source = HEAD + steps(statements, 0).source
    advised = str(error_of(source, "rustc"))
    monkeypatch.setattr(rules.Rule, "advise", lambda *_: "")
    assert advised == str(error_of(source, "rustc"))


def test_a_suggestion_that_misleads_is_left_out():
    error = str(error_of(HEAD + value("max(a, 0.0)", 0).source, "rustc"))
    assert "cmp::max" not in error
    assert re.search(r"\^ not found in this scope\n  = help: [^\n]*`a.max\(0.0\)`$", error)


def test_one_mistake_gets_its_advice_once():
    error = error_of(HEAD + value("(j + n) as f32", 0).source, "rustc")
    assert (len(error.diagnostics), str(error).count("`n as usize`")) == (2, 1)


@pytest.mark.parametrize(
    "save", [lambda text: text.replace("\n", "\r\n"), lambda text: "\ufeff" + text.replace("\n", " ")]
)
def test_advice_does_not_depend_on_how_the_source_was_saved(save):
    source = HEAD + steps("let größe = a;\t*o = (größe + a) ** 2;", 0).source
    assert "`(größe + a).powi(2)`" in advice_in(error_of(save(source), "rustc"))
