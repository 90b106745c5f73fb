"""Builds that are stopped or killed, or that meet a full disk or the user's Cargo configuration."""

import dataclasses
import errno
import fcntl
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rustkernel as rk
from rustkernel import settings
from rustkernel.toolchain import cargo, crates, process, rust, scratch
from support import SAXPY, floats, output_of, poison, python, source, wait_for

pytestmark = pytest.mark.usefixtures("empty_cache")

ENDLESS = f"#[allow(long_running_const_eval)] pub const N: u32 = {{ let mut n = 0; loop {{ n ^= 1; }} }};\n{SAXPY}"


def running():
    """Returns the parent and the name of each live process, by its PID."""
    processes = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = path.read_text().partition("(")[2].rpartition(") ")
        except OSError:
            continue
        if rest[0] != "Z":
            processes[int(path.parent.name)] = int(rest.split()[1]), name
    return processes


def children_once_rustc_runs(parent):
    def look():
        children = {number: name for number, (owner, name) in running().items() if owner == parent.pid}
        return (
            any(name.startswith("python") for name in children.values()) and "rustc" in children.values() and children
        )

    return wait_for(look, 600)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_build_leaves_the_cache_whole_and_no_process(empty_cache, tmp_path, how):
    rk.compile(SAXPY)
    before = list(empty_cache.iterdir())
    code = f"import signal, rustkernel as rk; signal.signal(2, signal.default_int_handler); rk.compile({ENDLESS!r})"
    with python(code, TMPDIR=tmp_path) as parent:
        try:
            children = children_once_rustc_runs(parent)
            parent.send_signal(how)
            parent.communicate()
        finally:
            parent.kill()
    # A signal can arrive while a tool is being started. That tool is then stopped just after Python has ended.
    assert wait_for(lambda: not children.keys() & running().keys())
    assert list(empty_cache.iterdir()) == before
    assert rk.compile(SAXPY).cached


def test_what_a_program_started_dies_with_it():
    with process.start(["/bin/sh", "-c", "sleep 600 & echo $!"]) as shell:
        orphan = int(shell.stdout.readline())
        shell.wait()
        assert orphan in running()
    assert wait_for(lambda: orphan not in running())


def test_stopping_a_build_shows_one_line():
    code = f"""import signal
from IPython.core.interactiveshell import InteractiveShell
signal.signal(signal.SIGINT, signal.default_int_handler)
shell = InteractiveShell.instance()
shell.run_cell("%load_ext rustkernel")
shell.run_cell({"%%rustkernel" + chr(10) + ENDLESS!r})"""
    with python(code) as parent:
        try:
            children = children_once_rustc_runs(parent)
            parent.send_signal(signal.SIGINT)
            (line,) = parent.communicate()[0].strip().splitlines()
        finally:
            parent.kill()
    assert "KeyboardInterrupt" in line
    assert "the build was stopped" in line
    assert wait_for(lambda: not children.keys() & running().keys())


def test_a_deleted_working_folder_stops_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("RUSTKERNEL_COMPILER")
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    x = floats(8)
    rk.compile(SAXPY).saxpy.on("sim").check(2.0, x, x, poison(8), expect=3 * x)
    rk.compile(source("tiles/add")).add.on("sim").check(poison(8), x, x, expect=2 * x)
    monkeypatch.setenv("RUSTKERNEL_CACHE", "cache")
    with pytest.raises(rk.ArgumentError, match="relative path cache, but the working folder has been deleted"):
        rk.compile(SAXPY)


@pytest.mark.parametrize("text", [SAXPY, source("tiles/add")], ids=["simt", "tile"])
def test_a_temporary_folder_that_is_full_or_gone_is_named(tmp_path, monkeypatch, text):
    def full(*args, **keywords):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    rk.compile(text)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    with pytest.raises(rk.ToolchainError, match=f"{tmp_path}/tmp cannot be written to: No such.*TMPDIR"):
        rk.compile(text + "\n// edited")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(rk.ToolchainError, match=f"{tmp_path}/tmp cannot be written to: No space left"):
        rk.compile(text + "\n// edited")


def test_a_compiler_that_finds_the_disk_full_does_not_blame_the_source():
    with pytest.raises(rk.ToolchainError, match="No space left on device"), scratch.folder() as folder:
        (folder / "lib.rs").write_text("pub fn f() {}")
        command = [
            "/bin/sh",
            "-c",
            '"$0" --crate-type=lib --emit=llvm-ir=- lib.rs > /dev/full',
            rust.find_or_install().rustc,
        ]
        raise rk.CompileError(process.run(command, cwd=folder).stderr)


@pytest.fixture
def project(tmp_path):
    """A crate of several modules with no dependencies, and a build of it with a Cargo home of its own."""
    (tmp_path / "project/src").mkdir(parents=True)
    (tmp_path / "cargo").mkdir()
    manifest = '[package]\nname = "parts"\nversion = "0.1.0"\nedition = "2024"\n[profile.release]\ncodegen-units = 1\n'
    (tmp_path / "project/Cargo.toml").write_text(manifest)
    modules = (f"pub mod m{n} {{ #[inline(never)] pub fn f(x: u8) -> u8 {{ x + {n + 1} }} }}" for n in range(8))
    checks = 'const _: () = assert!(!cfg!(debug_assertions) && cfg!(panic = "unwind"));'
    (tmp_path / "project/src/lib.rs").write_text("\n".join([*modules, checks]))
    toolchain = rust.find_or_install()
    environment = toolchain.environment() | {"CARGO_HOME": str(tmp_path / "cargo")}
    return cargo.Build(toolchain, toolchain.host, (), environment), tmp_path / "project"


@pytest.mark.parametrize(
    "config",
    [
        '[profile.release]\ncodegen-units = 16\ndebug-assertions = true\npanic = "abort"\n[build]\nincremental = true',
        "[profile.release.package.parts]\ncodegen-units = 16\ndebug-assertions = true",
    ],
)
def test_the_users_cargo_profile_does_not_change_a_build(project, tmp_path, config):
    (tmp_path / "cargo/config.toml").write_text(config)
    ((_, _, rlib),) = cargo.run(*project, "Building")
    assert len(crates.unpack_bitcode(project[0].rust, rlib, tmp_path)) == 1


@pytest.mark.parametrize("config", ["", '[build]\ntarget = "wasm32-unknown-unknown"'])
def test_a_build_for_the_host_ignores_the_users_default_target(project, tmp_path, config):
    (tmp_path / "cargo/config.toml").write_text(config)
    build, folder = project
    ((_, _, rlib),) = cargo.run(dataclasses.replace(build, target=None), folder, "Building")
    assert rlib.parts[-3] == (build.rust.host if config else "target")


def test_waiting_for_cargos_lock_is_explained(project, tmp_path, capsys):
    stderr = []
    with ThreadPoolExecutor() as pool, (tmp_path / "cargo/.package-cache").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        build = pool.submit(cargo.run, *project, "Building")
        wait_for(
            lambda: stderr.append(capsys.readouterr().err) or "Waiting for another cargo process" in "".join(stderr)
        )
        assert not build.done()
    assert len(build.result()) == 1


@pytest.mark.slow
def test_core_is_complete_whatever_the_users_cargo_profile(tmp_path):
    (tmp_path / "home").mkdir()
    for part in ("rust-*", "nvidia-*"):
        for folder in filter(Path.is_dir, settings.home().glob(part)):
            (tmp_path / "home" / folder.name).symlink_to(folder)
    (tmp_path / ".cargo").mkdir()
    (tmp_path / ".cargo/config.toml").write_text("[profile.release]\ncodegen-units = 16\nlto = true\ndebug = 2")
    code = f"import rustkernel as rk; print(sorted(rk.compile({source('language')!r}).kernels))"
    assert output_of(code, RUSTKERNEL_HOME=tmp_path / "home", TQDM_DISABLE=1) == output_of(code)
