"""Parsing and lookup of column names, independent of case, punctuation and units."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tissue_core.errors import TissueError
from tissue_core.names import format_names, format_suggestion

LABEL_PREFIX, NUMBER_PREFIX = ":", "#"

_UNIT_SPELLINGS = {
    "µm": r"[μu]m|microns?|micromet(?:er|re)s?",
    "mm": r"mm|millimet(?:er|re)s?",
    "nm": r"nm|nanomet(?:er|re)s?",
    "px": r"px|pix|pixels?|voxels?",
}
_UNIT_PATTERNS = {
    unit: re.compile(rf"\b(?:in )?(?:(?:sq|square|cubic) )?(?:{spellings})(?: ?[23])?\b")
    for unit, spellings in _UNIT_SPELLINGS.items()
}
# "µm" after Excel or R has decoded it with the wrong encoding.
_GARBLED_MICROMETRE = re.compile(r"(Â[µ.]|Î¼|ï¿½|[\ufffd?]|<?U[+.]0(0B5|3BC)[>.])mÂ?(?![a-z])")
_CAMEL_CASE_UNIT_BOUNDARY = re.compile(r"(?<=[a-z])(?=(?:Um|Px|Microns?|Pixels?)\b)")


@dataclass(frozen=True)
class Column:
    """A parsed column name.

    Attributes
    ----------
    name : str
        As in the file, such as `Centroid X µm`.
    key : str
        In lower case, without punctuation or unit: `centroidx`.
    unit : str or None
        The unit that the name states: `µm`, `mm`, `nm` or `px`.
    """

    name: str
    key: str
    unit: str | None

    @property
    def label_alias(self) -> str:
        """The name of the column when it is loaded as text.

        The prefix prevents a collision with derived columns, and Polars from reading the name as a regex.
        """
        return LABEL_PREFIX + self.name

    @property
    def number_alias(self) -> str:
        """The name of the column when it is loaded as floats."""
        return NUMBER_PREFIX + self.name


def get_label_aliases(columns: Iterable[Column]) -> list[str]:
    """Return the `label_alias` of each of `columns`."""
    return [column.label_alias for column in columns]


@lru_cache(maxsize=4096)
def parse_column_name(name: str) -> Column:
    """Split a column name into its key and its unit.

    Parameters
    ----------
    name : str
        One field of a header.

    Returns
    -------
    Column
    """
    head, _, tail = name.partition(":")
    text = head if head == tail else name  # CODEX writes each name twice, as in `size:size`
    text = _CAMEL_CASE_UNIT_BOUNDARY.sub(" ", _GARBLED_MICROMETRE.sub("µm", text))
    words = re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", text).lower())
    unit = next((unit for unit, pattern in _UNIT_PATTERNS.items() if pattern.search(words)), None)
    if unit:
        words = _UNIT_PATTERNS[unit].sub("", words)
    return Column(name, words.replace(" ", ""), unit)


def parse_header(names: Iterable[str]) -> list[Column]:
    """Parse each distinct name in `names`, in order."""
    return [parse_column_name(name) for name in dict.fromkeys(names)]


def match_columns(columns: Sequence[Column], patterns: Iterable[str]) -> list[Column]:
    """Select columns by key.

    Parameters
    ----------
    columns : sequence of Column
        The columns to search.
    patterns : iterable of str
        Regular expressions, each of which must match a whole key.

    Returns
    -------
    list of Column
        The distinct matches, in the order of `patterns`.
    """
    matches = (
        column for pattern in map(re.compile, patterns) for column in columns if pattern.fullmatch(column.key)
    )
    return list(dict.fromkeys(matches))


def lookup_column(columns: Sequence[Column], name: str) -> Column | None:
    """Find the column that a user named.

    Parameters
    ----------
    columns : sequence of Column
        The columns to search.
    name : str
        The name as the user gave it.

    Returns
    -------
    Column or None
        The column with exactly this name, or else the only one that differs from it in case or punctuation.
    """
    requested = parse_column_name(name.strip())
    exact_matches = [column for column in columns if column.name == requested.name][:1]
    matches = exact_matches or [
        column for column in columns if column.key == requested.key and requested.unit in (None, column.unit)
    ]
    return matches[0] if len(matches) == 1 else None


def require_column(columns: Sequence[Column], name: str, option_name: str) -> Column:
    """Return `lookup_column(columns, name)`, or raise an error that names `option_name` if there is none."""
    if column := lookup_column(columns, name):
        return column
    suggestion = format_suggestion(name, [column.name for column in columns], max_count=3)
    raise TissueError(f"{option_name}: the table has no column {format_names([name])}. {suggestion}")
