"""Detection of a linear trend in cell density across the window."""

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.geometry.grid import Grid

MAX_SAMPLE_SIZE = 5_000  # pixels; adjacent ones are strongly correlated, so more add little
MIN_R_SQUARED = 0.3  # a trend explains a substantial part of the variance of log density
MIN_DENSITY_RATIO = 1.5  # and is large enough to see, from one end of the window to the other


def has_density_trend(density: Floats, grid: Grid) -> bool:
    """Test whether a linear least-squares fit to log density is both close and steep.

    Parameters
    ----------
    density : ndarray, shape (n_pixels,)
        Total intensity at the pixels of ``grid.mask``.
    grid : Grid
        The pixel grid.

    Returns
    -------
    bool
        Whether the fit exceeds `MIN_R_SQUARED` and `MIN_DENSITY_RATIO`.
    """
    stride = 1 + len(density) // MAX_SAMPLE_SIZE
    log_density = np.log(density[::stride] + 0.02 * density.mean())  # the offset keeps empty pixels finite
    centres = grid.get_pixel_centres(grid.mask)[::stride]
    log_density, centres = log_density - log_density.mean(), centres - centres.mean(axis=0)
    trend = centres @ np.linalg.lstsq(centres, log_density)[0]
    is_good_fit = (trend**2).sum() > MIN_R_SQUARED * (log_density**2).sum()
    return bool(is_good_fit and np.exp(np.ptp(trend)) > MIN_DENSITY_RATIO)
