"""The planes of the voxel lattice in which a solid map is compared with a section. Lengths are in voxels."""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints

PATCH_RADIUS = 5
VOTE_SIGMA = 0.5 * PATCH_RADIUS
# The three axes alone would allow shapes that are round only when seen along an axis.
PLANE_NORMALS = [
    (0, 0, 1),
    (0, 1, 0),
    (1, 0, 0),
    (1, 1, 0),
    (1, -1, 0),
    (1, 0, 1),
    (1, 0, -1),
    (0, 1, 1),
    (0, 1, -1),
]


class PlaneStencil(NamedTuple):
    """The voxels of a disc in one lattice plane.

    Attributes
    ----------
    offsets : ndarray of int32, shape (n_voxels, 3)
        From the disc's centre, as x, y and z.
    coordinates : ndarray of float32, shape (n_voxels, 2)
        The same offsets along `axes`. Planes that are related by symmetry have equal coordinates.
    axes : ndarray, shape (2, 3)
        Orthonormal vectors in the plane.
    vote_weights : ndarray of float32, shape (n_voxels,)
    """

    offsets: Ints
    coordinates: Floats
    axes: Floats
    vote_weights: Floats


def _make_stencil(normal: tuple[int, int, int]) -> PlaneStencil:
    """Return the stencil of the plane through the origin with the lattice vector `normal`."""
    offsets = np.indices((2 * PATCH_RADIUS + 1,) * 3).reshape(3, -1).T - PATCH_RADIUS
    offsets = offsets[(offsets @ normal == 0) & ((offsets**2).sum(axis=1) <= PATCH_RADIUS**2 + 1)]
    first_axis = np.eye(3)[normal.index(0)]
    axes = np.array([first_axis, np.cross(normal, first_axis) / np.linalg.norm(normal)])
    coordinates = offsets @ axes.T
    order = np.lexsort(coordinates.T)
    vote_weights = np.exp(-(coordinates[order] ** 2).sum(axis=1) / (2 * VOTE_SIGMA**2))
    return PlaneStencil(
        offsets[order].astype(np.int32),
        coordinates[order].astype(np.float32),
        axes,
        vote_weights.astype(np.float32),
    )


PLANE_STENCILS = [_make_stencil(normal) for normal in PLANE_NORMALS]
