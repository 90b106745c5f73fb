"""Sweeps on real Dask clusters, whose workers have no Rust and no way to get it."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dask
import ml_dtypes
import numpy as np
import pytest
from distributed import Client, LocalCluster

import rustkernel as rk
from rustkernel.devices import lock
from rustkernel.devices.cuda import availability, gpu_lock
from rustkernel.devices.remote.pool import WorkerPool
from rustkernel.measure.tuning import search
from support import ROOT, SAXPY, build, floats, poison, wait_for

SPY = str(ROOT / "tests/dask_spy.py")
BLOCKS = [32, 64, 96, 128, 160, 192]
X = floats(1000)
LOOPBACK_ONLY = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
# Dask closes a nanny for good if its worker is absent 15 s after any death, as a slow or a second restart makes it.
LONG_TIMEOUTS = {"distributed.deploy.lost-worker-timeout": "1h", "distributed.scheduler.no-workers-timeout": "10m"}


class ClusterHarness:
    def __init__(self, client, folder, settings):
        self.client, self.folder, self.settings, self.children = client, folder, settings, []

    def add_workers(self, count, preload=SPY, **settings):
        """Starts workers that have no nanny, so that nothing restarts them."""
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.client.scheduler.address, "--no-nanny"]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", f"--preload={preload}"]
        before, environment = set(self.client.nthreads()), os.environ | self.settings | settings
        self.children += [subprocess.Popen(command, env=environment, cwd=self.folder) for _ in range(count)]
        self.client.wait_for_workers(len(before) + count, timeout=600)
        return sorted(set(self.client.nthreads()) - before)

    def inject(self, name):
        """Asks dask_spy.py for a failure, such as "kill-64"."""
        (self.folder / name).touch()

    def log(self, what):
        lines = (self.folder / "log").read_text().splitlines() if (self.folder / "log").exists() else []
        return [entry for entry in map(json.loads, lines) if entry["what"] == what]

    def tune(self, blocks=BLOCKS):
        return build("tunable").copy.tune(X, poison(1000), space={"block": blocks}, expect=X, client=self.client)

    def is_clear(self):
        return not self.client.cluster.scheduler.tasks


@contextlib.contextmanager
def cluster(folder, workers):
    # Nothing can be made under a file, even by root.
    (folder / "file").touch()
    settings = {f"RUSTKERNEL_{name}": str(folder / "file" / name) for name in ("HOME", "CACHE")}
    settings |= {"SPY_FOLDER": str(folder), "RUSTKERNEL_DEVICE": "auto"}
    # A nanny sets variables in its parent too.
    with (
        mock.patch.dict(os.environ),
        dask.config.set(LONG_TIMEOUTS),
        LocalCluster(n_workers=workers, threads_per_worker=4, env=settings, preload=[SPY], **LOOPBACK_ONLY) as made,
        Client(made, set_as_default=False) as client,
    ):
        harness = ClusterHarness(client, folder, settings)
        try:
            yield harness
        finally:
            for child in harness.children:
                child.kill()
                child.wait()


@pytest.fixture(autouse=True)
def _builds_in_order(monkeypatch):
    """A trial starts when its build ends, so with one thread to build them the trials start in the space's order."""
    monkeypatch.setattr(search, "ThreadPoolExecutor", lambda _: ThreadPoolExecutor(1))


@pytest.fixture(scope="module")
def _shared_cluster(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("harness"), 2) as harness:
        yield harness


@pytest.fixture
def harness(_shared_cluster):
    """Two workers with nannies."""
    _shared_cluster.client.wait_for_workers(2, timeout=600)
    for path in [*_shared_cluster.folder.glob("*-*"), *_shared_cluster.folder.glob("log")]:
        path.unlink()
    return _shared_cluster


@pytest.fixture
def empty_cluster(tmp_path):
    """A scheduler with no workers yet."""
    with cluster(tmp_path, 0) as harness:
        yield harness


@pytest.fixture
def short_timeout(empty_cluster):
    with dask.config.set({"distributed.scheduler.no-workers-timeout": "2s"}):
        yield


def statuses(sweep):
    return [row["status"] for row in sweep.results]


def overlaps(trials):
    return sum(
        later[0] < earlier[1] for earlier, later in itertools.pairwise(sorted(entry["span"] for entry in trials))
    )


def assert_same_as_local(harness, kernel, *args, **keywords):
    """Checks that the cluster's sweep matches a local one, and returns the cluster's."""
    there, here = kernel.tune(*args, **keywords, client=harness.client), kernel.tune(*args, **keywords)
    varying = {"worker": None, "seconds": None, "estimate": None}
    assert [row | varying for row in there.results] == [row | varying for row in here.results]
    # These workers have no ptxas, so their estimates count the instructions of the PTX.
    estimates = [[row["estimate"] or 0 for row in sweep.results] for sweep in (there, here)]
    assert estimates[0] == pytest.approx(estimates[1], rel=0.5)
    assert "ok" in statuses(there)
    timed = [row for row in there.results if row["seconds"]]
    assert there.best.items() <= (min(timed, key=lambda row: row["seconds"]) if timed else here.best).items()
    return there


def test_the_workers_cannot_compile(harness):
    answers = harness.client.run(rk.compile, SAXPY, "rustc", on_error="return")
    assert [type(answer) for answer in answers.values()] == [rk.ToolchainError] * 2


def test_every_kind_of_row_matches_a_local_sweep(harness, device):
    out, space = poison(1000), {"SHIFT": [1 << 44, "nonsense", 0], "SHARE": [2, 1], "block": [64, 2048]}
    sweep = assert_same_as_local(harness, build("tunable").copy, X, out, space=space, expect=X)
    assert set(statuses(sweep)) == {"fault", "refused", "does not build", "wrong", "ok"}
    assert np.isnan(out).all()
    ran = [row for row in sweep.results if row["status"] in ("fault", "wrong", "ok")]
    assert {row["worker"] for row in ran} == set(harness.client.nthreads())
    assert {row["device"] for row in ran} == {"sim" if device == "sim" else gpu_lock.for_gpu().model}
    assert "by 2 Dask workers" in repr(sweep)
    assert ran[0]["worker"] in sweep._repr_mimebundle_()["text/html"]
    sweep.kernel.check(X, out, expect=X)
    wait_for(harness.is_clear)


def test_constants_and_lambdas(harness, device):
    a, space = floats(32, 32), {"TILE": [8, 16], "block": lambda TILE: (TILE, TILE)}
    assert_same_as_local(
        harness, build("matmul").matmul, a, a, 32, 32, poison(32, 32), space=space, expect={"c": a @ a}
    )


def test_a_generic_kernel_in_place_with_no_expectation(harness, device):
    x, y = floats(100, dtype="f8"), np.ones(100)
    sweep = assert_same_as_local(harness, build("generics").axpy, 2.0, x, y, space={"grid": [1, 4], "block": [32]})
    assert (statuses(sweep), y.tolist()) == (["wrong", "ok"], [1] * 100)


def test_a_tile_kernel_on_strided_and_narrow_arrays(harness, device):
    x, out = floats(2000, dtype=ml_dtypes.bfloat16)[::2], np.zeros(1000, ml_dtypes.bfloat16)
    assert_same_as_local(
        harness, build("tiles/add", "cutile").add, out, x, x, space={"B": [100, 128, 256]}, expect=x + x
    )


def test_the_arrays_of_other_libraries(harness, device):
    torch = pytest.importorskip("torch")
    x, sums = torch.tensor(X, device="cpu" if device == "sim" else "cuda"), np.ones(1000, "f4")
    sums = torch.tensor(sums) if device == "sim" else pytest.importorskip("cupy").asarray(sums)
    assert_same_as_local(harness, build("tunable").add_to, 1000, x, sums, space={"block": [32, 64]}, expect=x + 1)
    assert sums.tolist() == [1] * 1000


def test_bad_expectations_are_one_error(harness):
    copy, space = build("tunable").copy, {"block": BLOCKS}
    with pytest.raises(rk.ArgumentError, match=r"shape \(1000,\), but \(5,\) is expected"):
        copy.tune(X, poison(1000), space=space, expect=X[:5], client=harness.client)
    forever, args = build("flow").forever[1, 32].on("sim", timeout=0.1), (np.zeros(1, "u4"), np.zeros(32, "u4"))
    with pytest.raises(rk.ArgumentError, match=r"needs `expect=`.*still running"):
        forever.tune(*args, space=space, client=harness.client)


def test_two_sweeps_take_turns_and_send_their_arrays_once(harness, device):
    with ThreadPoolExecutor() as pool:
        sweeps = list(pool.map(harness.tune, [BLOCKS * 2] * 2))
    assert [statuses(sweep) for sweep in sweeps] == [["ok"] * 12] * 2
    trials = harness.log("trial")
    pids = {entry["pid"] for entry in trials}
    assert (len(trials), len(pids)) == (24, 2)
    assert sorted(entry["pid"] for entry in harness.log("arrays")) == sorted([*pids] * 2)
    # Each worker has a simulator of its own, but they share the GPU.
    groups = [[entry for entry in trials if entry["pid"] == pid] for pid in pids] if device == "sim" else [trials]
    assert not any(map(overlaps, groups))


def test_a_killed_worker_loses_no_row(harness, device):
    harness.inject("kill-96")
    assert statuses(harness.tune()) == ["ok"] * 6
    assert sorted(entry["block"] for entry in harness.log("start")) == sorted([*BLOCKS, 96])


def test_a_configuration_that_kills_every_worker(harness):
    harness.inject("always-kill-32")
    harness.inject("raise-64")
    with pytest.warns(UserWarning, match="no result for 2 of"):
        sweep = harness.tune()
    assert statuses(sweep) == ["lost", "lost", *["ok"] * 4]
    assert "tried 3 times" in sweep.results[0]["reason"]
    assert "died" in sweep.results[0]["reason"]
    assert "MemoryError: no room" in sweep.results[1]["reason"]


def test_an_interrupt_keeps_what_is_done_and_cancels_the_rest(harness, monkeypatch):
    real_refresh = WorkerPool.refresh

    # A real signal may land in one of Dask's finalisers, where Python ignores it.
    def refresh_or_interrupt(pool):
        if len(harness.log("start")) == 4:
            raise KeyboardInterrupt
        real_refresh(pool)

    harness.inject("hold-96")
    try:
        copy, space = build("tunable").copy.on("sim"), {"block": [32, 64, *[96] * 20]}
        with monkeypatch.context() as patch:
            patch.setattr(WorkerPool, "refresh", refresh_or_interrupt)
            sweep = copy.tune(X, poison(1000), space=space, expect=X, client=harness.client)
        wait_for(harness.is_clear)
    finally:
        (harness.folder / "hold-96").unlink()
    assert [(row["block"], row["status"]) for row in sweep.results] == [(32, "ok"), (64, "ok")]
    assert "Interrupted after 2 of 22" in repr(sweep)
    assert statuses(harness.tune([32])) == ["ok"]
    assert len(harness.log("start")) == 5


def test_workers_with_no_nanny_die_until_none_is_left(empty_cluster, short_timeout, device):
    empty_cluster.add_workers(2)
    empty_cluster.inject("kill-64")
    assert statuses(empty_cluster.tune()) == ["ok"] * 6
    empty_cluster.inject("kill-96")
    with pytest.warns(UserWarning, match="no result for 4 of.*no worker to use for 2 s"):
        sweep = empty_cluster.tune()
    assert statuses(sweep) == ["ok", "ok", *["lost"] * 4]
    sweep.kernel.check(X, poison(1000), expect=X)
    with pytest.raises(rk.ToolchainError, match="no worker for 2 s"):
        empty_cluster.tune()


def test_closing_the_client_keeps_what_is_done(harness, monkeypatch):
    real_refresh = WorkerPool.refresh

    def close_and_refresh(pool):
        if len(harness.log("start")) == 3:
            client.close()
        real_refresh(pool)

    harness.inject("hold-64")
    monkeypatch.setattr(WorkerPool, "refresh", close_and_refresh)
    with Client(harness.client.scheduler.address, set_as_default=False) as client:
        copy, space = build("tunable").copy.on("sim"), {"block": [32, 64, 64]}
        with pytest.warns(UserWarning, match="no result for 2 of"):
            sweep = copy.tune(X, poison(1000), space=space, expect=X, client=client)
        (harness.folder / "hold-64").unlink()
        assert statuses(sweep) == ["ok", "lost", "lost"]
        with pytest.raises(rk.ArgumentError, match="client is closed"):
            copy.tune(X, poison(1000), space=space, expect=X, client=client)


def test_a_worker_with_another_rustkernel_or_none(empty_cluster, tmp_path):
    copy = tmp_path / "other/rustkernel"
    shutil.copytree(ROOT / "playground/rustkernel", copy)
    (copy / "newer.py").write_text("pass")
    (address,) = empty_cluster.add_workers(1, PYTHONPATH=str(copy.parent))
    with pytest.raises(rk.ToolchainError, match=f"1 of 1 workers.*{address} has another version of rustkernel .*Inst"):
        empty_cluster.tune()

    def uninstall():
        sys.path[:] = [folder for folder in sys.path if not os.path.exists(f"{folder}/rustkernel")]
        for name in [name for name in sys.modules if name.startswith("rustkernel")]:
            del sys.modules[name]

    empty_cluster.client.run(uninstall)
    with pytest.raises(rk.ToolchainError, match=f"{address} has no rustkernel. Install"):
        empty_cluster.tune()


def test_only_one_model_takes_part_and_it_is_built_for(empty_cluster):
    def pretend(models):
        lock.for_simulator = lambda: lock.DeviceLock(str(os.getpid()), *models)

    odd, *usual = empty_cluster.add_workers(3, RUSTKERNEL_DEVICE="sim")
    empty_cluster.client.run(pretend, ("Z", None, "sm_86"), workers=[odd])
    empty_cluster.client.run(pretend, ("A", None, "sm_80"), workers=usual)
    with pytest.warns(UserWarning, match=f"Left out: the worker {odd}, which uses the Z"):
        sweep = empty_cluster.tune()
    assert {(row["worker"], row["device"]) for row in sweep.results} == {(address, "A") for address in usual}
    assert "Left out" in repr(sweep)
    assert "for sm_80" in repr(sweep)
    assert ".target sm_80" in sweep.kernel.ptx


@pytest.mark.gpu
def test_a_worker_with_no_gpu_is_not_ranked_with_one_that_has(empty_cluster):
    (without,) = empty_cluster.add_workers(1, CUDA_VISIBLE_DEVICES="")
    assert {row["device"] for row in empty_cluster.tune().results} == {"sim"}
    (capable,) = empty_cluster.add_workers(1)
    with pytest.warns(UserWarning, match=f"{without}, which uses the simulator"):
        assert {(row["worker"], row["status"]) for row in empty_cluster.tune().results} == {(capable, "ok")}


def test_a_cluster_of_threads_and_a_gpu_that_it_lacks():
    with Client(processes=False, protocol="tcp", n_workers=1, set_as_default=False, **LOOPBACK_ONLY) as client:
        copy, out = build("tunable").copy, poison(1000)
        assert statuses(copy.tune(X, out, space={"block": [32, 64]}, client=client)) == ["ok"] * 2
        assert np.isnan(out).all()
        if availability.why_no_gpu():
            with pytest.raises(rk.ToolchainError, match="no worker has a GPU"):
                copy.on("gpu").tune(X, out, space={"block": [32]}, client=client)


@pytest.mark.parametrize(("client", "message"), [("tcp://127.0.0.1:1", "got a str. Wrap it"), (4, "leave it out")])
def test_something_that_is_not_a_client_is_refused(client, message):
    with pytest.raises(rk.ArgumentError, match=message):
        build("tunable").copy.tune(X, poison(1000), space={"block": [32]}, expect=X, client=client)
