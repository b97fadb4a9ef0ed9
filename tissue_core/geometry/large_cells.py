"""The hard core of large cells, such as adipocytes and megakaryocytes.

The rule d >= kappa (r_i + r_j) lets a small cell lie wholly inside a large one, and a nearest-neighbour
search does not find all the cells that a large one covers. So pairs with a large cell are found by a
fixed-radius search, and are limited in their *overlap depth*: (r_i + r_j - d) / (2 min(r_i, r_j)). It is 0
if the two discs touch, and 0.5 if the centre of the smaller is on the boundary of the larger.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.random_streams import Stream, make_rng

from .balls import sample_directions
from .grid import Grid
from .neighbours import build_bucket_grid, query_index_ranges

# A cell is large if its radius exceeds both a minimum and a multiple of the radius of the smallest cells.
MIN_LARGE_RADIUS_UM = 12.0  # segmentation fragments must not make ordinary cells large
LARGE_RADIUS_FACTOR, REFERENCE_RADIUS_QUANTILE = 3.5, 0.1

# Quantiles, over large cells, of the deepest overlap. The second is higher, so that packed fat still fits.
SMALL_DEPTH_QUANTILE, LARGE_DEPTH_QUANTILE = 0.5, 0.9
CLEARANCE_UM = 0.004  # added to the hard core, so that rounding the coordinates cannot restore an overlap
MAX_SEPARATION_ROUNDS = 40  # pair searches; bounds the time spent on large cells that cannot fit
SWEEPS_PER_SEARCH = 8  # passes over the overlapping pairs between two pair searches
MAX_PUSH_DISTANCE = 2.0  # radii of the pushed cell; longer pushes would form a dense ring around a large cell
MAX_RELOCATION_ROUNDS = 8  # a further round is needed only if all of a cell's trials were covered
RELOCATION_TRIAL_COUNT = 12  # more would spread the relocated cells more evenly than their type
RELOCATION_DISTANCE = 2.5  # radii of the relocated cell, from a cell of its type: slightly beyond contact


def compute_large_threshold(types: Ints, radius: Floats) -> float:
    """Return the radius in µm above which a cell is large."""
    # In nearly pure fat, the quantile is an adipocyte's radius, and the smallest type is the reference.
    type_medians = [np.median(radius[types == cell_type]) for cell_type in np.unique(types)]
    reference_radius = float(min(np.quantile(radius, REFERENCE_RADIUS_QUANTILE), *type_medians))
    return max(MIN_LARGE_RADIUS_UM, LARGE_RADIUS_FACTOR * reference_radius)


@dataclass(frozen=True, eq=False)
class LargeCellCore:
    """Limits on the overlap depth of pairs that include a large cell. No pair is exempt.

    The methods take `positions`, shape (n_cells, d), in µm in a grid's frame, and `types` and
    `radius` in µm, shape (n_cells,).

    Attributes
    ----------
    threshold : float
        A cell is large if its radius exceeds this, in µm.
    max_small_depths : ndarray, shape (n_types,)
        The limit for a small cell and a large cell of each type.
    max_large_depth : float
        The limit for two large cells.
    """

    threshold: float
    max_small_depths: Floats
    max_large_depth: float

    @classmethod
    def from_cells(cls, positions: Floats, types: Ints, radius: Floats, n_types: int) -> Self:
        """Fit the limits to a region."""
        threshold = compute_large_threshold(types, radius)
        is_large, max_small_depths = radius > threshold, np.zeros(n_types)
        if not is_large.any():
            return cls(threshold, max_small_depths, 0.0)

        large, other, distance = _find_candidate_pairs(positions, radius, is_large)
        depth = (radius[large] + radius[other] - distance) / (2 * np.minimum(radius[large], radius[other]))
        deepest = np.zeros((2, len(positions)))  # each cell's overlap with a small cell, and with a large one
        np.maximum.at(deepest, (is_large[other].astype(int), large), depth)
        for cell_type in np.unique(types[is_large]):
            type_depths = deepest[0, is_large & (types == cell_type)]
            max_small_depths[cell_type] = np.quantile(type_depths, SMALL_DEPTH_QUANTILE)
        max_large_depth = float(np.quantile(deepest[1, is_large], LARGE_DEPTH_QUANTILE))
        return cls(threshold, max_small_depths, max_large_depth)

    def find_covered(self, positions: Floats, types: Ints, radius: Floats) -> Bools:
        """Return whether each cell is a small cell inside the hard core of a large one; shape (n_cells,)."""
        return (self.compute_intrusions(positions, types, radius) > 0) & (radius <= self.threshold)

    def compute_intrusions(self, positions: Floats, types: Ints, radius: Floats) -> Floats:
        """Return how far each cell is inside the hard core of a large cell, in µm, or 0; shape (n_cells,)."""
        _, other, min_distance, distance = self._find_constraints(positions, types, radius)
        intrusions = np.zeros(len(positions))
        np.maximum.at(intrusions, other, min_distance - distance)
        return intrusions

    def separate_large_cells(self, positions: Floats, types: Ints, radius: Floats, grid: Grid) -> None:
        """Push overlapping large cells apart within the window of `grid`. Modifies `positions` in place."""
        cells = np.flatnonzero(radius > self.threshold)
        large_positions = positions[cells]
        for _ in range(MAX_SEPARATION_ROUNDS):
            first, second, min_distance, distance = self._find_constraints(
                large_positions, types[cells], radius[cells]
            )
            if (distance >= min_distance).all():
                break
            _project_pairs(large_positions, first, second, min_distance, 0.5)
            grid.reflect_into_window(large_positions)
        positions[cells] = large_positions

    def expel_small_cells(self, positions: Floats, types: Ints, radius: Floats, grid: Grid) -> None:
        """Move small cells out of large ones, within the window of `grid`. Modifies `positions` in place.

        A cell near the boundary of a large cell is pushed across it. A cell that is deep inside, or is
        trapped between large cells or the window's edge, is relocated to a gap beside a cell of its type.
        """
        is_covered = self.find_covered(positions, types, radius)
        if not is_covered.any():
            return
        is_shallow = is_covered & (
            self.compute_intrusions(positions, types, radius) < MAX_PUSH_DISTANCE * radius
        )
        large, other, min_distance, _ = self._find_constraints(positions, types, radius)
        pushed = is_shallow[other]
        _project_pairs(positions, large[pushed], other[pushed], min_distance[pushed], 0.0)
        grid.reflect_into_window(positions)

        rng = make_rng(0, Stream.WHAT_IF)  # it only spreads the trials, so it need not vary by replicate
        for _ in range(MAX_RELOCATION_ROUNDS):
            is_covered = self.find_covered(positions, types, radius)
            if not is_covered.any():
                break
            positions[is_covered] = self._sample_gaps(positions, types, radius, is_covered, grid, rng)

    def _sample_gaps(
        self,
        positions: Floats,
        types: Ints,
        radius: Floats,
        is_moved: Bools,
        grid: Grid,
        rng: np.random.Generator,
    ) -> Floats:
        """Return a new position for each cell `is_moved`, shape (n_moved, d): the best of random trials."""
        moved, is_large = np.flatnonzero(is_moved), radius > self.threshold
        trial_cells = moved.repeat(RELOCATION_TRIAL_COUNT)  # (n_trials,)
        anchors = np.empty_like(trial_cells)
        for cell_type in np.unique(types[moved]):
            eligible = np.flatnonzero(~is_moved & ~is_large & (types == cell_type))
            is_of_type = types[trial_cells] == cell_type
            anchors[is_of_type] = rng.choice(eligible if len(eligible) else len(positions), is_of_type.sum())
        directions = sample_directions(anchors.shape, positions.shape[1], rng)
        trial_positions = positions[anchors] + RELOCATION_DISTANCE * radius[trial_cells, None] * directions
        grid.reflect_into_window(trial_positions)

        tested = np.r_[trial_cells, np.flatnonzero(is_large)]
        is_covered = self.find_covered(
            np.vstack([trial_positions, positions[is_large]]), types[tested], radius[tested]
        )
        clearance, _ = cKDTree(positions[~is_moved], balanced_tree=False).query(trial_positions)
        scores = np.where(is_covered[: len(trial_positions)], -1, clearance).reshape(len(moved), -1)
        return np.asarray(
            trial_positions.reshape(*scores.shape, -1)[np.arange(len(moved)), scores.argmax(axis=1)]
        )

    def _find_constraints(
        self, positions: Floats, types: Ints, radius: Floats
    ) -> tuple[Ints, Ints, Floats, Floats]:
        """Return nearby pairs: the large cell, the other cell, their minimum distance and their distance."""
        is_large = radius > self.threshold
        large, other, distance = _find_candidate_pairs(positions, radius, is_large)
        max_depth = np.where(is_large[other], self.max_large_depth, self.max_small_depths[types[large]])
        max_overlap = 2 * max_depth * np.minimum(radius[large], radius[other])
        return large, other, radius[large] + radius[other] - max_overlap + CLEARANCE_UM / 2, distance


def _find_candidate_pairs(positions: Floats, radius: Floats, is_large: Bools) -> tuple[Ints, Ints, Floats]:
    """Return the large cell, the other cell and the distance of each ordered pair that nearly touches."""
    if not is_large.any():
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    max_radius = float(radius.max())
    buckets = build_bucket_grid(positions, max_radius / 2)
    slots = np.flatnonzero(is_large[buckets.order])
    starts, stops = query_index_ranges(buckets, slots, 2 * max_radius).astype(int)  # (n_large, n_rows)
    lengths = (stops - starts).ravel()
    other_slots = np.arange(lengths.sum()) + np.repeat(starts.ravel() - np.cumsum(lengths) + lengths, lengths)
    large = np.repeat(buckets.order[slots], (stops - starts).sum(axis=1)).astype(int)
    other = buckets.order[other_slots].astype(int)
    distance = np.sqrt(sum((values[large] - values[other]) ** 2 for values in positions.T))
    # The margin includes the pairs that a push may bring into contact.
    is_near = (large != other) & (distance < radius[large] + 1.5 * radius[other])
    return large[is_near], other[is_near], distance[is_near]


@compile_inline
def _get_offset(positions: Floats, i: int, j: int, axis: int) -> float:
    """Return the offset from cell `i` to cell `j` along `axis`. Coincident cells differ slightly in y."""
    return float(positions[j, axis] - positions[i, axis] + 1e-9 * (axis == 1))


@compile_inline
def compute_distance(positions: Floats, i: int, j: int) -> float:
    """Return the distance between cells `i` and `j`, which is never 0."""
    squared_distance = 0.0
    for axis in range(positions.shape[1]):
        squared_distance += _get_offset(positions, i, j, axis) ** 2
    return float(np.sqrt(squared_distance))


@compile_inline
def move_apart(positions: Floats, i: int, j: int, scale_i: float, scale_j: float) -> None:
    """Move cells `i` and `j` away from each other, by `scale_i` and `scale_j` times their distance."""
    for axis in range(positions.shape[1]):
        offset = _get_offset(positions, i, j, axis)
        positions[i, axis] -= scale_i * offset
        positions[j, axis] += scale_j * offset


@compile_kernel
def _project_pairs(
    positions: Floats, first: Ints, second: Ints, min_distance: Floats, first_fraction: float
) -> None:
    """Separate each pair to `min_distance`. The cell `first` makes `first_fraction` of the move."""
    for _ in range(SWEEPS_PER_SEARCH):
        for pair in range(len(first)):
            i, j = first[pair], second[pair]
            distance = compute_distance(positions, i, j)
            if distance < min_distance[pair]:
                scale = (min_distance[pair] + 2 * CLEARANCE_UM - distance) / distance
                move_apart(positions, i, j, first_fraction * scale, (1 - first_fraction) * scale)
