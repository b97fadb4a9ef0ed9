"""Columns that mark rows that are not living cells: dead cells, and bins outside the tissue."""

from collections.abc import Iterator, Sequence

import polars as pl

from .column_names import match_columns
from .column_roles import ColumnRoles
from .dialects import MISSING_VALUES, STATUS_FLAGS, TYPE_WITH_DEAD_COLUMN


def find_excluded_rows(frame: pl.DataFrame, roles: ColumnRoles) -> Iterator[tuple[pl.Expr, str, str]]:
    """Yield, for each status column, a predicate of the rows to exclude, the reason and the column's name.

    A column that supplies the cell types excludes nothing, and neither does one with values other than
    flags, such as the intensity of a viability stain.
    """
    type_columns = [*roles.marker_flags, *([roles.type_column] if roles.type_column else [])]
    if any(column.name == TYPE_WITH_DEAD_COLUMN for column in type_columns):
        return
    for flag in STATUS_FLAGS:
        for column in match_columns(roles.status_flags, [flag.key_pattern]):
            is_flag = _matches_all(frame[column.label_alias], [flag.excluded_pattern, flag.retained_pattern])
            if is_flag and column not in type_columns:
                is_excluded = pl.col(column.label_alias).str.contains(
                    _combine_patterns([flag.excluded_pattern])
                )
                yield is_excluded, flag.reason, column.name


def _matches_all(values: pl.Series, patterns: Sequence[str]) -> bool:
    """Return whether every value is missing or matches one of `patterns`."""
    distinct = values.unique()
    return bool((distinct.is_in(MISSING_VALUES) | distinct.str.contains(_combine_patterns(patterns))).all())


def _combine_patterns(patterns: Sequence[str]) -> str:
    """Combine `patterns` into one that matches a whole value in any case."""
    return f"(?i)^({'|'.join(patterns)})$"
