"""Slices and large arrays are copied, moved and filled with accesses as wide as their elements."""

import re

import numpy as np
import pytest

from support import build, poison

ELEMENTS = {"bytes": "u1", "halves": "u2", "words": "u4", "triples": "3u4", "doubles": "u8", "quads": "4f4"}


@pytest.mark.parametrize("name", ELEMENTS)
def test_every_length_and_overlap_gives_numpys_result(device, name):
    element, rng = np.dtype(ELEMENTS[name]), np.random.default_rng(0)
    for n, source, destination in [(0, 3, 5), (1, 0, 1), (7, 2, 2), (7, 2, 3), (7, 3, 2), (19, 0, 11), (19, 11, 0)]:
        x, out = (rng.integers(1, 200, (64, *element.shape)).astype(element.base) for _ in range(2))
        expected = out.copy()
        expected[:n] = x[:n]
        expected[destination : destination + n] = expected[source : source + n].copy()
        expected[64 - n :].view("u1")[:] = 0x41
        build("bulk_moves")[name][1, 1](n, source, destination, 0x41, x, out)
        assert np.array_equal(out, expected)


def test_local_and_shared_arrays_are_filled_and_copied_whole(device):
    x = 2 * np.random.default_rng(0).integers(0, 99, (1, 50), dtype="u4")
    kernel = build("bulk_moves").through_local_and_shared_arrays[1, 1]
    kernel.check(x, poison(1, 50, dtype="u4"), expect=np.bincount(x[0] % 50, minlength=50)[None])


def test_only_bytes_are_moved_one_byte_at_a_time():
    kernels = build("bulk_moves").bytes.ptx.split(".entry ")[1:]
    assert [text.partition("(")[0] for text in kernels if re.search(r"\b(ld|st)\.(?!param)\S*[bu]8\b", text)] == [
        "bytes"
    ]
