"""`k.on(client)` on a real Dask cluster, whose one worker has no Rust and no way to get it."""

import os
import pickle
import platform
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import corpus
import rustkernel as rk
from rustkernel import devices
from rustkernel.devices.remote import device as remote_device
from rustkernel.devices.remote import messages, pool
from rustkernel.launch.kinds import KernelKind
from support import ARCH, SAXPY, build, floats, hopper, line_of, poison, source, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:.*runs on the simulator of the Dask worker")

# A GPU takes minutes over this many steps, and the simulator for ever.
ENDLESS = 1 << 35
SESSION = "rustkernel.devices.remote.session"


@pytest.fixture(
    scope="module", params=[pytest.param(False, marks=pytest.mark.twin), pytest.param(True, marks=pytest.mark.gpu)]
)
def has_gpu(request):
    return request.param


@pytest.fixture(scope="module")
def cluster(has_gpu, tmp_path_factory):
    # Nothing can be made under a file, even by root.
    (file := tmp_path_factory.mktemp("worker") / "file").touch()
    settings = {f"RUSTKERNEL_{name}": str(file / name) for name in ("HOME", "CACHE")}
    settings["CUDA_VISIBLE_DEVICES"] = (os.environ.get("CUDA_VISIBLE_DEVICES") or "0") if has_gpu else ""
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}):
        # A nanny sets variables in its parent too.
        with mock.patch.dict(os.environ):
            made = LocalCluster(n_workers=1, threads_per_worker=1, env=settings, **loopback)
        with made:
            yield made


@pytest.fixture(scope="module")
def client(cluster):
    with Client(cluster.scheduler_address, set_as_default=False) as client:
        yield client


@pytest.fixture
def other_client(cluster):
    with Client(cluster.scheduler_address, set_as_default=False) as client:
        yield client


@pytest.fixture
def traffic(client, monkeypatch):
    """Returns a function that calls another, and gives the bytes that went to the worker and came back meanwhile."""
    connection(client)
    real_run, counts = client.run, [0, 0]

    async def counting_run(function, *args, **keywords):
        result = await real_run(function, *args, **keywords)
        counts[0] += len(pickle.dumps(args))
        counts[1] += len(pickle.dumps(result))
        return result

    def measure(function, *args):
        counts[:] = 0, 0
        with monkeypatch.context() as patch:
            patch.setattr(client, "run", counting_run)
            function(*args)
        return tuple(counts)

    return measure


def connection(client):
    return remote_device.for_client(client, KernelKind.SIMT, "test").connection


def on_worker(client, code):
    """Evaluates an expression on the worker, among the names of the module that holds its sessions."""
    (result,) = client.run(eval, f"eval({code!r}, vars(__import__('importlib').import_module({SESSION!r})))").values()
    return result


def is_busy(client):
    return on_worker(client, "any(session._busy_thread for session in _sessions.values())")


def test_a_call_fills_the_callers_arrays_and_names_the_device(other_client, has_gpu, recwarn):
    x, out = floats(1000), poison(1000)
    run = build("basics").scale.on(other_client)(x, 2.0, out)
    assert np.array_equal(out, 2 * x)
    assert (run.device, run.outputs["out"] is out) == ("remote", True)
    (address,) = other_client.nthreads()
    hardware = on_worker(other_client, "availability.name(0)") if has_gpu else "simulator"
    assert any("has no GPU" in str(warning.message) for warning in recwarn) != has_gpu
    other_client.close()
    for text in (repr(run), run._repr_mimebundle_()["text/html"], repr(pickle.loads(pickle.dumps(run)))):
        assert (hardware in text, address in text, "has no GPU" in text) == (True, True, not has_gpu)


def test_generic_instances_tile_variants_and_tensor_maps(client):
    x, y = floats(100, dtype="f8"), np.ones(100)
    build("generics").axpy.on(client)(2.0, x, y)
    assert np.array_equal(y, 2 * x + 1)
    whole, out = np.arange(256, dtype="i4").reshape(8, 32), np.zeros((8, 32), "i4")
    build("tile_shipped", "cutile").shift.on(client).bind(R=8, C=16)(out[:, :16], whole[:, 16:], 3)
    assert np.array_equal(out, np.pad(whole[:, 16:] + 3, ((0, 0), (0, 16))))
    source, target = floats(32, 128, dtype="f2"), np.zeros((32, 128), "f2")
    maps = rk.tensor_map(source, (16, 64)), rk.tensor_map(target, (16, 64), mutable=True)
    hopper("launching").by_pointer[(2, 2), 1].on(client)(*maps)
    assert np.array_equal(target, source)


def test_empty_read_only_and_equal_arrays(client):
    add, zeros = build("basics").add.on(client), np.zeros(8, "f4")
    add(*np.zeros((3, 0), "f4"))
    ones, out = np.frombuffer(np.ones(8, "f4").tobytes(), "f4"), np.ones(8, "f4")
    add(ones, ones, out)
    assert out.tolist() == [2] * 8
    add(ones, zeros, out)
    assert out.tolist() == [1] * 8


def test_statics_last_between_calls_and_belong_to_one_client(client, other_client):
    count, out = rk.compile(source("basics"), "rustc", ARCH).count_calls[1, 1], np.zeros(1, "u4")
    count.on(client)(out)
    count.on(client).check(out, expect=np.array([2], "u4"))
    count.on(client).bench(out)
    count.on(other_client)(out)
    assert out[0] == 1
    with pytest.raises(rk.KernelTimeout):
        build("remote").churn[1, 1].on(other_client, timeout=0.2)(ENDLESS, np.ones(1, "u8"))
    count.on(client)(out)
    assert out[0] == 2


def test_prints_and_panics_come_back(client, capsys):
    assert build("remote").churn[1, 1].on(client)(3, np.ones(1, "u8")).printed == "3 steps\n"
    assert capsys.readouterr().out == "3 steps\n"
    x = np.ones(128, "i4")
    x[70] = 0
    with pytest.raises(rk.KernelPanic, match="nothing to see") as caught:
        build("panics").fail.on(client)(5, x, np.zeros(128, "i4"))
    assert caught.value.line == line_of("panics", "nothing to see")


def test_a_wild_access_is_a_fault_and_the_next_call_works(client):
    wild = corpus.kernel("far_away").on(client)
    with pytest.raises(rk.MemoryFault):
        wild(*corpus.arguments("far_away"))
    with pytest.raises(rk.Error, match="`expect=`") as caught:
        wild.tune(*corpus.arguments("far_away"), space={"grid": [2]})
    assert "gave no result" not in str(caught.value)
    build("basics").scale.on(client).check(floats(8), 2.0, poison(8), expect=2 * floats(8))


def test_check_bench_compare_play_and_tune(client, has_gpu):
    scale, x, out = build("basics").scale.on(client), floats(32, 32), poison(32, 32)
    assert scale.check(x, 2.0, out, expect=2 * x).device == "remote"
    with pytest.raises(rk.Mismatch):
        scale.check(x, 2.0, out, expect=3 * x)
    timing = scale.bench(x, 2.0, out)
    assert (timing.device, timing.counts is None, "Dask worker" in repr(timing)) == ("remote", has_gpu, True)
    player = rk.play(scale, x, out, sliders={"k": (1.0, 2.0)})
    assert "Dask worker" in player._caption.value
    sweep = scale.tune(x, 2.0, out, space={"block": [64]}, expect=2 * x)
    assert "by 1 Dask worker" in repr(sweep)
    assert np.isnan(out).all()
    assert sweep.kernel(x, 2.0, out).device == "remote"
    comparison = rk.compare({"rust": lambda: scale(x, 2.0, poison(32, 32)), "numpy": lambda: 2 * x})
    row = comparison.rows[0]
    assert (row["matches"], row["device"], bool(row["gpu_time"])) == (True, "remote" if has_gpu else "sim", has_gpu)
    assert "Dask worker" in repr(comparison)


def test_one_setting_makes_it_a_notebooks_default(cluster, monkeypatch, capsys):
    monkeypatch.setenv("RUSTKERNEL_DEVICE", "remote")
    session = rk.Session({"x": floats(100), "y": floats(100, seed=1), "out": poison(100)})
    with pytest.raises(rk.ToolchainError, match="needs a Dask client, and none is open"):
        session.run_cell(SAXPY, run="saxpy(2.0, x, y, out)")
    with Client(cluster.scheduler_address):
        assert session.run_cell(SAXPY, run="saxpy(2.0, x, y, out)", expect="2 * x + y").device == "remote"
        assert "Dask worker" in capsys.readouterr().out
        assert rk.default_device() == "remote"
        assert session.run_cell(SAXPY, run="saxpy(2.0, x, y, out)", device="sim").device == "sim"


def test_it_compiles_for_the_workers_gpu_once_for_a_whole_module(client, monkeypatch, tmp_path):
    arch = "sm_80" if ARCH != "sm_80" else "sm_75"
    module = rk.compile(source("remote"), "rustc", ARCH)
    monkeypatch.setattr(remote_device.for_client(client, KernelKind.SIMT, "test"), "arch", arch)
    assert f"for {arch}" in repr(module.churn[1, 1].on(client)(1, np.ones(1, "u8")))
    monkeypatch.setattr("rustkernel.compilers.find_or_build_each", None)
    assert f".target {arch}" in module.unchecked_copy.on(client).ptx
    assert f".target {ARCH}" in module.unchecked_copy.ptx
    monkeypatch.setattr(remote_device.for_client(client, KernelKind.SIMT, "test"), "arch", "sm_75")
    module.save(tmp_path / "saved")
    with pytest.raises(rk.CompileError, match="must be compiled for sm_75"):
        rk.load(tmp_path / "saved", compile=False).churn[1, 1].on(client)(1, np.ones(1, "u8"))


def test_an_unchanged_array_travels_once_and_a_changed_one_is_never_stale(client, traffic):
    scale, x, out, last = build("basics").scale.on(client), floats(1 << 18), poison(1 << 18), poison(1 << 18)
    assert min(traffic(scale, x, 2.0, out)) > x.nbytes
    assert max(traffic(scale, x.copy(), 2.0, out)) < 10_000
    # The worker has both the first call's output and an array like `last`.
    assert traffic(scale, out, 2.0, last)[0] < 10_000
    assert np.array_equal(last, 4 * x)
    x[12345] += 1
    assert x.nbytes < traffic(scale, x, 2.0, out)[0] < 1.1 * x.nbytes
    assert np.array_equal(out, 2 * x)


def test_bench_sends_no_outputs_back(client, traffic):
    x, out = floats(1 << 15), poison(1 << 15)
    assert traffic(build("remote").unchecked_copy.on(client).bench, x, out)[1] < x.nbytes / 4
    assert np.isnan(out).all()


def test_the_cache_is_bounded_and_what_it_drops_is_sent_again(other_client):
    x = floats(4096)
    build("basics").scale.on(other_client)(x, 2.0, poison(4096))
    on_worker(other_client, "setattr(_cache, 'n', 10_000) or _cache.evict_until_below_target()")
    for factor in (3.0, 4.0):
        # The first of these also carries a kernel that the worker has not had.
        build("basics").add.on(other_client)(x, factor * x, out := poison(4096))
        assert np.array_equal(out, x + factor * x)
    assert on_worker(other_client, "sum(map(len, _cache.d.values()))") <= 10_000


def test_long_messages_travel_in_parts(client, monkeypatch):
    x, out, usual = floats(5000, seed=3), poison(5000), messages.PART_BYTES
    monkeypatch.setattr(messages, "PART_BYTES", 8192)
    on_worker(client, "setattr(messages, 'PART_BYTES', 8192)")
    try:
        build("basics").scale.on(client)(x, 2.0, out)
    finally:
        on_worker(client, f"setattr(messages, 'PART_BYTES', {usual})")
    assert np.array_equal(out, 2 * x)


def test_a_launch_waits_for_whoever_holds_the_device(client):
    scale, out = build("basics").scale.on(client), poison(8)
    with ThreadPoolExecutor(1) as threads:
        # This is the lock that every other session, and every sweep, takes for that device.
        with devices.lock.DeviceLock(connection(client).lock.identity).held():
            call = threads.submit(scale, floats(8), 2.0, out)
            wait_for(lambda: is_busy(client))
            assert not call.done()
        call.result()
    assert np.array_equal(out, 2 * floats(8))


def test_an_interrupt_stops_the_kernel_and_frees_the_device(client, other_client, monkeypatch):
    churn, out = build("remote").churn[1, 1].on(other_client), np.ones(1, "u8")
    churn(0, out)

    # A call checks this while it waits. A real signal may land in one of Dask's finalisers, where Python ignores it.
    def interrupt_once_busy():
        if is_busy(client):
            raise KeyboardInterrupt

    monkeypatch.setattr(connection(other_client), "_require_running", interrupt_once_busy)
    with pytest.raises(KeyboardInterrupt):
        churn(ENDLESS, out)
    assert out[0] == 1
    assert churn(2, out).printed == "2 steps\n"


def test_a_lost_connection_is_one_error_and_ends_the_session(client, other_client):
    churn, out = build("remote").churn[1, 1], np.ones(1, "u8")
    kept = churn.on(other_client)
    lease = connection(other_client)._lease.key
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(kept, ENDLESS, out)
        wait_for(lambda: is_busy(client))
        other_client.close()
        with pytest.raises(rk.ToolchainError, match=r"churn: the connection .* was lost.*arrays are as they were"):
            call.result()
    assert out[0] == 1
    with pytest.raises(rk.ToolchainError, match="client is closed"):
        kept(1, out)
    wait_for(lambda: lease not in on_worker(client, "list(_sessions)"))
    assert churn.on(client)(2, out).printed == "2 steps\n"


def test_a_version_mismatch_is_named(other_client, monkeypatch):
    scale, real_run = build("basics").scale.on(other_client), pool.WorkerPool._run
    monkeypatch.setattr(rk, "__version__", "7.7")
    with pytest.raises(rk.ToolchainError, match=r"another version of rustkernel \([\d.]+\+\w+, and this is 7\.7\+"):
        scale(floats(8), 2.0, poison(8))

    def run_on_older_python(self, addresses, function, *args):
        answers = real_run(self, addresses, function, *args)
        return dict.fromkeys(answers, ("3", "9", "1")) if function is platform.python_version_tuple else answers

    monkeypatch.setattr(pool.WorkerPool, "_run", run_on_older_python)
    with pytest.raises(rk.ToolchainError, match=r"has Python 3\.9\.1, and this process has 3\.\d+"):
        scale(floats(8), 2.0, poison(8))


def test_what_is_not_a_client_is_refused_and_a_client_is_not_pickled(cluster, client):
    scale = build("basics").scale
    for wrong in (cluster, cluster.scheduler_address):
        with pytest.raises(rk.ArgumentError, match=r"pass distributed.Client\(…\)"):
            scale.on(wrong)
    with pytest.raises(rk.ArgumentError, match='"remote" has no streams'):
        scale.on(client, stream=object())
    assert scale.on(client).on(timeout=600)[1, 32](floats(8), 2.0, poison(8)).device == "remote"
    assert scale.on(client).on("sim")(floats(8), 2.0, poison(8)).device == "sim"
    with pytest.raises(rk.ToolchainError, match="needs a Dask client"):
        pickle.loads(pickle.dumps(scale.on(client)))(floats(8), 2.0, poison(8))


def test_a_lost_worker_is_one_error_and_its_replacement_is_used(client):
    churn, out = build("remote").churn[1, 1].on(client), np.ones(1, "u8")
    churn(0, out)
    ((address, pid),) = client.run(os.getpid).items()
    with mock.patch.dict(os.environ), ThreadPoolExecutor(1) as threads:
        call = threads.submit(churn, ENDLESS, out)
        wait_for(lambda: is_busy(client))
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(rk.ToolchainError, match=f"churn: the connection to the Dask worker {address} was lost"):
            call.result()
        assert out[0] == 1
        wait_for(lambda: set(client.nthreads()) - {address})
    assert churn(2, out).printed == "2 steps\n"
