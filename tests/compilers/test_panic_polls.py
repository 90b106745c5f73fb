import functools

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.isa import ptx
from support import ARCH, ROOT, line_of, output_of, poison, source

pytestmark = pytest.mark.skipif(int(ARCH[3:].rstrip("a")) < 90, reason="mbarrier.try_wait needs sm_90")


@functools.cache
def waits():
    return rk.compile(source("waits"), "rustc", ARCH)


def test_a_wait_that_succeeds_at_once_goes_straight_past_its_poll():
    function = ptx.parse(waits().pipeline.ptx).functions["pipeline"]
    tries = [at for at, instruction in enumerate(function.body) if "try_wait" in instruction.modifiers]
    polls = [at for at, instruction in enumerate(function.body) if instruction.name == "ld.volatile.global.u32"]
    assert len(tries) == len(polls) >= 2
    for position, poll in zip(tries, polls, strict=True):
        branch = function.body[position + 1]
        assert (branch.op, branch.guard) == ("bra", function.body[position].operands[0])
        assert position < poll < function.labels[branch.operands[0]]


def test_a_producers_panic_frees_its_consumers(device):
    pipeline, x, out = waits().pipeline[3, 96], np.arange(9, dtype="u4"), poison(288, dtype="u4")
    with pytest.raises(rk.KernelPanic, match=r"the len is 5 but the index is 5(.|\n)*still usable"):
        pipeline(9, x[:5], out)
    pipeline(9, x, out)
    assert np.array_equal(out, np.tile(np.repeat([0, 36, 36], 32), 3))


def test_a_panic_frees_the_blocks_at_a_grid_barrier(device):
    grid_barrier, out = waits().grid_barrier[4, 32], poison(128, dtype="u4")
    with pytest.raises(rk.KernelPanic, match="the len is 3 but the index is 3"):
        grid_barrier(np.ones(3, "u4"), np.zeros(1, "u4"), out)
    grid_barrier(np.ones(4, "u4"), np.zeros(1, "u4"), out)
    assert (out == 1).all()


def test_a_guarded_trap_is_a_panic(device):
    waits().guarded_trap[1, 1](6)
    with pytest.raises(rk.KernelPanic, match="the kernel trapped") as caught:
        waits().guarded_trap[1, 1](7)
    assert caught.value.line == line_of("waits", "@bad trap")


def test_a_named_barrier_does_not_wait_for_part_of_a_warp(device):
    with pytest.raises(rk.KernelPanic, match="still usable"):
        waits().named_barrier[1, 64](np.ones(63, "u4"), poison(64, dtype="u4"))


@pytest.mark.gpu
def test_a_launch_is_ended_if_a_named_barrier_waits_for_a_warp_that_panicked():
    named_barrier, out = waits().named_barrier[1, 64].on("isolated", timeout=20), poison(64, dtype="u4")
    with pytest.raises(rk.KernelPanic, match=r"the len is 32(.|\n)*named barrier") as caught:
        named_barrier(np.ones(32, "u4"), out)
    assert caught.value.line == line_of("waits", "x[i.get()]")
    named_barrier(np.ones(64, "u4"), out)
    assert (out == 1).all()


@pytest.mark.gpu
def test_a_blocked_launch_on_a_stream_is_ended_too():
    printed = output_of(f"""
import signal, cupy, rustkernel as rk
from rustkernel.devices.cuda import watchdog
kernel = rk.compile(open({str(ROOT / "tests/kernels/waits.rs")!r}).read(), "rustc", {ARCH!r}).named_barrier
watchdog.QUEUE_SECONDS = 0.1
signal.alarm(20)
kernel[1, 64].on(stream=cupy.cuda.Stream())(cupy.ones(32, "u4"), cupy.ones(64, "u4"))
rk.synchronize()""")
    assert "KernelPanic: index out of bounds: the len is 32" in printed
    assert "That ends this process's CUDA context" in printed
