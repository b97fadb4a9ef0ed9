"""Types from marker flags: each cell is named for the markers that it is positive for, as in `CD3+ CD8+`."""

import re
from collections.abc import Mapping

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.names import format_names

from .column_names import Column, lookup_column, parse_column_name
from .column_roles import ColumnRoles
from .dialects import COUNTERSTAIN_PATTERN

NEGATIVE_TYPE = "Negative"  # of a cell that is positive for no marker

_PHENOTYPE_PATTERN = r"\pL.*\+"  # a value that names its marker, such as `CD8+`
_POSITIVE_PATTERN = r"(?i)^(1([.,]0*)?|true|yes|pos(itive)?|.*\+)$"
_NEGATIVE_PATTERN = r"(?i)^(0([.,]0*)?|false|no|neg(ative)?|other|#?n/?a|.*-|)$"


def combine_marker_flags(
    frame: pl.DataFrame, roles: ColumnRoles, type_column: str | None
) -> tuple[pl.Series, str]:
    """Derive a type name for each row from its marker flags.

    Parameters
    ----------
    frame : polars.DataFrame
        The loaded rows.
    roles : ColumnRoles
        Supplies the flag columns, and HALO's names of dyes.
    type_column : str or None
        Markers to combine, separated by commas. By default, all but the counterstains.

    Returns
    -------
    types : polars.Series
        One name for each row.
    origin : str
        A description of the flags that were combined.
    """
    settings = frame[roles.dye_names[0].label_alias][0] if roles.dye_names else ""
    markers_by_dye = {dye.lower(): name for dye, name in re.findall(r"(?:^|;)(Dye \d+):([^;]+)", settings)}
    markers = {
        column: _resolve_marker_name(name, markers_by_dye) for column, name in roles.marker_flags.items()
    }
    if type_column:
        columns = [_find_flag_column(markers, name) for name in type_column.split(",")]
    else:
        columns = [
            column
            for column, marker in markers.items()
            if not re.match(COUNTERSTAIN_PATTERN, marker, re.IGNORECASE)
        ]
        columns.sort(key=markers.__getitem__)  # so that type names do not depend on the order of the columns
    labels = [_make_marker_label(frame, column, markers[column]) for column in columns]
    type_names = pl.concat_str(labels, separator=" ", ignore_nulls=True) if labels else pl.lit("")
    origin = f"flags of {', '.join(markers[column] for column in columns)}"
    return frame.with_columns(type=type_names)["type"].replace("", NEGATIVE_TYPE), origin


def _resolve_marker_name(marker: str, markers_by_dye: Mapping[str, str]) -> str:
    """Return the bare marker name: `CD3` for `Dye 1`, if HALO's settings hold `Dye 1:CD3 (Opal 520)`."""
    name = markers_by_dye.get(re.sub(r"[._]", " ", marker).lower(), marker)
    return re.sub(r"\s*\(.*\)$", "", name).rstrip("+ ") or name


def _find_flag_column(markers: Mapping[Column, str], name: str) -> Column:
    """Return the flag column whose marker, or else whose header, is `name`."""
    key = parse_column_name(name).key
    matches = [column for column, marker in markers.items() if parse_column_name(marker).key == key]
    if column := (matches[0] if matches else lookup_column(list(markers), name)):
        return column
    raise TissueError(
        f"type_column: the table has no column or marker {format_names([name])}. "
        f"Its markers are {format_names(markers.values())}."
    )


def _make_marker_label(frame: pl.DataFrame, column: Column, marker: str) -> pl.Expr:
    """Return an expression for the part of the type name that `column` gives, null for a negative cell.

    A value that names its marker is kept, since one inForm column may hold several: `CD8+` and `CK+`.
    """
    values = frame[column.label_alias].unique()
    is_phenotype, is_positive = (
        values.str.contains(_PHENOTYPE_PATTERN),
        values.str.contains(_POSITIVE_PATTERN),
    )
    if not (is_phenotype | is_positive | values.str.contains(_NEGATIVE_PATTERN)).all():
        raise TissueError(
            f"Column '{column.name}' holds more than flags (1 or 0, true or false, + or -). If it holds "
            "types, give it alone as type_column. Otherwise threshold it first, or name another type_column."
        )
    labels = dict.fromkeys(values.filter(is_positive), f"{marker}+")
    labels |= {name: name for name in values.filter(is_phenotype)}
    return pl.col(column.label_alias).replace_strict(labels, default=None, return_dtype=pl.String)
