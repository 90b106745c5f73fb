"""Judges each puzzle's solution, its untouched gap, and the right and wrong answers in answers/."""

import base64
import collections
import io
import re

import numpy as np
import pytest

import course
import rustkernel as rk
from rustkernel.api.module import unwrap
from rustkernel.apps import puzzles
from rustkernel.apps.puzzles import judge
from support import ARCH, ROOT

Answer = collections.namedtuple("Answer", "source puzzle what outcome pattern", defaults=[""])
ANSWERS = [
    Answer(source, *heading.split(" | "))
    for path in sorted(ROOT.glob("tests/apps/answers/*.rs"))
    for heading, _, source in (part.partition("\n") for part in path.read_text().split("\n/// ")[1:])
]


def on_each_compiler(items, name=str, label=str):
    params = []
    for item in items:
        is_tile = puzzles.ALL[name(item)] in puzzles.SERIES["tiles"].puzzles
        for compiler in ["cutile"] if is_tile else ["rustc", "oxide"]:
            marks = [pytest.mark.oxide] * (compiler == "oxide")
            params.append(pytest.param(item, compiler, marks=marks, id=f"{label(item)}-{compiler}"))
    return params


def judge_source(name, source, compiler="auto"):
    return judge.judge(puzzles.ALL[name], rk.compile(source, compiler, ARCH))


def fill(name, source):
    return puzzles.ALL[name].starting_source.replace("todo!()", source)


def judge_answer(name, what):
    (answer,) = (answer for answer in ANSWERS if (answer.puzzle, answer.what) == (name, what))
    return judge_source(name, fill(name, answer.source))


def touched(footprint, name, kind):
    """The (thread, element) pairs of one kind of access to an array."""
    (array,) = (array for array in footprint.arrays if array.name == name)
    return set(
        zip(array.actors[array.kinds == kind].tolist(), array.indices[array.kinds == kind].tolist(), strict=True)
    )


@pytest.mark.parametrize(("name", "compiler"), on_each_compiler(puzzles.ALL))
def test_the_solution_passes_with_no_warning(name, compiler):
    module = rk.compile(puzzles.ALL[name].solution, compiler, ARCH)
    judgement = judge.judge(puzzles.ALL[name], module)
    assert (judgement.is_solved, judgement.error, module.warnings) == (True, None, [])
    assert "Note" not in judgement.text
    assert f"Compiled by {unwrap(module).artifact}, and judged on the simulator" in judgement.text


@pytest.mark.parametrize(("name", "compiler"), on_each_compiler(puzzles.ALL))
def test_the_solution_matches_numpy_on_each_device(name, compiler, device):
    puzzle = puzzles.ALL[name]
    ours = rk.compile(puzzle.solution, compiler, ARCH)[name]
    for number, case in enumerate(puzzle.cases()):
        kernel, args = judge.set_up_case(ours, ours.signature, case, number)
        assert (kernel(*args).device == "sim") == (device == "sim")
        np.testing.assert_allclose(args[-1], case.expected, rtol=1e-5)


@pytest.mark.parametrize(("name", "compiler"), on_each_compiler(puzzles.ALL))
def test_the_untouched_gap_builds_with_no_warning_and_is_unsolved(name, compiler):
    gap = puzzles.ALL[name].starting_source
    module = rk.compile(gap, compiler, ARCH)
    judgement = judge.judge(puzzles.ALL[name], module)
    assert (judgement.is_solved, judgement.error, module.warnings) == (False, None, [])
    assert "todo!()" in gap.split("\n")[int(re.search(r"line (\d+)", judgement.text)[1]) - 1]


@pytest.mark.parametrize(
    ("answer", "compiler"),
    on_each_compiler(ANSWERS, lambda answer: answer.puzzle, lambda answer: f"{answer.puzzle} {answer.what}"),
)
def test_each_answer_has_its_stated_outcome(answer, compiler):
    judgement = judge_source(answer.puzzle, fill(answer.puzzle, answer.source), compiler)
    assert ("solved" if judgement.is_solved else type(judgement.error).__name__) == answer.outcome, judgement.error
    assert re.search(answer.pattern, str(judgement.error), re.M), judgement.error


MISTAKES = {
    "the local index for the global": (r"thread::index_1d\(\)\.get\(\)", "thread::threadIdx_x() as usize"),
    "only the first block": (r"(pub fn .*)", r"\1 if thread::blockIdx_x() > 0 { return; }"),
    "a dropped barrier": (r"thread::sync_threads\(\);", ""),
    "a dropped guard": (r"if i < x\.len\(\)", "if true"),
    "the first tile for every one": (r"program_id\(\d\)", "0i32"),
}


def solutions_with_a_mistake():
    """Each solution, with one mistake made at one place."""
    for name, puzzle in puzzles.ALL.items():
        text = puzzle.solution
        for mistake, (old, new) in MISTAKES.items():
            for number, match in enumerate(re.finditer(old, text)):
                yield pytest.param(
                    name,
                    text[: match.start()] + match.expand(new) + text[match.end() :],
                    id=f"{name}, {mistake}, {number}",
                )


@pytest.mark.parametrize(("name", "source"), list(solutions_with_a_mistake()))
def test_every_mistake_in_a_solution_is_caught(name, source):
    assert isinstance(judge_source(name, source).error, rk.Mismatch | rk.KernelFault)


def test_each_puzzle_has_its_source_and_two_wrong_answers():
    assert sorted(path.stem for path in ROOT.glob("templates/puzzles/*.rs")) == sorted(puzzles.ALL)
    wrong = collections.Counter(answer.puzzle for answer in ANSWERS if answer.outcome != "solved")
    assert [name for name in puzzles.ALL if wrong[name] < 2] == []


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("rewind", "fn rewind", "fn backwards", "needs a kernel `rewind`, but this cell has `backwards`"),
        ("rewind", "x: &[f32],", "x: &[f32], n: u32,", r"needs `fn rewind\(x: &\[f32\], out"),
        ("rewind", "f32", "f64", r"but this is `fn rewind\(x: &\[f64\]"),
        ("heats", "(8, 1, 1)", "(256, 1, 1)", r"blocks of \(8, 1, 1\), but its contract says \(256, 1, 1\)"),
        ("drift", "8", "256", r"needs `fn drift\(.*\[8\]"),
    ],
)
def test_a_changed_signature_or_block_is_refused(name, old, new, message):
    with pytest.raises(rk.ArgumentError, match=message):
        judge_source(name, puzzles.ALL[name].solution.replace(old, new))


def test_the_block_is_the_puzzles_even_with_no_contract():
    one_big_block = fill("rewind", "*o = x[x.len() - 1 - thread::threadIdx_x() as usize];")
    assert isinstance(judge_source("rewind", re.sub(r"#\[launch_contract.*", "", one_big_block)).error, rk.Mismatch)


def test_only_a_real_todo_counts_and_an_empty_gap_is_wrong():
    assert judge_source("rewind", puzzles.ALL["rewind"].solution + "\n// todo!()").is_solved
    assert "never wrote 5 of 5" in str(judge_source("rewind", fill("rewind", "")).error)


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(judge, "TIMEOUT_SECONDS", 1.0)
    judgement = judge_source("limiter", puzzles.ALL["limiter"].solution.replace("i += threads;", ""))
    assert isinstance(judgement.error, rk.KernelTimeout)
    assert "never ends" in str(judgement.error) and "`timeout`" not in str(judgement.error)
    assert 'alt="wanted:' in judgement._repr_mimebundle_()["text/html"]


def test_a_harmless_race_passes_with_a_note():
    source = puzzles.ALL["cheapest"].solution.replace("if t == 0 {", "thread::sync_threads();\n{")
    judgement = judge_source("cheapest", source)
    assert judgement.is_solved
    assert "write the same value to `out[0]`" in judgement.text


def test_the_smallest_failing_case_is_traced_beside_ours():
    judgement = judge_answer("rewind", "takes the local index for the global")
    assert touched(judgement.wanted, "x", "read") == {(i, 19 - i) for i in range(20)}
    assert touched(judgement.yours, "x", "read") == {(i, 19 - i % 8) for i in range(20)}
    assert np.flatnonzero(judgement.wrong_mask).tolist() == list(range(8, 20))
    assert judgement._repr_mimebundle_()["text/html"].count('class="rk-removed"') == 12


@pytest.mark.parametrize(
    ("name", "what", "has_red"),
    [
        ("odometer", "has no guard on the left", True),
        ("heats", "has no barrier", True),
        ("heats", "shares nothing", False),
        ("portrait", "transposes", True),
        ("pivot", "has no barrier", True),
        ("pivot", "has rows of 32", False),
        ("scanner", "uses the first lamps for every row", True),
        ("drum_loop", "never starts again", False),
        ("cheapest", "shuffles", False),
    ],
)
def test_the_picture_shows_reads_and_writes_and_marks_a_fault(name, what, has_red):
    from matplotlib.colors import to_rgb
    from PIL import Image

    from rustkernel.views import figures

    data = re.search(r'base64,([^"]+)', judge_answer(name, what)._repr_mimebundle_()["text/html"])[1]
    # The legend, at the bottom, has every colour.
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGBA"))[:-30] / 255

    def count(colour):
        return np.count_nonzero((np.abs(pixels - (*to_rgb(colour), 1)) < (0.07, 0.07, 0.05, 0.2)).all(axis=2))

    assert min(count(figures.BLUE), count(figures.ORANGE)) > 50
    assert (count(figures.RED) > 10) == has_red


@pytest.mark.parametrize("series", puzzles.SERIES)
def test_the_notebook_has_each_puzzles_starting_cell(series):
    cells = course.cells(ROOT / f"notebooks/puzzles-{series}.ipynb")
    cells = [cell for cell in cells if cell.source.startswith("%%rustkernel")]
    assert [cell.source for cell in cells] == [puzzle.starting_cell for puzzle in puzzles.SERIES[series].puzzles]
    assert all("To do" in "".join(cell.outputs[0]["data"]["text/plain"]) for cell in cells)


def test_the_manual_lists_each_puzzle():
    page = (ROOT / "docs/puzzles.md").read_text()
    assert re.findall(r"^\| `(\w+)` \| ([^|]+) \|", page, re.M) == [
        (puzzle.name, puzzle.lesson) for puzzle in puzzles.ALL.values()
    ]
