"""The tool `export_replicates`, which writes an ensemble or a cohort in another program's format."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.cohort import open_cohort
from tissue_tools.export import ExportOptions, ExportResult, export_ensembles
from tissue_tools.export.tables import write_anndata, write_parquet
from tissue_tools.export.writer import Writer
from tissue_tools.framework.tool import define_tool
from tissue_tools.framework.workspace import Workspace, compute_digest
from tissue_tools.options.parameters import Location
from tissue_tools.physicell.export.run_writer import RunWriter
from tissue_tools.storage.ensemble_store import Ensemble, open_ensemble

_PHYSICELL_OPTIONS = {"settings_xml", "type_map", "source_runs", "volumes"}


@define_tool("Export replicates")
def export_replicates(
    workspace: Workspace,
    replicates: Annotated[
        Location, Field(description="An ensemble_id or a cohort_id, or the directory of either.")
    ],
    *,
    options: ExportOptions = ExportOptions(),
    work: Work = Work(),
) -> ExportResult:
    """Step 3. Writes replicates, with any further arms and controls, to a new directory: PhysiCell initial
    conditions (a cell CSV and a ready-to-run settings XML for each), AnnData or Parquet.
    """
    locations = (replicates, *options.arms)
    labels, failed_regions = None, []
    if cohort := open_cohort(workspace, replicates):
        labels = [entry.labels.model_dump() for entry in cohort.entries if entry.outcome]
        regions = [entry.labels.region for entry in cohort.entries if entry.outcome]
        failed_regions = [entry.labels.region for entry in cohort.entries if not entry.outcome]
        arms = [_open_cohort_ensembles(workspace, location, regions) for location in locations]
    else:
        arms = [[open_ensemble(workspace, location)] for location in locations]
    _check_distinct_arms(arms, locations)

    ensembles, *additional_arms = arms
    write = _select_writer(workspace, ensembles, options)
    result = export_ensembles(workspace, ensembles, options, write, work, labels, additional_arms)
    if failed_regions:
        result.n_regions_left_out = len(failed_regions)
        result.notes.append(
            f"Regions that failed in run_cohort are left out: {format_names(failed_regions)}."
        )
    return result


def _select_writer(workspace: Workspace, ensembles: list[Ensemble], options: ExportOptions) -> Writer:
    """Return the writer of `options.format`. PhysiCell's seeds derive from the ensembles' ids."""
    if options.format == "physicell":
        seed = int(compute_digest([ensemble.id for ensemble in ensembles]), 16)
        return RunWriter.from_options(workspace, options, seed=seed).write
    changed_options = options.model_dump(include=_PHYSICELL_OPTIONS, exclude_defaults=True)
    if assignments := [f"{name}={value!r}" for name, value in changed_options.items() if value]:
        raise TissueError(
            f"These options have no meaning for {options.format}: {', '.join(assignments)}. "
            'Omit them, or use format="physicell".'
        )
    return write_anndata if options.format == "anndata" else write_parquet


def _open_cohort_ensembles(workspace: Workspace, location: str | Path, regions: list[str]) -> list[Ensemble]:
    """Open the ensemble of each of `regions` in the cohort at `location`."""
    if not (cohort := open_cohort(workspace, location)):
        raise TissueError(
            f"`arms` contains {location}, which is no cohort. When `replicates` is a cohort, give the ids of "
            "cohorts of the same regions."
        )
    ids = {entry.labels.region: entry.outcome.ensemble_id for entry in cohort.entries if entry.outcome}
    if missing_regions := [region for region in regions if region not in ids]:
        raise TissueError(
            f"`arms` contains {location}, which has no replicates of {format_names(missing_regions)}. "
            "Every arm needs every region: call run_cohort on the same regions."
        )
    return [open_ensemble(workspace, ids[region]) for region in regions]


def _check_distinct_arms(arms: list[list[Ensemble]], locations: tuple[str | Path, ...]) -> None:
    """Raise a TissueError if two arms, opened from `locations`, start with the same ensemble."""
    ids = [ensembles[0].id for ensembles in arms]
    for index, location in enumerate(locations):
        if ids[index] in ids[:index]:
            raise TissueError(
                f"`arms` contains {location}, whose replicates are given twice. List each arm once, and do "
                "not repeat `replicates`."
            )
