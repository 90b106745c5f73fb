import pickle

import numpy as np
import pytest

import rustkernel as rk
from support import build, floats, line_of, plain, poison

pytestmark = pytest.mark.usefixtures("device")

CASES = [
    (0, "0 => x[", "index out of bounds: the len is 100 but the index is 1070"),
    (1, "1 => v.", "called `Option::unwrap()` on a `None` value"),
    (2, "2 => 1000", "attempt to divide by zero"),
    (3, "3 => 1000", "attempt to calculate the remainder with a divisor of zero"),
    (4, "assert!(v > 0)", "assertion failed: v > 0"),
    (5, "5 if v", "nothing to see"),
    (6, "table[at]", "index out of bounds: the len is 100 but the index is 2070"),
    (7, "7 => v.", "a positive number"),
    (8, "8 if v", "internal error: entered unreachable code"),
]


@pytest.mark.parametrize(("how", "where", "message"), CASES)
def test_a_panic_names_its_message_line_and_thread_and_costs_nothing(kernels, compiler, how, where, message):
    fail, x, out = kernels("panics").fail[4, 32], np.arange(1, 101, dtype=np.int32), poison(100, dtype=np.int32)
    x[70] = 0
    with pytest.raises(rk.KernelPanic) as caught:
        fail(how, x, out)
    panic = caught.value
    assert (panic.line, panic.block, panic.thread) == (line_of("panics", where), (2, 0, 0), (6, 0, 0))
    # cuda-oxide keeps neither the length nor the index.
    assert panic.message == (message.split(": the len")[0] if compiler == "oxide" else message)
    fail(99, x, out)
    assert np.array_equal(out, x)


def test_a_panic_shows_its_line(kernels):
    with pytest.raises(rk.KernelPanic) as caught:
        kernels("basics").scale(floats(1000), 2.0, poison(1001))
    assert str(caught.value).split("\n")[1:] == [
        "  9 |         *o = a[j] * k;",
        "    |              ^^^^",
        "in block (3, 0, 0), thread (232, 0, 0). Your arrays and the GPU are still usable.",
        "debug: `scale.debug(…, block=(3, 0, 0))`, with the same arguments, opens the debugger at this fault.",
    ]
    assert plain("".join(caught.value._render_traceback_())) == f"KernelPanic: {caught.value}"
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.line, copy.thread) == (str(caught.value), 9, (232, 0, 0))


def test_a_panic_ahead_of_a_barrier_does_not_hang(kernels):
    with pytest.raises(rk.KernelPanic) as caught:
        kernels("panics").before_barrier[2, 64](np.arange(127, dtype=np.uint32), poison(128, dtype=np.uint32))
    assert (caught.value.block, caught.value.thread) == ((1, 0, 0), (63, 0, 0))


def test_many_threads_panic_at_once():
    with pytest.raises(rk.KernelPanic) as caught:
        build("basics").scale(floats(10), 2.0, poison(100_000))
    index = caught.value.block[0] * 256 + caught.value.thread[0]
    assert caught.value.message == f"index out of bounds: the len is 10 but the index is {index}"


@pytest.mark.parametrize(
    ("how", "message"),
    list(
        enumerate(
            [
                "n = -42, x = 1234.5, false é",
                "   -42|-42  |0xffffffd6|1234.50|1.2345e3|1234.0|'q'",
                "assertion `left == right` failed\n  left: -42\n right: 3",
                "assertion `left != right` failed: n is unlucky\n  left: -42\n right: -42",
                "called `Result::unwrap()` on an `Err` value: TooSmall",
                "range end index 42 out of range for slice of length 5",
                f"214 {2**128 - 43} 214",
                "assertion `left == right` failed\n  left: 5\n right: 3",
                "not yet implemented",
            ]
        )
    ),
)
def test_messages_are_formatted_as_rust_formats_them(how, message):
    with pytest.raises(rk.KernelPanic) as caught:
        build("messages").say[1, 1](how, -42, 1234.5, b"bytes")
    assert caught.value.message == message
    assert caught.value.line == 11 + how


@pytest.mark.parametrize("panic", ["assert_eq!(v, 9)", "assert_eq!(Some(v), None)", 'panic!("{:?}", (v, v))'])
def test_a_check_that_passed_is_never_blamed(compiler, panic):
    source = f"#[cuda_device::kernel] pub fn k(x: &[u8]) {{\nlet v = x[0];\n{panic};\n}}"
    with pytest.raises(rk.KernelPanic) as caught:
        rk.compile(source, compiler).k[1, 1](b"x")
    # cuda-oxide may lose the line of a panic that has values to format.
    assert caught.value.line == 3 or (compiler == "oxide" and caught.value.line is None and "9" not in panic)
