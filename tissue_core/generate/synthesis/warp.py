"""A smooth random deformation that preserves area and volume: a composition of sinusoidal shears."""

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.geometry.vectors import sample_axes

SHEAR_COUNT = 6  # evenly distributed in direction, so that the deformation is nearly isotropic


def _sample_shear_directions(dimensions: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return each wave's direction of travel and of displacement, both of shape (SHEAR_COUNT, d)."""
    if dimensions == 3:
        frames = sample_axes(SHEAR_COUNT // 3, 3, rng)
        return frames.reshape(-1, 3), np.roll(frames, 1, axis=1).reshape(-1, 3)
    angles = np.pi * (rng.permutation(SHEAR_COUNT) + rng.random(SHEAR_COUNT)) / SHEAR_COUNT
    return np.column_stack([np.cos(angles), np.sin(angles)]), np.column_stack(
        [-np.sin(angles), np.cos(angles)]
    )


def apply_shear_warp(
    points: Floats, wavelength: float, amplitude: float | Floats, rng: np.random.Generator
) -> Floats:
    """Displace points by random transverse waves.

    Parameters
    ----------
    points : ndarray, shape (n_points, d)
    wavelength : float
        Median wavelength, in the unit of `points`. Each wave's is within a factor of √2 of it.
    amplitude : float or ndarray
        Approximate root-mean-square displacement, for all points or for each. The measure is preserved
        exactly where it is constant.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray, shape (n_points, d)
    """
    coordinates = points.T.copy()
    directions, transverse_directions = _sample_shear_directions(len(coordinates), rng)
    scales = 2 ** rng.uniform(-0.5, 0.5, SHEAR_COUNT)
    for direction, transverse, scale in zip(directions, transverse_directions, scales, strict=True):
        phase = (
            np.einsum("a,an->n", direction / (wavelength * scale), coordinates) + rng.random()
        )  # in cycles
        wave = np.sin(2 * np.pi * (phase % 1).astype(np.float32))
        # A sine has a mean square of 1/2, so the shears' mean squares add up to about amplitude².
        coordinates += np.outer(transverse * scale * (2 / SHEAR_COUNT) ** 0.5, amplitude * wave)
    return coordinates.T.copy()
