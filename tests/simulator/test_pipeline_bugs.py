"""Every buggy asynchronous kernel gives its fault with its lines, and no fixed one gives any."""

import functools
import re
from typing import NamedTuple

import numpy as np
import pytest

import corpus
import rustkernel as rk
from support import line_of, source

pytestmark = [pytest.mark.usefixtures("hopper"), pytest.mark.filterwarnings("error")]

X = np.random.default_rng(0).integers(1, 1000, (8, 128), "u4")
FIRST, REVERSED, SUMS = X[0], X[0, ::-1], X.sum(0)


class Case(NamedTuple):
    fault: type
    phrases: tuple[str, ...]
    """What the message and the hint must say."""
    expected: object
    """The start of the sum of the two outputs after the fixed kernel. The rest stays zero."""
    grid: int = 1
    block: int = 128


race, deadlock = rk.DataRace, rk.BarrierDivergence
EARLY_CP = "before the wait for a cp.async copy", "cp_async_wait_group"
EARLY_TMA = "before the wait for a TMA copy", "Wait on the copy's mbarrier"
REFILLED = "while a thread may still be reading it", "released the stage"
NO_FENCE = "with no proxy fence", "fence_proxy_async_shared_cta"
CASES = {
    "read_before_the_group_wait": Case(race, EARLY_CP, FIRST),
    "group_never_committed": Case(race, EARLY_CP, REVERSED),
    "barrier_before_the_group_wait": Case(race, (*EARLY_CP, "barrier after that wait"), REVERSED),
    "last_group_left_in_flight": Case(race, (*EARLY_CP, "`TILE[128]`"), SUMS),
    "cp_async_into_a_stage_in_use": Case(race, REFILLED, SUMS[::-1]),
    "read_before_the_mbarrier_wait": Case(race, EARLY_TMA, FIRST),
    "only_the_issuer_waits": Case(race, EARLY_TMA, FIRST),
    "wait_on_the_other_stage": Case(race, EARLY_TMA, FIRST),
    "parity_never_flips": Case(race, (*EARLY_TMA, "parity"), SUMS),
    "stage_released_before_a_late_read": Case(race, (*REFILLED, "`TILE[128]`"), SUMS, block=160),
    "one_lane_releases_for_its_warp": Case(race, REFILLED, SUMS, block=160),
    "middle_warp_is_not_waited_for": Case(race, REFILLED, np.tile(X[:2, :32].sum(0), 4), block=160),
    "too_many_bytes_expected": Case(deadlock, ("deadlock", "`FULL[0]`", "expects 1,024 bytes", "512 have"), FIRST),
    "elements_counted_for_bytes": Case(deadlock, ("deadlock", "expects 128 bytes", "512 have arrived"), FIRST),
    "second_copy_not_counted": Case(deadlock, ("expects 512 bytes", "its copies bring 1,024"), FIRST),
    "every_thread_expects_the_bytes": Case(deadlock, ("too many arrivals at `FULL[0]`", "Let one thread"), FIRST),
    "producer_waits_with_the_wrong_parity": Case(deadlock, ("`EMPTY[0]`", "`FULL[0]`", "parity 1"), FIRST, block=160),
    "consumer_keeps_a_stale_parity": Case(deadlock, ("wrong phase", "`FULL[0]` twice"), X[:2].sum(0), block=160),
    "both_sides_wait_in_one_helper": Case(deadlock, ("`FULL[0]`", "Meanwhile", "`EMPTY[0]`"), FIRST, block=160),
    "block_barrier_among_the_consumers": Case(deadlock, ("at a barrier", "a named barrier"), REVERSED, block=160),
    "producer_warp_before_the_warpgroup": Case(deadlock, ("all 128 threads", "goes last"), [1] * 128, block=160),
    "cp_async_arrival_is_not_counted": Case(deadlock, ("0 of the 128 arrivals", "`_noinc`"), REVERSED),
    "count_includes_the_producer": Case(deadlock, ("deadlock", "128 of the 160 arrivals"), REVERSED, block=160),
    "no_barrier_after_init": Case(race, ("mbarrier_init", "sync_threads()"), REVERSED),
    "mbarrier_never_initialised": Case(rk.UninitializedRead, ("`BAR`", "mbarrier_init"), REVERSED),
    "store_without_a_proxy_fence": Case(race, NO_FENCE, FIRST),
    "only_the_issuer_fences_and_too_soon": Case(race, NO_FENCE, FIRST),
    "store_without_a_barrier": Case(race, ("a TMA copy reads", "Put a barrier"), FIRST),
    "source_reused_while_it_is_stored": Case(race, ("a TMA copy may still be reading", "wait_group_read"), X),
    "read_wait_taken_for_a_full_wait": Case(race, ("`sink[0]`", "does not wait for the writes"), 2 * FIRST),
    "wgmma_without_a_proxy_fence": Case(race, ("a wgmma reads", *NO_FENCE), [16] * 128),
    "stage_released_before_the_wgmma_wait": Case(race, ("a wgmma may still be reading",), [16] * 128, block=160),
    "scale_read_after_the_wgmma": Case(race, REFILLED, 16 * X[0] + 32 * X[1], block=160),
    "stage_released_before_ldmatrix": Case(race, REFILLED, X[:2, :32].sum(0), block=64),
    "receiver_leaves_before_the_multicast": Case(rk.MemoryFault, ("block (1, 0, 0)", "exit"), [FIRST] * 2, grid=2),
    "named_barrier_counts_too_many": Case(deadlock, ("expects 160 threads, and 128 have",), REVERSED, block=160),
    "named_barrier_for_half_the_writers": Case(race, ("`TILE[127]`",), REVERSED),
    "block_barrier_for_a_cluster": Case(race, ("`TILE[0]`", "cluster_sync()"), X[:2], grid=2),
    "peer_has_exited": Case(rk.MemoryFault, ("block (1, 0, 0), which has exited", "cluster_sync()"), FIRST, grid=2),
    "cluster_barrier_in_one_block": Case(deadlock, ("deadlock", "`FULL[0]`"), FIRST, grid=2),
    "multicast_into_a_stage_that_the_peer_reads": Case(
        race, ("after its readers release",), [X[:2].sum(0)] * 2, grid=2
    ),
    "no_grid_barrier": Case(race, ("`out[384]`",), X[:2], grid=2),
    "more_registers_than_were_given_up": Case(deadlock, ("240 registers", "only 224", "168"), X[:2], block=384),
    "late_handover_skips_a_consumer": Case(race, ("`out[16]`",), [*FIRST[:8], *FIRST[:8], FIRST[7]], grid=3),
}


@functools.cache
def module(compiler, is_fixed):
    return rk.compile(source("pipeline_bugs"), compiler, "sm_90a", {"FIXED": is_fixed})


def launch(name, compiler, is_fixed, **options):
    """Returns the sum of the two outputs."""
    case, out, sink = CASES[name], np.zeros_like(X), np.zeros_like(X)
    rows, sink_map = rk.tensor_map(X, (1, 128)), rk.tensor_map(sink, (1, 128), mutable=True)
    module(compiler, is_fixed)[name][case.grid, case.block].on(**options)(X, rows, out, sink_map, np.zeros(3, "u4"))
    return (out + sink).ravel()


def expected(name):
    start = np.ravel(CASES[name].expected)
    return np.pad(start, (0, X.size - len(start)))


@pytest.mark.parametrize("name", CASES)
def test_a_bug_is_found(name, compiler):
    case, marked = CASES[name], functools.partial(corpus.marked, name, file="pipeline_bugs")
    with pytest.raises(rk.KernelFault) as caught:
        launch(name, compiler, is_fixed=False, device="sim", timeout=600)
    fault = caught.value
    assert type(fault) is case.fault and fault.hint and all(part in str(fault) for part in case.phrases), str(fault)
    named = set(map(int, re.findall(r"line (\d+)", fault.message)))
    if case.fault is rk.DataRace:
        wgmma = {line_of("pipeline_bugs", "// the wgmma")} if "a wgmma" in case.phrases[0] else set()
        assert len(fault.lines) == 2 and set(fault.lines) == marked("fault") | wgmma, str(fault)
    else:
        assert fault.line in marked("fault") | marked("either"), str(fault)
        assert marked("named") | marked("either") <= named | {fault.line}, str(fault)


@pytest.mark.parametrize("name", CASES)
def test_a_fixed_kernel_is_right(name, compiler, device):
    assert np.array_equal(launch(name, compiler, is_fixed=True), expected(name))


@pytest.mark.parametrize("name", CASES)
def test_a_fixed_kernel_is_right_when_warps_take_turns(name):
    assert np.array_equal(launch(name, "rustc", is_fixed=True, device="sim", checks="warn"), expected(name))


@pytest.mark.parametrize("name", ["last_group_left_in_flight", "read_before_the_mbarrier_wait"])
def test_with_warnings_only_a_read_before_the_wait_gets_the_old_bytes(name):
    with pytest.warns(UserWarning) as caught:
        assert not np.array_equal(launch(name, "rustc", is_fixed=False, device="sim", checks="warn"), expected(name))
    assert "DataRace" in str(caught[0].message)
