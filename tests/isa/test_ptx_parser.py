import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rustkernel as rk
from fuzzing import damaged, seeded
from rustkernel.errors import Place
from rustkernel.isa import ptx, ptx_syntax, spin_loops
from rustkernel.isa.ptx import Instruction, Variable
from support import build

MODULE = """.version 8.0
.target sm_90
.address_size 64
.extern .func (.param .b64 result) malloc(.param .b64 size);
.func helper();
.global .align 4 .u16 TABLE[2][3] = {{1, 2, 3}, {4, 5, 6}};
.const .b8 TEXT[] = {104, 105};
.shared .align 16 .v4 .f32 USED[8], UNUSED[100];
.extern .shared .align 16 .b8 DYNAMIC[];
.func helper() { .reg .b32 %r; mov.u32 %r, USED; mov.u32 %r, DYNAMIC; ret; }
.func recursive() { call.uni recursive; ret; }
.visible .entry recurses() { call.uni recursive; ret; }
.visible .entry k(.param .u64 .ptr .global .align 1 x, .param .align 8 .b8 pair[16])
.maxntid 256, 1, 1 .minnctapersm 2
{
    .reg .pred %p; .reg .b32 %r<2>; .reg .b64 %a;
    .loc 2 7 13
    @!%p ld.global.v2.u32 {%r0, %r1}, [%a + 8]; // ret;
    .loc 1 0 0
    /* exit; */ call.uni helper;
cases: .branchtargets first, last;
first:
    brx.idx %r0, cases;
last:
    ret;
}
.file 1 "a//b"
"""


def body_of(statements):
    return ptx.parse(f".entry k() {{ {statements} }}").functions["k"]


def test_an_entry_has_its_parameters_and_directives():
    kernel = ptx.parse(MODULE).functions["k"]
    assert kernel.is_entry
    assert kernel.parameters == [Variable("x", "param", "u64", 8, 8), Variable("pair", "param", "b8", 16, 8)]
    assert kernel.directives == {"maxntid": (256, 1, 1), "minnctapersm": (2,)}
    assert kernel.registers == {"%p": "pred", "%r0": "b32", "%r1": "b32", "%a": "b64"}


def test_an_instruction_has_its_guard_operands_and_source_position():
    load, call, *others = ptx.parse(MODULE).functions["k"].body
    assert load == Instruction("ld", ("global", "v2", "u32"), ("{%r0,%r1}", "[%a+8]"), "!%p", Place(1, 7, 13))
    assert (load.name, ptx.members(load.operands[0])) == ("ld.global.v2.u32", ["%r0", "%r1"])
    assert (call.op, call.place) == ("call", None)
    assert [instruction.op for instruction in others] == ["brx", "ret"]


def test_a_branch_table_is_not_a_label():
    kernel = ptx.parse(MODULE).functions["k"]
    assert (kernel.labels, kernel.tables) == ({"first": 2, "last": 3}, {"cases": ["first", "last"]})


def test_variables_have_their_sizes_and_initialisers():
    variables = ptx.parse(MODULE).variables
    assert variables["TABLE"] == Variable("TABLE", "global", "u16", 12, 4, tuple("123456"))
    assert (variables["TEXT"].size, variables["USED"].size, variables["UNUSED"].size) == (2, 128, 1600)
    assert variables["DYNAMIC"].external


def test_only_a_function_that_is_never_defined_is_external():
    assert ptx.parse(MODULE).external == {"malloc"}


def test_a_kernel_uses_what_its_callees_use():
    program = ptx.parse(MODULE)
    assert [function.name for function in program.reachable("k")] == ["k", "helper"]
    assert {variable.name for variable in program.used("k")} == {"USED", "DYNAMIC"}
    assert (program.shared_bytes("k"), program.shared_bytes("recurses")) == (128, 0)
    assert (program.may_recurse("k"), program.may_recurse("recurses")) == (False, True)


def shape(program):
    return program.variables, {name: (one.body, one.labels, one.registers) for name, one in program.functions.items()}


def test_a_printed_module_is_the_same_program_and_prints_the_same_again():
    printed = ptx_syntax.write(ptx_syntax.read(MODULE))
    assert shape(ptx.parse(printed)) == shape(ptx.parse(MODULE))
    assert ptx_syntax.write(ptx_syntax.read(printed)) == printed
    assert "\n\t@!%p ld.global.v2.u32 \t{%r0, %r1}, [%a + 8]; // ret;\n" in printed


def test_comments_and_line_breaks_inside_a_statement_do_not_end_it():
    (instruction,) = body_of("@ !%p // a; b\n add.u32 %r, /* ; */ %s, // }\n 1;").body
    assert instruction == Instruction("add", ("u32",), ("%r", "%s", "1"), "!%p")


def test_the_compilers_program_is_what_its_text_parses_to():
    text = str(next(iter(build("unsound").kernels.values())).ptx)
    assert ptx_syntax.write(ptx_syntax.read(text)) == text
    assert shape(ptx.parse(text)) == shape(ptx.resolve(ptx_syntax.read(text)))


def test_names_in_nested_braces_do_not_clash():
    block = "{ .reg .pred %p; again: @%p bra again; }"
    function = body_of(f".reg .pred %p; {block} {block} @%p ret;")
    first, second, last = function.body
    assert {first.guard, second.guard, last.guard} == set(function.registers)
    assert (len(function.registers), last.guard) == (3, "%p")
    assert [function.labels[branch.operands[0]] for branch in (first, second)] == [0, 1]


@pytest.mark.parametrize(("name", "bits"), [("pred", 1), ("u8", 8), ("bf16", 16), ("f16x2", 32), ("b128", 128)])
def test_the_width_of_a_type(name, bits):
    assert ptx.is_type(name)
    assert ptx.bits(name) == bits


@pytest.mark.parametrize(
    "text",
    [
        ".entry k() { ret;",
        ".entry k() { 7up; }",
        ".global TABLE;",
        ".entry k() { .reg .b32 %r<99999999999>; }",
        f".global .b8 TABLE[{'9' * 5000}];",
    ],
    ids=["unclosed", "instruction", "variable", "registers", "number"],
)
def test_malformed_ptx_is_unsupported(text):
    with pytest.raises(rk.Unsupported, match="this PTX cannot be read"):
        ptx.parse(text)


@seeded
@given(damaged(st.sampled_from(["saxpy", "unsound"]).map(lambda name: next(iter(build(name).kernels.values())).ptx)))
def test_damaged_ptx_is_either_parsed_or_unsupported(text):
    with contextlib.suppress(rk.Unsupported):
        program = ptx.parse(text)
        for name, function in program.functions.items():
            assert all(0 <= position <= len(function.body) for position in function.labels.values())
            assert all(max(edge) < len(function.body) for edge in spin_loops.back_edges(function))
            assert program.shared_bytes(name) >= 0
