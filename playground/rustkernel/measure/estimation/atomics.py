"""Adds the cost of atomics on global memory, which the slices of the L2 cache apply one sector at a time."""

from collections.abc import Container

import numpy as np

from rustkernel.measure.estimation.calibration import Card
from rustkernel.measure.estimation.demand import Demand
from rustkernel.measure.estimation.memory import changes
from rustkernel.measure.estimation.profile import Profile
from rustkernel.simulator.observers.profiler import ADDRESS_MASK, WORDS_PER_SECTOR
from rustkernel.simulator.regions import Array

_SLICE_WORDS = 128
"""Words that lie this close together belong to the same slice."""


def add(demand: Demand, profile: Profile, combined: Container[int], card: Card) -> None:
    """`combined` has the `id` of each instruction for which a warp sends one value."""
    for site in profile.sites("global"):
        if not site.is_atomic:
            continue
        runs = [np.unique(run, return_counts=True) for run in site.touches]
        touches, counts = (np.concatenate(column) for column in zip(*runs, strict=True))
        counts = np.ones_like(counts) if id(site.instruction) in combined else counts
        starts = np.flatnonzero(np.concatenate([changes(run // WORDS_PER_SECTOR) for run, _ in runs]))
        # A sector takes as many turns as the warp has values for any one of its words.
        turns, words = np.maximum.reduceat(counts, starts), touches & ADDRESS_MASK
        contention = _busiest(words[starts] // _SLICE_WORDS, turns) * card.gpu_cycles["same_slice"]
        if _is_float(site.instruction):
            contention = max(contention, _busiest(words, counts) * card.gpu_cycles["same_float"])
        scale = profile.scale(site.instruction) / profile.blocks
        demand.shared["atomics"][site.line] += scale * len(turns) * card.gpu_cycles["atomic"]
        demand.shared["contention"][site.line] += scale * contention


def _busiest(places: Array, amounts: Array) -> float:
    """The largest total of any place, less what chance alone would add to the largest in so small a sample."""
    totals = np.bincount(np.unique(places, return_inverse=True)[1], amounts)
    return float(max(totals.max() - np.sqrt(2 * totals.mean() * np.log(len(totals))), totals.mean()))


def _is_float(instruction: object) -> bool:
    types = getattr(instruction, "modifiers", None) or [
        kind.element for kind in getattr(instruction, "operand_types", ())
    ]
    return any(kind.lower().startswith(("f", "bf")) for kind in types)
