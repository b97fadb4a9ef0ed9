"""fit_density_model: read a region, fit a model to it and store the model."""

from pydantic import BaseModel, Field

from tissue_core.cells import Cells
from tissue_core.homogeneity import HomogeneityAssessment
from tissue_core.scaffold.compartments import Compartments
from tissue_core.work import Work
from tissue_tools.framework.formatting import round_bounds, round_significant
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.fit import FitOptions
from tissue_tools.options.parameters import Picture, Seed, Source, resolve_seed
from tissue_tools.plotting import plot_fit
from tissue_tools.readers import ReadOptions, ReadReport, Region, read_region
from tissue_tools.readers.file_formats import format_source_name
from tissue_tools.storage.model_store import StoredModel
from tissue_tools.storage.model_writer import fit_region

_LEADING_TYPE_COUNT = 3  # enough to identify a compartment


class Compartment(BaseModel):
    """A part of the tissue with a distinct density and composition."""

    area_fraction: float = Field(description="Of the area, or of the volume.")
    cells_per_mm2: float | None = Field(description="null in a volume.")
    cells_per_mm3: float | None = Field(description="null in a flat region.")
    leading_types: dict[str, float]


class FitResult(Result):
    """The location and summary of a fitted model."""

    model_id: str
    model_path: str
    seed: int
    n_cells: int
    type_counts: dict[str, int]
    bounds: list[float] = Field(description="The tissue's x0, y0, x1, y1 in µm.")
    dimensions: int = Field(description="3 for a volume, 2 for a flat region.")
    z_bounds: list[float] | None = Field(description="z0, z1 of a volume in µm.")
    area_mm2: float = Field(description="Of a volume, as seen from above.")
    volume_mm3: float | None
    homogeneous: bool | None = Field(description="true: no spatial structure was detected. null: not tested.")
    p_value: float | None = Field(description="Of the homogeneity test.")
    p_value_is_upper_bound: bool = Field(description="No simulation was as extreme, so p may be far smaller.")
    compartments: list[Compartment]
    spacing_um: float = Field(description="Median distance to the nearest cell.")
    bandwidth_um: float
    hard_core_kappa: float
    patch_prior: list[float] = Field(description="Length in µm and smoothness: calibrated, not measured.")
    reading: ReadReport


@define_tool("Fit a model to a region")
def fit_density_model(
    workspace: Workspace,
    source: Source,
    *,
    seed: Seed = None,
    reading: ReadOptions = ReadOptions(),
    options: FitOptions = FitOptions(),
    picture: Picture = True,
    work: Work = Work(),
) -> FitResult:
    """Step 1 of making replicates. Reads one segmented section or 3D stack (cell positions, types, sizes)
    and stores it as a model, with its outline, layers and cell packing; replicates rearrange its structures.
    An error names any option that the file needs. Returns the model_id for generate_replicates.
    """
    region = read_region(str(source), reading, workspace.resolve_input_path, work)
    stored = fit_region(
        workspace, region, format_source_name(source), options, seed=resolve_seed(seed), work=work
    )
    work.check()
    compartments = Compartments.from_model(stored.model)
    pictures = [workspace.save_picture("fit", plot_fit(stored.model, compartments))] if picture else []
    return _build_result(stored, compartments, region, options, pictures)


def _describe_minimum_p_value(assessment: HomogeneityAssessment | None) -> list[str]:
    """Return a note if the p-value is the smallest that the number of simulations allows."""
    if not (assessment and assessment.is_minimum_p_value):
        return []
    return [
        f"The homogeneity p_value is at most {assessment.p_value:.3g}, the smallest that "
        f"{assessment.n_null} simulations can give. run_homogeneity_test gives a more precise one."
    ]


def _summarise_compartments(compartments: Compartments, cells: Cells) -> list[Compartment]:
    """Return each compartment's area fraction, density and most frequent types, rounded."""
    entries = []
    for summary in compartments.summarise():
        type_fractions = sorted(zip(cells.names, summary.composition, strict=True), key=lambda item: -item[1])
        leading_fractions = type_fractions[:_LEADING_TYPE_COUNT]
        entries.append(
            Compartment(
                area_fraction=round_significant(summary.area_fraction),
                cells_per_mm2=None if cells.is_volume else round_significant(summary.density),
                cells_per_mm3=round_significant(summary.density) if cells.is_volume else None,
                leading_types={name: round(fraction, 2) for name, fraction in leading_fractions},
            )
        )
    return entries


def _build_result(
    stored: StoredModel, compartments: Compartments, region: Region, options: FitOptions, pictures: list[str]
) -> FitResult:
    """Assemble the tool's result. The reader's notes move from `reading` to the result's `notes`."""
    model, reading = stored.model, region.reading
    parameters, assessment = model.parameters, model.parameters.homogeneity
    return FitResult(
        model_id=stored.id,
        model_path=str(stored.path),
        seed=parameters.seed,
        n_cells=len(model.cells),
        type_counts=model.cells.type_counts,
        bounds=[round(edge, 3) for edge in model.window.bounds],
        area_mm2=round_significant(model.window.area / 1e6),
        dimensions=model.cells.dimensions,
        z_bounds=round_bounds(model.window.z_bounds),
        volume_mm3=round_significant(model.window.measure / 1e9) if model.cells.is_volume else None,
        homogeneous=assessment.is_homogeneous if assessment else None,
        p_value=round_significant(assessment.p_value) if assessment else None,
        p_value_is_upper_bound=bool(assessment and assessment.is_minimum_p_value),
        compartments=_summarise_compartments(compartments, model.cells),
        spacing_um=round(region.spacing, 2),
        bandwidth_um=round_significant(parameters.bandwidth),
        hard_core_kappa=round_significant(parameters.kappa),
        patch_prior=[
            round_significant(parameters.patch_length),
            round_significant(parameters.patch_smoothness),
        ],
        reading=reading.model_copy(update={"notes": []}),
        notes=[*reading.notes, *model.flags, *_describe_minimum_p_value(assessment), *options.make_notes()],
        pictures=pictures,
        next_step=f'Call generate_replicates with model="{stored.id}" and n, the number of replicates.',
    )
