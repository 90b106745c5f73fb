"""The views other than the run's panel, as far as they can be tried with no browser."""

import gc
import io
import re
import threading
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import rustkernel as rk
from rustkernel import arch, listings
from rustkernel.views import plots
from rustkernel.views.player import Player
from support import build, floats, line_of, poison, wait_for


def html(shown):
    return shown._repr_mimebundle_()["text/html"]


def test_bench_gives_its_figures(device):
    a = floats(1 << 16)
    timing = build("basics").scale.bench(a, 2.0, poison(1 << 16), flops=a.size)
    assert (timing.counts is None, timing.warm is None) == (device == "gpu", device == "sim")
    assert timing.spread >= 0
    assert ("16,384" if device == "sim" else "GFLOP/s") in html(timing)
    assert ("<img" in html(timing)) == (device == "gpu")


def test_scaling(device):
    found = rk.scaling(lambda n: build("basics").scale.bench(floats(n), 2.0, poison(n)), [256, 1024])
    assert (found.sizes, [one.device for one in found.timings]) == ((256, 1024), [device] * 2)
    assert "<img" in html(found)
    with pytest.raises(rk.ArgumentError, match="Make it return"):
        rk.scaling(lambda n: n, [1])


def test_the_code_view_links_instructions_to_lines(kernels):
    kernel = kernels("tunable").transpose[1, (32, 32)]
    variant = kernel.specialize(floats(32, 32), poison(32, 32))

    def lines_with(passages, instruction):
        return {at[1] for at, text in passages if any(instruction in line for line in text)}

    artifact, barrier = variant._artifact, {line_of("tunable", "sync_threads")}
    assert lines_with(listings.of_ptx(artifact, "transpose"), "bar.sync") == barrier
    assert lines_with(listings.of_sass(artifact, variant.sass), "BAR.SYNC") == barrier
    needs = variant.resources
    assert (needs.shared_bytes, needs.spilled_bytes, needs.threads, needs.occupancy) == (4096, 0, 1024, 1)
    assert ".entry transpose" in html(kernel)
    assert ".entry copy" not in html(kernel)


@pytest.mark.twin
def test_the_code_view_of_a_tile_kernel():
    a = np.ones((128, 128), "f2")
    variant = build("tiles/gemm", "cutile").gemm.specialize(a.copy(), a, a, BM=64, BN=64, BK=32)
    (at,) = (at for at, text in listings.of_tile_ir(variant._artifact) if any("ftof" in line for line in text))
    assert variant._artifact.request.cells[0].text.split("\n")[at[1] - 1].strip().endswith("convert_tile(sum);")
    assert "Tensor Cores" in variant.remarks
    assert "TMA" in html(variant)
    assert variant.resources.registers > 32


@pytest.mark.gpu
def test_resources_are_those_that_the_driver_reports(cupy):
    a = np.ones((128, 128), "f2")
    gemm = build("tiles/gemm", "cutile").gemm.bind(BM=64, BN=64, BK=32)
    for kernel, args in [
        (gemm, (a.copy(), a, a)),
        *(
            (build("tunable").copy[1, block].on(shared_bytes=size), (floats(9), poison(9)))
            for block, size in [(32, 0), (96, 9000), (700, 40000)]
        ),
    ]:
        needs, launch = kernel.specialize(*args).resources, kernel(*args)._launch
        raw, facts = launch.entry.loaded[0].raw, cupy.cuda.Device().attributes
        blocks = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            raw.kernel.ptr, needs.threads, launch.shared_bytes
        )
        assert (needs.registers, needs.shared_bytes) == (raw.num_regs, raw.shared_size_bytes + launch.shared_bytes)
        assert needs.occupancy == blocks * -(-needs.threads // 32) * 32 / facts["MaxThreadsPerMultiProcessor"]


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "warps"),
    [(256, 32, 0, 64), (256, 33, 0, 48), (32, 16, 0, 32), (128, 32, 100_000, 8)],
)
def test_occupancy(threads, registers, shared, warps):
    assert arch.occupancy("sm_90", threads, registers, shared) == warps / 64


def test_a_kernels_help_is_its_signature_and_doc_comment():
    kernel = build("tunable").transpose
    assert (
        kernel.__doc__ == f"{kernel.signature}\n\nTransposes a square of 32 × 32.\n\nIt goes by way of shared memory."
    )


def picture(player):
    return np.asarray(Image.open(io.BytesIO(bytes(player._picture.value))))


def test_play_draws_the_kernels_result_and_follows_a_slider(device):
    steps, kernel = np.zeros((512, 512), np.uint32), build("mandelbrot").mandelbrot
    player = rk.play(kernel, -0.5, 0.0, 3.0, 1, steps, sliders={"limit": (1, 50), "span": (0.1, 3.0)})
    assert (picture(player).any(), steps.any()) == (False, False)
    player._controls["limit"].value = 5
    wait_for(lambda: picture(player).any())
    kernel(-0.5, 0.0, 3.0, 5, steps)
    assert np.array_equal(picture(player), (steps - 1) * 255 // 4)
    assert "limit = 5" in html(player)


def test_play_sets_a_constant_and_shows_a_fault(monkeypatch):
    monkeypatch.setenv("RUSTKERNEL_DEVICE", "sim")
    player = rk.play(build("tunable").copy, floats(8), poison(8), sliders={"SHIFT": [0, 4]})
    player._controls["SHIFT"].value = 4
    wait_for(lambda: "`x[8]`, which is out of bounds" in player._caption.value)
    with pytest.raises(rk.ArgumentError, match="no `a` for `sliders`"):
        rk.play(build("tunable").copy, floats(8), poison(8), sliders={"a": (0, 1)})


def test_dragging_skips_the_frames_that_went_stale():
    from rustkernel.measure.play import Frame, Slider

    drawn, gate = [], threading.Event()

    def frame(values):
        drawn.append(values["a"])
        if values["a"] == 1:
            gate.wait()
        return Frame("out", np.ones((2, 2)), f"frame {values['a']}")

    player = Player({"a": Slider(0, bounds=(0, 99, 1))}, frame)
    player._controls["a"].value = 1
    wait_for(lambda: drawn[-1] == 1)
    for value in range(2, 100):
        player._controls["a"].value = value
    gate.set()
    wait_for(lambda: "frame 99" in player._caption.value)
    assert drawn == [0, 1, 99]


def test_no_view_keeps_an_array(device):
    a, out, scale = floats(64), poison(64), build("basics").scale
    views = [scale.bench(a, 2.0, out), scale.trace(a, 2.0, out), scale.specialize(a, 2.0, out)]
    views += [
        scale.tune(a, 2.0, out, space={"block": [32]}),
        rk.compare({"rust": lambda a=a, out=out: scale(a, 2.0, out)}),
    ]
    assert all(map(html, views))
    gone, a, out = [weakref.ref(a), weakref.ref(out)], None, None
    gc.collect()
    assert [one() for one in gone] == [None, None]


@pytest.mark.parametrize("shape", [(100_000_001,), (10_000, 10_000)])
@pytest.mark.parametrize("dtype", ["f4", ml_dtypes.bfloat16])
def test_a_huge_result_is_drawn_without_a_copy(device, shape, dtype):
    array = np.zeros(shape, dtype)
    plots.draw("warm", array.ravel()[:9])
    array = (
        pytest.importorskip("cupy").asarray(array.view(f"u{array.itemsize}")).view(dtype) if device == "gpu" else array
    )
    tracemalloc.start()
    png = plots.draw("out", array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert re.match(b".PNG", png)
    assert peak < 100e6
