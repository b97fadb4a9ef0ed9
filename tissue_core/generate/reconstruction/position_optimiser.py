"""Position optimisation: a gradient flow that transports each descriptor's distribution to the exemplar's.

At each step, the target of a cell's feature is the exemplar's value at the same quantile. The cell displaces
its neighbours by a fraction of what would reach that value. Once the distributions agree, nothing moves.

Quantiles are computed within classes. A class is one common type, or the pooled rare types, either in the
interior or at the window's edge. The edge truncates neighbourhoods and linings, so without separate classes
the optimiser would break intact linings to reproduce the truncated ones.
"""

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.compilation import compile_kernel
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.neighbours import split_into_chunks
from tissue_core.geometry.quantile_matching import compute_quantiles

from .histogram_matching import compute_histograms, compute_transport_map, interpolate_shifts
from .pair_distances import compute_pair_displacements, count_type_pairs
from .planar_descriptors import DIRECTIONAL_ROWS, PlanarDescriptors
from .spatial_descriptors import SpatialDescriptors
from .state import ReconstructionState

type Descriptors = PlanarDescriptors | SpatialDescriptors

MIN_CLASS_SIZE = 100  # cells; with fewer, the optimiser would fit the sampling noise of their histograms
# By dimensions, the cell spacings within which the window's edge truncates a cell's neighbour list.
EDGE_WIDTHS = {2: 2.5, 3: 1.5}
EDGE_RELAXATION = 0.5  # fraction of the error in its distance to the edge that a cell corrects per iteration
PAIR_TOLERANCE = 0.15  # relative; correcting smaller errors of pair counts would disturb the descriptors
PAIR_STEP_COUNT = 3  # the moves for pairs of types are computed once an iteration; more steps overshoot
STEPS_PER_ITERATION = 4  # between neighbour searches; in between, the lists are only sorted again
MAX_DISPLACEMENT = 0.08  # cell spacings per step and axis, so that the neighbour lists remain valid


class PositionOptimiser:
    """Moves the cells of patterns towards the descriptor distributions of an exemplar. Thread-safe.

    Parameters
    ----------
    exemplar_state : ReconstructionState
    n_types : int

    Attributes
    ----------
    class_count : int
    hexatic_weight : float
        From 0 for a disordered exemplar to 1 for one that is packed hexagonally.
    """

    def __init__(self, exemplar_state: ReconstructionState, n_types: int) -> None:
        dimensions = exemplar_state.grid.dimensions
        self._describe = PlanarDescriptors if dimensions == 2 else SpatialDescriptors
        self._edge_width = EDGE_WIDTHS[dimensions] * exemplar_state.spacing
        # A type has two consecutive classes: the even one is the interior, and the odd one the edge.
        self._interior_classes = 2 * _pool_rare_types(np.bincount(exemplar_state.types, minlength=n_types))
        self.class_count = int(self._interior_classes.max()) + 2
        self._exemplar_classes = self.classify_cells(exemplar_state)

        chunks = split_into_chunks(len(exemplar_state.positions))
        self._exemplar_features = np.hstack(  # (n_features, n_exemplar_cells)
            [self._describe(exemplar_state, chunk).features for chunk in chunks]
        )
        self._feature_sd = self._exemplar_features.std(axis=1) + 0.01

        edge_positions = exemplar_state.positions[self._exemplar_classes % 2 == 1]
        edge_distances, _ = exemplar_state.grid.interpolate_signed_distance(edge_positions)
        self._sorted_edge_distances = np.sort(edge_distances.clip(min=0))

        self._pair_counts = count_type_pairs(exemplar_state, self._exemplar_classes % 2 == 0)
        self._gains, self.hexatic_weight = self._describe.compute_gains(self._exemplar_features)

    def ignore_directions(self) -> None:
        """Stop matching the planar features that refer to the exemplar's x and y axes."""
        self._gains[DIRECTIONAL_ROWS] = 0

    def compute_target_histograms(self, cell_weights: Floats) -> Floats:
        """Compute the exemplar's weighted descriptor histograms.

        Parameters
        ----------
        cell_weights : ndarray, shape (n_exemplar_cells,)

        Returns
        -------
        ndarray of float32, shape (n_classes, n_features, BIN_COUNT)
        """
        return compute_histograms(
            self._exemplar_features,
            self._exemplar_classes,
            cell_weights.astype(np.float32),
            self.class_count,
        )

    def run_iteration(self, state: ReconstructionState, target_histograms: Floats, step_size: float) -> None:
        """Take `STEPS_PER_ITERATION` gradient steps.

        Parameters
        ----------
        state : ReconstructionState
            Its neighbour lists must be current. Its positions and those lists are updated in place.
        target_histograms : ndarray
            From `compute_target_histograms`.
        step_size : float
            Factor on every displacement.
        """
        classes = self.classify_cells(state)
        if state.grid.dimensions == 3:
            moves = self.compute_pair_displacements(state, classes, PAIR_TOLERANCE)
            max_move = MAX_DISPLACEMENT * state.spacing / 2
            state.positions += PAIR_STEP_COUNT * step_size * moves.clip(-max_move, max_move)
        for step in range(STEPS_PER_ITERATION):
            displacements = self.compute_displacements(state, classes, target_histograms)
            state.positions += displacements.clip(-MAX_DISPLACEMENT, MAX_DISPLACEMENT) * (
                step_size * state.spacing
            )
            if step == STEPS_PER_ITERATION - 1:
                match_edge_distances(
                    state.positions, state.grid, self._edge_width, self._sorted_edge_distances
                )
            state.grid.reflect_into_window(state.positions)
        state.update_neighbours()

    def compute_error(self, state: ReconstructionState, classes: Ints, target_histograms: Floats) -> float:
        """Measure how far a pattern's descriptor distributions are from their targets.

        Parameters
        ----------
        state : ReconstructionState
        classes : ndarray of int, shape (n_cells,)
            From `classify_cells`.
        target_histograms : ndarray
            From `compute_target_histograms`.

        Returns
        -------
        float
            The Wasserstein-1 distance, in standard deviations between cells, averaged over the features.
        """
        _, histograms = self._measure_descriptors(state, classes)
        absolute_shifts = np.abs(compute_transport_map(histograms, target_histograms))
        mean_shifts = (absolute_shifts * histograms).sum(axis=(0, 2)) / len(state.positions)  # (n_features,)
        return float((mean_shifts / self._feature_sd).mean())

    def compute_displacements(
        self, state: ReconstructionState, classes: Ints, target_histograms: Floats
    ) -> Floats:
        """Return each cell's displacement for one step, in cell spacings; shape (n_cells, d)."""
        chunk_descriptors, histograms = self._measure_descriptors(state, classes)
        transport_map = compute_transport_map(histograms, target_histograms)

        def compute_neighbour_moves(descriptors: Descriptors) -> Floats:
            shifts = interpolate_shifts(descriptors.features, classes[descriptors.chunk], transport_map)
            return descriptors.compute_displacements(self._gains * shifts)

        displacements = np.zeros(state.positions.shape, np.float32)
        chunk_moves = state.work.map(compute_neighbour_moves, chunk_descriptors)
        for descriptors, moves in zip(chunk_descriptors, chunk_moves, strict=True):
            _add_bond_moves(descriptors.neighbours, moves, descriptors.chunk.start, displacements)
        return displacements

    def compute_pair_displacements(
        self, state: ReconstructionState, classes: Ints, tolerance: float
    ) -> Floats:
        """Return each cell's move in µm towards the exemplar's `pair_distances`; shape (n_cells, d)."""
        return compute_pair_displacements(state, classes % 2 == 0, self._pair_counts, tolerance)

    def classify_cells(self, state: ReconstructionState, edge_distances: Floats | None = None) -> Ints:
        """Return each cell's class, which is odd at the edge. `edge_distances` default to the window's."""
        if edge_distances is None:
            edge_distances, _ = state.grid.interpolate_signed_distance(state.positions)
        return np.asarray(self._interior_classes[state.types] + (edge_distances < self._edge_width))

    def _measure_descriptors(
        self, state: ReconstructionState, classes: Ints
    ) -> tuple[list[Descriptors], Floats]:
        """Return the descriptors of each chunk of cells, and the histograms of all cells."""

        def measure_chunk(chunk: slice) -> tuple[Descriptors, Floats]:
            descriptors, chunk_classes = self._describe(state, chunk), classes[chunk]
            weights = np.ones(len(chunk_classes), np.float32)
            return descriptors, compute_histograms(
                descriptors.features, chunk_classes, weights, self.class_count
            )

        results = state.work.map(measure_chunk, split_into_chunks(len(classes)))
        chunk_descriptors, chunk_histograms = zip(*results, strict=True)
        return list(chunk_descriptors), sum(chunk_histograms[1:], chunk_histograms[0])


def match_edge_distances(positions: Floats, grid: Grid, edge_width: float, sorted_targets: Floats) -> None:
    """Move the cells within `edge_width` µm of the window's edge towards a distribution of distances to it.

    Without this, repulsion from the interior would align cells along the edge. `positions` is modified.
    """
    edge_distances, normals = grid.interpolate_signed_distance(positions)
    edge_cells = np.flatnonzero(edge_distances < edge_width)
    if len(edge_cells) and len(sorted_targets):
        distances = edge_distances[edge_cells]
        residuals = (
            sorted_targets[(compute_quantiles(distances) * len(sorted_targets)).astype(int)] - distances
        )
        positions[edge_cells] += EDGE_RELAXATION * residuals[:, None] * normals[edge_cells]


def _pool_rare_types(type_counts: Ints) -> Ints:
    """Return a group index for each type; shape (n_types,).

    Each common type is a group. Rare types form one group, or join the commonest type if they are too few.
    """
    is_rare = type_counts < MIN_CLASS_SIZE
    groups = np.where(is_rare, -1, np.arange(len(type_counts)))
    if type_counts[is_rare].sum() < MIN_CLASS_SIZE / 4:
        groups[is_rare] = groups[type_counts.argmax()]
    return np.unique_inverse(groups).inverse_indices


@compile_kernel
def _add_bond_moves(neighbours: Ints, moves: Floats, first_cell: int, displacements: Floats) -> None:
    """Move the two ends of each bond by opposite amounts. `moves` has the shape (n_neighbours, n, d)."""
    for rank in range(len(neighbours)):
        for column in range(neighbours.shape[1]):
            neighbour, cell = np.uint32(neighbours[rank, column]), np.uint32(first_cell + column)
            for axis in range(moves.shape[2]):
                displacements[neighbour, axis] += moves[rank, column, axis]
                displacements[cell, axis] -= moves[rank, column, axis]
