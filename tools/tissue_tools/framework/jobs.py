"""Background jobs: tasks that run on a thread each, report progress and can be cancelled."""

import secrets
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait

from tissue_core.errors import TissueError
from tissue_core.work import Work

from .tool import Result

CLEANUP_TIMEOUT_SECONDS = 1.0  # for a cancelled job to remove its temporary files before the process exits
MAX_RUNNING_JOBS = 64  # far more than a host sends at once; further threads would only compete for memory
_MAX_FINISHED_JOBS = 1_000  # whose results stay available; a result is small


class JobCancelledError(Exception):
    """Raised inside a cancelled job to stop it. It is not a TissueError, which would signal bad input."""


class Job:
    """A task that starts at once on a new thread.

    Parameters
    ----------
    task : callable
        Takes the `Work` through which the job receives progress and signals cancellation.

    Attributes
    ----------
    id : str
        A random identifier.
    future : Future
        Receives the task's result or exception.
    step : str
        The step that the task last reported.
    progress : float
        The completed fraction, from 0 to 1. It never decreases.
    """

    def __init__(self, task: Callable[[Work], Result]) -> None:
        self.id = f"job-{secrets.token_hex(6)}"
        self.future: Future[Result] = Future()
        self.future.set_running_or_notify_cancel()
        self.step, self.progress = "starting", 0.0
        self._cancel_event = threading.Event()
        # A daemon thread, because kernel compilation cannot be interrupted and must not delay an exit.
        threading.Thread(target=self._run, args=(task,), name=self.id, daemon=True).start()

    @property
    def is_cancelled(self) -> bool:
        """Whether cancellation was requested before the task finished."""
        return self._cancel_event.is_set()

    def cancel(self) -> None:
        """Make the task stop at its next `Work.check`. A finished job is unaffected."""
        if not self.future.done():
            self._cancel_event.set()

    def _run(self, task: Callable[[Work], Result]) -> None:
        try:
            self.future.set_result(task(Work(check=self._raise_if_cancelled, report=self._record_progress)))
        except BaseException as error:  # a panic in a native library is not an Exception
            traceback.clear_frames(error.__traceback__)  # the frames would keep the job's arrays alive
            self.future.set_exception(error)

    def _raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise JobCancelledError

    def _record_progress(self, step: str, fraction: float) -> None:
        self.step, self.progress = step, min(1.0, max(self.progress, fraction))


class JobRegistry:
    """The jobs of one server. It is not thread-safe: only the server's event loop modifies it."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}

    def __len__(self) -> int:
        return len(self._jobs)

    def start(self, task: Callable[[Work], Result]) -> Job:
        """Start and register a job for `task`, or raise TissueError if MAX_RUNNING_JOBS are running."""
        finished_jobs = [job for job in self._jobs.values() if job.future.done()]
        if len(self._jobs) - len(finished_jobs) >= MAX_RUNNING_JOBS:
            raise TissueError(
                f"{MAX_RUNNING_JOBS} calls are running, which is the limit. Wait for some, or cancel them."
            )
        for job in finished_jobs[:-_MAX_FINISHED_JOBS]:
            del self._jobs[job.id]
        job = Job(task)
        self._jobs[job.id] = job
        return job

    def find(self, job_id: str) -> Job:
        """Return the job with this id, or raise TissueError."""
        if job_id not in self._jobs:
            raise TissueError(
                f"job_id is {job_id!r}, but this server has no such job; jobs end with the server that ran "
                "them. Finished work is kept: see list_workspace, then repeat the call with its seed."
            )
        return self._jobs[job_id]

    def stop(self) -> None:
        """Cancel every job, and wait up to CLEANUP_TIMEOUT_SECONDS for them to end."""
        for job in self._jobs.values():
            job.cancel()
        wait([job.future for job in self._jobs.values()], CLEANUP_TIMEOUT_SECONDS)
