"""Statistics of structures that occur once, which only a replicate of one particular source has to keep.

An independent sample has its own aggregates in its own positions. These statistics therefore apply only to
replicates with the source's type counts, or with its irregular outline.
"""

import numpy as np
import shapely
from shapely import affinity

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.geometry.kernel_density import KernelDensityGrid
from tissue_core.window import Window

from .block_statistics import BlockStatistics
from .ratio_estimator import RatioEstimator

# In cell spacings, by dimensions: the kernel covers about 100 or 250 cells, like a small lymphoid follicle.
AGGREGATE_BANDWIDTHS = {2: 4.0, 3: 2.5}
MIN_AGGREGATE_CELLS = 40  # a lower peak count is mostly counting noise
PEAK_RELATIVE_ERROR = (
    0.12  # one replicate then fails below about 0.4 of the source's peak, and a mean below 0.6
)

MIN_EXACT_COUNT = 50  # smaller counts are too often equal by chance

AXIS_NAMES = ("x", "y", "z")
MIN_ORGAN_FRACTION = 0.02  # of the cells; a rarer type does not dominate any part of the tissue
MIN_POSITION_ERROR = 0.04  # of the window's width; an organ fails at about five times this
# The intersection of two windows over their union. Outlines of one specimen, or of two rectangles, exceed it.
MIN_WINDOW_OVERLAP = 0.85


class PeakEstimator(RatioEstimator):
    """A maximum over the window. It lies in one block, so the blocks cannot give its standard error."""

    def estimate_standard_error(self, other_values: Floats) -> Floats:
        """Return PEAK_RELATIVE_ERROR of the mean of `value` and `other_values`."""
        return PEAK_RELATIVE_ERROR * (self.value + other_values) / 2


class CoordinateEstimator(RatioEstimator):
    """A mean coordinate, whose standard error does not depend on the origin."""

    def estimate_standard_error(self, other_values: Floats) -> Floats:
        """Return the standard error from the spread between blocks. `other_values` does not affect it."""
        numerator_error = np.sqrt(self._block_variance)
        return np.maximum(self._compute_value(numerator_error), self.min_error)


def measure_aggregates(tissue: BlockStatistics) -> RatioEstimator:
    """Measure each type's largest Gaussian-weighted count of cells around a point, giving (n_types,)."""
    cells, dimensions = tissue.cells, tissue.cells.dimensions
    bandwidth = AGGREGATE_BANDWIDTHS[dimensions] * tissue.geometry.spacing
    density = KernelDensityGrid.from_points(
        tissue.grid_positions, cells.types, len(cells.names), tissue.geometry.grid.extent, bandwidth
    )
    kernel_measure = (2 * np.pi * (bandwidth / density.pitch) ** 2) ** (dimensions / 2)  # in grid nodes
    peak_counts = kernel_measure * density.field.reshape(-1, len(cells.names)).max(axis=0).astype(float)
    block_weights = np.full((tissue.n_blocks, 1), 1 / tissue.n_blocks)
    return PeakEstimator(block_weights * peak_counts, block_weights, min_event_count=MIN_AGGREGATE_CELLS)


def measure_centroids(tissue: BlockStatistics) -> RatioEstimator:
    """Measure each type's centroid in µm from the window's lower corner, giving shape (n_types, d).

    It is NaN for a type with under MIN_ORGAN_FRACTION of the cells.
    """
    is_common = tissue.type_counts.sum(axis=0) >= MIN_ORGAN_FRACTION * len(tissue.cells)
    return CoordinateEstimator(
        tissue.sum_by_type(*tissue.grid_positions.T),
        (tissue.type_counts * is_common)[..., None],
        min_error=MIN_POSITION_ERROR * tissue.geometry.window.width,
    )


def has_source_counts(cells: Cells, source: Cells) -> bool:
    """Return whether the counts of `cells` were taken from `source`, even if some were then altered.

    The total and the counts of the common types are compared. Chance, or a simulation with a fixed total, may
    make one of them equal, but hardly two and a third of them.
    """
    counts = cells.type_counts
    is_equal = [len(cells) == len(source)] + [
        counts.get(name) == count for name, count in source.type_counts.items() if count >= MIN_EXACT_COUNT
    ]
    return sum(is_equal) >= max(2, len(is_equal) / 3)


def has_same_irregular_outline(window: Window, source_window: Window) -> bool:
    """Return whether two windows have one shape that determines an orientation, as an embryo's does.

    A scanner's field or a core's disc is centrally symmetric. Two tissues can share such a window by chance,
    and their positions then do not correspond.
    """
    if window.z_bounds and source_window.z_bounds:
        lows, highs = np.transpose([window.z_bounds, source_window.z_bounds])
        if highs.min() - lows.max() < MIN_WINDOW_OVERLAP * (highs.max() - lows.min()):
            return False
    shape = source_window.shape
    is_irregular = _compute_overlap(shape, affinity.rotate(shape, 180, "centroid")) < MIN_WINDOW_OVERLAP
    return is_irregular and _compute_overlap(shape, window.shape) >= MIN_WINDOW_OVERLAP


def _compute_overlap(first: shapely.Geometry, second: shapely.Geometry) -> float:
    """Return the area of the intersection of two shapes over that of their union."""
    intersection_area = shapely.area(shapely.intersection(first, second))
    return float(intersection_area / (shapely.area(first) + shapely.area(second) - intersection_area))
