"""Compiles kernels without their bounds checks, to measure what the checks cost."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from unittest import mock

from rustkernel.compilers.rustc.llvm import client
from rustkernel.compilers.rustc.llvm.helper import Helper
from rustkernel.compilers.rustc.llvm.job import Job, Output

_CALL = re.compile(r"^ *call void @_ZN4core9panicking18panic_bounds_check.*\n", re.M)


@contextlib.contextmanager
def without_bounds_checks() -> Iterator[None]:
    """Leaves only `unreachable` where a check fails. The cache key does not cover this, so the source must differ."""
    generate = client.generate

    def generate_unchecked(helper: Helper, job: Job) -> Output:
        return generate(helper, dataclasses.replace(job, ir=_CALL.sub("", job.ir)))

    with mock.patch.object(client, "generate", generate_unchecked):
        yield
