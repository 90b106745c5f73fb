"""Keeps the state of the simulation that `play` shows, and advances it with the user's step function."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rustkernel.errors import ArgumentError
from rustkernel.launch import arrays
from rustkernel.measure.sliders import make_slider
from rustkernel.runtime.run import Run


class Stepper:
    def __init__(self, function: Callable[..., Any], state: Sequence[Any], ranges: Mapping[str, Any]) -> None:
        """`ranges` is what the user passed as `sliders`. Each names a parameter of the function."""
        self.name: str = getattr(function, "__name__", "the step function")
        self._function, self._first_state = function, _copied(state)
        self._state_names, given = self._bind(state, ranges)
        self.sliders = {name: make_slider(name, span, given.get(name), "") for name, span in ranges.items()}
        self.reset()

    @property
    def can_reset(self) -> bool:
        """A function that is given no array keeps the state to itself."""
        return _first_array(self._first_state) is not None

    def reset(self) -> None:
        self.state, self.steps = _copied(self._first_state), 0
        self.array = _first_array(self.state)
        """What the picture is to show. It is None until a function with no array for its state has returned one."""

    def step(self, values: Mapping[str, Any]) -> None:
        """Calls the function once, with each slider's value given by name."""
        arguments = [values.get(name, part) for name, part in zip(self._state_names, self.state, strict=True)]
        keywords = {name: value for name, value in values.items() if name not in self._state_names}
        result = self._function(*arguments, **keywords)
        # `lambda grid: kernel(grid)` returns a `Run`, and has changed its state in place.
        returned = [] if result is None or isinstance(result, Run) else [result]
        if isinstance(result, tuple) and len(self.state) != 1:
            returned = list(result)
        if len(returned) > len(self.state) > 0:
            raise ArgumentError(
                f"play: {self.name} takes {len(self.state)} values, but it returned {len(returned)}. "
                "Return the arguments of the next step."
            )
        state = (*returned, *self.state[len(returned) :]) if self.state else ()
        array = _first_array(state or (result.outputs if isinstance(result, Run) else returned))
        if array is None:
            what = "None" if result is None else f"a {type(result).__name__}"
            raise ArgumentError(
                f"play: {self.name} returned {what}, so there is no array to draw. "
                "Return the next state, or pass play the array that the function changes."
            )
        self.state, self.array, self.steps = state, array, self.steps + 1

    def _bind(self, state: Sequence[Any], ranges: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
        """Returns the name of the parameter that takes each part of the state, and each parameter's first value."""
        try:
            signature = inspect.signature(self._function)
        except ValueError:
            return [""] * len(state), {}
        parameters = signature.parameters.values()
        positional = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
        names = [*positional, *[""] * len(state)][: len(state)]
        try:
            signature.bind(*state, **dict.fromkeys(ranges.keys() - names))
        except TypeError as error:
            raise ArgumentError(
                f"play cannot call {self.name}{signature}: {error}. Pass play the function's arguments in order, "
                "and name each slider after one of its parameters."
            ) from None
        defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
        return names, defaults | dict(zip(names, state, strict=True))


def _copied(state: Sequence[Any]) -> tuple[Any, ...]:
    try:
        return tuple(part if callable(part) else copy.deepcopy(part) for part in state)
    except Exception as error:
        raise ArgumentError(
            f"play starts from a copy of the state, which cannot be made: {error}. "
            "Let the step function reach that value as a variable, and not as an argument."
        ) from None


def _first_array(value: Any) -> Any:
    """Looks through tuples, lists and dicts. Returns a NumPy or CuPy view."""
    if isinstance(value, tuple | list | Mapping):
        parts = value.values() if isinstance(value, Mapping) else value
        return next((array for array in map(_first_array, parts) if array is not None), None)
    if not arrays.is_array(value):
        return None
    try:
        array = arrays.describe(value)[0]
    except arrays.Refusal as refusal:
        raise ArgumentError(
            f"play cannot draw the state, since {refusal.reason}. {refusal.fix.format('state')}"
        ) from None
    return array if array.ndim else None
