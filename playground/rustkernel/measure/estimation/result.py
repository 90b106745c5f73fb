"""An estimate as plain data, and the words with which it is always shown."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rustkernel.display import Displayable
from rustkernel.measure import units

MIN_RATIO = 1.15
"""Two estimates whose ratio is no larger than this are called about the same."""


@dataclass(frozen=True)
class EstimateDetails:
    """What the view of an `Estimate` shows besides its public attributes."""

    headline: str = ""
    median_error: float | None = None
    bounds: Mapping[str, float] = field(default_factory=dict)
    """The seconds that each bound alone would take, by its name, with the largest first."""
    notes: tuple[str, ...] = ()
    is_lower_bound: bool = False
    """Whether the blocks were cut short in a loop of unknown length."""


@dataclass(frozen=True)
class Estimate(Displayable):
    """A launch's time as a model predicts it, which `Kernel.estimate` returns. It is not a measurement."""

    seconds: float
    """The predicted time of one launch with a cold L2 cache, which is what `Timing.median` measures on a GPU."""
    gpu: str
    """The card that the time is for, such as "H100"."""
    limit: str
    """What bounds the launch, in words that name the lines responsible."""

    # With no annotation this is not a field, so it stays out of the constructor.
    _details = EstimateDetails()

    def __repr__(self) -> str:
        return "\n".join([summary(self), sentence(self), *self._details.notes])


def make_estimate(seconds: float, gpu: str, limit: str, details: EstimateDetails) -> Estimate:
    """Makes an `Estimate` that has details, which its public constructor does not take."""
    estimated = Estimate(seconds, gpu, limit)
    vars(estimated)["_details"] = details
    return estimated


def details_of(estimated: Estimate) -> EstimateDetails:
    return estimated._details


def rough_duration(seconds: float) -> str:
    """Formats an estimated time. It has a sign and only two digits, so that nobody takes it for a measurement."""
    return f"{units.ROUGHLY} {units.duration(float(f'{seconds:.2g}'), 2)}"


def figure(estimated: Estimate) -> str:
    return ("at least " if estimated._details.is_lower_bound else "") + rough_duration(estimated.seconds)


def label(estimated: Estimate) -> str:
    """Returns words such as "estimated for an H100, median error 20%"."""
    error = estimated._details.median_error
    return f"estimated for an {estimated.gpu}, {f'median error {error:.0%}' if error else 'error not measured'}"


def summary(estimated: Estimate) -> str:
    return f"{figure(estimated)} {label(estimated)}"


def facts(estimated: Estimate | None) -> dict[str, str]:
    """Returns the time as text by its label, as a banner shows it."""
    return {label(estimated): figure(estimated)} if estimated else {}


def sentence(estimated: Estimate | None) -> str:
    return f"On an {estimated.gpu} it would be {estimated.limit}." if estimated else ""
