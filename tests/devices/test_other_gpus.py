"""GPUs and drivers that we do not have. The driver's answers are mocked, so these tests show only what rustkernel
chooses, refuses and says. Those marked `gpu` run on a real GPU that is made to look like a T4.
"""

import functools
import os
import subprocess
import sys
import types

import numpy as np
import pytest

import course
import rustkernel as rk
from rustkernel import devices
from rustkernel.apps import doctor, puzzles
from rustkernel.apps.puzzles import judge
from rustkernel.devices.binary import binary_of
from rustkernel.devices.cuda import availability, cupy_install
from rustkernel.isa import cubin
from rustkernel.launch.kinds import KernelKind
from rustkernel.model import architectures
from rustkernel.runtime.variant import describe
from rustkernel.toolchain import nvidia
from support import ROOT, SAXPY, build, floats, poison, source

T4 = "this GPU is sm_75, and cuTile needs sm_80 or later"
REAL_WHY_NO_GPU = availability.why_no_gpu.__wrapped__


def look_like(monkeypatch, capability, driver=(13, 0)):
    monkeypatch.setattr(availability, "capability", lambda gpu=None: capability)
    monkeypatch.setattr(availability, "driver_version", lambda: driver)
    monkeypatch.setattr(availability, "why_no_gpu", lambda: None)
    # Each reason is warned of once.
    monkeypatch.setattr(devices, "_fallback", functools.cache(devices._fallback.__wrapped__))
    for name in ("RUSTKERNEL_ARCH", "RUSTKERNEL_DEVICE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def machine(monkeypatch):
    return functools.partial(look_like, monkeypatch)


def tile_add():
    return rk.compile(source("tiles/add")).add.bind(B=32)


@pytest.mark.parametrize(
    ("capability", "driver", "reason"),
    [
        (75, (13, 0), T4),
        (70, (12, 2), "this GPU is sm_70, and cuTile needs sm_80 or later"),
        (90, (12, 9), "the NVIDIA driver is for CUDA 12.9, and cuTile needs driver 580 or later"),
        (130, (14, 0), "this GPU is sm_130, which tileiras does not compile for"),
    ],
)
def test_tile_kernels_run_on_the_simulator_and_say_why(machine, capability, driver, reason):
    machine(capability, driver)
    assert (devices.default_device("cutile"), availability.why_unsupported(KernelKind.SIMT)) == ("sim", None)
    add, x = tile_add(), floats(64)
    with pytest.warns(UserWarning, match=f"add runs on the simulator, because {reason}") as warned:
        run = add.check(poison(64), x, x, expect=2 * x)
        timing = add.bench(poison(64), x, x)
    assert (run.device, timing.device, len(warned)) == ("sim", "sim", 1)
    assert f"ran on the simulator ({reason})" in repr(run)
    for asked in ("gpu", "isolated"):
        with pytest.raises(rk.ToolchainError, match=f"cannot run on the GPU, because {reason}"):
            add.on(asked)(poison(64), x, x)
    with pytest.raises(rk.ToolchainError, match=reason):
        doctor.check_tiles_on_gpu()


def test_on_a_t4_simt_kernels_are_built_for_it_and_tile_kernels_are_not(machine):
    machine(75)
    assert "for sm_75" in repr(rk.compile(SAXPY))
    assert "for sm_90" in repr(tile_add().module)


@pytest.mark.filterwarnings("ignore:.*runs on the simulator, because")
def test_on_a_t4_tile_kernels_are_tuned_compared_and_judged_on_the_simulator(machine):
    machine(75)
    add, x = tile_add(), floats(64)
    sweep = add.tune(poison(64), x, x, space={"B": [16, 32]}, expect=2 * x)
    assert T4 in repr(sweep)
    (row,) = rk.compare({"tuned": lambda: sweep.kernel(poison(64), x, x)}, reference=2 * x).rows
    assert (row["device"], row["matches"]) == ("sim", True)
    with course.shell() as run:
        run("%load_ext rustkernel")
        error, html = run("%%rustkernel --puzzle crossfade\n" + (ROOT / "templates/puzzles/crossfade.rs").read_text())
    assert error is None
    assert "✓ Solved" in html


@pytest.mark.parametrize("capability", [60, 61])
def test_a_gpu_before_volta_leaves_every_kernel_to_the_simulator(machine, capability):
    machine(capability)
    reason, x = f"this GPU is sm_{capability}, and rustkernel needs sm_70 or later", floats(8)
    assert rk.default_device() == "sim"
    with pytest.warns(UserWarning, match=reason):
        assert reason in repr(rk.compile(SAXPY).saxpy.check(2.0, x, x, poison(8), expect=3 * x))
    assert tile_add().check(poison(64), floats(64), floats(64), expect=2 * floats(64)).device == "sim"
    with pytest.raises(rk.ToolchainError, match=reason):
        doctor.try_simt_on_gpu()


def test_default_device_takes_only_a_compilers_name():
    with pytest.raises(rk.ArgumentError, match="no compiler 'tile'"):
        rk.default_device("tile")


@pytest.mark.parametrize(
    ("built", "served"),
    [("sm_80", [80, 86, 87, 88, 89]), ("sm_90", [90]), ("sm_100", [100]), ("sm_107", [107]), ("sm_120", [120])],
)
def test_a_tile_cubin_from_hopper_on_serves_one_chip(built, served):
    assert [sm for sm in architectures.KNOWN if architectures.runs_on(built, sm, is_tile=True)] == served
    # What tileiras really builds is the evidence for that rule.
    variant = rk.compile(source("tiles/add"), arch=built).add.specialize(poison(64), floats(64), floats(64))
    assert f".target {built}{'a' * (len(served) == 1)}\n" in variant.ptx
    assert cubin.registers_and_stack(binary_of(*describe(variant)[:2]).cubin())[0] > 0


@pytest.mark.parametrize("number", architectures.KNOWN)
def test_ptxas_accepts_a_kernel_for_every_architecture_on_offer(number):
    assert architectures.for_gpu(number) == f"sm_{number}"
    assert nvidia.ptxas_errors(rk.compile(SAXPY, "rustc", f"sm_{number}").saxpy.ptx, f"sm_{number}") == ""


def test_sm_101_is_refused_with_its_new_name():
    with pytest.raises(rk.ArgumentError, match="CUDA 13 calls it sm_110"):
        rk.compile(SAXPY, arch="sm_101")


@pytest.mark.parametrize(
    ("driver", "capability", "present", "wanted"),
    [
        (13, 90, [], "cupy-cuda13x[ctk]"),
        (12, 90, [], "cupy-cuda12x[ctk]"),
        (13, 70, [], "cupy-cuda12x[ctk]"),
        (13, 75, ["nvidia-cuda-nvrtc-cu12"], "cupy-cuda12x"),
        (13, 90, ["nvidia-cuda-nvrtc"], "cupy-cuda13x"),
    ],
)
def test_the_cupy_to_install_suits_the_driver_the_gpu_and_pytorch(monkeypatch, driver, capability, present, wanted):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(availability, "driver_version", lambda: (driver, 0))
    monkeypatch.setattr(cupy_install, "oldest_capability", lambda: capability)
    monkeypatch.setattr(cupy_install, "_is_installed", present.__contains__)
    assert f"but no CuPy. Run `pip install '{wanted}'`" in REAL_WHY_NO_GPU()


def test_a_cupy_that_cannot_compile_for_a_v100_is_named(monkeypatch):
    runtime = types.SimpleNamespace(getDeviceCount=lambda: 1, runtimeGetVersion=lambda: 13000)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime)))
    look_like(monkeypatch, 70)
    monkeypatch.setattr(cupy_install, "_is_installed", ["cupy-cuda13x"].__contains__)
    assert "sm_70 GPU. Run `pip uninstall cupy-cuda13x` and `pip install 'cupy-cuda12x[ctk]'`" in REAL_WHY_NO_GPU()


def test_two_cupys_are_named(monkeypatch):
    monkeypatch.setattr(cupy_install, "_is_installed", ["cupy-cuda12x", "cupy-cuda13x"].__contains__)
    assert "`pip uninstall cupy-cuda12x cupy-cuda13x`" in cupy_install.conflict()


@pytest.mark.parametrize(
    ("version", "capability", "has_cupy", "extra"),
    [("13.0", "9.0", False, ",cuda13"), ("12.4", "9.0", False, ",cuda12"), ("13.0", "7.0", False, ",cuda12"),
     ("13.0", "7.5", True, ""), ("11.8", "7.5", False, "")],
)  # fmt: skip
def test_make_installs_the_cupy_that_suits_and_keeps_one_that_is_there(tmp_path, version, capability, has_cupy, extra):
    (smi := tmp_path / "nvidia-smi").write_text(
        f'#!/bin/sh\nif [ -n "$1" ]; then echo {capability}; else echo "CUDA Version: {version}"; fi\n'
    )
    smi.chmod(0o755)
    for name in ("pyproject.toml", "requirements.lock", "magics"):
        (tmp_path / name).symlink_to(ROOT / name)
    if has_cupy:
        (tmp_path / ".venv/lib/python3.12/site-packages/cupy").mkdir(parents=True)
    command = ["make", "--dry-run", "-f", ROOT / "Makefile", ".venv/installed"]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert f',cluster{extra}]"' in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)


def run_as_stored(path, skips_failed_builds=False):
    """Runs a notebook and its exercise's answer. Returns the HTML shown, and the notebook's names."""
    cells, shown = course.cells(path), ""
    with course.shell() as run:
        for cell, following in zip(cells, [*cells[1:], None], strict=True):
            if cell.kind == "code" and not (skips_failed_builds and cell.error == "CompileError"):
                error, html = run(cell.source)
                assert (error and type(error).__name__) == cell.error, f"{cell.source}\n{error}"
                shown += html
            if "exercise" in cell.tags:
                assert run(course.answered(cell, following))[0] is None
        return shown, dict(run.names)


def notebooks_with(text):
    return [path for path in course.NOTEBOOKS if any(text in cell.source for cell in course.cells(path))]


NEWER_GPU_NOTEBOOKS = notebooks_with("so this notebook uses the simulator")
SIMT_NOTEBOOKS = [path for path in notebooks_with("cuda_device") if path not in NEWER_GPU_NOTEBOOKS]
TILE_NOTEBOOKS = [path for path in notebooks_with("#[cutile::module]") if path not in notebooks_with("cuda_device")]


def mock_cupy(monkeypatch, capability):
    """This CuPy can only name the GPU, so any work on the GPU fails."""
    cupy, device = types.ModuleType("cupy"), types.SimpleNamespace(compute_capability=str(capability))
    cupy.cuda, cupy.ndarray = types.SimpleNamespace(Device=lambda: device), type("ndarray", (), {})
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(devices, "_cuda", lambda: types.SimpleNamespace(name="gpu"))


@pytest.mark.parametrize(
    ("number", "capability"),
    [("17", 75), *(pytest.param(*case, marks=pytest.mark.slow) for case in [("16", 75), ("17", 89), ("17", 120)])],
)
def test_a_notebook_that_the_gpu_cannot_run_says_so_and_uses_the_simulator(machine, monkeypatch, number, capability):
    machine(capability)
    mock_cupy(monkeypatch, capability)
    (path,) = (path for path in NEWER_GPU_NOTEBOOKS if path.name.startswith(number))
    shown, names = run_as_stored(path)
    assert (names["sm"], names["gpu"]) == (capability, False)
    assert "GB/s" not in shown
    np.testing.assert_array_equal(names["c"], names["wanted"])


@pytest.mark.parametrize(
    ("name", "capability", "arch"), [("menu", 75, "sm_80"), ("league", 75, "sm_80"), ("potluck", 89, "sm_90")]
)
def test_a_puzzle_that_the_gpu_cannot_run_says_so_and_uses_the_simulator(machine, capsys, name, capability, arch):
    machine(capability)
    session, puzzle = rk.Session(), puzzles.ALL[name]
    session.run_cell(puzzle.solution, puzzle=name)
    printed = capsys.readouterr().out
    assert f"needs {arch}, and this machine's default is sm_{capability}" in printed and "✓ Solved" in printed
    kernel = session.namespace[name]
    kernel, args = judge.set_up_case(kernel, kernel.signature, puzzle.cases()[0], 0)
    assert kernel(*args).device == "sim"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*runs on the simulator, because")
@pytest.mark.parametrize("path", TILE_NOTEBOOKS, ids=lambda path: path.stem)
def test_the_tile_notebooks_need_no_gpu_work_on_a_t4(machine, monkeypatch, path):
    machine(75)
    monkeypatch.setitem(sys.modules, "cupy", None)
    shown, names = run_as_stored(path)
    assert not names.get("gpu")
    assert "GB/s" not in shown


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*runs on the simulator, because")
@pytest.mark.parametrize("path", SIMT_NOTEBOOKS, ids=lambda path: path.stem)
def test_the_other_notebooks_build_for_a_t4_and_run(device, machine, monkeypatch, path):
    if device == "gpu":
        machine(75)
    else:
        monkeypatch.setenv("RUSTKERNEL_ARCH", "sm_75")
    shown, names = run_as_stored(path, skips_failed_builds=device == "gpu")
    kernels = [value for value in names.values() if isinstance(value, rk.Kernel) and not value.signature.is_tile]
    for kernel in (kernel for kernel in kernels if not kernel._configured.compiled.stale_reason):
        puzzle = puzzles.ALL.get(kernel.signature.name) if path.stem.startswith("puzzles") else None
        arch = (puzzle and puzzle.arch) or "sm_75"
        assert f".target {arch}" in kernel.ptx
        assert device == "gpu" or nvidia.ptxas_errors(kernel.ptx, arch) == ""
    assert (T4 in shown) == (device == "gpu" and path.name.startswith("09"))


@pytest.mark.twin
def test_the_variant_that_the_gpu_tests_use():
    build("tiles/add", "cutile").add.on("sim").check(poison(1024), floats(1024), floats(1024), expect=2 * floats(1024))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*runs on the simulator, because")
def test_gpu_arrays_and_streams_reach_the_simulator_and_come_back(machine, cupy):
    add, stream = build("tiles/add", "cutile").add, cupy.cuda.Stream(non_blocking=True)
    machine(75)
    x, z = cupy.arange(1024, dtype="f4"), cupy.zeros(1024, "f4")
    assert add(z, x, x).device == "sim"
    assert z.tolist() == list(range(0, 2048, 2))
    with stream:
        for _ in range(100):
            x += 1
    assert add.on(stream=stream)(z, x, x).device == "sim"
    assert z.tolist() == list(range(200, 2248, 2))
    with pytest.raises(rk.ToolchainError, match=T4):
        add.on("gpu", stream=stream)
    stream.begin_capture()
    try:
        with pytest.raises(rk.ToolchainError, match="a CUDA graph cannot capture it"):
            add.on(stream=stream)(z, x, x)
    finally:
        stream.end_capture()


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*runs on the simulator, because")
def test_a_tile_op_takes_gpu_tensors_on_a_t4(machine):
    torch = pytest.importorskip("torch")
    op = build("tiles/add", "cutile").add.torch_op()
    machine(75)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(1024.0, device="cuda") + 1
        assert np.array_equal(op(x, x).cpu(), 2 * np.arange(1, 1025))
