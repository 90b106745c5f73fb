"""Shows a simulation's picture below buttons that start, pause, step and reset it."""

import numbers
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets

from rustkernel import progress
from rustkernel.errors import ArgumentError
from rustkernel.measure.stepping import Stepper
from rustkernel.views import markup, plots
from rustkernel.views.player import Player, describe

_PACKAGE = Path(__file__).parents[1]
_FRAME_SECONDS = 1 / 20
_SAVE_SECONDS = 2
"""How often a running simulation updates the outputs that a notebook saves."""
_MAX_RUN_SECONDS = 10 * 60
"""If its browser tab has been closed, the Jupyter server stores every frame for the tab's return."""


class SimulationPlayer(Player):
    """A background thread makes the steps, so the buttons and other cells keep working meanwhile."""

    _CONTROLS = "buttons"

    def _start_simulation(self, stepper: Stepper) -> None:
        self._init_state()
        self._stepper: Stepper | None = stepper
        self._stepping = threading.RLock()
        """Held while the state changes or is drawn."""
        self._is_running = self._is_busy = self._wants_reset = False
        self._requested_steps, self._pause_time = 0, 0.0
        self._limits: tuple[float, float] | None = None
        self._name, self._failure_text = stepper.name, ""
        values = {name: slider.start for name, slider in stepper.sliders.items()}
        if stepper.array is None:
            stepper.step(values)
        self._draw(stepper, values)
        actions = {"Start": self._on_start, "Pause": self._on_pause, "Step": self._on_step, "Reset": self._on_reset}
        icons = {"Start": "play", "Pause": "pause", "Step": "step-forward", "Reset": "undo"}
        shown = [label for label in actions if label != "Reset" or stepper.can_reset]
        self._buttons = {label: self._make_button(label, icons[label], actions[label]) for label in shown}
        self._open(stepper.sliders, ipywidgets.HBox(list(self._buttons.values()), layout={"flex_flow": "row wrap"}))

    @property
    def state(self) -> Any:
        """The arguments of the next step: one value, or a tuple of several."""
        state = self._open_stepper().state
        return state[0] if len(state) == 1 else state

    @property
    def steps(self) -> int:
        """The number of steps since the start."""
        return self._open_stepper().steps

    def step(self, count: int = 1) -> "SimulationPlayer":
        """Makes this many steps and waits for them. Raises what the step function raises. Returns the player."""
        if not isinstance(count, numbers.Integral) or count < 0:
            raise ArgumentError(f"step takes a number of steps, such as 100, but it got {count!r}.")
        stepper, values = self._open_stepper(), self._slider_values()
        with self._stepping:
            try:
                for _ in range(count):
                    stepper.step(values)
            finally:
                self._draw(stepper, values)
                self._show(is_saved=True)
        return self

    def close(self) -> None:
        """Closes the widget, stops the simulation and releases its state."""
        self._stepper = None
        super().close()

    def __repr__(self) -> str:
        return f"<{self._name} at step {self._frame_step:,}>\n{self._failure_text}".rstrip()

    def _open_stepper(self) -> Stepper:
        if self._stepper is None:
            raise ArgumentError("This simulation has been closed, and its state released. Run its cell again.")
        return self._stepper

    def _make_button(self, label: str, icon: str, action: Callable[[], None]) -> Any:
        def on_click(_: Any) -> None:
            with self._lock:
                action()
                if not self._is_busy:
                    self._is_busy = True
                    threading.Thread(target=self._work, daemon=True).start()
                self._update_widgets()

        button = ipywidgets.Button(description=label, icon=icon, layout={"width": "88px"})
        button.on_click(on_click)
        return button

    def _on_start(self) -> None:
        self._is_running, self._pause_time = True, time.monotonic() + _MAX_RUN_SECONDS

    def _on_pause(self) -> None:
        self._is_running, self._requested_steps = False, 0

    def _on_step(self) -> None:
        self._requested_steps += 1

    def _on_reset(self) -> None:
        self._on_pause()
        self._wants_reset = True

    def _on_slider_moved(self, change: Any) -> None:
        """The next step reads the sliders."""

    def _work(self) -> None:
        """Runs in the background thread, for as long as the buttons ask for frames."""
        save_time = time.monotonic() + _SAVE_SECONDS
        while stepper := self._stepper:
            started = time.monotonic()
            with self._lock:
                self._is_running &= started < self._pause_time
                wants_reset, self._wants_reset = self._wants_reset, False
                if not (wants_reset or self._is_running or self._requested_steps):
                    self._is_busy = False
                    self._show(is_saved=True)
                    return
                if not wants_reset:
                    self._requested_steps = max(self._requested_steps - 1, 0)
            self._next_frame(stepper, wants_reset)
            if is_saved := started > save_time:
                save_time = started + _SAVE_SECONDS
            self._show(is_saved)
            if self._is_running:
                time.sleep(max(started + _FRAME_SECONDS - time.monotonic(), 0))

    def _next_frame(self, stepper: Stepper, wants_reset: bool) -> None:
        values = self._slider_values()
        # A progress bar from this thread would appear under whichever cell ran last.
        with self._stepping, progress.hidden():
            try:
                if wants_reset:
                    stepper.reset()
                    self._limits = None
                else:
                    stepper.step(values)
                self._draw(stepper, values)
            except BaseException as error:
                with self._lock:
                    self._on_pause()
                    self._failure_text = _explain(error)
                    self._record_failure(values, error)

    def _draw(self, stepper: Stepper, values: dict[str, Any]) -> None:
        colours = ""
        if extremes := plots.heat_map_extremes(stepper.array):
            self._limits = low, high = _steady_limits(self._limits or extremes, extremes)
            colours = f"Values are from {extremes[0]:.3g} to {extremes[1]:.3g}"
            colours += "." if extremes == self._limits else f", and colours from {low:.3g} to {high:.3g}."
        png = plots.draw_frame(self._name, stepper.array, self._limits) or b""
        with self._lock:
            self._png, self._frame_caption, self._frame_step = png, colours, stepper.steps
            self._frame_values = describe(values) if stepper.steps else ""
            self._failure, self._failure_text = None, ""

    def _show(self, is_saved: bool) -> None:
        with self._lock:
            if self._stepper:
                self._update_widgets()
                if is_saved:
                    self._update_static_outputs()

    def _update_widgets(self) -> None:
        for label, button in self._buttons.items():
            button.disabled = label != "Reset" and self._is_running != (label == "Pause")
        super()._update_widgets()

    def _caption_html(self, is_out_of_date: bool = False) -> str:
        if self._failure:
            values, error = self._failure
            headline = f"{type(error).__name__} in step {self._frame_step + 1:,}" + (values and f", with {values}")
            text = f"The picture is for step {self._frame_step:,}. The failed step may have changed part of the state."
            banner = markup.summary(headline, text, is_right=False, mark="✗")
            return banner + markup.page(markup.listing(self._failure_text))
        headline = f"Step {self._frame_step:,}" + (self._frame_values and f", with {self._frame_values}")
        return markup.summary(headline, self._frame_caption if self._png else "There is no picture.")


def make_simulation_player(stepper: Stepper) -> Player:
    player: SimulationPlayer = SimulationPlayer.__new__(SimulationPlayer)
    player._start_simulation(stepper)
    return player


def _steady_limits(previous: tuple[float, float], extremes: tuple[float, float]) -> tuple[float, float]:
    """Keeps the previous frame's colour scale, but widens it to the values, and lets them fill at least half of it.

    With a new scale for each frame, a plate would never seem to cool. With a fixed one, it would soon be all black.
    """
    low, high = extremes
    below, above = max(low - previous[0], 0), max(previous[1] - high, 0)
    if 0 < high - low < below + above:
        share = (high - low) / (below + above)
        return low - below * share, high + above * share
    return min(low, previous[0]), max(high, previous[1])


def _explain(error: BaseException) -> str:
    """Returns the error below the lines of the user's own that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)]
    lines = [f"In {frame.name}, line {frame.lineno}: {frame.line or ''}".removesuffix(": ") for frame in own[:5]]
    return "\n".join([*lines, f"{type(error).__name__}: {error}"])
