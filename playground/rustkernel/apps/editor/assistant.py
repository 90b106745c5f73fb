"""Answers an editor's two questions about a cell: what can be typed here, and what is this name?"""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rustkernel import settings
from rustkernel.apps.editor import analyzer, candidates, catalogue, cell, cursor, lexical, libraries
from rustkernel.apps.editor.candidates import Named
from rustkernel.apps.editor.cursor import Cursor
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.pages import Page
from rustkernel.errors import ArgumentError

# JupyterLab gives up on an answer after a second.
_INDEX_WAIT_SECONDS = 0.7
# JupyterLab has a colour for each of these Python kinds, and none for Rust's.
_EDITOR_KINDS = {
    "function": ("function", "method"),
    "class": ("struct", "enum", "trait", "type", "primitive", "generic"),
    "module": ("module", "import"),
    "magic": ("macro", "attribute", "derive"),
    "property": ("field",),
    "keyword": ("keyword",),
}


Completion = tuple[str, str, str]
"""The text to insert, its kind and its signature."""


@dataclass(frozen=True)
class Request:
    source: str
    position: int
    used: Sequence[str]
    """The source of each cell that this one uses."""
    compiler: str

    def __post_init__(self) -> None:
        if not isinstance(self.position, int) or not 0 <= self.position <= len(self.source):
            raise ArgumentError(
                f"`position` is an index into the source, from 0 to {len(self.source):,}, but it got {self.position!r}."
            )


def complete(request: Request) -> tuple[int, list[Completion]]:
    """Returns where the unfinished name starts, and what may replace it."""
    if place := cursor.at(_cleaned(request.source), request.position):
        with contextlib.suppress(RecursionError):
            return place.start, _completions(place, _Context(request))
    return request.position, []


def _completions(place: Cursor, context: "_Context") -> list[Completion]:
    # rust-analyzer works while the index is searched.
    typed = context.ask_analyzer("completion", place) if place.role == "member" else None
    inference = cell.read(place, context.used, context.crates)
    found = candidates.at(place, inference, context.api)
    members = analyzer.members(typed) if typed else []
    matches = _matching(members, place.word) or _matching(found, place.word)
    if not matches and place.word and not place.qualifier and place.role != "member":
        matches = _most_specific(list(candidates.not_imported(place, inference, context.api)))
    by_text: dict[str, Completion] = {}
    for completion in (_completion(name, item, place) for name, item in matches):
        by_text.setdefault(completion[0], completion)
    return list(by_text.values())


def inspect(request: Request) -> Page | None:
    """Describes the name at the cursor, or else the function whose arguments are being typed."""
    source = _cleaned(request.source)
    pointed = cursor.at(source, request.position, is_whole_word=True)
    callees = [cursor.at(source, end) for end in cursor.enclosing_calls(source[: request.position])]
    places = [place for place in (pointed, *callees) if place and place.word]
    context = _Context(request)
    with contextlib.suppress(RecursionError):
        return next(filter(None, (_describe(place, context) for place in places)), None)
    return None


class _Context:
    """The crates that one request is answered from."""

    def __init__(self, request: Request) -> None:
        self.used = [_cleaned(text) for text in request.used]
        self._libraries = libraries.prepare(_INDEX_WAIT_SECONDS)
        code = lexical.mask("\n".join([request.source, *self.used]))
        is_tile = request.compiler == "cutile" or re.search(r"\bcutile\s*::", code)
        self.api = catalogue.TILE if is_tile else catalogue.SIMT
        chosen = request.compiler if request.compiler != "auto" else settings.get("COMPILER")
        self._simt_compiler = "oxide" if chosen != "rustc" and "oxide" in self._libraries else "rustc"
        self.crates = libraries.crates_of(self._libraries, self._simt_compiler)

    def ask_analyzer(self, question: analyzer.Question, place: Cursor) -> analyzer.Answer | None:
        library = self._libraries.get("cutile" if self.api == catalogue.TILE else self._simt_compiler)
        return analyzer.ask(question, place, self.used, library) if library else None


def _describe(place: Cursor, context: _Context) -> Page | None:
    inference = cell.read(place, context.used, context.crates)
    found = [item for name, item in candidates.at(place, inference, context.api) if name == place.word]
    found = [item for item in found if item.kind != "keyword"]
    if not found and not place.qualifier:
        found = [item for _, item in candidates.not_imported(place, inference, context.api) if item.name == place.word]
    # Only a variable's type and a member's owner depend on inference.
    if place.role == "member" or not found or found[0].kind == "variable":
        typed = context.ask_analyzer("hover", place)
        if page := typed and analyzer.page(typed):
            # Our `std` has no documentation of its own.
            return page if page.doc or not found else dataclasses.replace(page, doc=found[0].doc)
    following = place.source[place.end :].lstrip()
    if place.role in ("attribute", "derive") and not following.startswith("::"):
        wanted = "macro"
    else:
        wanted = "macro" if re.match("![^=]|!$", following) else "type" if following.startswith("::") else "value"
    found.sort(key=lambda item: item.namespace != wanted)
    return Page.of(found[0]) if found and found[0].signature else None


def _matching(found: list[Named], word: str) -> list[Named]:
    """Keeps the names that start with the word. Case is ignored if none does exactly."""
    wanted = [(name, item) for name, item in found if word.startswith("_") or not name.startswith("__")]
    exact = [(name, item) for name, item in wanted if name.startswith(word)]
    return exact or [(name, item) for name, item in wanted if name.lower().startswith(word.lower())]


def _most_specific(found: list[Named]) -> list[Named]:
    """Keeps one path for each item: one that starts with an imported module if there is any, or else the first."""
    found.sort(key=lambda named: named[0].startswith((catalogue.SIMT, catalogue.TILE)))
    paths: dict[Item, str] = {}
    for path, item in found:
        paths.setdefault(item, path)
    return [(path, item) for item, path in paths.items()]


def _completion(name: str, item: Item, place: Cursor) -> Completion:
    needs_bang = item.kind == "macro" and place.role == "name" and not place.source[place.end :].startswith("!")
    kind = next((shown for shown, kinds in _EDITOR_KINDS.items() if item.kind in kinds), "instance")
    return (name + "!" * needs_bang, kind, " ".join(item.signature.split()))


def _cleaned(source: str) -> str:
    """Puts spaces in place of what pasting adds, so that no position moves."""
    source = re.sub(r"(?m)^[ \t]*(?:```|~~~).*", lambda fence: " " * len(fence[0]), source)
    return re.sub(r"[^\S\n]|[\u200b\u2060\ufeff\ud800-\udfff\0]", " ", source)
