"""Checks a call's arguments against a SIMT kernel's signature. Every launch passes here, so it is written for speed.

The functions that tile kernels need too are public.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rustkernel.errors import ArgumentError, warn
from rustkernel.launch import arrays, contracts, geometry, layouts, tensor_maps, values
from rustkernel.launch.arrays import Refusal
from rustkernel.launch.launch import Buffer, Launch, LaunchConfig, LoadedKernel, LoadedModule
from rustkernel.model.signature import Parameter, Signature
from rustkernel.model.tensor_maps import is_descriptor

DANGLING_ADDRESS = 1 << 12
"""The pointer of an empty array. Rust requires even that to be aligned and not null."""

_NO_CONSTANTS: Mapping[str, bytes] = {}

_AddArray = Callable[[Any, list[Any], list[Buffer], Any], None]
"""Takes an argument, a launch's values, its buffers and its stream. It checks the array and adds it to both lists."""


class Binder:
    """Turns the calls of one kernel, or of one instance of a generic kernel, into launches."""

    def __init__(self, module: LoadedModule, signature: Signature) -> None:
        self.signature = signature
        require_passable(signature)
        self._steps: list[tuple[int, Any, Any]] = []
        """For each parameter: its position, and either a scalar's converter or an array's `_AddArray`."""
        codes: list[str] = []
        scalars = {}
        # Rust has an f16, so a float16 array for an integer parameter is a mistake unless the code has f16 arithmetic.
        computes_in_f16 = ".f16" in module.artifact.ptx
        for position, parameter in enumerate(signature.parameters):
            if is_descriptor(parameter):
                codes.append(f"{parameter.sizes[0]}s" if parameter.kind == "value" else "Q")
                self._steps.append((position, None, tensor_maps.adder(parameter)))
            elif parameter.kind == "value" and parameter.layout:
                code, convert = values.converter(parameter.layout)
                self._steps.append((position, convert, None))
                scalars[position] = len(codes), convert
                codes.append(code)
            else:
                codes += ["Q" if size == 8 else "I" for size in parameter.sizes]
                self._steps.append((position, None, _array_adder(parameter, computes_in_f16)))
        self._kernel = LoadedKernel(module, signature, codes, scalars)
        self._planner = geometry.Planner(signature, module.artifact.request.arch)

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any], config: LaunchConfig) -> Launch:
        """Checks a call, and returns its launch."""
        signature, stream = self.signature, config.stream
        if keywords or len(args) != len(self._steps):
            args = arrange(signature, args, keywords)
        packed: list[Any] = []
        buffers: list[Buffer] = []
        for position, convert, add_array in self._steps:
            try:
                if convert:
                    packed.append(convert(args[position]))
                else:
                    add_array(args[position], packed, buffers, stream)
            except Refusal as refusal:
                raise argument_error(signature, signature.parameters[position], refusal) from None
        gpu = check_placement(signature, buffers)
        if signature.contract.requires:
            contracts.require(signature, args, buffers)
        constants = self._pack_constants(keywords) if signature.constants else _NO_CONSTANTS
        grid, block, shared_bytes = self._planner.plan(config, buffers)
        if signature.contract.verify:
            contracts.require_thread_per_element(signature, buffers, grid, block)
        return Launch(self._kernel, grid, block, shared_bytes, packed, buffers, gpu, constants, config)

    def _pack_constants(self, keywords: Mapping[str, Any]) -> dict[str, bytes]:
        contents = {}
        for symbol, constant in self.signature.constants:
            name = constant.name
            try:
                if constant.layout is None:
                    raise Refusal("Python cannot fill it", _as_sentence(constant.problem))
                if name in keywords:
                    contents[symbol] = values.pack(constant.layout, keywords[name])
                else:
                    contents[symbol] = bytes(constant.layout.size)
                    warn(f"{self.signature.name}: the constant `{name}` is all zeros. Pass {name}=… to fill it.")
            except Refusal as refusal:
                raise argument_error(self.signature, constant, refusal) from None
        return contents


def require_passable(signature: Signature) -> None:
    """Raises if a kernel has a parameter of a type that Python cannot pass."""
    for parameter in signature.parameters:
        if parameter.kind == "opaque":
            problem = _as_sentence(parameter.problem)
            raise ArgumentError(f"{signature.name}: `{parameter.name}` is {parameter.rust}. {problem}")


def check_placement(signature: Signature, buffers: list[Buffer]) -> int | None:
    """Checks that the GPU arrays are all on one GPU, and that no output overlaps another array. Returns that GPU."""
    gpu = None
    for buffer in buffers:
        if buffer.gpu != gpu and buffer.gpu is not None:
            if gpu is not None:
                raise ArgumentError(
                    f"{signature.name}: `{buffer.parameter.name}` is on GPU {buffer.gpu}, and an earlier array on "
                    f"GPU {gpu}. Move them to one GPU."
                )
            gpu = buffer.gpu
        if buffer.parameter.mutable:
            start, end = buffer.address, buffer.end
            for other in buffers:
                if other.address < end and start < other.end and other is not buffer and _share_memory(buffer, other):
                    raise _overlap_error(signature, buffer, other)
    return gpu


def arrange(signature: Signature, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """The arguments in the order of the parameters. Keywords that name generics or constants are left out."""
    names = [parameter.name for parameter in signature.parameters]
    other_keywords = signature.keywords
    if len(args) > len(names):
        problem = f"takes {len(names)} {'argument' if len(names) == 1 else 'arguments'}, but got {len(args)}"
    elif unknown := [name for name in keywords if name not in names and name not in other_keywords]:
        problem = f"has no parameter `{unknown[0]}`"
    elif repeated := [name for name in names[: len(args)] if name in keywords]:
        problem = f"got `{repeated[0]}` both by position and by name"
    elif missing := [name for name in names[len(args) :] if name not in keywords]:
        problem = f"got no argument for `{'`, `'.join(missing)}`"
    else:
        return [*args, *(keywords[name] for name in names[len(args) :])]
    raise ArgumentError(f"{signature.name} {problem}. Call it as it is declared:\n    {signature}")


def argument_error(signature: Signature, parameter: Parameter, refusal: Refusal) -> ArgumentError:
    """Completes a refusal with the names of the kernel and the parameter."""
    fix = refusal.fix.replace("{}", parameter.name)
    return ArgumentError(f"{signature.name}: `{parameter.name}` is {parameter.rust}, but {refusal.reason}. {fix}")


def _share_memory(a: Buffer, b: Buffer) -> bool:
    """Whether two buffers whose address ranges meet are on the same device, and neither is empty."""
    return a.gpu == b.gpu and a.address < a.end and b.address < b.end


def _overlap_error(signature: Signature, output: Buffer, other: Buffer) -> ArgumentError:
    name = other.parameter.name
    fix = "The kernel writes both, so give each its own array." if other.parameter.mutable else f"Pass {name}.copy()."
    return ArgumentError(
        f"{signature.name}: `{output.parameter.name}` is {output.parameter.rust}, which Rust lets nothing "
        f"else overlap, but it shares memory with `{name}`. {fix}"
    )


def _as_sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def _array_adder(parameter: Parameter, allows_f16_bits: bool) -> _AddArray:
    """Makes the `_AddArray` of one parameter. Whatever depends only on the parameter is worked out here, once."""
    layout, kind, mutable = parameter.layout, parameter.kind, parameter.mutable
    assert layout
    wanted_dtype, size, align, describers = layouts.dtype(layout), layout.size, layout.align, arrays.DESCRIBERS
    is_slice, accepts_value = kind == "slice", kind == "reference" and not mutable
    has_rows = parameter.space is not None and parameter.space.rank == 2

    def add_array(source: Any, packed: list[Any], buffers: list[Buffer], stream: Any) -> None:
        if accepts_value and not arrays.is_array(source):
            source = np.frombuffer(values.pack(layout, source), wanted_dtype)
        array, address, gpu, is_contiguous, is_writable = describers[type(source)](source, stream)
        if array.dtype is wanted_dtype:
            shape, length = array.shape, array.size
        else:
            shape = layouts.element_shape(layout, array, mutable, allows_f16_bits)
            length = math.prod(shape)
        if not is_contiguous:
            raise _not_contiguous(source, gpu, mutable)
        # A host array is copied to the start of an allocation, which suits any alignment.
        if address % align and length and (gpu is not None or not array.flags.aligned):
            raise Refusal(f"the array does not start at a multiple of {align} bytes", arrays.copy_advice(mutable))
        if mutable and not is_writable:
            raise Refusal(
                "the array is read-only", "Pass a writable one, such as {}.copy(), and read the result from that."
            )
        buffers.append(Buffer(parameter, source, array, address, address + length * size, gpu, shape, len(packed)))
        packed.append(address if length else DANGLING_ADDRESS)
        if is_slice:
            packed.append(length)
            if has_rows:
                packed += _row_width(parameter, shape)
        elif kind == "reference" and length != 1:
            raise Refusal(f"the array has {length} elements", "Pass an array of one, or make the parameter a slice.")

    return add_array


def _not_contiguous(source: Any, gpu: int | None, is_output: bool) -> Refusal:
    library = "np" if gpu is None else "cupy"
    copy = "{}.contiguous()" if hasattr(source, "contiguous") else f"{library}.ascontiguousarray({{}})"
    fix = f"Pass {copy}, and copy the result back." if is_output else f"Pass {copy}."
    return Refusal("the array is not contiguous in row order: it is strided or transposed", fix)


def _row_width(parameter: Parameter, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Checks the rows of a 2-D output. Returns their width if the kernel takes it as a parameter, and else nothing."""
    assert parameter.space
    width = parameter.space.width
    if width is None:
        if len(shape) < 2:
            raise Refusal(f"an array of shape {shape} has no rows to take the width from", "Pass {}.reshape(rows, -1).")
        if shape[-1] >= 1 << 32:
            raise Refusal(f"its rows of {shape[-1]} are too wide for a u32", "Reshape it.")
        return (shape[-1],)
    if len(shape) > 1 and all(math.prod(shape[axis:]) != width for axis in range(1, len(shape))):
        fix = f"Pass an array with rows of {width}, or use Runtime2DIndex, which takes the width from the array."
        raise Refusal(f"the array's rows are {shape[-1]} wide", fix)
    return ()
