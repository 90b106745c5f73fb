"""`Kernel.estimate`, against times that a GPU has measured, and its use by the other tools."""

import functools
import json
import pickle
import re

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.isa import sass
from rustkernel.measure.estimation import calibration, profile
from rustkernel.toolchain import nvidia
from support import ROOT

KERNELS = "benchmarks/estimates/kernels.rs"
N = 1 << 22


@functools.cache
def module(path=KERNELS, arch="sm_90"):
    return rk.compile((ROOT / path).read_text(), "cutile" if "/tiles/" in path else "rustc", arch=arch)


def line_of(text, path=KERNELS):
    return next(number for number, line in enumerate((ROOT / path).read_text().split("\n"), 1) if text in line)


def measured(key, card="H100"):
    return json.loads((ROOT / f"benchmarks/estimates/measured/{card}.json").read_text())[key]


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def chase():
    links = np.random.default_rng(4096).integers(4096, size=4096, dtype=np.uint32)
    return module().chase[1, 32], (links, 200, zeros(32, dtype=np.uint32))


LAUNCHES = {
    "chase, 4096, [1, 32]": (chase, f"memory latency: line {line_of('at = next[')} waits for one load at a time"),
    "every, 4194304 by 16, [16384, 256]": (
        lambda: (module().every[16384, 256], (zeros(16 * N), 16, zeros(N))),
        f"DRAM bandwidth: line {line_of('x[j * stride]')} moves",
    ),
    "sum_by_atomics, 4194304, [16384, 256]": (
        lambda: (module().sum_by_atomics[16384, 256], (zeros(N), zeros(1))),
        f"atomic contention: line {line_of('total[0].fetch_add(own')} ",
    ),
    "table_sums, 4194304 by 8, [16384, 256]": (
        lambda: (module().table_sums[16384, 256], (zeros(N), 8, 64, zeros(N))),
        f"bank conflicts: line {line_of('TABLE[((t * stride')} ",
    ),
    "logistic, 4194304, [16384, 256]": (
        lambda: (module().logistic[16384, 256], (zeros(N, dtype="f8"), 300, zeros(N, dtype="f8"))),
        f"f64 arithmetic: line {line_of('3.7 * value')} ",
    ),
    "gelu, 8192, [32, 256]": (lambda: (module().gelu[32, 256], (zeros(8192), zeros(8192))), "the cost of a launch"),
}


@pytest.mark.parametrize("card", calibration.names())
@pytest.mark.parametrize("key", LAUNCHES)
def test_an_estimate_is_near_the_measured_time_and_names_the_limit(key, card):
    launch, limit = LAUNCHES[key]
    kernel, args = launch()
    estimate = kernel.estimate(*args, gpu=card)
    assert estimate.gpu == card
    assert 0.6 < estimate.seconds / measured(key, card) < 1.6
    assert f"bound by {limit}" in estimate.limit


def test_a_tile_kernel_is_estimated():
    x = zeros(4 * N)
    estimate = module("templates/gallery/tiles/memory.rs").saxpy.bind(B=1024).estimate(2.0, x, x, x.copy())
    assert estimate.seconds == pytest.approx(measured("tile saxpy, 2^24, B=1024"), rel=0.25)
    assert "DRAM bandwidth" in estimate.limit


def test_a_long_loop_is_cut_short_and_scaled_up_by_its_counter(monkeypatch):
    kernel, out = module().darts[4, 64], zeros(256, dtype=np.uint32)
    whole, start = kernel.estimate(400, out), calibration.card("H100").launch_seconds
    monkeypatch.setattr(profile, "THOROUGH", profile.QUICK)
    cut = kernel.estimate(400_000_000, out)
    assert cut.seconds == pytest.approx(1e6 * (whole.seconds - start), rel=0.1)
    assert "stopped early" in repr(cut)
    assert "stopped early" not in repr(whole)


def test_a_loop_that_never_ends_gives_a_lower_bound(monkeypatch):
    source = """use cuda_device::{DisjointSlice, kernel, thread};
        #[kernel]
        pub fn find(next: &[u32], mut out: DisjointSlice<u32>) {
            let mut at = 0;
            while next[at as usize] != 7 { at = next[at as usize]; }
            if let Some(o) = out.get_mut(thread::index_1d()) { *o = at; }
        }"""
    monkeypatch.setattr(profile, "THOROUGH", profile.QUICK)
    estimate = rk.compile(source, "rustc", arch="sm_90").find.estimate(zeros(8, dtype="u4"), zeros(8, dtype="u4"))
    assert repr(estimate).startswith("at least ≈")


def test_a_serial_part_in_the_first_block_and_a_zeroed_stack_array():
    source = """use cuda_device::{DisjointSlice, kernel, thread};
        #[kernel]
        pub fn total(x: &[f32], out: &mut f32) {
            if thread::index_1d().get() == 0 { *out = x.iter().sum(); }
        }
        #[kernel]
        pub fn pick(x: &[u32], mut out: DisjointSlice<u32>) {
            let mut table = [0u32; 64];
            table[x[0] as usize] = 1;
            if let Some((o, _)) = out.get_mut_indexed() { *o = table[x[1] as usize]; }
        }"""
    kernels, args = rk.compile(source, "rustc", arch="sm_90"), (zeros(1 << 14), zeros(1))
    alone, among_idle = (kernels.total[grid, 256].estimate(*args) for grid in (1, 1024))
    assert among_idle.seconds == pytest.approx(alone.seconds, rel=0.1)
    assert "The first block has far more to do" in repr(among_idle)
    # The threads store 64 MB of zeros, even if ptxas has unrolled the loop that stores them.
    assert kernels.pick.estimate(zeros(2, dtype="u4"), zeros(1 << 18, dtype="u4")).seconds < 500e-6


def test_the_arrays_are_left_alone_and_a_panic_is_raised():
    x, out = np.ones(64, "f4"), zeros(64)
    module().every.estimate(x, 1, out)
    assert not out.any()
    with pytest.raises(rk.KernelPanic):
        module().every.estimate(x, 2, out)


def test_a_saved_module_is_estimated_with_no_compiler(tmp_path):
    module().save(tmp_path / "kernels.rk")
    args = zeros(2 * N), 2, zeros(N)
    estimate = rk.load(tmp_path / "kernels.rk", compile=False).every[16384, 256].estimate(*args)
    assert estimate.seconds == pytest.approx(measured("every, 4194304 by 2, [16384, 256]"), rel=0.25)
    assert "counted in the PTX" in repr(estimate)


@pytest.mark.parametrize("gpu", ["A100", "", None, 90])
def test_a_card_with_no_calibration_is_refused(gpu):
    with pytest.raises(rk.ArgumentError, match=r'has not been calibrated\. Use "H100"'):
        module().gelu.estimate(zeros(8), zeros(8), gpu=gpu)


def test_code_for_a_newer_card_is_refused_and_code_for_an_older_one_is_not():
    args, path = (2.0, zeros(8), zeros(8), zeros(8)), "templates/gallery/saxpy.rs"
    assert "cost of a launch" in module(path, "sm_80").saxpy.estimate(*args).limit
    with pytest.raises(rk.ArgumentError, match='compile it with arch="sm_90"'):
        module(path, "sm_100").saxpy.estimate(*args)
    assert module(path, "sm_100").saxpy.on("sim").bench(*args).estimate is None


def test_an_estimate_is_labelled_wherever_it_is_shown():
    x = zeros(8192)
    atomics, warps = module().sum_by_atomics[32, 256].on("sim"), module().sum_by_warps[8, 256].on("sim")
    timing, estimate = atomics.bench(x, zeros(1)), atomics.estimate(x, zeros(1))
    assert pickle.loads(pickle.dumps(timing)).estimate == estimate
    comparison = rk.compare({"atomics": lambda: atomics(x, zeros(1)), "warps": lambda: warps(x, zeros(1))})
    assert comparison.rows[0]["estimate"] == estimate.seconds
    assert re.search(r"warps is estimated to be [\d.]+× as fast as atomics", repr(comparison))
    for shown in (estimate, timing, comparison, warps.tune(x, zeros(1), space={"grid": [1, 8]})):
        for text in shown._repr_mimebundle_().values():
            assert "≈" in text
            assert re.search(r"estimated for an H100, median error \d+%", text)
        assert "rk-estimate" in shown._repr_mimebundle_()["text/html"]


def test_tune_prefers_a_warp_reduction_to_atomics_on_one_address():
    source = """use cuda_device::atomic::{AtomicOrdering::Relaxed, DeviceAtomicF32};
        use cuda_device::{kernel, thread, warp};
        const STEPS: u32 = 0;
        #[kernel]
        pub fn total(x: &[f32], out: &[DeviceAtomicF32]) {
            let mut sum = x[thread::index_1d().get()];
            for step in 0..STEPS { sum += warp::shuffle_xor_f32(sum, 1 << step); }
            if warp::lane_id() % (1 << STEPS) == 0 { out[0].fetch_add(sum, Relaxed); }
        }"""
    kernel = rk.compile(source, "rustc", arch="sm_90").total[32, 256].on("sim")
    sweep = kernel.tune(np.ones(8192, "f4"), zeros(1), space={"STEPS": [0, 5]}, expect=np.float32([8192]))
    assert sweep.best == {"STEPS": 5}
    assert sweep.results[0]["estimate"] > 3 * sweep.results[1]["estimate"]


def test_a_trace_samples_fewer_blocks_when_each_has_much_to_do():
    rows, width = 1 << 16, 512
    traced = module().row_sums[rows // 64, 64].trace(zeros(rows * width), width, zeros(rows))
    assert traced.sampled
    assert sum(line.reads for line in traced.lines) == pytest.approx(rows * width, rel=1e-6)


@pytest.mark.parametrize("name", ["newton", "block_sort", "softmax_by_warps"])
def test_the_decoder_of_machine_code_agrees_with_nvdisasm(name):
    image = nvidia.machine_code(module()[name].ptx, "sm_90", name).cubin
    listing = nvidia.disassemble(image)
    printed = re.findall(r"/\*\w{4}\*/\s+(?:@\S+ )?(\w+)([^;]*);", listing)
    labels = {label: int(at, 16) // 16 for label, at in re.findall(r"(\.L_\w+):(?=(?:[^/]|//.*)*/\*(\w+)\*/)", listing)}
    decoded = [each for block in sass.basic_blocks(image, name) for each in block]
    assert sum(bool(each.name) for each in decoded) > len(decoded) / 2
    for each, (opcode, rest) in zip(decoded, printed, strict=False):
        assert each.name.partition(".")[0] in ("", opcode)
        if opcode == "BRA":
            assert each.target == labels[re.search(r"\.L_\w+", rest)[0]]
    lines = module()[name].ptx.split("\n")
    assert all("ld.global" in lines[each.ptx_line - 1] for each in decoded if each.name == "LDG")
