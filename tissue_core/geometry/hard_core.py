"""The hard core, a minimum distance of kappa (r_i + r_j) between cells, and the removal of overlaps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.compilation import compile_kernel
from tissue_core.work import Work

from .grid import COORDINATE_DECIMALS, Grid
from .large_cells import CLEARANCE_UM, LargeCellCore, compute_distance, move_apart
from .neighbours import Neighbours, query_knn
from .quantile_matching import compute_group_quantiles

KAPPA_QUANTILE = 0.02  # kappa is this quantile, not the minimum, so that segmentation errors do not set it
MAX_RELAXATION_ROUNDS = 12  # neighbour searches; bounds the time spent on cells that cannot fit
SWEEPS_PER_ROUND = 8  # passes over the overlapping cells between two neighbour searches
TYPE_EXCESS_SD = 2  # Poisson standard deviations by which a type's overlap count may exceed its expectation
OVERLAP_NEIGHBOUR_COUNT = 6  # at most six similar discs can touch one disc, and few balls overlap more


def fill_missing_radii(cells: Cells, nearest_distance: Floats) -> Cells:
    """Give cells without sizes the radius at which the median cell touches its nearest neighbour.

    Parameters
    ----------
    cells : Cells
        Returned unchanged if they have radii.
    nearest_distance : ndarray, shape (n_cells,)
        Each cell's nearest-neighbour distance in µm.

    Returns
    -------
    Cells
        With radii.
    """
    if cells.radius is not None:
        return cells
    radius = np.median(nearest_distance[nearest_distance > 0]) / 2 if nearest_distance.any() else 0
    rounded_radius = max(round(float(radius), COORDINATE_DECIMALS), 10.0**-COORDINATE_DECIMALS)
    return replace(cells, radius=np.full(len(cells), rounded_radius))


def compute_separation_ratios(radius: Floats, neighbours: Neighbours) -> Floats:
    """Return d / (r_i + r_j) for each cell i and its nearest neighbour j, shape (n_cells,)."""
    return neighbours.distance[:, 0] / (radius + radius[neighbours.indices[:, 0]])


def fit_kappa(radius: Floats, neighbours: Neighbours) -> float:
    """Estimate the hard-core factor.

    Parameters
    ----------
    radius : ndarray, shape (n_cells,)
        Cell radii in µm.
    neighbours : Neighbours
        The cells' nearest neighbours.

    Returns
    -------
    float
        The `KAPPA_QUANTILE` quantile of d / (r_i + r_j) between nearest neighbours.
    """
    return float(np.quantile(compute_separation_ratios(radius, neighbours), KAPPA_QUANTILE))


@dataclass(frozen=True, eq=False)
class HardCore:
    """A minimum distance between cells, which a small fraction of each type may violate.

    Attributes
    ----------
    kappa : float
        Cells i and j overlap if they are less than ``kappa * (r_i + r_j)`` apart.
    min_kappa : float
        The same factor for the closest pair of the source. No overlap may be deeper.
    allowed_overlap_fraction : float
        The fraction of the source's cells that overlap their nearest neighbour.
    type_overlap_fractions : ndarray, shape (n_types,)
        The same fraction within each type.
    large_cell_core : LargeCellCore
        The stricter limits for pairs that include a large cell.
    """

    kappa: float
    min_kappa: float
    allowed_overlap_fraction: float
    type_overlap_fractions: Floats
    large_cell_core: LargeCellCore

    @classmethod
    def from_cells(cls, cells: Cells, neighbours: Neighbours) -> Self:
        """Fit the hard core of a region.

        Parameters
        ----------
        cells : Cells
            With radii, in a grid's frame.
        neighbours : Neighbours
            The cells' nearest neighbours.

        Returns
        -------
        HardCore
        """
        assert cells.radius is not None
        n_types, kappa = len(cells.names), fit_kappa(cells.radius, neighbours)
        ratios = compute_separation_ratios(cells.radius, neighbours)
        is_overlapping = ratios < kappa
        type_fractions = np.bincount(cells.types, is_overlapping, n_types) / np.maximum(cells.counts, 1)
        large_cell_core = LargeCellCore.from_cells(cells.positions, cells.types, cells.radius, n_types)
        return cls(kappa, float(ratios.min()), float(is_overlapping.mean()), type_fractions, large_cell_core)

    def push_apart(
        self,
        positions: Floats,
        types: Ints,
        radius: Floats,
        grid: Grid,
        spacing: float,
        sweep_count: int,
        work: Work,
    ) -> None:
        """Make `sweep_count` passes against all overlaps, which need not remove them. See `relax`."""
        large_core = self.large_cell_core
        large_core.separate_large_cells(positions, types, radius, grid)
        large_core.expel_small_cells(positions, types, radius, grid)
        core_radii = np.where(radius > large_core.threshold, 0, self.kappa * radius)
        neighbours = query_knn(positions, OVERLAP_NEIGHBOUR_COUNT, spacing, work).indices
        for _ in range(sweep_count):
            _push_apart(
                positions, core_radii, np.arange(len(positions)), neighbours, np.zeros(len(positions), bool)
            )

    def relax(
        self,
        positions: Floats,
        types: Ints,
        radius: Floats,
        grid: Grid,
        spacing: float,
        work: Work,
        constrain: Callable[[Floats], None] | None = None,
    ) -> float:
        """Push cells apart until no more of them overlap than in the source, in all and in each type.

        Parameters
        ----------
        positions : ndarray, shape (n_cells, d)
            Positions in µm in the grid's frame. Modified in place.
        types : ndarray of int, shape (n_cells,)
            Indices of the source's types.
        radius : ndarray, shape (n_cells,)
            Cell radii in µm.
        grid : Grid
            The window that the cells must stay in.
        spacing : float
            Typical distance between cells in µm.
        work : Work
            Threads and cancellation.
        constrain : callable, optional
            Moves positions to valid ones in place; by default, into the window.

        Returns
        -------
        float
            The fraction of cells that still overlap. It exceeds the allowed one only if they cannot fit.
        """
        large_core, core_radii = self.large_cell_core, self.kappa * radius
        is_large = radius > large_core.threshold
        large_core.separate_large_cells(positions, types, radius, grid)
        large_positions = positions[is_large]

        allowed_count = int(self.allowed_overlap_fraction * len(positions))
        n_types = len(self.type_overlap_fractions)
        expected_counts = self.type_overlap_fractions * np.bincount(types, minlength=n_types)
        max_type_counts = expected_counts + TYPE_EXCESS_SD * np.sqrt(expected_counts + 1)
        is_exempt = np.zeros(len(positions), bool)
        for round_index in range(MAX_RELAXATION_ROUNDS + 1):
            positions[is_large] = large_positions  # small cells do not displace large ones
            large_core.expel_small_cells(positions, types, radius, grid)
            neighbours = query_knn(positions, OVERLAP_NEIGHBOUR_COUNT, spacing, work)
            nearest = neighbours.indices[:, 0]
            gaps = neighbours.distance[:, 0] - core_radii - core_radii[nearest]
            is_small_pair = ~is_large & ~is_large[nearest]
            overlapping = np.flatnonzero((gaps < CLEARANCE_UM / 2 * (core_radii > 0)) & is_small_pair)
            is_too_deep = compute_separation_ratios(radius, neighbours)[overlapping] < self.min_kappa - 1e-3
            overlapping_types = types[overlapping]
            type_counts = np.bincount(overlapping_types, minlength=n_types)
            is_within_limits = len(overlapping) <= allowed_count and (type_counts <= max_type_counts).all()
            if (is_within_limits and not is_too_deep.any()) or round_index == MAX_RELAXATION_ROUNDS:
                break
            # The largest overlaps are kept, so that the closest contacts resemble the source's, but no more
            # of a type than its limit. The number kept decays with each round, so that the loop converges.
            quantiles = compute_group_quantiles(overlapping_types, gaps[overlapping])
            ranks = quantiles * type_counts[overlapping_types]
            eligible = overlapping[
                (ranks < (max_type_counts[overlapping_types] - 1) * 0.8**round_index) & ~is_too_deep
            ]
            eligible = eligible[np.argsort(gaps[eligible], kind="stable")]
            is_exempt[:] = False
            is_exempt[eligible[: int(allowed_count * 0.8**round_index)]] = True
            violating = overlapping[~is_exempt[overlapping]]
            active = np.union1d(violating, neighbours.indices[violating])
            for _ in range(SWEEPS_PER_ROUND):
                _push_apart(positions, core_radii, active, neighbours.indices, is_exempt)
            (constrain or grid.reflect_into_window)(positions)
        intruding = np.flatnonzero(large_core.compute_intrusions(positions, types, radius))
        return len(np.union1d(overlapping, intruding)) / len(positions)


@compile_kernel
def _push_apart(
    positions: Floats, core_radii: Floats, active: Ints, neighbours: Ints, is_exempt: Bools
) -> None:
    """Separate each `active` cell from the neighbours that it overlaps, unless both cells are exempt."""
    for i in active:
        for j in neighbours[i]:
            distance, core_distance = compute_distance(positions, i, j), core_radii[i] + core_radii[j]
            if distance < core_distance + CLEARANCE_UM and not (is_exempt[i] and is_exempt[j]):
                # Each cell moves by 0.6 of the overlap, which is a slight over-relaxation.
                scale = 0.6 * (core_distance + 2 * CLEARANCE_UM - distance) / distance
                move_apart(positions, i, j, scale, scale)
