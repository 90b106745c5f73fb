"""The asynchronous and cluster instructions against NumPy, on the simulator and on the hardware."""

import math
import re
import warnings

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from rustkernel.simulator import sampling
from rustkernel.simulator.grid import Grid
from support import hopper, line_of, poison

pytestmark = pytest.mark.filterwarnings("error")

WORDS, UNTOUCHED = 4096, 0xEE
SWIZZLES = [None, 32, 64, 128]


@pytest.fixture
def copies(compiler):
    return hopper("copies", compiler)


def random_bits(rng, shape, dtype="u4"):
    return rng.integers(256, size=(*shape[:-1], shape[-1] * np.dtype(dtype).itemsize), dtype="u1").view(dtype)


def random_box(rng, rank, swizzle, may_start_before):
    """Returns a view with padded rows, a box, the box's corner, and an offset in the tile."""
    dtype = np.dtype(rng.choice(["u1", "u2", "u4", "u8"]))
    step = 16 // dtype.itemsize
    row = swizzle // dtype.itemsize >> rng.choice([0, 0, 1]) if swizzle else step * rng.integers(1, 6)
    box = [*rng.integers(1, [0, 0, 24, 7, 5, 4][rank] or 2, rank - 1), row]
    shape = [int(rng.integers(1, 2 * side + 2)) for side in box]
    array = random_bits(rng, [*shape[:-1], -(-shape[-1] // step) * step + step], dtype)
    corner = np.array(
        [rng.integers(-(side // 2) * may_start_before, size) for side, size in zip(box, shape, strict=True)]
    )
    corner[-1] -= corner[-1] % step
    return array, shape[-1], box, corner, 128 * int(rng.integers(8))


def box_elements(array, box, corner, swizzle, offset):
    """Yields the index in the array of each element of a box, or None outside it, and its byte in shared memory."""
    pitch = max(box[-1] * array.itemsize, swizzle or 0)
    for number, steps in enumerate(np.ndindex(*box)):
        byte = offset + number // box[-1] * pitch + steps[-1] * array.itemsize
        line, chunk = divmod(byte // 16, 8)
        chunk ^= line % (swizzle // 16) if swizzle else 0
        index = corner + steps
        is_inside = (index >= 0).all() and (index < array.shape).all()
        yield tuple(index) if is_inside else None, 128 * line + 16 * chunk + byte % 16


def on_device(array, device):
    """A view is mapped in place only on its own device."""
    return pytest.importorskip("cupy").asarray(array) if device == "gpu" else array.copy()


@pytest.mark.parametrize("swizzle", SWIZZLES)
@pytest.mark.parametrize("rank", range(1, 6))
def test_a_tensor_load_swizzles_and_fills_with_zeros(copies, device, rank, swizzle):
    rng = np.random.default_rng([rank, swizzle or 0])
    for _ in range(5):
        padded, width, box, corner, offset = random_box(rng, rank, swizzle, may_start_before=True)
        array, expected = padded[..., :width], np.full(4 * WORDS, UNTOUCHED, "u1").view(padded.dtype)
        for index, byte in box_elements(array, box, corner, swizzle, offset):
            expected[byte // array.itemsize] = array[index] if index else 0
        tensor_map, out = rk.tensor_map(on_device(padded, device)[..., :width], box, swizzle), poison(WORDS, dtype="u4")
        copies.tensor_load[1, 128](tensor_map, corner[::-1].astype("i4"), offset, math.prod(box) * array.itemsize, out)
        assert np.array_equal(out.view(array.dtype), expected), (array.shape, box, corner, offset)


@pytest.mark.parametrize("swizzle", SWIZZLES)
@pytest.mark.parametrize("rank", range(1, 6))
def test_a_tensor_store_swizzles_and_clips(copies, device, rank, swizzle):
    rng = np.random.default_rng([rank, swizzle or 0, 1])
    for _ in range(5):
        expected, width, box, corner, offset = random_box(rng, rank, swizzle, may_start_before=False)
        padded, tile = on_device(expected, device), random_bits(rng, [WORDS])
        # A store is clipped in chunks of 16 bytes.
        reach = width + -width % (16 // expected.itemsize)
        for index, byte in box_elements(expected[..., :reach], box, corner, swizzle, offset):
            if index:
                expected[index] = tile.view(expected.dtype)[byte // expected.itemsize]
        # Most of these rows are not a multiple of 16 bytes, which causes a warning.
        with warnings.catch_warnings(action="ignore"):
            tensor_map = rk.tensor_map(padded[..., :width], box, swizzle, mutable=True)
        copies.tensor_store[1, 128](tensor_map, corner[::-1].astype("i4"), offset, tile)
        # The simulator's memory ends with the view's last element.
        end = None if device == "gpu" else width - expected.shape[-1]
        assert padded.ravel()[:end].tolist() == expected.ravel()[:end].tolist(), (width, box, corner, offset)


REDUCTIONS = {
    "add": (np.add, ["u4", "i4", "u8", "f2", ml_dtypes.bfloat16, "f4", "f8"]),
    "min": (np.minimum, ["u4", "i4", "u8", "i8", "f2", ml_dtypes.bfloat16]),
    "max": (np.maximum, ["u4", "i4", "u8", "i8", "f2", ml_dtypes.bfloat16]),
    "and": (np.bitwise_and, ["u4", "i4", "u8"]),
    "or": (np.bitwise_or, ["u4", "u8"]),
    "xor": (np.bitwise_xor, ["u4", "u8"]),
    "inc": (lambda old, limit: np.where(old >= limit, 0, old + 1), ["u4"]),
    "dec": (lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1), ["u4"]),
}


@pytest.mark.parametrize("operation", REDUCTIONS)
def test_a_tensor_reduction_combines_every_block(copies, device, operation):
    (update, dtypes), rng = REDUCTIONS[operation], np.random.default_rng(0)
    for dtype in map(np.dtype, dtypes):
        values = rng.normal(0, 4, 4 * WORDS // dtype.itemsize + 96)
        values = values.astype("i8").astype(dtype) if dtype.kind in "iu" else values.astype(dtype)
        array, tile = values[:96].reshape(6, 16), values[96:]
        expected, operand = array, tile[:96].reshape(6, 16)
        for _ in range(3):
            expected = update(expected, operand)
        tensor_map = rk.tensor_map(array, (8, 16), mutable=True)
        copies.tensor_reduce[3, 128](tensor_map, list(REDUCTIONS).index(operation), tile.view("u4"))
        assert array.tobytes() == expected.tobytes(), dtype


def test_a_multicast_reaches_the_blocks_of_its_mask(copies, device):
    rng = np.random.default_rng(0)
    for _ in range(4):
        x, masks, out = random_bits(rng, (8, 32)), rng.integers(1, 16, 4, "u2"), poison(8, WORDS, dtype="u4")
        copies.multicast[8, 128](rk.tensor_map(x, (1, 32)), masks, out)
        for block, sender in np.ndindex(8, 4):
            expected = x[block // 4 * 4 + sender] if masks[sender] >> block % 4 & 1 else 0xEEEEEEEE
            assert (out[block, 32 * sender : 32 * sender + 32] == expected).all()


def test_cp_async_copies_its_source_size_and_fills_the_rest(copies, device):
    rng, out = np.random.default_rng(0), poison(8, 128, 4, dtype="u4")
    x, sizes, byte = random_bits(rng, (128, 4)), rng.integers(17, size=(128, 1), dtype="u4"), np.arange(16)
    copies.thread_copies[1, 128](x, sizes, out)
    ways = [(4, 4), (8, 8), (16, 16), (16, 16), (4, sizes), (8, sizes), (16, sizes), (16, 16 * (sizes >= 8))]
    for copied, (written, read) in zip(out.view("u1"), ways, strict=True):
        assert np.array_equal(copied, np.where(byte < written, x.view("u1") * (byte < read), UNTOUCHED))


@pytest.mark.parametrize("size", [16, 1008, 4 * WORDS])
def test_bulk_copies_go_between_global_memory_and_two_blocks(copies, device, size):
    x, out, total = (
        random_bits(np.random.default_rng(size), (4, WORDS)),
        np.zeros((4, WORDS), "u4"),
        np.ones(WORDS, "u4"),
    )
    copies.bulk_relay[4, 1](x, size, out, total)
    x[:, size // 4 :] = 0
    assert np.array_equal(out, x[[1, 0, 3, 2]]) and np.array_equal(total, 1 + x.sum(0, dtype="u4"))


def test_registers_are_sent_to_another_block(copies, device):
    x, out = random_bits(np.random.default_rng(0), (2, 4, 128, 2)), poison(2, 4, WORDS // 2, 2, dtype="u4")
    copies.remote_stores[8, 128](x, out)
    x = np.roll(x, 1, axis=1)
    assert np.array_equal(out[:, :, :128], x) and np.array_equal(out[:, :, 128], x.sum(2, dtype="u4"))


def test_a_block_knows_its_place_in_a_cluster_of_several_axes(copies, device):
    numbers, out = np.arange(48).reshape(4, 3, 4), poison(4, 3, 4, 16, dtype="u4")
    copies.cluster_registers[(4, 3, 4), 1](out)
    for z, y, x in np.ndindex(4, 3, 4):
        rank, members = x % 2 + z % 2 * 2, numbers[z & 2 : (z & 2) + 2, y, x & 2 : (x & 2) + 2].ravel()
        cluster = (z // 2 * 3 + y) * 2 + x // 2
        assert out[z, y, x].tolist() == [x % 2, 0, z % 2, 2, 1, 2, rank, 4, cluster, 12, rank, 2, *members]


@pytest.mark.parametrize("seed", range(3))
def test_an_mbarrier_counts_arrivals_and_bytes(copies, device, seed):
    arrive, drop, expect, complete, arrive_and_expect, no_complete = range(6)
    rng, steps, expected = np.random.default_rng(seed), [], []
    count, pending, outstanding, phase = 12, 12, 0, 0
    while len(steps) < 150:
        operation, n = int(rng.integers(6)), int(rng.integers(1, 4))
        arrivals = {arrive: n, drop: n, arrive_and_expect: 1, no_complete: n}.get(operation, 0)
        if arrivals + (operation == no_complete) > pending or (operation == drop and count - n < 4):
            continue
        n = outstanding if operation == complete else n
        steps.append([operation, n])
        seen, pending, count = pending * (operation == no_complete), pending - arrivals, count - n * (operation == drop)
        outstanding += {expect: n, arrive_and_expect: n, complete: -n}.get(operation, 0)
        if not pending and not outstanding:
            pending, phase = count, phase + 1
        expected.append([phase % 2, seen])
    copies.mbarrier_script[1, 1](12, np.array(steps, "u4"), out := poison(150, 2, dtype="u4"))
    assert out.tolist() == expected and phase > 5


def test_named_barriers_reduce_over_their_own_warps(copies, device):
    votes = np.random.default_rng(0).random((8, 64)) < np.array([0, 0.1, 0.5, 1] * 2)[:, None]
    copies.named_votes[2, 256](votes.astype("u4"), out := poison(8, 64, 4, dtype="u4"))
    assert (out == np.stack([votes.sum(1), votes.all(1), ~votes.all(1), np.zeros(8)], 1)[:, None]).all()


@pytest.mark.parametrize("blocks", [1, 12])
def test_warpgroups_take_turns_at_named_barriers(copies, device, blocks):
    expected = np.arange(128, dtype="u4")
    for _ in range(5):
        expected = (expected * 3 + 1) * 5 + 1
    copies.ping_pong[blocks, 384](5, out := poison(blocks, 128, dtype="u4"))
    assert (out == expected).all()


def test_a_barrier_with_no_count_cannot_meet_a_counted_arrival(copies):
    """This is for the simulator only: on an H100 it is an illegal instruction, which ends the CUDA context."""
    kernel = copies.wait_for_a_row.on("sim")[1, 96]
    with pytest.raises(rk.BarrierDivergence, match="barrier 1 has no count here, and a count of 96 on line") as caught:
        kernel(False, poison(2, 32, dtype="u4"))
    assert "Give both the same count" in str(caught.value)
    assert caught.value.thread == (32, 0, 0)
    kernel(True, out := poison(2, 32, dtype="u4"))
    assert (out == 3 * np.arange(32)).all()


@pytest.mark.parametrize(
    ("at", "offset", "message", "hint"),
    [
        ([0, 0], 64, "must be aligned to 128 bytes, and is byte 64 of `TILE`", "multiple of 128"),
        ([0, 0], 4 * WORDS - 128, "write to `TILE[4096]`, which is out of bounds", "hold the whole copy"),
        ([3, 0], 0, "must start at a multiple of 16 bytes in its row, not at element 3", "multiple of 4"),
        ([0], 0, "has 1 coordinates, and its tensor map has 2 axes", "2d instruction"),
    ],
)
def test_a_tensor_load_that_a_gpu_would_refuse_is_a_fault(at, offset, message, hint):
    tensor_map, load = rk.tensor_map(np.zeros((8, 32), "u4"), (8, 8)), hopper("copies").tensor_load[1, 128].on("sim")
    with pytest.raises(rk.MemoryFault, match=re.escape(message)) as caught:
        load(tensor_map, np.array(at, "i4"), offset, 256, poison(WORDS, dtype="u4"))
    assert hint in caught.value.hint


def test_a_tensor_store_that_a_gpu_would_refuse_is_a_fault():
    array, x, module = np.zeros((8, 32), "f4"), np.zeros(WORDS, "u4"), hopper("copies")
    store, writable = module.tensor_store[1, 128].on("sim"), rk.tensor_map(array, (8, 8), mutable=True)
    with pytest.raises(rk.ArgumentError, match="mutable=True"):
        store(rk.tensor_map(array, (8, 8)), np.zeros(2, "i4"), 0, x)
    with pytest.raises(rk.MemoryFault, match="negative coordinate"):
        store(writable, np.array([0, -1], "i4"), 0, x)
    with pytest.raises(rk.MemoryFault, match="no `min` reduction for f32"):
        module.tensor_reduce[1, 128].on("sim")(writable, 1, x)


def test_a_trace_counts_the_traffic_and_the_conflicts_of_copies():
    module, out = hopper("copies"), poison(WORDS, dtype="u4")

    def counts(trace, text):
        (line,) = (line for line in trace.lines if line.line == line_of("copies", text))
        return line.sectors, line.bank_conflicts

    trace = module.thread_copies[1, 128].trace(np.zeros(512, "u4"), np.full(128, 16, "u4"), out)
    # Words that are 16 bytes apart fall in 8 banks, so each of the 4 warps takes 3 extra passes.
    assert counts(trace, "cp_async_ca_4(") == (64, 12)
    assert counts(trace, "cp_async_cg_16(") == (64, 0)
    tensor_map = rk.tensor_map(np.zeros((6, 64), "u4"), (8, 16), 64)
    trace = module.tensor_load[1, 128].trace(tensor_map, np.array([4, 0], "i4"), 0, 512, out)
    assert counts(trace, "2d_g2s(to") == (6 * 3, 0)


@pytest.mark.parametrize(
    ("starts", "ends", "message"), [(False, True, "may not have started"), (True, False, "may exit")]
)
def test_using_a_block_that_may_not_be_running_gives_a_warning(starts, ends, message):
    with pytest.warns(UserWarning, match=message) as caught:
        hopper("copies").neighbours[2, 1].on("sim")(starts, ends, out := np.array([1, 0], "u4"))
    assert out.tolist() == [1, 0] and len(caught) == 1 and "cluster_sync()" in str(caught[0].message)


READ, WRITE, RELEASE, ACQUIRE = range(4)


def random_handovers(rng):
    """Returns steps in which each access is handed what it needs, except that one wait may have been left out."""
    steps, last_users, flag = [], set(), 0
    for _ in range(7):
        action = rng.choice([READ, WRITE])
        users = set(rng.choice(4, 1 if action == WRITE else rng.integers(1, 5)).tolist())
        for earlier in last_users:
            steps += [[earlier, RELEASE, flag], *([user, ACQUIRE, flag] for user in users - {earlier})]
            flag += 1
        steps, last_users = steps + [[user, action, 0] for user in users], users
    waits = [number for number, step in enumerate(steps) if step[1] == ACQUIRE]
    return np.delete(np.array(steps, "u4"), rng.choice(waits), 0)


def has_race(steps):
    """Tracks the set of earlier steps that each warp knows."""
    known, released, accesses = [set() for _ in range(4)], {}, []
    for number, (warp, action, operand) in enumerate(steps.tolist()):
        if action == RELEASE:
            released[operand] = set(known[warp])
        elif action == ACQUIRE:
            known[warp] |= released[operand]
        elif any(WRITE in (action, kind) and earlier not in known[warp] for earlier, kind in accesses):
            return True
        else:
            accesses.append((number, action))
        known[warp].add(number)
    return False


@pytest.mark.parametrize("uses_mbarriers", [False, True])
def test_repeated_handovers_get_the_brute_force_verdict(uses_mbarriers):
    rng, verdicts, kernel = np.random.default_rng(0), [], hopper("copies").handovers[1, 128].on("sim")
    for _ in range(25):
        verdicts.append(has_race(steps := random_handovers(rng)))
        try:
            kernel(steps, uses_mbarriers, np.zeros(128, "u4"))
        except rk.DataRace:
            assert verdicts[-1], steps
        else:
            assert not verdicts[-1], steps
    assert 5 < sum(verdicts) < 20


def test_a_sample_of_a_launch_has_whole_clusters():
    workload, grid = (
        sampling.Workload(4800, 1024, are_blocks_independent=True),
        Grid((40, 30, 4), (1024, 1, 1), (2, 1, 2)),
    )
    strata = sampling.whole_clusters(sampling.sample(1 << 20)(workload), grid)
    blocks = np.concatenate([stratum.blocks for stratum in strata])
    assert len(set(blocks)) == len(blocks) < 400
    assert (blocks.reshape(-1, 4) - blocks[::4, None] == [0, 1, 1200, 1201]).all()
    assert sum(len(stratum.blocks) * stratum.scale for stratum in strata) == pytest.approx(4800)
