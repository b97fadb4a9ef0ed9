"""The entry points of reading: open a cell table, load its columns and split its rows into regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.notes import Note
from tissue_core.work import Work
from tissue_tools.options.reading import WILDCARD_PATTERN, PathResolver, ReadOptions

from .column_inference import ImageColumnDetector, find_candidate_columns
from .column_names import LABEL_PREFIX, Column, get_label_aliases, lookup_column, parse_column_name
from .column_roles import ROW_INDEX_COLUMN, ColumnRoles, assign_column_roles
from .file_formats import open_table
from .header import is_number
from .mask_files import load_mask
from .measurements import add_measurement_columns, load_measurements
from .positions import find_positions
from .region_builder import RegionBuilder, RegionRows
from .regions import (
    choose_region_keys,
    count_groups,
    drop_unlocated_rows,
    has_tile_names,
    match_region,
    split_regions,
)
from .report import Region
from .table import Table
from .type_columns import choose_type_column, find_type_problems
from .types_table import join_types_table


@dataclass(frozen=True)
class CellTable:
    """A parsed cell table, split into regions.

    Attributes
    ----------
    region_row_counts : dict of str to int
        The number of rows in each named region, selected or not.
    selected_regions : list of RegionRows
        The region that the option `region` names, or all regions if it is not given.
    """

    region_row_counts: dict[str, int]
    selected_regions: list[RegionRows]

    def make_builder(self, work: Work, allows_close_cells: bool = False) -> RegionBuilder:
        """Process the largest selected region. If several are selected, the builder reports a problem."""
        builder = RegionBuilder(
            max(self.selected_regions, key=lambda rows: rows.frame.height),
            work,
            allows_close_cells=allows_close_cells,
        )
        if len(self.selected_regions) > 1:
            builder.problems.insert(
                0,
                f"The table holds {len(self.region_row_counts):,} regions by "
                f"{format_names(builder.rows.roles.region_columns)}: {format_names(self.region_row_counts)}. "
                f"Pass region to pick one, or region='{WILDCARD_PATTERN}' if they are parts of one tissue.",
            )
        return builder


def read_region(
    source: str,
    options: ReadOptions = ReadOptions(),
    resolve: PathResolver = Path,
    work: Work = Work(),
    *,
    allows_close_cells: bool = False,
) -> Region:
    """Read one region of a cell table.

    Parameters
    ----------
    source : str
        A path, or a small table as text.
    options : ReadOptions
        What the file does not state, such as its unit, and the rows to select.
    resolve : PathResolver
        Authorises every path before it is opened.
    work : Work
        Checked for cancellation.
    allows_close_cells : bool
        Whether cells without sizes may be as close as those of two superimposed tissues.

    Returns
    -------
    Region
        The cells, with lengths in µm, and a report of how they were read.

    Raises
    ------
    TissueError
        If the file is invalid or ambiguous. The message names the option that resolves it.
    """
    return (
        open_cell_table(source, options, resolve, work).make_builder(work, allows_close_cells).build_region()
    )


def open_cell_table(
    source: str,
    options: ReadOptions,
    resolve: PathResolver = Path,
    work: Work = Work(),
    metadata_columns: Sequence[str] = (),
) -> CellTable:
    """Parse a cell table once, and split it into regions that can be read independently.

    Parameters
    ----------
    source, options, resolve, work
        As for `read_region`.
    metadata_columns : sequence of str
        Columns to include in `RegionRows.metadata`, besides those recognised as patient or group.

    Returns
    -------
    CellTable
        The rows of each region, still in the units of the file.
    """
    table, roles = _open_with_roles(source, options, resolve, metadata_columns)
    mask = load_mask(options, resolve)
    full_frame = roles.load_frame(table, work)
    if not full_frame["x"].count():
        raise TissueError(
            f"No row has plain numbers in {roles.positions.formatted_names}. Check x_column and y_column."
        )
    roles = _apply_unit_column(full_frame, roles)
    roles = _add_stage_tiles(full_frame, roles)

    # Columns with unrecognised names may still identify images, or hold the cell types.
    keys = choose_region_keys(full_frame, roles, options)
    largest_region = _select_largest_region(full_frame, keys)
    detector = ImageColumnDetector(largest_region, roles)
    candidates = find_candidate_columns(table, full_frame, roles, options, detector.suspects_several_images)
    if candidates:
        full_frame = roles.load_frame(table, work, candidates)
        largest_region = _select_largest_region(full_frame, keys)
    if options.region != WILDCARD_PATTERN and (
        refined_roles := detector.refine_roles(largest_region, roles, candidates, options)
    ):
        roles, keys = refined_roles, choose_region_keys(full_frame, refined_roles, options)

    measurement_aliases = {column.number_alias for column in roles.measurements}
    frame = full_frame.drop(measurement_aliases - {column.number_alias for column in roles.numeric_columns})
    keys, regions, selected = _select_regions(frame, keys, roles, options)

    notes: list[Note] = []
    measurements = load_measurements(full_frame, selected, table, roles, options, notes, resolve, work)
    notes += _make_pooling_notes(frame, roles, keys, options)
    type_column = choose_type_column(frame, roles.types, bool(roles.marker_flags), options, notes)
    if options.types_table:
        selected, type_column = join_types_table(selected, options.types_table, roles, options, resolve, work)
    problems = find_type_problems(max(selected.values(), key=len), type_column, candidates, roles, options)
    roles = replace(
        roles,
        sizes=_rank_size_columns(frame, roles, options),
        type_column=type_column,
        region_columns=[key.removeprefix(LABEL_PREFIX) for key in keys],
    )

    selected_regions = []
    for name, rows in selected.items():
        row_indices = rows[ROW_INDEX_COLUMN].to_numpy()
        region_measurements = measurements.select(row_indices).drop_unused_rows() if measurements else None
        selected_regions.append(
            RegionRows(name or None, rows, region_measurements, roles, notes, problems, options, mask)
        )
    return CellTable({name: rows.height for name, rows in regions.items() if name}, selected_regions)


def _open_with_roles(
    source: str, options: ReadOptions, resolve: PathResolver, metadata_columns: Sequence[str]
) -> tuple[Table, ColumnRoles]:
    """Open `source` and assign roles to its columns, or raise an error if it has no position columns."""
    table = open_table(source, resolve, lambda names: find_positions(names, options) is not None)
    if table and (positions := find_positions(table.names, options)):
        roles = assign_column_roles(table.names, positions, options, metadata_columns)
        return table, add_measurement_columns(roles, table, options)

    # The file may be no cell table, so errors quote only the names of numeric columns.
    preview = table.read_preview() if table else {}
    numeric_names = [
        name for name, values in preview.items() if sum(map(is_number, values)) > len(values) / 2
    ]
    if table is None or len(numeric_names) < 2:
        raise TissueError(
            "source is not a table of cells: it has fewer than two numeric columns under a header. "
            "Give a CSV, TSV, Parquet, .xlsx or .h5ad file with one row for each cell."
        )
    columns = [parse_column_name(name) for name in table.names]
    requested_names = filter(None, (options.x_column, options.y_column))
    absent = [name for name in requested_names if not lookup_column(columns, name)]
    problem = f"The table has no column {format_names(absent)}" if absent else "No x and y were recognised"
    raise TissueError(
        f"{problem}. Name both with x_column and y_column, from: {format_names(numeric_names)}."
    )


def _apply_unit_column(frame: pl.DataFrame, roles: ColumnRoles) -> ColumnRoles:
    """Take the unit of the positions from the values of a unit column, as Imaris writes one."""
    values = [
        value for column in roles.units for value in drop_unlocated_rows(frame)[column.label_alias].unique()
    ]
    units = sorted({unit for value in values if (unit := parse_column_name(value).unit)})
    if len(units) > 1:
        raise TissueError(
            f"The rows of source are in several units: {format_names(units)}. Convert them to one."
        )
    return replace(roles, positions=replace(roles.positions, implied_unit=units[0])) if units else roles


def _add_stage_tiles(frame: pl.DataFrame, roles: ColumnRoles) -> ColumnRoles:
    """Treat an image column as tiles if its values differ only in a stage position, as inForm's do."""
    if roles.positions.units[0] != "µm":  # pixel coordinates always start at the corner of each field
        return roles
    tiles = [
        column for column in roles.images if has_tile_names(drop_unlocated_rows(frame)[column.label_alias])
    ]
    return replace(roles, tiles=[*roles.tiles, *tiles])


def _select_largest_region(frame: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return the rows with a position of the region that has most of them."""
    return max(split_regions(drop_unlocated_rows(frame), keys).values(), key=len)


def _select_regions(
    frame: pl.DataFrame, keys: list[str], roles: ColumnRoles, options: ReadOptions
) -> tuple[list[str], dict[str, pl.DataFrame], dict[str, pl.DataFrame]]:
    """Return the final region keys, all regions by name, and those that `options.region` selects."""
    regions = split_regions(frame, keys)
    if not options.region or options.region == WILDCARD_PATTERN:
        return keys, regions, regions
    requested = options.region
    for key in get_label_aliases([*roles.images, *roles.tiles]):  # `region` may name a single tile
        if not match_region(regions, requested) and match_region(frame[key].unique(), requested):
            keys = list(dict.fromkeys([*keys, key] if len(regions) > 1 else [key]))
            regions = split_regions(frame, keys)
    if name := match_region(regions, requested):
        return keys, regions, {name: regions[name]}
    argument = f"region={format_names([requested])}"
    if "" in regions:
        raise TissueError(
            f"{argument}, but the table is one region with no name. "
            "Leave region out, or name a region_column."
        )
    raise TissueError(f"{argument} is not exactly one of the table's regions: {format_names(regions)}.")


def _rank_size_columns(frame: pl.DataFrame, roles: ColumnRoles, options: ReadOptions) -> list[Column]:
    """Return the size columns, with those that have no positive value last."""

    def has_positive_values(column: Column) -> bool:
        return (frame[column.number_alias] > 0).any()

    columns = sorted(roles.sizes, key=lambda column: not has_positive_values(column))
    if options.size_column and columns and not has_positive_values(columns[0]):
        raise TissueError(
            f"size_column={options.size_column!r} holds no positive numbers. Name another, or pass 'none'."
        )
    return columns


def _make_pooling_notes(
    frame: pl.DataFrame, roles: ColumnRoles, keys: Sequence[str], options: ReadOptions
) -> list[Note]:
    """Report rows that are read as one region although they may come from several images."""
    if options.region == WILDCARD_PATTERN:
        text = "All rows were pooled, as asked. That is right only if they share one coordinate frame."
        return [] if roles.positions.dialect.is_simulated else [Note("rows_pooled", text)]
    return [
        Note("tiles_joined", f"The tiles in '{column.name}' lie side by side, and were read as one section.")
        for column in roles.tiles
        if count_groups(frame, [*keys, column.label_alias]) > count_groups(frame, keys)
    ]
