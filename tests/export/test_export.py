"""`Module.export`: the files of a project, its sample launches, and whether Cargo builds it."""

import os
import re
import subprocess
import tomllib
import warnings

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from rustkernel.api import module
from rustkernel.model.artifact import Cell
from rustkernel.toolchain import nvidia, oxide, rust
from support import ARCH, ROOT, SAXPY, build, floats, source

HELPERS = """\
//! Shared code.
#![feature(f16)]
use cuda_device::{
    DisjointSlice,
    thread,
};
const GAIN: f32 = 2.0;
macro_rules! gained { ($x:expr) => { $crate::GAIN * $x }; }
"""
USER = """
#![feature(f16)]
#![no_std]
use cuda_device::{DisjointSlice, kernel, thread};

#[kernel]
fn amplify(x: &[f16], mut out: DisjointSlice<f32>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = gained!(libm::fabsf(x[i.get()] as f32)) + crate::GAIN;
    }
}
"""
AWKWARD = """\
use cuda_device::{ConstantMemory, DisjointSlice, constant, cuda_module, kernel, launch_contract, thread};

#[kernel]
pub fn outside(stream: &[bool], r#type: u8, _: (), total: &mut [u32; 2], mut config: DisjointSlice<bool>) {
    if thread::index_1d().get() == 0 {
        *total = [r#type as u32, 1];
    }
    if let Some((o, i)) = config.get_mut_indexed() {
        *o = !stream[i.get()];
    }
}

#[kernel(f32, i32)]
pub fn listed<T: Copy>(x: &[T], mut out: DisjointSlice<T>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = x[i.get()];
    }
}

mod made {
    macro_rules! idle { ($name:ident) => { #[cuda_device::kernel] pub fn $name() {} }; }
    idle!(rest);
}

#[cuda_module]
mod inside {
    use super::*;
    use cuda_device::vector::F32x4;

    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct Line { pub slope: f32, pub shift: [i16; 2] }

    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct Secret(f32, u8);

    #[constant]
    static LINE: ConstantMemory<[f32; 2]> = ConstantMemory::UNINIT;

    #[kernel]
    #[launch_contract(domain = 1, block = (64, 1, 1), requires = (x.len() >= 2 * out.len()))]
    pub(crate) unsafe fn fit(line: Line, x: &[F32x4], from: *const f32, mut out: DisjointSlice<f32>) {
        if let Some((o, i)) = out.get_mut_indexed() {
            let more = unsafe { *from.add(i.get()) } * LINE.get()[1];
            *o = line.slope * x[2 * i.get() + 1].to_array()[3] + line.shift[1] as f32 + more;
        }
    }

    #[kernel]
    pub fn secret(key: Secret, x: &[F32x4], mut out: DisjointSlice<f32>) {
        if let Some(o) = out.get_mut(thread::index_1d()) {
            *o = key.0 + key.1 as f32 + x[0].to_array()[0];
        }
    }

    #[kernel]
    fn private(mut out: DisjointSlice<u32>) {
        if let Some(o) = out.get_mut(thread::index_1d()) {
            *o = 7;
        }
    }
}
"""
TILE_PROGRAM = """\
use cutile::prelude::*;

#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn far<T: ElementType, const B: i32>(out: &mut Tensor<T, { [B] }>, x: &Tensor<T, { [-1] }>) {
        out.store(x.partition(shape![B]).load([program_id(0) + 100000]));
    }
}

fn main() -> Result<(), Error> {
    println!("the cell's own");
    Ok(())
}
"""


@pytest.fixture
def without_oxide(monkeypatch, tmp_path):
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / 'cargo "home" \\ é'))
    for name in ("RUSTKERNEL_OXIDE", "CUDA_OXIDE_BACKEND"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def export(tmp_path, without_oxide):
    return lambda built, name="project": export_quietly(built, tmp_path / name)


def export_quietly(built, folder):
    with warnings.catch_warnings(action="ignore"):
        return built.export(folder)


def two_cell_module():
    return module.build([Cell("cell", USER), Cell("main", HELPERS)], "rustc", ARCH, dependencies=["libm@0.2"])


def launch_function(project, name):
    return re.search(rf"^pub (unsafe )?fn {name}\b.*?^\}}", (project / "src/launch.rs").read_text(), re.S | re.M)[0]


def inputs(launch):
    """The sample arrays of a launch, as the manual describes them."""
    matches = re.findall(r"let (?:mut )?(\w+) = [^;]*?numbers::<[\w:]+>\(([\d *]+), (\d+)\)", launch)
    shapes = {name: ([int(side) for side in count.split("*")], int(seed)) for name, count, seed in matches}
    return {
        name: (((7 * np.arange(np.prod(shape)) + 13 * seed) % 31 + 1) / 16).reshape(shape)
        for name, (shape, seed) in shapes.items()
    }


def assert_expects(launch, reference, rtol=1e-6):
    total, picked = re.search(r"sample::check\(.*\?,\s+(\S+),\s+\[(.*?)\]", launch, re.S).groups()
    values = reference.ravel()
    np.testing.assert_allclose(float(total), values.sum(), rtol=rtol)
    np.testing.assert_allclose(np.array(picked.split(","), float), values[np.arange(6) * (values.size - 1) // 5], rtol)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def run_rust(file, **variables):
    """Compiles one file that needs no crates, and runs it in its folder."""
    toolchain, program = rust.find_or_install(), file.with_suffix(".out")
    linker = [f"-Clinker={cc}" for cc in toolchain.sysroot.glob("bin/*-conda-linux-gnu-cc")]
    built = run(toolchain.rustc, "--edition=2024", *linker, file, "-o", program, env=toolchain.environment())
    assert built.returncode == 0, built.stderr
    return run(program, cwd=file.parent, env=os.environ | variables)


def test_the_source_is_a_file_of_its_own_byte_for_byte(export):
    text = f'\n\n// "é" \\ $name\t \n{SAXPY}\n\n'
    assert (export(rk.compile(text)) / "src/cells/cell.rs").read_bytes() == text.encode()


def test_the_manuals_example_exports_a_notebooks_cell(tmp_path):
    import jupyter

    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[1]
    with jupyter.started() as cell:
        cell(f"%load_ext rustkernel\nimport os\nos.chdir({str(tmp_path)!r})\nos.environ['CARGO_HOME'] = 'none'")
        assert not cell(f"%%rustkernel\n{SAXPY}").error
        assert not cell(example).error
    assert (tmp_path / "saxpy/src/cells/cell.rs").read_text() == f"\n{SAXPY}"


def test_defines_are_written_in_place(export):
    project = export(rk.compile(source("matmul"), defines={"TILE": 32}))
    assert (project / "src/cells/cell.rs").read_text() == source("matmul").replace("usize = 16", "usize = 32")
    assert "block_dim: (32, 32, 1)" in launch_function(project, "matmul")


def test_a_launch_is_typed_and_expects_what_numpy_gives(export):
    launch = launch_function(export(build("saxpy")), "saxpy")
    assert "module.saxpy(&stream, config, 0.5f32, &x, &y, &mut out)" in launch
    assert_expects(launch, 0.5 * inputs(launch)["x"] + inputs(launch)["y"])


def test_sizes_are_found_that_suit_a_matrix_product(export):
    launch = launch_function(export(build("matmul_naive")), "matmul_naive")
    a, b = (inputs(launch)[name].reshape(64, 64) for name in "ab")
    assert "64u32, cuda_host::RowWidth::new(&mut c, 64u32)" in launch
    assert_expects(launch, a @ b)


def test_a_contract_sizes_the_arrays_and_prepares_the_launch(export):
    launch = launch_function(export(build("histogram")), "histogram")
    assert "zeros::<u32>(256)" in launch and "module.prepare_histogram(config)" in launch


def test_a_saved_module_gives_the_generics_that_it_was_called_with(export, tmp_path):
    built = rk.compile(source("generics"))
    built.count(np.zeros((4, 3), np.uint32), S="Stride", N=3)
    built.save(tmp_path / "saved")
    launch = launch_function(export(rk.load(tmp_path / "saved").count.module), "count")
    assert "module.count::<Stride, 3>(" in launch
    assert_expects(launch, np.full((1024, 3), 21))


def test_a_tile_launch_has_the_generics_and_hints_of_its_call(export):
    built, a = rk.compile(source("tiles/gemm")), floats(64, 64, dtype=np.float16)
    built.persistent_gemm.on("sim", hints={"occupancy": 2})(np.zeros_like(a), a, a, BM=32, BN=16, BK=16, MAP=(2, 1))
    project = export(built)
    launch = launch_function(project, "persistent_gemm")
    assert '["f16", "32", "16", "16", "2", "1"]' in launch and ".occupancy(2)" in launch
    assert ".partition([32, 16]).map([2, 1], 8)" in launch
    assert_expects(launch, inputs(launch)["a"] @ inputs(launch)["b"], rtol=1e-3)
    assert tomllib.loads((project / "Cargo.toml").read_text())["dependencies"] == {"cutile": "=0.5.0"}


def test_a_kernel_with_no_valid_launch_gets_a_typed_function_and_a_reason(tmp_path, without_oxide):
    built = rk.compile(SAXPY.replace("x[j]", "x[j + x.len()]"))
    with pytest.warns(UserWarning) as caught:
        project = built.export(tmp_path / "project")
    assert "no sample launch of saxpy" in str(caught[-1].message)
    assert re.search(r"`saxpy` \| none: .*index out of bounds", (project / "README.md").read_text())
    assert "out: &mut DeviceBuffer<f32>" in launch_function(project, "saxpy")
    assert "sample::numbers" not in (project / "src/launch.rs").read_text()


def test_samples_neither_see_nor_change_the_modules_statics(export):
    counter = "static mut N: u32 = 0;\n#[kernel]\npub fn next(out: &mut u32) {\n"
    counter += "if thread::index_1d().get() == 0 { unsafe { N += 1; *out = N } } }"
    built, out = rk.compile(f"use cuda_device::{{kernel, thread}};\n{counter}"), np.zeros(1, np.uint32)
    built.next[1, 1].on("sim")(out)
    assert_expects(launch_function(export(built), "next"), np.ones(1))
    built.next[1, 1].on("sim")(out)
    assert out[0] == 2


def test_the_build_script_joins_cells_and_leaves_their_files_alone(export, tmp_path):
    project = export(two_cell_module())
    assert [(project / f"src/cells/{name}.rs").read_text() for name in ("cell", "main")] == [USER, HELPERS]
    assert run_rust(project / "build.rs", OUT_DIR=str(tmp_path)).returncode == 0
    whole = (tmp_path / "cell.rs").read_text()
    assert whole.count("    thread,") == 1 and "thread};" not in whole and "#![" not in whole and "//!" not in whole
    assert "$crate::cell::GAIN" in whole and "+ crate::cell::GAIN" in whole
    assert re.findall(r"#!\[.*", (project / "src/main.rs").read_text()) == ["#![feature(f16)]"]
    assert tomllib.loads((project / "Cargo.toml").read_text())["dependencies"]["libm"]["version"] == "0.2"


def test_the_hosts_check_passes_a_right_result_and_fails_wrong_ones(export):
    project = export(build("saxpy"))
    expected = re.search(r"to_host_vec\(&stream\)\?,(.*?)\)\?;", launch_function(project, "saxpy"), re.S)[1]
    (project / "src/trial.rs").write_text(f"""
        mod sample;
        fn main() {{
            let (x, y) = (sample::numbers::<f32>(1024, 1), sample::numbers::<f32>(1024, 2));
            let right: Vec<f32> = x.iter().zip(y).map(|(x, y)| 0.5 * x + y).collect();
            let with = |at: usize, value| {{ let mut wrong = right.clone(); wrong[at] = value; wrong }};
            let reversed = right.iter().rev().copied().collect();
            for out in [right.clone(), with(5, 0.0), with(5, f32::NAN), with(5, f32::INFINITY), reversed] {{
                eprint!("{{}} ", sample::check("out", &out, {expected}).is_ok());
            }}
        }}""")
    assert run_rust(project / "src/trial.rs").stderr == "true false false false false "


def test_without_cuda_oxide_it_says_so_and_fetches_nothing(tmp_path, without_oxide):
    with pytest.warns(UserWarning, match="cuda-oxide is not installed"):
        project = build("saxpy").export(tmp_path / "project")
    home = f"{os.environ['CARGO_HOME']}/cuda-oxide"
    crates = tomllib.loads((project / "Cargo.toml").read_text())["dependencies"]
    assert crates == {name: {"path": f"{home}/src/crates/{name}"} for name in ("cuda-core", "cuda-device", "cuda-host")}
    flags = tomllib.loads((project / ".cargo/config.toml").read_text())["build"]["rustflags"]
    assert flags[0] == f"-Zcodegen-backend={home}/{oxide.BACKEND}"
    assert "cuda-oxide is not installed" in (project / "README.md").read_text()


@pytest.mark.oxide
def test_source_that_only_rustc_takes_is_pointed_out(tmp_path):
    if not oxide.find():
        pytest.skip("a packed cache is no install")
    with pytest.warns(UserWarning, match="cuda-oxide .* refuses this source"):
        build("messages").export(tmp_path / "project")


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("My Café_2", "my-cafe-2"),
        ("2d", "kernels-2d"),
        ("核", "kernels"),
        ("self", "kernels-self"),
        ("cuda_core", "kernels-cuda-core"),
        ('deep/er/a"\n[b]', "a-b"),
    ],
)
def test_any_folder_gives_a_valid_crate_name(export, folder, name):
    assert tomllib.loads((export(build("saxpy"), folder) / "Cargo.toml").read_text())["package"]["name"] == name


@pytest.mark.parametrize(
    ("folder", "message"),
    [("mine", "is not empty"), ("mine/.notes", "is a file"), ("mine/.notes/a", "cannot be written")],
)
def test_nothing_is_overwritten(export, tmp_path, folder, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/.notes").write_text("keep")
    with pytest.raises(rk.ArgumentError, match=message):
        export(build("saxpy"), folder)
    assert [(file.name, file.read_text()) for file in (tmp_path / "mine").iterdir()] == [(".notes", "keep")]


def test_an_export_that_fails_part_way_leaves_nothing(export, tmp_path):
    built = module.build([Cell("cell", SAXPY), Cell("a" * 253, "")], "rustc", ARCH)
    with pytest.raises(rk.ArgumentError, match="too long"):
        export(built, "new/project")
    assert not (tmp_path / "new").exists()


def test_a_folder_must_be_a_path():
    with pytest.raises(rk.ArgumentError, match="takes the path of a folder"):
        build("saxpy").export(None)


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    """A target folder that the tests share, so that NVIDIA's crates are built once."""
    return os.environ.get("CARGO_TARGET_DIR") or str(tmp_path_factory.mktemp("target"))


@pytest.fixture(scope="session")
def driver_stub(tmp_path_factory):
    """A libcuda of empty functions to link with, like the toolkit's stub."""
    folder = tmp_path_factory.mktemp("stub")
    names = set(re.findall(r"\bcu[A-Z]\w+", nvidia.require("include/cuda.h").read_text()))
    functions = "".join(f"void {name}(void) {{}}\n" for name in names | {f"{name}_v2" for name in names})
    command = ["cc", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", folder / "libcuda.so"]
    subprocess.run(command, input=functions, text=True, check=True)
    return str(folder)


def assert_builds(cargo, project, **environment):
    result = run(cargo, "build", "--release", cwd=project, env=environment)
    assert result.returncode == 0, result.stderr
    assert not re.search(r"--> \S*src/(launch|main|gpu|sample)\.rs", result.stderr), result.stderr


def simt_cell(name):
    if name == "files":
        return rk.compile(ROOT / "tests/kernels/projects/simt/src/lib.rs", "oxide", ARCH)
    if name == "generics":
        built = rk.compile(source(name))
        built.count.on("sim")(np.zeros((4, 3), np.uint32), S="Stride", N=3)
        return built
    return two_cell_module() if name == "joined" else rk.compile(AWKWARD) if name == "awkward" else build(name, "oxide")


GALLERY = sorted(file.stem for file in (ROOT / "templates/gallery").glob("*.rs"))
OTHERS = ["awkward", "basics", "contracts", "generics", "integers", "joined", "language", "layouts", "maths", "program"]
OTHERS += ["files", "grid_constants"]


@pytest.mark.slow
@pytest.mark.oxide
@pytest.mark.parametrize("name", GALLERY + OTHERS)
def test_a_cuda_oxide_project_builds(name, tmp_path, target, driver_stub):
    built = simt_cell(name)
    project = export_quietly(built, tmp_path / name)
    # rustup's cargo, as a user would run it, reads the project's rust-toolchain.toml.
    assert_builds("cargo", project, **os.environ | {"CARGO_TARGET_DIR": target, "LIBRARY_PATH": driver_stub})
    with open(f"{target}/{rust.HOST}/release/{name.replace('_', '-')}", "rb") as program:
        entries = set(re.findall(r"\.entry (\w+?)(?:_TID_\w+)?\(", program.read().decode("latin-1")))
    assert entries == set(built.kernels) - {"map"}
    # A sample launch cannot make tensor maps.
    assert name not in GALLERY or name.endswith("_hopper") or "| none" not in (project / "README.md").read_text()


def tile_cell(name):
    built = rk.compile(TILE_PROGRAM if name == "tile_program" else source(name))
    a = floats(64, 64, dtype=ml_dtypes.bfloat16)
    if name == "tiles/gemm":
        kernel = built.persistent_gemm.on("sim", hints={"num_worker_warps_per_cta": 8})
        kernel(np.zeros_like(a), a, a, BM=32, BN=32, BK=16, MAP=(2, 1))
    if name == "tile_features":
        built.affine.on("sim")(2.0, a.astype(np.float16), a.astype(np.float16))
    return built


TILES = sorted(f"tiles/{file.stem}" for file in (ROOT / "templates/gallery/tiles").glob("*.rs"))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TILES, "tile_features", "tile_bugs", "tile_program"])
def test_a_cutile_project_builds(name, tmp_path, target):
    project, toolchain = export_quietly(tile_cell(name), tmp_path / name), rust.find_or_install()
    environment = toolchain.environment() | {"CARGO_TARGET_DIR": target, "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0"}
    # It must build with stable Rust.
    del environment["RUSTC_BOOTSTRAP"]
    assert_builds(toolchain.cargo, project, **environment)
    result = run(f"{target}/release/{project.name.replace('_', '-')}", "main")
    expected = ("the cell's own\n", "") if name == "tile_program" else ("", "SAMPLES in src/launch.rs has no `main`.\n")
    assert (result.stdout, result.stderr) == expected
    assert name not in TILES or "| none" not in (project / "README.md").read_text()


def test_only_a_kernel_that_recurses_asks_for_more_stack(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        launches = (build("language").export(tmp_path / "out") / "src/launch.rs").read_text()
    assert re.findall(r"fn (\w+)\(\)(?:(?!\n\}).)*set_stack_size\(16384\)", launches, re.S) == ["mixture"]


def joined_cells(project, tmp_path):
    """Runs a project's build script, and returns the module that it writes, without the launches."""
    assert run_rust(project / "build.rs", OUT_DIR=str(tmp_path)).returncode == 0
    return (tmp_path / "cell.rs").read_text().partition("pub mod launch")[0] + "}"


def test_a_crate_of_several_files_is_exported_whole(export, tmp_path, monkeypatch):
    original = rk.compile(ROOT / "tests/kernels/projects/simt/src/lib.rs", "rustc", ARCH)
    project = export(original)
    monkeypatch.setenv("CARGO_MANIFEST_DIR", str(project))
    # The project's own copy of the source must compile with none of the original files in reach.
    text = joined_cells(project, tmp_path).replace('env!("CARGO_MANIFEST_DIR")', f'"{project}"')
    exported = rk.compile(text, "rustc", ARCH)
    assert exported.kernels.keys() == original.kernels.keys()
    digits = (ROOT / "tests/kernels/projects/simt/shared/digits.txt").read_bytes()
    assert exported.lookup.on("sim")(np.zeros(4, "u4")).outputs["out"].tolist() == [
        n * n + len(digits) for n in range(4)
    ]
    assert "super::lookup" in launch_function(project, "lookup")


def test_the_modules_features_are_the_projects_default_features(export):
    constants = '#[cfg(feature = "wide")] const N: u32 = 2;\n#[cfg(feature = "narrow")] const N: u32 = 1;\n'
    project = export(rk.compile(constants + SAXPY, "rustc", ARCH, features=["wide"]))
    features = tomllib.loads((project / "Cargo.toml").read_text())["features"]
    assert features == {"default": ["wide"], "narrow": [], "wide": []}
    assert (project / "src/cells/cell.rs").read_text() == constants + SAXPY


def test_host_code_that_needs_the_rest_of_its_project_is_left_out(export):
    project = export(rk.compile(f"use crate::storage::Buffer;\n\n{SAXPY}\n\nfn main() {{\n    Buffer::new();\n}}\n"))
    assert (project / "src/cells/cell.rs").read_text().strip() == SAXPY.strip()
    assert "host code and tests are left out" in (project / "README.md").read_text()
