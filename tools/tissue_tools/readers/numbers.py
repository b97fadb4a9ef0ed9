"""Parsing of numbers in the notations that spreadsheets write in any locale."""

import polars as pl

from tissue_core.errors import TissueError

_SAMPLE_SIZE = 500  # values that determine the notation of a column
_MAX_INTEGER_FRACTION = 0.01  # ten times the fraction of integers among values with three decimals


def parse_numbers(values: pl.Series, name: str, comma_is_decimal: bool) -> pl.Series:
    """Convert a column to floats.

    Parameters
    ----------
    values : polars.Series
        Numbers, booleans or text.
    name : str
        The name of the column, for messages.
    comma_is_decimal : bool
        How to read `1,234` if the other values do not determine it.

    Returns
    -------
    polars.Series
        Float64, null where a value is not a number.

    Raises
    ------
    TissueError
        If a point or comma could be either a decimal mark or a thousands separator.
    """
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return values.cast(pl.Float64)
    text = values.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        text = (
            text.str.normalize("NFKC")
            .str.replace(r"(?i)^true$", "1")
            .str.replace(r"(?i)^false$", "0")
            .str.replace_all(r"""[\s'"\u2019]""", "")
            .str.replace(r"^−(.*)$|^\((.*)\)$|^(.*\d)-$", "-$1$2$3")  # Unicode minus, (5) and 5-
        )
        if text.str.contains(r"\d,\d").any():
            return _parse_with_commas(text, name, comma_is_decimal)
        numbers = text.cast(pl.Float64, strict=False)
    sample = text.head(_SAMPLE_SIZE)
    if _can_separate_thousands(sample, ".") and (comma_is_decimal or _has_many_integers(sample)):
        raise _make_ambiguity_error(name, "point")
    return numbers


def _parse_with_commas(text: pl.Series, name: str, comma_is_decimal: bool) -> pl.Series:
    """Parse numbers that contain commas, as either decimal marks or thousands separators."""
    if text.str.contains(r"\.\d{3},").any():  # 1.234,5
        text = text.str.replace_all(".", "", literal=True)
    elif text.str.contains(r"\d\.\d").any():
        integer_parts = text.filter(text.str.contains(",")).str.replace(r"\.\d*$", "")
        if _can_separate_thousands(integer_parts, ","):  # 1,234.5
            return text.str.replace_all(",", "").cast(pl.Float64, strict=False)
        if _can_separate_thousands(text, "."):
            raise _make_ambiguity_error(name, "point")
    elif _can_separate_thousands(text, ",") and (_has_many_integers(text) or not comma_is_decimal):
        raise _make_ambiguity_error(name, "comma")
    return text.str.replace(",", ".").cast(pl.Float64, strict=False)


def _can_separate_thousands(text: pl.Series, mark: str) -> bool:
    """Return whether `mark` occurs in `text`, and every occurrence could be a thousands separator."""
    marked = text.filter(text.str.contains(mark, literal=True))
    return len(marked) > 0 and bool(marked.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+$").all())


def _has_many_integers(text: pl.Series) -> bool:
    """Return whether three-digit integers are too frequent for a column with three decimals."""
    return int(text.str.contains(r"^[-+]?[1-9]\d{2}$").sum()) > 2 + _MAX_INTEGER_FRACTION * len(text)


def _make_ambiguity_error(name: str, mark_name: str) -> TissueError:
    return TissueError(
        f"In column '{name}' every {mark_name} is followed by three digits, so it may mark decimals or "
        "thousands. Save the numbers with a decimal point and no thousands separator."
    )
