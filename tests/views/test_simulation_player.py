"""`rk.play` with a step function, as far as it can be tested without a browser."""

import io
import itertools
import threading

import numpy as np
import pytest
from PIL import Image

import rustkernel as rk
from rustkernel.views import simulation_player
from support import build, floats, wait_for


def click(player, *labels):
    """Clicks buttons, and waits until the steps that they ask for are over."""
    for label in labels:
        player._buttons[label].click()
    wait_for(lambda: not player._is_busy)


def picture(player):
    return np.asarray(Image.open(io.BytesIO(bytes(player._picture.value))))


def heat(plate):
    following = np.empty_like(plate)
    build("stencil").stencil(plate, len(plate), following)
    return following


def numpy_heat(plate, steps):
    for _ in range(steps):
        edged = np.pad(plate, 1, "edge")
        plate = (plate + edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]) / 5
    return plate


def test_heat_spreads_from_frame_to_frame_on_a_fixed_scale(device):
    plate = np.zeros((32, 32), np.float32)
    plate[14:18, 14:18] = 1
    player = rk.play(heat, plate)
    assert (player.steps, picture(player).max()) == (0, 255)
    click(player, "Step", "Step", "Step")
    expected = numpy_heat(plate, 5)
    np.testing.assert_allclose(player.step(2).state, expected, atol=1e-6)
    assert np.abs(picture(player)[::16, ::16] - expected * 255).max() <= 1
    assert "Step 5" in player._repr_mimebundle_()["text/html"]
    click(player, "Reset")
    assert (player.steps, np.array_equal(player.state, plate), plate.sum()) == (0, True, 16)


def test_fading_values_keep_half_of_the_colours():
    player = rk.play(lambda grid: grid / 4, np.eye(8)).step(3)
    assert picture(player).max() == 127
    assert "Values are from 0 to 0.0156, and colours from 0 to 0.0312." in player._caption.value


@pytest.mark.gpu
def test_the_state_may_stay_on_the_gpu(cupy):
    def step(plate, spare):
        build("stencil").stencil(plate, len(plate), spare)
        return spare, plate

    plate = floats(32, 32)
    player = rk.play(step, cupy.asarray(plate), cupy.zeros((32, 32), "f4"))
    click(player, "Step", "Step", "Step")
    np.testing.assert_allclose(player.state[0].get(), numpy_heat(plate, 3), atol=1e-6)
    assert picture(player).shape == (512, 512)


def test_it_runs_until_it_is_paused_or_closed():
    player = rk.play(lambda grid: grid + 1, np.zeros((2, 2)))
    player._buttons["Start"].click()
    assert [button.disabled for button in player._buttons.values()] == [True, False, True, False]
    wait_for(lambda: player.steps >= 3)
    click(player, "Pause")
    assert player.state[0, 0] == player.steps
    assert [button.disabled for button in player._buttons.values()] == [False, True, False, False]
    others = set(threading.enumerate())
    player._buttons["Start"].click()
    (worker,) = set(threading.enumerate()) - others
    player.close()
    worker.join()
    with pytest.raises(rk.ArgumentError, match="has been closed"):
        player.step()


def test_a_forgotten_simulation_pauses_itself(monkeypatch):
    monkeypatch.setattr(simulation_player, "_MAX_RUN_SECONDS", 0)
    player = rk.play(lambda grid: grid + 1, np.zeros((2, 2)))
    click(player, "Start")
    assert not player._buttons["Start"].disabled


def add_in_place(grid):
    grid += 1


@pytest.mark.parametrize(
    ("step", "state", "part"),
    [
        (add_in_place, [np.zeros(3)], lambda state: state),
        (lambda a, b: (b + 2, a), [np.zeros(3), np.zeros(3) - 1], lambda state: state[0]),
        (lambda grid, amount: grid + amount, [np.zeros(3), 1], lambda state: state[0]),
        (lambda pair: (pair[0] + 1, pair[1] + 1), [(0, np.zeros(3))], lambda state: state[1]),
        (lambda world: {"u": world["u"] + 1}, [{"u": np.zeros(3)}], lambda state: state["u"]),
    ],
)
def test_each_form_of_step_function(step, state, part):
    player = rk.play(step, *state).step(2)
    assert part(player.state).tolist() == [2, 2, 2]
    click(player, "Reset")
    assert part(player.state).tolist() == [0, 0, 0]


def test_a_function_may_keep_the_state_itself():
    counter = itertools.count(1)
    player = rk.play(lambda: np.full((2, 2), next(counter)))
    click(player, "Step")
    assert ("Values are from 2 to 2" in player._caption.value, list(player._buttons)) == (
        True,
        ["Start", "Pause", "Step"],
    )


@pytest.mark.parametrize("given", [(), (3,)])
def test_a_slider_sets_a_parameter_from_the_next_step(given):
    player = rk.play(lambda grid, amount=2: grid + amount, np.zeros((2, 2)), *given, sliders={"amount": (0, 9)})
    player.step()
    player._controls["amount"].value = 5
    click(player, "Step")
    assert player._stepper.array[0, 0] == (8 if given else 7)
    assert "Step 2, with amount = 5" in player._caption.value


def test_an_error_pauses_it_and_shows_its_line():
    def step(grid, limit=2):
        if grid[0, 0] >= limit:
            raise ValueError("<too hot>")
        return grid + 1

    player = rk.play(step, np.zeros((2, 2)), sliders={"limit": (0, 9)})
    click(player, "Start")
    for text in ("ValueError in step 3, with limit = 2", "In step, line", "ValueError: &lt;too hot&gt;"):
        assert text in player._caption.value
        assert text in player._repr_mimebundle_()["text/html"]
    with pytest.raises(ValueError, match="too hot"):
        player.step()
    player._controls["limit"].value = 9
    click(player, "Step")
    assert (player.steps, "ValueError" in player._caption.value) == (3, False)


@pytest.mark.parametrize(
    ("arguments", "sliders", "message"),
    [
        ((lambda grid: grid,), None, "missing a required argument: 'grid'"),
        ((lambda grid: grid, np.zeros(2)), {"rate": (0, 1)}, "unexpected keyword argument 'rate'"),
        ((lambda: None,), None, "returned None, so there is no array to draw"),
        ((lambda grid: grid.sum(), np.zeros(2)), None, "returned a float64, so there is no array"),
        ((lambda a, b: (a, b, a), np.zeros(2), 1), None, "takes 2 values, but it returned 3"),
        ((lambda grid, lock: grid, np.zeros(2), threading.Lock()), None, "copy of the state"),
        ((np.zeros(2),), None, "give it a Python function"),
    ],
)
def test_mistakes_are_explained(arguments, sliders, message):
    with pytest.raises(rk.ArgumentError, match=message):
        rk.play(*arguments, sliders=sliders).step()
