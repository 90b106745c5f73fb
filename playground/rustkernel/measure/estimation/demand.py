"""What one block asks of a GPU: the form in which both kinds of kernel reach the schedule."""

import collections
from dataclasses import dataclass, field
from typing import NamedTuple

from rustkernel.simulator.observers.access_log import Line


class Residency(NamedTuple):
    """How a launch's blocks fit on a card."""

    warps_per_block: int
    blocks: int
    """The most blocks that a multiprocessor holds at once, in this launch."""
    shared_bytes: int
    """The shared memory of those blocks together, which the L1 cache cannot use."""


def _ledger() -> dict[str, dict[Line, float]]:
    return collections.defaultdict(lambda: collections.defaultdict(float))


@dataclass
class Demand:
    """The cycles that an average block costs, by their cause and then by their line of source."""

    busy: dict[str, dict[Line, float]] = field(default_factory=_ledger)
    """How long the block occupies each unit of its multiprocessor."""
    shared: dict[str, dict[Line, float]] = field(default_factory=_ledger)
    """How long it occupies each unit that the whole GPU shares."""
    waits: dict[str, dict[Line, float]] = field(default_factory=_ledger)
    """What its slowest warp spends its time on, when nothing else is running."""
    imbalance: float = 1.0
    """The longest sampled block's work, over the average block's."""
    loads_in_flight: dict[Line, float] = field(default_factory=dict)
    """For each line that a warp waits for, how many loads it waits for together."""
    is_pipelined: bool = False
    """Whether copies and matrix products run in the background, so that the units overlap fully."""
    has_conflicts: bool = False
    """Whether bank conflicts are much of the work of shared memory."""
    wasted: float = 0.0
    """The part of the sectors moved that only scattered accesses make necessary."""
