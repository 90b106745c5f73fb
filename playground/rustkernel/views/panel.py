"""A run's panel: stock ipywidgets for a live notebook, and the same in static HTML for an exported one."""

from typing import Any

from rustkernel.run import Report
from rustkernel.views import live, markup, plots

_MOST_LINES = 1500


def bundle(report: Report) -> dict[str, Any]:
    verdict = report.verdict
    summary = markup.summary(
        report.headline, verdict.text if verdict else "", verdict.is_right if verdict else None, report.facts
    )
    pictures = {name: plots.draw(name, array) for name, array in report.outputs.items()}
    images = {name: markup.image(png, name) for name, png in pictures.items() if png}
    listings = {title: _code(text) for title, text in report.code.items()}
    static = markup.page(*images.values(), *map(markup.folded, listings, listings.values()))
    return live.bundle([summary, live.tabs(images | listings)], summary + static)


def _code(text: str) -> str:
    lines = [line for line in text.split("\n") if not line.startswith("\t.loc")]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"… {len(lines) - _MOST_LINES:,} more lines"]
    return markup.listing("\n".join(lines))
