"""Compares estimates with the stored measurements, with no GPU. It prints the tables of docs/estimates.md.

It also draws that page's scatter plot, and writes the held-out error into each calibration that has none yet.
"""

import collections
import json
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from estimate_measure import FOLDER
from estimates.corpus import Case, cases, is_held_out
from matplotlib.figure import Figure
from pairs import ROOT

from rustkernel.api.kernel import unwrap
from rustkernel.measure.estimation import calibration, estimate, profile
from rustkernel.measure.units import duration

WORST_CASES = 8
GOOD_PICK = 1.15


class Point(NamedTuple):
    name: str
    key: str
    sweep: str
    measured: float
    estimated: float
    limit: str

    @property
    def ratio(self) -> float:
        return self.estimated / self.measured


def points_of(case: Case, measured: dict[str, dict[str, float]]) -> dict[str, Point]:
    """Simulates a case once, and returns its point for each card that has measured it."""
    samples = profile.samples(unwrap(case.kernel()).prepare(case.args), profile.THOROUGH)
    cards = [card for card in measured if case.key in measured[card]]
    estimates = {card: estimate.predict(samples, calibration.card(card)) for card in cards}
    return {
        card: Point(case.name, case.key, case.sweep, measured[card][case.key], each.seconds, each.limit)
        for card, each in estimates.items()
    }


def median_error(points: Sequence[Point]) -> float:
    return float(np.median([abs(point.ratio - 1) for point in points]))


def picks(points: Sequence[Point]) -> dict[str, float]:
    """For each sweep, the measured time of the configuration with the best estimate, over the best measured time."""
    sweeps = collections.defaultdict(list)
    for point in points:
        if point.sweep:
            sweeps[f"{point.name}, {point.sweep}"].append(point)
    return {
        name: min(sweep, key=lambda point: point.estimated).measured / min(point.measured for point in sweep)
        for name, sweep in sweeps.items()
    }


def table_row(title: str, points: Sequence[Point]) -> str:
    within, chosen = np.mean([0.5 <= point.ratio <= 2 for point in points]), picks(points)
    good, kernels = sum(ratio <= GOOD_PICK for ratio in chosen.values()), len({point.name for point in points})
    return (
        f"| {title} | {kernels} | {len(points)} | {median_error(points):.0%} | {within:.0%} | {good} of {len(chosen)} |"
    )


def plot(halves: dict[str, dict[str, list[Point]]]) -> None:
    figure = Figure(figsize=(4.2 * len(halves), 4.2), layout="constrained")
    for axes, (card, by_half) in zip(figure.subplots(1, len(halves), squeeze=False)[0], halves.items(), strict=True):
        ends = np.array([1, 2e4])
        axes.fill_between(ends, ends / 2, ends * 2, color="0.92", label="within a factor of two")
        for (half, points), colour in zip(by_half.items(), ("0.6", "#ce6a2b"), strict=True):
            times = np.array([(point.measured, point.estimated) for point in points]) * 1e6
            axes.loglog(*times.T, ".", color=colour, label=half)
        axes.set(title=card, xlabel="measured, µs", ylabel="estimated, µs", xlim=ends, ylim=ends)
        axes.legend(frameon=False, loc="upper left")
    figure.savefig(ROOT / "docs/estimates.png", dpi=90)


def main() -> None:
    measured = {card: json.loads((FOLDER / f"{card}.json").read_text()) for card in calibration.names()}
    halves: dict[str, dict[str, list[Point]]] = {card: {"development": [], "held out": []} for card in measured}
    longest = 0.0
    for case in cases():
        case.kernel().specialize(*case.args)
        start = time.process_time()
        for card, point in points_of(case, measured).items():
            halves[card]["held out" if is_held_out(case.name) else "development"].append(point)
        longest = max(longest, time.process_time() - start)
    print("| Launches | Kernels | Count | Median error | Within 2× | Picks within 15% |\n|---|---|---|---|---|---|")
    for card, by_half in halves.items():
        print("\n".join(table_row(f"{card}, {half}", points) for half, points in reversed(by_half.items())))
    for card, by_half in halves.items():
        held_out, path = by_half["held out"], calibration.FOLDER / f"{card}.json"
        # Only a card's first trial is blind, so its error is the one that estimates go on quoting.
        constants = json.loads(path.read_text())
        constants.setdefault("median_error", round(median_error(held_out), 2))
        path.write_text(json.dumps(constants, indent=2) + "\n")
        print(f"\n| Launch on the {card} | Measured | Estimated | Limit named |\n|---|---|---|---|")
        for point in sorted(held_out, key=lambda point: -abs(np.log(point.ratio)))[:WORST_CASES]:
            limit = point.limit.removeprefix("bound by ").partition(":")[0]
            print(f"| {point.key} | {duration(point.measured)} | {duration(point.estimated)} | {limit} |")
        print("Poor picks:", {name: round(ratio, 2) for name, ratio in picks(held_out).items() if ratio > GOOD_PICK})
    print(f"The slowest case took {longest:.1f} s of CPU time.")
    plot(halves)


if __name__ == "__main__":
    main()
