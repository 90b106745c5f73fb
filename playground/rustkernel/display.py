"""The registry of views. It names them by string, so that a result can be shown by a layer that it cannot import."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from rustkernel.errors import Interrupted

HTML = {
    "Comparison": "views.comparison:html",
    "Estimate": "views.estimate:html",
    "History": "views.history:html",
    "Judgement": "apps.puzzles.view:html",
    "Kernel": "views.code:kernel_html",
    "Panel": "views.panel:html",
    "Recording": "views.debugger.page:html",
    "Run": "views.panel:run_html",
    "Scaling": "views.timings:scaling_html",
    "Sweep": "views.sweep:html",
    "Timing": "views.timings:timing_html",
    "Trace": "views.trace:html",
    "Variant": "views.code:html",
    "Verdict": "views.panel:verdict_html",
    "Write": "views.debugger.page:html",
}
"""For each class, the function that draws an instance as HTML. An empty string leaves the instance as plain text."""

WIDGETS = {"Trace": "views.trace:show_stepper"}
"""For each class that has live controls too, the function that shows them below the HTML."""

STEPPERS = {"Recording": "views.debugger.stepper:show", "Write": "views.debugger.stepper:show"}
"""For each class whose live controls replace its HTML, the function that shows them, and keeps a copy to be saved."""

FIGURES = {"Execution": "measure.panel:figures"}
"""For each class whose pickle keeps the figures of its view, the function that works them out."""

PROJECTS = {"CompiledModule": "export.project:export"}
"""For each class that can be written out as a Cargo project, the function that writes it."""


def call(registry: Mapping[str, str], value: object, *args: object) -> Any:
    """Calls the function that is registered for a value's class, or for its nearest base. Returns None if none is."""
    name = next((registry[kind.__name__] for kind in type(value).__mro__ if kind.__name__ in registry), None)
    return _resolve(name)(value, *args) if name else None


class Displayable:
    """The base class of every result that has a view. IPython shows the view as separate text and picture outputs."""

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        html = call(HTML, self)
        return {"text/plain": repr(self), **({"text/html": html} if html else {})}

    def _ipython_display_(self) -> None:
        with Interrupted.during("drawing the result"):
            if type(self).__name__ in STEPPERS:
                call(STEPPERS, self)
                return
            bundle = self._repr_mimebundle_()
            _resolve("views.outputs:show")(bundle.get("text/html", ""), bundle["text/plain"])
            call(WIDGETS, self)


def _resolve(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = pkgutil.resolve_name(f"rustkernel.{name}")
    return function
