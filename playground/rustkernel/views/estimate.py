"""Shows an estimate: its time and its limit, and how close each other bound comes."""

from rustkernel.measure.estimation import result
from rustkernel.measure.estimation.result import Estimate
from rustkernel.views import markup

_MOST_BOUNDS = 6


def html(estimated: Estimate) -> str:
    details = result.details_of(estimated)
    summary = markup.summary(
        details.headline, result.sentence(estimated), facts=result.facts(estimated), mark="Estimate"
    )
    rows = [[name, result.rough_duration(seconds)] for name, seconds in details.bounds.items()][:_MOST_BOUNDS]
    return summary + markup.page(
        markup.table(["bound", "time if it were the only one"], rows), markup.notes(details.notes)
    )
