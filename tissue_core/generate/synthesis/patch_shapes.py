"""The geometry of patches and of their lattice in two and three dimensions. Lengths are in pixels.

All other synthesis code is the same for both, and takes these values as a `PatchShape`.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.vectors import Vector

GOLDEN_RATIO = (1 + np.sqrt(5)) / 2
VOTE_SIGMA_FRACTION = 0.4  # of the patch radius
ZONE_DISTANCE_FRACTION = 0.6  # of the patch radius, from the centre to the outer zones


class PatchShape(NamedTuple):
    """A disc or ball of pixels, with the lattices and zones that belong to it.

    Attributes
    ----------
    dimensions : int
    radius : int
    margin : tuple of 3 floats
        Padding of images: one radius, plus the distance to a site outside the window. 0 along a flat z.
    offsets : ndarray of float32, shape (3, n_pixels)
        Of the patch's pixels from its centre.
    vote_weights : ndarray of float32, shape (n_pixels,)
    site_spacing, index_spacing : tuple of 3 floats
        Of the staggered lattices of sites and of indexed patches. About nine patches cover each pixel.
    adjacent_offsets : ndarray, shape (n_adjacent, 3)
        From a site to the sites with which it shares a seam.
    directions : ndarray, shape (12, 3)
        Evenly distributed unit vectors.
    zone_centres : ndarray of float32, shape (n_zones, 3)
        In a patch's canonical frame, the centres of the zones whose means form its key.
    zone_radius : float
        Of a zone's Epanechnikov kernel; adjacent zones overlap.
    mirror_signs : ndarray, shape (n_mirrors, 3)
        The sign changes of the axes under which the canonical frame is ambiguous.
    mirror_zones : ndarray of int, shape (n_mirrors, n_zones)
        The image of each zone under each of them.
    strip_height : float
        Index entries are sorted along strips of this height, so that a scan covers a compact area.
    usage_bin_size : float
        Side of a bin of the usage histogram, at which about two patches are expected.
    """

    dimensions: int
    radius: int
    margin: Vector
    offsets: Floats
    vote_weights: Floats
    site_spacing: Vector
    index_spacing: Vector
    adjacent_offsets: Floats
    directions: Floats
    zone_centres: Floats
    zone_radius: float
    mirror_signs: Floats
    mirror_zones: Ints
    strip_height: float
    usage_bin_size: float


def _make_circle(count: int) -> Floats:
    """Return `count` evenly spaced unit vectors in the xy plane, starting at the x axis."""
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros(count)])


def _make_icosahedron() -> Floats:
    """Return the 12 unit vertices of an icosahedron that is symmetric in each coordinate plane."""
    rectangle = np.array(list(product([0.0], (-1, 1), (-GOLDEN_RATIO, GOLDEN_RATIO))))
    return np.asarray(
        np.vstack([np.roll(rectangle, shift, axis=1) for shift in range(3)]) / np.hypot(1, GOLDEN_RATIO)
    )


def _make_shape(
    dimensions: int,
    radius: int,
    margin: float,
    site_spacing: Vector,
    index_spacing: Vector,
    zone_directions: Floats,
    zone_radius: float,
    strip_height: float,
    usage_bin_size: float,
) -> PatchShape:
    """Derive the arrays of a `PatchShape` from its scalar attributes."""
    is_used = np.arange(3) < dimensions
    offsets = np.array(
        list(product(*(range(-radius * used, radius * used + 1) for used in is_used[::-1].tolist())))
    )[:, ::-1]
    squared_lengths = (offsets**2).sum(axis=1)
    is_inside = squared_lengths <= radius**2
    vote_weights = np.exp(-squared_lengths[is_inside] / (2 * (VOTE_SIGMA_FRACTION * radius) ** 2))

    # Rows run along y, and alternate rows are shifted by half a spacing along the other axes.
    signs = np.array(list(product(*((1.0, -1.0) if used else (1.0,) for used in is_used))))
    diagonal = np.multiply(site_spacing, (0.5, 1, 0.5)) * is_used
    axial = np.diag(np.multiply(site_spacing, (1, 2, 1)))[[0] if dimensions == 2 else [0, 1, 2]]

    zone_centres = np.vstack([np.zeros(3), ZONE_DISTANCE_FRACTION * radius * zone_directions])
    mirror_signs = signs[signs[:, 0] > 0]
    return PatchShape(
        dimensions=dimensions,
        radius=radius,
        margin=(margin, margin, margin if dimensions == 3 else 0.0),
        offsets=np.array(offsets[is_inside].T, np.float32, order="C"),
        vote_weights=vote_weights.astype(np.float32),
        site_spacing=site_spacing,
        index_spacing=index_spacing,
        adjacent_offsets=np.vstack([signs * diagonal, axial, -axial]),
        directions=_make_circle(12) if dimensions == 2 else _make_icosahedron(),
        zone_centres=zone_centres.astype(np.float32),
        zone_radius=zone_radius,
        mirror_signs=mirror_signs,
        mirror_zones=np.array(
            [cdist(zone_centres * sign, zone_centres).argmin(axis=1) for sign in mirror_signs]
        ),
        strip_height=strip_height,
        usage_bin_size=usage_bin_size,
    )


# By dimensions. The sites form a hexagonal lattice in the plane, and a body-centred cubic one in space.
PATCH_SHAPES = {
    2: _make_shape(
        dimensions=2,
        radius=6,
        margin=11.0,
        site_spacing=(4.0, 3.0, 1.0),
        index_spacing=(1.5, 1.5, 1.0),
        zone_directions=_make_circle(7),
        zone_radius=2.7,
        strip_height=24.0,
        usage_bin_size=5.0,
    ),
    3: _make_shape(
        dimensions=3,
        radius=4,
        margin=8.0,
        site_spacing=(4.0, 2.0, 4.0),
        index_spacing=(2.0, 1.5, 2.0),
        zone_directions=_make_icosahedron(),
        zone_radius=2.0,
        strip_height=8.0,
        usage_bin_size=4.0,
    ),
}
