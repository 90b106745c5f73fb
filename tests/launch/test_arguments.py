import array
import re

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from support import build, floats, poison


def read_only(values):
    values.flags.writeable = False
    return values


@pytest.fixture
def scale():
    return build("basics").scale


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (np.ones(8), 'scale: `a` is &[f32], but the array is float64. Pass a.astype("float32").'),
        (np.ones(8, np.int32), "the array is int32"),
        (np.ones(8, ">f4"), "float32 in the other byte order"),
        (np.ones(8, object), "the array is object"),
        (floats(2, 4).T, "not contiguous"),
        (floats(16)[::2], "Pass np.ascontiguousarray(a)."),
        (floats(8)[::-1], "not contiguous"),
        (np.broadcast_to(np.float32(1), 8), "not contiguous"),
        (np.zeros(33, np.uint8)[1:].view(np.float32), "does not start at a multiple of 4 bytes"),
        (np.ma.masked_less(floats(8), 0), "masked"),
        ([1.0] * 8, "a value of type list"),
        (None, "it got None"),
        (2.0, "a value of type float"),
    ],
)
def test_an_unsuitable_array_is_refused_and_nothing_changes(scale, a, message):
    out = poison(8)
    with pytest.raises(rk.ArgumentError, match=re.escape(message)):
        scale(a, 2.0, out)
    assert np.isnan(out).all()


@pytest.mark.parametrize(
    ("values", "dtype", "element", "advice"),
    [
        ([1, 7], "i8", "u32", 'Pass x.astype("uint32").'),
        ([1, np.nan], "f8", "f32", 'Pass x.astype("float32").'),
        ([0.1], "f8", "f32", 'Pass x.astype("float32"), which rounds its values.'),
        ([0.5], ml_dtypes.bfloat16, "f32", 'Pass x.astype("float32").'),
        ([0.5], ml_dtypes.bfloat16, "i16", 'pass x.view("int16").'),
        ([-1], "i4", "u32", None),
        ([1 << 32], "i8", "u32", None),
        ([(1 << 24) + 1], "i4", "f32", None),
        ([0.5], "f4", "u32", None),
        ([np.nan], "f4", "u32", None),
        ([1e300], "f8", "f32", None),
        ([1 + 2j], "c16", "f32", None),
        ([2], "u1", "bool", None),
        ([5], "m8[s]", "u32", None),
    ],
)
def test_a_conversion_is_advised_only_if_it_keeps_the_values(values, dtype, element, advice):
    kernel = rk.compile(f"#[cuda_device::kernel] pub fn k(x: &[{element}]) {{ _ = x }}").k[1, 1]
    with pytest.raises(rk.ArgumentError) as caught:
        kernel(np.array(values, dtype))
    assert str(caught.value).endswith(advice) if advice else "astype" not in str(caught.value)


@pytest.mark.parametrize(
    "out", [np.zeros(8), np.zeros(33, "u1")[1:].view("f4"), read_only(poison(8)), poison(16)[::2]], ids=range(4)
)
def test_advice_to_copy_an_output_says_where_the_result_goes(scale, out):
    with pytest.raises(rk.ArgumentError, match=r"read the result from that|copy (that|the result) back"):
        scale(floats(8), 2.0, out)


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (2.0, "Pass int(n)."),
        (2.5, "Pass a whole number"),
        (np.inf, "Pass a whole number"),
        (np.timedelta64(1, "s"), "Pass an int"),
    ],
)
def test_the_advice_for_a_number_never_truncates_it(value, advice):
    kernel = rk.compile("#[cuda_device::kernel] pub fn k(n: u32, f: f32) { _ = (n, f) }").k[1, 1]
    with pytest.raises(rk.ArgumentError, match=re.escape(advice)):
        kernel(value, 1.0)
    with pytest.raises(rk.ArgumentError, match="Pass a float"):
        kernel(1, np.timedelta64(1, "s"))


def test_an_output_must_be_writable_and_an_input_need_not(scale, device):
    with pytest.raises(rk.ArgumentError, match=r"`out` is DisjointSlice<f32>, but the array is read-only"):
        scale(floats(8), 2.0, read_only(poison(8)))
    scale(read_only(floats(8)), 2.0, out := poison(8))
    assert np.array_equal(out, floats(8) * 2)


def test_contiguous_views_are_used_in_place(scale, device):
    whole = floats(30)
    expected = np.concatenate([whole[:13], whole[3:13] * 2, whole[23:]])
    scale(whole[3:13], 2.0, whole[13:23].reshape(2, 5))
    assert np.array_equal(whole, expected)


def test_other_libraries_arrays_are_written_in_place(scale, device):
    class Exporter:
        def __init__(self, values):
            self.__dict__["values"] = values

        def __dlpack__(self, **options):
            return self.values.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.values.__dlpack_device__()

    out = array.array("f", [0] * 8)
    scale(Exporter(floats(8)), 2.0, out)
    assert list(out) == list(floats(8) * 2)


@pytest.mark.parametrize(
    ("first", "second"), [(slice(8), slice(8)), (slice(8), slice(7, 15)), (slice(7, 15), slice(8))]
)
def test_an_output_may_overlap_nothing(scale, first, second):
    whole = floats(16)
    with pytest.raises(rk.ArgumentError, match=r"`out` .* shares memory with `a`. Pass a.copy\(\)"):
        scale(whole[first], 2.0, whole[second])
    assert np.array_equal(whole, floats(16))


def test_inputs_may_overlap(device):
    a, out = floats(9), poison(8)
    build("basics").add(a[:8], a[1:], out)
    assert np.array_equal(out, a[:8] + a[1:])


@pytest.mark.parametrize("k", [2, 2.0, np.float64(2), np.float16(2), np.int8(2), np.array(2.0)])
def test_any_real_number_serves_as_a_float(scale, k):
    scale(floats(8), k, out := poison(8))
    assert np.array_equal(out, floats(8) * 2)


@pytest.mark.parametrize("k", [np.inf, -np.inf, np.nan, float(np.finfo("f4").max), 1e-45])
def test_the_ends_of_a_floats_range_are_accepted(scale, k):
    scale(np.ones(1, np.float32), k, out := np.zeros(1, np.float32))
    np.testing.assert_equal(out[0], np.float32(k))


@pytest.mark.parametrize("k", [1e39, -(10**400), "2", 2j, None, True, floats(1)])
def test_an_invalid_float_is_refused(scale, k):
    with pytest.raises(rk.ArgumentError, match="`k` is f32, but it got"):
        scale(floats(8), k, poison(8))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("a", 256, "`a` is u8, but it got 256. Pass a number from 0 to 255."),
        ("b", -129, "from -128 to 127"),
        ("e", -1, "`e` is u32, but it got -1"),
        ("e", np.int64(2**32), "from 0 to 4294967295"),
        ("g", 2**64, "`g` is u64"),
        ("g", 10**5000, "a huge integer"),
        ("f", 2.0, "Pass int(f)."),
        ("f", True, "it got True"),
        ("flag", 1, "Pass True or False."),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_invalid_integer_is_refused(name, value, message):
    arguments = dict.fromkeys("abcdefgh", 1) | {"flag": True, "x": 1.0, "out": np.zeros(10, np.uint64), name: value}
    with pytest.raises(rk.ArgumentError, match=re.escape(message)):
        build("basics").scalars[1, 1](**arguments)


def test_arguments_go_by_position_or_by_name(scale):
    scale(floats(8), out=(out := poison(8)), k=2.0)
    assert np.array_equal(out, floats(8) * 2)


@pytest.mark.parametrize(
    ("count", "keywords", "problem"),
    [
        (2, {}, "got no argument for `out`"),
        (4, {}, "takes 3 arguments, but got 4"),
        (3, {"k": 1.0}, "got `k` both by position and by name"),
        (3, {"block": 32}, "has no parameter `block`"),
    ],
)
def test_a_wrong_count_or_name_shows_the_signature(scale, count, keywords, problem):
    with pytest.raises(rk.ArgumentError, match=problem) as caught:
        scale(*[floats(8), 2.0, poison(8), 1][:count], **keywords)
    assert "fn scale(a: &[f32], k: f32, out: DisjointSlice<f32>)" in str(caught.value)


def test_no_rust_name_collides_with_ours(device):
    module = rk.compile("""use cuda_device::kernel;
        #[kernel] pub fn save(stream: u32, device: u32, r#in: u32, expect: &mut [u32]) {
            expect[0] = 100 * stream + 10 * device + r#in;
        }""")
    out = np.zeros(1, np.uint32)
    module["save"][1, 1](stream=1, device=2, expect=out, **{"in": 3})
    assert out[0] == 123
    with pytest.raises(rk.ArgumentError, match=r"no kernel `other`. It has save"):
        module["other"]
    assert not hasattr(module, "other")


def test_rows_must_be_as_wide_as_the_type_says():
    with pytest.raises(rk.ArgumentError, match=r"rows are 21 wide. Pass an array with rows of 20"):
        build("basics").table(np.zeros((20, 21), np.uint32))
    with pytest.raises(rk.ArgumentError, match=r"no rows to take the width from"):
        build("basics").transpose(floats(4), 2, poison(4))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (4, "takes a grid and a block"),
        ((1, 8, 0, 0), "go in `.on(…)`"),
        ((8 / 4, 4), "Use // to divide."),
        ((-1, 8), "the grid is a count"),
        ((1, True), "the block is a count"),
        (((1, 1, 1, 1), 8), "up to three"),
        ((0, 8), "runs no threads"),
        ((1, 0), "1 to 1024 threads"),
        ((1, 1025), "at most (1024, 1024, 64)"),
        ((1, (64, 32)), "(64, 32, 1) has 2048"),
        ((2**31, 1), "at most (2147483647, 65535, 65535)"),
        ((1, (4, 2)), "it uses index_1d, which holds only in a 1-D launch"),
        (((1, 2), 4), "is 2-D"),
    ],
)
def test_an_invalid_grid_or_block_is_refused(scale, shape, message):
    with pytest.raises(rk.ArgumentError, match=re.escape(message)):
        scale[shape](floats(8), 2.0, poison(8))


def test_a_kernel_with_no_safe_default_launch_asks_for_one():
    basics = build("basics")
    with pytest.raises(rk.ArgumentError, match=r"uses shared memory.*reverse_blocks\[grid, block\]"):
        basics.reverse_blocks(floats(8), poison(8))
    with pytest.raises(rk.ArgumentError, match="no DisjointSlice"):
        basics.count_calls(np.zeros(1, np.uint32))


def test_an_empty_grid_serves_empty_arrays(scale, device):
    assert scale[0, 256](floats(0), 2.0, poison(0)).device == device


def test_launch_options_combine_and_leave_the_original_kernel_unchanged(scale):
    out = poison(8)
    assert scale.on("sim")[np.int64(1), [4]](floats(8), 2.0, out).device == "sim"
    assert np.isnan(out).tolist() == [False] * 4 + [True] * 4
    scale(floats(8), 2.0, out)
    assert not np.isnan(out).any()


def test_an_unknown_device_is_refused(scale, monkeypatch):
    with pytest.raises(rk.ArgumentError, match=r"no device 'cuda'. Use one of auto, sim, gpu"):
        scale.on("cuda")
    with pytest.raises(rk.ArgumentError, match="must be a CuPy or PyTorch stream"):
        scale.on(stream=0)
    monkeypatch.setenv("RUSTKERNEL_DEVICE", "cpu")
    with pytest.raises(rk.ArgumentError, match="RUSTKERNEL_DEVICE is 'cpu'"):
        scale(floats(8), 2.0, poison(8))
