"""Spatial lags of measurements, and the neighbourhood features that measurements may depend on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.neighbours import Neighbours
from tissue_core.measurements import Measurements

from .numerics import divide_or_fill

type LagMatrix = csr_array[np.float64, tuple[int, int]]

LAG_NEIGHBOUR_COUNT = 8  # nearest cells of the same type, whose mean shows a measurement's autocorrelation
CONTEXT_TYPE_COUNT = 6  # the most common types, whose fractions describe a neighbourhood
MAX_MEASUREMENT_COUNT = 512  # bounds the columns that are analysed, of a whole transcriptome
MAX_DENSE_VALUES = 4_000_000  # held in double precision at once, to bound memory
MIN_RELATIVE_SD = 1e-9  # below this, a column's variation is rounding error


def build_lag_matrix(neighbour_indices: Ints) -> LagMatrix:
    """Build the row-normalised spatial weights matrix of a k-nearest-neighbour graph.

    Parameters
    ----------
    neighbour_indices : ndarray, shape (n_cells, k)

    Returns
    -------
    csr_array, shape (n_cells, n_cells)
        ``matrix @ values`` is the spatial lag: the mean of `values` over each cell's neighbours.
    """
    n_cells, k = neighbour_indices.shape
    weights = np.full(n_cells * k, 1 / k)
    row_starts = np.arange(0, n_cells * k + 1, k, dtype=np.int32)  # int64 would double the indices too
    return csr_array((weights, neighbour_indices.flatten(), row_starts), (n_cells, n_cells))


def compute_neighbourhood_features(cells: Cells, neighbours: Neighbours, names: Sequence[str]) -> Floats:
    """Describe the type composition and the density around each cell.

    Parameters
    ----------
    cells : Cells
    neighbours : Neighbours
        The nearest neighbours of each cell, nearest first.
    names : sequence of str
        The types to count. A type that `cells` lacks has a fraction of 0.

    Returns
    -------
    ndarray, shape (n_cells, len(names) + 1)
        The fraction of each type among the neighbours, and then log(1 + d), where d is the distance in µm to
        the farthest neighbour.
    """
    neighbour_types = cells.types[neighbours.indices]
    type_indices = {name: index for index, name in enumerate(cells.names)}
    fractions = [(neighbour_types == type_indices.get(name, -1)).mean(axis=1) for name in names]
    return np.column_stack([*fractions, np.log(neighbours.distance[:, -1] + 1.0)])


def standardise_columns(values: Floats) -> Floats:
    """Scale each column to a mean of 0 and a variance of 1.

    Parameters
    ----------
    values : ndarray, shape (n_rows, n_columns)

    Returns
    -------
    ndarray, shape (n_rows, n_columns)
        Missing values and constant columns become 0.
    """
    return Standardiser.from_values(values).apply(values)


def standardise_measurements(measurements: Measurements, columns: Ints) -> Floats:
    """Apply `standardise_columns` to some measurements, in batches that bound the memory.

    Parameters
    ----------
    measurements : Measurements
    columns : ndarray of int, shape (n_columns,)

    Returns
    -------
    ndarray of float32, shape (n_cells, n_columns)
    """
    values = np.empty((len(measurements), len(columns)), np.float32)
    batch_count = min(1 + values.size // MAX_DENSE_VALUES, len(columns))
    for batch in np.array_split(np.arange(len(columns)), batch_count):
        values[:, batch] = standardise_columns(measurements.to_dense(columns[batch]))
    return values


@dataclass(frozen=True)
class Standardiser:
    """A z-score transform of columns, which can be fitted to one table and applied to another.

    Attributes
    ----------
    mean, sd : ndarray, shape (n_columns,)
        `sd` is 0 for a constant column.
    """

    mean: Floats
    sd: Floats

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        """Fit the transform to `values`, shape (n_rows, n_columns), imputing missing values by the mean."""
        is_finite = np.isfinite(values)
        mean = divide_or_fill(values.sum(axis=0, where=is_finite), is_finite.sum(axis=0))
        sd = np.sqrt(np.square(values - mean).sum(axis=0, where=is_finite) / len(values))
        return cls(mean, np.where(sd > MIN_RELATIVE_SD * np.abs(mean), sd, 0))

    def apply(self, values: Floats) -> Floats:
        """Return the z-scores of `values`, with 0 for missing values and constant columns."""
        z_scores = (values - self.mean) * divide_or_fill(1, self.sd)
        return np.nan_to_num(z_scores, copy=False, posinf=0, neginf=0)
