import functools
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import rustkernel as rk
from rustkernel import devices

ROOT = Path(__file__).parents[1]
SAXPY = (ROOT / "templates/gallery/saxpy.rs").read_text().split("\n", 2)[2]
# Fixed now, so that a module is the same whichever device a test goes on to choose.
ARCH = devices.default_arch()


def source(name):
    own = ROOT / f"tests/kernels/{name}.rs"
    return (own if own.exists() else ROOT / f"templates/gallery/{name}.rs").read_text()


@functools.cache
def build(name, compiler="rustc"):
    return rk.compile(source(name), compiler, ARCH)


@functools.cache
def hopper(name, compiler="rustc"):
    """The module of a file that needs sm_90. The test is skipped on a machine with another GPU."""
    if ARCH != "sm_90":
        sys.modules["pytest"].skip("it needs an sm_90 GPU, or none")
    return build(name, compiler)


def line_of(name, text):
    """The one line of a kernel file that holds this text."""
    (number,) = (number for number, line in enumerate(source(name).split("\n"), 1) if text in line)
    return number


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def poison(*shape, dtype=np.float32):
    """An output in which an element that was never written stands out."""
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 111, dtype)


def plain(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def python(code, **settings):
    """Starts Python on some code. The keywords are environment variables."""
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, text=True, **pipes)


def output_of(code, **settings):
    return python(code, **settings).communicate()[0]


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
