"""The `rustc` compiler, which uses rustc's own NVPTX target and our `cuda_device` crate."""

from rustkernel.compilers.rustc.llvm import switches
from rustkernel.model.artifact import Request
from rustkernel.toolchain import crates, rust


def identity(request: Request) -> str:
    """Names the Rust toolchain, the version of our device crates, and any passes that are off."""
    return " ".join([rust.version(), crates.digest(), *sorted(switches.disabled())])
