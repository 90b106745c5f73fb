"""Help, completion, templates and history, in a real Jupyter kernel."""

import hashlib
import json

import pytest

import jupyter
import rustkernel as rk
from rustkernel_magics import flags
from support import ROOT, plain, source


@pytest.fixture(scope="module")
def run():
    with jupyter.started() as run:
        run("%env RUSTKERNEL_DEVICE=sim\n%load_ext rustkernel\nimport numpy as np\nx = np.arange(64, dtype='f4')")
        yield run


def test_flags_and_commands_complete(run):
    assert "--compiler" in run.complete("%%rustkernel --com")
    assert "isolated" in run.complete("%%rustkernel --device iso")
    assert "history" in run.complete("%rustkernel hi")
    assert "mandelbrot" in run.complete("%rustkernel new man")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("%%rustkernel --force --de§\nfn f() {}", ["--debug", "--device", "--dep"]),
        ("%%rustkernel --device §\nfn f() {}", ["gpu", "isolated", "remote", "sim"]),
        ("%%rustkernel --arch=sm_80,sm_89§", ["sm_89"]),
        ("%%rustkernel --run f(x) \\\n  --qu§\nfn f() {}", ["--quiet"]),
        ("%%rustkernel pri§", []),
        ('%%rustkernel --run "f(np.zeros_l§', ["zeros_like"]),
        ("%rustkernel doc reduce_pr§", ["reduce_prod"]),
        ("%%rustkernel\nfn f() { np§", []),
        ("%%rustkernel\nfn f(x: u32) { x.resh§ }", []),
        ("# 😀\n\n%%rustkernel --quiet\nfn f(x: u32) { /* 😀 */ x.count_§ }", ["count_ones", "count_zeros"]),
        ("%%time\n%%rustkernel\nuse cuda_device::thread::gridDim_§", ["gridDim_x", "gridDim_y", "gridDim_z"]),
        ("x.resh§", ["reshape"]),
        ('text = """\n%%rustkernel\n"""\nx.resh§', ["reshape"]),
    ],
)
def test_tab_gives_rust_in_a_rust_cell_and_python_elsewhere(run, indexed, cell, expected):
    reply = run.ask("complete", cell)
    typed = cell[reply["cursor_start"] : reply["cursor_end"]]
    assert (sorted(match.lstrip(".") for match in reply["matches"]), reply["cursor_end"]) == (
        sorted(expected),
        cell.index("§"),
    )
    assert all(match.startswith(typed) for match in reply["matches"])


def test_shift_tab(run, indexed):
    shown = run.inspect("%%rustkernel\nfn f() { cuda_device::thread::sync_thr§eads() }")
    assert shown["text/markdown"].startswith("```rust\n// cuda_device::thread\npub fn sync_threads()\n```")
    assert run.ask("inspect", "%%rustkernel\nfn f() { print§ }")["found"] is False
    assert "--expect EXPR" in run.inspect("%%rustkernel --qu§iet\nfn f() {}")["text/plain"]
    assert "ndarray" in run.inspect("x§")["text/plain"]
    assert "ndarray" in run.inspect("%%rustkernel --expect x§ --quiet\nfn f() {}")["text/plain"]


def test_the_names_of_used_cells_complete(run, indexed):
    run("%%rustkernel --name base\nuse cuda_device::warp;\n/// Halves it.\nfn blend_half(x: f32) -> f32 { x / 2.0 }")
    run("%%rustkernel --name more --use base\nfn blend_twice(x: f32) -> f32 { blend_half(blend_half(x)) }")
    cell = "%%rustkernel --use more --run (\nfn f() { BODY"
    assert sorted(run.complete(cell.replace("BODY", "blend"))) == ["blend_half", "blend_twice"]
    assert run.complete(cell.replace("BODY", "warp::lane_i")) == ["lane_id"]
    assert "Halves it." in run.inspect(cell.replace("BODY", "blend_half("))["text/plain"]
    assert run.complete("%%rustkernel\nfn f() { blend") == []


def test_doc_shows_markdown(run, indexed):
    (shown,) = run("%rustkernel doc reduce_sum").displays
    assert "Compilers: `cutile`.\n\nSum along `dim`." in shown["text/markdown"]


def test_load_completes_its_file_and_its_flags(run):
    folder = ROOT / "tests/kernels/projects/tile"
    assert any(match.endswith("helpers.rs") for match in run.complete(f"%rustkernel load {folder}/hel"))
    assert "--feature" in run.complete("%rustkernel load lib.rs --fea")


def test_every_flag_has_help(run):
    shown = plain(run("%%rustkernel?").payload[0]["data"]["text/plain"])
    assert [flag for flag in flags.FLAGS if f"  {flag} " not in shown] == []


def test_a_question_mark_shows_the_signature_and_the_doc_comment(run):
    run("%%rustkernel\n" + source("tunable"))
    shown = plain(run("transpose?").payload[0]["data"]["text/plain"])
    assert "fn transpose(x: &[f32], out: DisjointSlice<f32, thread::Index2D<32>>)" in shown
    assert "It goes by way of shared memory." in shown


@pytest.mark.parametrize("name", rk.Session().choices("new"))
def test_each_template_fills_a_cell_that_builds(run, name):
    (payload,) = run(f"%rustkernel new {name}").payload
    assert (payload["source"], payload["replace"]) == ("set_next_input", True)
    assert payload["text"].startswith("%%rustkernel\n//! ")
    built = run(payload["text"])
    assert (built.error, "warning" in plain(built.stderr)) == (None, False), built.stderr


def test_an_unknown_template(run):
    assert "Did you mean saxpy?" in run("%rustkernel new saxy").traceback
    assert "tiles/gemm " in run("%rustkernel new").stdout


def test_expect_judges_as_check_does(run):
    cell = '%%rustkernel --run "copy[1, 32](x, out)" --expect x FLAG\n' + source("tunable")
    run("out = x.copy()")
    stale = run(cell.replace("FLAG", ""))
    assert "never wrote 32 of 64" in stale.traceback
    assert "where out is wrong" in stale.pictures
    assert run(cell.replace("FLAG", "--quiet")).error == "Mismatch"
    assert run(cell.replace("FLAG", "--partial")).error is None


def test_history(run):
    cell = """%%rustkernel --run "pick(np.ones({}, 'f4'), x)"
#[cuda_device::kernel]
pub fn pick(a: &[f32], mut out: cuda_device::DisjointSlice<f32>) {{
    if let Some((o, i)) = out.get_mut_indexed() {{
        *o = a[i.get() * {}];
    }}
}}"""
    assert "last version" not in run(cell.format(512, 8)).text
    for _ in range(2):
        assert "4.5× fewer sectors" in run(cell.format(512, 1)).text
    assert "last version" not in run(cell.format(999, 2)).text
    shown = run("%rustkernel history pick")
    assert "pick: 3 versions" in shown.text
    assert "-        *o = a[i.get() * 8];\n+        *o = a[i.get() * 1];" in shown.text
    assert shown.pictures
    assert "No cell has made a kernel `other`" in run("%rustkernel history other").traceback


def test_views_name_the_cell_that_a_used_line_is_in(run):
    run("%%rustkernel --name helpers\nfn put(out: *mut f32, value: f32) {\n    unsafe { *out = value };\n}")
    cell = """%%rustkernel --use helpers
#[cuda_device::kernel]
pub fn clash(mut out: cuda_device::DisjointSlice<f32>) {
    put(out.as_mut_ptr(), cuda_device::thread::threadIdx_x() as f32);
}"""
    assert run(cell).error is None
    trace = run("clash[1, 64].trace(x)")
    assert "(line 3 of helpers)" in trace.text
    assert ">helpers:3<" in trace.html
    assert ">helpers:3<" in run("clash").html


def test_a_progress_bar_is_shown_and_then_emptied(run):
    cell = "from rustkernel import progress\nbar = progress.bar('Working', total=2); _ = bar.__enter__().update()"
    assert "Working:" in run(f"import os; os.environ.pop('TQDM_DISABLE', None)\n{cell}").text
    run("bar.__exit__(None, None, None)")
    finished = run(f"{cell}; _ = bar.__exit__(None, None, None)")
    assert (finished.displays, finished.stderr) == ([{"text/plain": "", "text/html": ""}], "")


def test_the_extensions_address_changes_with_its_content():
    """JupyterLab tells browsers to cache the script for a year, so an upgrade needs a new `?v=` in package.json."""
    folder = ROOT / "magics/labextension"
    digest = hashlib.sha256((folder / "static/remoteEntry.js").read_bytes()).hexdigest()[:8]
    address = json.loads((folder / "package.json").read_text())["jupyterlab"]["_build"]["load"]
    assert address == f"static/remoteEntry.js?v={digest}"
