"""The scheduler on local threads, and on a Dask cluster within this process."""

import threading
import time
from functools import partial

import pytest
from distributed import Client, LocalCluster

import bayesunmix as bu
from bayesunmix.inference.tiling.scheduling import Scheduler, open_scheduler

STEP_COUNT = 10_000


def test_failing_task_cancels_running_and_pending_tasks():
    first_task_started = threading.Event()
    step_counts = {0: 0}

    def run_task(index, thread_count, on_progress):
        if index == 1:
            first_task_started.wait()
            raise KeyboardInterrupt
        first_task_started.set()
        for step in range(STEP_COUNT):
            step_counts[index] = step + 1
            on_progress(0)
            time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        Scheduler(2).run_tasks(
            range(50), lambda index: partial(run_task, index), lambda *_: None, lambda _: None
        )
    assert list(step_counts) == [0]
    assert step_counts[0] < STEP_COUNT


def start_cluster(worker_count):
    """Return a cluster that communicates in memory, with its HTTP servers on the loopback interface."""
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=False,
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def run_one_task(client, task):
    results = []
    with open_scheduler(1, client) as scheduler:
        scheduler.run_tasks([0], lambda _: task, lambda _, result: results.append(result), lambda _: None)
    return results


def test_task_is_retried_after_a_transient_error(tmp_path):
    marker = tmp_path / "failed"

    def fail_once(thread_count, on_progress):
        if not marker.exists():
            marker.touch()
            raise OSError("stale file handle")
        return 7

    with start_cluster(1) as cluster, Client(cluster) as client:
        assert run_one_task(client, fail_once) == [7]


def test_cluster_without_workers_is_reported(monkeypatch, caplog):
    monkeypatch.setattr("bayesunmix.inference.tiling.scheduling.POLL_SECONDS", 0.25)
    monkeypatch.setattr("bayesunmix.inference.tiling.scheduling.WORKER_TIMEOUT_SECONDS", 1)
    with (
        start_cluster(0) as cluster,
        Client(cluster) as client,
        pytest.raises(bu.InputError, match="no worker"),
    ):
        run_one_task(client, lambda *_: None)
    assert "has no worker; waiting" in caplog.text


def test_lost_scheduler_is_an_input_error():
    with start_cluster(0) as cluster, Client(cluster, timeout=1) as client:
        threading.Timer(0.5, cluster.close).start()
        with pytest.raises(bu.InputError, match=r"connection to the Dask scheduler at \S+ was lost"):
            run_one_task(client, lambda *_: None)
