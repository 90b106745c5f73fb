"""`rk.compare`: which results match, and what is measured on each device."""

import json
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from support import build, floats, poison


def by_name(comparison):
    return {row["name"]: row for row in comparison.rows}


@pytest.mark.twin
def test_with_no_gpu_the_simulators_counts_stand_in():
    a, out, scale = floats(1024), poison(1024), build("basics").scale.on("sim")
    comparison = rk.compare(
        {"numpy": lambda: a * 2, "rust": lambda: scale(a, 2.0, out), "<b>$": lambda: scale(a, 3.0, out)}
    )
    numpy, rust, other = comparison.rows
    assert (rust["device"], rust["sectors"], rust["abs_error"], rust["matches"]) == ("sim", 256, 0, True)
    assert (rust["latency"], rust["joules"], rust["peak_bytes"]) == (None, None, None)
    assert "simulator" in rust["absent"]
    assert (other["matches"], other["rel_error"]) == (False, pytest.approx(0.5))
    assert (numpy["device"], numpy["gpu_time"], numpy["peak_bytes"] // 1024) == ("cpu", None, 4)
    html = comparison._repr_mimebundle_()["text/html"]
    assert "&lt;b&gt;$ does not match" in html
    assert "<b>$" not in html


def test_half_a_result_does_not_inherit_the_rest():
    x, out, copy = floats(64), poison(64), build("tunable").copy.on("sim")
    rows = rk.compare({"whole": lambda: copy(x, out), "half": lambda: copy[1, 32](x, out)}).rows
    assert [row["matches"] for row in rows] == [True, False]
    assert "never wrote 32 elements" in rows[1]["absent"]


def test_errors_are_against_the_reference_and_rows_fit_pandas():
    pandas, a = pytest.importorskip("pandas"), floats(100)
    exact = np.sqrt(abs(a).astype(float))
    rows = rk.compare(
        {"f16": lambda: np.sqrt(abs(a)).astype("f2"), "f32": lambda: np.sqrt(abs(a))}, reference=exact
    ).rows
    frame = pandas.DataFrame(rows).set_index("name")
    assert frame.abs_error["f32"] == abs(np.sqrt(abs(a)) - exact).max()
    assert 0.4 < frame.ulp_error["f16"] < 0.51
    assert json.loads(json.dumps(rows)) == rows


def test_a_result_of_another_shape_is_a_mismatch():
    rows = by_name(rk.compare({"a": lambda: np.ones((2, 3)), "b": lambda: np.ones((3, 2))}))
    assert (rows["b"]["matches"], rows["b"]["abs_error"]) == (False, None)
    assert "has shape (3, 2)" in rows["b"]["absent"]


@pytest.mark.parametrize(
    ("callables", "message"), [({}, "a dict"), ({"a": 1}, "a dict"), ({"a": lambda: None}, "a returned a NoneType")]
)
def test_arguments_that_cannot_be_compared_are_refused(callables, message):
    with pytest.raises(rk.ArgumentError, match=message):
        rk.compare(callables)


@pytest.mark.gpu
def test_memory_time_and_energy_on_a_gpu(cupy):
    torch, n = pytest.importorskip("torch"), 1 << 22
    a, out, scale = cupy.asarray(floats(n)), cupy.empty(n, "f4"), build("basics").scale
    tensor = torch.from_dlpack(a)
    callables = {
        "rust": lambda: scale(a, 2.0, out),
        "cupy": lambda: a + a,
        "torch": lambda: (tensor * 4) / 2,
        "waits": lambda: cupy.asarray((a + a).get()),
        "numpy": lambda: floats(n) * 2,
    }
    comparison = rk.compare(callables)
    rows = by_name(comparison)
    assert [row["abs_error"] for row in rows.values()] == [0] * 5
    assert [rows[name]["peak_bytes"] for name in ("rust", "cupy", "torch")] == [0, 4 * n, 8 * n]
    assert [bool(row["gpu_time"]) for row in rows.values()] == [True, True, True, False, False]
    assert [bool(row["joules"]) for row in rows.values()] == [True, True, True, True, False]
    assert "waits for the GPU" in rows["waits"]["absent"]
    assert "at rest is" in comparison._repr_mimebundle_()["text/html"]


@pytest.fixture
def library(device, monkeypatch):
    if device != "gpu":
        return np
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr("rustkernel.devices.cuda.meter._ENERGY_SECONDS", 0.1)
    return cupy


@pytest.fixture(autouse=True)
def _few_rounds(monkeypatch):
    monkeypatch.setattr("rustkernel.measure.costs._MAX_ROUNDS", 5)


@pytest.mark.parametrize("order", [("whole", "half"), ("half", "whole")])
def test_half_of_a_shared_array_is_a_mismatch_even_if_the_rest_is_right(library, order):
    x, copy = library.asarray(floats(64)), build("tunable").copy
    out = x.copy()
    wholes = [lambda: copy(x, out), lambda: copy(x, out).outputs["out"], lambda: library.add(x, 0, out=out)]
    halves = [
        lambda: copy[1, 32](x, out),
        lambda: copy[1, 32](x, out).outputs,
        lambda: (copy(x[:32], out[:32]), out)[1],
    ]
    for whole, half in zip(wholes, halves[1:] + halves[:1], strict=True):
        callables = {"whole": whole, "half": half}
        rows = by_name(rk.compare({name: callables[name] for name in order}))
        assert (rows["whole"]["matches"], rows["half"]["matches"], rows["half"]["abs_error"]) == (True, False, None)
        assert "never wrote 32 elements" in rows["half"]["absent"]
        assert out.tolist() == x.tolist()


@pytest.mark.parametrize("dtype", ["f4", "u1", "?", "c8", ml_dtypes.bfloat16, [("a", "u1"), ("b", "f8")]])
def test_a_shared_array_of_any_type_is_probed_and_left_as_it_was(dtype):
    out = np.zeros((4, 6), dtype)

    def fill(rows):
        out[:rows] = 1
        return out.T

    rows = rk.compare(
        {"half": lambda: fill(2), "whole": lambda: fill(4), "again": lambda: fill(4)}, lambda: fill(4)
    ).rows
    assert [row["matches"] for row in rows] == [False, True, True]
    assert np.array_equal(out, np.ones((4, 6), dtype))


def test_views_of_one_input_match():
    x = floats(4, 5)
    assert [row["matches"] for row in rk.compare({"a": lambda: x.T, "b": lambda: x.swapaxes(0, 1)}).rows] == [True] * 2


def test_a_callable_that_works_in_place_on_a_shared_array_is_not_passed():
    x = floats(50)
    rows = rk.compare({"sort": lambda: (x.sort(), x)[1], "nothing": lambda: x, "again": lambda: (x.sort(), x)[1]}).rows
    assert [row["matches"] for row in rows[1:]] == [False, None]
    assert "needs a copy of its own" in rows[2]["absent"]


def test_a_wrong_kernel_that_comes_first_is_blamed_and_not_the_library(device):
    a, scale = floats(64), build("basics").scale
    comparison = rk.compare({"rust": lambda: scale(a, 3.0, poison(64)), "numpy": lambda: 2 * a})
    assert [(row["matches"], row["abs_error"]) for row in comparison.rows] == [
        (False, pytest.approx(abs(a).max())),
        (True, 0),
    ]
    assert "rust does not match numpy.\nnumpy is only assumed to be right." in repr(comparison)


def test_the_odd_one_out_is_blamed_and_its_speed_is_qualified():
    comparison = rk.compare({"odd": lambda: np.zeros(3), "b": lambda: np.ones(3), "c": lambda: np.ones(3)})
    assert [row["matches"] for row in comparison.rows] == [False, True, True]
    assert repr(comparison).count("But the result of odd does not match.") == 2


def test_outputs_are_paired_by_name():
    args = np.array([-1, 300], np.int32), np.zeros(2, np.uint8), np.zeros(2, bool)
    reference = {"sign": [True, False], "low": [255, 44]}
    assert rk.compare({"rust": lambda: build("basics").split.on("sim")(*args)}, reference).rows[0]["matches"]


def test_a_simulated_launch_from_another_thread_gets_no_time():
    scale = build("basics").scale.on("sim")
    with ThreadPoolExecutor(1) as pool:
        (row,) = rk.compare({"rust": lambda: pool.submit(scale, floats(8), 2.0, poison(8)).result()}).rows
    assert (row["device"], row["latency"], row["sectors"]) == ("sim", None, 2)


@pytest.mark.parametrize("finish", [lambda out: out, lambda out: out.copy()], ids=["itself", "a copy"])
def test_a_match_that_an_earlier_result_may_explain_has_a_caveat(library, finish):
    x, copy = library.asarray(floats(64)), build("tunable").copy
    out = x.copy()
    comparison = rk.compare({"half": lambda: finish(copy[1, 32](x, out).outputs["out"])}, reference=x)
    assert comparison.rows[0]["matches"]
    assert "half matches, but it never wrote 32 elements of `out`" in comparison._repr_mimebundle_()["text/plain"]
    assert out.tolist() == x.tolist()


def test_a_callable_that_prepares_its_own_output_has_no_caveat(library):
    x, out, copy = library.asarray(floats(64)), library.zeros(64, "f4"), build("tunable").copy
    callables = {
        "clears": lambda: (out.fill(0), copy[1, 32](x, out), out)[-1],
        "allocates": lambda: copy[1, 32](x, library.zeros(64, "f4")).outputs["out"],
    }
    comparison = rk.compare(callables)
    assert [row["matches"] for row in comparison.rows] == [True, True]
    assert "never wrote" not in repr(comparison)


def test_the_table_has_no_empty_column():
    comparison = rk.compare({"rust": lambda: build("basics").scale.on("sim")(floats(8), 2.0, poison(8))})
    assert (
        " ".join(repr(comparison).split("\n")[0].split())
        == "device abs. error rel. error ULPs estimated time sectors bank conflicts"
    )
