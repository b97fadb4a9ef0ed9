"""Assigns each region a patient and a group, from its cell table, a list of files or a sample sheet."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tissue_core.errors import TissueError
from tissue_core.names import format_names

from .region_inputs import RegionInput
from .sample_sheet import (
    FILE_PATTERNS,
    GROUP_PATTERNS,
    PATIENT_PATTERNS,
    REGION_PATTERNS,
    Row,
    find_column_by_name,
    find_column_by_pattern,
    find_option_columns,
    index_rows,
    is_missing,
)
from .schemas import RegionLabels

# The columns on which a sample sheet can be joined to the regions, in order of preference.
KEY_COLUMN_PATTERNS = (*REGION_PATTERNS, *FILE_PATTERNS, *PATIENT_PATTERNS)


def join_sheet(
    regions: Sequence[RegionInput], sheet: Sequence[Row], sheet_directory: Path, notes: list[str]
) -> list[RegionInput]:
    """Left-join a sample sheet to the regions, on the key column that matches the most regions.

    Parameters
    ----------
    regions : sequence of RegionInput
        The cohort's regions.
    sheet : sequence of Row
        At least one row, with a column that matches `KEY_COLUMN_PATTERNS`.
    sheet_directory : Path
        The base of relative paths in `sheet`.
    notes : list of str
        Notes on unmatched regions and rows are appended.

    Returns
    -------
    list of RegionInput
        `regions` in the same order, each with the metadata and reading options of its row.

    Raises
    ------
    TissueError
        If no region matches, or the sheet contradicts a region's pixel size.
    """
    keys_by_column = {
        column: _match_keys(regions, sheet, column)
        for pattern in KEY_COLUMN_PATTERNS
        for column in sheet[0]
        if find_column_by_pattern([column], [pattern])
    }
    key_column = min(keys_by_column, key=lambda column: keys_by_column[column].count(None))
    keys = keys_by_column[key_column]

    unmatched_names = [region.name for region, key in zip(regions, keys, strict=True) if key is None]
    if len(unmatched_names) == len(regions):
        raise TissueError(
            f"sample_sheet names none of the regions {format_names(unmatched_names)}. Use these names in it."
        )
    if unmatched_names:
        notes.append(
            f"sample_sheet has no row for {format_names(unmatched_names)} ({len(unmatched_names)} in all)."
        )
    rows_by_key = index_rows(_select_joinable_rows(sheet, key_column), key_column)
    if unused_keys := [key for key in rows_by_key if key not in keys]:
        notes.append(
            f"Rows of sample_sheet match no region: {format_names(unused_keys)} ({len(unused_keys)} in all)."
        )

    joined_regions = [
        region.with_sheet_row(rows_by_key[key], sheet_directory) if key else region
        for region, key in zip(regions, keys, strict=True)
    ]
    for region in joined_regions:
        columns = [find_option_columns(row).get("um_per_unit") for row in region.metadata_rows]
        _require_consistent_value(region, "pixel size", columns, _normalise_number)
    return joined_regions


def label_regions(
    regions: Sequence[RegionInput], patient_column: str | None, group_column: str | None, notes: list[str]
) -> list[RegionLabels]:
    """Read each region's patient and group from its metadata.

    Each column is chosen once for the whole cohort. Otherwise a region with a blank value would take its
    label from a column with another meaning.

    Parameters
    ----------
    regions : sequence of RegionInput
        The cohort's regions, after any sample sheet was joined.
    patient_column, group_column : str or None
        The user's choice of column. With None, it is recognised by its name.
    notes : list of str
        Notes on the recognised columns are appended.

    Returns
    -------
    list of RegionLabels
        One for each region, in the same order.

    Raises
    ------
    TissueError
        If a named column is absent, or the sources of a region's metadata disagree.
    """
    columns_by_role = {
        "patient": _choose_label_column(regions, "patient", patient_column, PATIENT_PATTERNS, notes),
        "group": _choose_label_column(regions, "group", group_column, GROUP_PATTERNS, notes),
    }

    def read_label(region: RegionInput, role: str) -> str:
        if not (chosen_column := columns_by_role[role]):
            return ""
        columns = []
        for row in region.metadata_rows:
            column = find_column_by_name(row, chosen_column)
            if not column and role == "patient" and not patient_column:
                # One table may have `donor` where another has `patient`.
                column = find_column_by_pattern(row, PATIENT_PATTERNS)
            columns.append(column)
        return _require_consistent_value(region, role, columns, normalise_label)

    return [
        RegionLabels(
            region=region.name, patient=read_label(region, "patient"), group=read_label(region, "group")
        )
        for region in regions
    ]


def normalise_label(text: str) -> str:
    """Return the comparison key of a patient or group id. Ids are text: `1.1` is not `1.10`, nor `2E1` `20`.

    Only case and the leading zeros of an integer are ignored, because a spreadsheet saves 007 as 7.
    """
    if text.isdigit():
        return text.lstrip("0") or "0"
    return text.casefold()


def _select_joinable_rows(sheet: Sequence[Row], key_column: str) -> list[Row]:
    """Return the rows of `sheet`, less those with a missing patient if `key_column` holds patients."""
    is_patient_column = find_column_by_pattern([key_column], PATIENT_PATTERNS)
    return [row for row in sheet if not (is_patient_column and is_missing(row[key_column]))]


def _match_keys(regions: Sequence[RegionInput], sheet: Sequence[Row], key_column: str) -> list[str | None]:
    """Return the value of `key_column` that refers to each region, or None where none does.

    A region whose metadata has the same column is matched by its value there, and any other by its names.
    """
    sheet_keys = {row[key_column] for row in _select_joinable_rows(sheet, key_column)}
    keys = []
    for region in regions:
        common_column = find_column_by_name(region.metadata, key_column)
        candidates = (region.metadata[common_column],) if common_column else (region.name, *region.aliases)
        keys.append(next((candidate for candidate in candidates if candidate in sheet_keys), None))
    return keys


def _choose_label_column(
    regions: Sequence[RegionInput],
    role: str,
    requested_column: str | None,
    patterns: Sequence[str],
    notes: list[str],
) -> str | None:
    """Return the metadata column for `role`, which is "patient" or "group", or None if there is none."""
    columns = list(dict.fromkeys(column for region in regions for column in region.metadata))
    if requested_column:
        column = find_column_by_name(columns, requested_column)
        # If no table was readable, the regions' errors are more informative than this one.
        if not column and any(region.row_count for region in regions):
            raise TissueError(
                f"{role}_column: no region has a single value in {requested_column!r}. Name a column that is "
                "constant within each region."
            )
        return column
    column = find_column_by_pattern(columns, patterns)
    if column and column.lower() != role:
        notes.append(
            f"The {role} is from the column {format_names([column])}; {role}_column selects another."
        )
    return column


def _require_consistent_value(
    region: RegionInput, quantity: str, columns: Sequence[str | None], normalise: Callable[[str], str]
) -> str:
    """Return a region's value of `quantity`, and raise a TissueError if its metadata rows disagree on it.

    `columns` has the column of `quantity` in each of `region.metadata_rows`, or None. Values are compared
    after `normalise`. The last row's spelling is returned, or "" if every value is missing.
    """
    column_values = [
        (column, row[column])
        for row, column in zip(region.metadata_rows, columns, strict=True)
        if column and not is_missing(row[column], keep_none=quantity == "group")
    ]
    if len({normalise(value) for _, value in column_values}) > 1:
        conflict = " and ".join(
            f"{format_names([value])} under {format_names([column])}" for column, value in column_values
        )
        remedy = "Correct one, or remove its column."
        if quantity == "patient" and len({column for column, _ in column_values}) > 1:
            remedy += " If the columns mean different things, give patient_column."
        raise TissueError(
            f"The sheet and the tables disagree on the {quantity} of {format_names([region.name])}: "
            f"{conflict}. {remedy}"
        )
    return column_values[-1][1] if column_values else ""


def _normalise_number(text: str) -> str:
    """Return the canonical form of a number. Other text, which only a cell table can supply, is unchanged."""
    with suppress(ValueError):
        return str(float(text.replace(",", ".")))
    return text
