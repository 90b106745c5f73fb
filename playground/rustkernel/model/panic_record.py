"""Turns a panic record (see record_layouts.py), or the driver's report of a failed assertion, into a KernelPanic."""

import re
import struct
from collections.abc import Sequence

from rustkernel.errors import KernelFault, KernelPanic, Place
from rustkernel.model import messages, wrapped_indices
from rustkernel.model.artifact import Artifact
from rustkernel.model.record_layouts import PANIC_HEADER_BYTES, PANIC_ITEM_BYTES, PANIC_SYMBOL, Peek

_ASSERTION = re.compile(r"cell:(?P<line>\d+)\D.*?\[(?P<x>\d+), ?(?P<y>\d+), ?(?P<z>\d+)\].*?\]: (?P<message>.*)")


def read(artifact: Artifact, address: int, peek: Peek) -> KernelFault:
    """Returns the panic that the claimed record at this device address describes."""
    # A module that an earlier release saved has a smaller record.
    size = int(re.findall(rf"{PANIC_SYMBOL}\[(\d+)\]", artifact.ptx)[0])
    record, slots = peek(address, size) or bytes(size), (size - PANIC_HEADER_BYTES) // PANIC_ITEM_BYTES
    site_number, item_count, *coordinates, first, second = struct.unpack_from("<II8x3I4x3I4xQQ", record)
    if not 0 < site_number <= len(artifact.sites):
        return KernelFault("the kernel wrote over memory that is not its own. Run it on the simulator to find where.")
    site = artifact.sites[site_number - 1]
    items = []
    for index in range(min(item_count, slots - 1)):
        *values, item_site = struct.unpack_from("<QQI", record, PANIC_HEADER_BYTES + index * PANIC_ITEM_BYTES)
        items.append(messages.Item(artifact.sites[item_site].text, *values))
    message = site.text.replace("<a>", str(first)).replace("<b>", str(second))
    message += messages.assemble(items, peek, is_cut_short=item_count > len(items))
    thread_x, thread_y, thread_z, block_x, block_y, block_z = coordinates
    hint = wrapped_indices.hint(message, artifact.request.cells, site.place)
    return KernelPanic(message, site.place, (block_x, block_y, block_z), (thread_x, thread_y, thread_z), hint)


def from_driver(artifact: Artifact, lines: Sequence[str]) -> KernelPanic | None:
    """Returns the failed assertion of a tile kernel that the driver reported in these lines of output, if any."""
    assertion = next(filter(None, map(_ASSERTION.search, lines)), None)
    if not assertion:
        return None
    place = Place(*artifact.request.locate(int(assertion["line"])), 0)
    block = int(assertion["x"]), int(assertion["y"]), int(assertion["z"])
    return KernelPanic(assertion["message"], place, block)
