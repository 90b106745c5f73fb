import functools
import os

import pytest

import rustkernel as rk
from rustkernel.devices.cuda import availability
from rustkernel.toolchain import oxide
from support import build


@pytest.fixture(scope="session", autouse=True)
def _settings(tmp_path_factory):
    """The tests get a cache of their own, unless they are given a packed one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUSTKERNEL_CACHE", os.environ.get("RUSTKERNEL_CACHE") or str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RUSTKERNEL_COMPILER", "rustc")
        patch.setenv("RUSTKERNEL_VERIFY_PASSES", "1")

        # Whether rust-analyzer answers in time depends on the machine's load.
        patch.setenv("RUSTKERNEL_ANALYZER", "off")
        for name in ("RUSTKERNEL_DEVICE", "PYTHONUNBUFFERED"):
            patch.delenv(name, raising=False)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := availability.why_no_gpu()):
        pytest.skip(reason)
    if item.get_closest_marker("oxide") and not has_oxide():
        pytest.skip(f"cuda-oxide is not installed: see {oxide.PAGE}")


@functools.cache
def has_oxide():
    """Whether it is installed, or a packed cache holds its modules."""
    try:
        return bool(oxide.find() or build("basics", "oxide"))
    except rk.ToolchainError:
        return False


@pytest.fixture(params=[pytest.param("sim", marks=pytest.mark.twin), pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Runs a test on the simulator, and again on the GPU."""
    monkeypatch.setenv("RUSTKERNEL_DEVICE", request.param)
    return request.param


@pytest.fixture(params=["rustc", pytest.param("oxide", marks=pytest.mark.oxide)])
def compiler(request):
    return request.param


@pytest.fixture
def kernels(compiler):
    """Gives the module of a file in kernels/."""
    return lambda name: build(name, compiler)


@pytest.fixture
def hopper(request):
    """Skips a test of sm_90a code on any other GPU."""
    if request.node.get_closest_marker("gpu") and availability.capability() != 90:
        pytest.skip("it needs a Hopper GPU")


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSTKERNEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def indexed():
    """Builds the editor's index of every API, which is otherwise made in the background."""
    import editing

    editing.index_everything()
