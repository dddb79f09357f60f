"""A real Dask scheduler and two worker processes on loopback."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal
from prefect import flow

import recmodels
from recmodels.errors import InputError, RecmodelsError
from recmodels.flows.recommend import recommend
from recmodels.lake.artifacts import Recipe
from recmodels.lake.files import hold_lock
from recmodels.pipeline.fits.features import build_features
from recmodels.pipeline.model_selection import fitting
from recmodels.pipeline.run import Run
from recmodels.scenarios import shards
from recmodels.tasks.executor import PrefectExecutor
from tests.shop import SCRIPTS, Shop, find_free_port, wait_until
from tests.up import get_proxy_variables

distributed = pytest.importorskip("distributed")
MODELS = "models=['biinfgcn', 'svd', 'ease']"
WORKER_TIMEOUT = {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "20s"}


class Cluster(ExitStack):
    def start_scheduler(self):
        port = find_free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.spawn_process("scheduler", f"--port={port}")
        self.client = self.enter_context(distributed.Client(self.address, timeout=120, set_as_default=False))

    def spawn_process(self, *arguments):
        loopback = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        environment = os.environ | get_proxy_variables() | WORKER_TIMEOUT
        process = self.enter_context(
            subprocess.Popen([SCRIPTS / "dask", *arguments, *loopback], env=environment)
        )
        self.callback(process.kill)
        return process

    def add_worker(self, *flags):
        process = self.spawn_process("worker", self.address, "--nthreads=1", "--no-nanny", *flags)
        wait_until(lambda: process.pid in self.get_worker_pids())
        return process

    def get_worker_pids(self):
        return set(self.client.run(os.getpid).values())


def create_run(shop, cluster, device):
    return Run(shop.load_settings(f"cluster={cluster.address}"), device, executor=PrefectExecutor())


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster() as cluster:
        cluster.start_scheduler()
        yield cluster


@pytest.fixture
def cluster(shared_cluster, prefect_api):
    while len(shared_cluster.get_worker_pids()) < 2:
        shared_cluster.add_worker()
    return shared_cluster


@pytest.fixture
def local_shop(shop, monkeypatch):
    """A copy of `shop` after a local run. The shard size is patched so that both have three shards."""
    monkeypatch.setattr(shards, "SHARD_KEYS", 100)
    local_shop = Shop(shop.directory / "local")
    local_shop.run_pipeline(MODELS)
    return local_shop


def test_cluster_lists_equal_local_lists(cluster, prefect_api, shop, local_shop):
    with distributed.get_task_stream(cluster.client) as stream:
        recommend(str(shop.config), overrides=[MODELS, f"cluster={cluster.address}"])
    assert len({task["worker"] for task in stream.data}) == 2
    assert_frame_equal(shop.read_lists(), local_shop.read_lists(), check_exact=True)
    # The workers bypass their proxy and authenticate with the password that the task carries.
    wait_until(
        lambda: prefect_api.call_api(
            "POST", "/task_runs/filter", task_runs={"name": {"any_": ["train ease"]}}
        )
    )


def test_cluster_scenario_lists_equal_local_lists(cluster, shop):
    overrides = ["scenarios.page.type=similar-items", "scenarios.campaign.type=audience"]
    local_shop = Shop(shop.directory / "local")
    local_shop.run_pipeline(*overrides)
    recommend(str(shop.config), overrides=[*overrides, f"cluster={cluster.address}"])
    for name in ("page", "campaign"):
        lists, local_lists = (
            recmodels.load(each.lake).lists(name).drop("release") for each in (shop, local_shop)
        )
        assert_frame_equal(lists, local_lists)


def test_worker_killed_during_fit_does_not_change_lists(cluster, shop, local_shop):
    (key,) = [key.stem for key in local_shop.lake.glob("keys/train-*") if '"biinfgcn"' in key.read_text()]
    workers, lock = cluster.get_worker_pids(), shop.lake / "locks" / key

    def kill_fitting_worker(lock_stack):
        def find_lock_waiters():
            processes = map(psutil.Process, workers)
            return [
                process for process in processes if str(lock) in [file.path for file in process.open_files()]
            ]

        with lock_stack:
            wait_until(find_lock_waiters, 120)[0].kill()

    # Holding the fit's lock blocks the worker inside the task until it is killed.
    lock_stack = ExitStack()
    lock_stack.enter_context(hold_lock(lock))
    with ThreadPoolExecutor() as threads:
        pending_kill = threads.submit(kill_fitting_worker, lock_stack)
        recommend(str(shop.config), overrides=[MODELS, f"cluster={cluster.address}"])
    pending_kill.result()
    assert len(cluster.get_worker_pids()) == 1
    assert_frame_equal(shop.read_lists(), local_shop.read_lists(), check_exact=True)
    assert len(pl.read_csv(shop.output)) == len(local_shop.read_lists())


def test_task_of_stopped_worker_holding_lock_is_reassigned(cluster, shop):
    marker = shop.directory / "frozen-pid"

    def stop_first_worker(run):
        def build_artifact(output_directory):
            if not marker.exists():
                marker.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGSTOP)
            return {"pid": os.getpid()}

        with patch("recmodels.lake.lease.HEARTBEAT_TIMEOUT_SECONDS", 2):
            return run.get_or_build_artifact(Recipe("svd", {}), build_artifact).facts["pid"]

    run = create_run(shop, cluster, "cpu")
    worker_pids = cluster.get_worker_pids()
    (builder_pid,) = flow(lambda: run.map_stage(stop_first_worker, [("freeze", ())]), name="freeze")()
    frozen_pid = int(marker.read_text())
    assert psutil.Process(frozen_pid).status() == psutil.STATUS_STOPPED
    os.kill(frozen_pid, signal.SIGKILL)
    assert builder_pid in worker_pids - {frozen_pid}


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_lost_scheduler_exits_with_single_error_message(up, shop, signal_number):
    def count_tasks(dask_scheduler):
        return len(dask_scheduler.tasks)

    timeouts = {f"DASK_DISTRIBUTED__COMM__TIMEOUTS__{name}": "11s" for name in ("CONNECT", "TCP")}
    with Cluster() as cluster, ThreadPoolExecutor() as threads:
        cluster.start_scheduler()  # without workers, the run waits in its first fit
        arguments = ("recmodels", "run", "--config", shop.config, "--set", f"cluster={cluster.address}")
        pending_result = threads.submit(up.run_command, *arguments, **timeouts)
        wait_until(lambda: pending_result.done() or cluster.client.run_on_scheduler(count_tasks))
        cluster.client.close()
        cluster.scheduler.send_signal(signal_number)
        result = pending_result.result()
    assert result.returncode == 1
    assert "lost the connection to the Dask scheduler" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr and "distributed" not in result.stderr


def test_gpu_tasks_run_only_on_gpu_workers(cluster, shop):
    def get_pid(run):
        return os.getpid()

    run = create_run(shop, cluster, "cuda")
    run_tasks = flow(lambda: run.map_stage(get_pid, [("fit", ())] * 4), name="fits")
    with pytest.raises(InputError, match="--resources GPU=1"):
        run_tasks()
    gpu_worker = cluster.add_worker("--resources=GPU=1")
    assert run_tasks() == [gpu_worker.pid] * 4


def test_worker_with_different_code_version_raises(cluster, shop):
    run = create_run(shop, cluster, "cpu")
    log = fitting.ingest_data(Run(run.settings, "cpu")).source / "log"
    newer_run = replace(run, code_version="newer")
    with pytest.raises(RecmodelsError, match="expected newer"):
        flow(
            lambda: newer_run.map_stage(build_features, [("edges", ("edges", log, None, {}))]), name="edges"
        )()


def test_unreachable_scheduler_raises_input_error(prefect_api, shop):
    import dask

    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(InputError, match="no Dask"),
    ):
        recommend(str(shop.config), overrides=[f"cluster=tcp://127.0.0.1:{find_free_port()}"])
