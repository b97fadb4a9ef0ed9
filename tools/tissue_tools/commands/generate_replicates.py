"""generate_replicates: generate an ensemble of replicates from a stored model."""

from statistics import fmean
from typing import Annotated

from pydantic import Field

from tissue_core.model import Model
from tissue_core.work import Work
from tissue_tools.framework.formatting import round_bounds, round_significant
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.generate import (
    GenerateOptions,
    ReplicateCount,
    describe_retention,
    describe_vanished_types,
)
from tissue_tools.options.parameters import Location, Picture, Seed, resolve_seed
from tissue_tools.options.stereology import Stereology, describe_section_assumptions, summarise_stereology
from tissue_tools.plotting import SHOWN_REPLICATE_COUNT, plot_replicates
from tissue_tools.storage.ensemble_store import MANIFEST_NAME, Ensemble
from tissue_tools.storage.ensemble_writer import make_ensemble
from tissue_tools.storage.model_store import open_model


class GenerationResult(Result):
    """The location and summary of an ensemble."""

    ensemble_id: str
    directory: str = Field(description="Holds replicate_000.csv, ... with x,y,z,radius,cell_type in µm.")
    manifest: str
    model_id: str
    n: int
    seed: int
    layout: str
    refined: bool
    n_cells: int = Field(description="In each replicate, as are type_counts.")
    type_counts: dict[str, int]
    bounds: list[float]
    dimensions: int
    z_bounds: list[float] | None
    cells_per_mm3: float | None = Field(description="Of volumes.")
    stereology: Stereology | None = Field(description="Of volumes from a section.")
    retained_fraction: float | None = Field(
        description="Of the tissue: it occurs once, so it stays in position."
    )
    records: dict[str, list[float]] = Field(
        description="How closely replicates met their targets: minimum, mean and maximum over records/."
    )


@define_tool("Generate replicates")
def generate_replicates(
    workspace: Workspace,
    model: Annotated[
        Location, Field(description="A model_id from fit_density_model, or a model file's path.")
    ],
    *,
    n: ReplicateCount = 10,
    seed: Seed = None,
    options: GenerateOptions = GenerateOptions(),
    picture: Picture = True,
    work: Work = Work(),
) -> GenerationResult:
    """Step 2. Makes n new tissues from a fitted model, as CSV files, each with the source's exact cell counts
    and its spatial statistics, or 3D volumes from a section (depth). Returns the ensemble_id for
    compare_statistics and export_replicates (PhysiCell needs the export). To resume an interrupted call,
    repeat it with its seed.
    """
    stored, recipe = open_model(workspace, model), options.to_recipe()
    ensemble = make_ensemble(workspace, stored, recipe, n=n, seed=resolve_seed(seed), work=work)
    work.check()
    pictures = []
    if picture:
        pictures.append(workspace.save_picture("replicates", _plot_ensemble(stored.model, ensemble)))
    notes: list[str] = [
        *describe_section_assumptions(stored.model, recipe, ensemble.cells_per_mm3),
        *options.make_notes(stored.model),
        *describe_vanished_types(stored.model, recipe, ensemble.manifest.type_counts),
        *describe_retention(ensemble.manifest.retained_fraction, ensemble.manifest.retained_types),
        "Replicates of one region are not independent biological samples.",
    ]
    return _build_result(ensemble, summarise_stereology(stored.model, recipe), notes, pictures)


def _plot_ensemble(model: Model, ensemble: Ensemble) -> bytes:
    """Return a PNG of the source beside the first replicates."""
    replicates = [ensemble.cells(index) for index in range(min(len(ensemble), SHOWN_REPLICATE_COUNT))]
    is_from_section = ensemble.window.dimensions > model.window.dimensions
    sectioning = model.sectioning if is_from_section else None
    return plot_replicates(model.cells_with_radii, model.window, replicates, ensemble.window, sectioning)


def _summarise_records(ensemble: Ensemble) -> dict[str, list[float]]:
    """Return the minimum, mean and maximum over replicates of each convergence metric that was computed."""
    metric_values: dict[str, list[float]] = {}
    for index in range(len(ensemble)):
        for name, value in ensemble.read_record(index).figures.items():
            if value is not None:
                metric_values.setdefault(name, []).append(value)
    return {
        name: [round_significant(statistic) for statistic in (min(values), fmean(values), max(values))]
        for name, values in metric_values.items()
    }


def _build_result(
    ensemble: Ensemble, stereology: Stereology | None, notes: list[str], pictures: list[str]
) -> GenerationResult:
    """Assemble the tool's result from the ensemble's manifest and records."""
    manifest = ensemble.manifest
    return GenerationResult(
        ensemble_id=ensemble.id,
        directory=str(ensemble.directory),
        manifest=str(ensemble.directory / MANIFEST_NAME),
        model_id=manifest.model_id,
        n=manifest.n,
        seed=manifest.seed,
        layout=manifest.recipe.layout,
        refined=manifest.recipe.uses_refinement,
        n_cells=sum(manifest.type_counts.values()),
        type_counts=manifest.type_counts,
        bounds=[round(edge, 3) for edge in ensemble.window.bounds],
        dimensions=ensemble.window.dimensions,
        z_bounds=round_bounds(ensemble.window.z_bounds),
        cells_per_mm3=ensemble.cells_per_mm3,
        stereology=stereology,
        retained_fraction=manifest.retained_fraction,
        records=_summarise_records(ensemble),
        notes=notes,
        pictures=pictures,
        next_step=f'Check them with compare_statistics(source="{manifest.model_id}", '
        f'replicates="{ensemble.id}"). For PhysiCell, AnnData or Parquet, call '
        f'export_replicates(replicates="{ensemble.id}").',
    )
