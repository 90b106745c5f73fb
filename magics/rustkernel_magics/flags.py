"""The first line of a `%%rustkernel` cell."""

import difflib
import re
import shlex
from dataclasses import dataclass, field, fields

from rustkernel import arch, compilers, devices, puzzles
from rustkernel.artifact import UNNAMED
from rustkernel.errors import ArgumentError

_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019\u00a0", "\"\"'' ")


@dataclass
class Flags:
    run: str | None = None
    expect: str | None = None
    partial: bool = False
    puzzle: str | None = None
    device: str | None = None
    compiler: str = "auto"
    arch: str | None = None
    force: bool = False
    quiet: bool = False
    name: str | None = None
    use: list[str] = field(default_factory=list)
    dep: list[str] = field(default_factory=list)
    define: list[str] = field(default_factory=list)

    @property
    def defines(self) -> dict[str, str]:
        return {name.strip(): value for name, _, value in (text.partition("=") for text in self.define)}


_FLAGS = {"-D" if one.name == "define" else f"--{one.name}": one.name for one in fields(Flags)}


def completions(previous: str, cells: list[str]) -> list[str]:
    """What may follow a word. `cells` are the named ones."""
    values = {"--device": devices.NAMES, "--compiler": ("auto", *compilers.NAMES), "--use": cells}
    values |= {"--arch": [f"sm_{number}" for number in arch.KNOWN], "--puzzle": list(puzzles.ALL)}
    return list(values.get(previous, _FLAGS))


def parse(line: str) -> Flags:
    """Not argparse, which would take the `-x` of `--expect -x` for a flag."""
    try:
        words = iter(shlex.split(line.translate(_QUOTES)))
    except ValueError:
        raise ArgumentError("%%rustkernel: a quote is not closed. Keep the flags on the first line.") from None
    flags, known = Flags(), _FLAGS
    for word in words:
        flag, has_value, value = ("-D", word[2:], word[2:]) if word.startswith("-D") else word.partition("=")
        if flag not in known:
            raise ArgumentError(f"%%rustkernel has no flag `{flag}`. {_advice(flag, list(known))}")
        if isinstance(getattr(flags, known[flag]), bool):
            if has_value:
                raise ArgumentError(f"%%rustkernel: {flag} takes no value. Write it alone.")
            setattr(flags, known[flag], True)
            continue
        value = value if has_value else next(words, "")
        if not value.strip() or value in known:
            raise ArgumentError(f"%%rustkernel: {flag} needs a value after it.")
        old = getattr(flags, known[flag])
        if old != getattr(Flags(), known[flag]) and not isinstance(old, list):
            raise ArgumentError(f"%%rustkernel: {flag} is given twice. Give it once.")
        setattr(flags, known[flag], [*old, value.strip()] if isinstance(old, list) else value.strip())
    if bare := [text for text in flags.define if "=" not in text]:
        raise ArgumentError(f"%%rustkernel: -D sets a `const`, so it needs a value: -D {bare[0]}=…")
    if flags.name and (not re.fullmatch(r"[A-Za-z_][\w-]{0,60}", flags.name, re.ASCII) or flags.name == UNNAMED):
        raise ArgumentError(f"%%rustkernel: a cell cannot be named `{flags.name}`. Use a word such as `helpers`.")
    flags.use = [name.strip() for names in flags.use for name in names.split(",")]
    if flags.puzzle and (flags.run or flags.expect):
        raise ArgumentError("%%rustkernel: --puzzle runs and checks the kernel itself. Leave out --run and --expect.")
    if flags.expect and not flags.run:
        raise ArgumentError('%%rustkernel: --expect checks what --run writes. Add --run "kernel(arguments)".')
    if flags.partial and not flags.expect:
        raise ArgumentError("%%rustkernel: --partial loosens what --expect checks. Add --expect, or leave it out.")
    return flags


def _advice(flag: str, known: list[str]) -> str:
    if not flag.startswith("-"):
        return 'Put quotes round an expression that has spaces: --run "saxpy(2.0, x, y, out)".'
    if flag in ("-h", "--help"):
        return f"Its flags are {', '.join(known)}; `%%rustkernel?` explains them."
    close = difflib.get_close_matches(flag, known, 1)
    return f"Did you mean {close[0]}?" if close else f"Its flags are {', '.join(known)}."
