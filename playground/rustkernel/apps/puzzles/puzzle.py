"""The parts of a puzzle. Its Rust source is templates/puzzles/NAME.rs, which holds the solution with a gap marked."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rustkernel.launch.kinds import KernelKind
from rustkernel.model import architectures
from rustkernel.toolchain.crates import TEMPLATES

_GAP = re.compile(
    r"^(?P<indent> *)// gap: (?P<prompt>[^\n]*)\n(?P<answer>.*?)^ *// end\n(?=(?P<following> *}?))", re.M | re.S
)
_ALLOW_UNUSED = "#![allow(unused)] // until the gap is filled\n"


@dataclass(frozen=True)
class Case:
    """One test of a puzzle's kernel, which takes the inputs in order, and then `out`."""

    inputs: dict[str, Any]
    expected: Any
    threads: tuple[int, ...] = ()
    """The number of threads to launch along x and y. By default there is one for each element of `out`."""
    initial_output: Any = None
    """What `out` holds before the launch, if the kernel is to add to it. Otherwise `out` is poisoned."""


@dataclass(frozen=True)
class Budget:
    """A limit on one cost of a launch."""

    measure: str
    """The cost that is limited, as a key of `footprint.MEASURES`."""
    rule: str
    """The limit in words."""
    limit: Callable[[Case, int], int]
    """Computes the limit from a case and the number of blocks in its launch."""


@dataclass(frozen=True)
class Puzzle:
    name: str
    lesson: str
    task: str
    hint: str
    make_case: Callable[..., Case]
    sizes: Sequence[Any]
    """The arguments of `make_case` for each case, from the smallest up. The panel draws the second case."""
    budgets: Sequence[Budget] = ()
    arch: str | None = None
    """The oldest architecture that has the puzzle's instructions, or None if they all do."""

    def arch_instead_of(self, default: str) -> str | None:
        """Returns the architecture to compile for if the default one is too old, and otherwise None."""
        return self.arch if self.arch and architectures.number(default) < architectures.number(self.arch) else None

    def cases(self) -> list[Case]:
        return [self.make_case(*np.atleast_1d(size).tolist()) for size in self.sizes]

    @property
    def starting_source(self) -> str:
        """The source with `todo!()` in its gap."""

        def blank_out(gap: re.Match[str]) -> str:
            ends_its_block = gap["following"].endswith("}")
            todo = "todo!()" if ends_its_block else "todo!();"
            return f"{gap['indent']}// {gap['prompt']}\n{gap['indent']}{todo}\n"

        return _ALLOW_UNUSED + _GAP.sub(blank_out, self._read_template())

    @property
    def starting_cell(self) -> str:
        """The notebook cell from which the user starts."""
        return f"%%rustkernel --puzzle {self.name}\n{self.starting_source}"

    @property
    def solution(self) -> str:
        """The source with our answer in its gap."""
        return _GAP.sub(r"\g<indent>// \g<prompt>\n\g<answer>", self._read_template())

    def _read_template(self) -> str:
        return (TEMPLATES / f"puzzles/{self.name}.rs").read_text().rstrip()


@dataclass(frozen=True)
class Series:
    """The puzzles of one programming model, and the words in which a panel describes their launches."""

    puzzles: Sequence[Puzzle]
    kind: KernelKind
    actor: str
    """The name of what accesses memory: a thread, or a tile block."""
    launch_phrase: str
    """Describes a launch. It is a format string that may use `grid`, `blocks` (the noun) and `threads`."""
    chart_caption: str
    """The caption for 1-D arrays. It may use `band`, which is "warp" or "block"."""
    map_caption: str
    """The caption for other arrays. It may use `highlighted`, which is "warp" or the actor."""


def distinct(*shape: int, low: int = 1, dtype: Any = np.float32) -> Any:
    """Makes an array of distinct, shuffled whole numbers from `low` up, so that a wrong index gives a wrong value."""
    count = int(np.prod(shape))
    values = np.random.default_rng([abs(low), *shape]).choice(max(4 * count, 40), count, replace=False)
    return (values + low).astype(dtype).reshape(shape)
