"""Inference from values: columns with unrecognised names may identify images or hold the cell types."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import bdtr

from tissue_core.limits import MIN_CELLS
from tissue_tools.options.reading import ReadOptions

from .column_names import Column, get_label_aliases, match_columns
from .column_roles import ColumnRoles
from .dialects import AMBIGUOUS_TYPE_KEYS, IMAGE_FILE_PATTERN, NUMERIC_TYPE_KEY
from .header import is_number
from .overlap_checks import NearestNeighbours
from .regions import count_groups
from .table import Table
from .type_columns import choose_type_column, has_several_values

_MAX_CANDIDATE_COLUMNS = 30  # bounds the memory and time of loading them
_MAX_CLOSE_FRACTION = 0.03  # one tissue has about 0.01 close cells; more suggests superimposed images
_MIN_TESTABLE_CELLS = 200  # a smaller region may have too few close cells to show that
_MAX_DISTINCT_ID_FRACTION = 0.75  # of the rows; ids that restart in two equal images give 0.5
_IMAGE_COLUMN_ALPHA = 2e-3  # probability of a false positive, over all candidate columns


def find_candidate_columns(
    table: Table, frame: pl.DataFrame, roles: ColumnRoles, options: ReadOptions, suspects_several_images: bool
) -> list[Column]:
    """Find columns without a role whose first values repeat, so that they may be labels.

    Parameters
    ----------
    table : Table
        Supplies a preview of the columns that are not loaded.
    frame : polars.DataFrame
        The columns that are loaded.
    roles : ColumnRoles
        The roles assigned from the header.
    options : ReadOptions
        May name the types.
    suspects_several_images : bool
        Whether an image column may be missing from `roles`.

    Returns
    -------
    list of Column
        Text before numbers, and then by increasing number of distinct values. Empty if neither a type
        column nor an image column is missing.
    """
    if not suspects_several_images:
        if options.types_table or options.type_column or roles.marker_flags:
            return []
        if has_several_values(frame, choose_type_column(frame, roles.types, False, options, [])):
            return []
    assigned = {*roles.numeric_columns, *roles.label_columns} - {*roles.metadata, *roles.ids}
    assigned |= {*roles.images, *roles.tiles}
    ignored_keys = roles.positions.dialect.ignored_keys
    unassigned = [
        column for column in roles.columns if column not in assigned and column.key not in ignored_keys
    ]
    preview = table.read_preview() if unassigned else {}
    ranks = {
        column: (is_number(values[0]) and not re.fullmatch(NUMERIC_TYPE_KEY, column.key), len(set(values)))
        for column in unassigned
        if (values := preview.get(column.name)) and len(set(values)) <= len(values) / 2
    }
    return sorted(ranks, key=ranks.__getitem__)[:_MAX_CANDIDATE_COLUMNS]


class ImageColumnDetector:
    """Detects that a region mixes several images: its cells are too close for one, or its ids restart.

    Parameters
    ----------
    rows : polars.DataFrame
        The rows of one region, all with a position.
    roles : ColumnRoles
        The roles of its columns.

    Attributes
    ----------
    suspects_several_images : bool
        Whether there is such evidence, or the region is too small to exclude it.
    """

    def __init__(self, rows: pl.DataFrame, roles: ColumnRoles) -> None:
        z_columns = [pl.col(column.number_alias).fill_null(0) for column in roles.z]
        self._neighbours = NearestNeighbours.from_positions(rows.select("x", "y", *z_columns).to_numpy())
        self._has_close_cells = self._neighbours.is_close.mean() > _MAX_CLOSE_FRACTION
        max_distinct_count = _MAX_DISTINCT_ID_FRACTION * len(rows)
        id_keys = [
            [alias, *roles.tile_aliases]
            for alias in get_label_aliases(roles.ids)
            if MIN_CELLS <= rows[alias].n_unique() < max_distinct_count
        ]
        self._repeated_id_keys = [keys for keys in id_keys if count_groups(rows, keys) < max_distinct_count]
        self.suspects_several_images = bool(
            self._has_close_cells or self._repeated_id_keys or len(rows) < _MIN_TESTABLE_CELLS
        )

    def refine_roles(
        self, rows: pl.DataFrame, roles: ColumnRoles, candidates: list[Column], options: ReadOptions
    ) -> ColumnRoles | None:
        """Add to `roles` the first column that identifies images or tiles; return None if none does.

        `rows` are the rows given to the constructor, with the columns `candidates` loaded as well.
        """
        columns = (
            candidates
            if options.type_column
            else match_columns(roles.types, AMBIGUOUS_TYPE_KEYS) + candidates
        )
        for column in columns:
            values = rows[column.label_alias]
            if not 1 < values.n_unique() <= len(values) / 2:
                continue
            type_columns = [other for other in roles.types if other != column]
            alpha = _IMAGE_COLUMN_ALPHA / len(columns)  # Bonferroni correction
            is_superimposed = self._has_close_cells and self._compute_p_value(values) < alpha
            if is_superimposed or values.unique().str.contains(IMAGE_FILE_PATTERN).all():
                return replace(roles, images=[*roles.images, column], types=type_columns)
            if _is_concatenation_key(rows, column, type_columns) or any(
                count_groups(rows, [*keys, column.label_alias]) == len(rows)
                for keys in self._repeated_id_keys
            ):
                return replace(roles, tiles=[*roles.tiles, column], types=type_columns)
        return None

    def _compute_p_value(self, values: pl.Series) -> float:
        """Test whether the closest pairs of cells differ in `values` more often than random pairs do.

        The result is the least binomial tail probability over the k closest pairs, for every k at which
        equal values are below an eighth of their expected number.
        """
        indices, neighbour_indices, distances = self._neighbours
        pair_codes = np.minimum(indices, neighbour_indices) * len(values) + np.maximum(
            indices, neighbour_indices
        )
        pairs = np.unique(pair_codes, return_index=True)[1]  # (n_pairs,); mutual neighbours count once
        pairs = pairs[np.argsort(distances[pairs])]
        is_equal = (values.gather(indices[pairs]) == values.gather(neighbour_indices[pairs])).to_numpy()
        equal_counts, pair_counts = is_equal.cumsum(), np.arange(len(pairs)) + 1
        equal_probability = np.square(values.unique_counts() / len(values)).sum()
        is_depleted = equal_counts < equal_probability * pair_counts / 8
        return float(bdtr(equal_counts, pair_counts, equal_probability)[is_depleted].min(initial=1))


def _is_concatenation_key(rows: pl.DataFrame, column: Column, type_columns: list[Column]) -> bool:
    """Return whether each value of `column` is one run of rows, and the runs are no grouping of the types."""
    run_count = len(rows[column.label_alias].rle())
    if run_count != count_groups(rows, [column.label_alias]):
        return False
    type_keys = get_label_aliases(type_columns[:1])
    return count_groups(rows, [column.label_alias, *type_keys]) > max(
        run_count, count_groups(rows, type_keys)
    )
