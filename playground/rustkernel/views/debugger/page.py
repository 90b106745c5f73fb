"""Draws one step: the source, the variables and the heat maps."""

import re
from html import escape

import numpy as np

from rustkernel.measure.debugging import summary, values
from rustkernel.measure.debugging.cursor import Cursor
from rustkernel.measure.debugging.recording import Recording, Write, cursor_of
from rustkernel.measure.debugging.summary import Row
from rustkernel.measure.debugging.timeline import Timeline
from rustkernel.model.artifact import shows_name
from rustkernel.views import markup
from rustkernel.views.debugger import heat_maps, pictures
from rustkernel.views.debugger.heat_maps import HeatMap

_SOURCE_LINES, _MARGIN_LINES = 15, 2
_THREAD_HINT = (
    "Click a line to run to it, a variable to draw it, a thread to follow it, or an element to see who wrote it."
)
_TILE_HINT = "Click a line to run to it, a tile to enlarge it, or an element of an output to see who wrote it."


def html(shown: Recording | Write) -> str:
    """Draws the step at which the stepper opens."""
    return Page(cursor_of(shown)).static_html()


def banner(timeline: Timeline) -> str:
    text = "\n".join([summary.fault(timeline), *timeline.notes]).strip()
    return markup.summary(
        summary.headline(timeline), text, False if timeline.fault else None, mark="✗" * bool(timeline.fault)
    )


class Page:
    """One step, as a cursor now has it."""

    def __init__(self, cursor: Cursor, choice: str = "", first_line: int = 0) -> None:
        """`choice` is the variable to draw, such as `p.x`. The listing starts at `first_line` if it can."""
        self._cursor, self.first_line = cursor, first_line
        earlier = {(row.number, row.text) for row in summary.rows(cursor.previous())}
        self._rows = summary.rows(cursor)
        self._changed = {row.number for row in self._rows if earlier and (row.number, row.text) not in earlier}
        self.choices = {row.name + part: (row, part) for row in self._rows for part in self._parts(row)}
        """The variables and their parts that can be drawn."""
        self.choice = choice if choice in self.choices else self._default_choice()
        maps = [*self._variable_maps(), *pictures.arrays(cursor)]
        self.heat_maps = sorted(maps, key=lambda heat_map: heat_map.is_thumbnail)
        self._columns = f'<div class="rk-columns">{self._source()}{self._variables()}</div>'

    def live_html(self) -> str:
        figures = "".join(heat_maps.figure(heat_map, number) for number, heat_map in enumerate(self.heat_maps))
        body = f'{self._status()}{self._columns}<div class="rk-figures">{figures}</div>'
        hint = markup.notes([_TILE_HINT if self._cursor.timeline.is_tile else _THREAD_HINT])
        return markup.page(
            f'<div class="rk-clickable" onclick="{markup.script("debugger_click.js")}">{body}</div>', hint
        )

    def static_html(self) -> str:
        """A saved view cannot nest pictures, so those become one picture at the end."""
        tables = "".join(heat_maps.figure(heat_map, 0) for heat_map in self.heat_maps if heat_map.texts)
        others = [heat_map for heat_map in self.heat_maps if not heat_map.texts]
        titles = "; ".join(heat_map.title.replace("`", "") for heat_map in others)
        return banner(self._cursor.timeline) + markup.page(
            f'{self._status()}{self._columns}<div class="rk-figures">{tables}</div>',
            markup.read("saved_step.html"),
            markup.image(heat_maps.sheet(others), titles) if others else "",
        )

    def _parts(self, row: Row) -> list[str]:
        if self._cursor.timeline.is_tile:
            return [""] if isinstance(row.value, np.ndarray) else []
        # A slice of an argument is the same in every thread.
        is_argument = row.name in self._cursor.timeline.arrays and not row.target
        return [] if is_argument else [label for label, _ in values.leaves(row.value)][: summary.MOST_ELEMENTS]

    def _default_choice(self) -> str:
        """Prefers a value to a reference, then one that has just changed, one that the statement uses, the newest."""
        words = set(re.findall(r"\w+", "\n".join(self._statement_lines())))
        ranks = {
            name: (not row.target, row.number in self._changed, row.name in words, self._rows.index(row))
            for name, (row, _) in self.choices.items()
        }
        return max(ranks, key=ranks.__getitem__, default="")

    def _variable_maps(self) -> list[HeatMap]:
        if not self.choice:
            return []
        row, part = self.choices[self.choice]
        if not self._cursor.timeline.is_tile:
            return [pictures.across_threads(self._cursor, row, part)]
        others = (other for other, _ in self.choices.values() if other is not row)
        return [pictures.tile(row, False), *(pictures.tile(other, True) for other in others)]

    def _status(self) -> str:
        message = f"<strong>{markup.prose(self._cursor.message)}</strong> " if self._cursor.message else ""
        return f'<div class="rk-status" role="status">{message}{markup.prose(summary.location(self._cursor))}</div>'

    def _statement_lines(self) -> list[str]:
        timeline, position = self._cursor.timeline, self._cursor.shown_position
        if position is None:
            return []
        statement = timeline.statement(position)
        return timeline.artifact.request.cells[statement.cell].text.split("\n")[
            statement.line - 1 : statement.last_line
        ]

    def _source(self) -> str:
        timeline, position = self._cursor.timeline, self._cursor.shown_position
        if position is None:
            return ""
        statement, cells = timeline.statement(position), timeline.artifact.request.cells
        lines = cells[statement.cell].text.rstrip().split("\n")
        # The listing stays still for as long as the current line is well inside it.
        if not self.first_line or not _MARGIN_LINES <= statement.line - self.first_line < _SOURCE_LINES - _MARGIN_LINES:
            self.first_line = max(min(statement.line - _SOURCE_LINES // 2, len(lines) - _SOURCE_LINES + 1), 1)
        shown = [line.expandtabs(4) for line in lines[self.first_line - 1 :][:_SOURCE_LINES]]
        indent = min((len(line) - len(line.lstrip()) for line in shown if line.strip()), default=0)
        is_fault = any(self._cursor.position == cause.position for cause in timeline.causes)
        name = cells[statement.cell].name
        rows = [f'<div class="rk-label">{escape(name)}</div>' if shows_name(cells, statement.cell) else ""]
        for number, line in enumerate(shown, self.first_line):
            state = "" if not statement.covers(statement.cell, number) else "rk-at-fault" if is_fault else "rk-current"
            rows.append(
                markup.fill(
                    "debugger_line.html",
                    state=state,
                    action=f"line {statement.cell} {number}",
                    number=f"{'▶' if number == statement.line else ' '}{number:>3} ",
                    indent=escape(line[indent : len(line) - len(line.lstrip())]),
                    code=escape(line.strip()),
                )
            )
        return f'<div class="rk-listing">{"".join(rows)}</div>'

    def _variables(self) -> str:
        chosen, rows = self.choices[self.choice][0] if self.choice else None, []
        for row in self._rows:
            first_choice = next((name for name, (owner, _) in self.choices.items() if owner is row), "")
            value = markup.code(row.text)
            rows.append(
                markup.fill(
                    "debugger_variable.html",
                    state="rk-chosen" if row is chosen else "",
                    action=escape(f"show {first_choice}"),
                    name=escape(row.name),
                    type=escape(row.type),
                    value=f'<span class="rk-changed">{value}</span>' if row.number in self._changed else value,
                    target=f' <span class="rk-label">at {escape(row.target)}</span>' if row.target else "",
                )
            )
        body = "".join(rows) or markup.notes(["No variable is in scope."])
        return f'<div class="rk-variables">{body}</div>'
