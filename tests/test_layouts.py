import collections
import contextlib
import re

import numpy as np
import pytest

import rustkernel as rk
from support import floats, poison

pytestmark = pytest.mark.usefixtures("device")

PARTICLE = np.dtype([("kind", "u1"), ("mass", "f8"), ("position", "f4", 3)], align=True)
SETTINGS = np.dtype([("on", "?"), ("shift", [("re", "f8"), ("im", "f8")]), ("steps", "i8", 2)])


def test_aliases(kernels):
    kernels("layouts").aliases(floats(9), 3, out := poison(9))
    assert np.array_equal(out, 3 * floats(9))


@pytest.mark.parametrize("offset", [5, np.array([5])])
def test_pointers_and_references(kernels, offset):
    run = kernels("layouts").pointers[1, 4](np.arange(4), offset, out := np.zeros(4, np.int64))
    assert (out.tolist(), list(run.outputs)) == ([5, 6, 7, 8], ["out"])


def test_a_slice_of_structs(kernels):
    particles = np.array([(i % 3, i / 2, (1, 2, 3)) for i in range(50)], PARTICLE)
    expected = particles.copy()
    expected["position"][np.arange(50), expected["kind"]] += expected["mass"]
    kernels("layouts").advance.check(particles, expect=expected)
    kernels("layouts").advance(particles)
    assert np.array_equal(particles, expected)


def test_a_dtype_that_lacks_rusts_padding_is_refused_with_the_right_one(kernels):
    with pytest.raises(rk.ArgumentError) as caught:
        kernels("layouts").advance(np.zeros(2, [(name, PARTICLE[name]) for name in PARTICLE.names]))
    assert eval(re.search(r"dtype=(.*)\.$", str(caught.value))[1]) == PARTICLE


@pytest.mark.parametrize(
    "settings",
    [
        {"steps": [3, 4], "on": True, "shift": {"im": 2, "re": 1}},
        (True, (1, 2), np.array([3, 4])),
        np.array([(True, (1, 2), (3, 4))], SETTINGS)[0],
        collections.namedtuple("Settings", "steps shift on")((3, 4), (1, 2), True),
    ],
    ids=["dict", "tuple", "record", "named tuple"],
)
@pytest.mark.parametrize("dtype", ["f4", "c8", [("re", "f4"), ("im", "f4")]], ids=str)
def test_a_struct_by_value(kernels, settings, dtype):
    pairs = np.zeros((3, 2), np.float32)
    kernels("layouts").shift(settings, pairs.view(dtype))
    assert pairs.tolist() == [[3, 8]] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"on": True, "shift": (1, 2)}, "exactly the fields on, shift, steps"),
        ((True, (1, 2), (3, 70000)), "its `.steps` is [u16; 2] and its `[1]` is u16 and it got 70000"),
        (3, "it got 3"),
    ],
)
def test_an_unfit_struct_is_refused(kernels, settings, message):
    with pytest.raises(rk.ArgumentError, match=re.escape(message)):
        kernels("layouts").shift(settings, np.zeros(3, "c8"))


def test_a_struct_needs_repr_c(kernels):
    with pytest.raises(rk.ArgumentError, match=re.escape("may reorder the fields of `Loose`; put #[repr(C)] on it")):
        kernels("layouts").loose[1, 1]((1, 2), np.zeros(1, np.uint32))


def test_a_packed_struct_is_read_rightly_or_refused(compiler):
    source = """#[repr(C, packed)] pub struct Pair { a: u8, b: u32 }
        #[cuda_device::kernel] pub fn k(pairs: &[Pair], out: &mut [u32]) { out[0] = pairs[1].b + pairs[1].a as u32 }"""
    kernel, pairs = rk.compile(source, compiler).k[1, 1], np.array([(1, 10), (2, 20)], [("a", "u1"), ("b", "u4")])
    with pytest.raises(rk.ArgumentError, match="misreads") if compiler == "oxide" else contextlib.nullcontext():
        kernel.check(pairs, np.zeros(1, np.uint32), expect=22)
