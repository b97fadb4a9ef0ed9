"""Parsing of sample sheets and lists of files: small tables with a row for each region or patient."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace
from tissue_tools.readers import ReadOptions
from tissue_tools.readers.column_names import lookup_column, match_columns, parse_column_name
from tissue_tools.readers.dialects import IMAGE_KEYS, METADATA_KEYS
from tissue_tools.readers.file_formats import open_table
from tissue_tools.readers.limits import MAX_REGIONS
from tissue_tools.readers.mask_files import RECTANGLE_PATTERN
from tissue_tools.readers.positions import find_positions

Row = dict[str, str]  # text values by column name

# Regular expressions for column names, in order of preference, as `match_columns` takes them.
FILE_PATTERNS = (r"(cells?|source)?(file|path)(name|path)?|source",)
REGION_PATTERNS = (r"region(id|name)?", *IMAGE_KEYS[:-1], r"name|id")
PATIENT_PATTERNS = METADATA_KEYS[:1]
GROUP_PATTERNS = ("group", *METADATA_KEYS[1:])

# The reading options that a row may override, each with the pattern of its heading without punctuation.
_OPTION_HEADING_PATTERNS = {
    "mask": "mask",
    "types_table": "typestable",
    "measurements_table": "measurementstable",
    "um_per_unit": r"(um|microns?)(per)?(unit|px|pixel)|mpp|(px|pixel)size(in)?(um|microns?)?",
}

# The spellings of a missing value in R, pandas, Excel, SQL, SAS and manually edited tables.
_MISSING_VALUE_PATTERN = re.compile(
    r"#?n[/.]?a\.?|<na>|nan|null|none|missing|unknown|not (available|applicable)|[-–—?.]*", re.IGNORECASE
)


def is_missing(text: str, *, keep_none: bool = False) -> bool:
    """Return whether `text` is a missing value. With `keep_none`, the group names `none` and `-` are not."""
    if keep_none and text.casefold() in ("none", "-"):
        return False
    return bool(_MISSING_VALUE_PATTERN.fullmatch(text))


def find_column_by_pattern(columns: Iterable[str], patterns: Sequence[str]) -> str | None:
    """Return the one of `columns` that matches the earliest of `patterns`, or None."""
    matches = match_columns([parse_column_name(column) for column in columns], patterns)
    return next((match.name for match in matches), None)


def find_column_by_name(columns: Iterable[str], name: str) -> str | None:
    """Return the one of `columns` that the user's `name` refers to, or None."""
    match = lookup_column([parse_column_name(column) for column in columns], name)
    return match.name if match else None


def find_option_columns(columns: Iterable[str]) -> dict[str, str]:
    """Find the columns of a sheet that override reading options.

    Parameters
    ----------
    columns : iterable of str
        The sheet's column names.

    Returns
    -------
    dict
        The column name for each overridden field of `ReadOptions`.

    Raises
    ------
    TissueError
        If a column looks like a pixel size that may not be in µm.
    """
    columns_by_option = {}
    for column in columns:
        # `casefold` converts the micro sign to the Greek letter mu.
        heading = re.sub(r"[\W_]+", "", column.casefold()).replace("μ", "u")
        options = [
            name for name, pattern in _OPTION_HEADING_PATTERNS.items() if re.fullmatch(pattern, heading)
        ]
        if options:
            columns_by_option[options[0]] = column
        elif re.match("(px|pixel)(size|width)", heading):
            raise TissueError(
                f"If the column {format_names([column])} is the pixel size, give it in µm, under the heading "
                "um_per_unit."
            )
    return columns_by_option


def apply_row_options(options: ReadOptions, row: Row, directory: Path) -> ReadOptions:
    """Override reading options with the values in a row of a sheet.

    Parameters
    ----------
    options : ReadOptions
        The defaults, which are kept where `row` has a missing value.
    row : Row
        A row of a sample sheet or of a list of files.
    directory : Path
        The base of relative paths in `row`.

    Returns
    -------
    ReadOptions
        The validated options.
    """
    option_columns = find_option_columns(row)
    overrides = {
        option: row[column] for option, column in option_columns.items() if not is_missing(row[column])
    }
    if "mask" in overrides and not RECTANGLE_PATTERN.fullmatch(overrides["mask"]):
        overrides["mask"] = str(directory / overrides["mask"])
    for option in overrides.keys() & {"types_table", "measurements_table"}:
        overrides[option] = str(directory / overrides[option])
    if "um_per_unit" in overrides:  # no pixel is 1,000 µm wide, so a comma is a decimal separator
        overrides["um_per_unit"] = overrides["um_per_unit"].replace(",", ".")
    try:
        return ReadOptions.model_validate(options.model_dump() | overrides)
    except ValueError:
        column = option_columns["um_per_unit"]  # the other options accept any text
        raise TissueError(
            f"The column {format_names([column])} has a value that is not a valid um_per_unit. "
            "Give each pixel size in µm as a positive number, such as 0.5."
        ) from None


def read_sheet(workspace: Workspace, source: str, key_patterns: Sequence[str], work: Work) -> list[Row]:
    """Read a sample sheet or a list of files.

    Parameters
    ----------
    workspace : Workspace
        Restricts which paths may be read.
    source : str
        The table's path or text.
    key_patterns : sequence of str
        Patterns of column names. The table is a sheet only if it has a column that matches one.
    work : Work
        The cancellation check.

    Returns
    -------
    list of Row
        The rows that are not blank. Empty if the table has no key column, or is a cell table.
    """

    def is_header(columns: Sequence[str]) -> bool:
        return find_column_by_pattern(columns, key_patterns) is not None

    table = open_table(source, workspace.resolve_input_path, is_header)
    if table is None or not is_header(table.names) or find_positions(table.names, ReadOptions()):
        return []
    columns = [column for column in dict.fromkeys(table.names) if column]
    columns_by_alias = {f"column {index}": column for index, column in enumerate(columns)}
    frame = table.load({}, columns_by_alias, work)
    if frame.height > MAX_REGIONS:  # a cell table whose position columns were not recognised
        return []
    rows = frame.select(list(columns_by_alias)).rows()
    return [dict(zip(columns, values, strict=True)) for values in rows if any(values)]


def index_rows(rows: Sequence[Row], key_column: str) -> dict[str, Row]:
    """Index `rows` by their non-empty value in `key_column`. Rows with the same key must be identical."""
    rows_by_key: dict[str, Row] = {}
    for row in rows:
        key = row[key_column]
        if key and rows_by_key.setdefault(key, row) != row:
            raise TissueError(f"sample_sheet has differing rows for {key_column} {key!r}. Keep one.")
    return rows_by_key
