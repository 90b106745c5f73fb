"""The cubin reader, checked against what ptxas itself reports."""

import base64
import re

import pytest

import rustkernel as rk
from rustkernel.isa import cubin
from rustkernel.toolchain import nvidia, process
from support import SAXPY, floats, output_of, poison, source

ARCHS = ["sm_80", "sm_90", "sm_100", "sm_120"]
# The local array is too large for registers, and its indices are known only at run time.
WITH_STACK_AND_SHARED = """use cuda_device::*;
#[kernel] pub fn k(x: &[u32], out: &mut [u32]) {
    static mut SHARED: SharedArray<u32, 300> = SharedArray::UNINIT;
    let mut local = [0; 500];
    local[x[0] as usize] = x[1];
    unsafe { SHARED[x[2] as usize] = local[x[3] as usize]; sync_threads(); out[0] = SHARED[x[4] as usize] }
}"""


def assemble(ptx, arch, folder, *options):
    """Returns a cubin, and the registers, the stack bytes and the shared bytes that ptxas reports for it."""
    command = [nvidia.require(nvidia.PTXAS), "-v", f"-arch={arch}", *options, "-o", folder / "k.cubin", "-"]
    result = process.run(command, ptx)
    assert result.returncode == 0, result.stderr
    matches = [re.search(rf"(\d+) {unit}", result.stderr) for unit in ("registers", "bytes stack frame", "bytes smem")]
    return (folder / "k.cubin").read_bytes(), *(int(match[1]) if match else 0 for match in matches)


@pytest.mark.parametrize("arch", ARCHS)
def test_resources_are_those_that_ptxas_reports(arch, tmp_path):
    code, registers, stack, shared = assemble(rk.compile(WITH_STACK_AND_SHARED, "rustc", "sm_80").k.ptx, arch, tmp_path)
    assert (registers > 0, stack, shared) == (True, 2000, 1200)
    assert cubin.registers_and_stack(code) == (registers, stack)
    reserved = 0 if arch == "sm_80" else 1024
    assert cubin.shared_bytes(code, "k") == shared + reserved


def test_what_a_cubin_lacks_is_zero_or_empty(tmp_path):
    without_lines = re.sub(r"\.(loc|file)\s.*", "", rk.compile(SAXPY, "rustc", "sm_80").saxpy.ptx)
    code, registers, *_ = assemble(without_lines, "sm_80", tmp_path)
    assert cubin.registers_and_stack(code) == (registers, 0)
    assert (cubin.shared_bytes(code, "saxpy"), cubin.embedded_ptx(code)) == (0, "")


def test_line_information_embeds_the_ptx(tmp_path):
    code, *_ = assemble(rk.compile(SAXPY, "rustc", "sm_80").saxpy.ptx, "sm_90", tmp_path, "-lineinfo")
    assert ".entry saxpy(" in cubin.embedded_ptx(code)
    assert "\0" not in cubin.embedded_ptx(code)


@pytest.mark.parametrize("arch", ARCHS)
def test_a_cubin_from_tileiras_has_its_ptx_and_every_register_that_its_code_uses(arch, tmp_path):
    kernel = rk.compile(source("tiles/add"), "cutile", arch).add.on("sim")
    kernel(poison(256), floats(256), floats(256), B=128)
    kernel.module.save(tmp_path / "add.rkm")
    code = base64.b64decode(re.search(r'"cubin": "(.*?)"', (tmp_path / "add.rkm").read_text())[1])
    assert f".target {arch}" in cubin.embedded_ptx(code)
    highest = max(map(int, re.findall(r"\bR(\d+)", nvidia.disassemble(code))))
    registers, stack = cubin.registers_and_stack(code)
    assert (highest < registers <= 255, stack) == (True, 0)


def test_a_simt_kernel_never_imports_pyelftools(empty_cache):
    code = f"import sys, rustkernel as rk; rk.compile({SAXPY!r}).saxpy.ptx; print('elftools' in sys.modules)"
    assert output_of(code) == "False\n"
