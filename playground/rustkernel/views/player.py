"""Shows sliders above a live picture. The latest frame is also published as static outputs, which a notebook saves."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets
from IPython.display import DisplayHandle, display

from rustkernel import progress
from rustkernel.errors import ArgumentError, Error
from rustkernel.measure.frames import Frame
from rustkernel.measure.sliders import Slider
from rustkernel.views import live, markup, outputs, plots
from rustkernel.views.sliders import format_value, make_control

SliderValues = Mapping[str, Any]


class Player(ipywidgets.VBox):  # type: ignore[misc]
    """A widget of sliders above a picture of a kernel's output, as `rk.play` returns it.

    A background thread draws each frame for the sliders' latest values, and skips the values that they passed through.
    """

    _CONTROLS = "sliders"

    def _start(self, sliders: Mapping[str, Slider], compute_frame: Callable[[SliderValues], Frame]) -> None:
        """Stands in for a constructor. The first frame may raise, so it is drawn before any widget is opened."""
        self._compute_frame: Callable[[SliderValues], Frame] | None = compute_frame
        self._init_state()
        start_values = {name: slider.start for name, slider in sliders.items()}
        try:
            self._render(start_values)
        except Error as error:
            # The user's own values and arguments must work. A value that we chose is no reason to withhold the sliders.
            if isinstance(error, ArgumentError) or not any(slider.is_start_guessed for slider in sliders.values()):
                raise
            self._record_failure(start_values, error)
        self._open(sliders)

    def _init_state(self) -> None:
        self._lock = threading.RLock()
        self._is_drawing = self._has_new_values = False
        self._png, self._frame_caption, self._frame_values = b"", "", ""
        self._failure: tuple[str, BaseException] | None = None
        self._static_handles: list[list[DisplayHandle]] = []

    def _open(self, sliders: Mapping[str, Slider], *above_sliders: Any) -> None:
        self._controls = {name: make_control(name, slider, list(sliders)) for name, slider in sliders.items()}
        self._picture = ipywidgets.Image(layout={"max_width": "100%", "align_self": "flex-start"})
        self._caption = ipywidgets.HTML()
        super().__init__([*above_sliders, *self._controls.values(), self._picture, self._caption])
        self._update_widgets()
        for control in self._controls.values():
            control.observe(self._on_slider_moved, "value")
        self._container = live.container(self)

    def __repr__(self) -> str:
        text = f"<sliders for {describe(self._slider_values())}>"
        if self._failure:
            _, error = self._failure
            text += f"\n{type(error).__name__}: {error}"
        return text

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return live.bundle(self._container, repr(self), self._static_html())

    def _ipython_display_(self, **options: Any) -> None:
        with self._lock:
            display(live.bundle(self._container, repr(self)), raw=True)
            handles = [
                display(output.data, metadata=output.metadata, raw=True, display_id=True)
                for output in self._static_outputs()
            ]
            self._static_handles.append(handles)

    def close(self) -> None:
        """Closes the widget, and releases the kernel and its arrays."""
        self._compute_frame = None
        super().close()

    def _slider_values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self._controls.items()}

    def _on_slider_moved(self, change: Any) -> None:
        with self._lock:
            self._has_new_values = True
            if not self._is_drawing:
                self._is_drawing = True
                self._update_widgets()
                threading.Thread(target=self._draw_until_current, daemon=True).start()

    def _draw_until_current(self) -> None:
        """Runs in the background thread, and draws frames until one matches the sliders."""
        while True:
            with self._lock:
                values, self._has_new_values = self._slider_values(), False
            try:
                # A progress bar from this thread would appear under whichever cell ran last.
                with progress.hidden():
                    self._render(values)
            except Exception as error:
                self._record_failure(values, error)
            with self._lock:
                if self._compute_frame is None:
                    return
                self._is_drawing = self._has_new_values
                self._update_widgets()
                if not self._is_drawing:
                    self._update_static_outputs()
                    return

    def _render(self, values: SliderValues) -> None:
        if (compute_frame := self._compute_frame) is None:
            return
        frame = compute_frame(values)
        png = plots.draw_frame(frame.output_name, frame.array) or b""
        with self._lock:
            self._png, self._frame_caption, self._frame_values = png, frame.caption, describe(values)
            self._failure = None

    def _record_failure(self, values: SliderValues, error: BaseException) -> None:
        # The traceback would keep the frame's copies of the arrays alive.
        self._failure = describe(values), error.with_traceback(None)

    def _update_widgets(self) -> None:
        """Shows the latest frame, dimmed if another is being drawn or has failed."""
        self._picture.value = self._png
        self._picture.layout.display = None if self._png else "none"
        if self._is_drawing or self._failure:
            self._picture.add_class("rk-out-of-date")
        else:
            self._picture.remove_class("rk-out-of-date")
        self._caption.value = self._caption_html(is_out_of_date=self._is_drawing)

    def _caption_html(self, is_out_of_date: bool = False) -> str:
        if not self._png:
            text = "There is no picture."
        elif is_out_of_date:
            text = f"The picture is out of date: it is for {self._frame_values}."
        else:
            text = f"The picture is for {self._frame_values}."
        if is_out_of_date:
            return markup.summary("Drawing the next frame…", text)
        if not self._failure:
            return markup.summary(self._frame_caption, text)
        values, error = self._failure
        banner = markup.summary(f"{type(error).__name__} with {values}", text, is_right=False, mark="✗")
        return banner + markup.page(markup.listing(str(error)))

    def _static_html(self) -> str:
        picture = markup.image(self._png, "a frame", width=None) if self._png else ""
        note = markup.page(markup.fill("saved_frame.html", controls=self._CONTROLS))
        return self._caption_html() + note + picture

    def _static_outputs(self) -> list[outputs.Output]:
        """Returns a caption and a picture. An empty output stands in for a missing picture, to be replaced later."""
        caption, *pictures = outputs.split(self._static_html())
        return [caption, pictures[0] if pictures else outputs.Output(outputs.EMPTY, {})]

    def _update_static_outputs(self) -> None:
        for handles in self._static_handles:
            for handle, output in zip(handles, self._static_outputs(), strict=True):
                handle.update(output.data, metadata=output.metadata, raw=True)


def make_player(sliders: Mapping[str, Slider], compute_frame: Callable[[SliderValues], Frame]) -> Player:
    player: Player = Player.__new__(Player)
    player._start(sliders, compute_frame)
    return player


def describe(values: SliderValues) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in values.items())
