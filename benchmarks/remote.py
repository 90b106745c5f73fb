"""What `k.on(client)` adds to a call, over loopback. It starts a Dask worker that sees the GPU, and sees none itself.

With no GPU the worker simulates, and only the cost of a small call is measured.
"""

import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from pairs import read

import rustkernel as rk

SOURCE = read("templates/gallery/saxpy.rs")
SMALL, LARGE = 1024, 1 << 24


def arguments(size: int) -> tuple[Any, ...]:
    x, y = np.random.default_rng(0).random((2, size), np.float32)
    return 2.0, x, y, np.zeros(size, np.float32)


def milliseconds(call: Callable[[], object], count: int = 1) -> list[float]:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    return sorted(times)


def small_calls(kernel: rk.Kernel) -> list[float]:
    """The times of warm calls, each with a new input and a new result."""
    args = arguments(SMALL)

    def call() -> None:
        args[1][0] += 1
        kernel(*args)

    call()
    return milliseconds(call, 100)


def on_worker(client: Any, function: Callable[..., Any], kernel: rk.Kernel) -> Any:
    """Calls `function(kernel)` in the worker's own process, where the kernel runs as it does on any machine."""
    return client.submit(function, kernel, pure=False).result()


def measure(client: Any, other_client: Any) -> None:
    saxpy = rk.compile(SOURCE, "rustc").saxpy
    remote, args = saxpy.on(client), arguments(SMALL)
    print(f"this process's own device: {rk.default_device()}")
    print(f"the first call, which connects: {milliseconds(lambda: print(remote(*args)))[0]:.0f} ms")
    there, here = small_calls(remote), on_worker(client, small_calls, saxpy)
    print(
        f"a warm call on {SMALL:,} elements: {statistics.median(there):.1f} ms (90% within {there[89]:.1f} ms), "
        f"which adds {statistics.median(there) - statistics.median(here):.1f} ms to a local one (target: at most 30 ms)"
    )
    if remote.bench(*args).counts:
        return
    args = arguments(LARGE)
    first, again = (milliseconds(lambda: remote(*args))[0] for _ in range(2))
    np.testing.assert_allclose(args[3], 2 * args[1] + args[2], rtol=1e-6)
    print(f"a call on three arrays of {args[1].nbytes >> 20} MiB: {first:.0f} ms, and {again:.0f} ms when repeated")
    local = on_worker(client, lambda kernel: kernel.bench(*arguments(LARGE)).median, saxpy)
    alone = remote.bench(*args).median
    started, stop = threading.Event(), threading.Event()

    def keep_busy() -> None:
        while not stop.is_set():
            saxpy.on(other_client).bench(*args)
            started.set()

    (thread := threading.Thread(target=keep_busy)).start()
    started.wait(60)
    shared = max(remote.bench(*args).median for _ in range(3))
    stop.set()
    thread.join()
    print(
        f"bench of that call: {1e6 * local:.1f} µs on the worker itself, {1e6 * alone:.1f} µs remotely, "
        f"and at worst {1e6 * shared:.1f} µs while a second client benches too"
    )


def main() -> None:
    visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES") or "0"}
    loopback: dict[str, Any] = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    cluster = LocalCluster(n_workers=1, env=visible, dashboard_address=None, **loopback)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with cluster, Client(cluster) as client, Client(cluster) as other_client:
        measure(client, other_client)


if __name__ == "__main__":
    if "--compile-only" in sys.argv:
        rk.compile(SOURCE, "rustc")
    else:
        main()
