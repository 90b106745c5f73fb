"""Restores the `"C"` operands of `ptx_asm!`, which the macro passes as numbers because `asm!` takes no strings."""

import re

_MARKER = re.compile(r"__rustkernel_text\(([\d ]+)\)")
_WORD_BYTES = 16


def restore(ptx: str) -> str:
    """Replaces each marker with its text, up to the first NUL."""

    def text(marker: re.Match[str]) -> str:
        data = b"".join(int(word).to_bytes(_WORD_BYTES, "little") for word in marker[1].split())
        return data.partition(b"\0")[0].decode(errors="replace")

    return _MARKER.sub(text, ptx)
