"""Measurements of volumes, written independently of the product's statistics."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.fit import fit


class LiningStatistics(NamedTuple):
    thickness: float  # median root-mean-square distance in µm of eight neighbours from their best plane
    rim_fraction: float  # of the inner cells, whose neighbours lie on one side, as at a hole
    normal_z_square: float  # mean squared z component of that plane's normal


def fit_quickly(cells, **options):
    """Fit without the steps that only the unrefined method needs."""
    return fit(cells, seed=0, n_null=0, bandwidth=30, patch_prior=(30, 2), **options)


def get_type_positions(cells, name):
    return cells.positions[cells.types == cells.names.index(name)]


def get_separations(cells):
    distances, indices = cKDTree(cells.positions).query(cells.positions, 2)
    return distances[:, 1] / (cells.radius + cells.radius[indices[:, 1]])


def compute_contact_fraction(cells, focal, other, radius):
    distances, _ = cKDTree(get_type_positions(cells, other)).query(get_type_positions(cells, focal))
    return (distances < radius).mean()


def compute_lining_statistics(cells, name):
    lining = get_type_positions(cells, name)
    low, high = cells.positions.min(axis=0), cells.positions.max(axis=0)
    inner = lining[((lining > low + 15) & (lining < high - 15)).all(axis=1)]
    distances, indices = cKDTree(lining).query(inner, 9)
    bonds = lining[indices[:, 1:]] - inner[:, None]
    deviations = bonds - bonds.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(deviations.transpose(0, 2, 1) @ deviations / 8)
    asymmetry = np.linalg.norm((bonds / distances[:, 1:, None]).mean(axis=1), axis=1)
    return LiningStatistics(
        np.median(np.sqrt(variances[:, 0])), (asymmetry > 0.5).mean(), (axes[:, 2, 0] ** 2).mean()
    )
