"""Quantile matching: assigning values that keep the items' order and follow another distribution."""

import numpy as np

from tissue_core.array_types import Floats, Ints


def sort_within_groups(group: Ints, score: Floats) -> Ints:
    """Sort items by group, then by score.

    Parameters
    ----------
    group : ndarray of int, shape (n_items,)
    score : ndarray, shape (n_items,)

    Returns
    -------
    ndarray of int, shape (n_items,)
        The sorting permutation.
    """
    low, high = (float(score.min()), float(score.max())) if len(score) else (0.0, 0.0)
    scaled_score = (score.astype(float) - low) / (1.001 * (high - low) + 1e-30)  # in [0, 1)
    return np.argsort(group + scaled_score)


def compute_group_quantiles(group: Ints, score: Floats) -> Floats:
    """Compute each item's quantile by score within its group.

    Parameters
    ----------
    group : ndarray of non-negative int, shape (n_items,)
    score : ndarray, shape (n_items,)

    Returns
    -------
    ndarray, shape (n_items,)
        ``(rank + 0.5) / group size``, strictly between 0 and 1.
    """
    group_sizes = np.bincount(group)
    group_starts = np.cumsum(group_sizes) - group_sizes
    mid_ranks = np.empty(len(group))
    mid_ranks[sort_within_groups(group, score)] = np.arange(0.5, len(group))
    return np.asarray((mid_ranks - group_starts[group]) / group_sizes[group])


def compute_quantiles(score: Floats) -> Floats:
    """Compute each item's quantile by score among all items.

    Parameters
    ----------
    score : ndarray, shape (n_items,)

    Returns
    -------
    ndarray, shape (n_items,)
        ``(rank + 0.5) / n_items``.
    """
    return compute_group_quantiles(np.zeros(len(score), np.int8), score)


def match_ranks(group: Ints, score: Floats, donor_group: Ints, donor_score: Floats) -> Ints:
    """Find, for each item, the donor at the same quantile of the same group.

    Parameters
    ----------
    group, score : ndarray, shape (n_items,)
        The items' groups and scores.
    donor_group, donor_score : ndarray, shape (n_donors,)
        The donors' groups and scores. Every group that has an item must have a donor.

    Returns
    -------
    ndarray of int, shape (n_items,)
        Donor indices.
    """
    donor_counts = np.bincount(donor_group)
    donor_starts = np.cumsum(donor_counts) - donor_counts
    rank_in_group = (compute_group_quantiles(group, score) * donor_counts[group]).astype(int)
    return np.asarray(sort_within_groups(donor_group, donor_score)[donor_starts[group] + rank_in_group])
