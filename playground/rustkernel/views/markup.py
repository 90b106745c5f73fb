"""Builds the pieces of HTML that all views share. Any argument that is plain text is escaped here.

JupyterLab's HTML export prints any tag that it does not allow as text, and silently drops attributes. So a view uses
only the allowed tags (div, span, strong, code, pre, blockquote, table, tr and td), must read well with no styles, and
carries its styles and scripts in attributes. Pictures are the exception: `outputs` publishes them separately.
"""

import base64
import functools
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from rustkernel.measure import units

WIDTH = 640
"""The width of a picture, in CSS pixels."""

PICTURE = re.compile(r'<img alt="(?P<description>[^"]*)"(?: width="(?P<width>\d+)")? [^,]*,(?P<png>[^"]*)">')
"""Matches the tag that `image` returns."""

_STATES = {None: ("neutral", ""), True: ("right", "✓ Right"), False: ("wrong", "✗ Wrong")}
"""For each value of `is_right`, the suffix of the banner's CSS classes and its default badge."""
_PRE_ELEMENT = re.compile(r'(<pre class="[^"]*">)(.*?)</pre>', re.S)
_UNSTYLED_TAG = re.compile(r'(<\w+ class="([^"]*)")(?! style=)')


class Html(str):
    """A string that is HTML already, so that `table` does not escape it."""


def page(*parts: str) -> str:
    """Joins pieces of HTML, and applies panel.css to them.

    Pictures must not be nested in another element. They stay at the top level, where `outputs` can split them off.
    """
    html = "".join(parts)
    pieces, start = [], 0
    for picture in PICTURE.finditer(html):
        pieces += [_with_inline_styles(html[start : picture.start()]), picture[0]]
        start = picture.end()
    return "".join([*pieces, _with_inline_styles(html[start:])])


def summary(
    headline: str,
    text: str = "",
    is_right: bool | None = None,
    facts: Mapping[str, str] | None = None,
    mark: str | None = None,
) -> str:
    """Returns the banner at the top of a view.

    `is_right` chooses its colour and its badge, and `mark` replaces that badge. `facts` holds figures by their labels.
    """
    state, default_mark = _STATES[is_right]
    if mark is None:
        mark = default_mark
    lines = [prose(line) for line in text.split("\n")]
    if mark:
        lines[0] = f'<strong class="rk-mark rk-mark-{state}">{escape(mark)}</strong> {lines[0]}'
    fact_elements = "".join(
        f'<div><strong class="rk-value{_estimate_class(value)}">{escape(value)}</strong> '
        f'<span class="rk-label">{escape(label)}</span></div>'
        for label, value in (facts or {}).items()
    )
    banner = fill(
        "summary.html",
        state=state,
        headline=escape(headline),
        text="".join(f"<div>{line}</div>" for line in lines if line),
        facts=f'<div class="rk-facts">{fact_elements}</div>' if fact_elements else "",
    )
    return page(banner)


def prose(text: str) -> str:
    """Escapes text, and formats whatever is between backticks as code."""
    return re.sub(r"`([^`\n]+)`", r'<code class="rk-inline">\1</code>', escape(text))


def notes(lines: Iterable[str]) -> str:
    """Returns lines of small print."""
    return "".join(f'<div class="rk-note">{escape(line)}</div>' for line in lines)


def image(png: bytes, description: str, width: int | None = WIDTH) -> str:
    """Embeds a PNG. If `width` is None, the picture is shown at its own size."""
    size = f' width="{width}"' if width else ""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{escape(description)}"{size} style="max-width:100%" src="{source}">'


def code(text: str) -> Html:
    """Formats text as inline code."""
    return Html(f'<code class="rk-inline">{escape(text)}</code>')


def listing(text: str) -> str:
    """Formats text as a block of code that scrolls."""
    return f'<pre class="rk-code">{escape(text)}</pre>'


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """Returns a table. The columns whose indices are in `left` are aligned left, for words, and the others right."""

    def cell(position: int, content: str, is_heading: bool) -> str:
        text = content if isinstance(content, Html) else escape(content)
        classes = "rk-cell rk-left" if position in left else "rk-cell"
        if is_heading:
            return f'<td class="{classes} rk-heading" role="columnheader"><strong>{text}</strong></td>'
        return f'<td class="{classes}{_estimate_class(content)}">{text}</td>'

    def row(cells: Sequence[str], is_heading: bool = False) -> str:
        elements = (cell(position, content, is_heading) for position, content in enumerate(cells))
        return f'<tr class="rk-row">{"".join(elements)}</tr>'

    body = row(columns, is_heading=True) + "".join(map(row, rows))
    return f'<div class="rk-scroll"><table class="rk-table">{body}</table></div>'


def folded(title: str, content: str, is_open: bool = False, is_aside: bool = False) -> str:
    """Returns a section that a click on its title opens or closes. `content` is HTML, and must hold no picture.

    A sanitised export cannot fold anything. It shows an ordinary section in full, and leaves out an aside altogether.
    """
    return fill(
        "fold.html",
        # The export's own style sheet hides these classes, and everywhere else our inline style overrides it.
        classes="rk-aside lm-Widget lm-mod-hidden" if is_aside else "rk-fold",
        toggle=script("fold.js"),
        expanded=str(is_open).lower(),
        arrow="▾" if is_open else "▸",
        title=escape(title),
        # JupyterLab drops an attribute with no value from an untrusted notebook.
        hidden="" if is_open else ' hidden="hidden"',
        content=content,
    )


def script(name: str) -> str:
    """Returns a JavaScript file on one line and without comments, as the value of an event handler attribute."""
    return escape(" ".join(re.sub(r"(?m)^\s*//.*", "", read(name)).split()))


def fill(template_name: str, **values: str) -> str:
    """Puts values, which must be HTML already, in place of each `$name` in a template file."""
    return string.Template(read(template_name)).substitute(values)


@functools.cache
def read(name: str) -> str:
    """Returns the text of a file in this module's folder."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8").strip()


def _estimate_class(figure: str) -> str:
    """Makes an estimated figure look different from a measured one."""
    return " rk-estimate" if figure.removeprefix("at least ").startswith(units.ROUGHLY) else ""


def _with_inline_styles(html: str) -> str:
    if not html:
        return ""

    def with_style(tag: re.Match[str]) -> str:
        style = _style_of(tag[2])
        return f'{tag[1]} style="{style}"' if style else tag[1]

    # An export gives a fixed-width font to `code`, but not to `pre`.
    html = _PRE_ELEMENT.sub(r'\1<code class="rk-inline">\2</code></pre>', html)
    # The last two classes keep MathJax from reading the text between two dollar signs.
    return _UNSTYLED_TAG.sub(with_style, f'<div class="rk tex2jax_ignore mathjax_ignore">{html}</div>')


@functools.lru_cache(256)
def _style_of(classes: str) -> str:
    """Returns the declarations that panel.css gives these classes. A later rule overrides an earlier one."""
    rules = re.findall(r"\.([\w-]+) \{(.*?)\}", re.sub(r"/\*.*?\*/", "", read("panel.css"), flags=re.S), re.S)
    declarations = ";".join(body for name, body in rules if name in classes.split())
    properties = dict(re.findall(r"([\w-]+): ([^;]+);", declarations))
    return ";".join(f"{name}:{value}" for name, value in properties.items())
