"""`{:?}` and `dbg!` show what they show on the host."""

import re
import subprocess

import numpy as np
import pytest

import rustkernel as rk
from rustkernel.toolchain import rust
from support import build, line_of, poison, source

X = np.array([0.5, -1234.5, 1e-7, 3], "f4")
CASES = range(11)
MAIN = """fn main() {
    std::panic::set_hook(Box::new(|panic| print!("{}\\0", panic.payload_as_str().unwrap())));
    (0..11).for_each(|how| drop(std::panic::catch_unwind(|| say(how, -42, &[0.5, -1234.5, 1e-7, 3.0]))));
}"""


def message(how):
    with pytest.raises(rk.KernelPanic) as caught:
        build("formats").panics[1, 1](how, -42, X)
    return caught.value.message


def test_panic_messages_are_those_of_the_host(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSTKERNEL_DEVICE", "sim")
    (tmp_path / "main.rs").write_text(source("formats").partition("#[cuda_device::kernel]")[0] + MAIN)
    toolchain = rust.find_or_install()
    linkers = [f"-Clinker={linker}" for linker in toolchain.sysroot.glob("bin/*-conda-linux-gnu-cc")]
    subprocess.run([toolchain.rustc, "--edition=2024", *linkers, "main.rs"], cwd=tmp_path, check=True)
    expected = subprocess.check_output(tmp_path / "main", text=True).split("\0")[:-1]
    assert [message(how) for how in CASES] == expected


@pytest.mark.gpu
def test_the_gpu_gives_the_simulators_messages(monkeypatch):
    messages = {}
    for device in ("sim", "gpu"):
        monkeypatch.setenv("RUSTKERNEL_DEVICE", device)
        messages[device] = [message(how) for how in CASES]
    assert messages["gpu"] == messages["sim"]


def test_formatting_needs_no_calls():
    calls = re.findall(r"\bcall\b[^;]*", str(build("formats").panics.ptx))
    assert [call for call in calls if "__rustkernel_print" not in call] == []


def test_dbg_prints_a_line_for_each_value_and_returns_it(device):
    run = build("formats").prints[2, 2](X, out := poison(4, dtype="u4"))
    first, second, third = (line_of("formats", text) for text in ("dbg!(t as", "dbg!();", "dbg!(Point"))
    lines = [
        f"block ({t // 2}, 0, 0), thread ({t % 2}, 0, 0): [cell:{first}:14] t as u32 * 2 = {2 * t}" for t in range(4)
    ]
    point = "Point { x: x[1], tag: (3, Some(-4)) } = Point { x: -1234.5, tag: (3, Some(-4)) }"
    others = [f"[cell:{second}:9]", f"[cell:{third}:26] {point}", f"[cell:{third}:26] x = [0.5, -1234.5, 1e-7, 3.0]"]
    lines += [f"block (0, 0, 0), thread (1, 0, 0): {text}" for text in others]
    assert sorted(run.printed.splitlines()) == sorted(lines)
    assert out.tolist() == [1, 3, 5, 7]


def test_a_panic_after_dbg_has_its_own_message_and_a_long_slice_is_shortened(device, capsys):
    with pytest.raises(rk.KernelPanic) as caught:
        build("formats").prints[1, 2](np.arange(10, 1110, dtype="f4"), poison(2, dtype="u4"))
    assert caught.value.message == "Point { x: 11.0, tag: (3, Some(-4)) }"
    assert f"x = [{', '.join(f'{n}.0' for n in range(10, 110))}, … 1,000 more]\n" in capsys.readouterr().out


def test_each_line_is_whole_when_the_log_is_full(device):
    *lines, last = build("formats").prints_too_much[1, 64](np.ones((2, 50), "f4")).printed.splitlines()
    assert {line.partition(" = ")[2] for line in lines} == {str([[1.0] * 50] * 2)}
    assert last == f"… and {64 - len(lines)} more prints, which are not shown."


def test_a_value_with_too_many_items_ends_in_an_ellipsis(device):
    printed = build("formats").prints_too_much[1, 1](np.ones((20, 50), "f4")).printed
    assert re.fullmatch(r".* x = \[(\[(1\.0, ){49}1\.0\], ){9}\[(1\.0, )+(1\.0)?…\]\]\n", printed)


def test_gpu_printf_takes_debug_placeholders(device):
    printed = build("formats").prints_with_debug[1, 1](X).printed
    assert printed == "{0.50} [0.5, -1234.5]% (4, [true]) 0xff true\n{:?} 3.0\n"
