"""Finds a variable's value after each time that a thread ran a line."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from rustkernel.errors import ArgumentError
from rustkernel.measure.debugging.timeline import Timeline
from rustkernel.model.artifact import describe_line
from rustkernel.model.debug_table import Statement
from rustkernel.simulator.observers.journal import Frame, Step
from rustkernel.syntax import statements, tree

_JUMP = re.compile(rb"(\[0\];)?(return|break|continue)\b")
_JUMP_NODES = ("return_expression", "break_expression", "continue_expression", "try_expression")


class _Visit(NamedTuple):
    """Some threads have begun the line, and not yet left it."""

    frame: Frame
    statements: tuple[Statement, ...]
    """The line's statements that they have begun so far."""
    threads: int
    latest: Statement
    """The last statement that they have begun in this frame, which may be on a later line of a long `let`."""


def collect(timeline: Timeline, name: str, cells: Sequence[int], line: int, threads: int) -> dict[int, list[Any]]:
    """Returns the values by thread, for the threads of a mask. The line is in the first of `cells` that fits."""
    wanted = _choose_statements(timeline, name, cells, line)
    values: dict[int, list[Any]] = {thread: [] for thread in timeline.threads(threads)}
    visits: list[_Visit] = []

    def finish(visit: _Visit, mask: int, position: int, following: Statement | None) -> None:
        if (number := _variable_after(timeline, name, visit, following)) is not None:
            timeline.journal.seek(position)
            finished = timeline.threads(mask)
            for thread, value in zip(finished, timeline.read(visit.frame, number, finished), strict=True):
                values[thread].append(value)

    for position, step in enumerate(timeline.steps):
        starting, is_wanted = step.threads & threads, step.statement in wanted
        if not starting or not (visits or is_wanted):
            continue
        statement, continuing = timeline.statement(position), []
        for visit in visits:
            mask = visit.threads & step.threads
            if others := visit.threads & ~mask:
                continuing.append(visit._replace(threads=others))
            if mask and _continues(visit, step, statement):
                is_on_line = step.frame is visit.frame and statement.line == visit.statements[0].line
                # After a jump, a thread may still pass the branches and loops that it is leaving.
                is_leaving = statement.line < visit.latest.line and _is_jump(timeline, visit.latest)
                latest = statement if step.frame is visit.frame and not is_leaving else visit.latest
                continuing.append(_Visit(visit.frame, visit.statements + (statement,) * is_on_line, mask, latest))
                starting &= ~mask if step.frame is visit.frame else starting
            elif mask:
                finish(visit, mask, position, statement if step.frame is visit.frame else None)
        visits = continuing
        if starting and is_wanted:
            visit = _Visit(step.frame, (statement,), starting, statement)
            if statement.kind == "return":
                finish(visit, starting, position, None)
            else:
                visits.append(visit)
    return values


def _continues(visit: _Visit, step: Step, statement: Statement) -> bool:
    """Whether a step is still part of a visit: a helper's, a later one on the line, or one inside a long `let`."""
    frame, first, last = step.frame, visit.statements[0], visit.statements[-1]
    while frame.caller and frame.depth > visit.frame.depth:
        frame = frame.caller
    if frame is not visit.frame or step.frame is not frame:
        return frame is visit.frame
    if statement.kind == "return" or (statement.kind == "loop" and statement.line <= first.line):
        return False
    if statement.line == first.line:
        return statement.column > last.column or statement.position == first.position
    return first.line < statement.line <= max(begun.last_line for begun in visit.statements)


def _variable_after(timeline: Timeline, name: str, visit: _Visit, following: Statement | None) -> int | None:
    variables, begun = timeline.table.variables, visit.statements
    for statement in reversed(begun):
        declared = [number for number in statement.declared if variables[number].name == name]
        # A branch or a loop binds its pattern only for the threads that go on into its body.
        if bound := [number for number in declared if following and number in following.visible]:
            return bound[-1]
        # The last `let` of a block is out of scope at the next step too, but it has a value unless a jump left it.
        if declared and statement.kind == "let":
            return None if _is_jump(timeline, visit.latest) or _was_left(timeline, statement) else declared[-1]
        if declared and statement is begun[-1]:
            return None
    return next((scope[name] for scope in map(timeline.in_scope, reversed(begun)) if name in scope), None)


def _is_jump(timeline: Timeline, statement: Statement) -> bool:
    line = timeline.artifact.request.cells[statement.cell].text.split("\n")[statement.line - 1]
    return _JUMP.match(line.encode(), statement.column - 1) is not None


def _was_left(timeline: Timeline, let: Statement) -> bool:
    """Whether a `let` whose variables are out of scope at the next step was left by a jump with no step of its own."""
    return _may_jump_over_more(timeline.artifact.request.cells[let.cell].text, let.line, let.column)


@functools.lru_cache(maxsize=16)
def _may_jump_over_more(source: str, line: int, column: int) -> bool:
    token = statements.token_at(tree.parse(source), line, column)
    if not token or not (node := statements.around(token)) or not node.parent:
        return False
    return tree.children(node.parent)[-1] != node and any(tree.descendants(node, *_JUMP_NODES))


def _choose_statements(timeline: Timeline, name: str, cells: Sequence[int], line: int) -> set[int]:
    """Returns the statements with which a visit to the line starts. Raises if none has such a variable."""
    table, known_names = timeline.table, dict[str, None]()

    def names(statement: Statement) -> list[str]:
        return [table.variables[number].name for number in (*statement.visible, *statement.declared)]

    has_statement = False
    for cell in cells:
        on_line = {number: found for number, found in enumerate(table.statements) if found.covers(cell, line)}
        has_statement |= bool(on_line)
        known_names |= dict.fromkeys(known for found in on_line.values() for known in names(found))
        functions = {found.function for found in on_line.values() if name in names(found)}
        # A closure sees the variables that it captures, but the line belongs to the function around it.
        functions = {number for number in functions if table.functions[number] != "closure"} or functions
        if on_line := {number: found for number, found in on_line.items() if found.function in functions}:
            innermost = max(found.line for found in on_line.values())
            on_line = {number: found for number, found in on_line.items() if found.line == innermost}
            # In a loop that is all on one line, each run of the body counts, and not the last test of the heading.
            for kind in ("return", "loop"):
                on_line = {number: found for number, found in on_line.items() if found.kind != kind} or on_line
            return set(on_line)
    where, kernel = describe_line(timeline.artifact.request.cells, cells[0], line), timeline.launch.signature.name
    if not has_statement and _is_dead_code(timeline.artifact.request.cells[cells[0]].text, line, name):
        return set()
    if not has_statement:
        raise ArgumentError(f"{kernel}: {where} has no statement. Lines count from 1, with any `%%rustkernel` line.")
    listing = f" It has `{'`, `'.join(known_names)}`." if known_names else ""
    raise ArgumentError(f"{kernel}: {where} has no variable `{name}` in scope.{listing}")


def _is_dead_code(source: str, line: int, name: str) -> bool:
    """Whether a line has a statement for which the compiler made no code, in a function that uses the name."""
    text = "".join(source.split("\n")[line - 1 : line])
    token = statements.token_at(tree.parse(source), line, len(text) - len(text.lstrip()) + 1) if line else None
    if not token or tree.is_comment(token) or text.strip(" \t{}") == "" or not (node := statements.around(token)):
        return False
    while node.parent and node.type != "function_item":
        node = node.parent
    return name in tree.identifiers(node)
