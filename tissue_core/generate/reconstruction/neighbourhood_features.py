"""The feature matrix of the label optimiser: one row per cell, which describes the types around it.

Summing the rows by cell type gives a table of shape (n_types, n_columns). It holds every statistic that the
label optimiser matches, including the type-pair counts at each distance.
"""

from copy import copy
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.balls import convert_radius
from tissue_core.geometry.kernel_density import KernelDensityGrid
from tissue_core.geometry.neighbours import CHUNK_SIZE
from tissue_core.statistics.summary.contact import TOUCHING_FACTOR
from tissue_core.statistics.summary.summary_functions import GRAPH_RADIUS_UM
from tissue_core.work import Work

from .connected_components import ConnectedComponents
from .nearest_type_distances import MOMENT_COUNT, DistanceTiles
from .neighbour_graph import (
    ALIGNED_CLASS,
    EDGE_CLASS_COUNT,
    PRESENCE_CLASS_COUNT,
    DistanceShells,
    build_neighbour_graph,
    count_neighbour_types,
)
from .state import ReconstructionState

CONTACT_RADIUS_UM = 10.0
SHELL_RADII = (0.62, 0.92, 1.35, 1.85)  # cell spacings in the plane; the neighbour lists extend to about 2.2
MIN_BANDWIDTH = 1.15  # cell spacings; each further kernel has twice the bandwidth
TARGET_BANDWIDTH_UM = 70.0  # doubling stops once this is reached, so that pairs count to well beyond 100 µm
ASYMMETRY_NEIGHBOUR_COUNT = 10


class CellTraits(NamedTuple):
    """Features of a cell itself, whose mean is preserved for each type. Each has the shape (n_cells,)."""

    neighbour_asymmetry: Floats  # length of the mean unit vector to the neighbours; 0.6 at a straight edge
    relative_radius: Floats  # in cell spacings
    squared_relative_radius: Floats
    layer_coordinate: Floats  # shifted by 2, so that its sums are positive


class FeatureLayout:
    """The columns of the feature matrix. All but the traits come in blocks of one column per type.

    Parameters
    ----------
    spacing : float
        Typical distance between cells, in µm.
    n_types : int
    anisotropy : ndarray, shape (d, d)
        The traceless part of the exemplar's structure tensor.

    Attributes
    ----------
    graph_counts : slice
        Neighbour counts, one block per edge class. `aligned_counts` is the block of `ALIGNED_CLASS`.
    kernel_sums : slice
        Gaussian-weighted counts, one block for each of `bandwidths`.
    pair_counts : slice
        The `pair_block_count` blocks of `graph_counts` and `kernel_sums`.
    presences : slice
        1 if the cell has a neighbour of the type, one block for each of the first edge classes.
    distances : slice
        Distance to the nearest cell of the type, one block per moment.
    component_sizes : slice
        See `ConnectedComponents.compute_size_gains`.
    traits : slice
        The fields of `CellTraits`. `layer_column` is the index of the layer coordinate.
    column_count : int
    shells : DistanceShells
    bandwidths : list of float
        In µm.
    principal_direction : ndarray, shape (d,)
        Unit vector along the tissue's fibres or flat layers, or normal to the layers of a volume.
    """

    def __init__(self, spacing: float, n_types: int, anisotropy: Floats) -> None:
        self.n_types = n_types
        self.shells = _choose_shells(spacing, len(anisotropy))
        eigenvalues, eigenvectors = np.linalg.eigh(anisotropy)  # in ascending order
        self.principal_direction = eigenvectors[:, -1 if eigenvalues[1:-1].sum() < 0 else 0]
        doubling_count = int(np.clip(np.ceil(np.log2(TARGET_BANDWIDTH_UM / (MIN_BANDWIDTH * spacing))), 2, 5))
        self.bandwidths = [MIN_BANDWIDTH * spacing * 2**doubling for doubling in range(doubling_count + 1)]

        block_counts = [EDGE_CLASS_COUNT, len(self.bandwidths), PRESENCE_CLASS_COUNT, MOMENT_COUNT, 1]
        widths = [block_count * n_types for block_count in block_counts] + [len(CellTraits._fields)]
        (
            self.graph_counts,
            self.kernel_sums,
            self.presences,
            self.distances,
            self.component_sizes,
            self.traits,
        ) = starmap(slice, pairwise(accumulate(widths, initial=0)))
        self.column_count = sum(widths)
        self.pair_counts = slice(self.graph_counts.start, self.kernel_sums.stop)
        self.pair_block_count = EDGE_CLASS_COUNT + len(self.bandwidths)
        self.aligned_counts = slice(ALIGNED_CLASS * n_types, (ALIGNED_CLASS + 1) * n_types)
        self.layer_column = self.traits.start + CellTraits._fields.index("layer_coordinate")

    def to_volume(self, spacing: float) -> FeatureLayout:
        """Return a layout with the same columns and kernels, for a volume with the cell `spacing` in µm."""
        layout = copy(self)
        layout.shells, layout.principal_direction = _choose_shells(spacing, 3), np.array([0.0, 0.0, 1.0])
        return layout

    def transpose_pair_counts(self, table: Floats) -> Floats:
        """Exchange the two types of every pair count.

        Parameters
        ----------
        table : ndarray, shape (n_types, column_count)

        Returns
        -------
        ndarray, shape (n_types, column_count)
            A copy in which, for each block of `pair_counts`, entry (a, b) is the entry (b, a) of `table`.
        """
        blocks = table[:, self.pair_counts].reshape(self.n_types, self.pair_block_count, self.n_types)
        transposed = blocks.transpose(2, 1, 0).reshape(self.n_types, -1)
        return np.hstack([transposed, table[:, self.pair_counts.stop :]])


def _choose_shells(spacing: float, dimensions: int) -> DistanceShells:
    """Return the distance shells for cells that are about `spacing` µm apart."""
    radii = spacing * np.array([convert_radius(radius, dimensions) for radius in SHELL_RADII])
    # Statistics are reported at these radii, so a shell radius that is close to one is set to it exactly.
    for reported_radius in (CONTACT_RADIUS_UM, GRAPH_RADIUS_UM):
        closest = int(np.abs(np.log(radii / reported_radius)).argmin())
        if 0.75 < radii[closest] / reported_radius < 1.33:
            radii[closest] = reported_radius

    # The shell that ends closest to the contact radius becomes a full disc, and is listed first.
    below_zero = -1.0  # an inner radius that includes coincident cells
    bounds = list(pairwise([below_zero, *radii.tolist()]))
    _, contact_radius = bounds.pop(int(np.abs(radii - CONTACT_RADIUS_UM).argmin()))
    inner, outer = zip((below_zero, contact_radius), *bounds, strict=True)
    return DistanceShells(np.array(inner, np.float32), np.array(outer, np.float32))


class FeatureMatrix:
    """The features of a pattern with its current types. Rows are computed on demand, to bound memory.

    Parameters
    ----------
    state : ReconstructionState
    layout : FeatureLayout

    Attributes
    ----------
    graph : NeighbourGraph
    tiles : DistanceTiles
    """

    def __init__(self, state: ReconstructionState, layout: FeatureLayout) -> None:
        self._positions, self._types, self._layout = state.positions, state.types.copy(), layout
        work = state.work if len(state.positions) > CHUNK_SIZE else Work(1, state.work.check)

        axial_coordinate = np.einsum("ca,a->c", state.positions, layout.principal_direction)
        touching_radius = TOUCHING_FACTOR * state.radius
        self.graph = build_neighbour_graph(state.neighbours, layout.shells, touching_radius, axial_coordinate)
        self.tiles = DistanceTiles.from_state(state, layout.n_types, work)
        self._tile_moments = self.tiles.compute_moments()
        self._components = ConnectedComponents(state)
        self._traits = np.stack(_compute_traits(state), axis=1, dtype=np.float32)

        def build_density_grid(bandwidth: float) -> KernelDensityGrid:
            return KernelDensityGrid.from_points(
                state.positions, self._types, layout.n_types, state.grid.extent, bandwidth
            )

        self._density_grids = work.map(build_density_grid, layout.bandwidths)

    def compute_rows(self, cells: Ints) -> Floats:
        """Compute the features of some cells.

        Parameters
        ----------
        cells : ndarray of int, shape (n,)

        Returns
        -------
        ndarray of float32, shape (n, layout.column_count)
        """
        layout, n_types = self._layout, self._layout.n_types
        rows = np.zeros((len(cells), layout.column_count), np.float32)
        positions, types = self._positions.take(cells, axis=0), self._types[cells]
        for block, density_grid in enumerate(self._density_grids):
            density_grid.interpolate_leave_one_out(
                positions, types, rows, layout.kernel_sums.start + block * n_types
            )
        count_neighbour_types(self.graph, cells, self._types, n_types, layout.presences.start, rows)
        rows[:, layout.distances] = self._tile_moments.take(self.tiles.cell_tiles[cells], axis=0)
        rows[:, layout.component_sizes] = self._components.compute_size_gains(cells, n_types)
        rows[:, layout.traits] = self._traits.take(cells, axis=0)
        return rows


def _compute_traits(state: ReconstructionState) -> CellTraits:
    """Return the traits of every cell of `state`."""
    neighbours = state.neighbours.indices[:, :ASYMMETRY_NEIGHBOUR_COUNT]
    weights = 1 / (
        ASYMMETRY_NEIGHBOUR_COUNT * (state.neighbours.distance[:, :ASYMMETRY_NEIGHBOUR_COUNT] + 1e-6)
    )
    mean_direction = [  # one component for each axis
        np.einsum("ck,ck->c", values[neighbours] - values[:, None], weights)
        for values in state.positions.T.astype(np.float32, order="C")
    ]
    relative_radius = np.minimum(state.radius / state.spacing, 1e3)
    return CellTraits(
        neighbour_asymmetry=np.linalg.norm(mean_direction, axis=0),
        relative_radius=relative_radius,
        squared_relative_radius=relative_radius**2,
        layer_coordinate=2 + state.layer_values,
    )


def sum_rows_by_group(rows: Floats, groups: Ints, group_count: int) -> Floats:
    """Sum the rows of a matrix within groups.

    Parameters
    ----------
    rows : ndarray, shape (n, n_columns)
    groups : ndarray of int, shape (n,)
    group_count : int

    Returns
    -------
    ndarray of float64, shape (group_count, n_columns)
    """
    row_count = len(groups)
    indicator = csc_array(
        (np.ones(row_count, np.float32), groups, np.arange(row_count + 1)), (group_count, row_count)
    )
    return np.asarray(indicator @ rows, float)
