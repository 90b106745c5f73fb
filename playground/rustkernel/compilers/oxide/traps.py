"""Replaces each trap in cuda-oxide's PTX with a panic marker that has a message and a source position.

A trap has neither, so they are recovered from three sources:

- The MIR has both. A kernel's panics come in the same order there as in the LLVM IR, whose block labels the PTX keeps.
- The branch to the trap has the position, unless rustc inlined that branch from a library, as it does for `unwrap`.
- The source has the message of a macro such as `assert!`.

From version 0.5, the backend also checks the index of a `SharedArray`. The MIR shows that only as a call of `index`.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from rustkernel.compilers.oxide.positions import Positions
from rustkernel.compilers.simt import line_info
from rustkernel.errors import Place
from rustkernel.isa import ptx, ptx_syntax
from rustkernel.isa.ptx_syntax import Header, Label, Loc, Marker, Module, Operation, Statement
from rustkernel.model.artifact import Cell
from rustkernel.syntax import tree

_MIR_SPAN = r"at (?:\./)?(?P<file>[^:]+):(?P<line>\d+):(?P<column>\d+)"
_MIR_SCOPE = re.compile(rf"(?P<indent> *)scope (?P<scope>\d+) (?:\(inlined .*\) )?\{{(?: // {_MIR_SPAN})?")
_MIR_PANIC = re.compile(
    r' +(?:assert\(.*?"(?P<check>.*?)"|_\d+ = (?P<callee>.*?)\((?P<arguments>.*)\) -> (?:unwind|bb\d+;))'
    rf".*// scope (?P<scope>\d+) {_MIR_SPAN}"
)
_MIR_SHARED_INDEX = re.compile(
    rf" +_\d+ = <[\w:]*SharedArray<.* as [\w:]*Index(?:Mut)?<usize>>::index.*// scope (?P<scope>\d+) {_MIR_SPAN}"
)
_ASSERT_FUNCTION = "__assertfail"
# The message for a MIR assertion or callee that contains each key.
_MESSAGES = {
    "index out of bounds": "index out of bounds",
    "attempt to divide": "attempt to divide by zero",
    "attempt to calculate the remainder": "attempt to calculate the remainder with a divisor of zero",
    "`{} + {}`": "attempt to add with overflow",
    "`{} - {}`": "attempt to subtract with overflow",
    "`{} * {}`": "attempt to multiply with overflow",
    "`{} / {}`": "attempt to divide with overflow",
    "attempt to compute the remainder": "attempt to calculate the remainder with overflow",
    "attempt to negate": "attempt to negate with overflow",
    "attempt to shift left": "attempt to shift left with overflow",
    "attempt to shift right": "attempt to shift right with overflow",
    "option::unwrap_failed": "called `Option::unwrap()` on a `None` value",
    "result::unwrap_failed": "called `Result::unwrap()` on an `Err` value",
    "assert_failed": "assertion failed",
    "slice_index_fail": "range out of bounds for the slice",
}
_DEFAULT_MACRO_MESSAGES = {
    "unreachable": "internal error: entered unreachable code",
    "todo": "not yet implemented",
    "unimplemented": "not implemented",
    "panic": "explicit panic",
}

_Block = tuple[str, str]
"""A function's name, and the label of one of its basic blocks in the LLVM IR."""


@dataclass(frozen=True)
class _Panic:
    is_check: bool
    """Whether it is a check that rustc inserted, for an index or a division. Any other panic is a call."""
    message: str
    place: Place | None
    is_shared_index: bool = False
    """Whether it is the index of a `SharedArray`, which the backend may or may not check."""


def mark_panics(module: Module, ir: str, mir: str, cells: Sequence[Cell], debug: bool = False) -> None:
    """Puts a `panic.begin` marker and an `exit` in place of each trap. simt/panics.py expands those."""
    functions = {
        path: _panics_in_mir(body, cells) for path, body in re.findall(r"^fn (.+?)\((.*?)^\}", mir, re.M | re.S)
    }
    condition_places = _condition_places(ir, cells)
    panic_in_block = _match_panics_to_blocks(ir, functions, condition_places)
    shared_indices = [panic for panics in functions.values() for panic in panics if panic.is_shared_index]
    panic_at: dict[Place | None, _Panic] = {panic.place: panic for panic in panic_in_block.values() if panic.place}
    shared_index_at: dict[Place | None, _Panic] = {panic.place: panic for panic in shared_indices if panic.place}
    branch_places = _branch_places(module, cells)
    replacements: dict[Statement, list[Statement]] = {}
    function, label, branch = "", "", None
    for statement, following in itertools.pairwise(module):
        if isinstance(statement, Header):
            function, label, branch = statement.name, "", None
            if function == _ASSERT_FUNCTION:
                replacements[statement] = []
        elif block := _block_name(statement):
            label = "".join(re.findall(r"// %(?!bb\.\d+:)(\S+)", statement.comment)[:1])
            branch = condition_places.get((function, label)) or branch_places.get(block)
        elif _is_trap(statement):
            # Only the trap of a check is followed by `exit` on the same line.
            is_check = following.shares_line and str(following) == "exit;"
            # The last branch before a call that panics may be another panic's check, which passed.
            if not is_check and branch in panic_at and panic_at[branch].is_check:
                branch = None
            from_mir = panic_in_block.get((function, label))
            from_place = panic_at.get(branch) or (shared_index_at.get(branch) if is_check else None)
            panic = from_mir or from_place or _Panic(is_check, "", None)
            message, place = panic.message, panic.place or branch
            if not panic.is_check and not panic.place:
                message, place = _from_source(cells, branch, function if from_mir else "", message, debug)
            # For code that has no position, the backend gives the function's first line.
            if place and re.match(r"#\[|(pub\S* |unsafe )*fn ", _text_at(cells, place)):
                place = None
            text = (message or "the kernel panicked").replace("\n", "\\n")
            marker = Marker(f"panic.begin 0, 0, {text}")
            replacements[statement] = [line_info.llc_directive(cells, place), marker, Operation("exit")]
    ptx_syntax.replace(module, replacements)


def _is_trap(statement: Statement) -> bool:
    """A guarded trap is the user's own assembly, which simt/panics.py deals with."""
    if not isinstance(statement, Operation) or statement.guard:
        return False
    return statement.op == "trap" or (statement.op == "call" and _ASSERT_FUNCTION in ptx.names(statement.operands))


def _block_name(statement: Statement) -> str | Statement | None:
    """Returns what identifies the basic block that a statement starts, if it starts one.

    llc starts a block with a label, or with a comment if nothing branches to it. The IR's label follows in a comment.
    """
    if isinstance(statement, Label):
        return statement.name if statement.name.startswith("$L__BB") else None
    return statement if statement.comment.startswith("// %bb.") else None


def _branch_places(module: Module, cells: Sequence[Cell]) -> dict[str | Statement, Place | None]:
    """Returns the position of the branch to each PTX block, by `_block_name`."""
    places: dict[str | Statement, Place | None] = {}
    current = last_branch = None
    for statement in module:
        if isinstance(statement, Loc):
            current = line_info.place_in_comment(statement.comment, cells)
        elif isinstance(statement, Operation) and statement.op == "bra":
            if statement.guard or current:
                last_branch = current
            places.setdefault(statement.operands, last_branch)
        elif block := _block_name(statement):
            places.setdefault(block, last_branch)
    return places


def _condition_places(ir: str, cells: Sequence[Cell]) -> dict[_Block, Place | None]:
    """Returns the position of the condition that leads to each block of the unoptimised IR.

    The PTX may have lost that position, because the optimiser merges conditions into a switch.
    """
    positions = Positions(ir, cells)
    places: dict[_Block, Place | None] = {}
    for function, body in re.findall(r"^define [^@\n]*@([\w$]+)(.*?)^\}", ir, re.M | re.S):
        locations = dict(re.findall(r"^ *(%\S+) = .*!dbg (!\d+)", body, re.M))
        for condition, *labels in re.findall(r"br i1 (%\S+), label %(\w+), label %(\w+)", body):
            place = positions.place(locations.get(condition, ""))
            places |= {(function, label): place for label in labels}
    return places


def _match_panics_to_blocks(
    ir: str, functions: Mapping[str, Sequence[_Panic]], condition_places: Mapping[_Block, Place | None]
) -> dict[_Block, _Panic]:
    """Pairs each kernel's panics in the MIR with its trapping blocks in the IR. Checks and calls are paired apart."""
    matched: dict[_Block, _Panic] = {}
    for symbol, body in re.findall(r"^define ptx_kernel void @([\w$]+)(.*?)^\}", ir, re.M | re.S):
        kernel_path = re.compile(rf"kernel_\w{{8}}_{_kernel_name(symbol)}$")
        panics = next((found for path, found in functions.items() if kernel_path.search(path)), ())
        bodies = re.findall(r"^(\w+):\n((?:  .*\n)*)", body, re.M)
        for is_check, trap in ((True, "@llvm.trap"), (False, '"trap;"')):
            blocks = [(symbol, label) for label, text in bodies if trap in text]
            matched |= _pair(blocks, [panic for panic in panics if panic.is_check == is_check], condition_places)
    return matched


def _pair(
    blocks: Sequence[_Block], panics: Sequence[_Panic], condition_places: Mapping[_Block, Place | None]
) -> Iterator[tuple[_Block, _Panic]]:
    """Pairs blocks with panics in order. If their counts differ, the order cannot be trusted, and none is paired.

    Any checks that the backend has added for `SharedArray` indices are first set apart by their positions.
    """
    for place in {panic.place for panic in panics if panic.is_shared_index and panic.place}:
        here = [block for block in blocks if condition_places.get(block) == place]
        # In `S[i] / n`, the index and the division start at the same place.
        candidates = [panic for panic in panics if panic.place == place]
        asserts = [panic for panic in candidates if not panic.is_shared_index]
        if len(here) > len(asserts):
            if len(here) == len(candidates):
                yield from zip(here, candidates, strict=True)
            blocks = [block for block in blocks if block not in here]
            panics = [panic for panic in panics if panic.place != place]
    asserts = [panic for panic in panics if not panic.is_shared_index]
    if len(blocks) == len(asserts):
        yield from zip(blocks, asserts, strict=True)


def _panics_in_mir(body: str, cells: Sequence[Cell]) -> list[_Panic]:
    """Returns a MIR function's panics in order. One that was inlined from a library gets the position of the call."""
    cell_indices = {cell.name: index for index, cell in enumerate(cells)}
    place_of_scope: dict[str, Place | None] = {}
    place_at_indent: dict[int, Place | None] = {}
    panics = []

    def place_in_cell(span: re.Match[str]) -> Place | None:
        if span["file"] not in cell_indices:
            return None
        return Place(cell_indices[span["file"]], int(span["line"]), int(span["column"]))

    for line in body.split("\n"):
        if scope := _MIR_SCOPE.match(line):
            # A scope outside the cells inherits the position of its parent, which is indented by four spaces less.
            indent = len(scope["indent"])
            place = place_in_cell(scope) or place_at_indent.get(indent - 4)
            place_of_scope[scope["scope"]] = place_at_indent[indent] = place
        elif index := _MIR_SHARED_INDEX.match(line):
            place = place_in_cell(index) or place_of_scope.get(index["scope"])
            panics.append(_Panic(True, _MESSAGES["index out of bounds"], place, is_shared_index=True))
        elif panic := _MIR_PANIC.match(line):
            message = next((text for key, text in _MESSAGES.items() if key in (panic["check"] or panic["callee"])), "")
            if not message and (literal := re.match(r'const "((?:[^"\\]|\\.)*)"', panic["arguments"] or "")):
                message = re.sub(r'\\(["\\])', r"\1", literal[1])
            place = place_in_cell(panic) or place_of_scope.get(panic["scope"])
            panics.append(_Panic(bool(panic["check"]), message, place))
    return panics


def _from_source(
    cells: Sequence[Cell], branch: Place | None, kernel: str, message: str, debug: bool
) -> tuple[str, Place | None]:
    """Returns the message and the position of the panicking macro that a trap comes from, if only one can be meant.

    The search widens outwards from the position of `branch`, and ends with the whole body of the entry `kernel`.
    """
    is_comparison = message == _MESSAGES["assert_failed"]
    macros = ("assert_eq", "assert_ne") if is_comparison else (*_DEFAULT_MACRO_MESSAGES, "assert", "gpu_assert")
    if debug:
        macros += tuple(f"debug_{name}" for name in macros)
    for cell, region in _search_regions(cells, branch, kernel):
        calls = [call for call in tree.descendants(region, "macro_invocation") if _macro_name(call) in macros]
        if len(calls) == 1:
            (call,) = calls
            message = f"{tree.without_comments(call)} failed" if is_comparison else message or _macro_message(call)
            return message, Place(cell, call.start_point.row + 1, call.start_point.column + 1)
    # A branch in a library's function has the position of the call, which is also the position of the panic.
    return message, None if kernel else branch


def _search_regions(cells: Sequence[Cell], branch: Place | None, kernel: str) -> list[tuple[int, Node]]:
    """Returns the nodes around `branch` within its block, innermost first, and then the kernel's function.

    Each node is paired with the index of its cell.
    """
    regions = []
    if branch:
        text = cells[branch.cell].text
        point = branch.line - 1, len(text.split("\n")[branch.line - 1][: max(branch.column - 1, 0)].encode())
        node = tree.parse(text).named_descendant_for_point_range(point, point)
        while node and node.type not in ("block", "function_item"):
            regions.append((branch.cell, node))
            node = node.parent
    for index, cell in enumerate(cells):
        functions = tree.descendants(tree.parse(cell.text), "function_item")
        regions += [(index, function) for function in functions if tree.name(function) == _kernel_name(kernel)]
    return regions


def _macro_name(call: Node) -> str:
    return tree.text(tree.field(call, "macro")).split("::")[-1]


def _macro_message(call: Node) -> str:
    arguments = tree.without_comments(call.named_children[-1])[1:-1].strip()
    if literal := re.search(r'(?:^|, ?)"((?:[^"\\]|\\.)*)"', arguments):
        return literal[1]
    return _DEFAULT_MACRO_MESSAGES.get(_macro_name(call)) or f"assertion failed: {arguments}"


def _kernel_name(symbol: str) -> str:
    """Removes the suffix that marks an instance of a generic kernel."""
    return symbol.split("_TID_")[0]


def _text_at(cells: Sequence[Cell], place: Place) -> str:
    return cells[place.cell].text.split("\n")[place.line - 1][max(place.column - 1, 0) :].lstrip()
