"""The real section as the middle plane of a volume, for `layout="copy"`."""

import numpy as np

from tissue_core.array_types import Bools, Floats
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.grid import COORDINATE_DECIMALS, Grid
from tissue_core.geometry.sections import Sectioning

CLEARANCE_UM = (
    2 * 10.0**-COORDINATE_DECIMALS
)  # from the slab's faces, so that rounding moves no cell across one


class MiddleSection:
    """The slab at half a volume's depth, which holds the section's cells and no others.

    The section's cells are the first of a pattern. They keep their x and y, and only their z is free.

    Parameters
    ----------
    exemplar : Exemplar
        The section.
    sectioning : Sectioning
    grid : Grid
        Of the volume, with the section's outline.

    Attributes
    ----------
    cell_count : int
    """

    def __init__(self, exemplar: Exemplar, sectioning: Sectioning, grid: Grid) -> None:
        self.cell_count = len(exemplar.cells)
        self._xy = exemplar.cells.xy
        self._middle_z, self._half_thickness = grid.extent[2] / 2, sectioning.thickness / 2

    def sample_positions(self, rng: np.random.Generator) -> Floats:
        """Return the section's cells at uniform heights in the slab; shape (cell_count, 3)."""
        return np.column_stack(
            [self._xy, self._middle_z + self._half_thickness * rng.uniform(-1, 1, self.cell_count)]
        )

    def contains(self, positions: Floats) -> Bools:
        """Return whether each of `positions`, shape (n, 3), lies in the slab."""
        return np.asarray(np.abs(positions[:, 2] - self._middle_z) < self._half_thickness)

    def constrain_positions(self, positions: Floats) -> None:
        """Move the section's cells back to their x and y and into the slab, and all others out of it."""
        positions[: self.cell_count, :2] = self._xy
        heights = positions[:, 2] - self._middle_z
        distances = np.abs(heights)
        np.minimum(
            distances[: self.cell_count],
            self._half_thickness - CLEARANCE_UM,
            out=distances[: self.cell_count],
        )
        np.maximum(
            distances[self.cell_count :],
            self._half_thickness + CLEARANCE_UM,
            out=distances[self.cell_count :],
        )
        positions[:, 2] = self._middle_z + np.copysign(distances, heights)
