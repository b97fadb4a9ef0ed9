"""The cell spacing, which is the unit of every other length scale of a tissue."""

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats

from .balls import UNIT_BALL_MEASURES

NEIGHBOUR_RANK = 6  # a cell has six Delaunay neighbours on average in the plane
MAX_SAMPLE_SIZE = 20_000  # cells; estimates a median to a fraction of a percent


def estimate_spacing(positions: Floats, quantile: float = 0.5) -> float:
    """Estimate local density ** (-1 / d) from the distance to the sixth nearest neighbour.

    Parameters
    ----------
    positions : ndarray, shape (n_cells, d)
        Positions in µm.
    quantile : float
        The quantile over cells to return; by default, the median.

    Returns
    -------
    float
        The spacing in µm, or 0 if there are fewer than two cells.
    """
    k = min(NEIGHBOUR_RANK, len(positions) - 1)
    if k < 1:
        return 0.0
    tree = cKDTree(positions, balanced_tree=False, compact_nodes=False)
    distances = tree.query(positions[:: 1 + len(positions) // MAX_SAMPLE_SIZE], [k + 1])[0]
    # In a Poisson process, the ball out to the k-th neighbour has a median measure of (k - 1/3) / density.
    dimensions = positions.shape[1]
    radius_per_spacing = ((k - 1 / 3) / UNIT_BALL_MEASURES[dimensions]) ** (1 / dimensions)
    return float(np.quantile(distances, quantile) / radius_per_spacing)
