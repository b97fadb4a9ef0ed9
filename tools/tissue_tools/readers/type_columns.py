"""Choice of the type column: its name must suggest types, and its values must be labels."""

import re
from collections.abc import Sequence

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.notes import Note
from tissue_tools.options.reading import NO_COLUMN, ReadOptions

from .column_names import Column, match_columns
from .column_roles import ColumnRoles
from .dialects import AMBIGUOUS_TYPE_KEYS, MISSING_VALUES, MOLECULE_KEYS, NUMERIC_TYPE_KEY, UNKNOWN_DIALECT

_MAX_ARBITRARY_NUMERIC_LABELS = 20  # so few distinct numbers may be labels, even if they are fractional
_BINARY_PATTERN = "(?i)^(0|1|true|false)$"


def choose_type_column(
    frame: pl.DataFrame,
    columns: Sequence[Column],
    has_marker_flags: bool,
    options: ReadOptions,
    notes: list[Note],
) -> Column | None:
    """Choose the first candidate whose values are types, preferring one that is not constant.

    Parameters
    ----------
    frame : polars.DataFrame
        The loaded rows.
    columns : sequence of Column
        The candidates, best first.
    has_marker_flags : bool
        Whether the table has marker flags, which take precedence over ambiguous names such as `label`.
    options : ReadOptions
        If it gives `type_column`, that is the only candidate.
    notes : list of Note
        Receives a note if other columns qualify too.

    Returns
    -------
    Column or None
    """
    if options.type_column:
        if columns:
            numbers = _parse_distinct_numbers(frame[columns[0].label_alias])
            if len(numbers.filter(numbers % 1 != 0)) > _MAX_ARBITRARY_NUMERIC_LABELS:
                raise TissueError(
                    f"type_column={options.type_column!r} holds measurements. Name a column of types, or "
                    "threshold it."
                )
        return next(iter(columns), None)
    eligible = [
        column for column in columns if _contains_types(frame[column.label_alias], column, has_marker_flags)
    ]
    binary = [
        column
        for column in eligible
        if frame[column.label_alias].unique().str.contains(_BINARY_PATTERN).all()
    ]
    if len(binary) > 1:  # a one-hot encoding, of which no single column gives the types
        eligible = [column for column in eligible if column not in binary]
    eligible.sort(key=lambda column: not has_several_values(frame, column))
    if len(eligible) > 1:
        alternatives = format_names((column.name for column in eligible[1:]), max_length=100)
        text = f"Types are from '{eligible[0].name}'; type_column could choose {alternatives}."
        notes.append(Note("type_column_choice", text))
    return next(iter(eligible), None)


def find_type_problems(
    rows: pl.DataFrame,
    type_column: Column | None,
    candidates: Sequence[Column],
    roles: ColumnRoles,
    options: ReadOptions,
) -> list[str]:
    """Check that the rows are cells, and that no types are overlooked if all cells would get one type.

    Parameters
    ----------
    rows : polars.DataFrame
        The largest selected region.
    type_column : Column or None
        From `choose_type_column`.
    candidates : sequence of Column
        Loaded label columns with unrecognised names.
    roles : ColumnRoles
        The roles of the other columns.
    options : ReadOptions
        An explicit `type_column` or `types_table` waives the checks.

    Returns
    -------
    list of str
        An error message, or nothing.
    """
    if options.type_column or options.types_table:
        return []
    for column in match_columns(roles.columns, MOLECULE_KEYS):
        if column not in roles.measurements:
            return [
                f"By '{column.name}' the rows are molecules or vertices. Give a table with one row for each "
                "cell, or pass type_column if this is one."
            ]
    if has_several_values(rows, type_column) or (roles.marker_flags and not type_column):
        return []
    columns = list(dict.fromkeys([*roles.types, *candidates]))
    names = [
        column.name
        for column in columns
        if can_contain_types(rows[column.label_alias], column, column in roles.types)
    ]
    # Without text labels, any integer column may hold the types, unless the dialect is known.
    if not (names or type_column) and roles.positions.dialect.name == UNKNOWN_DIALECT.name:
        names = [
            column.name
            for column in columns
            if can_contain_types(rows[column.label_alias], column, allows_numbers=True)
        ]
    if not names:
        return []
    return [
        f"No column is known to hold cell types, but these may: {format_names(names)}. Name one with "
        f"type_column, or pass '{NO_COLUMN}' for one type."
    ]


def has_several_values(frame: pl.DataFrame, column: Column | None) -> bool:
    """Return whether `column` is given and is not constant in `frame`."""
    return column is not None and frame[column.label_alias].n_unique() > 1


def can_contain_types(values: pl.Series, column: Column, allows_numbers: bool = False) -> bool:
    """Return whether `values` are several repeated labels.

    Numbers count as labels only if `allows_numbers`, or if the name of `column` suggests numbered types.
    """
    accepts_numbers = (allows_numbers or re.fullmatch(NUMERIC_TYPE_KEY, column.key)) and not _is_measurement(
        values
    )
    has_repeated_labels = 1 < values.filter(~values.is_in(MISSING_VALUES)).n_unique() <= len(values) / 2
    return has_repeated_labels and bool(accepts_numbers or not len(_parse_distinct_numbers(values)))


def _contains_types(values: pl.Series, column: Column, has_marker_flags: bool) -> bool:
    """Return whether a column with a recognised name can be used as the types without confirmation."""
    if len(numbers := _parse_distinct_numbers(values)):
        has_integer_labels = (numbers % 1 == 0).all() and not _is_measurement(values)
        return has_integer_labels and bool(re.fullmatch(NUMERIC_TYPE_KEY, column.key))
    if match_columns([column], AMBIGUOUS_TYPE_KEYS):
        return not has_marker_flags and can_contain_types(values, column)
    return any(values)


def _parse_distinct_numbers(values: pl.Series) -> pl.Series:
    """Return the distinct `values` as floats, or an empty series unless over 90% of them are numbers."""
    distinct = values.unique()
    distinct = distinct.filter(~distinct.is_in(MISSING_VALUES))
    numbers = distinct.str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls()
    return numbers if len(numbers) > 0.9 * len(distinct) else numbers.clear()


def _is_measurement(values: pl.Series) -> bool:
    """Return whether `values` have many distinct numbers, which rarely repeat or are fractional."""
    numbers = _parse_distinct_numbers(values)
    if len(numbers) <= _MAX_ARBITRARY_NUMERIC_LABELS:
        return False
    return len(numbers) > len(values) / 5 or bool((numbers % 1 != 0).any())
