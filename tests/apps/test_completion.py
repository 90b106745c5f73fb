"""What Tab, Shift+Tab and `%rustkernel doc` answer from the index. In each source, `§` is the cursor."""

import random
import re
import subprocess

import pytest

import rustkernel as rk
from editing import SIMT, TILE, complete, inspect
from rustkernel.apps.editor import libraries, search
from rustkernel.syntax import tree
from support import ARCH, ROOT

pytestmark = pytest.mark.usefixtures("indexed")


@pytest.mark.parametrize(
    ("source", "wanted", "unwanted"),
    [
        ("use cu§", "cuda_device cutile", ""),
        ("use cuda_device::{kernel, thread::{self, Runt§", "Runtime2DIndex", "RuntimeRowMajorTiles"),
        ("use cuda_device::{thread::{self}, §};", "DisjointSlice warp gpu_printf kernel", "abi gpu_printf!"),
        ("use core::sync::atomic::Ordering::§", "Relaxed SeqCst", "cmp"),
        ("use cutile::core::red§", "reduce_sum reduce_max", ""),
        ("use cuda_device::*;\n#[§", "kernel launch_bounds inline derive", "SharedArray gpu_printf"),
        ("#[cuda_device::k§]", "kernel", ""),
        ("#[cutile::§", "module entry", ""),
        ("#[derive(Clone, C§", "Copy Clone", "Cell"),
        ("fn f(x: Opt§", "Option", ""),
        ("mod m { pub fn g() {} pub mod n { fn f() { super::§ } } }", "g n", "f"),
        ("use core::f32::consts as c; const X: f32 = c::§", "PI TAU", ""),
        ("trait T { fn area(&self) -> f32; } fn f<S: T>(s: S) { s.§", "area", "abs"),
        ("struct P(pub f32, u32); impl P { fn g(&self) { self.1.count_o§", "count_ones", ""),
        ("enum E { A { v: f32 }, B(u8) } fn f(e: E) { match e { E::B(b) => 0, E::A { v } => v.§", "sqrt", "pow"),
        ("#![feature(float_erf)]\nfn f(x: f32) { x.er§", "erf", ""),
        ("fn f(x: f16) { x.§", "sqrt to_bits", "count_ones"),
        ("fn f() { core::intrinsics::expf3§", "expf32", ""),
        (SIMT % "thread::§", "threadIdx_x index_1d sync_threads ThreadIndex", "narrow barrier PhantomData"),
        (SIMT % "sync_thr§", "thread::sync_threads", ""),
        (SIMT % "lane_i§", "warp::lane_id", ""),
        (SIMT % "THREAD::x; thread::threadidx§", "threadIdx_x", ""),
        (SIMT % "§", "x n out i TILE Point below LIMIT Some f32 let assert!", "hidden print later"),
        (SIMT % "{ let inner = 1; } for q in 0..n { let z = 2; } let y = §", "x", "inner q z y"),
        (SIMT % "gpu_pr§", "gpu_printf!", ""),
        (SIMT % 'gpu_printf!("} {}", x[0].ab§', "abs", "abs_diff"),
        (SIMT % "f32::§", "MAX EPSILON from_bits sqrt", "BITS"),
        (SIMT % "SharedArray::<f32, 4>::§", "UNINIT", ""),
        (SIMT % "out.§", "get_mut get_mut_indexed len", "sqrt own row_width start"),
        (SIMT % "i.§", "get", "len"),
        (SIMT % "x.§", "iter len chunks_exact", "sqrt"),
        (SIMT % "x[i.get()].§", "exp sqrt mul_add clamp", "pow len erf add"),
        (SIMT % "x[1..].§", "iter", "exp"),
        (SIMT % "(2 * n + 1).§", "div_ceil min wrapping_add", "sqrt abs"),
        (SIMT % "let n = n as f64; n.§", "sqrt", "div_ceil"),
        (SIMT % "1.0f32.§", "sqrt", "pow"),
        (SIMT % "out.get_mut(i).§", "unwrap is_some map", "sqrt"),
        (SIMT % "if let Some((o, at)) = out.get_mut_indexed() && at.§", "in_bounds", "sqrt"),
        (SIMT % "let Some(o) = out.get_mut(i) else { return };\n*o = o.§", "sqrt", "get"),
        (SIMT % "x.iter()\n    // half\n    .rev()\n    .§", "sum fold zip", "sqrt"),
        (SIMT % "for (k, v) in x.iter().enumerate() { k.§", "pow", "sqrt"),
        (SIMT % "for (k, v) in x.iter().enumerate() { v.§", "sqrt", "pow"),
        (SIMT % "x.iter().map(|v| v.§", "sqrt", "pow"),
        (SIMT % "x.iter().sum::<f32>().§", "sqrt", "pow"),
        (SIMT % "for k in 0..x.§", "len", "pow"),
        (SIMT % "let v = unsafe { TILE[0] }; v.§", "sqrt", "pow"),
        (SIMT % "out.as_mut_ptr().§", "add write read", "sqrt"),
        (SIMT % "let p = below(); p.§", "across down norm clone", "sqrt"),
        (SIMT % "let p = Point { across: 1.0, d§", "down", ""),
        (SIMT % "let a = [0u8; 4]; a.§", "map iter", "pow"),
        (SIMT % "unknown.§", "sqrt pow iter unwrap get_mut_indexed across", "append"),
        (SIMT % "let é = '\"'; /* 😀 { */ let broken = ; é.is_alphab§", "is_alphabetic", ""),
        (TILE % "§", "z a B iota reduce_sum Tile shape! f16", "thread"),
        (TILE % "let t: Til§", "Tile", "Tile_1"),
        (TILE % "rounding::§", "NearestEven", ""),
        (TILE % "z.§", "store shape partition_mut", "reshape"),
        (TILE % "x.load_like(z).§", "reshape broadcast transpose", "store"),
        (TILE % "x.partition(shape![B]).§", "load", "store with_bounds"),
        (TILE % "a.br§", "broadcast", ""),
        (TILE % "let t: Tile<f32, { [B] }> = exp(y); t.§", "reshape", "load"),
    ],
    ids=lambda value: value.partition("§")[0][-30:] if "§" in value else "",
)
def test_tab(source, wanted, unwanted):
    offered = complete(source)
    assert (set(wanted.split()) - set(offered), set(unwanted.split()) & set(offered)) == (set(), set())
    assert len(set(offered)) == len(offered)


@pytest.mark.parametrize(
    "body", ["// thread::§", '"x.§', "/* th§ */", "let v = 1.§", "let v = 1e§", "nothing::§", "zzz§"]
)
def test_where_there_is_nothing_to_offer(body):
    assert complete(SIMT % body) == []


def test_pasted_source_gives_the_same_names():
    source = SIMT % "let v = x[0]; v.§"
    pasted = "\ufeff```rust\n" + source.replace("\n", "\r\n").replace("    ", "\t").replace("let ", "let\u00a0")
    assert complete(pasted) == complete(source)


def test_a_modules_file_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "maths.rs").write_text("pub fn cube(x: f32) -> f32 { x * x * x }")
    assert complete("mod maths;\nfn f() { maths::§") == ["cube"]


def test_every_name_in_the_gallery_is_offered_where_it_is_half_typed():
    places = []
    for path in sorted(ROOT.glob("templates/gallery/**/*.rs")):
        source = path.read_text()
        for node in tree.descendants(tree.parse(source), "field_expression", "scoped_identifier", "call_expression"):
            name = node.children[0 if node.type == "call_expression" else -1]
            if name.type in ("identifier", "field_identifier"):
                places.append((source.encode(), name))
    missed = []
    for source, name in random.Random(0).sample(places, 60):
        typed, rest = source[: name.start_byte + 1].decode(), source[source.index(b"\n", name.end_byte) :].decode()
        if tree.text(name) not in complete(f"{typed}§{rest}"):
            missed.append(typed.rpartition("\n")[2])
    assert missed == []


def test_every_path_that_is_offered_for_cuda_device_compiles():
    paths = [f"cuda_device::{name}" for name in complete("use cuda_device::§")]
    paths += [f"{path}::{name}" for path in paths if path.islower() for name in complete(f"use {path}::§")]
    imports = "".join(f"use {path} as _;\n" for path in paths)
    assert len(paths) > 500
    assert rk.compile(f"#![allow(unused)]\n{imports}#[cuda_device::kernel] pub fn k() {{}}", "rustc", ARCH).k


def test_no_text_makes_it_raise():
    chance = random.Random(1)
    for source in (SIMT % "let v = x.iter().map(|v| v * 2.0).sum::<f32>();", TILE % "z.store(x.load_like(z));"):
        for _ in range(40):
            start, cursor = sorted(chance.sample(range(len(source)), 2))
            text = source[:start] + chance.choice("(){}[]<>.:'\"#|!") + source[start + chance.randrange(20) : cursor]
            assert all(re.fullmatch(r"[\w:]+!?", name) for name in complete(f"{text}§{source[cursor:]}"))
            assert "rustkernel_cursor" not in inspect(f"{text}§{source[cursor:]}")
    assert complete(SIMT % f"let v = {'(' * 2000}n{')' * 2000}; zzz§") == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SIMT % "thread::sync_thr§eads();", ["pub fn sync_threads()", "barrier"]),
        (SIMT % "thread::threadIdx_x§", ["pub fn threadIdx_x() -> u32"]),
        (SIMT % "out.get_mut(§", ["fn get_mut(&mut self, index: ThreadIndex", "this thread's element"]),
        (SIMT % "x[0].mul_add(2.0, 1.§", ["fn mul_add(self", "Fused multiply-add"]),
        (SIMT % "n.div_ceil§(2)", ["fn div_ceil(self, rhs: Self)", "towards positive infinity"]),
        (SIMT % 'gpu_printf!("{} §', ["gpu_printf!", "Prints"]),
        (SIMT % "below§()", ["fn below() -> Point", "Comes after the kernel."]),
        (SIMT % "out§.len()", ["mut out: DisjointSlice<f32>"]),
        (SIMT.replace("#[kernel]", "#[ker§nel]") % "", ["#[kernel]", "GPU kernel"]),
        (TILE % "reduce_sum(t, §)", ["pub fn reduce_sum<E: ElementType", "dim: i32", "Sum along `dim`."]),
        (TILE % "z.sto§re(t)", ["fn store(&mut self", "Store `result`"]),
    ],
    ids=lambda value: value.partition("§")[0][-20:] if "§" in value else "",
)
def test_shift_tab(source, expected):
    shown = inspect(source)
    assert [text for text in expected if text not in shown] == [], shown


def test_documentation_stays_text_in_markdown():
    source = "/// <img src=x> costs $1, and [`f`](self::f) `a < b`.\n/// ```\n/// # hidden\n/// f()\n/// ```\nfn f() {}"
    markdown = rk.Session().inspect(source, len(source) - 5)["text/markdown"]
    assert markdown.endswith("&lt;img src=x> costs \\\\$1, and `f` `a < b`.\n```rust\nf()\n```")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sync_threads", ["cuda_device::thread::sync_threads", "pub fn sync_threads()", "Compilers: `rustc`"]),
        ("sqrt", ["cutile::core::sqrt", "Compilers: `cutile`.", "f32::sqrt", "cutile::core::rsqrt"]),
        ("Tile.reshape()", ["cutile::core::Tile::reshape", "shape: Shape<R>"]),
        ("#[kernel]", ["Makes a function a GPU kernel"]),
        ("u64::pow", ["Raises self to the power"]),
        ("warp", ["mod warp", "`lane_id`"]),
        ("__syncthreads", ["No item is called", "cuda_device::thread::sync_threads"]),
        ("sum", ["cutile::core::reduce_sum", "cuda_device::warp::reduce_sum_f32"]),
        ("prefix", ["cutile::core::scan_sum"]),
    ],
)
def test_doc(name, expected):
    shown = repr(search.search(name))
    assert [text for text in expected if text not in shown] == [], shown


@pytest.mark.parametrize(("arguments", "message"), [((), "needs the name"), (("qqqzz",), "has an item like `qqqzz`")])
def test_doc_explains_a_bad_name(arguments, message):
    with pytest.raises(rk.ArgumentError, match=message):
        rk.Session().run_command("doc", *arguments)


@pytest.mark.oxide
def test_cuda_oxides_own_crate_is_indexed():
    assert "Compilers: `rustc` and `oxide`." in repr(search.search("sync_threads"))
    only_in_oxide = set(complete("use cuda_device::tcgen05::§", compiler="oxide"))
    only_in_oxide -= set(complete("use cuda_device::tcgen05::§", compiler="rustc"))
    assert "Compilers: `oxide`." in repr(search.search(f"tcgen05::{min(only_in_oxide)}"))


def test_with_no_toolchain_local_names_complete_and_nothing_is_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSTKERNEL_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(subprocess, "Popen", None)
    assert complete(SIMT % "LIM§") == ["LIMIT"]
    assert "across" in complete(SIMT % "below().§")
    with pytest.raises(rk.ToolchainError, match="Rust is not installed"):
        search.search("exp")
    assert not (tmp_path / "home").exists()


def test_a_missing_index_is_made_in_the_background(tmp_path, monkeypatch):
    real = libraries.available()["rustc"].folder
    for folder in real.parent.iterdir():
        if not folder.name.startswith("index-rustc"):
            (tmp_path / folder.name).symlink_to(folder)
    monkeypatch.setenv("RUSTKERNEL_HOME", str(tmp_path))
    library = libraries.prepare()["rustc"]
    libraries._attempts.pop(library.folder_name).join()
    assert library.folder == tmp_path / real.name
    assert complete(SIMT % "thread::index_1§")[0] == "index_1d"


@pytest.mark.parametrize("position", [-1, 5, None])
def test_a_position_outside_the_source_is_refused(position):
    with pytest.raises(rk.ArgumentError, match="`position` is an index into the source, from 0 to 4"):
        rk.Session().complete("fn f", position)
