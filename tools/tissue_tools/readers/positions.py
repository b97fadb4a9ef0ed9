"""Recognition of the x and y columns, and with them of the tool that wrote the table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tissue_core.names import format_names
from tissue_tools.options.reading import ReadOptions

from .column_names import Column, lookup_column, match_columns, parse_column_name
from .dialects import KNOWN_DIALECTS, UNKNOWN_DIALECT, Dialect

_MAX_COLUMNS_PER_KEY = 4  # bounds the number of pairs if a header repeats a name


@dataclass(frozen=True)
class PositionColumns:
    """The columns that give a cell's position.

    Attributes
    ----------
    dialect : Dialect
        The tool that the names indicate.
    x, y : tuple of Column
        Each coordinate is the mean of its columns: one for a centroid, two for the edges of a bounding box.
    implied_unit : str or None
        The unit that other columns state, which applies if the name of an axis states none.
    """

    dialect: Dialect
    x: tuple[Column, ...]
    y: tuple[Column, ...]
    implied_unit: str | None = None

    @property
    def units(self) -> list[str | None]:
        """The units of x and of y, as the file states them."""
        return [axis[0].unit or self.implied_unit for axis in (self.x, self.y)]

    @property
    def formatted_names(self) -> str:
        """The quoted names of x and y, for messages."""
        return format_names([self.x[0].name, self.y[0].name])


def find_positions(names: Sequence[str], options: ReadOptions) -> PositionColumns | None:
    """Find the position columns in a header.

    Parameters
    ----------
    names : sequence of str
        A candidate header.
    options : ReadOptions
        `x_column` and `y_column` take precedence over recognised names.

    Returns
    -------
    PositionColumns or None
        None if `names` is not the header of a cell table.
    """
    columns = [parse_column_name(name) for name in names]
    candidates = _list_candidates(columns)
    default = _choose_candidate(candidates, options) if candidates else None
    if not options.x_column and not options.y_column:
        return default
    default_x, default_y = (default.x[0], default.y[0]) if default else (None, None)
    x = lookup_column(columns, options.x_column) if options.x_column else default_x
    y = lookup_column(columns, options.y_column) if options.y_column else default_y
    if x is None or y is None:
        return None
    # A column keeps its dialect, and so its unit, when an option names it.
    match = next((candidate for candidate in candidates if {x, y} <= {*candidate.x, *candidate.y}), None)
    if match is None:
        return PositionColumns(UNKNOWN_DIALECT, (x,), (y,))
    return match if (x, y) == (match.x[0], match.y[0]) else replace(match, x=(x,), y=(y,))


def _list_candidates(columns: Sequence[Column]) -> list[PositionColumns]:
    """Return every pair of columns that a dialect recognises, in the order of KNOWN_DIALECTS."""
    columns_by_key: dict[str, list[Column]] = {}
    for column in columns:
        columns_by_key.setdefault(column.key, []).append(column)
    header = "\n".join(column.name for column in columns)
    candidates = []
    for dialect in KNOWN_DIALECTS:
        pairs = [
            (x, y)
            for x_key, y_key in dialect.axis_keys
            for x in columns_by_key.get(x_key, [])[:_MAX_COLUMNS_PER_KEY]
            for y in columns_by_key.get(y_key, [])[:_MAX_COLUMNS_PER_KEY]
        ]
        upper_edge_keys = dialect.upper_edge_keys or ()
        upper_edges = [columns_by_key[key][0] for key in upper_edge_keys if key in columns_by_key]
        if not pairs or len(upper_edges) != len(upper_edge_keys):
            continue
        if len(re.findall(dialect.signature, header, re.IGNORECASE | re.MULTILINE)) < dialect.min_match_count:
            continue
        unit_columns = match_columns(columns, [dialect.unit_source_key]) if dialect.unit_source_key else []
        implied_unit = next((column.unit for column in unit_columns if column.unit), None)
        # R adds an index column `X`, so pairs of the same case come first.
        for x, y in sorted(pairs, key=lambda pair: pair[0].name.islower() != pair[1].name.islower()):
            if x.unit == y.unit:
                candidates.append(
                    PositionColumns(dialect, (x, *upper_edges[:1]), (y, *upper_edges[1:]), implied_unit)
                )
    return candidates


def _choose_candidate(candidates: Sequence[PositionColumns], options: ReadOptions) -> PositionColumns:
    """Prefer columns in a physical unit, or pixel columns if `options` gives a pixel size."""
    prefers_pixels = options.um_per_unit not in (None, 1)
    return min(candidates, key=lambda candidate: (candidate.units[0] in (None, "px")) != prefers_pixels)
