"""Resolves PTX statements into functions and variables. It knows the grammar, but not what any instruction does."""

import collections
import functools
import math
import re
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rustkernel.errors import Place, Unsupported
from rustkernel.isa import ptx_syntax
from rustkernel.isa.ptx_syntax import Brace, Directive, Header, Label, Loc, Marker, Module, Operation, Statement

_FUNCTION = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$%]+)\s*(?:\(([^)]*)\))?(.*)", re.DOTALL)
_VARIABLE = re.compile(r"((?:\.\w+(?:\s+\d+)?\s*)+)([^=]*)(?:=(.*))?", re.DOTALL)
_DECLARATOR = re.compile(r"([\w$%]+)\s*(?:<(\d+)>)?((?:\s*\[\d*\])*)")
_OPERAND = re.compile(r"(?:\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,])+")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_$%][\w$]*")
_TYPE = re.compile(r"pred|(?:[bsuf]|bf)(\d+)(x2)?")
_MAX_REGISTERS = 1 << 20
_STATE_SPACES = ("reg", "param", "global", "const", "shared", "local")
_IGNORED_DIRECTIVES = (".pragma", ".alias")
_MAX_CACHED_PROGRAMS = 16


@dataclass(frozen=True)
class Variable:
    """A declared variable or parameter."""

    name: str
    space: str
    """The state space, such as `global`, `shared` or `param`."""
    type: str
    size: int
    """The size in bytes of the whole variable."""
    align: int
    initial: tuple[str, ...] = ()
    """The elements of the initialiser, flattened."""
    external: bool = False


@dataclass(frozen=True)
class Instruction:
    """One instruction. `@!%p ld.global.u32 %r, [%a]` has the op `ld` and the modifiers `global` and `u32`."""

    op: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    guard: str | None = None
    """The predicate, with a leading `!` when it is negated."""
    place: Place | None = None
    origin: tuple[str, int] | None = field(default=None, compare=False)
    """The function's name, and the instruction's position in its body."""

    @property
    def name(self) -> str:
        """The op with its modifiers, as the PTX spells it."""
        return ".".join((self.op, *self.modifiers))


@dataclass(eq=False)
class Function:
    """A kernel entry or a device function. Names in nested braces are made unique, so the body has one flat scope."""

    name: str
    is_entry: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, tuple[int, ...]]
    """The performance directives, such as `maxntid`, with their numbers."""
    body: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    """The position in `body` that each label marks."""
    tables: dict[str, list[str]] = field(default_factory=dict)
    """The labels in each `.branchtargets` table, by the table's name."""
    registers: dict[str, str] = field(default_factory=dict)
    """The type of each register."""
    variables: dict[str, Variable] = field(default_factory=dict)
    statements: list[Operation] = field(default_factory=list)
    """The statement that each instruction of `body` was resolved from."""

    @functools.cached_property
    def mentions(self) -> set[str]:
        """The names of all the registers, variables, labels and functions that occur in the body's operands."""
        return set(names(" ".join(operand for instruction in self.body for operand in instruction.operands)))


@dataclass
class Program:
    """A whole PTX module."""

    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    external: set[str] = field(default_factory=set)
    """Functions that are declared and never defined."""

    def reachable(self, entry: str) -> list[Function]:
        """Returns a kernel, followed by every function that it may call, directly or indirectly."""
        reached = [entry]
        for name in reached:
            reached += sorted(self.functions[name].mentions & self.functions.keys() - set(reached))
        return [self.functions[name] for name in reached]

    def used(self, entry: str) -> list[Variable]:
        """Returns the variables that a kernel and its callees declare or refer to by name."""
        used: dict[str, Variable] = {}
        for function in self.reachable(entry):
            used |= {name: self.variables[name] for name in sorted(function.mentions & self.variables.keys())}
            used |= function.variables
        return list(used.values())

    def shared_bytes(self, entry: str) -> int:
        """Returns the static shared memory that a kernel uses."""
        return sum(
            variable.size for variable in self.used(entry) if variable.space == "shared" and not variable.external
        )

    def may_recurse(self, entry: str) -> bool:
        """Returns whether a kernel's call graph has a cycle, in which case ptxas cannot bound its stack."""
        for function in self.reachable(entry):
            callees = function.mentions & self.functions.keys()
            if any(function in self.reachable(callee) for callee in callees):
                return True
        return False


def bits(kind: str) -> int:
    """Returns the width in bits of a PTX type such as `u32`, `f16x2` or `pred`."""
    match = _TYPE.fullmatch(kind)
    if not match:
        raise Unsupported(f"the PTX type .{kind} is not known")
    return int(match[1] or 1) * (2 if match[2] else 1)


def is_type(modifier: str) -> bool:
    """Returns whether an instruction's modifier is the name of a type."""
    return _TYPE.fullmatch(modifier) is not None


def names(operand: str) -> list[str]:
    """Returns the registers, variables and labels that an operand mentions."""
    return _NAME.findall(operand)


def rename(operand: str, new_names: Mapping[str, str]) -> str:
    """Returns an operand with other text in place of some of its names."""
    return _NAME.sub(lambda name: new_names.get(name[0], name[0]), operand)


def members(operand: str) -> list[str]:
    """Returns the parts of `{a, b}` or `(a, b)`. Any other operand gives a list of one."""
    return [part for part in operand.strip("{}()").split(",") if part]


def file_label(name: str) -> str:
    """Returns a cell's name for a `.file` directive. PTX is ASCII, and nvdisasm drops any folder from the name."""
    return urllib.parse.quote(name, safe="")


_programs = collections.OrderedDict[str, Program]()


def parse(text: str) -> Program:
    """Parses a whole PTX module. The result is cached and shared, so callers must not change it."""
    program = _programs.pop(text, None) or resolve(ptx_syntax.read(text))
    remember(text, program)
    return program


def remember(text: str, program: Program) -> None:
    """Spares `parse` its work on a text that was printed from the statements of `program`."""
    _programs[text] = program
    if len(_programs) > _MAX_CACHED_PROGRAMS:
        _programs.popitem(last=False)


def resolve(module: Module) -> Program:
    """Returns the program that these statements make up."""
    try:
        return _resolve(module)
    except ValueError:
        raise _unreadable("a number in it is too long") from None


def _resolve(module: Module) -> Program:
    program = Program()
    body: _BodyParser | None = None
    for statement in module:
        if body is not None:
            if body.add(statement):
                program.functions[body.function.name] = body.function
                body = None
        elif isinstance(statement, Header):
            function = _parse_header(statement.text.removesuffix(";"))
            program.external.add(function.name)
            body = _BodyParser(function) if statement.has_body else None
        elif isinstance(statement, Operation):
            raise _unreadable(str(statement))
        elif isinstance(statement, Directive) and statement.text and not statement.text.startswith(_IGNORED_DIRECTIVES):
            program.variables.update((variable.name, variable) for variable in _parse_variables(statement.text))
    if body is not None:
        raise _unreadable(f"the end of {body.function.name}")
    program.external -= program.functions.keys()
    return program


class _BodyParser:
    """Fills in a function's body, one statement at a time."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.place: Place | None = None
        self.scopes: list[tuple[int, dict[str, str]]] = []
        """For each open brace, its position in the body, and the unique name of each thing declared inside it."""
        self.scope_count = 0
        self.label = ""

    def add(self, statement: Statement) -> bool:
        """Adds one statement, and returns whether that statement closes the function."""
        if isinstance(statement, Operation) and self.scopes:
            self._add_instruction(statement)
        elif isinstance(statement, Loc):
            self.place = statement.place
        elif isinstance(statement, Brace) and statement.text == "{":
            self.scopes.append((len(self.function.body), {}))
            self.scope_count += 1
        elif isinstance(statement, Header | Marker) or (not self.scopes and str(statement)):
            raise _unreadable(str(statement))
        elif isinstance(statement, Brace):
            self._rename_since(*self.scopes.pop())
            return not self.scopes
        elif isinstance(statement, Label):
            self.label = self._declare(statement.name)
            self.function.labels[self.label] = len(self.function.body)
        elif isinstance(statement, Directive) and statement.text:
            self._parse_directive(statement.text)
        return False

    def _parse_directive(self, statement: str) -> None:
        if statement.startswith(".branchtargets"):
            self.function.tables[self.label] = names(statement)
        if statement.startswith((".branchtargets", ".callprototype", ".calltargets")):
            # The label before one of these names the directive, and is not a branch target.
            self.function.labels.pop(self.label, None)
        elif not statement.startswith(".pragma"):
            for variable in _parse_variables(statement):
                if variable.space == "reg":
                    self.function.registers[self._declare(variable.name)] = variable.type
                else:
                    self.function.variables[self._declare(variable.name)] = variable

    def _add_instruction(self, statement: Operation) -> None:
        op, *modifiers = statement.opcode.split(".")
        operands = tuple(_OPERAND.findall(statement.operands.replace(" ", "")))
        origin = self.function.name, len(self.function.body)
        self.function.body.append(Instruction(op, tuple(modifiers), operands, statement.guard, self.place, origin))
        self.function.statements.append(statement)

    def _declare(self, name: str) -> str:
        """Returns the name to use for a declaration, which is made unique if it is inside nested braces."""
        if len(self.scopes) == 1:
            return name
        _, unique_names = self.scopes[-1]
        return unique_names.setdefault(name, f"{name}${self.scope_count}")

    def _rename_since(self, start: int, renamed: dict[str, str]) -> None:
        apply = functools.cache(lambda text: rename(text, renamed))
        if renamed:
            self.function.body[start:] = [
                replace(old, operands=tuple(map(apply, old.operands)), guard=old.guard and apply(old.guard))
                for old in self.function.body[start:]
            ]


def _parse_header(header: str) -> Function:
    match = _FUNCTION.search(header)
    if not match:
        raise _unreadable(header)
    results, parameters = (
        [variable for item in (group or "").split(",") if item.strip() for variable in _parse_variables(item)]
        for group in (match[2], match[4])
    )
    directives = {
        name: tuple(map(int, re.findall(r"\d+", values))) for name, values in re.findall(r"\.(\w+)([\d,\s]*)", match[5])
    }
    return Function(match[3], match[1] == "entry", parameters, results, directives)


@functools.lru_cache(maxsize=64)
def _parse_variables(statement: str) -> list[Variable]:
    """The result is cached, because the code of every panic repeats the same declarations."""
    match = _VARIABLE.fullmatch(statement.strip())
    qualifiers = re.findall(r"\.(\w+)(?:\s+(\d+))?", match[1]) if match else []
    flags = [word for word, _ in qualifiers]
    space = next((flag for flag in flags if flag in _STATE_SPACES), None)
    kind = next(filter(is_type, flags), None)
    if not match or not space or not kind:
        raise _unreadable(statement)
    size = max(bits(kind) // 8, 1) * next((int(flag[1]) for flag in flags if flag in ("v2", "v4")), 1)
    # After `.ptr`, an alignment describes the memory pointed to.
    own_qualifiers = qualifiers[: flags.index("ptr")] if "ptr" in flags else qualifiers
    align = next((int(number) for word, number in own_qualifiers if word == "align" and number), size)
    # LLVM leaves out trailing zeros, so the braces may be empty.
    initial = tuple(filter(None, re.sub(r"[{}\s]", "", match[3] or "").split(",")))
    variables = []
    for name, count, shape in _DECLARATOR.findall(match[2]):
        length = math.prod(int(side or len(initial)) for side in re.findall(r"\[(\d*)\]", shape))
        if int(count or 0) > _MAX_REGISTERS:
            raise _unreadable(statement)
        # `%r<3>` declares %r0, %r1 and %r2.
        symbols = [f"{name}{number}" for number in range(int(count))] if count else [name]
        variables += [
            Variable(symbol, space, kind, size * length, align, initial, "extern" in flags) for symbol in symbols
        ]
    return variables


def _unreadable(text: str) -> Unsupported:
    return Unsupported(f"this PTX cannot be read: {' '.join(text.split())[:80]}")
