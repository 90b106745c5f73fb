import os
from pathlib import Path

import numpy as np
import pytest

import rustkernel as rk
from rustkernel import compilers
from rustkernel.compilers import cache
from support import SAXPY, floats, output_of, poison, python

pytestmark = pytest.mark.usefixtures("empty_cache")

COMPILE = f"import rustkernel as rk; print(rk.compile({SAXPY!r}).cached)"


def computes_saxpy(module, sign=1):
    module.saxpy.on("sim")(2.0, floats(8), floats(8), out := poison(8))
    return np.array_equal(out, floats(8) * (2 + sign))


def test_an_unchanged_source_is_not_rebuilt_even_in_a_new_process():
    assert [rk.compile(SAXPY).cached for _ in range(2)] == [False, True]
    assert output_of(COMPILE) == "True\n"


def test_any_change_rebuilds():
    rk.compile(SAXPY, arch="sm_90")
    changed = rk.compile(SAXPY.replace("+ y", "- y"), arch="sm_90")
    assert not changed.cached
    assert computes_saxpy(changed, -1)
    assert not rk.compile(SAXPY, arch="sm_80").cached


def test_a_filled_cache_needs_no_toolchain(tmp_path):
    rk.compile(SAXPY)
    assert output_of(COMPILE, RUSTKERNEL_HOME=tmp_path / "none", PATH="") == "True\n"
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: b"", lambda data: data.replace(b"fma.rn", b"fma.rz")]
)
def test_a_damaged_entry_is_rebuilt(empty_cache, damage):
    rk.compile(SAXPY)
    (entry,) = empty_cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [rk.compile(SAXPY).cached for _ in range(2)] == [False, True]


def test_several_processes_share_the_cache(empty_cache):
    children = [python(COMPILE) for _ in range(4)]
    assert {child.communicate()[0] for child in children} <= {"True\n", "False\n"}
    assert len(list(empty_cache.iterdir())) == 1
    assert computes_saxpy(rk.compile(SAXPY))


def test_the_least_recently_used_entries_go_and_other_files_stay(empty_cache, monkeypatch):
    rk.compile(SAXPY + "// 0")
    (entry,) = empty_cache.iterdir()
    monkeypatch.setattr(cache, "MAX_BYTES", entry.stat().st_size * 2.5)
    (empty_cache / "notes.txt").write_text("mine")
    for number in (1, 0, 2):
        rk.compile(SAXPY + f"// {number}")
    assert [rk.compile(SAXPY + f"// {number}").cached for number in (0, 2, 1)] == [True, True, False]
    cache.clear()
    assert [file.name for file in empty_cache.iterdir()] == ["notes.txt"]


def test_a_cache_that_cannot_be_written_only_warns(empty_cache):
    empty_cache.write_text("a file")
    with pytest.warns(UserWarning, match="Set RUSTKERNEL_CACHE to a writable folder"):
        assert computes_saxpy(rk.compile(SAXPY))


def kernel_that_writes(value, items=""):
    return f"{items} #[cuda_device::kernel] pub fn k(out: &mut [u32]) {{ out[0] = ({value}) as u32 }}"


def result_of(source, compiler="rustc"):
    module = rk.compile(source, compiler)
    return module.k[1, 1].on("sim")(np.zeros(1, "u4")).outputs["out"][0], module.cached


@pytest.mark.parametrize(
    ("value", "items", "content"),
    [
        ("util::N", '#[path = "{folder}/inner.rs"] mod util;', "pub const N: u32 = {n};"),
        ("util::inner::N", '#[path = "{folder}/outer.rs"] mod util;', "pub const N: u32 = {n};"),
        ('include!("{folder}/inner.rs")', "", "{n}"),
        ('include_bytes!("{folder}/inner.rs")[0] - 48', "", "{n}"),
    ],
)
def test_a_change_to_any_file_that_the_build_read_rebuilds(tmp_path, compiler, value, items, content):
    (folder := tmp_path / "my files é").mkdir()
    (folder / "outer.rs").write_text("pub mod inner;")
    source, results = kernel_that_writes(value.format(folder=folder), items.format(folder=folder)), []
    for n in (2, 3):
        (folder / "inner.rs").write_text(content.format(n=n))
        # An editor or a checkout may keep a file's time, and its size may not change either.
        os.utime(folder / "inner.rs", (0, 0))
        results += [result_of(source, compiler), result_of(source, compiler)]
    assert results == [(2, False), (2, True), (3, False), (3, True)]
    (folder / "inner.rs").unlink()
    with pytest.raises(rk.CompileError, match="inner"):
        rk.compile(source)


def test_a_change_to_a_variable_that_the_build_read_rebuilds(monkeypatch):
    source = kernel_that_writes('option_env!("RUSTKERNEL_TEST_WORD").map_or(9, str::len)')
    assert result_of(source) == (9, False)
    monkeypatch.setenv("RUSTKERNEL_TEST_WORD", "four")
    assert [result_of(source), result_of(source)] == [(4, False), (4, True)]


def test_an_instance_is_built_from_the_files_as_they_were_when_its_module_was(tmp_path):
    (file := tmp_path / "n.rs").write_text("2")
    source = kernel_that_writes(f'N + include!("{file}")').replace("fn k", "fn k<const N: u32>")
    kernel = rk.compile(source).k[1, 1].on("sim")
    file.write_text("3")
    kernel.bind(N=10).check(np.zeros(1, "u4"), expect=12)


def test_a_contract_that_python_cannot_see_is_refused(tmp_path):
    contract = "cuda_device::launch_contract(domain = 1, requires = (x.len() >= 4))"
    kernel = "#[cuda_device::kernel] #[{}] pub fn k(x: &mut [u32]) {{ x[0] = 1 }}"
    (file := tmp_path / "k.rs").write_text(kernel.format(contract))
    with pytest.raises(rk.CompileError, match="cannot enforce a launch contract"):
        rk.compile(f'macro_rules! all {{ () => {{ include!("{file}"); }} }} all!();')


def test_the_key_covers_exactly_the_code_that_shapes_an_artifact():
    """A module that a compiler imports must be in the key, unless it is listed here as having no say in the output."""
    package = Path(rk.__file__).parent
    code = f"""import importlib, sys
for name in {compilers.NAMES}: importlib.import_module(f"rustkernel.compilers.{{name}}.compiler")
import rustkernel.compilers.rustc.llvm.server
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("rustkernel")), sep="\\n")"""
    imported = set(map(Path, output_of(code).splitlines()))
    installers = "conda conda_settings home process scratch system wheels"
    others = ["__init__", "errors", "progress", "released", "settings", "compilers/cache", "model/storage"]
    others += [f"toolchain/{name}" for name in installers.split()]
    others += [f"{folder}/__init__" for folder in ("compilers", "isa", "model", "syntax", "toolchain")]
    snippets = {file for file in (package / "compilers/snippets").iterdir() if file.is_file()}
    assert set(cache.shaping_files()) == (imported | snippets) - {package / f"{name}.py" for name in others}
