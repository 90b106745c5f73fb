"""A compiled module as one GPU has loaded it."""

import base64
import contextlib
import ctypes
import json
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import cupy
from cupy.cuda import runtime

from rustkernel.devices.cuda import availability, context, driver
from rustkernel.errors import Error, ToolchainError
from rustkernel.isa import ptx, shared_pool, spin_loops
from rustkernel.launch.launch import LoadedModule
from rustkernel.model.artifact import Artifact, TileCode
from rustkernel.model.record_layouts import PANIC_SYMBOL

_INVALID_PTX = 218
_UNSUPPORTED_PTX_VERSION = 222
_MAX_NOTED_STREAMS = 32
# CUDA 12's compilers allow less static shared memory than sm_90a has, and some of them only 48 KB.
_OLDEST_WITH_LARGE_STATIC_SHARED = (13, 0)
_REPORT_PREFIX = "__rustkernel"


class CudaModule(ABC):
    """The loaded code and its statics. It meets the protocol `reports.Statics`."""

    prints_through_driver = False
    """Whether the driver prints on the kernels' behalf, to the C library's stdout and stderr."""
    may_block_after_panic = False
    """Whether a thread that panics may leave others waiting in a way that they cannot poll."""

    def __init__(self, artifact: Artifact, gpu: int, static_sizes: dict[str, int], symbols: Iterable[str]) -> None:
        """`static_sizes` covers the variables in global memory, and `symbols` those in constant memory too."""
        self.artifact, self.gpu, self.static_sizes = artifact, gpu, static_sizes
        self.pooled_bytes: dict[str, int] = {}
        """By kernel, the static shared memory that was loaded as dynamic, and that a launch must therefore add."""
        try:
            self.raw = self._load()
        except driver.CUDADriverError as error:
            raise self._explain_rejection(error) from None
        driver.unload_with(self, self.raw, gpu)
        self.lock = threading.RLock()
        """Is held while a launch is being queued, and throughout a launch that waits."""
        self.queued_by: threading.Thread | None = None
        """The thread whose launches on a stream may have left a report in the module."""
        self.streams: dict[int, Any] = {}
        """The streams that its kernels were last queued on, by handle. They are noted only for the watchdog."""
        self.constants: dict[str, bytes] = {}
        """The current contents of constant memory, by symbol."""
        self.has_reports = any(name.startswith(_REPORT_PREFIX) for name in static_sizes)
        """Whether the module has a panic record or a print log."""
        self.has_user_statics = any(not name.startswith(_REPORT_PREFIX) for name in static_sizes)
        self.addresses: dict[str, int] = {}
        for symbol in symbols:
            # The driver drops a variable that nothing uses.
            with contextlib.suppress(driver.CUDADriverError):
                self.addresses[symbol] = self.raw.get_global(symbol).ptr

    @abstractmethod
    def may_recurse(self, symbol: str) -> bool:
        """Whether a kernel may recurse, and so needs more than the default stack."""

    @abstractmethod
    def _load(self) -> Any:
        """Hands the code to the driver, and returns its RawModule."""

    def note_stream(self, stream: Any) -> None:
        """Notes that a kernel is being queued on a stream. The caller must hold the module's lock."""
        if self.may_block_after_panic and stream.ptr not in self.streams:
            self.streams = dict([*self.streams.items(), (stream.ptr, stream)][-_MAX_NOTED_STREAMS:])

    def peek(self, address: int, size: int) -> bytes | None:
        """Reads GPU memory. Returns None if the address is not valid."""
        data = ctypes.create_string_buffer(size)
        try:
            # A panic's message may point into a thread's stack, which no longer exists.
            if runtime.pointerGetAttributes(address).type == runtime.memoryTypeUnregistered:
                return None
            _copy_and_wait(ctypes.addressof(data), address, size, runtime.memcpyDeviceToHost)
        except driver.CUDARuntimeError as error:
            if error.status in context.FATAL_STATUSES:
                raise
            return None
        return data.raw

    def poke(self, symbol: str, data: bytes) -> None:
        """Overwrites the start of a variable."""
        source = ctypes.create_string_buffer(data)
        _copy_and_wait(self.addresses[symbol], ctypes.addressof(source), len(data), runtime.memcpyHostToDevice)

    def _explain_rejection(self, error: Any) -> Error:
        cuda_version = ".".join(map(str, availability.driver_version() or ()))
        if error.status == _UNSUPPORTED_PTX_VERSION:
            ptx_version = re.findall(r"^\.version (\S+)", self.artifact.ptx, re.M)[0]
            return ToolchainError(
                f"This module is PTX {ptx_version}, which is newer than the driver (CUDA {cuda_version}) can read. "
                "Update the driver, or compile for an older architecture."
            )
        if error.status == _INVALID_PTX:
            from rustkernel.toolchain import nvidia

            has_ptxas = self.artifact.may_compile and nvidia.find(nvidia.PTXAS)
            details = has_ptxas and nvidia.ptxas_errors(self.artifact.ptx, self.artifact.request.arch)
            return ToolchainError(f"The driver (CUDA {cuda_version}) rejects this module's PTX. {details or error}")
        return context.explain(error, "loading a module, after earlier work on the GPU")


class _SimtModule(CudaModule):
    """PTX, which the driver compiles."""

    def __init__(self, artifact: Artifact, gpu: int) -> None:
        self._program = ptx.parse(artifact.ptx)
        variables = [variable for variable in self._program.variables.values() if variable.space != "shared"]
        static_sizes = {variable.name: variable.size for variable in variables if variable.space == "global"}
        super().__init__(artifact, gpu, static_sizes, [variable.name for variable in variables])
        functions = self._program.functions.values() if PANIC_SYMBOL in self.addresses else ()
        self.may_block_after_panic = any(map(spin_loops.waits_for_exited_threads, functions))

    def may_recurse(self, symbol: str) -> bool:
        return self._program.may_recurse(symbol)

    def _load(self) -> Any:
        text = self.artifact.ptx
        if (availability.driver_version() or ()) < _OLDEST_WITH_LARGE_STATIC_SHARED:
            text, self.pooled_bytes = shared_pool.pool(text)
        return driver.load(text.encode(), "ptx")


class _TileModule(CudaModule):
    """A cubin that tileiras has built."""

    def __init__(self, artifact: Artifact, gpu: int, code: TileCode) -> None:
        self._cubin = code.cubin
        self.prints_through_driver = bool(re.search(r'"name": "(Print|Assert)"', code.program))
        static_sizes = {name: len(static["bytes"]) for name, static in json.loads(code.program)["globals"].items()}
        super().__init__(artifact, gpu, static_sizes, static_sizes)

    def may_recurse(self, symbol: str) -> bool:
        return False

    def _load(self) -> Any:
        return driver.load(base64.b64decode(self._cubin), "cubin")


def load_module(module: LoadedModule, gpu: int) -> CudaModule:
    """Loads a module on a GPU, which must be the current one."""
    artifact, arch = module.artifact, module.artifact.request.arch
    availability.require(module.kind, gpu)
    # The first check's error lists all that the module has.
    availability.require_fit(module.alternatives or (arch,), module.kind, gpu)
    availability.require_fit((arch,), module.kind, gpu)
    return _TileModule(artifact, gpu, artifact.tile) if artifact.tile else _SimtModule(artifact, gpu)


def _copy_and_wait(target: int, source: int, size: int, direction: int) -> None:
    stream = cupy.cuda.get_current_stream()
    runtime.memcpyAsync(target, source, size, direction, stream.ptr)
    stream.synchronize()
