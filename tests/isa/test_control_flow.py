import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzing import seeded
from rustkernel.isa import control_flow, ptx, spin_loops

graphs = st.integers(1, 8).flatmap(
    lambda size: st.lists(st.lists(st.integers(0, size - 1), max_size=3), min_size=size, max_size=size)
)


def reachable(successors, start):
    blocks = [start]
    for block in blocks:
        blocks += [successor for successor in set(successors[block]) if successor not in blocks]
    return set(blocks)


def test_both_arms_of_a_branch_come_before_their_join_and_unreachable_blocks_are_left_out():
    assert control_flow.reverse_postorder([[2, 3], [], [1], [1], [0]]) == [0, 2, 3, 1]


def test_a_long_chain_does_not_overflow_the_stack():
    assert control_flow.reverse_postorder([*([block + 1] for block in range(5000)), []]) == list(range(5001))


@seeded
@given(graphs)
def test_only_an_edge_on_a_cycle_goes_backwards_and_each_such_edge_closes_a_loop(successors):
    order, loops = control_flow.reverse_postorder(successors), control_flow.loops(successors)
    assert sorted(order) == sorted(reachable(successors, 0))
    for block in order:
        for successor in successors[block]:
            if order.index(successor) <= order.index(block):
                assert block in reachable(successors, successor)
                assert {block, successor} <= loops[successor]


def test_a_branch_joins_where_all_of_its_paths_meet():
    assert control_flow.joins([[1, 2], [3], [2, 3], [4, 5], [], []]) == {0: 3, 1: 3, 2: 3}


@pytest.mark.parametrize(
    ("successors", "loops"),
    [
        ([[1, 2], [2], []], []),
        ([[0, 1], []], [(0, {0})]),
        ([[1], [2, 3, 4], [1], [1], []], [(1, {1, 2, 3})]),
        ([[1], [2, 5], [3], [2, 4], [1], []], [(1, {1, 2, 3, 4}), (2, {2, 3})]),
    ],
    ids=["none", "one block", "two latches", "nested"],
)
def test_loops_are_found_outermost_first(successors, loops):
    assert list(control_flow.loops(successors).items()) == loops


@pytest.mark.parametrize(
    ("body", "spins"),
    [
        ("ld.volatile.u32 %r, [%a];", True),
        ("ld.acquire.gpu.u32 %s, [%a]; add.u32 %r, %s, 1;", True),
        ("atom.cas.b32 %r, [%a], 0, 1;", True),
        ("bar.sync 0; ld.shared.u32 %r, [%a];", True),
        ("ld.global.u32 %r, [%a];", False),
        ("atom.add.u32 %s, [%a], 1; add.u32 %r, %r, 1;", False),
        ("bar.sync 0; ld.shared.u32 %s, [%a]; add.u32 %r, %r, 1;", False),
        ("ld.volatile.u32 %s, [%a]; setp.gt.u32 %q, %s, 9; @%q bra panic; add.u32 %r, %r, 1;", False),
    ],
)
def test_a_loop_spins_only_if_another_thread_can_end_it(body, spins):
    text = f".entry k() {{ again: {body} setp.ne.u32 %p, %r, 8; @%p bra again; ret; panic: trap; }}"
    function = ptx.parse(text).functions["k"]
    assert spin_loops.back_edges(function) == ({(len(function.body) - 3, 0)} if spins else set())


WAIT = "mbarrier.try_wait.parity.shared.b64 %w, [%a], %phase;"
COUNT = "add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 8;"
SWAP = "atom.cas.b32 %seen, [%a], %old, %new; setp.ne.b32 %p, %seen, %old;"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (f"inner: {WAIT} @!%w bra inner; xor.b32 %phase, %phase, 1; {COUNT}", {"inner"}),
        (f"{WAIT} @%w bra done; inner: {WAIT} @!%w bra inner; done: {COUNT}", {"inner"}),
        (f"bra inner; pause: nanosleep.u32 9; inner: {WAIT} @!%w bra pause; bar.sync 0; {COUNT}", {"inner"}),
        (
            "inner: ld.volatile.u32 %r, [%a]; setp.eq.u32 %q, %r, 0; @%q bra inner; setp.ne.u32 %p, %r, 2;",
            {"inner", "outer"},
        ),
        ("inner: ld.volatile.u32 %r, [%a]; add.u32 %s, %s, %r; @%q bra inner; setp.ne.u32 %p, %s, 2;", {"outer"}),
        (f"{WAIT} @!%w bra skip; mov.pred %p, 0; skip:", {"outer"}),
        (f"{WAIT} @!%w bra outer; {COUNT}", {"outer"}),
        ("ld.volatile.u32 %r, [%a]; st.local.u32 [%b], %r; ld.local.u32 %s, [%b]; setp.ne.u32 %p, %s, 2;", {"outer"}),
        (f"add.f32 %new, %old, %x; {SWAP} mov.b32 %old, %seen;", set()),
        (f"{SWAP} and.b32 %old, %seen, -2;", {"outer"}),
        (f"{SWAP} mov.b32 %old, %seen; setp.ne.b32 %p, %seen, 1;", {"outer"}),
    ],
    ids=[
        *("pipeline", "peeled wait", "back-off", "value of a wait", "sum of flags", "flag set by a branch"),
        *("counted successes", "through local memory", "lock-free", "lock bit", "swap as a load"),
    ],
)
def test_only_the_loops_whose_end_depends_on_the_wait_spin(body, headers):
    text = f".entry k() {{ mov.u32 %i, 0; outer: mov.u32 %t, 0; {body} @%p bra outer; ret; }}"
    function = ptx.parse(text).functions["k"]
    assert {header for _, header in spin_loops.back_edges(function)} == {function.labels[name] for name in headers}
