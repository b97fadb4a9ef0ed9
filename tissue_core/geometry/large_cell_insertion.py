"""Insertion of a replicate's large cells, which precedes that of its small cells."""

import heapq
from collections.abc import Callable

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints

from .exemplar import Exemplar
from .grid import Grid
from .quantile_matching import match_ranks


class LargeCellInserter:
    """Gives the large cells of replicates positions that do not overlap. Thread-safe.

    Parameters
    ----------
    exemplar : Exemplar
    target_counts : ndarray of int, shape (n_types,)
        The type counts of a replicate.

    Attributes
    ----------
    origins : ndarray of int, shape (n_large,)
        The exemplar cell that each large cell copies, largest first. These are the large cells that quantile
        matching of radii within each type yields, so that matching leaves their radii unchanged.
    types, radius : ndarray, shape (n_large,)
        Of `origins`.
    small_counts : ndarray of int, shape (n_types,)
        `target_counts` without the large cells.
    """

    def __init__(self, exemplar: Exemplar, target_counts: Ints) -> None:
        self._core = exemplar.hard_core.large_cell_core
        types = np.repeat(np.arange(len(target_counts)), target_counts)
        donors = match_ranks(types, np.arange(len(types), dtype=float), exemplar.cells.types, exemplar.radius)
        donors = donors[exemplar.is_large[donors]]
        self.origins = donors[np.argsort(-exemplar.radius[donors], kind="stable")]
        self.types, self.radius = exemplar.cells.types[self.origins], exemplar.radius[self.origins]
        self.small_counts = target_counts - np.bincount(self.types, minlength=len(target_counts))

    def insert(self, get_trials: Callable[[int, int], tuple[Floats, Floats]], grid: Grid) -> Floats:
        """Put each large cell, largest first, at the trial position of its type with the most clearance.

        Parameters
        ----------
        get_trials : callable
            Takes a type and its number of large cells. Returns positions, shape (n_trials, d), and the
            radius that is free around each before any insertion, shape (n_trials,), both in µm.
        grid : Grid
            The window that the cells must stay in.

        Returns
        -------
        ndarray, shape (n_large, d)
            Positions in µm in the grid's frame. Cells overlap only if they cannot fit.
        """
        large_types, large_counts = (values.tolist() for values in np.unique_counts(self.types))
        type_positions, type_clearances = zip(
            *map(get_trials, large_types, large_counts, strict=True), strict=True
        )
        trial_positions, clearance = np.vstack(type_positions), np.concatenate(type_clearances)
        trial_types = np.repeat(large_types, [len(positions) for positions in type_positions])
        tree, max_clearance = cKDTree(trial_positions), clearance.max()

        # Clearances only decrease, so an outdated heap entry is updated when it reaches the top.
        heaps = {
            cell_type: sorted(
                (-clearance[trial], trial) for trial in np.flatnonzero(trial_types == cell_type)
            )
            for cell_type in large_types
        }
        positions = np.empty((len(self.origins), grid.dimensions))
        for cell, (cell_type, radius) in enumerate(zip(self.types, self.radius, strict=True)):
            heap = heaps[cell_type]
            while -heap[0][0] > clearance[trial := heap[0][1]]:
                heapq.heapreplace(heap, (-clearance[trial], trial))
            positions[cell] = trial_positions[trial]
            nearby = tree.query_ball_point(positions[cell], radius + max_clearance)
            boundary_distance = np.linalg.norm(trial_positions[nearby] - positions[cell], axis=1) - radius
            clearance[nearby] = np.minimum(clearance[nearby], boundary_distance)
        self._core.separate_large_cells(positions, self.types, self.radius, grid)
        return positions
