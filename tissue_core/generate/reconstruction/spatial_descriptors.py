"""Geometric descriptors of each cell's neighbourhood in a volume, and the displacements that change them.

A descriptor is a vector of features between 0 and 1. Its rows are:

- the distances to the neighbours of `DISTANCE_RANKS`;
- the separation ratios d / (r_i + r_j) of the nearest neighbours;
- the distances to the cells of a similar type of `SIMILAR_TYPE_RANKS`, which closes holes in a lining;
- the `DIRECTION_MOMENTS` of the directions to the neighbours.
"""

from enum import IntEnum

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.geometry.vectors import (
    ZERO_MATRIX,
    ZERO_VECTOR,
    Vector,
    add_outer_product,
    add_scaled,
    dot,
    find_eigenvector,
    get_vector,
    normalise,
    scale,
    set_vector,
)

from .state import NEIGHBOUR_COUNTS, ReconstructionState


class MomentKind(IntEnum):
    """The axis along which a moment is taken. All but the first are root mean squares of cosines."""

    MEAN = 0  # the mean direction, whose length is high at a surface and at the rim of a hole
    THINNEST = 1  # low in a single layer of cells
    X = 2  # this and the next two preserve the direction of fibres and layers
    Y = 3
    Z = 4


NEIGHBOUR_COUNT = NEIGHBOUR_COUNTS[3]
DISTANCE_RANKS = np.array([0, 1, 2, 3, 4, 6, 8, 11, 14, 18, 23])  # 0 is the nearest neighbour
SEPARATION_COUNT = 6
SIMILAR_TYPE_RANKS = np.array([0, 2, 5])
# The kind, the number of neighbours, and whether only those of a similar type count. The mean direction of
# many neighbours of any type is unsuitable: following its gradient replaces neighbours, and so never ends.
DIRECTION_MOMENTS = np.array(
    [
        (MomentKind.MEAN, 2, False),
        (MomentKind.MEAN, 8, True),
        (MomentKind.THINNEST, 7, True),
        (MomentKind.THINNEST, 12, False),
        (MomentKind.X, 4, False),
        (MomentKind.Y, 4, False),
        (MomentKind.Z, 4, False),
    ]
)
FIRST_SEPARATION_ROW = len(DISTANCE_RANKS)
FIRST_SIMILAR_TYPE_ROW = FIRST_SEPARATION_ROW + SEPARATION_COUNT
FIRST_MOMENT_ROW = FIRST_SIMILAR_TYPE_ROW + len(SIMILAR_TYPE_RANKS)
FEATURE_COUNT = FIRST_MOMENT_ROW + len(DIRECTION_MOMENTS)

# The fraction of a feature's shift that one step applies to a bond. A moment shares it among its bonds.
LENGTH_GAIN, MOMENT_GAIN, LINING_GAIN = 0.11, 0.5, 1.0
PRIORITY_ROWS = [0, 1, FIRST_SEPARATION_ROW - 1, FIRST_SEPARATION_ROW, FIRST_SEPARATION_ROW + 1]
PRIORITY_GAIN_FACTOR = 3  # for contacts and the farthest neighbour, which the other features would blur


class SpatialDescriptors:
    """The descriptors of a contiguous range of cells. A bond is the vector from a cell to a neighbour.

    Parameters
    ----------
    state : ReconstructionState
        Its neighbour lists may predate small moves; they are sorted again here.
    chunk : slice
        The range of n cells.

    Attributes
    ----------
    chunk : slice
    neighbours : ndarray of int, shape (NEIGHBOUR_COUNT, n)
        Cell indices, nearest first.
    features : ndarray of float32, shape (FEATURE_COUNT, n)
    """

    def __init__(self, state: ReconstructionState, chunk: slice) -> None:
        sorted_neighbours = state.neighbours.indices[chunk].copy()
        self.chunk, self.neighbours = chunk, sorted_neighbours.T
        self.features = np.empty((FEATURE_COUNT, len(sorted_neighbours)), np.float32)
        self._moment_axes = np.empty((len(sorted_neighbours), len(DIRECTION_MOMENTS), 3), np.float32)
        self._pattern = (state.positions, state.types, state.is_similar_type, state.spacing)
        _measure_cells(
            self._pattern, state.radius, chunk.start, sorted_neighbours, self.features, self._moment_axes
        )

    @staticmethod
    def compute_gains(exemplar_features: Floats) -> tuple[Floats, float]:
        """Return each feature's gain, shape (FEATURE_COUNT, 1), and a hexatic weight of 0."""
        gains = np.full(len(exemplar_features), LENGTH_GAIN, np.float32)
        gains[PRIORITY_ROWS] *= PRIORITY_GAIN_FACTOR
        gains[FIRST_MOMENT_ROW:] = np.where(DIRECTION_MOMENTS[:, 2], LINING_GAIN, MOMENT_GAIN) / np.maximum(
            DIRECTION_MOMENTS[:, 1], 4
        )
        return gains[:, None], 0.0

    def compute_displacements(self, feature_changes: Floats) -> Floats:
        """Compute moves of the neighbours that would change the features by about `feature_changes`.

        Parameters
        ----------
        feature_changes : ndarray of float32, shape (FEATURE_COUNT, n)

        Returns
        -------
        ndarray of float32, shape (NEIGHBOUR_COUNT, n, 3)
            The displacement of each of `neighbours`, in cell spacings.
        """
        moves = np.zeros((*self.neighbours.T.shape, 3), np.float32)
        _move_neighbours(
            self._pattern,
            self.chunk.start,
            self.neighbours.T,
            self.features,
            self._moment_axes,
            feature_changes,
            moves,
        )
        return moves.transpose(1, 0, 2)


# Positions in µm, types, the table of similar types, and the cell spacing in µm.
type _Pattern = tuple[Floats, Ints, Bools, float]


@compile_inline
def _load_bonds(
    pattern: _Pattern, cell: int, neighbours: Ints, lengths: Floats, directions: Floats, ranks: Ints
) -> int:
    """Write the length in cell spacings and the direction of each bond of `cell`.

    Row 1 of `ranks` receives the ranks of the neighbours of a similar type, whose number is returned.
    """
    positions, types, is_similar_type, spacing = pattern
    origin, similar_count = get_vector(positions, cell), 0
    for rank in range(NEIGHBOUR_COUNT):
        bond = add_scaled(get_vector(positions, neighbours[rank]), -1.0, origin)
        length = np.sqrt(dot(bond, bond)) + 1e-6
        lengths[rank] = length / spacing
        set_vector(directions, rank, scale(1 / length, bond))
        ranks[1, similar_count] = rank
        similar_count += is_similar_type[types[cell], types[neighbours[rank]]]
    for index in range(similar_count, NEIGHBOUR_COUNT):
        ranks[1, index] = NEIGHBOUR_COUNT - 1
    return similar_count


@compile_inline
def _allocate_bond_buffers() -> tuple[Floats, Floats, Ints]:
    """Return the arrays that `_load_bonds` fills. Row 0 of the last lists every rank."""
    ranks = np.empty((2, NEIGHBOUR_COUNT), np.uint8)
    for rank in range(NEIGHBOUR_COUNT):
        ranks[0, rank] = rank
    return np.empty(NEIGHBOUR_COUNT), np.empty((NEIGHBOUR_COUNT, 3)), ranks


@compile_inline
def _sort_neighbours(positions: Floats, cell: int, neighbours: Ints, squares: Floats) -> None:
    """Sort the nearly sorted `neighbours` of `cell` by their current distance, by insertion."""
    origin = get_vector(positions, cell)
    for rank in range(NEIGHBOUR_COUNT):
        neighbour, slot = neighbours[rank], rank
        bond = add_scaled(get_vector(positions, neighbour), -1.0, origin)
        while slot > 0 and squares[slot - 1] > dot(bond, bond):
            squares[slot], neighbours[slot] = squares[slot - 1], neighbours[slot - 1]
            slot -= 1
        squares[slot], neighbours[slot] = dot(bond, bond), neighbour


@compile_inline
def _compute_moment(kind: int, directions: Floats, ranks: Ints, count: int) -> tuple[float, Vector]:
    """Return the moment of `kind` of the `directions` of the first `count` of `ranks`, and its axis."""
    axis: Vector = (
        np.float64(kind == MomentKind.X),
        np.float64(kind == MomentKind.Y),
        np.float64(kind == MomentKind.Z),
    )
    if kind == MomentKind.MEAN:
        total = ZERO_VECTOR
        for index in range(count):
            total = add_scaled(total, 1 / count, get_vector(directions, ranks[index]))
        return np.sqrt(dot(total, total)), normalise(total)
    if kind == MomentKind.THINNEST:
        scatter = ZERO_MATRIX
        for index in range(count):
            scatter = add_outer_product(scatter, 1.0, get_vector(directions, ranks[index]))
        axis = find_eigenvector(scatter, False)
    sum_of_squares = 0.0
    for index in range(count):
        sum_of_squares += dot(get_vector(directions, ranks[index]), axis) ** 2
    return np.sqrt(sum_of_squares / max(count, 1)), axis


@compile_kernel
def _measure_cells(
    pattern: _Pattern,
    radius: Floats,
    first_cell: int,
    neighbours: Ints,
    features: Floats,
    moment_axes: Floats,
) -> None:
    """Sort `neighbours`, shape (n, NEIGHBOUR_COUNT), and fill `features` and `moment_axes`."""
    pattern, neighbours, moment_axes = borrow_arrays((pattern, neighbours, moment_axes))
    lengths, directions, ranks = _allocate_bond_buffers()
    for column in range(len(neighbours)):
        cell, cell_neighbours = first_cell + column, neighbours[column]
        _sort_neighbours(pattern[0], cell, cell_neighbours, lengths)
        similar_count = _load_bonds(pattern, cell, cell_neighbours, lengths, directions, ranks)

        for row in range(FIRST_MOMENT_ROW):
            if row < FIRST_SEPARATION_ROW:
                value = lengths[DISTANCE_RANKS[row]]
            elif row < FIRST_SIMILAR_TYPE_ROW:
                rank = row - FIRST_SEPARATION_ROW
                value = lengths[rank] * pattern[3] / (radius[cell] + radius[cell_neighbours[rank]])
            else:
                value = lengths[ranks[1, SIMILAR_TYPE_RANKS[row - FIRST_SIMILAR_TYPE_ROW]]]
            features[row, column] = value / (value + 1)  # spreads lengths much as a logarithm would
        for moment in range(len(DIRECTION_MOMENTS)):
            kind, count, is_similar_only = (
                DIRECTION_MOMENTS[moment, 0],
                DIRECTION_MOMENTS[moment, 1],
                DIRECTION_MOMENTS[moment, 2],
            )
            count = min(count, similar_count) if is_similar_only else count
            value, axis = _compute_moment(kind, directions, ranks[is_similar_only], count)
            features[FIRST_MOMENT_ROW + moment, column] = value
            set_vector(moment_axes[column], moment, axis)


@compile_kernel
def _move_neighbours(
    pattern: _Pattern,
    first_cell: int,
    neighbours: Ints,
    features: Floats,
    moment_axes: Floats,
    changes: Floats,
    moves: Floats,
) -> None:
    """Add each feature's gradient times its entry of `changes` to `moves`, shape (n, NEIGHBOUR_COUNT, 3)."""
    pattern, neighbours, moment_axes, moves = borrow_arrays((pattern, neighbours, moment_axes, moves))
    lengths, directions, ranks = _allocate_bond_buffers()
    for column in range(len(neighbours)):
        similar_count = _load_bonds(
            pattern, first_cell + column, neighbours[column], lengths, directions, ranks
        )
        cell_moves = moves[column]
        for row in range(FIRST_MOMENT_ROW):
            if row < FIRST_SEPARATION_ROW:
                rank = int(DISTANCE_RANKS[row])
            elif row < FIRST_SIMILAR_TYPE_ROW:
                rank = row - FIRST_SEPARATION_ROW
            else:
                rank = int(ranks[1, SIMILAR_TYPE_RANKS[row - FIRST_SIMILAR_TYPE_ROW]])
            radial_step = changes[row, column] * (lengths[rank] + 1) ** 2  # the inverse slope of x / (x + 1)
            set_vector(
                cell_moves,
                rank,
                add_scaled(get_vector(cell_moves, rank), radial_step, get_vector(directions, rank)),
            )

        # A moment turns each bond towards its axis. The axis is stationary, so its own change has no effect.
        for moment in range(len(DIRECTION_MOMENTS)):
            kind, count, is_similar_only = (
                DIRECTION_MOMENTS[moment, 0],
                DIRECTION_MOMENTS[moment, 1],
                DIRECTION_MOMENTS[moment, 2],
            )
            row, axis = FIRST_MOMENT_ROW + moment, get_vector(moment_axes[column], moment)
            for index in range(min(count, similar_count) if is_similar_only else count):
                rank = int(ranks[is_similar_only, index])
                direction = get_vector(directions, rank)
                cosine = dot(direction, axis)
                slope = 1.0 if kind == MomentKind.MEAN else cosine / (features[row, column] + 0.01)
                tangent = add_scaled(axis, -cosine, direction)
                step = changes[row, column] * slope * lengths[rank]
                set_vector(cell_moves, rank, add_scaled(get_vector(cell_moves, rank), step, tangent))
