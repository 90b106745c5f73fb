"""The pieces of HTML that all views share. Whatever comes in as text is escaped here."""

import base64
import functools
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

WIDTH = 640
"""Of a picture, in CSS pixels."""

_MARKS = {None: ("", ""), True: ("rk-right", "✓ Right"), False: ("rk-wrong", "✗ Wrong")}


class Html(str):
    """Markup, which `table` does not escape."""


def page(*parts: str) -> str:
    # The second class keeps MathJax from reading the text between two dollar signs.
    return f'<div class="rk tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def summary(
    headline: str,
    text: str = "",
    is_right: bool | None = None,
    facts: Mapping[str, str] | None = None,
    mark: str | None = None,
) -> str:
    """The banner at the top of a view. It brings the style sheet."""
    state, usual = _MARKS[is_right]
    tiles = (
        f'<div><div class="rk-value">{escape(value)}</div><div class="rk-label">{escape(label)}</div></div>'
        for label, value in (facts or {}).items()
    )
    parts = {
        "headline": escape(headline),
        "text": prose(text),
        "mark": usual if mark is None else mark,
        "facts": "".join(tiles),
    }
    return f"<style>{_read('panel.css')}</style>" + page(
        string.Template(_read("panel.html")).substitute(parts, state=state)
    )


def prose(text: str) -> str:
    """What stands between backticks becomes code."""
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def notes(lines: Iterable[str]) -> str:
    return "".join(f'<div class="rk-note">{escape(line)}</div>' for line in lines)


def image(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{escape(description)}" width="{WIDTH}" src="{source}">'


def code(text: str) -> Html:
    return Html(f"<code>{escape(text)}</code>")


def listing(text: str) -> str:
    return f'<pre class="rk-code">{escape(text)}</pre>'


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """The columns at `left` hold words, and the others numbers."""

    def row(tag: str, cells: Sequence[str]) -> str:
        texts = (cell if isinstance(cell, Html) else escape(cell) for cell in cells)
        sides = (' class="rk-left"' * (at in left) for at in range(len(cells)))
        return f"<tr>{''.join(f'<{tag}{side}>{text}</{tag}>' for side, text in zip(sides, texts, strict=True))}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f'<div class="rk-table"><table><thead>{row("th", columns)}</thead><tbody>{body}</tbody></table></div>'


def folded(title: str, content: str, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escape(title)}</summary>{content}</details>"


@functools.cache
def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text()
