import os
import re
import sys
import threading

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.toolchain import nvidia, process
from support import ROOT, floats, poison, source

ADD = source("tiles/add").split("\n", 2)[2]


def call(text, **generics):
    rk.compile(text).add.on("sim")(z := poison(8), floats(8), floats(8), **generics)
    return z


def test_auto_recognises_tile_source_whatever_the_setting():
    assert rk.compile(ADD).compiler == "cutile"
    with pytest.raises(rk.ArgumentError, match="cuTile-rs source, which `rustc` does not compile"):
        rk.compile(ADD, "rustc")


@pytest.mark.parametrize(
    ("new", "message"),
    [("x.store(y.load_like(z)); z.store(x", "mutable"), ("let _ = assume_div_by::<_, 2>(4i32); z.store(x", "unsafe")],
)
def test_rustc_checks_the_cell_when_it_is_run(new, message):
    with pytest.raises(rk.CompileError, match=message) as caught:
        rk.compile(ADD.replace("z.store(x", new))
    assert caught.value.diagnostics[0].line == 7


def test_the_front_ends_error_has_the_cells_line():
    text = ADD.replace("z.store(", "let _wrong: Tile<T, { [3] }> = x.load_like(z).reshape(shape![3]);\n z.store(")
    with pytest.raises(rk.CompileError, match="cannot compile add::<f32, 8>") as caught:
        call(text)
    assert caught.value.diagnostics[0].line in (6, 7)


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [("kill -SEGV $$", rk.CompileError, "crashed"), ("sleep 60", rk.CompileError, "was stopped")],
)
def test_tileiras_may_crash_or_hang(empty_cache, tmp_path, monkeypatch, script, error, message):
    (broken := tmp_path / "tileiras").write_text(f"#!/bin/sh\n{script}\n")
    broken.chmod(0o755)
    real = nvidia.require
    monkeypatch.setattr(nvidia, "require", lambda file: broken if file == nvidia.TILEIRAS else real(file))
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 5)
    with pytest.raises(error, match=message):
        call(ADD)


@pytest.fixture
def assemblies(empty_cache, monkeypatch):
    """Lists, for each run of tileiras, whether the caller's own thread had to start it."""
    runs, real = [], process.run

    def run(command, *args, **keywords):
        if str(command[0]).endswith("tileiras"):
            runs.append(threading.current_thread() is threading.main_thread())
        return real(command, *args, **keywords)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    call(ADD)
    monkeypatch.setattr(process, "run", run)
    return runs


def test_an_edit_compiles_the_last_variant_while_rustc_checks_the_cell(assemblies):
    assert np.array_equal(call(ADD.replace(") + y.", ") * y.")), floats(8) ** 2)
    assert assemblies == [False]
    # A call that needs another variant does not get the one that was compiled ahead.
    assert np.array_equal(call(ADD.replace(") + y.", ") - y."), B=4), np.zeros(8))
    assert True in assemblies


def test_compiling_ahead_hides_no_error(assemblies):
    with pytest.raises(rk.CompileError, match="mutable"):
        call(ADD.replace("z.store(x", "x.store(y.load_like(z)); z.store(x"))
    assert not [thread for thread in threading.enumerate() if thread.name == "rustkernel-prefetch"]
    with pytest.raises(rk.CompileError, match="cannot compile add::<f32, 8>"):
        call(ADD.replace("z.store(", "let _wrong: Tile<T, { [3] }> = x.load_like(z).reshape(shape![3]);\n z.store("))


def test_a_system_cuda_does_not_get_in_the_way(empty_cache, tmp_path, monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"):
        monkeypatch.setenv(name, str(tmp_path))
    assert np.array_equal(call(ADD), 2 * floats(8))


def test_an_old_architecture_is_refused_before_anything_is_built():
    with pytest.raises(rk.ArgumentError, match=r"needs sm_80 or later.*SIMT cells do work"):
        rk.compile(ADD, arch="sm_75")


def test_an_output_axis_that_cutiles_launcher_refuses_gets_a_warning():
    text = ADD.replace("z: &mut Tensor<T, { [B] }>", "z: &mut Tensor<T, { [-1] }>").replace(
        "z.store(x.load_like(z) + y.load_like(z))",
        "z.partition_mut(shape![B]).store(x.partition(shape![B]).load([0]), [0])",
    )
    module = rk.compile(text)
    (warning,) = (warning for warning in module.warnings if "the output `z` has an axis of -1" in warning.message)
    assert "fn add" in text.split("\n")[warning.line - 1]
    with pytest.warns(UserWarning, match="cannot be launched from a Cargo project") as warned:
        for _ in range(2):
            module.add.on("sim").bind(B=8).check(poison(8), floats(8), floats(8), expect=floats(8))
    assert len(warned) == 1
    assert not rk.compile(ADD).warnings


def test_a_whole_program():
    program = f"""use cuda_async::device_operation::DeviceOp;
use cutile::{{api, prelude::*}};
use kernels::add;
{ADD}
fn main() -> Result<(), Box<dyn std::error::Error>> {{
    let device = cuda_core::Device::new(0)?;
    add(api::zeros(&[8]).partition([4]), api::ones(&[8]), api::ones(&[8])).sync()?;
    Ok(())
}}"""
    assert np.array_equal(call(program), 2 * floats(8))
    assert "`fn main`" in rk.compile(program).warnings[0].message


def test_the_magic_shares_tile_code_and_shows_the_panel():
    import jupyter

    helpers, _ = source("tile_features").split("\n\n#[cutile::module]")
    user = ADD.replace("use cutile", "use crate::helpers::twice; use cutile").replace("T: ElementType, ", "")
    user = user.replace("<T,", "<f32,").replace("y.load_like(z)", "twice(y.load_like(z))")
    with jupyter.started() as cell:
        cell("%load_ext rustkernel\nimport numpy as np\nx = np.arange(300, dtype='f4'); z = 0 * x")
        assert not cell(f"%%rustkernel --name helpers\n{helpers}").traceback
        result = cell(f'%%rustkernel --use helpers --run "add(z, x, x, B=128)" --expect "3 * x"\n{user}')
    assert (result.traceback, result.stderr) == ("", "")
    assert all(part in result.html for part in ("✓ Right", "Tile IR", "tile blocks"))
    assert result.pictures


@pytest.fixture(scope="module")
def book():
    """The kernels of cuTile-rs's book, from Cargo's copy of that crate."""
    sys.path.insert(0, str(ROOT / "scripts"))
    from survey_tile_tests import cells, tests_folder

    rk.compile(ADD)
    if not (folder := tests_folder()):
        pytest.skip("Cargo no longer has its copy of the cutile crate")
    modules = [rk.compile(text) for _, text in cells(folder / "gpu/book_snippets.rs")]
    return {name: kernel for module in modules for name, kernel in module.kernels.items()}


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_the_books_kernels(book):
    a, b, zeros = floats(32, 32), floats(32, 32, seed=1), np.zeros((32, 32), np.float32)
    q, k, v = floats(3, 1, 2, 32, 16)
    attended = softmax(q @ k.transpose(0, 1, 3, 2) / 4) @ v
    product = {"BM": 16, "BN": 16, "BK": 8}
    cases = {
        "add": ({"S": (4, 4)}, (zeros, a, b), a + b),
        "saxpy": ({"S": (2, 2)}, (2.0, a, b), 2 * a + b),
        "gemm": (product, (zeros, a, b), a @ b),
        "softmax": ({"BM": 2}, (a, zeros), softmax(a)),
        "fmha": ({"BM": 16, "BN": 16, "D": 16}, (q, k, v, poison(2, 32, 16), 0.25), attended[0]),
        "mlp_gemm": (product, (zeros, a, b), a @ b),
        "mlp_matvec": ({"BM": 4, "BK": 4}, (zeros[0], a, b[0]), a @ b[0]),
        "mlp_relu": ({"D": 4}, (a[0],), np.maximum(a[0], 0)),
    }
    for name, (generics, args, expected) in cases.items():
        book[name].bind(**generics).check(*args, expect=expected)
    book["add_ptr"][8].check(zeros[0], a[0], b[0], 32, expect={"z_ptr": a[0] + b[0]})
    assert (
        len(
            re.findall(
                r"Hello from program <\d, \d, 0> in a grid of <2, 2, 1>", book["hello_world_kernel"][2, 2]().printed
            )
        )
        == 4
    )
    assert book.keys() == {*cases, "add_ptr", "hello_world_kernel"}
