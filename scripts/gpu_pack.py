"""Packs the project for a machine that has a GPU and CuPy, and perhaps no Rust and no network.

The pack holds the source, a cache of every module that the GPU tests and benchmarks use, and the other Python packages.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACK = ROOT / "dist/gpu-pack"
PARTS = ("benchmarks", "docs", "magics", "notebooks", "playground", "scripts", "templates", "tests")
# Only compiling needs the first two, and NumPy comes with CuPy.
LEFT_OUT = ("nvidia", "py-rattler", "numpy")
FOR_TESTS = ["distributed", "hypothesis", "pytest"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="sm_90", help="of that machine's GPU")
    parser.add_argument("--python", default="3.12", help="that machine's version")
    options = parser.parse_args()

    shutil.rmtree(PACK, ignore_errors=True)
    for part in PARTS:
        shutil.copytree(ROOT / part, PACK / part, ignore=shutil.ignore_patterns("target", "__pycache__", ".*"))
    for file in (ROOT / "pyproject.toml", *ROOT.glob("*.md")):
        shutil.copy(file, PACK)
    (PACK / "arch").write_text(options.arch)
    fill_cache(options.arch)
    download_wheels(options.python)
    with tarfile.open(PACK.with_suffix(".tar.gz"), "w:gz", compresslevel=1) as archive:
        archive.add(PACK, PACK.name)
    print(f"Copy {archive.name!s} to that machine, unpack it, and run: python3 gpu-pack/scripts/gpu_run.py")


def fill_cache(arch: str) -> None:
    environment = os.environ | {"RUSTKERNEL_CACHE": str(PACK / "cache"), "RUSTKERNEL_ARCH": arch}
    # Each GPU test has a twin on the simulator, or uses only the modules that such twins do.
    benchmarks = (
        [f"benchmarks/{name}.py", "--compile-only"]
        for name in ("untuned", "gallery", "attention", "launches", "lab", "decoding")
    )
    for arguments in (["-m", "pytest", "-q", "-m", "twin"], *benchmarks):
        subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, check=True)


def download_wheels(python: str) -> None:
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [name for name in needed if not name.startswith(LEFT_OUT)] + FOR_TESTS
    systems = [f"--platform=manylinux{glibc}_{platform.machine()}" for glibc in ("_2_28", "_2_27", "_2_17", "2014")]
    command = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", f"--python-version={python}"]
    subprocess.run([*command, *systems, "-d", str(PACK / "wheels"), *wanted], check=True)
    for wheel in (PACK / "wheels").glob("numpy-*"):
        wheel.unlink()


if __name__ == "__main__":
    main()
