"""Pieces of LLVM IR and PTX that go into compiled modules."""

import functools
from pathlib import Path


@functools.cache
def read(name: str) -> str:
    return Path(__file__).with_name(name).read_text()
