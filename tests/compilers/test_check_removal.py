"""Bounds checks leave the loops of ordinary kernels, and still catch an array that is one element too short."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.compilers.rustc.llvm import backend, helper
from rustkernel.compilers.rustc.llvm.ir import Builder, LLVMError
from rustkernel.compilers.rustc.llvm.passes import loop_versioning
from support import ARCH, build, poison

THREADS, N, R = 12, 9, 2
WINDOW = range(-R, R + 1)


class Idiom(NamedTuple):
    """Loops that add up `x[index]`, and the indices that they give thread `t`.

    `t`, `n` and `r` are `usize`s, and `i`, `w` and `s` are the same as `i32`s.
    """

    loops: str
    index: str
    indices: object


IDIOMS = {
    "rows": Idiom("for k in 0..n {", "t * n + k", lambda t: [t * N + k for k in range(N)]),
    "columns": Idiom("for k in 0..w as u32 {", "k * 12 + i as u32", lambda t: [k * 12 + t for k in range(N)]),
    "inclusive": Idiom("for k in -s..=s {", "i + s + k", lambda t: [t + R + k for k in WINDOW]),
    "reversed": Idiom("for k in (0..n).rev() {", "k * n + t", lambda t: [k * N + t for k in reversed(range(N))]),
    "reversed_inclusive": Idiom("for k in (1..=w).rev() {", "i + k", lambda t: [t + k for k in range(N, 0, -1)]),
    "stepped": Idiom("for k in (t..5 * n).step_by(r + 1) {", "k", lambda t: range(t, 5 * N, R + 1)),
    "stepped_signed": Idiom("for k in (i..4 * w).step_by(1 + s as usize) {", "k", lambda t: range(t, 4 * N, R + 1)),
    "stepped_inclusive": Idiom("for k in (0..=2 * n).step_by(2) {", "t + k", lambda t: range(t, t + 2 * N + 1, 2)),
    "grid_stride": Idiom("let mut k = t; while k < 5 * n { let j = k; k += 12;", "j", lambda t: range(t, 5 * N, 12)),
    "countdown": Idiom("let mut k = w; while k > 0 { k -= 1;", "i + k", lambda t: [t + k for k in range(N)][::-1]),
    "two_counters": Idiom(
        "let mut at = t; for _ in 0..n { let j = at; at += r;", "j", lambda t: [t + R * k for k in range(N)]
    ),
    "lower_triangle": Idiom(
        "for a in 0..n { for b in 0..a {",
        "t + a * n + b",
        lambda t: [t + a * N + b for a in range(N) for b in range(a)],
    ),
    "upper_triangle": Idiom(
        "for a in 0..w { for b in a..w {",
        "i + a * w + b",
        lambda t: [t + a * N + b for a in range(N) for b in range(a, N)],
    ),
    "three_axes": Idiom(
        "for a in 0..r { for b in 0..n { for c in 0..n {",
        "((t * r + a) * n + b) * n + c",
        lambda t: range(t * R * N * N, (t + 1) * R * N * N),
    ),
    "guarded": Idiom(
        "for k in -s..=s { let j = i + k; if j < 0 || j >= w { continue; }",
        "j",
        lambda t: [t + k for k in WINDOW if 0 <= t + k < N],
    ),
    "guarded_unsigned": Idiom(
        "for k in 0..2 * r + 1 { if t + k >= r && t + k - r < n {",
        "t + k - r",
        lambda t: [t + k for k in WINDOW if 0 <= t + k < N],
    ),
    "guarded_2d": Idiom(
        "for a in -s..=s { for b in -1..=1 { let (y, z) = (i + a, i % 3 + b); if y >= 0 && y < w && z >= 0 && z < 3 {",
        "y * 3 + z",
        lambda t: [
            (t + a) * 3 + t % 3 + b for a in WINDOW for b in (-1, 0, 1) if 0 <= t + a < N and 0 <= t % 3 + b < 3
        ],
    ),
    "skipped": Idiom(
        "for k in 0..n { if k % 3 == 1 { continue; } if k == t { continue; }",
        "t + k",
        lambda t: [t + k for k in range(N) if k % 3 != 1 and k != t],
    ),
    "enumerated": Idiom("for (k, _) in (0..w).enumerate() {", "t + k", lambda t: range(t, t + N)),
    "enumerated_slice": Idiom(
        "for (k, _) in x[..n.min(x.len())].iter().enumerate() {", "t + k", lambda t: range(t, t + N)
    ),
    "taken": Idiom("for k in (t..).take(n) {", "k", lambda t: range(t, t + N)),
    "loop_break": Idiom(
        "let mut k = 0; loop { if k == n { break; } k += 1;", "t + k", lambda t: range(t + 1, t + N + 1)
    ),
    "while_inclusive": Idiom(
        "let mut k = -s; while k <= s { k += 1;", "i + s + k", lambda t: [t + R + k + 1 for k in WINDOW]
    ),
    "causal": Idiom("for k in 0..n { if t >= k {", "t - k", lambda t: [t - k for k in range(N) if t >= k]),
    "previous": Idiom("for k in 0..n { if k > 0 {", "t + k - 1", lambda t: [t + k - 1 for k in range(1, N)]),
    "early_break": Idiom("for k in 0..1000 { if k >= n { break; }", "t + k", lambda t: range(t, t + N)),
    "clamped": Idiom(
        "for k in -s..=s {", "(i + k).clamp(0, w - 1)", lambda t: [np.clip(t + k, 0, N - 1) for k in WINDOW]
    ),
    "clamped_by_hand": Idiom(
        "for k in -s..=s { let mut j = i + k; if j < 0 { j = 0; } if j >= w { j = w - 1; }",
        "j",
        lambda t: [np.clip(t + k, 0, N - 1) for k in WINDOW],
    ),
    "saturated": Idiom(
        "for k in 0..2 * r + 1 {",
        "(t + k).saturating_sub(r).min(n - 1)",
        lambda t: [np.clip(t + k, 0, N - 1) for k in WINDOW],
    ),
    "window": Idiom(
        "for k in t.saturating_sub(r)..(t + r + 1).min(n) {", "k", lambda t: range(max(t - R, 0), min(t + R + 1, N))
    ),
    "wrapped": Idiom("for k in 0..n {", "(t + k) % n", lambda t: [(t + k) % N for k in range(N)]),
    "wrapped_signed": Idiom("for k in -s..=s {", "(i + k).rem_euclid(w)", lambda t: [(t + k) % N for k in WINDOW]),
    "masked": Idiom("for k in 0..n {", "(t * 3 + k) & 15", lambda t: [(t * 3 + k) & 15 for k in range(N)]),
    "flattened": Idiom(
        "for k in 0..n * r {", "t + k / n * 20 + k % n", lambda t: [t + k // N * 20 + k % N for k in range(N * R)]
    ),
    "halved": Idiom("for k in 0..w {", "(i + k) / 2", lambda t: [(t + k) // 2 for k in range(N)]),
    "tiled": Idiom(
        "for start in (0..n).step_by(4) { for k in start..(start + 4).min(n) {", "t + k", lambda t: range(t, t + N)
    ),
    "signed_size": Idiom(
        "for k in -(r as isize)..=r as isize {", "(t + r) as isize + k", lambda t: [t + R + k for k in WINDOW]
    ),
}


def kernel_source(name, idiom):
    return f"""#[kernel] #[allow(unused)]
pub fn {name}(n: usize, r: usize, w: i32, s: i32, x: &[f32], mut out: DisjointSlice<f32>) {{
    let (t, i, mut sum) = (thread::index_1d().get(), thread::index_1d().get() as i32, 0.0);
    {idiom.loops}
        sum += x[({idiom.index}) as usize];
    {"}" * (idiom.loops.count("{") - idiom.loops.count("}"))}
    if let Some(o) = out.get_mut(thread::index_1d()) {{ *o = sum; }}
}}
"""


SOURCE = "use cuda_device::{DisjointSlice, kernel, thread};\n" + "".join(map(kernel_source, IDIOMS, IDIOMS.values()))


@functools.cache
def module():
    return rk.compile(SOURCE, "rustc", ARCH)


def arrays(name):
    """An input that is just long enough, and the right output."""
    indices = [list(IDIOMS[name].indices(thread)) for thread in range(THREADS)]
    x = np.random.default_rng(0).integers(100, size=1 + max(max(own, default=0) for own in indices)).astype(np.float32)
    return x, np.float32([x[own].sum() for own in indices])


@pytest.mark.parametrize("name", IDIOMS)
def test_a_loop_reads_the_right_elements_and_panics_past_the_last(device, name):
    kernel, (x, expected) = module()[name][1, THREADS], arrays(name)
    kernel.check(N, R, N, R, x, poison(THREADS), expect=expected)
    with pytest.raises(rk.KernelPanic, match=f"the len is {len(x) - 1} but the index is {len(x) - 1}") as caught:
        kernel(N, R, N, R, x[:-1], poison(THREADS))
    assert caught.value.line == 6 + 8 * list(IDIOMS).index(name)


def leave_unless_safe(cfg, loop, is_safe, may_unroll):
    """Stands in for the checked copy of a loop, so that a thread which needs it writes nothing."""
    branch, leave = loop.preheader.terminator, loop.header.function.add_block()
    Builder.at_end(leave).ret()
    Builder.before(branch).cond_br(is_safe, loop.header, leave)
    branch.erase()


def test_no_thread_of_a_correct_launch_runs_a_check_in_a_loop(monkeypatch, empty_cache):
    monkeypatch.setattr(loop_versioning, "_add_slow_copy", leave_unless_safe)
    # The helper process would not see that change.
    monkeypatch.setattr(helper.Helper, "run", lambda self, job, dump: backend.generate(self.library, job, dump))
    unchecked, needs_checks = rk.compile(SOURCE, "rustc", ARCH), []
    for name in IDIOMS:
        (x, expected), out = arrays(name), poison(THREADS)
        unchecked[name][1, THREADS](N, R, N, R, x, out)
        # With no check left in the loop, an empty array cannot make the kernel panic.
        with contextlib.suppress(rk.KernelPanic):
            unchecked[name][1, THREADS](N, R, N, R, x[:0], poison(THREADS))
            if np.array_equal(out, expected):
                continue
        needs_checks.append(name)
    # This iterator has three cases in each step, and so no counter.
    assert needs_checks == ["stepped_inclusive"]


OTHERS = """use cuda_device::{DisjointSlice, kernel, thread};
#[kernel] pub fn gather(n: u32, col: &[u32], x: &[f32], out: &mut f32) {
    let mut sum = 0.0;
    for k in 0..n {
        sum += x[col[k as usize] as usize];
    }
    *out = sum;
}
#[kernel] pub fn corners(at: usize, col: &[u32], x: &[f32], out: &mut f32) {
    *out = x[col[at] as usize] + x[col[at + 1] as usize] + x[col[at + 2] as usize] + x[col[at + 3] as usize];
}
#[kernel] pub fn optional(n: usize, has_bias: bool, x: &[f32], bias: &[f32], out: &mut f32) {
    let mut sum = 0.0;
    for k in 0..n {
        sum += x[k];
        if has_bias {
            sum += bias[k];
        }
    }
    *out = sum;
}
#[kernel] pub fn digits(first: usize, base: usize, mut out: DisjointSlice<usize>) {
    let i = first + thread::index_1d().get();
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = i % base + 1000 * (i / base % base) + (i / (base * base) > 3) as usize;
    }
}
"""


@functools.cache
def others():
    return rk.compile(OTHERS, "rustc", ARCH)


def branches(kernel, *arguments):
    return sum(line.branches for line in kernel.trace(*arguments).lines if line.reads)


def test_a_gather_tests_several_indices_with_one_branch():
    col, x = np.arange(64, dtype=np.uint32)[::-1].copy(), np.ones(64, np.float32)
    assert branches(others().gather[1, 1], 64, col, x, poison(1)) < 64 / 3
    assert branches(others().corners[1, 1], 5, col, x, poison(1)) == 2


@pytest.mark.parametrize("name", ["gather", "corners"])
@pytest.mark.parametrize(("bad", "columns", "index"), [(1, 4, 50), (1, 2, 50), (3, 3, 3), (2, 4, 50), (0, 0, 0)])
def test_a_gather_panics_at_its_first_bad_access(device, name, bad, columns, index):
    col = np.uint32([0, 1, 2, 3])
    col[bad:] = np.arange(50, 54 - bad)
    with pytest.raises(rk.KernelPanic, match=f"but the index is {index}\\b"):
        others()[name][1, 1](4 if name == "gather" else 0, col[:columns], np.ones(4, np.float32), poison(1))


def test_an_array_that_a_launch_does_not_use_may_be_empty():
    x, kernel = np.ones(40, np.float32), others().optional[1, 1]
    kernel.check(40, False, x, x[:0], poison(1), expect=40)
    assert branches(kernel, 40, False, x, x[:0], poison(1)) < 4


@pytest.mark.parametrize(("first", "base"), [(0, 3), (2**29 - 9, 77), (2**32 - 9, 77), (2**40, 2**16), (5, 2**31 + 1)])
def test_divisions_are_exact_for_small_and_large_values(device, first, base):
    expected = [i % base + 1000 * (i // base % base) + (i // base**2 > 3) for i in range(first, first + 64)]
    others().digits[1, 64].check(first, base, poison(64, dtype=np.uint64), expect=np.uint64(expected))


def test_a_bug_in_a_pass_for_speed_costs_only_speed(monkeypatch, empty_cache):
    def run(self, job, dump):
        return backend.generate(self.library, job, dump)

    def fail(module):
        raise LLVMError("a bug")

    monkeypatch.setenv("RUSTKERNEL_VERIFY_PASSES", "0")
    monkeypatch.setattr(loop_versioning, "hoist_checks", fail)
    monkeypatch.setattr(helper.Helper, "run", run)
    slow = rk.compile(OTHERS, "rustc", ARCH)
    assert "pass `hoist-checks` failed" in str(slow.warnings[0])
    slow.optional[1, 1].check(3, True, np.float32([1, 2, 3]), np.float32([4, 5, 6]), poison(1), expect=21)


def test_no_load_moves_above_the_panic_that_guards_it(device):
    kernels, x = build("guarded_loads"), np.ones(4, np.float32)
    with pytest.raises(rk.KernelPanic, match="the len is 2 but the index is 2"):
        kernels.prefixes[1, 1](np.full(8, 2, np.uint32), np.zeros(2, np.uint32), x, 8, poison(1))
    with pytest.raises(rk.KernelPanic, match="unknown kind"):
        kernels.matched[1, 1](np.zeros(200, np.uint32), x, 10**9, 0, poison(1))


def test_a_gather_through_an_iterator_shares_its_branches(device):
    kernel, ids, x = build("guarded_loads").iterated[1, 1], np.arange(67, dtype=np.uint32), np.ones(67, np.float32)
    kernel.check(ids, x, 3, 67, poison(1), expect=64)
    assert branches(kernel, ids, x, 3, 67, poison(1)) < 64
    with pytest.raises(rk.KernelPanic, match="the len is 9 but the index is 9"):
        kernel(ids, x[:9], 3, 67, poison(1))


def test_assembly_with_a_declaration_and_a_high_power_compile(device):
    kernels = build("guarded_loads")
    kernels.declares_a_register[1, 1].check(np.uint32([5, 2]), 1, 0, poison(1, dtype=np.uint32), expect=np.uint32([14]))
    kernels.high_power[1, 1].check(np.float32([7, 8]), 2, poison(2), expect=np.float32([7, 8]))
