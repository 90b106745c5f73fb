"""`rk.Session` as a script uses it, with no IPython shell."""

import sys

import numpy as np
import pytest

import rustkernel as rk
from support import ROOT, SAXPY, output_of

CALL = "saxpy(2.0, x, x, out)"
HELPERS = "const GAIN: f32 = 1.0;\n#[cuda_device::device]\nfn amplify(x: f32) -> f32 { GAIN * x }"


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setenv("RUSTKERNEL_DEVICE", "sim")
    return rk.Session({"x": np.arange(4, dtype="f4"), "out": np.zeros(4, "f4")})


def test_a_cell_puts_its_kernels_in_the_given_namespace(capsys):
    namespace = {}
    assert rk.Session(namespace).run_cell(SAXPY) is None
    assert isinstance(namespace["saxpy"], rk.Kernel)
    assert capsys.readouterr().out.startswith("fn saxpy(a: f32")


def test_run_returns_its_value_and_prints_the_verdict(session, capsys):
    run = session.run_cell(SAXPY, run=CALL, expect="3 * x")
    assert run.outputs["out"].tolist() == [0, 3, 6, 9]
    assert "All 4 elements of `out` match exactly" in capsys.readouterr().out
    assert session.run_cell(SAXPY, run="len(x)") == 4


def test_quiet_prints_nothing_and_a_wrong_result_still_raises(session, capsys):
    with pytest.raises(rk.Mismatch, match="3 of 4 elements"):
        session.run_cell(SAXPY, run=CALL, expect="x", quiet=True)
    assert capsys.readouterr().out == ""


def test_expressions_see_the_global_namespace_behind_the_local_one(session):
    session.global_namespace = {"x": None, "gain": 5}
    assert session.run_cell(SAXPY, run="gain * len(x)") == 20
    assert "saxpy" not in session.global_namespace


def test_lines_count_from_the_start_of_the_source(session):
    with pytest.raises(rk.CompileError) as raised:
        session.run_cell("fn broken() -> u8 { 1.5 }")
    assert raised.value.diagnostics[0].line == 1


def test_named_cells_belong_to_one_session(session):
    session.run_cell(HELPERS, name="helpers", defines={"GAIN": 5})
    assert session.named_cells == {"helpers": HELPERS}
    assert session.choices("use") == ["helpers"]
    user = SAXPY.replace("x[j]", "amplify(x[j])")
    for use in (["helpers"], "helpers"):
        session.run_cell(user, use=use, run=CALL, expect="11 * x")
    with pytest.raises(rk.ArgumentError, match="no other cell has been built with `--name helpers`"):
        rk.Session().run_cell(user, use=["helpers"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expect": "x"}, "Add --run"),
        ({"run": CALL, "partial": True}, "Add --expect"),
        ({"run": CALL, "puzzle": "rewind"}, "Leave out --run"),
        ({"run": CALL, "expect": np.zeros(4)}, "as a str, not ndarray"),
        ({"name": "two words"}, "cannot be named"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"puzzle": "rewnd"}, "Did you mean rewind"),
        ({"defines": ["N"]}, "must be a dict"),
    ],
)
def test_a_bad_option_raises_and_puts_the_cells_kernels_out_of_date(session, options, message):
    session.run_cell(SAXPY)
    with pytest.raises(rk.ArgumentError, match=message):
        session.run_cell(SAXPY, **options)
    with pytest.raises(rk.CompileError, match="`saxpy` is out of date: its cell failed to compile"):
        eval(CALL, session.namespace)


@pytest.mark.parametrize(("error", "reason"), [(ValueError, "failed to compile"), (KeyboardInterrupt, "was stopped")])
def test_a_front_ends_own_failure_puts_only_that_sessions_kernels_out_of_date(session, error, reason):
    other = rk.Session(dict(session.namespace))
    session.run_cell(SAXPY)
    other.run_cell(SAXPY)
    with pytest.raises(error), session.preparing_cell(SAXPY):
        raise error
    with pytest.raises(rk.CompileError, match=reason):
        eval(CALL, session.namespace)
    eval(CALL, other.namespace)


def test_a_command_returns_a_cell_or_prints(session, capsys):
    template = (ROOT / "templates/gallery/saxpy.rs").read_text()
    assert session.run_command("new", "saxpy") == f"%%rustkernel\n{template.rstrip()}"
    assert session.run_command("solution", "rewind") is None
    solution = capsys.readouterr().out
    session.run_cell(solution, puzzle="rewind")
    assert "✓ Solved" in capsys.readouterr().out
    with pytest.raises(rk.ArgumentError, match="takes one name, but it got 2"):
        session.run_command("new", "saxpy", "sum")


def test_help_lists_every_command(session, capsys):
    session.run_command()
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == session.choices("command")


def test_choices(session):
    assert set(session.choices("device")) == {"gpu", "isolated", "remote", "sim"}
    assert "sm_90" in session.choices("arch")
    assert "tiles/gemm" in session.choices("new")
    assert session.choices("cache") == ["clear"]
    assert session.choices("run") == session.choices("doctor") == []


def test_an_unsupported_system_is_refused_at_once(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(rk.ToolchainError, match="WSL 2"):
        patch.setattr(sys, "platform", "win32")
        rk.Session()


def test_loading_the_extension_imports_nothing_slow():
    code = """import sys
from IPython.core.interactiveshell import InteractiveShell
InteractiveShell.instance().run_line_magic("load_ext", "rustkernel")
print({"numpy", "tqdm", "tree_sitter"} & set(sys.modules))"""
    assert output_of(code) == "set()\n"
