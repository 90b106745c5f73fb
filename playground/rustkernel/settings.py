"""The environment variables. Each is read when it is needed, so a notebook may set it at any time."""

import os
from collections.abc import Collection
from pathlib import Path

import platformdirs

from rustkernel.errors import ArgumentError


def get(name: str) -> str | None:
    return os.environ.get("RUSTKERNEL_" + name) or None


def choice(name: str, allowed: Collection[str]) -> str | None:
    value = get(name)
    if value is not None and value not in allowed:
        raise ArgumentError(f"RUSTKERNEL_{name} is {value!r}. Set it to one of {', '.join(allowed)}, or unset it.")
    return value


def folder(name: str) -> Path | None:
    value = get(name)
    return Path(value).expanduser().absolute() if value else None


def home() -> Path:
    """Where toolchains are kept."""
    return folder("HOME") or platformdirs.user_data_path("rustkernel")


def cache() -> Path:
    """Where compiled modules are kept."""
    return folder("CACHE") or platformdirs.user_cache_path("rustkernel")
