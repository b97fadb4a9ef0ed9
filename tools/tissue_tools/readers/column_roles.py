"""Assignment of roles to columns from the header alone, which determines the columns to load."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.options.reading import NO_COLUMN, ReadOptions

from . import dialects
from .column_names import (
    Column,
    get_label_aliases,
    lookup_column,
    match_columns,
    parse_header,
    require_column,
)
from .dialects import Dialect
from .positions import PositionColumns
from .table import PART_COLUMN, Table

ROW_INDEX_COLUMN = "row_index"  # links each row of a frame to its row of measurements

# For characters in which the keys of x and y differ, the character in the key of z.
_Z_CHARACTERS = {("x", "y"): "z", ("0", "1"): "2", ("2", "1"): "0"}


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of a table by role. Each list holds candidates, best first; values decide between them."""

    columns: list[Column]  # all columns of the table
    positions: PositionColumns
    z: list[Column]  # at most one
    sizes: list[Column]
    types: list[Column]
    marker_flags: dict[Column, str]  # with the name of each flag's marker
    dye_names: list[Column]  # HALO's settings
    object_kinds: list[Column]
    status_flags: list[Column]
    explicit_region: list[Column]  # the option region_column, if it is given
    images: list[Column]
    tiles: list[Column]
    metadata: list[Column]  # such as patient and group
    ids: list[Column]
    units: list[Column]
    measurements: Sequence[Column] = ()
    # These two are set once the values are loaded.
    type_column: Column | None = None
    region_columns: Sequence[str] = ()

    @property
    def tile_aliases(self) -> list[str]:
        """The columns of a loaded frame that identify a tile, or one of several concatenated files."""
        return [*get_label_aliases(self.tiles), PART_COLUMN]

    @property
    def numeric_columns(self) -> list[Column]:
        """The columns that are loaded as floats, apart from measurements."""
        return [*self.positions.x, *self.positions.y, *self.z, *self.sizes]

    @property
    def label_columns(self) -> list[Column]:
        """The columns that are loaded as text."""
        type_columns = [*self.types, *self.marker_flags, *self.dye_names, *self.object_kinds]
        region_columns = [*self.explicit_region, *self.images, *self.tiles, *self.metadata]
        return [*type_columns, *self.ids, *self.units, *self.status_flags, *region_columns]

    def load_frame(self, table: Table, work: Work, extra_labels: Sequence[Column] = ()) -> pl.DataFrame:
        """Load the columns that have a role, and `extra_labels`, under their aliases.

        The result also has ROW_INDEX_COLUMN, and `x` and `y` in the unit of the file. Both coordinates are
        null unless both are numbers.
        """
        numbers = {column.number_alias: column.name for column in (*self.numeric_columns, *self.measurements)}
        labels = {column.label_alias: column.name for column in (*self.label_columns, *extra_labels)}
        frame = table.load(numbers, labels, work).with_row_index(ROW_INDEX_COLUMN)
        x, y = (
            pl.sum_horizontal([column.number_alias for column in axis], ignore_nulls=False) / len(axis)
            for axis in (self.positions.x, self.positions.y)
        )
        has_position = x.is_not_null() & y.is_not_null()
        return frame.with_columns(x=pl.when(has_position).then(x), y=pl.when(has_position).then(y))


def assign_column_roles(
    names: Sequence[str], positions: PositionColumns, options: ReadOptions, metadata_columns: Sequence[str]
) -> ColumnRoles:
    """Find the candidates for each role among the names of a header.

    Parameters
    ----------
    names : sequence of str
        The header.
    positions : PositionColumns
        The position columns in it, with their dialect.
    options : ReadOptions
        A column that an option names takes precedence over recognised names.
    metadata_columns : sequence of str
        Further metadata columns, which must exist.

    Returns
    -------
    ColumnRoles
        Without measurements, which `add_measurement_columns` adds.
    """
    dialect, columns = positions.dialect, parse_header(names)
    reads_types = not options.types_table and options.type_column != NO_COLUMN
    types = find_type_columns(columns, dialect, options.type_column) if reads_types else []
    explicit_types = types[:1] if options.type_column else []
    marker_flags = (
        _find_marker_flags(columns, options.type_column) if reads_types and not explicit_types else {}
    )
    explicit_region = (
        [require_column(columns, options.region_column, "region_column")] if options.region_column else []
    )

    available = [
        column
        for column in columns
        if column.key not in dialect.ignored_keys and column not in explicit_types
    ]
    markers = {*marker_flags, *(lookup_column(columns, name) for name in options.measurements or ())}
    tiles = [
        column
        for column in match_columns(available, dialects.TILE_KEYS)
        if column not in markers and not _is_marker_t(column)
    ]
    if positions.x == positions.y:
        raise TissueError(
            f"x_column and y_column are the same column, {positions.x[0].name!r}. Name two different columns."
        )
    return ColumnRoles(
        columns,
        positions,
        z=_find_z_column(columns, positions, options.z_column),
        sizes=_find_size_columns(columns, options.size_column),
        types=types,
        marker_flags=marker_flags,
        dye_names=match_columns(columns, [dialects.DYE_NAMES_KEY]) if marker_flags else [],
        object_kinds=match_columns(columns, [dialect.object_kind_key]) if dialect.object_kind_key else [],
        status_flags=match_columns(columns, [flag.key_pattern for flag in dialects.STATUS_FLAGS]),
        explicit_region=explicit_region,
        images=match_columns(available, dialects.IMAGE_KEYS) + (tiles if dialect.fields_are_images else []),
        tiles=[] if dialect.fields_are_images else tiles,
        metadata=match_columns(available, dialects.METADATA_KEYS)
        + [require_column(columns, name, "metadata column") for name in metadata_columns],
        ids=find_id_columns(columns, options)
        if options.types_table
        else match_columns(columns, dialects.ID_KEYS),
        units=match_columns(columns, dialects.UNIT_KEYS),
    )


def find_id_columns(columns: Sequence[Column], options: ReadOptions) -> list[Column]:
    """Return `options.id_column` if it is in `columns`, or else all recognised ids, then row names."""
    explicit = lookup_column(columns, options.id_column) if options.id_column else None
    return [explicit] if explicit else match_columns(columns, (*dialects.ID_KEYS, dialects.ROW_NAME_KEY))


def find_type_columns(columns: Sequence[Column], dialect: Dialect, type_column: str | None) -> list[Column]:
    """Return the column `type_column` if that is given, or else the columns with a usual name for types."""
    if type_column:
        return [column] if (column := lookup_column(columns, type_column)) else []
    return match_columns(columns, dialect.type_keys + dialects.TYPE_KEYS + dialects.AMBIGUOUS_TYPE_KEYS)


def _is_marker_t(column: Column) -> bool:
    """`T` is a gene and a cell type. If it is time, `column_inference` detects that from its values."""
    return column.key == "t" and "T" in column.name


def _find_z_column(
    columns: Sequence[Column], positions: PositionColumns, z_column: str | None
) -> list[Column]:
    """Return `z_column`, or else the column named like those of x and y, or one with a usual name for z."""
    if z_column == NO_COLUMN:
        return []
    if z_column:
        if (column := require_column(columns, z_column, "z_column")) in positions.x + positions.y:
            raise TissueError(f"z_column={z_column!r} is also the column of x or y. Name another column.")
        return [column]
    character_pairs = zip(positions.x[0].key, positions.y[0].key, strict=False)
    analogous_key = "".join(_Z_CHARACTERS.get(pair, pair[0]) for pair in character_pairs)
    matches = match_columns(columns, [re.escape(analogous_key), dialects.Z_KEY])
    return [column for column in matches if column not in positions.x + positions.y][:1]


def _find_size_columns(columns: Sequence[Column], size_column: str | None) -> list[Column]:
    """Return the column `size_column`, or else the recognised ones, with those in a physical unit first."""
    if size_column:
        return [] if size_column == NO_COLUMN else [require_column(columns, size_column, "size_column")]
    matches = match_columns(columns, dialects.SIZE_KEYS.values())
    return sorted(matches, key=lambda column: column.unit in (None, "px"))


def _find_marker_flags(columns: Sequence[Column], type_column: str | None) -> dict[Column, str]:
    """Return the recognised flag columns and those that `type_column` lists, each with its marker's name."""
    flags = {
        column: match["marker"]
        for pattern in dialects.MARKER_FLAG_PATTERNS
        for column in columns
        if (match := re.fullmatch(pattern, column.name, re.IGNORECASE))
    }
    for name in type_column.split(",") if type_column else ():
        # A recognised flag may be named for its dye, whose marker is known only once the rows are loaded.
        column = lookup_column(columns, name) if flags else require_column(columns, name, "type_column")
        if column:
            flags.setdefault(column, column.name)
    return flags
