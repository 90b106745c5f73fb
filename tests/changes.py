"""What a reader does for each item under a tutorial's "Change something", and what should come of it."""

from typing import NamedTuple


class Step(NamedTuple):
    cell: str
    """Text that only one code cell above the section holds. With no `edits`, text that no cell holds is a new cell."""
    edits: tuple[tuple[str, str], ...] = ()
    """Each replaces every occurrence of some text."""
    error: str | None = None


class Change(NamedTuple):
    quotes: tuple[str, ...]
    """The words of the item that the steps follow, so that neither can change without the other."""
    steps: tuple[Step, ...]
    breaks: bool = False
    """Whether it leaves a kernel broken, so that the cells that use that kernel need not work."""
    needs_gpu: bool = False


def edit(cell, *texts, error=None):
    return Step(cell, tuple(zip(texts[::2], texts[1::2], strict=True)), error)


def run(cell, error=None):
    return Step(cell, (), error)


def change(quotes, *steps, needs_gpu=False):
    return Change((quotes,) if isinstance(quotes, str) else quotes, steps, any(one.error for one in steps), needs_gpu)


SECOND_STAGED = '--run "staged(x, out)" --expect "wanted"'
SMALL_FLAGS = '--device sim --run "staged(x[:136], out[:128])" --expect "wanted[:128]"'
HALO_LOAD = "        unsafe { NEAR[t + 64] = x[j + 64] };\n"
HALO = f"    if t < 8 && j + 64 < x.len() {{\n{HALO_LOAD}    }}\n"
BARRIER = "    thread::sync_threads();\n"
BLUR_BENCH = "blur.bench(photo, radius, np.zeros_like(photo))"
BROADCAST = 'every.trace(xp.ones(64, "f4"), 0, xp.zeros(64, "f4"))'
FLOAT_SUM = 'by_floats[blocks, 256](x.astype("f4") / 7, xp.zeros(1, "f4")).outputs'
SMALL_PRODUCT = 'tiled.on("sim")(a[:32, :32].copy(), b[:32, :32].copy(), c[:32, :32].copy())'
HALF_A_WARP = 'fragments.on("sim")[1, 32](numbers, numbers[:128], np.zeros((32, 16), "f4"))'
REAL_WEIGHTS = 'PersistentDecoder(*load("HuggingFaceTB/SmolLM2-135M-Instruct")[1:])'
PLAIN_STORE = "unsafe { *(&raw const *to as *mut f32) = value }"
SMALL_GEMM = 'gemm.on("sim")[(1, 1), 128](*small)'
SMALL_PIPELINE = 'pipelined.on("sim")[(1, 1), 160](*small)'
SMALL_IN_TURN = 'in_turn.on("sim")[(1, 1), 128](*small)'
PIPELINE_FLAGS = '--run "pipelined[grid, 160](*maps, n, c)" --expect "wanted"'
IN_TURN_FLAGS = '--run "in_turn[grid, 128](*maps, n, c)" --expect "wanted"'
MULTIPLY = "                multiply(&mut sums, ring.add(slot * STAGE));\n"
RELEASE = "                barrier::mbarrier_arrive(empty.add(slot));\n"
TRANSPOSED = "a[col * n + k] * b[k * n + row]"
SHIFT, DIVISION = "(value as usize / 8) as f32", "(value as usize / x.len()) as f32"
RESOURCES = "sweep.kernel.specialize(c, a, b).resources"
HINT = "lambda BM, BN: 8 if BM * BN > 2**14 else 4"
WITH_CLUSTER = """from distributed import Client
with Client(n_workers=1, processes=False, dashboard_address=None) as client:
    sweep = gemm.tune(c, a, b, space=space, expect=wanted, client=client)
assert sweep.best"""
STOP = "        if t == 40 && reach == 8 { cuda_device::debug::breakpoint(); }\n"
ADDITION = "        unsafe { SO_FAR[t] += earlier };"
STOPPED = 'assert "Thread 40 is about to run line 14. No other" in repr(running[1, 64].debug(x[:64], out[:64]))'
ENDLESS = 'assert "KernelTimeout" in repr(shares[2, 48].on(timeout=1).debug(x, out))'

CHANGES = {
    "01": [
        change(
            "(a * x[j]).cos()",
            edit("pub fn saxpy", "a * x[j]", "(a * x[j]).cos()", "2 * x + y", "np.cos(2 * x) + y"),
        )
    ],
    "02": [
        change(
            ("sign[7, 8]", "sign[1, 64]"),
            edit("sign[4, 16](names)", "[4, 16]", "[7, 8]"),
            edit("sign[4, 16](names)", "[4, 16]", "[1, 64]"),
        ),
        change("sign[1, 2000]", edit("sign[4, 16](names)", "[4, 16]", "[1, 2000]", error="ArgumentError")),
    ],
    "03": [
        change("slope(x[:500], x[500:999])", run("slope(x[:500], x[500:999])")),
        change("use `i` again", edit("pub fn slope", "x[j + 1]", "x[i.get()]", error="CompileError")),
    ],
    "04": [
        change("`.clamp(…)` on `r`", edit("pub fn blur", "r.clamp(0, height - 1)", "r", error="KernelPanic")),
        change(BLUR_BENCH, run("pub fn blur"), run(f"[{BLUR_BENCH} for radius in (1, 2, 4)]")),
    ],
    "05": [
        change(
            (SMALL_FLAGS, "barrier inside"),
            edit(SECOND_STAGED, SECOND_STAGED, SMALL_FLAGS),
            edit(
                *(SECOND_STAGED, SECOND_STAGED, SMALL_FLAGS, BARRIER, "", HALO_LOAD, HALO_LOAD + BARRIER),
                error="BarrierDivergence",
            ),
        ),
        change(
            "lines for the halo", edit(SECOND_STAGED, SECOND_STAGED, SMALL_FLAGS, HALO, "", error="UninitializedRead")
        ),
    ],
    "06": [
        change(
            "of 40 and of 48",
            edit("tiled.tune", "34, 36]", "34, 36, 40, 48, 31]"),
            run("assert [row['status'] == 'ok' for row in sweep.results[-3:]] == [True, True, False]"),
        ),
        change(BROADCAST, run(BROADCAST)),
    ],
    "07": [
        change(
            "Leave the `16` out",
            edit("pub fn by_warps", "[16, 8", "[8"),
            run("kernel.check(", error="Mismatch"),
            run("pub fn by_warps"),
        ),
        change(
            ("rename it `by_floats`", FLOAT_SUM),
            edit(
                "pub fn by_atomics",
                *(' --run "add_up(by_atomics)" --expect "x.sum()"', "", "by_atomics", "by_floats"),
                *("DeviceAtomicU32", "DeviceAtomicF32", "u32", "f32"),
            ),
            run(f"assert abs({FLOAT_SUM}['total'][0] / (x.sum() / 7) - 1) < 0.1"),
        ),
    ],
    "08": [
        change(
            ("second barrier", SMALL_PRODUCT),
            edit("pub fn tiled", f"    {BARRIER}    }}", "    }"),
            run(SMALL_PRODUCT, error="DataRace"),
            run("pub fn tiled"),
        ),
        change(
            (TRANSPOSED, "`wanted.T`"),
            edit("pub fn naive", "a[row * n + k] * b[k * n + col]", TRANSPOSED, '"wanted"', '"wanted.T"'),
        ),
    ],
    "09": [
        change("`BN=64`", edit("fn by_tiles", "BN=128", "BN=64", error="Mismatch")),
        change("last `.broadcast(…)`", edit("fn by_tiles", ".broadcast(out.shape())", "", error="CompileError")),
        change("`BM=8`", edit("fn by_tiles", "BM=128", "BM=8")),
    ],
    "10": [
        change(
            ("hint `[4]`", RESOURCES),
            edit("gemm.tune", "[64, 128],", "[128],", "[64, 128, 256]", "[256]", HINT, "[4]"),
            run(RESOURCES),
        ),
        change("`client=`", run(WITH_CLUSTER)),
    ],
    "11": [
        change(
            "`- top…` out of `softmax`",
            edit("fn softmax", " - top.reshape(shape![B, 1]).broadcast(y.shape())", "", error="Mismatch"),
        ),
        change(
            "`shrink` out of `sum`",
            edit("fn attention", "sum * shrink.broadcast(shape![B, D])", "sum"),
            run("flash.check(", error="Mismatch"),
        ),
    ],
    "12": [
        change("`align(16)`", edit("pub fn double_wide", ", align(16)", "")),
        change(
            (SHIFT, DIVISION),
            edit("pub fn costs", "value * 0.1", SHIFT, "value.sqrt()", DIVISION),
            run("display(costs)"),
        ),
    ],
    "13": [
        change(
            ".fuse(library)",
            run('rk.compare({"fused": lambda fused=xp.fuse(library): fused(lat, lon)}, reference=exact(lat, lon))'),
            needs_gpu=True,
        ),
        change(
            ("`f32` to `f64`", '`"f4"` to `"f8"`'),
            edit("def library", '"f4"', '"f8"'),
            edit("pub fn haversine", "f32", "f64"),
            edit("geomspace", '"f4"', '"f8"'),
        ),
    ],
    "14": [
        change("`torch.relu`", edit("optimiser.step()", "op(2.0, first(inputs))", "torch.relu(first(inputs))")),
        change(
            "Drop the `2.0 *`",
            edit("pub fn snake_backward", "(2.0 * a", "(a"),
            run("snake.torch_op"),
            run("assert not torch.allclose(slope(op), slope(plain_snake), atol=1e-5)"),
        ),
    ],
    "15": [
        change("`most=20`", run('ask("Name a colour.", most=20)')),
        change("`angles`", edit("class Decoder", "angles = np.outer", "angles = 0 * np.outer"), run("def ask")),
        change(
            ("`splits=8`", "`2000`"),
            edit("class Decoder", "splits=8", "splits=1"),
            edit("import time", "256", "2000"),
            needs_gpu=True,
        ),
    ],
    "16": [
        change(("`PAD=4`", SMALL_GEMM), edit("--use product", "PAD=8", "PAD=4"), run(SMALL_GEMM, error="MemoryFault")),
        change(
            ("`if lane < 16 { … } else { [0.0; 4] }`", HALF_A_WARP),
            edit(
                "pub fn fragments",
                "let d = mma_m16n8k16_f32_f16([0.0; 4], a, b);",
                "let d = if lane < 16 { mma_m16n8k16_f32_f16([0.0; 4], a, b) } else { [0.0; 4] };",
            ),
            run(HALF_A_WARP, error="BarrierDivergence"),
        ),
    ],
    "17": [
        change(
            ("move the `mbarrier_arrive` above the `multiply`", SMALL_PIPELINE),
            edit("pub unsafe fn pipelined", MULTIPLY + RELEASE, RELEASE + MULTIPLY, PIPELINE_FLAGS, "--quiet"),
            run(SMALL_PIPELINE, error="DataRace"),
        ),
        change(
            "`160`",
            edit("pub unsafe fn pipelined", "(slot), 128", "(slot), 160", PIPELINE_FLAGS, "--quiet"),
            run(SMALL_PIPELINE, error="BarrierDivergence"),
        ),
        change(
            ("`wait(full, 0)`", SMALL_IN_TURN),
            edit("pub unsafe fn in_turn", "wait(full, step)", "wait(full, 0)", IN_TURN_FLAGS, "--quiet"),
            run(SMALL_IN_TURN, error="DataRace"),
        ),
    ],
    "18": [
        change(
            ("`if t == 40 && reach == 8 { cuda_device::debug::breakpoint(); }`", "`--device sim`"),
            edit("x[:64].cumsum()", ADDITION, STOP + ADDITION, "--run", "--device sim --run"),
            run(STOPPED),
        ),
        change(
            ("`half /= 1`", "`shares[2, 48].on(timeout=1).debug(x, out)`"),
            edit("half = 32", "half /= 2", "half /= 1", '--run "shares[2, 48](x, out)" --expect "wanted"', "--quiet"),
            run(ENDLESS),
        ),
    ],
    "19": [
        change(
            "`LEAD` to `SLOTS`",
            edit("--name ring", "SLOTS / 2", "SLOTS"),
            *(run(f"--name {name}") for name in ("mail", "products", "attention", "step")),
            run('random_qwen3("0.6B"'),
        ),
        change(f"`{REAL_WEIGHTS}`", run(f"{REAL_WEIGHTS}.feed([1])"), needs_gpu=True),
        change(
            ("`gpu = False`", f"`{PLAIN_STORE}`"),
            edit("%load_ext", 'gpu = rk.default_device() != "sim"', "gpu = False"),
            edit("--name mail", "to.store(if value == 0.0 { -0.0 } else { value }.to_bits(), Relaxed)", PLAIN_STORE),
            *(run(f"--name {name}") for name in ("products", "attention", "step")),
            run('random_qwen3("0.6B"', error="DataRace"),
        ),
    ],
}
