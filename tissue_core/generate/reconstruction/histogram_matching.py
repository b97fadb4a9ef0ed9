"""One-dimensional optimal transport between histograms, for each class of cells and each feature."""

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.compilation import compile_inline, compile_kernel

BIN_COUNT = 128  # bin b is centred on the value b / (BIN_COUNT - 1)


@compile_inline
def _locate_bin(value: np.float32) -> tuple[np.uint32, np.float32]:
    """Return the bin below `value`, and the linear interpolation weight of the bin above."""
    position = min(max(value * np.float32(BIN_COUNT - 1), np.float32(0)), np.float32(BIN_COUNT - 1.001))
    return np.uint32(np.int32(position)), position - np.floor(position)


@compile_kernel
def compute_histograms(values: Floats, classes: Ints, weights: Floats, class_count: int) -> Floats:
    """Compute weighted histograms with linear binning.

    Parameters
    ----------
    values : ndarray of float32, shape (n_features, n_cells)
        Between 0 and 1.
    classes : ndarray of int, shape (n_cells,)
    weights : ndarray of float32, shape (n_cells,)
    class_count : int

    Returns
    -------
    ndarray of float32, shape (class_count, n_features, BIN_COUNT)
    """
    histograms = np.zeros((class_count, len(values), BIN_COUNT), np.float32)
    for cell in range(len(classes)):
        for feature in range(len(values)):
            lower_bin, fraction = _locate_bin(values[feature, cell])
            upper_bin = lower_bin + np.uint32(1)
            histograms[np.uint32(classes[cell]), feature, lower_bin] += (
                weights[cell] - weights[cell] * fraction
            )
            histograms[np.uint32(classes[cell]), feature, upper_bin] += weights[cell] * fraction
    return histograms


@compile_kernel
def compute_transport_map(histograms: Floats, target_histograms: Floats) -> Floats:
    """Compute the shift that takes each bin's value to the target value of the same quantile.

    Parameters
    ----------
    histograms, target_histograms : ndarray of float32, shape (n_classes, n_features, BIN_COUNT)
        Their totals may differ.

    Returns
    -------
    ndarray of float32, shape (n_classes, n_features, BIN_COUNT)
        In units of the features. It is 0 for an empty bin or an empty target.
    """
    shifts = np.zeros_like(histograms)
    for class_index, feature in np.ndindex(histograms.shape[:2]):
        counts, target_counts = histograms[class_index, feature], target_histograms[class_index, feature]
        count_ratio = target_counts.sum() / (counts.sum() + 1e-9)
        # Both cumulative sums only increase, so one pass over each histogram suffices.
        cumulative, target_cumulative, target_bin = 0.0, 0.0, 0
        for source_bin in range(BIN_COUNT):
            if counts[source_bin] > 0 and count_ratio > 0:
                mid_rank = (cumulative + 0.5 * counts[source_bin]) * count_ratio
                cumulative = cumulative + counts[source_bin]
                while (
                    target_bin < BIN_COUNT - 1 and target_cumulative + target_counts[target_bin] <= mid_rank
                ):
                    target_cumulative = target_cumulative + target_counts[target_bin]
                    target_bin += 1
                target_position = (
                    target_bin
                    - 0.5
                    + min((mid_rank - target_cumulative) / (target_counts[target_bin] + 1e-9), 1.0)
                )
                shifts[class_index, feature, source_bin] = (target_position - source_bin) / (BIN_COUNT - 1)
    return shifts


@compile_kernel
def interpolate_shifts(values: Floats, classes: Ints, transport_map: Floats) -> Floats:
    """Evaluate a transport map at each cell's feature values.

    Parameters
    ----------
    values : ndarray of float32, shape (n_features, n_cells)
    classes : ndarray of int, shape (n_cells,)
    transport_map : ndarray of float32, shape (n_classes, n_features, BIN_COUNT)
        From `compute_transport_map`.

    Returns
    -------
    ndarray of float32, shape (n_features, n_cells)
    """
    shifts = np.empty_like(values)
    for feature in range(len(values)):
        for cell in range(len(classes)):
            lower_bin, fraction = _locate_bin(values[feature, cell])
            lower_shift = transport_map[np.uint32(classes[cell]), feature, lower_bin]
            upper_shift = transport_map[np.uint32(classes[cell]), feature, lower_bin + 1]
            shifts[feature, cell] = lower_shift + fraction * (upper_shift - lower_shift)
    return shifts
