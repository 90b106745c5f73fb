"""Checks the user's Dask client. This comes before anything imports Dask, which may not be installed."""

import contextlib
import sys
from typing import Any

from rustkernel.errors import ArgumentError, ToolchainError


def is_client(value: object) -> bool:
    """Whether a value is a Dask client."""
    # A user who has a client has imported Dask.
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(value, distributed.Client)


def is_cluster(value: object) -> bool:
    """Whether a value is a Dask cluster, or looks like a scheduler's address."""
    return (isinstance(value, str) and ":" in value) or hasattr(type(value), "scheduler_address")


def default() -> Any:
    """Dask's default client, which is the newest one that is open, or None."""
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            return distributed.default_client()
    return None


def or_default(client: Any, kernel_name: str) -> Any:
    """The client of a launch on the device "remote". Raises unless there is one that can be used."""
    if (client := client or default()) is None:
        raise ToolchainError(
            f'{kernel_name}: the device "remote" needs a Dask client, and none is open. '
            'Make one first, as in distributed.Client("tcp://127.0.0.1:8786").'
        )
    if client.status in ("closing", "closed"):
        raise ToolchainError(
            f"{kernel_name}: its Dask client is closed, or has lost its scheduler. Your arrays are as they were. "
            "Make a new client with distributed.Client(…)."
        )
    require_usable(client, kernel_name)
    return client


def require_usable(client: Any, kernel_name: str) -> None:
    """Raises unless `client` is an open, synchronous Dask client."""
    if not is_client(client):
        fix = "Pass distributed.Client(), or leave it out."
        if isinstance(client, str) or is_cluster(client):
            fix = "Wrap it in distributed.Client(…)."
        raise ArgumentError(f"{kernel_name}: `client` is a Dask client, but it got a {type(client).__name__}. {fix}")
    if client.status in ("closing", "closed"):
        raise ArgumentError(f"{kernel_name}: this Dask client is closed. Make a new one with distributed.Client(…).")
    if client.asynchronous:
        raise ArgumentError(
            f"{kernel_name}: rustkernel waits for its results, so pass a client made without asynchronous=True."
        )
