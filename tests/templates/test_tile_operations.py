"""Each row of the tables in docs/tile-operations.md, compiled as it is written and compared with its NumPy."""

import re

import numpy as np
import pytest

import rustkernel as rk
from support import ARCH, ROOT

PAGE = (ROOT / "docs/tile-operations.md").read_text().partition("\n## ")[2]
ROWS = re.findall(r"^\| `(.+)` \| `(.+)` \| `Tile<(\w+), \{ \[(.+)\] \}>` \|$", PAGE, re.M)
DTYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32, "bool": np.bool_}
SIZES = {"M": 4, "N": 8}
INPUTS = {"t": "f32 M, N", "u": "f32 M, N", "w": "f32 N, M", "row": "f32 N", "i": "i32 M, N", "j": "i32 M, N"}


def kernel_source():
    """One kernel has an output for each row, since each variant takes seconds to compile."""
    parameters = [f"out{n}: &mut Tensor<{element}, {{ [{shape}] }}>" for n, (*_, element, shape) in enumerate(ROWS)]
    lines = []
    for name, description in INPUTS.items():
        element, shape = description.split(" ", 1)
        parameters.append(f"all_{name}: &Tensor<{element}, {{ [{shape}] }}>")
        index = re.sub(r"\w", "0", shape)
        lines.append(
            f"let {name}: Tile<{element}, {{ [{shape}] }}> = all_{name}.load_tile(shape![{shape}], [{index}]);"
        )
    for n, (_, rust, element, shape) in enumerate(ROWS):
        lines.append(f"let result: Tile<{element}, {{ [{shape}] }}> = {rust}; out{n}.store(result);")
    head = f"fn every_row<const M: i32, const N: i32>({', '.join(parameters)}, a: f32) {{"
    return "\n".join(["#[cutile::module] mod kernels { use cutile::core::*; #[cutile::entry()]", head, *lines, "} }"])


@pytest.mark.slow
def test_every_row_gives_numpys_values(device):
    assert len(ROWS) == PAGE.count("\n| `") > 50
    random, inputs = np.random.default_rng(0), {}
    for name, description in INPUTS.items():
        element, shape = description.split(" ", 1)
        inputs[name] = random.uniform(1, 6, eval(shape, dict(SIZES))).astype(DTYPES[element])
    inputs["a"] = 1.5
    outputs = [np.ones(eval(shape, dict(SIZES)), DTYPES[element]) for *_, element, shape in ROWS]
    rk.compile(kernel_source(), arch=ARCH).every_row(*outputs, *inputs.values(), **SIZES)
    for (numpy, rust, *_), output in zip(ROWS, outputs, strict=True):
        expected = eval(numpy, {"np": np, **SIZES, **inputs})
        assert (expected.shape, expected.dtype.kind) == (output.shape, output.dtype.kind), rust
        np.testing.assert_allclose(output.astype(float), expected, rtol=1e-5, atol=1e-5, err_msg=rust)


def test_a_scan_along_another_axis_gets_a_warning():
    module = rk.compile(
        """#[cutile::module] mod kernels { use cutile::core::*; #[cutile::entry()]
        fn k(z: &mut Tensor<f32, { [4, 8] }>, x: &Tensor<f32, { [4, 8] }>) {
            let sums: Tile<f32, { [4, 8] }> = scan_sum(x.load_like(z), 1, reverse::Forward, 0.0f32);
            z.store(sums);
        } }"""
    )
    assert [(warning.line, "along axis 0" in warning.message) for warning in module.warnings] == [(3, True)]
    x, out = np.arange(32, dtype=np.float32).reshape(4, 8), np.zeros((4, 8), np.float32)
    module.k.on("sim")(out, x)
    # If a later cuTile-rs takes the axis, this fails and the warning must go.
    assert np.array_equal(out, x.cumsum(axis=0))
