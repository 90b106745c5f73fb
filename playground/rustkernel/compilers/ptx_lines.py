"""Points every `.loc` in PTX at the user's own source."""

import re
from collections.abc import Sequence

from rustkernel.artifact import Cell

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)".*\n', re.M)
_LOC = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)\s+(\d+)[^/]*(?://(.*))?")
_FRAME = re.compile(r"([^\s\[]+):(\d+):(\d+)")
_NOISE = re.compile(r"\s*(?://.*|\$L__(?:tmp|func_begin|func_end)\d+:|\.section\s+\.debug_\w+\s*\{\s*\})?\s*")


def localise(ptx: str, cells: Sequence[Cell]) -> str:
    """Afterwards file N is `cells[N - 1]`, and columns count characters. llc's comments and debug labels are gone.

    Code inlined from a library takes the place of the call in the cell, which llc gives in the comment after a `.loc`.
    """
    numbers = {cell.name: number for number, cell in enumerate(cells)}
    rows = [cell.text.encode().split(b"\n") for cell in cells]
    files = dict(_FILE.findall(ptx))
    ptx = re.sub(r"^\s*\.section\s+\.debug_\w+\s*\{.*?^\s*\}", "", _FILE.sub("", ptx), flags=re.M | re.S)
    out, shown, wanted = [], "", ""
    for line in ptx.split("\n"):
        if loc := _LOC.fullmatch(line):
            wanted = "\t.loc\t1 0 0"
            frames = _FRAME.findall(loc[4] or "") or [(files.get(loc[1], ""), loc[2], loc[3])]
            for file, row, column in frames:
                number = numbers.get(file)
                if number is not None and 0 < int(row) <= len(rows[number]):
                    before = rows[number][int(row) - 1][: int(column)].decode(errors="replace")
                    wanted = f"\t.loc\t{number + 1} {row} {len(before)}"
                    break
        elif not _NOISE.fullmatch(line):
            if wanted != shown and line[0] in " \t":
                out.append(shown := wanted)
            out.append(line if line.lstrip().startswith("panic.") else re.sub(r"\s*//.*", "", line))
            if line == "}":
                out.append(shown := (wanted := ""))
    out += [f'.file {number + 1} "{name.encode("ascii", "replace").decode()}"' for name, number in numbers.items()]
    return re.sub(r"^(\.target [\w, ]+?), debug$", r"\1", "\n".join(out), flags=re.M) + "\n"
