"""Launches on a stream at little more than the driver's own cost, without dropping any check.

The argument checks depend only on a few facts: the arguments' types, shapes and alignments, and some integers. Once a
call has passed them, its launch is cached under those facts. A later call needs only to read the facts, convert its
scalars, and check that no output overlaps another array. That code is generated as one straight-line function, because
a Python loop over the arguments is too slow.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple

import cupy

from rustkernel.devices.cuda.kernel import pending
from rustkernel.launch import pytorch, streams
from rustkernel.launch.arrays import Refusal
from rustkernel.launch.kinds import KernelKind
from rustkernel.launch.launch import Buffer, Launch
from rustkernel.launch.tensor_maps import TensorMap

_MAX_CACHED_LAUNCHES = 256
# An array's facts include its address modulo this, so they decide any alignment up to this.
_MAX_ALIGNMENT = 128


class _ArrayReader(NamedTuple):
    """Source templates for one library's arrays. `{0}` is the argument's position."""

    read_address: str
    facts: str


_CUPY_READER = _ArrayReader(
    "data{0} = arg{0}.data; address{0} = data{0}.ptr",
    "arg{0}.shape, arg{0}.dtype, arg{0}._c_contiguous, data{0}.device_id, address{0} & 127",
)
_TORCH_READER = _ArrayReader(
    "address{0} = arg{0}.data_ptr()",
    "arg{0}.shape, arg{0}.dtype, arg{0}.is_contiguous(), arg{0}.get_device(), address{0} & 127",
)


class FastLaunch:
    """The fast path of one configured kernel, for arguments of particular Python types."""

    def __init__(self, launch: Launch, args: Sequence[Any]) -> None:
        self._types = _types(args)
        self._layout = _parameter_layout(launch)
        self._stream = launch.config.stream
        self._cache: dict[Any, Any] = {}
        namespace: dict[str, Any] = {
            "cache": self._cache,
            "stream": self._stream.ptr,
            "current_gpu": cupy.cuda.runtime.getDevice,
            "pending": pending,
            "torch_stream_address": streams.torch_stream_address,
            "TensorMap": TensorMap,
            "REFUSALS": (Refusal, RuntimeError),
            **{f"Type{position}": kind for position, kind in enumerate(self._types)},
            **{f"convert{position}": convert for position, (_, convert) in launch.kernel.scalars.items()},
        }
        if any(map(pytorch.is_tensor_type, self._types)):
            namespace["note_written"] = sys.modules["torch"].autograd.graph.increment_version
        exec(_compile(_generate_source(launch, args)), namespace)
        self._read_facts: Callable[[Sequence[Any]], Any] = namespace["read_facts"]
        self.try_launch: Callable[[Sequence[Any]], bool] = namespace["try_launch"]
        """Queues a call if arguments like its own have passed the checks, and returns whether it did."""

    def suits(self, launch: Launch, args: Sequence[Any]) -> bool:
        """Whether the generated code fits a call. A generic kernel's instances may differ in their parameter layout."""
        return (_types(args), _parameter_layout(launch)) == (self._types, self._layout)

    def learn(self, launch: Launch, args: Sequence[Any]) -> None:
        """Caches a launch that has passed the checks and has just been queued."""
        if len(self._cache) >= _MAX_CACHED_LAUNCHES:
            self._cache.clear()
        kernel = launch.kernel.loaded[launch.gpu]
        sizes = [buffer.end - buffer.address for buffer in launch.buffers]
        try_start, values = kernel.make_starter(launch, self._stream), kernel.with_tensor_maps(launch)
        self._cache[self._read_facts(args)] = kernel, try_start, launch.gpu, values, *sizes


def is_possible(launch: Launch, args: Sequence[Any]) -> bool:
    """Whether the facts that the generated code reads are all that this launch's checks depend on."""
    parameters = launch.signature.parameters
    if launch.constants or 0 in launch.grid or not launch.buffers or len(args) != len(parameters):
        return False
    if any(parameter.layout and parameter.layout.align > _MAX_ALIGNMENT for parameter in parameters):
        return False
    return all(map(_is_plain_array, launch.buffers)) and not launch.kernel.loaded[launch.gpu].edits_tensor_maps


def _generate_source(launch: Launch, args: Sequence[Any]) -> str:
    """The source of `read_facts(args)` and `try_launch(args)`. Its variables end in their argument's position."""
    signature, buffers = launch.signature, iter(launch.buffers)
    reads: list[str] = []
    facts: list[str] = []
    values = [f"values[{slot}]" for slot in range(len(launch.values))]
    is_output: dict[int, bool] = {}
    types, wrong_types = _types(args), list[str]()
    for position, parameter in enumerate(signature.parameters):
        if is_map := isinstance(args[position], TensorMap):
            wrong_types.append(
                f"type(arg{position}) is not TensorMap or type(arg{position}.array) is not Type{position}"
            )
            reads.append(f"map{position} = arg{position}; arg{position} = map{position}.array")
            # An encoded map holds its array's address, so the cached value serves only that address.
            facts.append(f"map{position}.box, map{position}.swizzle, map{position}.mutable, address{position}")
        else:
            wrong_types.append(f"type(arg{position}) is not Type{position}")
        if parameter.kind == "value" and not is_map:
            slot, _ = launch.kernel.scalars[position]
            reads.append(f"scalar{position} = convert{position}(arg{position})")
            values[slot] = f"scalar{position}"
            if any(parameter.name in requirement.steps for requirement in signature.contract.requires):
                facts.append(f"scalar{position}")
            elif launch.kernel.module.kind is KernelKind.TILE and isinstance(launch.values[slot], int):
                # A tile variant may assume that an integer is a multiple of a power of two, up to 16.
                facts.append(f"scalar{position} & 15")
        else:
            reader = _CUPY_READER if types[position] is cupy.ndarray else _TORCH_READER
            reads.append(reader.read_address.format(position))
            facts.append(reader.facts.format(position))
            buffer = next(buffers)
            if not is_map:
                values[buffer.slot] = f"address{position}"
            is_output[position] = buffer.parameter.mutable

    obstacles = ["current_gpu() != gpu"]
    for a, b in itertools.combinations(is_output, 2):
        if is_output[a] or is_output[b]:
            obstacles.append(f"address{a} < address{b} + size{b} and address{b} < address{a} + size{a}")
    tensors = [position for position in is_output if types[position] is not cupy.ndarray]
    if tensors:
        obstacles.append("torch_stream_address(gpu) != stream")

    positions = range(len(args))
    unpack_args = "".join(f"arg{position}, " for position in positions) + "= args"
    sizes = "".join(f"size{position}, " for position in is_output)
    key = f"({', '.join(facts)})"
    lines = [
        "def read_facts(args):",
        f"    {'; '.join([unpack_args, *reads])}",
        f"    return {key}",
        "def try_launch(args):",
        f"    if len(args) != {len(args)}: return False",
        f"    {unpack_args}",
        f"    if {' or '.join(wrong_types)}: return False",
        f"    try: {'; '.join(reads)}; cached = cache.get({key})",
        "    except REFUSALS: return False",
        "    if cached is None: return False",
        f"    kernel, try_start, gpu, values, {sizes}= cached",
        f"    if {' or '.join(obstacles)} or not try_start({', '.join(values)}): return False",
        "    pending.add(kernel)",
        *(f"    note_written(arg{position})" for position in tensors if is_output[position]),
        "    return True",
    ]
    return "\n".join(lines)


def _types(args: Sequence[Any]) -> tuple[type, ...]:
    """The type of each argument, or of a tensor map's array."""
    return tuple(type(argument.array if isinstance(argument, TensorMap) else argument) for argument in args)


def _parameter_layout(launch: Launch) -> object:
    array_slots = [(buffer.slot, buffer.parameter.mutable) for buffer in launch.buffers]
    return launch.kernel.codes, launch.kernel.scalars, array_slots


def _is_plain_array(buffer: Buffer) -> bool:
    """Whether an argument is a contiguous, non-empty CuPy array or real PyTorch tensor."""
    is_real_tensor = pytorch.is_tensor_type(type(buffer.source)) and buffer.array.dtype.kind != "c"
    return (type(buffer.source) is cupy.ndarray or is_real_tensor) and buffer.array.size > 0 and not buffer.strides


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> CodeType:
    return compile(source, "<rustkernel fast launch>", "exec")
