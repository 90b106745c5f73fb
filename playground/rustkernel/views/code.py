"""Rust beside the code that it became. Each row is a source line and a run of its instructions."""

import re
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from rustkernel import listings
from rustkernel.code import Variant
from rustkernel.listings import Passage
from rustkernel.toolchain import nvidia
from rustkernel.views import live, markup

_MOST_LINES = 1500
_TINTS = 6


def bundle(variant: Variant, text: str = "") -> dict[str, Any]:
    summary = markup.summary(variant._headline(), text, facts=variant._facts())
    shown = pages(variant)
    return live.bundle([summary, live.tabs(list(shown.items()))], summary + markup.page(*static(shown, is_open=True)))


def pages(variant: Variant) -> dict[str, str | Callable[[], str]]:
    """By title. SASS takes a second to make, so it waits until it is asked for."""
    artifact, found = variant._artifact, dict[str, str | Callable[[], str]]()
    if artifact.tile:
        found["Tile IR"] = _beside(variant, listings.of_tile_ir(artifact))
        found["PTX"] = markup.listing("\n".join(_cut(variant.ptx.split("\n"))))
    else:
        found["PTX"] = _beside(variant, listings.of_ptx(artifact, variant._signature.symbol))
    if nvidia.locate(nvidia.NVDISASM):
        found["SASS"] = lambda: _beside(variant, listings.of_sass(artifact, variant.sass or ""))
    if variant.remarks:
        found["Remarks"] = markup.listing(re.sub(r"\n\s*\|(?=\n)|\n\s*= name: .*", "", variant.remarks))
    return found


def static(shown: dict[str, str | Callable[[], str]], is_open: bool = False) -> list[str]:
    ready = [(title, page) for title, page in shown.items() if isinstance(page, str)]
    return [markup.folded(title, page, is_open and not at) for at, (title, page) in enumerate(ready)]


def _beside(variant: Variant, passages: Sequence[Passage]) -> str:
    sources = [cell.text.split("\n") for cell in variant._artifact.request.cells]
    rows, keys, room = [], dict[str, int](), _MOST_LINES
    for at, text in passages:
        if room <= 0:
            rows.append('<div class="rk-pair"><pre></pre><pre>… and more</pre></div>')
            break
        source = "".join(sources[at[0]][at[1] - 1 : at[1]]).strip() if at else ""
        key = f"rk-line-{at[0]}-{at[1]}" if at else ""
        tint = f"rk-tint-{keys.setdefault(key, len(keys)) % _TINTS}" if at else ""
        left = f'<span class="rk-number">{at[1] if at else ""}</span><pre>{escape(source)}</pre>'
        rows.append(
            f'<div class="rk-pair {key} {tint}">{left}<pre>{escape(chr(10).join(_cut(text, room)))}</pre></div>'
        )
        room -= len(text)
    # Pointing at one run lights up all the runs of that line.
    links = ", ".join(f".rk-pairs:has(.{key}:hover) .{key}" for key in keys)
    facts = markup.notes([" · ".join(f"{value} {label}" for label, value in variant._facts().items())])
    return f'<style>{links} {{ background: #3b82c438; }}</style><div class="rk-pairs">{"".join(rows)}</div>{facts}'


def _cut(lines: list[str], most: int = _MOST_LINES) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"… {len(lines) - most:,} more lines"]
