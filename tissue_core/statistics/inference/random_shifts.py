"""Contact counts under random shifts, which preserve the spatial autocorrelation of both cell types.

The field of cell types is translated on the torus of the bounding box, and each cell reads the contact of
the cell nearest to its new position. Cells that are shifted out of the tissue are dropped, and the sum is
rescaled to the variance of the full sum (Mrkvička, Dvořák, González and Mateu 2021, Spatial Statistics 42).
Contact is a residual given the neighbour count, so that cell density is not a confounder.

A cell has one type, so two types compete for cells, and independence has two forms. Either the source type
is distributed over the cells that the target type leaves (target first), or the reverse (source first).
Both null distributions are returned. The code holds for any number of spatial dimensions.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.compilation import compile_kernel
from tissue_core.geometry.spacing import estimate_spacing
from tissue_core.statistics.summary.numerics import divide_or_fill
from tissue_core.work import Work

BATCH_SIZE = 8  # outcomes in one pass over the shifts; bounds the memory per cell
STRATA_PER_LOG_DEGREE = 6  # a stratum for each neighbour count up to 7, then steps of 18%
VOXELS_PER_SPACING = 2  # finer voxels do not change the nearest cell often enough to matter
MAX_VOXELS_PER_CELL, MIN_VOXEL_LIMIT = 16, 1_000_000  # coarsen the raster of a mostly empty bounding box
_VOXELS_PER_TASK = 200_000  # bounds the memory of one nearest-cell query
_LOOKUPS_PER_TASK = 2_000_000  # the work between two cancellation checks


class RandomShifts:
    """A fixed sample of shifts of one region.

    Parameters
    ----------
    positions : ndarray, shape (n_cells, n_dimensions)
        In µm.
    types : ndarray, shape (n_cells,)
        Type codes.
    shift_count : int
    rng : numpy.random.Generator
    work : Work
    """

    def __init__(
        self, positions: Floats, types: Ints, shift_count: int, rng: np.random.Generator, work: Work
    ) -> None:
        self._types, self._type_count, self._work = types, int(types.max()) + 1, work
        self._voxels, self._shape, self._nearest_cell = _rasterise_cells(positions, work)
        # The offset between two random cells favours shifts with a large overlap, whatever the window.
        start, end = self._voxels[rng.integers(len(positions), size=(2, shift_count))]
        self._shifts = (end - start) % self._shape

    def simulate_deviations(
        self, outcomes: Bools, degrees: Ints, targets: Ints, report: Callable[[float], None]
    ) -> Floats:
        """Simulate the deviation of each type's count of cells with an outcome from its expected value.

        Parameters
        ----------
        outcomes : ndarray, shape (n_outcomes, n_cells)
            Whether the cell has a neighbour of the outcome's target type.
        degrees : ndarray, shape (n_outcomes, n_cells)
            The cell's number of neighbours of any type.
        targets : ndarray, shape (n_outcomes,)
            The target type of each outcome.
        report : callable
            Receives the fraction of outcomes done.

        Returns
        -------
        ndarray, shape (2, n_shifts, n_types, n_outcomes)
            For target first, then for source first.
        """
        batches = []
        for start in range(0, len(outcomes), BATCH_SIZE):
            report(start / len(outcomes))
            batch = slice(start, start + BATCH_SIZE)
            batches.append(self._simulate_batch(outcomes[batch], degrees[batch], targets[batch]))
        return np.concatenate(batches, axis=-1)

    def _simulate_batch(self, outcomes: Bools, degrees: Ints, targets: Ints) -> Floats:
        """Run `simulate_deviations` for at most BATCH_SIZE outcomes."""
        cell_count = len(self._types)
        # Axes: cell, (residual, variance), (target first, source first), outcome.
        values = np.zeros((cell_count, 2, 2, len(targets)), np.float32)
        for column, (outcome, degree, target) in enumerate(zip(outcomes, degrees, targets, strict=True)):
            self._work.check()
            for order, eligible in enumerate((self._types != target, np.ones(cell_count, bool))):
                probability = estimate_contact_probability(outcome, bin_degrees(degree), eligible)
                values[:, 0, order, column] = eligible * (outcome - probability)
                values[:, 1, order, column] = eligible * probability * (1 - probability)

        task_count = min(len(self._shifts), 1 + len(self._shifts) * cell_count // _LOOKUPS_PER_TASK)
        sum_values = partial(self._sum_values, values)
        sums = np.concatenate(self._work.map(sum_values, np.array_split(self._shifts, task_count)))
        residual, variance = sums.transpose(2, 3, 0, 1, 4)  # each (order, shift, type, outcome)
        full_variance = sum_values(None)[0, :, 1].transpose(1, 0, 2)[:, None]

        # Centre within the overlap of each shift, as the observed residuals are centred within the region.
        eligible_types = np.ones((2, 1, self._type_count, len(targets)))
        eligible_types[0, 0, targets, np.arange(len(targets))] = 0
        sum_types = partial(np.sum, axis=2, keepdims=True)
        mean_residual = divide_or_fill(
            sum_types(residual * eligible_types), sum_types(variance * eligible_types)
        )
        centred_residual = residual - variance * mean_residual
        return np.asarray(centred_residual * np.sqrt(divide_or_fill(full_variance, variance)))

    def _sum_values(self, values: Floats, shifts: Ints | None) -> Floats:
        """Sum `values` (n_cells, ...) by shift and type. With `shifts=None`, the cells are not shifted."""
        rows = values.reshape(len(values), -1)
        sums = np.zeros((1 if shifts is None else len(shifts), self._type_count, rows.shape[1]))
        if shifts is None:
            sums[0] = np.column_stack([np.bincount(self._types, column) for column in rows.T])
        else:
            _add_shifted_rows(self._voxels, self._shape, self._nearest_cell, self._types, shifts, rows, sums)
        return sums.reshape(*sums.shape[:2], *values.shape[1:])


def bin_degrees(degrees: Ints) -> Ints:
    """Map neighbour counts to strata on a logarithmic scale.

    Parameters
    ----------
    degrees : ndarray, shape (n_cells,)

    Returns
    -------
    ndarray, shape (n_cells,)
        Stratum indices. Stratum 0 holds the cells without neighbours.
    """
    strata = (STRATA_PER_LOG_DEGREE * np.log1p(np.arange(degrees.max() + 1))).astype(np.intp)
    return np.asarray(strata[degrees])


def estimate_contact_probability(outcome: Bools, strata: Ints, reference: Bools) -> Floats:
    """Estimate each cell's probability of contact, as the mean outcome of its stratum's reference cells.

    A stratum without reference cells is interpolated. In stratum 0 the probability is 0.

    Parameters
    ----------
    outcome : ndarray of bool, shape (n_cells,)
        Whether the cell is in contact with the target type.
    strata : ndarray, shape (n_cells,)
        From `bin_degrees`.
    reference : ndarray of bool, shape (n_cells,)
        The cells from which the probabilities are estimated.

    Returns
    -------
    ndarray, shape (n_cells,)
    """
    sizes = np.bincount(strata, reference)
    means = divide_or_fill(np.bincount(strata, outcome & reference), sizes)
    estimated_strata = np.union1d(0, np.flatnonzero(sizes))
    return np.asarray(np.interp(np.arange(len(sizes)), estimated_strata, means[estimated_strata])[strata])


def _rasterise_cells(positions: Floats, work: Work) -> tuple[Ints, Ints, Ints]:
    """Return each cell's voxel, the raster's shape, and each voxel's nearest cell (-1 outside the tissue)."""
    positions = positions - positions.min(axis=0)
    extent = positions.max(axis=0)
    voxel_size = max(estimate_spacing(positions), 1.0) / VOXELS_PER_SPACING
    while np.prod(extent // voxel_size + 1) > max(MAX_VOXELS_PER_CELL * len(positions), MIN_VOXEL_LIMIT):
        voxel_size *= 1.25
    voxels = (positions / voxel_size).astype(np.int64)
    shape = voxels.max(axis=0) + 1
    tree, voxel_count = cKDTree(positions / voxel_size, balanced_tree=False), int(shape.prod())

    def query_nearest(start: int) -> Ints:
        indices = np.arange(start, min(start + _VOXELS_PER_TASK, voxel_count))
        centres = np.column_stack(np.unravel_index(indices, tuple(shape))) + 0.5
        distance, nearest = tree.query(centres, distance_upper_bound=VOXELS_PER_SPACING)
        return np.where(np.isfinite(distance), nearest, -1).astype(np.int32)

    return voxels, shape, np.concatenate(work.map(query_nearest, range(0, voxel_count, _VOXELS_PER_TASK)))


@compile_kernel
def _add_shifted_rows(
    voxels: Ints, shape: Ints, nearest_cell: Ints, types: Ints, shifts: Ints, rows: Floats, sums: Floats
) -> None:
    """Add to `sums[shift, type of cell]` the row of the cell nearest to each cell's shifted position."""
    for shift in range(len(shifts)):
        for cell in range(len(voxels)):
            flat_index = 0
            for axis in range(len(shape)):
                index = voxels[cell, axis] + shifts[shift, axis]
                wrapped_index = index - shape[axis] * (index >= shape[axis])  # faster than a modulo
                flat_index = flat_index * shape[axis] + wrapped_index
            matched_cell = nearest_cell[flat_index]
            if matched_cell >= 0:
                cell_type = types[cell]
                for column in range(rows.shape[1]):
                    sums[shift, cell_type, column] += rows[matched_cell, column]
