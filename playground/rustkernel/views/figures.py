"""Figures that read on a light page and a dark one. They use no pyplot, so the user's own are left alone."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, RED = "#7d8590", "#d9453d"
COLOURS = ORANGE, BLUE, GREEN, PURPLE = "#ce6a2b", "#3b82c4", "#2e9e5b", "#9061c2"


def new(height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    """`height` is in hundreds of CSS pixels."""
    figure = Figure(figsize=(6.4, height), layout="constrained")
    figure.subplots(rows, columns)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_prop_cycle(color=COLOURS)
    return figure, figure.axes


def label(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    axes.set_title(title, loc="left", color=INK, fontsize=9, parse_math=False)
    axes.set_xlabel(x, color=INK, fontsize=8, parse_math=False)
    axes.set_ylabel(y, color=INK, fontsize=8, parse_math=False)


def png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.tick_params(which="both", colors=INK, labelsize=8)
        axes.spines[:].set_color(INK)
        for axis in (axes.xaxis, axes.yaxis):
            axis.get_offset_text().set(color=INK, fontsize=8)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, transparent=True, metadata={"Software": None})
    return picture.getvalue()
