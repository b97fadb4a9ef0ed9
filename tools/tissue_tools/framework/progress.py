"""Progress reporting for tasks that have several stages."""

from dataclasses import replace

from tissue_core.work import Work


def scale_progress(work: Work, start: float, end: float) -> Work:
    """Derive the `Work` for one stage of a longer task.

    Parameters
    ----------
    work : Work
        That of the whole task.
    start, end : float
        The fraction of the whole task that is complete before and after the stage.

    Returns
    -------
    Work
        A copy of `work` that maps the stage's progress from [0, 1] to [start, end].
    """
    return replace(work, report=lambda step, fraction: work.report(step, start + fraction * (end - start)))
