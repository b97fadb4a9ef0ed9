"""compare_statistics: how well replicates, or any other tissues, match a source."""

from collections.abc import Callable
from dataclasses import asdict, is_dataclass, replace
from operator import call
from typing import Annotated, Any

from pydantic import BaseModel, Field

from tissue_core.statistics import Comparison, Contact, Degree, Group, Mismatch, Outlier, SectionDirection
from tissue_core.work import Work
from tissue_tools.comparison.export_inputs import ExportInput
from tissue_tools.comparison.inputs import ReplicateInput, SourceInput, compare_inputs
from tissue_tools.framework.formatting import round_significant
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.options.ignored_options import describe_ignored_options, describe_no_effect
from tissue_tools.options.parameters import Location
from tissue_tools.plotting import plot_comparison, plot_replicates, plot_type_maps, render_comparison_report
from tissue_tools.readers import ReadOptions, read_region
from tissue_tools.readers.file_formats import format_source_name
from tissue_tools.storage.ensemble_store import is_ensemble, open_ensemble
from tissue_tools.storage.model_store import is_model, open_model

# Options that select the source's region, and so do not apply to the replicates.
_REGION_OPTIONS = (
    "region",
    "z_range",
    "section_thickness",
    "types_table",
    "measurements_table",
    "mask",
    "mask_classes",
    "mask_exclude",
    "mask_um_per_unit",
)
# Options that change type names, which a model does not apply to other tables.
_TYPE_OPTIONS = ("type_column", "type_map", "drop_types", "inert_types")
_SHOWN_OUTLIER_COUNT = 3  # the report lists all


class PopulationSummary(BaseModel):
    cells: float
    density_per_mm2: float | None
    density_per_mm3: float | None = Field(None, exclude_if=lambda density: density is None)
    packing_fraction: float | None


class ComparisonResult(Result):
    passes: bool
    verdict: str
    n_replicates: int
    mean_z: float | None = Field(description="Mismatch, in units of the source's own sampling error.")
    limit: float | None = Field(description="The largest mean_z that passes. Each group has its own too.")
    variety: float | None = Field(description="Spread between replicates; about 1 for independent samples.")
    divergence: float | None
    sections: list[SectionDirection] = Field(
        [],
        exclude_if=lambda sections: not sections,
        description="For volumes against a flat source, by direction.",
    )
    groups: list[Group]
    degree: Degree
    contacts: list[Contact]
    worst: list[Mismatch]
    outliers: list[Outlier] = Field(description="The first few replicates that fail individually.")
    source: PopulationSummary
    replicates: PopulationSummary
    report: str = Field(description="Path of a self-contained HTML report.")


# The fields that are copied from the core's Comparison.
_METRIC_FIELDS = ComparisonResult.model_fields.keys() - Result.model_fields.keys()


@define_tool("Compare replicates with their source")
def compare_statistics(
    workspace: Workspace,
    source: Annotated[Location, Field(description="A model_id (best), or the path of a cell table.")],
    replicates: Annotated[
        Location, Field(description="An ensemble_id, or the path of a cell table or a directory of them.")
    ],
    *,
    contact: ContactOptions = ContactOptions(),
    replicates_region: Annotated[
        str | None, Field(description="The region to read, if `replicates` is a table of several.")
    ] = None,
    reading: ReadOptions = ReadOptions(),
    work: Work = Work(),
) -> ComparisonResult:
    """Checks replicates (ours, made elsewhere, or a second real region) against a source: contacts,
    spacing and architecture, of each file and of their mean. Copies of the source fail. Volumes are
    judged in 3D, or by virtual sections if the source is flat. Gives a verdict, numbers, pictures and an
    HTML report. This is goodness of fit, never a significance test. Reading options apply to every table
    read, except our own replicates; region and mask apply to the source if it is a table.
    """
    ignored_reading_notes = describe_ignored_options(
        reading, *ReadOptions.model_fields, reason="there was no table to read but our own"
    )
    omitted_type_options = []
    if is_model(source):
        stored = open_model(workspace, source)
        source_input = SourceInput.from_model(stored)
        omitted_type_options = [
            name for name in _TYPE_OPTIONS if stored.reading.get(name) and not getattr(reading, name)
        ]
    else:
        region = read_region(str(source), reading, workspace.resolve_input_path, work)
        source_input = SourceInput.from_region(format_source_name(source), region, work)
        reading = reading.model_copy(update=dict.fromkeys(_REGION_OPTIONS))

    export_input = None
    if is_ensemble(workspace, replicates):
        ensemble = open_ensemble(workspace, replicates)
        replicate_input = ReplicateInput.from_ensemble(ensemble, source_input.cells)
        source_input = source_input.apply_type_counts(workspace, ensemble.manifest, work)
    else:
        reading = reading.model_copy(update={"region": replicates_region or reading.region})
        path = workspace.resolve_input_path(replicates)
        if export_input := ExportInput.find(workspace, path):
            # If the source is a table, the reading options describe that table and not the export.
            export_reading = reading if is_model(source) else ReadOptions(region=replicates_region)
            source_input, replicate_input = export_input.align_with_source(
                workspace, source_input, export_reading, work
            )
        else:
            replicate_input = ReplicateInput.from_files(workspace, path, reading, work)
        has_unknown_types = not set(replicate_input.preloaded[0].names) <= set(source_input.cells.names)
        if omitted_type_options and has_unknown_types:
            replicate_input.notes.append(
                f"The model was fitted with {' and '.join(omitted_type_options)}. To read `replicates` in "
                "the same way, pass the same options here; the model file has them under `reading`."
            )

    notes = replicate_input.notes
    if replicate_input.is_native_format and not export_input:  # an export may hold several regions
        if is_model(source):
            notes.extend(ignored_reading_notes)
        if replicates_region:
            notes.extend(describe_no_effect(["replicates_region"], "each of these replicates is one region"))
    if contact.touching:
        notes.extend(
            describe_ignored_options(contact, "contact_radius", reason="with touching, sizes decide contact")
        )
    return _run_comparison(workspace, source_input, replicate_input, contact, work)


def _run_comparison(
    workspace: Workspace, source: SourceInput, replicates: ReplicateInput, contact: ContactOptions, work: Work
) -> ComparisonResult:
    """Compare the inputs while plotting the tissues, save the plots and the report, and return the result."""

    def compare_and_plot() -> tuple[Comparison, bytes]:
        comparison = compare_inputs(source, replicates, contact, work)
        return comparison, plot_comparison(comparison)

    needs_sections = replicates.preloaded[0].dimensions > source.cells.dimensions
    sectioning = source.sectioning if needs_sections else None
    map_arguments = source.window, replicates.preloaded, replicates.window, sectioning
    tasks: tuple[Callable[[], Any], ...] = (
        compare_and_plot,
        lambda: (
            plot_replicates(source.cells_with_radii, *map_arguments),
            plot_type_maps(source.cells, *map_arguments),
        ),
    )
    (comparison, comparison_png), (tissues_png, maps_by_type) = work.map(call, tasks)

    input_notes = [*source.notes, *replicates.notes]  # complete only now that every replicate has been read
    report = render_comparison_report(
        comparison,
        notes=input_notes,
        maps_by_type=maps_by_type,
        source_name=source.name,
        replicates_name=replicates.name,
        tissues_png=tissues_png,
        comparison_png=comparison_png,
    )
    metrics = {
        name: _round_metrics(value) for name, value in vars(comparison).items() if name in _METRIC_FIELDS
    }
    metrics["outliers"] = metrics["outliers"][:_SHOWN_OUTLIER_COUNT]
    if comparison.passes and replicates.recipe:
        next_step = (
            f'For PhysiCell, AnnData or Parquet, call export_replicates(replicates="{replicates.name}").'
        )
    else:
        next_step = "Give the user the verdict, the worst mismatches and the report's path."
    return ComparisonResult(
        **metrics,
        notes=[*input_notes, *comparison.notes],
        report=str(workspace.write_content_addressed("reports", "comparison", ".html", report.encode())),
        pictures=[
            workspace.save_picture("comparison", comparison_png),
            workspace.save_picture("replicates", tissues_png),
        ],
        next_step=next_step,
    )


def _round_metrics(value: Any) -> Any:
    """Convert dataclasses to dicts and tuples to lists, recursively, and round the non-integer floats."""
    if isinstance(value, Group) and value.mean_z is not None and value.limit is not None:
        value = replace(value, mean_z=round(value.mean_z, 2), limit=round(value.limit, 2))
    if is_dataclass(value) and not isinstance(value, type):
        return {name: _round_metrics(item) for name, item in asdict(value).items()}
    if isinstance(value, tuple):
        return [_round_metrics(item) for item in value]
    return round_significant(value) if isinstance(value, float) and not value.is_integer() else value
