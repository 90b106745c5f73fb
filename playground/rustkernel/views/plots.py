"""An output array as a picture. A large one is cut down where it lies, and only that comes to the host."""

import io
import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image

from rustkernel.launch import arrays
from rustkernel.measure.check import Map
from rustkernel.views import figures

_MOST_POINTS, _MOST_PIXELS = 2000, 1024
_SMALL, _PIECE = 1 << 21, 1 << 23
_STATES = {"right": "#8a94a633", "wrong": figures.RED, "never written": "#e0a526"}


def draw(name: str, array: Any) -> bytes | None:
    """A PNG of a NumPy or CuPy array: a line for 1-D, an image for 2-D. None if it has nothing to draw."""
    if not _is_drawable(array):
        return None
    name, array = f"|{name}|" if array.dtype.kind == "c" else name, _near(array)
    figure, (axes,) = figures.new(2.2 if _is_line(array) else 3.8)
    with np.errstate(all="ignore"), arrays.device(array):
        note = _line(axes, array) if _is_line(array) else _image(figure, axes, array)
    figures.label(axes, name + note)
    return figures.png(figure)


def frame(name: str, array: Any) -> bytes | None:
    """As `draw`, but an image is only its pixels, which is many times quicker."""
    if not _is_drawable(array) or _is_line(array := _near(array)):
        return draw(name, array)
    with np.errstate(all="ignore"), arrays.device(array):
        pixels = _pixels(array, np.float32)
        if pixels.ndim == 2:
            low, high = np.fmin.reduce(pixels, None), np.fmax.reduce(pixels, None)
            pixels = (pixels - low) * (1 / (high - low or 1))
        picture = Image.fromarray((np.fmax(pixels, 0) * 255).astype(np.uint8))
    if pixels.ndim == 2:
        picture.putpalette(matplotlib.colormaps[figures.HEAT](np.arange(256), bytes=True)[:, :3].tobytes())
    if (times := 512 // max(picture.size)) > 1:
        picture = picture.resize((picture.width * times, picture.height * times), Image.Resampling.NEAREST)
    picture.save(encoded := io.BytesIO(), "png", compress_level=1)
    return encoded.getvalue()


def errors(name: str, found: Map) -> bytes:
    rows, columns = found.shape
    figure, (axes,) = figures.new(1.2 if rows == 1 else 3.4)
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    colours = ListedColormap(list(_STATES.values()))
    axes.imshow(
        found.cells, colours, vmin=0, vmax=2, aspect=_aspect(rows, columns), extent=extent, interpolation="nearest"
    )
    _count_in_whole_numbers(axes)
    axes.yaxis.set_visible(rows > 1)
    figures.label(axes, name)
    figures.legend(figure, [Patch(color=colour, label=state) for state, colour in _STATES.items()])
    return figures.png(figure)


def _is_drawable(array: Any) -> bool:
    return bool(array.size) and (array.dtype.kind in "biufc" or arrays.is_narrow(array))


def _near(array: Any) -> Any:
    """CuPy compiles each operation when it first meets it, which only a large array repays."""
    return (arrays.to_host(array) if array.size <= _SMALL else array).squeeze()


def _is_line(array: Any) -> bool:
    # A tall array of pairs or quadruples is a list of small vectors.
    return bool(array.ndim < 2 or (array.ndim == 2 and array.shape[1] <= 4 and len(array) > 16))


def _line(axes: Axes, array: Any) -> str:
    series = array.reshape(len(array) if array.ndim else 1, -1)
    step = math.ceil(len(series) / _MOST_POINTS)
    if step == 1:
        axes.plot(values := _finite(series), linewidth=1, marker="." if len(series) <= 64 else None)
    else:
        # Each point stands for a run of elements, by its least and its greatest, so no spike is lost.
        whole, piece, ends = len(series) // step * step, max(_PIECE // step, 1) * step, []
        for start, stop in [*((at, min(at + piece, whole)) for at in range(0, whole, piece)), (whole, len(series))]:
            if stop > start:
                runs = _real(series[start:stop], arrays.library(array)).reshape(max((stop - start) // step, 1), -1)
                ends.append([_finite(runs.min(1)), _finite(runs.max(1))])
        low, high = values = np.concatenate(ends, 1)
        axes.fill_between(np.arange(len(low)) * step, low, high, color=figures.ORANGE, linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return _gaps(values, is_whole=step == 1)


def _image(figure: Figure, axes: Axes, array: Any) -> str:
    pixels = _pixels(array, np.float64)
    rows, columns = array.shape[:2] if pixels.ndim == 3 else array.shape[-2:]
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = axes.imshow(pixels, cmap=figures.HEAT, aspect=_aspect(rows, columns), extent=extent)
    if pixels.ndim == 2:
        figure.colorbar(image, shrink=0.85)
    _count_in_whole_numbers(axes)
    part = f"[{'0, ' * (array.ndim - 2)}:, :]" if array.ndim > pixels.ndim else ""
    return part + _gaps(pixels, is_whole=pixels.size == array.size)


def _pixels(array: Any, dtype: Any) -> Any:
    """Rows and columns, and for a colour image its channels from 0 to 1."""
    is_colour = array.ndim == 3 and array.shape[2] in (3, 4)
    array = array if is_colour else array[(0,) * (array.ndim - 2)]
    pixels = _finite(array[tuple(slice(None, None, math.ceil(side / _MOST_PIXELS)) for side in array.shape[:2])], dtype)
    if is_colour:
        return np.nan_to_num(pixels / (255 if (pixels > 2).any() or array.dtype == np.uint8 else 1)).clip(0, 1)
    return pixels


def _real(array: Any, library: Any) -> Any:
    values = arrays.numbers(array, library)
    return abs(values) if values.dtype.kind == "c" else values


def _finite(array: Any, dtype: Any = np.float64) -> Any:
    """Floats on the host, with a gap for whatever matplotlib cannot scale."""
    values = _real(array, np).astype(dtype)
    if array.dtype.kind not in "biu":
        values[np.abs(values) > np.finfo(dtype).max / 1e8] = np.nan
    return values


def _gaps(drawn: Any, is_whole: bool) -> str:
    count = int(np.isnan(drawn).sum())
    return f"  ({f'{count:,}' if is_whole else 'some'} NaN or infinite, not drawn)" if count else ""


def _aspect(rows: int, columns: int) -> Any:
    return "equal" if 0.2 < rows / columns < 5 else "auto"


def _count_in_whole_numbers(axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
