"""A launch that is encoded, pickled and decoded runs on the simulator just as the original would."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import rustkernel as rk
from rustkernel import devices
from rustkernel.api.kernel import unwrap
from rustkernel.launch import wire
from support import ARCH, build, floats, poison, source


class Connection:
    """Both ends of a connection, with a pickle in between."""

    def __init__(self, resolve=None):
        self.encoder, self.decoder = wire.Encoder(), wire.Decoder(resolve)

    def send(self, launch, form=wire.by_value, config=None):
        message = self.encoder.encode(launch, list(map(form, launch.buffers)), config)
        self.last = pickle.loads(pickle.dumps(message))
        return self.decoder.decode(self.last)


def prepare(kernel, *args):
    return unwrap(kernel).prepare(args)


def output_of(launch):
    assert devices.simulator().run(launch).fault is None
    return launch.written[0].view


def test_arrays_by_value_are_copies_with_their_dtypes_and_shapes():
    x, out = floats(4, 8), poison(4, 8)
    received = Connection().send(prepare(build("basics").scale, x, 2.0, out))
    assert np.array_equal(output_of(received), 2 * x)
    assert np.isnan(out).all()


def test_raw_bytes_are_enough_to_run_a_kernel():
    received = Connection().send(prepare(build("basics").scale, floats(8), 2.0, poison(8)), wire.as_raw_bytes)
    assert output_of(received).tobytes() == (2 * floats(8)).tobytes()


def test_a_reference_stands_for_an_array_that_the_receiver_holds():
    held = {"a": floats(8, seed=1), "out": poison(8)}
    connection = Connection(lambda reference: held[reference.key])
    launch = prepare(build("basics").scale, floats(8), 2.0, poison(8))
    output_of(connection.send(launch, lambda buffer: wire.by_reference(buffer, buffer.parameter.name)))
    assert np.array_equal(held["out"], 2 * held["a"])


def test_shared_memory_is_resolved_and_a_failure_to_resolve_it_keeps_the_upload():
    allocation, handles = np.concatenate([floats(8), poison(8)]), {}

    def as_ipc(buffer):
        return wire.WireArray(wire.IpcMemory(b"handle", buffer.address - allocation.ctypes.data, buffer.array.nbytes))

    connection = Connection(lambda shared: handles[shared.handle][shared.offset : shared.offset + shared.size])
    launch = prepare(build("basics").scale, allocation[:8], 2.0, allocation[8:])
    with pytest.raises(KeyError):
        connection.send(launch, as_ipc)
    handles[b"handle"] = allocation.view("u1")
    output_of(connection.send(launch, as_ipc))
    assert np.array_equal(allocation[8:], 2 * floats(8))


def test_a_strided_tile_launch_keeps_its_strides():
    x, out = floats(128)[::2], poison(128)[::2]
    received = Connection().send(prepare(build("tiles/add", "cutile").add, out, x, x))
    assert np.array_equal(output_of(received), 2 * x)


def test_the_code_travels_once_and_kernels_of_one_module_share_it():
    connection, module = Connection(), build("basics")
    first = connection.send(prepare(module.scale, floats(8), 2.0, poison(8)))
    assert connection.last.upload.artifact == first.artifact
    second = connection.send(prepare(module.scale, floats(100), 3.0, poison(100)))
    assert (connection.last.upload, second.kernel) == (None, first.kernel)
    assert np.array_equal(output_of(second), 3 * floats(100))
    assert connection.send(prepare(module.increment, np.zeros(4, "u4"))).kernel.module is first.kernel.module


def test_the_receiver_drops_a_kernel_that_the_sender_no_longer_has():
    connection = Connection()
    launch = prepare(rk.compile(source("basics"), "rustc", ARCH).scale, floats(8), 2.0, poison(8))
    received = weakref.ref(connection.send(launch).kernel)
    assert received()
    del launch
    gc.collect()
    connection.send(prepare(build("basics").scale, floats(8), 2.0, poison(8)))
    assert received() is None


def test_the_configuration_travels_only_when_it_is_passed():
    launch = prepare(build("basics").scale.on("sim", timeout=5), floats(8), 2.0, poison(8))
    assert Connection().send(launch).config.timeout is None
    assert Connection().send(launch, config=launch.config).config == launch.config


def test_an_array_can_be_left_out():
    launch = prepare(build("basics").scale, floats(8), 2.0, poison(8))
    received = Connection().send(launch, lambda buffer: None)
    assert (received.buffers, received.values) == ([], launch.values)


def test_a_modules_statics_outlive_the_kernel_that_the_sender_has_dropped():
    connection, compiled = Connection(), unwrap(rk.compile(source("basics"), "rustc", ARCH).count_calls).compiled
    for calls in (1, 2):
        binder = compiled.module.kernel(compiled.signature).choose_binder((), {})
        launch = binder.bind([np.zeros(1, "u4")], {}, wire.LaunchConfig((1, 1, 1), (1, 1, 1)))
        assert output_of(connection.send(launch))[0] == calls
        del binder, launch
        gc.collect()
        connection.send(prepare(rk.compile(source("printing"), "rustc", ARCH).hello[1, 1]))
        gc.collect()
