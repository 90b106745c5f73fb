"""Completion with rust-analyzer. The tests wait for it for as long as it takes, which the product never does."""

import os
import signal
from pathlib import Path

import pytest

from editing import SIMT, TILE, complete, inspect
from rustkernel.apps.editor import analyzer
from support import python, wait_for

pytestmark = pytest.mark.usefixtures("indexed")

# The index cannot tell what a closure returns.
MAPPED = SIMT % "let é = '😀'; let v = x.iter().map(|v| *v as u64).last().unwrap(); v.§"


@pytest.fixture
def real(monkeypatch):
    monkeypatch.delenv("RUSTKERNEL_ANALYZER")
    if not analyzer.find():
        pytest.skip("there is no working rust-analyzer")
    monkeypatch.setattr(analyzer, "WAIT_SECONDS", 600)
    yield
    analyzer.stop()


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Returns a function that makes a shell script the analyzer. Each start adds the script's process to a file."""

    def install(script):
        program = tmp_path / "rust-analyzer"
        program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exit 0\necho $$ >> {tmp_path}/started\n{script}\n')
        program.chmod(0o755)
        monkeypatch.setenv("RUSTKERNEL_ANALYZER", str(program))
        (tmp_path / "started").touch()
        return lambda: [int(line) for line in (tmp_path / "started").read_text().split()]

    yield install
    analyzer.stop()


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_it_knows_the_types_that_the_index_cannot(real):
    assert {"sqrt", "count_ones"} <= set(complete(MAPPED))
    wait_for(lambda: "sqrt" not in complete(MAPPED))
    assert {"count_ones", "min"} <= set(complete(MAPPED))
    # rust-analyzer drops a question if it is still reading files, and the index then answers.
    wait_for(lambda: inspect(MAPPED.replace("v.§", "v§;")) == "let v: u64")
    cut_off = (SIMT % "x.get(0).unwrap().ex§").partition("\n    let later")[0]
    wait_for(lambda: complete(cut_off) == ["exp", "exp2", "exp_m1"])
    wait_for(lambda: "square root" in inspect(SIMT % "x.get(0).unwrap().sqrt§()"))


@pytest.mark.slow
def test_it_knows_the_tile_api(real):
    source = TILE % "let t = Some(0).map(|_| x.partition(shape![B])).unwrap(); t.§"
    wait_for(lambda: "sqrt" not in complete(source))
    assert "load" in complete(source)


def test_the_index_answers_for_one_that_hangs(fake):
    started = fake("exec sleep 1000")
    assert "get_mut" in complete(SIMT % "out.§")
    (process,) = wait_for(started)
    assert "get_mut" in complete((SIMT % "out.§") + "// a long cell\n" * 10_000)
    analyzer.stop()
    assert has_ended(process)


@pytest.mark.parametrize("script", ["exit 1", "echo nonsense; exec sleep 1000"])
def test_one_that_fails_is_not_started_again(fake, script):
    started = fake(script)
    complete(SIMT % "out.§")
    wait_for(lambda: not any(running._server.is_running for running in analyzer._running.values()))
    assert "get_mut" in complete(SIMT % "out.§")
    assert len(started()) == 1


def test_an_idle_one_ends_and_is_started_again(fake, monkeypatch):
    fake("exec sleep 1000")
    monkeypatch.setattr(analyzer, "_IDLE_SECONDS", 0.01)
    complete(SIMT % "out.§")
    (first,) = analyzer._running.values()
    wait_for(lambda: first.was_idle)
    complete(SIMT % "out.§")
    assert first not in analyzer._running.values()


def test_paths_do_not_start_it_and_it_dies_with_python(fake):
    started = fake("exec sleep 1000")
    assert "index_1d" in complete(SIMT % "thread::§")
    assert not analyzer._running
    with python("import rustkernel as rk, time; rk.Session().complete('fn f() { x.', 11); time.sleep(1000)") as parent:
        (process,) = wait_for(started)
        os.kill(parent.pid, signal.SIGKILL)
    wait_for(lambda: has_ended(process))


def test_rustups_stub_is_passed_over(tmp_path, monkeypatch):
    for folder, status in (("stub", 1), ("works", 0)):
        (program := tmp_path / folder / "rust-analyzer").parent.mkdir()
        program.write_text(f"#!/bin/sh\nexit {status}\n")
        program.chmod(0o755)
    monkeypatch.delenv("RUSTKERNEL_ANALYZER")
    monkeypatch.setenv("PATH", f"{tmp_path}/stub:{tmp_path}/works")
    assert analyzer.find() == tmp_path / "works/rust-analyzer"
