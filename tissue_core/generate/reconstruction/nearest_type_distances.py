"""The distance to the nearest cell of each type, evaluated at the centroids of tiles of a few cells each."""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.geometry.blocks import assign_point_blocks
from tissue_core.work import Work

from .state import ReconstructionState

MIN_CELLS_PER_TILE = 4.84  # at the typical density; the neighbour graph describes shorter distances
MAX_TILE_COUNT = 1_500  # approximate; a swap visits every tile, so a large window gets larger tiles

# A tile stores its three nearest cells of each type, so that two can be removed without a new search.
NEAREST_RANK, SECOND_RANK, THIRD_RANK = 0, 1, 2
RANK_COUNT = 3

# Both moments of the distance are matched. The second constrains the tail of the distribution.
FIRST_MOMENT, SECOND_MOMENT = 0, 1
MOMENT_COUNT = 2


class DistanceTiles(NamedTuple):
    """The non-empty square or cubic tiles of a pattern. Lengths are in cell spacings, as float32.

    Attributes
    ----------
    cell_tiles : ndarray of int32, shape (n_cells,)
        The tile that contains each cell.
    cell_positions : ndarray, shape (n_cells, d)
    centroids : tuple of d ndarrays, shape (n_tiles,)
        Mean position of each tile's cells. Kernels are compiled for each length of the tuple.
    type_counts : ndarray, shape (n_tiles, n_types)
    squared_distances : ndarray, shape (n_types, RANK_COUNT, n_tiles)
        From each centroid to the nearest cells of each type. A missing cell has the window's diagonal.
    """

    cell_tiles: Ints
    cell_positions: Floats
    centroids: tuple[Floats, ...]
    type_counts: Floats
    squared_distances: Floats

    @staticmethod
    def from_state(state: ReconstructionState, n_types: int, work: Work) -> DistanceTiles:
        """Tile the pattern `state`, and search for the nearest cells of each of its `n_types` types."""
        cell_positions = (state.positions / state.spacing).astype(np.float32)
        dimensions = state.grid.dimensions
        cells_per_tile = max(
            MIN_CELLS_PER_TILE, state.grid.window.measure / state.spacing**dimensions / MAX_TILE_COUNT
        )
        lattice_indices = assign_point_blocks(cell_positions, cells_per_tile ** (1 / dimensions))
        is_occupied = np.bincount(lattice_indices) > 0
        cell_tiles = (np.cumsum(is_occupied, dtype=np.int32) - 1)[lattice_indices]

        cell_counts = np.bincount(cell_tiles)
        tile_count = len(cell_counts)
        centroids = tuple(
            (np.bincount(cell_tiles, coordinate) / cell_counts).astype(np.float32)
            for coordinate in cell_positions.T
        )
        flat_counts = np.bincount(cell_tiles * n_types + state.types, minlength=tile_count * n_types)
        type_counts = flat_counts.reshape(tile_count, n_types).astype(np.float32)

        squared_diagonal = ((state.grid.extent / state.spacing) ** 2).sum()
        squared_distances = np.full((n_types, RANK_COUNT, tile_count), squared_diagonal, np.float32)

        def search_type(cell_type: int) -> None:
            type_positions = cell_positions[state.types == cell_type]
            _search_nearest(type_positions, centroids, squared_distances[cell_type])

        work.map(search_type, range(n_types))
        return DistanceTiles(cell_tiles, cell_positions, centroids, type_counts, squared_distances)

    def compute_moments(self) -> Floats:
        """Return the distances to each type, then their squares; shape (n_tiles, MOMENT_COUNT * n_types)."""
        nearest_squared = self.squared_distances[:, NEAREST_RANK]
        return np.vstack([np.sqrt(nearest_squared), nearest_squared]).T.copy()

    def copy_mutable_arrays(self) -> DistanceTiles:
        """Return tiles that one thread can update without affecting these."""
        return self._replace(
            type_counts=self.type_counts.copy(), squared_distances=self.squared_distances.copy()
        )


@compile_inline
def get_point(positions: Floats, row: int) -> tuple[np.float32, np.float32, np.float32]:
    """Return x, y and z of a `row` of float32 `positions`. In a flat pattern, z is meaningless."""
    return positions[row, 0], positions[row, 1], positions[row, -1]


@compile_inline
def compute_squared_distance(
    centroids: tuple[Floats, ...], tile: int, point: tuple[np.float32, np.float32, np.float32]
) -> np.float32:
    """Return the squared distance from the centroid of `tile` to a `point` from `get_point`."""
    squared_distance = (centroids[0][tile] - point[0]) ** 2 + (centroids[1][tile] - point[1]) ** 2
    if len(centroids) == 3:
        squared_distance += (centroids[-1][tile] - point[2]) ** 2
    return np.float32(squared_distance)


@compile_kernel
def _search_nearest(positions: Floats, centroids: tuple[Floats, ...], squared_distances: Floats) -> None:
    """Insert the points `positions` into the sorted `squared_distances`, shape (RANK_COUNT, n_tiles).

    Non-negative floats have the order of their bit patterns, so they are compared as integers. A minimum of
    floats would compile to a slow masked store.
    """
    centroids = borrow_arrays(centroids)
    bit_patterns = squared_distances.view(np.int32)
    nearest, second, third = bit_patterns[NEAREST_RANK], bit_patterns[SECOND_RANK], bit_patterns[THIRD_RANK]
    for row in range(len(positions)):
        point = get_point(positions, row)
        for tile in range(len(nearest)):
            inserted = np.float32(compute_squared_distance(centroids, tile, point)).view(np.int32)
            third[tile] = min(third[tile], max(second[tile], inserted))
            second[tile] = min(second[tile], max(nearest[tile], inserted))
            nearest[tile] = min(nearest[tile], inserted)
