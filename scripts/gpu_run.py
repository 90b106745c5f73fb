"""Runs the GPU tests and benchmarks of a pack that gpu_pack.py made. Given arguments, it runs Python on them."""

import os
import subprocess
import sys
from pathlib import Path

PACK = Path(__file__).resolve().parents[1]
PATHS = [str(PACK / part) for part in ("playground", "magics", "site")]
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join([*PATHS, *filter(None, [os.environ.get("PYTHONPATH")])]),
    "RUSTKERNEL_CACHE": str(PACK / "cache"),
    "RUSTKERNEL_ARCH": (PACK / "arch").read_text(),
}


def python(*arguments: str) -> int:
    return subprocess.run([sys.executable, *arguments], cwd=PACK, env=ENVIRONMENT).returncode


def main() -> int:
    wheels = map(str, (PACK / "wheels").glob("*.whl"))
    install = ("-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile", "--target=site", *wheels)
    if not (PACK / "site").exists() and python(*install):
        return 1
    # With no GPU every test would skip, and that would look like success.
    if python("-c", "from rustkernel.devices.cuda import availability; raise SystemExit(availability.why_no_gpu())"):
        return 1
    if sys.argv[1:]:
        return python(*sys.argv[1:])
    benchmarks = (
        [f"benchmarks/{name}.py"]
        for name in ("untuned", "gallery", "attention", "launches", "safety", "lab", "decoding")
    )
    return max(python(*arguments) for arguments in (["-m", "pytest", "-q", "-m", "gpu"], *benchmarks))


if __name__ == "__main__":
    sys.exit(main())
