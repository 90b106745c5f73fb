import itertools
import pickle

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.measure.tuning.sweep import make_sweep
from rustkernel.measure.tuning.trial import Trial
from rustkernel.views import figures
from support import ROOT, build, floats, poison, python


def statuses(sweep):
    return [row["status"] for row in sweep.results]


def test_the_best_constant_wins_and_its_kernel_is_ready(device):
    x, out = floats(32, 32), poison(32, 32)
    sweep = build("tunable").transpose[1, (32, 32)].tune(x, out, space={"PAD": [0, 1, 2]}, expect=x.T)
    assert statuses(sweep) == ["ok"] * 3
    assert np.isnan(out).all()
    if device == "sim":
        assert (sweep.best, [row["bank_conflicts"] for row in sweep.results]) == ({"PAD": 1}, [992, 0, 32])
    else:
        assert sweep.best["PAD"] == min(sweep.results, key=lambda row: row["seconds"])["PAD"]
    assert pickle.loads(pickle.dumps(sweep.kernel))(x, out).device == device
    assert np.array_equal(out, x.T)
    assert "<img" in sweep._repr_mimebundle_()["text/html"]


def test_no_bad_configuration_wins_or_stops_the_sweep(device):
    x = floats(1000)
    space = {"SHIFT": [1 << 44, "nonsense", 0], "SHARE": [2, 1], "block": [64, 2048]}
    sweep = build("tunable").copy.tune(x, x.copy(), space=space, expect=x)
    assert statuses(sweep) == [*["fault", "refused"] * 2, *["does not build"] * 4, "wrong", "refused", "ok", "refused"]
    assert sweep.best == {"SHIFT": 0, "SHARE": 1, "block": 64}
    assert "never wrote 500" in sweep.results[8]["reason"]


def test_with_only_a_block_the_grid_covers_any_output(device):
    x = floats(1000)
    sweep = build("tunable").copy[1, 32].tune(x, poison(1000), space={"block": [32, 100, 256]}, expect=x)
    assert statuses(sweep) == ["ok"] * 3
    sweep.kernel.check(floats(5000), poison(5000), expect=floats(5000))


def test_an_in_place_kernel_and_no_expectation(device):
    x = np.arange(100, dtype=np.uint32)
    assert statuses(build("basics").increment.tune(x, space={"grid": [1, 4], "block": [32]})) == ["wrong", "ok"]
    assert x.tolist() == list(range(100))


def test_a_value_may_follow_from_the_others(device):
    a, c = floats(32, 32), poison(32, 32)
    space = {"TILE": [8, 16], "block": lambda TILE: (TILE, TILE)}
    sweep = build("matmul").matmul.tune(a, a, 32, 32, c, space=space, expect=a @ a)
    assert [(row["block"], row["status"]) for row in sweep.results] == [((8, 8), "ok"), ((16, 16), "ok")]


def test_a_function_may_need_one_that_comes_after_it():
    x, space = floats(64), {"grid": lambda block: 64 // block, "block": lambda SHARE: 32 * SHARE, "SHARE": [1]}
    (row,) = build("tunable").copy.on("sim").tune(x, poison(64), space=space, expect=x).results
    assert (row["grid"], row["block"], row["status"], row["device"], row["worker"]) == (2, 32, "ok", "sim", None)


@pytest.mark.parametrize(
    ("expect", "message"), [(floats(63), r"shape \(64,\), but \(63,\) is expected"), ({"y": 0}, "writes `out`")]
)
def test_an_expectation_that_does_not_fit_is_one_error(device, expect, message):
    with pytest.raises(rk.ArgumentError, match=message):
        build("tunable").copy.tune(floats(64), poison(64), space={"block": [2048, 32, 64]}, expect=expect)


def test_generics_and_hints_of_a_tile_kernel(device):
    x, space = floats(1000), {"B": [100, 128], "occupancy": [1, 99]}
    sweep = build("tiles/add", "cutile").add.tune(poison(1000), x, x, space=space, expect=2 * x)
    assert (sweep.best, statuses(sweep).count("ok")) == ({"B": 128, "occupancy": 1}, 1)
    sweep.kernel.check(poison(1000), x, x, expect=2 * x)


def test_an_endless_configuration_times_out():
    space, args = {"grid": [1]}, (np.zeros(1, np.uint32), np.zeros(32, np.uint32))
    sweep = build("flow").forever[1, 32].on("sim", timeout=0.1).tune(*args, space=space, expect=1)
    assert (statuses(sweep), sweep.best, sweep.kernel) == (["fault"], None, None)
    assert "None is right" in sweep._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "a dict of lists"),
        ({"PAT": [1]}, "no `PAT`.*PAD"),
        ({"PAD": 1}, "a list of values"),
        ({"PAD": range(10**5)}, "Cut it"),
        ({"PAD": itertools.count()}, "Cut it"),
        ({"PAD": lambda TILE: 1}, "takes `TILE`, which `space` does not list"),
        ({"PAD": lambda PAD: 1}, "circle: PAD needs PAD. Give PAD a list"),
        (
            {"PAD": lambda SHARE: 1, "SHARE": lambda SHIFT: 1, "SHIFT": lambda PAD: 1},
            "circle: PAD needs SHARE, which needs SHIFT, which needs PAD",
        ),
    ],
)
def test_an_invalid_space_is_refused(space, message):
    with pytest.raises(rk.ArgumentError, match=message):
        build("tunable").copy.tune(floats(4), floats(4), space=space, expect=0)


def test_an_interrupt_keeps_what_is_done_and_stops_the_builds():
    child = python(
        f"""
import os, signal, numpy as np, rustkernel as rk
from rustkernel.compilers.rustc import standby
from rustkernel.compilers.rustc.llvm import helper
from rustkernel.measure.tuning.runner import LocalRunner
signal.signal(signal.SIGINT, signal.default_int_handler)
source = "#![allow(long_running_const_eval)]" + open({str(ROOT / "tests/kernels/tunable.rs")!r}).read()
x, run_trials = np.ones(64, "f4"), LocalRunner.run_trials
def interrupt_after_one(*args):
    yield next(run_trials(*args))
    signal.raise_signal(signal.SIGINT)
LocalRunner.run_trials = interrupt_after_one
sweep = rk.compile(source).copy.on("sim").tune(x, x.copy(), space={{"SHARE": [1, *["loop {{}}"] * 8]}}, expect=x)
print(sweep.best, len(sweep.results), "Interrupted" in repr(sweep))
# These stop only the processes that wait for the next build, and none that is still building.
standby.stop()
helper.stop_idle()
print(open(f"/proc/self/task/{{os.getpid()}}/children").read() or "no children")
""",
        TQDM_DISABLE=1,
    )
    assert child.communicate(timeout=600)[0] == "{'SHARE': 1} 1 True\nno children\n"


def test_configurations_with_equal_counts_tie():
    x, copy = floats(1024), build("tunable").copy.on("sim")
    sweep = copy.tune(x, poison(1024), space={"block": [32, 64, 128, 256, 20, 32]}, expect=x)
    assert "4 configurations tie at ≈ " in repr(sweep)
    assert "µs, 256 sectors" in repr(sweep)
    assert "block=32; block=64; block=128; block=256." in repr(sweep)
    assert (sweep.best, "The best" in repr(sweep)) == ({"block": 32}, False)
    assert "The best is block=32" in repr(copy.tune(x, poison(1024), space={"block": [20, 32]}, expect=x))


def test_times_within_the_noise_tie():
    def trial(block, *samples):
        return Trial("ok", timing=rk.Timing(samples, "gpu", None, None), settings={"block": block})

    trials = dict(enumerate([trial(32, 1.01e-3), trial(64, 1e-3), trial(96, 2e-3), trial(128, 8e-4, 11e-4, 14e-4)]))
    text = repr(make_sweep(trials, lambda position: None, "", 4))
    assert "3 configurations tie at 1 ms: block=64; block=32; block=128.\nTheir times differ by less than" in text


def test_a_derived_setting_is_no_axis_of_the_heat_map(monkeypatch):
    x, labels = floats(64), []
    monkeypatch.setattr(figures, "label", lambda axes, title, across, down: labels.append((across, down)))
    for listed in ({"block": [32, 64]}, {"block": [32, 64], "SHARE": [1, 2]}):
        space = {"grid": lambda block, n=64: n // block, **listed}
        build("tunable").copy.on("sim").tune(x, poison(64), space=space, expect=x)._repr_mimebundle_()
    assert labels == [("block", ""), ("block", "SHARE")]


def test_with_no_expectation_the_sweep_says_what_right_means():
    sweep = build("basics").increment.on("sim").tune(np.zeros(4, "u4"), space={"block": [32]})
    assert "agrees with the kernel as it stands" in repr(sweep)
