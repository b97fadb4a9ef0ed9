"""Runs the task of every region of a cohort, and collects the results and errors in one record."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools import PACKAGE_VERSION
from tissue_tools.framework.errors import translate_os_errors
from tissue_tools.framework.workspace import Workspace
from tissue_tools.storage.ensemble_writer import LARGE_CELL_COUNT

from .discovery import DiscoveryResult
from .executors import open_pool, run_tasks
from .region_inputs import RegionInput
from .region_task import RegionSettings, RegionTask, TaskOutput
from .schemas import Cohort, CohortEntry, RegionLabels
from .store import load_or_draw_seed
from .type_names import check_type_names

_logger = logging.getLogger(__name__)


def run_regions(
    workspace: Workspace, discovery: DiscoveryResult, settings: RegionSettings, seed: int | None, work: Work
) -> tuple[Cohort, int]:
    """Fit, replicate and validate every region. An error in one region does not stop the others.

    Parameters
    ----------
    workspace : Workspace
        Receives each region's files. If it has a scheduler, the tasks run on that Dask cluster.
    discovery : DiscoveryResult
        The regions and their labels.
    settings : RegionSettings
        The options for every region.
    seed : int or None
        The cohort's seed. None selects the workspace's default seed for this source.
    work : Work
        The thread count, progress callback and cancellation check.

    Returns
    -------
    cohort : Cohort
        One entry for each region, in the order of `discovery`. It has not been stored yet.
    resumed_count : int
        The number of regions that were read from checkpoints.

    Raises
    ------
    TissueError
        If regions name a type of the contact inconsistently, or if no region could be run.
    """
    # A corrected type_map invalidates every fit, so the names are checked before any fit starts.
    if (pairs := settings.contact.get_pairs()) and len(discovery.regions) > 1:
        check_type_names(pairs[0], _read_type_names(discovery.regions, work))
    workspace.create()
    if seed is None:
        seed = load_or_draw_seed(workspace, discovery.source, work)

    futures = _execute_tasks(workspace, discovery.regions, settings, seed, work)
    entries = [_make_entry(labels, futures[labels.region]) for labels in discovery.labels]
    cohort = Cohort(seed=seed, entries=entries)
    if not cohort.region_results:
        first_name = format_names([entries[0].labels.region])
        raise TissueError(f"No region could be run. The first, {first_name}: {entries[0].error}")
    resumed_count = sum(future.result().is_resumed for future in futures.values() if not future.exception())
    return cohort, resumed_count


def _read_type_names(regions: Sequence[RegionInput], work: Work) -> dict[str, tuple[str, ...]]:
    """Return the cell type names of each readable region, by region name."""
    type_names = {}
    for region in regions:
        work.check()
        with suppress(TissueError), translate_os_errors():  # the region's task reports the error
            type_names[region.name] = region.read(work).cells.names
    return type_names


def _execute_tasks(
    workspace: Workspace, regions: Sequence[RegionInput], settings: RegionSettings, seed: int, work: Work
) -> dict[str, Future[TaskOutput]]:
    """Run one task for each region, and return the completed futures by region name."""
    # Longest task first, so that no worker starts a large region when the others are about to finish.
    queue = sorted(regions, key=lambda region: -region.row_count)
    has_large_region = queue[0].row_count >= LARGE_CELL_COUNT
    max_concurrency = 1 if has_large_region else min(work.workers, len(queue))
    with (
        workspace.write_token() as (token_path, token),
        open_pool(workspace.scheduler, max_concurrency, work) as pool,
    ):
        task = RegionTask(workspace, settings, seed, PACKAGE_VERSION, token_path, token)
        futures = run_tasks(pool, task.run, queue, work)
    return {region.name: future for region, future in zip(queue, futures, strict=True)}


def _make_entry(labels: RegionLabels, future: Future[TaskOutput]) -> CohortEntry:
    """Convert a completed future to an entry that holds its result or its error message."""
    error = future.exception()
    if error is None:
        return CohortEntry(labels=labels, outcome=future.result().result)
    if isinstance(error, TissueError):
        return CohortEntry(labels=labels, error=str(error))
    # An unexpected exception, such as Dask's KilledWorker, could quote a file, so its text is only logged.
    _logger.error("Region %r failed", labels.region, exc_info=error)
    return CohortEntry(
        labels=labels, error=f"Stopped by an unexpected {type(error).__name__}. The log has the details."
    )
