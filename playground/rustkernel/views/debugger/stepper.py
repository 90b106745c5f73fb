"""The stepper's controls. The step that it shows is also published as static outputs, which a notebook saves."""

import functools
import re
from collections.abc import Callable
from typing import Any

import ipywidgets
import numpy as np
from IPython.display import display

from rustkernel import progress
from rustkernel.errors import ArgumentError, Error
from rustkernel.measure.debugging import summary, values
from rustkernel.measure.debugging.cursor import Cursor
from rustkernel.measure.debugging.recording import Recording, Write, cursor_of
from rustkernel.measure.debugging.timeline import Timeline
from rustkernel.model.artifact import shows_name
from rustkernel.views import live, outputs
from rustkernel.views.debugger import page
from rustkernel.views.debugger.page import Page

_ELEMENT = re.compile(r"\s*(\w+)\s*((?:\[\s*-?\d+(?:\s*,\s*-?\d+)*\s*\])+)\s*")
_BUTTONS: dict[str, tuple[str, Callable[[Cursor], None]]] = {
    "Start": ("Go to this thread's first step", Cursor.to_start),
    "Back over": ("Go back one statement, without entering helpers", lambda cursor: cursor.step(-1, 0)),
    "Back": ("Go back one statement", lambda cursor: cursor.step(-1)),
    "Step": ("Run one statement, and go into any helper that it calls", lambda cursor: cursor.step(1)),
    "Over": ("Run one statement, and any helper that it calls", lambda cursor: cursor.step(1, 0)),
    "Out": ("Run until this helper has returned", lambda cursor: cursor.step(1, -1)),
    "Barrier": ("Run to the next barrier", Cursor.to_barrier),
    "Breakpoint": ("Run to the next debug::breakpoint()", Cursor.to_breakpoint),
    "Fault": ("Go to the fault. For a race, press again for the other access", Cursor.to_fault),
    "End": ("Go to the end of the recording", Cursor.to_end),
}


def show(shown: Recording | Write) -> None:
    cursor = cursor_of(shown, is_live=True)
    Stepper(cursor).display(summary.describe(cursor))


class Stepper:
    """Each control moves the cursor, and the whole step is then drawn again."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._choice, self._is_updating = cursor, "", False
        self._page = Page(cursor)
        self._listed: Timeline | None = None
        """The timeline whose lines the menu has."""
        self._handles: list[Any] = []
        timeline = cursor.timeline
        self.buttons = {name: self._button(name) for name in _BUTTONS}
        self.slider = ipywidgets.IntSlider(description="step", continuous_update=False, **_field("1 1 200px"))
        self.thread = ipywidgets.BoundedIntText(
            max=timeline.thread_count - 1, description="thread", **_field("0 0 130px")
        )
        self.line = ipywidgets.Dropdown(description="run to", **_field("2 1 160px"))
        self.variable = ipywidgets.Dropdown(description="draw", **_field("1 1 130px"))
        self.element = ipywidgets.Text(description="who wrote", continuous_update=False, **_field("1 1 170px"))
        self.element.placeholder = next((f"{buffer.parameter.name}[0]" for buffer in timeline.launch.written), "")
        self.clicks = ipywidgets.Text(layout={"display": "none"}).add_class("rk-clicks")
        """Receives what debugger_click.js writes. Stock widgets have no other way to hear of a click on HTML."""
        self._banner, self.body = ipywidgets.HTML(), ipywidgets.HTML()
        self._update()
        for control, move in (
            (self.slider, cursor.to_step),
            (self.thread, cursor.to_thread),
            (self.line, lambda line: cursor.to_line(*line) if line else None),
            (self.variable, self._choose),
            (self.element, self._find_writer),
            (self.clicks, self._click),
        ):
            control.observe(lambda change, move=move: self._act(functools.partial(move, change.new)), "value")
        rows = [
            self.buttons.values(),
            [self.slider, *[self.thread] * (not timeline.is_tile)],
            [self.line, self.variable, self.element],
        ]
        boxes = [ipywidgets.HBox(list(row), layout={"flex_flow": "row wrap"}) for row in rows]
        self._container = live.container(
            ipywidgets.VBox([self._banner, *boxes, self.body, self.clicks]).add_class("rk-stepper")
        )
        self._container.layout.max_width = "880px"

    def display(self, text: str) -> None:
        display(live.bundle(self._container, text), raw=True)
        for output in self._static_outputs():
            self._handles.append(display(output.data, metadata=output.metadata, raw=True, display_id=True))

    def _button(self, name: str) -> Any:
        tooltip, move = _BUTTONS[name]
        button = ipywidgets.Button(description=name, tooltip=tooltip, layout={"width": "auto"})
        button.style.font_weight = "bold" if name in ("Back", "Step") else None
        button.on_click(lambda _: self._act(lambda: move(self._cursor)))
        return button

    def _lines(self) -> list[tuple[str, tuple[int, ...]]]:
        """Lists the lines that the block runs."""
        timeline = self._cursor.timeline
        cells, statements = timeline.artifact.request.cells, timeline.table.statements
        reached = {
            (statements[number].cell, statements[number].line) for number in {step.statement for step in timeline.steps}
        }
        options: list[tuple[str, tuple[int, ...]]] = [("a line…", ())]
        for cell, line in sorted(reached):
            text = cells[cell].text.split("\n")[line - 1].strip()[:60]
            options.append((f"{cells[cell].name + ':' if shows_name(cells, cell) else ''}{line}  {text}", (cell, line)))
        return options

    def _act(self, move: Callable[[], object]) -> None:
        if self._is_updating:
            return
        self._cursor.message = ""
        try:
            # A progress bar from here would appear under whichever cell ran last.
            with progress.hidden():
                move()
        except Error as error:
            self._cursor.message = str(error)
        self._page = Page(self._cursor, self._choice, self._page.first_line)
        self._update()
        for handle, output in zip(self._handles, self._static_outputs(), strict=False):
            if handle:
                handle.update(output.data, metadata=output.metadata, raw=True)

    def _update(self) -> None:
        cursor, self._is_updating = self._cursor, True
        timeline, positions = cursor.timeline, cursor.positions
        self._banner.value, self.body.value = page.banner(timeline), self._page.live_html()
        self.slider.max = len(positions) - 1
        self.slider.value, self.thread.value = positions.index(cursor.position), cursor.thread
        if self.variable.options != tuple(self._page.choices):
            self.variable.options = tuple(self._page.choices)
        self.variable.value = self._page.choice or None
        if self._listed is not timeline:
            self._listed, self.line.options = timeline, self._lines()
        self.line.value, self.element.value = (), ""
        is_useful = {
            "Barrier": timeline.has_barrier,
            "Breakpoint": timeline.has_breakpoint,
            "Fault": timeline.fault is not None,
        }
        for name, button in self.buttons.items():
            button.layout.display = None if is_useful.get(name, True) else "none"
        self._is_updating = False

    def _static_outputs(self) -> list[outputs.Output]:
        """Returns the HTML and the picture. An empty output stands in for a missing picture, to be replaced later."""
        text, *pictures = outputs.split(self._page.static_html())
        return [text, pictures[0] if pictures else outputs.Output(outputs.EMPTY, {})]

    def _choose(self, choice: str | None) -> None:
        self._choice = choice or self._choice

    def _find_writer(self, text: str) -> None:
        arrays, match = self._cursor.timeline.arrays, _ELEMENT.fullmatch(text)
        if not match or match[1] not in arrays:
            raise ArgumentError(f"Name an element, such as `{next(iter(arrays), 'out')}[0]`, of {', '.join(arrays)}.")
        index = [int(number) for number in re.findall(r"-?\d+", match[2])]
        self._cursor.to_writer(match[1], arrays[match[1]].flat_index(index[0] if len(index) == 1 else tuple(index)))

    def _click(self, message: str) -> None:
        """A message is an action, its arguments, and a number that tells it from the message before."""
        action, *arguments, _ = message.split(" ")
        if action == "line":
            self._cursor.to_line(*map(int, arguments))
        elif action == "show":
            self._choose(arguments[0])
        elif int(arguments[0]) < len(self._page.heat_maps):
            heat_map = self._page.heat_maps[int(arguments[0])]
            fractions = zip(map(float, arguments[1:]), heat_map.ids.shape, strict=True)
            identity = int(heat_map.ids[tuple(min(max(int(share * side), 0), side - 1) for share, side in fractions)])
            if identity < 0:
                return
            if heat_map.subject:
                self._cursor.to_writer(heat_map.subject, identity)
            elif heat_map.tile:
                self._choose(heat_map.tile)
                tile = self._page.choices[heat_map.tile][0].value
                index = ", ".join(map(str, np.unravel_index(identity, tile.shape)))
                self._cursor.message = f"`{heat_map.tile}[{index}]` is {values.text(tile.flat[identity])}."
            else:
                self._cursor.to_thread(identity)


def _field(flex: str) -> dict[str, Any]:
    return {"layout": {"flex": flex, "width": "auto", "min_width": "0"}, "style": {"description_width": "initial"}}
