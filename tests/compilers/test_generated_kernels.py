import functools

import pytest

from safe_kernels import generator
from safe_kernels.comparison import Batch
from support import ARCH


@functools.cache
def batch(first_seed, count):
    return Batch(range(first_seed, first_seed + count), ARCH)


def assert_agreement(kernels, device):
    kernels.counts.clear()
    assert not "\n\n".join(kernels.failures(device))
    assert kernels.counts["in bounds"] > kernels.counts["with a panic"] > len(kernels.kernels)


def test_a_seed_always_gives_the_same_kernel():
    assert generator.generate(7) == generator.generate(7)
    assert len({generator.generate(seed).source.split("{", 1)[1] for seed in range(50)}) == 50


def test_generated_kernels_agree_with_the_host(device):
    assert_agreement(batch(0, 30), device)


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(1000, 3000, 50))
def test_many_generated_kernels_agree_with_the_host(first_seed):
    assert_agreement(Batch(range(first_seed, first_seed + 50), ARCH), "sim")
