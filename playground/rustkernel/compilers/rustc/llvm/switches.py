"""The settings that dump, disable and verify passes. Each of the first two takes names, separated by commas."""

from collections.abc import Collection

from rustkernel import settings
from rustkernel.errors import ArgumentError

INPUT = "rustc"
"""The name under which the IR can be dumped before any pass has run."""


def disabled() -> frozenset[str]:
    return _names("DISABLE_PASSES")


def dumped() -> frozenset[str]:
    """Returns the passes after which the IR is printed. The name `all` stands for every pass."""
    return _names("DUMP_PASSES")


def verifies_each() -> bool:
    return settings.choice("VERIFY_PASSES", ("0", "1")) == "1"


def check(passes: Collection[str]) -> None:
    """Raises if a setting names something that is not among the passes."""
    for setting, extras in (("DISABLE_PASSES", ()), ("DUMP_PASSES", ("all", INPUT))):
        if unknown := sorted(_names(setting) - {*extras, *passes}):
            raise ArgumentError(
                f"RUSTKERNEL_{setting} names {unknown[0]!r}, which is not a pass. Use any of "
                f"{', '.join([*extras, *passes])}, with commas between them."
            )


def _names(setting: str) -> frozenset[str]:
    return frozenset((settings.get(setting) or "").replace(",", " ").split())
