"""Which elements of its outputs a launch never wrote, whatever they happen to hold."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rustkernel import devices
from rustkernel.devices import Device
from rustkernel.errors import Error
from rustkernel.launch import arrays
from rustkernel.launch.launch import Buffer, Launch

_SIMULATED_SECONDS = 2.0


@dataclasses.dataclass(frozen=True)
class Coverage:
    unwritten: dict[str, Any]
    """By output, a mask of its shape. One that is all written has none."""
    doubtful: dict[str, int]
    """By output, how many elements may or may not have been written."""


def find(after: Launch, before: Launch | None, device: Device, marks: Mapping[int, Any] | None) -> Coverage:
    """`before` has the data that the launch started from, and `marks` what the simulator saw it write.

    A GPU does not tell. An element that changed was written. For the rest, an output that the kernel never reads is run
    again with every bit flipped. One that it does read must see its real inputs, so the simulator is asked.
    """
    outputs = [one for one in after.written if not one.parameter.is_atomic and one.array.size]
    if marks is not None:
        return Coverage(_masks({one: ~_elements(one, marks[one.slot]) for one in outputs}), {})
    earlier = {one.slot: one for one in (before or after).written}
    kept = {one: _equal(one.array, earlier[one.slot].array) for one in outputs}
    kept = {one: mask for one, mask in kept.items() if _shaped(one, mask).any()}
    read = [one for one in kept if one.parameter.is_read]
    if blind := [one for one in kept if one not in read]:
        flipped = {one: ~arrays.as_bytes(one.array) for one in blind}
        probe = (before or after).copy()
        probe = probe.over({new: flipped[one].copy() for one in blind for new in probe.written if new.slot == one.slot})
        with device.undoing(probe):
            if fault := device.run(probe).fault:
                raise fault
        results = {one.slot: one.array for one in probe.written}
        kept |= {one: kept[one] & _equal(results[one.slot], flipped[one], one.array.itemsize) for one in blind}
    marks = _simulate(before) if read and before else None
    doubtful = {} if marks else {one.parameter.name: int(_shaped(one, kept.pop(one)).sum()) for one in read}
    return Coverage(_masks(kept | {one: ~_elements(one, marks[one.slot]) for one in read if marks}), doubtful)


def _simulate(launch: Launch) -> Mapping[int, Any] | None:
    options, simulator = launch.options._replace(timeout=_SIMULATED_SECONDS, checks="warn"), devices.choose("sim")
    again = dataclasses.replace(launch.copy(), options=options, is_audited=True)
    try:
        with simulator.undoing(again):
            outcome = simulator.run(again)
    except Error:
        return None
    return None if outcome.fault else outcome.marks


def _equal(a: Any, b: Any, size: int = 0) -> Any:
    """For each element of `size` bytes, whether its bits are the same in both."""
    size = size or a.itemsize
    word = np.gcd(size, 8)
    with arrays.device(a):
        same = arrays.as_bytes(a).view(f"u{word}") == arrays.as_bytes(b).view(f"u{word}")
        return same if size == word else same.reshape(-1, size // word).all(1)


def _elements(buffer: Buffer, written: Any) -> Any:
    """From a mark for each byte. A struct's padding need not be written."""
    marks, size = written[: buffer.array.nbytes], buffer.array.itemsize
    return marks.view(f"u{size}") != 0 if size in (1, 2, 4, 8) else marks.reshape(-1, size).any(1)


def _shaped(buffer: Buffer, mask: Any) -> Any:
    return dataclasses.replace(buffer, array=mask.reshape(buffer.array.shape)).view


def _masks(flat: Mapping[Buffer, Any]) -> dict[str, Any]:
    shaped = {one.parameter.name: _shaped(one, mask) for one, mask in flat.items()}
    return {name: mask for name, mask in shaped.items() if mask.any()}
