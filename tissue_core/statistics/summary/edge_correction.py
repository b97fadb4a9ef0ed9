"""Ohser's translation edge correction, for a window of any shape.

A pair of cells at offset v is observed only if both lie in the window. It is therefore weighted by the
reciprocal of the window's normalised set covariance: the fraction of the window that overlaps its own
translate by v. Unlike the border method, this uses every cell.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.ndimage import map_coordinates

from tissue_core.array_types import Bools, Floats
from tissue_core.geometry.balls import make_fibonacci_directions
from tissue_core.window import Window

TARGET_PIXEL_COUNT = 256**2  # inside a window that is no box; gives L to about 0.1%
MAX_SIDE_PIXELS = {2: 1024, 3: 128}  # by dimensions; bounds the cost if a window's fragments lie far apart
MAX_PAIR_WEIGHT = 100  # as in spatstat: keeps a pair that spans the whole window from dominating a sum
QUADRATURE_POINT_COUNT = 20  # per axis; the set covariance is smooth, so a coarse grid suffices
QUADRATURE_DIRECTION_COUNT = 500


class SetCovariance(NamedTuple):
    """The normalised set covariance of a window, tabulated on a grid of shifts for linear interpolation.

    Attributes
    ----------
    fraction : ndarray, shape (n_layers, n_rows, n_columns)
        The fraction of the window that overlaps its translate by each shift. A flat window has one layer.
    pixels_per_um : tuple of float
        The resolution of the grid along x, y and, in a volume, z.
    centre : tuple of float
        The column, row and layer of the zero shift. A shift in µm is at ``centre + shift * pixels_per_um``.
    min_fraction : float
        The lower bound on interpolated fractions.
    """

    fraction: Floats
    pixels_per_um: tuple[float, ...]
    centre: tuple[float, ...]
    min_fraction: float = 1 / MAX_PAIR_WEIGHT


def compute_set_covariance(window: Window, max_shift: float) -> SetCovariance:
    """Compute the set covariance of a window, as the autocorrelation of its mask by FFT.

    Parameters
    ----------
    window : Window
        The observation window.
    max_shift : float
        The largest shift to tabulate along each axis, in µm.

    Returns
    -------
    SetCovariance
    """
    mask = _rasterise_window(window)
    # In the order of the mask's axes.
    pixels_per_um = mask.shape / np.ptp(window.corners, axis=0)[::-1]
    max_lags = np.minimum((max_shift * pixels_per_um).astype(int) + 1, mask.shape)

    # Zero padding keeps the circular autocorrelation from wrapping at these lags.
    padded_shape = [scipy.fft.next_fast_len(length, real=True) for length in mask.shape + max_lags]
    power_spectrum = np.abs(scipy.fft.rfftn(mask.astype(float), padded_shape)) ** 2
    autocorrelation = scipy.fft.irfftn(power_spectrum, padded_shape)
    lags = np.ix_(*(np.arange(-max_lag, max_lag + 1) for max_lag in max_lags))
    fraction = autocorrelation[lags] / autocorrelation.flat[0]
    return SetCovariance(
        fraction.reshape(-1, *fraction.shape[-2:]),
        tuple(map(float, pixels_per_um[::-1])),
        tuple(map(float, max_lags[::-1])),
    )


def compute_observed_fraction(covariance: SetCovariance, radius: float) -> float:
    """Compute the mean fraction of a disc or ball around a uniformly random point that is in the window.

    Parameters
    ----------
    covariance : SetCovariance
        The window's set covariance, tabulated to at least `radius`.
    radius : float
        The radius of the disc or ball, in µm.

    Returns
    -------
    float
        The mean of the set covariance over it, and at least `covariance.min_fraction`.
    """
    offsets = np.linspace(-radius, radius, QUADRATURE_POINT_COUNT)
    shifts = np.stack(np.meshgrid(*[offsets] * len(covariance.centre)), axis=-1)
    fractions = _interpolate_fractions(covariance, shifts[np.linalg.norm(shifts, axis=-1) <= radius])
    return max(float(fractions.mean()), covariance.min_fraction)


def compute_shell_coverage(covariance: SetCovariance, shell_width: float, n_shells: int) -> Floats:
    """Compute the fraction of each shell of shifts that the weighted pairs of a volume represent.

    A slab holds no pair that is farther apart in z than its depth, so no weight can stand for those. Dividing
    by the coverage assumes that the missing directions are like the others.

    Parameters
    ----------
    covariance : SetCovariance
        Of a three-dimensional window, tabulated to at least ``shell_width * n_shells``.
    shell_width : float
        In µm. The first shell is a ball.
    n_shells : int

    Returns
    -------
    ndarray, shape (n_shells,)
        1 where the window is wider than the radius in all directions, and at least `min_fraction`.
    """
    # Each direction has one radius in each shell, from a low-discrepancy sequence that is uniform by volume.
    quantiles = np.arange(QUADRATURE_DIRECTION_COUNT) * np.sqrt(2) % 1
    cubed_bounds = np.arange(n_shells + 1.0)[:, None] ** 3
    radii = shell_width * np.cbrt(cubed_bounds[:-1] + quantiles * np.diff(cubed_bounds, axis=0))
    shifts = radii[..., None] * make_fibonacci_directions(QUADRATURE_DIRECTION_COUNT)
    coverage = np.minimum(_interpolate_fractions(covariance, shifts) / covariance.min_fraction, 1)
    return np.asarray(np.maximum(coverage.mean(axis=1), covariance.min_fraction))


def _interpolate_fractions(covariance: SetCovariance, shifts: Floats) -> Floats:
    """Return the set covariance at `shifts` in µm, shape (..., d). It is 0 beyond the table."""
    coordinates = np.moveaxis(covariance.centre + shifts * covariance.pixels_per_um, -1, 0)[::-1]
    table = covariance.fraction if len(coordinates) == 3 else covariance.fraction[0]
    return np.asarray(map_coordinates(table, coordinates, order=1))


def _rasterise_window(window: Window) -> Bools:
    """Return a mask of the window, shape ([n_layers,] n_rows, n_columns), whose pixels tile its bounding box.

    Linear interpolation of the set covariance is exact for a union of pixels, so a box is one pixel, and a
    prism is one layer.
    """
    single_pixel = np.ones((1,) * window.dimensions, bool)
    if window.is_box:
        return single_pixel
    if window.dimensions == 3 and window.body is None:
        return _rasterise_window(Window(window.shape))[None]
    low, high = window.corners
    pixel_size = (window.measure / TARGET_PIXEL_COUNT) ** (1 / window.dimensions)
    pixel_counts = np.clip((high - low) / pixel_size, 1, MAX_SIDE_PIXELS[window.dimensions]).astype(int)
    axes = [
        np.linspace(start, stop, 2 * count + 1)[1::2]
        for start, stop, count in zip(low, high, pixel_counts, strict=True)
    ]
    centres = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], axis=-1)
    mask = window.contains(centres.reshape(-1, window.dimensions)).reshape(pixel_counts[::-1])
    return mask if mask.any() else single_pixel
