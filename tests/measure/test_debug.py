"""`Kernel.debug`: the recorded values, the writers, the faults, and the messages that lead to them."""

import functools
import re

import numpy as np
import pytest

import corpus
import course
import probed_programs
import rustkernel as rk
from rustkernel.apps import puzzles
from rustkernel.measure.debugging import runs, summary
from rustkernel.measure.debugging.recording import cursor_of
from rustkernel.simulator.observers import journal
from support import ARCH, build, floats, line_of, poison, source

X = np.arange(64, dtype=np.uint32)


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """The debugger gives up its search for a fault after a few seconds, which a loaded machine might need."""
    for limit in ("SURVEY_SECONDS", "CHOSEN_SURVEY_SECONDS", "RECORDING_SECONDS"):
        monkeypatch.setattr(runs, limit, 600)


def at(word, name="debugged"):
    (number,) = (number for number, text in enumerate(source(name).split("\n"), 1) if text.endswith(f"// {word}"))
    return number


def line(cursor):
    return cursor.timeline.statement(cursor.shown_position).line


def follow_advice(error, args, **names):
    """Evaluates the call that the last line of an error suggests."""
    call = re.fullmatch(r"debug: `(.*?)`.* opens the debugger at .*", str(error).split("\n")[-1])[1]
    return eval(call.replace("…", "*args"), {"args": args, **names})


@functools.cache
def flow():
    return build("debugged").flow[2, 32].debug(X, poison(64, dtype=np.uint32))


def bad_picks():
    picks = np.arange(3 * 96, dtype=np.uint32) % 8
    picks[3 * 70 + 1] = 8
    return floats(8), picks, poison(96)


def assert_values_equal_the_hosts(seeds):
    batch, compared = probed_programs.Batch(seeds), 0
    module, count = rk.compile(batch.source, "rustc", ARCH), probed_programs.THREADS
    x = np.random.default_rng(0).integers(0, 1000, probed_programs.INPUTS, np.uint32)
    for name, probes in batch.probes.items():
        recording = module[name][1, count].debug(x, np.zeros(count, np.uint32))
        logs = [batch.on_host(name, x, thread) for thread in range(count)]
        assert recording.fault is None
        for number, variable in probes:
            recorded = {
                thread: np.ravel(found).tolist() for thread, found in recording.values(variable, number).items()
            }
            wanted = {thread: log[number] for thread, log in enumerate(logs)}
            assert recorded == wanted, f"`{variable}` after line {number} of:\n{batch.source}"
            compared += sum(map(len, wanted.values()))
    assert compared > 1000 * len(seeds)


def test_recorded_values_equal_the_hosts():
    assert_values_equal_the_hosts(range(6))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(10, 110, 10))
def test_many_recorded_values_equal_the_hosts(first):
    assert_values_equal_the_hosts(range(first, first + 10))


def test_each_kind_of_type_is_read():
    x = np.arange(5, dtype=np.float32)
    recording = build("debugged").types[1, 4].debug(x, poison(4))

    def values(name, word="everything"):
        return [found for (found,) in recording.values(name, at(word)).values()]

    assert values("index") == [0, 1, 2, 3]
    assert values("point")[2] == {"x": 1.5, "y": -2}
    assert values("side") == ["Left", "Right"] * 2
    assert values("shape")[:3] == ["Dot", "Line(0.1)", "Frame { width: 7, corner: Point { x: 1.5, y: -2 } }"]
    assert values("grid")[3] == [[3, 1], [2, 3]]
    assert values("mixed")[2] == (2 + 2**100, True, "é", (0.25,))
    assert values("found") == ["Some(2.0)", "Some(3.0)", "Some(4.0)", "None"]
    assert values("window")[1] == [1, 2]
    assert values("range")[3] == {"start": 1, "end": 3}
    assert values("x")[0] == x.tolist()
    assert values("größe") == [3] * 4
    assert (values("later", "unassigned")[0], values("later", "assigned")[0]) == ("<not assigned>", 9)
    assert values("own") == values("scaled", "closure") == (1.5 * (x[:4] + x[1:])).tolist()
    assert np.isnan(values("own", "bound")).all()
    assert recording.values("v", at("closure"), 2) == [2, 3]
    assert recording.values("point.x", at("closure"), 2) == [1.5, 1.5]
    cursor = cursor_of(recording)
    cursor.to_thread(1)
    cursor.to_line(0, at("everything"))
    shown = summary.describe(cursor)
    for row in (
        "pointer: *const f32 = &x[1]",
        "window: &[f32] = [1.0, 2.0] (at x[1])",
        "found: Option<&f32> = Some(3.0)",
    ):
        assert f"\n{row}\n" in shown


def test_a_line_counts_once_for_each_run_of_its_statement():
    recording = flow()
    assert recording.values("sum", at("compact"), 3) == [1, 3, 6]
    assert recording.values("below", at("recursive"), 0) == [1, 1, 2]
    assert recording.values("second", at("long"), 2) == recording.values("second", at("continued"), 2) == [9]
    assert recording.values("total", at("summed"), 9) == [6, 6 + 8, 6 + 8 + 11]
    assert [thread for thread, found in recording.values("i", at("leave")).items() if found] == [*range(4, 24)]
    assert recording.values("t", at("early"), 30) == [30]
    assert recording.values("total", at("summed"), 30) == []


def test_a_let_that_is_left_on_its_own_line_has_no_value():
    recording = build("debugged").jumps[1, 1].debug(np.array([1, 9, 2], np.uint32), np.zeros(1, np.uint32))
    assert recording.values("found", at("refuted"), 0) == [1, 9, 2]
    assert recording.values("small", at("skipped"), 0) == [2, 3]


def test_an_index_counts_the_elements_of_the_callers_array():
    pairs, out = build("debugged").pairs[1, 3], np.zeros((3, 2))
    wanted = np.tile([np.float32(0.1), 2], (3, 1))
    wanted[2, 0] = 7
    with pytest.raises(rk.Mismatch) as caught:
        pairs.on("sim").check(out, expect=wanted)
    write = follow_advice(caught.value, [out], pairs=pairs)
    assert (write.line, write.thread) == (at("left"), (2, 0, 0))
    assert pairs.debug(out).writer("out", 3).line == at("right")
    # An f64 that came from an f32 shows all its digits.
    assert "`out[2, 0]`, which becomes 0.10000000149011612." in repr(write)
    assert "tenth: f64 = 0.10000000149011612" in repr(write)


def test_the_cursor_makes_each_move():
    cursor = cursor_of(flow())
    assert (line(cursor), cursor.thread) == (at("stop"), 5)
    cursor.to_start()
    assert line(cursor) == at("first")
    cursor.to_line(0, at("call"))
    for direction, depth_change, word in [
        (1, 9, "helper"),
        (1, -1, "long"),
        (1, 0, "staged"),
        (-1, 0, "long"),
        (-1, 0, "call"),
    ]:
        cursor.step(direction, depth_change)
        assert line(cursor) == at(word)
    cursor.to_barrier()
    assert line(cursor) == at("barrier")
    cursor.to_writer("STAGED", 7)
    assert (line(cursor), cursor.thread, cursor.message) == (
        at("staged"),
        7,
        "This step writes `STAGED[7]`, which becomes 19.",
    )
    cursor.to_line(0, at("early"))
    assert (line(cursor), cursor.thread) == (at("early"), 24)
    cursor.to_writer("out", 35)
    assert (line(cursor), cursor.thread, cursor.timeline.block) == (at("odd"), 3, (1, 0, 0))


def test_memory_is_as_it_stood_at_each_step():
    cursor = cursor_of(flow())
    timeline, seen = cursor.timeline, []
    for word in ("odd", "staged", "barrier", "staged"):
        cursor.to_line(0, at(word))
        timeline.journal.seek(cursor.position)
        seen.append([int(timeline.arrays[name].read(np.array(8))) for name in ("STAGED", "out")])
    assert seen[1:] == [[0, 111], [11, 111], [0, 111]]
    timeline.journal.seek(len(timeline.steps))
    assert timeline.arrays["out"].read(np.array([8, 12])).tolist() == [14, 26]


def test_a_writer_has_its_own_line_in_any_block():
    recording = flow()
    found = [recording.writer("out", index) for index in (2, 3, 32 + 23)]
    assert [(write.line, write.block, write.thread) for write in found] == [
        (at("even"), (0, 0, 0), (2, 0, 0)),
        (at("odd"), (0, 0, 0), (3, 0, 0)),
        (at("odd"), (1, 0, 0), (23, 0, 0)),
    ]
    assert recording.writer("STAGED", 4).line == at("staged")
    assert [recording.writer("out", -1), recording.writer("STAGED", 30), recording.writer("x", 0)] == [None] * 3


def test_blocks_and_threads_of_two_axes():
    recording = build("debugged").plane[(3, 2), (4, 2)].debug(poison(4, 12, dtype=np.uint32), block=(2, 1))
    assert recording.block == (2, 1, 0)
    assert recording.values("place", at("place"), (3, 1)) == recording.values("place", at("place"), 7) == [103]
    write = recording.writer("out", (1, 6))
    assert (write.line, write.block, write.thread) == (at("planar"), (1, 0, 0), (2, 1, 0))


def test_a_block_sees_the_atomics_of_the_others():
    kernel, counter, out = build("debugged").tickets[3, 32], np.zeros(1, np.uint32), np.zeros(96, np.uint32)
    recording = kernel.debug(counter, out, block=2)
    assert not counter.any()
    kernel.on("sim")(counter, out)
    (ticket,) = recording.values("ticket", at("ticket"), 6)
    assert recording.values("lanes", at("shuffled"), 6) == [7] == [out[ticket]]
    assert (recording.writer("out", ticket).block, recording.writer("out", ticket).thread) == ((2, 0, 0), (6, 0, 0))


def test_dynamic_shared_memory_has_the_type_of_its_pointer():
    recording = build("debugged").dynamic[1, 8].on(shared_bytes=32).debug(poison(8))
    write = recording.writer("DynamicSharedArray", 5)
    assert (write.line, write.thread) == (at("halved"), (5, 0, 0))
    assert "which becomes 2.5" in repr(write)


def test_generics_constants_and_statics_are_those_of_a_call(compiler):
    module = rk.compile(source("debugged"), compiler, ARCH)
    recording = module.scale[1, 4].bind(N=3).debug(np.arange(4), np.zeros(4, np.int64))
    assert recording.values("power", at("raised"), 3) == [9, 27]
    assert ("is debugged through `rustc`" in repr(recording)) == (compiler == "oxide")
    kernel, out = module.remembers[1, 1].on("sim").bind(BIAS=100), np.zeros(1, np.uint32)
    kernel(out)
    assert kernel.debug(out).values("seen", at("remembered"), 0) == [102]
    assert kernel(out).outputs["out"].tolist() == [102]


def test_lines_of_other_cells_and_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.rs").write_bytes(
        "\ufeffpub fn half(v: f32) -> f32 {\r\n\tlet y = v / 2.0;\r\n\ty\r\n}\r\n".encode()
    )
    session = rk.Session()
    session.run_cell("pub fn next(v: f32) -> f32 {\n    let y = v + 1.0;\n    y\n}", name="helpers", quiet=True)
    kernel = "mod ops;\n#[cuda_device::kernel]\npub fn both(out: &mut f32) {\n    *out = ops::half(next(*out));\n}"
    session.run_cell(kernel, use="helpers", quiet=True)
    recording = session.namespace["both"][1, 1].debug(np.array([4], np.float32))
    assert recording.values("y", 2, 0) == recording.values("y", 2, 0, cell="helpers") == [5]
    assert recording.values("y", 2, 0, cell="ops.rs") == [2.5]


def test_the_arguments_are_copied(device):
    torch = pytest.importorskip("torch")
    x, picks, out = (torch.from_numpy(array).to("cuda" if device == "gpu" else "cpu") for array in bad_picks())
    recording = build("debugged").gather[2, 32].debug(x, picks, out)
    wanted = x[picks[99:102].cpu().long()].sum().item()
    x.zero_()
    assert out.isnan().all()
    assert float(re.search(r"becomes (\S+)\.", repr(recording.writer("out", 33)))[1]) == pytest.approx(wanted)


def test_a_panic_says_how_to_open_the_debugger_at_its_step(device):
    gather, args = build("debugged").gather[3, 32], bad_picks()
    with pytest.raises(rk.KernelPanic) as caught:
        gather(*args)
    module = build("debugged")
    for recording in (follow_advice(caught.value, args, gather=module.gather), gather.debug(*args)):
        cursor, fault = cursor_of(recording), recording.fault
        assert (type(fault), fault.block, fault.thread, fault.line) == (
            rk.KernelPanic,
            (2, 0, 0),
            (6, 0, 0),
            at("gathered"),
        )
        assert (cursor.thread, line(cursor)) == (6, at("gathered"))
        assert "round: usize = 1\npick: usize = 8" in repr(recording)
        assert recording.values("pick", at("picked"), 6) == [2, 8]
    other = gather.debug(*args, block=0)
    assert other.fault is None
    assert "Block (2, 0, 0) ends the launch with a KernelPanic" in repr(other)


def assert_recorded_as_a_call_reports_it(name):
    is_endless = corpus.CASES[name].fault is rk.KernelTimeout
    kernel, args = corpus.kernel(name).on("sim", timeout=0.2 if is_endless else None), corpus.arguments(name)
    with pytest.raises(rk.KernelFault) as caught:
        kernel(*corpus.arguments(name))
    recording, wanted = follow_advice(caught.value, args, **{name: kernel}), caught.value
    fault, cursor = recording.fault, cursor_of(recording)
    assert (type(fault), fault.block) == (type(wanted), wanted.block)
    assert "ordinary build's" not in repr(recording)
    if isinstance(fault, rk.DataRace | rk.MemoryFault | rk.UninitializedRead):
        assert (fault.line, fault.thread) == (wanted.line, wanted.thread)
        # A panic on the value of a racy read ends the launch before the write.
        cause = fault.accesses[0] if name == "panic_on_a_racy_read" else fault
        assert (line(cursor), cursor.timeline.thread_index(cursor.thread)) == (cause.place.line, cause.thread)


@pytest.mark.parametrize("name", corpus.SIMT)
def test_each_bug_is_recorded_as_a_call_reports_it(name):
    assert_recorded_as_a_call_reports_it(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", corpus.TILE)
def test_each_tile_bug_is_recorded_as_a_call_reports_it(name):
    assert_recorded_as_a_call_reports_it(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", corpus.SIMT)
@pytest.mark.filterwarnings("ignore")
def test_a_fixed_kernel_has_no_fault_in_the_debugger(name):
    assert corpus.kernel(name, is_fixed=True).debug(*corpus.arguments(name)).fault is None


def test_a_mismatch_says_how_to_open_the_debugger_at_the_write():
    plane, (rows, columns) = build("debugged").plane, np.indices((4, 12), np.uint32)
    wanted = rows % 2 * 100 + columns % 4
    wanted[3, 9] += 1
    with pytest.raises(rk.Mismatch) as caught:
        plane[(3, 2), (4, 2)].check(wanted, expect=wanted)
    write = follow_advice(caught.value, [wanted], plane=plane)
    assert (write.line, write.block, write.thread) == (at("planar"), (2, 1, 0), (1, 1, 0))
    assert "This step writes `out[3, 9]`, which becomes 101." in repr(write)
    with pytest.raises(rk.Mismatch, match="the write just before the gap") as caught:
        plane.on("sim")[(2, 1), (4, 2)].check(wanted, expect=wanted)
    assert follow_advice(caught.value, [wanted], plane=plane).block == (1, 0, 0)


@pytest.mark.parametrize(("attempt", "error"), [("*o = x[i];", rk.Mismatch), ("*o = x[i + 1];", rk.KernelPanic)])
def test_a_puzzle_offers_the_debugger_on_its_failing_case(attempt, error):
    cell = puzzles.find("rewind").starting_cell.replace("todo!()", attempt)
    with course.shell() as run:
        run("%load_ext rustkernel")
        failure, _ = run(cell)
        assert isinstance(failure, error)
        call = re.search(r"debug: `(.*?)`", str(failure))[1]
        failure, html = run(call)
    assert failure is None
    assert re.search(r'<div class="rk-line rk-(current|at-fault)"[^\n]*?\*o = x\[i', html)


def test_a_long_recording_keeps_its_last_steps(monkeypatch):
    monkeypatch.setattr(journal, "MOST_BYTES", 100_000)
    recording = build("debugged").stride[1, 32].debug(1, 500, X[:32].copy())
    with pytest.warns(UserWarning, match="earlier ones were dropped"):
        rounds = recording.values("rounds", at("counted"), 3)
    assert 10 < len(rounds) < 100
    assert rounds == [*range(501 - len(rounds), 501)]
    assert "earlier ones were dropped" in repr(recording)
    assert sum(change.size for change in recording._timeline.journal.changes) <= 100_000


@pytest.mark.parametrize("timeout", [None, 0.2])
def test_a_kernel_that_never_ends_is_stopped(timeout, monkeypatch):
    for limit in ("SURVEY_SECONDS", "RECORDING_SECONDS"):
        monkeypatch.setattr(runs, limit, 0.2)
    recording = build("debugged").stride[2, 32].on(timeout=timeout).debug(0, 1, X.copy())
    assert isinstance(recording.fault, rk.KernelTimeout)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: flow().values("totl", at("summed")), "has no variable `totl` in scope. It has `x`, `out`, `t`"),
        (lambda: flow().values("total", 1), "line 1 has no statement"),
        (lambda: flow().values("total", "12"), "`line` is a line's number"),
        (lambda: flow().values("total", at("summed"), 32), r"no thread 32 in a block of \(32, 1, 1\)"),
        (lambda: flow().values("total", at("summed"), cell="other"), "has no cell or file 'other'"),
        (lambda: flow().writer("y", 0), "has no array `y`. It has `STAGED`, `x`, `out`"),
        (lambda: flow().writer(X, 0), '`name` is a Rust name in quotes, as in "out"'),
        (lambda: flow().writer("out", 64), r"has the shape \(64,\), so it has no element 64"),
        (lambda: flow().writer("out", (1, 1.5)), "has no element"),
        (
            lambda: build("debugged").flow[2, 32].debug(X, X.copy(), block=32),
            r"no block 32 .* goes in flow\[grid, block\]",
        ),
        (lambda: build("debugged").flow.debug(X, X.copy(), thread=1), "has no keyword `thread`"),
    ],
)
def test_a_bad_question_is_explained(ask, message):
    with pytest.raises(rk.ArgumentError, match=message):
        ask()


def test_a_module_that_may_not_compile_is_refused(tmp_path):
    build("saxpy").save(tmp_path / "saxpy.rkm")
    with pytest.raises(rk.ArgumentError, match="without `compile=False`"):
        rk.load(tmp_path / "saxpy.rkm", compile=False).saxpy.debug(1.0, floats(4), floats(4), poison(4))


def test_a_tile_kernel_has_its_tiles_scalars_and_writers():
    x, at_tile = floats(3, 8), functools.partial(at, name="tile_debugged")
    recording = build("tile_debugged", "cutile").running.bind(B=8).debug(poison(24), x.ravel(), 0, block=2)
    assert recording.values("id", at_tile("identified")) == [(2, 0, 0)]
    assert recording.values("k", at_tile("heading")) == [0, 1, 2]
    assert np.array_equal(recording.values("part", at_tile("loaded")), x)
    assert np.array_equal(recording.values("part", at_tile("shadowed"), thread=0), 4 * x)
    assert np.array_equal(recording.values("twice", at_tile("helper")), 2 * x.repeat(2, 0))
    sums = np.cumsum(4 * x * [[1], [2], [1]], 0)
    assert np.allclose(recording.values("sum", at_tile("summed")), sums)
    assert np.allclose(recording.values("copy", at_tile("copied")), sums[-1:])
    write = recording.writer("out", 9)
    assert (write.line, write.block, write.thread) == (at_tile("stored"), (1, 0, 0), None)
    assert "copy: Tile<f32, [8]> = [" in repr(write)


def test_a_tile_kernels_fault_keeps_its_place():
    kernel, args = build("tile_debugged", "cutile").running.bind(B=8).on("sim"), (poison(24), floats(24), 1)
    with pytest.raises(rk.KernelFault) as caught:
        kernel(*args)
    recording = follow_advice(caught.value, args, running=kernel)
    assert (recording.block, recording.fault.place) == ((2, 0, 0), caught.value.place)
    assert line(cursor_of(recording)) == line_of("tile_debugged", "// loaded")
    assert "k: i32 = 2" in repr(recording)
