"""Times Tab and Shift+Tab in a Rust cell, from the request to a Jupyter kernel until its reply. It needs no GPU."""

import functools
import os
import statistics
import sys
import time
from typing import Any

import psutil
from jupyter_client.manager import KernelManager
from pairs import read, seconds

from rustkernel.apps.editor import analyzer, indexer, libraries
from rustkernel.measure.units import duration

ROUNDS = 20
SIMT, TILE = (read(f"templates/gallery/{name}.rs") for name in ("matmul_registers", "tiles/attention"))
# Each case is a request, a cell, and what is typed before the cell's last `let`.
CASES = {
    "a path": ("complete", SIMT, "thread::"),
    "any name": ("complete", SIMT, "let total = "),
    "a name that is not imported": ("complete", SIMT, "lane_i"),
    "a number's methods": ("complete", SIMT, "thread::threadIdx_x()."),
    "the methods of an unknown type": ("complete", SIMT, "unknown."),
    "a tile's methods": ("complete", TILE, "exp(tile)."),
    "Shift+Tab on a method": ("inspect", SIMT, "thread::threadIdx_x().div_ceil("),
}


def ask(client: Any, request: str, source: str, typed: str) -> None:
    above, let, below = f"%%rustkernel\n{source}".rpartition("let ")
    send = getattr(client, request)
    reply = send(f"{above}{typed}\n{let}{below}", len(above + typed), reply=True, timeout=60)["content"]
    assert reply.get("matches") or reply.get("found"), typed


def processor_seconds(kernel: int) -> float:
    """Returns the CPU time of a kernel and of its rust-analyzers, which other load on the machine hardly changes."""
    process = psutil.Process(kernel)
    return float(sum(sum(member.cpu_times()[:2]) for member in [process, *process.children()]))


def measure(title: str, program: str, loading_seconds: float) -> None:
    manager: Any = KernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(env=os.environ | {"RUSTKERNEL_ANALYZER": program})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        client.execute("%load_ext rustkernel", reply=True, timeout=60)
        first_times = [seconds(functools.partial(ask, client, *case)) for case in CASES.values()]
        print(f"{title}, the first Tab: {duration(first_times[0])}")
        time.sleep(loading_seconds)
        for name, case in CASES.items():
            before = processor_seconds(manager.provisioner.pid)
            times = [seconds(functools.partial(ask, client, *case)) for _ in range(ROUNDS)]
            median, worst = duration(statistics.median(times)), duration(max(times))
            used = duration((processor_seconds(manager.provisioner.pid) - before) / ROUNDS)
            print(f"{title}, {name}: {median}, at worst {worst}, using {used} of CPU; target within 200 ms")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    for library in libraries.available().values():
        indexer.build(library)
    measure("the index alone", "off", 0)
    if found := analyzer.find():
        measure("with rust-analyzer", str(found), 30)
