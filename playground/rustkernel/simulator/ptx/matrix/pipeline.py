"""What a batch's warps have in flight on the tensor cores: their `wgmma`s, and the registers that those use.

Each event has a *stamp*: its time in the high bits, and the number of its place in the source in the low bits. A warp's
`wgmma`s complete in order, so one stamp says which of them are complete.
"""

import collections

import numpy as np

from rustkernel.errors import Place
from rustkernel.simulator.regions import Array

RESULT, OPERAND, ACCESS = range(3)
"""The stamps of a register: the `wgmma` that computes its value, the last one that takes it as a part of A, and the
last other instruction that has used it. A stamp of 0 stands for none."""

_PLACE_BITS = 20


class Pipeline:
    """The state of `wgmma` in one batch. The arrays have an entry for each warp."""

    def __init__(self, warps: int) -> None:
        self.fenced, self.waited, self.completed = np.zeros((3, warps), np.int64)
        """The stamps of the last `wgmma.fence`, the last `wgmma.wait_group`, and the last commit that is complete."""
        self.registers: dict[object, Array] = collections.defaultdict(lambda: np.zeros((3, warps), np.int64))
        self._commits = np.zeros((1, warps), np.int64)
        """The stamps of the commits, the latest first. The last row holds only commits that are complete."""
        self._places: dict[Place | None, int] = {}
        self._time = 0

    def stamp(self, place: Place | None) -> int:
        """Returns the stamp of a new event."""
        self._time += 1
        return self._time << _PLACE_BITS | self._places.setdefault(place, len(self._places))

    def place(self, stamp: int) -> Place | None:
        return list(self._places)[stamp % (1 << _PLACE_BITS)]

    def is_committed(self, stamp: int, warp: int) -> bool:
        return bool(stamp < self._commits[0, warp])

    def commit(self, warps: Array, place: Place | None) -> None:
        if (self._commits[-1, warps] > self.completed[warps]).any():
            self._commits = np.vstack([self._commits, np.zeros_like(self.completed)])
        self._commits[1:, warps] = self._commits[:-1, warps]
        self._commits[0, warps] = self.stamp(place)

    def wait(self, warps: Array, most_pending: int, place: Place | None) -> None:
        """Completes all but the latest `most_pending` commits."""
        self.waited[warps] = self.stamp(place)
        if most_pending < len(self._commits):
            self.completed[warps] = np.maximum(self.completed[warps], self._commits[most_pending, warps])
