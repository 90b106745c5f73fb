"""Runs launches on the GPU, in this process."""

import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cupy
from cupy.cuda import runtime

from rustkernel.devices.base import GPU, ISOLATED, Device, FastLauncher, Outcome, Samples, StreamDevice
from rustkernel.devices.cuda import (
    availability,
    capture,
    context,
    driver,
    fast_launch,
    gpu_lock,
    peaks,
    queued,
    watchdog,
)
from rustkernel.devices.cuda.kernel import CudaKernel, describe_earlier_work, pending, pending_modules
from rustkernel.devices.cuda.module import CudaModule
from rustkernel.devices.cuda.stopwatch import take_samples
from rustkernel.devices.lock import DeviceLock
from rustkernel.errors import ArgumentError, KernelFault
from rustkernel.launch import arrays, bools, pytorch, streams
from rustkernel.launch.launch import Launch
from rustkernel.model import faults, reports

# A pending kernel keeps its module loaded. Beyond this many, loading another first waits for them all.
_MAX_PENDING = 64

_timing_lock = threading.Lock()
_pinned_modules: set[CudaModule] = set()
"""The modules that a CUDA graph may hold. They are never unloaded, and may have run at any time."""


class CudaDevice(StreamDevice):
    """The device "gpu". A launch runs on the GPU that holds its arrays, or else on CuPy's current GPU."""

    def __init__(self) -> None:
        super().__init__(GPU)

    def enqueue(self, launch: Launch, stream: Any) -> None:
        for buffer in launch.buffers:
            if buffer.gpu is None:
                name = buffer.parameter.name
                raise ArgumentError(
                    f"{launch.signature.name}: a launch on a stream does not wait, so it needs GPU arrays, "
                    f"but `{name}` is in host memory. Pass cupy.asarray({name})."
                )
        gpu = runtime.getDevice()
        if launch.gpu is not None and launch.gpu != gpu:
            with cupy.cuda.Device(launch.gpu):
                self.enqueue(launch, stream)
            return
        is_captured = streams.is_capturing(stream)
        kernel = launch.kernel.loaded.get(gpu) or _load_kernel(launch, may_wait=not is_captured)
        module, caller = kernel.module, queued.caller
        with module.lock:
            if is_captured:
                _require_filled_constants(launch, kernel)
            if caller.thread not in (None, module.queued_by):
                # The module has one panic record and one print log, so another thread's launches must finish first.
                if module.has_reports and module.queued_by and not is_captured:
                    _drain([module])
                module.queued_by, caller.has_queued = caller.thread, True
            if is_captured or launch.config.stream is not None:
                _pinned_modules.add(module)
            kernel.start(launch, stream)
            pending.add(kernel)
        pytorch.note_written(buffer.source for buffer in launch.written)

    def try_enqueue(self, launch: Launch, prefers_queueing: bool) -> Device | None:
        stream = _current_stream(launch)
        if not streams.is_capturing(stream):
            if not prefers_queueing or launch.config.device == ISOLATED.name or launch.config.timeout:
                return None
            if any(buffer.gpu is None for buffer in launch.buffers):
                return None
            stream = cupy.cuda.get_current_stream()
        self.enqueue(launch, stream)
        return self

    def learn_fast_launch(
        self, previous: FastLauncher | None, launch: Launch, args: Sequence[Any]
    ) -> FastLauncher | None:
        if not fast_launch.is_possible(launch, args):
            return None
        if isinstance(previous, fast_launch.FastLaunch) and previous.suits(launch, args):
            launcher = previous
        else:
            launcher = fast_launch.FastLaunch(launch, args)
        launcher.learn(launch, args)
        return launcher

    def run(self, launch: Launch) -> Outcome:
        with _exclusive_use(launch) as kernel:
            launch = bools.normalised(launch)
            stream, uploaded = _current_stream(launch), _upload(launch)
            start, stop = cupy.cuda.Event(), cupy.cuda.Event()
            kernel.fill_constants(uploaded)
            # An error in the work ahead of this launch must not be blamed on it.
            cupy.cuda.get_current_stream().synchronize()
            stream.synchronize()
            with _catching_driver_output(kernel) as lines:
                start.record(stream)
                kernel.start(uploaded, stream)
                stop.record(stream)
                watchdog.wait(stop, kernel.module)
            printed, fault = _collect_reports(kernel.module, launch.kernel_expression)
            _download(uploaded, launch)
            return Outcome(printed + "".join(lines), fault, cupy.cuda.get_elapsed_time(start, stop) / 1000)

    def sample(self, launch: Launch, is_quick: bool) -> Samples:
        with _exclusive_use(launch) as kernel:
            original, stream = _upload(bools.normalised(launch)), cupy.cuda.get_current_stream()
            copy, statics = original.copy(), _save_statics(kernel.module)

            def reset() -> None:
                _restore_statics(statics)
                for source, target in zip(original.written, copy.written, strict=True):
                    if source.parameter.is_read:
                        target.array.data.copy_from_device_async(source.array.data, source.array.nbytes)

            reads_outputs = any(buffer.parameter.is_read for buffer in launch.written)
            may_repeat = not (reads_outputs or kernel.module.has_user_statics)
            try:
                # The first launch also finishes loading the kernel, so it is not timed.
                if fault := self.run(copy).fault:
                    raise fault
                # Two threads that timed kernels at once would each count the other's work.
                with _timing_lock, _catching_driver_output(kernel):
                    return take_samples(lambda: kernel.start(copy, stream), reset, may_repeat, is_quick)
            finally:
                if not context.lost_reason:
                    _collect_reports(kernel.module)
                    _restore_statics(statics)

    @contextlib.contextmanager
    def restoring_statics(self, launch: Launch) -> Iterator[None]:
        with _exclusive_use(launch) as kernel:
            statics = _save_statics(kernel.module)
            try:
                yield
            finally:
                if not context.lost_reason:
                    _restore_statics(statics)

    def hardware(self, launch: Launch) -> str:
        return availability.name(runtime.getDevice() if launch.gpu is None else launch.gpu)

    def registers(self, launch: Launch) -> int | None:
        with _exclusive_use(launch) as kernel:
            return int(kernel.raw.num_regs)

    def lock(self, launch: Launch) -> DeviceLock:
        return gpu_lock.for_gpu(launch.gpu)

    def peaks(self, launch: Launch, arithmetic: str | None) -> tuple[float | None, float | None]:
        return peaks.bandwidth(launch.gpu), peaks.flops(launch.gpu, arithmetic) if arithmetic else None


def synchronize() -> None:
    """Waits for all queued launches, writes out what they printed, and raises their first fault."""
    _drain([*pending_modules(), *_pinned_modules])
    collected = queued.take()
    sys.stdout.write("".join(report.printed for report in collected))
    for report in collected:
        if report.fault:
            raise report.fault


@contextlib.contextmanager
def _exclusive_use(launch: Launch) -> Iterator[CudaKernel]:
    """Makes the launch's GPU current, locks its module, and clears the module of earlier launches' reports."""
    name = launch.signature.name
    context.require()
    try:
        with cupy.cuda.Device(launch.gpu):
            kernel = _load_kernel(launch)
            with kernel.module.lock:
                if kernel.module in _pinned_modules or kernel.module in pending_modules():
                    _drain([kernel.module])
                yield kernel
    except driver.ERRORS as error:
        raise context.explain(error, describe_earlier_work(name)) from None
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise ArgumentError(f"{name}: its arrays do not fit on the GPU. {error} Use smaller ones.") from None


@contextlib.contextmanager
def _catching_driver_output(kernel: CudaKernel) -> Iterator[list[str]]:
    """Collects the lines that the driver prints in the block. They are the only trace of a failed tile assertion."""
    lines: list[str] = []
    try:
        with capture.output(lines) if kernel.module.prints_through_driver else contextlib.nullcontext():
            yield lines
    except driver.ERRORS as error:
        activity = f"running {kernel.name}"
        if pending:
            activity += f", or {describe_earlier_work()}"
        raise context.explain(error, activity, kernel.module.artifact, lines) from None


def _collect_reports(module: CudaModule, kernel: str = "") -> tuple[str, KernelFault | None]:
    """Reads and clears a module's print log and panic record. `kernel` is the Python for the kernel, if one has run."""
    printed, fault = reports.collect(module.artifact, module)
    return printed, fault and faults.explain(fault, module.artifact, faults.UNHARMED, kernel)


def _current_stream(launch: Launch) -> Any:
    """PyTorch's current stream if the launch has a GPU tensor, and otherwise CuPy's."""
    for buffer in launch.buffers:
        if buffer.gpu is not None and pytorch.is_tensor_type(type(buffer.source)):
            return streams.current_torch_stream(buffer.gpu)
    return cupy.cuda.get_current_stream()


def _require_filled_constants(launch: Launch, kernel: CudaKernel) -> None:
    if any(kernel.module.constants.get(symbol) != data for symbol, data in launch.constants.items()):
        raise ArgumentError(
            f"{kernel.name}: a CUDA graph cannot fill constant memory. Call it once before the capture."
        )


def _load_kernel(launch: Launch, may_wait: bool = True) -> CudaKernel:
    """The launch's kernel on the current GPU. If it may wait for the GPU, a first load also unloads unused modules."""
    gpu, loaded = runtime.getDevice(), launch.kernel.loaded
    if gpu not in loaded:
        context.require()
        if may_wait:
            if len(pending) > _MAX_PENDING:
                _drain(pending_modules())
            driver.unload_unused()
        with launch.kernel.module.lock:
            if gpu not in loaded:
                loaded[gpu] = CudaKernel(launch.kernel, gpu)
                watchdog.prepare(loaded[gpu].module)
    kernel: CudaKernel = loaded[gpu]
    return kernel


def _drain(modules: Iterable[CudaModule]) -> None:
    """Waits for these modules' queued launches, and keeps their reports for the threads that queued them."""
    activity, modules = describe_earlier_work(), dict.fromkeys(modules)
    try:
        if not context.lost_reason:
            watchdog.wait_for_streams(modules)
        for module in modules:
            with module.lock:
                pending.difference_update([kernel for kernel in list(pending) if kernel.module is module])
                if not context.lost_reason:
                    with cupy.cuda.Device(module.gpu):
                        runtime.deviceSynchronize()
                        queued.keep(queued.Report(module.queued_by, *_collect_reports(module)))
    except driver.ERRORS as error:
        raise context.explain(error, activity) from None


def _upload(launch: Launch) -> Launch:
    """The launch with its host arrays copied to the GPU, as bytes."""
    copies = {buffer: cupy.asarray(arrays.as_bytes(buffer.array)) for buffer in launch.buffers if buffer.gpu is None}
    return launch.with_arrays(copies) if copies else launch


def _download(uploaded: Launch, launch: Launch) -> None:
    """Copies what the kernel wrote back to the launch's host arrays."""
    inputs = {}
    for buffer, copy in zip(launch.writable, uploaded.writable, strict=True):
        if buffer.gpu is None and buffer.array.size:
            if buffer.parameter.mutable:
                copy.array.get(out=arrays.as_bytes(buffer.array))
            else:
                inputs[buffer] = copy.array.get()
    launch.copy_back(inputs)


def _save_statics(module: CudaModule) -> list[tuple[int, Any]]:
    """The address of each static, and a copy of its contents on the GPU."""
    saved = []
    for symbol, address in module.addresses.items():
        if size := module.static_sizes.get(symbol):
            copy = cupy.empty(size, cupy.uint8)
            _copy_on_gpu(copy.data.ptr, address, size)
            saved.append((address, copy))
    return saved


def _restore_statics(saved: list[tuple[int, Any]]) -> None:
    for address, copy in saved:
        _copy_on_gpu(address, copy.data.ptr, copy.size)


def _copy_on_gpu(target: int, source: int, size: int) -> None:
    runtime.memcpyAsync(target, source, size, runtime.memcpyDeviceToDevice, cupy.cuda.get_current_stream().ptr)
