"""Storage of cohorts. Each is a directory with a JSON record, a CSV table and a plot."""

import re
from pathlib import Path

from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace, compute_digest
from tissue_tools.options.parameters import resolve_seed
from tissue_tools.storage.ensemble_store import is_ensemble

from .region_table import format_region_csv, plot_regions
from .schemas import Cohort, SeedCheckpoint

COHORT_ID_PATTERN = re.compile(r"cohort-[0-9a-f]{12}")
RECORD_FILENAME = "cohort.json"
TABLE_FILENAME = "regions.csv"
PICTURE_FILENAME = "cohort.png"


def store_cohort(workspace: Workspace, cohort: Cohort) -> Path:
    """Write a cohort to the workspace, under an id that is the digest of its record.

    If the directory exists, only missing files are written, so the user's edits are kept.

    Parameters
    ----------
    workspace : Workspace
        The destination.
    cohort : Cohort
        The record from which the table and the plot are made.

    Returns
    -------
    Path
        The cohort's directory, whose name is the cohort id.
    """
    record = cohort.to_bytes()
    cohort_id = f"cohort-{compute_digest(record)}"
    contents = {
        TABLE_FILENAME: format_region_csv(cohort),
        PICTURE_FILENAME: plot_regions(cohort),
        RECORD_FILENAME: record,
    }
    with workspace.lock(cohort_id, Work()):
        directory = workspace.resolve_path("cohorts", cohort_id)
        if not directory.exists():
            with workspace.create_directory("cohorts", cohort_id) as temporary_directory:
                for filename, content in contents.items():
                    (temporary_directory.path / filename).write_bytes(content)
        for filename, content in contents.items():
            if not (directory / filename).exists():
                workspace.write(directory / filename, content)
    return directory


def open_cohort(workspace: Workspace, name: str | Path) -> Cohort | None:
    """Read a stored cohort.

    Parameters
    ----------
    workspace : Workspace
        Resolves ids and paths.
    name : str or Path
        A cohort id, or a cohort's directory.

    Returns
    -------
    Cohort or None
        None if `name` refers to something else, such as an ensemble.

    Raises
    ------
    TissueError
        If `name` has the form of a cohort id that the workspace lacks, or the record is damaged.
    """
    if COHORT_ID_PATTERN.fullmatch(str(name)):
        record_path = workspace.resolve_path("cohorts", name) / RECORD_FILENAME
        if not record_path.exists():
            raise TissueError(f"There is no cohort {name}. See list_workspace, or make one with run_cohort.")
    elif is_ensemble(workspace, name):
        return None
    else:
        record_path = workspace.resolve_input_path(name) / RECORD_FILENAME
        if not record_path.exists():
            return None
    return Cohort.read(workspace.resolve_input_path(record_path))


def load_or_draw_seed(workspace: Workspace, source: str, work: Work) -> int:
    """Return the default seed for a source, which is drawn and stored on the first call.

    An interrupted run never reports its seed, and can be resumed only with the same one.

    Parameters
    ----------
    workspace : Workspace
        Holds the seed's checkpoint.
    source : str
        The `source` argument of run_cohort.
    work : Work
        Can cancel the wait for the checkpoint's lock.

    Returns
    -------
    int
        The same seed for every call with this workspace and source.
    """
    path = workspace.resolve_path("checkpoints", f"seed-{compute_digest(str(workspace.base / source))}.json")
    with workspace.lock(path.name, work):
        if not path.exists():
            workspace.write(path, SeedCheckpoint(seed=resolve_seed(None)).to_bytes())
    return SeedCheckpoint.read(path).seed
