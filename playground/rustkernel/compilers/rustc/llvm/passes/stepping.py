"""Adds the debugger's markers to the user's functions, and describes their statements and variables.

rustc gives every variable a stack slot. A marker takes that slot's address, and each statement's marker may read all of
memory. So whatever LLVM does to the library code in between, the user's statements run in order, and each leaves its
variables in their slots.
"""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from tree_sitter import Node

from rustkernel.compilers.rustc.debug_types import TypeTable
from rustkernel.compilers.rustc.llvm.ir import Block, Builder, Function, Global, Instruction, Module, Value
from rustkernel.compilers.rustc.llvm.ir.debug_records import DebugRecords, Declaration
from rustkernel.compilers.rustc.llvm.job import Output
from rustkernel.compilers.simt.debug_info import DebugNode
from rustkernel.model.artifact import Cell
from rustkernel.model.debug_table import UNASSIGNED_BYTE, DebugTable, SharedArray, Statement, Variable
from rustkernel.syntax import statements, tree

_LIFETIME_START, _LIFETIMES = "llvm.lifetime.start", "llvm.lifetime."
# `memory(read, inaccessiblemem: readwrite)`. Each store must come before the marker, but LLVM need not load it again.
_ONLY_READS = 0b01_01_11_01


class _Stop(NamedTuple):
    """An instruction, and the statement that it belongs to."""

    instruction: Instruction
    cell: int
    node: Node
    scope: DebugNode

    @property
    def position(self) -> tuple[int, int, bool]:
        return self.cell, self.node.start_byte, self.instruction.opcode == "ret"


class _Local(NamedTuple):
    number: int
    scope: DebugNode
    statement: Node | None
    """The statement that declares the variable, or None for a parameter or a capture."""


def add_markers(module: Module, cells: Sequence[Cell], output: Output) -> None:
    """Runs on rustc's IR, before any other pass."""
    # An unrolled loop takes the simulator longer to decode than it saves.
    for hint in module.calls_of("__rustkernel_unroll"):
        hint.erase()
    output.debug_table = _Marker(module, cells).run()
    module.run_passes("strip-nonlinetable-debuginfo")
    for parameter in (parameter for function in module.definitions for parameter in function.parameters):
        # With these, LLVM could move a write through the parameter past a marker.
        parameter.attributes.remove("noalias", "captures", "dead_on_return")


class _Marker:
    def __init__(self, module: Module, cells: Sequence[Cell]) -> None:
        self._module, self._records, self._types = module, DebugRecords(module), TypeTable()
        self._cell_numbers = {cell.name: number for number, cell in enumerate(cells)}
        self._roots = [tree.parse(cell.text) for cell in cells]
        self._functions: list[str] = []
        self._variables: list[Variable] = []
        self._statements: dict[Statement, int] = {}

    def run(self) -> DebugTable:
        for function in self._module.definitions:
            subprogram = self._records.subprogram(function)
            # An entry is made by `#[kernel]`, and only calls the user's function.
            if subprogram and not function.is_kernel and self._cell_of(subprogram) is not None:
                self._mark_function(function, subprogram)
        shared_arrays = tuple(filter(None, map(self._mark_shared_array, self._module.variables)))
        entries = tuple(self._functions), tuple(self._statements), tuple(self._variables), tuple(self._types.types)
        return DebugTable(*entries, shared_arrays)

    def _mark_shared_array(self, variable: Global) -> SharedArray | None:
        """Gives a marker the array's address. The array then exists from the start, even if nothing reads it."""
        static = self._records.static(variable)
        if not static or static["type"].bare_name != "SharedArray":
            return None
        for function in {user.function for user in variable.users if isinstance(user, Instruction)}:
            _mark(_at_start(function), "debug.array 0, $0;", variable)
        return SharedArray(static.name, static["scope"].name, self._types.number(static["type"]))

    def _mark_function(self, function: Function, subprogram: DebugNode) -> None:
        stops = {block: list(filter(None, map(self._stop, block.instructions))) for block in function.blocks}
        if not any(stop.instruction.opcode != "ret" for in_block in stops.values() for stop in in_block):
            return
        number, instructions = len(self._functions), function.instructions
        self._functions.append("closure" if subprogram.name.startswith("{closure") else subprogram.bare_name)
        declarations = [found for instruction in instructions for found in self._records.declarations(instruction)]
        start = _at_start(function)
        lifetimes: list[Instruction] = []
        local_variables = list(filter(None, (self._declare(found, start, lifetimes) for found in declarations)))
        _mark(start, f"debug.enter {number};")
        for block, position in _positions_on_entry(stops).items():
            for stop in stops[block]:
                if stop.position != position:
                    statement = _describe(stop, number, local_variables)
                    index = self._statements.setdefault(statement, len(self._statements))
                    _mark(Builder.before(stop.instruction), f"debug.step {index};")
                    position = stop.position
        # A slot must not be reused, since a variable is read after its scope's last statement.
        for lifetime in set(lifetimes):
            lifetime.erase()

    def _stop(self, instruction: Instruction) -> _Stop | None:
        """Returns None for an instruction that does none of a statement's work."""
        opcode, location = instruction.opcode, self._records.location(instruction)
        if not location or opcode in ("alloca", "phi", "unreachable") or instruction.callee_name.startswith(_LIFETIMES):
            return None
        cell, line, column = self._cell_of(location["scope"]), location.number("line"), location.number("column")
        if cell is None or not line:
            return None
        # A return lies just past the end of its function.
        token = statements.token_at(self._roots[cell], line, column - (opcode == "ret"))
        if token and opcode == "ret":
            return _Stop(instruction, cell, token, location["scope"])
        is_plain_branch = opcode == "br" and len(instruction.successors) == 1
        if not token or token.type in ("{", "}") or (is_plain_branch and not statements.is_jump(token)):
            return None
        node = statements.around(token)
        return _Stop(instruction, cell, node, location["scope"]) if node else None

    def _declare(self, declaration: Declaration, start: Builder, lifetimes: list[Instruction]) -> _Local | None:
        """Adds a variable's marker, unless a macro or the compiler made the variable."""
        address, node, operations = declaration
        cell, line, path = self._cell_of(node), node.number("line"), _path(operations)
        is_known_on_entry = not isinstance(address, Instruction) or address.opcode == "alloca"
        if cell is None or path is None or not is_known_on_entry:
            return None
        scope, root = node["scope"], self._roots[cell]
        # A closure's capture of `p.x` is named `p__x`.
        name = node.name.replace("__", ".") if path else node.name
        if not path and not _is_on_line(root, line, name):
            return None
        token = (
            statements.token_at(root, scope.number("line"), scope.number("column")) if scope.text("column") else None
        )
        statement = token and statements.around(token)
        is_deferred = bool(statement and statement.type == "let_declaration" and not tree.field(statement, "value"))
        number, rust_type = len(self._variables), self._types.number(node["type"])
        self._variables.append(Variable(name, line, rust_type, path, is_deferred))
        _mark(start, f"debug.variable {number}, $0;", address)
        users = [] if address.is_constant else [user for user in address.users if isinstance(user, Instruction)]
        lifetimes += (user for user in users if user.callee_name.startswith(_LIFETIMES))
        if is_deferred and (size := self._types.types[rust_type].size):
            beginnings = [Builder.before(user) for user in users if user.callee_name.startswith(_LIFETIME_START)]
            for builder in (start, *beginnings):
                arguments = builder.integer(8, UNASSIGNED_BYTE), builder.integer(64, size), builder.integer(1, 0)
                builder.intrinsic("llvm.memset", [address.type, arguments[1].type], address, *arguments)
        return _Local(number, scope, statement)

    def _cell_of(self, node: DebugNode) -> int | None:
        file = node.child("file")
        return self._cell_numbers.get(posixpath.normpath(file.text("filename"))) if file else None


def _at_start(function: Function) -> Builder:
    instructions = function.blocks[0].instructions
    return Builder.before(next(instruction for instruction in instructions if instruction.opcode != "alloca"))


def _mark(builder: Builder, text: str, *addresses: Value) -> None:
    call = builder.assembly(text, ",".join([*("l" for _ in addresses), "~{memory}"]), *addresses)
    call.attributes.add("nomerge")
    if not addresses:
        call.attributes.add("memory", _ONLY_READS)
    # Without this, LLVM may copy a marker into both arms of a branch, and threads would pass it apart.
    call.attributes.add("convergent")


def _positions_on_entry(stops: dict[Block, list[_Stop]]) -> dict[Block, object]:
    """Returns, for each block, the statement that every thread is in when it gets there, or None if that varies."""
    entry = next(iter(stops))
    on_entry, pending = dict[Block, object]({entry: None}), [entry]
    while pending:
        block = pending.pop()
        on_exit = stops[block][-1].position if stops[block] else on_entry[block]
        for successor in block.successors:
            merged = on_exit if on_entry.get(successor, on_exit) == on_exit else None
            if successor not in on_entry or on_entry[successor] != merged:
                on_entry[successor] = merged
                pending.append(successor)
    return on_entry


def _describe(stop: _Stop, function: int, local_variables: Sequence[_Local]) -> Statement:
    scopes, node = [stop.scope], stop.node
    while scopes[-1].text("spFlags") == "":
        scopes.append(scopes[-1]["scope"])
    row, column = node.start_point
    declared = tuple(local.number for local in local_variables if local.statement == node)
    in_scope = (local.number for scope in reversed(scopes) for local in local_variables if local.scope is scope)
    visible = tuple(dict.fromkeys(number for number in in_scope if number not in declared))
    if stop.instruction.opcode == "ret":
        return Statement(function, stop.cell, row + 1, column + 1, row + 1, "return", visible)
    extent = row + 1, column + 1, statements.last_line(node)
    return Statement(function, stop.cell, *extent, statements.kind(node), visible, declared)


def _is_on_line(root: Node, line: int, name: str) -> bool:
    around = root.descendant_for_point_range((line - 1, 0), (line, 0))
    names = statements.bindings(around)
    return any(node.start_point[0] == line - 1 and tree.text(node).removeprefix("r#") == name for node in names)


def _path(operations: list[str]) -> tuple[int, ...] | None:
    """Converts a DWARF expression to a `Variable.path`. Returns None if it does more than add and dereference."""
    offsets = [0]
    for word in operations:
        if word == "DW_OP_deref":
            offsets.append(0)
        elif word.isdigit():
            offsets[-1] += int(word)
        elif word != "DW_OP_plus_uconst":
            return None
    return tuple(offsets) if operations else ()
