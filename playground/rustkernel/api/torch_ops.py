"""A kernel as a PyTorch custom op, which `torch.compile`, autograd and CUDA graphs can all use."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rustkernel.api.kernel import Kernel
from rustkernel.errors import ArgumentError
from rustkernel.launch import layouts, streams
from rustkernel.launch.tiles import tensors
from rustkernel.model.signature import PRIMITIVES, Parameter
from rustkernel.model.tensor_maps import is_descriptor

_FromArguments = Callable[..., Any] | None

_op_numbers = itertools.count()


def make(
    kernel: Kernel, outputs: _FromArguments, launch: _FromArguments, backward: Kernel | None, extra_tensors: int = 0
) -> Any:
    """Registers the op. After the kernel's inputs it takes `extra_tensors` more, which only `outputs` sees."""
    name, parameters = kernel.signature.name, kernel.signature.parameters
    if any(map(is_descriptor, parameters)):
        raise ArgumentError(
            f"{name}: an op cannot take a tensor map. Write a function that makes the maps and calls the kernel, and "
            "register it with torch.library.custom_op."
        )
    read, written = _inputs_and_outputs(kernel)
    first_tensor = next((position for position, parameter in enumerate(read) if parameter.kind != "value"), None)
    if not written or first_tensor is None:
        raise ArgumentError(f"{name}: an op needs an array that it only reads, and one that it writes.")

    def allocate(*arguments: Any) -> list[Any]:
        allocated = (
            outputs(*arguments)
            if outputs
            else [_output_like(arguments[first_tensor], parameter, read[first_tensor]) for parameter in written]
        )
        allocated = list(allocated) if isinstance(allocated, list | tuple) else [allocated]
        if len(allocated) != len(written):
            raise ArgumentError(
                f"{name} writes {len(written)} arrays, but `outputs` made {len(allocated)}. Make them agree."
            )
        return allocated

    @functools.lru_cache(maxsize=64)
    def configured(gpu: int, stream: int, shape: Any) -> Kernel:
        sized = kernel if shape is None else kernel[shape]
        return sized if gpu < 0 else sized.on(stream=streams.current_torch_stream(gpu))

    def run(*arguments: Any) -> Any:
        arguments = tuple(value.contiguous() if isinstance(value, torch.Tensor) else value for value in arguments)
        allocated, gpu = allocate(*arguments), arguments[first_tensor].get_device()
        inputs, results = iter(arguments), iter(allocated)
        launchable = configured(
            gpu, 0 if gpu < 0 else streams.torch_stream_address(gpu), launch(*arguments) if launch else None
        )
        launchable(*(next(results if parameter.mutable else inputs) for parameter in parameters))
        return _returned(allocated)

    # Python's keywords and PyTorch's own names are all legal in Rust, so the op's parameters are only numbered.
    types = [*(_schema_type(name, parameter) for parameter in read), *["Tensor"] * extra_tensors]
    declarations = ", ".join(f"{kind} arg{number}" for number, kind in enumerate(types))
    returns = "Tensor" if len(written) == 1 else f"({', '.join(['Tensor'] * len(written))})"
    schema = f"({declarations}) -> {returns}"
    label = f"rustkernel::{kernel.signature.symbol.removesuffix('$')}_{next(_op_numbers)}"
    op = torch.library.custom_op(label, run, mutates_args=(), schema=schema)
    op.register_fake(lambda *arguments: _returned(allocate(*arguments)))
    if backward:
        _differentiate(op, [parameter.name for parameter in read], [parameter.name for parameter in written], backward)
    return op


def _differentiate(op: Any, inputs: Sequence[str], outputs: Sequence[str], backward: Kernel) -> None:
    """Registers the op's gradient. The backward kernel is an op too, so that `torch.compile` can trace it."""
    reads, writes = _inputs_and_outputs(backward)
    readable, writable = [*inputs, *outputs, *(f"grad_{name}" for name in outputs)], [f"grad_{name}" for name in inputs]
    for parameters, known, verb in ((reads, readable, "read"), (writes, writable, "write")):
        if unknown := [parameter.name for parameter in parameters if parameter.name not in known]:
            rule = f"a backward kernel may {verb} {', '.join(known)}, but not `{unknown[0]}`"
            raise ArgumentError(f"{backward.signature.name}: {rule}. Rename it.")
    sources = [parameter.name.removeprefix("grad_") for parameter in writes]
    saved = list(
        dict.fromkeys([*(parameter.name for parameter in reads if parameter.name in (*inputs, *outputs)), *sources])
    )
    # Each gradient has the shape of its input, so the inputs go along even where the kernel does not read them.
    gradient = make(
        backward,
        lambda *arguments: list(map(_output_like, arguments[len(reads) :], writes, writes)),
        None,
        None,
        len(sources),
    )

    def save(ctx: Any, op_inputs: Any, output: Any) -> None:
        values = dict(zip([*inputs, *outputs], [*op_inputs, *(output if len(outputs) > 1 else [output])], strict=True))
        ctx.tensors = [name for name in saved if isinstance(values[name], torch.Tensor)]
        ctx.scalars = {name: values[name] for name in saved if name not in ctx.tensors}
        ctx.save_for_backward(*(values[name] for name in ctx.tensors))

    def run(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        values = ctx.scalars | dict(zip(ctx.tensors, ctx.saved_tensors, strict=True))
        values |= {f"grad_{name}": grad for name, grad in zip(outputs, grads, strict=True)}
        allocated = gradient(*(values[parameter.name] for parameter in reads), *(values[name] for name in sources))
        by_input = dict(zip(sources, allocated if len(sources) > 1 else [allocated], strict=True))
        return tuple(by_input.get(name) for name in inputs)

    op.register_autograd(run, setup_context=lambda ctx, inputs, output: save(ctx, inputs, output))


def _inputs_and_outputs(kernel: Kernel) -> tuple[list[Parameter], list[Parameter]]:
    inputs = [parameter for parameter in kernel.signature.parameters if not parameter.mutable]
    return inputs, [parameter for parameter in kernel.signature.parameters if parameter.mutable]


def _output_like(tensor: Any, parameter: Parameter, like: Parameter) -> Any:
    """Allocates an output with the shape of `like`'s tensor. If the kernel reads the output, it starts as zeros."""
    element = parameter.tensor.element if parameter.tensor else None
    name = tensors.dtype_name(element) if element else parameter.layout and layouts.dtype(parameter.layout).name
    # If the input is bf16 for a slice of u16, then so is an output of u16.
    if parameter.layout and parameter.layout == like.layout and tensor.is_floating_point() and tensor.itemsize <= 2:
        name = None
    make = tensor.new_zeros if parameter.is_read and not parameter.tensor else tensor.new_empty
    return make(tensor.shape, dtype=getattr(torch, name or "", tensor.dtype))


def _returned(allocated: list[Any]) -> Any:
    return allocated[0] if len(allocated) == 1 else tuple(allocated)


def _schema_type(name: str, parameter: Parameter) -> str:
    if parameter.kind != "value":
        return "Tensor"
    rust = parameter.tensor.element if parameter.tensor else parameter.layout.name if parameter.layout else ""
    if rust == "char" or (parameter.layout and rust not in PRIMITIVES):
        raise ArgumentError(f"{name}: `{parameter.name}` is {parameter.rust}, which an op cannot take. Pass numbers.")
    return "bool" if rust == "bool" else "SymInt" if rust in PRIMITIVES and rust[0] in "iu" else "float"
