"""Draws an output array. A large GPU array is downsampled on the GPU, and only the sample is copied to the host."""

import io
import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image

from rustkernel.launch import arrays
from rustkernel.views import figures

_MAX_LINE_POINTS, _MAX_IMAGE_SIDE = 2000, 1024
_MAX_COPIED_ELEMENTS, _CHUNK_ROWS = 1 << 21, 1 << 23
_FRAME_SIDE = 512
"""A small frame is enlarged by a whole factor, to at most this many pixels along its longer side."""
_USUAL_COLOUR_RANGES = (0, 1), (0, 255)


def draw(name: str, array: Any) -> bytes | None:
    """Returns a PNG of a NumPy or CuPy array: a number for one element, a line for 1-D, or an image for 2-D.

    Returns None if the array is empty or not numeric.
    """
    if not _is_drawable(array):
        return None
    if array.size == 1:
        return _draw_number(name, array)
    title = f"|{name}|" if array.dtype.kind == "c" else name
    array = _to_host_if_small(array).squeeze()
    is_line = _is_line(array)
    figure, (axes,) = figures.new(2.2 if is_line else 3.8)
    with np.errstate(all="ignore"), arrays.device(array):
        title_suffix = _draw_line(figure, axes, array) if is_line else _draw_image(figure, axes, array)
    figures.label(axes, title + title_suffix)
    return figures.png(figure)


def draw_frame(name: str, array: Any, limits: tuple[float, float] | None = None) -> bytes | None:
    """Works like `draw`, but gives an image no axes or colour bar, which is many times quicker.

    `limits` are the values at the two ends of a heat map's colours. By default they are the array's own extremes.
    """
    if not _is_drawable(array):
        return None
    array = _to_host_if_small(array).squeeze()
    if _is_line(array):
        return draw(name, array)
    with np.errstate(all="ignore"), arrays.device(array):
        pixels = _sample_pixels(array, np.float32)
        if pixels.ndim == 2:
            low, high = limits or (np.fmin.reduce(pixels, None), np.fmax.reduce(pixels, None))
            pixels = (pixels - low) * (1 / (high - low or 1))
        else:
            pixels = _normalise_colours(pixels, array.dtype)
        picture = Image.fromarray((np.fmax(pixels, 0) * 255).astype(np.uint8))
    if pixels.ndim == 2:
        picture.putpalette(matplotlib.colormaps[figures.HEAT](np.arange(256), bytes=True)[:, :3].tobytes())
    if (zoom := _FRAME_SIDE // max(picture.size)) > 1:
        picture = picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)
    encoded = io.BytesIO()
    picture.save(encoded, "png", compress_level=1)
    return encoded.getvalue()


def heat_map_extremes(array: Any) -> tuple[float, float] | None:
    """Returns the least and the greatest value that `draw_frame` would colour, or None if it draws no heat map."""
    if not _is_drawable(array) or _is_line(array := _to_host_if_small(array).squeeze()):
        return None
    with np.errstate(all="ignore"), arrays.device(array):
        pixels = _sample_pixels(array, np.float32)
    low, high = float(np.fmin.reduce(pixels, None)), float(np.fmax.reduce(pixels, None))
    return (low, high) if pixels.ndim == 2 and low <= high else None


def _is_drawable(array: Any) -> bool:
    return bool(array.size) and (array.dtype.kind in "biufc" or arrays.is_narrow(array))


def _to_host_if_small(array: Any) -> Any:
    # CuPy compiles each operation on first use, which is worth the wait only for a large array.
    return arrays.to_host(array) if array.size <= _MAX_COPIED_ELEMENTS else array


def _is_line(array: Any) -> bool:
    # A tall array with up to four columns is a list of small vectors, and each column is drawn as a line.
    return bool(array.ndim < 2 or (array.ndim == 2 and array.shape[1] <= 4 and len(array) > 16))


def _draw_number(name: str, array: Any) -> bytes:
    figure, (axes,) = figures.new(0.8)
    axes.set_axis_off()
    axes.text(0, 0.4, arrays.as_text(arrays.to_host(array)), color=figures.ORANGE, fontsize=20, va="center")
    figures.label(axes, name)
    return figures.png(figure)


def _draw_line(figure: Figure, axes: Axes, array: Any) -> str:
    """Plots the values against their index, and returns text to add to the title."""
    series = array.reshape(len(array) if array.ndim else 1, -1)
    bucket_size = math.ceil(len(series) / _MAX_LINE_POINTS)
    if bucket_size == 1:
        values = _plottable(series)
        # A value between two gaps has no line to either side, so it needs a marker.
        axes.plot(values, linewidth=1, marker="." if len(series) <= 64 or np.isnan(values).any() else None)
        if (columns := series.shape[1]) > 1:
            keys = [Patch(color=figures.COLOURS[column], label=f"[:, {column}]") for column in range(columns)]
            figures.legend(figure, keys)
    else:
        values = _envelope(series, bucket_size)
        low, high = values
        axes.fill_between(np.arange(len(low)) * bucket_size, low, high, color=figures.ORANGE, linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(figures.format_index)
    return _describe_gaps(values, is_every_element=bucket_size == 1)


def _envelope(series: Any, bucket_size: int) -> Any:
    """Returns the minimum and the maximum of each bucket of rows. Unlike sampling, that loses no spike."""
    full_buckets_end = len(series) // bucket_size * bucket_size
    chunk_size = max(_CHUNK_ROWS // bucket_size, 1) * bucket_size
    chunks = [(start, min(start + chunk_size, full_buckets_end)) for start in range(0, full_buckets_end, chunk_size)]
    if full_buckets_end < len(series):
        chunks.append((full_buckets_end, len(series)))
    extremes = []
    for start, stop in chunks:
        bucket_count = max((stop - start) // bucket_size, 1)
        buckets = _real_values(series[start:stop], arrays.library(series)).reshape(bucket_count, -1)
        extremes.append([_plottable(buckets.min(1)), _plottable(buckets.max(1))])
    return np.concatenate(extremes, 1)


def _draw_image(figure: Figure, axes: Axes, array: Any) -> str:
    """Draws a colour image, or a heat map of the array's first plane, and returns text to add to the title."""
    pixels = _sample_pixels(array, np.float64)
    is_colour = pixels.ndim == 3
    rows, columns = array.shape[:2] if is_colour else array.shape[-2:]
    note = _describe_gaps(pixels, is_every_element=pixels.size == array.size)
    if is_colour:
        black, white = _colour_range(pixels, array.dtype)
        if (black, white) not in _USUAL_COLOUR_RANGES:
            note += f"  (as colours, from {black:.3g} to {white:.3g})"
        pixels = _normalise_colours(pixels, array.dtype)
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = axes.imshow(pixels, cmap=figures.HEAT, aspect=figures.image_aspect(rows, columns), extent=extent)
    if not is_colour:
        figure.colorbar(image, shrink=0.85)
    figures.use_index_ticks(axes)
    plane = f"[{'0, ' * (array.ndim - 2)}:, :]" if array.ndim > pixels.ndim else ""
    return plane + note


def _sample_pixels(array: Any, dtype: Any) -> Any:
    """Returns a host array of rows and columns, with a third axis of channels if the array is RGB or RGBA."""
    is_colour = array.ndim == 3 and array.shape[2] in (3, 4)
    image = array if is_colour else array[(0,) * (array.ndim - 2)]
    strides = tuple(slice(None, None, math.ceil(extent / _MAX_IMAGE_SIDE)) for extent in image.shape[:2])
    return _plottable(image[strides], dtype)


def _colour_range(pixels: Any, dtype: Any) -> tuple[float, float]:
    """Guesses the values of a channel that is off and of one at full brightness, such that no value is clipped."""
    low, high = float(np.fmin.reduce(pixels, None, initial=0)), float(np.fmax.reduce(pixels, None, initial=1))
    return (0, 255) if dtype == np.uint8 or (low == 0 and 16 < high <= 255) else (low, high)


def _normalise_colours(pixels: Any, dtype: Any) -> Any:
    """Scales a colour image's channels to lie between 0 and 1."""
    black, white = _colour_range(pixels, dtype)
    return np.nan_to_num((pixels - black) / (white - black))


def _real_values(array: Any, library: Any) -> Any:
    """Converts an array to NumPy or CuPy, replacing complex numbers with their magnitudes."""
    values = arrays.numbers(array, library)
    return abs(values) if values.dtype.kind == "c" else values


def _plottable(array: Any, dtype: Any = np.float64) -> Any:
    """Returns floats on the host, with NaN in place of any value that is too large for matplotlib to scale."""
    values = _real_values(array, np).astype(dtype)
    if array.dtype.kind not in "biu":
        values[np.abs(values) > np.finfo(dtype).max / 1e8] = np.nan
    return values


def _describe_gaps(drawn: Any, is_every_element: bool) -> str:
    """Reports the values that cannot be drawn. Their number is known only if the array was not downsampled."""
    count = int(np.isnan(drawn).sum())
    if not count:
        return ""
    amount = f"{count:,}" if is_every_element else "some"
    return f"  ({amount} NaN or infinite, not drawn)"
