"""Sliders over a live picture."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from rustkernel.errors import Error
from rustkernel.measure.play import Frame, Slider
from rustkernel.views import live, markup, plots


class Player(ipywidgets.VBox):  # type: ignore[misc]
    """One thread draws, and always for the sliders' latest values, so no frame waits behind a stale one."""

    def __init__(self, sliders: Mapping[str, Slider], make: Callable[[Mapping[str, Any]], Frame]) -> None:
        self._make: Callable[[Mapping[str, Any]], Frame] | None = make
        self._lock, self._is_stale, self._is_drawing = threading.Lock(), False, False
        # The first frame is made here, so that a bad argument is raised.
        first = self._render({name: slider.start for name, slider in sliders.items()})
        self._controls = {name: _control(name, slider) for name, slider in sliders.items()}
        self._picture = ipywidgets.Image(
            value=first[0], layout={"max_width": f"{markup.WIDTH}px", "align_self": "flex-start"}
        )
        self._caption = ipywidgets.HTML(first[1])
        super().__init__([*self._controls.values(), self._picture, self._caption])
        for control in self._controls.values():
            control.observe(self._moved, "value")
        live.remember(self)

    def __repr__(self) -> str:
        return f"<sliders for {', '.join(f'{name} = {value}' for name, value in self._values().items())}>"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        values = markup.notes([repr(self)[1:-1].capitalize() + ". Run the cell to move them."])
        return live.mime(
            self, markup.page(values, markup.image(bytes(self._picture.value), "a frame")) + self._caption.value
        ) | {"text/plain": repr(self)}

    def close(self) -> None:
        self._make = None
        super().close()

    def _values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self._controls.items()}

    def _render(self, values: Mapping[str, Any]) -> tuple[bytes, str]:
        assert self._make
        frame = self._make(values)
        return plots.frame(frame.name, frame.array) or b"", markup.summary(frame.caption)

    def _moved(self, change: Any) -> None:
        with self._lock:
            self._is_stale = True
            if not self._is_drawing:
                self._is_drawing = True
                threading.Thread(target=self._draw, daemon=True).start()

    def _draw(self) -> None:
        try:
            while self._take_turn():
                try:
                    self._picture.value, self._caption.value = self._render(self._values())
                except Error as error:
                    self._caption.value = markup.summary(
                        type(error).__name__, "The picture is of earlier values.", False, mark="✗"
                    )
                    self._caption.value += markup.page(markup.listing(str(error)))
        except BaseException:
            self._is_drawing = False
            raise

    def _take_turn(self) -> bool:
        with self._lock:
            self._is_drawing, self._is_stale = self._is_stale and self._make is not None, False
            return self._is_drawing


def _control(name: str, slider: Slider) -> Any:
    common = {"value": slider.start, "description": name, "layout": {"width": f"{markup.WIDTH}px"}}
    if slider.choices:
        return ipywidgets.SelectionSlider(options=[(str(choice), choice) for choice in slider.choices], **common)
    least, most, step = slider.bounds
    if isinstance(step, int):
        return ipywidgets.IntSlider(min=least, max=most, step=step, **common)
    return ipywidgets.FloatSlider(min=least, max=most, step=step, readout_format=".4g", **common)
