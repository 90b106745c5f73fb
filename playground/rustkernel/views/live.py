"""Shows widgets beside their static form, and lets go of them. ipywidgets itself would keep each for ever."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ipywidgets
from IPython.core.getipython import get_ipython

from rustkernel.views import markup

_MOST_VIEWS = 64


class _Shown(NamedTuple):
    widget: Any
    cell: str | None
    execution: str | None


_shown: collections.deque[_Shown] = collections.deque()


def bundle(parts: list[Any], static: str) -> dict[str, Any]:
    """`parts` are widgets or HTML, to go one above the other."""
    children = [ipywidgets.HTML(part) if isinstance(part, str) else part for part in parts]
    box = ipywidgets.VBox(children, layout={"max_width": "880px"})
    remember(box)
    return mime(box, static)


def mime(widget: Any, static: str) -> dict[str, Any]:
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"application/vnd.jupyter.widget-view+json": view, "text/html": static}


def tabs(pages: Sequence[tuple[str, str | Callable[[], str]]]) -> Any:
    """By title, each page's HTML, or a function that makes it when its tab is first opened."""
    shown = ipywidgets.Tab([ipywidgets.HTML(markup.page(page if isinstance(page, str) else "…")) for _, page in pages])
    waiting = {position: page for position, (_, page) in enumerate(pages) if not isinstance(page, str)}
    for position, (title, _) in enumerate(pages):
        shown.set_title(position, title)

    def opened(change: Any) -> None:
        if change.new in waiting:
            change.owner.children[change.new].value = markup.page(waiting.pop(change.new)())

    shown.observe(opened, "selected_index")
    return shown


def remember(widget: Any) -> None:
    request = getattr(get_ipython(), "parent_header", None) or {}
    new = _Shown(widget, request.get("metadata", {}).get("cellId"), request.get("msg_id"))
    replaced = [old for old in _shown if new.cell and old.cell == new.cell and old.execution != new.execution]
    for old in replaced:
        _shown.remove(old)
        _close(old.widget, is_on_screen=False)
    _shown.append(new)
    if len(_shown) > _MOST_VIEWS:
        _close(_shown.popleft().widget, is_on_screen=True)


def _close(widget: Any, is_on_screen: bool) -> None:
    for part in list(_parts(widget)):
        if is_on_screen and (comm := part.comm):
            # Told of the closing, the browser would blank the view. So it stays, and only its controls go dead.
            comm.publish_msg = lambda *args, **keywords: None
        part.unobserve_all()
        part.close()


def _parts(widget: Any) -> Iterator[Any]:
    for child in getattr(widget, "children", ()):
        yield from _parts(child)
    yield from (part for part in (widget, widget.layout, getattr(widget, "style", None)) if part)
