"""The markers or genes that the option `measurements` names, for every row of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array, hstack, issparse

from tissue_core.errors import TissueError
from tissue_core.measurements import Measurements
from tissue_core.names import format_names
from tissue_core.notes import Note
from tissue_core.work import Work
from tissue_tools.options.reading import WILDCARD_PATTERN, PathResolver, ReadOptions

from .column_names import Column, match_columns
from .column_roles import ROW_INDEX_COLUMN, ColumnRoles, find_id_columns
from .dialects import ROW_NAME_KEY
from .features import FeatureMatrix, choose_layer, convert_counts, is_control_name, make_unknown_name_error
from .measurements_table import join_measurements_table
from .screening import find_identifying_columns
from .table import Table

_MAX_FLOAT64_VALUES = 10_000_000  # more would make a model's file too large
_MAX_SCREENED_REGIONS = 8  # the largest; a column means the same in every region of a table


def add_measurement_columns(roles: ColumnRoles, table: Table, options: ReadOptions) -> ColumnRoles:
    """Add to `roles` the columns of the cell table that `options.measurements` may select."""
    names, include_all = _parse_request(options)
    has_features = bool(table.matrices or options.measurements_table)
    if options.measurements_layer and not ((names or include_all) and has_features):
        raise TissueError(
            f"measurements_layer={options.measurements_layer!r} selects a layer of an AnnData file. "
            "Pass measurements with it, or leave it out."
        )
    by_name = {column.name: column for column in roles.columns}
    columns = [by_name[name] for name in names if name in by_name]
    if include_all and not has_features:
        reserved = {
            *roles.numeric_columns,
            *roles.label_columns,
            *match_columns(roles.columns, [ROW_NAME_KEY]),
        } - set(roles.marker_flags)
        columns = [
            column for column in roles.columns if column not in reserved and not is_control_name(column.name)
        ] + columns
    ids = find_id_columns(roles.columns, options) if options.measurements_table else roles.ids
    return replace(roles, measurements=list(dict.fromkeys(columns)), ids=ids)


def load_measurements(
    frame: pl.DataFrame,
    regions: Mapping[str, pl.DataFrame],
    table: Table,
    roles: ColumnRoles,
    options: ReadOptions,
    notes: list[Note],
    resolve: PathResolver,
    work: Work,
) -> Measurements | None:
    """Load the requested measurements. A name is a feature's if there is one, and otherwise a column's.

    Parameters
    ----------
    frame : polars.DataFrame
        All rows of `table`, with the columns in `roles.measurements`.
    regions : mapping of str to polars.DataFrame
        The rows that will be used, by region.
    table : Table
        Supplies the expression matrices, unless `measurements_table` is given.
    roles : ColumnRoles
        From `add_measurement_columns`.
    options, resolve, work
        As for `read_region`.
    notes : list of Note
        Receives notes on excluded columns and missing values.

    Returns
    -------
    Measurements or None
        A row for each row of `frame`; None if nothing was requested or `*` selects nothing.
    """
    names, include_all = _parse_request(options)
    if not (names or include_all):
        return None
    matrices = table.matrices
    if source := options.measurements_table:
        matrices, missing_count = join_measurements_table(
            source, regions, frame.height, roles, options, resolve, work
        )
        if missing_count:
            notes.append(
                Note(
                    "unmeasured_cells",
                    f"Cells that measurements_table lacks have missing values: {missing_count:,}.",
                )
            )
    matrix = choose_layer(matrices, options.measurements_layer, names, notes) if matrices else None
    features = _select_features(matrix, names, include_all, roles)
    columns = pl.DataFrame(
        {
            column.name: frame[column.number_alias]
            for column in roles.measurements
            if column.name not in features
        }
    )
    if empty := [column.name for column in columns if column.name in names and not column.count()]:
        raise TissueError(f"measurements: {format_names(empty)} holds no numbers. Give flags as 0 and 1.")
    columns = pl.DataFrame([column for column in columns if column.count()])
    parts: list[Any] = [matrix.read_columns(list(features.values()), work)] if matrix and features else []
    parts += [convert_counts(columns.to_numpy(order="c"))] if columns.width else []

    measurements = None
    if parts:
        values = hstack(list(map(csr_array, parts))) if issparse(parts[0]) else np.hstack(parts)
        if values.dtype == np.float64 and values.size > _MAX_FLOAT64_VALUES:
            values = values.astype(np.float32)
        measurements = Measurements.from_matrix([*features, *columns.columns], values)
        measurements = _drop_identifying_columns(measurements, regions, roles.z, names, notes, work)
    if measurements is None:
        notes.append(Note("no_measurements", "The table has no columns of measurements."))
    elif null_count := sum(column.null_count() for column in columns if column.name in measurements.names):
        notes.append(Note("missing_values", f"Measurements that are no number stay missing: {null_count:,}."))
    return measurements


def _parse_request(options: ReadOptions) -> tuple[list[str], bool]:
    """Return the explicit names, and whether all are requested: the default with `measurements_table`."""
    requested = options.measurements or ([WILDCARD_PATTERN] if options.measurements_table else [])
    return [
        name.strip() for name in dict.fromkeys(requested) if name != WILDCARD_PATTERN
    ], WILDCARD_PATTERN in requested


def _select_features(
    matrix: FeatureMatrix | None, names: Sequence[str], include_all: bool, roles: ColumnRoles
) -> dict[str, int]:
    """Return the columns of `matrix` by name, after checking that all other `names` are in the cell table."""
    column_names = [column.name for column in roles.columns]
    for name in names:
        if name not in column_names and not (matrix and name in matrix):
            raise make_unknown_name_error(name, chain(matrix.known_names if matrix else (), column_names))
    return matrix.select_columns([name for name in names if name in matrix], include_all) if matrix else {}


def _drop_identifying_columns(
    measurements: Measurements,
    regions: Mapping[str, pl.DataFrame],
    z_columns: Sequence[Column],
    names: Sequence[str],
    notes: list[Note],
    work: Work,
) -> Measurements | None:
    """Drop columns that encode position or identity, unless they are in `names`."""
    largest = sorted(regions.values(), key=len, reverse=True)[:_MAX_SCREENED_REGIONS]
    located = [rows.select(ROW_INDEX_COLUMN, "x", "y").drop_nulls() for rows in largest]
    # Whether a region is a volume is not yet known, so one whose z varies is screened both ways.
    located += [
        rows.select(ROW_INDEX_COLUMN, "x", "y", column.number_alias).drop_nulls()
        for rows in largest
        for column in z_columns
        if rows[column.number_alias].n_unique() > 1
    ]
    positions = (
        (rows[ROW_INDEX_COLUMN].to_numpy(), rows.drop(ROW_INDEX_COLUMN).to_numpy()) for rows in located
    )
    identifying = find_identifying_columns(measurements, positions, work)
    if named := [name for name in identifying if name in names]:
        notes.append(
            Note(
                "identifying_columns_kept",
                f"Exports will disclose the position or identity of real cells through "
                f"{format_names(named, 200)}.",
            )
        )
    if dropped := [name for name in identifying if name not in names]:
        notes.append(
            Note(
                "identifying_columns_dropped",
                f"'*' leaves out {format_names(dropped, 200)}, which encode position or identity. "
                "To carry one, name it in measurements.",
            )
        )
    return measurements.drop_columns(dropped)
