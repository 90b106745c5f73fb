"""Restores the source positions that cuda-oxide's PTX lacks on stores, barriers, votes, atomics and volatile loads.

Each such instruction is matched with the first source statement of the same kind at or after the latest known position.
An instruction that comes from a library's function keeps the position of the call instead. `intrinsic_lines.py` places
the matrix, copy and mbarrier instructions.
That is only a good guess, but a wrong one changes nothing except the line that a fault or a trace shows.
"""

import functools
import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from tree_sitter import Node

from rustkernel.compilers.oxide import intrinsic_lines
from rustkernel.compilers.oxide.positions import Positions
from rustkernel.compilers.simt import line_info
from rustkernel.errors import Place
from rustkernel.isa import ptx_syntax
from rustkernel.isa.ptx_syntax import Header, Label, Loc, Module, Operation
from rustkernel.model.artifact import Cell
from rustkernel.syntax import tree

# The groups of these two patterns name the kinds. One matches PTX opcodes, and the other Rust functions.
_OPCODE = re.compile(
    r"(?P<barrier>bar(?:rier)?(?:\.cta)?\.sync)|(?P<store>st\.(?!param|local))|(?P<load>ld\.volatile)"
    r"|(?P<warp>shfl|vote|match|redux)|(?P<atomic_update>atom\.|red\.)|(?P<atomic_load>ld\.(?:relaxed|acquire))"
)
_CALLEE = re.compile(
    r"(?P<barrier>sync_threads)|(?P<store>write\w*|store|set\w*|swap\w*|fill|copy\w*)|(?P<load>read_volatile)"
    r"|(?P<warp>(?:shuffle|ballot|match|redux|reduce)\w*|(?:any|all)(?:_sync)?|popc)"
    r"|(?P<atomic_update>fetch_\w+|compare_exchange\w*)|(?P<atomic_load>load)"
)
_LOOP_HEADER = re.compile(r"\b(?:for|while)\b[^{]*$")
# The number of recent positions from which a statement is looked for.
_HISTORY_LENGTH = 8


class _Statement(NamedTuple):
    """A call or an assignment in the source that may compile to one of the instructions."""

    kind: str | None
    place: Place
    last_line: int
    function_lines: range

    def is_at_or_after(self, place: Place) -> bool:
        """Returns whether this statement is in the function that contains `place`, and does not end before `place`."""
        return self.place.cell == place.cell and place.line in self.function_lines and self.last_line >= place.line

    def contains(self, place: Place | None) -> bool:
        return place is not None and self.is_at_or_after(place) and place.line >= self.place.line


def restore(module: Module, ir: str, cells: Sequence[Cell]) -> None:
    """Puts a `.loc` before each instruction that matches a statement, and repeats the previous `.loc` after it."""
    statements = [statement for index, cell in enumerate(cells) for statement in _statements(index, cell.text)]
    replacements: dict[ptx_syntax.Statement, Module] = {}
    storing_calls = _storing_library_calls(ir, cells)
    intrinsics = functools.cache(lambda: intrinsic_lines.Intrinsics(cells))
    history: list[Place] = []
    heading: Place | None = None
    history_at_label: dict[str, list[Place]] = {}
    directive, current_place = Loc(None), None
    for index, item in enumerate(module):
        if isinstance(item, Loc):
            directive, current_place = item, line_info.place_in_comment(item.comment, cells)
            # For code that has no position, the backend gives column 1 of the function's first line.
            if current_place and (current_place.column > 1 or not history):
                heading = heading or current_place
                history.append(current_place)
        elif isinstance(item, Header):
            history, heading = [], None
        elif isinstance(item, Operation) and item.op == "bra":
            history_at_label.setdefault(item.operands, history[-_HISTORY_LENGTH:])
        elif isinstance(item, Label) and item.name in history_at_label:
            history, current_place = list(history_at_label[item.name]), None
        elif isinstance(item, Operation) and heading and intrinsic_lines.is_intrinsic(item):
            if place := intrinsics().locate(item.opcode, heading, history[-_HISTORY_LENGTH:]):
                replacements[item] = [line_info.llc_directive(cells, place), item, directive]
                history.append(Place(place.cell, place.line + 1, 0))
        elif isinstance(item, Operation) and not item.guard and (instruction := _OPCODE.match(item.opcode)):
            kind = instruction.lastgroup
            # An atomic keeps its true position unless the optimiser has moved it.
            if kind in ("atomic_update", "atomic_load") and current_place and current_place.column > 1:
                continue
            # Stores and volatile loads are the only kinds that have no directive of their own.
            if kind not in ("store", "load") and _library_call(directive, cells):
                continue
            statement = _next_statement([statement for statement in statements if statement.kind == kind], history)
            if kind == "store" and (call := _enclosing_call(module, index, storing_calls, bool(statement), cells)):
                replacements[item] = [line_info.llc_directive(cells, call), item, directive]
            elif statement and not statement.contains(current_place):
                replacements[item] = [line_info.llc_directive(cells, statement.place), item, directive]
                # One statement may compile to several stores, but to only one barrier.
                next_line = statement.last_line + 1 if kind == "barrier" else statement.last_line
                history.append(Place(statement.place.cell, next_line, 0))
    ptx_syntax.replace(module, replacements)


def _library_call(directive: Loc, cells: Sequence[Cell]) -> Place | None:
    """Returns the position of the call in a cell, if a `.loc` is in a library's function that was inlined there."""
    innermost, is_inlined, _ = directive.comment.partition(" @[")
    if not is_inlined or line_info.place_in_comment(innermost, cells):
        return None
    return line_info.place_in_comment(directive.comment, cells)


def _enclosing_call(
    module: Module, index: int, calls: Set[Place], has_statement: bool, cells: Sequence[Cell]
) -> Place | None:
    """Returns the one of these library calls that the store at `index` is part of.

    The nearest positions on both sides of the store must be in that call. The one before it is enough if the cell has
    no statement that could be the store.
    """
    if not calls:
        return None
    before, after = (
        next((_library_call(item, cells) for item in side if isinstance(item, Loc) and item.place), None)
        for side in (module[index::-1], module[index:])
    )
    return before if before in calls and (before == after or not has_statement) else None


def _storing_library_calls(ir: str, cells: Sequence[Cell]) -> set[Place]:
    """Returns the positions of the cells' calls to library functions that store to anything but their own stack."""
    positions = Positions(ir, cells)
    callees: dict[str, set[str]] = {}
    storing, calls_in_cells = set[str](), list[tuple[str, str]]()
    for function, node, body in re.findall(r"^define [^@\n]*@([\w$]+)[^\n]*!dbg (!\d+)(.*?)^\}", ir, re.M | re.S):
        calls = re.findall(r"call [^@\n]*@([\w$]+)\(.*!dbg (!\d+)", body)
        if positions.is_in_cell(node):
            calls_in_cells += calls
        else:
            callees[function] = {callee for callee, _ in calls}
            if _stores_beyond_stack(body):
                storing.add(function)
    while callers := {name for name, called in callees.items() if called & storing} - storing:
        storing |= callers
    places = {place for callee, node in calls_in_cells if callee in storing and (place := positions.place(node))}
    # An iterator stores its own state, and the loop's body lies between two of its calls.
    return {place for place in places if not _LOOP_HEADER.search(_text_before(place, cells))}


def _stores_beyond_stack(body: str) -> bool:
    stack = set[str]()
    for result, opcode, operands in re.findall(r"^ +(?:(%\S+) = )?(\w+) (.*)", body, re.M):
        values = re.findall(r"[%@][\w.$]+", operands)
        if opcode == "alloca" or (opcode in ("getelementptr", "bitcast") and not stack.isdisjoint(values)):
            stack.add(result)
        elif opcode == "store" and stack.isdisjoint(values[-1:]):
            return True
    return False


def _text_before(place: Place, cells: Sequence[Cell]) -> str:
    return cells[place.cell].text.split("\n")[place.line - 1][: place.column]


def _next_statement(candidates: Sequence[_Statement], history: Sequence[Place]) -> _Statement | None:
    for place in reversed(history[-_HISTORY_LENGTH:]):
        for statement in candidates:
            if statement.is_at_or_after(place):
                return statement
    return None


def _statements(cell: int, text: str) -> Iterator[_Statement]:
    for function in tree.descendants(tree.parse(text), "function_item"):
        function_lines = range(function.start_point.row + 1, function.end_point.row + 2)
        for node in tree.walk(function):
            callee = _CALLEE.fullmatch(re.split(r"::|\.", tree.text(tree.field(node, "function")))[-1])
            if callee or _assigns_to_memory(node):
                kind, place = callee.lastgroup if callee else "store", Place(cell, *tree.line_and_column(node, text))
                yield _Statement(kind, place, node.end_point.row + 1, function_lines)


def _assigns_to_memory(node: Node) -> bool:
    """Returns whether a node assigns to something other than local variables. A name in capitals is a static."""
    target = tree.field(node, "left") if node.type in ("assignment_expression", "compound_assignment_expr") else None
    return target is not None and (target.type not in ("identifier", "tuple_expression") or tree.text(target).isupper())
