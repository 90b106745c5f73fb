"""A compiled kernel, and the ways to launch it."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from rustkernel.display import Displayable
from rustkernel.errors import ArgumentError
from rustkernel.model.signature import Signature
from rustkernel.runtime.configured import ConfiguredKernel
from rustkernel.runtime.run import FastRun, Run, make_run
from rustkernel.runtime.variant import Variant, variant_of

# The methods that measure import their code when they are called, so that a program that only launches starts sooner.
if TYPE_CHECKING:
    from rustkernel.api.module import Module
    from rustkernel.measure.debugging.recording import Recording
    from rustkernel.measure.estimation.result import Estimate
    from rustkernel.measure.timing import Timing
    from rustkernel.measure.trace import Trace
    from rustkernel.measure.tuning.sweep import Sweep

_Method = TypeVar("_Method", bound=Callable[..., Any])
_new = object.__new__


def _explains_keywords(method: _Method) -> _Method:
    """Replaces Python's TypeError for a wrong keyword, since users take a method's keywords for the kernel's."""
    code = method.__code__
    known = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    required = [name for name in known[code.co_argcount - 1 :] if name not in (method.__kwdefaults__ or ())]

    @functools.wraps(method)
    def checked(self: "Kernel", *args: Any, **keywords: Any) -> Any:
        if unknown := [name for name in keywords if name not in known]:
            listing = f"It takes {', '.join(known)}. " if known else ""
            advice = "Pass the kernel's arguments by position, and its generics and constants to .bind(…)."
            raise ArgumentError(
                f"{self.signature.name}.{method.__name__} has no keyword `{unknown[0]}`. {listing}{advice}"
            )
        if missing := [name for name in required if name not in keywords]:
            raise ArgumentError(f"{self.signature.name}.{method.__name__} needs `{missing[0]}=…`, by name.")
        return method(self, *args, **keywords)

    return cast(_Method, checked)


class _KernelDocstring:
    """Makes `kernel?` show that kernel's Rust signature and doc comment, while the class keeps its own docstring."""

    def __init__(self, class_docstring: str | None) -> None:
        self._class_docstring = class_docstring

    def __get__(self, kernel: "Kernel | None", kind: type) -> str | None:
        return self._class_docstring if kernel is None else f"{kernel.signature}\n\n{kernel.signature.doc}".strip()


class Kernel(Displayable):
    """A compiled kernel, from a `Module` or a `%%rustkernel` cell. Call it with arrays and numbers to launch it.

    `k[grid, block]`, `k.on(...)` and `k.bind(...)` return new kernels, and leave this one as it is.
    """

    __doc__ = _KernelDocstring(__doc__)

    _configured: ConfiguredKernel

    @property
    def signature(self) -> Signature:
        """The kernel's name, parameters and generics, as its Rust source declares them."""
        return self._configured.signature

    @property
    def module(self) -> "Module":
        """The module that holds this kernel, to save or export."""
        from rustkernel.api import module

        self._configured.compiled.require_current()
        return module.wrap(self._configured.compiled.module)

    @property
    def ptx(self) -> str:
        """The PTX of the module that holds this kernel. Of several architectures, it is the one that would run."""
        configured = self._configured
        # The code of a kernel that is out of date can still be read.
        is_stale = configured.compiled.stale_reason
        compiled, config = (configured.compiled, configured.config) if is_stale else configured.target()
        return compiled.ptx(config, configured.bound)

    def __call__(self, /, *args: Any, **keywords: Any) -> Run:
        """Launches the kernel, and waits for it unless it has a stream.

        Pass arguments by position or by their Rust names. Pass generics and constant memory by name.
        """
        configured = self._configured
        # This path is written out here, since one more Python call would show in the time of a launch.
        if not (keywords or configured.compiled.stale_reason) and configured.try_fast_launch(args):
            run = _new(FastRun)
            run.call = configured, args
            return run
        return configured.call(args, keywords)

    def __getitem__(self, shape: Any) -> "Kernel":
        """Sets the launch's shape: `k[grid, block]` for a SIMT kernel, and `k[grid]` for a tile kernel."""
        return wrap(self._configured.shaped(shape))

    @_explains_keywords
    def on(
        self,
        device: Any = None,
        *,
        stream: Any = None,
        shared_bytes: int | None = None,
        timeout: float | None = None,
        hints: Mapping[str, int] | None = None,
        checks: str | None = None,
        specialize: bool | None = None,
    ) -> "Kernel":
        """Returns this kernel with another launch configuration. An argument that is left out keeps its value.

        Args:
            device: "gpu", "isolated" (the GPU, from a worker process), "sim" or "auto". A Dask client runs launches on
                one of its workers' GPUs, and "remote" does so through Dask's default client.
            stream: A CuPy or PyTorch stream. A call then does not wait, and `rk.synchronize()` raises its faults.
            shared_bytes: The bytes of dynamic shared memory for each block of a SIMT kernel.
            timeout: The seconds after which a launch is stopped with `KernelTimeout`.
            hints: cuTile's optimisation hints for a tile kernel, by name.
            checks: "raise", or "warn" to have the simulator only warn of races, reads of unwritten shared memory and
                diverging barriers.
            specialize: False gives a tile variant that assumes nothing about sizes, strides or alignment. True compiles
                a variant for each call's own, even where a loaded module has a saved one that would do.
        """
        return wrap(
            self._configured.on(
                device,
                stream=stream,
                shared_bytes=shared_bytes,
                timeout=timeout,
                hints=hints,
                checks=checks,
                specialize=specialize,
            )
        )

    def bind(self, /, **keywords: Any) -> "Kernel":
        """Returns this kernel with generic arguments, or the contents of constant memory, set by name."""
        return wrap(self._configured.bind(keywords))

    def specialize(self, /, *args: Any, **keywords: Any) -> Variant:
        """Returns the code that a call with these arguments would run. Nothing is launched."""
        return variant_of(self._configured.prepare(args, keywords))

    @_explains_keywords
    def check(
        self, *args: Any, expect: Any, rtol: float | None = None, atol: float | None = None, partial: bool = False
    ) -> Run:
        """Runs the kernel on copies of its outputs, and raises `Mismatch` unless they end up as expected.

        Args:
            args: The kernel's arguments.
            expect: The expected array, or a dict of arrays by parameter name.
            rtol: The relative tolerance. The default depends on the output's dtype.
            atol: The absolute tolerance. The default depends on the output's dtype and magnitude.
            partial: Whether the kernel may leave elements unwritten. They must then already hold the expected values.
        """
        from rustkernel.measure.check import check_launch
        from rustkernel.measure.expectation import Expectation

        return make_run(check_launch(self._configured.prepare(args), Expectation.of(expect, rtol, atol, partial)))

    @_explains_keywords
    def bench(self, *args: Any, flops: float | None = None, bytes: float | None = None) -> "Timing":
        """Times the kernel on copies of its outputs. Every launch starts from the same data.

        Args:
            args: The kernel's arguments.
            flops: The floating-point operations of one launch, for FLOP/s and the roofline plot.
            bytes: The bytes that one launch moves, for bandwidth. By default each array counts once, or twice if the
                kernel both reads and writes it.
        """
        from rustkernel.measure import bench

        return bench.benchmark(self._configured.prepare(args), flops, bytes)

    @_explains_keywords
    def estimate(self, *args: Any, gpu: str = "H100") -> "Estimate":
        """Predicts a launch's time on a GPU, and says what bounds it. It simulates a few blocks, and needs no GPU.

        Args:
            args: The kernel's arguments, at their real sizes. They are left as they are.
            gpu: The name of a calibrated card.
        """
        from rustkernel.measure.estimation import estimate

        return estimate.of_call(self._configured, args, gpu)

    @_explains_keywords
    def tune(
        self,
        *args: Any,
        space: Mapping[str, Any],
        expect: Any = None,
        rtol: float | None = None,
        atol: float | None = None,
        partial: bool = False,
        client: Any = None,
    ) -> "Sweep":
        """Builds, checks and times each combination of the values in `space`, and finds the best that is right.

        Args:
            args: The kernel's arguments.
            space: A list of values for each setting to vary, or a function that gives its value from the others. The
                settings are `grid`, `block`, `shared_bytes`, and the names of `const` items, generics and hints.
            expect: The expected result, as for `check`. By default it is the result of this kernel with nothing varied.
            rtol: The relative tolerance, as for `check`.
            atol: The absolute tolerance, as for `check`.
            partial: Whether elements may be left unwritten, as for `check`.
            client: A Dask client, whose workers then check and time the configurations. They are still built here.
                The default is the client of `k.on(client)`, if there is one.
        """
        from rustkernel.measure.expectation import Expectation
        from rustkernel.measure.tuning import search

        self._configured.compiled.require_current()
        expectation = functools.partial(Expectation.of, rtol=rtol, atol=atol, partial=partial)
        return search.tune(self._configured, args, space, expect, expectation, client, wrap)

    @_explains_keywords
    def trace(self, *args: Any) -> "Trace":
        """Simulates the kernel on copies, and records which thread accessed which element, and at what cost."""
        from rustkernel.measure import trace

        return trace.trace(self._configured.prepare(args))

    @_explains_keywords
    def debug(self, *args: Any, block: Any = None) -> "Recording":
        """Simulates an unoptimised build on copies, and records one block, to step through forward and backward.

        Args:
            args: The kernel's arguments.
            block: The block to record, as its number or as an index such as `(2, 1)`. By default it is the block that
                faults, or else the first.
        """
        from rustkernel.measure.debugging import recording

        return recording.record(self._configured.prepare(args), block)

    @_explains_keywords
    def torch_op(
        self,
        *,
        outputs: Callable[..., Any] | None = None,
        launch: Callable[..., Any] | None = None,
        backward: "Kernel | None" = None,
    ) -> Any:
        """Makes a PyTorch custom op that takes the kernel's inputs, and returns the arrays that the kernel writes.

        Args:
            outputs: A function from the op's arguments to new output tensors. By default each output has the shape of
                the first tensor argument.
            launch: A function from the op's arguments to what goes in `k[…]`.
            backward: A kernel for the gradients. Its parameters are named after this kernel's: it may read `NAME` for
                any of them and `grad_NAME` for an output, and it writes `grad_NAME` for an input.
        """
        from rustkernel.api import torch_ops

        return torch_ops.make(self, outputs, launch, backward)

    def __repr__(self) -> str:
        return f"<kernel {self.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from rustkernel.api import module

        configured = self._configured
        configured.compiled.require_current()
        # A stream or a Dask client means nothing in another process.
        config = {key: value for key, value in configured.config._asdict().items() if key not in ("stream", "client")}
        compiled, name = configured.compiled.module, self.signature.name
        return module.restore_kernel, (compiled.encode(), name, config, dict(configured.bound), compiled.may_compile)


def wrap(configured: ConfiguredKernel) -> Kernel:
    kernel = _new(Kernel)
    kernel._configured = configured
    return kernel


def unwrap(kernel: Kernel) -> ConfiguredKernel:
    return kernel._configured
