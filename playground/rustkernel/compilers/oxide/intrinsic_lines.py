"""Finds the source of the matrix, copy and Hopper barrier instructions, which have no position in cuda-oxide's PTX.

Each comes from a `ptx_asm!` that spells its opcode, or from a function of `cuda_device` whose name is made of the
opcode's words. So the names choose the candidates, and only among equally good ones is the order a guess.
"""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from rustkernel.errors import Place
from rustkernel.isa.ptx_syntax import Operation
from rustkernel.model.artifact import Cell
from rustkernel.syntax import tree

_FAMILY = r"(?:ldmatrix|stmatrix|movmatrix|mma|wgmma|cp|mbarrier|fence|setmaxnreg|bar|barrier)"
_OPCODE = re.compile(rf"(?<![\w.:]){_FAMILY}\.[\w.:]+")
_FUNCTION = re.compile(rf"{_FAMILY}_\w+")
# The functions for copies name their direction, which an opcode gives as the order of its state spaces.
_DIRECTIONS = {"g2s": re.compile(r"\.shared.*\.global"), "s2g": re.compile(r"\.global.*\.shared")}


def is_intrinsic(operation: Operation) -> bool:
    """Of the barriers, only a cluster's and one with a thread count are placed here."""
    if operation.op in ("bar", "barrier"):
        return "cluster" in operation.opcode or ("red" not in operation.opcode and "," in operation.operands)
    return bool(_OPCODE.match(operation.opcode))


class _Site(NamedTuple):
    """A call, or one instruction of a `ptx_asm!`."""

    words: tuple[str, ...]
    place: Place


class _Item(NamedTuple):
    """A function or a macro."""

    name: str
    cell: int
    lines: range
    mentions: set[str]
    sites: list[_Site]

    def contains(self, place: Place) -> bool:
        return place.cell == self.cell and place.line in self.lines


class Intrinsics:
    """The places in some cells that may compile to such an instruction."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        nodes = [
            (index, cell.text, node)
            for index, cell in enumerate(cells)
            for node in tree.descendants(tree.parse(cell.text), "function_item", "macro_definition")
        ]
        own_names = {tree.name(node) for _, _, node in nodes}
        self._items = [
            _Item(
                tree.name(node),
                cell,
                range(node.start_point.row + 1, node.end_point.row + 2),
                tree.identifiers(node),
                list(_sites(node, cell, text, own_names)),
            )
            for cell, text, node in nodes
        ]
        self._uses = collections.Counter[tuple[Place, _Site]]()

    def locate(self, opcode: str, function: Place, recent: Sequence[Place]) -> Place | None:
        """Returns the likely place of an instruction. `recent` are the latest places before it in its function."""
        words = {*_words(opcode), *(word for word, spaces in _DIRECTIONS.items() if spaces.search(opcode))}

        def mismatch(site: _Site) -> tuple[int, int]:
            return len(set(site.words) - words), -len(words.intersection(site.words))

        sites = (site for item in self._reachable(function) for site in item.sites)
        related = [site for site in sites if opcode.startswith(site.words[0]) and site.words[1] in words]
        if not related:
            return None
        least = min(map(mismatch, related))
        candidates = [site for site in related if mismatch(site) == least]
        chosen = self._following(candidates, recent) or min(candidates, key=lambda site: self._uses[function, site])
        self._uses[function, chosen] += 1
        return chosen.place

    def _following(self, candidates: Sequence[_Site], recent: Sequence[Place]) -> _Site | None:
        """Returns the first candidate that follows a recent place in the same function."""
        for place in reversed(recent):
            for site in (site for item in self._items if item.contains(place) for site in item.sites):
                if site in candidates and site.place.line >= place.line:
                    return site
        return None

    def _reachable(self, start: Place) -> list[_Item]:
        """Returns the function at a place, and the functions and macros that it may use."""
        names = [item.name for item in self._items if item.contains(start)]
        for name in names:
            mentions = set[str]().union(*(item.mentions for item in self._items if item.name == name))
            names += sorted(mentions.intersection(item.name for item in self._items).difference(names))
        return [item for item in self._items if item.name in names or not names]


def _sites(item: Node, cell: int, text: str, own_names: set[str]) -> Iterator[_Site]:
    """Reads tokens and not expressions, since a macro's arguments are not parsed."""
    assembly = None
    for node in tree.descendants(item, "identifier", "string_literal", "raw_string_literal"):
        token = tree.text(node)
        if node.type != "identifier":
            for opcode in _OPCODE.findall(re.sub(r"\\[nt]", " ", token)):
                yield _Site(_words(opcode), Place(cell, *tree.line_and_column(assembly or node, text)))
        elif token == "ptx_asm":
            assembly = node
        elif _FUNCTION.fullmatch(name := _as_opcode(token)) and token not in own_names:
            yield _Site(_words(name), Place(cell, *tree.line_and_column(node, text)))


def _as_opcode(function: str) -> str:
    """Renames the functions for barriers whose names are not made of their opcodes' words."""
    return "barrier_cluster" if function == "cluster_sync" else function.replace("barrier_cta_", "bar_")


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.split(r"[._:]+", name))
