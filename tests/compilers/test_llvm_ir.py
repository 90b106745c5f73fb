"""The object layer over LLVM's C API."""

import pytest

from rustkernel.compilers.rustc.llvm import ir
from rustkernel.compilers.rustc.llvm.ir import Builder, Instruction, Value
from rustkernel.compilers.rustc.llvm.ir.capi import llvm
from rustkernel.toolchain import rust

SUM = """
target triple = "nvptx64-nvidia-cuda"
declare void @llvm.nvvm.barrier.cta.sync.aligned.all(i32)
define ptx_kernel void @sum(ptr "element-size"="4" %a, i64 %n) {
start:
  br label %loop
loop:
  %i = phi i64 [ 0, %start ], [ %next, %loop ]
  %at = getelementptr inbounds i32, ptr %a, i64 %i
  %x = load volatile i32, ptr %at
  %y = add nsw i32 %x, -3
  store i32 %y, ptr %at
  %next = add nuw i64 %i, 1
  %more = icmp ult i64 %next, 4
  br i1 %more, label %loop, label %done
done:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  call void asm sideeffect "exit;", ""()
  ret void
}
"""


@pytest.fixture
def module():
    ir.load(rust.find_or_install().libllvm)
    with ir.Module(SUM) as module:
        yield module


def test_instructions_are_read_as_they_are_written(module):
    (kernel,) = module.kernels
    start, loop, done = kernel.blocks
    i, at, x, y, store, following, more, branch = loop.instructions
    assert [one.opcode for one in (i, at, x, more, branch)] == ["phi", "getelementptr", "load", "icmp", "br"]
    assert [(value.unsigned, block) for value, block in i.incomings] == [(0, start), (None, loop)]
    assert (y.operands[1].signed, y.operands[1].unsigned, y.type.width) == (-3, 2**32 - 3, 32)
    assert (y.flags, following.flags, at.flags, x.flags) == ({"nsw"}, {"nuw"}, {"inbounds", "nusw"}, set())
    assert (more.predicate, y.predicate, module.size_of(at.source_type)) == ("ult", "", 4)
    assert (set(at.users), loop.successors, set(loop.predecessors)) == ({x, store}, [loop, done], {start, loop})
    assert [one.may_write_memory for one in (x, y, store)] == [True, False, True]
    assert [one.attributes.text("element-size") for one in kernel.parameters] == ["4", None]
    barrier, assembly, _ = done.instructions
    assert (barrier.is_convergent, barrier.callee_name[:17], barrier.assembly) == (True, "llvm.nvvm.barrier", None)
    assert (assembly.is_convergent, assembly.callee, assembly.assembly) == (False, None, "exit;")
    assert Value.integer(module.context.integer(128), -(2**100)).signed == -(2**100)


def test_edits_reach_the_ptx(module):
    loop = module.kernels[0].blocks[1]
    i, _, _, y, store, *_ = loop.instructions
    build = Builder.before(store)
    copy = build.insert(y.clone())
    copy.flags = frozenset()
    smaller = build.intrinsic("llvm.umin", [y.type], build.freeze(copy), build.integer(32, 77))
    store.set_operand(0, build.select(build.icmp("eq", i, 9), build.binary("mul", y, 5, "nuw"), smaller))
    assert not smaller.may_write_memory and copy.flags == set()
    head = Builder.split_before(store)
    assert Builder.replace_phi(i, i.incomings[::-1]).block == head
    hints = [("llvm.loop.unroll.count", build.integer(32, 2))]
    Instruction.set_loop_hints([loop.terminator], hints)
    assert loop.terminator.metadata("llvm.loop") == tuple(hints)
    module.verify()
    module.run_passes("default<O1>")
    ptx = module.emit_ptx()
    assert (ptx.count("min.u32"), ptx.count("ld.volatile")) == (2, 2)


def test_errors_carry_the_words_of_llvm(module):
    with pytest.raises(ir.LLVMError, match="unknown function pass 'nonsense'"):
        module.run_passes("sroa,nonsense", module.kernels[0])
    module.kernels[0].blocks[0].terminator.erase()
    with pytest.raises(ir.LLVMError, match="does not have terminator"):
        module.verify()
    with pytest.raises(ir.LLVMError, match="expected top-level entity"):
        ir.Module("nonsense")


def test_a_builder_that_outlives_its_module_is_freed_before_it(monkeypatch):
    ir.load(rust.find_or_install().libllvm)
    calls = []
    for name in ("DisposeBuilder", "ContextDispose"):
        dispose = getattr(llvm, name)
        monkeypatch.setattr(
            llvm, name, lambda handle, name=name, dispose=dispose: calls.append(name) or dispose(handle)
        )
    with ir.Module(SUM) as module:
        builder = Builder.before(module.definitions[0].instructions[0])
    del builder
    assert calls == ["DisposeBuilder", "ContextDispose"]
