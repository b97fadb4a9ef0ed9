"""The exemplar: a source region prepared for measurement."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.limits import MIN_CELLS
from tissue_core.window import Window
from tissue_core.work import Work

from .grid import Grid, choose_pixel_size
from .hard_core import OVERLAP_NEIGHBOUR_COUNT, HardCore, fill_missing_radii
from .neighbours import Neighbours, query_knn

MAX_WINDOW_TO_TISSUE_RATIO = 2_000  # of measures; a larger ratio indicates a mask in the wrong unit
SORT_STRIP_HEIGHT = 4  # cell spacings, so that most of a cell's neighbours are in its strip


@dataclass(frozen=True, eq=False)
class Exemplar:
    """A region in its grid's frame, with radii and without the cells outside its window.

    Attributes
    ----------
    cells : Cells
        The cells in the window, sorted spatially. If a type has cells only outside the window, they are
        moved inside, so that the type is represented.
    grid : Grid
        The pixel grid over the window.
    spacing : float
        Median cell spacing in µm.
    source_indices : ndarray of int, shape (n_cells,)
        The index of each of `cells` in the original region.
    """

    cells: Cells
    grid: Grid
    spacing: float
    source_indices: Ints

    @classmethod
    def from_cells(cls, cells: Cells, window: Window, spacing: float) -> Self:
        """Prepare a region.

        Parameters
        ----------
        cells : Cells
            The region, in the window's frame.
        window : Window
            The observation window.
        spacing : float
            Median cell spacing in µm.

        Returns
        -------
        Exemplar

        Raises
        ------
        TissueError
            If the window contains too few cells, or is far larger than the tissue.
        """
        if cells.dimensions != window.dimensions:
            raise TissueError(
                f"The cells have {cells.dimensions} dimensions, but the window has {window.dimensions}. "
                "Give a volume a window with z_bounds, and a flat tissue one without."
            )
        tissue_measure, unit_measure = len(cells) * spacing**cells.dimensions, 1e3**cells.dimensions
        if window.measure > MAX_WINDOW_TO_TISSUE_RATIO * tissue_measure:
            unit = "mm³" if cells.is_volume else "mm²"
            raise TissueError(
                f"The cells cover only about {tissue_measure / unit_measure:.3g} {unit} of a window of "
                f"{window.measure / unit_measure:.3g} {unit}. Check the mask and its unit."
            )
        grid = Grid.from_window(window, choose_pixel_size(window, spacing, len(cells.names)))
        positions = cells.positions - grid.origin
        is_in_box = ((positions > -0.01) & (positions < grid.extent + 0.01)).all(axis=1)
        is_inside = is_in_box & (grid.signed_distance[grid.locate(positions)] > -2 * grid.pixel_size)
        if is_inside.sum() < min(MIN_CELLS, len(cells) - 2):
            raise TissueError(
                f"Only {is_inside.sum()} cells lie in the window, of {len(cells):,}. "
                "Check the mask and its unit."
            )
        inside_counts = np.bincount(cells.types[is_inside], minlength=len(cells.names))
        is_moved = inside_counts[cells.types] == 0
        pixel_centres = grid.get_pixel_centres(grid.mask)
        destinations = np.linspace(0, len(pixel_centres) - 1, is_moved.sum() + 2).astype(int)[1:-1]
        positions[is_moved] = pixel_centres[destinations]
        positions = np.clip(positions, 0, grid.extent)

        indices = np.flatnonzero(is_inside | is_moved)
        indices = indices[sort_spatially(positions[indices], spacing)]
        selected = cells.with_positions(positions).select(indices)
        if selected.radius is None:
            selected = fill_missing_radii(
                selected, query_knn(selected.positions, 1, spacing, Work(1)).distance[:, 0]
            )
        return cls(selected, grid, spacing, indices)

    @property
    def radius(self) -> Floats:
        """The cells' radii in µm, shape (n_cells,)."""
        assert self.cells.radius is not None
        return self.cells.radius

    @cached_property
    def neighbours(self) -> Neighbours:
        """Each cell's `OVERLAP_NEIGHBOUR_COUNT` nearest neighbours."""
        return query_knn(self.cells.positions, OVERLAP_NEIGHBOUR_COUNT, self.spacing, Work(1))

    @cached_property
    def hard_core(self) -> HardCore:
        """The minimum distances between the cells."""
        return HardCore.from_cells(self.cells, self.neighbours)

    @property
    def is_large(self) -> Bools:
        """Whether each cell is large, as `large_cells` defines it; shape (n_cells,)."""
        return self.radius > self.hard_core.large_cell_core.threshold

    @property
    def neighbour_type_counts(self) -> Ints:
        """Shape (n_types, n_types): entry [a, b] counts the `neighbours` of type b of cells of type a."""
        types, n_types = self.cells.types, len(self.cells.names)
        pair_codes = (types[:, None] * n_types + types[self.neighbours.indices]).ravel()
        return np.bincount(pair_codes, minlength=n_types**2).reshape(n_types, n_types)


def sort_spatially(positions: Floats, spacing: float) -> Ints:
    """Order points along horizontal strips, so that neighbours in space are close in memory.

    Parameters
    ----------
    positions : ndarray, shape (n_points, d)
        Non-negative positions in µm.
    spacing : float
        Typical distance between points in µm.

    Returns
    -------
    ndarray of int, shape (n_points,)
        The sorting permutation.
    """
    strip_indices = np.floor(positions[:, 1] / (SORT_STRIP_HEIGHT * spacing))
    if positions.shape[1] == 3:
        strip_indices += np.floor(positions[:, 2] / (SORT_STRIP_HEIGHT * spacing)) * (strip_indices.max() + 1)
    return np.argsort(strip_indices * (positions[:, 0].max() + 1) + positions[:, 0], kind="stable")
