"""A kernel as a function of some sliders."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rustkernel import devices
from rustkernel.errors import ArgumentError
from rustkernel.kernel import Kernel
from rustkernel.measure import space, units

if TYPE_CHECKING:
    from rustkernel.views.player import Player

# Frames are made in a thread, which no interrupt reaches.
_SIMULATED_SECONDS = 60


@dataclass(frozen=True)
class Slider:
    start: Any
    choices: Sequence[Any] = ()
    bounds: tuple[float, float, float] = (0, 0, 0)
    """The least, the most and the step, where there are no choices. They are ints for an integer."""


@dataclass(frozen=True)
class Frame:
    name: str
    array: Any
    caption: str


def play(kernel: Kernel, *args: Any, sliders: Mapping[str, Any]) -> "Player":
    """Draws a kernel's first output, and again whenever a slider moves. Each frame starts from copies of the arrays.

    `sliders` maps scalars, constants and generics by name to `(least, most)`, `(least, most, step)` or a list.
    """
    from rustkernel.views.player import Player

    if not isinstance(kernel, Kernel) or not isinstance(sliders, Mapping) or not sliders:
        raise ArgumentError('play takes a kernel, its arguments, and sliders such as {"a": (0.0, 4.0)}.')
    signature = kernel.signature
    scalars = {one.name: one for one in signature.parameters if one.kind == "value"}
    space.require_known(kernel, sliders, "sliders", scalars)
    names = [one.name for one in signature.parameters]
    unslid = [name for name in names if name not in sliders]
    if len(args) not in (len(names), len(unslid)):
        raise ArgumentError(f"play: {signature.name} got {len(args)} arguments. Pass those of\n    {signature}")
    given = dict(zip(names if len(args) == len(names) else unslid, args, strict=True))

    def frame(values: Mapping[str, Any]) -> Frame:
        configured = space.apply(kernel, {name: value for name, value in values.items() if name not in scalars})
        if devices.choose(kernel._options.device).NAME == "sim" and not kernel._options.timeout:
            configured = configured.on(timeout=_SIMULATED_SECONDS)
        launch = configured._prepare([values.get(name, given.get(name)) for name in names], {}).copy()
        if not launch.written:
            raise ArgumentError(
                f"{signature.name} writes no array, so there is nothing to draw. Give it a DisjointSlice."
            )
        device = devices.for_launch(launch)
        with device.undoing(launch):
            outcome = device.run(launch)
        if outcome.fault:
            raise outcome.fault
        took = "" if device.NAME == "sim" else f" in {units.duration(outcome.seconds)}"
        caption = f"{signature.name} ran on {device.title(launch)}{took}, compiled by {launch.entry.unit.artifact}"
        return Frame(launch.written[0].parameter.name, launch.written[0].view, caption)

    starts = {**kernel._bound, **given}
    types = {name: one.rust for name, one in scalars.items()}
    return Player(
        {name: _slider(name, span, starts.get(name), types.get(name, "")) for name, span in sliders.items()}, frame
    )


def _slider(name: str, span: Any, start: Any, rust: str) -> Slider:
    if isinstance(span, list | range) and span:
        return Slider(start if start in span else span[0], choices=list(span))
    is_range = isinstance(span, tuple) and len(span) in (2, 3) and all(isinstance(end, numbers.Real) for end in span)
    if not is_range or not span[0] < span[1] < float("inf") or (span[2:] and not span[2] > 0):
        raise ArgumentError(
            f"play: the slider for `{name}` cannot be {span!r}. Give (least, most), or a list of values."
        )
    is_whole = (
        rust[0] in "iu"
        if rust[1:].isdigit() or rust.endswith("size")
        else not any(isinstance(end, float) for end in span)
    )
    kind = int if is_whole else float
    least, most, step = map(kind, (*span, 1 if is_whole else (span[1] - span[0]) / 200)[:3])
    start = least if not isinstance(start, numbers.Real) else min(max(kind(float(start)), least), most)
    return Slider(start, bounds=(least, most, step))
