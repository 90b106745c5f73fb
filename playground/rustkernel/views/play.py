"""`rk.play`, which shows either a kernel under sliders or a running simulation."""

from collections.abc import Callable, Mapping
from typing import Any

from rustkernel.api.kernel import Kernel, unwrap
from rustkernel.errors import ArgumentError, Interrupted
from rustkernel.measure.frames import FrameSource
from rustkernel.measure.stepping import Stepper
from rustkernel.views.player import Player, make_player
from rustkernel.views.simulation_player import make_simulation_player


def play(kernel: Kernel | Callable[..., Any], *args: Any, sliders: Mapping[str, Any] | None = None) -> Player:
    """Draws a kernel's first output whenever a slider moves, or runs a simulation with start, pause and step buttons.

    With a kernel, each frame starts from copies of the arrays.

    With a Python function, `args` is the state of a simulation, which is copied once. Each step calls the function on
    the state. The function returns the next state, or changes the state in place and returns None. The picture shows
    the state's first array. The result then also has `state`, `steps` and `step(count=1)`.

    Args:
        kernel: The kernel to run, or the function that makes one step.
        args: The kernel's or the function's arguments. Those that have a slider may all be left out.
        sliders: For each scalar parameter, constant, generic or launch setting to vary, by name:
            `(minimum, maximum)`, `(minimum, maximum, step)` or a list of values. A slider starts at the value that the
            call, the kernel or its source gives it. A simulation needs no sliders.
    """
    with Interrupted.during("drawing the first frame"):
        if isinstance(kernel, Kernel) and isinstance(sliders, Mapping) and sliders:
            source = FrameSource(unwrap(kernel), args, sliders)
            return make_player(source.sliders, source.compute)
        if callable(kernel) and not isinstance(kernel, Kernel) and isinstance(sliders, Mapping | None):
            return make_simulation_player(Stepper(kernel, args, sliders or {}))
    raise ArgumentError(
        'play takes a kernel, its arguments, and sliders such as {"a": (0.0, 4.0)}. '
        "For a simulation, give it a Python function that makes one step, and the state to start from."
    )
