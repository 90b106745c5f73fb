"""Words the races that involve an asynchronous access or an mbarrier, and says how to fix each kind."""

from rustkernel.simulator.access_modes import AccessMode

_SHARE = "Another thread needs a barrier after that wait."
_MBARRIER_WAIT = (
    "Wait on the copy's mbarrier first, with the parity of this use of it. A thread that does not wait needs a barrier "
    "after the wait of one that does."
)
_WRITE_WAITS = {
    "cp.async": (
        "Commit the copy, and wait for its group: `cp_async_wait_group(n)` leaves the latest n groups in flight. "
        f"{_SHARE}"
    ),
    "bulk": _MBARRIER_WAIT,
    "st.async": _MBARRIER_WAIT,
}
_STORE_WAIT = (
    f"Commit the copy and call `cp_async_bulk_wait_group`. Its `_read` form does not wait for the writes. {_SHARE}"
)
_READ_WAITS = {
    "cp.async": f"Wait for the copy's group before changing its source. {_SHARE}",
    "bulk": (
        "Wait for the copy before reusing its source: for a store, commit it and call `cp_async_bulk_wait_group_read`. "
        f"{_SHARE}"
    ),
    "wgmma": (
        "Release a stage only after the `wgmma_wait_group` that completes its wgmmas, and let the producer wait for "
        "that release before it fills the stage again."
    ),
}


def verb(mode: AccessMode) -> str:
    """Says what an access does to an element, in words that "in block…" can follow."""
    if mode.is_mbarrier:
        return "initialised or invalidated" if mode.kind.scope == "none" else "used as an mbarrier"
    return f"{mode.kind.verb} by {mode.agent} issued" if mode.engine else mode.kind.verb


def explain(first: AccessMode, second: AccessMode, element: str, space: str) -> tuple[str, str] | None:
    """Returns the message and the hint for two accesses in the order in which they ran, or None for ordinary ones."""
    if first.is_mbarrier and second.is_mbarrier:
        message = f"nothing orders the use of the mbarrier {element} with its `mbarrier_init` or `mbarrier_inval`"
        hint = "Let one thread initialise it, and put sync_threads() between that and every use, or cluster_sync() if "
        return message, f"{hint}another block uses it."
    action = "overwrites" if second.kind.writes else "reads"
    if first.engine and first.kind.writes:
        hint = _STORE_WAIT if space == "global" else _WRITE_WAITS[first.engine]
        if second.engine and second.kind.writes and space == "shared":
            hint = "Give each copy in flight a stage of its own, and refill a stage only after its readers release it."
        return f"{second.agent} {action} {element} before the wait for {first.agent} that writes it", hint
    if first.engine:
        return f"{second.agent} overwrites {element} while {first.agent} may still be reading it", _READ_WAITS[
            first.engine
        ]
    if not second.engine:
        return None
    if first.kind.writes:
        hint = "Put a barrier between the store and the thread that issues this."
        return f"{second.agent} {action} {element}, and nothing orders it after a thread's store there", hint
    hint = (
        "If the read is of the stage's old data, the copy must wait until every reader has released the stage, through "
        "a barrier or an mbarrier. If it is of the copy's data, the reader must wait for it, with the right parity."
    )
    return f"{second.agent} overwrites {element} while a thread may still be reading it", hint


def missing_proxy_fence(read: AccessMode, element: str, space: str) -> tuple[str, str]:
    fence = "`fence_proxy_async_shared_cta()`" if space == "shared" else "`fence.proxy.async`"
    hint = (
        "TMA and wgmma use the async proxy, which a barrier alone does not order with ordinary stores. Let each thread "
        f"that stores run {fence} after its stores and before the barrier."
    )
    return f"{read.agent} reads {element} with no proxy fence after a thread's store there", hint
