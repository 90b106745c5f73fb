"""The first line of a `%%rustkernel` cell."""

import difflib
import shlex
from dataclasses import dataclass, fields

from rustkernel.errors import ArgumentError

_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019\u00a0", "\"\"'' ")


@dataclass
class Flags:
    run: str | None = None
    expect: str | None = None
    device: str | None = None
    compiler: str = "auto"
    arch: str | None = None
    force: bool = False
    quiet: bool = False


def parse(line: str) -> Flags:
    """Not argparse, which would take the `-x` of `--expect -x` for a flag."""
    try:
        words = iter(shlex.split(line.translate(_QUOTES)))
    except ValueError:
        raise ArgumentError("%%rustkernel: a quote is not closed. Keep the flags on the first line.") from None
    flags, known = Flags(), {f"--{field.name}": field.name for field in fields(Flags)}
    for word in words:
        flag, has_value, value = word.partition("=")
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
        setattr(flags, known[flag], value.strip())
    if flags.expect and not flags.run:
        raise ArgumentError('%%rustkernel: --expect checks what --run writes. Add --run "kernel(arguments)".')
    return flags


def _advice(flag: str, known: list[str]) -> str:
    if not flag.startswith("-"):
        return 'Put quotes round an expression that has spaces: --run "saxpy(2.0, x, y, out)".'
    close = difflib.get_close_matches(flag, known, 1)
    return f"Did you mean {close[0]}?" if close else f"Its flags are {', '.join(known)}."
