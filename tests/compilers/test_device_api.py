"""The `rustc` compiler's device crates as a whole: valid PTX, help texts, and cuda-oxide's names and signatures."""

import re

import pytest

import device_api
import rustkernel as rk
from rustkernel.compilers.simt import ptxas_check
from rustkernel.syntax import host_names
from rustkernel.toolchain import nvidia

CRATES = ("cuda_device", "cuda_intrinsics")
# PTX takes these parameters only as literals.
LITERALS = {"selector": "0", "ordinal": "1", "n": "2", "max_pending": "3", "event": "4", "count": "40"}
CALLER = """
unsafe fn any<T>(memory: *mut u8) -> T { unsafe { memory.cast::<T>().read_volatile() } }
unsafe fn keep<T>(memory: *mut u8, value: T) { unsafe { memory.cast::<T>().write_volatile(value) } }
#[cuda_device::kernel]
pub unsafe fn calls(memory: *mut u8) { unsafe {
%s
} }
"""
# No GPU has this shape, and cuda-oxide refuses a call too.
WITHOUT_INSTRUCTION = {"cuda_device::wgmma::wgmma_mma_m64n64k16_f32_tf32"}


def opcode(item):
    return match[1] if (match := re.search(r"The PTX instruction is `(\S+)`", item.attributes)) else None


def call(item):
    def argument(name, rust_type):
        if name == "new_value" and re.search("type|layout|mode", item.name):
            return "1"
        return LITERALS.get(name) or ("&mut any(memory)" if rust_type.startswith("&") else "any(memory)")

    arguments = ", ".join(argument(*parameter) for parameter in item.parameters)
    return f"keep(memory, {item.path}{'::<32>' if item.generics else ''}({arguments}));"


def needs_blackwell(item):
    return item.module == "f32x2" or re.match(r"cvt_r[nz]_.*satfinite_tf32", item.name) is not None


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100"])
def test_ptxas_accepts_every_instruction(arch):
    functions = [item for crate in CRATES for item in device_api.ours(crate) if opcode(item)]
    assert len(functions) > 600
    functions = [item for item in functions if needs_blackwell(item) == (arch == "sm_100")]
    ptx = rk.compile(CALLER % "\n".join(map(call, functions)), "rustc", arch).calls.ptx
    assert not nvidia.ptxas_errors(ptx, arch)
    assert not {opcode(item) for item in functions} - set(re.findall(r"[a-z][\w.:]+", ptx))


def test_an_instruction_that_is_not_checked_is_valid_on_the_oldest_target():
    functions = [item for crate in CRATES for item in device_api.ours(crate) if opcode(item)]
    # The names of the cluster's registers are operands, so `opcode` lacks them.
    unchecked = [item for item in functions if not ptxas_check.RECENT_INSTRUCTION.search(f"{opcode(item)} {item.path}")]
    ptx = rk.compile(CALLER % "\n".join(map(call, unchecked)), "rustc", "sm_75").calls.ptx
    assert not ptxas_check.RECENT_INSTRUCTION.search(ptx)
    assert not nvidia.ptxas_errors(ptx, "sm_75")


def test_an_instruction_gets_its_ptx_version_or_names_its_architecture(compiler):
    body = "x[0] = cuda_device::convert::cvt_rn_satfinite_e4m3x2_f32(x[0] as f32, 1.0);"
    source = f"#[cuda_device::kernel]\npub fn k(x: &mut [u16]) {{\n    {body}\n}}"
    assert not nvidia.ptxas_errors(rk.compile(source, compiler, "sm_90").k.ptx, "sm_90")
    with pytest.raises(rk.CompileError, match='arch="sm_89"') as caught:
        rk.compile(source, compiler, "sm_80")
    assert caught.value.diagnostics[0].line == 3


def test_every_item_has_help():
    items = [item for crate in CRATES for item in device_api.ours(crate)]
    assert not [item.path for item in items if not re.search(r"///|#\[doc\s*=", item.attributes)]
    unsafe = [item for item in items if item.is_unsafe]
    assert not [item.path for item in unsafe if "# Safety" not in item.attributes]
    # The placeholders of a table's row are in capitals.
    words = {word for item in items if opcode(item) for word in re.findall(r"\b[A-Z]{2,}", item.attributes)}
    assert words <= {"ISA", "PTX", "TMA"}


def test_only_blackwell_and_tracing_modules_are_missing():
    modules = {item.module for item in device_api.ours("cuda_device")}
    assert host_names.DEVICE_MODULES - modules == {"clc", "iket", "ptx"}  # `ptx` has only hidden items.


def errors_by_line(lines):
    try:
        rk.compile("#![feature(f16)] #![allow(unused)] #[cuda_device::kernel] fn k() {}\n" + "\n".join(lines), "rustc")
    except rk.CompileError as error:
        return {lines[found.line - 2]: found.rendered for found in error.diagnostics if found.level == "error"}
    return {}


def use_of(item):
    """Returns a line that compiles only if we have the item, and with the same signature."""
    if item.kind != "function" or item.generics:
        return f"const _: () = {{ use {item.path}; }};"
    pointer = f"{'unsafe ' * item.is_unsafe}fn({', '.join(rust for _, rust in item.parameters)}) -> {item.result}"
    crate, module = item.path.split("::")[:2]
    names = f"use cuda_device::{{barrier::Barrier, *}}; use {crate}::{module}::*;"
    return f"const _: () = {{ {names} let _: {pointer.replace('crate::', 'cuda_device::')} = {item.path}; }};"


@pytest.mark.oxide
@pytest.mark.parametrize("crate", CRATES)
def test_each_item_of_cuda_oxide_is_here_or_is_explained(crate):
    items = [item for item in device_api.of_cuda_oxide(crate) if item.kind != "member"]
    # These are for cuda-oxide's own macros and traits.
    items = [item for item in items if not item.name.startswith("__") and item.name != "Sealed"]
    uses = {f"const _: () = {{ use {item.path}; }};": item for item in items if item.path not in WITHOUT_INSTRUCTION}
    assert len(uses) > 700
    missing = errors_by_line(list(uses))
    for line, error in missing.items():
        # We have a part of `cuda_device::tcgen05`, so that module's name explains nothing.
        item = uses[line]
        name = item.name if item.path.startswith("cuda_device::tcgen05") else f"{item.name}|{item.module}"
        assert re.search(f"only cuda-oxide has `({name})`", error), item.path
    assert not errors_by_line([use_of(item) for line, item in uses.items() if line not in missing])


@pytest.mark.oxide
def test_each_method_of_cuda_oxide_is_here():
    def members(items):
        return {(item.module, item.name) for item in items if item.kind == "member"}

    missing = members(device_api.of_cuda_oxide("cuda_device")) - members(device_api.ours("cuda_device"))
    # The members in `debug` are how cuda-oxide's `gpu_printf!` passes its arguments.
    assert not {(module, name) for module, name in missing if module not in ("tcgen05", "iket", "debug")}
