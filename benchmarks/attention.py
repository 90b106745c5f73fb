"""The gallery's attention kernels beside cuDNN and FlashAttention, on an sm_90 GPU with PyTorch.

It prints the table of docs/performance.md. With `--compile-only` it only fills the cache, and needs no GPU.
"""

import contextlib
import functools
import statistics
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from cases import Data
from gallery import module

import rustkernel as rk
from rustkernel import devices
from rustkernel.devices.cuda import availability
from rustkernel.measure.units import duration

ROUNDS = 15
TOLERANCES = {"float16": 5e-4, "bfloat16": 4e-3}
PEERS = {"cuDNN": "CUDNN_ATTENTION", "FlashAttention-2": "FLASH_ATTENTION"}
TILE_HINTS = {"num_worker_warps_per_cta": 4, "occupancy": 2}
Launch = tuple[rk.Kernel, tuple[Any, ...]]


class Problem(NamedTuple):
    is_causal: bool
    dtype: str
    heads: int
    kv_heads: int
    tokens: int
    head_size: int

    def __str__(self) -> str:
        heads = f"{self.heads}" if self.heads == self.kv_heads else f"{self.heads}, sharing {self.kv_heads}"
        return f"{'Causal' if self.is_causal else 'Full'} | {self.dtype} | {heads} | {self.tokens:,} × {self.head_size}"

    @property
    def flops(self) -> int:
        """Causal attention counts as half of the work, as is usual."""
        return (2 if self.is_causal else 4) * self.heads * self.tokens**2 * self.head_size


PROBLEMS = [
    *(
        Problem(is_causal, dtype, heads, heads, tokens, 128)
        for dtype in TOLERANCES
        for is_causal in (True, False)
        for heads, tokens in ((64, 4096), (16, 16384))
    ),
    Problem(True, "bfloat16", 64, 8, 4096, 128),
    Problem(True, "bfloat16", 64, 64, 4001, 128),
    Problem(True, "bfloat16", 256, 256, 1024, 128),
    Problem(True, "bfloat16", 64, 64, 4096, 64),
    Problem(False, "bfloat16", 64, 64, 4096, 64),
]


class Arrays:
    """One problem's arrays, and each way of computing its result."""

    def __init__(self, problem: Problem, data: Data) -> None:
        self.problem, self.data, self.scale = problem, data, problem.head_size**-0.5
        rest = problem.tokens, problem.head_size
        self.q, self.out = data.random(2, 1, problem.heads, *rest, dtype=problem.dtype)
        self.k, self.v = data.random(2, 1, problem.kv_heads, *rest, dtype=problem.dtype)

    def simt(self, kernels: rk.Module) -> Launch:
        maps = [rk.tensor_map(x, (1, 1, 128, 64), 128) for x in (self.q, self.k, self.v)]
        maps.append(rk.tensor_map(self.out, (1, 1, 16, 64), 128, mutable=True))
        lengths, counter = ((self.data.cupy or np).array([n], "u4") for n in (self.problem.tokens, 0))
        kernel = kernels["attention_f16" if self.problem.dtype == "float16" else "attention_bf16"]
        sizes = *self.q.shape[1:], self.problem.kv_heads
        return kernel[self.data.processors, 384], (*maps, lengths, counter, *sizes, self.scale, self.problem.is_causal)

    def tiles(self, kernel: rk.Kernel) -> Launch:
        lengths = (self.data.cupy or np).array([self.problem.tokens], "i4")
        return kernel, (self.out[0], self.q[0], self.k[0], self.v[0], lengths, self.scale, self.problem.is_causal)

    def launches(self) -> dict[str, Launch]:
        """The launch of each of our kernels whose compiler is installed."""
        launches = {}
        for compiler in ("rustc", "oxide"):
            with contextlib.suppress(rk.ToolchainError):
                launches[f"SIMT, `{compiler}`"] = self.simt(module("attention_hopper", compiler))
        with contextlib.suppress(rk.ToolchainError):
            kernel = module("tiles/attention", "cutile").batched_attention
            launches["cuTile-rs"] = self.tiles(kernel.bind(BM=64, BN=128).on(hints=TILE_HINTS))
        for kernel, args in launches.values():
            kernel.specialize(*args)
        return launches

    def queue(self, launch: Launch) -> Any:
        kernel, args = launch
        kernel.on(stream=self.data.cupy.cuda.Stream.null)(*args)
        return self.out

    def by_pytorch(self, backend: str) -> Any:
        backends, problem = import_module("torch.nn.attention"), self.problem
        with backends.sdpa_kernel(getattr(backends.SDPBackend, backend)):
            return self.data.torch.nn.functional.scaled_dot_product_attention(
                self.q, self.k, self.v, is_causal=problem.is_causal, enable_gqa=problem.heads != problem.kv_heads
            )

    @functools.cached_property
    def expected(self) -> Any:
        """The result by the definition, in float32."""
        torch, problem = self.data.torch, self.problem
        mask = torch.full((problem.tokens,) * 2, -torch.inf if problem.is_causal else 0.0, device=self.q.device).triu(1)
        k, v = (x[0].float().repeat_interleave(problem.heads // problem.kv_heads, 0) for x in (self.k, self.v))
        heads = zip(self.q[0].float(), k, v, strict=True)
        return torch.stack([torch.addmm(mask, q, k.T, alpha=self.scale).softmax(1) @ v for q, k, v in heads])

    def check(self, name: str, work: Callable[[], Any]) -> None:
        """Checks each head by itself, so that the others cannot hide its error."""
        self.out.fill_(float("nan"))
        errors = (work()[0] - self.expected).norm(dim=(1, 2)) / self.expected.norm(dim=(1, 2))
        assert errors.max() <= TOLERANCES[self.problem.dtype], f"{self.problem} by {name} is wrong by {errors.max()}"


def measure(arrays: Arrays) -> dict[str, str]:
    """Returns the table's cells for one problem, by their headings."""
    from rustkernel.devices.cuda.stopwatch import Stopwatch

    works = {name: functools.partial(arrays.queue, launch) for name, launch in arrays.launches().items()}
    works |= {name: functools.partial(arrays.by_pytorch, backend) for name, backend in PEERS.items()}
    for name, work in works.items():
        arrays.check(name, work)
    watch, names = Stopwatch(), list(works)
    # A kernel's clock depends on how much power the one before it drew, so each round starts with another.
    orders = [names[start % len(names) :] + names[: start % len(names)] for start in range(ROUNDS)]
    rounds = [{name: watch.cold(works[name]) for name in order} for order in orders]
    seconds = statistics.median(times["cuDNN"] for times in rounds)
    cells = {"Time of cuDNN": duration(seconds), "Its TFLOP/s": f"{arrays.problem.flops / seconds / 1e12:.0f}"}
    for name in names:
        if name != "cuDNN":
            low, middle, high = statistics.quantiles([times["cuDNN"] / times[name] for times in rounds])
            cells[name] = f"{middle:.2f} ± {(high - low) / 2:.2f}"
    return cells


def main() -> None:
    is_compiling = "--compile-only" in sys.argv
    if not is_compiling and (reason := availability.why_no_gpu()):
        raise SystemExit(reason)
    if devices.default_arch() != "sm_90":
        print("The attention benchmark needs an sm_90 GPU.")
        return
    data = Data(is_real=not is_compiling)
    for problem in PROBLEMS:
        if is_compiling:
            Arrays(problem, data).launches()
            continue
        cells = measure(Arrays(problem, data))
        if problem is PROBLEMS[0]:
            print(
                f"{availability.name(0)}, PyTorch {data.torch.__version__}, cuDNN {data.torch.backends.cudnn.version()}"
            )
            print(f"\n| Mask | Type | Heads | Tokens × head size | {' | '.join(cells)} |\n|{'---|' * (4 + len(cells))}")
        print(f"| {problem} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
