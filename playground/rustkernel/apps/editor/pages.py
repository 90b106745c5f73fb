"""Writes an item's signature and documentation, as plain text and as Markdown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rustkernel.apps.editor.items import Item

_FENCE = re.compile(r"(?ms)^[ \t]*```([^\n]*)\n(.*?)^[ \t]*```[ \t]*$")
_LINK_DEFINITION = re.compile(r"(?m)^\[[^\]\n]+\]:\s.*\n?")
_INLINE = re.compile(r"\[(`[^`\n]+`|[^\][`\n]+(?=\][(\[]))\](?:\([^)\s]*\)|\[[^\]\n]*\])?|(`[^`]+`)|([<$])")


@dataclass(frozen=True)
class Page:
    """What is said of one item."""

    signature: str
    doc: str = ""
    owner: str = ""
    """The module or the type that the item belongs to."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, item: Item) -> "Page":
        return cls(item.signature, item.doc, owner_of(item))

    def text(self) -> str:
        return "\n\n".join(filter(None, [self._code(), *self.notes, "".join(_doc_parts(self.doc, False))]))

    def markdown(self) -> str:
        parts = [f"```rust\n{self._code()}\n```", *self.notes, "".join(_doc_parts(self.doc, True))]
        return "\n\n".join(filter(None, parts))

    def _code(self) -> str:
        return f"// {self.owner}\n{self.signature}" if self.owner else self.signature


def owner_of(item: Item) -> str:
    """Names the type or the module in which an item is declared. It is empty for the cell's own items."""
    parent = item.parent
    if parent and parent.kind == "impl":
        return f"impl {parent.type}"
    if parent and parent.kind in ("trait", "struct", "enum"):
        return f"{parent.kind} {parent.name}"
    if not parent or item.crate.name == "cell":
        return ""
    path = [outer.name for outer in parent.ancestors() if not outer.is_private and not outer.name.startswith("_")]
    return re.sub(r"^(?:cuda_\w*macros)", "cuda_device", "::".join(reversed(path))).replace("cutile_macro", "cutile")


def summary(doc: str) -> str:
    """Returns the first sentence of some documentation, on one line."""
    paragraph = "".join(_doc_parts(doc, False)).partition("\n\n")[0]
    return re.split(r"(?<=[a-z`)]{2}\.)\s", " ".join(paragraph.split()), maxsplit=1)[0]


def _doc_parts(doc: str, is_markdown: bool) -> Iterator[str]:
    """Rewrites rustdoc's dialect, whose examples hide some lines and whose links lead into rustdoc's own pages."""
    first, *rest = _FENCE.split(doc)
    yield prose(first, is_markdown)
    for language, code, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        is_rust = not language or re.search("rust|ignore|no_run|should_panic|compile_fail|edition", language)
        shown = re.sub(r"(?m)^[ \t]*#(?: .*)?\n", "", code) if is_rust else code
        yield (
            f"```{'rust' if is_rust else ''}\n{shown}```" if is_markdown else re.sub(r"(?m)^(?=.)", "    ", shown)[:-1]
        )
        yield prose(text, is_markdown)


def prose(text: str, is_markdown: bool) -> str:
    def rewrite(match: re.Match[str]) -> str:
        # Outside code, a notebook would read these two characters as HTML and as mathematics.
        return match[1] or match[2] or ({"<": "&lt;", "$": "\\\\$"}[match[3]] if is_markdown else match[3])

    # `core` writes powers and a few symbols as HTML.
    text = re.sub(r"<sup>(.*?)</sup>", r"^(\1)", text).replace("&nbsp;", " ").replace("&minus;", "-")
    text = _INLINE.sub(rewrite, _LINK_DEFINITION.sub("", text))
    return re.sub(r"(?m)^#+ (.*)\n*", r"**\1**\n\n" if is_markdown else r"\1:\n", text)
