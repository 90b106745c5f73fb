"""The process that runs LLVM, and the settings that dump, disable and verify passes."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import rustkernel as rk
from rustkernel.compilers.rustc import standby
from rustkernel.compilers.rustc.llvm import backend, helper
from rustkernel.compilers.rustc.llvm.passes import copies
from rustkernel.errors import Interrupted
from support import output_of, poison

pytestmark = pytest.mark.usefixtures("empty_cache")


def storing(number):
    return f"#[cuda_device::kernel] fn k(x: &[[u16; 3]], n: u64, out: &mut [u32]) {{ out[0] = {number} }}"


def compiles(number):
    rk.compile(storing(number)).k[1, 1].on("sim")(poison(1, 3, dtype="u2"), 0, out := poison(1, dtype="u4"))
    return out[0] == number


def warm_pid():
    return helper._idle[-1].process.pid


def test_one_helper_serves_every_edit_even_after_an_error_and_is_replaced_if_it_dies():
    assert compiles(1)
    pid = warm_pid()
    with pytest.raises(rk.CompileError):
        rk.compile(storing("1.5"))
    assert compiles(2) and warm_pid() == pid
    os.kill(pid, signal.SIGKILL)
    assert compiles(3) and warm_pid() != pid


def test_a_helper_that_is_killed_during_each_try_is_an_error(monkeypatch):
    def kill(self):
        self.process.kill()
        # On a busy machine the helper may have answered already, so this reads on until the connection ends.
        while True:
            receive(self)

    receive = helper.Helper._receive
    with monkeypatch.context() as patch, pytest.raises(rk.ToolchainError, match="ran out of memory"):
        patch.setattr(helper.Helper, "_receive", kill)
        rk.compile(storing(4))
    assert compiles(4)


def test_an_interrupt_stops_the_helper_and_its_answer_reaches_no_later_build(monkeypatch):
    def interrupt(self):
        interrupted.append(self.process)
        raise KeyboardInterrupt

    interrupted = []
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="while LLVM was running"):
        patch.setattr(helper.Helper, "_receive", interrupt)
        rk.compile(storing(5))
    assert interrupted[0].returncode == -signal.SIGKILL
    assert compiles(6)


def test_threads_get_their_own_answers_and_few_helpers_stay(monkeypatch):
    helper.stop_idle()
    monkeypatch.setattr(helper, "MAX_IDLE_HELPERS", 1)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(compiles, range(10, 16)))
    assert len([one for one in helper._helpers if one.process.poll() is None]) == 1


def test_a_helper_that_has_grown_is_not_kept(monkeypatch):
    helper.stop_idle()
    monkeypatch.setattr(helper, "MAX_PRIVATE_BYTES", 1 << 20)
    assert compiles(7) and not helper._idle


def test_a_forked_child_leaves_its_parents_helper_alone():
    code = f"""import os, sys, warnings, rustkernel as rk
from rustkernel.compilers.rustc.llvm import helper
warnings.simplefilter("error")
def build(number):
    assert f", {{number}};" in rk.compile({storing("NUMBER")!r}.replace("NUMBER", str(number))).k.ptx
    return helper._idle[-1].process.pid
first = build(71)
if not os.fork():
    sys.exit(build(72) == first)
print(os.wait()[1], build(73) == first)"""
    assert output_of(code) == "0 True\n"


def test_passes_are_dumped_even_if_the_cache_has_the_module(monkeypatch, capsys):
    rk.compile(storing(8))
    monkeypatch.setenv("RUSTKERNEL_DUMP_PASSES", "rustc, optimise")
    rk.compile(storing(8))
    _, *dumps = re.split(r"; \*\*\* IR after (\S+) \*\*\*", capsys.readouterr().err)
    assert dumps[::2] == ["rustc", "optimise"]
    assert ["call void @__rustkernel_slice" in ir for ir in dumps[1::2]] == [True, False]
    assert re.findall(r'"element-size"="(\d+)" %__parameter(\d)_0, i64', dumps[3]) == [("6", "0"), ("4", "2")]


def test_a_module_without_a_pass_says_so_and_has_its_own_cache_entry(monkeypatch):
    source = "#[cuda_device::kernel] fn k(x: &mut [f32]) { x[0] = x[1] - x[2] * x[3] }"
    with monkeypatch.context() as patch:
        patch.setenv("RUSTKERNEL_DISABLE_PASSES", "fma")
        partial = rk.compile(source)
    usual = rk.compile(source)
    assert ("without fma" in repr(partial), "without" in repr(usual), usual.cached) == (True, False, False)
    assert ("fma.rn" in partial.k.ptx, "fma.rn" in usual.k.ptx) == (False, True)


@pytest.mark.parametrize("setting", ["RUSTKERNEL_DUMP_PASSES", "RUSTKERNEL_DISABLE_PASSES"])
def test_an_unknown_pass_is_refused(monkeypatch, setting):
    monkeypatch.setenv(setting, "fma,fast")
    with pytest.raises(rk.ArgumentError, match=f"{setting} names 'fast', which is not a pass. Use any of .*panics"):
        rk.compile(storing(9))


def test_a_pass_that_breaks_the_ir_is_named(monkeypatch):
    monkeypatch.setattr(helper.Helper, "run", lambda self, job, dump: backend.generate(self.library, job, dump))
    monkeypatch.setattr(copies, "widen", lambda module: module.kernels[0].blocks[0].terminator.erase())
    with pytest.raises(rk.CompileError, match="the pass `wide-copies` has made invalid IR"):
        rk.compile(storing(9))


def test_a_waiting_rustc_is_used_unless_it_has_died_or_has_an_old_environment(monkeypatch):
    text = storing('env!("NUMBER").len() as u32')
    for length in (71, 72):
        monkeypatch.setenv("NUMBER", "x" * length)
        assert f", {length};" in rk.compile(text).k.ptx
    waiting = standby._waiting[0].rustc
    assert compiles(20) and waiting.returncode == 0
    standby._waiting[0].rustc.kill()
    standby._waiting[0].rustc.wait()
    assert compiles(21)
