import copy
import functools

import pytest

import rustkernel as rk
from rustkernel.compilers.rustc.llvm import backend, helper, passes
from rustkernel.compilers.rustc.llvm.edits.preconditions import Precondition
from rustkernel.compilers.rustc.llvm.ir import Builder, Value
from safe_kernels import generator
from safe_kernels.comparison import Batch
from support import ARCH


@functools.cache
def batch(first_seed, count):
    return Batch(range(first_seed, first_seed + count), ARCH)


def assert_agreement(kernels, device):
    kernels.counts.clear()
    assert not "\n\n".join(kernels.failures(device))
    assert min(kernels.counts["in bounds"], kernels.counts["with a panic"]) > len(kernels.kernels)


def test_a_seed_always_gives_the_same_kernel():
    assert generator.generate(7) == generator.generate(7)
    assert len({generator.generate(seed).source.split("{", 1)[1] for seed in range(50)}) == 50


def test_generated_kernels_agree_with_the_host(device):
    assert_agreement(batch(0, 30), device)


def checks(module):
    """Yields each branch of which one side panics, with the block that follows if the check holds."""
    for branch in module.instructions("br"):
        onward = [block for block in branch.successors if block.terminator.opcode != "unreachable"]
        if len(branch.successors) == 2 and len(onward) == 1:
            yield branch, onward[0]


def allow_one_past_the_end(module):
    for branch, _ in checks(module):
        if (test := branch.operands[0]).opcode == "icmp" and test.predicate == "ult":
            branch.set_operand(0, Builder.before(branch).icmp("ule", *test.operands))


def sink_stores_past_checks(module):
    for branch, onward in checks(module):
        accesses = [one for one in branch.block.instructions if one.opcode in ("load", "store", "atomicrmw")]
        if accesses and accesses[-1].opcode == "store" and onward.predecessors == [branch.block] and not onward.phis:
            Builder.before(onward.instructions[0]).insert(accesses[-1].clone())
            accesses[-1].erase()


def widen_without_the_sign(module):
    for cast in module.instructions("sext"):
        cast.replace_with(Builder.before(cast).cast("zext", cast.operands[0], cast.type))


@pytest.fixture
def rebuild(request, monkeypatch):
    """Gives a function that compiles the quick batch again, with any patches to the passes, and yields its failures."""
    kernels = copy.copy(batch(0, 30))
    request.getfixturevalue("empty_cache")
    # The helper process would not see the patches.
    monkeypatch.setattr(helper.Helper, "run", lambda self, job, dump: backend.generate(self.library, job, dump))

    def failures():
        kernels.module = rk.compile(kernels.source, "rustc", ARCH)
        return kernels.failures("sim")

    return failures


def test_hoisting_checks_without_their_precondition_is_caught(rebuild, monkeypatch):
    monkeypatch.setattr(Precondition, "test", lambda self: Value.integer(self.loop.header.context.integer(1), 1))
    assert any("MemoryFault" in report for report in rebuild())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken_pass", "symptom"),
    [
        (allow_one_past_the_end, "MemoryFault"),
        (sink_stores_past_checks, "] should be"),
        (widen_without_the_sign, "but the index is 4294967"),
    ],
)
def test_a_broken_pass_is_caught(rebuild, monkeypatch, broken_pass, symptom):
    ordered = passes.ordered
    monkeypatch.setattr(passes, "ordered", lambda *arguments: ordered(*arguments) | {"broken": broken_pass})
    assert any(symptom in report for report in rebuild())


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(1000, 3000, 50))
def test_many_generated_kernels_agree_with_the_host(first_seed):
    assert_agreement(Batch(range(first_seed, first_seed + 50), ARCH), "sim")


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(3000, 3200, 50))
def test_generated_kernels_overflow_where_the_host_does(first_seed):
    kernels = Batch(range(first_seed, first_seed + 50), ARCH, debug=True)
    assert not "\n\n".join(kernels.failures("sim"))
    assert kernels.counts["in bounds"] > 50
