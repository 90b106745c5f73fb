import os
import signal
from pathlib import Path

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.compilers import cache
from support import SAXPY, floats, output_of, poison, python, wait_for

pytestmark = pytest.mark.usefixtures("empty_cache")

COMPILE = f"import rustkernel as rk; print(rk.compile({SAXPY!r}).cached)"
# Constant evaluation keeps rustc busy for as long as a test could want.
ENDLESS = (
    SAXPY + "#[allow(long_running_const_eval)] pub const N: u64 = { let mut i = 0; while i < 1 << 60 { i += 1 } i };"
)


def is_right(module, sign=1):
    module.saxpy.on("sim")(2.0, floats(8), floats(8), out := poison(8))
    return np.array_equal(out, floats(8) * (2 + sign))


def test_an_unchanged_source_is_not_rebuilt_even_in_a_new_process():
    assert [rk.compile(SAXPY).cached for _ in range(2)] == [False, True]
    assert output_of(COMPILE) == "True\n"


def test_any_change_rebuilds():
    rk.compile(SAXPY, arch="sm_90")
    changed = rk.compile(SAXPY.replace("+ y", "- y"), arch="sm_90")
    assert not changed.cached
    assert is_right(changed, -1)
    assert not rk.compile(SAXPY, arch="sm_80").cached


def test_a_packed_cache_needs_no_toolchain(tmp_path):
    rk.compile(SAXPY)
    assert output_of(COMPILE, RUSTKERNEL_HOME=tmp_path / "none", PATH="") == "True\n"
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: b"", lambda data: data.replace(b"fma.rn", b"fma.rz")]
)
def test_a_damaged_entry_is_rebuilt(empty_cache, damage):
    rk.compile(SAXPY)
    (entry,) = empty_cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [rk.compile(SAXPY).cached for _ in range(2)] == [False, True]


def test_several_processes_share_the_cache(empty_cache):
    children = [python(COMPILE) for _ in range(4)]
    assert {child.communicate()[0] for child in children} <= {"True\n", "False\n"}
    assert len(list(empty_cache.iterdir())) == 1
    assert is_right(rk.compile(SAXPY))


def compilers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    names = {int(child): Path(f"/proc/{child}/comm").read_text().strip() for child in children}
    return names if "rustc" in names.values() else {}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_build_leaves_the_cache_whole_and_ctrl_c_leaves_no_process(empty_cache, tmp_path, how):
    rk.compile(SAXPY)
    before = list(empty_cache.iterdir())
    code = f"import signal, rustkernel as rk; signal.signal(2, signal.default_int_handler); rk.compile({ENDLESS!r})"
    child = python(code, TMPDIR=tmp_path)
    tools = wait_for(lambda: compilers_of(child))
    child.send_signal(how)
    child.communicate(timeout=60)
    try:
        assert how == signal.SIGKILL or not any(map(is_running, tools))
    finally:
        for pid in filter(is_running, tools):
            os.kill(pid, signal.SIGKILL)
    assert list(empty_cache.iterdir()) == before
    assert rk.compile(SAXPY).cached


def test_the_least_recently_used_entries_go_and_other_files_stay(empty_cache, monkeypatch):
    rk.compile(SAXPY + "// 0")
    (entry,) = empty_cache.iterdir()
    monkeypatch.setattr(cache, "MOST_BYTES", entry.stat().st_size * 2.5)
    (empty_cache / "notes.txt").write_text("mine")
    for number in (1, 0, 2):
        rk.compile(SAXPY + f"// {number}")
    assert [rk.compile(SAXPY + f"// {number}").cached for number in (0, 2, 1)] == [True, True, False]
    cache.clear()
    assert [file.name for file in empty_cache.iterdir()] == ["notes.txt"]


def test_a_cache_that_cannot_be_written_only_warns(empty_cache):
    empty_cache.write_text("a file")
    with pytest.warns(UserWarning, match="Set RUSTKERNEL_CACHE to a writable folder"):
        assert is_right(rk.compile(SAXPY))
