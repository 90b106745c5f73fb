"""Parses the flags of a `%%rustkernel` cell into the keywords of `Session.run_cell`."""

import difflib
import re
from dataclasses import dataclass, field

import rustkernel as rk
from rustkernel_magics.scanner import DASHES, Scanner, explain_syntax_error


@dataclass
class Options:
    """The keywords of `Session.run_cell`. The flag of a bool takes no value, and that of a list may be repeated."""

    run: str | None = None
    expect: str | None = None
    partial: bool = False
    puzzle: str | None = None
    device: str | None = None
    compiler: str = "auto"
    arch: str | None = None
    debug: bool = False
    fma: bool = True
    force: bool = False
    quiet: bool = False
    name: str | None = None
    use: list[str] = field(default_factory=list)
    deps: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    defines: dict[str, str] = field(default_factory=dict)


FLAGS = {
    "--run": "run",
    "--expect": "expect",
    "--partial": "partial",
    "--puzzle": "puzzle",
    "--device": "device",
    "--compiler": "compiler",
    "--arch": "arch",
    "--debug": "debug",
    "--no-fma": "fma",
    "--force": "force",
    "--quiet": "quiet",
    "--name": "name",
    "--use": "use",
    "--dep": "deps",
    "--feature": "features",
    "-D": "defines",
}
"""The field of `Options` that each flag sets."""

_EXPRESSION_FLAGS = ("--run", "--expect")
_FLAGS_WITH_CHOICES = ("--puzzle", "--device", "--compiler", "--arch", "--use")


def completions(previous_word: str, session: rk.Session) -> list[str]:
    """Lists what may follow a word of the magic's line: a flag's values, or else the flags."""
    return session.choices(FLAGS[previous_word]) if previous_word in _FLAGS_WITH_CHOICES else list(FLAGS)


def split_file(line: str) -> tuple[str, str]:
    """Splits what follows `%rustkernel load` into the file and the flags."""
    scanner = Scanner(line)
    if line.startswith(tuple(DASHES)):
        raise rk.ArgumentError("%rustkernel load takes its file first, as in `%rustkernel load src/lib.rs --force`.")
    file = scanner.read_shell_word()
    if file is None:
        raise rk.ArgumentError("%rustkernel load: the file's name has a quote that is not closed. Close it.")
    if (following := scanner.peek_word()) and not following.lstrip("\"'").startswith(tuple(DASHES)):
        raise rk.ArgumentError(
            f"%rustkernel load takes one file, but `{following}` follows `{file}`. Give only the crate's root file, "
            "in quotes if its path has spaces."
        )
    return file, scanner.rest


def parse(line: str, source: str = "", command: str = "%%rustkernel") -> Options:
    """Parses the flags of a command. `source` is the Rust that declares the constants which `-D` sets."""
    try:
        return _parse(line, source)
    except rk.ArgumentError as error:
        raise rk.ArgumentError(str(error).replace("%%rustkernel", command, 1)) from None


def _parse(line: str, source: str) -> Options:
    """argparse cannot do this, because it would take the `-x` of `--expect -x` for a flag."""
    options, defaults, scanner = Options(), Options(), Scanner(line)
    while (flag := scanner.read_flag()) is not None:
        if flag not in FLAGS:
            raise rk.ArgumentError(f"%%rustkernel has no flag `{flag}`. {_advice_for_unknown(flag)}")
        option = FLAGS[flag]
        current, has_equals = getattr(options, option), scanner.skip_equals()
        if isinstance(current, bool):
            if has_equals:
                raise rk.ArgumentError(f"%%rustkernel: {flag} takes no value. Write it alone.")
            setattr(options, option, not getattr(defaults, option))
            continue
        next_word = scanner.peek_word()
        if next_word in ("", '""', "''") or next_word.partition("=")[0] in FLAGS:
            raise rk.ArgumentError(f"%%rustkernel: {flag} needs a value after it.")
        if flag == "-D":
            name, value = _read_define(scanner, source)
            options.defines[name] = value
        elif isinstance(current, list):
            current.append(_read_plain_value(scanner, flag))
        elif current != getattr(defaults, option):
            raise rk.ArgumentError(f"%%rustkernel: {flag} is given twice. Give it once.")
        elif flag in _EXPRESSION_FLAGS:
            setattr(options, option, _read_expression(scanner, flag))
        else:
            setattr(options, option, _read_plain_value(scanner, flag))
    options.use = [name.strip() for names in options.use for name in names.split(",")]
    options.features = [name for names in options.features for name in names.replace(",", " ").split()]
    return options


def _read_expression(scanner: Scanner, flag: str) -> str:
    expression = scanner.read_python()
    if expression is None:
        typed = scanner.peek_until_flag()
        raise rk.ArgumentError(
            f"%%rustkernel: {flag} must be a Python expression, but `{typed}` is not one: "
            f"{explain_syntax_error(typed)}. To go on to another line, end this one with a backslash."
        )
    return expression


def _read_plain_value(scanner: Scanner, flag: str) -> str:
    value = scanner.read_shell_word()
    if value is None:
        raise rk.ArgumentError(f"%%rustkernel: {flag} has a quote that is not closed. Close it.")
    if not value:
        raise rk.ArgumentError(f"%%rustkernel: {flag} needs a value after it.")
    return value


def _read_define(scanner: Scanner, source: str) -> tuple[str, str]:
    first_word = scanner.peek_word().strip("\"'")
    name, value = scanner.read_define(lambda name: _literal_quote(source, name)) or (first_word, "")
    if not value:
        raise rk.ArgumentError(f"%%rustkernel: -D sets a `const`, so it needs a value: -D {name}=…")
    return name, value


def _literal_quote(source: str, name: str) -> str:
    """Returns the quotation mark of a constant's literals if it is a `char` or a `&str`, and otherwise ""."""
    declaration = re.search(rf"\bconst\s+{re.escape(name)}\s*:\s*(?:(?P<char>char)|&\s*(?:'static\s+)?str)\s*=", source)
    if not declaration:
        return ""
    return "'" if declaration["char"] else '"'


def _advice_for_unknown(flag: str) -> str:
    all_flags = f"Its flags are {', '.join(FLAGS)}"
    if not flag.startswith("-"):
        if flag in rk.Session().choices("command"):
            return f"For the command, write `%rustkernel {flag}` with one %, in a cell of its own."
        return "A flag starts with --, a comment starts with #, and Rust starts on the next line."
    if flag in ("-h", "--help"):
        return f"{all_flags}; `%%rustkernel?` explains them."
    if not flag.startswith("--") and len(flag) <= 2:
        return f'{all_flags}. If this is part of an expression, put quotes around it: "x {flag}".'
    closest = difflib.get_close_matches(flag, FLAGS, 1)
    return f"Did you mean {closest[0]}?" if closest else f"{all_flags}."
