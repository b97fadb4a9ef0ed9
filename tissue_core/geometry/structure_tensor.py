"""The dominant orientation of a map, from its structure tensor."""

import numpy as np

from tissue_core.array_types import Bools, Floats

MAX_SAMPLE_SIZE = 250_000  # pixels, which suffice for an average


def compute_structure_tensor(maps: Floats, inside: Bools) -> Floats:
    """Compute the structure tensor, summed over pixels and channels.

    Parameters
    ----------
    maps : ndarray, shape ([layers,] rows, columns, channels)
        Smooth maps.
    inside : ndarray of bool, shape ([layers,] rows, columns)
        The pixels to include. Those on the border never are.

    Returns
    -------
    ndarray, shape (d, d)
        In the order x, y, z, with a trace of 1. Structures are elongated along its smallest eigenvector.
    """
    dimensions = inside.ndim
    pixels = np.argwhere(inside[(slice(1, -1),) * dimensions]) + 1
    flat_pixels = np.ravel_multi_index(tuple(pixels[:: 1 + len(pixels) // MAX_SAMPLE_SIZE].T), inside.shape)
    values, strides = maps.reshape(inside.size, -1), np.cumprod((1, *inside.shape[:0:-1]))
    gradients = [values[flat_pixels + stride] - values[flat_pixels - stride] for stride in strides]
    tensor = np.array([[(a * b).sum(dtype=float) for b in gradients] for a in gradients]) + 1e-9 * np.eye(
        dimensions
    )
    return np.asarray(tensor / np.trace(tensor))
