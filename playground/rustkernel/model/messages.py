"""Assembles the message of a panic or a `dbg!` from the items that a thread recorded.

| Item | Its two values | What follows it |
|---|---|---|
| `str`, `str <trait>` | an address and a length | |
| `<primitive> <trait>` | the low and high halves of a value | |
| `literal <text>`, `unknown` | | |
| `template` | an address and a length | for each value, `argument` and the value's items; then `end` |
| `open <kind>` | the address and length of a name | for each member, `field` and its items; then `close` |
| `close ..` | | It stands for `close` if some members are left out |
| `field` | the address and length of a name | |
| `length` | a slice's length | an `open list`, which may have fewer members |
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from rustkernel.model import formatting
from rustkernel.model.formatting import Formatter, Spec
from rustkernel.model.record_layouts import Peek

_MAX_STRING_BYTES = 2000
# The byte code of a format string that is a single question mark.
_UNREADABLE_TEMPLATE = b"\x01?"
_SEPARATORS = ("argument", "end", "field", "close", "close ..")


class Item(NamedTuple):
    """One piece of a message."""

    text: str
    """A kind, such as `str` or `f32`, and then a detail such as a trait's name."""
    first: int = 0
    second: int = 0


def assemble(items: Iterable[Item], peek: Peek, *, is_cut_short: bool = False) -> str:
    """Returns a message's text. `is_cut_short` says that the thread had more items than there was room for."""
    formatter, _ = _Parser([*items, Item("literal …")] if is_cut_short else items, peek).parse_sequence()
    return formatter(Spec())


class _Parser:
    def __init__(self, items: Iterable[Item], peek: Peek) -> None:
        self._items, self._peek = iter(items), peek

    def parse_sequence(self) -> tuple[Formatter, Item]:
        """Reads up to the next separator at this depth. Returns a formatter for what came before, and the separator."""
        pieces: list[Formatter] = []
        separator = previous = Item("")
        for item in self._items:
            if item.text in _SEPARATORS:
                separator = item
                break
            if item.text.startswith("open "):
                pieces.append(self._parse_members(item, previous.first if previous.text == "length" else 0))
            # A value that cannot be shown may record several `unknown` items, and needs only one question mark.
            elif item.text != "length" and not item.text == previous.text == "unknown":
                pieces.append(self._parse_item(item))
            previous = item
        return lambda spec: "".join(piece(spec) for piece in pieces), separator

    def _parse_item(self, item: Item) -> Formatter:
        kind, _, detail = item.text.partition(" ")
        if kind == "template":
            arguments = []
            _, separator = self.parse_sequence()
            while separator.text == "argument":
                argument, separator = self.parse_sequence()
                arguments.append(argument)
            template = self._peek(item.first, item.second) or _UNREADABLE_TEMPLATE
            return lambda _: formatting.fill_template(template, arguments)
        if kind == "str":
            string = self._string(item)
            return lambda spec: formatting.format_str(string, detail, spec) if detail else string
        if kind == "literal":
            return lambda _: detail
        if kind == "unknown":
            return lambda _: "?"
        return partial(formatting.format_primitive, kind, detail, item.first | item.second << 64)

    def _parse_members(self, opening: Item, length: int) -> Formatter:
        members: list[tuple[str, Formatter]] = []
        _, separator = self.parse_sequence()
        while separator.text == "field":
            name = self._string(separator)
            value, separator = self.parse_sequence()
            members.append((name, value))
        rest = ".." if separator.text == "close .." else ""
        if separator.text and length > len(members):
            rest = f"… {length - len(members):,} more"
        return partial(
            formatting.format_members, opening.text.removeprefix("open "), self._string(opening), members, rest
        )

    def _string(self, item: Item) -> str:
        data = self._peek(item.first, min(item.second, _MAX_STRING_BYTES)) if item.second else b""
        return "?" if data is None else data.decode(errors="replace")
