"""The result of `Kernel.tune`, and its description in words."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rustkernel.display import Displayable
from rustkernel.measure import counts, units
from rustkernel.measure.estimation import result
from rustkernel.measure.tuning.trial import Trial

_MAX_LISTED_TIES = 6


class Sweep(Displayable):
    """The results of `Kernel.tune`, with the best configuration. A notebook shows them as a heat map and a table."""

    best: dict[str, Any] | None
    """The winning values, as they were given in `space`. None if no configuration was correct."""
    kernel: Any
    """The `Kernel` with the winning values, ready to call. None if no configuration was correct."""

    _trials: list[Trial]
    _winner: Trial | None
    _headline: str
    _total: int
    """The number of configurations, which is more than the number of trials after an interrupt."""
    _notes: list[str]
    _caveats: Sequence[str] = ()
    """What the status "ok" does not guarantee. Earlier releases' pickles lack this attribute."""

    @property
    def results(self) -> list[dict[str, Any]]:
        """One dict for each configuration, ready for `pandas.DataFrame`.

        Each has the configuration's values, `status`, `reason`, `seconds`, the simulator's `sectors`, `bank_conflicts`,
        `instructions` and `estimate` in seconds, and the `device` and the Dask `worker` that ran it. A figure that was
        not measured is None.
        """
        return [
            {
                **trial.settings,
                "status": trial.status,
                "reason": trial.reason,
                "seconds": trial.timing.median if trial.timing else None,
                **{name: getattr(trial.counts, name, None) for name in counts.NAMES},
                "estimate": trial.estimate.seconds if trial.estimate else None,
                "device": trial.device,
                "worker": trial.worker,
            }
            for trial in self._trials
        ]

    def __repr__(self) -> str:
        description = describe(self)
        return "\n".join([description.headline, *description.findings])


class SweepDescription(NamedTuple):
    """What a view needs of a sweep."""

    headline: str
    findings: list[str]
    trials: Sequence[Trial]
    winners: Sequence[Trial]
    """The best trial, and then each trial that ties with it. It is empty if none was correct."""


def make_sweep(
    trials: Mapping[int, Trial],
    kernel_at: Callable[[int], Any],
    headline: str,
    total: int,
    notes: Sequence[str] = (),
    caveats: Sequence[str] = (),
) -> Sweep:
    """Picks the winner of the trials, which are keyed by their positions in the space.

    `kernel_at` returns the public kernel for a position. The first of several equally good trials wins.
    """
    positions = sorted(trials)
    correct = [position for position in positions if trials[position].is_ok]
    sweep = Sweep()
    sweep._trials = [trials[position] for position in positions]
    sweep._headline, sweep._total, sweep._notes, sweep._caveats = headline, total, list(notes), caveats
    sweep._winner = sweep.best = sweep.kernel = None
    if correct:
        best = min(correct, key=lambda position: trials[position].cost)
        sweep._winner, sweep.best, sweep.kernel = trials[best], trials[best].settings, kernel_at(best)
    return sweep


def describe(sweep: Sweep) -> SweepDescription:
    """Gathers the text and the trials that a view of a sweep shows."""
    trials, winner = sweep._trials, sweep._winner
    findings = [_tally(trials, sweep._total), *sweep._notes, *sweep._caveats]
    winners = []
    if winner:
        winners = [winner, *(trial for trial in trials if trial is not winner and trial.ties(winner))]
        findings += _describe_winners(winners)
        if winner.estimate:
            findings += [
                f"Times marked {units.ROUGHLY} are {result.label(winner.estimate)}.",
                result.sentence(winner.estimate),
            ]
    elif trials:
        findings.append(f"None is right. The first: {trials[0].reason}")
    return SweepDescription(sweep._headline, findings, trials, winners)


def _tally(trials: Sequence[Trial], total: int) -> str:
    statuses = collections.Counter(trial.status for trial in trials)
    tally = ", ".join(f"{status} ({count})" for status, count in statuses.items()) or "none done"
    configurations = f"{total} configurations" if total > 1 else f"{total} configuration"
    if len(trials) < total:
        return f"Interrupted after {len(trials)} of {configurations}: {tally}."
    return f"{configurations}: {tally}."


def _describe_winners(winners: Sequence[Trial]) -> list[str]:
    # A space may list one configuration twice, and it does not tie with itself.
    labels = list(dict.fromkeys(map(_label, winners)))
    best = winners[0]
    if len(labels) == 1:
        return [f"The best is {labels[0]}: {best.figure}."]
    listed = labels if len(labels) <= _MAX_LISTED_TIES else [*labels[:_MAX_LISTED_TIES], "…"]
    if best.counts:
        reason = "The simulator's counts are equal and the estimates are close, though a GPU's times may differ"
    else:
        reason = "Their times differ by less than the noise"
    return [
        f"{len(labels)} configurations tie at {best.figure}: {'; '.join(listed)}.",
        f"{reason}. `.best` and `.kernel` have {labels[0]}.",
    ]


def _label(trial: Trial) -> str:
    return ", ".join(f"{name}={value}" for name, value in trial.settings.items())
