"""Plurigaussian simulation: compartment maps from two correlated, thresholded Matérn fields.

The first field separates the first compartment from the rest, and the second field divides the rest. Fields
are simulated on a coarse grid, since kernel-smoothed fields have no finer detail.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.kernel_density import KernelDensityGrid

MAX_PITCH_PER_BANDWIDTH = 0.8  # a coarser grid would alias a kernel-smoothed field
MIN_COARSE_SIDE = 24  # coarse pixels across the map, so that a small map keeps its shapes


@dataclass(frozen=True, eq=False)
class Matern:
    """A stationary Gaussian field with a Matérn covariance, smoothed by a Gaussian kernel.

    Before smoothing, its power spectrum in d dimensions is
    ``(1 + k² length² / (2 smoothness)) ** -(smoothness + d / 2)``.

    Parameters
    ----------
    length : float
        Correlation length in µm.
    smoothness : float
        The Matérn smoothness.
    bandwidth : float
        Standard deviation of the kernel in µm.
    anisotropy : ndarray, shape (d, d), optional
        A symmetric matrix with determinant 1, in the order x, y, z. Along each eigenvector, the field is
        stretched by the square root of the eigenvalue. By default, the field is isotropic.
    """

    length: float
    smoothness: float
    bandwidth: float
    anisotropy: Floats | None = None

    def draw(self, shape: tuple[int, ...], pitch: float, rng: np.random.Generator) -> Floats:
        """Draw two independent fields by spectral synthesis, with padding against periodicity.

        Parameters
        ----------
        shape : tuple of int
            The grid's ([layers,] rows, columns).
        pitch : float
            Distance between grid points in µm.
        rng : numpy.random.Generator

        Returns
        -------
        ndarray, shape (2, [layers,] rows, columns)
            With zero mean and unit variance.
        """
        dimensions = len(shape)
        anisotropy = np.eye(dimensions) if self.anisotropy is None else self.anisotropy
        eigenvalues, eigenvectors = np.linalg.eigh(anisotropy)
        padding = 2 * np.hypot(self.length, 1.4 * self.bandwidth) * eigenvalues[-1] ** 0.5 / pitch
        padded_shape = [fft.next_fast_len(int(side + min(padding, 2 * side)) + 1) for side in shape]
        # Broadcastable, in the order x, y, z.
        wavenumbers = np.ix_(
            *((2 * np.pi * fft.fftfreq(side, pitch)).astype(np.float32) for side in padded_shape)
        )[::-1]
        k_squared = np.zeros(padded_shape, np.float32)
        for axis in (eigenvectors * np.sqrt(eigenvalues)).T.tolist():
            k_squared += sum(component * k for component, k in zip(axis, wavenumbers, strict=True)) ** 2
        log_decay = (self.smoothness + dimensions / 2) * np.log1p(
            k_squared * float(self.length**2 / (2 * self.smoothness))
        )
        amplitude = np.exp(-0.5 * (log_decay + k_squared * float(self.bandwidth**2)))
        noise = rng.standard_normal((*padded_shape, 2), np.float32).view(np.complex64)[..., 0]
        field = fft.ifftn(noise * amplitude, norm="forward")[tuple(map(slice, shape))]
        return np.asarray(np.stack([field.real, field.imag]) / np.sqrt((amplitude**2).sum()))


def get_map_width(shape: tuple[int, ...]) -> int:
    """Return the second-longest side of a map in pixels, which ignores the thickness of a slab."""
    return sorted(shape)[-2]


def choose_coarse_stride(shape: tuple[int, ...], bandwidth: float, pixel_size: float) -> int:
    """Choose the downsampling factor of a kernel-smoothed map.

    Parameters
    ----------
    shape : tuple of int
        The map's ([layers,] rows, columns).
    bandwidth, pixel_size : float
        In µm.

    Returns
    -------
    int
        The side of a coarse pixel in pixels; at least 1.
    """
    max_stride = min(get_map_width(shape) // MIN_COARSE_SIDE, min(shape) // 2)
    return max(min(int(MAX_PITCH_PER_BANDWIDTH * bandwidth / pixel_size), max_stride), 1)


def downsample_map(values: NDArray[Any], stride: int) -> NDArray[Any]:
    """Take the central pixel of each coarse pixel.

    Parameters
    ----------
    values : ndarray, shape ([layers,] rows, columns)
    stride : int
        The side of a coarse pixel in pixels.

    Returns
    -------
    ndarray, shape ([coarse_layers,] coarse_rows, coarse_columns)
        A view of `values`.
    """
    return values[(slice(stride // 2, None, stride),) * values.ndim]


def upsample_field(field: Floats, stride: int, shape: tuple[int, ...]) -> Floats:
    """Interpolate a coarse field multilinearly onto the fine grid.

    Parameters
    ----------
    field : ndarray, shape ([coarse_layers,] coarse_rows, coarse_columns)
    stride : int
        The side of a coarse pixel in pixels.
    shape : tuple of int
        The fine grid's ([layers,] rows, columns).

    Returns
    -------
    ndarray, shape ([layers,] rows, columns)
    """
    axes = (np.maximum(np.arange(size) - stride // 2, 0.0) for size in shape[::-1])
    return KernelDensityGrid(field[..., None], stride).interpolate_on_lattice(*axes)[..., 0]


def apply_correlation(fields: Floats, correlation: float) -> Floats:
    """Correlate the second of two independent fields with the first, keeping its variance.

    Parameters
    ----------
    fields : ndarray, shape (2, [layers,] rows, columns)
        Modified in place.
    correlation : float
        From 0 to 1.

    Returns
    -------
    ndarray
        `fields`.
    """
    fields[1] = correlation * fields[0] + (1 - correlation**2) ** 0.5 * fields[1]
    return fields


def threshold_fields(fields: Floats, fractions: Floats, mask: Bools) -> Ints:
    """Threshold two fields into compartments with given areas.

    Parameters
    ----------
    fields : ndarray, shape (2, [layers,] rows, columns)
    fractions : ndarray, shape (n_compartments,)
        Fraction of `mask` in each compartment, which is met to the nearest pixel.
    mask : ndarray of bool, shape ([layers,] rows, columns)
        The pixels in the window.

    Returns
    -------
    ndarray of int8, shape ([layers,] rows, columns)
        Labels; -1 outside `mask`.
    """
    first, second = fields[0][mask], fields[1][mask]
    cumulative_counts = np.rint(np.cumsum(fractions) * len(first)).astype(int)
    inside_labels = np.zeros(len(first), np.int8)
    remaining = np.argsort(first)[cumulative_counts[0] :]
    remaining_labels = np.repeat(np.arange(1, len(cumulative_counts)), np.diff(cumulative_counts))
    inside_labels[remaining[np.argsort(second[remaining])]] = remaining_labels
    labels = np.full(mask.shape, -1, np.int8)
    labels[mask] = inside_labels
    return labels
