"""`debug=True` and `fma=False`, and the places that they must reach."""

import functools
import pickle
import tomllib

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.measure import history
from support import ARCH, floats, line_of, poison, source

OVERFLOWS = [
    ("a + b", 2**31 - 1, 1, "add", -(2**31)),
    ("a - b", -(2**31), 1, "subtract", 2**31 - 1),
    ("a * b,", 2**30, 4, "multiply", 0),
    ("-a", -(2**31), 0, "negate", -(2**31)),
    ("a << b", 3, 33, "shift left", 6),
]
# The product rounds to 1 + 2**-11, and loses 2**-24.
CANCELLING = np.array([1 + 2**-12, 1 + 2**-12, -(1 + 2**-11)], "f4")


@functools.cache
def build(compiler="rustc", **options):
    return rk.compile(source("modes"), compiler, ARCH, **options)


def checked(module, how, a=0, b=0):
    return module.checked[1, 1](how, a, b, poison(1, dtype="i4")).outputs["out"][0]


@pytest.mark.parametrize("how", range(len(OVERFLOWS)))
def test_overflow_panics_only_with_debug(device, compiler, how):
    text, a, b, verb, wrapped = OVERFLOWS[how]
    assert checked(build(compiler), how, a, b) == wrapped
    with pytest.raises(rk.KernelPanic) as caught:
        checked(build(compiler, debug=True), how, a, b)
    assert (caught.value.message, caught.value.line) == (
        f"attempt to {verb} with overflow",
        line_of("modes", f"=> {text}"),
    )


def test_debug_turns_on_assertions_and_their_cfg(device, compiler):
    module = build(compiler, debug=True)
    assert (checked(build(compiler), 9), checked(module, 6), checked(module, 5, 2**31 - 1, 1)) == (20, 11, -(2**31))
    with pytest.raises(rk.KernelPanic) as caught:
        checked(module, 9)
    # cuda-oxide keeps no values.
    assert (caught.value.message, caught.value.line) == ("how is 9" if compiler == "rustc" else "how is {how}", 5)


def test_without_fma_products_round_as_numpys_do(device, compiler):
    a, b, c = floats(3, 4096)
    wide = (a.astype("f8") / 3 * (b.astype("f8") * 3) + c).astype("f4")
    fused = (a.astype(np.longdouble) * b + c).astype("f4")
    assert (fused != a * b + c).sum() > 500
    build(compiler, fma=False).products(a, b, c, out := poison(4096, 4))
    assert np.array_equal(out.T, [a * b + c, c - b * b, fused, wide])
    build(compiler).products(a, b, c, out)
    assert np.array_equal(out[:, 0], fused)


def test_inline_assembly_is_not_fused_either(device):
    text = """#[cuda_device::kernel] fn k(x: &[f32], out: &mut [f32]) { unsafe { cuda_device::ptx_asm!(
        "{ .reg .f32 t; mul.f32 t, %1, %2; add.f32 %0, t, %3; }", out("=f") out[0], in("f") x[0], in("f") x[1], in("f") x[2]) } }"""  # noqa: E501
    kernel = rk.compile(text, "rustc", ARCH, fma=False).k[1, 1]
    assert kernel(CANCELLING, poison(1)).outputs["out"][0] == 0
    assert "mul.rn.f32" in kernel.ptx


def test_a_saved_module_compiles_its_generic_instances_in_its_mode(tmp_path):
    build(debug=True).save(tmp_path / "debug.rkm")
    loaded, unfused = rk.load(tmp_path / "debug.rkm"), pickle.loads(pickle.dumps(build(fma=False)))
    assert (repr(loaded).split()[-1], repr(unfused)[-8:]) == ("(debug)", "(no FMA)")
    with pytest.raises(rk.KernelPanic, match="multiply with overflow"):
        loaded.generic[1, 1].on("sim")(np.full(3, 16, "u1"), poison(1, dtype="u1"))
    results = [module.generic[1, 1].on("sim")(CANCELLING, poison(1)).outputs["out"][0] for module in (unfused, loaded)]
    assert results == [0, 2**-24]


def test_a_cell_takes_the_flags_of_the_cells_that_it_uses_and_each_mode_is_a_version():
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "rustkernel")
    kernel = "#[cuda_device::kernel] fn in_modes(x: &[f32], out: &mut [f32]) { out[0] = madd(x) }"
    results = []
    for flags in ("", "--no-fma --debug"):
        shell.run_cell_magic("rustkernel", f"--name madd {flags}", "fn madd(x: &[f32]) -> f32 { x[0] * x[1] + x[2] }")
        shell.run_cell_magic("rustkernel", "--use madd", kernel)
        results.append(shell.user_ns["in_modes"][1, 1].on("sim")(CANCELLING, poison(1)).outputs["out"][0])
    assert results == [2**-24, 0]
    assert [version.compiler.partition(ARCH)[2] for version in history.snapshot()["in_modes"]] == [
        "",
        " (debug, no FMA)",
    ]


@pytest.mark.filterwarnings("ignore")
def test_a_project_is_built_in_the_modules_mode(tmp_path):
    project = build(debug=True, fma=False).export(tmp_path / "modes")
    manifest, config = (tomllib.loads((project / name).read_text()) for name in ("Cargo.toml", ".cargo/config.toml"))
    assert manifest["profile"]["release"]["overflow-checks"] and manifest["profile"]["release"]["debug-assertions"]
    assert "-Cdebug-assertions=off" not in config["build"]["rustflags"]
    assert "CUDA_OXIDE_NO_FMA" in config["env"]


def test_a_tile_cell_says_what_it_cannot_do():
    with pytest.raises(rk.ArgumentError, match="tileiras decides whether to fuse"):
        rk.compile(source("tiles/add"), fma=False)
    (warning,) = rk.compile(source("tiles/add"), debug=True).warnings
    assert "adds no checks to a cuTile kernel" in warning.message


@pytest.mark.parametrize("options", [{"debug": "no"}, {"fma": None}, {"fma": 0}])
def test_a_mode_is_a_bool(options):
    with pytest.raises(rk.ArgumentError, match="Use True or False"):
        rk.compile(source("modes"), **options)
