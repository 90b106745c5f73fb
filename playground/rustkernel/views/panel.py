"""A run's panel: stock ipywidgets for a live notebook, and the same in static HTML for an exported one."""

import base64
import functools
import string
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets

from rustkernel.run import Report
from rustkernel.views import plots

_MOST_LINES = 1500


def bundle(report: Report) -> dict[str, Any]:
    summary = f"<style>{_read('panel.css')}</style>{_summary(report)}"
    pictures = {name: plots.draw(name, array) for name, array in report.outputs.items()}
    drawn = {name: png for name, png in pictures.items() if png}
    images, listings = list(map(_image, drawn.items())), list(map(_code, report.code.values()))

    tabs = ipywidgets.Tab([ipywidgets.HTML(f'<div class="rk">{page}</div>') for page in images + listings])
    for position, title in enumerate([*drawn, *report.code]):
        tabs.set_title(position, title)
    panel = ipywidgets.VBox([ipywidgets.HTML(summary), tabs], layout={"max_width": "760px"})

    pages = "".join([*images, *map("<details><summary>{}</summary>{}</details>".format, report.code, listings)])
    view = {"version_major": 2, "version_minor": 0, "model_id": panel.model_id}
    return {"application/vnd.jupyter.widget-view+json": view, "text/html": f'{summary}<div class="rk">{pages}</div>'}


def _summary(report: Report) -> str:
    verdict = report.verdict
    state, mark = ("", "") if not verdict else ("rk-right", "✓ Right") if verdict.is_right else ("rk-wrong", "✗ Wrong")
    facts = (
        f'<div><div class="rk-value">{escape(value)}</div><div class="rk-label">{escape(label)}</div></div>'
        for label, value in report.facts.items()
    )
    texts = {"headline": escape(report.headline), "verdict": escape(verdict.text if verdict else "")}
    return string.Template(_read("panel.html")).substitute(texts, state=state, mark=mark, facts="".join(facts))


def _image(picture: tuple[str, bytes]) -> str:
    name, png = picture
    return (
        f'<img alt="{escape(name)}" width="{plots.WIDTH}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )


def _code(text: str) -> str:
    lines = [line for line in text.split("\n") if not line.startswith("\t.loc")]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"… {len(lines) - _MOST_LINES:,} more lines"]
    # Jupyter would read the text between two dollar signs as mathematics, but for the <pre>.
    return f'<pre class="rk-code">{escape(chr(10).join(lines))}</pre>'


@functools.cache
def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text()
