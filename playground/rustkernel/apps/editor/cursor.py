"""Tells what kind of name stands at the editor's cursor, from the text before it."""

import re
from dataclasses import dataclass
from typing import Literal

from rustkernel.apps.editor import lexical

PLACEHOLDER = "rustkernel_cursor"
"""Stands for the name at the cursor, in the text that `Cursor.closed_source` returns."""

_KEYWORDS_BEFORE_EXPRESSION = ("if", "in", "while", "match", "return", "else", "mut", "break", "let", "as")
_USE = re.compile(r"\buse\s+([\w\s:{},*]*)\Z")
_AWAITS_BLOCK = re.compile(r"\b(?:if|while|for|match|fn|impl|struct|enum|trait|mod)\b[^{}]*\Z")
_AWAITS_SEMICOLON = re.compile(r"(?:^|[]}])\s*(?:pub\s+)?(?:let|use|type|(?:const|static)(?!\s+(?:unsafe\s+)?fn))\b")


@dataclass(frozen=True)
class Cursor:
    """The name that is being typed, or is pointed at."""

    source: str
    start: int
    end: int
    role: Literal["name", "member", "import", "attribute", "derive"]
    qualifier: str
    """The expression before the `.` of a member, or else the path before the name, with its last `::`."""
    code: str
    """The source before the name, as `lexical.mask` returns it."""

    @property
    def word(self) -> str:
        return self.source[self.start : self.end]

    def closed_source(self) -> str:
        """Returns the source up to the name, continued in the shortest way that completes every open construct."""
        openers = lexical.open_brackets(self.code)
        pieces, end, inner = [self.source[: self.start], PLACEHOLDER], len(self.code), PLACEHOLDER
        for opener in [*reversed(openers), -1]:
            statement = _without_groups(self.code[opener + 1 : end]).rpartition(";")[2] + inner
            bracket = self.code[opener] if opener >= 0 else ""
            pieces.append(_completion(statement, is_in_block=bracket in ("{", "")) + lexical.CLOSERS.get(bracket, ""))
            end, inner = opener, bracket + lexical.CLOSERS.get(bracket, "")
        return "".join(pieces)

    def struct_being_built(self) -> str:
        """Returns the path of `Point` if the name would be a field in `Point { … }`."""
        openers = lexical.open_brackets(self.code)
        if not openers or self.code[openers[-1]] != "{" or not self.code.rstrip().endswith(("{", ",")):
            return ""
        path = re.search(r"(\b(?:struct|impl|for|enum)\s+|->\s*)?([\w:]+)\s*\Z", self.code[: openers[-1]][-200:])
        return path[2] if path and not path[1] else ""


def enclosing_calls(before: str) -> list[int]:
    """Returns the end of the name of each function or macro whose arguments this text leaves open, innermost first."""
    code, ends = lexical.mask(before), []
    for opener in reversed(lexical.open_brackets(code)):
        callee = code[:opener].rstrip()
        if code[opener] == "(" or callee.endswith("!"):
            callee = callee.removesuffix("!")
            ends.append(_turbofish_start(callee, len(callee)))
    return ends


def at(source: str, position: int, is_whole_word: bool = False) -> Cursor | None:
    """Reads the name that ends at a position, or that surrounds it. Returns None in a comment, a string or a number."""
    if not lexical.ends_in_code(source[:position]):
        return None
    start = _word_start(source, position)
    end = position + len(re.split(r"\W", source[position:], maxsplit=1)[0]) if is_whole_word else position
    code = lexical.mask(source[:start])
    before = code.rstrip()
    if source[start:end][:1].isdigit() or code.endswith("'"):
        return None
    if before.endswith(".") and not before.endswith(".."):
        receiver = source[_expression_start(code, len(before) - 1) : len(before) - 1]
        # After `1.` comes a digit more often than a method.
        is_number = receiver.replace("_", "").isdecimal() and start == end
        return None if is_number else Cursor(source, start, end, "member", receiver, code)
    if tree := _USE.search(code):
        return Cursor(source, start, end, "import", _import_prefix(tree[1]), code)
    path_start = _expression_start(code, len(before) - 2) if before.endswith("::") else len(code)
    path, lead = code[path_start:].strip(), code[:path_start][-200:]
    if re.search(r"#!?\s*\[\s*\Z", lead):
        return Cursor(source, start, end, "attribute", path, code)
    return Cursor(source, start, end, "derive" if re.search(r"\bderive\([\w\s,:]*\Z", lead) else "name", path, code)


def _word_start(text: str, end: int) -> int:
    while end and (text[end - 1].isalnum() or text[end - 1] == "_"):
        end -= 1
    return end


def _turbofish_start(code: str, end: int) -> int:
    """Returns the start of the `::<…>` that ends here, or `end` if there is none."""
    start = lexical.group_start(code, end, "<", ">") if code[:end].endswith(">") else None
    return start - 2 if start and code[:start].endswith("::") else end


def _expression_start(code: str, end: int) -> int:
    """Walks back over a chain of names, calls, indices and fields."""
    while True:
        end = len(code[:end].rstrip())
        while code[:end].endswith((")", "]", "?")):
            closer = code[end - 1]
            opener = end - 1 if closer == "?" else lexical.group_start(code, end, "(["[closer == "]"], closer)
            if opener is None:
                return end
            end = opener - code[:opener].endswith("!") * (_word_start(code, opener - 1) < opener - 1)
        if code[:end].endswith("}") and (opener := lexical.group_start(code, end, "{", "}")) is not None:
            return _word_start(code, len(code[:opener].rstrip()))
        start = _word_start(code, end := _turbofish_start(code, end))
        if code[start:end] in _KEYWORDS_BEFORE_EXPRESSION:
            return end
        before = code[:start].rstrip()
        if start == end or before.endswith("..") or not before.endswith((".", "::")):
            return start
        end = len(before) - (1 if before.endswith(".") else 2)


def _import_prefix(text: str) -> str:
    """Returns `a::c::` for the unfinished tree `a::{b, c::{d, `."""
    prefixes = [""]
    for token in re.findall(r"\w+|::|[{},]", text):
        if token == "{":
            prefixes.append("")
        elif token == "}" and len(prefixes) > 1:
            prefixes.pop()
        else:
            prefixes[-1] = "" if token == "," else prefixes[-1] + token
    return "".join(prefixes)


def _without_groups(code: str) -> str:
    """Empties every pair of brackets."""
    kept, depth = [], 0
    for piece in re.split(r"([][(){}])", code):
        depth = max(depth - (piece in (")", "]", "}")), 0)
        kept += [] if depth else [piece]
        depth += piece in lexical.CLOSERS
    return "".join(kept)


def _completion(statement: str, is_in_block: bool) -> str:
    """Returns what an unfinished statement lacks."""
    last_part = re.split(r"[=|]|\{\}(?!\s*[,>])", statement)[-1]
    text = ">" * (len(re.findall(r"\w<|::<", last_part)) - len(re.findall(r"(?<![-= ])>", last_part)))
    if re.search(r"\b(?:if|while)\s+let\b[^=]*\Z", statement):
        text += " = 0"
    elif re.search(r"\bfor\b(?!.*\bin\b)[^{}]*\Z", statement) and not re.search(r"\bimpl\b[^{}]*\Z", statement):
        text += " in 0"
    if _AWAITS_BLOCK.search(statement):
        text += " {}"
    return text + ";" * bool(is_in_block and _AWAITS_SEMICOLON.search(statement))
