"""CSV formatting that prevents formula injection: a spreadsheet reads users' text as text."""

import re
from collections.abc import Iterable

# A spreadsheet that splits at semicolons or tabs ignores quotes that open in mid-field, so for it a field
# starts after any of these characters.
_FIELD_START = r"(?:^|(?<=[;\t\r\n]))"
# Text that already starts with apostrophes is escaped too, so that distinct values stay distinct.
_FORMULA_START = r"""(?=['" ]*[=+\-@])"""
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9.]*")  # needs no escape; for example, the cluster label -1
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')


def escape_formula(value: str, prefix: str = "'") -> str:
    """Insert `prefix` before each part of `value` that a spreadsheet could evaluate as a formula.

    Parameters
    ----------
    value : str
        The text of one field.
    prefix : str
        The escape character.

    Returns
    -------
    str
        The escaped text. A plain number is unchanged.
    """
    return value if _PLAIN_NUMBER.fullmatch(value) else re.sub(_FIELD_START + _FORMULA_START, prefix, value)


def strip_formula_escape(value: str) -> str:
    """Return `value` without the apostrophes that `escape_formula` inserted."""
    return re.sub(f"{_FIELD_START}'{_FORMULA_START}", "", value)


def format_csv_field(value: object) -> str:
    """Return `value` as one CSV field: None is empty, and a string is escaped and, if necessary, quoted."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = escape_formula(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def format_csv_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Format a small table as CSV.

    Parameters
    ----------
    columns : iterable of str
        The header.
    rows : iterable of iterables
        One value for each column. None gives an empty field.

    Returns
    -------
    bytes
        UTF-8 text with LF line endings.
    """
    return "".join(",".join(map(format_csv_field, row)) + "\n" for row in (columns, *rows)).encode()
