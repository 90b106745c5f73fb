"""Estimates a launch's time on a calibrated card."""

import math
from collections.abc import Sequence
from typing import Any

from rustkernel.devices.base import SIMULATOR
from rustkernel.devices.binary import Usage, binary_of
from rustkernel.errors import ArgumentError, Error, Interrupted
from rustkernel.isa import sass
from rustkernel.launch.launch import Launch
from rustkernel.measure.estimation import atomics, calibration, limits, listing, memory, profile, schedule, simt, tiles
from rustkernel.measure.estimation.calibration import Card
from rustkernel.measure.estimation.demand import Demand, Residency
from rustkernel.measure.estimation.result import Estimate, EstimateDetails, make_estimate
from rustkernel.model import architectures
from rustkernel.runtime.configured import ConfiguredKernel

_ASSUMED_REGISTERS = 32


def of_call(kernel: ConfiguredKernel, args: Sequence[Any], gpu: str) -> Estimate:
    """Implements `Kernel.estimate`. Of several architectures, it takes the one that the card would run."""
    card = calibration.card(gpu)
    config = kernel.config._replace(device=SIMULATOR.name, stream=None, client=None, capability=card.capability)
    return estimate(ConfiguredKernel(kernel.compiled, config, kernel.bound).prepare(args), card)


def estimate(launch: Launch, card: Card, is_quick: bool = False) -> Estimate:
    """Estimates a launch's time. Raises `ArgumentError` if the card could not run it."""
    _require_fit(launch, card)
    if not math.prod(launch.grid):
        details = EstimateDetails(_headline(launch, card), card.median_error)
        return make_estimate(0.0, card.name, "bound by nothing: the grid is empty, so no kernel is launched", details)
    with Interrupted.during(f"estimating {launch.signature.name}"):
        return predict(profile.samples(launch, profile.QUICK if is_quick else profile.THOROUGH), card)


def attempt(launch: Launch, is_quick: bool = False) -> Estimate | None:
    """Estimates a simulated launch's time on the default card, to show beside its counts. It is None on failure."""
    try:
        return estimate(launch, calibration.card(calibration.DEFAULT), is_quick)
    # The model reads machine code of any shape, and a figure on the side must never cost the user a run.
    except (Error, ArithmeticError, LookupError, ValueError):
        return None


def predict(samples: Sequence[profile.Profile], card: Card) -> Estimate:
    """A launch lasts as long as the slowest of its samples says."""
    return max((_predict_one(sample, card) for sample in samples), key=lambda estimated: estimated.seconds)


def _predict_one(sample: profile.Profile, card: Card) -> Estimate:
    """Applies the model to blocks that have been simulated."""
    launch, demand = sample.launch, Demand()
    image, usage = _machine_code(launch, card)
    residency = _residency(usage, sample.block_total, card)
    runs: list[listing.Run] = []
    if launch.artifact.tile:
        tiles.add(demand, sample, residency, memory.add(demand, sample, residency, card), card)
    else:
        runs = listing.of_cubin(sample, image) if image else listing.of_ptx(sample)
        simt.add_work(demand, sample, runs, card)
        simt.add_waits(demand, runs, memory.add(demand, sample, residency, card), residency.warps_per_block, card)
    atomics.add(demand, sample, simt.combined_atomics(runs), card)
    demand.imbalance = sample.instructions.max() / max(sample.instructions.mean(), 1)
    seconds, bounds = schedule.schedule(demand, sample.block_total, residency, card)
    ranked = sorted((bound for bound in bounds if bounds[bound]), key=lambda bound: -bounds[bound])
    bound = limits.main_bound(bounds, demand)
    limit = limits.describe(bound, demand, launch.artifact.request.cells, math.prod(launch.grid), card.multiprocessors)
    details = EstimateDetails(
        _headline(launch, card),
        card.median_error,
        {limits.NAMES[bound]: bounds[bound] for bound in ranked},
        _notes(sample, has_machine_code=bool(image)),
        is_lower_bound=sample.recorded.progress is None,
    )
    return make_estimate(seconds, card.name, limit, details)


def _headline(launch: Launch, card: Card) -> str:
    return f"{launch.signature.name} estimated for an {card.name}, not measured, compiled by {launch.artifact}"


def _require_fit(launch: Launch, card: Card) -> None:
    arch, wanted = launch.artifact.request.arch, f"sm_{card.capability}"
    if not architectures.runs_on(arch, card.capability, bool(launch.artifact.tile)):
        raise ArgumentError(
            f"{launch.signature.name} was compiled for {arch}, which an {card.name} cannot run. "
            f'To estimate its time there, compile it with arch="{wanted}".'
        )


def _machine_code(launch: Launch, card: Card) -> tuple[bytes, Usage]:
    """Returns the cubin, which is empty if there is none that can be decoded, and the resources of a block."""
    threads, arch = math.prod(launch.block), launch.artifact.request.arch
    target = arch if architectures.number(arch) == card.capability else f"sm_{card.capability}"
    binary = binary_of(launch.artifact, launch.signature, target)
    assumed = Usage(_ASSUMED_REGISTERS, 0, launch.signature.shared_bytes + launch.shared_bytes, threads)
    is_readable = launch.artifact.tile or card.capability == sass.ARCHITECTURE
    return binary.cubin() if is_readable else b"", binary.usage(threads, launch.shared_bytes) or assumed


def _residency(usage: Usage, blocks: int, card: Card) -> Residency:
    fitting = architectures.resident_blocks(f"sm_{card.capability}", usage.threads, usage.registers, usage.shared_bytes)
    if not fitting:
        raise ArgumentError(
            f"An {card.name} cannot run a block of {usage.threads:,} threads with {usage.registers} registers each and "
            f"{usage.shared_bytes:,} bytes of shared memory. Use a smaller block."
        )
    resident = min(fitting, math.ceil(blocks / card.multiprocessors))
    return Residency(math.ceil(usage.threads / 32), resident, resident * usage.shared_bytes)


def _notes(sample: profile.Profile, has_machine_code: bool) -> tuple[str, ...]:
    notes, recorded = [], sample.recorded
    if sample.blocks < sample.block_total:
        notes.append(f"The model saw {sample.blocks:,} of the {sample.block_total:,} blocks.")
    elif sample.block_total < math.prod(sample.launch.grid):
        notes.append("The first block has far more to do than a sample of the others, so this is its time alone.")
    if recorded.progress is None:
        notes.append("A long loop whose end depends on the data was stopped early, so the time may be much longer.")
    elif recorded.is_cut:
        notes.append("A long loop was stopped early and scaled up by its counter. Any code after it is not counted.")
    if not has_machine_code:
        notes.append("No machine code could be read, so instructions are counted in the PTX, and the error is larger.")
    return tuple(notes)
