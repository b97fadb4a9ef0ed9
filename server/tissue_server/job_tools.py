"""get_job and cancel_job: the tools for calls that take longer than a host's timeout."""

import logging
from typing import Annotated, Any, Literal

from pydantic import Field

from tissue_core.errors import TissueError
from tissue_tools.framework.jobs import Job, JobRegistry
from tissue_tools.framework.tool import Result, define_tool

JobId = Annotated[str, Field(description='From a result whose status is "running".')]

_logger = logging.getLogger(__name__)


class JobState(Result):
    """The status of a job, with its result once it is done."""

    status: Literal["running", "done", "cancelled"]
    job_id: str
    progress: float = Field(description="From 0 to 1.")
    step: str
    result: dict[str, Any] | None = Field(default=None, description="Once done, the original call's result.")


def get_job_result(job: Job) -> dict[str, Any]:
    """Return the result of a finished job.

    Parameters
    ----------
    job : Job
        Its future must be done.

    Returns
    -------
    dict
        The tool's result as JSON values, with the status "done".

    Raises
    ------
    TissueError
        If the job failed. The message is safe to send to the client.
    """
    if isinstance(error := job.future.exception(), TissueError):
        raise TissueError(str(error))
    if error:
        # The message of an unexpected exception could quote a file, so it goes only to the log.
        _logger.error("%s failed", job.id, exc_info=error)
        raise TissueError(
            f"The server failed unexpectedly ({type(error).__name__}), which is a bug. Its log has the "
            "details. Finished results are kept."
        )
    result = job.future.result().to_json_dict()
    if result["pictures"]:  # some hosts drop attached images
        result["next_step"] += (
            " If you see no image, open the files in `pictures` or give the user their paths."
        )
    return {"status": "done"} | result


def describe_running_job(job: Job) -> JobState:
    """Return the state of an unfinished `job`: its id, progress and current step."""
    return JobState(
        status="running",
        job_id=job.id,
        progress=round(job.progress, 3),
        step=job.step,
        next_step=f'Still running: call get_job with job_id="{job.id}", or cancel_job to stop it.',
    )


# These two tools take the job registry in place of a workspace. The server does the waiting of get_job.
@define_tool("Wait for a job", read_only=True)
def get_job(jobs: JobRegistry, job_id: JobId) -> JobState:
    """Waits up to 40 s for a call that answered with status "running", and returns that call's result once
    it is done. Call it again while the status is still "running".
    """
    job = jobs.find(job_id)
    if job.is_cancelled:
        raise TissueError(f"{job.id} was cancelled. To resume, repeat the original call with its seed.")
    if not job.future.done():
        return describe_running_job(job)
    result = get_job_result(job)
    return JobState(
        status="done", job_id=job.id, progress=1, step="done", result=result, next_step=result["next_step"]
    )


@define_tool("Cancel a job")
def cancel_job(jobs: JobRegistry, job_id: JobId) -> JobState:
    """Stops a running job. Replicates that it has finished are kept."""
    job = jobs.find(job_id)
    job.cancel()
    if not job.is_cancelled:  # it had already finished
        return get_job(jobs, job_id)
    update = {"status": "cancelled", "next_step": "To resume, repeat the original call with its seed."}
    return describe_running_job(job).model_copy(update=update)
