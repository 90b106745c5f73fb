"""Ends a launch that a panic has left blocked.

A thread that exits releases `sync_threads` and a cluster's barrier, and spin loops poll the panic record. But a barrier
with a thread count waits for ever for a warp that has exited, and the ISA promises no better of `wgmma` or
`setmaxnreg`. Blocked threads cannot poll, and only a trap ends them, which destroys the CUDA context. So the host tries
that last, after it has read the panic.
"""

import contextlib
import sys
import threading
from collections.abc import Iterable
from typing import Any

import cupy

from rustkernel.devices.cuda import context, driver
from rustkernel.devices.cuda.module import CudaModule
from rustkernel.model import faults, panic_record
from rustkernel.model.record_layouts import PANIC_SYMBOL

LAUNCH_SECONDS = 5.0
"""How long one launch may go on after a panic has been seen."""
QUEUE_SECONDS = 30.0
"""The same for a stream, which may have any other work queued after the launch."""
_HINT = "Other threads were left waiting for this one at a named barrier, a `wgmma` or a `setmaxnreg`."
_STUCK = "The launch cannot be ended: restart Python."


def prepare(module: CudaModule) -> None:
    """Loads the trap ahead of a module's first launch, because loading code may itself wait for the GPU."""
    if module.may_block_after_panic:
        driver.instrument(module.gpu, "abort")


def wait(event: Any, module: CudaModule, seconds: float = LAUNCH_SECONDS) -> None:
    """Waits for an event that follows a module's kernels. Raises CUDA's error if they have to be killed."""
    if not module.may_block_after_panic or event.done:
        event.synchronize()
        return
    has_ended = threading.Event()
    thread = threading.Thread(target=_watch, args=(module, seconds, has_ended), daemon=True)
    thread.start()
    try:
        event.synchronize()
    finally:
        has_ended.set()
        thread.join()


def wait_for_streams(modules: Iterable[CudaModule]) -> None:
    """Waits for the launches that may block. The trap does not run while the host waits for the whole GPU."""
    for module in modules:
        for stream in module.streams.values():
            with cupy.cuda.Device(module.gpu):
                wait(stream.record(), module, QUEUE_SECONDS)


def _watch(module: CudaModule, seconds: float, has_ended: threading.Event) -> None:
    with contextlib.suppress(*driver.ERRORS):
        while not has_ended.wait(1):
            with cupy.cuda.Device(module.gpu), cupy.cuda.Stream(non_blocking=True):
                if any(module.peek(module.addresses[PANIC_SYMBOL], 4) or b"") and not has_ended.wait(seconds):
                    _abort(module, has_ended)
                    return


def _abort(module: CudaModule, has_ended: threading.Event) -> None:
    panic = panic_record.read(module.artifact, module.addresses[PANIC_SYMBOL], module.peek)
    panic.hint = _HINT
    context.fatal_panic = panic, module.artifact
    driver.instrument(module.gpu, "abort")((1,), (1,), ())
    # The blocked kernel may fill every SM, and leave the trap no room to run.
    if not has_ended.wait(LAUNCH_SECONDS):
        print(faults.explain(panic, module.artifact, _STUCK), file=sys.stderr, flush=True)
