"""list_workspace: list the results that earlier calls stored, in this session or another."""

import json
import math
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, JsonValue

from tissue_core.errors import TissueError
from tissue_core.recipe import Recipe
from tissue_tools.cohort import open_cohort, tabulate_regions
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.parameters import Location
from tissue_tools.storage.ensemble_store import MANIFEST_NAME, UNFINISHED_SUFFIX, Manifest
from tissue_tools.storage.model_store import ModelFile
from tissue_tools.storage.schemas import serialise_recipe

# Both page sizes keep a result within an agent's token budget.
_ENTRIES_PER_PAGE = 8  # of each kind
_REGION_CHARACTERS_PER_PAGE = 5_000
_GLOB_PATTERNS = {"models": "model-*.json", "ensembles": "ensemble-*", "cohorts": "*", "exports": "*"}


class ModelEntry(BaseModel):
    """A stored model."""

    model_id: str
    source: str
    region: str | None
    n_cells: int
    n_types: int
    dimensions: int


class EnsembleEntry(BaseModel):
    """A stored ensemble, finished or not."""

    ensemble_id: str
    model_id: str
    n: int
    n_finished: int
    seed: int
    dimensions: int
    settings: dict[str, JsonValue] = Field(description="Those that differ from the defaults.")


class WorkspaceListing(Result):
    """One page of a workspace's contents, or of a cohort's regions."""

    workspace: str = Field(description="Holds a directory for each kind: models/, ensembles/, and so on.")
    totals: dict[str, int]
    models: list[ModelEntry] = Field(default_factory=list)
    ensembles: list[EnsembleEntry] = Field(default_factory=list)
    cohorts: list[str] = Field(default_factory=list)
    exports: list[str] = Field(default_factory=list)
    regions: list[dict[str, JsonValue]] = Field(default_factory=list, description="Of the named cohort.")


def list_stored_paths(workspace: Workspace, kind: str) -> list[Path]:
    """List stored results of one kind.

    Parameters
    ----------
    workspace : Workspace
        The workspace to list.
    kind : {"models", "ensembles", "cohorts", "exports"}
        The subdirectory to list.

    Returns
    -------
    list of Path
        Files or directories, the most recently modified first.
    """
    timestamped_paths = []
    for path in workspace.resolve_path(kind).glob(_GLOB_PATTERNS[kind]):
        try:
            timestamped_paths.append((path.lstat().st_mtime_ns, path))
        except FileNotFoundError:  # an ensemble was finished, and so renamed, after the glob found it
            continue
    return [path for _, path in sorted(timestamped_paths, reverse=True)]


@define_tool("List the workspace", read_only=True)
def list_workspace(
    workspace: Workspace,
    *,
    page: Annotated[int, Field(ge=1, description="1 is the newest.")] = 1,
    cohort: Annotated[
        Location | None, Field(description="A cohort_id: list its regions with their results instead.")
    ] = None,
) -> WorkspaceListing:
    """Lists the models, ensembles, cohorts and exports that earlier calls saved, newest first. Their ids
    work in any later session.
    """
    if cohort:
        return _list_regions(workspace, cohort, page)
    all_paths = {kind: list_stored_paths(workspace, kind) for kind in _GLOB_PATTERNS}
    start, stop = (page - 1) * _ENTRIES_PER_PAGE, page * _ENTRIES_PER_PAGE
    page_paths = {kind: paths[start:stop] for kind, paths in all_paths.items()}
    listing = WorkspaceListing(
        workspace=str(workspace.root),
        totals={kind: len(paths) for kind, paths in all_paths.items()},
        cohorts=[path.name for path in page_paths["cohorts"]],
        exports=[path.name for path in page_paths["exports"]],
        next_step="Use an id with generate_replicates, compare_statistics or export_replicates, or fit a new "
        "region with fit_density_model. To finish an ensemble, repeat the call with its n, seed and "
        "settings.",
    )
    for path in page_paths["models"] + page_paths["ensembles"]:
        try:
            if path.suffix == ".json":
                listing.models.append(_read_model_entry(workspace, path))
            else:
                listing.ensembles.append(_read_ensemble_entry(workspace, path))
        except TissueError as error:  # one corrupt file must not hide the others
            listing.notes.append(str(error))
    if max(listing.totals.values()) > stop:
        listing.notes.append(f"Older results are on page {page + 1}.")
    return listing


def _list_regions(workspace: Workspace, cohort_name: str | Path, page: int) -> WorkspaceListing:
    """Return one page of a cohort's table of regions, without its empty fields."""
    if not (cohort := open_cohort(workspace, cohort_name)):
        raise TissueError(
            f"cohort is {cohort_name}, which is not a cohort. Give a cohort_id from run_cohort or "
            "list_workspace."
        )
    rows = [
        {column: value for column, value in row.items() if value not in (None, "")}
        for row in tabulate_regions(cohort)
    ]
    rows_per_page = max(1, _REGION_CHARACTERS_PER_PAGE // max(len(json.dumps(row)) for row in rows))
    page_count = math.ceil(len(rows) / rows_per_page)
    if page > page_count:
        raise TissueError(f"page is {page}, but this cohort's regions are on pages 1 to {page_count}.")
    if page < page_count:
        next_step = f"More regions are on page {page + 1}."
    else:
        next_step = "For a region's report, give compare_statistics its model_id and ensemble_id."
    return WorkspaceListing(
        workspace=str(workspace.root),
        totals={"regions": len(rows), "pages": page_count},
        regions=rows[(page - 1) * rows_per_page : page * rows_per_page],
        next_step=next_step,
    )


def _read_model_entry(workspace: Workspace, path: Path) -> ModelEntry:
    """Summarise a model file without decoding its cells."""
    file = ModelFile.read(workspace.resolve_path(path))
    region = file.reading.get("region")
    return ModelEntry(
        model_id=path.stem,
        source=file.source,
        region=None if region is None else str(region),
        n_cells=file.n_cells,
        n_types=len(file.type_names),
        dimensions=3 if file.volume else 2,
    )


def _read_ensemble_entry(workspace: Workspace, directory: Path) -> EnsembleEntry:
    """Summarise an ensemble from its manifest and the number of its CSV files."""
    manifest = Manifest.read(workspace.resolve_path(directory, MANIFEST_NAME))
    settings, defaults = serialise_recipe(manifest.recipe), serialise_recipe(Recipe())
    return EnsembleEntry(
        ensemble_id=directory.name.removesuffix(UNFINISHED_SUFFIX),
        model_id=manifest.model_id,
        n=manifest.n,
        n_finished=len(list(directory.glob("replicate_*.csv"))),
        seed=manifest.seed,
        dimensions=3 if manifest.volume else 2,
        settings={name: value for name, value in settings.items() if value != defaults[name]},
    )
