"""Catches what the driver prints for a kernel. Tile kernels have no PTX that could be given a `vprintf` of ours."""

import contextlib
import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Iterator

MOST_LINES = 1000

_libc = ctypes.CDLL(None)
_lock = threading.Lock()


@contextlib.contextmanager
def output(lines: list[str]) -> Iterator[None]:
    """Adds to `lines` whatever C code writes to stdout or stderr meanwhile."""
    with _lock, tempfile.TemporaryFile("w+", errors="replace") as file:
        sys.stdout.flush()
        _libc.fflush(None)
        saved = {number: os.dup(number) for number in (1, 2)}
        try:
            for number in saved:
                os.dup2(file.fileno(), number)
            yield
        finally:
            _libc.fflush(None)
            for number, original in saved.items():
                os.dup2(original, number)
                os.close(original)
            file.seek(0)
            lines += file
            if len(lines) > MOST_LINES:
                lines[MOST_LINES:] = [f"… and {len(lines) - MOST_LINES:,} or more other lines, which are not shown.\n"]
