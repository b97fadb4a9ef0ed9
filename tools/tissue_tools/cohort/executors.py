"""Runs tasks on local threads or on a Dask cluster, through the standard `Executor` interface."""

import importlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from tissue_core.errors import TissueError
from tissue_core.work import Work

_POLL_INTERVAL_SECONDS = 0.2  # between cancellation checks; responsive, and little load on a scheduler
_CONNECT_TIMEOUT_SECONDS = 10  # a running scheduler answers within one second


@dataclass(frozen=True)
class WorkerPool:
    """An executor, and the `Work` that is passed to each of its tasks."""

    executor: Executor
    task_work: Work


class _TaskCancelledError(Exception):
    """Raised inside a running task to stop it once its result is no longer needed."""


def open_pool(scheduler: str | None, max_concurrency: int, work: Work) -> AbstractContextManager[WorkerPool]:
    """Open a pool of workers. An exception that leaves the context cancels its running tasks.

    Parameters
    ----------
    scheduler : str or None
        The address of a Dask scheduler, or None for local threads.
    max_concurrency : int
        The number of tasks that run at the same time on local threads.
    work : Work
        Its `workers` are divided equally between the concurrent local tasks.

    Returns
    -------
    context manager of WorkerPool
    """
    return _open_dask_pool(scheduler) if scheduler else _open_thread_pool(max_concurrency, work)


def run_tasks[Item, Output](
    pool: WorkerPool, function: Callable[[Item, Work], Output], items: Sequence[Item], work: Work
) -> list[Future[Output]]:
    """Call `function` on each item, and wait for all calls. A call that raises does not stop the others.

    Parameters
    ----------
    pool : WorkerPool
        Runs the calls.
    function : callable
        Takes an item and the pool's `task_work`. For a Dask pool it must be picklable.
    items : sequence
        One item for each region.
    work : Work
        Receives progress reports, and is polled for cancellation.

    Returns
    -------
    list of Future
        The completed futures, in the order of `items`.
    """
    futures = [pool.executor.submit(function, item, pool.task_work) for item in items]
    pending = set(futures)
    while pending:
        completed_count = len(futures) - len(pending)
        work.report(f"{completed_count} of {len(futures)} regions", completed_count / len(futures))
        pending = wait(pending, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).not_done
        work.check()
        # Nothing here cancels a future, but Dask does so when it loses the connection to the scheduler.
        if any(future.cancelled() for future in futures):
            raise TissueError("The Dask scheduler was lost. Finished regions are kept: repeat the call.")
    return futures


@contextmanager
def _open_thread_pool(max_concurrency: int, work: Work) -> Iterator[WorkerPool]:
    cancel_event = threading.Event()

    def check_cancelled() -> None:
        if cancel_event.is_set():
            raise _TaskCancelledError

    executor = ThreadPoolExecutor(max_concurrency)
    try:
        yield WorkerPool(executor, Work(work.workers // max_concurrency, check_cancelled))
    finally:
        cancel_event.set()
        executor.shutdown(cancel_futures=True)


@contextmanager
def _open_dask_pool(address: str) -> Iterator[WorkerPool]:
    try:
        distributed = importlib.import_module("distributed")  # optional, and only partly typed
    except ImportError:
        raise TissueError(
            f"The scheduler {address} requires Dask. Install tissue-replicates with its `dask` extra."
        ) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise TissueError(
            f"No Dask scheduler answers at {address}. Start one, and give its address as tcp://HOST:PORT."
        ) from None
    with client:
        cancel_event = distributed.Event(client=client)
        # Dask gives each task one of a worker's threads.
        task_work = Work(workers=1, check=_RemoteCancellationCheck(cancel_event))
        try:
            yield WorkerPool(client.get_executor(pure=False), task_work)
        except BaseException:
            if client.status == "running":
                with suppress(OSError):
                    cancel_event.set()
            raise


class _RemoteCancellationCheck:
    """Polls a `distributed.Event` at a limited rate, because Dask cannot interrupt a running task."""

    def __init__(self, cancel_event: Any) -> None:
        self._cancel_event = cancel_event
        self._last_poll_time = -math.inf

    def __call__(self) -> None:
        if time.monotonic() - self._last_poll_time > _POLL_INTERVAL_SECONDS:
            self._last_poll_time = time.monotonic()
            if self._cancel_event.is_set():
                raise _TaskCancelledError
