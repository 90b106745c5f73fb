"""`rk.tensor_map`: its rules, and launches that take one."""

import gc
import itertools
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest

import rustkernel as rk
from rustkernel.api.kernel import unwrap
from rustkernel.launch import wire
from rustkernel.model.tensor_maps import TensorMapFields
from rustkernel.runtime.run import FastRun
from support import floats, hopper, poison

BOX = (16, 64)
X = floats(40, 136, dtype="f2")
GRID = (3, 3)


@pytest.fixture(params=["by_pointer", "by_value"])
def copy(request, compiler):
    return hopper("launching", compiler)[request.param][GRID, 1]


def maps(source, target, swizzle=None):
    return rk.tensor_map(source, BOX, swizzle), rk.tensor_map(target, BOX, swizzle, mutable=True)


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        ([[1.0]], {}, "it got a value of type list"),
        (X.astype("c16"), {}, "the array is complex128"),
        (X.astype(">f2"), {}, "native byte order"),
        (np.zeros(()), {"box": ()}, "has 0 axes"),
        (np.zeros((2,) * 6), {"box": (2,) * 6}, "has 6 axes"),
        (X[:0], {}, r"shape is \(0, 136\)"),
        (X, {"box": 64}, "a side for each axis"),
        (X, {"box": (16, 64.0)}, "a count for each axis"),
        (X, {"box": (0, 64)}, "from 1 to 256"),
        (X, {"box": (257, 64)}, "from 1 to 256"),
        (X, {"box": (16, 12)}, "24 bytes, and not a multiple of 16. Use a multiple of 8"),
        (X, {"swizzle": 64}, "more than the swizzle's 64. Use at most 32"),
        (X, {"swizzle": True}, "`swizzle` cannot be True"),
        (X, {"mutable": "yes"}, "`mutable` cannot be 'yes'"),
        (X.astype("f4"), {"box": (256, 256)}, "262144 bytes"),
        (X.T, {}, "last axis is not contiguous"),
        (X[::-1], {}, "from 0 to below"),
        (X[:, :130].copy(), {}, r"rows have 136 elements, and pass its view \[\.\.\., :130\]"),
        (read_only(X), {"mutable": True}, "read-only"),
        (np.lib.stride_tricks.as_strided(X, (4, 64), (16, 2)), {"mutable": True}, "overlap each other"),
    ],
    ids=itertools.count(),
)
def test_a_map_that_the_driver_would_refuse_is_refused(array, options, message):
    with pytest.raises(rk.ArgumentError, match=message):
        rk.tensor_map(array, **{"box": BOX} | options)


@pytest.mark.gpu
def test_our_verdicts_are_the_drivers(cupy):
    from rustkernel.devices.cuda import tensor_maps

    hopper("launching")
    random, memory, verdicts = np.random.default_rng(0), cupy.zeros(1024, "u1"), []
    for _ in range(4000):
        size, rank, swizzle = (int(random.choice(c)) for c in ([1, 2, 4, 8], range(1, 6), [0, 0, 0, 32, 64, 128]))
        shape = tuple(random.choice([2, 3, 64, 1000], rank).tolist())
        box = (*random.choice([1, 1, 1, 2, 57, 113, 227, 256, 257], rank - 1).tolist(), int(4 * random.integers(1, 18)))
        strides = (*random.choice([0, 8, 16, 48, 4096, 4096, 1 << 20, 1 << 20, 1 << 40], rank - 1).tolist(), size)
        start = memory.data + int(random.choice([0, 0, 0, 8, 16, 32]))
        unbounded = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start.ptr, 1 << 60, memory, 0), 0)
        array = cupy.ndarray(shape, f"u{size}", unbounded, strides)
        fields = TensorMapFields(start.ptr, f"u{8 * size}", shape[::-1], strides[::-1], box[::-1], swizzle, False)
        ours, theirs = accepts(rk.tensor_map, array, box, swizzle or None), accepts(tensor_maps.encode, fields)
        assert ours == theirs, fields
        verdicts.append(ours)
    assert 200 < sum(verdicts) < 3800
    # These two boxes lie on either side of the limit on a box's bytes.
    for box in [(228, 256), (229, 256)]:
        fields = TensorMapFields(memory.data.ptr, "u32", (16, 16), (4, 64), box[::-1], 0, False)
        assert accepts(rk.tensor_map, memory.view("u4").reshape(16, 16), box) == accepts(tensor_maps.encode, fields)


def accepts(function, *args):
    try:
        return bool(function(*args))
    except rk.ArgumentError:
        return False


@pytest.mark.parametrize(("dtype", "swizzle"), [("f2", None), (ml_dtypes.bfloat16, 128)])
def test_a_kernel_copies_through_maps(copy, device, dtype, swizzle):
    x, out = X.astype(dtype), np.zeros(X.shape, dtype)
    copy.check(*maps(x, out, swizzle), expect=x, rtol=0)
    assert not out.any()
    assert copy(*maps(x, out, swizzle)).outputs["target"] is out
    assert np.array_equal(out, x)


def test_a_view_is_mapped_in_place_and_reads_zeros_past_its_edges(copy, device):
    whole, expected = np.ones((50, 200), "f2"), np.ones((50, 200), "f2")
    expected[1:41, 8:144] = np.pad(X[:30, :99], ((0, 10), (0, 37)))
    copy(*maps(X[:30, :99], whole[1:41, 8:144]))
    assert np.array_equal(whole, expected)


def test_check_finds_the_boxes_that_were_not_stored(copy, device):
    with pytest.raises(rk.Mismatch, match="1,088"):
        copy[(3, 2), 1].check(*maps(X, X.copy()), expect=X)


def test_maps_serve_bench_compare_and_tune(device):
    copy, out = hopper("launching").by_value[GRID, 1], poison(*X.shape, dtype="f2")
    assert copy.bench(*maps(X, out)).device == device
    sweep = copy.tune(*maps(X, out), space={"COPIES": [0, 1]}, expect=X)
    assert sweep.best == {"COPIES": 1} and np.isnan(out).all()
    (row,) = rk.compare({"copy": lambda: copy(*maps(X, out))}, reference=X).rows
    assert row["matches"]


def test_rows_that_a_store_would_overrun_cause_a_warning():
    with pytest.warns(UserWarning, match=r"overwrite the 10 bytes after each row.*multiple of 8 elements"):
        rk.tensor_map(X[:, :99], BOX, mutable=True)


def test_a_map_keeps_its_array_alive():
    array = X.copy()
    reference, tensor_map = weakref.ref(array), rk.tensor_map(array, BOX)
    del array
    gc.collect()
    assert tensor_map.array is reference()
    assert repr(tensor_map) == "<tensor map of float16[40, 136], box=(16, 64), swizzle=None, mutable=False>"


def test_maps_take_part_in_the_overlap_check(copy):
    x = X.copy()
    with pytest.raises(rk.ArgumentError, match=r"`target` is a mutable tensor map.*shares memory with `source`"):
        copy(*maps(x[20:], x[:21]))
    kernel, y = hopper("launching").before_an_output.on("sim"), floats(1000)
    with pytest.raises(rk.ArgumentError, match="shares memory with `_map`"):
        kernel(rk.tensor_map(y, 4), floats(1000), y)
    kernel.check(rk.tensor_map(y[:4], 4), y, poison(1000), expect=y)


def test_only_a_map_will_do_for_a_descriptor(copy):
    with pytest.raises(rk.ArgumentError, match=r"`source` is .*TmaDescriptor, but it got an array. Pass rk.tensor_map"):
        copy(X, maps(X, X.copy())[1])
    with pytest.raises(rk.ArgumentError, match="make it a parameter of its own"):
        hopper("launching").several[1, 1]([rk.tensor_map(X, BOX)])


def test_a_map_that_the_kernel_stores_through_must_be_mutable(copy):
    assert [(each.is_read, each.mutable) for each in copy.signature.parameters] == [(True, False), (False, True)]
    with pytest.raises(rk.ArgumentError, match=r"`target` .* the kernel stores through it.*Pass mutable=True"):
        copy(rk.tensor_map(X, BOX), rk.tensor_map(X.copy(), BOX))


def test_maps_cross_the_wire(copy):
    encoder, decoder = wire.Encoder(), wire.Decoder(None)
    # The second launch has no upload, and differs in which map is mutable.
    for args in (
        [rk.tensor_map(X.copy(), BOX, mutable=True) for _ in range(2)],
        maps(X[:, :128], poison(40, 128, dtype="f2")),
    ):
        launch = unwrap(copy).prepare(args)
        received = decoder.decode(
            pickle.loads(pickle.dumps(encoder.encode(launch, [*map(wire.by_value, launch.buffers)])))
        )
    assert len(received.written) == 1 and rk.devices.simulator().run(received).fault is None
    assert np.array_equal(received.written[0].view, X[:, :128])


@pytest.mark.gpu
def test_maps_work_in_isolated_launches(copy, cupy):
    for library in (np, cupy):
        out = library.zeros((40, 200), "f2")
        copy.on("isolated")(*maps(library.asarray(X), out[:, :136]))
        assert np.array_equal(cupy.asnumpy(out), np.pad(X, ((0, 0), (0, 64))))


@pytest.mark.gpu
def test_a_graph_captures_maps_that_no_launch_has_used(copy, cupy):
    stream, x, outs = cupy.cuda.Stream(non_blocking=True), cupy.asarray(X), cupy.zeros((3, *X.shape), "f2")
    queued = copy.on(stream=stream)
    queued(*maps(x, outs[0]))
    with stream:
        stream.begin_capture()
        queued(*maps(x, outs[1]))
        queued(*maps(outs[1], outs[2]))
        graph = stream.end_capture()
    gc.collect()
    graph.launch(stream)
    stream.synchronize()
    assert np.array_equal(outs.get(), np.stack([X] * 3))


@pytest.mark.gpu
def test_repeated_launches_on_a_stream_follow_their_maps(copy, cupy):
    queued, x, outs = copy.on(stream=cupy.cuda.Stream.null), cupy.asarray(X), cupy.zeros((3, *X.shape), "f2")
    for _ in range(3):
        outs[...] = 0
        runs = [queued(*maps(x, out)) for out in outs]
        assert np.array_equal(outs.get(), np.stack([X] * 3))
    assert all(isinstance(run, FastRun) for run in runs)
    with pytest.raises(rk.ArgumentError, match="shares memory"):
        queued(*maps(outs[0], outs[0]))


@pytest.mark.gpu
def test_maps_of_pytorch_tensors(copy):
    torch = pytest.importorskip("torch")
    x = torch.randn(40, 200, dtype=torch.bfloat16, device="cuda")
    out = torch.zeros_like(x[:, :136])
    copy(*maps(x[:, :136], out, 128))
    assert torch.equal(out, x[:, :136])
    with pytest.raises(rk.ArgumentError, match="does not start at a multiple of 16 bytes"):
        rk.tensor_map(x[:, 1:], BOX)
