"""Counts of pairs of cells by type, in time proportional to the number of close pairs."""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.cells import Cells
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.errors import TissueError
from tissue_core.geometry.neighbours import (
    build_bucket_grid,
    clip_outliers,
    query_index_ranges,
    split_into_chunks,
)

from .edge_correction import SetCovariance, compute_shell_coverage

BUCKET_SIZE_UM = 10.0  # smaller buckets fit the search circle more tightly, but give more index ranges
# In a square or cube two buckets wide: about 30 times as dense as a section of spleen, and 10 times in 3D.
MAX_CELLS_PER_BLOCK = 400


class CellArrays(NamedTuple):
    """Contiguous arrays for the kernels, each of shape (n_cells,)."""

    coordinates: tuple[Floats, ...]  # its length is a constant in a kernel, so flat tissues skip z
    types: Ints
    radius: Floats


class PairCounter:
    """A spatial index of one tissue, for counting close pairs by type.

    The cells are sorted by bucket, so the candidate neighbours of a cell are a few ranges of consecutive
    indices. Results are indexed [focal type, neighbour type].

    With ``symmetric=True``, a method visits each pair only from its lower index and adds it to both [a, b]
    and [b, a]. This halves the time, and gives the same result once summed over all cells as focal cells.

    Parameters
    ----------
    cells : Cells
        The tissue, with positions in µm.

    Attributes
    ----------
    cells : Cells
        The same cells in bucket order. Every `focal_indices` argument indexes these.

    Raises
    ------
    TissueError
        If the cells are so dense that their positions cannot be in µm.
    """

    def __init__(self, cells: Cells) -> None:
        self._buckets = build_bucket_grid(clip_outliers(cells.positions), BUCKET_SIZE_UM)
        self.cells = cells.select(self._buckets.order)
        _validate_density(self.cells.positions, np.diff(self._buckets.starts))
        radius = np.zeros(len(cells)) if self.cells.radius is None else self.cells.radius
        self._arrays = CellArrays(
            tuple(self.cells.positions.T.copy()), self.cells.types.astype(np.uint32), radius
        )
        self._max_radius = radius.max(initial=0)

    def count_pairs(self, focal_indices: Ints, distance: float, symmetric: bool) -> Floats:
        """Count the ordered pairs of a focal cell and another cell within a distance.

        Parameters
        ----------
        focal_indices : ndarray, shape (n_focal,)
        distance : float
            The maximum distance between centres, in µm.
        symmetric : bool
            Whether to visit each pair once; see the class.

        Returns
        -------
        ndarray, shape (n_types, n_types)
        """
        pair_counts, _ = self._count_neighbours(focal_indices, distance, 0.0, symmetric)
        return pair_counts + pair_counts.T if symmetric else pair_counts

    def count_cells_in_contact(
        self, focal_indices: Ints, distance: float, radius_factor: float = 0.0
    ) -> Floats:
        """Count the focal cells that have at least one neighbour of each type.

        Parameters
        ----------
        focal_indices : ndarray, shape (n_focal,)
        distance, radius_factor : float
            Cells i and j are neighbours within ``distance + radius_factor * (r_i + r_j)`` µm.

        Returns
        -------
        ndarray, shape (n_types, n_types)
        """
        _, contact_counts = self._count_neighbours(focal_indices, distance, radius_factor, symmetric=False)
        return contact_counts

    def count_pairs_by_ring(
        self, focal_indices: Ints, covariance: SetCovariance, ring_width: float, n_rings: int, symmetric: bool
    ) -> Floats:
        """Compute the edge-corrected histogram of distances from the focal cells to other cells.

        Parameters
        ----------
        focal_indices : ndarray, shape (n_focal,)
        covariance : SetCovariance
            The window's set covariance, tabulated to at least ``ring_width * n_rings``.
        ring_width : float
            In µm. Ring or shell k holds distances in [k * ring_width, (k + 1) * ring_width).
        n_rings : int
        symmetric : bool
            Whether to visit each pair once; see the class.

        Returns
        -------
        ndarray, shape (n_types, n_types, n_rings)
            Sums of the pairs' translation weights. In a volume, divided by `compute_shell_coverage`.
        """
        n_types = len(self.cells.names)
        sums = np.zeros((n_types, n_types, n_rings))
        index_ranges = self._query_index_ranges(focal_indices, ring_width * n_rings, symmetric)
        _accumulate_ring_weights(
            self._arrays, focal_indices, index_ranges, covariance, float(ring_width), sums
        )
        if self.cells.is_volume:
            sums /= compute_shell_coverage(covariance, ring_width, n_rings)
        return sums + sums.transpose(1, 0, 2) if symmetric else sums

    def _count_neighbours(
        self, focal_indices: Ints, distance: float, radius_factor: float, symmetric: bool
    ) -> tuple[Floats, Floats]:
        """Return the counts of pairs and of focal cells in contact, each of shape (n_types, n_types)."""
        n_types = len(self.cells.names)
        pair_counts, contact_counts = np.zeros((2, n_types, n_types), np.int64)
        search_radius = distance + 2 * radius_factor * float(self._max_radius)
        _accumulate_neighbour_counts(
            self._arrays,
            focal_indices,
            self._query_index_ranges(focal_indices, search_radius, symmetric),
            float(distance),
            float(radius_factor),
            np.full(n_types, -1),
            pair_counts,
            contact_counts,
        )
        return pair_counts.astype(float), contact_counts.astype(float)

    def _query_index_ranges(self, focal_indices: Ints, search_radius: float, symmetric: bool) -> Ints:
        """Return the starts and stops of the candidate neighbours, shape (2, n_focal, n_bucket_rows)."""
        index_ranges = query_index_ranges(self._buckets, focal_indices, search_radius)
        if symmetric:  # exclude the indices below each focal cell's
            np.maximum(index_ranges, focal_indices[:, None].astype(np.uint32), out=index_ranges)
        return index_ranges


def split_indices(indices: Ints) -> list[Ints]:
    """Split cell indices into chunks, each a short task for one thread.

    Parameters
    ----------
    indices : ndarray, shape (n,)

    Returns
    -------
    list of ndarray
        Consecutive chunks. Empty `indices` give one empty chunk, so that a sum over chunks has its shape.
    """
    return [indices[chunk] for chunk in split_into_chunks(len(indices))] or [indices]


def _validate_density(positions: Floats, bucket_counts: Ints) -> None:
    """Raise if the typical cell's block holds over MAX_CELLS_PER_BLOCK: a search would be quadratic."""
    n_cells, dimensions = positions.shape
    # A cheap screen first: a bucket is at least a quarter of a square, or an eighth of a cube.
    if np.square(bucket_counts, dtype=float).sum() <= MAX_CELLS_PER_BLOCK / 2**dimensions * n_cells:
        return
    block_size = 2 * BUCKET_SIZE_UM
    _, block_counts = np.unique(positions // block_size, axis=0, return_counts=True)
    sum_of_squares = block_counts @ block_counts
    if sum_of_squares > MAX_CELLS_PER_BLOCK * n_cells:
        measure, block = ("µm²", "square") if dimensions == 2 else ("20 µm³", "cube")
        raise TissueError(
            f"The cells lie at more than one per {measure} ({sum_of_squares / n_cells:,.0f} in a typical "
            f"{block} of {block_size:g} µm). Check the unit of their positions."
        )


@compile_inline
def compute_offset(coordinates: tuple[Floats, ...], i: int, j: int) -> tuple[float, float, float]:
    """Return the offset in µm from cell `i` to cell `j`. In a flat tissue, its z is 0."""
    x, y, z = coordinates[0], coordinates[1], coordinates[-1]
    return x[j] - x[i], y[j] - y[i], z[j] - z[i] if len(coordinates) == 3 else 0.0


@compile_kernel
def _accumulate_neighbour_counts(
    cells: CellArrays,
    focal_indices: Ints,
    index_ranges: Ints,
    distance: float,
    radius_factor: float,
    last_counted_cell: Ints,
    pair_counts: Ints,
    contact_counts: Ints,
) -> None:
    """Add to `pair_counts` and `contact_counts`, each of shape (n_types, n_types).

    `last_counted_cell`, shape (n_types,) and initially -1, holds the latest focal cell that had a neighbour
    of each type, so that a focal cell counts once for each type.
    """
    coordinates, types, radius = borrow_arrays(cells)
    for query in range(len(focal_indices)):
        i = focal_indices[query]
        for row in range(index_ranges.shape[2]):
            for j in range(index_ranges[0, query, row], index_ranges[1, query, row]):
                cutoff = distance + radius_factor * (radius[i] + radius[j])
                dx, dy, dz = compute_offset(coordinates, i, j)
                is_neighbour = (dx * dx + dy * dy + dz * dz <= cutoff**2) & (j != i)
                pair_counts[types[i], types[j]] += is_neighbour
                contact_counts[types[i], types[j]] += is_neighbour & (last_counted_cell[types[j]] != i)
                last_counted_cell[types[j]] = i if is_neighbour else last_counted_cell[types[j]]


@compile_inline
def _locate_shift(covariance: SetCovariance, shift: float, axis: int) -> tuple[np.uint32, float]:
    """Return the table's index below `shift` µm along `axis`, and the weight of the next index."""
    coordinate = shift * covariance.pixels_per_um[axis] + covariance.centre[axis]
    # Clamp to just below the last index, so that the next one is valid.
    coordinate = min(max(coordinate, 0.0), 2 * covariance.centre[axis] - 0.000001)
    index = np.uint32(coordinate)
    return index, float(coordinate - index)


@compile_inline
def _interpolate_layer(
    fraction: Floats, layer: np.uint32, bottom: np.uint32, left: np.uint32, u: float, v: float
) -> float:
    """Interpolate one layer of `fraction` bilinearly, at `u` beyond column `left` and `v` beyond `bottom`."""
    right, top = np.uint32(left + 1), np.uint32(bottom + 1)
    lower = fraction[layer, bottom, left] + u * (
        fraction[layer, bottom, right] - fraction[layer, bottom, left]
    )
    upper = fraction[layer, top, left] + u * (fraction[layer, top, right] - fraction[layer, top, left])
    return float(lower + v * (upper - lower))


@compile_inline
def _compute_translation_weight(covariance: SetCovariance, dx: float, dy: float, dz: float) -> float:
    """Return the reciprocal of the set covariance at the shift (dx, dy, dz), by multilinear interpolation."""
    is_volume = len(covariance.centre) == 3
    left, u = _locate_shift(covariance, dx, 0)
    bottom, v = _locate_shift(covariance, dy, 1)
    layer, w = _locate_shift(covariance, dz, -1) if is_volume else (np.uint32(0), 0.0)
    fraction = _interpolate_layer(covariance.fraction, layer, bottom, left, u, v)
    if is_volume:
        next_fraction = _interpolate_layer(covariance.fraction, np.uint32(layer + 1), bottom, left, u, v)
        fraction += w * (next_fraction - fraction)
    return 1 / max(fraction, covariance.min_fraction)


@compile_kernel
def _accumulate_ring_weights(
    cells: CellArrays,
    focal_indices: Ints,
    index_ranges: Ints,
    covariance: SetCovariance,
    ring_width: float,
    sums: Floats,
) -> None:
    """Add the translation weight of each pair to `sums`, shape (n_types, n_types, n_rings).

    Indices are unsigned, so that numba omits its handling of negative ones.
    """
    coordinates, types, _ = borrow_arrays(cells)
    covariance = borrow_arrays(covariance)
    max_distance = ring_width * sums.shape[2]
    for query in range(len(focal_indices)):
        i = focal_indices[query]
        focal_type_sums = sums[types[i]]
        for row in range(index_ranges.shape[2]):
            for j in range(index_ranges[0, query, row], index_ranges[1, query, row]):
                dx, dy, dz = compute_offset(coordinates, i, j)
                distance = np.sqrt(dx * dx + dy * dy + dz * dz)
                if distance < max_distance and j != i:
                    ring = np.uint32(min(distance / ring_width, sums.shape[2] - 1.0))
                    focal_type_sums[types[j], ring] += _compute_translation_weight(covariance, dx, dy, dz)
