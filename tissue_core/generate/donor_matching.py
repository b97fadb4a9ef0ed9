"""The initial assignment of measurement donors: preferences under a capacity for each donor."""

import numpy as np

from tissue_core.array_types import Floats, Ints


def assign_preferred_donors(
    preferred: Ints, available: Ints, donor_features: Floats, rng: np.random.Generator
) -> Ints:
    """Give each cell its preferred donor or, once that is used up, a remaining donor with similar features.

    Parameters
    ----------
    preferred : ndarray of int, shape (n_cells,)
        Each cell's preferred donor.
    available : ndarray of int, shape (n_cells,)
        The donors to assign, each repeated as often as it is to be used.
    donor_features : ndarray, shape (n_donors, n_features)
        Standardised.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int, shape (n_cells,)
        A permutation of `available`.
    """
    cell_count, donor_count = len(preferred), len(donor_features)
    capacities = np.bincount(available, minlength=donor_count)
    demands = np.bincount(preferred, minlength=donor_count)

    # The cells that prefer one donor are ranked at random, and those beyond its capacity are unmatched.
    order = rng.permutation(cell_count)
    order = order[np.argsort(preferred[order], kind="stable")]
    sorted_preferred = preferred[order]
    ranks = np.arange(cell_count) - np.searchsorted(sorted_preferred, sorted_preferred)
    unmatched_cells = order[ranks >= capacities[sorted_preferred]]
    remaining_donors = np.repeat(np.arange(donor_count), (capacities - demands).clip(0))

    donors = preferred.copy()
    if len(unmatched_cells):
        # Both have the shape (n_unmatched, n_features), and are sorted on their joint principal axes.
        requested, remaining = donor_features[preferred[unmatched_cells]], donor_features[remaining_donors]
        _, eigenvectors = np.linalg.eigh(requested.T @ requested + remaining.T @ remaining)
        principal_axes = eigenvectors[:, ::-1]
        donor_order = _sort_by_kd_tree(remaining @ principal_axes, rng)
        cell_order = _sort_by_kd_tree(requested @ principal_axes, rng)
        donors[unmatched_cells[cell_order]] = remaining_donors[donor_order]
    return donors


def _sort_by_kd_tree(points: Floats, rng: np.random.Generator) -> Ints:
    """Return the leaf order of a median-split k-d tree of `points`, shape (n_points, n_axes).

    If two sets of equal size are both sorted in this way, points of equal rank are similar.
    """
    point_count, axis_count = points.shape
    order, ranks = rng.permutation(point_count), np.arange(point_count)
    for level in range(point_count.bit_length()):
        nodes = (ranks << level) // point_count
        order = order[np.lexsort((points[order, level % axis_count], nodes))]
    return order
