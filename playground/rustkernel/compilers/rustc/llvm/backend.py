"""Runs a job's passes and generates its PTX, in the calling process."""

from collections.abc import Callable
from pathlib import Path

from rustkernel.compilers.rustc.llvm import ir, passes
from rustkernel.compilers.rustc.llvm.job import Dump, Job, Output
from rustkernel.model import architectures

_OPTIONS = (
    # A small array stays in registers only if every loop over it is unrolled, and bounds checks make loops look long.
    "-unroll-threshold=1500",
    # Loops of unknown length are unrolled four times, as by nvcc, even if they can panic. ptxas may go further.
    *("-unroll-runtime-multi-exit", "-unroll-max-count=4", "-unroll-partial-threshold=200"),
    # ptxas does that only if the remainder comes last. The length of a `..=` loop costs more than LLVM would spend.
    *("-unroll-runtime-epilog", "-unroll-remainder", "-scev-cheap-expansion-budget=12"),
    # A GPU has no library that converts between floats and 128-bit integers, so LLVM must expand those conversions.
    "-expand-fp-convert-bits=64",
    # Loop strength reduction keeps a pointer in registers beside the index that the bounds check needs. ptxas does
    # better without it.
    "-disable-lsr",
    # Each level of a nested `{:?}` is a call through a vtable, which must be inlined before the next becomes direct.
    "-max-devirt-iterations=16",
    # The parser would run the verifier for the sake of the debug information, and abort if the IR is invalid.
    "-disable-auto-upgrade-debug-info",
)


class BrokenPass(Exception):
    """One of our passes has made invalid IR from valid IR."""


def generate(library: Path, job: Job, dump: Callable[[Dump], None]) -> Output:
    """Compiles a job with the libLLVM at `library`. LLVM may raise LLVMError, or crash the process."""
    request, output = job.request, Output()
    # At level 0 each multiplication and addition gets `.rn`, which keeps ptxas from fusing them too.
    ir.load(library, (*_OPTIONS, f"-nvptx-fma-level={2 if request.fma else 0}"))
    # The older the PTX version, the more drivers can load it, but LLVM's default for these targets is too old.
    features = "+ptx80" if architectures.number(request.arch) <= 90 else ""
    with ir.Module(job.ir, architectures.for_llvm(request.arch), features) as module:
        # The source may declare an intrinsic with the wrong types.
        module.verify()
        for name, run_pass in passes.ordered(job, output).items():
            if name not in job.disabled:
                run_pass(module)
            if name in job.dumped:
                dump(Dump(name, str(module)))
            if job.verifies_each:
                _verify(module, f"the pass `{name}`")
        _verify(module, "a pass")
        output.ptx = module.emit_ptx()
    return output


def _verify(module: ir.Module, suspect: str) -> None:
    try:
        module.verify()
    except ir.LLVMError as error:
        raise BrokenPass(f"{suspect} has made invalid IR: {error}") from None
