"""Cohorts on a Dask cluster of worker processes, which listens on the loopback interface only."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import psutil
import pytest
from distributed import LocalCluster

from support.serving import wait_until
from support.studies import (
    make_region_table,
    read_region_rows,
    read_workspace_files,
    run_small_cohort,
    write_tables,
)
from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.cohort import executors
from tissue_tools.framework.workspace import Workspace

TIMEOUT_SECONDS = 120  # reached only by a deadlock


def start_cluster(worker_count):
    """Start a cluster of single-threaded worker processes."""
    # Without a dashboard the scheduler still serves a health endpoint, by default on a fixed port.
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )


@pytest.fixture(scope="module")
def local_run(tmp_path_factory):
    """A cohort that was run on local threads, which also fills the kernel cache for the workers."""
    root = tmp_path_factory.mktemp("local")
    tables = {name: make_region_table(seed) for seed, name in enumerate("abc", start=1)}
    directory = write_tables(root / "study", **tables, invalid=make_region_table(4).head(3))
    workspace = Workspace(root / "workspace")
    result = run_small_cohort(workspace, directory)
    return SimpleNamespace(
        directory=directory,
        result=result,
        files=read_workspace_files(workspace),
        row_a=read_region_rows(result)["a"],
    )


@pytest.fixture(scope="module")
def cluster(local_run):
    with start_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def dask_workspace(tmp_path, cluster):
    return Workspace(tmp_path / "remote", scheduler=cluster.scheduler_address)


def list_busy_workers(cluster):
    """Return the scheduler's state of each worker that has a task."""
    return [worker for worker in list(cluster.scheduler.workers.values()) if worker.processing]


def is_region_a_fitted(local_run, workspace):
    """Return whether region a has a model. Its task then blocks while a test holds its ensemble's lock."""
    return workspace.resolve_path("models", f"{local_run.row_a['model_id']}.json").exists()


def test_cluster_listens_on_loopback_only(cluster):
    processes = [psutil.Process(), *(psutil.Process(worker.pid) for worker in cluster.workers.values())]
    connections = [connection for process in processes for connection in process.net_connections()]
    addresses = {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}
    assert addresses == {"127.0.0.1"}


def test_cluster_writes_the_same_bytes_as_local_threads(local_run, dask_workspace, monkeypatch):
    monkeypatch.setattr("tissue_tools.cohort.region_task.fit_region", None)  # only workers can fit now
    result = run_small_cohort(dask_workspace, local_run.directory)
    assert (result.cohort_id, result.errors) == (local_run.result.cohort_id, local_run.result.errors)
    assert read_workspace_files(dask_workspace) == local_run.files


def test_worker_without_the_shared_workspace_raises(local_run, dask_workspace, monkeypatch):
    """For the worker, a directory exists at the workspace's path, but lacks the client's token file."""
    monkeypatch.setattr(Workspace, "write_token", lambda self: nullcontext((self.root / "absent", "token")))
    with pytest.raises(TissueError, match="cannot read what this call wrote"):
        run_small_cohort(dask_workspace, local_run.directory)


def test_cancellation_stops_the_workers(local_run, dask_workspace, cluster):
    def cancel_after_fit():
        if is_region_a_fitted(local_run, dask_workspace):
            raise KeyboardInterrupt

    ensemble_id = local_run.row_a["ensemble_id"]
    with dask_workspace.lock(ensemble_id, Work()):
        with pytest.raises(KeyboardInterrupt):
            run_small_cohort(dask_workspace, local_run.directory, work=Work(check=cancel_after_fit))
        with cluster.get_client() as client:

            def count_running_tasks():
                return sum(client.run(lambda dask_worker: dask_worker.state.executing_count).values())

            wait_until(lambda: count_running_tasks() == 0)
    assert not dask_workspace.resolve_path("ensembles", ensemble_id).exists()


def test_output_is_identical_when_a_worker_is_killed(local_run, dask_workspace, cluster):
    with ThreadPoolExecutor(1) as executor:
        with dask_workspace.lock(local_run.row_a["ensemble_id"], Work()):
            future = executor.submit(run_small_cohort, dask_workspace, local_run.directory)
            wait_until(lambda: is_region_a_fitted(local_run, dask_workspace))
            [blocked_worker] = wait_until(lambda: len(workers := list_busy_workers(cluster)) == 1 and workers)
            psutil.Process(cluster.workers[blocked_worker.name].pid).kill()
            wait_until(lambda: blocked_worker.address not in cluster.scheduler.workers)
        assert future.result(TIMEOUT_SECONDS).cohort_id == local_run.result.cohort_id
    assert read_workspace_files(dask_workspace) == local_run.files


def test_lost_scheduler_raises_instead_of_blocking(local_run, tmp_path):
    with ThreadPoolExecutor(1) as executor:
        with start_cluster(0) as empty_cluster:
            workspace = Workspace(tmp_path, scheduler=empty_cluster.scheduler_address)
            future = executor.submit(run_small_cohort, workspace, local_run.directory)
            wait_until(lambda: len(empty_cluster.scheduler.tasks) == 4)
        with pytest.raises(TissueError, match="scheduler was lost"):
            future.result(TIMEOUT_SECONDS)


def test_unreachable_scheduler_error_names_the_address(local_run, tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(TissueError, match=f"No Dask scheduler answers at {address}"):
            run_small_cohort(Workspace(tmp_path, scheduler=address), local_run.directory)


def test_missing_dask_error_names_the_extra(local_run, dask_workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(TissueError, match="`dask` extra"):
        run_small_cohort(dask_workspace, local_run.directory)
