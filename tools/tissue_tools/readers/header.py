"""Detection of the header among the first rows of a text file or a worksheet."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, takewhile
from typing import NamedTuple

from .column_names import parse_column_name
from .dialects import TYPE_ID_COLUMN
from .table import HeaderPredicate

HEADER_SEARCH_ROWS = 60  # enough for a title, a block of settings and a few cells
Row = Sequence[str]

_MAX_SUBHEADER_ROWS = 4  # TrackMate writes its names three times, and then the units
_NUMBER_PATTERN = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


class Header(NamedTuple):
    """The column names of a table, and the index of the first row below them."""

    names: list[str]
    first_data_row: int


def is_number(field: str) -> bool:
    """Return whether `field` looks like a number, with either a decimal point or a decimal comma."""
    return _NUMBER_PATTERN.fullmatch(field) is not None


def find_recognised_header(rows: Sequence[Row], is_header: HeaderPredicate) -> Header | None:
    """Find the first row that `is_header` accepts.

    Parameters
    ----------
    rows : sequence of Row
        The first rows of a file, split into fields.
    is_header : HeaderPredicate
        Recognises the expected column names.

    Returns
    -------
    Header or None
    """
    for index, row in enumerate(rows):
        if len(row) > 1 and not _is_data_row(row) and is_header(row):
            return _parse_header_rows(rows, index)
    # The first row may be a header even with numbers in it, such as the names of channels or clusters.
    return _parse_header_rows(rows, 0) if rows and is_header(rows[0]) else None


def infer_header(rows: Sequence[Row]) -> Header | None:
    """Infer the header from the layout, for a table whose column names are not recognised.

    Parameters
    ----------
    rows : sequence of Row
        The first rows of a file, split into fields.

    Returns
    -------
    Header or None
        The row above the first numeric row, or generated names if there is no such row. None if fewer than
        half of the rows are numeric.
    """
    nonblank_indices = [index for index, row in enumerate(rows) if any(row)]
    data_indices = [index for index in nonblank_indices if _is_data_row(rows[index])]
    if len(data_indices) < max(2, len(nonblank_indices) / 2):
        return None
    first_data_row = data_indices[0]
    column_count = len(rows[first_data_row])
    preceding_indices = [index for index in nonblank_indices if index < first_data_row]
    if preceding_indices and len(rows[preceding_indices[-1]]) >= max(2, column_count - 1):
        return _parse_header_rows(rows, preceding_indices[-1])
    if _is_headerless_physicell([rows[index] for index in data_indices]):
        return Header(["x", "y", "z", TYPE_ID_COLUMN], first_data_row)
    return Header([f"column {index + 1}" for index in range(column_count)], first_data_row)


def _parse_header_rows(rows: Sequence[Row], header_index: int) -> Header:
    """Build the header from `rows[header_index]`, with prefixes and units from the surrounding rows."""
    names = list(rows[header_index])
    if header_index and len(rows[header_index - 1]) == len(names):
        names = _add_group_prefixes(names, rows[header_index - 1])

    following_rows = rows[header_index + 1 : header_index + 1 + _MAX_SUBHEADER_ROWS]
    subheaders = takewhile(lambda row: not any(map(is_number, row)), following_rows)
    for row_index, row in enumerate(subheaders, header_index + 1):
        fields = [parse_column_name(field) for field in row]
        if any(field.unit and not field.key for field in fields):  # a row of units
            for index, field in enumerate(fields[: len(names)]):
                names[index] += f" ({field.name})" if field.unit else ""
            return Header(names, row_index + 1)

    title = " ".join(chain(*rows[:header_index]))
    if re.search(r"(?i)\b(px|pixels?)\b", title):  # then x and y cannot be assumed to be in µm
        names = [f"{name} (px)" if name.lower() in ("x", "y") else name for name in names]
    return Header(names, header_index + 1)


def _add_group_prefixes(names: list[str], upper_row: Row) -> list[str]:
    """Prefix repeated `names` with their group in `upper_row`, if that distinguishes any of them."""
    name_counts = Counter(names)
    groups: Iterable[str] = accumulate(upper_row, lambda previous, group: group or previous)  # forward fill
    prefixed_names = [
        f"{group}_{name}" if name and name_counts[name] > 1 else name
        for group, name in zip(groups, names, strict=True)
    ]
    return prefixed_names if len(set(prefixed_names)) > len(name_counts) else names


def _is_data_row(row: Row) -> bool:
    """Return whether at least two fields, and at least 5% of the fields, are numbers."""
    return sum(map(is_number, row)) >= max(2, len(row) / 20)


def _is_headerless_physicell(rows: Sequence[Row]) -> bool:
    """Return whether rows are x, y, z and type ID. If they were id, x, y and type, the third would vary."""
    has_four_numbers = all(len(row) == 4 and all(map(is_number, row)) for row in rows)
    return has_four_numbers and len({row[2] for row in rows}) == 1
