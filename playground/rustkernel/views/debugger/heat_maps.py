"""Draws a grid of values: as a table of numbers if they fit, and otherwise as a picture."""

import base64
import functools
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rustkernel.measure.debugging import values
from rustkernel.views import markup

MOST_NUMBERS = 256
_RAMP = np.array([(245, 247, 196), (127, 205, 187), (44, 127, 184), (37, 52, 148)])
_GREY, _NOT_FINITE, _MARK, _INK = (138, 148, 166, 56), (198, 40, 40, 255), (255, 106, 0, 255), (125, 133, 144, 255)
_CHARACTER_WIDTH, _CELL_PADDING = 6.7, 7
_LARGEST, _LARGEST_THUMBNAIL = (340, 230), (120, 64)


@dataclass(frozen=True, eq=False)
class HeatMap:
    """Each array here has a row for each row of the picture."""

    title: str
    """Text, with code between backticks."""
    cells: Any
    """Numbers, or Python objects such as the text of an enum."""
    is_grey: Any
    ids: Any
    """The thread or the flat index that each cell stands for. It is -1 past the end of a row that is not full."""
    row_labels: Sequence[Any]
    first_column: int = 0
    selected: int | None = None
    subject: str = ""
    """The array whose elements the cells are. It is empty for threads and tiles."""
    shows_grey_values: bool = False
    grey_meaning: str = ""
    tile: str = ""
    """The variable whose elements the cells are, if it is a tile."""
    is_thumbnail: bool = False

    @functools.cached_property
    def numbers(self) -> Any:
        """What decides each cell's colour. Values that are not numbers are ranked."""
        if self.cells.dtype != object or all(isinstance(cell, int | float) for cell in self.cells.flat):
            return self.cells.astype(float)
        return np.unique(self.cells.astype(str), return_inverse=True)[1].reshape(self.cells.shape).astype(float)

    @functools.cached_property
    def extremes(self) -> tuple[Any, Any] | None:
        """The flat positions of the least and the greatest finite value that is not grey."""
        candidates = np.flatnonzero(np.isfinite(self.numbers) & ~self.is_grey & (self.ids >= 0))
        numbers = self.numbers.flat[candidates]
        return (candidates[numbers.argmin()], candidates[numbers.argmax()]) if candidates.size else None

    @functools.cached_property
    def colours(self) -> Any:
        low, high = self.numbers.flat[list(self.extremes)] if self.extremes else (0, 0)
        # Halving first keeps the difference of two huge numbers finite.
        with np.errstate(all="ignore"):
            levels = np.nan_to_num((self.numbers / 2 - low / 2) / (high / 2 - low / 2 or math.inf)) * (len(_RAMP) - 1)
        channels = [np.interp(levels, range(len(_RAMP)), channel) for channel in _RAMP.T]
        colours = np.stack([*channels, np.full(levels.shape, 255)], -1).astype(np.uint8)
        colours[~np.isfinite(self.numbers)] = _NOT_FINITE
        colours[self.is_grey] = _GREY
        colours[self.ids < 0] = 0
        return colours

    @functools.cached_property
    def texts(self) -> list[list[str]] | None:
        """Each cell's text, or None if that would not fit."""
        if self.is_thumbnail or self.cells.size > MOST_NUMBERS:
            return None
        is_blank = self.is_grey & (not self.shows_grey_values)
        rows = zip(self.cells.tolist(), is_blank, strict=True)
        texts = [["·" if blank else values.short(cell) for cell, blank in zip(*row, strict=True)] for row in rows]
        widths = (max(map(len, column)) * _CHARACTER_WIDTH + _CELL_PADDING for column in zip(*texts, strict=True))
        return texts if sum(widths) <= markup.WIDTH + 20 else None

    def legend(self) -> str:
        """Says what the colours mean."""
        parts = []
        if self.extremes and not self.texts:
            low, high = (values.short(self.cells.flat[position]) for position in self.extremes)
            span = f"{low} to {high}" if self.is_thumbnail else f"from {low} (pale) to {high} (dark)"
            parts.append(low if low == high else span)
        if not self.texts and (others := np.unique(self.numbers[~np.isfinite(self.numbers) & ~self.is_grey])).size:
            parts.append(f"red is {' or '.join(map(values.short, others))}")
        if self.grey_meaning and (self.is_grey & (self.ids >= 0)).any():
            parts.append(f"grey {self.grey_meaning}")
        return ", ".join(parts)


def figure(heat_map: HeatMap, number: int) -> str:
    """Returns a heat map below its title. A click on it sends `number` and the cell."""
    if heat_map.texts:
        body = _table(heat_map, heat_map.texts)
    else:
        picture = _picture(heat_map)
        source = base64.b64encode(_png(picture)).decode()
        attributes = f'alt="{escape(heat_map.title)}" width="{picture.width}" src="data:image/png;base64,{source}"'
        body = f'<img class="rk-picture" {attributes}>'
    legend = f'<div class="rk-label">{escape(heat_map.legend())}</div>'
    title = f'<div class="rk-figure-title">{markup.prose(heat_map.title)}</div>'
    return f'<div class="rk-figure" data-map="{number}">{title}{body}{legend}</div>'


def sheet(heat_maps: Sequence[HeatMap]) -> bytes:
    """Returns one PNG of several heat maps with their titles, for a view that can hold no nested picture."""
    font, placed, x, y, bottom = ImageFont.load_default(12), [], 0, 0, 0
    for heat_map in heat_maps:
        # The built-in font has few characters beyond ASCII.
        picture, title = _picture(heat_map), heat_map.title.replace("`", "").replace("×", "x")
        width = max(picture.width, *(math.ceil(font.getlength(line)) for line in (title, heat_map.legend())))
        if x and x + width > markup.WIDTH:
            x, y = 0, bottom + 8
        placed.append((x, y, picture, title, heat_map.legend()))
        x, bottom = x + width + 20, max(bottom, y + picture.height + 36)
    image = Image.new("RGBA", (markup.WIDTH, bottom), (*_INK[:3], 0))
    draw = ImageDraw.Draw(image)
    for x, y, picture, title, legend in placed:
        image.paste(picture, (x, y + 18))
        draw.text((x, y), title, _INK, font)
        draw.text((x, y + 20 + picture.height), legend, _INK, font)
    return _png(image)


def _table(heat_map: HeatMap, texts: list[list[str]]) -> str:
    def cell(row: int, column: int) -> str:
        if (identity := heat_map.ids[row, column]) < 0:
            return "<td></td>"
        red, green, blue, alpha = heat_map.colours[row, column].tolist()
        style = f"padding:1px 3px;background:#{red:02x}{green:02x}{blue:02x}{alpha:02x}"
        if not heat_map.is_grey[row, column]:
            luminance = 0.2126 * (red / 255) ** 2.2 + 0.7152 * (green / 255) ** 2.2 + 0.0722 * (blue / 255) ** 2.2
            style += ";color:#000" if luminance > 0.179 else ";color:#fff"
        text = escape(texts[row][column])
        if identity == heat_map.selected:
            style, text = f"{style};outline:2px solid #ff6a00;outline-offset:-2px", f"<strong>{text}</strong>"
        return f'<td style="{style}">{text}</td>'

    def label(text: object, width: int = 0) -> str:
        return (
            f'<td class="rk-axis" style="padding:1px 3px;font-size:10px;opacity:0.75;min-width:{width}ch">{text}</td>'
        )

    # Columns of one width make a pattern easier to see.
    columns, width = range(len(texts[0])), min(max(len(text) for row in texts for text in [*row, "00"]), 4)
    rows = [label("") + "".join(label(heat_map.first_column + column, width) for column in columns)]
    for row, name in enumerate(heat_map.row_labels):
        rows.append(label(name) + "".join(cell(row, column) for column in columns))
    body = "".join(f'<tr class="rk-plain">{row}</tr>' for row in rows)
    return f'<table class="rk-grid">{body}</table>'


def _picture(heat_map: HeatMap) -> Image.Image:
    (rows, columns), largest = heat_map.cells.shape, _LARGEST_THUMBNAIL if heat_map.is_thumbnail else _LARGEST
    side = min(largest[0] / columns, largest[1] / rows, 16)
    side = math.floor(side) or side
    size = max(round(columns * side), 10), max(round(rows * side), 10)
    image = Image.fromarray(heat_map.colours).resize(size, Image.Resampling.NEAREST)
    draw, width, height = ImageDraw.Draw(image), size[0] / columns, size[1] / rows
    if side >= 7:
        for x in range(1, columns):
            draw.line((x * width, 0, x * width, size[1]), (0, 0, 0, 0))
        for y in range(1, rows):
            draw.line((0, y * height, size[0], y * height), (0, 0, 0, 0))
    for row, column in np.argwhere(heat_map.ids == heat_map.selected):
        corners = column * width - 1, row * height - 1, (column + 1) * width + 1, (row + 1) * height + 1
        draw.rectangle(corners, outline=_MARK, width=2)
    return image


def _png(image: Image.Image) -> bytes:
    image.save(encoded := io.BytesIO(), "png", compress_level=3)
    return encoded.getvalue()
