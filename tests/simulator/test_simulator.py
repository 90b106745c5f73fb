"""The simulator's memory faults, unsupported instructions, memory use and interrupts."""

import re
import signal
import tracemalloc

import numpy as np
import pytest

import rustkernel as rk
from support import ROOT, build, floats, line_of, poison, python, source
from wrapping import wrap


@pytest.fixture(autouse=True)
def _simulator(monkeypatch):
    monkeypatch.setenv("RUSTKERNEL_DEVICE", "sim")


@pytest.mark.twin
@pytest.mark.parametrize(
    ("shift", "thread", "message"),
    [
        (4, 99, "read of `x[100]`, which is out of bounds: its length is 100"),
        (-4, 0, "read of `x[-1]`"),
        (1 << 30, 0, "out of bounds"),
        (1 << 55, 0, "in none of the kernel's arrays"),
        (-2, 0, "out of bounds"),
        (2, 0, "misaligned read of `x[0]`"),
    ],
)
def test_a_stray_read_is_a_fault(kernels, shift, thread, message):
    with pytest.raises(rk.MemoryFault, match=re.escape(message)) as caught:
        kernels("unsound").read_at(floats(100), shift, poison(100))
    assert (caught.value.line, caught.value.thread) == (line_of("unsound", "byte_offset"), (thread, 0, 0))


def test_an_input_cannot_be_written(kernels):
    x = floats(4)
    with pytest.raises(rk.MemoryFault, match=r"write to `x\[0\]`, which is read-only"):
        kernels("unsound").write_input[1, 1](x, np.zeros(1, np.uint64))
    assert np.array_equal(x, floats(4))


def test_shared_memory_is_bounded(kernels):
    with pytest.raises(rk.MemoryFault, match=r"`SMALL\[32\]`, which is out of bounds: its length is 32") as caught:
        kernels("unsound").overrun_shared[2, 40](poison(80, dtype=np.uint32))
    assert (caught.value.line, caught.value.thread) == (line_of("unsound", "SMALL[t as"), (32, 0, 0))


def test_local_memory_is_bounded(kernels):
    with pytest.raises(rk.MemoryFault, match="the thread's stack"):
        kernels("unsound").overrun_local[1, 2](100, np.arange(8, dtype=np.uint32))


@pytest.mark.parametrize(
    "instruction", ["tcgen05.fence::before_thread_sync", "add.madeup.u32 %a0, %a0, 1", "mov.u32 %a0, %pm0"]
)
def test_a_missing_instruction_is_named(instruction):
    name = instruction.split()[-1 if "%pm" in instruction else 0]
    with pytest.raises(rk.Unsupported, match=re.escape(name)):
        wrap(f"{instruction};", ["b32"])[1, 1](np.zeros(1, np.uint32))


def test_memory_grows_only_by_the_race_checks_record_of_the_output():
    def peak(n):
        a, out = floats(n), poison(n)
        tracemalloc.start()
        build("basics").scale(a, 2.0, out)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(1 << 21) - peak(1 << 17) < 2.1 * 4 * (1 << 21)


def test_ctrl_c_stops_an_endless_kernel_and_the_next_one_runs():
    child = python(f"""
import signal, threading, time, numpy as np, rustkernel as rk
signal.signal(signal.SIGINT, signal.default_int_handler)
module = rk.compile(open({str(ROOT / "tests/kernels/flow.rs")!r}).read())
flag, out = np.zeros(1, np.uint32), np.zeros(64, np.uint32)
def announce():
    while not out.any():
        time.sleep(0.01)
    print("spinning", flush=True)
threading.Thread(target=announce, daemon=True).start()
try:
    module.forever(flag, out)
except KeyboardInterrupt as stop:
    print(len(stop._render_traceback_()), stop)
    module.collatz(out)
    print(out[26])
""")
    assert child.stdout.readline() == "spinning\n"
    child.send_signal(signal.SIGINT)
    *_, stop, after = child.communicate(timeout=60)[0].splitlines()
    line, text = re.fullmatch(r"1 the simulation of forever was stopped at line (\d+): (.*)", stop).groups()
    assert 0 < int(line) - line_of("flow", "fn forever") < 6
    assert (text, after) == (source("flow").splitlines()[int(line) - 1].strip(), "111")
