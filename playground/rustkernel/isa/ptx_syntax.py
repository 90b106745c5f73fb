"""Reads PTX text as a list of statements, and prints such a list. The compilers' steps edit PTX in this form.

Reading never fails, so that ptxas can be asked about invalid inline assembly. ptx.py resolves the statements.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rustkernel.errors import Place

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_STRING_OR_COMMENT = re.compile(f"({_STRING})|{_COMMENT}", re.DOTALL)


def _up_to(ends: str) -> str:
    """Returns a pattern for the text before the first of these characters that is outside a string or a comment."""
    return rf'(?:[^{ends}/"]++|{_STRING}|{_COMMENT}|[/"])*+'


_STATEMENT = re.compile(
    rf"""(?P<space>\s*+(?:/\*.*?(?:\*/|\Z)\s*+)*+)(?:
        (?P<loc>\.loc\s+(?P<file>\d{{1,9}})\s+(?P<line>\d{{1,9}})\s+(?P<column>\d{{1,9}})[^\n/]*)
      | (?P<label>[\w$%]++)\s*:(?!:)
      | (?P<marker>panic\.[^\n]*)
      | (?P<operation>(?:@\s*(?P<guard>!?\s*[\w$%]+)(?:\s|{_COMMENT})++)?(?P<opcode>[a-z][\w.:]*+)
            (?P<operands>{_up_to(";")});)
      | (?P<comment>//[^\n]*)
      | (?P<brace>[{{}}])
      | (?P<setting>\.(?P<name>version|target|address_size|file)\b(?P<value>(?:{_STRING}|[^\n/])*))
      | (?P<section>\.section{_up_to("{")}\{{{_up_to("}")}\}})
      | (?P<header>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b{_up_to("{;")};?)
      | (?P<directive>(?=\S){_up_to(";")});?
    )""",
    re.VERBOSE | re.DOTALL,
)
_TRAILING_COMMENT = re.compile(r"[ \t]*(//[^\n]*)")
_FUNCTION_NAME = re.compile(r"\.(?:entry|func)\s*(?:\([^)]*\))?\s*([\w$%]*)")


@dataclass(eq=False, slots=True, kw_only=True)
class Statement:
    """Any statement. One that is of no subclass is a comment alone."""

    comment: str = ""
    """The comment that ends the statement's line, with its `//`."""
    shares_line: bool = False
    """Whether the statement is on the same line as the one before it."""

    def __str__(self) -> str:
        return ""


@dataclass(eq=False, slots=True)
class Operation(Statement):
    """An instruction, as it is spelt."""

    opcode: str
    """The op with its modifiers, such as `ld.global.u32`."""
    operands: str = ""
    guard: str | None = None
    """The predicate, with a leading `!` when it is negated."""

    @property
    def op(self) -> str:
        return self.opcode.partition(".")[0]

    def __str__(self) -> str:
        guard = f"@{self.guard} " if self.guard else ""
        gap = " " if self.shares_line else " \t"
        return f"{guard}{self.opcode}{gap}{self.operands};" if self.operands else f"{guard}{self.opcode};"


@dataclass(eq=False, slots=True)
class Label(Statement):
    name: str

    def __str__(self) -> str:
        return f"{self.name}:"


@dataclass(eq=False, slots=True)
class Loc(Statement):
    """A `.loc` directive. File N is the cell with index N - 1, and line 0 means that there is no position."""

    place: Place | None

    def __str__(self) -> str:
        place = self.place
        return f".loc\t{place.cell + 1} {place.line} {place.column}" if place else ".loc\t1 0 0"


@dataclass(eq=False, slots=True)
class Setting(Statement):
    """A `.version`, `.target`, `.address_size` or `.file` directive."""

    name: str
    value: str

    def __str__(self) -> str:
        return f".{self.name} {self.value}"


@dataclass(eq=False, slots=True)
class _Verbatim(Statement):
    text: str

    def __str__(self) -> str:
        return self.text


class Brace(_Verbatim):
    """The `{` or `}` of a function's body, or of a scope inside it."""


class Section(_Verbatim):
    """A whole `.section` of debug information."""


class Marker(_Verbatim):
    """One of our `panic.` pseudo-instructions, which take the rest of their line. compilers/simt/ expands them."""


class Directive(_Verbatim):
    """A declaration, or any other text that ends in a semicolon. `text` leaves that semicolon out."""

    def __str__(self) -> str:
        return f"{self.text};"


class Header(_Verbatim):
    """A function's header, which ends in a semicolon if no body follows."""

    @property
    def name(self) -> str:
        return str(_FUNCTION_NAME.findall(self.text)[0])

    @property
    def has_body(self) -> bool:
        return not self.text.endswith(";")


Module = list[Statement]


def read(text: str) -> Module:
    """Returns the statements of a module, or of a piece of one."""
    module, position = Module(), 0
    while match := _STATEMENT.match(text, position):
        statement, position = _statement(match), match.end()
        statement.shares_line = bool(module) and "\n" not in match["space"]
        if trailing := _TRAILING_COMMENT.match(text, position):
            statement.comment, position = trailing[1].rstrip(), trailing.end()
        module.append(statement)
    return module


def operation_lines(text: str, function: str) -> list[int]:
    """Returns the line of the text, counted from 1, on which each of a function's instructions starts."""
    header = re.search(rf"\.(?:entry|func)\s*(?:\([^)]*\))?\s*{re.escape(function)}(?![\w$])[^;{{]*\{{", text)
    position, depth, numbers = header.end() if header else len(text), 1, []
    line = text.count("\n", 0, position) + 1
    while depth and (match := _STATEMENT.match(text, position)):
        if match["operation"]:
            numbers.append(line + match["space"].count("\n"))
        depth += (match["brace"] == "{") - (match["brace"] == "}")
        line, position = line + match[0].count("\n"), match.end()
    return numbers


def _statement(match: re.Match[str]) -> Statement:
    kind = match.lastgroup or ""
    if kind == "operation":
        guard = match["guard"] and "".join(match["guard"].split())
        return Operation(match["opcode"], " ".join(_without_comments(match["operands"]).split()), guard)
    if kind == "loc":
        line = int(match["line"])
        return Loc(Place(int(match["file"]) - 1, line, int(match["column"])) if line else None)
    text = match[kind]
    if kind == "label":
        return Label(text)
    if kind == "comment":
        return Statement(comment=text.rstrip())
    if kind == "setting":
        return Setting(match["name"], match["value"].strip())
    if kind in ("header", "directive"):
        return (Header if kind == "header" else Directive)(_without_comments(text).rstrip())
    return {"brace": Brace, "marker": Marker, "section": Section}[kind](text)


def _without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda token: token[1] or " ", text) if "/" in text else text


def write(module: Iterable[Statement]) -> str:
    """Returns the text of these statements."""
    return "".join([f"{text}\n" for _, text in _texts(module)])


def lines(module: Iterable[Statement]) -> list[tuple[Place | None, str]]:
    """Returns each line of the statements' text, with the source position that applies to it."""
    return [(place, line) for place, text in _texts(module) for line in text.split("\n")]


def _texts(module: Iterable[Statement]) -> list[tuple[Place | None, str]]:
    """Returns the text and the source position of each run of statements that share a line."""
    texts: list[tuple[Place | None, str]] = []
    place, depth, is_open = None, 0, False
    for statement in module:
        kind, text = type(statement), str(statement)
        if isinstance(statement, Loc):
            place = statement.place
        elif kind is Header:
            place = None
        depth -= kind is Brace and text == "}"
        line = f"{text} {statement.comment}".lstrip() if statement.comment else text
        if statement.shares_line and is_open:
            texts[-1] = place, f"{texts[-1][1]} {line}"
        else:
            texts.append((place, f"\t{line}" if depth > 0 and kind is not Label else line))
        # Whatever follows one of these on its line would be read as a part of it.
        is_open = not statement.comment and kind not in (Loc, Setting, Marker)
        if kind is Brace and text == "{":
            depth += 1
        elif kind is Brace and not depth:
            texts.append((None, ""))
    return texts


def functions(module: Module) -> Iterator[tuple[Header, Module]]:
    """Yields the header of each function that has a body, with all of its statements, from that header on."""
    header, start, depth = None, 0, 0
    for index, statement in enumerate(module):
        if isinstance(statement, Header):
            header, start = statement, index
        elif isinstance(statement, Brace):
            depth += 1 if statement.text == "{" else -1
            if header and not depth:
                yield header, module[start : index + 1]


def setting(module: Module, name: str) -> Setting:
    """Returns the module's `.version`, `.target` or `.address_size` directive."""
    return next(statement for statement in module if isinstance(statement, Setting) and statement.name == name)


def replace(module: Module, replacements: dict[Statement, list[Statement]]) -> None:
    """Puts other statements in place of each key. To insert statements, list the key among them."""
    if replacements:
        module[:] = [new for old in module for new in replacements.get(old, (old,))]


def under_guard(guard: str | None, statements: list[Statement]) -> list[Statement]:
    """Returns code that runs these statements only where a predicate holds."""
    if not guard:
        return statements
    skip = Operation("bra", "$__rustkernel_skip", guard[1:] if guard.startswith("!") else f"!{guard}", shares_line=True)
    return [Brace("{"), skip, *statements, Label(skip.operands), Brace("}", shares_line=True)]
