"""Makes rustc's expansion of a crate fit for tree-sitter, whose grammar lacks the unstable syntax that `core` uses.

One error in a function's body can cost the parser the rest of the file, so every body is dropped first.
"""

import re

from rustkernel.apps.editor import lexical, reader

# What stands before the braces of a function, a macro or a constant. A const generic argument is in braces too.
_BEFORE_BODY = re.compile(r"(?s)\b(?:fn \w|macro(?:_rules!)? \w|(?:const|static) [\w ]+:.*=).*(?<![<,\s])\s*\Z")
_MACRO = re.compile(r"(?s)\b(?P<public>pub )?(?:pub\([^)]*\) )?macro (?P<name>\w+)\s*(?P<parameters>\(.*\))?\s*\Z")
_UNSTABLE_KEYWORDS = re.compile(
    r"\b(?:const|auto)\s+(?=(?:unsafe\s+)?(?:auto\s+)?(?:trait|impl)\b)|\bsafe\s+(?=fn\b|static\b)"
    r"|\s*\+\s*\[const\]\s*Destruct\b|\[const\]\s*"
    r"|\bdefault\s+(?=(?:const\s+|unsafe\s+)*(?:fn|type|impl)\b)"
    r"|(?<![*<,])(?<!, )\bconst\s+(?=(?:::)?\w+(?:::|<|\s+for\b))"
)


def declarations(expanded: str) -> str:
    """Returns the source's declarations, with their doc comments and with empty bodies."""
    masked, pieces = lexical.mask(expanded), []
    start = body_depth = 0
    for mark in re.finditer(r"[{}]|;(?=\n)", masked):
        if body_depth:
            body_depth += (mark[0] == "{") - (mark[0] == "}")
        else:
            text, code = expanded[start : mark.start()], masked[start : mark.start()]
            if mark[0] == "{" and _BEFORE_BODY.search(code.rstrip()):
                body_depth = 1
                macro = _as_macro_rules(text, code, masked[mark.end() : mark.end() + 60])
                pieces.append(macro or f"{_without_unstable_keywords(text, code)}{{}}")
            else:
                pieces.append(_without_unstable_keywords(text, code) + mark[0])
        start = mark.end()
    return "".join(pieces)


def _without_unstable_keywords(text: str, code: str) -> str:
    for keyword in reversed(list(_UNSTABLE_KEYWORDS.finditer(code))):
        text = text[: keyword.start()] + text[keyword.end() :]
    return text


def _as_macro_rules(text: str, code: str, following: str) -> str:
    """Rewrites the start of a `macro` item. Returns an empty string for any other item."""
    macro = _MACRO.search(code)
    if not macro:
        return ""
    export = f"#[{reader.PUBLIC_MACRO}] " if macro["public"] else ""
    rule = "($item:item) => {}" if "($item" in (macro["parameters"] or following).replace(" ", "") else ""
    return f"{text[: macro.start()]}{export}macro_rules! {macro['name']} {{ {rule} }}"
