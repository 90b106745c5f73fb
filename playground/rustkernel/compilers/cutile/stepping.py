"""Adds the debugger's markers to tile source. Tile IR has no names, so each marker is a print that the source makes.

No edit moves a line. Once the front end has compiled the source, the prints become `Debug` operations.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tree_sitter import Node

from rustkernel.isa import tile_ir
from rustkernel.model.artifact import Request
from rustkernel.model.debug_table import DebugTable, Statement, Variable
from rustkernel.syntax import statements, tree

_MARKER = re.compile(r"__rustkernel (\w+) (\d+) (\d+)")
_NOT_RUN_IN_ORDER = ("closure_expression", "function_item", "const_item", "type_arguments", "macro_invocation")
# cuTile-rs prints only tiles and scalars. These spare a compile for the commonest values that it would refuse.
_UNPRINTABLE_TYPE = re.compile(r"&|(\w+::)*(\w*Partition\w*|Tensor|Shape|Token|Array)\b|\[")
_UNPRINTABLE_VALUE = re.compile(r"(const_)?shape!|\[|&|\w+\s*\.\s*(shape|partition\w*)\s*\([^()]*\)$")
_TRIPLES = re.compile(r"(get_tile_block_id|get_num_tile_blocks)\s*\(\s*\)")


class _Insertion(NamedTuple):
    offset: int
    text: str
    variable: int | None = None


class MarkedSource:
    """A source, and the markers that go into it."""

    def __init__(self, source: str, request: Request) -> None:
        self._source, self._request = source.encode(), request
        self._insertions: list[_Insertion] = []
        self._functions: list[str] = []
        self._statements: list[Statement] = []
        self._variables: list[Variable] = []
        self._parts: dict[int, list[str]] = {}
        """The expressions that print each variable."""
        self.left_out: set[int] = set()
        """The variables whose values cuTile-rs cannot print."""
        for function in tree.descendants(tree.parse(source), "function_item"):
            if body := tree.field(function, "body"):
                self._mark_function(function, body)
        self._insertions.sort(key=lambda insertion: insertion.offset)

    @property
    def table(self) -> DebugTable:
        return DebugTable(tuple(self._functions), tuple(self._statements), tuple(self._variables))

    @property
    def variables(self) -> list[int]:
        return [number for number in self._parts if number not in self.left_out]

    def text(self) -> str:
        parts, position = [], 0
        for offset, text, _ in self._kept():
            parts += [self._source[position:offset].decode(), text]
            position = offset
        return "".join(parts) + self._source[position:].decode()

    def locate(self, line: int, column: int) -> tuple[int, int | None]:
        """Takes a position in `text`. Returns its column in the source, and the variable if it is in one's marker."""
        start = sum(len(text) + 1 for text in self._source.split(b"\n")[: line - 1])
        for offset, text, variable in self._kept():
            before = self._source[start:offset].decode()
            if offset >= start and "\n" not in before and len(before) <= column:
                if column < len(before) + len(text):
                    return len(before), variable
                column -= len(text)
        return column, None

    def restore(self, program: tile_ir.Json) -> None:
        """Turns the markers' prints into `Debug` operations, and gives each operation its column in the source."""
        for operation in tile_ir.operations(program["entry"]):
            if operation["at"]:
                operation["at"][1], _ = self.locate(*operation["at"])
            if operation["name"] == "Print" and (marker := _MARKER.match(operation["attributes"]["str"])):
                attributes = {"marker": marker[1], "number": int(marker[2]), "function": int(marker[3])}
                operation.update(name="Debug", attributes=attributes)

    def _kept(self) -> list[_Insertion]:
        return [insertion for insertion in self._insertions if insertion.variable not in self.left_out]

    def _mark_function(self, function: Node, body: Node) -> None:
        self._functions.append(tree.name(function))
        self._insert(body.start_byte + 1, "enter", 0)
        scope: list[int] = []
        for parameter in tree.children(tree.field(function, "parameters")):
            scope += self._declare(tree.field(parameter, "pattern"), tree.field(parameter, "type"), None)
        self._print(body.start_byte + 1, scope)
        scope = self._mark_block(body, scope)
        if not tree.field(function, "return_type"):
            if (last := tree.children(body)[-1:]) and not tree.text(last[0]).endswith((";", "}")):
                self._insertions.append(_Insertion(last[0].end_byte, ";"))
            self._step(body.end_byte - 1, self._add_statement(body.children[-1], scope, ()))

    def _mark_block(self, block: Node, outer_scope: Sequence[int]) -> list[int]:
        """Returns the variables that are in scope at the block's end."""
        scope = list(outer_scope)
        for statement in tree.children(block):
            if statement.type in ("empty_statement", "label") or statement.type.endswith(("_item", "use_declaration")):
                continue
            node, declared, number = statements.expression(statement), [], None
            if node.type in ("let_declaration", "for_expression"):
                value = tree.field(node, "value") if node.type == "let_declaration" else None
                declared = self._declare(tree.field(node, "pattern"), tree.field(node, "type"), value)
            if statements.around(statement) == statement:
                attributes = tree.attribute_nodes(statement)
                number = self._add_statement(statement, scope, declared)
                self._step((attributes[0] if attributes else statement).start_byte, number)
            if node.type in statements.LOOPS and (body := tree.field(node, "body")):
                if number is not None:
                    self._step(body.start_byte + 1, number)
                self._print(body.start_byte + 1, declared)
                self._mark_block(body, [*scope, *declared])
                continue
            self._mark_blocks_in(node, scope)
            scope += declared
            if node.type in ("assignment_expression", "compound_assignment_expr"):
                name = tree.text(tree.field(node, "left"))
                declared = [variable for variable in scope if self._variables[variable].name == name][-1:]
                if node == statement:
                    self._insertions.append(_Insertion(statement.end_byte, ";"))
            self._print(statement.end_byte, declared)
        return scope

    def _mark_blocks_in(self, node: Node, scope: Sequence[int]) -> None:
        if node.type == "block":
            self._mark_block(node, scope)
        elif node.type not in _NOT_RUN_IN_ORDER:
            for child in tree.children(node):
                self._mark_blocks_in(child, scope)

    def _declare(self, pattern: Node | None, annotation: Node | None, value: Node | None) -> list[int]:
        """Adds the variables of a pattern."""
        names = [
            name for name in statements.bindings(pattern) if name.parent and name.parent.type != "scoped_identifier"
        ]
        numbers = list(range(len(self._variables), len(self._variables) + len(names)))
        is_whole = bool(pattern and pattern.type in ("identifier", "mut_pattern"))
        type_text, value_text = (tree.without_comments(node) if is_whole else "" for node in (annotation, value))
        for number, node in zip(numbers, names, strict=True):
            name, (_, line) = tree.text(node), self._request.locate(node.start_point[0] + 1)
            self._variables.append(Variable(name.removeprefix("r#"), line, annotation=type_text))
            tuples = [part for part in (annotation, value) if is_whole and part and part.type.startswith("tuple_")]
            count = len(tree.children(tuples[0])) if tuples else 3 if _TRIPLES.fullmatch(value_text) else 0
            if not _UNPRINTABLE_TYPE.match(type_text) and not _UNPRINTABLE_VALUE.match(value_text):
                self._parts[number] = [f"{name}.{index}" for index in range(count)] or [name]
        return numbers

    def _add_statement(self, node: Node, scope: Sequence[int], declared: Sequence[int]) -> int:
        row, column = node.start_point
        cell, line = self._request.locate(row + 1)
        is_end = node.type == "}"
        extent = line, column + 1, line if is_end else line + statements.last_line(node) - row - 1
        function, variables = len(self._functions) - 1, (tuple(scope), tuple(declared))
        self._statements.append(
            Statement(function, cell, *extent, "return" if is_end else statements.kind(node), *variables)
        )
        return len(self._statements) - 1

    def _step(self, offset: int, statement: int) -> None:
        self._insert(offset, "step", statement)

    def _print(self, offset: int, variables: Sequence[int]) -> None:
        for number in variables:
            if number in self._parts:
                self._insert(offset, "variable", number, self._parts[number])

    def _insert(self, offset: int, marker: str, number: int, values: Sequence[str] = ()) -> None:
        template = f'"__rustkernel {marker} {number} {len(self._functions) - 1}{" {}" * len(values)}"'
        text = f" cuda_tile_print!({', '.join([template, *values])}); "
        self._insertions.append(_Insertion(offset, text, number if values else None))
