"""Has the driver encode tensor maps, and keeps those that kernels take by pointer in GPU memory."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from typing import Any

import cupy
from cupy.cuda import runtime

from rustkernel.errors import ArgumentError
from rustkernel.model.tensor_maps import ELEMENT_BYTES, SIZE, TensorMapFields

_SWIZZLES = (0, 32, 64, 128)
# The driver's value for fetching 128 bytes at a time into the L2 cache.
_L2_PROMOTION = 2
_RELAXED_CAPTURE = 2
_CHUNK_BYTES = 64 << 10

_libcuda = ctypes.CDLL("libcuda.so.1")


@functools.lru_cache(maxsize=1024)
def encode(fields: TensorMapFields) -> bytes:
    """Returns the driver's 128 bytes for a tensor map. A CUDA context must be current."""
    rank, space = len(fields.shape), ctypes.create_string_buffer(2 * SIZE)
    aligned = ctypes.addressof(space) + -ctypes.addressof(space) % SIZE
    status = _libcuda.cuTensorMapEncodeTiled(
        ctypes.c_void_p(aligned),
        list(ELEMENT_BYTES).index(fields.element),
        rank,
        ctypes.c_void_p(fields.address),
        (ctypes.c_uint64 * rank)(*fields.shape),
        (ctypes.c_uint64 * rank)(*fields.strides[1:]),
        (ctypes.c_uint32 * rank)(*fields.box),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        0,
        _SWIZZLES.index(fields.swizzle),
        _L2_PROMOTION,
        0,
    )
    if status:
        raise ArgumentError(
            f"The driver refuses the tensor map of shape {fields.shape[::-1]} and box {fields.box[::-1]}, with "
            f'{cupy.cuda.driver.CUDADriverError(status)}. Tensor maps need sm_90 or later. The device "sim" has them.'
        )
    return ctypes.string_at(aligned, SIZE)


class DescriptorStore:
    """The encoded tensor maps in one GPU's memory.

    Their memory is never freed or reused. A CUDA graph may launch with one at any time, and the GPU caches tensor maps
    by their addresses.
    """

    def __init__(self) -> None:
        self._addresses: dict[bytes, int] = {}
        self._free: Iterator[int] = iter(())
        self._lock = threading.Lock()
        with _outside_capture():
            self._stream: Any = cupy.cuda.Stream(non_blocking=True)

    def find_or_upload(self, descriptor: bytes) -> int:
        """Returns the address of a copy that every launch with this tensor map shares."""
        return self._addresses.get(descriptor) or self._addresses.setdefault(descriptor, self.upload(descriptor))

    def upload(self, descriptor: bytes) -> int:
        """Returns the address of a new copy. It waits for no other work on the GPU."""
        source = ctypes.create_string_buffer(descriptor)
        with self._lock, _outside_capture():
            if (address := next(self._free, None)) is None:
                address = runtime.malloc(_CHUNK_BYTES)
                self._free = iter(range(address + SIZE, address + _CHUNK_BYTES, SIZE))
            runtime.memcpyAsync(address, ctypes.addressof(source), SIZE, runtime.memcpyHostToDevice, self._stream.ptr)
            self._stream.synchronize()
        return address


@functools.cache
def store(gpu: int) -> DescriptorStore:
    """Returns the store of the current GPU. `gpu` is only the cache's key."""
    return DescriptorStore()


@contextlib.contextmanager
def _outside_capture() -> Iterator[None]:
    """Lets this thread allocate and wait while a CUDA graph is being captured on another stream."""
    mode = ctypes.c_int(_RELAXED_CAPTURE)
    _libcuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _libcuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
