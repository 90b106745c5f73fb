"""A check fails for elements that the kernel never wrote, even if they hold the right values from an earlier run."""

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from rustkernel.measure import accuracy
from support import build, floats, poison


def test_a_stale_output_does_not_pass(kernels, device):
    x, copy = floats(100), kernels("tunable").copy[1, 64]
    with pytest.raises(rk.Mismatch, match=r"never wrote 36 of 100 elements of `out`, the first being out\[64\]"):
        copy.check(x, x.copy(), expect=x)
    copy.check(x, x.copy(), expect=x, partial=True)
    with pytest.raises(rk.Mismatch, match="36 of 100 elements of `out` differ"):
        copy.check(x, poison(100), expect=x, partial=True)


def test_writing_what_was_there_counts_as_writing(kernels, device):
    x = floats(100)
    assert "match exactly" in repr(kernels("tunable").copy.check(x, x.copy(), expect=x))


def test_an_in_place_kernel_sees_its_inputs_and_may_leave_a_value_as_it_was(kernels, device):
    x, sums, add_to = floats(100), floats(100, seed=1), kernels("tunable").add_to
    x[50:] = 0
    assert repr(add_to.check(100, x, sums, expect=x + sums)).endswith("`sums` match exactly.")
    with pytest.raises(rk.Mismatch, match="never wrote 50 of 100"):
        add_to.check(50, x, sums, expect=x + sums)


def test_a_struct_needs_each_field_written_but_not_its_padding(device):
    out = np.array([(1, 2)] * 5, np.dtype([("first", "u1"), ("second", "f4")], align=True))
    build("tunable").pairs.check(True, out, expect=out)
    with pytest.raises(rk.Mismatch, match="never wrote 5 of 5"):
        build("tunable").pairs.check(False, out, expect=out)


def test_the_largest_double_sets_no_infinite_tolerance():
    assert accuracy.measure(np.zeros(4), np.full(4, np.finfo(float).max)).wrong == 4


def test_an_atomic_slice_is_exempt(kernels, device):
    kernels("tunable").tally[1, 3].check(np.array([0, 2, 2], "u4"), np.zeros(4, "u4"), expect=[1, 0, 2, 0])
    kernels("atomics").tickets[1, 3].check(np.zeros(2, "u4"), np.zeros(3, "u4"), expect={"counter": [3, 0]})


def test_a_tile_kernel_that_leaves_some_of_its_output(device):
    x, copy = floats(32), build("tile_features", "cutile").copy_raw
    copy[4].check(x.copy(), x, 32, expect={"to": x})
    with pytest.raises(rk.Mismatch, match="never wrote 8 of 32"):
        copy[3].check(x.copy(), x, 32, expect={"to": x})


def test_the_map_shows_where(device):
    x = floats(40, 50)
    expect = x.copy()
    expect[3, 7] += 1
    with pytest.raises(rk.Mismatch) as caught:
        build("tunable").copy[7, 256].check(x, x.copy(), expect=expect)
    cells = caught.value._verdict.maps["out"].cells
    assert np.argwhere(cells == accuracy.WRONG).tolist() == [[3, 7]]
    assert np.array_equal((cells == accuracy.UNWRITTEN).ravel(), np.arange(2000) >= 1792)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ml_dtypes.bfloat16])
def test_errors_in_ulps(dtype):
    wanted = np.array([0, 1.5, 3, 1000], dtype)
    got = (wanted.view(f"u{wanted.itemsize}") + np.array([2, 0, 5, 1], f"u{wanted.itemsize}")).view(dtype)
    measured, error = accuracy.measure(got, wanted), abs(got.astype(float) - wanted.astype(float))
    assert (measured.ulps, measured.absolute, measured.relative) == (5, error[3], error[2] / 3)


def test_a_large_array_is_measured_in_chunks(device):
    library = pytest.importorskip("cupy") if device == "gpu" else np
    wanted = library.ones(9_000_000, "f4")
    got = wanted.copy()
    got[5], got[8_999_990], got[70_000] = 2, 4, np.float32(1.00001)
    measured = accuracy.measure(got, wanted)
    assert (measured.wrong, measured.worst_index, measured.absolute) == (2, 8_999_990, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: k.check(x=1, expect=1), r"copy.check has no keyword `x`. It takes expect, rtol"),
        (lambda k: k.check(1, 2), "needs `expect=…`"),
        (lambda k: k.trace(B=4), "has no keyword `B`. Pass the kernel's arguments by position"),
        (lambda k: k.bench(floats(1), floats(1), flops="2n"), "`flops` is how many"),
    ],
)
def test_a_misused_keyword_is_explained(call, message):
    with pytest.raises(rk.ArgumentError, match=message):
        call(build("tunable").copy)
