"""Devices declare what they can do, and callers can ask without a GPU."""

import dataclasses

import pytest

from rustkernel import devices
from support import output_of


@pytest.mark.parametrize("name", ["sim", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu", "isolated"))])
def test_a_device_has_the_capabilities_that_its_name_stands_for(name):
    declared = dataclasses.asdict(devices.capabilities(name))
    assert {flag: getattr(devices.choose(name), flag) for flag in declared} == declared


def test_asking_for_capabilities_does_not_import_cupy():
    code = """import sys
from rustkernel import devices
print([name for name in devices.NAMES if devices.capabilities(name).measures_speed], "cupy" in sys.modules)"""
    assert output_of(code) == "['gpu', 'isolated', 'remote'] False\n"
