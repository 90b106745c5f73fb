"""An output array as a picture."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rustkernel.launch import arrays
from rustkernel.views import figures

_MOST_POINTS, _MOST_PIXELS = 2000, 1024


def draw(name: str, array: Any) -> bytes | None:
    """A PNG of a NumPy or CuPy array: a line for 1-D, an image for 2-D. None if it has nothing to draw."""
    if array.dtype.type.__module__ == "ml_dtypes":
        array = arrays.to_host(array).astype(np.float32)
    if array.dtype.kind not in "biufc" or not array.size:
        return None
    if array.dtype.kind == "c":
        name, array = f"|{name}|", abs(array)
    array = array.squeeze()
    # A tall array of pairs or quadruples is a list of small vectors.
    is_line = array.ndim < 2 or (array.ndim == 2 and array.shape[1] <= 4 and len(array) > 16)
    figure, (axes,) = figures.new(2.2 if is_line else 3.8)
    with np.errstate(all="ignore"):
        note = _line(axes, array) if is_line else _image(figure, axes, array)
    figures.label(axes, name + note)
    return figures.png(figure)


def _line(axes: Axes, array: Any) -> str:
    series = array.reshape(len(array) if array.ndim else 1, -1)
    step = math.ceil(len(series) / _MOST_POINTS)
    if step == 1:
        axes.plot(_numbers(series), linewidth=1, marker="." if len(series) <= 64 else None)
    else:
        # Each point stands for a run of elements, by its least and its greatest, so no spike is lost.
        whole = len(series) // step * step
        runs = [series[:whole].reshape(-1, step * series.shape[1]), series[whole:].reshape(1, -1)]
        low, high = (
            np.concatenate([_numbers(getattr(run, end)(1)) for run in runs if run.size]) for end in ("min", "max")
        )
        axes.fill_between(np.arange(len(low)) * step, low, high, color=figures.ORANGE, linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _gaps(array)


def _image(figure: Figure, axes: Axes, array: Any) -> str:
    is_colour = array.ndim == 3 and array.shape[2] in (3, 4)
    note = "" if is_colour or array.ndim == 2 else f"[{'0, ' * (array.ndim - 2)}:, :]"
    array = array if is_colour else array[(0,) * (array.ndim - 2)]
    rows, columns = array.shape[:2]
    pixels = _numbers(array[:: math.ceil(rows / _MOST_PIXELS), :: math.ceil(columns / _MOST_PIXELS)])
    if is_colour:
        pixels = np.nan_to_num(pixels / (255 if (pixels > 2).any() or array.dtype == np.uint8 else 1)).clip(0, 1)
    aspect: Any = "equal" if 0.2 < rows / columns < 5 else "auto"
    image = axes.imshow(pixels, cmap="gray", aspect=aspect, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
    if not is_colour:
        figure.colorbar(image, shrink=0.85)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    return note + _gaps(array)


def _numbers(array: Any) -> Any:
    """Doubles on the host, with a gap for whatever matplotlib cannot scale."""
    values = (array if isinstance(array, np.ndarray) else array.get()).astype(np.float64)
    return np.where(np.abs(values) < 1e300, values, np.nan)


def _gaps(array: Any) -> str:
    count = array.size - int(np.isfinite(array).sum()) if array.dtype.kind == "f" else 0
    return f"  ({count:,} NaN or infinite, not drawn)" if count else ""
