"""Contact search: all pairs of points within a fixed distance."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints


def find_contact_pairs(positions: Floats, radius: float) -> tuple[Ints, Ints]:
    """Find each pair of points that are at most `radius` apart.

    Parameters
    ----------
    positions : ndarray, shape (n_points, 2) or (n_points, 3)
        Coordinates in µm.
    radius : float
        Maximum distance in µm.

    Returns
    -------
    first, second : ndarray of int, shape (n_pairs,)
        Indices of the two points of each pair, with ``first < second``.
    """
    first, second = cKDTree(positions, balanced_tree=False).query_pairs(radius, output_type="ndarray").T
    return first, second


def build_contact_graph(positions: Floats, radius: float) -> csr_array:
    """Build the adjacency matrix of points that are at most `radius` apart.

    Parameters
    ----------
    positions : ndarray, shape (n_points, 2) or (n_points, 3)
        Coordinates in µm.
    radius : float
        Maximum distance in µm.

    Returns
    -------
    csr_array of int32, shape (n_points, n_points)
        Symmetric, with 1 for each contact, an empty diagonal and sorted indices.
    """
    first, second = find_contact_pairs(positions, radius)
    rows, columns = np.r_[first, second], np.r_[second, first]
    return csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape=(len(positions),) * 2)
