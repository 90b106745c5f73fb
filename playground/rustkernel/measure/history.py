"""The versions of each kernel that a notebook's cells have made, and what was measured of them."""

import dataclasses

from rustkernel.artifact import Artifact, Cell
from rustkernel.launch.launch import Launch
from rustkernel.measure import units
from rustkernel.measure.bench import LEAST_DIFFERENCE, Timing

_MOST_VERSIONS, _MOST_KERNELS = 50, 100


@dataclasses.dataclass
class Version:
    number: int
    cells: tuple[Cell, ...]
    compiler: str
    timing: Timing | None = None
    registers: int | None = None
    work: object = None
    """Two timings compare only if this is equal: the device, and the arrays' shapes."""

    @property
    def source(self) -> str:
        return "\n".join(cell.text.strip("\n") for cell in self.cells)


versions: dict[str, list[Version]] = {}


def note(name: str, artifact: Artifact) -> None:
    """A cell has been run. If its source and compiler are as they were, that is no new version."""
    known = versions[name] = versions.pop(name, [])
    new = Version(known[-1].number + 1 if known else 1, artifact.request.cells, str(artifact))
    if known and (known[-1].source, known[-1].compiler) == (new.source, new.compiler):
        known[-1].cells = new.cells
    else:
        known[:] = [*known, new][-_MOST_VERSIONS:]
    if len(versions) > _MOST_KERNELS:
        del versions[next(iter(versions))]


def record(launch: Launch, timing: Timing, registers: int | None) -> str:
    """Keeps the timing of a kernel's latest version, and says how it stands beside the last one that has one."""
    *earlier, latest = versions.get(launch.entry.signature.name) or [Version(0, (), "")]
    if latest.cells != launch.entry.unit.artifact.request.cells:
        return ""
    work = timing.device == "sim", [(one.shape, one.array.dtype) for one in launch.buffers]
    latest.timing, latest.registers, latest.work = timing, registers, work
    last = next((one for one in reversed(earlier) if one.timing), None)
    return _change(last.timing, timing) if last and last.timing and last.work == work else ""


def _change(old: Timing, new: Timing) -> str:
    if old.counts and new.counts:
        changes = []
        for key in ("sectors", "bank_conflicts", "instructions"):
            before, after, noun = getattr(old.counts, key), getattr(new.counts, key), key.replace("_", " ")
            if max(before, after) > 1.05 * min(before, after):
                factor = (
                    f"{units.times(max(before, after) / min(before, after))} "
                    if before and after
                    else f"{before + after:,} "
                )
                changes.append(f"{factor}{'fewer' if after < before else 'more'} {noun}")
        return (
            f"{', '.join(changes)} than your last version" if changes else "About the same counts as your last version"
        )
    if old.counts or new.counts or old.device == "sim":
        return ""
    ratio = max(old.median, new.median) / min(old.median, new.median)
    if ratio - 1 <= max(old.spread, new.spread, LEAST_DIFFERENCE):
        return "As fast as your last version, within the noise"
    return f"{units.times(ratio)} {'faster' if new.median < old.median else 'slower'} than your last version"
