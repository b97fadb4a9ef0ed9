"""Positions of the points in a strip plot, which shows every value of a few categories."""

import numpy as np

from tissue_core.array_types import Floats

STRIP_HALF_WIDTH = 0.3  # in units of the distance between categories, so that strips do not touch


def compute_strip_positions(category_index: int, point_count: int) -> Floats:
    """Spread points evenly across a category's strip, so that equal values do not overlap.

    Parameters
    ----------
    category_index : int
        The centre of the strip on the category axis.
    point_count : int

    Returns
    -------
    ndarray, shape (point_count,)
    """
    return category_index + STRIP_HALF_WIDTH * np.linspace(-1, 1, point_count + 2)[1:-1]
