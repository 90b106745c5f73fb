"""Which systems can compile."""

import platform
import sys

from rustkernel.errors import ToolchainError

_WAYS_ROUND = {
    "win32": "On Windows, install it inside WSL 2 (`wsl --install`), or use a hosted notebook such as Colab.",
    "darwin": "On a Mac, use a hosted notebook such as Colab, or a Linux virtual machine.",
}


def require_supported() -> None:
    """NVIDIA's wheels and conda-forge's Rust both exist only for these systems."""
    machine = platform.machine()
    if sys.platform != "linux":
        found = platform.system() or sys.platform
    elif machine not in ("x86_64", "aarch64"):
        found = f"Linux on {machine}"
    elif platform.libc_ver()[0] != "glibc":
        found = "Linux without glibc"
    else:
        return
    way_round = _WAYS_ROUND.get(sys.platform, "Use a Debian or Ubuntu container, or a hosted notebook such as Colab.")
    raise ToolchainError(f"rustkernel needs Linux with glibc on x86-64 or 64-bit Arm, and this is {found}. {way_round}")
