"""Retention: the degree to which each location of the exemplar keeps its position in replicates.

A structure that repeats, such as a gland or a nest, can be rearranged, because the exemplar shows that it
occurs in several positions. One that occurs once, such as an organ or a single lymphoid aggregate, cannot.
The evidence is the distance in composition from a location to the most similar distant locations.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from tissue_core.array_types import Floats
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.kernel_density import KernelDensityGrid

PROBE_COUNT = 1_500  # cells at which composition is compared; about ten lie under each kernel
MIN_KERNEL_CELL_COUNT = 113  # enough to estimate a composition; in the plane, a bandwidth of 3 spacings
KERNEL_FRACTION = 1 / 127  # of the exemplar's measure, so that the probes also cover a whole slide
MIN_DISTANCE_FRACTION = 0.4  # of that width; a nearer match is likely to be part of the same structure
MATCH_FRACTION = 0.01  # of the probes must be similar, so that one chance match is not enough
SMOOTHING_FRACTION = 0.7  # of the bandwidth, for interpolating between the probes
# Squared Hellinger distances, less sampling noise, at a retention of 0 and of 1. Repeated glands, nests and
# follicles lie below the first, and a single lymphoid aggregate among them exceeds the second.
DISSIMILARITY_RANGE = (0.06, 0.11)
MIN_GAP_FRACTION = 0.25  # of the width; a narrower gap between retained parts is too small to rearrange
LISTED_TYPE_COUNT = 3


class RetentionSummary(NamedTuple):
    """How much of the source keeps its position in replicates.

    Attributes
    ----------
    fraction : float
        The mean retention of the source's cells, from 0 to 1.
    type_names : tuple of str
        The types that are most enriched in the retained part.
    """

    fraction: float
    type_names: tuple[str, ...]


def estimate_retention(exemplar: Exemplar) -> Floats:
    """Map how far each location lacks a counterpart elsewhere in the exemplar.

    Parameters
    ----------
    exemplar : Exemplar

    Returns
    -------
    ndarray of float32, with the shape of the exemplar's grid
        From 0, where similar tissue occurs elsewhere, to 1, where none does.
    """
    grid, width = exemplar.grid, exemplar.grid.window.width
    # A Gaussian kernel has the effective measure (4 pi) ** (d / 2) * bandwidth ** d.
    kernel_measure = max(
        MIN_KERNEL_CELL_COUNT * exemplar.spacing**grid.dimensions, KERNEL_FRACTION * grid.window.measure
    )
    bandwidth = kernel_measure ** (1 / grid.dimensions) / np.sqrt(4 * np.pi)
    probe_positions = exemplar.cells.positions[:: 1 + len(exemplar.cells) // PROBE_COUNT].copy()
    dissimilarity = _compute_dissimilarity(
        exemplar, probe_positions, bandwidth, MIN_DISTANCE_FRACTION * width
    )

    # A kernel-weighted mean of the probes: one channel sums their values, and the other their weights.
    channels = np.tile(np.arange(2, dtype=np.int32), len(probe_positions))
    values = np.column_stack([dissimilarity, np.ones(len(probe_positions))]).astype(np.float32).ravel()
    sums = KernelDensityGrid.from_points(
        probe_positions.repeat(2, axis=0), channels, 2, grid.extent, SMOOTHING_FRACTION * bandwidth, values
    )
    value_sums, weight_sums = np.moveaxis(sums.interpolate_on_lattice(*grid.axes), -1, 0)
    retention = np.interp(value_sums / (weight_sums + 0.01), DISSIMILARITY_RANGE, (0, 1)).astype(np.float32)
    closing_size = int(MIN_GAP_FRACTION * width / grid.pixel_size) | 1  # odd
    return np.asarray(ndimage.grey_closing(retention, closing_size))


def summarise_retention(exemplar: Exemplar, retention: Floats) -> RetentionSummary:
    """Summarise a map from `estimate_retention` over the cells of `exemplar`."""
    cells = exemplar.cells
    cell_retention = retention[exemplar.grid.locate(cells.positions)]
    fraction = float(cell_retention.mean())
    retained_counts = np.bincount(cells.types, cell_retention, len(cells.names))
    excess_counts = retained_counts - fraction * cells.counts
    leading_types = np.argsort(-excess_counts, kind="stable")[:LISTED_TYPE_COUNT]
    return RetentionSummary(
        fraction, tuple(cells.names[index] for index in leading_types if excess_counts[index] >= 1)
    )


def _compute_dissimilarity(
    exemplar: Exemplar, probe_positions: Floats, bandwidth: float, min_distance: float
) -> Floats:
    """Return each probe's squared Hellinger distance to its best distant matches, less the sampling noise."""
    cells, n_types, probe_count = exemplar.cells, len(exemplar.cells.names), len(probe_positions)
    density = KernelDensityGrid.from_points(
        cells.positions, cells.types, n_types, exemplar.grid.extent, bandwidth
    )
    counts = density.interpolate(probe_positions)
    counts *= (np.sqrt(4 * np.pi) * bandwidth / density.pitch) ** cells.dimensions  # cells under the kernel
    totals = counts.sum(axis=1)

    root_fractions = np.sqrt(counts / totals[:, None])
    distances = cdist(root_fractions, root_fractions, "sqeuclidean") / 2
    distances[cdist(probe_positions, probe_positions) <= min_distance] = np.inf
    match_rank = max(int(MATCH_FRACTION * probe_count), 1)
    match_distances = np.partition(distances, match_rank, axis=1)[:, match_rank]
    # Two multinomial samples of n cells from k types are about k / 4n apart.
    sampling_noise = counts.clip(max=1).sum(axis=1) / (4 * totals)
    return np.where(np.isfinite(match_distances), match_distances - sampling_noise, 0)
