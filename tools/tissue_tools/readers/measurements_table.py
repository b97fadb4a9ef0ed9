"""Expression from a second file, joined to the cells by id.

Any file may be given as `measurements_table`, so no error quotes it until its ids have matched the cells'.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array, issparse, vstack

from tissue_core.array_types import Ints
from tissue_core.errors import TissueError
from tissue_core.measurements import UNMEASURED_ROW, Matrix, check_value_count
from tissue_core.work import Work
from tissue_tools.options.reading import PathResolver, ReadOptions

from .column_names import parse_column_name, parse_header
from .column_roles import ROW_INDEX_COLUMN, ColumnRoles, find_id_columns
from .dialects import MISSING_VALUES
from .features import DEFAULT_LAYER, FeatureMatrix, convert_counts
from .file_formats import is_inline, open_table, resolve_file
from .hdf5 import check_self_contained, decode_strings, read_matrix_columns
from .header import is_number
from .id_join import IdJoin, concatenate_regions
from .limits import MAX_LOADED_BYTES, check_byte_count
from .numbers import parse_numbers
from .table import Table, translate_parser_errors

_TENX_FORMAT = "a 10x Genomics feature matrix"
_BLOCK_VALUES = 4_000_000  # of a table that are densified at once


def join_measurements_table(
    source: str,
    regions: Mapping[str, pl.DataFrame],
    row_count: int,
    roles: ColumnRoles,
    options: ReadOptions,
    resolve: PathResolver,
    work: Work,
) -> tuple[dict[str, FeatureMatrix], int]:
    """Open `source`, and align its rows with those of the cell table.

    Parameters
    ----------
    source : str
        The value of `measurements_table`: a path, which passes through `resolve`, or a table as text.
    regions : mapping of str to polars.DataFrame
        The rows of the cell table to join, by region.
    row_count : int
        The number of rows in the whole cell table.
    roles : ColumnRoles
        Supplies the id and image columns of the cell table.
    options, resolve, work
        As for `read_region`.

    Returns
    -------
    tuple
        The matrices by layer, each with `row_count` rows, and the number of cells of `regions` that `source`
        lacks. Those cells have NaN.
    """
    table = _open_measurements_table(source, options, resolve)
    join = IdJoin.from_columns("measurements_table", parse_header(table.names), roles, options)
    keys = table.load({}, {column.label_alias: column.name for column in join.key_columns}, work)
    cells = concatenate_regions(regions).filter(pl.col("x").is_not_null())
    _, matches = join.match_rows(cells, keys)
    if matches.count() < cells.height / 2:
        raise TissueError(
            f"measurements_table covers only {matches.count():,} of {cells.height:,} cells. Give one that "
            "lists them all, or choose a region that it covers."
        )
    cell_rows, rows = (
        cells[ROW_INDEX_COLUMN].to_numpy(),
        matches.cast(pl.Int64).fill_null(UNMEASURED_ROW).to_numpy(),
    )

    def read_aligned(matrix: FeatureMatrix, columns: list[int], work: Work) -> Matrix:
        values = matrix.read_columns(columns, work)
        if values.shape[0] != keys.height:
            raise TissueError("measurements_table repeats its header. Keep only the first.")
        return _align_rows(values, rows, cell_rows, row_count)

    matrices = table.matrices or {
        DEFAULT_LAYER: _make_column_matrix(table, [column.name for column in join.key_columns])
    }
    aligned = {
        layer: replace(matrix, read_columns=partial(read_aligned, matrix))
        for layer, matrix in matrices.items()
    }
    return aligned, matches.null_count()


def _open_measurements_table(source: str, options: ReadOptions, resolve: PathResolver) -> Table:
    """Open `source` as a 10x Genomics matrix, or else as a table with a column of cell ids."""

    def is_header(names: Sequence[str]) -> bool:
        return any(column.name for column in find_id_columns(list(map(parse_column_name, names)), options))

    table = None if is_inline(source) else _open_tenx_matrix(resolve_file(source, resolve))
    table = table or open_table(source, resolve, is_header)
    if table is None or not find_id_columns(list(map(parse_column_name, table.names)), options):
        raise TissueError(
            "measurements_table has no recognised column of cell ids. Give a table with a row for each cell "
            "and a column cell_id (or name its id_column), an .h5ad file, or cell_feature_matrix.h5."
        )
    return table


def _open_tenx_matrix(path: Path) -> Table | None:
    """Open a 10x Genomics HDF5 matrix. Its CSC arrays of features by cells are CSR of cells by features."""
    import h5py

    with translate_parser_errors(_TENX_FORMAT):
        if not h5py.is_hdf5(path):
            return None
        with h5py.File(path, "r") as file:
            check_self_contained(file)
            if "matrix/barcodes" not in file:
                return None
            keys = ("barcodes", "features/name", "features/id", "features/feature_type")
            datasets = [file["matrix"][key] for key in keys]
            check_byte_count(
                sum(dataset.nbytes for dataset in datasets), MAX_LOADED_BYTES, "Keep fewer cells."
            )
            barcodes, names, ids, feature_types = (decode_strings(dataset[()]) for dataset in datasets)
    read_columns = partial(read_matrix_columns, path, "matrix", (len(barcodes), len(names)))
    matrix = FeatureMatrix(names, read_columns, [ids], feature_types)
    return replace(
        Table.from_lazy_frame(_TENX_FORMAT, pl.LazyFrame({"barcode": barcodes})),
        matrices={DEFAULT_LAYER: matrix},
    )


def _make_column_matrix(table: Table, key_names: Sequence[str]) -> FeatureMatrix:
    """Treat each named column of `table` that is not a key and holds numbers as a feature."""
    text_names = [
        name
        for name, values in table.read_preview().items()
        if not any(is_number(value) or value.lower() in ("true", "false") for value in values)
        and set(values) - set(MISSING_VALUES)
    ]
    excluded = {"", *key_names, *text_names}
    indices = [index for index, name in enumerate(table.names) if name not in excluded]

    def read_columns(columns: list[int], work: Work) -> Matrix:
        return _read_numeric_columns(table, [indices[column] for column in columns], work)

    return FeatureMatrix([table.names[index] for index in indices], read_columns)


def _read_numeric_columns(table: Table, indices: list[int], work: Work) -> Matrix:
    """Read in blocks, so that zeros never fill memory. The result is sparse if most values are zero."""
    names, parts = [table.names[index] for index in indices], list[Any]()
    for block in table.iter_blocks(indices, work):
        for rows in block.iter_slices(1 + _BLOCK_VALUES // len(indices)):
            work.check()
            with translate_parser_errors(table.format_name):
                parts.append(csr_array(_parse_block(rows, names, table.comma_is_decimal)))
            check_value_count(sum(part.nnz for part in parts))
    matrix: Any = convert_counts(csr_array(vstack(parts)))
    result: Matrix = matrix.toarray() if matrix.nnz > np.prod(matrix.shape) / 2 else matrix
    return result


def _parse_block(block: pl.DataFrame, names: Sequence[str], comma_is_decimal: bool) -> Any:
    """Cast all columns at once, and parse only those in another notation singly. Missing values are NaN."""
    castable = (
        pl.selectors.numeric() | pl.selectors.string(include_categorical=False) | pl.selectors.boolean()
    )
    block = block.with_columns((~castable).cast(pl.String))
    values = block.cast(pl.Float64, strict=False).to_numpy(writable=True)
    for column in map(int, np.flatnonzero(np.isnan(values).any(axis=0) | comma_is_decimal)):
        values[:, column] = parse_numbers(block.to_series(column), names[column], comma_is_decimal).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def _align_rows(values: Any, rows: Ints, cell_rows: Ints, row_count: int) -> Matrix:
    """Return `row_count` rows: `values[rows]` at `cell_rows`, NaN for UNMEASURED_ROW, and 0 elsewhere."""
    source_count, column_count = values.shape
    missing_count = int((rows == UNMEASURED_ROW).sum())
    check_value_count(missing_count * column_count if issparse(values) else row_count * column_count)
    padding = np.zeros((1, column_count), values.dtype)
    if missing_count:
        padding = np.array([[0], [np.nan]], np.float32).repeat(column_count, axis=1)
    padded: Any = vstack([values, csr_array(padding)]) if issparse(values) else np.vstack([values, padding])
    indices = np.full(row_count, source_count)
    indices[cell_rows] = np.where(rows == UNMEASURED_ROW, source_count + 1, rows)
    aligned: Matrix = padded[indices]
    return aligned
