"""The messages between the remote device and its session on a Dask worker."""

import hashlib
import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rustkernel.devices.base import Device
from rustkernel.errors import Error
from rustkernel.launch.launch import Launch
from rustkernel.launch.wire import WireLaunch

PART_BYTES = 64 << 20
"""A longer message travels in parts, since Dask limits a message's size and the scheduler holds each one whole."""


class ArrayKey(NamedTuple):
    """Names an array by its contents, so a changed array can never be taken for an earlier one."""

    digest: bytes
    dtype: Any
    shape: tuple[int, ...]


class Request(NamedTuple):
    """Asks the worker to call `job(launch, device)`. The job may write to the launch's writable arrays."""

    job: Callable[[Launch, Device], Any]
    launch: WireLaunch
    contents: Mapping[bytes, bytes]
    """The bytes of each array that the worker is not known to have, by digest."""
    tracks_writes: bool
    restores_statics: bool
    returns_arrays: bool


class Reply(NamedTuple):
    """The worker's answer to one request."""

    result: Any = None
    changed: Mapping[int, tuple[bytes, bytes]] = {}
    """The digest and the bytes of each array that the job has changed, by slot."""
    error: Error | None = None
    missing: frozenset[bytes] = frozenset()
    """The digests of the arrays that the worker no longer has. If there are any, it has done nothing."""


class _ReplyPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Dask makes pickles hold an exception's traceback and context, and not every context can be unpickled.
        return value.__reduce__() if isinstance(value, Error) else NotImplemented


def pickled(result: Any) -> bytes:
    """Pickles a worker's result. Each error in it travels without the exceptions that led to it."""
    _ReplyPickler(file := io.BytesIO()).dump(result)
    return file.getvalue()


def digest(data: Any) -> bytes:
    """The digest of some contiguous bytes."""
    return hashlib.sha256(data).digest()
