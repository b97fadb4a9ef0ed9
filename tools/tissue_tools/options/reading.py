"""The options that control how a cell table is read."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tissue_core.model import PARAMETER_RANGES

# Takes a path as the user gave it, and returns a path that may be read or raises a TissueError.
PathResolver = Callable[[str], Path]

NO_COLUMN = "none"
WILDCARD_PATTERN = "*"

SizeKind = Literal[
    "radius_um",
    "diameter_um",
    "area_um",
    "surface_um",
    "volume_um",
    "radius_px",
    "diameter_px",
    "area_px",
    "surface_px",
    "volume_px",
]

_ScaleFactor = Annotated[float, Field(gt=0, le=1e6, allow_inf_nan=False)]
_MIN_THICKNESS, _MAX_THICKNESS = PARAMETER_RANGES["section_thickness"]
_SectionThickness = Annotated[float, Field(ge=_MIN_THICKNESS, le=_MAX_THICKNESS)]


def _make_option(description: str) -> Any:
    """Return a pydantic field that defaults to None."""
    return Field(default=None, description=description)


class ReadOptions(BaseModel):
    """Every option may be left out; an error names the one that a file needs."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    um_per_unit: _ScaleFactor | None = _make_option(
        "µm per pixel (or other unit) of the file; 1 if it is in µm. Never guess it."
    )
    x_column: str | None = _make_option("Column of x, if not recognised.")
    y_column: str | None = _make_option("Column of y, if not recognised.")
    z_column: str | None = _make_option("Column of z, if not recognised, or 'none'.")
    type_column: str | None = _make_option(
        "Column of cell types, or marker flags to combine ('CD3,CD8'), or 'none'."
    )
    size_column: str | None = _make_option("Column of cell sizes, or 'none'.")
    size_kind: SizeKind | None = _make_option(
        "What the sizes are, if their name does not say. px is the unit of um_per_unit."
    )
    region: str | None = _make_option("The image or sample to read from a table of several; '*' pools them.")
    region_column: str | None = _make_option("Column that names regions, if not recognised.")
    z_um_per_unit: _ScaleFactor | None = _make_option("µm per plane or other unit of z, if not that of x.")
    z_range: str | None = _make_option("Reads a flat slice of a 3D stack, not the volume: 'z0,z1' in µm.")
    section_thickness: _SectionThickness | None = _make_option(
        "For depth: µm of tissue whose cell centres the section holds. Default: about one cell."
    )
    types_table: str | None = _make_option(
        "Path of a second table that gives types by cell id (Xenium clusters.csv)."
    )
    id_column: str | None = _make_option("Column of cell ids for a second table, if not recognised.")
    type_map: dict[str, str] | None = _make_option(
        'Merges or renames types; * is a wildcard: {"CD8 T": "T", "*": "Other"}.'
    )
    drop_types: list[str] | None = _make_option("Types to leave out, which leaves gaps.")
    inert_types: list[str] | None = _make_option("Types to keep only as 'Inert' cells that occupy space.")
    measurements: list[str] | None = _make_option("Columns or genes for replicates to carry; ['*'] is all.")
    measurements_layer: str | None = _make_option("The AnnData layer that holds them, or 'raw', if not X.")
    measurements_table: str | None = _make_option("Path of a second file that gives them by cell id.")
    mask: str | None = _make_option("Area to use: path of a GeoJSON or mask image, or 'x0,y0,x1,y1' in µm.")
    mask_classes: list[str] | None = _make_option("The mask's classes to keep.")
    mask_exclude: list[str] | None = _make_option(
        "The mask's classes to cut out; ['*'] cuts out the whole mask."
    )
    mask_um_per_unit: _ScaleFactor | None = _make_option("µm per pixel of the mask file, if not um_per_unit.")
