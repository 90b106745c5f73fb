"""`%rustkernel doc NAME`: finds an item in the SIMT and tile APIs, or among the everyday types of `core`."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from rustkernel import progress
from rustkernel.apps.editor import catalogue, indexer, libraries, names, pages
from rustkernel.apps.editor.inference import Inference
from rustkernel.apps.editor.items import Item
from rustkernel.apps.editor.libraries import Library
from rustkernel.apps.editor.names import Names
from rustkernel.apps.editor.pages import Page
from rustkernel.apps.editor.value_types import Type, Types
from rustkernel.compilers.simt import oxide_items
from rustkernel.errors import ArgumentError, ToolchainError

_MAX_PAGES, _MAX_NEAR_MATCHES = 6, 12
_APIS = {"rustc": catalogue.SIMT, "oxide": catalogue.SIMT, "cutile": catalogue.TILE}
_NOT_BUILT = {"rustc": "`cuda_device`", "cutile": "`cutile::core`"}


@dataclass
class _Entry:
    """One item, as one or more compilers have it."""

    item: Item
    paths: list[str] = field(default_factory=list)
    compilers: list[str] = field(default_factory=list)
    contents: list[str] = field(default_factory=list)
    """The names in a module, or the members of a type."""

    @property
    def path(self) -> str:
        """The path through the module that declares the item, if that is public."""
        declared = f"{pages.owner_of(self.item)}::{self.item.name}"
        return declared if declared in self.paths else self.paths[0]


@dataclass(frozen=True, repr=False)
class Results:
    """What a search found, as text or as Markdown."""

    found: list[Page]
    heading: str
    near: list[tuple[str, str]]
    """The path and the summary of each near match."""
    notes: list[str]

    def __repr__(self) -> str:
        rows = [f"  {path}  {summary}".rstrip() for path, summary in self.near]
        near = ["\n".join([self.heading, *rows])] if rows else []
        return f"\n\n{'-' * 40}\n\n".join([*(page.text() for page in self.found), *near, *self.notes])

    def _repr_markdown_(self) -> str:
        rows = [f"- `{path}`{' — ' * bool(summary)}{pages.prose(summary, True)}" for path, summary in self.near]
        near = ["\n".join([self.heading, "", *rows])] if rows else []
        return "\n\n---\n\n".join([*(page.markdown() for page in self.found), *near, *self.notes])


def search(query: str) -> Results:
    """Indexes the APIs if that has not been done, but installs and builds nothing."""
    wanted = "::".join(filter(None, names.segments(re.sub(r"[#![\]]|\(.*", "", query).replace(".", "::"))))
    if not wanted:
        raise ArgumentError("%rustkernel doc needs the name of an item, as in `%rustkernel doc sync_threads`.")
    available, notes = _indexed_libraries()
    entries = _entries(*available.values())
    exact = [entry for entry in entries if any(f"::{path}".endswith(f"::{wanted}") for path in entry.paths)]
    exact = exact or _in_core(wanted, available)
    # Nine atomic types have a `fetch_add`, and one page describes them all.
    described = _first_of_each(exact, lambda entry: (entry.item.doc or entry.item.signature, entry.item.kind))
    found = [_page(entry, "oxide" in available, "::" in wanted) for entry in described[:_MAX_PAGES]]
    if not found and "oxide" not in available and oxide_items.Item(wanted.rpartition("::")[2], True).is_exclusive:
        notes.insert(0, f"Only the `oxide` compiler has `{wanted}`. Install cuda-oxide to see its documentation here.")
    near = _first_of_each(
        [entry for entry in _near(wanted, entries) if entry not in exact],
        lambda entry: (entry.item.name, entry.item.crate.name),
    )
    near = [entry for entry in exact if entry not in described[:_MAX_PAGES]] + near
    if not (found or near or notes):
        raise ArgumentError(
            f"Neither `cuda_device` nor `cutile::core` has an item like `{wanted}`. Try a shorter name."
        )
    heading = "See also:" if found else f"No item is called `{wanted}`. These are near:"
    rows = [(entry.path, pages.summary(entry.item.doc)) for entry in near[:_MAX_NEAR_MATCHES]]
    return Results(found, heading, rows, notes if near or found else [f"No item like `{wanted}` was found.", *notes])


def item_names() -> list[str]:
    """Lists the names in the APIs that have been indexed, for tab completion."""
    indexed = [library for library in libraries.prepare().values() if library.folder]
    return sorted({entry.paths[0].rpartition("::")[2] for entry in _entries(*indexed)})


def _first_of_each(entries: list[_Entry], key: Callable[[_Entry], object]) -> list[_Entry]:
    first: dict[object, _Entry] = {}
    for entry in entries:
        first.setdefault(key(entry), entry)
    return list(first.values())


def _indexed_libraries() -> tuple[dict[str, Library], list[str]]:
    """Returns the libraries, and a note on each API that cannot be searched."""
    available = libraries.available()
    if not available:
        raise ToolchainError(
            "%rustkernel doc reads the real crates, and Rust is not installed. Run `%rustkernel setup`."
        )
    notes = [
        f"{title} was not searched, because it has not been built. Run `%rustkernel setup`, or a cell that uses it."
        for name, title in _NOT_BUILT.items()
        if name not in available
    ]
    if missing := [library for library in available.values() if not library.folder]:
        with progress.bar("Indexing the APIs (once)", total=len(missing), unit=" crates") as bar:
            for library in missing:
                try:
                    indexer.build(library)
                except ToolchainError as error:
                    notes.append(f"{library.title} was not searched. {error}")
                bar.update()
    return {name: library for name, library in available.items() if library.folder}, notes


@functools.lru_cache(1)
def _entries(*indexed: Library) -> list[_Entry]:
    """An item of cuda-oxide's shares an entry with the item of ours that has the same path."""
    available = {library.name: library for library in indexed}
    by_path: dict[tuple[str, str], _Entry] = {}
    for compiler in (compiler for compiler in _APIS if compiler in available):
        known, by_item = Types(Names(libraries.crates_of(available, compiler))), dict[Item, _Entry]()
        for path, item in _with_members(known, catalogue.paths(known.names, _APIS[compiler])):
            entry = by_item.get(item) or by_path.get((path, item.namespace)) or _Entry(item)
            by_item[item] = by_path[path, item.namespace] = entry
            entry.paths += [path] * (path not in entry.paths)
            entry.compilers += [compiler] * (compiler not in entry.compilers)
    known = Types(Names(libraries.crates_of(available, "rustc")))
    for path, item in _with_members(known, list(catalogue.everyday_types(known.names).items())):
        by_path.setdefault((path, item.namespace), _Entry(item, [path]))
    for path, _ in by_path:
        owner, _, name = path.rpartition("::")
        if (parent := by_path.get((owner, "type"))) and name not in parent.contents:
            parent.contents.append(name)
    return list({id(entry): entry for entry in by_path.values()}.values())


def _with_members(known: Types, items: list[tuple[str, Item]]) -> Iterator[tuple[str, Item]]:
    """Adds each type's own methods, constants and variants, without those that `core`'s traits give every type."""
    for path, item in items:
        yield path, item
        if item.kind in ("struct", "enum", "primitive"):
            members = [member.item for member in known.members(Type(item))]
            members = [member for member in members if member.parent and _is_own(member.parent, item)]
        else:
            members = []
        members += item.members if item.kind in ("struct", "enum", "trait") else []
        yield from ((f"{path}::{member.name}", member) for member in members if known.names.is_offered(member))


def _is_own(holder: Item, owner: Item) -> bool:
    is_core = holder.crate.name == "core"
    return not is_core or (holder.kind == "impl" and (owner.kind == "primitive" or owner.crate is holder.crate))


def _in_core(path: str, available: Mapping[str, Library]) -> list[_Entry]:
    """Finds any other item of `core` by its path, such as `u64::pow` or `mem::swap`."""
    known = Types(Names(libraries.crates_of(available, "rustc")))
    inference = Inference(known, known.names.own)
    found = inference.at_path(path) or inference.at_path(f"core::{path}")
    return [_Entry(member.item, [path]) for member in found if member.item.crate.name in ("core", "device_std")]


def _page(entry: _Entry, has_oxide: bool, is_named_by_path: bool) -> Page:
    if not entry.compilers:
        compilers = "`rustc` and `oxide`. It is part of Rust's standard library."
    elif entry.compilers == ["rustc"] and not has_oxide:
        compilers = "`rustc`, whose API follows that of `oxide`. cuda-oxide is not installed, so it was not searched."
    else:
        compilers = " and ".join(f"`{compiler}`" for compiler in entry.compilers) + "."
    page = dataclasses.replace(Page.of(entry.item), owner=entry.path, notes=(f"Compilers: {compilers}",))
    if not entry.compilers and not is_named_by_path:
        # `core`'s long examples would push the GPU's own items out of sight.
        return dataclasses.replace(page, doc=page.doc.partition("\n\n")[0])
    contents = ", ".join(f"`{name}`" for name in sorted(entry.contents) if not name.startswith("__"))
    return dataclasses.replace(page, doc=f"{page.doc}\n\n# Contents\n{contents}".strip()) if contents else page


def _near(wanted: str, entries: list[_Entry]) -> list[_Entry]:
    """Ranks by name, and then by the summary. `core`'s many names count only if they are spelled much the same."""
    word = wanted.rpartition("::")[2].lower()
    matcher, in_summary = difflib.SequenceMatcher(b=word.replace("_", "")), re.compile(rf"(?i)\b{re.escape(word)}\b")

    def closeness(entry: _Entry) -> float:
        name = entry.paths[0].rpartition("::")[2].lower()
        matcher.set_seq1(name.replace("_", ""))
        ratio = matcher.ratio() if matcher.real_quick_ratio() > 0.75 and matcher.quick_ratio() > 0.75 else 0
        if name.startswith("__"):
            return 0
        if ratio > 0.75 or not entry.compilers:
            return ratio if ratio > 0.75 else 0
        if f"_{word}" in f"_{name}":
            return 0.7 + 0.2 * len(word) / len(name)
        return 0.5 if in_summary.search(entry.item.doc.partition("\n\n")[0]) else 0

    scored = [(closeness(entry) + 0.2 * bool(entry.compilers), entry) for entry in entries]
    return [entry for score, entry in sorted(scored, key=lambda pair: -pair[0]) if score > 0.2]
