"""Draws a run's panel: the verdict and figures, a picture of each output, and the compiled code."""

from rustkernel.measure import units
from rustkernel.measure.estimation import result
from rustkernel.measure.panel import Panel, figures
from rustkernel.runtime.run import Run, execution_of
from rustkernel.runtime.verdict import Verdict
from rustkernel.views import code, error_maps, markup, plots


def html(panel: Panel) -> str:
    execution, verdict = panel.execution, panel.execution.verdict
    pictures = [_error_maps(verdict)] if verdict else []
    if execution.has_finished:
        for name, array in execution.arrays.items():
            if png := plots.draw(name, array):
                pictures.append(markup.image(png, name))
    return _summary(panel) + markup.page(*pictures, code.panel_listings(execution.variant))


def run_html(run: Run) -> str:
    return html(Panel(execution_of(run)))


def verdict_html(verdict: Verdict) -> str:
    return markup.page(_error_maps(verdict))


def _summary(panel: Panel) -> str:
    headline, verdict = panel.execution.headline, panel.execution.verdict
    facts = figures(panel.execution, panel.timing)
    notes = f"{panel.history_note}\n{result.sentence(panel.timing.estimate if panel.timing else None)}".strip()
    if verdict is None:
        return markup.summary(headline, notes, facts=facts)
    text = f"{verdict.text}\n{notes}"
    facts = facts | _error_figures(verdict)
    if verdict.is_right and verdict.unchecked:
        return markup.summary(headline, text, facts=facts, mark="✓ Partly checked")
    return markup.summary(headline, text, verdict.is_right, facts)


def _error_maps(verdict: Verdict) -> str:
    return "".join(
        markup.image(error_maps.draw(name, error_map), f"where {name} is wrong")
        for name, error_map in verdict.maps.items()
    )


def _error_figures(verdict: Verdict) -> dict[str, str]:
    absolute, relative, ulps = verdict.errors
    if not absolute:
        return {}
    by_label = {"largest error": units.error(absolute)}
    # The other two measure rounding, and say nothing useful about a wrong answer.
    if verdict.is_right:
        by_label["largest relative error"] = units.error(relative)
        if ulps is not None:
            by_label["largest error in ULPs"] = units.error(ulps)
    return by_label
