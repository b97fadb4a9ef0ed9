"""Connected components of same-type cells, and each cell's effect on the sum of their squared sizes.

For one type, that sum divided by the cell count is the mean size of the component that a cell belongs to.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.balls import convert_radius

from .state import ReconstructionState

LINK_DISTANCE = (
    2.0  # cell spacings in the plane, so that at most one other cell lies between two linked cells
)
NO_COMPONENT = -1


class ConnectedComponents:
    """The components of the graph that links same-type neighbours within `LINK_DISTANCE`.

    Parameters
    ----------
    state : ReconstructionState
    """

    def __init__(self, state: ReconstructionState) -> None:
        cell_count = len(state.types)
        # Shape (n_cells, n_neighbours).
        self._neighbours = state.neighbours.indices
        self._is_in_range = (
            state.neighbours.distance <= convert_radius(LINK_DISTANCE, state.grid.dimensions) * state.spacing
        )
        is_linked = self._is_in_range & (state.types[self._neighbours] == state.types[:, None])

        row_starts = np.r_[0, is_linked.sum(axis=1).cumsum()]
        adjacency = csr_array(
            (np.ones(is_linked.sum()), self._neighbours[is_linked], row_starts), (cell_count, cell_count)
        )
        component_count, self._cell_components = connected_components(adjacency, directed=False)
        self._component_sizes = np.bincount(self._cell_components)
        self._component_types = np.empty(component_count, int)
        self._component_types[self._cell_components] = state.types

    def compute_size_gains(self, cells: Ints, n_types: int) -> Floats:
        """Compute how relabelling each cell would increase each type's sum of squared component sizes.

        Parameters
        ----------
        cells : ndarray of int, shape (n,)
        n_types : int

        Returns
        -------
        ndarray, shape (n, n_types)
            The increases. The column of a cell's current type holds the size of its component instead, so
            that this column, summed over the type's cells, is the sum of squared sizes.
        """
        # List the distinct (row, adjacent component) pairs.
        neighbour_components = self._cell_components[self._neighbours[cells]]
        adjacent = np.sort(np.where(self._is_in_range[cells], neighbour_components, NO_COMPONENT), axis=1)
        rows, ranks = np.nonzero(np.diff(adjacent, prepend=NO_COMPONENT))
        components = adjacent[rows, ranks]

        # A relabelled cell merges all adjacent components of its new type into one.
        flat_indices = rows * n_types + self._component_types[components]
        sizes = self._component_sizes[components]
        size_sums = np.bincount(flat_indices, sizes, len(cells) * n_types)
        squared_size_sums = np.bincount(flat_indices, sizes**2, len(cells) * n_types)
        gains = ((1.0 + size_sums) ** 2 - squared_size_sums).reshape(-1, n_types)

        current = self._cell_components[cells]
        gains[np.arange(len(cells)), self._component_types[current]] = self._component_sizes[current]
        return gains
