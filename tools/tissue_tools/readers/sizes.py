"""Conversion of a column of radii, diameters, areas or volumes to radii in µm."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from tissue_core.array_types import Floats
from tissue_core.errors import TissueError
from tissue_core.notes import Note
from tissue_tools.options.reading import ReadOptions

from .column_names import Column, match_columns
from .column_roles import ColumnRoles
from .dialects import AREA_QUANTITIES_IN_3D, SIZE_KEYS, UNKNOWN_DIALECT
from .units import get_unit_scale

# (factor, exponent), where size = factor * radius ** exponent.
_SIZE_FORMULAS = {
    "radius": (1, 1),
    "diameter": (2, 1),
    "area": (np.pi, 2),
    "surface": (4 * np.pi, 2),
    "volume": (4 * np.pi / 3, 3),
}
_UNIT_SUPERSCRIPTS = {"area": "²", "surface": "²", "volume": "³"}

# Ratios of the median radius to the median nearest-neighbour distance.
_MIN_TYPICAL_RATIO, _MAX_TYPICAL_RATIO = 0.35, 0.95  # the range of segmented tissue
_MIN_PLAUSIBLE_RATIO, _MAX_PLAUSIBLE_RATIO = 0.04, 2.0  # beyond, cells are points or contain their neighbours

_MAX_TYPICAL_RADIUS_UM = 7.0  # the median of segmented cells is 3 to 6 µm, unless nuclei were expanded
_MIN_MEDIAN_RADIUS_UM = 0.5
_MAX_RADIUS_UM = 150.0  # an adipocyte has up to 100 µm


@dataclass(frozen=True)
class SizeColumn:
    """A column of cell sizes.

    Attributes
    ----------
    column : Column
        Its name.
    quantity : str
        "radius", "diameter", "area" (of a cross-section), "surface" or "volume".
    unit : str or None
        The unit of length, or None to assume that of the positions.
    """

    column: Column
    quantity: str
    unit: str | None

    @classmethod
    def from_frame(
        cls, frame: pl.DataFrame, roles: ColumnRoles, options: ReadOptions, notes: list[Note], is_3d: bool
    ) -> Self | None:
        """Interpret the first of `roles.sizes`. Return None if most rows of `frame` have no size.

        If `is_3d`, the table's z varies. Then a volume is preferred, since an area has several meanings.
        """
        if not roles.sizes:
            return None
        volumes = match_columns(roles.sizes, [SIZE_KEYS["volume"]]) if is_3d else []
        column = roles.sizes[0]
        if volumes and re.fullmatch(SIZE_KEYS["area"], column.key) and frame[volumes[0].number_alias].count():
            column = volumes[0]
        sizes = frame[column.number_alias]
        if not sizes.count():
            return None
        if (sizes > 0).sum() < frame.height / 2:
            notes.append(
                Note("sizes_not_read", f"Most cells have no size in '{column.name}', so none was read.")
            )
            return None
        if options.size_kind:
            quantity, unit = options.size_kind.split("_")
            return cls(column, quantity, unit.replace("um", "µm"))
        quantities = [
            quantity
            for quantity, pattern in SIZE_KEYS.items()
            if quantity in column.key or re.fullmatch(pattern, column.key)
        ]
        if len(quantities) != 1:
            raise TissueError(f"'{column.name}' may be a radius, diameter, area or volume. Pass size_kind.")
        dialect, quantity = roles.positions.dialect, quantities[0]
        if is_3d and column.key == "area":
            quantity = AREA_QUANTITIES_IN_3D.get(roles.positions.x[0].key, quantity)
        dialect_unit = dialect.size_unit or roles.positions.units[0] or dialect.unit
        is_rescaled = dialect.is_simulated and options.um_per_unit not in (None, 1)
        uses_position_unit = is_rescaled or dialect.name == UNKNOWN_DIALECT.name
        return cls(column, quantity, column.unit or (None if uses_position_unit else dialect_unit))

    def __str__(self) -> str:
        unit = (
            self.unit + _UNIT_SUPERSCRIPTS.get(self.quantity, "")
            if self.unit
            else "the unit of the positions"
        )
        return f"{self.quantity} in {unit}"

    def compute_radii(
        self,
        frame: pl.DataFrame,
        position_scale: float,
        voxel_height: float | None,
        options: ReadOptions,
        notes: list[Note],
    ) -> pl.Expr:
        """Return an expression for the radii in µm. `position_scale` is the µm per unit of x.

        `voxel_height` is the µm per plane, if it is known. A volume in pixels is a number of such voxels.
        A cell without a positive size gets the median radius of its source type, or else of all cells.
        """
        scale = position_scale
        if self.unit:
            scale = get_unit_scale(
                self.unit, f"Sizes ('{self.column.name}')", options, "Or pass size_column='none'."
            )
        if voxel_height and self.quantity == "volume" and self.unit in (None, "px"):
            scale = (scale**2 * voxel_height) ** (1 / 3)
        size = pl.col(self.column.number_alias)
        factor, exponent = _SIZE_FORMULAS[self.quantity]
        radius = (pl.when(size > 0).then(size) / factor) ** (1 / exponent) * scale
        if missing_count := frame.height - (frame[self.column.number_alias] > 0).sum():
            text = f"Cells with no usable size got the median of their type: {missing_count:,}."
            notes.append(Note("sizes_imputed", text))
            return pl.coalesce(radius, radius.median().over("source_type"), radius.median())
        return radius

    def check_radii(self, radii: Floats, position_scale: float, spacing: float, notes: list[Note]) -> None:
        """Reject `radii`, shape (n_cells,), that are implausible or contradict `spacing`, both in µm."""
        radius = float(np.median(radii))
        ratio = radius / spacing
        finding = f"'{self.column.name}' gives a radius of {radius:.3g} µm to cells {spacing:.3g} µm apart."
        suspects_unit = ratio > _MAX_PLAUSIBLE_RATIO or radius < _MIN_MEDIAN_RADIUS_UM
        if not self.unit:  # the unit was only assumed, so less evidence suffices
            is_typical = _MIN_TYPICAL_RATIO <= ratio <= _MAX_TYPICAL_RATIO
            is_typical_unscaled = (
                _MIN_TYPICAL_RATIO <= radius / position_scale / spacing <= _MAX_TYPICAL_RATIO
            )
            is_too_large = radius > max(_MAX_TYPICAL_RADIUS_UM, _MAX_TYPICAL_RATIO * spacing)
            suspects_unit |= (
                is_too_large or ratio < _MIN_PLAUSIBLE_RATIO or (is_typical_unscaled and not is_typical)
            )
        if suspects_unit:
            raise TissueError(
                f"{finding} They may differ in unit. Pass size_kind ('{self.quantity}_um', or "
                f"'{self.quantity}_px' with um_per_unit), or size_column='none'."
            )
        if radii.max() > _MAX_RADIUS_UM:
            raise TissueError(
                f"'{self.column.name}' gives a radius of {radii.max():,.0f} µm, which no cell has. Correct "
                f"or remove the rows above {_MAX_RADIUS_UM:g} µm, or pass size_column='none'."
            )
        if ratio < _MIN_PLAUSIBLE_RATIO:
            notes.append(Note("implausible_sizes", f"{finding} Check um_per_unit and size_kind."))
