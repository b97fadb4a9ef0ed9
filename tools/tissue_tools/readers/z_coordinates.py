"""The z coordinate: its unit, and the option `z_range`."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from tissue_core.array_types import Bools, Floats
from tissue_core.errors import TissueError
from tissue_tools.options.reading import ReadOptions

from .column_roles import ColumnRoles
from .dialects import PLANE_INDEX_KEY
from .units import UM_PER_PHYSICAL_UNIT, get_unit_scale


class ZScale(NamedTuple):
    """The factor that converts the z column to µm."""

    column_name: str
    um_per_unit: float
    is_assumed: bool = False  # it is the pixel size of x, which nothing states for z
    may_count_planes: bool = False  # it is the scale of x, and there is evidence that z has another


def resolve_z_scale(
    frame: pl.DataFrame, roles: ColumnRoles, xy_scale: float, options: ReadOptions
) -> ZScale | None:
    """Determine the scale of z: from the name of its column, or else from `z_um_per_unit`, or else from x.

    Parameters
    ----------
    frame : polars.DataFrame
        The loaded rows, with `x` in the unit of the file.
    roles : ColumnRoles
        Supplies the z column and the dialect.
    xy_scale : float
        µm per unit of x.
    options : ReadOptions
        Supplies `z_um_per_unit` and the pixel size.

    Returns
    -------
    ZScale or None
        None if the table has no z other than 0.
    """
    if not roles.z:
        for name in ("z_range", "z_um_per_unit"):
            if value := getattr(options, name):
                raise TissueError(
                    f"{name}={value!r}, but the table has no column of z. Leave {name} out, or name it "
                    "with z_column."
                )
        return None
    column = roles.z[0]
    z = frame[column.number_alias].drop_nulls()
    if not (z != 0).any():
        return None
    if stated_scale := UM_PER_PHYSICAL_UNIT.get(column.unit or ""):
        if options.z_um_per_unit not in (None, stated_scale):
            raise TissueError(
                f"The file states that '{column.name}' is in {column.unit}, which "
                f"z_um_per_unit={options.z_um_per_unit:g} contradicts. Leave it out, or fix the file."
            )
        return ZScale(column.name, stated_scale)
    if options.z_um_per_unit:
        return ZScale(column.name, options.z_um_per_unit)

    scale = get_unit_scale(column.unit, "Values of z", options) if column.unit else xy_scale
    positions, levels = roles.positions, z.unique().sort()
    is_pixel_size = scale not in UM_PER_PHYSICAL_UNIT.values()
    # Voxels are seldom cubes, so their height does not follow from their width.
    counts_voxels = "px" in (column.unit, positions.units[0] or positions.dialect.unit)
    # Whole numbers are rounded lengths only if x is rounded too, or if they are not consecutive.
    is_consecutive = levels.diff().median() == 1 and not _has_whole_numbers(frame["x"])
    is_index = _has_whole_numbers(levels) and (
        is_pixel_size or is_consecutive or bool(re.search(PLANE_INDEX_KEY, column.key))
    )
    return ZScale(column.name, scale, is_pixel_size, counts_voxels or is_index)


def _has_whole_numbers(values: pl.Series) -> bool:
    return (values == values.round()).all()


def parse_z_range(z_range: str) -> tuple[float, float]:
    """Return the bounds of `z_range`, 'z0,z1' in µm."""
    try:
        lower, upper = map(float, z_range.strip("[]() ").split(","))
    except ValueError:
        raise TissueError(f"z_range={z_range!r} must be two numbers in µm, as in '20,30'.") from None
    return lower, upper


def select_z_range(z: Floats, z_range: str) -> Bools:
    """Return whether each `z`, shape (n_cells,), lies in the closed interval `z_range`."""
    lower, upper = parse_z_range(z_range)
    is_inside = (lower <= z) & (z <= upper)
    if is_inside.sum() < 2:
        raise TissueError(
            f"z_range={z_range!r} holds too few cells. z runs from {np.nanmin(z):g} to {np.nanmax(z):g} µm."
        )
    return is_inside
