"""Moves that match the number of close pairs of each two types, such as the gap around a lining.

Label swaps cannot change these numbers where the type of every position is clear. A flat replicate inherits
them from its patches, but a volume has too many seams, or no copied neighbourhoods at all.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.compilation import compile_kernel
from tissue_core.geometry.balls import convert_radius
from tissue_core.geometry.neighbours import Neighbours
from tissue_core.statistics.summary.numerics import shrink_to_zero

from .state import ReconstructionState

BIN_COUNT = 16
MAX_DISTANCE = 2.0  # cell spacings in the plane, about the range of the neighbour lists
MAX_RELATIVE_EXCESS = 1.0  # bounds the effect of a pair of types that the exemplar lacks
STEP_GAIN = 0.15  # the fraction of a bond's error that one step corrects; each cell has dozens of bonds


class PairCounts(NamedTuple):
    """The listed neighbours of some focal cells."""

    cumulative: Floats  # (n_types, n_types, BIN_COUNT): by both types, up to the middle of each distance bin
    focal: Floats  # (n_types, 1, 1): the number of focal cells of each type, at least 1


def _get_bin_width(state: ReconstructionState) -> float:
    """Return the width of a distance bin in µm."""
    return convert_radius(MAX_DISTANCE, state.positions.shape[1]) * state.spacing / BIN_COUNT


def count_type_pairs(state: ReconstructionState, is_focal: Bools) -> PairCounts:
    """Count the neighbours of the cells `is_focal`, shape (n_cells,)."""
    n_types = len(state.is_similar_type)
    histogram = np.zeros((n_types, n_types, BIN_COUNT))
    _bin_pairs(state.types, state.neighbours, is_focal, _get_bin_width(state), histogram)
    focal_counts = np.bincount(state.types[is_focal], minlength=n_types).clip(min=1).astype(float)
    return PairCounts(histogram.cumsum(axis=-1) - histogram / 2, focal_counts[:, None, None])


def compute_pair_displacements(
    state: ReconstructionState, is_interior: Bools, target: PairCounts, tolerance: float
) -> Floats:
    """Lengthen the bonds between types that have too many close pairs, and shorten those with too few.

    Parameters
    ----------
    state : ReconstructionState
        Its neighbour lists must be current.
    is_interior : ndarray of bool, shape (n_cells,)
        The other cells are counted separately. They lack some neighbours, so only an excess of pairs of
        dissimilar types is corrected.
    target : PairCounts
        Of the exemplar's interior. Differences within their sampling error are left.
    tolerance : float
        Relative differences below about this are left too.

    Returns
    -------
    ndarray, shape (n_cells, d)
        In µm.
    """
    edge_excess = _compute_relative_excess(count_type_pairs(state, ~is_interior), target, tolerance).clip(
        min=0
    )
    edge_excess[state.is_similar_type] = 0  # separating these would break up the linings that the edge cuts
    interior_excess = _compute_relative_excess(count_type_pairs(state, is_interior), target, tolerance)
    # A count grows with the distance to the power d. The taper keeps pairs from collecting at the last bin.
    taper = np.linspace(2, 0, BIN_COUNT).clip(max=1)
    stretches = STEP_GAIN * taper * np.array([edge_excess, interior_excess]) / state.positions.shape[1]
    displacements = np.zeros_like(state.positions)
    _stretch_pairs(
        state.positions,
        state.types,
        is_interior,
        state.neighbours,
        _get_bin_width(state),
        stretches,
        displacements,
    )
    return displacements


def _compute_relative_excess(current: PairCounts, target: PairCounts, tolerance: float) -> Floats:
    """Return the significant part of the relative difference of `current` from `target`, for each count."""
    expected = current.cumulative / current.focal * target.focal  # in a sample of the exemplar's size
    mean_counts = (expected + target.cumulative) / 2 + 1
    excess = shrink_to_zero(expected - target.cumulative, mean_counts + (tolerance * mean_counts) ** 2)
    return np.asarray((excess / mean_counts).clip(-MAX_RELATIVE_EXCESS, MAX_RELATIVE_EXCESS))


@compile_kernel
def _bin_pairs(
    types: Ints, neighbours: Neighbours, is_focal: Bools, bin_width: float, histogram: Floats
) -> None:
    """Add the listed neighbours of the cells `is_focal` to `histogram`, by both types and by distance."""
    for cell in range(len(types)):
        for rank in range(neighbours.indices.shape[1] * is_focal[cell]):
            distance_bin = int(neighbours.distance[cell, rank] / bin_width)
            if distance_bin < BIN_COUNT:
                histogram[types[cell], types[neighbours.indices[cell, rank]], distance_bin] += 1


@compile_kernel
def _stretch_pairs(
    positions: Floats,
    types: Ints,
    is_interior: Bools,
    neighbours: Neighbours,
    bin_width: float,
    stretches: Floats,
    displacements: Floats,
) -> None:
    """Lengthen each bond by the fraction that `stretches` has for its zone, its types and its distance."""
    for cell in range(len(types)):
        for rank in range(neighbours.indices.shape[1]):
            other = np.uint32(neighbours.indices[cell, rank])
            distance_bin = int(neighbours.distance[cell, rank] / bin_width)
            if distance_bin < BIN_COUNT:
                stretch = stretches[int(is_interior[cell]), types[cell], types[other], distance_bin]
                for axis in range(positions.shape[1]):
                    move = stretch * (positions[other, axis] - positions[cell, axis])
                    displacements[other, axis] += move
                    displacements[cell, axis] -= move
