"""The tool inspect_cells, which reports the content of a cell table and how it would be read."""

from collections import Counter

import numpy as np
from pydantic import Field

from tissue_core.names import truncate_names
from tissue_core.work import Work
from tissue_tools.framework.formatting import round_bounds
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.parameters import Source
from tissue_tools.readers import ReadOptions, ReadReport, open_cell_table
from tissue_tools.readers.cell_table import CellTable
from tissue_tools.readers.region_builder import RegionBuilder


class InspectionResult(Result):
    ready: bool = Field(description="Whether a fit would accept the file with these options.")
    needs: list[str] = Field(description="What to resolve before a fit.")
    n_cells: int = Field(description="Cells in the region; in the whole table while none is chosen.")
    type_counts: dict[str, int]
    bounds: list[float] | None = Field(description="x0, y0, x1, y1 in µm, once unit and region are known.")
    dimensions: int | None = Field(
        description="3 for a volume, 2 for a flat region; null until that is known."
    )
    z_bounds: list[float] | None = Field(description="z0, z1 of a volume in µm.")
    spacing_um: float | None = Field(description="Median distance to the nearest cell.")
    median_radius_um: float | None
    n_regions: int
    regions: dict[str, int] = Field(description="Rows of each region, the first few of many.")
    other_columns: list[str] = Field(description="Columns not read, the first few of many.")
    reading: ReadReport


@define_tool("Inspect a cell table", read_only=True)
def inspect_cells(
    workspace: Workspace, source: Source, *, reading: ReadOptions = ReadOptions(), work: Work = Work()
) -> InspectionResult:
    """Says what a cell table holds and how it would be read: columns, unit, regions, types with counts,
    bounds, 2D or 3D, spacing, and rows left out. Use it on an unfamiliar file, or to try reading options.
    """
    table = open_cell_table(str(source), reading, workspace.resolve_input_path, work)
    return inspect_table(table, work)


def inspect_table(table: CellTable, work: Work = Work()) -> InspectionResult:
    """Summarise what a fit would read from a table, as far as the options determine it.

    Parameters
    ----------
    table : CellTable
        If several regions are selected, counts cover all of them and the geometry is that of the largest.
    work : Work
        Checked for cancellation.

    Returns
    -------
    InspectionResult
        Problems that would stop a fit are listed in `needs`, and not raised.
    """
    builder = table.make_builder(work)
    report = builder.build_report()
    type_counts, left_out = Counter(builder.type_counts), Counter(builder.left_out)
    for rows in table.selected_regions:
        if rows is not builder.rows:
            work.check()
            other_builder = RegionBuilder(rows, work, counts_only=True)
            type_counts.update(other_builder.type_counts)
            left_out.update(other_builder.left_out)
    row_counts = table.region_row_counts
    has_several_regions = len(table.selected_regions) > 1
    if has_several_regions:
        totals = {"rows": sum(row_counts.values()), "left_out": dict(left_out)}
        report = report.model_copy(update=totals | {"region": None, "mapped_types": {}})
    cells = None if has_several_regions else builder.cells
    radii = builder.cells.radius if builder.cells else None

    roles = builder.rows.roles
    used_columns = (
        *roles.positions.x,
        *roles.positions.y,
        *roles.z,
        *roles.marker_flags,
        *roles.measurements,
    )
    used_names = {*report.columns.values(), *(column.name for column in used_columns)}
    unused_names = [column.name for column in roles.columns if column.name and column.name not in used_names]
    return InspectionResult(
        ready=not builder.problems,
        needs=builder.problems,
        n_cells=type_counts.total(),
        type_counts=dict(sorted(type_counts.items())),
        bounds=[round(edge, 3) for edge in cells.bounds] if cells else None,
        dimensions=cells.dimensions if cells else None,
        z_bounds=round_bounds(cells.z_bounds) if cells else None,
        spacing_um=builder.spacing and round(builder.spacing, 2),
        median_radius_um=None if radii is None else round(float(np.median(radii)), 2),
        n_regions=max(1, len(row_counts)),
        regions={name: row_counts[name] for name in truncate_names(row_counts)},
        other_columns=truncate_names(unused_names),
        reading=report.model_copy(update={"notes": []}),
        notes=report.notes,
        next_step="Resolve what `needs` lists, asking the user if necessary; then call fit_density_model."
        if builder.problems
        else "Call fit_density_model with the same source and options.",
    )
