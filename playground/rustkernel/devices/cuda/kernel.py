"""One kernel of a module that a GPU has loaded, and the driver call that launches it."""

import ctypes
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import runtime

from rustkernel.devices.cuda import context, driver, queued, tensor_maps
from rustkernel.devices.cuda.module import CudaModule, load_module
from rustkernel.errors import ArgumentError, Error
from rustkernel.launch import geometry
from rustkernel.launch.launch import Launch, LoadedKernel
from rustkernel.model import architectures
from rustkernel.model.tensor_maps import is_descriptor

_INVALID_CONTEXT = 201
_LAUNCH_OUT_OF_RESOURCES = 701
_COOPERATIVE_LAUNCH_TOO_LARGE = 720
_INVALID_CLUSTER_SIZE = 912
_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
_TENSOR_MAP_EDIT = re.compile(r"tensormap\.(?:replace|cp_fenceproxy)")

# Calling the RawKernel itself would convert each argument again, which takes as long as all our checks.
_launch_kernel = cupy.cuda.driver.launchKernel


def _launch_cooperatively(*arguments: int) -> None:
    """Takes the arguments of `_launch_kernel`, whose last one a cooperative launch lacks."""
    cupy.cuda.driver.launchCooperativeKernel(*arguments[:-1])


class CudaKernel:
    """A loaded kernel. It has one parameter buffer, which every launch packs afresh under the module's lock."""

    def __init__(self, kernel: LoadedKernel, gpu: int) -> None:
        if gpu not in kernel.module.loaded:
            kernel.module.loaded[gpu] = load_module(kernel.module, gpu)
        self.module: CudaModule = kernel.module.loaded[gpu]
        self.name = kernel.signature.name
        self.raw = self.module.raw.get_function(kernel.signature.symbol)
        self._handle = self.raw.kernel.ptr
        self._pack = kernel.packer.pack_into
        self._parameters = ctypes.create_string_buffer(kernel.packer.size + 1)
        addresses = [ctypes.addressof(self._parameters) + offset for offset in kernel.offsets]
        self._pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        self._pointers_address = ctypes.addressof(self._pointers)
        self._pooled_bytes = self.module.pooled_bytes.get(kernel.signature.symbol, 0)
        # A kernel must opt in to use more. A pool's alignment takes some of the default, so such a kernel always does.
        room = architectures.DEFAULT_SHARED_BYTES - kernel.signature.shared_bytes
        self._dynamic_shared_limit = 0 if self._pooled_bytes else room
        self._launch = _launch_cooperatively if "cooperative" in kernel.signature.traits else _launch_kernel
        self._takes_tensor_maps = any(map(is_descriptor, kernel.signature.parameters))
        self.edits_tensor_maps = self._takes_tensor_maps and bool(_TENSOR_MAP_EDIT.search(self.module.artifact.ptx))
        """Whether the kernel may change a tensor map, so that each launch needs its own copy."""
        if math.prod(kernel.signature.contract.cluster or ()) > architectures.PORTABLE_CLUSTER_BLOCKS:
            cupy.cuda.driver.funcSetAttribute(self._handle, _NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        if self.module.may_recurse(kernel.signature.symbol):
            limit = runtime.cudaLimitStackSize
            runtime.deviceSetLimit(limit, max(runtime.deviceGetLimit(limit), architectures.STACK_BYTES))

    def start(self, launch: Launch, stream: Any) -> None:
        """Queues a launch on a stream. The caller must hold the module's lock."""
        self.module.note_stream(stream)
        if launch.constants:
            self.fill_constants(launch)
        (x, y, z), (tx, ty, tz), shared = launch.grid, launch.block, self._pooled_bytes + launch.shared_bytes
        if shared > self._dynamic_shared_limit:
            self.raw.max_dynamic_shared_size_bytes = self._dynamic_shared_limit = shared
        if x and y and z:
            try:
                values = self.with_tensor_maps(launch) if self._takes_tensor_maps else launch.values
                self._pack(self._parameters, 0, *values)
                self._launch(self._handle, x, y, z, tx, ty, tz, shared, stream.ptr, self._pointers_address, 0)
            except driver.ERRORS as error:
                if error.status != _INVALID_CONTEXT or cupy.cuda.driver.ctxGetCurrent():
                    raise self._explain(error, launch) from None
                # A new thread has no CUDA context until it has made a runtime call such as this one.
                runtime.free(0)
                self.start(launch, stream)

    def make_starter(self, launch: Launch, stream: Any) -> Callable[..., bool]:
        """Returns a function that takes the parameters' values, and queues a launch of this launch's geometry.

        That function returns False if it has queued nothing. The caller then falls back to `start`, which says why.
        """
        module, lock, pack, parameters = self.module, self.module.lock, self._pack, self._parameters
        caller, shape = queued.caller, (*launch.grid, *launch.block, self._pooled_bytes + launch.shared_bytes)
        with lock:
            module.note_stream(stream)
        launch_kernel = functools.partial(self._launch, self._handle, *shape, stream.ptr, self._pointers_address, 0)

        def try_start(*values: Any) -> bool:
            try:
                with lock:
                    # The module may hold another thread's reports, which must be collected first.
                    if module.queued_by is not caller.thread and caller.thread and module.has_reports:
                        return False
                    pack(parameters, 0, *values)
                    launch_kernel()
            except driver.ERRORS:
                return False
            return True

        return try_start

    def fill_constants(self, launch: Launch) -> None:
        """Gives constant memory the contents that a launch needs, unless it has them already."""
        for symbol, data in launch.constants.items():
            if self.module.constants.get(symbol) != data:
                # A launch on another stream may still be reading the old contents.
                runtime.deviceSynchronize()
                self.module.poke(symbol, data)
                self.module.constants[symbol] = data

    def with_tensor_maps(self, launch: Launch) -> list[Any]:
        """The launch's values, with each tensor map, or its address, in place of the address of its array."""
        if not cupy.cuda.driver.ctxGetCurrent():
            runtime.free(0)
        values = list(launch.values)
        for buffer in launch.buffers:
            if buffer.tensor_map:
                values[buffer.slot] = descriptor = tensor_maps.encode(
                    buffer.tensor_map._replace(address=buffer.address)
                )
                if launch.kernel.codes[buffer.slot] == "Q":
                    store = tensor_maps.store(self.module.gpu)
                    upload = store.upload if self.edits_tensor_maps else store.find_or_upload
                    values[buffer.slot] = upload(descriptor)
        return values

    def _explain(self, error: Any, launch: Launch) -> Error:
        if error.status == _COOPERATIVE_LAUNCH_TOO_LARGE:
            each = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
                self._handle, math.prod(launch.block), self._pooled_bytes + launch.shared_bytes
            )
            count = cupy.cuda.Device().attributes["MultiProcessorCount"]
            return geometry.too_large_to_cooperate(launch, "this GPU", count, each)
        if error.status == _INVALID_CLUSTER_SIZE:
            return ArgumentError(
                f"{self.name}: this GPU cannot hold a cluster of {launch.cluster} such blocks at once. "
                "Use a smaller cluster, or less shared memory."
            )
        if error.status == _LAUNCH_OUT_OF_RESOURCES:
            return ArgumentError(
                f"{self.name}: each thread needs {self.raw.num_regs} registers, so a block can have "
                f"{self.raw.max_threads_per_block} threads, not {launch.block}. "
                "Use a smaller block, or #[launch_bounds]."
            )
        context.require()
        return context.explain(error, describe_earlier_work(self.name))


pending: set[CudaKernel] = set()
"""The kernels that have been queued on a stream since their modules' reports were last collected."""


def pending_modules() -> list[CudaModule]:
    """The module of each pending kernel."""
    # Copying the set is atomic, so another thread cannot change it during the loop.
    return [kernel.module for kernel in list(pending)]


def describe_earlier_work(next_kernel: str = "") -> str:
    """Says what the GPU was doing when an error arrived before `next_kernel` started, worded to follow "while"."""
    if names := sorted({kernel.name for kernel in list(pending)}):
        return f"running {', '.join(names)} on a stream"
    return f"finishing other GPU work, from before {next_kernel} was launched"
