import re

import numpy as np
import pytest

import rustkernel as rk
from support import build, floats, poison


@pytest.fixture
def scale():
    return build("basics").scale


def test_check_leaves_the_callers_arrays_alone(device):
    x = np.arange(5, dtype=np.uint32)
    run = build("basics").increment.check(x, expect=[1, 2, 3, 4, 5])
    assert x.tolist() == [0, 1, 2, 3, 4]
    assert "All 5 elements of `x` match exactly." in repr(run)


def test_a_mismatch_says_how_many_differ_and_where_the_worst_is(scale, device):
    a = np.ones((4, 5), np.float32)
    expect = 2 * a
    expect[1, 2], expect[3, 1] = 2.5, 7
    with pytest.raises(rk.Mismatch, match=r"2 of 20 elements of `out` differ.*out\[3, 1\], which is 2.0 where 7.0 is"):
        scale.check(a, 2.0, poison(4, 5), expect=expect)


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_the_default_tolerance_follows_the_size_of_the_data(scale, size):
    a = floats(100) * np.float32(size)
    scale.check(a, 1.000001, poison(100), expect=a)
    with pytest.raises(rk.Mismatch):
        scale.check(a, 1.001, poison(100), expect=a)
    scale.check(a, 1.001, poison(100), expect=a, rtol=0.002)


def test_nan_and_infinity_match_only_themselves(scale):
    a = np.array([np.nan, np.inf, -np.inf, 1], np.float32)
    scale.check(a, 1.0, poison(4), expect=a)
    for other in (a[[3, 1, 2, 3]], a[[0, 2, 2, 3]], a[[0, 1, 2, 1]], a[[0, 1, 2, 0]]):
        with pytest.raises(rk.Mismatch, match="1 of 4"):
            scale.check(a, 1.0, poison(4), expect=other, atol=1e30)


def test_large_integers_are_compared_exactly():
    x = np.full(256, 2**54, np.int64)
    sums = build("flow").block_sums[1, 256]
    sums.check(x, np.zeros(1, np.int64), expect=2**62)
    with pytest.raises(rk.Mismatch):
        sums.check(x, np.zeros(1, np.int64), expect=2**62 + 1)


def test_several_outputs_are_checked_by_name():
    split, given = build("basics").split, (np.array([-1, 300], np.int32), np.zeros(2, np.uint8), np.zeros(2, bool))
    split.check(*given, expect={"low": [255, 44], "sign": [True, False]})
    with pytest.raises(rk.Mismatch, match="`sign`"):
        split.check(*given, expect={"low": [255, 44], "sign": [True, True]})
    for expect in ([255, 44], {}, {"x": 1}):
        with pytest.raises(rk.ArgumentError, match=re.escape("by name: dict(low=…, sign=…)")):
            split.check(*given, expect=expect)


@pytest.mark.parametrize(
    ("expect", "message"), [(floats(3, 2), "has shape"), (floats(5), "has shape"), (None, "numbers")]
)
def test_an_unfit_expectation_is_refused(scale, expect, message):
    with pytest.raises(rk.ArgumentError, match=message):
        scale.check(floats(2, 3), 1.0, poison(2, 3), expect=expect)


def test_bench_leaves_the_callers_arrays_alone_and_names_its_device(device):
    x = np.zeros(1000, np.uint32)
    timing = build("basics").increment.bench(x)
    assert not x.any()
    assert timing.device == device
    assert min(timing.samples) <= timing.median <= max(timing.samples)
    assert ("GB/s" in repr(timing)) == (device == "gpu")


def test_bench_raises_a_panic(scale, device):
    with pytest.raises(rk.KernelPanic):
        scale.bench(floats(3), 1.0, poison(4))
