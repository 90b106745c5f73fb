"""The debugger's stepper, driven through its widgets."""

import html
import re

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.measure.debugging import runs
from rustkernel.measure.debugging.recording import cursor_of
from rustkernel.views.debugger.heat_maps import HeatMap
from rustkernel.views.debugger.stepper import Stepper
from support import ARCH, build, floats, line_of, poison


def text(stepper):
    return html.unescape(re.sub(r"<[^>]*>", "", stepper.body.value))


def state(stepper):
    """The sentence, the variables and the pictures. The listing is left out, since it scrolls only when it must."""
    above, below = stepper.body.value.split('<div class="rk-listing"')
    return re.sub(r"<[^>]*>", "", above), below.partition('<div class="rk-variables"')[2]


def maps(stepper):
    return {heat_map.title.split("`")[1]: heat_map for heat_map in stepper._page.heat_maps}


@pytest.fixture
def stepper():
    x = np.arange(64, dtype=np.uint32)
    return Stepper(cursor_of(build("debugged").flow[2, 32].debug(x, np.zeros_like(x))))


def test_a_variable_is_drawn_with_the_absent_threads_grey(stepper):
    stepper.line.value = 0, line_of("debugged", "// odd")
    stepper.variable.value = "first"
    drawn, threads = maps(stepper)["first"], np.arange(32)
    is_here = (threads % 2 == 1) & (threads < 24)
    assert drawn.is_grey.ravel().tolist() == (~is_here).tolist()
    assert drawn.cells.ravel()[is_here].tolist() == [1, 6] * 6
    assert "So are 11 of the other 31 threads." in text(stepper)


def test_arrays_are_drawn_as_they_stand(stepper):
    stepper.line.value = 0, line_of("debugged", "// staged")
    assert maps(stepper)["STAGED"].is_grey.all()
    stepper.buttons["Step"].click()
    staged = maps(stepper)["STAGED"]
    assert staged.is_grey.ravel().tolist() == [False] * 24 + [True] * 8
    assert staged.cells[0, :4].tolist() == [6, 8, 11, 15]
    stepper.buttons["End"].click()
    assert "Thread 5 has finished." in text(stepper)
    assert "total: u32 = 25" in text(stepper)
    assert np.count_nonzero(~maps(stepper)["out"].is_grey) == 24


def test_every_step_of_a_thread_can_be_reached_in_both_directions(stepper):
    stepper.buttons["Start"].click()
    seen = []
    for _ in range(stepper.slider.max):
        seen.append(state(stepper))
        stepper.buttons["Step"].click()
    for earlier in reversed(seen):
        stepper.buttons["Back"].click()
        assert state(stepper) == earlier
    assert any("in triangle called from line" in sentence for sentence, *_ in seen)


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("out[34]", "This step writes out[34], which becomes 78."),
        ("out[30]", "No thread wrote out[30]."),
        ("out[99]", "has no element 99"),
        ("<b>", "Name an element"),
    ],
)
def test_who_wrote_answers_whatever_is_typed(stepper, typed, answer):
    stepper.element.value = typed
    assert answer in text(stepper)


def test_a_block_of_two_axes_is_drawn_in_its_shape():
    recording = build("debugged").plane[(4, 2), (32, 16)].debug(poison(32, 128, dtype=np.uint32))
    stepper = Stepper(cursor_of(recording.writer("out", (20, 70))))
    stepper.variable.value = "place"
    assert np.array_equal(maps(stepper)["place"].cells, np.add.outer(100 * np.arange(16), np.arange(32)))
    assert "from out[16, 64] to out[31, 95]" in text(stepper)
    stepper.clicks.value = "cell 0 0.99 0.01 1"
    assert "Thread 480 (0, 15) is about to run" in text(stepper)


def test_each_named_tile_is_drawn():
    x = floats(24)
    write = build("tile_debugged", "cutile").running.bind(B=8).debug(poison(24), x, 0, block=2).writer("out", 16)
    stepper = Stepper(cursor_of(write))
    stepper.line.value = 0, line_of("tile_debugged", "// summed")
    assert list(maps(stepper)) == ["part", "out", "sum"]
    assert np.array_equal(maps(stepper)["part"].cells[0], 4 * x[:8])


def test_source_stays_text():
    source = '#[cuda_device::kernel] fn k(out: &mut u32) {\nlet tag = "<img src=x>$a";\n*out = tag.len() as u32; }'
    write = rk.compile(source, "rustc", ARCH).k[1, 1].debug(np.zeros(1, np.uint32)).writer("out", 0)
    for view in (Stepper(cursor_of(write)).body.value, write._repr_mimebundle_()["text/html"]):
        assert "<img src=x" not in view
        assert view.count("&lt;img src=x&gt;$a") >= 2


def test_extreme_values_have_colours():
    cells = np.array([[np.nan, -np.inf, -1.7e308, 1.7e308]])
    colours = HeatMap("", cells, np.zeros((1, 4), bool), np.arange(4)[None], [0]).colours[0].tolist()
    assert colours[0] == colours[1] != colours[2]
    assert sum(colours[2]) > sum(colours[3])


def test_a_long_block_opens_on_its_first_steps_and_is_recorded_further_on_demand(monkeypatch):
    monkeypatch.setattr(runs, "OPENING_STEPS", 5)
    source = "#[cuda_device::kernel] fn k(out: &mut u32) {\nfor i in 0..10 {\n*out += i;\n} }"
    recording = rk.compile(source, "rustc", ARCH).k[1, 1].debug(np.zeros(1, np.uint32))
    stepper = Stepper(cursor_of(recording, is_live=True))
    assert stepper.slider.max == 5
    for _ in range(7):
        stepper.buttons["Step"].click()
    assert (stepper.slider.value, stepper.slider.max) == (7, 22)
    assert "i: u32 = 3" in text(stepper)
    assert recording.values("out", 3, 0) == np.arange(10).cumsum().tolist()
